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
//   - the group shares its run (see [group.sharedPart]),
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
func (g *group) newDeferral() deferral {
	if g.queue.atVersion1() {
		return deferral{}
	}
	return deferral{tracksDelays: g.config.Order == ByPartition || g.config.Passive, dueCursor: placeAfter(g.queue.now)}
}

func (g *group) view() view {
	if g.config.Order == ByKey {
		return byKeyDelay
	}
	return byOwnDelay
}

// sharedFrom returns the lowest cause of a place that counts for the group. An earlier message cannot hold up one of the group's.
func (g *group) sharedFrom() wire.Offset { return max(g.start, g.queue.delays.sharedFrom) }

// sharedPart returns the part of a run for which the group relies on the table.
func (g *group) sharedPart(run delayRun) delayRun {
	if g.tracksDelays || run.lastPlace(g.view()).cause < g.sharedFrom() {
		run.count = 0
		return run
	}
	return run.within(g.sharedFrom(), run.end())
}

// deferredPart returns the part of a run that is deferred.
func (g *group) deferredPart(run delayRun) delayRun {
	run = g.sharedPart(run).within(g.queue.first, g.cursor)
	if run.count == 0 {
		return run
	}
	return run.fromPlace(g.view(), g.dueCursor)
}

// deferredIn yields the deferred messages between two offsets, in order of offset.
func (g *group) deferredIn(from, until wire.Offset) iter.Seq[delayRun] {
	return func(yield func(delayRun) bool) {
		for _, part := range g.deferredParts(from, until) {
			if part.rankFrom(g.view(), g.dueCursor) == part.runs() {
				continue
			}
			for run := range part.runsIn(from, until) {
				run = g.deferredPart(run)
				if run.count > 0 && !yield(run) {
					return
				}
			}
		}
	}
}

// deferredParts returns the parts of the table that may have deferred messages between two offsets.
func (g *group) deferredParts(from, until wire.Offset) []*delayPart {
	if g.deferredCount == 0 {
		return nil
	}
	return g.queue.delays.partsIn(max(from, g.lowestDeferred), min(until, g.cursor))
}

