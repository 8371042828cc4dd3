package client

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A Delivery is a stored message. One from [Client.Read] has no group and no attempt, and cannot be settled.
type Delivery struct {
	Topic, Group string
	Partition    Partition
	Offset       Offset
	Attempt      int // From 1.
	Published    time.Time

	Key, ID  string
	Subject  string
	Priority int
	Time     time.Time // As its publisher gave it, or the tick of its schedule. Otherwise it is zero.
	Headers  map[string][]string
	Body     []byte // It shares memory with the others of its fetch, so copy one that is kept for long.

	receipt  api.Receipt
	lastVerb atomic.Uint32 // The last [wire.Verb] that took effect, other than an extension.
}

func newDelivery(topic, group string, m *api.Message) *Delivery {
	d := &Delivery{
		Topic: topic, Group: group, Partition: m.Partition, Offset: m.Offset, Attempt: int(m.Attempt), Published: m.Published,
		Key: m.Key, ID: m.ID, Body: m.Body, receipt: m.Receipt,
		Subject: m.Subject, Priority: int(m.Priority), Time: api.TimeOf(m.Time),
	}
	if len(m.Headers) > 0 {
		d.Headers = api.HeaderMap(m.Headers)
	}
	return d
}

func (c *Client) deliveries(ctx context.Context, group string, request api.Request) ([]*Delivery, error) {
	got, err := do[*api.Messages](ctx, c, request)
	if err != nil {
		return nil, err
	}
	return newDeliveries(request.TopicName(), group, got.Messages), nil
}

func newDeliveries(topic, group string, messages []api.Message) []*Delivery {
	deliveries := make([]*Delivery, len(messages))
	for i := range deliveries {
		deliveries[i] = newDelivery(topic, group, &messages[i])
	}
	return deliveries
}

// FetchOptions say what a [Client.Fetch] wants.
type FetchOptions struct {
	Max      int           // Up to 10,000. Zero means 1.
	Wait     time.Duration // For the first message, or for Min of them. Up to 60 seconds.
	Lease    time.Duration // Zero means the group's.
	Consumer string        // The name that "detq group show" gives the lease.
	// Min, up to Max, is how many messages to wait for. When the wait is over, the fetch returns what it has.
	// Leases count from then. An at-most-once group refuses more than 1.
	Min int
}

// Fetch leases messages, which the caller must settle. It returns as soon as it has
// any, or Min, and with what it has when the wait is over. Those of one key come in order.
func (c *Client) Fetch(ctx context.Context, topic, group string, opts FetchOptions) ([]*Delivery, error) {
	request := &api.Fetch{Topic: topic, Group: group, Wait: api.Duration(opts.Wait), Lease: api.Duration(opts.Lease), Consumer: opts.Consumer}
	if opts.Max != 0 {
		request.Max = &opts.Max
	}
	if opts.Min != 1 { // Every fetch waits for one message, also at a node that does not know the field.
		request.Min = opts.Min
	}
	return c.deliveries(ctx, group, request)
}

// A Position is a place in a partition. The zero Position is its earliest message.
type Position struct{ at api.Position }

// AtOffset returns the position of an offset.
func AtOffset(offset Offset) Position { return Position{api.Position{Offset: offset}} }

// AtTime returns the position of the first message stored at or after a time.
func AtTime(t time.Time) Position { return Position{api.PositionAt(t)} }

// AtEnd returns the position after the latest message.
func AtEnd() Position { return AtOffset(api.End) }

// Read returns up to limit stored messages, with no group and no lease. It may return
// fewer, and returns none at the partition's end. To wait there, use [Client.ReadPage].
func (c *Client) Read(ctx context.Context, topic string, p Partition, from Position, limit int) ([]*Delivery, error) {
	return c.deliveries(ctx, "", &api.Read{Topic: topic, Partition: int(p), From: from.at, Max: &limit})
}

func (d *Delivery) verb() wire.Verb { return wire.Verb(d.lastVerb.Load()) }
