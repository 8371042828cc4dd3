package client

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/sdk/session"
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
	Subject string // What a group's filter matches, such as "orders.refunded".
	Headers map[string][]string
	Body    []byte

	Delay     time.Duration // Until it may be delivered.
	At        time.Time     // When it may be delivered, in place of a Delay.
	Priority  int           // From 0 to 9. Higher goes first.
	Time      time.Time     // When what it tells of has happened. It is only passed on.
	TTL       time.Duration // From publishing until it is dropped, if it is still unsettled.
	Partition *Partition    // Overrides the choice by key or id.
}

func (m *Message) partition() *int {
	if m.Partition == nil {
		return nil
	}
	return new(int(*m.Partition))
}

func (m *Message) request() (api.Publish, *api.Error) {
	p := api.Publish{Topic: m.Topic, Partition: m.partition(), Record: wire.Record{ID: m.ID, Key: m.Key, Delay: m.Delay, TTL: m.TTL, Body: m.Body}}
	p.Extension = wire.Extension{Subject: m.Subject, At: api.StampOf(m.At), Time: api.StampOf(m.Time)}
	err := p.SetPriority(m.Priority)
	if err != nil || len(m.Headers) == 0 {
		return p, err
	}
	withHeaders := new(p) // Headers make the request escape to the heap. The copy spares messages without them that cost.
	err = withHeaders.TakeCheckedHeaders(api.HeaderList(m.Headers))
	return *withHeaders, err
}

func (m *Message) prepare() (*session.Outgoing, error) {
	request, refusal := m.request()
	if refusal != nil {
		return nil, refusal
	}
	prepared, refusal := session.Prepare(&request)
	if refusal != nil {
		return nil, refusal
	}
	return prepared, nil
}

// Stored says where a message is, synced on enough replicas.
type Stored struct {
	Partition Partition
	Offset    Offset
	Duplicate bool // Its ID was there before, and this is the first copy's place.
}

func storedAt(got api.Published) Stored { return Stored{got.Partition, got.Offset, got.Duplicate} }

// Pending is a message on its way.
type Pending struct {
	driver natsconn.Driver
	done   atomic.Pointer[chan struct{}] // Made only if someone asks before the outcome, since most messages are only flushed.
	stored Stored
	err    *api.Error
}

// ended stands in for the channel of every message that has its outcome.
var ended = func() *chan struct{} {
	c := make(chan struct{})
	close(c)
	return &c
}()

// Done is closed when the message has its outcome.
func (p *Pending) Done() <-chan struct{} {
	if p.done.Load() == nil {
		p.done.CompareAndSwap(nil, new(make(chan struct{})))
	}
	return *p.done.Load()
}

func (p *Pending) end(got api.Published, err *api.Error) {
	p.stored = storedAt(got)
	p.err = err
	if awaited := p.done.Swap(ended); awaited != nil {
		close(*awaited)
	}
}

// Wait returns the outcome. If ctx ends first, the message stays on its way, and the
// error matches both [ErrOutcomeUnknown] and the context's.
func (p *Pending) Wait(ctx context.Context) (Stored, error) {
	p.driver.Await(ctx, p.Done())
	switch {
	case p.done.Load() != ended:
		return Stored{}, fmt.Errorf("%w (%w)", api.OutcomeUnknown.Errorf("the wait was given up, and the message may yet be stored"), ctx.Err())
	case p.err != nil:
		return Stored{}, p.err
	default:
		return p.stored, nil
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

func (c *Client) publish(ctx context.Context, m *Message, awaited bool) (*Pending, error) {
	if len(c.hooks.publish) > 0 {
		return c.publishWithHooks(ctx, m, awaited)
	}
	prepared, err := m.prepare()
	if err != nil {
		return nil, err
	}
	p := &Pending{driver: c.driver}
	if err := c.driver.Publish(ctx, prepared, awaited, p.end); err != nil {
		return nil, err
	}
	return p, nil
}

func (c *Client) publishWithHooks(ctx context.Context, original *Message, awaited bool) (_ *Pending, err error) {
	m, endings, err := c.hooks.beginPublish(ctx, *original, nil)
	defer func() {
		if err != nil { // The driver has not taken the message, so it will report no outcome.
			endings.report(Stored{}, err)
		}
	}()
	if err != nil {
		return nil, err
	}
	prepared, err := m.prepare()
	if err != nil {
		return nil, err
	}
	p := &Pending{driver: c.driver}
	err = c.driver.PublishUnlocked(ctx, prepared, awaited, func(got api.Published, failure *api.Error) {
		if failure != nil {
			endings.report(Stored{}, failure)
		} else {
			endings.report(storedAt(got), nil)
		}
		p.end(got, failure)
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Flush waits until every message published before it has its outcome. It returns
// the first failure of a [Client.PublishAsync] that no Flush has returned yet.
func (c *Client) Flush(ctx context.Context) error { return c.driver.Flush(ctx) }
