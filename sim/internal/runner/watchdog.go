package runner

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"time"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/transport"
)

// The limits of the "hang" checker. Only the last two depend on the machine.
const (
	maxTasksAtOnce   = 1_000_000 // Tasks during which simulated time stands still.
	maxSimTime       = 6 * time.Hour
	maxFramesPerHost = 300_000
	maxBytesPerHost  = 256 << 20
	maxTaskTime      = 30 * time.Second // The real time that one task may take.
	maxHeapBytes     = 4 << 30          // The size to which the heap may grow during one task.
)

// Options say what is wanted of a run besides its verdict, and when to give it up.
type Options struct {
	Record bool

	// StopAt, if set, stops the run after the task that reaches this event. The history is then
	// not checked, and Inspect, if set, is called with the cluster as it stands.
	StopAt  trace.Number
	Inspect func(*Run)

	GiveUpAt trace.Number    // If set, the run is given up at this event, without a verdict.
	Cancel   <-chan struct{} // The same, when this is closed.

	maxTaskTime time.Duration // If set, it takes the place of the constant.
}

// progress is all that a run shows to another goroutine while it goes on.
type progress struct{ tasks, events atomic.Uint64 }

// Play runs a script as a proc until it ends or a checker objects, and then has the history checked.
//
// The run has a goroutine of its own. If a task hangs, Play returns without it, as nothing can end a goroutine.
func (r *Run) Play(opts Options, script func(*cluster.Proc)) Outcome {
	var seen progress
	done := make(chan Outcome, 1)
	go r.playGuarded(opts, script, &seen, done)

	// Idle ticks are counted, and not timed, so that a process that was stopped for a while does not take that for a hang.
	const maxIdleTicks = 30
	ticker := time.NewTicker(cmp.Or(opts.maxTaskTime, maxTaskTime) / maxIdleTicks)
	defer ticker.Stop()
	var tasks uint64
	for idle := 0; idle < maxIdleTicks && (idle == 0 || heapBytes() < maxHeapBytes); {
		select {
		case o := <-done:
			return o
		case <-ticker.C:
		}
		idle++
		if now := seen.tasks.Load(); now != tasks {
			idle = 0
			tasks = now
		}
	}
	at := trace.Number(seen.events.Load())
	description := fmt.Sprintf("%s after event %d:\n%s", neverEnds, at, busyStacks())
	v := &trace.Violation{Checker: string(cluster.Hang), Event: at, Description: description}
	return Outcome{Plan: r.Cluster.Plan, Violation: v, Events: at, Stuck: true}
}

const neverEnds = "a step does not end"

// IsStuck reports whether running up to a violation would hang a goroutine. The violation may be nil.
func IsStuck(v *trace.Violation) bool {
	return v != nil && v.Checker == string(cluster.Hang) && strings.HasPrefix(v.Description, neverEnds)
}

// playGuarded sends an outcome however the run ends, even by a panic or by [runtime.Goexit].
func (r *Run) playGuarded(opts Options, script func(*cluster.Proc), seen *progress, done chan<- Outcome) {
	c := r.Cluster
	var verdict *trace.Violation
	returned := false
	defer func() {
		if cause := recover(); cause != nil {
			c.Fail(cluster.Panic, "%v\n%s", cause, debug.Stack())
		} else if !returned {
			c.Fail(cluster.Panic, "the service's code has ended its goroutine, as t.Fatal does; return an error instead")
		}
		c.Close()
		done <- r.outcome(cmp.Or(verdict, c.Violation()))
	}()

	c.Journal.Recording = opts.Record
	ended := r.runTasks(opts, script, seen)
	switch {
	case opts.StopAt != 0 && opts.Inspect != nil:
		opts.Inspect(r)
	case opts.StopAt == 0 && ended:
		verdict = r.Checkers.Verdict()
	}
	returned = true
}

// runTasks runs the scheduler until the script ends or a checker objects. It reports false if the options stop it before.
func (r *Run) runTasks(opts Options, script func(*cluster.Proc), seen *progress) (ended bool) {
	c := r.Cluster
	done := false
	c.Spawn(func(p *cluster.Proc) {
		script(p)
		done = true
	})
	lastEvent := cmp.Or(opts.StopAt, opts.GiveUpAt, math.MaxUint64)
	r.branching.ahead = c.Plan.Branches()
	tasksAtOnce := 0
	for tasks := uint64(1); !done && c.Violation() == nil && c.Journal.Count() < lastEvent; tasks++ {
		select {
		case <-opts.Cancel:
			return false
		default:
		}
		seen.tasks.Store(tasks)
		seen.events.Store(uint64(c.Journal.Count()))
		r.takeBranches()
		before := c.Now()
		c.Clock.RunNext()
		if c.Now() != before {
			tasksAtOnce = 0
		}
		tasksAtOnce++
		checkLimits(c, tasksAtOnce)
	}
	return done || c.Violation() != nil
}

func checkLimits(c *cluster.Cluster, tasksAtOnce int) {
	switch data := c.Traffic[transport.Data]; {
	case tasksAtOnce > maxTasksAtOnce:
		c.Fail(cluster.Hang, "time stands still")
	case data.Frames > maxFramesPerHost*c.HostsMade() || data.Bytes > maxBytesPerHost*uint64(c.HostsMade()):
		c.Fail(cluster.Hang, "the nodes have sent %d frames with %d bytes, and still go on", data.Frames, data.Bytes)
	case c.Now() > maxSimTime:
		c.Fail(cluster.Hang, "the run has not ended; it may last up to %s", maxSimTime)
	}
}

func heapBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// busyStacks returns the stacks of the simulator's goroutines, but for the suspended procs and the watchdogs.
func busyStacks() string {
	const maxBytes = 8 << 10
	buf := make([]byte, 4<<20)
	var busy []string
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		head, _, _ := strings.Cut(stack, "\n")
		if strings.Contains(stack, "detq/sim/internal/") && !strings.Contains(head, "[coroutine") && !strings.Contains(stack, ").Play(") {
			busy = append(busy, stack)
		}
	}
	all := strings.Join(busy, "\n\n")
	return all[:min(len(all), maxBytes)]
}
