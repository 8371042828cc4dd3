package queue

import (
	"container/heap"
	"iter"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A deferral is how far a group has got through the partition's [delayTable].
//
// The cursor passes over a message that has to wait, and the group keeps nothing for it: the message is deferred. A second
// cursor, dueCursor, goes through the table in the order in which delays end. When it gets to a deferred
// message, it releases that: the group tracks or parks it, and delivers it as any other. So a message is deferred if and only if
//
//   - the group shares its run (see [lane.sharedPart]),
//   - its offset is from the partition's first up to the cursor, and
//   - its place is at or after dueCursor.
//
// Messages are released only as fetches want them, so a million that come due at once cost nothing either.
// While some are due and not released, the cursor delivers and parks nothing, since that could overtake one of the same key.
//
// Invariant: dueCursor is never past the places that are due. So the messages of the backlog that it passes over need not wait.
type deferral struct {
	// tracksDelays says that the group defers nothing, and tracks a delayed message as it would a nacked one.
	tracksDelays bool
	dueCursor    place

	// These are zero while no message is deferred.
	deferredCount  int
	nextDeferred   place       // The lowest place of a deferred message.
	lowestDeferred wire.Offset // The lowest offset of one.
}

func (d *deferral) Code(c *wire.Codec) {
	wire.Bool(c, &d.tracksDelays)
	d.dueCursor.Code(c)
	wire.Count(c, &d.deferredCount)
	if d.deferredCount > 0 {
		d.nextDeferred.Code(c)
		wire.Uint(c, &d.lowestDeferred)
	}
}

func (p *place) Code(c *wire.Codec) {
	wire.Int(c, &p.due)
	wire.Uint(c, &p.cause)
	wire.Uint(c, &p.offset)
}

// newDeferral returns the deferral of a group that has passed no message yet. A group that is ordered by partition
// has nothing to gain by passing one, and a passive one settles messages wherever a redrive says.
func (l *lane) newDeferral() deferral {
	if l.queue.atVersion1() {
		return deferral{}
	}
	// The table has neither subjects nor messages with a priority, so it cannot say what holds up a key for a lane that must tell those apart.
	isUnlikeTable := len(l.config.Filter) > 0 || l.priority > 0 || l.group.mixedUntil != 0
	return deferral{tracksDelays: l.config.Order == ByPartition || l.config.Passive || isUnlikeTable, dueCursor: placeAfter(l.queue.now)}
}

func (l *lane) view() view {
	if l.config.Order == ByKey {
		return byKeyDelay
	}
	return byOwnDelay
}

// sharedFrom returns the lowest cause of a place that counts for the group. An earlier message cannot hold up one of the group's.
func (l *lane) sharedFrom() wire.Offset { return max(l.start, l.queue.delays.sharedFrom) }

// sharedPart returns the part of a run for which the group relies on the table.
func (l *lane) sharedPart(run delayRun) delayRun {
	if l.tracksDelays || run.lastPlace(l.view()).cause < l.sharedFrom() {
		run.count = 0
		return run
	}
	return run.within(l.sharedFrom(), run.end())
}

// deferredPart returns the part of a run that is deferred.
func (l *lane) deferredPart(run delayRun) delayRun {
	run = l.sharedPart(run).within(l.queue.first, l.cursor)
	if run.count == 0 {
		return run
	}
	return run.fromPlace(l.view(), l.dueCursor)
}

// deferredIn yields the deferred messages between two offsets, in order of offset.
func (l *lane) deferredIn(from, until wire.Offset) iter.Seq[delayRun] {
	return func(yield func(delayRun) bool) {
		for _, part := range l.deferredParts(from, until) {
			if part.rankFrom(l.view(), l.dueCursor) == part.runs() {
				continue
			}
			for run := range part.runsIn(from, until) {
				run = l.deferredPart(run)
				if run.count > 0 && !yield(run) {
					return
				}
			}
		}
	}
}

// deferredParts returns the parts of the table that may have deferred messages between two offsets.
func (l *lane) deferredParts(from, until wire.Offset) []*delayPart {
	if l.deferredCount == 0 {
		return nil
	}
	return l.queue.delays.partsIn(max(from, l.lowestDeferred), min(until, l.cursor))
}

// deferredByPlace yields the deferred messages in the order of their places. It merges the orders of the table's parts.
func (l *lane) deferredByPlace(yield func(delayRun) bool) {
	var walks partWalks
	for _, part := range l.deferredParts(0, l.cursor) {
		walk := partWalk{part: part, rank: part.rankFrom(l.view(), l.dueCursor)}
		found := l.walkOn(&walk)
		if found {
			walks = append(walks, walk)
		}
	}
	heap.Init(&walks)
	for len(walks) > 0 && yield(walks[0].run) {
		found := l.walkOn(&walks[0])
		if found {
			heap.Fix(&walks, 0)
		} else {
			heap.Pop(&walks)
		}
	}
}

// A partWalk goes through the deferred messages of one part, in the order of their places.
type partWalk struct {
	part  *delayPart
	rank  int // That of the next run to look at.
	run   delayRun
	place place // That of run.
}

// walkOn moves a walk to the next deferred run, and reports false if there is none.
func (l *lane) walkOn(w *partWalk) bool {
	for w.rank < w.part.runs() {
		w.run = l.deferredPart(w.part.ranked(l.view(), w.rank))
		w.rank++
		if w.run.count > 0 {
			w.place = w.run.place(l.view())
			return true
		}
	}
	return false
}

// partWalks is a [heap.Interface] that has the walk with the lowest place first. It only ever shrinks.
type partWalks []partWalk

func (h *partWalks) Len() int           { return len(*h) }
func (h *partWalks) Less(i, j int) bool { return (*h)[i].place.before((*h)[j].place) }
func (h *partWalks) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *partWalks) Push(walk any)      { *h = append(*h, walk.(partWalk)) }

