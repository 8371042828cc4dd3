package queue

import (
	"encoding/binary"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

const (
	// maxUnresolved bounds the batches from a producer's floor to its newest, whose results must be kept.
	maxUnresolved = 64
	// maxRefused bounds the count in a [RefuseBatch]. Each refused message takes memory in the result and none in the entry,
	// so a tiny entry could otherwise use up a replica's memory. It is eight times what fits in a front end's batch.
	maxRefused = 1 << 18
)

// RequestOf returns the id under which a batch is answered.
func RequestOf(batch *wire.Publish) wire.RequestID {
	return wire.RequestID{Origin: uint64(batch.Producer), Serial: uint64(batch.Sequence)}
}

// Published returns the logged result of a batch, or nil.
func (q *Queue) Published(batch *wire.Publish) wire.Result {
	p, _ := q.producers.get(batch.Producer)
	return p.result(batch.Sequence)
}

// publish stores a producer's batch if it is the next in sequence. A repeated batch gets its first result.
func (q *Queue) publish(batch *wire.Publish, out []Effect) []Effect {
	p, known := q.producers.get(batch.Producer)
	if !known {
		switch {
		case q.hasClosed(batch.Producer): // The answer is that for any batch which its producer has given up.
			return append(out, Answered{RequestOf(batch), &wire.Retry{}})
		case q.evictsProducers():
			q.evictProducer()
		case q.producers.count() >= q.limitNow(q.limits.Producers):
			return append(out, Answered{RequestOf(batch), &wire.Failed{Cause: wire.ProducersFull}})
		}
	}
	p.Seen = q.now
	p.raiseFloor(batch.Floor)
	nextSequence := p.Floor + wire.Sequence(len(p.Results))
	result := p.result(batch.Sequence)
	switch {
	case result != nil:
		q.Marks.Reach(mark.BatchRepeated)
	case batch.Sequence != nextSequence || len(p.Results) == maxUnresolved:
		// The batch has overtaken an earlier one, or is too far ahead of the floor, or its producer has given it up.
		q.Marks.Reach(mark.BatchOvertook)
		result = &wire.Retry{}
	default:
		// The result also lists the records that were refused, so a late copy of the batch cannot store them.
		result, out = q.acceptBatch(batch, out)
		p.Results = append(p.Results, result)
	}
	q.producers.put(p)
	return append(out, Answered{RequestOf(batch), result})
}

// RefuseBatch is the command that takes the place of a batch for which a replica's disk has no room. The leader cannot
// just answer with a refusal: an earlier copy of the batch may be stored already, and a later copy must not be.
type RefuseBatch struct {
	Producer        wire.ProducerID
	Sequence, Floor wire.Sequence
	Count           int
}

// Code implements [wire.Coder].
func (m *RefuseBatch) Code(c *wire.Codec) {
	wire.Fixed(c, &m.Producer)
	wire.Uint(c, &m.Sequence)
	wire.Uint(c, &m.Floor)
	wire.Count(c, &m.Count)
	if m.Count > maxRefused && c.Reading() {
		c.Fail("a batch of %d messages is refused, and none has over %d", m.Count, maxRefused)
	}
}

// acceptBatch gives offsets to the records that are neither duplicates nor refused. The accepted records
// are not copied. They are appended as runs that are slices of the log entry, cut wherever a record is left out.
func (q *Queue) acceptBatch(batch *wire.Publish, out []Effect) (wire.Result, []Effect) {
	result := &wire.Published{First: q.next}
	if batch.Records == nil { // The batch stands for a [RefuseBatch].
		for position := range batch.Count {
			result.Exceptions = append(result.Exceptions, wire.Exception{Position: position, Cause: wire.DiskFull})
		}
		return result, out
	}
	run := wire.Batch{First: q.next, Stamp: q.now, Records: batch.Records}
	rest := batch.Records
	for position := range batch.Count {
		record, after, _ := rest.Cut()
		runBytes := len(run.Records) - len(rest)
		var alias string
		if position < len(batch.Aliases) && !q.atVersion1() {
			alias = batch.Aliases[position]
		}
		exception, leftOut := q.admitOrExcept(record.HeadAt(q.now), alias, runBytes)
		if leftOut {
			exception.Position = position
			result.Exceptions = append(result.Exceptions, exception)
			run.Records = run.Records[:runBytes]
			out = q.appendBatch(run, out)
			run = wire.Batch{First: q.next, Stamp: q.now, Records: after}
		} else {
			run.Count++
		}
		rest = after
	}
	return result, q.appendBatch(run, out)
}

// admitOrExcept admits a record, or else reports true with the reason why the record is left out.
// pendingBytes is the size of the records that have been admitted before it, and are not appended yet.
func (q *Queue) admitOrExcept(head wire.Head, alias string, pendingBytes int) (wire.Exception, bool) {
	var key dedupKey
	deduplicated := len(head.ID) > 0 && q.settings.DedupWindow > 0
	if deduplicated {
		key = keyOfMessageID(head.ID)
		if duplicate, found := q.duplicateOf(key, alias); found {
			q.Marks.Reach(mark.DuplicateID)
			return duplicate, true
		}
		if q.hasAllIDs() {
			q.Marks.Reach(mark.DedupFull)
			return wire.Exception{Cause: wire.DedupFull}, true
		}
		if q.shortage != NoShortage {
			q.Marks.Reach(mark.MemoryFull)
			return wire.Exception{Cause: wire.MemoryFull}, true
		}
	}
	if q.settings.TTL > 0 && head.Delay >= q.settings.TTL {
		return wire.Exception{Cause: wire.DelayPastTTL}, true
	}
	if head.At != 0 && (head.Delay > api.MaxDelay || head.TTL > 0 && head.Delay >= head.TTL) {
		return wire.Exception{Cause: wire.TooFarAhead}, true
	}
	cause := q.refusal(head, pendingBytes)
	if cause != 0 {
		return wire.Exception{Cause: cause}, true
	}
	if deduplicated {
		var buf [binary.MaxVarintLen64]byte
		q.messageIDs.put(key, q.now, binary.AppendUvarint(buf[:0], uint64(q.next)))
	}
	q.admit(head)
	return wire.Exception{}, false
}

// duplicateOf looks for a record's id in the dedup window, and then for its alias, if it has one.
func (q *Queue) duplicateOf(id dedupKey, alias string) (wire.Exception, bool) {
	cutoff := q.now.Add(-q.settings.DedupWindow)
	value, found := q.messageIDs.get(id, cutoff)
	byAlias := !found && alias != ""
	if byAlias {
		value, found = q.messageIDs.get(keyOfMessageID([]byte(alias)), cutoff)
	}
	offset, _ := binary.Uvarint(value)
	return wire.Exception{Offset: wire.Offset(offset), ByAlias: byAlias}, found
}

// refusal returns the limit that keeps a record out, or zero. It may evict settled messages to make room.
func (q *Queue) refusal(head wire.Head, pendingBytes int) wire.Cause {
	if head.Delay > 0 && q.hasAllDelays() {
		return wire.DelaysFull
	}
	if q.shortage != NoShortage && q.wouldGrow(head) {
		q.Marks.Reach(mark.MemoryFull)
		return wire.MemoryFull
	}
	hasRoom := q.makeRoom(pendingBytes)
	if !hasRoom {
		return wire.TopicFull
	}
	return 0
}

// wouldGrow reports whether a record would take more memory than a partition that is short of it may give.
func (q *Queue) wouldGrow(head wire.Head) bool {
	if q.priorityOf(head) > 0 {
		return head.Delay > 0 || q.shortage == OnlyDrains
	}
	_, waits := q.delays.runFor(head, q.next, q.now)
	return waits
}

// admit gives a record the next offset. The caller must then pass it to [Queue.appendBatch].
func (q *Queue) admit(head wire.Head) {
	offset := q.next
	q.next++
	priority := q.priorityOf(head)
	if head.TTL > 0 || head.Only != 0 || priority > 0 && head.Delay > 0 {
		q.lastSpecialEnd = q.next
	}
	if priority > 0 {
		q.priorities.set(offset, priority)
	} else if q.atVersion1() {
		q.noteVersion1Delay(head, offset)
	} else if run, waits := q.delays.runFor(head, offset, q.now); waits {
		q.delays.add(run, q.limits.PartRuns)
	}
}

// appendBatch adds admitted records to the timeline, and emits the effect that stores them.
func (q *Queue) appendBatch(batch wire.Batch, out []Effect) []Effect {
	if batch.Count == 0 {
		return out
	}
	q.timeline.add(batch, q.limits.Spans)
	q.sortIntoLanes(batch.First, batch.Next())
	q.published += uint64(batch.Count)
	return append(out, Appended{batch})
}
