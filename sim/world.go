package sim

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/simdisk"
	"github.com/detq/detq/linearizability"
	"github.com/detq/detq/transport/simnet"
)

// maxDelay is the longest that the network holds a frame back.
const maxDelay = 400 * time.Millisecond

// A world is one run.
type world struct {
	plan  *plan
	clock scheduler
	net   *simnet.Network
	hosts []*host
	stops []func()
	audit audit

	reachable   []*host // Where clients connect.
	connections int
	calm        bool      // The storm is over: clients start no new work, and commit no faults.
	working     int       // Clients that have yet to finish theirs.
	finished    bool      // Consumers stop too.
	pipeline    *pipeline // Nil if none runs.

	history   linearizability.History
	eventOf   []uint64 // The scheduler's event, by the history's.
	hash      *xxhash.Digest
	injected  map[Fault]int
	violation *Violation
}

func newWorld(p *plan) *world {
	w := &world{plan: p, hash: xxhash.New(), injected: map[Fault]int{}, eventOf: []uint64{0}}
	w.audit = newAudit(w)
	w.net = simnet.New(&w.clock, p.dice("network").Rand, p.latency)
	// A node knows its peers' clocks only from their beats, which take time to arrive.
	if w.history.ClockSlack = 2*p.latency + 10*time.Millisecond; p.has(Delay) {
		w.history.ClockSlack += maxDelay
	}
	for i := range p.nodes {
		name := fmt.Sprintf("n%d", i+1)
		w.hosts = append(w.hosts, &host{world: w, name: name, disk: simdisk.New(p.limits.SectorBytes), dice: p.dice("host %s", name)})
	}
	w.reachable = w.hosts
	for _, h := range w.hosts {
		w.clock.After(h.dice.between(0, 100*time.Millisecond), h.boot)
	}
	return w
}

// trace adds something that has happened to the run's hash.
func (w *world) trace(who string, what []byte) {
	var head [16]byte
	binary.LittleEndian.PutUint64(head[:], uint64(w.clock.now))
	binary.LittleEndian.PutUint64(head[8:], uint64(len(what)))
	_, _ = w.hash.Write(head[:]) // A hash takes all that it is given.
	_, _ = w.hash.WriteString(who)
	_, _ = w.hash.Write(what)
}

// fail ends the run. The first violation is the one that counts.
func (w *world) fail(checker, format string, args ...any) {
	if w.violation == nil {
		description := fmt.Sprintf("at %s: ", w.clock.now) + fmt.Sprintf(format, args...)
		w.violation = &Violation{Checker: checker, Event: w.clock.events, Description: description}
	}
}

func (w *world) count(kind Fault) {
	w.injected[kind]++
	w.trace(string(kind), nil)
}

func (w *world) host(name string) *host {
	for _, h := range w.hosts {
		if h.name == name {
			return h
		}
	}
	return nil
}
