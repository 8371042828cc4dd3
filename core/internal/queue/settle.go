package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// These are the reasons that a dead letter gets if its consumer gave none.
const (
	leaseExpiredReason = "the lease ended"
	nackReason         = "nacked"
	rejectReason       = "rejected"
)

// settle applies one verb, such as an ack or a nack, to each of a request's receipts.
func (q *Queue) settle(cmd *wire.Settle) wire.Result {
	if result := q.Answer(cmd.Request); result != nil {
		q.Marks.Reach(mark.SettleRepeated)
		return result
	}
	g := q.groupToChange(cmd.Group)
	if g == nil {
		return &wire.Failed{Cause: wire.NoSuchGroup}
	}
	g.noteUse()
	result := &wire.Settled{Verdicts: make([]wire.Verdict, len(cmd.Leases))}
	for i, receipt := range cmd.Leases {
		result.Verdicts[i] = g.laneOf(receipt.Offset).settle(cmd, receipt)
	}
	return q.rememberResult(&q.answers, cmd.Request, result)
}

// checkReceipt returns a message, and whether a receipt is that of its newest delivery. Such a receipt
// still counts after its lease has ended, and after a nack or a release, until another fetch gets the message.
func (l *lane) checkReceipt(receipt wire.LeaseRef) (trackedMessage, wire.Verdict) {
	msg, found := l.tracked.Get(receipt.Offset)
	leaseIsKnown := l.fence < receipt.Lease && receipt.Lease <= l.queue.lastLease && !l.group.gatherings.has(receipt.Lease)
	offsetIsPassed := l.start <= receipt.Offset && receipt.Offset < l.cursor
	switch {
	case !leaseIsKnown || !offsetIsPassed:
		return msg, wire.LeaseLost
	case !found:
		return msg, wire.AlreadySettled
	case msg.lease != receipt.Lease:
		return msg, wire.LeaseLost
	default:
		return msg, wire.OK
	}
}

// settle applies a command's verb to one receipt.
func (l *lane) settle(cmd *wire.Settle, receipt wire.LeaseRef) wire.Verdict {
	msg, verdict := l.checkReceipt(receipt)
	leaseRuns := msg.state == stateLeased && msg.due > l.queue.now
	if verdict == wire.OK && cmd.Strict && !leaseRuns {
		return wire.LeaseLost
	}
	// To SQS, a message that a purge or a seek has passed over is as gone as a deleted one.
	if cmd.Visibility && receipt.Offset < l.start && !l.queue.atVersion1() {
		return wire.AlreadySettled
	}
	if verdict != wire.OK {
		return verdict
	}
	l.queue.Marks.ReachIf(msg.state == stateLeaseExpired || msg.state == stateExhausted, mark.LateSettle)
	switch {
	case cmd.Verb == wire.Ack:
		l.remove(receipt.Offset)
		l.group.activity.Acked++
	case cmd.Verb == wire.Reject:
		l.deadLetter(receipt.Offset, msg, cmp.Or(cmd.Reason, rejectReason))
	case cmd.Verb == wire.Extend:
		return l.extendLease(receipt.Offset, msg, cmd.For)
	case !msg.state.awaitsConsumer():
		// The consumer has nacked or released the message before. A repeat neither restarts the wait nor gives back another attempt.
	case cmd.Verb == wire.Release:
		l.returnLaterOfKey(receipt.Offset, msg)
		l.releaseFor(receipt.Offset, msg, cmd.For)
	default:
		l.nack(receipt.Offset, msg, cmd.For, cmd.Reason)
	}
	return wire.OK
}

