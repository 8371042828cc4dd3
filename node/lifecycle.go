package node

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Each phase of a stop ends when its work is done, or after this long.
const (
	handOverTime = 3 * time.Second
	closeTime    = 2 * time.Second
)

type phase uint8

const (
	starting    phase = iota // Serving, but its replicas have not yet all caught up.
	running                  //
	handingOver              // Still serving clients, while other nodes take the lead.
	draining                 // Finishing the requests that it has.
	closing                  // Waiting for the disk.
	gone
)

type lifecycle struct {
	phase phase
	until machine.Instant
}

func (n *Node) enter(p phase, atMost time.Duration) { n.life = lifecycle{p, n.env.Now.Add(atMost)} }

func (n *Node) beginStop() {
	switch {
	case n.life.phase >= handingOver:
	case n.charter == nil:
		n.enter(closing, closeTime)
	default:
		n.enter(handingOver, handOverTime)
		n.pulse.SetPresence(wire.Leaving)
		n.host.Leave()
	}
}

func (n *Node) tickLifecycle() {
	late := n.env.Now >= n.life.until
	switch n.life.phase {
	case starting:
		if n.charter != nil && n.whyBehind() == "" {
			n.enter(running, 0)
			n.env.Notef(slog.LevelInfo, "ready")
		}
	case handingOver:
		if late || n.host.HandedOver() {
			n.enter(draining, n.limits.Patience+2*machine.TickInterval)
			n.frontend.Drain()
		}
	case draining:
		if open, _ := n.frontend.Pending(); late || open == 0 {
			n.enter(closing, closeTime)
		}
	case closing:
		// Under load the WAL is never idle. Nothing is lost by leaving then: it is as safe as a crash.
		if late || n.store.Idle() || n.charter != nil && len(n.charter.Members) > 1 && n.host.HandedOver() {
			if n.enter(gone, 0); n.charter != nil {
				n.pulse.SetPresence(wire.Gone)
			}
		}
	case running, gone:
	}
}

func (n *Node) whyBehind() string {
	if replicas, behind := n.host.Census(); behind > 0 {
		return fmt.Sprintf("%d of this node's %d replicas have no leader or are still catching up", behind, replicas)
	}
	if n.meta.Behind() {
		return "this node's copy of the catalogue is still catching up"
	}
	if leader, _ := n.meta.Leader(wire.ManagerShard); leader == 0 {
		return "the node manager has no leader yet"
	}
	return ""
}

// Status is a node's condition, for health checks and metrics.
type Status struct {
	NotReady string // Why the node should get no traffic, or "".
	Counters machine.Counters
	Revision wire.Revision

	Members, MembersAlive         int
	Replicas, ReplicasBehind      int
	Leads                         int
	PendingRequests, PendingBytes int
}

// Status returns the node's condition.
func (n *Node) Status() Status {
	s := Status{Counters: n.env.Counters}
	if n.charter == nil {
		s.NotReady = n.founder.Why()
		return s
	}
	switch n.life.phase {
	case starting:
		if s.NotReady = n.whyBehind(); s.NotReady == "" {
			s.NotReady = "this node is starting"
		}
	case running:
	default:
		s.NotReady = "this node is stopping"
	}
	s.Revision, s.Members, s.Leads = n.meta.Catalog().Revision, len(n.charter.Members), n.pulse.Load(n.env.Self)
	for _, m := range n.charter.Members {
		if n.pulse.Alive(m.ID) {
			s.MembersAlive++
		}
	}
	s.Replicas, s.ReplicasBehind = n.host.Census()
	s.PendingRequests, s.PendingBytes = n.frontend.Pending()
	return s
}
