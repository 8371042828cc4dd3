package node

import (
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// Status is a node's condition, for health checks and metrics.
type Status struct {
	NotReady              string // Why the node should get no traffic, or "".
	Counters              machine.Counters
	Latencies             machine.Latencies
	Ring                  *vault.Ring
	Locked                bool // It serves clients, and lacks the key.
	ManagerLed            bool
	Staleness             time.Duration // Of its catalogue.
	FreeBytes             int64
	Revision              wire.Revision
	Self                  wire.NodeID
	Removed               bool // It stops, or has, because an operator has removed it.
	DiskFull, DiskStalled bool
	DamagedSegments       int

	Members, MembersAlive         int
	Replicas, ReplicasBehind      int
	Leads                         int
	PendingRequests, PendingBytes int
}

// Status returns the node's condition.
func (n *Node) Status() Status {
	s := Status{Counters: n.env.Counters, Latencies: n.env.Latencies, FreeBytes: n.store.Free()}
	if !n.member() {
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
	if err := n.frontend.Locked(); err != nil && n.self.Roles.Has(wire.FrontendRole) {
		s.Locked, s.NotReady = true, err.Description
	}
	manager, _ := n.meta.Leader(wire.ManagerShard)
	s.Ring, s.ManagerLed, s.Staleness = n.Catalog().Ring, manager != 0, n.meta.Staleness()
	s.Revision, s.Self, s.Removed, s.Leads = n.Catalog().Revision, n.env.Self, n.shape.released, n.pulse.Load(n.env.Self)
	s.DiskFull, s.DiskStalled, s.DamagedSegments = n.store.Room() >= wire.Short, n.shape.stalled, len(n.store.Damages())
	for _, m := range n.Catalog().Members {
		if m.Present() {
			s.Members++
		}
		if n.pulse.Alive(m.ID) {
			s.MembersAlive++
		}
	}
	s.Replicas, s.ReplicasBehind = n.host.Census()
	s.PendingRequests, s.PendingBytes = n.frontend.Pending()
	return s
}
