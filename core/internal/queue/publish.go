package queue

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

const (
	// A producer is forgotten when it has been silent for producerAge, or when it is
	// the longest silent of maxProducers. Both are far beyond any retry.
	producerAge  = time.Hour
	maxProducers = 4096
	// maxUnresolved bounds the batches between a producer's floor and its newest.
	maxUnresolved = 64
)

// A producer's batches are stored in order and once each, however they arrive.
type producer struct {
	ID      wire.ProducerID
	Seen    wire.Stamp
	Floor   wire.Sequence
	Results []wire.Result // Of the batches from the floor on.
}

func (p *producer) Code(c *wire.Codec) {
	wire.Fixed(c, &p.ID)
	wire.Int(c, &p.Seen)
	wire.Uint(c, &p.Floor)
	wire.List(c, &p.Results, wire.CodeResult)
}

// producers are in order of their last batch, the most recent at the end.
type producers []producer

func (ps producers) find(id wire.ProducerID) int {
	for i := len(ps) - 1; i >= 0; i-- {
		if ps[i].ID == id {
			return i
		}
	}
	return -1
}

// touch moves a producer to the end, and adds it if it is new.
func (ps *producers) touch(id wire.ProducerID, now wire.Stamp) *producer {
	p := producer{ID: id}
	if i := ps.find(id); i >= 0 {
		p = (*ps)[i]
		*ps = slices.Delete(*ps, i, i+1)
	} else if len(*ps) == maxProducers {
		*ps = slices.Delete(*ps, 0, 1)
	}
	p.Seen = now
	*ps = append(*ps, p)
	return &(*ps)[len(*ps)-1]
}

func (ps *producers) expire(now wire.Stamp) {
	for len(*ps) > 0 && (*ps)[0].Seen.Add(producerAge) <= now {
		*ps = slices.Delete(*ps, 0, 1)
	}
}

func (p *producer) result(seq wire.Sequence) wire.Result {
	if seq < p.Floor || seq-p.Floor >= wire.Sequence(len(p.Results)) {
		return nil
	}
	return p.Results[seq-p.Floor]
}

// RequestOf returns the id under which a batch is answered.
func RequestOf(batch *wire.Publish) wire.RequestID {
	return wire.RequestID{Origin: uint64(batch.Producer), Serial: uint64(batch.Sequence)}
}

// Published returns the logged result of a batch, or nil.
func (q *Queue) Published(batch *wire.Publish) wire.Result {
	if i := q.producers.find(batch.Producer); i >= 0 {
		return q.producers[i].result(batch.Sequence)
	}
	return nil
}

func (q *Queue) publish(batch *wire.Publish, out []Effect) []Effect {
	p := q.producers.touch(batch.Producer, q.now)
	if batch.Floor > p.Floor {
		resolved := min(batch.Floor-p.Floor, wire.Sequence(len(p.Results)))
		p.Floor, p.Results = batch.Floor, slices.Delete(p.Results, 0, int(resolved))
	}
	result := p.result(batch.Sequence)
	switch {
	case result != nil:
	case batch.Sequence != p.Floor+wire.Sequence(len(p.Results)) || len(p.Results) == maxUnresolved:
		result = &wire.Retry{} // It has overtaken another, or its producer has given it up.
	case q.overflowsDedup(batch):
		// A refusal takes up the batch's number, so that a late copy is refused too.
		result = &wire.Failed{Cause: wire.DedupFull, Detail: fmt.Sprintf("%d ids", q.limits.DedupIDs)}
		p.Results = append(p.Results, result)
	default:
		result, out = q.store(batch, out)
		p.Results = append(p.Results, result)
	}
	return append(out, Answered{RequestOf(batch), result})
}

func (q *Queue) overflowsDedup(batch *wire.Publish) bool {
	room := q.limits.DedupIDs - q.ids.count
	if batch.Count <= room || q.dedupWindow == 0 {
		return false
	}
	for _, record := range (wire.Batch{Count: batch.Count, Records: batch.Records}).All() {
		if id := record.ID(); len(id) > 0 {
			if _, known := q.ids.get(keyOfID(id), q.now.Add(-q.dedupWindow)); !known {
				room--
			}
		}
	}
	return room < 0
}

// store gives offsets to the records that are not duplicates. They are passed on
// as slices of the entry: a run of them ends only where a duplicate is cut out.
func (q *Queue) store(batch *wire.Publish, out []Effect) (wire.Result, []Effect) {
	result := &wire.Published{First: q.next}
	run := wire.Batch{First: q.next, Stamp: q.now, Records: batch.Records}
	rest := batch.Records
	for position := range batch.Count {
		record, after, _ := rest.Cut()
		if first, duplicate := q.recordID(record.ID()); duplicate {
			result.Duplicates = append(result.Duplicates, wire.Duplicate{Position: position, Offset: first})
			if run.Records = run.Records[:len(run.Records)-len(rest)]; run.Count > 0 {
				out = append(out, Stored{run})
			}
			run = wire.Batch{First: q.next, Stamp: q.now, Records: after}
		} else {
			q.next++
			run.Count++
		}
		rest = after
	}
	if run.Count > 0 {
		out = append(out, Stored{run})
	}
	return result, out
}

// recordID notes that the next message has an id, unless an earlier one in the window does.
func (q *Queue) recordID(id []byte) (first wire.Offset, duplicate bool) {
	if len(id) == 0 || q.dedupWindow == 0 {
		return 0, false
	}
	key := keyOfID(id)
	if value, found := q.ids.get(key, q.now.Add(-q.dedupWindow)); found {
		offset, _ := binary.Uvarint(value)
		return wire.Offset(offset), true
	}
	var buf [binary.MaxVarintLen64]byte
	q.ids.put(key, q.now, binary.AppendUvarint(buf[:0], uint64(q.next)))
	return 0, false
}
