package fault

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// damageState follows damage to disks until the cluster has repaired it.
type damageState struct {
	last *cluster.Host // The host that was damaged last, until it is repaired.
	// unsafe has the hosts that may still be damaged by steps which did not ask whether that was safe.
	unsafe   []*cluster.Host
	verified verifiedDisk

	ioErrors int // The faults in effect that make reads or writes fail.
	// unseen says that such a fault has hit the last host, or that a file which it has open was cut short.
	// Its files may look whole, and its node yet replace some.
	unseen bool
}

// A verifiedDisk remembers what was last found wrong with a disk. Verifying reads
// every file, so it is done again only after the disk has changed.
type verifiedDisk struct {
	disk         *simdisk.Disk
	epoch, syncs int
	why          string
}

// NoteDamage says that a host's disk has been damaged, and whether that may have cost it durable Raft state.
func (in *Injector) NoteDamage(h *cluster.Host, raftStateLost bool) {
	in.damage.last = h
	h.Damages++
	if raftStateLost {
		in.cluster.Excuses.LoseRaftState(h.Member)
	}
}

// couldRepair reports whether every shard would keep a majority without a host's disk. The host must be
// running: after a power cut, damage to the last synced frame looks like a torn write, which is a stated limit.
func (in *Injector) couldRepair(h *cluster.Host) bool {
	if h.Process == nil || h.Process.Self == 0 || in.WhyUnrepaired() != "" || in.damage.last != nil {
		return false
	}
	cat := in.cluster.Catalog
	if len(cat.EligibleNodes(wire.BrokerRole|wire.ManagerRole)) < 3 {
		return false
	}
	for _, assignment := range cat.Assignments() {
		if assignment.MinVoters() < 3 {
			return false
		}
	}
	return true
}

// WhyUnrepaired returns what is left of the last damage, or "". Once nothing is left, the damaged host loses its excuse.
func (in *Injector) WhyUnrepaired() string {
	h := in.damage.last
	if h == nil {
		return ""
	}
	if in.damage.ioErrors > 0 {
		return "reads or writes still fail on " + h.Name
	}
	cat := in.cluster.Catalog
	if slices.ContainsFunc(cat.Members, func(m catalog.Member) bool { return !m.Present() }) {
		return "the replicas that " + h.Name + " has lost are not all rebuilt"
	}
	if !h.Retired {
		member := cat.Member(h.Member)
		rejoined := h.Process != nil && h.Process.Self != 0 && member.Present()
		if !rejoined || member.Replacement && len(store.Quarantined(h.Disk)) > 0 {
			return h.Name + " has not rejoined, or still keeps its damaged files"
		}
		if in.damage.unseen && (!h.Process.DiskSettled() || h.Process.Node.Status().DamagedSegments > 0) {
			return h.Name + " is still replacing the files that it could not read or write"
		}
		if why := in.verify(h); why != "" {
			return why
		}
		if h.Disk.HasUnseenInterference() {
			// A cut has spared every frame of a WAL file. The node will still replace that file when it next writes to it, which may be never.
			return ""
		}
		in.cluster.Excuses.Repaired(h)
	}
	in.damage.last = nil
	in.damage.unseen = false
	return ""
}

// verify returns what is wrong with a host's files, as they are now or as a power cut would leave them, or "".
func (in *Injector) verify(h *cluster.Host) string {
	if v := in.damage.verified; v.disk == h.Disk && v.epoch == h.Disk.Epoch() && v.syncs == h.Disk.Syncs() {
		return v.why
	}
	for _, view := range []machine.Disk{h.Disk, h.Disk.Durable()} {
		report, err := store.Verify(view, func(int64, int64) {})
		if err != nil || report.RaftStateLost != nil || len(report.Damaged) > 0 {
			why := fmt.Sprintf("%s has damaged files: %v", h.Name, errors.Join(append(report.Damaged, report.RaftStateLost, err)...))
			in.damage.verified = verifiedDisk{h.Disk, h.Disk.Epoch(), h.Disk.Syncs(), why}
			return why
		}
	}
	return ""
}

// noteUnsafeDamage looks at a step that damages a file of a host, or with "" its whole disk, without asking whether
// that is safe. If it leaves some shard without an undamaged majority, later violations are the scenario's fault.
func (in *Injector) noteUnsafeDamage(s *plan.Step, h *cluster.Host, file string) {
	c := in.cluster
	if len(c.Hosts) == 1 && file == "" {
		c.FailStep(s, "a lone node that is wiped is a new cluster, of which nothing can be expected; add: cluster nodes=3")
	}
	if c.Catalog == nil && file != "" {
		c.FailStep(s, "a node that is damaged before there is a cluster has nobody to repair it; start one first, with: admin cluster.init")
	}
	if c.Catalog == nil || c.Excuses.BeyondRepair != nil {
		return
	}
	if in.WhyUnrepaired() == "" {
		in.damage.unsafe = nil
	}
	in.damage.unsafe = append(cluster.Without(in.damage.unsafe, h), h)
	// Damage to a segment with a file of its own touches one shard. Any other touches all.
	isSegment := strings.HasPrefix(file, "part/") && !strings.HasPrefix(file, "part/shared")
	for shard, assignment := range c.Catalog.Assignments() {
		if isSegment && (shard == wire.ManagerShard || !strings.HasPrefix(file, "part/"+shard.String()+"/")) {
			continue
		}
		undamaged := cluster.Without(c.Replicas(shard), in.damage.unsafe...)
		if len(undamaged) < catalog.Majority(len(assignment.Replicas)) {
			c.Excuses.BeyondRepair = s
		}
	}
}

// MayBeDamaged reports whether a host's files may have damage that is not yet repaired.
func (in *Injector) MayBeDamaged(h *cluster.Host) bool {
	return in.damage.last == h || slices.Contains(in.damage.unsafe, h)
}
