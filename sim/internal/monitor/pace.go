package monitor

import (
	"reflect"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file is the "paced" checker. Some packets are repeated until they have had their effect, and each kind has an
// interval for that. A node that repeats one sooner does no harm that a client sees, until the network is full.

// A prompt is what makes a packet a repeat of an earlier one.
type prompt struct {
	kind     reflect.Type
	shard    wire.Shard
	revision wire.Revision
	variant  [3]bool
}

// A repetition is how a process has sent a prompt so far.
type repetition struct {
	at      monotonic.Instant
	leaders int // How often, by then, any shard had got a new leader, which rightly begins anew.
	early   int // How many repeats in a row have come too soon.
}

// maxEarly allows for a leader's clock that jumps ahead, which brings one report forward.
const maxEarly = 2

// promptOf returns the interval of a packet, or zero if it has none.
func promptOf(packet peer.Packet) (p prompt, interval time.Duration) {
	switch packet := packet.(type) {
	case *peer.Hello:
		p.variant = [...]bool{packet.Asks, packet.Revision > 0, packet.Membership != nil}
		interval = helloInterval(packet)
	case *peer.CatalogPull:
		p.revision = packet.Have
		interval = 200 * time.Millisecond
	case *peer.MoveDone:
		p.shard = packet.Shard
		p.revision = packet.Epoch
		interval = 250 * time.Millisecond
	case *peer.PartitionClosed:
		p.shard = packet.Shard
		p.variant[0] = packet.Done
		interval = 250 * time.Millisecond
	default:
		return p, 0
	}
	p.kind = reflect.TypeOf(packet)
	return p, interval
}

func helloInterval(hello *peer.Hello) time.Duration {
	switch {
	case hello.Echo != 0: // It answers another.
		return 0
	case hello.Asks:
		return 200 * time.Millisecond
	case hello.Revision > 0:
		return 500 * time.Millisecond
	default:
		return 100 * time.Millisecond
	}
}

// Sending is called for each packet that a node has for another.
func (m *Monitor) Sending(p *cluster.Process, packet peer.Packet) {
	key, interval := promptOf(packet)
	if interval == 0 {
		return
	}
	c, a := m.cluster, m.accounts[p]
	next := repetition{at: p.Time().Now, leaders: c.Journal.Reached(mark.Elected) + c.Journal.Reached(mark.ProposalDropped)}
	last, repeats := a.prompts[key]
	gap := next.at.Sub(last.at)
	if repeats && next.leaders == last.leaders && gap < interval*3/4 {
		next.early = last.early + 1
	}
	a.prompts[key] = next
	if next.early > maxEarly {
		c.Fail(Paced, "%s has repeated a %T too soon, %d times in a row: last after %s, and not %s", p.Host.Name, packet, next.early, gap, interval)
	}
	if hello, ok := packet.(*peer.Hello); ok {
		m.checkCalmHello(p, hello)
	}
}

// checkCalmHello requires that members stop saying hello once the cluster is calm, and they are sure to have no clone.
func (m *Monitor) checkCalmHello(p *cluster.Process, hello *peer.Hello) {
	const (
		cloneWatch = 3 * time.Second
		most       = 3 // A change of the node manager's leader, or of a node's key, takes one.
	)
	a := m.accounts[p]
	if m.calmSince == 0 || hello.Uptime < cloneWatch || len(m.cluster.Hosts) == 1 {
		return
	}
	if a.hellosSince != m.calmSince || m.cluster.Now() < max(m.revision.at, m.LeadersSince())+settleTime {
		a.hellosSince = m.calmSince
		a.calmHellos = 0
	}
	a.calmHellos++
	if a.calmHellos > most {
		m.failIfCalm("%s has said hello %d times", p.Host.Name, a.calmHellos)
	}
}
