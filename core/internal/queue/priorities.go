package queue

import (
	"iter"
	"slices"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file keeps the groups' lanes in step with the partition's messages, and says which lane has the turn.

const (
	// turnAfter is after how many messages of a higher priority a lower one that waits gets a fetch.
	turnAfter = 100
	// mostCountedOfFetch bounds what one fetch counts towards that. Otherwise large fetches would take turns evenly.
	mostCountedOfFetch = 10
)

// laneTurns is what a group keeps to choose among its lanes.
type laneTurns struct {
	passedOver int           // Counts the messages that have gone ahead of a lower lane since one of those had a turn.
	lastOwed   wire.Priority // The lower lane that had that turn. They get theirs in rotation.

	// mixedUntil is set if the group has begun among messages whose priorities are forgotten, and is where those end.
	// Any of them may have the key and the priority of a later message, so none is passed by a message that could share its key.
	mixedUntil wire.Offset
}

// Code implements [wire.Coder].
func (t *laneTurns) Code(c *wire.Codec) {
	wire.Count(c, &t.passedOver)
	wire.Uint(c, &t.lastOwed)
	wire.Uint(c, &t.mixedUntil)
}

func (g *group) heedsPriorities() bool { return g.config.Order != ByPartition }

// priorityOf returns the priority with which a message is stored.
func (q *Queue) priorityOf(head wire.Head) wire.Priority {
	if q.settings.IgnoresPriority || q.atVersion1() {
		return 0
	}
	return head.Priority
}

// addLanes gives the group the lanes that it lacks. No message before start may have their priorities.
func (g *group) addLanes(start wire.Offset) {
	if !g.heedsPriorities() {
		return
	}
	for priority := range g.queue.priorities.inUse {
		if g.lane(priority) == nil {
			at := slices.IndexFunc(g.lanes, func(l *lane) bool { return l.priority < priority })
			added := g.newLane(priority, start)
			added.fence = g.base().fence // A gathering that is older than the lane may yet get its messages.
			g.lanes = slices.Insert(g.lanes, at, added)
		}
	}
}

// sortIntoLanes makes every lane pass over those of some new messages that are not its own.
func (q *Queue) sortIntoLanes(first, next wire.Offset) {
	if q.priorities.used == 0 {
		return
	}
	for _, g := range q.groups {
		if !g.heedsPriorities() {
			continue
		}
		q.touch(g)
		for _, l := range g.lanes {
			l.absentAhead += l.countAbsent(first, next)
			l.advance(l.cursor)
		}
		g.addLanes(first)
	}
}

// tidyPriorities drops the priorities of messages that have been trimmed, and forgets those of settled messages if there are very many.
func (q *Queue) tidyPriorities() {
	const wordsPerPartRun = 16 // With the default limits, that is four million messages.
	t := &q.priorities
	if t.used == 0 {
		return
	}
	q.refreshIndex()
	floor := q.index.floors.lowest()
	t.dropBefore(min(q.first, floor))
	isLarge := t.words.Len() > wordsPerPartRun*(q.limits.PartRuns-1)
	if oldest, _, _ := t.words.Min(); isLarge && len(q.groups) > 0 && oldest < floor && t.forgottenUntil < floor {
		q.Marks.Reach(mark.PrioritiesForgotten)
		t.dropBefore(floor)
		t.forgottenUntil = floor
	}
	if t.used != 0 {
		return
	}
	for _, g := range q.groups {
		q.touch(g)
		g.lanes = []*lane{g.base()}
	}
}

// appendedEnd returns the offset after the last message that the lanes know of. Only while a batch is being taken is that not the next offset.
func (q *Queue) appendedEnd() wire.Offset {
	if spans := q.timeline.spans; len(spans) > 0 {
		return spans[len(spans)-1].next
	}
	return q.first
}

// hasOthers reports whether the partition may have messages of other lanes.
func (l *lane) hasOthers() bool { return l.queue.priorities.used != 0 && l.group.heedsPriorities() }

// own yields the ranges between two offsets in which no offset is absent.
func (l *lane) own(from, until wire.Offset) iter.Seq2[wire.Offset, wire.Offset] {
	q := l.queue
	if !l.hasOthers() {
		return q.gaps.outside(from, until)
	}
	return func(yield func(first, next wire.Offset) bool) {
		const longestRange = 1 << 16 // A caller that wants only a few messages does not pay for finding the end of millions.
		for first := l.skipAbsent(from, until); first < until; {
			next := q.priorities.find(l.priority, false, first, min(until, first+longestRange))
			for gap := range q.gaps.in(first, next) {
				next = gap
				break
			}
			if !yield(first, next) {
				return
			}
			first = l.skipAbsent(next, until)
		}
	}
}

// skipAbsent returns the first offset between two that is not absent, or else until.
func (l *lane) skipAbsent(from, until wire.Offset) wire.Offset {
	q := l.queue
	from = q.gaps.skip(from)
	for l.hasOthers() && from < until {
		own := q.priorities.find(l.priority, true, from, until)
		from = q.gaps.skip(own)
		if from == own {
			break
		}
	}
	return min(from, until)
}

// countAbsent counts the absent offsets between two.
func (l *lane) countAbsent(from, until wire.Offset) uint64 {
	q := l.queue
	if !l.hasOthers() {
		return q.gaps.countIn(from, until)
	}
	count := uint64(until-from) - q.priorities.count(l.priority, from, until)
	for first, next := range q.gaps.in(from, until) {
		count += q.priorities.count(l.priority, first, next)
	}
	return count
}

// advance moves the cursor to a later offset, with no absent one on the way, and on past those that begin there.
func (l *lane) advance(to wire.Offset) {
	l.cursor = to
	if l.absentAhead == 0 {
		return
	}
	l.cursor = l.skipAbsent(to, max(to, l.queue.appendedEnd()))
	l.settledCount += uint64(l.cursor - to)
	l.absentAhead -= uint64(l.cursor - to)
}

// backlog counts the lane's messages from its cursor on.
func (l *lane) backlog() uint64 { return uint64(l.queue.next-l.cursor) - l.absentAhead }

// isKeyHeldElsewhere reports whether a message of another priority keeps a key's messages in this lane from going out.
func (l *lane) isKeyHeldElsewhere(key KeyHash) bool {
	for _, other := range l.group.lanes {
		if other == l {
			continue
		}
		if kq, found := other.keyQueues.Get(key); found && kq.holdsKey {
			return true
		}
	}
	return false
}

// refreshHold brings a key queue's holdsKey up to date, and then the key's queues in the other lanes.
func (l *lane) refreshHold(key KeyHash, kq *keyQueue) {
	isMixed := l.group.mixedUntil != 0 && !kq.isEmpty() && kq.head() < l.group.mixedUntil
	holds := kq.leased > 0 || kq.backoff > 0 || isMixed
	if holds == kq.holdsKey {
		return
	}
	kq.holdsKey = holds
	for _, other := range l.group.lanes {
		if other == l {
			continue
		}
		if sibling, found := other.keyQueues.Get(key); found {
			other.refreshKeyQueue(key, sibling)
		}
	}
}

// awaitsMixed reports whether the lane must wait until the keys of all messages with forgotten priorities are known.
func (l *lane) awaitsMixed() bool {
	return l.priority > 0 && l.group.base().cursor < l.group.mixedUntil
}

// NextLane returns the lane that a group's next lease assignment should serve. The group must be [Queue.Available].
// owed says that a higher lane has messages too, so this one should get only a single fetch.
func (q *Queue) NextLane(id wire.GroupID) (next Lane, owed bool) {
	g := q.group(id)
	if len(g.lanes) == 1 {
		return Lane{Group: id}, false
	}
	open := make([]wire.Priority, 0, wire.MaxPriority+1)
	for _, l := range g.lanes {
		if l.isOpen() {
			open = append(open, l.priority)
		}
	}
	if len(open) == 1 || g.passedOver < turnAfter {
		return Lane{id, open[0]}, false
	}
	lower := open[1:]
	after := slices.IndexFunc(lower, func(priority wire.Priority) bool { return priority < g.lastOwed })
	return Lane{id, lower[max(after, 0)]}, true
}

// Urgency returns the highest priority of which a fetch might find a message for a group.
func (q *Queue) Urgency(id wire.GroupID) wire.Priority {
	for _, l := range q.group(id).lanes {
		if l.priority == 0 || l.isOpen() {
			return l.priority
		}
	}
	return 0
}

// noteTurn records what a lease assignment for some fetches has done in a lane. counted is what its messages count towards [turnAfter].
func (l *lane) noteTurn(counted int) {
	g := l.group
	anyHigher := slices.ContainsFunc(g.lanes, func(other *lane) bool { return other.priority > l.priority && other.isOpen() })
	anyLower := slices.ContainsFunc(g.lanes, func(other *lane) bool { return other.priority < l.priority && other.isOpen() })
	switch {
	case anyHigher:
		g.queue.Marks.ReachIf(g.passedOver >= turnAfter, mark.LowerPriorityServed)
		g.passedOver = 0
		g.lastOwed = l.priority
	case anyLower:
		g.queue.Marks.ReachIf(counted > 0, mark.HigherPriorityFirst)
		g.passedOver = min(g.passedOver+counted, turnAfter)
	default:
		g.passedOver = 0
	}
}
