package queue

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

// This file counts and lists the messages that wait for a delay, for a group's stats.

// untrackedDelays counts the messages that wait for a delay, and that the group has neither tracked nor parked.
func (l *lane) untrackedDelays(now wire.Stamp) (count int) {
	q := l.queue
	if l.priority > 0 { // The table has none of its messages.
		return 0
	}
	if q.atVersion1() {
		for run := range q.delayRunsIn(l.cursor, q.next) {
			count += l.waitingIn(run, now)
		}
		return count
	}
	from := l.cursor
	if l.deferredCount > 0 {
		from = l.lowestDeferred
	}
	for _, part := range q.delays.partsIn(from, q.next) {
		sharesNone := l.tracksDelays || part.next <= l.sharedFrom()
		switch {
		case !l.tracksDelays && part.lowestCause >= max(l.sharedFrom(), q.first):
			count += part.waitingAt(l.view(), now)
		case sharesNone && part.first >= l.cursor:
			count += part.waitingAt(byOwnDelay, now)
		case part.waitingAt(l.view(), now) > 0:
			for run := range part.runsIn(from, q.next) {
				count += l.waitingIn(run, now)
			}
		}
	}
	return count
}

// waitingIn is [lane.untrackedDelays] for one run.
func (l *lane) waitingIn(run delayRun, now wire.Stamp) int {
	shared := l.sharedPart(run)
	switch {
	case shared.count > 0 && shared.place(l.view()).due > now && !l.queue.atVersion1():
		return shared.count + run.within(l.cursor, shared.offset).count
	case run.due > now:
		return run.within(l.cursor, run.end()).count
	default:
		return 0
	}
}

// parkedDelays counts the parked messages that are not due yet. It leaves out those behind a message that waits
// for a time, which the group's blockedCount includes already. A group parks such a message only if it does not share its run.
func (l *lane) parkedDelays(now wire.Stamp) (count int) {
	if l.parkedCount == 0 || !l.queue.atVersion1() && l.lastParkedDue <= now {
		return 0
	}
	l.keyQueues.Scan(func(_ KeyHash, kq *keyQueue) bool {
		for parked := kq.parked; parked.count > 0 && kq.blockedCount == 0; parked.pop() {
			for run := range l.queue.delayRunsIn(parked.first, parked.first+1) {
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
func (l *lane) listHolds(now wire.Stamp) (listed []wire.Blocked) {
	q := l.queue
	if l.view() != byKeyDelay || l.tracksDelays {
		return nil
	}
	var holds []hold
	samples := 0
	for _, part := range q.delays.partsIn(l.sharedFrom(), q.next) {
		if len(part.holds) == 0 || part.waitingAt(byKeyDelay, now) == 0 {
			continue
		}
		for run := range part.runsIn(part.first, part.next) {
			counts := run.hold.until > now && run.hold.by >= l.sharedFrom()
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
