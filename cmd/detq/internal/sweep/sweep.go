// Package sweep runs many simulations, each in a worker process, and sums up their results.
//
// The separate process is what makes a stack overflow, a leak or an endless loop the failure of one seed, and not of the
// whole sweep. Reports come in the order of their jobs, so the number of workers changes no output. Start at [Pool.Run].
package sweep

import (
	"context"
	"iter"
	"sync"

	"github.com/detq/detq/sim"
)

// A Job is one run.
type Job struct {
	Seed           sim.Seed
	Nodes          int
	Faults         []sim.Fault
	Scenario, Text string // The name and the text of a scenario. If they are empty, the seed generates the run.
	TraceDir       string
}

func (j Job) config() (cfg sim.Config, err error) {
	cfg = sim.Config{Seed: j.Seed, Nodes: j.Nodes, Faults: j.Faults}
	if j.Scenario != "" {
		cfg.Scenario, err = sim.ParseScenario(j.Scenario, j.Text)
	}
	return cfg, err
}

// A Report is what came of a job.
type Report struct {
	sim.Result
	Trace string `json:"trace,omitempty"` // The file in which a failure's trace was saved.

	TraceError string  `json:"-"` // Why a failure's trace could not be saved.
	Seconds    float64 `json:"-"`
}

// Pool says how to start workers.
type Pool struct {
	Size    int
	Command []string // The program and arguments of a worker, which must call [Serve].
}

// Run yields the jobs' reports in the jobs' order. It ends early if ctx does, or after an error.
func (p Pool) Run(ctx context.Context, jobs iter.Seq[Job]) iter.Seq2[Report, error] {
	type result struct {
		Report
		err error
	}
	type pendingJob struct {
		Job
		done chan result
	}
	return func(yield func(Report, error) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		const maxWaitingReports = 1024                    // So many finished reports may wait behind a job that is slow.
		queue := make(chan pendingJob)                    // The workers take their jobs from here.
		order := make(chan pendingJob, maxWaitingReports) // The same jobs, in the order in which to yield them.
		running.Go(func() {
			defer close(order)
			defer close(queue)
			for job := range jobs {
				t := pendingJob{job, make(chan result, 1)}
				if !send(ctx, queue, t) || !send(ctx, order, t) {
					return
				}
			}
		})
		for range p.Size {
			running.Go(func() {
				w := &worker{pool: p}
				defer w.finish()
				for t := range queue {
					report, err := w.do(ctx, t.Job)
					t.done <- result{report, err}
				}
			})
		}
		for t := range order {
			r := <-t.done
			if r.err != nil && ctx.Err() != nil {
				return // The interrupt has caused this error.
			}
			more := yield(r.Report, r.err)
			if !more || r.err != nil {
				return
			}
		}
	}
}

func send[T any](ctx context.Context, to chan<- T, item T) bool {
	select {
	case to <- item:
		return true
	case <-ctx.Done():
		return false
	}
}
