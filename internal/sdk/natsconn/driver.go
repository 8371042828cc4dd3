package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/session"
)

// A Driver runs a session for the SDK, and does all of its waiting. A [Conn] is one,
// and describes the methods. The simulator has another, on which users' own code runs.
type Driver interface {
	MayBegin(ctx context.Context) error
	Call(ctx context.Context, request api.Request, timeout time.Duration) (response api.Response, interrupted bool)
	Publish(ctx context.Context, m *session.Outgoing, awaited bool, done func(api.Published, *api.Error)) error
	PublishUnlocked(ctx context.Context, m *session.Outgoing, awaited bool, done func(api.Published, *api.Error)) error
	Await(ctx context.Context, done <-chan struct{})
	Flush(ctx context.Context) error
	Consume(ctx context.Context, cfg session.ConsumerConfig, handle Handler, onError func(error)) error
	Now() monotonic.Instant
	Sleep(ctx context.Context, d time.Duration)
	Timeout() time.Duration
	Logger() *slog.Logger
	Close()
}

// SimulatedConn returns a connection that leads nowhere, for which [Drive] calls open. That
// lets the simulator make a client without the SDK exporting a way to.
func SimulatedConn(open func(Config) Driver) *nats.Conn {
	return &nats.Conn{Opts: nats.Options{CustomDialer: standIn(open)}}
}

type standIn func(Config) Driver

func (standIn) Dial(string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }

// Drive returns a connection's driver.
func Drive(conn *nats.Conn, cfg Config) (Driver, error) {
	if open, simulated := conn.Opts.CustomDialer.(standIn); simulated {
		return open(cfg), nil
	}
	return Open(conn, cfg)
}

// Do makes a request other than a publish, and retries it until the timeout has passed.
// A fetch that ctx ends may yet return messages, so that none is leased to nobody.
func Do[T api.Response](ctx context.Context, d Driver, request api.Request, timeout time.Duration) (response T, err error) {
	if err := checkNames(request); err != nil {
		return response, err
	}
	if err := d.MayBegin(ctx); err != nil {
		return response, err
	}
	untyped, interrupted := d.Call(ctx, request, timeout)
	response, failure := session.Expect[T](untyped)
	switch got, _ := untyped.(*api.Messages); {
	case failure != nil && interrupted:
		return response, fmt.Errorf("%w (%w)", failure, ctx.Err())
	case failure != nil:
		return response, failure
	case interrupted && got != nil && len(got.Messages) == 0:
		return response, ctx.Err()
	default:
		return response, nil
	}
}

// Interrupt ends a call whose caller no longer waits.
func Interrupt(call *session.Call, request api.Request) {
	if _, fetch := request.(*api.Fetch); fetch {
		call.Cancel()
	} else {
		call.Abandon(api.Unavailable.Errorf("the wait for its reply was given up"))
	}
}

// CheckConsumer says what is wrong with a consumer's settings.
func CheckConsumer(cfg session.ConsumerConfig) error {
	if cfg.Workers < 1 || cfg.Workers > maxWorkers {
		return api.BadRequest.Errorf("there are %d workers; give 1 to %d", cfg.Workers, maxWorkers)
	}
	if err := checkNames(&api.Fetch{Topic: cfg.Topic, Group: cfg.Group}); err != nil {
		return err
	}
	if cfg.Batch != nil {
		return checkBatch(cfg.Batch)
	}
	return nil
}

func checkBatch(b *session.BatchConfig) error {
	switch {
	case b.Max < 1 || b.Max > api.MaxMessages:
		return api.BadRequest.Errorf("a batch is to have up to %d messages; give 1 to %d", b.Max, api.MaxMessages)
	case b.Min < 1 || b.Min > b.Max:
		return api.BadRequest.Errorf("a batch of up to %d messages is to wait for %d; give a minimum of 1 to %d", b.Max, b.Min, b.Max)
	case b.Wait < session.MinBatchWait || b.Wait > api.MaxWait:
		return api.BadRequest.Errorf("a batch is to wait %s for its messages; give %s to %s, or a minimum of 1 message for no wait",
			api.Duration(b.Wait), api.Duration(session.MinBatchWait), api.Duration(api.MaxWait))
	default:
		return nil
	}
}

// checkNames checks what goes into a subject, where a bad name would mean something else, and what a node would refuse unread.
func checkNames(request api.Request) *api.Error {
	group := "-" // A valid name, for the requests that have no group.
	switch r := request.(type) {
	case *api.Admin, *api.BackupRequest:
		return nil
	case *api.Fetch:
		group = r.Group
	case *api.Settle:
		group = r.Group
		if len(r.Receipts) > api.MaxMessages {
			return api.BadRequest.Errorf("there are %d receipts; send 1 to %d", len(r.Receipts), api.MaxMessages)
		}
	case *api.Forward:
		group = r.Group
	}
	return cmp.Or(api.CheckTopicName(request.TopicName()), api.CheckName("group", group))
}
