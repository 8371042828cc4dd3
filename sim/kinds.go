package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
)

// A Fault is a kind of fault.
type Fault string

// The kinds of fault.
const (
	Loss       Fault = "loss"
	Duplicate  Fault = "duplicate"
	Delay      Fault = "delay"
	Clog       Fault = "clog"
	Partition  Fault = "partition"
	Crash      Fault = "crash"
	PowerCut   Fault = "power-cut"
	Pause      Fault = "pause"
	BitFlip    Fault = "bit-flip"
	Truncate   Fault = "truncate"
	Misdirect  Fault = "misdirect"
	Wipe       Fault = "wipe"
	SyncError  Fault = "sync-error"
	DiskStall  Fault = "disk-stall"
	DiskFull   Fault = "disk-full"
	Clock      Fault = "clock"
	Consumer   Fault = "consumer"
	Membership Fault = "membership"
	Catalogue  Fault = "catalogue"
	// Upgrade starts the cluster on the old release, and swaps its nodes' releases, so that it rises from version 1.
	Upgrade Fault = "upgrade"
	// LyingFsync is outside what detq can survive, and comes only on request. It shows what a failure looks like.
	LyingFsync Fault = "lying-fsync"
)

var defaultFaults = []Fault{
	Loss, Duplicate, Delay, Clog, Partition, Crash, PowerCut, Pause,
	BitFlip, Truncate, Misdirect, Wipe, SyncError, DiskStall, DiskFull, Clock, Consumer, Membership, Catalogue, Upgrade,
}

// harms are the faults that destroy what a disk has synced.
var harms = []Fault{BitFlip, Truncate, Misdirect, Wipe}

// ParseFaults reads a list of kinds with commas between, or "none".
func ParseFaults(list string) ([]Fault, error) {
	faults := []Fault{}
	if list == "none" {
		return faults, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		kind := Fault(strings.TrimSpace(name))
		if err := kind.check(); err != nil {
			return nil, err
		}
		faults = append(faults, kind)
	}
	return faults, nil
}

func (f Fault) check() error {
	if known := append(slices.Clone(defaultFaults), LyingFsync); !slices.Contains(known, f) {
		return fmt.Errorf("there is no fault %s; give none, or some of %s", api.Quote(string(f)), known)
	}
	return nil
}

// kindOf returns the kind that a fault's verb counts as.
func kindOf(verb string) Fault {
	switch verb {
	case "restart":
		return Crash
	case "hang-up", "kill-worker", "stop-worker":
		return Consumer
	case string(badSector):
		return BitFlip
	case "downgrade":
		return Upgrade
	case "join":
		return Membership
	default:
		return Fault(verb)
	}
}
