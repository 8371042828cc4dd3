package queue

import (
	"iter"

	"github.com/detq/detq/internal/wire"
)

// A group is one consumer group's progress through the partition. It has a [lane] for each priority that the partition's messages have.
//
// Invariants:
//
//   - The lanes are sorted from the highest priority down, and the last has priority 0.
//   - A group that heeds priorities has a lane for each one in the partition's [priorityTable]. Any other has only the last.
type group struct {
	queue  *Queue
	config GroupConfig
	lanes  []*lane

	filterRevision wire.Revision // The topic's revision at which the filter last changed.
	lastUsed       wire.Stamp    // When a consumer was last seen. It is kept only if the group can expire.
	gatherings     gatherings
	laneTurns
	throttle

	deadLettered uint64        // Counts the dead letters over the group's life.
	expired      uint64        // Counts the messages that a TTL or a full topic has dropped, likewise.
	activity     wire.Activity // Counts events since the last [Queue.TakeActivity]. It is not replicated.
	indexed      indexedGroup
}

// reset makes the group begin afresh at an offset, or at the nearer end of the partition if the offset is outside it.
func (g *group) reset(start wire.Offset) {
	q := g.queue
	start = min(max(start, q.first), q.next)
	g.gatherings = gatherings{}
	g.laneTurns = laneTurns{}
	if g.heedsPriorities() && start < q.priorities.forgottenUntil {
		g.mixedUntil = q.priorities.forgottenUntil
	}
	g.lanes = []*lane{g.newLane(0, start)}
	g.addLanes(start)
}

// base returns the lane of priority 0, which every group has.
func (g *group) base() *lane { return g.lanes[len(g.lanes)-1] }

// lane returns the lane of a priority, or nil if there is none.
func (g *group) lane(priority wire.Priority) *lane {
	for _, l := range g.lanes {
		if l.priority == priority {
			return l
		}
	}
	return nil
}

// laneOf returns the lane that a message belongs to.
func (g *group) laneOf(offset wire.Offset) *lane {
	if len(g.lanes) == 1 {
		return g.lanes[0]
	}
	return g.lane(g.queue.priorities.of(offset))
}

// A Lane names a group's messages of one priority.
type Lane struct {
	Group    wire.GroupID
	Priority wire.Priority
}

// lane returns the lane with a name, or nil if there is none.
func (q *Queue) lane(name Lane) *lane {
	if g := q.group(name.Group); g != nil {
		return g.lane(name.Priority)
	}
	return nil
}

// Lanes returns a group's lanes, from the highest priority down.
func (q *Queue) Lanes(id wire.GroupID) iter.Seq[Lane] {
	return func(yield func(Lane) bool) {
		g := q.group(id)
		for i := 0; g != nil && i < len(g.lanes); i++ {
			if !yield(Lane{id, g.lanes[i].priority}) {
				return
			}
		}
	}
}

// floor returns the offset of the group's first unsettled message, or else the partition's next offset.
func (g *group) floor() wire.Offset {
	floor := g.queue.next
	for _, l := range g.lanes {
		floor = min(floor, l.floor())
	}
	return floor
}

// lowestCursor returns the first offset of the group's backlog.
func (g *group) lowestCursor() wire.Offset {
	cursor := g.queue.next
	for _, l := range g.lanes {
		cursor = min(cursor, l.cursor)
	}
	return cursor
}

// leased counts the group's leased messages.
func (g *group) leased() (count int) {
	for _, l := range g.lanes {
		count += l.leased
	}
	return count
}

// expire ends the leases, the waits and the credit that are due.
func (g *group) expire() {
	for range maxExpiriesPerEntry {
		l, first := g.firstTimer()
		if first.due > g.queue.now {
			break
		}
		l.expire(first.offset)
	}
	g.expireGatherings()
	g.expireCredit()
}

// firstTimer returns the timer that ends first, with its lane. If there is none, its time is [Never].
func (g *group) firstTimer() (owner *lane, first timer) {
	first.due = Never
	for _, l := range g.lanes {
		if t, found := l.timers.Min(); found && t.before(first) {
			owner = l
			first = t
		}
	}
	return owner, first
}
