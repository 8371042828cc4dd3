package sim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/simdisk"
	"github.com/detq/detq/internal/wire"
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
	hosts []*host // Without those that have been removed. The slice is never changed in place.
	made  int     // Hosts, ever.
	stops []func()
	audit audit

	newest *catalog.Catalog // The newest that any node has had.
	hurt   *host            // The one whose disk is damaged, until that is healed.

	reachable   []*host // Where clients connect.
	connections int
	calm        bool      // The storm is over: clients start no new work, and commit no faults.
	working     int       // Clients that have yet to finish theirs.
	reshaping   bool      // An operator's request to change the members is under way.
	finished    bool      // Consumers stop too.
	pipeline    *pipeline // Nil if none runs.

	// lose, if a script sets it, picks the frames that the network drops.
	lose func(from *host, s machine.Send) bool

	history   linearizability.History
	eventOf   []uint64                       // The scheduler's event, by the history's.
	traffic   [2]struct{ frames, bytes int } // By class.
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
		var roles wire.Roles
		if i < len(p.roles) {
			roles = p.roles[i]
		}
		w.newHost(roles)
	}
	for _, h := range w.hosts {
		if p.nodes > 1 {
			h.join = w.names()
		}
		w.clock.After(h.dice.between(0, 100*time.Millisecond), h.boot)
	}
	return w
}

func (w *world) newHost(roles wire.Roles) *host {
	w.made++
	name := fmt.Sprintf("n%d", w.made)
	h := &host{world: w, name: name, roles: roles, disk: simdisk.New(w.plan.limits.SectorBytes), dice: w.plan.dice("host %s", name)}
	if w.plan.zones > 0 {
		h.zone = fmt.Sprint("zone-", w.made%w.plan.zones)
	}
	w.hosts = append(slices.Clip(w.hosts), h)
	w.reachable = append(slices.Clip(w.reachable), h)
	return h
}

// retire takes away the host of a node that has been removed.
func (w *world) retire(h *host) {
	h.retired, w.hosts = true, w.except(h)
	w.reachable = slices.DeleteFunc(slices.Clone(w.reachable), func(other *host) bool { return other == h })
}

func (w *world) names() (names []string) {
	for _, h := range w.hosts {
		names = append(names, h.name)
	}
	return names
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
