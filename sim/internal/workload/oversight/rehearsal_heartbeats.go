package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
)

// This file has the parts of the rehearsal "clocks" that are about the other news in heartbeats.

const (
	// heartbeatGap is the longest time between two heartbeats, with the way of the second.
	heartbeatGap = 100*time.Millisecond + 2*oneHop
	// deadAfter is how long a node may be silent before it counts as dead.
	deadAfter = 900 * time.Millisecond
	// usualTickGap is the part of a pause that a node cannot tell from a late tick.
	usualTickGap = 200 * time.Millisecond
)

// watchClaims requires that a claim is acknowledged at once, and is then not sent again.
func (r *rehearsal) watchClaims() {
	t := r.tapNetwork()
	r.create("claimed", 1, 3)
	r.Sleep(soon)
	heartbeats := sentBy[*peer.Heartbeat](t, nil)
	claims := slices.DeleteFunc(slices.Clone(heartbeats), func(s tapped[*peer.Heartbeat]) bool { return len(s.packet.Claims) == 0 })
	r.expect("whether a new leader tells of its claim", len(claims) > 0, true)
	for _, claim := range claims {
		r.expectTook("the repetition of a claim", claim.at-claims[0].at, 0, oneHop)
		acknowledges := func(s tapped[*peer.Heartbeat]) bool {
			return s.from == claim.to && s.to == claim.from && s.at < claim.at+oneHop && s.packet.SeenClaims == claim.packet.Until
		}
		r.expect("whether "+claim.to.Name+" acknowledges a claim at once", slices.ContainsFunc(heartbeats, acknowledges), true)
	}
}

// lastHeartbeat returns the latest heartbeat that one host has sent another.
func (r *rehearsal) lastHeartbeat(t *tap, from, to *cluster.Host) tapped[*peer.Heartbeat] {
	for _, s := range slices.Backward(sentBy[*peer.Heartbeat](t, from)) {
		if s.to == to && !s.lost {
			return s
		}
	}
	r.Abort(Rehearsed, "%s has sent %s no heartbeat", from.Name, to.Name)
	return tapped[*peer.Heartbeat]{}
}

// replayHeartbeats delivers old heartbeats of a host that has crashed. They must not bring it back to life,
// except for one of an earlier boot after a long silence, which may come from the original of a copied data directory.
func (r *rehearsal) replayHeartbeats(h *cluster.Host) {
	witness := r.Except(h)[0]
	t := r.tapNetwork()
	r.Sleep(heartbeatGap)
	older := r.lastHeartbeat(t, h, witness)
	r.Sleep(heartbeatGap)
	revives := func(s tapped[*peer.Heartbeat]) bool {
		ups := r.linesFromNow(witness, "node_up")
		witness.Process.Frame(s.frame)
		r.Sleep(oneHop)
		return ups() > 0
	}
	r.crash(h)
	r.expect("whether an overtaken heartbeat counts", revives(older), false)
	r.expect("whether a heartbeat counts twice", revives(r.lastHeartbeat(t, h, witness)), false)

	t = r.restartAndGreet(h)
	r.crash(h)
	silentSince := r.lastHeartbeat(t, h, witness).at
	r.Sleep(silentSince + 2*deadAfter - atOnce - r.Now())
	r.expect("whether a heartbeat of an earlier boot counts", revives(older), false)
	r.Sleep(2 * atOnce)
	r.expect("whether a heartbeat of an earlier boot counts after a long silence", revives(older), true)
	r.restartAndGreet(h)
}

// restartUnnoticed restarts a host before its peers have missed it. Its leaders must still get in touch with it at once.
func (r *rehearsal) restartUnnoticed(h *cluster.Host) {
	r.Sleep(2 * soon) // The shards come to rest.
	r.inject("power-cut", h)
	r.restartAndGreet(h)
}

// restartAndGreet starts a host that is down, and leads no shard.
// Each peer must answer its first heartbeat at once, and tell it of no deleted topic.
func (r *rehearsal) restartAndGreet(h *cluster.Host) *tap {
	t := r.tapNetwork()
	r.Faults.HealAll()
	r.require(soon, h.Name+" is ready", func() bool { return monitor.Up(h) && r.allReady() })
	r.Sleep(heartbeatGap)
	first := sentBy[*peer.Heartbeat](t, h)[0]
	greets := func(s tapped[*peer.Heartbeat]) bool { return s.to == h && s.packet.SeenBoot == first.packet.Boot }
	for _, other := range r.Except(h) {
		heartbeats := sentBy[*peer.Heartbeat](t, other)
		greeting := slices.IndexFunc(heartbeats, greets)
		r.expect("whether "+other.Name+" has noticed a restart", greeting >= 0, true)
		r.expectTook("the answer to a node that has restarted", heartbeats[greeting].at-first.at, 0, oneHop)
		for _, claim := range heartbeats[greeting].packet.Claims {
			r.expect("whether "+other.Name+" tells of a deleted topic", r.Catalog.Tombstones.Has(claim.Shard.Topic()), false)
		}
	}
	return t
}

// freezeDeaf has a host hear nothing, once awake and once across a pause. Only the time that it is awake may count as its peers' silence.
func (r *rehearsal) freezeDeaf(h *cluster.Host) {
	for _, pause := range []time.Duration{0, deadAfter + soon} {
		t := r.tapNetwork()
		r.Sleep(heartbeatGap)
		t.loses = func(s tapped[peer.Packet]) bool { return s.to == h }
		r.Sleep(oneHop)
		others := r.Except(h)
		heardAt := min(r.lastHeartbeat(t, others[0], h).at, r.lastHeartbeat(t, others[1], h).at)
		downs := r.linesFromNow(h, "node_down")
		wait := deadAfter
		margin := time.Duration(0)
		if pause > 0 {
			r.inject("pause", h)
			r.Sleep(pause)
			r.Faults.HealAll()
			wait += pause - usualTickGap
			margin = nextTick // The pause counts from the last tick before it.
		}
		declaredAt := r.momentOf(2*deadAfter, h.Name+" has given a peer up", func() bool { return downs() > 0 })
		r.expectTook("the silence of a peer", declaredAt-heardAt, wait, wait+margin+nextTick)
		t.loses = nil
		r.require(2*time.Second, "all nodes are ready", r.allReady)
	}
}
