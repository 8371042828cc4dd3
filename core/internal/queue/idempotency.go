package queue

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/wire"
)

// A request may be in the log more than once, because a front end retries it. Two tables give a retry the first result.
// [Queue.answers] is for requests that can safely run again, such as fetches and acks, and may forget early.
// [Queue.decisions] is for those that must never run twice: forwards, seeks, purges and the steps of redrives.
const (
	// minResultLifetime is the least time for which a result is kept. Otherwise that time is the topic's dedup window.
	minResultLifetime = time.Minute
	// maxAnswerBytes bounds [Queue.answers], whose oldest results are forgotten early if need be. A retry of one of those
	// runs as a new request, and if it is a fetch, its first leases are left to run out. Decisions are never forgotten early.
	maxAnswerBytes      = 2 << 20
	drainingAnswerBytes = 32 << 10 // That bound while the partition only drains.

	noGroup wire.GroupID = 0
)

func (q *Queue) resultLifetime() time.Duration { return max(q.settings.DedupWindow, minResultLifetime) }

// answerBytes returns the bound on [Queue.answers].
func (q *Queue) answerBytes() int {
	if q.shortage == OnlyDrains {
		return drainingAnswerBytes
	}
	return maxAnswerBytes
}

// lookUpResult returns the result that a table has for a request, or nil.
func (q *Queue) lookUpResult(table *dedupTable, id wire.RequestID) wire.Result {
	data, found := table.get(keyOfRequest(id), q.now.Add(-q.resultLifetime()))
	if !found {
		return nil
	}
	var result wire.Result // It escapes to the heap, so it is declared only once there is a result.
	c := wire.Reader(data)
	wire.CodeResult(c, &result)
	if progress, ok := result.(*wire.RedriveProgress); ok && c.More() {
		wire.Uint(c, &progress.Earlier)
	}
	return result
}

// rememberResult puts a request's result into a table, and returns that result.
func (q *Queue) rememberResult(table *dedupTable, id wire.RequestID, result wire.Result) wire.Result {
	const usualBytes = 64
	c := wire.Writer(make([]byte, 0, usualBytes))
	wire.CodeResult(c, &result)
	// The tables keep results in the encoding of version 1, which lacks this count. It is zero in every entry of that version.
	if progress, ok := result.(*wire.RedriveProgress); ok && progress.Earlier > 0 {
		wire.Uint(c, &progress.Earlier)
	}
	table.put(keyOfRequest(id), q.now, c.Buffer())
	q.answers.shrink(q.answerBytes())
	return result
}

// Answer returns the logged result of a request, or nil. It does not know publishes, for which there is
// [Queue.Published], nor forwards that were carried out, which are remembered by their receipts.
func (q *Queue) Answer(request wire.RequestID) wire.Result {
	if result := q.lookUpResult(&q.answers, request); result != nil {
		return result
	}
	return q.lookUpResult(&q.decisions, request)
}

// decideOnce runs a request, unless one with the same idempotency key has run before. run gets the group
// with the id, or nil for noGroup.
//
// A refusal does not use up the idempotency key, so a new request may try again. But it is remembered under
// the request's id: the client has been told that nothing was done, so a late copy must be refused too.
func (q *Queue) decideOnce(request, idempotencyKey wire.RequestID, id wire.GroupID, run func(*group) wire.Result) wire.Result {
	if result := q.lookUpResult(&q.decisions, idempotencyKey); result != nil {
		return result
	}
	if result := q.lookUpResult(&q.answers, request); result != nil {
		return result
	}
	g := q.groupToChange(id)
	switch {
	case g == nil && id != noGroup:
		return &wire.Failed{Cause: wire.NoSuchGroup}
	case q.hasAllDecisions():
		return q.rememberResult(&q.answers, request, &wire.Failed{Cause: wire.DecisionsFull})
	}
	result := run(g)
	if _, refused := result.(*wire.Failed); refused {
		return q.rememberResult(&q.answers, request, result)
	}
	return q.rememberResult(&q.decisions, idempotencyKey, result)
}

// decideOnceInGroup is [Queue.decideOnce] for a request that needs a group.
func (q *Queue) decideOnceInGroup(request, idempotencyKey wire.RequestID, id wire.GroupID, run func(*group) wire.Result) wire.Result {
	if id == noGroup {
		return &wire.Failed{Cause: wire.NoSuchGroup}
	}
	return q.decideOnce(request, idempotencyKey, id, run)
}

// idempotencyKeyOf names a forward by its receipt, so that one delivery is forwarded at most once, whoever asks.
func idempotencyKeyOf(cmd *wire.Forward) wire.RequestID {
	return wire.RequestNamed(fmt.Appendf(nil, "forward %d %d %d", cmd.Group, cmd.Lease.Offset, cmd.Lease.Lease))
}

// HasLeased reports whether a request is a fetch whose answer the queue remembers.
func (q *Queue) HasLeased(request wire.RequestID) bool {
	_, leased := q.lookUpResult(&q.answers, request).(*wire.Leased)
	return leased
}
