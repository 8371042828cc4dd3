package queue

import (
	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// A lane is a group's progress through the messages of one priority. The package comment draws a message's states.
// To a lane, the messages of other priorities are absent, as those in gaps are.
//
// Invariants:
//
//   - start <= cursor <= the queue's next offset. The cursor is at no absent offset.
//   - Each message from start on is in exactly one place. It is in the backlog, from the cursor on, which
//     takes no memory; or deferred, which takes none either; or tracked; or parked in its key queue; or nowhere,
//     which means settled or absent. So cursor - start = deferredCount + trackedCount + parkedCount + settledCount.
//   - A tracked message has a timer if and only if it is leased or waiting.
//   - The ready lists have exactly the messages that could be delivered next. See [readyEntry].
//   - Each holder counts the messages that are leased under its lease, and has at least one.
//
// All changes to tracked messages go through [lane.track] and [lane.remove], which keep the indexes and counts in step.
type lane struct {
	queue    *Queue
	group    *group
	config   *GroupConfig // The group's.
	priority wire.Priority

	start        wire.Offset  // Where the lane began, or where the last seek or purge put it.
	cursor       wire.Offset  // The first message of the backlog.
	fence        wire.LeaseID // Leases up to this one are from before the last reset, and their receipts do not count.
	settledCount uint64       // How many messages between start and the cursor are settled.
	turn         turn
	deferral
	lastParkedDue wire.Stamp // No parked message is delayed for longer. It is zero at version 1.

	tracked   btree.Map[wire.Offset, trackedMessage]
	keyQueues btree.Map[KeyHash, *keyQueue]
	holders   btree.Map[wire.LeaseID, *leaseHolder]
	// nackReasons has the reason of each message's last nack. Past maxNackReasons, further ones are not kept.
	nackReasons btree.Map[wire.Offset, string]
	// firstDeliveries has when each returned message was first delivered. Past maxFirstDeliveries, further ones are not kept.
	firstDeliveries btree.Map[wire.Offset, wire.Stamp]

	// The remaining fields are indexes and counts, which follow from those above.

	// parkedByKey repeats the parked lists of the key queues as values, so that a snapshot can share them.
	parkedByKey   btree.Map[KeyHash, offsetQueue]
	parkedOffsets offsetBits
	readyNew      btree.Map[wire.Offset, KeyHash] // The ready messages that have no attempt yet, by offset.
	readyReturned *btree.BTreeG[timer]            // The ready messages that have one, by when they came back.
	timers        *btree.BTreeG[timer]            // The leased and the waiting messages, by when that ends.
	absentAhead   uint64                          // The absent offsets from the cursor on.
	trackedCount  int
	parkedCount   int
	blockedCount  int // Counts the messages that wait only because the first of their key waits for a time.
	stateCounts
}

// stateCounts counts the tracked messages that are leased, those that are waiting, and those of the waiting ones that are in backoff.
type stateCounts struct{ leased, waiting, backoff int }

// add counts a message in if sign is 1, and out if it is -1.
func (c *stateCounts) add(msg trackedMessage, sign int) {
	switch msg.state {
	case stateLeased:
		c.leased += sign
	case stateWaiting:
		c.waiting += sign * msg.count()
		if msg.isInBackoff() {
			c.backoff += sign
		}
	case stateLeaseExpired, stateReady, stateExhausted:
		// These states have no count of their own.
	}
}

const maxNackReasons, maxFirstDeliveries = 10_000, 100_000

// A leaseHolder is a fetch that still has messages leased.
type leaseHolder struct {
	consumer string
	since    wire.Stamp
	count    int
}

// A timer is a message's place in an index that is sorted by time.
type timer struct {
	due    wire.Stamp
	offset wire.Offset
}

func (t timer) before(u timer) bool { return t.due < u.due || t.due == u.due && t.offset < u.offset }

func newTimers() *btree.BTreeG[timer] {
	return btree.NewBTreeGOptions(timer.before, btree.Options{NoLocks: true})
}

// emptyLane returns a lane of the group that has passed no message, and has no place in the partition yet.
func (g *group) emptyLane(priority wire.Priority) *lane {
	return &lane{queue: g.queue, group: g, config: &g.config, priority: priority, timers: newTimers(), readyReturned: newTimers()}
}

// newLane returns a lane of the group that begins at an offset.
func (g *group) newLane(priority wire.Priority, start wire.Offset) *lane {
	l := g.emptyLane(priority)
	l.start = start
	l.cursor = start
	l.fence = g.queue.lastLease
	l.deferral = l.newDeferral()
	l.absentAhead = l.countAbsent(start, g.queue.appendedEnd())
	l.advance(start)
	return l
}

// passedCount counts the unsettled messages behind the cursor.
func (l *lane) passedCount() int { return l.deferredCount + l.trackedCount + l.parkedCount }

// track starts to track a message, or changes its state. A message that
// was not tracked before must come after all tracked messages of its key.
func (l *lane) track(offset wire.Offset, msg trackedMessage) {
	kq := l.keyQueueFor(msg.key)
	old, wasTracked := l.tracked.Load(offset, msg) // Load is Set, but quicker at the end of the map, where most messages go.
	if msg.state == stateLeased {
		// This comes before the old state is counted out. Otherwise extending a lease's only
		// message would delete the holder, and with it the consumer's name.
		l.holder(msg.lease).count++
	}
	if wasTracked {
		l.unindex(offset, old, kq)
	} else if kq != nil {
		kq.tracked = append(kq.tracked, offset)
	}
	l.addToCounts(msg, kq, 1)
	switch {
	case msg.state.hasTimer():
		l.timers.Load(timer{msg.due, offset})
	case kq == nil:
		l.addReady(l.readyEntryOf(offset, msg), noKey)
	}
	l.refreshKeyQueue(msg.key, kq)
}

// remove settles a tracked message, or a whole run.
func (l *lane) remove(offset wire.Offset) {
	msg, _ := l.tracked.Delete(offset)
	kq := l.keyQueueFor(msg.key)
	l.unindex(offset, msg, kq)
	if kq != nil {
		kq.removeTracked(offset)
	}
	l.nackReasons.Delete(offset)
	l.firstDeliveries.Delete(offset)
	l.settledCount += uint64(msg.count())
	l.queue.noteSettled(offset)
	l.refreshKeyQueue(msg.key, kq)
}

// unindex takes a message's old state out of the counts, the timers, the ready lists and its holder.
// kq is the message's key queue, or nil if it has no key.
func (l *lane) unindex(offset wire.Offset, msg trackedMessage, kq *keyQueue) {
	l.addToCounts(msg, kq, -1)
	switch {
	case msg.state.hasTimer():
		l.dropTimer(timer{msg.due, offset})
	case kq == nil:
		l.removeReady(l.readyEntryOf(offset, msg))
	}
	if msg.state != stateLeased {
		return
	}
	holder := l.holder(msg.lease)
	holder.count--
	if holder.count == 0 {
		l.holders.Delete(msg.lease)
	}
}

// dropTimer removes a timer. Acks mostly come in order, so it tries the first timer before it searches.
func (l *lane) dropTimer(t timer) {
	if first, _ := l.timers.Min(); first == t {
		l.timers.PopMin()
	} else {
		l.timers.Delete(t)
	}
}

// addToCounts counts a message in if sign is 1, and out if it is -1.
func (l *lane) addToCounts(msg trackedMessage, kq *keyQueue, sign int) {
	l.trackedCount += sign * msg.count()
	l.add(msg, sign)
	if kq != nil {
		kq.add(msg, sign)
	}
}

// holder returns the holder of a lease, which it creates if there is none.
func (l *lane) holder(id wire.LeaseID) *leaseHolder {
	h, found := l.holders.Get(id)
	if !found {
		h = &leaseHolder{}
		l.holders.Set(id, h)
	}
	return h
}

// covering returns the tracked message or run that includes an offset, with the offset at which it begins.
func (l *lane) covering(offset wire.Offset) (first wire.Offset, msg trackedMessage, found bool) {
	l.tracked.Descend(offset, func(at wire.Offset, run trackedMessage) bool {
		first = at
		msg = run
		found = offset-at <= wire.Offset(run.extra)
		return false
	})
	return first, msg, found
}

// split cuts the run that includes an offset in two, so that the second part begins at that offset.
func (l *lane) split(offset wire.Offset) {
	first, run, found := l.covering(offset)
	if !found || first == offset {
		return
	}
	countBefore := uint32(offset - first)
	before := run
	before.extra = countBefore - 1
	after := run
	after.extra = run.extra - countBefore
	l.track(first, before)
	l.track(offset, after)
}

// isolate cuts a message out of its run, if it is in one, and returns its state. It reports false if the message is not tracked.
func (l *lane) isolate(offset wire.Offset) (trackedMessage, bool) {
	msg, found := l.tracked.Get(offset)
	if found && msg.extra == 0 {
		return msg, true
	}
	l.split(offset)
	l.split(offset + 1)
	return l.tracked.Get(offset)
}

// trackRunAtCursor tracks the messages at the cursor as a run, and moves the cursor past them. They must have
// no key and no attempt. If the run just before them is in the same state, they become a part of that.
func (l *lane) trackRunAtCursor(run trackedMessage) {
	offset := l.cursor
	l.advance(offset + wire.Offset(run.count()))
	lastOffset, last, found := l.tracked.Max()
	adjacent := found && lastOffset+wire.Offset(last.count()) == offset
	if adjacent && last.extra < maxRunLength && run.sameStateAs(last) {
		offset = lastOffset
		run.extra += last.extra + 1
	}
	l.track(offset, run)
}

// sameStateAs reports whether two runs differ in nothing but their lengths.
func (m trackedMessage) sameStateAs(other trackedMessage) bool {
	m.extra = other.extra
	return m == other
}

// floor returns the offset of the lane's first unsettled message, or else the cursor.
func (l *lane) floor() wire.Offset {
	floor := l.cursor
	if offset, _, found := l.tracked.Min(); found {
		floor = offset
	}
	if l.parkedCount > 0 {
		floor = min(floor, l.parkedOffsets.lowest())
	}
	if l.deferredCount > 0 {
		floor = min(floor, l.lowestDeferred)
	}
	return floor
}
