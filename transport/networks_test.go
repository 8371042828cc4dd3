package transport_test

import (
	"cmp"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/transport"
	"github.com/detq/detq/transport/nats"
	"github.com/detq/detq/transport/simnet"
)

// simulated is a simnet with its scheduler.
type simulated struct {
	net    *simnet.Network
	now    time.Duration
	events []event
}

type event struct {
	due time.Duration
	run func()
}

func newSimulated(*testing.T) network {
	s := &simulated{}
	s.net = simnet.New(s, rand.New(rand.NewPCG(1, 1)), time.Millisecond)
	s.net.Weather = simnet.Weather{Loss: 0.2, Duplicate: 0.2, Delay: 0.2, MaxDelay: time.Second}
	return s
}

func (s *simulated) Now() time.Duration { return s.now }

func (s *simulated) After(d time.Duration, f func()) {
	s.events = append(s.events, event{s.now + d, f})
}

func (s *simulated) attach(name string, receiver transport.Receiver) (transport.Endpoint, error) {
	s.wait() // What an earlier test left on the way is not for this one.
	return s.net.Attach(name, receiver), nil
}

func (s *simulated) wait() {
	events := s.events
	s.events = nil
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.due, b.due) })
	for _, e := range events {
		s.now = e.due
		e.run()
	}
}

// realTime is the waiting of a network that runs by itself.
type realTime struct{ ticks <-chan time.Time }

func newRealTime() realTime { return realTime{time.Tick(2 * time.Millisecond)} }

func (r realTime) wait() { <-r.ticks }

// embedded servers is a cluster of real NATS servers on the loopback interface.
type embeddedServers struct {
	realTime
	t       *testing.T
	byName  map[string]*nats.EmbeddedServer
	address map[string]string // For routes. An embedded server keeps it when it starts again.
	log     journal
}

func noEmbeddedServers(t *testing.T) *embeddedServers {
	t.Helper()
	return &embeddedServers{realTime: newRealTime(), t: t, byName: map[string]*nats.EmbeddedServer{}, address: map[string]string{}}
}

func newEmbeddedServers(t *testing.T) network {
	t.Helper()
	h := noEmbeddedServers(t)
	h.start(nats.EmbeddedConfig{Name: "a"})
	h.start(nats.EmbeddedConfig{Name: "b"}, "a")
	h.start(nats.EmbeddedConfig{Name: "c"}, "a", "b")
	return h
}

// start joins only embedded servers that were started before, so that none dials a port that is not this test's.
func (h *embeddedServers) start(cfg nats.EmbeddedConfig, join ...string) *nats.EmbeddedServer {
	h.t.Helper()
	if h.address[cfg.Name] == "" {
		h.address[cfg.Name] = testport.Reserve(h.t)
	}
	cfg.Listen, cfg.Cluster, cfg.Advertise, cfg.Logger = "127.0.0.1:0", h.address[cfg.Name], h.address[cfg.Name], h.log.logger()
	for _, name := range join {
		cfg.Join = append(cfg.Join, h.address[name])
	}
	embedded := must(nats.StartEmbedded(cfg))(h.t)
	h.t.Cleanup(embedded.Shutdown)
	h.byName[cfg.Name] = embedded
	return embedded
}

func (h *embeddedServers) attach(name string, receiver transport.Receiver) (transport.Endpoint, error) {
	return h.byName[name].Endpoint(receiver)
}

// A decoy is a port that hangs up on every caller, and counts them.
type decoy struct {
	address string
	calls   atomic.Int64
}

func newDecoy(t *testing.T) *decoy {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	d := &decoy{address: listener.Addr().String()}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			d.calls.Add(1)
			_ = conn.Close()
		}
	}()
	return d
}

// external is one NATS server with default options, on the loopback interface.
type external struct {
	realTime
	t      *testing.T
	server *server.Server
	log    *journal
	// For the nodes that are attached next.
	prefix, key string
}

func newExternal(t *testing.T) network {
	t.Helper()
	return startExternal(t)
}

func startExternal(t *testing.T) *external {
	t.Helper()
	return &external{realTime: newRealTime(), t: t, server: startServer(t, &server.Options{}), log: &journal{}, prefix: "detq", key: "the key"}
}

func startServer(t *testing.T, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host = "127.0.0.1"
	opts.Port = cmp.Or(opts.Port, server.RANDOM_PORT)
	opts.NoSigs = true
	s := must(server.NewServer(opts))(t)
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(waitTimeout) {
		t.Fatal("the NATS server did not start")
	}
	return s
}

func (x *external) dial(name string) *nats.External {
	x.t.Helper()
	dialled := must(nats.DialExternal(nats.ExternalConfig{
		URL: x.server.ClientURL(), Name: name, Prefix: x.prefix, Key: []byte(x.key), Logger: x.log.logger(),
	}))(x.t)
	x.t.Cleanup(dialled.Shutdown)
	return dialled
}

func (x *external) attach(name string, receiver transport.Receiver) (transport.Endpoint, error) {
	return x.dial(name).Endpoint(receiver)
}

// dialClient connects as any user of NATS would.
func dialClient(t *testing.T, address string) *natsgo.Conn {
	t.Helper()
	conn := must(natsgo.Connect(address, natsgo.NoReconnect()))(t)
	t.Cleanup(conn.Close)
	return conn
}

func subscribe(t *testing.T, conn *natsgo.Conn, subject string) *natsgo.Subscription {
	t.Helper()
	sub := must(conn.SubscribeSync(subject))(t)
	check(t, conn.Flush())
	return sub
}
