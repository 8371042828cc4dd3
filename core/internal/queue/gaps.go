package queue

import (
	"iter"
	"math"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// A gapSet has the offsets whose messages a [Sift] has dropped from between others.
//
// Invariants: the gaps neither overlap nor touch, and lie between the queue's kept and its next offset.
// No group has a message in one, and no group's cursor is in one.
type gapSet struct {
	byFirst btree.Map[wire.Offset, wire.Offset] // From each gap's first offset to the one after its last.
	count   uint64                              // The offsets in all gaps.
	end     wire.Offset                         // Where the last gap ends, or zero.
}

// add adds offsets of which the set has none.
func (s *gapSet) add(first, next wire.Offset) {
	s.count += uint64(next - first)
	s.end = max(s.end, next)
	if later, touches := s.byFirst.Delete(next); touches {
		next = later
	}
	s.byFirst.Descend(first, func(earlier, earlierNext wire.Offset) bool {
		if earlierNext == first {
			first = earlier
		}
		return false
	})
	s.byFirst.Set(first, next)
}

// dropBefore forgets the offsets before one.
func (s *gapSet) dropBefore(offset wire.Offset) {
	for first, next, found := s.byFirst.Min(); found && first < offset; first, next, found = s.byFirst.Min() {
		s.byFirst.PopMin()
		s.count -= uint64(min(next, offset) - first)
		if next > offset {
			s.byFirst.Set(offset, next)
		}
	}
	if s.count == 0 {
		*s = gapSet{}
	}
}

// skip returns the first offset at or after one that is in no gap.
func (s *gapSet) skip(offset wire.Offset) wire.Offset {
	if offset >= s.end {
		return offset
	}
	s.byFirst.Descend(offset, func(_, next wire.Offset) bool {
		offset = max(offset, next)
		return false
	})
	return offset
}

// in yields the parts of the gaps that lie between two offsets.
func (s *gapSet) in(from, until wire.Offset) iter.Seq2[wire.Offset, wire.Offset] {
	return func(yield func(first, next wire.Offset) bool) {
		if from >= min(until, s.end) {
			return
		}
		after := s.skip(from)
		if after > from && !yield(from, min(after, until)) {
			return
		}
		s.byFirst.Ascend(after, func(first, next wire.Offset) bool { return first < until && yield(first, min(next, until)) })
	}
}

// outside yields the ranges between two offsets that are in no gap.
func (s *gapSet) outside(from, until wire.Offset) iter.Seq2[wire.Offset, wire.Offset] {
	return func(yield func(first, next wire.Offset) bool) {
		at := from
		for first, next := range s.in(from, until) {
			if at < first && !yield(at, first) {
				return
			}
			at = next
		}
		if at < until {
			yield(at, until)
		}
	}
}

func (s *gapSet) countIn(from, until wire.Offset) (count uint64) {
	for first, next := range s.in(from, until) {
		count += uint64(next - first)
	}
	return count
}

// clone takes little memory until the original changes, and may be read in any goroutine.
func (s *gapSet) clone() *gapSet {
	if s.count == 0 {
		return &gapSet{}
	}
	return &gapSet{byFirst: *s.byFirst.Copy(), count: s.count, end: s.end}
}

// Code implements [wire.Coder]. Each gap is coded by its distance from the one before, and by its length.
func (s *gapSet) Code(c *wire.Codec) {
	gaps := s.byFirst.Len()
	wire.Count(c, &gaps)
	var end wire.Offset
	code := func(first, next wire.Offset) bool {
		distance := first - end
		length := next - first
		wire.Uint(c, &distance)
		wire.Uint(c, &length)
		if distance == 0 || length == 0 || max(distance, length, end) > math.MaxInt64/4 {
			c.Fail("a gap of %d offsets is %d after offset %d", length, distance, end)
		}
		end += distance + length
		if c.Reading() && c.Err() == nil {
			s.add(end-length, end)
		}
		return c.Err() == nil
	}
	if !c.Reading() {
		s.byFirst.Scan(code)
		return
	}
	for i := 0; i < gaps && c.Err() == nil; i++ {
		code(0, 0)
	}
}

// SkipGap returns the first offset at or after one that is in no gap.
func (q *Queue) SkipGap(offset wire.Offset) wire.Offset { return q.gaps.skip(offset) }

// Present returns the first count messages between two offsets. It leaves out the gaps.
func (q *Queue) Present(from, until wire.Offset, count int) []wire.Run {
	runs, _ := appendRanges(nil, q.gaps.outside(from, until), count)
	return runs
}

// appendRanges adds the first count offsets of some ranges to runs. It also returns by how many they fall short of count.
func appendRanges(runs []wire.Run, ranges iter.Seq2[wire.Offset, wire.Offset], count int) (_ []wire.Run, left int) {
	for first, next := range ranges {
		if count <= 0 {
			break
		}
		taken := min(count, int(min(next-first, math.MaxInt32)))
		runs = wire.AppendRun(runs, wire.Delivery{Offset: first}, taken)
		count -= taken
	}
	return runs, count
}

// missing counts the offsets from the first on that are in gaps.
func (q *Queue) missing() uint64 { return q.gaps.count - q.gaps.countIn(q.kept, q.first) }

// Gaps returns the present gaps, for the store, or nil if there are none. The result may be used at any later time and in any goroutine.
func (q *Queue) Gaps() wire.Gaps {
	if q.gaps.count == 0 {
		return nil
	}
	return q.gaps.clone().in
}
