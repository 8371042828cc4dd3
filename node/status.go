package node

import (
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/wire"
)

// Status returns the node's condition.
func (n *Node) Status() inspect.Node {
	s := inspect.Node{Counters: n.env.Counters, Latencies: n.env.Latencies, FreeBytes: n.store.Free()}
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
	s.Revision, s.Self, s.Leads = n.Catalog().Revision, n.env.Self, n.pulse.Load(n.env.Self)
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
