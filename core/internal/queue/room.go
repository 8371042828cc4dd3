package queue

import (
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file keeps a partition within its topic's max-bytes and max-messages, and gives up settled messages for a full disk.

// messageCount counts the messages that clients may read.
func (q *Queue) messageCount() uint64 { return uint64(q.next-q.first) - q.missing() }

// hasAllBytes reports whether the partition, with some more bytes, has reached the size that its topic allows.
func (q *Queue) hasAllBytes(pendingBytes int) bool {
	return q.settings.MaxBytes > 0 && q.timeline.bytes+uint64(pendingBytes) >= q.settings.MaxBytes
}

func (q *Queue) hasAllMessages() bool {
	return q.settings.MaxMessages > 0 && q.messageCount() >= q.settings.MaxMessages
}

// makeRoom evicts settled messages, oldest first, while the partition is full. It reports whether it may take another message then.
func (q *Queue) makeRoom(pendingBytes int) bool {
	if q.settings.DropsOldest {
		return true
	}
	if q.hasAllBytes(pendingBytes) && q.CanEvict() {
		q.updateSettledSpans() // A seek earlier in this entry may have made them unsettled again.
	}
	for q.hasAllBytes(pendingBytes) && q.CanEvict() {
		q.dropSpans(1)
	}
	if q.hasAllMessages() && !q.settings.KeepsSettled {
		floor, _ := q.floor()
		q.dropBefore(q.offsetAfter(q.messageCount()-q.settings.MaxMessages+1, min(floor, q.appendedEnd())))
	}
	return !q.hasAllBytes(pendingBytes) && !q.hasAllMessages()
}

// dropOverflow drops the oldest messages of a partition that is past its limits, if its topic says so. The newest always stays.
func (q *Queue) dropOverflow() {
	if !q.settings.DropsOldest {
		return
	}
	before := q.first
	if most := q.settings.MaxMessages; most > 0 && q.messageCount() > most {
		q.dropBefore(q.offsetAfter(q.messageCount()-most, q.next))
	}
	for most := q.settings.MaxBytes; most > 0 && q.timeline.bytes > most && q.first+1 < q.next; {
		oldest := q.timeline.spans[0]
		end := oldest.next
		if excess := q.timeline.bytes - most; excess < oldest.bytes {
			count := divideUp(excess*q.presentIn(q.first, end), oldest.bytes)
			end = q.offsetAfter(max(count, 1), end)
		}
		q.dropBefore(min(end, q.next-1))
	}
	q.Marks.ReachIf(q.first > before, mark.DroppedOldest)
}

func divideUp(a, b uint64) uint64 { return (a + b - 1) / b }

func (q *Queue) presentIn(from, until wire.Offset) uint64 {
	return uint64(until-from) - q.gaps.countIn(from, until)
}

// offsetAfter returns the offset after the partition's oldest count messages, but at most until.
func (q *Queue) offsetAfter(count uint64, until wire.Offset) wire.Offset {
	for first, next := range q.gaps.outside(q.first, until) {
		if count <= uint64(next-first) {
			return first + wire.Offset(count)
		}
		count -= uint64(next - first)
	}
	return until
}

// dropBefore moves the partition's first offset, even into a span. The queue knows
// only a span's size as a whole, so it takes each message that it cuts off to be of average size.
func (q *Queue) dropBefore(first wire.Offset) {
	t := &q.timeline
	q.dropSpans(t.spanOf(first))
	if first <= q.first {
		return
	}
	cut := &t.spans[0]
	bytes := cut.bytes * q.presentIn(q.first, first) / max(q.presentIn(q.first, cut.next), 1)
	cut.bytes -= bytes
	t.bytes -= bytes
	q.dropDelaysBefore(first)
	q.dropExpired()
}

// Evict is the command that drops the older half of the settled spans before their retention ends, because a replica's disk is full.
type Evict struct{}

// Code implements [wire.Coder].
func (*Evict) Code(*wire.Codec) {}

// CanEvict reports whether there are settled messages for [Evict] to drop.
func (q *Queue) CanEvict() bool { return q.timeline.settled > 0 && !q.settings.KeepsSettled }

func (q *Queue) evict() {
	q.Marks.Reach(mark.Evicted)
	q.updateSettledSpans() // A seek earlier in this entry may have made them unsettled again.
	if q.CanEvict() {
		q.dropSpans((q.timeline.settled + 1) / 2)
	}
}
