package fault

import (
	"fmt"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// startHostFault starts a fault of one host's process, disk or clock, and returns what ends it.
func (in *Injector) startHostFault(s *plan.Step, h *cluster.Host) (undo func()) {
	c := in.cluster
	disk := h.Disk // The fault ends on this disk, even if the host has got another by then.
	switch plan.Fault(s.Verb) {
	case plan.Crash:
		if s.Has("keep") && !interruptWALWrite(h, &unsyncedWrite{Disk: disk}) {
			c.SkipStep(s, "%s is writing no frame; stall its disk, and publish first", h.Name)
		}
		return h.Crash()
	case plan.PowerCut:
		if s.Has("keep") && !interruptWALWrite(h, &tornWrite{Disk: disk, sectorBytes: c.Plan.Limits.SectorBytes}) {
			c.SkipStep(s, "%s is writing no frame of several sectors; stall its disk, and publish first", h.Name)
		}
		return h.PowerCut()
	case plan.Pause:
		c.Excuses.StaleClocks = true
		return h.Pause()
	case plan.SyncError:
		return failSyncs(s, disk)
	case plan.OSError:
		return in.startOSError(s, h)
	case plan.Chance:
		return in.startChance(s, h)
	case plan.DiskStall:
		return h.StallDisk()
	case plan.DiskFull:
		h.WasFull = true
		disk.Capacity = max(disk.Used()+int64(s.Int("room", -1<<30)), 1)
		return func() { disk.Capacity = 0 }
	case plan.MemoryShort:
		used := 0
		if h.Process != nil {
			used = h.Process.Node.Memory().State
		}
		return h.SqueezeMemory(100 * used / max(s.Int("used", 100), 1))
	case plan.LyingFsync:
		c.Excuses.DiskLied = true
		return disk.IgnoreSyncs()
	case plan.Clock:
		var drift int64
		_, _ = fmt.Sscanf(s.Text("drift"), "%dppm", &drift) // Without the option, the drift stays zero.
		return h.Skew(s.Duration("jump", 0), drift)
	case plan.Loss, plan.Duplicate, plan.Delay, plan.Clog, plan.Partition,
		plan.BitFlip, plan.Truncate, plan.Misdirect, plan.BadSector, plan.Wipe, plan.IOError,
		plan.Consumer, plan.Membership, plan.Catalog, plan.Upgrade:
		// The injector starts these elsewhere, so they never come here.
	}
	panic("sim: no way to inject " + s.Verb)
}
