package sim

import (
	"strings"

	"github.com/detq/detq/sim/internal/plan"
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
	// IOError makes the device fail reads or writes.
	IOError Fault = "io-error"
	// OSError makes the system refuse calls to the disk, for lack of descriptors or of permission.
	OSError Fault = "os-error"
	// Chance makes things common inside the nodes that break no rule, but are rare.
	Chance Fault = "chance"
	// MemoryShort leaves a node little more memory for its topics than they take, or less.
	MemoryShort Fault = "memory-short"
	// LyingFsync is outside what detq can survive, and comes only on request. It shows what a failure looks like.
	LyingFsync Fault = "lying-fsync"
)

// ParseFaults reads a list of kinds with commas between, or "none".
func ParseFaults(list string) ([]Fault, error) {
	faults := []Fault{}
	if list == "none" {
		return faults, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		kind := Fault(strings.TrimSpace(name))
		if err := plan.Fault(kind).Check(); err != nil {
			return nil, err
		}
		faults = append(faults, kind)
	}
	return faults, nil
}

// planFaults converts a list of kinds. Nil, which lets the seed choose, stays apart from the empty list.
func planFaults(faults []Fault) []plan.Fault {
	if faults == nil {
		return nil
	}
	kinds := make([]plan.Fault, len(faults))
	for i, kind := range faults {
		kinds[i] = plan.Fault(kind)
	}
	return kinds
}
