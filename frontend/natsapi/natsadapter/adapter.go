// Package natsadapter connects a NATS edge to a real NATS server.
//
// It owns the connection, the subscriptions and the goroutines that take requests and send replies, and leaves the protocol
// to package natsapi. It never makes the node wait for a client. Start at [New].
package natsadapter

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mailbox"
	"github.com/detq/detq/internal/wire"
)

const (
	// Requests pass a [stream] on their way to the backlog, and wait there only while a step of the node runs.
	// Past these bounds the stream drops them, and they get no reply.
	maxPassingRequests = 1 << 18
	passingPerWaiting  = 2 // Its bytes, as a multiple of [Config.WaitingBytes].
	// Past this bound replies without messages are dropped, so that a slow server cannot hold up the node.
	maxWaitingReplyBytes = 64 << 20

	closeTimeout = time.Second
	// heldInterval is how often a stop looks whether the edge still holds publishes.
	heldInterval = 5 * time.Millisecond
)

// Config describes an [Adapter].
type Config struct {
	ID     machine.EdgeID
	Host   edge.Host
	Prefix string
	User   access.User // Whoever can reach the connection acts as this user.

	// Connect opens a connection, at the start and for each [Adapter.Reconnect]. It must apply the options after its own.
	Connect func(...nats.Option) (*nats.Conn, error)

	// QueueGroup, if it is set, shares the requests among all nodes that subscribe with the same one.
	// NATS then spreads even one client's requests over those nodes, stopped ones included, which loses
	// their order. So only nodes that share an external server use one.
	QueueGroup string

	// WaitingBytes bounds the requests that wait while the node is busy. Past it, further ones are refused.
	WaitingBytes int
	Room         *natsapi.Room // Adapters share it.
	// SetSlowed is that of a [natsapi.Conn]. It is nil for an external server.
	SetSlowed func(subject string, slowed bool)

	// Replies counts the adapter's replies. Adapters may share it.
	Replies *ReplyBytes

	// HasSubscriber reports whether a client subscribes to a subject. It is nil for an
	// external server, which does not tell. Every client then counts as still waiting.
	HasSubscriber func(subject string) bool
}

// ReplyBytes counts the bytes of the replies that wait to be sent, and of all that have been.
type ReplyBytes struct{ Waiting, Sent atomic.Int64 }

// An Adapter runs a [natsapi.Edge] over a NATS connection.
//
// Subscribe, Capture, Denied and Reconnect must be called one at a time, and not after StopIntake or Close.
// The other methods are safe for concurrent use.
type Adapter struct {
	cfg          Config
	core         *natsapi.Edge
	conn         atomic.Pointer[connection]
	subscription natsapi.Subscription // What to subscribe to again after a reconnect.
	captures     *natsapi.Captures    // The same for the subjects that topics capture.
	captureGroup string               // The queue group of those subscriptions.
	denied       []string             // See [Adapter.Denied].
	stream       *stream

	replies        *mailbox.Mailbox[machine.Reply]
	repliesDropped atomic.Uint64 // Those that the mailbox had no room for.
	senderDone     chan struct{}
}

// A connection is a NATS connection with its subscriptions.
type connection struct {
	*nats.Conn
	sub atomic.Pointer[nats.Subscription] // Nil while the connection takes no requests.

	capturing sync.Mutex                    // Guards the field below.
	captured  map[string]*nats.Subscription // By pattern.

	// down is kept here because asking the client library would block for as long as it is dialling.
	down atomic.Bool
}

// New connects to NATS. The adapter takes no requests until [Adapter.Subscribe] is called.
func New(cfg Config) (*Adapter, error) {
	a := &Adapter{
		cfg: cfg, captures: &natsapi.Captures{}, captureGroup: captureGroupOf(cfg),
		stream:  newStream(cfg.Host, passingPerWaiting*cfg.WaitingBytes),
		replies: mailbox.New[machine.Reply](maxWaitingReplyBytes), senderDone: make(chan struct{}),
	}
	conn, err := a.connect()
	if err != nil {
		return nil, err
	}
	a.conn.Store(conn)
	a.core = natsapi.New(natsapi.Config{
		ID: cfg.ID, Host: cfg.Host, Conn: edgeConn{a}, Prefix: cfg.Prefix, Room: cfg.Room, User: cfg.User, QueueReply: a.Reply,
		Shared: cfg.QueueGroup != "",
	})
	go a.stream.feed(a.core.NewBacklog(cfg.WaitingBytes))
	go func() {
		defer close(a.senderDone)
		a.replies.Drain(a.send)
	}()
	return a, nil
}

