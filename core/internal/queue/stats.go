package queue

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// Stats describes the partition at a time, and a group in it if that exists. It leaves
// out what only the store knows: ages, and the text of keys. It walks the open items.
func (q *Queue) Stats(id wire.GroupID, now wire.Stamp) *wire.Stats {
	s := &wire.Stats{First: q.first, Next: q.next, Bytes: q.timeline.bytes, Outbox: uint64(q.outbox.count), Abandoned: q.outbox.abandoned}
	if floor, by := q.floor(); by != noGroup {
		s.PinnedBy, s.PinnedAt = by, floor
	}
	if g := q.group(id); g != nil {
		s.Group = g.stats(now)
	}
	return s
}

// stats counts a message as waiting if it, or the first of its lane, waits for a time.
func (g *group) stats(now wire.Stamp) wire.GroupStats {
	q := g.queue
	s := wire.GroupStats{
		Leased: uint64(g.leased), Waiting: q.delays.from(g.cursor, now), Oldest: g.floor(),
		DeadLettered: g.deadLettered, Expired: g.expired, DeadPending: uint64(q.outbox.pending(g.config.ID)),
	}
	listed := map[wire.LeaseID]bool{}
	g.open.Scan(func(offset wire.Offset, it item) bool {
		delivery, left := wire.Delivery{Offset: offset, Attempt: it.attempt}, time.Duration(max(it.due-now, 0))
		if it.phase == leased && len(s.Holders) < wire.MaxListed && !listed[it.lease] {
			h := g.holder(it.lease)
			listed[it.lease], s.Holders = true, append(s.Holders, wire.Holder{Delivery: delivery, Consumer: h.consumer, Count: h.count, Left: left})
		}
		if it.phase != waiting {
			return true
		}
		behind, counted := g.behind(offset, it.key, now)
		s.Waiting += uint64(it.count()) + behind - counted
		if (it.attempt > 0 || behind > 0) && len(s.Blocked) < wire.MaxListed {
			reason, _ := g.reasons.Get(offset)
			s.Blocked = append(s.Blocked, wire.Blocked{Delivery: delivery, Behind: behind, Left: left, Reason: reason})
		}
		return true
	})
	s.Ready = uint64(q.next-g.cursor) + uint64(g.opened+g.parked) - s.Leased - s.Waiting
	return s
}

// behind counts the messages that wait for one which heads its lane, and how many of
// those count as waiting in their own right.
func (g *group) behind(offset wire.Offset, key KeyHash, now wire.Stamp) (behind, counted uint64) {
	l, found := g.lanes.Get(key)
	if !found || l.open[0] != offset {
		return 0, 0
	}
	for _, later := range l.open[1:] {
		if it, _ := g.open.Get(later); it.phase == waiting {
			counted++
		}
	}
	behind = uint64(len(l.open) - 1 - l.leased + l.parked.count)
	if g.config.Order == ByPartition {
		return behind + uint64(g.queue.next-g.cursor), counted + g.queue.delays.from(g.cursor, now)
	}
	return behind, counted
}
