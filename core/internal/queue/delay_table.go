package queue

import (
	"iter"
	"slices"
	"sort"

	"github.com/detq/detq/internal/wire"
)

// A delayTable has a partition's delayed messages, and those that an earlier delayed message of their key holds up.
// It serves all groups, so a delay costs memory once. See [deferral] for how a group uses it.
//
// A message stays in the table after its delay has ended, since its age counts from then. [Queue.tidyDelays] drops it later.
//
// Invariants:
//
//   - The parts are in order of offset, and do not overlap. Only the last may be open.
//   - byKey leads from a key to its last message in the table, if that is not due yet. It may also lead to one that is.
//   - No group relies on the table for a message whose place has a cause before sharedFrom.
type delayTable struct {
	parts []*delayPart
	// sharedFrom rises when a message is dropped before its delay has ended. The messages that it has held
	// up are then free sooner than the table says, so each group has to look at them for itself.
	sharedFrom wire.Offset
	tidying

	// The remaining fields follow from those above.

	byKey       hashIndex[KeyHash] // A position has the number of a part, and a row of it.
	byNumber    []*delayPart
	freeNumbers []partNumber // Those that lead to nil in byNumber.
	runs        int
	keyedRuns   int
	bytes       int // The size of all parts.
}

// A partNumber names a part in the positions of a [delayTable]. Replicas need not number their parts alike.
type partNumber uint32

// maxDelayParts is as many parts as a position can tell apart.
const maxDelayParts = 1 << 32 / maxPartRuns

func (t *delayTable) isFull() bool { return len(t.parts) >= maxDelayParts }

// next returns the offset after the table's last message, or zero if it has none.
func (t *delayTable) next() wire.Offset {
	if len(t.parts) == 0 {
		return 0
	}
	return t.parts[len(t.parts)-1].next
}

func (p *delayPart) positionOf(row int) position {
	return position(p.number)*maxPartRuns + position(row)
}

func (t *delayTable) keyAt(at position) KeyHash {
	return t.byNumber[at/maxPartRuns].keyOf(int(at % maxPartRuns))
}

// runFor returns the run that the table needs for a message which is stored now. It reports false if the message need not wait.
func (t *delayTable) runFor(head wire.Head, offset wire.Offset, now wire.Stamp) (delayRun, bool) {
	// A message for one group must hold up no other. Only a redrive makes one, and gives it no delay.
	isDelayed := head.Delay > 0 && head.Only == 0
	if !isDelayed && t.keyedRuns == 0 {
		return delayRun{}, false
	}
	run := delayRun{offset: offset, count: 1, key: ByKey.keyHash(head.Key), due: now}
	if isDelayed {
		run.due = now.Add(head.Delay)
	}
	if at, found := t.byKey.get(run.key, t.keyAt); found {
		previous := t.byNumber[at/maxPartRuns].run(int(at % maxPartRuns)).place(byKeyDelay)
		if previous.due > run.due && previous.cause >= t.sharedFrom {
			run.hold = hold{previous.due, previous.cause}
		}
	}
	return run, isDelayed || run.hold.by != 0
}

// add appends a run. A part is sealed when it has partRuns.
func (t *delayTable) add(run delayRun, partRuns int) {
	t.noteAdded(run)
	var last *delayPart
	if len(t.parts) > 0 {
		last = t.parts[len(t.parts)-1]
	}
	isOpen := last != nil && last.sealed == nil
	if isOpen && last.extend(run) {
		return
	}
	if !isOpen || last.runs() >= partRuns || !last.reaches(run) {
		if isOpen {
			last.seal()
		}
		last = &delayPart{first: run.offset}
		t.parts = append(t.parts, last)
		t.register(last)
	}
	t.bytes -= last.bytes()
	last.add(run)
	t.bytes += last.bytes()
	t.runs++
	if run.key != noKey {
		t.keyedRuns++
		t.byKey.set(run.key, last.positionOf(last.runs()-1), t.keyAt)
	}
}

// register gives a part a number, and counts it in. It does not touch byKey.
func (t *delayTable) register(p *delayPart) {
	if free := len(t.freeNumbers); free > 0 {
		p.number = t.freeNumbers[free-1]
		t.freeNumbers = t.freeNumbers[:free-1]
		t.byNumber[p.number] = p
	} else {
		p.number = partNumber(len(t.byNumber))
		t.byNumber = append(t.byNumber, p)
	}
	t.addToCounts(p, 1)
}

// addToCounts counts a part in if sign is 1, and out if it is -1.
func (t *delayTable) addToCounts(p *delayPart, sign int) {
	t.bytes += sign * p.bytes()
	t.runs += sign * p.runs()
	for row := range p.runs() {
		if p.keyOf(row) != noKey {
			t.keyedRuns += sign
		}
	}
}

