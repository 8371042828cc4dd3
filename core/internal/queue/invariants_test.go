package queue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// checkInvariants checks the invariants that stand on the queue's types, by computing every index
// and count afresh. That takes time in proportion to the state, so only tests do it.
func (q *Queue) checkInvariants() error {
	errs := []error{q.checkCounts(), q.checkTimeline(), q.checkOutbox(), q.version1Delays.check(), q.checkDelayTable(), q.producers.check()}
	for _, table := range q.dedupTables() {
		errs = append(errs, table.check())
	}
	indexed := q.index
	q.indexGroups()
	indexed.touched = nil
	if !reflect.DeepEqual(indexed, q.index) {
		errs = append(errs, fmt.Errorf("the index of the groups is %+v, and should be %+v", indexed, q.index))
	}
	if !slices.IsSortedFunc(q.groups, func(a, b *group) int { return compareGroupID(a, b.config.ID) }) {
		errs = append(errs, errors.New("the groups are not sorted"))
	}
	for _, g := range q.groups {
		for _, l := range g.lanes {
			if err := errors.Join(l.checkKeyQueues(), l.checkIndexes(), l.checkDeferral(), l.checkBacklog()); err != nil {
				errs = append(errs, fmt.Errorf("group %d, priority %d: %w", g.config.ID, l.priority, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (q *Queue) checkTimeline() error {
	floor, _ := q.floor()
	end := q.first
	var bytes uint64
	for i, s := range q.timeline.spans {
		if s.next <= end {
			return fmt.Errorf("span %d ends at offset %d, and begins at %d", i, s.next, end)
		}
		if (i < q.timeline.settled) != (s.next <= floor) {
			return fmt.Errorf("%d spans count as settled, yet span %d ends at %d and the floor is %d", q.timeline.settled, i, s.next, floor)
		}
		end = s.next
		bytes += s.bytes
	}
	if bytes != q.timeline.bytes {
		return fmt.Errorf("the spans have %d bytes, and the timeline counts %d", bytes, q.timeline.bytes)
	}
	return nil
}

func (q *Queue) checkOutbox() error {
	o := &q.outbox
	var want outbox
	for i, route := range o.routes {
		if len(route.Letters) == 0 || i > 0 && o.routes[i-1].compare(route.Route) >= 0 {
			return fmt.Errorf("the route %+v is empty or out of order", route.Route)
		}
		var last wire.Serial
		for _, entry := range route.Letters {
			if entry.Serial <= last || entry.Serial > o.lastSerial {
				return fmt.Errorf("serial %d follows %d, and the outbox's last is %d", entry.Serial, last, o.lastSerial)
			}
			if entry.Offset != 0 && entry.Offset < q.kept {
				return fmt.Errorf("the body of the dead letter at offset %d has been trimmed", entry.Offset)
			}
			last = entry.Serial
			want.account(entry, 1)
		}
	}
	if o.count != want.count || o.bytes != want.bytes || !maps.Equal(asMap(&o.pinnedBodies), asMap(&want.pinnedBodies)) {
		return fmt.Errorf("the outbox counts %d entries of %d bytes and pins %v, but has %d of %d bytes that pin %v",
			o.count, o.bytes, asMap(&o.pinnedBodies), want.count, want.bytes, asMap(&want.pinnedBodies))
	}
	return nil
}

func (d *version1Delays) check() error {
	count := 0
	var end wire.Offset
	for _, run := range d.byOffset.Scan {
		if byTime, _ := d.byDue.Get(run); byTime != run || run.offset < end {
			return fmt.Errorf("the delayed run %+v overlaps another, or is %+v by its due time", run, byTime)
		}
		count += run.count
		end = run.offset + wire.Offset(run.count)
	}
	if count != d.count || count > 0 && d.byDue.Len() != d.byOffset.Len() {
		return fmt.Errorf("%d messages count as delayed, and the index has %d", d.count, count)
	}
	return nil
}

func (q *Queue) checkDelayTable() error {
	t := &q.delays
	var want delayTable
	lastOfKey := map[KeyHash]position{}
	var end wire.Offset
	for i, part := range t.parts {
		if part.first < end || part.sealed == nil && i < len(t.parts)-1 || t.byNumber[part.number] != part {
			return fmt.Errorf("part %d of the delay table is out of order, open or misnumbered", i)
		}
		end = part.next
		want.addToCounts(part, 1)
		for row := range part.runs() {
			lastOfKey[part.keyOf(row)] = part.positionOf(row)
			for v := range views {
				if row > 0 && !part.ranked(v, row-1).lastPlace(v).before(part.ranked(v, row).place(v)) {
					return fmt.Errorf("part %d of the delay table is not sorted in view %d", i, v)
				}
			}
		}
	}
	for key, at := range lastOfKey {
		last := t.byNumber[at/maxPartRuns].run(int(at % maxPartRuns)).place(byKeyDelay)
		holdsKey := key != noKey && last.due > q.now && last.cause >= t.sharedFrom
		if got, found := t.byKey.get(key, t.keyAt); holdsKey && (!found || got != at) {
			return fmt.Errorf("key %d leads to position %d of the delay table, and should lead to %d", key, got, at)
		}
	}
	if t.runs != want.runs || t.keyedRuns != want.keyedRuns || t.bytes != want.bytes {
		return fmt.Errorf("the delay table counts %d runs, %d keys and %d bytes, and has %d, %d and %d",
			t.runs, t.keyedRuns, t.bytes, want.runs, want.keyedRuns, want.bytes)
	}
	return nil
}

// checkDeferral checks a group's counts of deferred messages against the whole table.
func (l *lane) checkDeferral() error {
	q := l.queue
	want := deferral{tracksDelays: l.tracksDelays, dueCursor: l.dueCursor}
	for _, part := range q.delays.parts {
		for run := range part.runsIn(part.first, part.next) {
			run = l.deferredPart(run)
			if run.count == 0 {
				continue
			}
			if at := run.place(l.view()); want.deferredCount == 0 || at.before(want.nextDeferred) {
				want.nextDeferred = at
			}
			want.lowestDeferred = cmp.Or(want.lowestDeferred, run.offset)
			want.deferredCount += run.count
		}
	}
	if l.deferral != want || placeAfter(q.now).before(l.dueCursor) {
		return fmt.Errorf("the deferral is %+v at %d, and should be %+v", l.deferral, q.now, want)
	}
	return nil
}

// checkBacklog checks a lane's cursor and its count of absent offsets against each message.
func (l *lane) checkBacklog() error {
	q := l.queue
	var absent uint64
	for offset := l.cursor; offset < q.next && (q.priorities.used != 0 || q.gaps.count > 0); offset++ {
		isAbsent := q.gaps.skip(offset) != offset || l.group.laneOf(offset) != l
		if isAbsent && offset == l.cursor {
			return fmt.Errorf("the cursor is at offset %d, which is absent", offset)
		}
		if isAbsent {
			absent++
		}
	}
	if absent != l.absentAhead {
		return fmt.Errorf("%d offsets count as absent, and %d are", l.absentAhead, absent)
	}
	return nil
}

func (ps *producers) check() error {
	for at, p := range ps.byRank.Scan {
		if byID, _ := ps.ranks.Get(p.ID); byID != at || at > ps.last {
			return fmt.Errorf("producer %d has the ranks %d and %d, and the last is %d", p.ID, at, byID, ps.last)
		}
	}
	return nil
}

func (t *dedupTable) check() error {
	positions := map[dedupKey]position{}
	var want dedupTable
	for record, at := range t.records {
		if record.stamp < want.newest {
			return fmt.Errorf("record %d of a dedup table is out of order", want.count)
		}
		positions[record.key] = at
		want.newest = record.stamp
		want.count++
		want.flatBytes += record.flatBytes()
	}
	for key, at := range positions {
		if got, found := t.index.get(key, t.keyAt); !found || got != at {
			return fmt.Errorf("a key of a dedup table leads to position %d, and should lead to %d", got, at)
		}
	}
	if want.count != t.count || want.newest != t.newest || want.flatBytes != t.flatBytes || len(slices.Concat(t.parts...)) != t.partBytes {
		return fmt.Errorf("a dedup table has %d records of %d bytes, but counts %d of %d", want.count, want.flatBytes, t.count, t.flatBytes)
	}
	return nil
}

// checkKeyQueues checks that each unsettled message is in one place, and in the right order within its key.
func (l *lane) checkKeyQueues() error {
	trackedByKey := map[KeyHash][]wire.Offset{}
	end := max(l.start, l.queue.kept)
	for offset, msg := range l.tracked.Scan {
		if offset < end || msg.extra > 0 && (msg.key != noKey || msg.attempt > 0) {
			return fmt.Errorf("offset %d is tracked as %+v, though nothing before %d can be", offset, msg, end)
		}
		end = offset + wire.Offset(msg.count())
		if msg.key != noKey {
			trackedByKey[msg.key] = append(trackedByKey[msg.key], offset)
		}
	}
	if end > l.cursor {
		return fmt.Errorf("messages are tracked up to offset %d, past the cursor at %d", end, l.cursor)
	}
	var parkedOffsets, indexed []wire.Offset
	l.parkedOffsets.ascend(0, func(offset wire.Offset) bool {
		indexed = append(indexed, offset)
		return true
	})
	for key, kq := range l.keyQueues.Scan {
		all := slices.Clone(kq.tracked)
		for parked := kq.parked; parked.count > 0; parked.pop() {
			if _, _, tracked := l.covering(parked.first); tracked || parked.first >= l.cursor || parked.first < l.queue.first {
				return fmt.Errorf("offset %d is parked, yet is tracked, in the backlog or dropped", parked.first)
			}
			all = append(all, parked.first)
			parkedOffsets = append(parkedOffsets, parked.first)
		}
		if len(all) == 0 || !slices.IsSorted(all) || !slices.Equal(kq.tracked, trackedByKey[key]) {
			return fmt.Errorf("key %d has the offsets %v, of which %v should be the tracked ones", key, all, trackedByKey[key])
		}
		if shared, _ := l.parkedByKey.Get(key); shared.count != kq.parked.count || shared.first != kq.parked.first {
			return fmt.Errorf("key %d has parked %+v, and a snapshot would have %+v", key, kq.parked, shared)
		}
		delete(trackedByKey, key)
	}
	slices.Sort(parkedOffsets)
	if !slices.Equal(parkedOffsets, indexed) {
		return fmt.Errorf("the offsets %v are parked, and their index has %v", parkedOffsets, indexed)
	}
	if len(trackedByKey) > 0 {
		return fmt.Errorf("the tracked messages %v have no key queue", trackedByKey)
	}
	return nil
}

// groupIndexes is a group's indexes and counts, in a form that is easy to compare and print.
type groupIndexes struct {
	timers                   map[timer]bool
	ready                    map[readyEntry]bool
	holders                  map[wire.LeaseID]int
	tracked, parked, blocked int
	stateCounts
}

func newGroupIndexes() groupIndexes {
	return groupIndexes{timers: map[timer]bool{}, ready: map[readyEntry]bool{}, holders: map[wire.LeaseID]int{}}
}

func (l *lane) checkIndexes() error {
	got := newGroupIndexes()
	got.tracked = l.trackedCount
	got.parked = l.parkedCount
	got.blocked = l.blockedCount
	got.stateCounts = l.stateCounts
	for t := range l.timers.Scan {
		got.timers[t] = true
	}
	for offset := range l.readyNew.Scan {
		got.ready[readyEntry{timer: timer{offset: offset}}] = true
	}
	for t := range l.readyReturned.Scan {
		got.ready[readyEntry{timer: t, returned: true}] = true
	}
	for id, holder := range l.holders.Scan {
		got.holders[id] = holder.count
	}
	want := l.computeIndexes()
	sameCounts := got.tracked == want.tracked && got.parked == want.parked && got.blocked == want.blocked
	sameIndexes := maps.Equal(got.timers, want.timers) && maps.Equal(got.ready, want.ready) && maps.Equal(got.holders, want.holders)
	if !sameCounts || !sameIndexes || got.stateCounts != want.stateCounts {
		return fmt.Errorf("the indexes are %+v, and should be %+v", got, want)
	}
	return nil
}

// computeIndexes returns the indexes and counts that follow from a group's tracked and parked messages.
func (l *lane) computeIndexes() groupIndexes {
	want := newGroupIndexes()
	for offset, msg := range l.tracked.Scan {
		want.tracked += msg.count()
		want.add(msg, 1)
		if msg.state == stateLeased {
			want.holders[msg.lease]++
		}
		if msg.state.hasTimer() {
			want.timers[timer{msg.due, offset}] = true
		} else if msg.key == noKey {
			want.ready[l.readyEntryOf(offset, msg)] = true
		}
	}
	for key, kq := range l.keyQueues.Scan {
		want.parked += kq.parked.count
		isFree := !l.isKeyHeldElsewhere(key)
		if len(kq.tracked) == 0 {
			if isFree {
				want.ready[readyEntry{timer: timer{offset: kq.parked.first}}] = true
			}
			continue
		}
		var counts stateCounts
		for _, offset := range kq.tracked {
			msg, _ := l.tracked.Get(offset)
			counts.add(msg, 1)
		}
		head, _ := l.tracked.Get(kq.tracked[0])
		if head.state == stateWaiting {
			want.blocked += len(kq.tracked) - counts.leased - counts.waiting + kq.parked.count
		} else if counts.leased == 0 && isFree {
			want.ready[l.readyEntryOf(kq.tracked[0], head)] = true
		}
	}
	return want
}

func asMap[K ~uint64, V any](m *btree.Map[K, V]) map[K]V { return maps.Collect(m.Scan) }

// busyQueue returns a queue with a leased, a parked and a delayed message, and a dead letter.
func busyQueue(t *testing.T) *Queue {
	t.Helper()
	h := newHarness(machine.DefaultLimits())
	h.upgrade()
	h.config.Groups = []GroupConfig{{ID: 1, Order: ByKey, Lease: time.Minute, DLQ: "dlq"}}
	h.reconfigure()
	h.publishAll(wire.Record{Key: "a", ID: "1"}, wire.Record{Key: "a"}, wire.Record{Key: "b"}, wire.Record{Delay: time.Hour})
	h.mustGet(t, 1)
	h.step(&wire.Settle{Request: h.newRequest(), Group: 1, Verb: wire.Reject, Leases: []wire.LeaseRef{h.mustGet(t, 3)}})
	if err := h.checkInvariants(); err != nil {
		t.Fatal(err)
	}
	return h.Queue
}

func TestABrokenCountStopsAStepAndIsRefusedInASnapshot(t *testing.T) {
	for mention, corrupt := range map[string]func(*Queue){
		"out of order":   func(q *Queue) { q.kept = q.next },
		"timeline ends":  func(q *Queue) { q.next++ },
		"has its cursor": func(q *Queue) { q.groups[0].base().cursor = q.next + 1 },
		"but counts":     func(q *Queue) { q.groups[0].base().settledCount++ },
		"routes":         func(q *Queue) { q.outbox.routes = append(q.outbox.routes, &OutboxRoute{}) },
	} {
		t.Run(mention, func(t *testing.T) {
			q := busyQueue(t)
			corrupt(q)
			_, err := Restore(machine.DefaultLimits(), stateOf(q))
			if !errors.Is(err, wire.ErrMalformed) || !strings.Contains(err.Error(), mention) {
				t.Errorf("restoring gave the error %v", err)
			}
			defer func() {
				got := fmt.Sprint(recover())
				if !strings.Contains(got, mention) {
					t.Errorf("the step panicked with %s", got)
				}
			}()
			q.Step(&Entry{Commands: []Command{&wire.Settle{Group: 1}}}, nil)
		})
	}
}

func TestCheckInvariantsNoticesABrokenIndex(t *testing.T) {
	for what, corrupt := range map[string]func(*Queue){
		"a lost timer":          func(q *Queue) { q.groups[0].base().timers.PopMin() },
		"a stray ready entry":   func(q *Queue) { q.groups[0].base().readyNew.Set(2, noKey) },
		"a lost holder":         func(q *Queue) { q.groups[0].base().holders.PopMin() },
		"a lost key queue":      func(q *Queue) { q.groups[0].base().keyQueues.PopMin() },
		"an unpinned body":      func(q *Queue) { q.outbox.pinnedBodies.PopMin() },
		"a lost delay":          func(q *Queue) { q.delays.parts = nil },
		"a miscounted deferral": func(q *Queue) { q.groups[0].base().deferredCount++ },
		"a lost parked offset":  func(q *Queue) { q.groups[0].base().parkedOffsets.remove(2) },
		"a lost message id":     func(q *Queue) { q.messageIDs.index = hashIndex[dedupKey]{} },
		"a wrong rank":          func(q *Queue) { q.producers.ranks.Set(1, 0) },
		"a wrong size":          func(q *Queue) { q.timeline.bytes++ },
	} {
		q := busyQueue(t)
		corrupt(q)
		if q.checkInvariants() == nil {
			t.Errorf("%s is not noticed", what)
		}
	}
}
