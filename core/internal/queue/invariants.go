package queue

import (
	"cmp"
	"fmt"
	"math/bits"
)

// checkCounts checks those invariants of the queue that take constant time for each group.
//
// [Restore] refuses a snapshot that fails the check, and no command can make a queue fail it. So if
// it fails after an entry, the cause is a bug in this package. The tests check the other invariants.
func (q *Queue) checkCounts() error {
	err := q.checkOwnCounts()
	for _, g := range q.groups {
		err = cmp.Or(err, g.checkCounts())
	}
	return err
}

// checkOwnCounts is [Queue.checkCounts] without the groups.
func (q *Queue) checkOwnCounts() error {
	if q.kept > q.first || q.first > q.next {
		return fmt.Errorf("the offsets are out of order: kept %d, first %d, next %d", q.kept, q.first, q.next)
	}
	if first, _, found := q.gaps.byFirst.Min(); found && (first < q.kept || q.gaps.end > q.next) {
		return fmt.Errorf("there are gaps from offset %d to %d, outside the offsets %d to %d", first, q.gaps.end, q.kept, q.next)
	}
	timelineEnd := q.first
	if spans := q.timeline.spans; len(spans) > 0 {
		timelineEnd = spans[len(spans)-1].next
	}
	if timelineEnd != q.next {
		return fmt.Errorf("the timeline ends at offset %d, and the partition at %d", timelineEnd, q.next)
	}
	if routes := len(q.outbox.routes); routes > q.outbox.count || routes == 0 && q.outbox.count > 0 {
		return fmt.Errorf("the outbox has %d entries in %d routes", q.outbox.count, routes)
	}
	if q.producers.ranks.Len() != q.producers.byRank.Len() {
		return fmt.Errorf("%d producers have %d ranks", q.producers.byRank.Len(), q.producers.ranks.Len())
	}
	return nil
}

// checkCounts checks the group's lanes.
func (g *group) checkCounts() (err error) {
	wantedLanes := 1
	if g.heedsPriorities() {
		wantedLanes += bits.OnesCount16(g.queue.priorities.used)
	}
	if len(g.lanes) != wantedLanes {
		return fmt.Errorf("group %d has %d lanes, and should have %d", g.config.ID, len(g.lanes), wantedLanes)
	}
	for i, l := range g.lanes {
		isUsed := l.priority == 0 || g.queue.priorities.used>>l.priority&1 == 1
		if !isUsed || i > 0 && g.lanes[i-1].priority <= l.priority {
			return fmt.Errorf("group %d has a lane of priority %d, which is unused or out of order", g.config.ID, l.priority)
		}
		err = cmp.Or(err, l.checkCounts())
	}
	return err
}

// checkCounts checks that the cursor is inside the partition, and that no message behind it has vanished or is counted twice.
func (l *lane) checkCounts() error {
	q := l.queue
	if l.cursor < q.first || l.cursor > q.next {
		return fmt.Errorf("group %d has its cursor at %d, outside the offsets %d to %d", l.config.ID, l.cursor, q.first, q.next)
	}
	if q.gaps.skip(l.cursor) != l.cursor {
		return fmt.Errorf("group %d has its cursor in a gap, at offset %d", l.config.ID, l.cursor)
	}
	if uint64(l.cursor-l.start) != uint64(l.passedCount())+l.settledCount {
		return fmt.Errorf("group %d has passed the offsets %d to %d, but counts %d deferred, %d tracked, %d parked and %d settled messages",
			l.config.ID, l.start, l.cursor, l.deferredCount, l.trackedCount, l.parkedCount, l.settledCount)
	}
	return nil
}

// assertValid stops the node if a check has failed, before a broken state can lose messages or reach a snapshot.
func assertValid(err error) {
	if err != nil {
		panic(fmt.Sprintf("queue: %v", err))
	}
}