func (a *Adapter) connect() (*connection, error) {
	opened, err := a.cfg.Connect(a.stream.attach)
	if err != nil {
		return nil, err
	}
	conn := &connection{Conn: opened, captured: map[string]*nats.Subscription{}}
	conn.SetDisconnectErrHandler(func(*nats.Conn, error) { conn.down.Store(true) })
	conn.SetReconnectHandler(func(*nats.Conn) { conn.down.Store(false) })
	return conn, nil
}

// URL returns the URL of the server that the adapter is connected to, without any password.
func (a *Adapter) URL() string { return a.conn.Load().ConnectedUrlRedacted() }

// Subscribe changes which requests the adapter takes. Those that have already arrived are still served.
// It captures subjects only with [natsapi.AllRequests].
func (a *Adapter) Subscribe(wanted natsapi.Subscription) error {
	a.subscription = wanted
	requestsErr := a.subscribeToRequests()
	capturesErr := a.subscribeToCaptures()
	return errors.Join(requestsErr, capturesErr)
}

func (a *Adapter) subscribeToRequests() (err error) {
	conn := a.conn.Load()
	subject := a.subscription.Subject(a.cfg.Prefix)
	errorBefore := conn.LastError()
	var sub *nats.Subscription
	switch a.subscription {
	case natsapi.NoRequests:
		conn.unsubscribe()
		return nil
	case natsapi.OnlyInit:
		sub, err = conn.QueueSubscribe(subject, a.cfg.QueueGroup, a.receiveInit)
	case natsapi.OnlyCluster, natsapi.AllRequests:
		sub, err = conn.ChanQueueSubscribe(subject, a.cfg.QueueGroup, a.stream.parsed)
	}
	if err != nil {
		return err
	}
	conn.unsubscribe() // The old subscription ends after the new one has begun, so no request finds nobody there.
	conn.sub.Store(sub)
	if a.subscription == natsapi.OnlyInit {
		err = sub.SetPendingLimits(maxPassingRequests, passingPerWaiting*a.cfg.WaitingBytes)
	}
	err = errors.Join(err, conn.Flush())
	if violation := conn.refusedSubscription(errorBefore); violation != nil {
		return fmt.Errorf("%w; let the NATS user subscribe to %s.>", violation, a.cfg.Prefix)
	}
	return err
}

func (c *connection) unsubscribe() {
	sub := c.sub.Swap(nil)
	if sub != nil {
		_ = sub.Drain() // Drain fails only if the connection is closed.
	}
}

// violationSince returns the permission violation that the server has reported since the connection's last error
// was the given one, if any. The server reports it in a message of its own, which has arrived by the end of a flush.
func (c *connection) violationSince(errorBefore error) error {
	if err := c.LastError(); errors.Is(err, nats.ErrPermissionViolation) && !errors.Is(err, errorBefore) {
		return err
	}
	return nil
}

// refusedSubscription is [connection.violationSince] for subscriptions alone.
func (c *connection) refusedSubscription(errorBefore error) error {
	if violation := c.violationSince(errorBefore); violation != nil && strings.Contains(violation.Error(), "Subscription") {
		return violation
	}
	return nil
}

func (a *Adapter) receiveInit(m *nats.Msg) { a.core.ReceiveInit(messageOf(m), a.FindCluster) }

func messageOf(m *nats.Msg) natsapi.Message {
	headers := 0
	for _, values := range m.Header {
		headers += len(values)
	}
	return natsapi.Message{
		Subject: m.Subject, Reply: m.Reply, Header: m.Header, HeaderCount: headers, Data: m.Data,
		HeaderBytes: m.Size() - len(m.Subject) - len(m.Reply) - len(m.Data),
	}
}

// Reply implements [edge.Edge]. It only queues the reply, which another goroutine encodes and publishes.
func (a *Adapter) Reply(reply machine.Reply) {
	if !natsapi.HasReplySubject(reply.Caller) {
		a.core.Reply(reply) // With nothing to publish, this cannot block.
		return
	}
	bytes := replyBytes(reply.Response)
	weight := bytes
	if _, hasMessages := reply.Response.(*api.Messages); hasMessages {
		weight = 0 // The node has made it only since there was room, and its messages may be leased.
	}
	a.cfg.Replies.Waiting.Add(int64(bytes))
	queued := a.replies.Offer(reply, weight)
	if !queued {
		a.cfg.Replies.Waiting.Add(-int64(bytes))
		a.repliesDropped.Add(1)
	}
}

