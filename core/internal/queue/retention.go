package queue

import (
	"slices"
	"sort"

	"github.com/detq/detq/internal/wire"
)

// A timeline divides the partition's messages into spans, and is all that retention knows of them.
// Spans are dropped only whole, but for sifting. The timeline is replicated, so every replica drops the same messages
// at the same index, however its own segments are cut.
//
// Invariants:
//
//   - The spans cover the offsets from the queue's first up to its next, in order.
//   - bytes is the sum of their sizes, which leave out what has been sifted.
//   - settled is at most their number. After every entry, it counts the spans that end at or before [Queue.floor].
type timeline struct {
	spans   []span
	settled int // How many spans, from the front, every group has settled.
	passed  int // How many every group's cursor has passed. It is zero at version 1.
	bytes   uint64
}

// A span is consecutive messages. It begins where the span before it ends.
type span struct {
	next           wire.Offset // The offset after its last message.
	bytes          uint64
	oldest, newest wire.Stamp // When its first and last messages were stored.
	settledAt      wire.Stamp // When it became settled. It has no meaning in a span that is not.
	passedAt       wire.Stamp // When it became passed, or zero.
}

func (s *span) Code(c *wire.Codec) {
	wire.Uint(c, &s.next)
	wire.Uint(c, &s.bytes)
	wire.Int(c, &s.oldest)
	wire.Int(c, &s.newest)
	wire.Int(c, &s.settledAt)
	if c.Since(wire.Version2) {
		wire.Int(c, &s.passedAt)
	}
}

func (t *timeline) Code(c *wire.Codec) {
	wire.Structs(c, &t.spans)
	wire.Count(c, &t.settled)
	wire.Uint(c, &t.bytes)
	if c.Since(wire.Version2) {
		wire.Count(c, &t.passed)
	}
	if max(t.settled, t.passed) > len(t.spans) {
		c.Fail("of %d spans, %d are settled and %d passed", len(t.spans), t.settled, t.passed)
	}
}

// add appends a span for a batch. If there are maxSpans already, it first merges some.
func (t *timeline) add(batch wire.Batch, maxSpans int) {
	if len(t.spans) >= maxSpans {
		t.mergeSpans(max(maxSpans/6, 1))
	}
	bytes := uint64(len(batch.Records))
	t.spans = append(t.spans, span{next: batch.Next(), bytes: bytes, oldest: batch.Stamp, newest: batch.Stamp})
	t.bytes += bytes
}

// mergeSpans divides the timeline's bytes and its time into equal parts, and merges neighbours that
// together have at most one part of each. That leaves at most four spans for each part, and two more.
// A settled span is never merged with one that is not.
func (t *timeline) mergeSpans(parts int) {
	maxBytes := t.bytes / uint64(parts)
	maxTime := (t.spans[len(t.spans)-1].newest - t.spans[0].oldest) / wire.Stamp(parts)
	merged := t.spans[:0]
	settled := 0
	passed := 0
	for i, s := range t.spans {
		if len(merged) > 0 && i != t.settled {
			previous := merged[len(merged)-1]
			if previous.bytes+s.bytes <= maxBytes && s.newest-previous.oldest <= maxTime {
				s.bytes += previous.bytes
				s.oldest = previous.oldest
				merged = merged[:len(merged)-1]
			}
		}
		merged = append(merged, s)
		if i < t.settled {
			settled = len(merged)
		}
		if i < t.passed {
			passed = len(merged)
		} else {
			passed = min(passed, len(merged)-1)
		}
	}
	t.spans = merged
	t.settled = settled
	t.passed = passed
}

// spanOf returns the index of the first span that ends after an offset, or the number of spans if none does.
func (t *timeline) spanOf(offset wire.Offset) int {
	return sort.Search(len(t.spans), func(i int) bool { return t.spans[i].next > offset })
}

// dropSpans moves the partition's first offset past n spans. Groups that have not settled those messages lose them.
func (q *Queue) dropSpans(n int) {
	if n == 0 {
		return
	}
	t := &q.timeline
	q.dropDelaysBefore(t.spans[n-1].next)
	for _, s := range t.spans[:n] {
		t.bytes -= s.bytes
	}
	t.spans = slices.Delete(t.spans, 0, n)
	t.settled = max(t.settled-n, 0)
	t.passed = max(t.passed-n, 0)
	q.dropExpired()
}

// dropExpired makes every group give up the messages before the first offset.
func (q *Queue) dropExpired() {
	q.refreshIndex()
	touchUpTo(q, q.index.floors, q.first-1, (*group).dropExpired)
}

// StampBefore returns a time no later than when a message was stored.
func (q *Queue) StampBefore(offset wire.Offset) wire.Stamp {
	if i := q.timeline.spanOf(offset); i < len(q.timeline.spans) {
		return q.timeline.spans[i].oldest
	}
	return q.now
}

// floor returns the first offset that some group has not settled, and that group. Passive groups
// count only if there are no others. If there are no groups at all, no message counts as settled.
func (q *Queue) floor() (wire.Offset, wire.GroupID) {
	if len(q.groups) == 0 {
		return q.first, noGroup
	}
	q.refreshIndex()
	floor := q.index.retainingFloors.lowest()
	if floor >= q.next {
		return q.next, noGroup
	}
	slowest, _ := q.index.retainingFloors.firstUpTo(floor, 0)
	return floor, q.groups[slowest].config.ID
}

