package queue

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	// producerLifetime is how long a silent producer is remembered. If it were forgotten
	// while a retry can still come, that retry would be stored a second time.
	producerLifetime = time.Hour
	// A closed producer sends no retries, but copies of its batches may still be in the network or at a
	// front end. So its id is kept, and fences those copies, for producerLifetime too. If the closed ids
	// exceed one in closedShare of the limit on producers, the oldest go early, but never before minClosedLifetime.
	closedShare       = 16
	minClosedLifetime = time.Minute
)

// This does not compile unless a producer is remembered for twice as long as the SDK retries.
const _ = uint64(producerLifetime - 2*api.MaxBatchRetry)

// A producer is a front end or an SDK client that publishes numbered batches. Its batches
// are stored in the order of their sequences and once each, however they arrive.
//
// Invariant: Results has the result of every batch from Floor on that has been applied, without gaps.
// So the only batch that can be stored next has the sequence Floor + len(Results).
type producer struct {
	ID   wire.ProducerID
	Seen wire.Stamp // When its last batch was applied.
	// Floor is the oldest batch for which the producer still waits. Earlier ones are never stored.
	Floor wire.Sequence
	// A snapshot may share Results, so the slice is only ever cut at the front and appended to.
	Results []wire.Result
}

func (p *producer) Code(c *wire.Codec) {
	wire.Fixed(c, &p.ID)
	wire.Int(c, &p.Seen)
	wire.Uint(c, &p.Floor)
	wire.List(c, &p.Results, wire.CodeResult)
}

// result returns the result of a batch, or nil if the batch is below the floor or has not been applied.
func (p *producer) result(seq wire.Sequence) wire.Result {
	if seq < p.Floor || seq-p.Floor >= wire.Sequence(len(p.Results)) {
		return nil
	}
	return p.Results[seq-p.Floor]
}

// raiseFloor forgets the results for which the producer no longer waits.
func (p *producer) raiseFloor(floor wire.Sequence) {
	if floor <= p.Floor {
		return
	}
	resolved := min(floor-p.Floor, wire.Sequence(len(p.Results)))
	p.Floor = floor
	p.Results = p.Results[resolved:]
}

// A rank orders producers by when their last batch was applied. Only the order is replicated, not the numbers.
type rank uint64

// producers is the table of producers that may still send a batch.
//
// Invariant: ranks and byRank are inverses, so a producer is in both or in neither. No rank is above last.
type producers struct {
	byRank     btree.Map[rank, producer] // The producer that has been silent for longest comes first.
	ranks      btree.Map[wire.ProducerID, rank]
	last       rank
	exceptions int // Counts those in all results.
}

// exceptions counts the records that the producer's results list as not stored.
func (p *producer) exceptions() (count int) {
	for _, result := range p.Results {
		if published, ok := result.(*wire.Published); ok {
			count += len(published.Exceptions)
		}
	}
	return count
}

func (ps *producers) count() int { return ps.byRank.Len() }

// get returns a producer, or else a new one with that id, which is not in the table.
func (ps *producers) get(id wire.ProducerID) (producer, bool) {
	at, found := ps.ranks.Get(id)
	if !found {
		return producer{ID: id}, false
	}
	return ps.byRank.Get(at)
}

// put adds or replaces a producer, and ranks it as the one that was heard from last.
func (ps *producers) put(p producer) {
	ps.last++
	before, known := ps.ranks.Set(p.ID, ps.last)
	if known {
		ps.deleteRank(before)
	}
	ps.exceptions += p.exceptions()
	ps.byRank.Load(ps.last, p)
}

func (ps *producers) remove(id wire.ProducerID) {
	at, known := ps.ranks.Delete(id)
	if known {
		ps.deleteRank(at)
	}
}

func (ps *producers) deleteRank(at rank) {
	p, _ := ps.byRank.Delete(at)
	ps.exceptions -= p.exceptions()
}

// cloneForEncoding returns a copy that cannot look up ids. It takes no memory until the original changes.
func (ps *producers) cloneForEncoding() *producers { return &producers{byRank: *ps.byRank.Copy()} }

func (ps *producers) Code(c *wire.Codec) {
	list := ps.byRank.Values()
	wire.Structs(c, &list)
	if c.Reading() {
		for _, p := range list {
			ps.put(p)
		}
	}
}

func keyOfProducer(id wire.ProducerID) dedupKey {
	return keyOfRequest(wire.RequestID{Origin: uint64(id)})
}

func (q *Queue) hasClosed(id wire.ProducerID) bool {
	_, found := q.closedProducers.get(keyOfProducer(id), q.now.Add(-producerLifetime))
	return found
}

// RequestOfClose returns the id under which a producer's close is answered. It is never a batch's id, since sequences count from 1.
func RequestOfClose(cmd *wire.CloseProducer) wire.RequestID {
	return wire.RequestID{Origin: uint64(cmd.Producer)}
}

// closeProducer forgets all of a producer but its id. A close is only a hint:
// if there is no room for the id, the producer stays, and expires as a silent one does.
func (q *Queue) closeProducer(cmd *wire.CloseProducer) Answered {
	hasRoom := q.closedProducers.count < q.limits.Producers
	if !q.evictsProducers() && !q.hasClosed(cmd.Producer) && hasRoom {
		q.producers.remove(cmd.Producer)
		q.closedProducers.put(keyOfProducer(cmd.Producer), q.now, nil)
	}
	return Answered{RequestOfClose(cmd), &wire.RedriveProgress{}}
}

func (q *Queue) expireProducers() {
	for range maxExpiriesPerEntry {
		_, p, found := q.producers.byRank.Min()
		if !found || p.Seen.Add(producerLifetime) > q.now {
			break
		}
		q.producers.remove(p.ID)
	}
	q.closedProducers.expire(q.now.Add(-producerLifetime))
	q.closedProducers.expireDownTo(q.limits.Producers/closedShare, q.now.Add(-minClosedLifetime))
}

// producersDeadline returns when one of the two tables of producers becomes empty, so that an idle partition gives that memory back.
func (q *Queue) producersDeadline() wire.Stamp {
	_, p, found := q.producers.byRank.Max()
	if !found || q.evictsProducers() {
		return q.closedProducers.deadline(producerLifetime)
	}
	return min(p.Seen.Add(producerLifetime), q.closedProducers.deadline(producerLifetime))
}
