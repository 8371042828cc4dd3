package transport_test

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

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

// hubs is a cluster of real NATS servers on the loopback interface.
type hubs struct {
	byName map[string]*nats.Hub
	ticker *time.Ticker
}

func newHubs(t *testing.T) network {
	t.Helper()
	h := &hubs{byName: map[string]*nats.Hub{}, ticker: time.NewTicker(2 * time.Millisecond)}
	t.Cleanup(h.ticker.Stop)
	var join []string // Only hubs that are up, so that none dials a port that is not this test's.
	for _, name := range []string{"a", "b", "c"} {
		address := freeAddress(t)
		hub, err := nats.StartHub(nats.HubConfig{
			Name: name, Listen: "127.0.0.1:0", Cluster: address, Advertise: address, Join: join, Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(hub.Shutdown)
		h.byName[name], join = hub, append(join, address)
	}
	return h
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	return listener.Addr().String()
}

func (h *hubs) attach(name string, receiver transport.Receiver) (transport.Endpoint, error) {
	return h.byName[name].Endpoint(receiver)
}

func (h *hubs) wait() { <-h.ticker.C }
