package queuetest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// The bounds that docs/limits.md gives for producers.
const (
	producerLifetime   = time.Hour
	minClosedLifetime  = time.Minute
	closedShare        = 16
	maxUnresolved      = 64
	maxProducersAtOnce = 4096 // At version 1, which forgets one to make room for another.
)

// publishing is what a partition remembers in order to store each message once.
type publishing struct {
	ids       memory[string, wire.Offset]
	producers map[wire.ProducerID]*producer
	heardFrom memory[wire.ProducerID, struct{}] // Has a note for each batch, so its oldest leads to the producer that has been silent longest.
	closed    memory[wire.ProducerID, struct{}]
	delays    []wire.Stamp // When each delay that has not ended does, in order.

	batches map[batchID]*wire.Published // The last result of every batch that was ever taken.
}

type producer struct {
	floor, next wire.Sequence
}

type batchID struct {
	producer wire.ProducerID
	sequence wire.Sequence
}

// A Publication is what has become of one record of a batch.
type Publication struct {
	At     Moment
	Record wire.RawRecord
	Stored bool
	wire.Exception
}

// Batch returns what has become of a producer's batch, or nil if the partition has not taken it.
func (p *Partition) Batch(id wire.ProducerID, sequence wire.Sequence) *wire.Published {
	return p.batches[batchID{id, sequence}]
}

func (p *Partition) expireIDsAndProducers() {
	p.ids.expire(p.Now.Add(-p.Settings.DedupWindow))
	ended, _ := slices.BinarySearch(p.delays, p.Now+1)
	p.delays = p.delays[ended:]
	cutoff := p.Now.Add(-producerLifetime)
	p.forgetProducersWhile(func(seen wire.Stamp) bool { return seen <= cutoff })
	p.closed.forgetWhile(func(n *note[wire.ProducerID, struct{}]) bool {
		tooMany := p.closed.count() > p.limits.Producers/closedShare
		return n.stamp <= cutoff || tooMany && n.stamp <= p.Now.Add(-minClosedLifetime)
	})
}

func (p *Partition) forgetProducersWhile(holds func(seen wire.Stamp) bool) {
	p.heardFrom.forgetWhile(func(n *note[wire.ProducerID, struct{}]) bool {
		forget := holds(n.stamp)
		if forget && p.heardFrom.byKey[n.key] == n {
			delete(p.producers, n.key)
		}
		return forget
	})
}

func (p *Partition) hasClosed(id wire.ProducerID) bool { return p.closed.byKey[id] != nil }

func (p *Partition) closeProducer(id wire.ProducerID) {
	if p.version > wire.Version1 && !p.hasClosed(id) && p.closed.count() < p.limits.Producers {
		delete(p.producers, id)
		p.closed.put(id, struct{}{}, p.Now)
	}
}

// publish requires that a producer's batches are stored in the order of their numbers, and once each.
func (p *Partition) publish(q *queue.Queue, batch *wire.Publish, effects []queue.Effect) {
	before := p.Next()
	want := p.resultOfBatch(q, batch)
	if got := resultIn(effects); got == nil || !sameResult(got, want) {
		p.failf("batch %d of producer %x is answered with %T%+v, and should be with %T%+v", batch.Sequence, batch.Producer, got, got, want, want)
	}
	p.checkAppended(before, effects)
}

func (p *Partition) resultOfBatch(q *queue.Queue, batch *wire.Publish) wire.Result {
	from := p.producers[batch.Producer]
	if from == nil {
		switch {
		case p.hasClosed(batch.Producer):
			return &wire.Retry{}
		case p.version == wire.Version1:
			p.forgetProducersWhile(func(wire.Stamp) bool { return len(p.producers) >= maxProducersAtOnce })
		case len(p.producers) >= p.lowered(p.limits.Producers):
			return &wire.Failed{Cause: wire.ProducersFull}
		}
		from = &producer{}
		p.producers[batch.Producer] = from
	}
	p.heardFrom.put(batch.Producer, struct{}{}, p.Now)
	from.floor = max(from.floor, batch.Floor)
	from.next = max(from.next, from.floor)
	id := batchID{batch.Producer, batch.Sequence}
	switch {
	case from.floor <= batch.Sequence && batch.Sequence < from.next:
		return p.batches[id]
	case batch.Sequence != from.next || from.next-from.floor == maxUnresolved:
		return &wire.Retry{}
	}
	from.next++
	p.batches[id] = p.takeBatch(batch, q.First())
	return p.batches[id]
}

