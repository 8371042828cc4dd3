package sim

import (
	"container/heap"
	"iter"
	"runtime/debug"
	"time"
)

// A scheduler runs events in order of time, and those at the same time in order of scheduling.
type scheduler struct {
	now       time.Duration
	events    uint64 // Run so far.
	scheduled uint64
	queue     eventQueue
}

type event struct {
	at     time.Duration
	serial uint64
	run    func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}

func (q *eventQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return e
}

func (s *scheduler) Now() time.Duration { return s.now }

func (s *scheduler) After(d time.Duration, run func()) {
	s.scheduled++
	heap.Push(&s.queue, &event{s.now + max(d, 0), s.scheduled, run})
}

func (s *scheduler) next() {
	e := heap.Pop(&s.queue).(*event)
	s.now = e.at
	s.events++
	e.run()
}

// A proc is a coroutine, so that a client or a script can be written as a straight
// line. Only one runs at a time, and only when an event resumes it.
type proc struct {
	*world
	yield  func(struct{}) bool
	resume func()
}

// ended unwinds the procs that still wait when a run is over.
type ended struct{}

func (w *world) spawn(body func(*proc)) {
	p := &proc{world: w}
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != (ended{}) {
				w.fail("panic", "%v\n%s", cause, debug.Stack()) // Here, where the stack is still the proc's.
			}
		}()
		p.yield = yield
		body(p)
	})
	p.resume = func() { next() }
	w.stops = append(w.stops, stop)
	w.clock.After(0, p.resume)
}

func (w *world) stopProcs() {
	for _, stop := range w.stops {
		stop()
	}
}

// wait returns when an event calls resume.
func (p *proc) wait() {
	if !p.yield(struct{}{}) {
		panic(ended{})
	}
}

func (p *proc) sleep(d time.Duration) {
	p.clock.After(d, p.resume)
	p.wait()
}

// until waits for a condition, and reports whether it came to hold in time.
func (p *proc) until(holds func() bool) bool {
	for deadline := p.clock.now + liveBound; !holds(); p.sleep(50 * time.Millisecond) {
		if p.clock.now >= deadline {
			return false
		}
	}
	return true
}
