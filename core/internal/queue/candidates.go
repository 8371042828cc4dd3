package queue

import (
	"math"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// Candidates returns up to most messages that a deal should look at, lowest offset
// first: those that may go out again, those parked in lanes that are free, and then
// the backlog. If a cap leaves none, it also names that cap.
func (q *Queue) Candidates(id wire.GroupID, most int) ([]wire.Run, wire.Cause) {
	g := q.group(id)
	switch {
	case g == nil || g.config.Paused || g.ready.Len() == 0 && !g.mayAdvance():
		return nil, 0
	case g.leased >= q.limits.Leased:
		return nil, wire.LeasesFull
	case q.outbox.pending(id) >= q.limits.Leased:
		return nil, wire.DeadLettersFull
	}
	runs, left := g.readyRuns(most)
	if fresh := min(left, g.room(), int(min(q.next-g.cursor, math.MaxInt32))); fresh > 0 && g.mayAdvance() {
		runs = wire.AppendRun(runs, wire.Delivery{Offset: g.cursor}, fresh)
	}
	if len(runs) == 0 {
		return nil, wire.HeldFull
	}
	return runs, 0
}

// room returns how many more messages the cursor may pass without settling them.
func (g *group) room() int { return g.queue.limits.Held - g.opened - g.parked }

// mayAdvance reports whether the backlog might hold a message that can go out.
func (g *group) mayAdvance() bool {
	return g.cursor < g.queue.next && (g.config.Order != ByPartition || g.lanes.Len() == 0 || g.ready.Len() > 0)
}

// A walk goes through a free lane, up to the first message that waits.
type walk struct {
	open   []wire.Offset
	parked offsets
}

// readyRuns merges the ready items and the free lanes. It also returns how many of most are left.
func (g *group) readyRuns(most int) (runs []wire.Run, left int) {
	var walks btree.Map[wire.Offset, *walk] // By the offset that each is at. Nil for an item without a key.
	g.ready.Scan(func(offset wire.Offset, key KeyHash) bool {
		var w *walk
		if l, found := g.lanes.Get(key); found {
			w = &walk{l.open, l.parked}
		}
		walks.Load(offset, w)
		return walks.Len() < most
	})
	for left = most; left > 0 && walks.Len() > 0; {
		offset, w, _ := walks.PopMin()
		count := 1
		if w == nil {
			it, _ := g.open.Get(offset)
			count = min(it.count(), left)
		} else if next := g.step(w); next != 0 {
			walks.Set(next, w)
		}
		runs, left = wire.AppendRun(runs, wire.Delivery{Offset: offset}, count), left-count
	}
	return runs, left
}

// step moves a walk on, and returns the offset that it is then at, or zero at its end.
func (g *group) step(w *walk) wire.Offset {
	if len(w.open) == 0 {
		w.parked.pop()
	} else if w.open = w.open[1:]; len(w.open) > 0 {
		if it, _ := g.open.Get(w.open[0]); it.phase.timed() {
			return 0
		}
		return w.open[0]
	}
	return w.parked.first
}

// Untidy returns a group's cursor, if its backlog may hold messages that are delayed,
// past their own TTL, or for another group. A deal without hands moves past those.
func (q *Queue) Untidy(id wire.GroupID) (wire.Offset, bool) {
	g := q.group(id)
	if g == nil {
		return 0, false
	}
	return g.cursor, g.cursor < q.special && g.room() > 0
}
