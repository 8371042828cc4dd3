package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// Ack settles messages. That works past the end of a lease, until another consumer
// gets the message. One that is settled already is no error.
//
// Like the other verbs, it takes deliveries of one group, acts on each that it can,
// and joins an [ErrLeaseLost] or [ErrAlreadySettled] for each of the rest.
func (c *Client) Ack(ctx context.Context, deliveries ...*Delivery) error {
	return c.settle(ctx, api.Settle{Verb: wire.Ack}, deliveries)
}

// Nack returns messages for another attempt after the group's backoff, or dead-letters
// those at their last. Later messages of their keys from the same fetch go back too.
func (c *Client) Nack(ctx context.Context, reason string, deliveries ...*Delivery) error {
	return c.settle(ctx, api.Settle{Verb: wire.Nack, Reason: reason}, deliveries)
}

// NackAfter is [Client.Nack] with a delay in place of the group's backoff.
func (c *Client) NackAfter(ctx context.Context, delay time.Duration, reason string, deliveries ...*Delivery) error {
	return c.settle(ctx, api.Settle{Verb: wire.Nack, Reason: reason, Delay: new(api.Duration(max(delay, 0)))}, deliveries)
}

// Extend makes leases end a time from now. Zero means the group's lease.
func (c *Client) Extend(ctx context.Context, lease time.Duration, deliveries ...*Delivery) error {
	return c.settle(ctx, api.Settle{Verb: wire.Extend, Lease: api.Duration(lease)}, deliveries)
}

// Release returns messages at once, at no cost to their attempts.
func (c *Client) Release(ctx context.Context, deliveries ...*Delivery) error {
	return c.ReleaseAfter(ctx, 0, deliveries...)
}

// ReleaseAfter is [Client.Release] for messages that are to come again only after a delay.
// Until then they hold up the later messages of their keys, as they would in a backoff.
func (c *Client) ReleaseAfter(ctx context.Context, delay time.Duration, deliveries ...*Delivery) error {
	// From the back, since releasing one takes the leases of the later ones of its key.
	backward := slices.Clone(deliveries)
	slices.Reverse(backward)
	return c.settle(ctx, api.Settle{Verb: wire.Release, Delay: releaseDelay(delay)}, backward)
}

// releaseDelay returns the delay of a release. No delay is left out, so that any node takes the request.
func releaseDelay(delay time.Duration) *api.Duration {
	if delay <= 0 {
		return nil
	}
	return new(api.Duration(delay))
}

// Reject dead-letters messages at once.
func (c *Client) Reject(ctx context.Context, reason string, deliveries ...*Delivery) error {
	return c.settle(ctx, api.Settle{Verb: wire.Reject, Reason: reason}, deliveries)
}

func (c *Client) settle(ctx context.Context, request api.Settle, deliveries []*Delivery) error {
	if len(deliveries) == 0 {
		return nil
	}
	request.Topic = deliveries[0].Topic
	request.Group = deliveries[0].Group
	request.Reason = api.CleanReason(request.Reason)
	for _, d := range deliveries {
		if d.receipt == "" {
			return notLeased()
		}
		request.Receipts = append(request.Receipts, d.receipt)
	}
	got, err := do[*api.Settled](ctx, c, &request)
	if err != nil {
		return err
	}
	var errs []error
	for i, result := range got.Results[:min(len(got.Results), len(deliveries))] {
		if request.Verb == wire.Ack && result == wire.AlreadySettled.String() {
			result = wire.OK.String()
		}
		errs = append(errs, deliveries[i].noteResult(request.Verb, request.Verb.String(), result))
	}
	return errors.Join(errs...)
}

func notLeased() error {
	return api.BadRequest.Errorf("the message has no lease; settle only what Fetch or Consume has delivered")
}

// noteResult records what a verb has done to the delivery, and returns the error for it, if any.
func (d *Delivery) noteResult(verb wire.Verb, action, result string) error {
	switch result {
	case wire.OK.String():
		if verb != wire.Extend {
			d.lastVerb.Store(uint32(verb))
		}
		return nil
	case wire.AlreadySettled.String():
		return api.AlreadySettled.Errorf("%s offset %d in partition %d: it was settled before, and nothing was changed", action, d.Offset, d.Partition)
	default:
		return api.LeaseLost.Errorf("%s offset %d in partition %d: its lease is lost, and nothing was changed; extend the lease during slow work",
			action, d.Offset, d.Partition)
	}
}

// Forward acks a message and publishes others, to any topics. If it returns nil, each
// will be stored exactly once, soon after and in order. After any error but
// [ErrOutcomeUnknown], none will be. The messages take no ID.
func (c *Client) Forward(ctx context.Context, d *Delivery, messages ...Message) error {
	if d.receipt == "" {
		return notLeased()
	}
	if len(c.hooks.publish) == 0 {
		return c.forward(ctx, d, messages)
	}
	var endings publishEndings
	hooked := make([]Message, len(messages))
	for i := range messages {
		m, begun, err := c.hooks.beginPublish(ctx, messages[i], d)
		endings = append(endings, begun...)
		if err != nil {
			endings.report(Stored{}, err)
			return err
		}
		hooked[i] = *m
	}
	err := c.forward(ctx, d, hooked)
	endings.report(Stored{}, err)
	return err
}

func (c *Client) forward(ctx context.Context, d *Delivery, messages []Message) error {
	request := &api.Forward{Topic: d.Topic, Group: d.Group, Receipt: d.receipt, Publish: make([]api.Outgoing, len(messages))}
	for i := range messages {
		p, err := messages[i].request()
		if err != nil {
			return err
		}
		if err := request.Publish[i].From(&p); err != nil {
			return err
		}
	}
	got, err := do[*api.Forwarded](ctx, c, request)
	if err != nil {
		return err
	}
	return d.noteResult(wire.Ack, "forward", got.Result)
}
