package queue

import (
	"cmp"
	"fmt"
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

// checkCounts checks that the cursor is inside the partition, and that no message behind it has vanished or is counted twice.
func (g *group) checkCounts() error {
	q := g.queue
	if g.cursor < q.first || g.cursor > q.next {
		return fmt.Errorf("group %d has its cursor at %d, outside the offsets %d to %d", g.config.ID, g.cursor, q.first, q.next)
	}
	if q.gaps.skip(g.cursor) != g.cursor {
		return fmt.Errorf("group %d has its cursor in a gap, at offset %d", g.config.ID, g.cursor)
	}
	if uint64(g.cursor-g.start) != uint64(g.passedCount())+g.settledCount {
		return fmt.Errorf("group %d has passed the offsets %d to %d, but counts %d deferred, %d tracked, %d parked and %d settled messages",
			g.config.ID, g.start, g.cursor, g.deferredCount, g.trackedCount, g.parkedCount, g.settledCount)
	}
	return nil
}

// assertValid stops the node if a check has failed, before a broken state can lose messages or reach a snapshot.
func assertValid(err error) {
	if err != nil {
		panic(fmt.Sprintf("queue: %v", err))
	}
}
