// Package client is detq's Go SDK.
//
// A [Client] tries every request again through failovers and reconnects, in ways that
// neither duplicate nor reorder. A call ends in one of three ways: done; refused, with
// nothing changed; or [ErrOutcomeUnknown]. Start at [Connect], then [Client.Publish]
// and [Client.Consume].
package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

// A Client is safe for concurrent use. One is enough for a process.
type Client struct {
	driver  natsconn.Driver
	ownConn *nats.Conn // Nil if the connection is the caller's.
	hooks   *hookLists // A pointer, since programs may rely on a Client being comparable.
}

// An Option changes how a [Client] works.
type Option func(*options)

type options struct {
	natsconn.Config
	nats  []nats.Option
	hooks hookLists
}

// WithPrefix sets the first word of the subjects, for nodes that run with --prefix.
func WithPrefix(prefix string) Option { return func(o *options) { o.Prefix = prefix } }

// WithRetryFor sets for how long a request is tried again. The default is 30 seconds.
// The last try may take 6 seconds more, and time in which a slow connection carries bytes does not count.
// A publish that may have been stored is tried for 30 minutes at most: later, it could be stored twice.
func WithRetryFor(d time.Duration) Option {
	return func(o *options) { o.Timeout = min(d, api.MaxDelay) }
}

// WithBufferBytes sets how much may be published and not yet confirmed. Past it,
// publishing waits. The default is 32 MiB.
func WithBufferBytes(n int) Option { return func(o *options) { o.BufferBytes = n } }

// WithNATS passes options, such as credentials, to the connection that [Connect] makes.
func WithNATS(opts ...nats.Option) Option {
	return func(o *options) { o.nats = append(o.nats, opts...) }
}

func applyOptions(opts []Option) options {
	o := options{Config: natsconn.Config{Prefix: "detq", Timeout: 30 * time.Second, BufferBytes: 32 << 20}}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// Connect connects to a node, or to one of several with commas between. It learns of the others from it.
func Connect(url string, opts ...Option) (*Client, error) {
	conn, err := natsconn.Dial(url, applyOptions(opts).nats...)
	if err != nil {
		return nil, err
	}
	c, err := New(conn, opts...)
	if err != nil {
		conn.Close()
		return nil, err
	}
	c.ownConn = conn
	return c, nil
}

// New returns a client on an existing connection, which it leaves open. That should
// reconnect without limit (nats.MaxReconnects(-1)), for the client ends with it.
func New(conn *nats.Conn, opts ...Option) (*Client, error) {
	o := applyOptions(opts)
	driver, err := natsconn.Drive(conn, o.Config)
	if err != nil {
		return nil, err
	}
	return &Client{driver: driver, hooks: &o.hooks}, nil
}

// Close waits for what has been published, as [Client.Flush] does, and then ends the
// client. Let [Client.Consume] return first, or its messages wait for their leases to end.
func (c *Client) Close() error {
	err := c.Flush(context.Background())
	c.driver.Close()
	if c.ownConn != nil {
		c.ownConn.Close()
	}
	return err
}

func do[T api.Response](ctx context.Context, c *Client, request api.Request) (T, error) {
	return natsconn.Do[T](ctx, c.driver, request, c.driver.Timeout())
}
