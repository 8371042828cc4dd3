package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// BatchOptions say how [Client.ConsumeBatch] gathers messages.
type BatchOptions struct {
	Max int // The most messages in a batch, from 1 to 10,000. Large messages make batches smaller.
	// Min is how many messages to wait for. Zero means Max. With 1, a batch is whatever is
	// ready, and Wait is not used. An at-most-once group allows only 1.
	Min int
	// Wait is how long to wait for Min messages before taking fewer, from 10 ms to 60 seconds. Zero means 1 second.
	Wait time.Duration
}

// A BatchHandler handles a batch of messages. Returning nil acks all but those given to [Batch.Fail].
// An error or a panic counts for each of the others, as it would from a [Handler].
//
// Its context ends as that of a Handler does, if that happens to any of its messages.
type BatchHandler func(ctx context.Context, b *Batch) error

// A Batch is the messages of one call of a [BatchHandler]. Its methods are safe for concurrent use.
//
// Order by key holds within it. Once a message has failed, the later ones of its key are held back, or those of its
// partition if the group orders partitions. They are not acked, lose no attempt, and come again after the one that failed.
// So what a handler has already done with them is done again. [Batch.All] leaves them out.
type Batch struct {
	// Deliveries has at least one message. Those of one key are in order. A handler may reorder the slice.
	Deliveries []*Delivery

	members []batchMember // In the order of the fetch.

	mu      sync.Mutex        // Guards the errors and keys of the members, and what follows.
	indexOf map[*Delivery]int // Into members. It is made when first needed.
}

type batchMember struct {
	delivery *Delivery
	err      error
	key      *batchKey // Nil if the message is ordered with no other.
}

// A batchKey is shared by the messages of a batch that are ordered among each other.
type batchKey struct {
	firstFailed int // The index of the earliest that has failed, or else the size of the batch.
}

// ErrHeldBack is what [Batch.Err] gives for a message that comes after a failed one of its key.
var ErrHeldBack = errors.New("an earlier message of its key has failed")

// NewBatch returns a batch for testing a [BatchHandler], as a group with order by key would deliver it.
// Afterwards, [Batch.Err] tells what the handler has made of each message.
func NewBatch(deliveries ...*Delivery) *Batch {
	type partitionKey struct {
		partition Partition
		key       string
	}
	return newBatch(deliveries, func(i int) (partitionKey, bool) {
		return partitionKey{deliveries[i].Partition, deliveries[i].Key}, deliveries[i].Key != ""
	})
}

// newBatch returns a batch in which the messages with equal keys are ordered. keyOf reports false for a message that has none.
func newBatch[K comparable](deliveries []*Delivery, keyOf func(index int) (K, bool)) *Batch {
	b := &Batch{Deliveries: deliveries, members: make([]batchMember, len(deliveries))}
	keys := map[K]*batchKey{}
	for i, d := range deliveries {
		b.members[i].delivery = d
		key, ordered := keyOf(i)
		if !ordered {
			continue
		}
		if keys[key] == nil {
			keys[key] = &batchKey{firstFailed: len(deliveries)}
		}
		b.members[i].key = keys[key]
	}
	return b
}

// Fail says that one message has failed. The error means what it would from a [Handler], so it may come from
// [Permanent], [RetryAfter] or [Postpone]. Nil does nothing, and only a message's first failure counts.
// Fail panics if the message is not of this batch.
func (b *Batch) Fail(d *Delivery, err error) {
	if err == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	i := b.index(d)
	if b.members[i].err == nil {
		b.members[i].err = err
	}
	b.holdBackAfter(i)
}

// Err returns [ErrHeldBack] for a message that is held back, else the error given to [Batch.Fail], or nil.
// It panics if the message is not of this batch.
func (b *Batch) Err(d *Delivery) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.errAt(b.index(d))
}

func (b *Batch) errAt(i int) error {
	if key := b.members[i].key; key != nil && key.firstFailed < i {
		return ErrHeldBack
	}
	return b.members[i].err
}

// All yields the messages in order, but not those that have failed or are held back by the time of their turn.
func (b *Batch) All() iter.Seq[*Delivery] {
	return func(yield func(*Delivery) bool) {
		for i := range b.members {
			d := b.members[i].delivery
			b.mu.Lock()
			skipped := b.errAt(i) != nil
			b.mu.Unlock()
			if !skipped && !yield(d) {
				return
			}
			if verb := d.verb(); verb == wire.Nack || verb == wire.Release { // The handler has sent it back itself.
				b.mu.Lock()
				b.holdBackAfter(i)
				b.mu.Unlock()
			}
		}
	}
}

func (b *Batch) index(d *Delivery) int {
	if b.indexOf == nil {
		b.indexOf = make(map[*Delivery]int, len(b.members))
		for i := range b.members {
			b.indexOf[b.members[i].delivery] = i
		}
	}
	i, found := b.indexOf[d]
	if !found {
		panic(fmt.Sprintf("detq: offset %d in partition %d is not of this batch; pass one of its Deliveries, not a copy", d.Offset, d.Partition))
	}
	return i
}

func (b *Batch) holdBackAfter(i int) {
	if key := b.members[i].key; key != nil {
		key.firstFailed = min(key.firstFailed, i)
	}
}

// ownOutcome returns how a message is settled, or nil if that depends on the handler's result.
func (b *Batch) ownOutcome(i int, stopping bool) *session.Outcome {
	b.mu.Lock()
	defer b.mu.Unlock()
	verb := b.members[i].delivery.verb()
	err := b.errAt(i)
	switch {
	case verb == 0 && err == nil:
		return nil
	case verb == 0 && errors.Is(err, ErrHeldBack):
		// The session would not know to release it if the handler has both acked and failed the earlier message.
		return &session.Outcome{Verb: wire.Release}
	default:
		return new(outcomeOf(verb, err, stopping))
	}
}

// ConsumeBatch is [Client.Consume] for a handler that takes many messages at once, such as one that inserts rows.
// Each worker handles one batch at a time, and no two of them have the same key at once.
func (c *Client) ConsumeBatch(ctx context.Context, topic, group string, size BatchOptions, handler BatchHandler, opts ...ConsumeOption) error {
	o := c.consumeOptions(topic, group, opts)
	o.Batch = &session.BatchConfig{Max: size.Max, Min: cmp.Or(size.Min, size.Max), Wait: cmp.Or(size.Wait, session.DefaultBatchWait)}
	handler = wrapped(handler, c.hooks.handleBatch, func(inner BatchHandler) BatchHandler {
		return func(ctx context.Context, b *Batch) (err error) {
			defer o.recoverInto(&err, b.members[0].delivery)
			return inner(ctx, b)
		}
	})
	return c.driver.Consume(ctx, o.ConsumerConfig, func(jobCtx context.Context, first *session.Job) session.Outcome {
		jobs := first.Batch
		deliveries := make([]*Delivery, len(jobs))
		for i, job := range jobs {
			deliveries[i] = newDelivery(topic, group, job.Message)
		}
		b := newBatch(deliveries, func(i int) (session.OrderedSet, bool) { return jobs[i].OrderedSet() })
		err := handler(jobCtx, b)
		stopping := ctx.Err() != nil
		for i, job := range jobs {
			job.Outcome = b.ownOutcome(i, stopping)
		}
		return outcomeOf(0, err, stopping)
	}, o.logSurvived)
}
