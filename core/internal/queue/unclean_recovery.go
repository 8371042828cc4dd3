package queue

import (
	"github.com/detq/detq/internal/wire"
)

// Recover prepares a queue to go on after an unclean recovery, in which the end of its log was lost.
//
// Consumers may have receipts for leases from the lost entries, and other partitions may have stored outbox entries
// from them. So new leases and serials are numbered far above any that the lost entries can have used.
//
// The replica's store has the messages from first up to next. An interrupted snapshot transfer may have put
// both offsets beyond the queue's own. Those messages were committed, so the queue takes them over.
func (q *Queue) Recover(epoch wire.Revision, first, next wire.Offset) {
	const gap = 1 << 32
	q.lastLease = max(q.lastLease+gap, wire.LeaseID(epoch)*gap)
	q.outbox.lastSerial = max(q.outbox.lastSerial+gap, wire.Serial(epoch)*gap)
	if next > q.next {
		q.timeline.add(wire.Batch{First: q.next, Count: int(next - q.next), Stamp: q.now}, q.limits.Spans)
		known := q.next
		q.next = next
		q.sortIntoLanes(known, next)
		q.lastSpecialEnd = next
	}
	if first > q.first {
		q.dropSpans(q.timeline.spanOf(first))
		q.dropDelaysBefore(first)
		q.dropExpired()
	}
	q.finishTouched()
}