func (a *Adapter) send(reply machine.Reply) {
	bytes := replyBytes(reply.Response)
	a.core.Reply(reply)
	a.cfg.Replies.Sent.Add(int64(bytes))
	a.cfg.Replies.Waiting.Add(-int64(bytes))
}

// replyBytes estimates the memory that a queued response holds.
func replyBytes(response api.Response) int {
	const overhead, headerOverhead = 128, 32
	total := overhead
	got, hasMessages := response.(*api.Messages)
	if !hasMessages {
		return total
	}
	for i := range got.Messages {
		m := &got.Messages[i]
		total += overhead + api.RecordBytes(&m.Record) + headerOverhead*len(m.Headers)
	}
	return total
}

// Waiting implements [edge.Edge].
func (a *Adapter) Waiting(caller machine.Caller) bool { return a.core.Waiting(caller) }

// Dropped implements [edge.Edge].
func (a *Adapter) Dropped() uint64 {
	requests := 0
	if sub := a.conn.Load().sub.Load(); sub != nil {
		requests, _ = sub.Dropped() // Dropped fails, with -1, only once the connection is closed.
	}
	return uint64(max(requests, 0)) + a.stream.dropped.Load() + a.repliesDropped.Load() + a.core.Dropped()
}

// Connected reports whether the connection is up. It never blocks.
func (a *Adapter) Connected() bool { return !a.conn.Load().down.Load() }

// State returns the state of the connection. It may block while the client library is dialling.
func (a *Adapter) State() edge.ConnState {
	conn := a.conn.Load()
	switch {
	case !conn.down.Load():
		return edge.Connected
	case conn.IsClosed():
		return edge.Disconnected
	default:
		return edge.Reconnecting
	}
}

// Reconnect replaces the connection, and subscribes as before.
//
// The client library reconnects by itself, except after some errors from the server, such as a line or
// a message that is too long. It then closes the connection for good, and this method is needed.
func (a *Adapter) Reconnect() error {
	conn, err := a.connect()
	if err != nil {
		return err
	}
	a.conn.Swap(conn).Close()
	err = a.Subscribe(a.subscription)
	if err != nil { // Leave the adapter disconnected, so that the server tries again.
		conn.down.Store(true)
		conn.Close()
	}
	return err
}

// StopIntake unsubscribes, and returns when the last request has been submitted or ctx ends.
func (a *Adapter) StopIntake(ctx context.Context) {
	conn := a.conn.Load()
	conn.unsubscribe()
	conn.keepCaptured(nil)
	// After the flush the server sends no more requests, and each barrier queues up behind those that it has sent.
	if conn.down.Load() || conn.FlushWithContext(ctx) != nil {
		return
	}
	submitted := make(chan struct{})
	err := conn.Barrier(func() { a.stream.barrier(func() { close(submitted) }) })
	if err != nil {
		return
	}
	select {
	case <-submitted:
	case <-ctx.Done():
	}
	for a.core.Holds() && ctx.Err() == nil {
		time.Sleep(heldInterval)
	}
}

// Close implements [edge.Edge]. It sends the replies that are queued, and closes the connection.
func (a *Adapter) Close() {
	a.replies.Close()
	<-a.senderDone
	a.core.Close()
	conn := a.conn.Load()
	_ = conn.FlushTimeout(closeTimeout) // If the flush fails, clients see their connection end instead.
	conn.Close()
	a.stream.close()
}

// edgeConn is the [natsapi.Conn] that stands for whichever connection the adapter has at the moment.
type edgeConn struct{ adapter *Adapter }

func (c edgeConn) Publish(subject string, header []wire.Header, data []byte) error {
	conn := c.adapter.conn.Load()
	var err error
	if len(header) == 0 {
		err = conn.Publish(subject, data)
	} else {
		err = conn.PublishMsg(&nats.Msg{Subject: subject, Header: api.HeaderMap(header), Data: data})
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return &natsapi.PayloadError{MaxBytes: conn.MaxPayload()}
	}
	return err
}

func (c edgeConn) HasSubscriber(subject string) bool {
	ask := c.adapter.cfg.HasSubscriber
	return ask == nil || ask(subject)
}

func (c edgeConn) SetSlowed(subject string, slowed bool) {
	if set := c.adapter.cfg.SetSlowed; set != nil {
		set(subject, slowed)
	}
}
