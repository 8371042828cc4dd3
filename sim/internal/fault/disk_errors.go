package fault

import (
	"fmt"
	"io/fs"
	"math"
	"strings"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// This file has the faults in which a call to the disk returns an error.

func failSyncs(s *plan.Step, disk *simdisk.Disk) (undo func()) {
	disk.FailNextSyncs(s.Int("count", math.MaxInt))
	return func() {
		disk.FailNextSyncs(0)
		if s.Has("evict") {
			disk.EvictPages()
		}
	}
}

// failSome fails those of a host's calls that picks chooses: as many and as often as a step says.
func (in *Injector) failSome(s *plan.Step, h *cluster.Host, err error, picks func(simdisk.Call) bool) (undo func()) {
	rng := in.cluster.Streams.RNG("%s on %s", s.Verb, h.Name)
	left := s.Int("count", math.MaxInt)
	percent := s.Int("rate", 100)
	return h.FailCalls(func(call simdisk.Call) error {
		if left == 0 || !picks(call) || rng.IntN(100) >= percent {
			return nil
		}
		left--
		return err
	})
}

// startOSError makes the system refuse calls for a reason that says nothing about the data.
func (in *Injector) startOSError(s *plan.Step, h *cluster.Host) (undo func()) {
	if s.Text("error") == "permission" {
		return in.failSome(s, h, fs.ErrPermission, func(call simdisk.Call) bool { return !findsQuarantine(call) })
	}
	return in.failSome(s, h, machine.ErrShortage, func(call simdisk.Call) bool { return call.Opens })
}

// findsQuarantine reports whether a node needs a call to find or delete its quarantined files. If that is refused,
// the node rightly leaves them to an operator, and a run has none for that.
func findsQuarantine(call simdisk.Call) bool {
	return strings.HasPrefix(call.Name, "damaged-") || call.Name == "." && !call.Writes
}

// startIOError makes the device fail reads of one file, or writes to one kind of file. The node takes both for damage.
func (in *Injector) startIOError(s *plan.Step, h *cluster.Host, file string) {
	disk := h.Disk
	var picks func(simdisk.Call) bool
	var text string
	if s.Text("on") == "writes" {
		prefix := filePrefix(s)
		picks = func(call simdisk.Call) bool { return call.Writes && strings.HasPrefix(call.Name, prefix) }
		text = fmt.Sprintf("writes to %s* fail on %s", prefix, h.Name)
		in.NoteDamage(h, prefix == "wal") // The node replaces such a file, and until a checkpoint lacks what it held.
	} else {
		stillThere := disk.Follow(file)
		picks = func(call simdisk.Call) bool { return call.Reads && call.Name == file && stillThere() }
		text = fmt.Sprintf("reads of %s fail on %s", file, h.Name)
		in.NoteDamage(h, holdsRaftState(h, file))
	}
	hosts := []*cluster.Host{h}
	first := in.announce(s, plan.IOError, hosts, "", text)
	if s.Has("down") {
		in.endAfter(s.Duration("down", 0), h.Crash())
	}

	// The fault spares the data directory that replaces a quarantined one, whose member has no excuse.
	quarantines := in.quarantines[h]
	undo := in.failSome(s, h, machine.ErrIO, func(call simdisk.Call) bool {
		return h.Disk == disk && in.quarantines[h] == quarantines && picks(call)
	})
	in.damage.ioErrors++
	in.damage.unseen = true
	in.keepActive(s, first, hosts, func() {
		in.damage.ioErrors--
		undo()
	})
}
