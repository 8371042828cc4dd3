package cluster

import (
	"cmp"
	"iter"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/detq/detq/sim/internal/plan"
)

// LiveTimeout is how long any step of a recovery may take once the faults have ended.
const LiveTimeout = 60 * time.Second

// A Proc is a coroutine in a cluster's time, so that a client or a script can be written as
// straight-line code that sleeps and waits.
//
// Only one proc runs at a time, and only while a task of the scheduler has resumed it. So procs need no locks.
type Proc struct {
	*Cluster
	Step *plan.Step // The step of the schedule that it carries out, if any.

	spawnedFor *plan.Step // The step for which the proc that has spawned it worked, if any.
	body       func(*Proc)
	yield      func(struct{}) bool
	resume     func()
}

// A procPool holds a cluster's procs. Those that have finished are used again, with their grown stacks.
type procPool struct {
	idle    []*Proc
	current *Proc // Nil while no proc runs.
	stops   []func()
	over    bool
}

// currentStep returns the step for which the running proc works, itself or as a helper of another, or nil.
func (pool *procPool) currentStep() *plan.Step {
	if pool.current == nil {
		return nil
	}
	return cmp.Or(pool.current.Step, pool.current.spawnedFor)
}

// Spawn schedules a body to run in a proc of its own.
func (c *Cluster) Spawn(body func(*Proc)) {
	pool := &c.procs
	if len(pool.idle) == 0 {
		pool.idle = append(pool.idle, c.newProc())
	}
	p := pool.idle[len(pool.idle)-1]
	pool.idle = pool.idle[:len(pool.idle)-1]
	p.body = body
	p.Step = nil
	p.spawnedFor = pool.currentStep()
	c.Clock.After(0, p.resume)
}

func (c *Cluster) newProc() *Proc {
	pool := &c.procs
	p := &Proc{Cluster: c}
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		defer func() { // A panic is caught here, where the stack is still the proc's.
			if cause := recover(); cause != nil {
				c.Fail(Panic, "%v\n%s", cause, debug.Stack())
			}
		}()
		p.yield = yield
		for {
			p.body(p)
			pool.idle = append(pool.idle, p)
			p.Suspend()
		}
	})
	p.resume = func() {
		before := pool.current
		pool.current = p
		next()
		pool.current = before
	}
	pool.stops = append(pool.stops, stop)
	return p
}

// CurrentProc returns the proc that is running, or nil.
func (c *Cluster) CurrentProc() *Proc { return c.procs.current }

// Over reports whether [Cluster.Close] has been called.
func (c *Cluster) Over() bool { return c.procs.over }

// Close ends the run, and unwinds its procs. A service's code might recover from a panic, so each proc
// exits its goroutine instead. That also exits the goroutine that stops it, so each is stopped from a new one.
func (c *Cluster) Close() {
	c.procs.over = true
	for _, stop := range c.procs.stops {
		var stopped sync.WaitGroup
		stopped.Go(stop)
		stopped.Wait()
	}
}

// Suspend returns when a task calls [Proc.Resume]. If the run ends first, it never returns.
func (p *Proc) Suspend() {
	if p.Over() || !p.yield(struct{}{}) {
		runtime.Goexit()
	}
}

// Resume runs a suspended proc until it suspends itself again.
func (p *Proc) Resume() { p.resume() }

// Sleep lets simulated time pass.
func (p *Proc) Sleep(d time.Duration) {
	p.Clock.After(d, p.resume)
	p.Suspend()
}

// Within tests a condition at an interval, and reports whether it came to hold before the timeout.
func (p *Proc) Within(timeout, interval time.Duration, holds func() bool) bool {
	deadline := p.Now() + timeout
	for !holds() {
		if p.Now() >= deadline {
			return false
		}
		p.Sleep(interval)
	}
	return true
}

// Until reports whether a condition comes to hold within [LiveTimeout].
func (p *Proc) Until(holds func() bool) bool {
	return p.Within(LiveTimeout, 50*time.Millisecond, holds)
}

// Await waits for a condition that must come to hold within [LiveTimeout]. If it
// does not, the run ends as stalled, with the description that why then returns.
func (p *Proc) Await(holds func() bool, why func() string) {
	if !p.Until(holds) {
		p.AbortStalled("%s", why())
	}
}

// AbortStalled is [Cluster.Stalled], but does not return.
func (p *Proc) AbortStalled(format string, args ...any) {
	p.Stalled(format, args...)
	p.Suspend() // Nothing resumes the proc.
}

// Abort is [Cluster.Fail], but does not return.
func (p *Proc) Abort(checker Checker, format string, args ...any) {
	p.Fail(checker, format, args...)
	p.Suspend() // Nothing resumes the proc.
}