// takeBatch decides what becomes of each record. first is the queue's first offset afterwards.
func (p *Partition) takeBatch(batch *wire.Publish, first wire.Offset) *wire.Published {
	result := &wire.Published{First: p.Next()}
	if batch.Records == nil {
		for position := range batch.Count {
			result.Exceptions = append(result.Exceptions, wire.Exception{Position: position, Cause: wire.DiskFull})
		}
		return result
	}
	room := p.beginRoom(first)
	runStart := p.Next()
	for position, record := range (wire.Batch{Count: batch.Count, Records: batch.Records}).All() {
		var alias string
		if int(position) < len(batch.Aliases) && p.version > wire.Version1 {
			alias = batch.Aliases[position]
		}
		outcome := Publication{At: p.model.moment, Record: record, Exception: p.exceptionFor(record.HeadAt(p.Now), alias, room)}
		outcome.Position = int(position)
		outcome.Stored = outcome.Offset == 0 && outcome.Cause == 0
		if outcome.Stored {
			outcome.Offset = p.Next()
			p.rememberID(record.Head().ID)
			p.store(record)
		} else {
			result.Exceptions = append(result.Exceptions, outcome.Exception)
			p.endBatch(runStart)
			runStart = p.Next()
		}
		if p.model.cfg.Decided != nil {
			p.model.cfg.Decided(p, outcome)
		}
	}
	p.endBatch(runStart)
	room.end()
	return result
}

// exceptionFor returns why a record is not stored, or zero if it is.
func (p *Partition) exceptionFor(head wire.Head, alias string, room *room) wire.Exception {
	if window := p.Settings.DedupWindow; len(head.ID) > 0 && window > 0 {
		if offset, found := p.ids.get(string(head.ID), p.Now.Add(-window)); found {
			return wire.Exception{Offset: offset}
		}
		if offset, found := p.ids.get(alias, p.Now.Add(-window)); found {
			return wire.Exception{Offset: offset, ByAlias: true}
		}
		if p.version == wire.Version1 && p.ids.count() >= p.limits.DedupIDs {
			return wire.Exception{Cause: wire.DedupFull}
		}
		if p.Shortage != queue.NoShortage {
			return wire.Exception{Cause: wire.MemoryFull}
		}
	}
	if ttl := p.Settings.TTL; ttl > 0 && head.Delay >= ttl {
		return wire.Exception{Cause: wire.DelayPastTTL}
	}
	if head.At != 0 && (head.Delay > 365*24*time.Hour || head.TTL > 0 && head.Delay >= head.TTL) {
		return wire.Exception{Cause: wire.TooFarAhead}
	}
	return wire.Exception{Cause: p.limitFor(head, room)}
}

// limitFor returns the limit that keeps a record out, or zero.
func (p *Partition) limitFor(head wire.Head, room *room) wire.Cause {
	switch {
	case p.version == wire.Version1 && head.Delay > 0 && len(p.delays) >= p.limits.Delayed:
		return wire.DelaysFull
	case p.Shortage != queue.NoShortage && (head.Delay > 0 || p.priorityOf(head) == 0 && p.holderOf(head.Key, p.Now) != nil),
		p.Shortage == queue.OnlyDrains && p.priorityOf(head) > 0:
		return wire.MemoryFull
	case room.isFull():
		return wire.TopicFull
	default:
		return 0
	}
}

func (p *Partition) priorityOf(head wire.Head) wire.Priority {
	if p.Settings.IgnoresPriority || p.version == wire.Version1 {
		return 0
	}
	return head.Priority
}

func (p *Partition) rememberID(id []byte) {
	if len(id) > 0 && p.Settings.DedupWindow > 0 {
		p.ids.put(string(id), p.Next(), p.Now)
	}
}

// store appends a message, which every group then has to settle. [Partition.endBatch] must follow.
func (p *Partition) store(record wire.RawRecord) {
	var length [binary.MaxVarintLen64]byte
	size := binary.PutUvarint(length[:], uint64(len(record))) + len(record)
	m := &Message{Offset: p.Next(), Stamp: p.Now, Record: record, head: record.HeadAt(p.Now), bytesUpTo: p.bytesBefore(p.Next()) + uint64(size)}
	m.StoredAt = p.AppliedAt
	m.fromVersion1 = p.version == wire.Version1
	m.priority = p.priorityOf(m.head)
	p.hasPriorities = p.hasPriorities || m.priority > 0
	p.noteHolder(m)
	p.messages = append(p.messages, m)
	if m.head.Delay > 0 {
		i, _ := slices.BinarySearch(p.delays, m.due())
		p.delays = slices.Insert(p.delays, i, m.due())
	}
	for _, g := range p.Groups {
		g.add(m)
	}
}

// checkAppended requires that the effects tell the store of exactly the messages from an offset on.
func (p *Partition) checkAppended(from wire.Offset, effects []queue.Effect) {
	next := from
	for _, effect := range effects {
		appended, _ := effect.(queue.Appended)
		for offset, record := range appended.All() {
			m := p.Message(next)
			if m == nil || offset != next || appended.Stamp != m.Stamp || !bytes.Equal(record, m.Record) {
				p.failf("it stores %s at offset %d with the stamp %d, which is not what is due at offset %d", quote(record), offset, appended.Stamp, next)
				return
			}
			next++
		}
	}
	if next != p.Next() {
		p.failf("it stores the messages up to offset %d, and should store them up to %d", next, p.Next())
	}
}

func quote(record wire.RawRecord) string { return fmt.Sprintf("%.60q", []byte(record)) }
