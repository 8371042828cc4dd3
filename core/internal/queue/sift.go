package queue

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// Retention drops spans only from the front, so one message that stays unsettled would keep all later ones. Sifting drops
// the settled ones among those, and leaves gaps. The queue knows neither their sizes nor when each was settled, so:
//
//   - The leader reads the messages that [Queue.Siftable] names, and logs their sizes in a [Sift].
//   - A span has the time at which the last cursor passed it. Its messages count as settled a short grace after that.
//   - A message that is settled later still leaves a stamp, which it shares with its nearest neighbours.

// lateSettles has the latest such stamp for each word of offsets, by the word's first offset.
type lateSettles struct {
	byWord btree.Map[wire.Offset, wire.Stamp]
}

// A SiftCause is why messages are sifted. The numbers are part of the format.
type SiftCause uint8

const (
	// PastRetention sifts only messages whose retention has ended.
	PastRetention SiftCause = iota
	// NearMaxBytes sifts any settled ones, for as long as [Queue.NeedsRoom].
	NearMaxBytes
	// DiskIsFull sifts any settled ones.
	DiskIsFull
)

// Sift is the command that drops settled messages from behind unsettled ones.
// Each range is checked when the command is applied, and stays whole if any of its messages must.
type Sift struct {
	Cause  SiftCause
	Ranges []SiftRange // Sorted by offset.
}

// A SiftRange is consecutive messages of one span.
type SiftRange struct {
	First, Next wire.Offset
	Bytes       uint64
}

// Sifted is the effect of a [Sift]. It has the ranges that have become gaps, which may be none.
type Sifted struct{ Ranges []SiftRange }

// Code implements [wire.Coder].
func (m *Sift) Code(c *wire.Codec) {
	wire.Uint(c, &m.Cause)
	var end wire.Offset
	wire.List(c, &m.Ranges, func(c *wire.Codec, r *SiftRange) {
		distance := r.First - end
		length := r.Next - r.First
		wire.Uint(c, &distance)
		wire.Uint(c, &length)
		wire.Uint(c, &r.Bytes)
		first := end + distance
		if first < end || first+length <= first {
			c.Fail("a sift's ranges are empty or out of order")
		}
		end = first + length
		if c.Reading() {
			r.First = first
			r.Next = end
		}
	})
	if m.Cause > DiskIsFull || c.Reading() && !c.Since(wire.Version2) {
		c.Fail("there is no sift of cause %d at this version", m.Cause)
	}
}

// grace is how long after a span's last cursor its messages count as settled, unless they have a later stamp.
func (q *Queue) grace() time.Duration { return q.settings.Retain / 16 }

// updatePassedSpans brings the number of passed spans in step with the groups' cursors.
func (q *Queue) updatePassedSpans() {
	if q.atVersion1() {
		return
	}
	cursor := q.lowestCursor()
	t := &q.timeline
	t.unpassFrom(cursor)
	for t.passed < len(t.spans) && t.spans[t.passed].next <= cursor {
		t.spans[t.passed].passedAt = q.now
		t.passed++
	}
}

// unpassFrom makes the messages from an offset on count as settled no earlier than now.
func (t *timeline) unpassFrom(offset wire.Offset) {
	for t.passed > 0 && t.spans[t.passed-1].next > offset {
		t.passed--
		t.spans[t.passed].passedAt = 0
	}
}

// noteSettled stamps a message that a group has just settled, if the grace of its span is over.
func (q *Queue) noteSettled(offset wire.Offset) {
	t := &q.timeline
	if q.settings.Retain == 0 || q.settings.KeepsSettled || t.passed == 0 || offset < q.first || q.now <= t.spans[0].passedAt.Add(q.grace()) {
		return
	}
	if i := t.spanOf(offset); i < t.passed && q.now > t.spans[i].passedAt.Add(q.grace()) {
		q.lateSettles.byWord.Set(offset-offset%wordBits, q.now)
	}
}

// forget drops the stamps of the words that begin between two offsets.
func (s *lateSettles) forget(from, until wire.Offset) {
	var words []wire.Offset
	s.byWord.Ascend(from, func(word wire.Offset, _ wire.Stamp) bool {
		if word < until {
			words = append(words, word)
		}
		return word < until
	})
	for _, word := range words {
		s.byWord.Delete(word)
	}
}

