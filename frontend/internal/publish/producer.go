package publish

import (
	"time"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// maxInFlight is how many batches a producer may have on their way at once.
	maxInFlight = 8
	// batchSpan bounds the time between a batch's first and last request. They all
	// share the first one's deadline, so a late one would otherwise get too little time.
	batchSpan = 250 * time.Millisecond
)

// A producer numbers the batches that this front end sends to one partition, so
// that its retries neither duplicate nor reorder what clients have published.
//
// Batches get their numbers as they leave, without gaps. Each copy of a batch names the floor: the oldest batch for
// which the producer still waits. The partition never stores an earlier one after that, so a batch that has
// been given up cannot appear behind its successors.
type producer struct {
	publisher *Publisher
	writer    *topicWriter
	partition wire.Partition

	queued       []*batch // Not yet numbered. Only the last is still open. Admission bounds their size.
	inFlight     []*batch // By number, from the floor on. Some after the first may be over.
	lastSequence wire.Sequence

	// The size of the last batch, which the next one is likely to match.
	usualCount, usualBytes int
}

// A batch has one record for each of its requests, and at least one.
type batch struct {
	requests []pendingPublish
	records  wire.Records
	aliases  []string // Up to the last record that has one.
	sequence wire.Sequence
	over     bool // It has been answered or given up.
}

func (b *batch) deadline() monotonic.Instant { return b.requests[0].Deadline }

// takes reports whether a message may join the batch. A bundle is never split,
// or a client that retried the first part would have it stored after the second.
func (b *batch) takes(r pendingPublish, fullBytes int) bool {
	if r.bundle != nil && r.bundle == b.requests[len(b.requests)-1].bundle {
		return true
	}
	return len(b.records) < fullBytes && r.Deadline.Sub(b.deadline()) <= batchSpan
}

func (p *producer) add(r pendingPublish, record wire.RawRecord, alias string) {
	n := len(p.queued)
	if n == 0 || !p.queued[n-1].takes(r, p.publisher.batchBytes) {
		next := &batch{requests: make([]pendingPublish, 0, p.usualCount), records: make(wire.Records, 0, p.usualBytes)}
		p.queued = append(p.queued, next)
	}
	b := p.queued[len(p.queued)-1]
	if alias != "" {
		b.aliases = append(b.aliases, make([]string, len(b.requests)-len(b.aliases))...)
		b.aliases = append(b.aliases, alias)
	}
	b.requests = append(b.requests, r)
	b.records = b.records.Append(record)
	if p.maySend() {
		p.publisher.unsent.Add(p)
	}
}

func (p *producer) dequeue() *batch {
	b := p.queued[0]
	p.queued[0] = nil
	p.queued = p.queued[1:]
	p.usualCount = len(b.requests)
	p.usualBytes = min(len(b.records)+len(b.records)/16, 2*p.publisher.batchBytes)
	return b
}

// maySend reports whether the oldest queued batch may leave. A batch that is still open leaves only if none is in flight,
// or one that is no larger. Otherwise it goes on gathering: each batch costs a round of frames and syncs,
// and clients that wait for their replies would split into ever smaller batches.
func (p *producer) maySend() bool {
	switch {
	case len(p.queued) == 0:
		return false
	case len(p.queued) > 1:
		return len(p.inFlight) < maxInFlight
	case len(p.inFlight) == 1:
		return len(p.queued[0].requests) >= len(p.inFlight[0].requests)
	default:
		return len(p.inFlight) == 0
	}
}

func (p *producer) send() {
	pb := p.publisher
	for p.maySend() {
		b := p.dequeue()
		if pb.env.Now >= b.deadline() {
			p.fail(b, pb.router.Unavailable(p.writer.topic, p.partition))
			continue
		}
		p.lastSequence++
		b.sequence = p.lastSequence
		p.inFlight = append(p.inFlight, b)
		pb.window.start(&router.Call{
			Topic: p.writer.topic, Partition: p.partition, Changes: true, Deadline: b.deadline(),
			NewOp: func() wire.Op { return p.opFor(b) },
			Done:  func(result wire.Result, err *api.Error) { p.answered(b, result, err) },
		}, len(b.records))
	}
}

// opFor returns one copy of a batch. Each copy has the floor of its moment:
// the partition waits for the batches from the floor on, so giving up on one must unblock those after it.
func (p *producer) opFor(b *batch) *wire.Publish {
	return &wire.Publish{
		Producer: p.publisher.id, Sequence: b.sequence, Floor: p.inFlight[0].sequence,
		Count: len(b.requests), Records: b.records, Aliases: b.aliases,
	}
}

func (p *producer) answered(b *batch, result wire.Result, err *api.Error) {
	pb := p.publisher
	b.over = true
	for len(p.inFlight) > 0 && p.inFlight[0].over {
		p.inFlight[0] = nil
		p.inFlight = p.inFlight[1:]
	}
	pb.unsent.Add(p)

	published, err := router.Expect[*wire.Published](result, err)
	if err != nil {
		p.fail(b, err)
		return
	}
	topic := p.writer.topic
	refusals := pb.countResults(topic, p.partition, published, len(b.requests))
	responses := make([]api.Published, len(b.requests)) // One allocation serves the whole batch.
	for record, stored := range published.RecordResults(len(b.requests)) {
		r := &b.requests[record.Position]
		if record.Cause != 0 {
			r.Finish(refusals[record.Cause])
			continue
		}
		response := &responses[record.Position]
		*response = api.Published{Topic: topic.Name, Partition: p.partition, Offset: record.Offset, Duplicate: !stored, ByAlias: record.ByAlias}
		pb.noteLatency(r.Request, 1)
		r.Finish(response)
	}
}

func (p *producer) fail(b *batch, err *api.Error) {
	for _, r := range b.requests {
		r.Finish(err)
	}
}
