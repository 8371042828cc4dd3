package queuetest

import (
	"math"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// Availability says since when a fetch could have got a message without a break, and what has kept fetches from one.
type Availability struct {
	AvailableSince Moment // Zero while there is none.
	// HeldBackSince is since when only a limit has kept fetches from a message. It is zero while that is not so.
	HeldBackSince Moment
	// PassedOverAt is the moment of the last lease assignment that has met messages which could not go out.
	PassedOverAt Moment
	// LastIdle is the latest time for which messages were available and no lease assignment came. It may not have ended.
	LastIdle Stretch
	// LongIdles has the earlier ones of those that took longer than longIdle.
	LongIdles []Stretch

	reachedUntil [len(fetchLimits)]Moment // When the group has last fallen below each limit, or stillReached.
}

// A Stretch is a part of the run. Until is zero if it has not ended.
type Stretch struct{ From, Until time.Duration }

const (
	longIdle     = 100 * time.Millisecond
	stillReached = Moment(math.MaxUint64)
)

// fetchLimits has the limits of docs/limits.md past which a group's fetches are refused.
var fetchLimits = [...]wire.Cause{wire.LeasesFull, wire.DeadLettersFull, wire.UnsettledFull, wire.MemoryFull}

// hasReached reports whether the group is at one of the fetchLimits.
func (g *Group) hasReached(limit wire.Cause) bool {
	switch limit {
	case wire.LeasesFull:
		return g.leased >= g.p.limits.Leased
	case wire.DeadLettersFull:
		return g.p.deadLettersOf(g) >= g.p.limits.Leased
	case wire.MemoryFull:
		return g.p.Shortage == queue.OnlyDrains && (g.refusesAllFetches() || g.mostPassed() >= g.p.lowered(g.p.limits.Unsettled))
	default:
		return limit == wire.UnsettledFull && g.mostPassed() >= g.p.limits.Unsettled
	}
}

// ReachedSince reports whether the group has been at a limit on fetches at any time since a moment.
func (g *Group) ReachedSince(limit wire.Cause, since Moment) bool {
	for i, known := range fetchLimits {
		if known == limit {
			return g.reachedUntil[i] > since
		}
	}
	return false
}

// noteAvailability brings the group's Availability up to date, at the end of an entry.
func (g *Group) noteAvailability(q *queue.Queue) {
	moment := g.p.model.moment
	for i, limit := range fetchLimits {
		if g.hasReached(limit) {
			g.reachedUntil[i] = stillReached
		} else {
			g.reachedUntil[i] = min(g.reachedUntil[i], moment)
		}
	}
	m := g.firstDeliverable(q)
	heldBack := m != nil && (g.refusesAllFetches() || g.isBeyondReach(q, m))
	if !heldBack {
		g.HeldBackSince = 0
	} else if g.HeldBackSince == 0 {
		g.HeldBackSince = moment
	}
	if m == nil || heldBack {
		g.AvailableSince = 0
		g.endIdle()
		return
	}
	if g.AvailableSince == 0 {
		g.AvailableSince = moment
	}
	if g.LastIdle == (Stretch{}) {
		g.LastIdle.From = g.p.AppliedAt
	}
}

func (g *Group) refusesAllFetches() bool {
	return max(g.leased, g.p.deadLettersOf(g)) >= g.p.lowered(g.p.limits.Leased)
}

func (g *Group) endIdle() {
	if idle := g.LastIdle; idle != (Stretch{}) && g.p.AppliedAt-idle.From > longIdle {
		g.LongIdles = append(g.LongIdles, Stretch{idle.From, g.p.AppliedAt})
	}
	g.LastIdle = Stretch{}
}

// isBeyondReach reports whether the limit on unsettled messages keeps the queue from getting to a message.
func (g *Group) isBeyondReach(q *queue.Queue, m *pending) bool {
	return !g.mayPassMore(m.lane) && (g.inBacklog(m) || q.HasDeferred(g.Config.ID, m.Offset))
}

// firstDeliverable returns a message that a fetch is sure to find unless one of the partition's limits is in the way, or nil.
func (g *Group) firstDeliverable(q *queue.Queue) (found *pending) {
	if g.Config.Paused || g.isThrottled() {
		return nil
	}
	for priority := range g.p.usedLanes() {
		if m := g.firstDeliverableIn(priority); m != nil && (found == nil || g.isBeyondReach(q, found)) {
			found = m
		}
	}
	return found
}

// firstDeliverableIn returns the first message of a lane that could go out, or nil. It looks only at the oldest ones, so that its time is bounded.
func (g *Group) firstDeliverableIn(priority wire.Priority) *pending {
	const mostLookedAt = 2000
	p := g.p
	for m := range g.all() {
		if m.Offset > g.floor+mostLookedAt || g.awaitsMixed(priority) || g.cannotFilter(m.Message) {
			break
		}
		free := m.lane == priority && m.isHead() && !m.hasTimer() && m.state != exhausted && m.due() <= p.Now
		if free && !g.isForeign(m.Message) && p.expiry(m.Message, p.Settings.TTL) > p.Now && !g.isHeldElsewhere(m) {
			return m
		}
	}
	return nil
}

// compareAvailability holds what the queue would tell a fetch against the model.
func (g *Group) compareAvailability(q *queue.Queue) {
	p := g.p
	switch available, limit := q.Available(g.Config.ID); {
	case available && (g.Config.Paused || g.refusesAllFetches() || g.isThrottled()):
		p.failf("group %s is paused or at a limit, with %d messages leased and %d dead letters to ship, and the queue would serve a fetch",
			g.Config.Name, g.leased, p.deadLettersOf(g))
	case !available && g.AvailableSince != 0:
		p.failf("group %s has a message for a fetch, and the queue says that it has none (limit %d)", g.Config.Name, limit)
	case !available && limit == 0 && g.HeldBackSince != 0:
		p.failf("a limit keeps the fetches of group %s from a message, and the queue would tell them that there is none", g.Config.Name)
	case limit != 0 && !g.hasReached(limit):
		p.failf("group %s has not reached limit %d, for which the queue would refuse a fetch", g.Config.Name, limit)
	}
}