// Code implements [wire.Coder].
func (s *lateSettles) Code(c *wire.Codec) {
	codeMap(c, &s.byWord, wire.Int, func(word wire.Offset, at wire.Stamp) { s.byWord.Set(word, at) })
}

// MaySift reports whether any message is kept only because an earlier one is, or could be.
func (q *Queue) MaySift() bool {
	anyBehind := q.timeline.passed > q.timeline.settled && !q.settings.KeepsSettled || q.kept < q.first
	return anyBehind && !q.atVersion1() && !q.backupPins.anyBefore(wire.Unpin)
}

// SiftedBy returns a time by which all that is settled now may be sifted.
func (q *Queue) SiftedBy() wire.Stamp { return q.now.Add(q.settings.Retain + q.grace()) }

// UnsettledBytes returns the size of the spans that are not settled whole.
func (q *Queue) UnsettledBytes() uint64 {
	bytes := q.timeline.bytes
	for _, s := range q.timeline.spans[:q.timeline.settled] {
		bytes -= s.bytes
	}
	return bytes
}

// NeedsRoom reports whether such spans have three quarters of the partition's max-bytes or max-messages. Sifting takes a read
// and an entry, so it must begin before a publish finds the partition full.
func (q *Queue) NeedsRoom() bool {
	most := q.settings.MaxBytes - q.settings.MaxBytes/4
	if most > 0 && q.timeline.bytes >= most && q.UnsettledBytes() >= most {
		return true
	}
	most = q.settings.MaxMessages - q.settings.MaxMessages/4
	return most > 0 && q.messageCount() >= most && q.presentIn(q.settledEnd(), q.next) >= most
}

// settledEnd returns the offset after the spans that are settled whole.
func (q *Queue) settledEnd() wire.Offset {
	if t := &q.timeline; t.settled > 0 {
		return t.spans[t.settled-1].next
	}
	return q.first
}

// siftRegion returns the next stretch of offsets, from one on, in which messages may be sifted at a time. It is empty if there is none.
// Before the first offset those are the bodies that nothing needs. After it they are in the spans that are passed and not settled.
func (q *Queue) siftRegion(from wire.Offset, cause SiftCause, now wire.Stamp) offsetRange {
	from = max(from, q.kept)
	if from < q.first {
		return offsetRange{from, q.first}
	}
	t := &q.timeline
	from = max(from, q.settledEnd())
	region := offsetRange{from, from}
	if q.settings.KeepsSettled {
		return region
	}
	for _, s := range t.spans[min(t.spanOf(from), t.passed):t.passed] {
		if cause == PastRetention && q.downtime.after(s.passedAt, q.settings.Retain+q.grace()) > now {
			break
		}
		region.next = s.next
	}
	return region
}

// mustStay lists the offsets in a region that must not be sifted, or are gaps already. If there
// are many, the list is complete only up to an earlier offset, which mustStay returns too.
func (q *Queue) mustStay(region offsetRange, cause SiftCause, now wire.Stamp) (offsetRanges, wire.Offset) {
	c := q.collectInUse(region.first, region.next)
	c.share = q.maxDeferredRuns()
	c.beginSource()
	for first, next := range q.gaps.in(c.from, c.until) {
		if !c.add(first, next) {
			break
		}
	}
	if region.first < q.first {
		return unionOf(c.ranges), c.until
	}
	c.beginSource()
	q.collectDelayed(c)
	c.beginSource()
	q.lateSettles.byWord.Ascend(c.from-c.from%wordBits, func(word wire.Offset, at wire.Stamp) bool {
		isRetained := cause == PastRetention && q.downtime.after(at, q.settings.Retain) > now
		return word < c.until && (!isRetained || c.add(word, word+wordBits))
	})
	return unionOf(c.ranges), c.until
}

