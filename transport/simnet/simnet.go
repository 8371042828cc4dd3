// Package simnet is a network for the simulator, with faults that it can switch.
//
// It owns no clock and no goroutine: it asks its scheduler to call back when a
// frame is due. Given the same random source it behaves the same.
package simnet

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/detq/detq/transport"
)

// A Scheduler keeps simulated time.
type Scheduler interface {
	Now() time.Duration
	After(d time.Duration, f func())
}

// Weather is what may befall each frame. In the zero Weather all arrive once, and in order.
type Weather struct {
	Loss, Duplicate, Delay float64 // Probabilities.
	MaxDelay               time.Duration
}

// A Network connects endpoints by name.
type Network struct {
	Weather Weather

	clock   Scheduler
	rand    *rand.Rand
	latency time.Duration
	hosts   []*host
	links   map[[2]string]*link
}

type host struct {
	name    string
	current *Endpoint // Nil while no process runs.
	silent  bool      // The machine is off, so nothing says that the process has gone.
}

type link struct {
	cuts    int
	lastDue [2]time.Duration // By class.
}

// New returns a network whose frames take from latency to twice that.
func New(clock Scheduler, random *rand.Rand, latency time.Duration) *Network {
	return &Network{clock: clock, rand: random, latency: latency, links: map[[2]string]*link{}}
}

func (n *Network) link(from, to string) *link {
	key := [2]string{from, to}
	if n.links[key] == nil {
		n.links[key] = &link{}
	}
	return n.links[key]
}

// Cut drops what one node sends to another, until the returned function is called.
// Cuts may overlap.
func (n *Network) Cut(from, to string) (heal func()) {
	l := n.link(from, to)
	l.cuts++
	return func() { l.cuts-- }
}

// Attach starts a process under a name.
func (n *Network) Attach(name string, receiver transport.Receiver) *Endpoint {
	i := slices.IndexFunc(n.hosts, func(h *host) bool { return h.name == name })
	if i < 0 {
		i, n.hosts = len(n.hosts), append(n.hosts, &host{name: name})
	}
	e := &Endpoint{net: n, host: n.hosts[i], receiver: receiver}
	e.host.current, e.host.silent = e, false
	return e
}

// An Endpoint is a [transport.Endpoint].
type Endpoint struct {
	net      *Network
	host     *host
	receiver transport.Receiver
}

func (e *Endpoint) open() bool { return e.host.current == e }

// Close ends the process. Peers' beats find that out.
func (e *Endpoint) Close() {
	if e.open() {
		e.host.current = nil
	}
}

// Vanish is Close without the hint, as when the power fails.
func (e *Endpoint) Vanish() {
	if e.open() {
		e.host.current, e.host.silent = nil, true
	}
}

// Send implements [transport.Endpoint].
func (e *Endpoint) Send(to string, class transport.Class, frame []byte) {
	n := e.net
	for _, h := range n.hosts {
		if !e.open() || h == e.host || h.name != to && (to != transport.Everyone || class != transport.Beat) {
			continue
		}
		if n.chance(n.Weather.Loss) {
			continue
		}
		n.carry(e, h, class, frame)
		if n.chance(n.Weather.Duplicate) {
			n.carry(e, h, class, frame)
		}
	}
}

func (n *Network) chance(p float64) bool { return p > 0 && n.rand.Float64() < p }

func (n *Network) carry(from *Endpoint, to *host, class transport.Class, frame []byte) {
	l, now := n.link(from.host.name, to.name), n.clock.Now()
	due := max(now+n.latency+time.Duration(n.rand.Int64N(int64(n.latency)+1)), l.lastDue[class])
	l.lastDue[class] = due
	if n.chance(n.Weather.Delay) {
		due += time.Duration(n.rand.Int64N(int64(n.Weather.MaxDelay) + 1))
	}
	if l.cuts > 0 {
		return
	}
	n.clock.After(due-now, func() {
		switch {
		case l.cuts > 0:
		case to.current != nil:
			to.current.receiver.Frame(frame)
		case class == transport.Beat && !to.silent && from.open():
			from.receiver.Lost(to.name)
		}
	})
}
