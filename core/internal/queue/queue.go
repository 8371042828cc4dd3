// Package queue decides what one partition stores, and which consumer holds what.
//
// It is a function of the committed log: replicas given the same entries reach the
// same state and emit the same effects. Bodies stay in the store; a Queue knows
// them only by offset. A Queue is not safe for concurrent use. Start at [Queue.Step].
package queue

import (
	"fmt"
	"math"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

const (
	// Answers to fetches, acks and nacks are kept for the dedup window, but for at
	// least minAnswerAge. Past maxAnswerBytes the oldest go early: a retry of one of
	// those is taken as new, which for a fetch leaves its first leases to run out.
	minAnswerAge   = time.Minute
	maxAnswerBytes = 2 << 20

	// Never is the deadline of a queue that waits for nothing.
	Never = wire.Stamp(math.MaxInt64)
)

// An Effect is [Stored] or [Answered].
type Effect interface{ effect() }

// Stored is messages that have been given offsets.
type Stored struct{ wire.Batch }

// Answered is the result of a request.
type Answered struct {
	Request wire.RequestID
	Result  wire.Result
}

func (Stored) effect()   {}
func (Answered) effect() {}

// A Queue is the replicated state of one partition.
type Queue struct {
	limits machine.Limits

	now         wire.Stamp
	next        wire.Offset
	version     wire.Revision
	dedupWindow time.Duration

	ids       memo // Hash of a message id to its offset.
	answers   memo // Request id to its result.
	producers producers
	groups    btree.Map[wire.GroupID, *group]
}

// New returns an empty queue.
func New(limits machine.Limits) *Queue { return &Queue{limits: limits, next: 1} }

// Step applies one committed entry and appends the effects it causes to out.
func (q *Queue) Step(entry *Entry, out []Effect) []Effect {
	q.now = max(q.now, entry.Stamp) // A new leader's clock may trail the old one's.
	q.expire()                      // First, so no outcome depends on when a timer fired.
	for _, cmd := range entry.Commands {
		switch cmd := cmd.(type) {
		case *Configure:
			q.configure(cmd)
		case *wire.Publish:
			out = q.publish(cmd, out)
		case *Lease:
			out = append(out, q.once(cmd.Request, cmd.Group, func(g *group) wire.Result { return g.lease(cmd, q.now, q.next) }))
		case *wire.Settle:
			out = append(out, q.once(cmd.Request, cmd.Group, func(g *group) wire.Result { return g.settle(cmd, q.now) }))
		default:
			panic(fmt.Sprintf("queue: the decoder let through command %T", cmd))
		}
	}
	return out
}

func (q *Queue) expire() {
	q.ids.expire(q.now.Add(-q.dedupWindow))
	q.answers.expire(q.now.Add(-q.answerAge()))
	q.producers.expire(q.now)
	q.groups.Scan(func(_ wire.GroupID, g *group) bool {
		g.expire(q.now)
		return true
	})
}

func (q *Queue) answerAge() time.Duration { return max(q.dedupWindow, minAnswerAge) }

func (q *Queue) configure(cmd *Configure) {
	if cmd.Version <= q.version {
		return
	}
	q.version, q.dedupWindow = cmd.Version, cmd.DedupWindow
	for _, cfg := range cmd.Groups {
		if _, exists := q.groups.Get(cfg.ID); exists {
			continue
		}
		start := wire.Offset(1)
		if cfg.Latest {
			start = q.next
		}
		q.groups.Set(cfg.ID, newGroup(cfg, start))
	}
}

// once runs a request against a group, unless it has been answered before.
func (q *Queue) once(request wire.RequestID, id wire.GroupID, run func(*group) wire.Result) Answered {
	if result := q.Answer(request); result != nil {
		return Answered{request, result}
	}
	g, found := q.groups.Get(id)
	if !found {
		return Answered{request, &wire.Failed{Cause: wire.NoSuchGroup}}
	}
	result := run(g)
	g.assertConserved(q.next)
	// A lease that got nothing has changed nothing, and its fetch may try again.
	if leased, ok := result.(*wire.Leased); !ok || len(leased.Runs) > 0 {
		c := wire.Writer(nil)
		wire.CodeResult(c, &result)
		q.answers.put(keyOfRequest(request), q.now, c.Buffer())
		q.answers.shrink(maxAnswerBytes)
	}
	return Answered{request, result}
}

// Answer returns the logged result of a fetch, an ack or a nack, or nil.
func (q *Queue) Answer(request wire.RequestID) wire.Result {
	var result wire.Result
	if data, found := q.answers.get(keyOfRequest(request), q.now.Add(-q.answerAge())); found {
		wire.CodeResult(wire.Reader(data), &result)
	}
	return result
}

// Now returns the latest stamp applied.
func (q *Queue) Now() wire.Stamp { return q.now }

// Next returns the offset that the next message gets.
func (q *Queue) Next() wire.Offset { return q.next }

// Version returns the version of its topic that the queue knows.
func (q *Queue) Version() wire.Revision { return q.version }

// Deadline returns the earliest time at which an entry without commands would end
// a lease or a backoff, or free the memory of a whole table.
func (q *Queue) Deadline() wire.Stamp {
	deadline := min(q.ids.lapse(q.dedupWindow), q.answers.lapse(q.answerAge()))
	q.groups.Scan(func(_ wire.GroupID, g *group) bool {
		if first, ok := g.timers.Min(); ok {
			deadline = min(deadline, first.due)
		}
		return true
	})
	return deadline
}

// Available returns the deliveries that a fetch of up to most messages would get
// now, lowest offset first, and whether the group exists.
func (q *Queue) Available(id wire.GroupID, most int) ([]wire.Run, bool) {
	g, found := q.groups.Get(id)
	if !found {
		return nil, false
	}
	return g.available(most, q.next, q.limits.Unsettled), true
}

// Depth counts a group's unsettled messages.
type Depth struct {
	Ready, Leased, Waiting uint64
	Oldest                 wire.Offset // The queue's next offset if there are none.
}

// Depth returns a group's depth, and whether the group exists.
func (q *Queue) Depth(id wire.GroupID) (Depth, bool) {
	g, found := q.groups.Get(id)
	if !found {
		return Depth{}, false
	}
	return g.depth(q.next), true
}