// collectDelayed adds the runs of the delay table that some group has deferred, or would defer after a seek.
func (q *Queue) collectDelayed(c *rangeCollector) {
	for _, part := range q.delays.partsIn(c.from, c.until) {
		released := q.releasedUntil(part)
		for run := range part.runsIn(c.from, c.until) {
			end := run.end()
			if run.lastPlace(byKeyDelay).before(released) {
				end = 0 // The run only counts towards the bound on the work.
			}
			if !c.addOrCount(run.offset, end) {
				return
			}
		}
	}
}

// Siftable returns up to count messages that could be sifted at a time, from an offset on. It looks only so far,
// and also returns the offset at which to go on if all of them are read. That is zero at the end of a pass.
func (q *Queue) Siftable(from wire.Offset, cause SiftCause, now wire.Stamp, count int) (runs []wire.Run, next wire.Offset) {
	region := q.siftRegion(from, cause, now)
	if region.first >= region.next {
		return nil, 0
	}
	stay, until := q.mustStay(region, cause, now)
	at := region.first
	for _, r := range append(stay, offsetRange{until, until}) {
		if end := min(r.first, until); at < end {
			taken := int(min(end-at, wire.Offset(count)))
			runs = wire.AppendRun(runs, wire.Delivery{Offset: at}, taken)
			count -= taken
			if count == 0 {
				return runs, at + wire.Offset(taken)
			}
		}
		at = max(at, r.next)
	}
	return runs, max(until, region.first+1)
}

// SiftOf returns the command for messages that the leader has read, which must be sorted by offset.
func (q *Queue) SiftOf(cause SiftCause, messages []wire.StoredRecord) *Sift {
	cmd := &Sift{Cause: cause}
	var spanEnd wire.Offset
	for _, m := range messages {
		if n := len(cmd.Ranges); n == 0 || cmd.Ranges[n-1].Next != m.Offset || m.Offset >= spanEnd {
			cmd.Ranges = append(cmd.Ranges, SiftRange{First: m.Offset})
			spanEnd = q.spanEnd(m.Offset)
		}
		last := &cmd.Ranges[len(cmd.Ranges)-1]
		last.Next = m.Offset + 1
		last.Bytes += uint64(m.Record.StoredBytes())
	}
	return cmd
}

// spanEnd returns the offset after the span that has a message. All bodies before the first offset count as one span.
func (q *Queue) spanEnd(offset wire.Offset) wire.Offset {
	if offset < q.first {
		return q.first
	}
	if i := q.timeline.spanOf(offset); i < len(q.timeline.spans) {
		return q.timeline.spans[i].next
	}
	return q.next
}

func (q *Queue) sift(cmd *Sift) (sifted Sifted) {
	q.updateSettledSpans() // A seek earlier in this entry may have moved a cursor back.
	if !q.MaySift() || len(cmd.Ranges) == 0 || cmd.Cause == NearMaxBytes && !q.NeedsRoom() {
		return sifted
	}
	region := q.siftRegion(cmd.Ranges[0].First, cmd.Cause, q.now)
	region.next = min(region.next, cmd.Ranges[len(cmd.Ranges)-1].Next)
	if region.first >= region.next {
		return sifted
	}
	stay, until := q.mustStay(region, cmd.Cause, q.now)
	for _, r := range cmd.Ranges {
		isListed := region.first <= r.First && r.Next <= min(until, q.spanEnd(r.First))
		if !isListed || stay.overlap(r.First, r.Next) {
			q.Marks.Reach(mark.SiftOvertaken)
			continue
		}
		q.addGap(r, cmd.Cause)
		sifted.Ranges = append(sifted.Ranges, r)
	}
	return sifted
}

func (q *Queue) addGap(r SiftRange, cause SiftCause) {
	q.Marks.Reach(mark.Sifted)
	q.gaps.add(r.First, r.Next)
	if r.First < q.first {
		return
	}
	t := &q.timeline
	s := &t.spans[t.spanOf(r.First)]
	bytes := min(r.Bytes, s.bytes) // A span that an unclean recovery has added has no size.
	s.bytes -= bytes
	t.bytes -= bytes
	if cause == PastRetention { // Then the stamps of its words have run out.
		q.lateSettles.forget(r.First-r.First%wordBits, r.Next)
	}
}
