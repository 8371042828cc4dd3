package queue

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

// This file counts and lists the messages that wait for a delay, for a group's stats.

// untrackedDelays counts the messages that wait for a delay, and that the group has neither tracked nor parked.
func (g *group) untrackedDelays(now wire.Stamp) (count int) {
	q := g.queue
	if q.atVersion1() {
		for run := range q.delayRunsIn(g.cursor, q.next) {
			count += g.waitingIn(run, now)
		}
		return count
	}
	from := g.cursor
	if g.deferredCount > 0 {
		from = g.lowestDeferred
	}
	for _, part := range q.delays.partsIn(from, q.next) {
		sharesNone := g.tracksDelays || part.next <= g.sharedFrom()
		switch {
		case !g.tracksDelays && part.lowestCause >= max(g.sharedFrom(), q.first):
			count += part.waitingAt(g.view(), now)
		case sharesNone && part.first >= g.cursor:
			count += part.waitingAt(byOwnDelay, now)
		case part.waitingAt(g.view(), now) > 0:
			for run := range part.runsIn(from, q.next) {
				count += g.waitingIn(run, now)
			}
		}
	}
	return count
}

// waitingIn is [group.untrackedDelays] for one run.
func (g *group) waitingIn(run delayRun, now wire.Stamp) int {
	shared := g.sharedPart(run)
	switch {
	case shared.count > 0 && shared.place(g.view()).due > now && !g.queue.atVersion1():
		return shared.count + run.within(g.cursor, shared.offset).count
	case run.due > now:
		return run.within(g.cursor, run.end()).count
	default:
		return 0
	}
}

// parkedDelays counts the parked messages that are not due yet. It leaves out those behind a message that waits
// for a time, which the group's blockedCount includes already. A group parks such a message only if it does not share its run.
func (g *group) parkedDelays(now wire.Stamp) (count int) {
	if g.parkedCount == 0 || !g.queue.atVersion1() && g.lastParkedDue <= now {
		return 0
	}
	g.keyQueues.Scan(func(_ KeyHash, kq *keyQueue) bool {
		for parked := kq.parked; parked.count > 0 && kq.blockedCount == 0; parked.pop() {
			for run := range g.queue.delayRunsIn(parked.first, parked.first+1) {
				if run.due > now {
					count++
				}
			}
		}
		return true
	})
	return count
}

// listHolds returns some of the messages in the delay table that hold up later ones of their key.
func (g *group) listHolds(now wire.Stamp) (listed []wire.Blocked) {
	q := g.queue
	if g.view() != byKeyDelay || g.tracksDelays {
		return nil
	}
	var holds []hold
	samples := 0
	for _, part := range q.delays.partsIn(g.sharedFrom(), q.next) {
		if len(part.holds) == 0 || part.waitingAt(byKeyDelay, now) == 0 {
			continue
		}
		for run := range part.runsIn(part.first, part.next) {
			counts := run.hold.until > now && run.hold.by >= g.sharedFrom()
			if counts && len(holds) < wire.MaxListed && !slices.Contains(holds, run.hold) {
				holds = append(holds, run.hold)
			}
		}
		samples += part.runs()
		if samples >= maxSampled {
			break
		}
	}
	for _, h := range holds {
		listed = append(listed, wire.Blocked{Delivery: wire.Delivery{Offset: h.by}, Behind: q.countHeld(h), Left: time.Duration(h.until - now)})
	}
	return listed
}

// countHeld counts the messages that have a hold.
func (q *Queue) countHeld(h hold) (count uint64) {
	for _, part := range q.delays.partsIn(h.by, q.next) {
		first := part.rankFrom(byKeyDelay, place{h.until, h.by, h.by + 1})
		end := part.rankFrom(byKeyDelay, place{h.until, h.by + 1, 0})
		count += uint64(end - first)
	}
	return count
}
