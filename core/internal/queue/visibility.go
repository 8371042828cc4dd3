package queue

import (
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file has how a visibility timeout differs from other leases. [wire.Fetch] lists the differences.

// endVisibility ends a visibility timeout at the item's due time.
func (g *group) endVisibility(offset wire.Offset, it item) {
	// Those that time out at the same moment have had their whole attempt, and pay for it.
	sentBack := g.sendBackIf(offset, it, func(later item) bool { return later.phase == leased && later.due > it.due })
	g.queue.Marks.ReachIf(sentBack, mark.VisibleBeforeItsKey)
	it.suspect = true
	switch {
	case !g.exhausted(it):
		g.putBack(offset, it, lapsed, 0)
	case offset < g.queue.first: // The topic's TTL has passed over it, so no fetch will find it.
		g.deadLetter(offset, it, lapseReason)
	default:
		g.queue.Marks.Reach(mark.LastTimeoutEnded)
		g.putBack(offset, it, spent, 0)
	}
}

// isSpent reports whether the next fetch makes a message a dead letter. It does not if the limit on attempts has been raised since.
func (g *group) isSpent(it item) bool { return it.phase == spent && g.exhausted(it) }

// deadLetterSpent makes dead letters of the spent messages that are listed, and returns how many. They are at
// the front of the returned ones, so a fetch for one message moves them all, and the leader need not read them.
func (g *group) deadLetterSpent() int {
	if g.returned.Len() == 0 {
		return 0
	}
	most := min(g.queue.limits.Leased-g.queue.outbox.pending(g.config.ID), expireStep)
	count := 0
	for ; count < most && g.returned.Len() > 0; count++ {
		first, _ := g.returned.Min()
		it, _ := g.open.Get(first.offset)
		if !g.isSpent(it) {
			break
		}
		g.deadLetter(first.offset, it, lapseReason)
	}
	return count
}

// deadLetterSpentBefore saves the spent messages before an offset from the topic's TTL, since no fetch has come for them.
func (g *group) deadLetterSpentBefore(end wire.Offset) {
	var offsets []wire.Offset
	g.open.Scan(func(offset wire.Offset, it item) bool {
		if offset < end && g.isSpent(it) {
			offsets = append(offsets, offset)
		}
		return offset < end
	})
	for _, offset := range offsets {
		it, _ := g.open.Get(offset)
		g.deadLetter(offset, it, lapseReason)
	}
}

// earlierIsBack reports whether some earlier message of an item's key is not in flight under the same lease.
func (g *group) earlierIsBack(offset wire.Offset, it item) bool {
	l, found := g.lanes.Get(it.key)
	for i := 0; found && l.open[i] < offset; i++ {
		earlier, _ := g.open.Get(l.open[i])
		if earlier.phase != leased || earlier.lease != it.lease {
			return true
		}
	}
	return false
}
