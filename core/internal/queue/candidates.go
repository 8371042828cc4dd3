package queue

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/wire"
)

// Available reports whether a lease assignment might find a message for a group. If one of the partition's
// limits is why it would not, Available also names that limit. The group's own rate and max-leased are no such limits.
func (q *Queue) Available(id wire.GroupID) (bool, wire.Cause) {
	g := q.group(id)
	if g == nil {
		return false, 0
	}
	available, cause := g.availableButForThrottle()
	return available && g.allowance() > 0, cause
}

func (g *group) availableButForThrottle() (bool, wire.Cause) {
	if g.config.Paused || !slices.ContainsFunc(g.lanes, (*lane).hasMessages) {
		return false, 0
	}
	if cause := g.refusal(); cause != 0 {
		return false, cause
	}
	var cause wire.Cause
	for _, l := range g.lanes {
		if l.isOpen() {
			return true, 0
		}
		cause = cmp.Or(cause, l.refusal())
	}
	return false, cause
}

// refusal returns the limit that keeps all of the group's messages back, or zero.
func (g *group) refusal() wire.Cause {
	q := g.queue
	return cmp.Or(
		q.refusalAt(g.leased(), q.limits.Leased, wire.LeasesFull),
		q.refusalAt(q.outbox.deadLetters(g.config.ID), q.limits.Leased, wire.DeadLettersFull),
	)
}

func (l *lane) hasMessages() bool {
	return (l.anyReady() || l.mayAdvance() || l.anyDeferredDue()) && !l.awaitsMixed()
}

// refusal returns the limit that keeps back the messages that the lane has, or zero.
func (l *lane) refusal() wire.Cause {
	if l.anyReady() || !l.hasMessages() {
		return 0
	}
	return l.queue.refusalAt(l.trackedCount+l.parkedCount, l.queue.limits.Unsettled, wire.UnsettledFull)
}

// isOpen reports whether a lease assignment might find a message in the lane, as far as that is up to the lane.
func (l *lane) isOpen() bool { return l.hasMessages() && l.refusal() == 0 }

// Candidates returns the messages that the leader should read for a lease assignment. wants has the number
// of messages that each fetch wants, and the lane must exist. There are enough new messages
// to fill the fetches, and also enough returned ones, since either kind may have the turn.
//
// The messages come in parts, each sorted by offset. The leader may read only the front of a part, but must
// read some of each. Otherwise large messages at low offsets could keep all others from their turn.
func (q *Queue) Candidates(name Lane, wants []int) (parts [][]wire.Run) {
	l := q.lane(name)
	returned := candidatePicker{lane: l, wants: wants}
	l.readyReturned.Scan(func(t timer) bool {
		msg, _ := l.tracked.Get(t.offset)
		return returned.pick(t.offset, msg.key)
	})
	if len(returned.runs) > 0 {
		// One of the two parts then begins with the message whose turn is next, so the leader is sure to read it.
		parts = splitAt(returned.runs[0].Offset, returned.runs)
	}

	fresh := candidatePicker{lane: l, wants: wants}
	l.readyNew.Scan(fresh.pick)
	runs := wire.SortRuns(fresh.runs)
	due, left := l.dueRuns(min(fresh.unfilled(), l.unsettledCapacity()))
	if len(due) > 0 {
		parts = append(parts, splitAt(due[0].Offset, due)...) // None can be released before the first.
	}
	if l.mayAdvance() {
		runs = l.appendBacklog(runs, left)
	}
	parts = append(parts, runs)
	return slices.DeleteFunc(parts, func(part []wire.Run) bool { return len(part) == 0 })
}

// dueRuns returns up to count deferred messages that are due, in the order of their release, and by how many they fall short.
func (l *lane) dueRuns(count int) (runs []wire.Run, left int) {
	left = count
	for run := range l.deferredByPlaceIfDue {
		if left <= 0 || run.place(l.view()).due > l.queue.now {
			break
		}
		taken := min(run.count, left)
		runs = wire.AppendRun(runs, wire.Delivery{Offset: run.offset}, taken)
		left -= taken
	}
	return runs, left
}

// Backlog returns up to count messages from the front of a group's backlog. It leaves out those that the group would defer.
func (q *Queue) Backlog(name Lane, count int) []wire.Run {
	return q.lane(name).appendBacklog(nil, count)
}

// appendBacklog is [Queue.Backlog], and adds to runs. It looks no further than one lease assignment may move the cursor.
func (l *lane) appendBacklog(runs []wire.Run, count int) []wire.Run {
	q := l.queue
	from := l.cursor
	takeUntil := func(end wire.Offset) { runs, count = appendRanges(runs, l.own(from, end), count) }
	if l.tracksDelays || q.atVersion1() {
		takeUntil(q.next)
		return runs
	}
	deferred := 0
	for run := range q.delayRunsIn(from, q.next) {
		if count <= 0 || uint64(run.offset-from) >= uint64(count)+l.absentAhead {
			break
		}
		run = l.sharedPart(run)
		if run.count == 0 || run.place(l.view()).due <= q.now {
			continue
		}
		takeUntil(run.offset)
		from = run.end()
		deferred++
		if deferred == q.maxDeferredRuns() {
			return runs
		}
	}
	takeUntil(q.next)
	return runs
}

