package client

import (
	"context"
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/link"
	"github.com/detq/detq/internal/wire"
)

type (
	// A Partition numbers a partition of a topic, from 0.
	Partition = wire.Partition
	// An Offset is a place in a partition, from 1.
	Offset = wire.Offset
)

// A Message is a message to publish. Only Topic is required.
type Message struct {
	Topic   string
	Key     string // Chooses the partition. Messages with one key are delivered in order.
	ID      string // A repeat within the topic's dedup window is not stored again. The client's own retries need none.
	Headers map[string][]string
	Body    []byte

	Delay     time.Duration // Until it may be delivered.
	TTL       time.Duration // From publishing until it is dropped, if it is still unsettled.
	Partition *Partition    // Overrides the choice by key or id.
}

func (m *Message) partition() *int {
	if m.Partition == nil {
		return nil
	}
	return new(int(*m.Partition))
}

func (m *Message) request() (*api.Publish, error) {
	p := &api.Publish{Topic: m.Topic, Partition: m.partition(), Record: wire.Record{ID: m.ID, Key: m.Key, Delay: m.Delay, TTL: m.TTL, Body: m.Body}}
	if err := p.TakeCheckedHeaders(api.HeaderList(m.Headers)); err != nil {
		return nil, err
	}
	return p, nil
}

// Stored says where a message is, synced on enough replicas.
type Stored struct {
	Partition Partition
	Offset    Offset
	Duplicate bool // Its ID was there before, and this is the first copy's place.
}

// Pending is a message on its way.
type Pending struct {
	link   link.Driver
	done   chan struct{}
	stored Stored
	err    error
}

// Done is closed when the message has its outcome.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Wait returns the outcome. If ctx ends first, the message stays on its way, and the
// error matches both [ErrOutcomeUnknown] and the context's.
func (p *Pending) Wait(ctx context.Context) (Stored, error) {
	p.link.Await(ctx, p.done)
	select {
	case <-p.done:
		return p.stored, p.err
	default:
		return Stored{}, fmt.Errorf("%w (%w)", api.OutcomeUnknown.Errorf("the wait was given up, and the message may yet be stored"), ctx.Err())
	}
}

// Publish stores a message, and waits until that is confirmed. Concurrent calls share batches.
func (c *Client) Publish(ctx context.Context, m Message) (Stored, error) {
	pending, err := c.publish(ctx, &m, true)
	if err != nil {
		return Stored{}, err
	}
	return pending.Wait(ctx)
}

// PublishAsync queues a copy of a message, and waits only for room in the buffer. A
// partition stores a client's messages in the order of the calls, each at most once.
// One that fails does not stop those after it.
func (c *Client) PublishAsync(ctx context.Context, m Message) (*Pending, error) {
	return c.publish(ctx, &m, false)
}

func (c *Client) publish(ctx context.Context, m *Message, heeded bool) (*Pending, error) {
	request, err := m.request()
	if err != nil {
		return nil, err
	}
	p := &Pending{link: c.link, done: make(chan struct{})}
	err = c.link.Publish(ctx, request, heeded, func(got api.Published, err *api.Error) {
		if p.stored = (Stored{got.Partition, got.Offset, got.Duplicate}); err != nil {
			p.err = err
		}
		close(p.done)
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Flush waits until every message published before it has its outcome. It returns
// the first failure of a [Client.PublishAsync] that no Flush has returned yet.
func (c *Client) Flush(ctx context.Context) error { return c.link.Flush(ctx) }
