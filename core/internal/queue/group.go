package queue

import (
	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// A group is one consumer group's progress through the partition. The package comment draws a message's states.
//
// Invariants:
//
//   - start <= cursor <= the queue's next offset.
//   - Each message from start on is in exactly one place. It is in the backlog, from the cursor on, which
//     takes no memory; or deferred, which takes none either; or tracked; or parked in its key queue; or nowhere,
//     which means settled or in a gap. So cursor - start = deferredCount + trackedCount + parkedCount + settledCount.
//   - A tracked message has a timer if and only if it is leased or waiting.
//   - The ready lists have exactly the messages that could be delivered next. See [readyEntry].
//   - Each holder counts the messages that are leased under its lease, and has at least one.
//
// All changes to tracked messages go through [group.track] and [group.remove], which keep the indexes and counts in step.
type group struct {
	queue  *Queue
	config GroupConfig

	deadLettered uint64        // Counts the dead letters over the group's life.
	expired      uint64        // Counts the messages that a TTL has dropped, likewise.
	activity     wire.Activity // Counts events since the last [Queue.TakeActivity]. It is not replicated.
	indexed      indexedGroup
	progress
}

// progress is the part of a group that a seek or a purge resets.
type progress struct {
	start        wire.Offset  // Where the group began, or where the last seek or purge put it.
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
	gapsAhead     uint64                          // The offsets in the backlog that are in gaps. Only a group that has begun among gaps has any.
	trackedCount  int
	parkedCount   int
	blockedCount  int // Counts the messages that wait only because the first of their key waits for a time.
	stateCounts
}

// stateCounts counts the tracked messages that are leased, and those that are waiting.
type stateCounts struct{ leased, waiting int }

// add counts a message in if sign is 1, and out if it is -1.
func (c *stateCounts) add(msg trackedMessage, sign int) {
	switch msg.state {
	case stateLeased:
		c.leased += sign
	case stateWaiting:
		c.waiting += sign * msg.count()
	case stateLeaseExpired, stateReady, stateExhausted:
		// These states have no count of their own.
	}
}

const maxNackReasons, maxFirstDeliveries = 10_000, 100_000

// A messageState is the state of a tracked message.
type messageState uint8

// The numbers are part of the format.
const (
	stateLeased       messageState = iota // A consumer has the message, until its due time.
	stateWaiting                          // It was nacked or is delayed, and waits until its due time.
	stateLeaseExpired                     // It is ready because its lease ran out.
	stateReady                            // It is ready for any other reason.
	stateExhausted                        // Its last visibility timeout ran out. The next fetch makes it a dead letter.
)

// hasTimer reports whether the state ends by itself, at the message's due time.
func (s messageState) hasTimer() bool { return s == stateLeased || s == stateWaiting }

// awaitsConsumer reports whether the consumer that last got the message has neither nacked nor released it.
func (s messageState) awaitsConsumer() bool {
	return s == stateLeased || s == stateLeaseExpired || s == stateExhausted
}

// A trackedMessage is the state of an unsettled message that is behind the cursor and not parked.
type trackedMessage struct {
	key   KeyHash
	lease wire.LeaseID // The lease whose receipt counts, or zero if none does.
	// due is when the lease or the wait ends. For a returned message that is ready,
	// it is when the message came back, which decides when it has its turn.
	due     wire.Stamp
	attempt wire.Attempt // How many attempts count against the message.
	// extra makes the entry stand for a run: this message and that many after it. A large batch with
	// one delay thus takes one entry. Only messages with no key and no attempt form runs.
	extra      uint32
	state      messageState
	suspect    bool // A lease on the message has run out, so it may be what crashes its consumers.
	visibility bool // Its newest lease is a visibility timeout.
}

// maxRunLength bounds how many messages are added to a run, so that [trackedMessage.extra] cannot overflow.
const maxRunLength = 1 << 30

// count returns how many messages the entry stands for.
func (m trackedMessage) count() int { return int(m.extra) + 1 }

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

// reset makes the group begin afresh at an offset, or at the nearer end of the partition if the offset is outside it.
func (g *group) reset(start wire.Offset) {
	q := g.queue
	start = min(max(start, q.first), q.next)
	g.progress = progress{start: start, cursor: start, fence: q.lastLease, timers: newTimers(), readyReturned: newTimers()}
	g.deferral = g.newDeferral()
	g.gapsAhead = q.gaps.countIn(start, q.next)
	g.advance(start)
}

// passedCount counts the unsettled messages behind the cursor.
func (g *group) passedCount() int { return g.deferredCount + g.trackedCount + g.parkedCount }

// track starts to track a message, or changes its state. A message that
// was not tracked before must come after all tracked messages of its key.
func (g *group) track(offset wire.Offset, msg trackedMessage) {
	kq := g.keyQueueFor(msg.key)
	old, wasTracked := g.tracked.Load(offset, msg) // Load is Set, but quicker at the end of the map, where most messages go.
	if msg.state == stateLeased {
		// This comes before the old state is counted out. Otherwise extending a lease's only
		// message would delete the holder, and with it the consumer's name.
		g.holder(msg.lease).count++
	}
	if wasTracked {
		g.unindex(offset, old, kq)
	} else if kq != nil {
		kq.tracked = append(kq.tracked, offset)
	}
	g.addToCounts(msg, kq, 1)
	switch {
	case msg.state.hasTimer():
		g.timers.Load(timer{msg.due, offset})
	case kq == nil:
		g.addReady(g.readyEntryOf(offset, msg), noKey)
	}
	g.refreshKeyQueue(msg.key, kq)
}

// remove settles a tracked message, or a whole run.
func (g *group) remove(offset wire.Offset) {
	msg, _ := g.tracked.Delete(offset)
	kq := g.keyQueueFor(msg.key)
	g.unindex(offset, msg, kq)
	if kq != nil {
		kq.removeTracked(offset)
	}
	g.nackReasons.Delete(offset)
	g.firstDeliveries.Delete(offset)
	g.settledCount += uint64(msg.count())
	g.queue.noteSettled(offset)
	g.refreshKeyQueue(msg.key, kq)
}

// unindex takes a message's old state out of the counts, the timers, the ready lists and its holder.
// kq is the message's key queue, or nil if it has no key.
func (g *group) unindex(offset wire.Offset, msg trackedMessage, kq *keyQueue) {
	g.addToCounts(msg, kq, -1)
	switch {
	case msg.state.hasTimer():
		g.dropTimer(timer{msg.due, offset})
	case kq == nil:
		g.removeReady(g.readyEntryOf(offset, msg))
	}
	if msg.state != stateLeased {
		return
	}
	holder := g.holder(msg.lease)
	holder.count--
	if holder.count == 0 {
		g.holders.Delete(msg.lease)
	}
}

// dropTimer removes a timer. Acks mostly come in order, so it tries the first timer before it searches.
func (g *group) dropTimer(t timer) {
	if first, _ := g.timers.Min(); first == t {
		g.timers.PopMin()
	} else {
		g.timers.Delete(t)
	}
}

// addToCounts counts a message in if sign is 1, and out if it is -1.
func (g *group) addToCounts(msg trackedMessage, kq *keyQueue, sign int) {
	g.trackedCount += sign * msg.count()
	g.add(msg, sign)
	if kq != nil {
		kq.add(msg, sign)
	}
}

// holder returns the holder of a lease, which it creates if there is none.
func (g *group) holder(id wire.LeaseID) *leaseHolder {
	h, found := g.holders.Get(id)
	if !found {
		h = &leaseHolder{}
		g.holders.Set(id, h)
	}
	return h
}

// covering returns the tracked message or run that includes an offset, with the offset at which it begins.
func (g *group) covering(offset wire.Offset) (first wire.Offset, msg trackedMessage, found bool) {
	g.tracked.Descend(offset, func(at wire.Offset, run trackedMessage) bool {
		first = at
		msg = run
		found = offset-at <= wire.Offset(run.extra)
		return false
	})
	return first, msg, found
}

// split cuts the run that includes an offset in two, so that the second part begins at that offset.
func (g *group) split(offset wire.Offset) {
	first, run, found := g.covering(offset)
	if !found || first == offset {
		return
	}
	countBefore := uint32(offset - first)
	before := run
	before.extra = countBefore - 1
	after := run
	after.extra = run.extra - countBefore
	g.track(first, before)
	g.track(offset, after)
}

// isolate cuts a message out of its run, if it is in one, and returns its state. It reports false if the message is not tracked.
func (g *group) isolate(offset wire.Offset) (trackedMessage, bool) {
	msg, found := g.tracked.Get(offset)
	if found && msg.extra == 0 {
		return msg, true
	}
	g.split(offset)
	g.split(offset + 1)
	return g.tracked.Get(offset)
}

// trackRunAtCursor tracks the messages at the cursor as a run, and moves the cursor past them. They must have
// no key and no attempt. If the run just before them is in the same state, they become a part of that.
func (g *group) trackRunAtCursor(run trackedMessage) {
	offset := g.cursor
	g.advance(offset + wire.Offset(run.count()))
	lastOffset, last, found := g.tracked.Max()
	adjacent := found && lastOffset+wire.Offset(last.count()) == offset
	if adjacent && last.extra < maxRunLength && run.sameStateAs(last) {
		offset = lastOffset
		run.extra += last.extra + 1
	}
	g.track(offset, run)
}

// sameStateAs reports whether two runs differ in nothing but their lengths.
func (m trackedMessage) sameStateAs(other trackedMessage) bool {
	m.extra = other.extra
	return m == other
}

// floor returns the offset of the group's first unsettled message, or else the cursor.
func (g *group) floor() wire.Offset {
	floor := g.cursor
	if offset, _, found := g.tracked.Min(); found {
		floor = offset
	}
	// A parked message can be the lowest only if its key has no tracked one, and then it is among the ready ones.
	if offset, _, found := g.readyNew.Min(); found {
		floor = min(floor, offset)
	}
	if g.deferredCount > 0 {
		floor = min(floor, g.lowestDeferred)
	}
	return floor
}
