package node

import (
	"errors"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/nodemgr"
)

// ErrRemoved ends a node that its cluster no longer counts as a member.
var ErrRemoved = errors.New("its node is no longer a member: it was removed, declared lost, or replaced by another data directory. " +
	"To join again, empty the directory")

// topology is what the node has last concluded from the members and the replica assignments in its catalog.
type topology struct {
	peers    []string // The addresses of the present members, as the driver has been told.
	mayLeave bool     // An operator is removing this node, and it has no replica left.
}

// followCatalog passes a change of this node's catalog on to the roles. It must be called right after the change, so that
// the change and the deletion of replicas that it causes share a frame of the WAL: a crash then keeps both or neither.
func (n *Node) followCatalog() {
	news := n.catalogs.TakeNews()
	if !news.Changed {
		return
	}
	n.followVersion()
	// Forgetting a deleted topic is no topology change, but may take the last replica from a node that is leaving.
	if news.TopologyChanged || n.Catalog().Member(n.env.Self).State != "" {
		n.followTopology()
	}
	n.broker.Reconcile(n.catalogs.Catalog(), news.Topics, news.Ended)
	if news.Replaced {
		n.broker.DropDeleted()
	}
	n.followCaptures(news)
	n.frontend.Refresh(news)
}

// followTopology acts on a change of the members or of the replica assignments.
func (n *Node) followTopology() {
	cat := n.catalogs.Catalog()
	self := cat.Member(n.env.Self)
	removed := self.ID == 0 || self.Lost
	if removed && !n.stopping() {
		n.env.Fail(ErrRemoved)
	}
	n.topology.mayLeave = self.State == api.Leaving && !cat.HasReplicaOn(self.ID)
	peers := []string{}
	for _, member := range cat.Members {
		if member.Present() && member.Address != "" {
			peers = append(peers, member.Address)
		}
	}
	if !slices.Equal(peers, n.topology.peers) {
		n.topology.peers = peers
		n.env.Out.Peers = peers
	}
	n.followManager()
}

// followManager opens, updates or deletes this node's replica of the node manager, as its assignment says.
func (n *Node) followManager() {
	assignment := n.catalogs.Catalog().Managers
	evicted := n.host.DropIfUnassigned(wire.ManagerShard, assignment)
	if evicted {
		n.manager = nil
	}
	if n.manager == nil && assignment.On(n.env.Self) != 0 && !n.store.RemovalPending(wire.ManagerShard) {
		manager, err := nodemgr.New(nodemgr.Config{
			Env: n.env, Limits: n.limits, Heartbeats: n.heartbeats, Host: n.host, Catalogs: n.catalogs, Membership: n.bootstrapper.Membership(),
		})
		if err != nil {
			n.env.Fail(err)
			return
		}
		n.manager = manager
	}
	if n.manager != nil {
		n.manager.Follow()
	}
}
