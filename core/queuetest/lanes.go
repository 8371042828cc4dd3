package queuetest

import (
	"cmp"
	"iter"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// This file has the rules for priorities. A group has a lane for each, with a cursor of its own.

// The manual's rule against starvation: after so many messages a lower priority gets a fetch, and one fetch counts for at most so many.
const turnAfter, mostCountedOfFetch = 100, 10

// A lane is how far the queue has got with a group's messages of one priority. The manual lets a few rules depend on that.
type lane struct {
	cursor      wire.Offset
	cursorSince wire.Stamp
	turns       turns
}

func (g *Group) laneOf(m *Message) wire.Priority {
	if g.Config.Order == queue.ByPartition || m.Offset < g.p.forgottenUntil {
		return 0
	}
	return m.priority
}

func (g *Group) name(priority wire.Priority) queue.Lane {
	return queue.Lane{Group: g.Config.ID, Priority: priority}
}

// inBacklog reports whether the queue has yet to look at a message.
func (g *Group) inBacklog(m *pending) bool { return m.Offset >= g.lanes[m.lane].cursor }

// behindCursors yields the unsettled messages that are not in the backlog, by offset.
func (g *Group) behindCursors(yield func(*pending) bool) {
	end := g.lanes[0].cursor
	if g.p.hasPriorities {
		end = g.p.Next()
	}
	for m := range g.all() {
		if m.Offset >= end || !g.inBacklog(m) && !yield(m) {
			return
		}
	}
}

// inLane yields the unsettled messages of one priority, by offset.
func (g *Group) inLane(priority wire.Priority) iter.Seq[*pending] {
	return func(yield func(*pending) bool) {
		for m := range g.all() {
			if m.lane == priority && !yield(m) {
				return
			}
		}
	}
}

// usedLanes returns how many lanes, from the lowest, can have messages.
func (p *Partition) usedLanes() wire.Priority {
	if p.hasPriorities {
		return wire.MaxPriority + 1
	}
	return 1
}

func (g *Group) followCursor(q *queue.Queue) {
	for priority := range g.p.usedLanes() {
		cursor, _ := q.BacklogNeedsScan(g.name(priority))
		g.moveCursor(priority, cmp.Or(cursor, g.p.Next()))
	}
	g.deferred, _ = q.Deferred(g.Config.ID)
}

func (g *Group) moveCursor(priority wire.Priority, cursor wire.Offset) {
	if l := &g.lanes[priority]; cursor != l.cursor {
		l.cursor = cursor
		l.cursorSince = g.p.Now
	}
}

// mayPassMore reports whether the limit on unsettled messages lets a lane's cursor move on.
func (g *Group) mayPassMore(priority wire.Priority) bool {
	return g.passed(priority) < g.p.lowered(g.p.limits.Unsettled)
}

// passed counts the unsettled messages before a lane's cursor that take memory.
func (g *Group) passed(priority wire.Priority) (count int) {
	if !g.p.hasPriorities {
		return g.unsettled - g.deferred - int(g.p.countPresent(g.lanes[0].cursor))
	}
	for m := range g.inLane(priority) {
		if g.inBacklog(m) {
			break
		}
		count++
	}
	if priority == 0 {
		count -= g.deferred
	}
	return count
}

// mostPassed returns the highest of [Group.passed].
func (g *Group) mostPassed() (most int) {
	for priority := range g.p.usedLanes() {
		most = max(most, g.passed(priority))
	}
	return most
}

// awaitsMixed reports whether a lane may deliver nothing, since the group has yet to look at messages whose priorities are forgotten.
func (g *Group) awaitsMixed(priority wire.Priority) bool {
	return priority > 0 && g.lanes[0].cursor < g.mixedUntil
}

// isHeldElsewhere reports whether a message of the same key and another priority keeps a message from going out.
func (g *Group) isHeldElsewhere(m *pending) bool {
	if m.key == nil {
		return false
	}
	holds := func(other *pending) bool { return other.hasTimer() || other.Offset < g.mixedUntil }
	for _, sibling := range m.key.lanes {
		if sibling != nil && sibling != m.key && slices.ContainsFunc(sibling.messages, holds) {
			return true
		}
	}
	return false
}

// followForgetting lets the queue forget the priorities of messages that every group has settled.
func (p *Partition) followForgetting(q *queue.Queue) {
	until := q.PrioritiesForgottenUntil()
	if until > p.forgottenUntil && slices.ContainsFunc(p.Groups, func(g *Group) bool { return g.floor < until }) {
		p.failf("it forgets the priorities before offset %d, where some group has unsettled messages", until)
	}
	p.forgottenUntil = until
}

// checkNextLane requires that the queue would serve the highest priority that has a message, unless a lower one has waited for long enough.
func (g *Group) checkNextLane(q *queue.Queue) {
	if available, _ := q.Available(g.Config.ID); !available || !g.p.hasPriorities {
		return
	}
	var waiting []*pending // The first of each lane that has one, from the lowest priority up.
	for priority := range g.p.usedLanes() {
		if m := g.firstDeliverableIn(priority); m != nil && !g.isBeyondReach(q, m) {
			waiting = append(waiting, m)
		}
	}
	if len(waiting) == 0 {
		return
	}
	next, isOwed := q.NextLane(g.Config.ID)
	highest := waiting[len(waiting)-1]
	switch {
	case next.Priority < highest.lane && (!isOwed || g.passedOver < turnAfter):
		g.p.failf("group %s would serve priority %d after only %d messages have gone ahead of it, though offset %d has priority %d",
			g.Config.Name, next.Priority, g.passedOver, highest.Offset, highest.lane)
	case q.Urgency(g.Config.ID) < highest.lane:
		g.p.failf("group %s would tell a survey of priority %d, though offset %d has %d", g.Config.Name, q.Urgency(g.Config.ID), highest.Offset, highest.lane)
	}
}

// countPassedOver keeps a count that is never below the queue's, for [Group.checkNextLane]. A lower priority that has just had its turn is owed none.
func (a *assignment) countPassedOver(got queue.Assigned) {
	if len(a.cmd.Slots) == 0 || !a.p.hasPriorities {
		return
	}
	for priority := a.cmd.Priority + 1; priority < a.p.usedLanes(); priority++ {
		if m := a.firstDeliverableIn(priority); m != nil && a.mayPassMore(priority) {
			a.passedOver = 0
			return
		}
	}
	for _, answer := range got.Answers {
		if answer != nil {
			a.passedOver += min(answer.Count(), mostCountedOfFetch)
		}
	}
}
