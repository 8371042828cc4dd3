package linearizability

import (
	"cmp"
	"slices"
	"sort"
)

// An offsetRange is the offsets from first up to next.
type offsetRange struct{ first, next Offset }

// missedBy returns the offsets that a read has passed over, and so has found dropped.
// In a topic that drops only from its front, those before where it asked to begin are then dropped too.
func (l *log) missedBy(read *Op) (missed []offsetRange) {
	at := max(read.From, 1)
	passTo := func(offset Offset) {
		if offset > at && !l.topic.sifts() {
			at = 1
		}
		if offset > at {
			missed = append(missed, offsetRange{at, offset})
		}
		at = offset + 1
	}
	for _, m := range read.Messages {
		passTo(m.Offset)
	}
	if len(read.Messages) == 0 {
		passTo(read.Next)
	}
	return missed
}

// findMissed sets missed in a partition, and missedBy in its locations.
func (l *log) findMissed() {
	if !l.topic.drops() {
		return
	}
	// skipTo leads from the index of a location that has its read towards that of the next which has none, so that each is visited once.
	skipTo := make([]int, len(l.sorted))
	var all []offsetRange
	for _, read := range slices.SortedStableFunc(slices.Values(l.reads), func(a, b *Op) int { return cmp.Compare(a.Return, b.Return) }) {
		for _, r := range l.missedBy(read) {
			all = append(all, r)
			end := l.countBelow(r.next)
			for i := l.countBelow(r.first); i < end; {
				l.sorted[i].missedBy = cmp.Or(l.sorted[i].missedBy, read)
				next := max(skipTo[i], i+1)
				skipTo[i] = max(next, end)
				i = next
			}
		}
	}
	slices.SortFunc(all, func(a, b offsetRange) int { return cmp.Compare(a.first, b.first) })
	for _, r := range all {
		if last := len(l.missed) - 1; last >= 0 && r.first <= l.missed[last].next {
			l.missed[last].next = max(l.missed[last].next, r.next)
		} else {
			l.missed = append(l.missed, r)
		}
	}
}

// skipMissed returns the first offset at or after one that no read has found dropped.
func (l *log) skipMissed(offset Offset) Offset {
	i := sort.Search(len(l.missed), func(i int) bool { return l.missed[i].next > offset })
	if i < len(l.missed) && l.missed[i].first <= offset {
		return l.missed[i].next
	}
	return offset
}

// dropped reports whether a read has found the message at a location dropped.
func (p *location) dropped() bool { return p.log.skipMissed(p.offset) != p.offset }

// checkDropped requires that a read misses a message only once retention, the topic's TTL, a lack of room or a purge can
// have dropped it. Only a settled message may go from behind one that stays. A dropped message must stay away.
func checkDropped(x *index) *Violation {
	for _, l := range x.logs {
		if !l.topic.drops() {
			continue
		}
		if v := cmp.Or(l.droppedEarly(), x.servedAfterDrop(l)); v != nil {
			return v
		}
	}
	return nil
}

// countBelow returns how many of a partition's known locations are below an offset.
func (l *log) countBelow(offset Offset) int {
	return sort.Search(len(l.sorted), func(i int) bool { return l.sorted[i].offset >= offset })
}

func (l *log) droppedEarly() *Violation {
	for _, read := range l.reads {
		for i := 1; i < len(read.Messages); i++ {
			if before, after := read.Messages[i-1].Offset, read.Messages[i].Offset; after != before+1 && !l.topic.sifts() {
				return violation("linearizable", read, "a read of %s has a gap: offset %d follows offset %d", l, after, before)
			}
		}
	}
	for _, at := range l.sorted {
		if read := at.missedBy; read != nil && at.dropsFrom > read.Return {
			return violation("conserved", read, "%s was dropped too early: a read passed over it, "+
				"before any TTL, retention, lack of room or purge can have dropped it", at)
		}
	}
	return nil
}

// servedAfterDrop looks for a fetch or a read that got a message after a purge had dropped it, or another read had missed it.
func (x *index) servedAfterDrop(l *log) *Violation {
	firstOf := func(a, b *Op) *Op {
		if a == nil || (b != nil && b.Return < a.Return) {
			return b
		}
		return a
	}
	var ofFront *Op // The first operation to return that shows a location and all before it to be dropped.
	for _, at := range slices.Backward(l.sorted) {
		if at.firstSeen != nil {
			ofFront = firstOf(ofFront, x.resetBetween(l.topic.purges, at.firstSeen.Return, never))
		}
		first := firstOf(at.missedBy, ofFront)
		if got := at.lastServed; got != nil && first != nil && got.Call > first.Return {
			return violation("linearizable", got, "a %s got %s, which was gone by the %s at event %d", got.Kind, at, first.Kind, first.Call)
		}
	}
	return nil
}