// replace puts one part in the place of those from index i up to j. It has the runs of theirs
// for which keeps reports true. If there are none, it is left out. It is open if the last of them was.
func (t *delayTable) replace(i, j int, keeps func(delayRun) bool) {
	var fresh *delayPart
	for _, old := range t.parts[i:j] {
		for row := range old.runs() {
			run := old.run(row)
			wasIndexed := run.key != noKey && t.byKey.remove(run.key, old.positionOf(row))
			if !keeps(run) {
				continue
			}
			if fresh == nil {
				fresh = &delayPart{first: run.offset}
				t.register(fresh)
				t.addToCounts(fresh, -1) // It is counted when it is complete.
			}
			fresh.add(run)
			if wasIndexed {
				t.byKey.set(run.key, fresh.positionOf(fresh.runs()-1), t.keyAt)
			}
		}
		t.addToCounts(old, -1)
		t.byNumber[old.number] = nil
		t.freeNumbers = append(t.freeNumbers, old.number)
	}
	if fresh == nil {
		t.parts = slices.Delete(t.parts, i, j)
	} else {
		if t.parts[j-1].sealed != nil {
			fresh.seal()
		}
		t.addToCounts(fresh, 1)
		t.parts = slices.Replace(t.parts, i, j, fresh)
	}
	if len(t.parts) == 0 {
		*t = delayTable{sharedFrom: t.sharedFrom}
	}
}

// partFrom returns the index of the first part that ends after an offset, or the number of parts.
func (t *delayTable) partFrom(offset wire.Offset) int {
	return sort.Search(len(t.parts), func(i int) bool { return t.parts[i].next > offset })
}

// partsIn returns the parts that may have messages between two offsets.
func (t *delayTable) partsIn(from, until wire.Offset) []*delayPart {
	if from >= until || from >= t.next() {
		return nil
	}
	parts := t.parts[t.partFrom(from):]
	return parts[:sort.Search(len(parts), func(i int) bool { return parts[i].first >= until })]
}

// runsIn yields the part's runs between two offsets, in order and cut to fit.
func (p *delayPart) runsIn(from, until wire.Offset) iter.Seq[delayRun] {
	return func(yield func(delayRun) bool) {
		for row := p.rowFrom(from); row < p.runs(); row++ {
			run := p.run(row).within(from, until)
			if run.count == 0 || !yield(run) {
				return
			}
		}
	}
}

// delayRunsIn yields the runs of delayed and held messages between two offsets, in order and cut to fit.
func (q *Queue) delayRunsIn(from, until wire.Offset) iter.Seq[delayRun] {
	return func(yield func(delayRun) bool) {
		if q.atVersion1() {
			q.version1Delays.runsIn(from, until, yield)
			return
		}
		for _, part := range q.delays.partsIn(from, until) {
			for run := range part.runsIn(from, until) {
				if !yield(run) {
					return
				}
			}
		}
	}
}

// cloneForEncoding returns a copy without the index. It shares the sealed parts.
func (t *delayTable) cloneForEncoding() *delayTable {
	clone := &delayTable{parts: slices.Clone(t.parts), sharedFrom: t.sharedFrom, tidying: t.tidying}
	if last := len(t.parts) - 1; last >= 0 && t.parts[last].sealed == nil {
		open := t.parts[last]
		clone.parts[last] = &delayPart{first: open.first, rows: slices.Clone(open.rows), holds: open.holds}
	}
	return clone
}

// code codes the table, with its sealed parts among those of the snapshot. Decoding rebuilds the index.
func (t *delayTable) code(c *wire.Codec, sealed *sealedParts) {
	var encoded [][]byte
	var open []delayRun
	for _, part := range t.parts {
		if part.sealed != nil {
			encoded = append(encoded, part.sealed)
			continue
		}
		for row := range part.runs() {
			open = append(open, part.run(row))
		}
	}
	sealed.code(c, &encoded)
	wire.List(c, &open, delayRunCoder())
	if c.Reading() {
		t.rebuild(c, encoded, open)
	}
	wire.Uint(c, &t.sharedFrom)
	t.tidying.Code(c) //nolint:staticcheck // Without the field's name, this would seem to code the whole table.
}

// rebuild fills an empty table with sealed parts, and with the runs of the open part.
func (t *delayTable) rebuild(c *wire.Codec, encoded [][]byte, open []delayRun) {
	for _, sealed := range encoded {
		part := decodeDelayPart(sealed)
		if part == nil || part.first < t.next() {
			c.Fail("a part of the delay table is malformed, or out of order")
			return
		}
		t.parts = append(t.parts, part)
		t.register(part)
		for row := range part.runs() {
			if key := part.keyOf(row); key != noKey {
				t.byKey.set(key, part.positionOf(row), t.keyAt)
			}
		}
	}
	for _, run := range open {
		if !run.isValidAfter(t.next()) {
			c.Fail("the delayed run %+v is malformed, or out of order", run)
			return
		}
		t.add(run, maxPartRuns)
	}
}

// delayRunCoder returns a coder for a series of runs. It encodes each one's offset and time by their distance from the run before.
func delayRunCoder() func(*wire.Codec, *delayRun) {
	var last delayRun
	return func(c *wire.Codec, run *delayRun) {
		gap := run.offset - last.end()
		dueDelta := run.due - last.due
		wire.Uint(c, &gap)
		wire.Count(c, &run.count)
		wire.Uint(c, &run.key)
		wire.Int(c, &dueDelta)
		wire.Uint(c, &run.hold.by)
		if run.hold.by != 0 {
			wire.Int(c, &run.hold.until)
		}
		run.offset = last.end() + gap
		run.due = last.due + dueDelta
		last = *run
	}
}