func (h *partWalks) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

// anyDeferredDue reports whether a deferred message is due, and waits to be released.
func (l *lane) anyDeferredDue() bool {
	return l.deferredCount > 0 && l.nextDeferred.due <= l.queue.now
}

// deferralDeadline returns when a fetch that finds nothing now could find a deferred message.
func (l *lane) deferralDeadline() wire.Stamp {
	if l.deferredCount == 0 || l.anyDeferredDue() {
		return Never
	}
	return l.nextDeferred.due
}

// maxDeferredRuns returns over how many runs one lease assignment may move the cursor.
func (q *Queue) maxDeferredRuns() int { return 4 * q.limits.PartRuns }

// deferFrom returns the lowest place that the cursor would defer now.
func (l *lane) deferFrom() place {
	if l.anyDeferredDue() {
		return l.dueCursor
	}
	return placeAfter(l.queue.now)
}

// deferrableAtCursor returns the messages at the cursor that it has to defer. The count is zero if there are none.
func (l *lane) deferrableAtCursor() delayRun {
	for _, part := range l.queue.delays.partsIn(l.cursor, l.cursor+1) {
		for run := range part.runsIn(l.cursor, part.next) {
			return l.deferrablePart(run)
		}
	}
	return delayRun{}
}

// deferrablePart returns a run if it begins at the cursor, and the cursor has to defer it. Otherwise the count is zero.
func (l *lane) deferrablePart(run delayRun) delayRun {
	run = l.sharedPart(run)
	if run.count == 0 || run.offset != l.cursor || run.place(l.view()).before(l.deferFrom()) {
		return delayRun{}
	}
	return run
}

// deferAtCursor moves the cursor past up to most runs that it has to defer, and returns how many.
func (l *lane) deferAtCursor(most int) (runs int) {
	q := l.queue
	if l.cursor >= q.delays.next() {
		return 0
	}
	for run := range q.delayRunsIn(l.cursor, q.next) {
		run = l.deferrablePart(run)
		if run.count == 0 || runs == most {
			break
		}
		at := run.place(l.view())
		if l.deferredCount == 0 {
			l.lowestDeferred = run.offset
		}
		if l.deferredCount == 0 || at.before(l.nextDeferred) {
			l.nextDeferred = at
		}
		l.deferredCount += run.count
		l.advance(run.end())
		runs++
	}
	q.Marks.ReachIf(runs > 0, mark.Deferred)
	return runs
}

