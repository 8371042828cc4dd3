package natsadapter

import (
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mailbox"
	"github.com/detq/detq/internal/monotonic"
)

const (
	// readBytes is the most that the client library gets from one read. TLS may add the rest of a record that it had in part.
	readBytes      = 32 << 10
	tlsRecordBytes = 16 << 10
	// maxParsed is the most messages that the client library can parse between two reads.
	maxParsed = (readBytes + tlsRecordBytes) / len("MSG a 1 0\r\n\r\n")

	overrunLogInterval = time.Minute
)

// A stream takes the messages of all of an adapter's subscriptions to its edge, in the order in which the server has sent them.
//
// The client library keeps that order between subscriptions only if they share a channel. It drops what does not fit there, and
// does not bound the bytes. So the stream empties the channel each time that the library is about to read from
// its socket, in the library's own goroutine. The channel then never overflows, however the goroutines are scheduled.
type stream struct {
	host     edge.Host
	maxBytes int64
	parsed   chan *nats.Msg
	batches  *mailbox.Mailbox[batch]

	// These count the messages in the batches, and the one that the edge is taking.
	messages, bytes atomic.Int64
	dropped         atomic.Uint64
	closed          atomic.Bool

	collecting sync.Mutex // Held from taking messages off the channel until they are in a batch. It guards the field below.
	nextLog    monotonic.Instant
}

// A batch is messages that have arrived together, or else a function to call when the edge has taken all before it.
type batch struct {
	messages []*nats.Msg
	barrier  func()
}

func newStream(host edge.Host, maxBytes int) *stream {
	return &stream{host: host, maxBytes: int64(maxBytes), parsed: make(chan *nats.Msg, maxParsed), batches: mailbox.New[batch](0)}
}

// collect moves the messages that the client library has parsed into a batch, and drops those that there is no room for. It never waits for the edge.
func (s *stream) collect() {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	count := len(s.parsed)
	if count == 0 {
		return
	}
	messages := make([]*nats.Msg, 0, count)
	for range count {
		m := <-s.parsed
		size := int64(m.Size())
		if s.messages.Load() >= maxPassingRequests || s.bytes.Load()+size > s.maxBytes {
			s.drop(m)
			continue
		}
		s.messages.Add(1)
		s.bytes.Add(size)
		messages = append(messages, m)
	}
	if len(messages) > 0 {
		s.batches.Put(batch{messages: messages}, 0)
	}
}

func (s *stream) drop(m *nats.Msg) {
	s.dropped.Add(1)
	now := s.host.Now().Now
	if now < s.nextLog {
		return
	}
	s.nextLog = now.Add(overrunLogInterval)
	s.host.Log(machine.LogLine{
		Level: slog.LevelWarn, Event: "nats_trouble",
		Text: "messages come faster than this node can even refuse them, so some are dropped; let their senders wait for replies",
	}, edge.Field{Key: "subject", Value: m.Subject})
}

// feed gives the messages to a backlog, until the stream is closed.
func (s *stream) feed(backlog *natsapi.Backlog) {
	moreHaveArrived := func() bool { return s.messages.Load() > 1 && !s.closed.Load() }
	s.batches.Drain(func(b batch) {
		for i, m := range b.messages {
			b.messages[i] = nil
			if !s.closed.Load() {
				backlog.Receive(messageOf(m), moreHaveArrived)
			}
			s.messages.Add(-1)
			s.bytes.Add(-int64(m.Size()))
		}
		if b.barrier != nil {
			b.barrier()
		}
	})
}

// barrier has f called once the edge has taken every message that the client library has parsed so far.
func (s *stream) barrier(f func()) {
	s.collect()
	s.batches.Put(batch{barrier: f}, 0)
}

// close discards the messages that are left.
func (s *stream) close() {
	s.closed.Store(true)
	s.batches.Close()
}

// attach is the [nats.Option] that makes the client library read through the stream, also after it has reconnected.
func (s *stream) attach(options *nats.Options) error {
	dialer := streamDialer{stream: s, inProcess: options.InProcessServer, network: &net.Dialer{Timeout: options.Timeout}}
	if options.InProcessServer != nil {
		options.InProcessServer = dialer
	} else {
		options.CustomDialer = dialer
		options.SkipHostLookup = true // The dialer then shares one timeout among a name's addresses, as the library's own does.
	}
	return nil
}

// A streamDialer opens sockets that are read through a stream.
type streamDialer struct {
	stream    *stream
	inProcess nats.InProcessConnProvider
	network   *net.Dialer
}

// InProcessConn implements [nats.InProcessConnProvider].
func (d streamDialer) InProcessConn() (net.Conn, error) { return d.wrap(d.inProcess.InProcessConn()) }

// Dial implements [nats.CustomDialer].
func (d streamDialer) Dial(network, address string) (net.Conn, error) {
	return d.wrap(d.network.Dial(network, address))
}

func (d streamDialer) wrap(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &streamSocket{Conn: conn, stream: d.stream}, nil
}

// A streamSocket has its stream collect the messages of one read before the next.
type streamSocket struct {
	net.Conn
	stream *stream
}

func (s *streamSocket) Read(p []byte) (int, error) {
	s.stream.collect()
	return s.Conn.Read(p[:min(len(p), readBytes)])
}
