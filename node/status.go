package node

import (
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Status is a node's condition, for health checks and metrics.
type Status struct {
	NotReady              string // Why the node should get no traffic, or "".
	Counters              machine.Counters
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
	s := Status{Counters: n.env.Counters}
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
