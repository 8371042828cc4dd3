package session

import (
	"cmp"
	"encoding/binary"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// No timer decides when a batch leaves. It gathers messages for as long as too many others are in flight.
const (
	maxPartialInFlight = 2 // A batch that is not full leaves only while fewer are in flight.
	maxFullInFlight    = 8 // The same for a full batch.
)

// A partitionWriter numbers the batches for one partition, which stores them in that order and once each.
//
// Invariant: inFlight has consecutive sequence numbers, and begins with a batch that has not ended.
type partitionWriter struct {
	topic  *topicWriter
	number wire.Partition

	queued      []*Outgoing // In no batch yet.
	queuedBytes int
	inFlight    []*batch

	lastSequence wire.Sequence
	everInDoubt  bool // Some try of some batch may have been stored without an answer.
}

type batch struct {
	sequence wire.Sequence
	messages []*Outgoing
	records  wire.Records
	call     *Call
	ended    bool
}

func (p *partitionWriter) hasInFlight() bool { return len(p.inFlight) > 0 }

func (p *partitionWriter) hasHadDoubt() bool { return p.everInDoubt }

// canSend reports whether another batch may leave now.
func (p *partitionWriter) canSend() bool {
	if len(p.queued) == 0 || len(p.inFlight) >= maxFullInFlight {
		return false
	}
	s := p.topic.session
	return len(p.inFlight) < maxPartialInFlight || p.queuedBytes >= min(s.cfg.BatchBytes, s.maxContentBytes())
}

func (p *partitionWriter) sendBatches() {
	s := p.topic.session
	for p.canSend() {
		b := p.takeBatch()
		if len(b.messages) == 0 {
			return
		}
		p.lastSequence++
		b.sequence = p.lastSequence
		p.inFlight = append(p.inFlight, b)
		b.call = s.start(&Call{
			request:  func() api.Request { return p.requestFor(b) },
			mutates:  true,
			isBatch:  true,
			deadline: s.deadlineOf(b.messages[0]),
			done:     func(response api.Response) { p.batchEnded(b, response) },
		})
	}
}

// requestFor builds one try of a batch. Each try has the present floor, so that
// giving up on a batch unblocks those after it, for which the partition would otherwise wait.
func (p *partitionWriter) requestFor(b *batch) api.Request {
	return &api.Batch{
		Topic:     p.topic.name,
		TopicID:   p.topic.id,
		Partition: p.number,
		Publish: wire.Publish{
			Producer: p.topic.producer,
			Sequence: b.sequence,
			Floor:    p.inFlight[0].sequence,
			Count:    len(b.messages),
			Records:  b.records,
		},
	}
}

// takeBatch takes a batch from the front of the queue. It fails the messages whose time ran out
// behind a batch that failed, so the batch may be empty.
func (p *partitionWriter) takeBatch() *batch {
	w := p.topic
	s := w.session
	b := p.newBatch()
	for len(p.queued) > 0 && len(b.records) < s.cfg.BatchBytes && len(b.messages) < api.MaxMessages {
		m := p.queued[0]
		alone := s.goesAlone(m)
		fits := len(b.records)+binary.MaxVarintLen32+len(m.record) <= s.maxContentBytes()
		if len(b.records) > 0 && (alone || !fits) {
			break
		}
		p.queued[0] = nil
		p.queued = p.queued[1:]
		p.queuedBytes -= len(m.record)

		behindFailure := w.lastErr != nil && m.serial <= w.failedAfter
		if behindFailure && s.deadlineOf(m) < s.now {
			m.fail(api.Unavailable.Errorf("the message was not sent, because those before it took too long: %v", w.lastErr))
			continue
		}
		b.messages = append(b.messages, m)
		b.records = b.records.Append(m.record)
		if alone {
			break
		}
	}
	return b
}

// newBatch returns an empty batch with about the capacity that it will need.
func (p *partitionWriter) newBatch() *batch {
	const lengthPrefixBytes = 2
	batchBytes := p.topic.session.cfg.BatchBytes
	meanBytes := 1 + p.queuedBytes/len(p.queued)
	allBytes := p.queuedBytes + lengthPrefixBytes*len(p.queued)
	return &batch{
		messages: make([]*Outgoing, 0, min(len(p.queued), 1+batchBytes/meanBytes)),
		records:  make(wire.Records, 0, min(allBytes, batchBytes+2*len(p.queued[0].record))),
	}
}

// goesAlone reports whether a message may prove too large. A node would then refuse the rest of its batch too.
func (s *Session) goesAlone(m *Outgoing) bool {
	nearPayloadLimit := s.maxPayload > 0 && len(m.record) > api.MaxSafeRecordBytes(s.maxPayload)
	return nearPayloadLimit || len(m.record) >= s.cfg.BatchBytes/2
}

// batchEnded answers the messages of a batch, or has them routed again if their topic is gone.
func (p *partitionWriter) batchEnded(b *batch, response api.Response) {
	w := p.topic
	s := w.session
	b.ended = true
	for len(p.inFlight) > 0 && p.inFlight[0].ended {
		p.inFlight[0] = nil
		p.inFlight = p.inFlight[1:]
	}
	s.unflushed.Add(w)

	stored, err := Expect[*api.Batched](response)
	if b.call.inDoubt || err != nil && err.Name == api.OutcomeUnknown {
		p.everInDoubt = true
	}
	w.lastErr = err
	w.failedAfter = s.lastMessage
	if err == nil {
		w.hasTTL = stored.Expires
		p.confirm(b, stored)
		return
	}
	if err.Name == api.TopicNotFound {
		w.stale = true
		// The name may be another topic's by now. Each message gets one try at that, however late it is.
		if first := b.messages[0]; !first.rerouted || s.deadlineOf(first) > s.now {
			w.reroute(b.messages)
			return
		}
	}
	for _, m := range b.messages {
		m.fail(err)
	}
}

func (w *topicWriter) reroute(messages []*Outgoing) {
	for _, m := range messages {
		m.rerouted = true
	}
	w.lastErr = nil
	w.unrouted = append(w.unrouted, messages...)
}

// confirm gives each message of a batch its own result: stored, a duplicate, or refused.
func (p *partitionWriter) confirm(b *batch, reply *api.Batched) {
	results := wire.Published{First: reply.First, Exceptions: reply.Exceptions}
	for result, stored := range results.RecordResults(len(b.messages)) {
		m := b.messages[result.Position]
		if result.Cause != 0 {
			m.fail(cmp.Or(reply.Refusals[result.Cause], api.Unavailable.Errorf("the node refused the message without a reason; upgrade it")))
			continue
		}
		m.done(api.Published{Topic: p.topic.name, Partition: p.number, Offset: result.Offset, Duplicate: !stored}, nil)
	}
}