// updateSettledSpans brings the numbers of settled and passed spans in step with the groups. Retention counts from then.
func (q *Queue) updateSettledSpans() {
	q.updatePassedSpans()
	t := &q.timeline
	floor, _ := q.floor()
	for t.settled > 0 && t.spans[t.settled-1].next > floor { // A seek or a new group has moved the floor back.
		t.settled--
	}
	for t.settled < len(t.spans) && t.spans[t.settled].next <= floor {
		t.spans[t.settled].settledAt = q.now
		t.settled++
	}
}

// applyRetention drops the spans that have outlived the topic's TTL unsettled, and those that have been settled for long enough.
func (q *Queue) applyRetention() {
	t := &q.timeline
	q.updateSettledSpans()
	pastTTL := t.settled
	for pastTTL < len(t.spans) && q.spanExpiry(pastTTL) <= q.now {
		pastTTL++
	}
	if pastTTL > t.settled {
		q.dropSpans(pastTTL) // The settled spans before them go too.
		q.updateSettledSpans()
	}
	pastRetention := 0
	for pastRetention < t.settled && q.retainedUntil(pastRetention) <= q.now {
		pastRetention++
	}
	q.dropSpans(pastRetention)
}

// retainedUntil returns when a settled span is dropped.
func (q *Queue) retainedUntil(span int) wire.Stamp {
	if q.settings.KeepsSettled {
		return Never
	}
	return q.downtime.after(q.timeline.spans[span].settledAt, q.settings.Retain)
}

// spanExpiry returns when the topic's TTL has ended for all messages of a span.
func (q *Queue) spanExpiry(span int) wire.Stamp {
	if q.keepsAllWithoutGroups() {
		return Never
	}
	return q.topicExpiry(q.timeline.spans[span].newest)
}

// topicExpiry returns when the topic's TTL ends for a message that was stored at a time.
func (q *Queue) topicExpiry(stored wire.Stamp) wire.Stamp {
	if q.settings.TTL == 0 {
		return Never
	}
	return q.downtime.after(max(stored, q.ttlFrom), q.settings.TTL)
}

// retentionDeadline returns when [Queue.applyRetention] would next drop a span.
func (q *Queue) retentionDeadline() wire.Stamp {
	t := &q.timeline
	deadline := Never
	if t.settled > 0 {
		deadline = q.retainedUntil(0)
	}
	if t.settled < len(t.spans) {
		deadline = min(deadline, q.spanExpiry(t.settled))
	}
	return deadline
}

func (g *group) dropExpired() {
	for _, l := range g.lanes {
		l.dropExpired()
	}
}

// dropExpired settles the lane's messages that are before the partition's first offset, and counts
// them as expired. A leased message stays with its consumer, and is dropped only if it comes back.
func (l *lane) dropExpired() {
	first := l.queue.first
	if l.floor() >= first {
		return
	}
	l.deadLetterExhaustedBefore(first)
	settledBefore := l.settledCount

	l.split(first)
	var expired []wire.Offset
	var keys []KeyHash // The first message of each of these keys is before the first offset, so its parked ones may be too.
	l.tracked.Scan(func(offset wire.Offset, msg trackedMessage) bool {
		if offset < first && msg.state != stateLeased {
			expired = append(expired, offset)
		}
		if offset < first && msg.key != noKey {
			keys = append(keys, msg.key)
		}
		return offset < first
	})
	l.readyNew.Scan(func(offset wire.Offset, key KeyHash) bool {
		if offset < first && key != noKey {
			keys = append(keys, key)
		}
		return offset < first
	})
	if len(l.group.lanes) > 1 && l.parkedCount > 0 && l.parkedOffsets.lowest() < first { // Another lane may hold their keys.
		l.parkedByKey.Scan(func(key KeyHash, parked offsetQueue) bool {
			if parked.first < first {
				keys = append(keys, key)
			}
			return true
		})
	}
	for _, offset := range expired {
		l.remove(offset)
	}

	for _, key := range keys {
		kq, found := l.keyQueues.Get(key)
		for found && kq.parked.count > 0 && kq.parked.first < first {
			l.unpark(kq)
			l.settledCount++
		}
		l.refreshKeyQueue(key, kq)
	}

	l.group.noteExpired(l.settledCount - settledBefore)
	if l.cursor < first {
		absent := l.countAbsent(l.cursor, first)
		l.absentAhead -= absent
		l.settledCount += uint64(first - l.cursor)
		l.group.noteExpired(uint64(first-l.cursor) - absent)
		l.advance(first)
	}
}

// trim lets the store delete the messages before the first offset, as far as no lease, dead letter or backup needs their bodies.
func (q *Queue) trim(out []Effect) []Effect {
	if q.kept == q.first || q.backupPins.anyBefore(wire.Unpin) {
		return out
	}
	q.refreshIndex()
	floor := min(q.first, q.index.floors.lowest())
	if pinned, _, found := q.outbox.pinnedBodies.Min(); found {
		floor = min(floor, pinned)
	}
	if floor > q.kept {
		q.kept = floor
		q.gaps.dropBefore(floor)
		q.lateSettles.forget(0, floor-floor%wordBits)
		out = append(out, Trimmed{floor})
	}
	return out
}