// deferredByPlace yields the deferred messages in the order of their places. It merges the orders of the table's parts.
func (g *group) deferredByPlace(yield func(delayRun) bool) {
	var walks partWalks
	for _, part := range g.deferredParts(0, g.cursor) {
		walk := partWalk{part: part, rank: part.rankFrom(g.view(), g.dueCursor)}
		found := g.walkOn(&walk)
		if found {
			walks = append(walks, walk)
		}
	}
	heap.Init(&walks)
	for len(walks) > 0 && yield(walks[0].run) {
		found := g.walkOn(&walks[0])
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
func (g *group) walkOn(w *partWalk) bool {
	for w.rank < w.part.runs() {
		w.run = g.deferredPart(w.part.ranked(g.view(), w.rank))
		w.rank++
		if w.run.count > 0 {
			w.place = w.run.place(g.view())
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
func (g *group) anyDeferredDue() bool {
	return g.deferredCount > 0 && g.nextDeferred.due <= g.queue.now
}

// deferralDeadline returns when a fetch that finds nothing now could find a deferred message.
func (g *group) deferralDeadline() wire.Stamp {
	if g.deferredCount == 0 || g.anyDeferredDue() {
		return Never
	}
	return g.nextDeferred.due
}

// maxDeferredRuns returns over how many runs one lease assignment may move the cursor.
func (q *Queue) maxDeferredRuns() int { return 4 * q.limits.PartRuns }

// deferFrom returns the lowest place that the cursor would defer now.
func (g *group) deferFrom() place {
	if g.anyDeferredDue() {
		return g.dueCursor
	}
	return placeAfter(g.queue.now)
}

// deferrableAtCursor returns the messages at the cursor that it has to defer. The count is zero if there are none.
func (g *group) deferrableAtCursor() delayRun {
	for _, part := range g.queue.delays.partsIn(g.cursor, g.cursor+1) {
		for run := range part.runsIn(g.cursor, part.next) {
			return g.deferrablePart(run)
		}
	}
	return delayRun{}
}

// deferrablePart returns a run if it begins at the cursor, and the cursor has to defer it. Otherwise the count is zero.
func (g *group) deferrablePart(run delayRun) delayRun {
	run = g.sharedPart(run)
	if run.count == 0 || run.offset != g.cursor || run.place(g.view()).before(g.deferFrom()) {
		return delayRun{}
	}
	return run
}

// deferAtCursor moves the cursor past up to most runs that it has to defer, and returns how many.
func (g *group) deferAtCursor(most int) (runs int) {
	q := g.queue
	if g.cursor >= q.delays.next() {
		return 0
	}
	for run := range q.delayRunsIn(g.cursor, q.next) {
		run = g.deferrablePart(run)
		if run.count == 0 || runs == most {
			break
		}
		at := run.place(g.view())
		if g.deferredCount == 0 {
			g.lowestDeferred = run.offset
		}
		if g.deferredCount == 0 || at.before(g.nextDeferred) {
			g.nextDeferred = at
		}
		g.deferredCount += run.count
		g.advance(run.end())
		runs++
	}
	q.Marks.ReachIf(runs > 0, mark.Deferred)
	return runs
}

// releaseDue releases the deferred messages that are due, in the order of their places, for as long as wanted reports true.
// It then moves dueCursor as far as it can. It returns how many of them have to wait for an earlier message of their key.
func (g *group) releaseDue(wanted func(wire.Offset) bool) (behindKey int) {
	now := g.queue.now
	dueCursor := placeAfter(now)
	released := 0
	for run := range g.deferredByPlaceIfDue {
		for ; run.count > 0 && run.place(g.view()).due <= now && wanted(run.offset); run = run.within(run.offset+1, run.end()) {
			if _, keyIsBusy := g.keyQueues.Get(run.key); keyIsBusy {
				behindKey++
			}
			g.release(run.within(run.offset, run.offset+1))
			released++
		}
		if run.count > 0 {
			g.nextDeferred = run.place(g.view())
			break
		}
	}
	g.deferredCount -= released
	if g.anyDeferredDue() {
		dueCursor = g.nextDeferred
	}
	g.dueCursor = dueCursor
	if released > 0 {
		g.queue.Marks.Reach(mark.Released)
		g.findLowestDeferred()
	}
	return behindKey
}

// deferredByPlaceIfDue is deferredByPlace, but yields nothing and costs nothing unless some message is due.
func (g *group) deferredByPlaceIfDue(yield func(delayRun) bool) {
	if g.anyDeferredDue() {
		g.deferredByPlace(yield)
	}
}

// release makes the group keep a run that it had deferred. The caller must bring the deferral in step.
// The earlier messages of the run's key must not be deferred.
func (g *group) release(run delayRun) {
	if run.key != noKey && g.config.Order == ByKey {
		g.parkAt(run.offset, run.key, run.due)
		return
	}
	msg := trackedMessage{state: stateReady, extra: uint32(run.count - 1)}
	if run.due > g.queue.now {
		msg.state = stateWaiting
		msg.due = run.due
	}
	g.track(run.offset, msg)
}

// findLowestDeferred brings lowestDeferred in step, after some messages have ceased to be deferred.
func (g *group) findLowestDeferred() {
	for run := range g.deferredIn(g.lowestDeferred, g.cursor) {
		g.lowestDeferred = run.offset
		return
	}
	g.lowestDeferred = 0
	g.nextDeferred = place{}
}

// stopDeferring releases all deferred messages, due or not, and makes the group track delays from now on.
func (g *group) stopDeferring() {
	for run := range g.deferredIn(0, g.cursor) {
		g.release(run)
	}
	g.deferral = deferral{tracksDelays: true, dueCursor: g.dueCursor}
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
	var affected []*group
	for _, g := range q.groups {
		if g.deferredCount > 0 && (freesKeys || g.lowestDeferred < first) {
			q.touch(g)
			g.dropDeferredBefore(first, freesKeys)
			affected = append(affected, g)
		}
	}
	q.first = first
	if freesKeys {
		q.Marks.Reach(mark.HolderDropped)
		t.sharedFrom = max(t.sharedFrom, first)
	}
	for _, g := range affected {
		g.findLowestDeferred()
		for run := range g.deferredByPlace {
			g.nextDeferred = run.place(g.view())
			break
		}
	}
}

// dropDeferredBefore settles the deferred messages before an offset, and may release those that they hold up.
func (g *group) dropDeferredBefore(first wire.Offset, freesKeys bool) {
	until := first
	if freesKeys {
		until = g.cursor
	}
	expired := 0
	released := 0
	for run := range g.deferredIn(0, until) {
		expired += run.within(0, first).count
		if run.offset >= first && run.place(g.view()).cause < first {
			g.release(run)
			released++
		}
	}
	g.deferredCount -= expired + released
	g.settledCount += uint64(expired)
	g.noteExpired(uint64(expired))
}