// releaseDue releases the deferred messages that are due, in the order of their places, for as long as wanted reports true.
// It then moves dueCursor as far as it can. It returns how many of them have to wait for an earlier message of their key.
func (l *lane) releaseDue(wanted func(wire.Offset) bool) (behindKey int) {
	now := l.queue.now
	dueCursor := placeAfter(now)
	released := 0
	for run := range l.deferredByPlaceIfDue {
		for ; run.count > 0 && run.place(l.view()).due <= now && wanted(run.offset); run = run.within(run.offset+1, run.end()) {
			if _, keyIsBusy := l.keyQueues.Get(run.key); keyIsBusy || l.isKeyHeldElsewhere(run.key) {
				behindKey++
			}
			l.release(run.within(run.offset, run.offset+1))
			released++
		}
		if run.count > 0 {
			l.nextDeferred = run.place(l.view())
			break
		}
	}
	l.deferredCount -= released
	if l.anyDeferredDue() {
		dueCursor = l.nextDeferred
	}
	l.dueCursor = dueCursor
	if released > 0 {
		l.queue.Marks.Reach(mark.Released)
		l.findLowestDeferred()
	}
	return behindKey
}

// deferredByPlaceIfDue is deferredByPlace, but yields nothing and costs nothing unless some message is due.
func (l *lane) deferredByPlaceIfDue(yield func(delayRun) bool) {
	if l.anyDeferredDue() {
		l.deferredByPlace(yield)
	}
}

// release makes the group keep a run that it had deferred. The caller must bring the deferral in step.
// The earlier messages of the run's key must not be deferred.
func (l *lane) release(run delayRun) {
	if run.key != noKey && l.config.Order == ByKey {
		l.parkAt(run.offset, run.key, run.due)
		return
	}
	msg := trackedMessage{state: stateReady, extra: uint32(run.count - 1)}
	if run.due > l.queue.now {
		msg.state = stateWaiting
		msg.due = run.due
	}
	l.track(run.offset, msg)
}

// findLowestDeferred brings lowestDeferred in step, after some messages have ceased to be deferred.
func (l *lane) findLowestDeferred() {
	for run := range l.deferredIn(l.lowestDeferred, l.cursor) {
		l.lowestDeferred = run.offset
		return
	}
	l.lowestDeferred = 0
	l.nextDeferred = place{}
}

// stopDeferring releases all deferred messages, due or not, and makes the group track delays from now on.
func (l *lane) stopDeferring() {
	for run := range l.deferredIn(0, l.cursor) {
		l.release(run)
	}
	l.deferral = deferral{tracksDelays: true, dueCursor: l.dueCursor}
}

// dropDelaysBefore raises the partition's first offset, and counts the deferred messages before it as expired.
//
// If one of the dropped messages is still delayed, the later ones of its key must no longer wait for it.
// Their places cannot change, so the groups release them, and cease to share their runs.
func (q *Queue) dropDelaysBefore(first wire.Offset) {
	t := &q.delays
	parts := t.partsIn(q.first, first)
	if len(parts) == 0 {
		q.first = first
		return
	}
	freesKeys := false
	for _, part := range parts {
		t.changed = true
		for rank := part.rankFrom(byOwnDelay, placeAfter(q.now)); rank < part.runs() && !freesKeys; rank++ {
			run := part.ranked(byOwnDelay, rank)
			freesKeys = run.key != noKey && q.first <= run.offset && run.offset < first
		}
	}
	var affected []*lane
	for _, g := range q.groups {
		if l := g.base(); l.deferredCount > 0 && (freesKeys || l.lowestDeferred < first) {
			q.touch(g)
			l.dropDeferredBefore(first, freesKeys)
			affected = append(affected, l)
		}
	}
	q.first = first
	if freesKeys {
		q.Marks.Reach(mark.HolderDropped)
		t.sharedFrom = max(t.sharedFrom, first)
	}
	for _, l := range affected {
		l.findLowestDeferred()
		for run := range l.deferredByPlace {
			l.nextDeferred = run.place(l.view())
			break
		}
	}
}

// dropDeferredBefore settles the deferred messages before an offset, and may release those that they hold up.
func (l *lane) dropDeferredBefore(first wire.Offset, freesKeys bool) {
	until := first
	if freesKeys {
		until = l.cursor
	}
	expired := 0
	released := 0
	for run := range l.deferredIn(0, until) {
		expired += run.within(0, first).count
		if run.offset >= first && run.place(l.view()).cause < first {
			l.release(run)
			released++
		}
	}
	l.deferredCount -= expired + released
	l.settledCount += uint64(expired)
	l.group.noteExpired(uint64(expired))
}