// extendLease makes a message's lease end some time from now, or after the group's default if that time is not positive.
// It also revives a lease that has run out, unless that would break the order of the message's key.
func (l *lane) extendLease(offset wire.Offset, msg trackedMessage, lease time.Duration) wire.Verdict {
	// A lease that has run out has given back its share of max-leased, and has forgotten when it began.
	isLimited := l.config.MaxLeased > 0 || l.config.MaxLease > 0
	if !msg.state.awaitsConsumer() || isLimited && msg.state != stateLeased {
		return wire.LeaseLost
	}
	if kq, found := l.keyQueues.Get(msg.key); found && msg.state != stateLeased {
		head, _ := l.tracked.Get(kq.tracked[0])
		keyMovedOn := head.lease != msg.lease || l.isKeyHeldElsewhere(msg.key)
		if keyMovedOn || msg.visibility && l.earlierOfKeyReturned(offset, msg) {
			l.queue.Marks.Reach(mark.KeyMovedOn)
			return wire.LeaseLost
		}
	}
	if msg.visibility && lease == wire.ShortestLease {
		// A visibility timeout of zero ends here and not by its timer, so that a fetch in the same entry finds the message.
		msg.due = l.queue.now
		l.endVisibility(offset, msg)
		return wire.OK
	}
	if lease <= 0 {
		lease = l.config.Lease
	}
	msg.state = stateLeased
	msg.due = l.queue.now.Add(lease)
	if l.config.MaxLease > 0 {
		holder := l.holder(msg.lease)
		holder.since = cmp.Or(holder.since, l.queue.now) // The lease was revived before the group had the limit.
		end := max(holder.since.Add(l.config.MaxLease), l.queue.now)
		l.queue.Marks.ReachIf(end < msg.due, mark.LeaseCutShort)
		msg.due = min(msg.due, end)
	}
	l.track(offset, msg)
	return wire.OK
}

// nack returns a message after a delay, or dead-letters it at its last attempt. A negative delay means the group's backoff.
func (l *lane) nack(offset wire.Offset, msg trackedMessage, delay time.Duration, reason string) {
	// The later messages go back even at the last attempt, because the consumer cannot know that it is the last.
	l.returnLaterOfKey(offset, msg)
	if l.outOfAttempts(msg) {
		l.deadLetter(offset, msg, cmp.Or(reason, nackReason))
		return
	}
	l.nackReasons.Delete(offset)
	if reason != "" && l.nackReasons.Len() < maxNackReasons {
		l.nackReasons.Set(offset, reason)
	}
	if backoff := l.config.Backoff; delay < 0 && len(backoff) > 0 {
		delay = backoff[min(int(msg.attempt), len(backoff))-1]
	}
	if delay > 0 {
		l.putBack(offset, msg, stateWaiting, l.queue.now.Add(delay))
	} else {
		l.putBack(offset, msg, stateReady, 0)
	}
}

func (l *lane) outOfAttempts(msg trackedMessage) bool {
	return l.config.MaxAttempts > 0 && msg.attempt >= l.config.MaxAttempts
}

// returnLaterOfKey takes back the later messages of a returned message's key that went to the same fetch, since
// they must not be settled before it. Their receipts no longer count, and the delivery costs them no attempt.
func (l *lane) returnLaterOfKey(offset wire.Offset, returned trackedMessage) {
	l.returnLaterOfKeyIf(offset, returned, func(later trackedMessage) bool { return later.state.awaitsConsumer() })
}

// returnLaterOfKeyIf is [lane.returnLaterOfKey] for the messages that match a condition. It reports whether there were any.
func (l *lane) returnLaterOfKeyIf(offset wire.Offset, returned trackedMessage, matches func(trackedMessage) bool) bool {
	kq, found := l.keyQueues.Get(returned.key)
	if !found {
		return false
	}
	anyReturned := false
	i, _ := slices.BinarySearch(kq.tracked, offset)
	for _, later := range slices.Clone(kq.tracked[i+1:]) { // putBack may remove messages from the key queue.
		msg, _ := l.tracked.Get(later)
		if msg.lease == returned.lease && matches(msg) {
			msg.lease = 0
			l.undoDelivery(later, msg)
			anyReturned = true
		}
	}
	return anyReturned
}

// releaseFor is [lane.undoDelivery] for a message that its consumer releases, and that is to wait for some time if that is positive.
func (l *lane) releaseFor(offset wire.Offset, msg trackedMessage, delay time.Duration) {
	if delay <= 0 || l.queue.atVersion1() {
		l.undoDelivery(offset, msg)
		return
	}
	msg.attempt--
	l.takeBack(offset, msg, stateWaiting, l.queue.now.Add(delay))
}

