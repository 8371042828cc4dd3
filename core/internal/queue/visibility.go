package queue

import (
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file has the rules by which an SQS visibility timeout differs from other leases. [wire.Fetch] lists them.

// endVisibility ends a message's visibility timeout, as of its due time.
func (l *lane) endVisibility(offset wire.Offset, msg trackedMessage) {
	// Later messages of the key that time out at the same moment have had their whole
	// attempt, and it counts. Only those whose timeouts still run go back for free.
	anyReturned := l.returnLaterOfKeyIf(offset, msg, func(later trackedMessage) bool {
		return later.state == stateLeased && later.due > msg.due
	})
	l.queue.Marks.ReachIf(anyReturned, mark.VisibleBeforeItsKey)
	msg.suspect = true
	switch {
	case !l.outOfAttempts(msg):
		l.putBack(offset, msg, stateLeaseExpired, 0)
	case offset < l.queue.first: // The topic's TTL has passed over the message, so no fetch will come to dead-letter it.
		l.deadLetter(offset, msg, leaseExpiredReason)
	default:
		l.queue.Marks.Reach(mark.LastTimeoutEnded)
		l.putBack(offset, msg, stateExhausted, 0)
	}
}

// awaitsDeadLetter reports whether the next fetch makes a message a dead letter. An exhausted
// message is delivered again instead if the group's limit on attempts has been raised since.
func (l *lane) awaitsDeadLetter(msg trackedMessage) bool {
	return msg.state == stateExhausted && l.outOfAttempts(msg)
}

// deadLetterExhausted dead-letters the exhausted messages in the ready list, and returns how many. They are
// at the front of the returned ones, so even a fetch for one message moves them all, and the leader need not read them.
func (l *lane) deadLetterExhausted() int {
	if l.readyReturned.Len() == 0 {
		return 0
	}
	outboxCapacity := l.queue.limits.Leased - l.queue.outbox.deadLetters(l.config.ID)
	limit := min(outboxCapacity, maxExpiriesPerEntry)
	count := 0
	for count < limit && l.readyReturned.Len() > 0 {
		first, _ := l.readyReturned.Min()
		msg, _ := l.tracked.Get(first.offset)
		if !l.awaitsDeadLetter(msg) {
			break
		}
		l.deadLetter(first.offset, msg, leaseExpiredReason)
		count++
	}
	return count
}

// deadLetterExhaustedBefore dead-letters the exhausted messages before an offset. No fetch has
// come for them, and the topic's TTL would otherwise drop them without a dead letter.
func (l *lane) deadLetterExhaustedBefore(end wire.Offset) {
	var offsets []wire.Offset
	l.tracked.Scan(func(offset wire.Offset, msg trackedMessage) bool {
		if offset < end && l.awaitsDeadLetter(msg) {
			offsets = append(offsets, offset)
		}
		return offset < end
	})
	for _, offset := range offsets {
		msg, _ := l.tracked.Get(offset)
		l.deadLetter(offset, msg, leaseExpiredReason)
	}
}

// earlierOfKeyReturned reports whether some earlier message of a message's key is not leased under the same lease.
func (l *lane) earlierOfKeyReturned(offset wire.Offset, msg trackedMessage) bool {
	kq, found := l.keyQueues.Get(msg.key)
	if !found {
		return false
	}
	for i := 0; kq.tracked[i] < offset; i++ {
		earlier, _ := l.tracked.Get(kq.tracked[i])
		if earlier.state != stateLeased || earlier.lease != msg.lease {
			return true
		}
	}
	return false
}
