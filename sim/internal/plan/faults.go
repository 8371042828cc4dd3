package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
)

// A Fault is a kind of fault. Most are also the verb of the step that injects them.
type Fault string

// The kinds of fault. docs/simulator.md describes each.
const (
	Loss        Fault = "loss"
	Duplicate   Fault = "duplicate"
	Delay       Fault = "delay"
	Clog        Fault = "clog"
	Partition   Fault = "partition"
	Crash       Fault = "crash"
	PowerCut    Fault = "power-cut"
	Pause       Fault = "pause"
	BitFlip     Fault = "bit-flip"
	Truncate    Fault = "truncate"
	Misdirect   Fault = "misdirect"
	Wipe        Fault = "wipe"
	SyncError   Fault = "sync-error"
	DiskStall   Fault = "disk-stall"
	DiskFull    Fault = "disk-full"
	Clock       Fault = "clock"
	Consumer    Fault = "consumer"
	Membership  Fault = "membership"
	Catalog     Fault = "catalogue"
	Upgrade     Fault = "upgrade"
	IOError     Fault = "io-error"
	OSError     Fault = "os-error"
	Chance      Fault = "chance"
	MemoryShort Fault = "memory-short"
	LyingFsync  Fault = "lying-fsync"

	// BadSector makes a sector unreadable, which is how a drive reports a flipped bit that it notices.
	// It is only a verb: it is generated and counted as a [BitFlip].
	BadSector Fault = "bad-sector"
)

// DefaultFaults are the kinds among which a seed chooses.
var DefaultFaults = []Fault{
	Loss, Duplicate, Delay, Clog, Partition, Crash, PowerCut, Pause,
	BitFlip, Truncate, Misdirect, Wipe, SyncError, DiskStall, DiskFull, Clock, Consumer, Membership, Catalog, Upgrade,
	IOError, OSError, Chance, MemoryShort,
}

var dataLossFaults = []Fault{BitFlip, Truncate, Misdirect, Wipe, IOError}

// LosesData reports whether the fault destroys what a disk has synced, or makes a node give that up.
func (f Fault) LosesData() bool { return slices.Contains(dataLossFaults, f) }

// Check returns an error unless users may ask for this kind of fault.
func (f Fault) Check() error {
	if known := append(slices.Clone(DefaultFaults), LyingFsync); !slices.Contains(known, f) {
		names := make([]string, len(known))
		for i, kind := range known {
			names[i] = string(kind)
		}
		return fmt.Errorf("there is no fault %s; give none, or some of %s", api.Quote(string(f)), strings.Join(names, ","))
	}
	return nil
}

// FaultOf returns the kind that a fault's verb counts as.
func FaultOf(verb string) Fault {
	switch verb {
	case "restart":
		return Crash
	case "hang-up", "kill-worker", "stop-worker":
		return Consumer
	case string(BadSector):
		return BitFlip
	case "downgrade":
		return Upgrade
	case "join":
		return Membership
	default:
		return Fault(verb)
	}
}
