package queue

import (
	"cmp"
	"math/bits"
	"slices"
	"sort"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// An offsetRange is the offsets from first up to next.
type offsetRange struct{ first, next wire.Offset }

// offsetRanges are ranges that are sorted, and neither overlap nor touch.
type offsetRanges []offsetRange

// unionOf sorts and joins some ranges, in place.
func unionOf(ranges []offsetRange) offsetRanges {
	slices.SortFunc(ranges, func(a, b offsetRange) int { return cmp.Compare(a.first, b.first) })
	union := offsetRanges(ranges[:0])
	for _, r := range ranges {
		union = union.with(r)
	}
	return union
}

// with adds a range that begins no earlier than any other.
func (rs offsetRanges) with(r offsetRange) offsetRanges {
	if last := len(rs) - 1; last >= 0 && r.first <= rs[last].next {
		rs[last].next = max(rs[last].next, r.next)
		return rs
	}
	return append(rs, r)
}

// overlap reports whether any of the ranges has an offset from first up to next.
func (rs offsetRanges) overlap(first, next wire.Offset) bool {
	i := sort.Search(len(rs), func(i int) bool { return rs[i].next > first })
	return i < len(rs) && rs[i].first < next
}

// An offsetBits is a set of offsets, with a bit for each in words of 64.
type offsetBits struct {
	words btree.Map[wire.Offset, uint64] // Keyed by the offset of each word's lowest bit. No word is zero.
}

const wordBits = 64

func (s *offsetBits) add(offset wire.Offset) {
	word, _ := s.words.Get(offset - offset%wordBits)
	s.words.Set(offset-offset%wordBits, word|1<<(offset%wordBits))
}

func (s *offsetBits) remove(offset wire.Offset) {
	word, _ := s.words.Get(offset - offset%wordBits)
	word &^= 1 << (offset % wordBits)
	if word == 0 {
		s.words.Delete(offset - offset%wordBits)
	} else {
		s.words.Set(offset-offset%wordBits, word)
	}
}

// word returns the bits of the 64 offsets that begin at one.
func (s *offsetBits) word(first wire.Offset) uint64 {
	word, _ := s.words.Get(first)
	return word
}

// addWord adds some of the 64 offsets that begin at one.
func (s *offsetBits) addWord(first wire.Offset, word uint64) {
	if word != 0 {
		s.words.Set(first, s.word(first)|word)
	}
}

// bit returns 1 if the set has an offset, and 0 if not.
func (s *offsetBits) bit(offset wire.Offset) uint64 {
	return s.word(wordOf(offset)) >> (offset % wordBits) & 1
}

// lowest returns the lowest offset of a set that is not empty.
func (s *offsetBits) lowest() wire.Offset {
	base, word, _ := s.words.Min()
	return base + wire.Offset(bits.TrailingZeros64(word))
}

// ascend calls visit with each offset from one on, in order, until that reports false.
func (s *offsetBits) ascend(from wire.Offset, visit func(wire.Offset) bool) {
	s.words.Ascend(from-from%wordBits, func(base wire.Offset, word uint64) bool {
		for ; word != 0; word &= word - 1 {
			offset := base + wire.Offset(bits.TrailingZeros64(word))
			if offset >= from && !visit(offset) {
				return false
			}
		}
		return true
	})
}

// A rangeCollector gathers ranges from several sources, each of which gives them in order. Its work is
// bounded: a source that has more than its share makes the result end where that source was cut off.
type rangeCollector struct {
	from, until wire.Offset
	share       int // How many ranges each source may give.
	left        int // How many more the present source may.
	ranges      []offsetRange
}

// beginSource must be called before each source.
func (c *rangeCollector) beginSource() { c.left = c.share }

// add takes a range, and reports whether the source should go on.
func (c *rangeCollector) add(first, next wire.Offset) bool {
	if c.left == 0 {
		c.until = min(c.until, max(first, c.from))
	}
	if first >= c.until {
		return false
	}
	if next > c.from {
		c.ranges = append(c.ranges, offsetRange{max(first, c.from), next})
		c.left--
	}
	return true
}

// addOrCount is add, but takes next as zero for a range that is not wanted. That uses up the source's share too.
func (c *rangeCollector) addOrCount(first, next wire.Offset) bool {
	if next == 0 && c.left > 0 {
		c.left--
		return first < c.until
	}
	return c.add(first, next)
}

// inUse lists the messages between two offsets that some group tracks or has parked, or whose body a dead letter needs.
// If there are many, the list is complete only up to an earlier offset, which inUse returns too.
func (q *Queue) inUse(from, until wire.Offset) (offsetRanges, wire.Offset) {
	c := q.collectInUse(from, until)
	return unionOf(c.ranges), c.until
}

func (q *Queue) collectInUse(from, until wire.Offset) *rangeCollector {
	c := &rangeCollector{from: from, until: until, share: max(q.maxDeferredRuns()/(len(q.groups)+1), 1)}
	addOne := func(offset wire.Offset) bool { return c.add(offset, offset+1) }
	for _, g := range q.groups {
		for _, l := range g.lanes {
			start, _, _ := l.covering(from)
			c.beginSource()
			l.tracked.Ascend(start, func(offset wire.Offset, msg trackedMessage) bool {
				return c.add(offset, offset+wire.Offset(msg.count()))
			})
			c.beginSource()
			l.parkedOffsets.ascend(from, addOne)
		}
	}
	c.beginSource()
	q.outbox.pinnedBodies.Ascend(from, func(offset wire.Offset, _ int) bool { return addOne(offset) })
	return c
}

// lowestCursor returns where the longest backlog begins. In a partition without groups, all messages count as backlog.
func (q *Queue) lowestCursor() wire.Offset {
	if len(q.groups) == 0 {
		return q.first
	}
	q.refreshIndex()
	return q.index.cursors.lowest()
}
