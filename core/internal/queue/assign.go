package queue

import (
	"cmp"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A LeaseAssignment is the command that leases messages to waiting fetches.
//
// The leader brings only the fetches and the metadata of the messages that it has read. What
// becomes of each message is decided when the command is applied, against the state at that
// index. So an ack or a seek that was committed after the leader's read does no harm.
type LeaseAssignment struct {
	ID AssignmentID
	Lane
	Budget   int           // The most that one reply may cost, in the units of [ReplyCost].
	Slots    []FetchSlot   // The fetches, which are filled in this order.
	Messages []MessageMeta // The messages that the leader has read, sorted by offset.
	// Window is how many offsets past a key's first message a fetch looks for more of that key.
	// [Queue.Lookahead] sets it.
	Window int
	// FilterRevision is the [Queue.FilterRevision] under which the leader has made the metadata. If the filter has changed since, that is ignored.
	FilterRevision wire.Revision
}

// A AssignmentID is a random number by which a leader recognizes its own lease assignment when that is applied.
type AssignmentID uint64

// Code implements [wire.Coder].
func (m *LeaseAssignment) Code(c *wire.Codec) {
	wire.Fixed(c, &m.ID)
	wire.Uint(c, &m.Group)
	wire.Count(c, &m.Budget)
	wire.Structs(c, &m.Slots)
	codeMessageMetas(c, &m.Messages)
	if c.Since(wire.Version2) {
		wire.Count(c, &m.Window)
		wire.Uint(c, &m.Priority)
		wire.Uint(c, &m.FilterRevision)
	}
}

// A FetchSlot is one waiting fetch in a lease assignment. All messages that it gets share one lease.
type FetchSlot struct {
	Request  wire.RequestID
	Max      int           // The most messages that the fetch wants.
	Lease    time.Duration // Zero means the group's default.
	Consumer string        // A name for operators to see.
	// Visibility makes the lease a visibility timeout. See [wire.Fetch].
	Visibility bool

	// GatherFor, unless it is zero, makes the slot begin a [gathering] that lasts so long, or add to the one that its request has.
	// Max and GatherBytes then bound the whole gathering.
	GatherFor   time.Duration
	GatherBytes int
}

// Code implements [wire.Coder].
func (m *FetchSlot) Code(c *wire.Codec) {
	m.Request.Code(c)
	wire.Count(c, &m.Max)
	wire.Int(c, &m.Lease)
	wire.String(c, &m.Consumer)
	if c.Since(wire.Version2) {
		wire.Bool(c, &m.Visibility)
		wire.Int(c, &m.GatherFor)
		wire.Count(c, &m.GatherBytes)
	}
}

// Assigned is the effect that reports what a [LeaseAssignment] has done.
type Assigned struct {
	ID    AssignmentID
	Group wire.GroupID
	// Answers has the answer for each fetch slot. It is nil for a fetch that got nothing.
	// Such a fetch leaves no trace in the state, and may take part in a later assignment.
	// For a fetch that gathers, it has only the messages that were added.
	Answers []*wire.Leased
	// Passed counts the messages that could not be delivered, and were instead parked,
	// made to wait, dropped or dead-lettered. That is progress even if no fetch got anything.
	Passed int
	// Deferred counts the runs of delayed messages that the cursor has passed without their metadata. That is progress too.
	Deferred int
	// WantsMore says that the metadata ran out before the slots were full, so the leader should read more.
	WantsMore bool
}

// An assigner applies one lease assignment. It fills the fetch slots one after another.
type assigner struct {
	lane   *lane
	cmd    *LeaseAssignment
	result Assigned

	// These describe the slot that is being filled.
	slot  int        // Its index in the command.
	lease wire.Lease // Its lease, which is zero until it has a message.
	count int        // How many messages it has.
	cost  int        // What they take of the reply's budget.

	counted int // What the closed slots count towards [turnAfter].
}

func (q *Queue) assignLeases(cmd *LeaseAssignment) Assigned {
	result := Assigned{ID: cmd.ID, Group: cmd.Group, Answers: make([]*wire.Leased, len(cmd.Slots))}
	g := q.groupToChange(cmd.Group)
	if g == nil {
		return result
	}
	l := g.lane(cmd.Priority)
	if l == nil || l.awaitsMixed() || cmd.FilterRevision != g.filterRevision {
		l = g.base()
		cmd = &LeaseAssignment{Slots: cmd.Slots} // Retries still get their logged answers.
	}
	a := assigner{lane: l, cmd: cmd, result: result, slot: -1}
	a.nextSlot()
	if q.atVersion1() {
		a.assignByOffset()
	} else {
		a.assignInTurns()
	}
	// This closes the last slot, and finds the logged answers of any retries among the slots that were not reached.
	for a.slot < len(cmd.Slots) {
		a.nextSlot()
	}
	if len(cmd.Slots) > 0 && !q.atVersion1() {
		g.noteUse()
		l.noteTurn(a.counted)
	}
	g.giveUpIdleCredit()
	return a.result
}

// hasOpenSlot reports whether there is a slot to fill, and the group may lease another message.
func (a *assigner) hasOpenSlot() bool {
	g := a.lane.group
	return a.slot < len(a.cmd.Slots) && !g.config.Paused && g.leased() < g.queue.limitNow(g.queue.limits.Leased) && g.allowance() > 0
}

// nextSlot closes the slot that is being filled, and moves to the next fetch that has no answer yet.
// A fetch that has one is a retry, and gets the same answer again.
func (a *assigner) nextSlot() {
	q := a.lane.queue
	if a.count > 0 && a.result.Answers[a.slot] != nil {
		fetch := &a.cmd.Slots[a.slot]
		answer := a.result.Answers[a.slot]
		if !fetch.Visibility { // An SQS receive gets its messages in the order in which they were chosen.
			answer.Runs = wire.SortRuns(answer.Runs)
		}
		if fetch.GatherFor == 0 {
			q.rememberResult(&q.answers, fetch.Request, answer)
		}
		a.counted += min(answer.Count(), mostCountedOfFetch)
	}
	a.lease = wire.Lease{}
	a.count = 0
	a.cost = 0
	for a.slot++; a.slot < len(a.cmd.Slots); a.slot++ {
		logged, isRetry := q.Answer(a.cmd.Slots[a.slot].Request).(*wire.Leased)
		if isRetry {
			a.result.Answers[a.slot] = logged
			q.Marks.Reach(mark.LeaseAssignmentRepeated)
			continue
		}
		mayGather := a.cmd.Slots[a.slot].GatherFor == 0 || !a.lane.config.AtMostOnce // A message that is settled cannot go back.
		isOpen := mayGather && a.resumeGathering()
		if isOpen {
			return
		}
	}
}

// A location says where in a group a lease assignment finds a message.
type location uint8

const (
	unavailable     location = iota // Settled, leased, waiting, or behind another message in the backlog or among the parked.
	atCursor                        // The first message of the backlog.
	firstParked                     // The first parked message of its key.
	trackedAndReady                 // Tracked, and neither leased nor waiting.
)

// A candidate is a message that a lease assignment looks at.
type candidate struct {
	meta     *MessageMeta
	location location
	// msg is the message's tracked state. If it is not tracked yet, only the key is set.
	msg trackedMessage
}

// locate finds out where a message is now, which may have changed since the leader read it.
func (l *lane) locate(meta *MessageMeta) candidate {
	if meta.Offset >= l.cursor {
		if meta.Offset == l.cursor && l.cursor < l.queue.next {
			return candidate{meta, atCursor, trackedMessage{key: meta.Key}}
		}
		return candidate{meta: meta, location: unavailable}
	}
	if kq, found := l.keyQueues.Get(meta.Key); found && kq.parked.first == meta.Offset {
		return candidate{meta, firstParked, trackedMessage{key: meta.Key}}
	}
	if _, msg, found := l.covering(meta.Offset); found && !msg.state.hasTimer() {
		msg.extra = 0
		return candidate{meta, trackedAndReady, msg}
	}
	return candidate{meta: meta, location: unavailable}
}

// goesAlone reports whether a message must be the only one in its fetch. That is so at the last attempt of a message
// that may be crashing its consumers: it would otherwise take the rest of its batch with it to the dead-letter topic.
func (l *lane) goesAlone(msg trackedMessage) bool {
	return msg.suspect && l.config.MaxAttempts > 0 && msg.attempt+1 >= l.config.MaxAttempts
}

// isNextOfKey reports whether order allows a message into the slot that is being filled:
// every earlier message of its key is settled or in that slot, and no other fetch has the key.
func (a *assigner) isNextOfKey(c candidate) bool {
	if a.lane.isKeyHeldElsewhere(c.msg.key) {
		return false
	}
	kq, found := a.lane.keyQueues.Get(c.msg.key)
	if !found {
		return true
	}
	if kq.leased > 0 {
		head, _ := a.lane.tracked.Get(kq.tracked[0])
		slotHasKey := a.count > 0 && head.lease == a.lease.ID
		if !slotHasKey {
			return false
		}
	}
	if kq.leased < len(kq.tracked) {
		return kq.tracked[kq.leased] == c.meta.Offset
	}
	return kq.parked.count == 0 || kq.parked.first == c.meta.Offset
}

// take removes a message from where it is, and tracks it by itself in the given state.
func (l *lane) take(from location, offset wire.Offset, msg trackedMessage) {
	switch from {
	case atCursor:
		l.advance(l.cursor + 1)
	case firstParked:
		l.unpark(l.keyQueueFor(msg.key))
	default:
		l.isolate(offset)
	}
	l.track(offset, msg)
}

// discard settles a message that is not leased: one that is dropped, redriven, or delivered at most once.
func (l *lane) discard(from location, offset wire.Offset, msg trackedMessage) {
	if from == atCursor {
		l.advance(l.cursor + 1)
		l.settledCount++
		return
	}
	msg.state = stateReady
	l.take(from, offset, msg)
	l.remove(offset)
}

// drop settles a message whose TTL has ended, or that is meant for another group.
func (a *assigner) drop(c candidate) {
	a.lane.discard(c.location, c.meta.Offset, c.msg)
	a.result.Passed++
	if !c.meta.Foreign {
		a.lane.group.noteExpired(1)
	}
}

// delay makes a message that is not due yet wait until it is.
func (a *assigner) delay(c candidate) {
	msg := c.msg
	msg.state = stateWaiting
	msg.due = c.meta.Due
	a.result.Passed++
	if c.location == atCursor && msg.key == noKey {
		a.lane.trackRunAtCursor(msg)
	} else {
		a.lane.take(c.location, c.meta.Offset, msg)
	}
}

// parkBehindKey parks the message at the cursor, because an earlier one of its key is in its way.
func (a *assigner) parkBehindKey(c candidate) {
	a.lane.park(c.meta)
	a.result.Passed++
}

// deliver adds a message to the slot that is being filled, and closes the slot if that has filled it.
func (a *assigner) deliver(c candidate) {
	alone := a.lane.goesAlone(c.msg)
	a.addToSlot(c)
	a.lane.queue.Marks.ReachIf(alone, mark.LastAttemptAlone)
	if alone {
		a.closeFullSlot()
	} else if a.count >= a.cmd.Slots[a.slot].Max {
		a.nextSlot()
	}
}

// addToSlot puts a message into the slot's answer and leases it. A group that delivers at most once settles it instead.
func (a *assigner) addToSlot(c candidate) {
	l := a.lane
	if a.result.Answers[a.slot] == nil {
		a.beginLease()
	}
	a.count++
	a.cost += c.meta.Cost
	l.group.spend()
	if a.cmd.Slots[a.slot].GatherFor > 0 {
		a.noteGathered()
	} else {
		l.group.countDelivery(c.msg.attempt + 1)
	}
	answer := a.result.Answers[a.slot]
	answer.Runs = wire.AppendRun(answer.Runs, wire.Delivery{Offset: c.meta.Offset, Attempt: c.msg.attempt + 1}, 1)
	if l.config.AtMostOnce {
		l.discard(c.location, c.meta.Offset, c.msg)
		return
	}
	msg := c.msg
	msg.state = stateLeased
	msg.lease = a.lease.ID
	msg.attempt++
	msg.due = l.queue.now.Add(a.lease.For)
	msg.visibility = a.cmd.Slots[a.slot].Visibility && !l.queue.atVersion1()
	l.take(c.location, c.meta.Offset, msg)
}

// beginLease gives the slot an empty answer before its first message, and a new lease unless it goes on with a gathering.
func (a *assigner) beginLease() {
	l := a.lane
	q := l.queue
	fetch := &a.cmd.Slots[a.slot]
	if a.count == 0 {
		q.lastLease++
		a.lease = wire.Lease{ID: q.lastLease, Since: q.now}
		if !l.config.AtMostOnce {
			a.lease.For = cmp.Or(fetch.GatherFor, l.group.leaseFor(fetch.Lease))
		}
	}
	if !l.config.AtMostOnce {
		holder := l.holder(a.lease.ID)
		holder.consumer = fetch.Consumer
		holder.since = q.now
	}
	a.result.Answers[a.slot] = &wire.Leased{Lease: a.lease}
}

// leaseFor returns how long a fetch's messages are leased, if it has asked for some time or for zero.
func (g *group) leaseFor(asked time.Duration) time.Duration {
	lease := cmp.Or(asked, g.config.Lease)
	if g.config.MaxLease > 0 {
		return min(lease, g.config.MaxLease)
	}
	return lease
}

func (g *group) countDelivery(attempt wire.Attempt) {
	g.activity.Delivered++
	if attempt > 1 {
		g.activity.Redelivered++
	}
}