// WouldDefer reports whether a lease assignment would move a group's cursor even if it had no message's metadata.
func (q *Queue) WouldDefer(name Lane) bool {
	l := q.lane(name)
	return l != nil && l.deferrableAtCursor().count > 0
}

// splitAt divides runs into those that begin before an offset and the others, and sorts both.
func splitAt(offset wire.Offset, runs []wire.Run) [][]wire.Run {
	var before, after []wire.Run
	for _, run := range runs {
		if run.Offset < offset {
			before = append(before, run)
		} else {
			after = append(after, run)
		}
	}
	return [][]wire.Run{wire.SortRuns(before), wire.SortRuns(after)}
}

// unsettledCapacity returns how many more messages the cursor may pass without settling them.
func (l *lane) unsettledCapacity() int {
	return l.queue.limitNow(l.queue.limits.Unsettled) - l.trackedCount - l.parkedCount
}

// mayAdvance reports whether the backlog might have a message that can be delivered.
func (l *lane) mayAdvance() bool {
	partitionIsLocked := l.config.Order == ByPartition && l.keyQueues.Len() > 0 && !l.anyReady()
	return l.cursor < l.queue.next && !partitionIsLocked
}

// A candidatePicker fills fetches with ready messages as a lease assignment would, but changes nothing.
type candidatePicker struct {
	lane  *lane
	wants []int      // How many messages each fetch that is not full yet wants in all.
	taken int        // How many the first of those fetches has.
	runs  []wire.Run // The messages picked so far.
}

// pick takes a ready message with those that would go with it: the later ones of its key,
// or the rest of its run. It reports whether the fetches want more.
func (p *candidatePicker) pick(offset wire.Offset, key KeyHash) bool {
	if kq, found := p.lane.keyQueues.Get(key); found {
		walk := keyWalk{kq.tracked, kq.parked}
		unfilledFetches := len(p.wants)
		for offset != 0 && len(p.wants) == unfilledFetches { // A key goes to one fetch only.
			p.take(offset, 1)
			offset = p.lane.advanceWalk(&walk)
		}
		return len(p.wants) > 0
	}
	msg, _ := p.lane.tracked.Get(offset)
	end := offset + wire.Offset(msg.count())
	for offset < end && len(p.wants) > 0 {
		count := min(int(end-offset), p.wants[0]-p.taken)
		p.take(offset, count)
		offset += wire.Offset(count)
	}
	return len(p.wants) > 0
}

func (p *candidatePicker) take(offset wire.Offset, count int) {
	p.runs = wire.AppendRun(p.runs, wire.Delivery{Offset: offset}, count)
	p.taken += count
	if p.taken >= p.wants[0] {
		p.wants = p.wants[1:]
		p.taken = 0
	}
}

// unfilled returns how many more messages the fetches want in all.
func (p *candidatePicker) unfilled() int {
	total := -p.taken
	for _, want := range p.wants {
		total += want
	}
	return total
}

// A keyWalk goes through a key queue that no fetch has locked, up to the first message that waits.
// It has copies of the key queue's two lists, and is at the first message of what is left of them.
type keyWalk struct {
	tracked []wire.Offset
	parked  offsetQueue
}

// advanceWalk moves a walk to the key's next message, and returns that offset, or zero at the walk's end.
func (l *lane) advanceWalk(w *keyWalk) wire.Offset {
	if len(w.tracked) == 0 {
		w.parked.pop()
		return w.parked.first
	}
	w.tracked = w.tracked[1:]
	if len(w.tracked) == 0 {
		return w.parked.first
	}
	if msg, _ := l.tracked.Get(w.tracked[0]); msg.state.hasTimer() {
		return 0
	}
	return w.tracked[0]
}

// BacklogNeedsScan returns a lane's cursor, and reports whether the backlog may have messages that are past their own TTL, are not
// for the group, or are delayed in a lane that tracks delays. A lease assignment without fetch slots moves the cursor past those.
func (q *Queue) BacklogNeedsScan(name Lane) (wire.Offset, bool) {
	l := q.lane(name)
	if l == nil {
		return 0, false
	}
	return l.cursor, l.backlogNeedsScan()
}

// BacklogsToScan returns the groups that have a lane of which [Queue.BacklogNeedsScan] is true.
func (q *Queue) BacklogsToScan() (ids []wire.GroupID) {
	if !q.index.anyFiltered && q.index.floors.lowest() >= max(q.lastSpecialEnd, q.delays.next()) {
		return nil
	}
	for _, g := range q.groups {
		if slices.ContainsFunc(g.lanes, (*lane).backlogNeedsScan) {
			ids = append(ids, g.config.ID)
		}
	}
	return ids
}

func (l *lane) backlogNeedsScan() bool {
	q := l.queue
	mayBeDelayed := l.config.Order == ByPartition && l.cursor < q.delays.next()
	mayBeFiltered := len(l.config.Filter) > 0 && l.cursor < q.next
	return (l.cursor < q.lastSpecialEnd || mayBeDelayed || mayBeFiltered) && l.unsettledCapacity() > 0 && !l.awaitsMixed()
}
