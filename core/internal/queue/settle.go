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
	result := &wire.Settled{Verdicts: make([]wire.Verdict, len(cmd.Leases))}
	for i, receipt := range cmd.Leases {
		result.Verdicts[i] = g.settle(cmd, receipt)
	}
	return q.rememberResult(&q.answers, cmd.Request, result)
}

// checkReceipt returns a message, and whether a receipt is that of its newest delivery. Such a receipt
// still counts after its lease has ended, and after a nack or a release, until another fetch gets the message.
func (g *group) checkReceipt(receipt wire.LeaseRef) (trackedMessage, wire.Verdict) {
	msg, found := g.tracked.Get(receipt.Offset)
	leaseIsKnown := g.fence < receipt.Lease && receipt.Lease <= g.queue.lastLease
	offsetIsPassed := g.start <= receipt.Offset && receipt.Offset < g.cursor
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
func (g *group) settle(cmd *wire.Settle, receipt wire.LeaseRef) wire.Verdict {
	msg, verdict := g.checkReceipt(receipt)
	leaseRuns := msg.state == stateLeased && msg.due > g.queue.now
	if verdict == wire.OK && cmd.Strict && !leaseRuns {
		return wire.LeaseLost
	}
	// To SQS, a message that a purge or a seek has passed over is as gone as a deleted one.
	if cmd.Visibility && receipt.Offset < g.start && !g.queue.atVersion1() {
		return wire.AlreadySettled
	}
	if verdict != wire.OK {
		return verdict
	}
	g.queue.Marks.ReachIf(msg.state == stateLeaseExpired || msg.state == stateExhausted, mark.LateSettle)
	switch {
	case cmd.Verb == wire.Ack:
		g.remove(receipt.Offset)
		g.activity.Acked++
	case cmd.Verb == wire.Reject:
		g.deadLetter(receipt.Offset, msg, cmp.Or(cmd.Reason, rejectReason))
	case cmd.Verb == wire.Extend:
		return g.extendLease(receipt.Offset, msg, cmd.For)
	case !msg.state.awaitsConsumer():
		// The consumer has nacked or released the message before. A repeat neither restarts the wait nor gives back another attempt.
	case cmd.Verb == wire.Release:
		g.returnLaterOfKey(receipt.Offset, msg)
		g.undoDelivery(receipt.Offset, msg)
	default:
		g.nack(receipt.Offset, msg, cmd.For, cmd.Reason)
	}
	return wire.OK
}

// extendLease makes a message's lease end some time from now, or after the group's default if that time is not positive.
// It also revives a lease that has run out, unless that would break the order of the message's key.
func (g *group) extendLease(offset wire.Offset, msg trackedMessage, lease time.Duration) wire.Verdict {
	if !msg.state.awaitsConsumer() {
		return wire.LeaseLost
	}
	if kq, found := g.keyQueues.Get(msg.key); found && msg.state != stateLeased {
		head, _ := g.tracked.Get(kq.tracked[0])
		keyMovedOn := head.lease != msg.lease
		if keyMovedOn || msg.visibility && g.earlierOfKeyReturned(offset, msg) {
			g.queue.Marks.Reach(mark.KeyMovedOn)
			return wire.LeaseLost
		}
	}
	if msg.visibility && lease == wire.ShortestLease {
		// A visibility timeout of zero ends here and not by its timer, so that a fetch in the same entry finds the message.
		msg.due = g.queue.now
		g.endVisibility(offset, msg)
		return wire.OK
	}
	if lease <= 0 {
		lease = g.config.Lease
	}
	msg.state = stateLeased
	msg.due = g.queue.now.Add(lease)
	g.track(offset, msg)
	return wire.OK
}

// nack returns a message after a delay, or dead-letters it at its last attempt. A negative delay means the group's backoff.
func (g *group) nack(offset wire.Offset, msg trackedMessage, delay time.Duration, reason string) {
	// The later messages go back even at the last attempt, because the consumer cannot know that it is the last.
	g.returnLaterOfKey(offset, msg)
	if g.outOfAttempts(msg) {
		g.deadLetter(offset, msg, cmp.Or(reason, nackReason))
		return
	}
	g.nackReasons.Delete(offset)
	if reason != "" && g.nackReasons.Len() < maxNackReasons {
		g.nackReasons.Set(offset, reason)
	}
	if backoff := g.config.Backoff; delay < 0 && len(backoff) > 0 {
		delay = backoff[min(int(msg.attempt), len(backoff))-1]
	}
	if delay > 0 {
		g.putBack(offset, msg, stateWaiting, g.queue.now.Add(delay))
	} else {
		g.putBack(offset, msg, stateReady, 0)
	}
}

func (g *group) outOfAttempts(msg trackedMessage) bool {
	return g.config.MaxAttempts > 0 && msg.attempt >= g.config.MaxAttempts
}

// returnLaterOfKey takes back the later messages of a returned message's key that went to the same fetch, since
// they must not be settled before it. Their receipts no longer count, and the delivery costs them no attempt.
func (g *group) returnLaterOfKey(offset wire.Offset, returned trackedMessage) {
	g.returnLaterOfKeyIf(offset, returned, func(later trackedMessage) bool { return later.state.awaitsConsumer() })
}

// returnLaterOfKeyIf is [group.returnLaterOfKey] for the messages that match a condition. It reports whether there were any.
func (g *group) returnLaterOfKeyIf(offset wire.Offset, returned trackedMessage, matches func(trackedMessage) bool) bool {
	kq, found := g.keyQueues.Get(returned.key)
	if !found {
		return false
	}
	anyReturned := false
	i, _ := slices.BinarySearch(kq.tracked, offset)
	for _, later := range slices.Clone(kq.tracked[i+1:]) { // putBack may remove messages from the key queue.
		msg, _ := g.tracked.Get(later)
		if msg.lease == returned.lease && matches(msg) {
			msg.lease = 0
			g.undoDelivery(later, msg)
			anyReturned = true
		}
	}
	return anyReturned
}

// undoDelivery makes a message ready, and gives back the attempt that its last delivery has cost.
func (g *group) undoDelivery(offset wire.Offset, msg trackedMessage) {
	msg.attempt--
	if g.queue.atVersion1() { // There a second delivery that is undone takes the place of the first.
		g.noteFirstDelivery(offset, msg)
	}
	g.takeBack(offset, msg, stateReady, 0)
}

// putBack ends a message's lease or wait, and gives it a new state. due is for stateWaiting, and zero otherwise.
func (g *group) putBack(offset wire.Offset, msg trackedMessage, state messageState, due wire.Stamp) {
	g.noteFirstDelivery(offset, msg)
	g.takeBack(offset, msg, state, due)
}

// noteFirstDelivery remembers when a message was delivered, if it comes back from its first attempt.
func (g *group) noteFirstDelivery(offset wire.Offset, msg trackedMessage) {
	holder, hasHolder := g.holders.Get(msg.lease)
	// A holder has no start time if an extension has revived its lease.
	endsFirstDelivery := hasHolder && msg.attempt == 1 && holder.since != 0
	if endsFirstDelivery && g.firstDeliveries.Len() < maxFirstDeliveries {
		g.firstDeliveries.Set(offset, holder.since)
	}
}

// takeBack gives a message that has come back its state. If the topic's TTL has passed over it while it was leased, it is dropped instead.
func (g *group) takeBack(offset wire.Offset, msg trackedMessage, state messageState, due wire.Stamp) {
	if offset < g.queue.first {
		g.remove(offset)
		g.noteExpired(1)
		g.queue.Marks.Reach(mark.ExpiredWhileLeased)
		return
	}
	if (state == stateLeaseExpired || state == stateReady) && g.hasReturned(msg) {
		// The message queues behind those that came back earlier, and behind the exhausted ones, whose time is zero.
		due = min(msg.due, g.queue.now)
	}
	msg.state = state
	msg.due = due
	g.track(offset, msg)
}

// FirstDelivered returns when a returned message was first delivered to a group, or zero if that is not known.
func (q *Queue) FirstDelivered(id wire.GroupID, offset wire.Offset) (stamp wire.Stamp) {
	if g := q.group(id); g != nil {
		stamp, _ = g.firstDeliveries.Get(offset)
	}
	return stamp
}

// expire ends the leases and waits that are due.
func (g *group) expire() {
	for range maxExpiriesPerEntry {
		first, found := g.timers.Min()
		if !found || first.due > g.queue.now {
			return
		}
		msg, _ := g.tracked.Get(first.offset)
		switch {
		case msg.state == stateWaiting:
			g.putBack(first.offset, msg, stateReady, 0)
		case msg.visibility:
			g.endVisibility(first.offset, msg)
		case g.outOfAttempts(msg):
			g.deadLetter(first.offset, msg, leaseExpiredReason)
		default:
			msg.suspect = true
			g.putBack(first.offset, msg, stateLeaseExpired, 0)
		}
	}
}

// deadLetter settles a message, and puts a dead letter for it into the outbox.
func (g *group) deadLetter(offset wire.Offset, msg trackedMessage, reason string) {
	g.remove(offset)
	g.deadLettered++
	g.activity.DeadLettered++
	g.queue.Marks.Reach(mark.DeadLettered)
	route := Route{DLQ: g.config.DLQ, Group: g.config.ID, GroupName: g.config.Name}
	g.queue.outbox.add(route, OutboxEntry{Delivery: wire.Delivery{Offset: offset, Attempt: msg.attempt}, Reason: reason})
}
