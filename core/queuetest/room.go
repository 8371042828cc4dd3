package queuetest

import (
	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// This file checks what a partition drops or refuses because it is full, or because a disk is.

// CanEvict reports whether the partition is sure to have messages that a full disk lets it drop.
func (p *Partition) CanEvict() bool {
	floor := p.floor()
	return !p.Settings.KeepsSettled && p.first < floor && p.lastInSpan(p.first).Offset < floor
}

// followEviction checks what the queue has dropped for a full disk: the older half of the settled spans.
func (p *Partition) followEviction(first wire.Offset) {
	if !p.checkFirst(first) || !p.checkSettled(first, "for a full disk") {
		return
	}
	if floor := p.floor(); p.first < floor && p.first >= p.mergedUntil && !p.Settings.KeepsSettled {
		oldest := p.Message(p.first).batch
		settled := p.batchCount - oldest
		if floor < p.Next() {
			settled = p.Message(floor).batch - oldest
		}
		if want := p.startOfBatch(oldest + (settled+1)/2); first != max(want, p.first) {
			p.failf("a full disk has it drop the offsets from %d up to %d, and half of what is settled ends at %d", p.first, first, want)
		}
	}
	p.dropUntil(first)
}

// A room checks how one command makes room under the topic's max-bytes.
type room struct {
	*Partition
	firstAfter wire.Offset // The queue's first offset after the command.
	mostWanted uint64      // The size of all messages, dropped ones too, when the last record asked for room.
	refused    bool
}

func (p *Partition) beginRoom(firstAfter wire.Offset) *room {
	if !p.checkFirst(firstAfter) || !p.checkSettled(firstAfter, "to make room") {
		firstAfter = p.first
	}
	return &room{Partition: p, firstAfter: firstAfter}
}

// isFull reports whether the next record is refused. A queue refuses only after it has evicted all that
// it can, and takes a record only if it is not full. So its last first offset decides both.
func (r *room) isFull() bool {
	r.mostWanted = r.bytesBefore(r.Next())
	hasAllBytes := r.Settings.MaxBytes > 0 && r.countedBytes(r.firstAfter) >= r.Settings.MaxBytes
	hasAllMessages := r.Settings.MaxMessages > 0 && r.countPresent(r.firstAfter) >= r.Settings.MaxMessages
	full := (hasAllBytes || hasAllMessages) && !r.Settings.DropsOldest
	r.refused = r.refused || full
	return full
}

// end requires that nothing was evicted without need, and that nothing was refused while there was something to evict.
func (r *room) end() {
	if most := r.Settings.MaxMessages; r.firstAfter > r.first && most > 0 && r.countPresent(r.firstAfter)+1 >= most {
		r.dropUntil(r.firstAfter)
	}
	if r.firstAfter > r.first {
		lastSpan := max(r.firstInSpan(r.firstAfter-1), r.first)
		if size := r.mostWanted - min(r.bytesBefore(lastSpan)+r.siftedBytesFrom(lastSpan), r.mostWanted); r.Settings.MaxBytes == 0 || size < r.Settings.MaxBytes {
			r.failf("it evicts the offsets from %d up to %d, though with them it has only %d of %d bytes",
				lastSpan, r.firstAfter, size, r.Settings.MaxBytes)
		}
		r.dropUntil(r.firstAfter)
	}
	// The queue may not have noticed what this entry has settled.
	settled := min(r.floor(), r.floorBeforeCommands)
	mayCut := r.Settings.MaxBytes == 0
	if r.refused && !r.Settings.KeepsSettled && r.first < settled && (mayCut || r.lastInSpan(r.first).Offset < settled) {
		r.failf("it refuses a message since it is full, though it could evict offset %d", r.first)
	}
}

// countedBytes returns the size that the queue gives its messages from an offset on.
func (p *Partition) countedBytes(from wire.Offset) uint64 {
	if from > p.first && (from == p.Next() || p.Message(from).batch != p.Message(p.first).batch) && p.first >= p.mergedUntil {
		return p.bytesFrom(from)
	}
	return uint64(int64(p.bytesFrom(from)) + p.bytesError)
}

// followOverflow checks what a topic that drops its oldest messages has dropped at the end of an entry. first is the queue's first offset.
func (p *Partition) followOverflow(first wire.Offset) {
	s := p.Settings
	p.mayHaveCut = p.mayHaveCut || s.DropsOldest || s.MaxMessages > 0
	if !s.DropsOldest || !p.checkFirst(first) {
		return
	}
	until := p.first
	for s.MaxMessages > 0 && p.countPresent(until) > s.MaxMessages {
		until++
	}
	if until > first {
		p.failf("it keeps %d messages, and its share of max-messages is %d", p.countPresent(first), s.MaxMessages)
	}
	// Within a span the queue guesses sizes. So a message may go if the partition is too large with all of that span.
	for s.MaxBytes > 0 && until < min(first, p.Next()-1) && p.bytesFrom(p.firstInSpan(until)) > s.MaxBytes {
		until++
	}
	p.dropUntil(min(until, first))
}

// followCutSpan follows the queue's count of bytes, which may be off by no more than the span that it has cut.
func (p *Partition) followCutSpan(q *queue.Queue) {
	if !p.mayHaveCut {
		return
	}
	counted := q.Stats(0, p.Now).Bytes
	p.bytesError = int64(counted) - int64(p.bytesFrom(p.first))
	var spanBytes uint64
	if p.first < p.Next() {
		spanBytes = p.bytesBefore(p.lastInSpan(p.first).Offset+1) - p.bytesBefore(p.firstInSpan(p.first))
	}
	if max(p.bytesError, -p.bytesError) > int64(spanBytes) {
		p.failf("it counts %d bytes, and has %d", counted, p.bytesFrom(p.first))
	}
	if s := p.Settings; s.DropsOldest && s.MaxBytes > 0 && counted > s.MaxBytes && p.first+1 < p.Next() {
		p.failf("it keeps %d bytes, and its share of max-bytes is %d", counted, s.MaxBytes)
	}
}
