// Package sim runs a whole cluster in one goroutine, on simulated networks, disks
// and clocks, and checks what comes of it.
//
// The nodes are the ones that the server runs. A seed is first spelled out as a
// scenario: the cluster, its limits, and every operation and fault with its time. The
// same seed always gives the same run. Start at [Run] and [Record], or at [Test] to
// run a service's own code.
//
// This package is the public face. The work is done in its internal packages, each of which uses only those before it:
// plan decides a run, cluster drives the nodes, fault injects faults, workload has the clients, check has
// the checkers, and runner takes a run through its phases. Read runner/run.go for the course of a run.
package sim

import (
	"fmt"

	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/runner"
	"github.com/detq/detq/sim/internal/trace"
)

// A Seed names a run. It is below 2^53, so that any JSON reader keeps it exact.
type Seed uint64

// MaxSeed is the highest seed.
const MaxSeed Seed = 1<<53 - 1

// MaxNodes is the size of the largest cluster at its start.
const MaxNodes = 9

// An Event numbers what happens in a run, from 1.
type Event uint64

// Config says what to simulate.
type Config struct {
	Seed   Seed
	Nodes  int     // Up to MaxNodes. Zero lets the seed choose among 1, 3 and 5.
	Faults []Fault // Nil lets the seed choose among all but LyingFsync.
	// Scenario, if set, takes the place of Nodes and Faults. The seed then decides only the timing.
	Scenario *Scenario
}

// A Result is what came of a run.
type Result struct {
	Seed       Seed          `json:"seed"`
	Scenario   string        `json:"scenario,omitempty"`
	OK         bool          `json:"ok"`
	TraceHash  string        `json:"trace_hash"` // Covers every event, with its time.
	Events     Event         `json:"events"`
	SimSeconds float64       `json:"sim_seconds"`
	Nodes      int           `json:"nodes"`      // At the start.
	Operations int           `json:"operations"` // Without the set-up and the final drain. Retries do not count.
	Faults     map[Fault]int `json:"faults"`
	Violation  *Violation    `json:"violation,omitempty"`
	// Marks counts how often each rare path was taken, by its name.
	Marks map[string]int `json:"-"`
}

// A Violation is why a run failed.
type Violation struct {
	Checker     string `json:"checker"`
	Event       Event  `json:"event"`
	Description string `json:"description"`
	Undecided   bool   `json:"undecided,omitempty"` // The search for an order of the operations did not end.
}

// twiceEvery spaces the seeds that run twice, for the "deterministic" checker.
const twiceEvery = 32

// Run simulates one seed. A panic or a hang in it is a violation like any other, but
// a goroutine that hangs cannot be ended: do not go on for long in that process.
// A config that is out of range gets a violation that is undecided.
func Run(cfg Config) Result {
	if err := cfg.check(); err != nil {
		return Result{Seed: cfg.Seed, Violation: &Violation{Checker: "config", Description: err.Error(), Undecided: true}}
	}
	return run(cfg.job(), cfg.Seed%twiceEvery == 0)
}

func (cfg Config) check() error {
	if cfg.Seed > MaxSeed || cfg.Nodes < 0 || cfg.Nodes > MaxNodes {
		return fmt.Errorf("there are %d nodes, and the seed is %d; give up to %d nodes, and a seed below 2^53",
			cfg.Nodes, cfg.Seed, MaxNodes)
	}
	for _, kind := range cfg.Faults {
		if err := plan.Fault(kind).Check(); err != nil {
			return err
		}
	}
	return nil
}

func (cfg Config) job() runner.Job {
	if cfg.Scenario == nil {
		return runner.Job{Plan: plan.Generate(plan.Seed(cfg.Seed), plan.Options{Nodes: cfg.Nodes, Faults: planFaults(cfg.Faults)})}
	}
	p := *cfg.Scenario.plan
	p.Seed = plan.Seed(cfg.Seed)
	return runner.Job{Plan: &p}
}

// run makes a run. If twice is set and the run passes, a second one must give the same hash.
func run(job runner.Job, twice bool) Result {
	o := job.Execute(runner.Options{})
	if twice && o.Violation == nil {
		o.Violation = job.CheckRepeats(o.Hash)
	}
	return resultOf(o)
}

func resultOf(o runner.Outcome) Result {
	r := Result{
		Seed:       Seed(o.Plan.Seed),
		Scenario:   o.Plan.Name,
		OK:         o.Violation == nil,
		TraceHash:  o.Hash,
		Events:     Event(o.Events),
		SimSeconds: float64(o.SimTime.Milliseconds()) / 1000,
		Nodes:      o.Plan.Nodes,
		Operations: o.Operations,
		Faults:     map[Fault]int{},
		Marks:      o.Marks,
	}
	for kind, n := range o.Faults {
		r.Faults[Fault(kind)] = n
	}
	if v := o.Violation; v != nil {
		r.Violation = &Violation{Checker: v.Checker, Event: Event(v.Event), Description: v.Description, Undecided: v.Undecided}
	}
	return r
}

// internal returns the violation as a trace holds it. It may be nil.
func (v *Violation) internal() *trace.Violation {
	if v == nil {
		return nil
	}
	return &trace.Violation{Checker: v.Checker, Event: trace.Number(v.Event), Description: v.Description, Undecided: v.Undecided}
}
