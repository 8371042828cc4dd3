package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// A Handler handles one message. Returning nil acks it. An error or a panic nacks it,
// with its text as the reason; see also [Permanent], [RetryAfter] and [Postpone]. A handler may
// instead settle the message itself, as with [Client.Forward].
//
// Its context has the values of the consumer's. It ends when the lease is known to be lost,
// when the delivery reaches the group's max-lease, and when the consumer has been stopped
// and its grace period is over: see [WithGracePeriod].
type Handler func(ctx context.Context, d *Delivery) error

// A ConsumeOption changes how [Client.Consume] or [Client.ConsumeBatch] works.
type ConsumeOption func(*consumeOptions)

type consumeOptions struct {
	session.ConsumerConfig
	logger *slog.Logger
}

// WithWorkers sets how many handlers run at once. The default is 1.
func WithWorkers(n int) ConsumeOption { return func(o *consumeOptions) { o.Workers = n } }

// WithLease sets how long after this process dies its messages go to another. The default is the group's lease.
func WithLease(d time.Duration) ConsumeOption { return func(o *consumeOptions) { o.Lease = d } }

// WithGracePeriod sets for how long running handlers go on undisturbed once the context of [Client.Consume]
// has ended. Then their own contexts end. The default is 20 seconds; zero or less ends them at once.
func WithGracePeriod(d time.Duration) ConsumeOption {
	return func(o *consumeOptions) { o.Grace = d }
}

// WithName sets the name that "detq group show" gives the leases. The default is the host's and the process id.
func WithName(name string) ConsumeOption { return func(o *consumeOptions) { o.Name = name } }

// WithLogger sets where panics go, and errors that the consumer carries on after. The default is [slog.Default].
func WithLogger(logger *slog.Logger) ConsumeOption {
	return func(o *consumeOptions) { o.logger = logger }
}

// Consume calls handler with a group's messages until ctx ends, and then returns nil.
//
// It fetches only what its workers can start soon, extends leases while handlers run,
// and never runs two messages at once that the group's order keeps apart. It carries
// on through outages, and returns an error only for what cannot pass, such as
// [ErrGroupNotFound], or if its last acks fail.
//
// When ctx ends it fetches no more, and waits for the running handlers. They keep their
// leases and their contexts for a grace period, in which they can finish and settle; after
// it their contexts end. What has not been started, and what fails once ctx has ended, is
// released: other consumers get it at once, and it loses no attempt.
//
// A handler that has not returned a second after the group's max-lease is abandoned. Its result
// is ignored, another worker takes its place, and neither its key nor Consume waits for it.
func (c *Client) Consume(ctx context.Context, topic, group string, handler Handler, opts ...ConsumeOption) error {
	o := c.consumeOptions(topic, group, opts)
	handler = wrapped(handler, c.hooks.handle, func(inner Handler) Handler {
		return func(ctx context.Context, d *Delivery) (err error) {
			defer o.recoverInto(&err, d)
			return inner(ctx, d)
		}
	})
	return c.driver.Consume(ctx, o.ConsumerConfig, func(jobCtx context.Context, job *session.Job) session.Outcome {
		d := newDelivery(topic, group, job.Message)
		err := handler(jobCtx, d)
		return outcomeOf(d.verb(), err, ctx.Err() != nil)
	}, o.logSurvived)
}

func (c *Client) consumeOptions(topic, group string, opts []ConsumeOption) *consumeOptions {
	o := &consumeOptions{
		ConsumerConfig: session.ConsumerConfig{Topic: topic, Group: group, Name: natsconn.ProcessName(), Workers: 1, Grace: session.DefaultGrace},
		logger:         c.driver.Logger(),
	}
	for _, opt := range opts {
		opt(o)
	}
	o.logger = o.logger.With("topic", topic, "group", group)
	return o
}

func (o *consumeOptions) logSurvived(err error) {
	o.logger.Warn("detq: the consumer carries on after an error", "error", err)
}

// recoverInto turns the panic of a handler into its error. It must be deferred. d is the handler's first message.
func (o *consumeOptions) recoverInto(err *error, d *Delivery) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v", cause)
		o.logger.Error("detq: a handler panicked", "partition", d.Partition, "offset", d.Offset, "panic", cause, "stack", string(debug.Stack()))
	}
}

// outcomeOf decides how a message is settled, from what the handler did to it and returned.
func outcomeOf(handlerVerb wire.Verb, err error, stopping bool) session.Outcome {
	advice, advised := errors.AsType[*advisedError](err)
	switch {
	case handlerVerb == wire.Ack || handlerVerb == wire.Reject:
		return session.Outcome{}
	case handlerVerb != 0: // The message has gone back, so the later ones of its key must not run.
		return session.Outcome{Verb: wire.Release}
	case err == nil:
		return session.Outcome{Verb: wire.Ack}
	case advised && advice.verb == wire.Release: // It has no reason, so that releases with one delay share a request.
		return session.Outcome{Verb: wire.Release, Delay: advice.delay}
	case advised:
		return session.Outcome{Verb: advice.verb, Delay: advice.delay, Reason: err.Error()}
	case stopping:
		return session.Outcome{Verb: wire.Release}
	default:
		return session.Outcome{Verb: wire.Nack, Reason: err.Error()}
	}
}

// An advisedError is a handler's error that says how its message is to be settled.
type advisedError struct {
	error
	verb  wire.Verb
	delay *api.Duration
}

func (e *advisedError) Unwrap() error { return e.error }

// Permanent marks a handler's error as one that another attempt would not cure. The
// message becomes a dead letter at once. Nil stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &advisedError{error: err, verb: wire.Reject}
}

// RetryAfter gives a handler's error a delay, in place of the group's backoff. Nil stays nil.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &advisedError{err, wire.Nack, new(api.Duration(min(max(delay, 0), api.MaxDelay)))}
}

// ErrPostponed matches what [Postpone] returns, so that a hook can tell that from a failure.
var ErrPostponed = errors.New("the message is postponed")

// Postpone returns what a handler returns for a message that is not at fault, and cannot be handled yet. The message
// comes again after the delay, at no cost to its attempts. Until then it holds up the later messages of its key.
func Postpone(delay time.Duration) error {
	return &advisedError{ErrPostponed, wire.Release, releaseDelay(min(delay, api.MaxDelay))}
}
