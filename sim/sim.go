// Package sim runs a whole cluster in one goroutine, on simulated networks, disks
// and clocks, and checks what comes of it.
//
// The nodes are the ones that the server runs. A seed decides the cluster's shape,
// its limits, the workload and the faults, and the same seed always gives the same
// run. Start at [Run], then read direct.go for the course of a run.
package sim

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/detq/detq/linearizability"
)

// A Fault is a kind of fault.
type Fault string

// The kinds of fault.
const (
	Loss       Fault = "loss"
	Duplicate  Fault = "duplicate"
	Delay      Fault = "delay"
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
	Membership Fault = "membership"
	Consumer   Fault = "consumer"
	Catalogue  Fault = "catalogue"
	// LyingFsync is outside what detq can survive, and comes only on request. It shows what a failure looks like.
	LyingFsync Fault = "lying-fsync"
)

var defaultFaults = []Fault{
	Loss, Duplicate, Delay, Partition, Crash, PowerCut, Pause,
	BitFlip, Truncate, Misdirect, Wipe, SyncError, DiskStall, DiskFull, Consumer, Membership, Catalogue,
}

// harms are the faults that destroy what a disk has synced.
var harms = []Fault{BitFlip, Truncate, Misdirect, Wipe}

// ParseFaults reads a list of kinds with commas between, or "none".
func ParseFaults(list string) ([]Fault, error) {
	faults, known := []Fault{}, append(slices.Clone(defaultFaults), LyingFsync)
	if list == "none" {
		return faults, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		kind := Fault(strings.TrimSpace(name))
		if !slices.Contains(known, kind) {
			return nil, fmt.Errorf("there is no fault %q; give none, or some of %s", name, known)
		}
		faults = append(faults, kind)
	}
	return faults, nil
}

// A Seed names a run. It is below 2^53, so that any JSON reader keeps it exact.
type Seed uint64

// MaxSeed is the highest seed.
const MaxSeed Seed = 1<<53 - 1

// MaxNodes is the size of the largest cluster.
const MaxNodes = 9

// Config says what to simulate.
type Config struct {
	Seed   Seed
	Nodes  int     // Zero lets the seed choose among 1, 3 and 5.
	Faults []Fault // Nil lets the seed choose among all but LyingFsync.
}

// A Result is what came of a run.
type Result struct {
	Seed       Seed          `json:"seed"`
	OK         bool          `json:"ok"`
	TraceHash  string        `json:"trace_hash"` // Covers every frame, operation and fault, with its time.
	Events     uint64        `json:"events"`
	SimSeconds float64       `json:"sim_seconds"`
	Nodes      int           `json:"nodes"` // At the start.
	Operations int           `json:"operations"`
	Faults     map[Fault]int `json:"faults"`
	Violation  *Violation    `json:"violation,omitempty"`
}

// A Violation is why a run failed.
type Violation struct {
	Checker     string `json:"checker"`
	Event       uint64 `json:"event"`
	Description string `json:"description"`
	Undecided   bool   `json:"undecided,omitempty"` // The search for an order of the operations did not end.
}

// Run simulates one seed.
func Run(cfg Config) Result {
	w := newWorld(drawPlan(cfg))
	w.run(w.direct)
	return w.result()
}

// run plays a script until it ends or a checker objects, and then checks the history.
func (w *world) run(script func(*proc)) {
	defer w.stopProcs()
	defer func() {
		if cause := recover(); cause != nil {
			w.fail("panic", "%v\n%s", cause, debug.Stack())
		}
	}()
	done := false
	w.spawn(func(p *proc) {
		script(p)
		done = true
	})
	for !done && w.violation == nil {
		w.clock.next()
	}
	if w.violation != nil {
		return
	}
	if v := linearizability.Check(&w.history); v != nil {
		w.violation = &Violation{v.Checker, w.eventOf[v.Event], v.Description, v.Undecided}
	}
}

func (w *world) result() Result {
	return Result{
		Seed: w.plan.seed, OK: w.violation == nil, TraceHash: fmt.Sprintf("%016x", w.hash.Sum64()),
		Events: w.clock.events, SimSeconds: float64(w.clock.now.Milliseconds()) / 1000, Nodes: w.plan.nodes,
		Operations: len(w.history.Ops), Faults: w.injected, Violation: w.violation,
	}
}