// endWait makes a message ready that has waited for a time.
func (l *lane) endWait(offset wire.Offset, msg trackedMessage) {
	if l.queue.atVersion1() {
		l.noteFirstDelivery(offset, msg)
	}
	l.takeBack(offset, msg, stateReady, 0)
}

// undoDelivery makes a message ready, and gives back the attempt that its last delivery has cost.
func (l *lane) undoDelivery(offset wire.Offset, msg trackedMessage) {
	msg.attempt--
	if l.queue.atVersion1() { // There a second delivery that is undone takes the place of the first.
		l.noteFirstDelivery(offset, msg)
	}
	l.takeBack(offset, msg, stateReady, 0)
}

// putBack ends a message's lease or wait, and gives it a new state. due is for stateWaiting, and zero otherwise.
func (l *lane) putBack(offset wire.Offset, msg trackedMessage, state messageState, due wire.Stamp) {
	l.noteFirstDelivery(offset, msg)
	l.takeBack(offset, msg, state, due)
}

// noteFirstDelivery remembers when a message was delivered, if it comes back from its first attempt.
func (l *lane) noteFirstDelivery(offset wire.Offset, msg trackedMessage) {
	holder, hasHolder := l.holders.Get(msg.lease)
	// A holder has no start time if an extension has revived its lease.
	endsFirstDelivery := hasHolder && msg.attempt == 1 && holder.since != 0
	if endsFirstDelivery && l.firstDeliveries.Len() < maxFirstDeliveries {
		l.firstDeliveries.Set(offset, holder.since)
	}
}

// takeBack gives a message that has come back its state. If the topic's TTL has passed over it while it was leased, it is dropped instead.
func (l *lane) takeBack(offset wire.Offset, msg trackedMessage, state messageState, due wire.Stamp) {
	if offset < l.queue.first {
		l.remove(offset)
		l.group.noteExpired(1)
		l.queue.Marks.Reach(mark.ExpiredWhileLeased)
		return
	}
	if (state == stateLeaseExpired || state == stateReady) && l.hasReturned(msg) {
		// The message queues behind those that came back earlier, and behind the exhausted ones, whose time is zero.
		due = min(msg.due, l.queue.now)
	}
	msg.state = state
	msg.due = due
	l.track(offset, msg)
}

// FirstDelivered returns when a returned message was first delivered to a group, or zero if that is not known.
func (q *Queue) FirstDelivered(id wire.GroupID, offset wire.Offset) (stamp wire.Stamp) {
	if g := q.group(id); g != nil {
		stamp, _ = g.laneOf(offset).firstDeliveries.Get(offset)
	}
	return stamp
}

// expire ends a message's lease or wait, which is due.
func (l *lane) expire(offset wire.Offset) {
	msg, _ := l.tracked.Get(offset)
	switch {
	case msg.state == stateWaiting:
		l.endWait(offset, msg)
	case l.group.gatherings.has(msg.lease): // No consumer has seen the message.
		l.giveUpGathered(offset, msg)
	case msg.visibility:
		l.endVisibility(offset, msg)
	case l.outOfAttempts(msg):
		l.deadLetter(offset, msg, leaseExpiredReason)
	default:
		msg.suspect = true
		l.putBack(offset, msg, stateLeaseExpired, 0)
	}
}

// deadLetter settles a message, and puts a dead letter for it into the outbox.
func (l *lane) deadLetter(offset wire.Offset, msg trackedMessage, reason string) {
	l.remove(offset)
	l.group.deadLettered++
	l.group.activity.DeadLettered++
	l.queue.Marks.Reach(mark.DeadLettered)
	route := Route{DLQ: l.config.DLQ, Group: l.config.ID, GroupName: l.config.Name}
	l.queue.outbox.add(route, OutboxEntry{Delivery: wire.Delivery{Offset: offset, Attempt: msg.attempt}, Reason: reason})
}
