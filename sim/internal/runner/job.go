package runner

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/version"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/scenario"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload"
)

// A Job is all that is needed to make the same run any number of times.
type Job struct {
	Plan    *plan.Plan
	Service func(*workload.Service) // Describes a user's own code, if that takes part.
}

// NewJob returns a job. The service may be nil. If it is not, its invariants
// judge its messages, so NewJob marks all topics of the plan as unchecked.
func NewJob(p *plan.Plan, service func(*workload.Service)) Job {
	if service != nil {
		for _, t := range p.Topics {
			p.Unchecked[t.Name] = true
		}
	}
	return Job{p, service}
}

// Execute makes a run.
//
// The "agreed" checker can name the fields that differ only in a recorded run, so that the seeds which pass do not pay
// for that. If it objects, the run is therefore made again. A search, which sets [Options.GiveUpAt], has no use for the names.
func (j Job) Execute(opts Options) Outcome {
	o := j.play(opts)
	if v := o.Violation; v != nil && v.Checker == string(cluster.Agreed) && !opts.Record && opts.GiveUpAt == 0 {
		opts.Record = true
		if again := j.play(opts); again.Hash == o.Hash && again.Violation != nil {
			o.Violation = again.Violation
		}
	}
	return o
}

func (j Job) play(opts Options) Outcome {
	r := New(j.Plan)
	return r.Play(opts, func(p *cluster.Proc) { r.playPlan(p, j.Service) })
}

// CheckRepeats is the "deterministic" checker. It runs the job again, and returns a violation unless that gives a hash.
func (j Job) CheckRepeats(hash string) *trace.Violation {
	if j.Execute(Options{}).Hash == hash {
		return nil
	}
	v := &trace.Violation{Checker: string(cluster.Deterministic), Description: "two runs of one seed have differed"}
	one := j.Execute(Options{Record: true})
	other := j.Execute(Options{Record: true})
	if d := trace.Compare(one.Recorded, other.Recorded); d != nil {
		v.Event = d.Event
		v.Description = fmt.Sprintf("%s: %s in one, and %s in the other", v.Description, d.First, d.Second)
	}
	return v
}

// An Outcome is all that came of a run.
type Outcome struct {
	Plan      *plan.Plan
	Violation *trace.Violation // Nil if the run has passed, or was stopped before its end.
	Events    trace.Number
	// Stuck says that a task has not returned. Its goroutine still owns the run, so the fields below are empty.
	Stuck bool

	Hash       string
	SimTime    time.Duration
	Operations int
	Faults     map[plan.Fault]int
	Marks      map[string]int // How often each mark was reached, by its name.
	Recorded   []trace.Event  // Empty unless the options asked for it.
	History    lin.History
}

func (r *Run) outcome(v *trace.Violation) Outcome {
	journal := &r.Cluster.Journal
	o := Outcome{
		Plan:       r.Cluster.Plan,
		Violation:  r.blameScenario(v),
		Events:     journal.Count(),
		Hash:       journal.Hash(),
		SimTime:    r.Cluster.Now(),
		Operations: r.Workloads.Clients.Operations,
		Faults:     r.Faults.Counts,
		Marks:      map[string]int{},
		Recorded:   journal.Recorded,
		History:    r.Workloads.Clients.History,
	}
	for _, m := range mark.All() {
		if n := journal.Reached(m); n > 0 {
			o.Marks[m.String()] = n
		}
	}
	return o
}

// blameScenario makes a violation the scenario's own, if that has gone beyond what detq promises or what a run may last.
// The run fails all the same, and the report keeps what the checker has said.
func (r *Run) blameScenario(v *trace.Violation) *trace.Violation {
	c := r.Cluster
	if v == nil || !c.Plan.Handwritten() || v.Undecided {
		return v
	}
	checker := cluster.Checker(v.Checker)
	mayFollowFromLoss := checker != cluster.Scenario && checker != cluster.Panic && checker != cluster.Hang
	var why string
	switch {
	case checker == cluster.Hang && c.Now() > maxSimTime && !r.Faults.Quiet():
		why = "the steps take too long; shorten the scenario"
	case c.Excuses.BeyondRepair != nil && mayFollowFromLoss:
		why = c.Plan.Cite(c.Excuses.BeyondRepair) + ": this gives up more than a majority can repair, so messages may be lost; " +
			"damage fewer replicas at a time, or end with admin cluster.recover and use a topic that the history does not judge"
	default:
		return v
	}
	description := fmt.Sprintf("%s\nThe %s checker says: %s", why, v.Checker, v.Description)
	return &trace.Violation{Checker: string(cluster.Scenario), Event: v.Event, Description: description}
}

// Trace returns the outcome as a trace.
func (o Outcome) Trace() *trace.Trace {
	p := o.Plan
	return &trace.Trace{
		Release:       version.Release(),
		Seed:          uint64(p.Seed),
		Scenario:      p.Name,
		Configuration: scenario.Strings(p.Settings),
		Schedule:      scenario.Strings(p.Lines()[len(p.Settings):]),
		Hash:          o.Hash,
		Violation:     o.Violation,
		Events:        o.Recorded,
		History:       o.History,
	}
}
