package node

import (
	"fmt"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// Name returns the name that is stored in the data directory.
func (n *Node) Name() string { return n.self.Name }

// Catalog returns the node's copy of the catalog, or nil if it is not a member. The next step may change or replace it.
func (n *Node) Catalog() *catalog.Catalog {
	if !n.isMember() {
		return nil
	}
	return n.catalogs.Catalog()
}

// Cluster returns the cluster that the data directory belongs to, or 0 if it is empty.
// Unlike [Node.Catalog], it is also known while the node waits for the others in --join to answer.
func (n *Node) Cluster() wire.ClusterID {
	if n.isMember() {
		return n.Catalog().Cluster
	}
	return n.bootstrapper.ClusterInPeerCheck()
}

// Active reports whether the node is a member that is not stopping. It then serves requests about the cluster, whatever its roles.
func (n *Node) Active() bool { return n.isMember() && !n.stopping() }

// Serves reports whether clients that can choose their node should choose this one.
func (n *Node) Serves() bool {
	return n.Active() && n.self.Roles.Has(wire.FrontendRole) && n.frontend.Locked() == nil
}

// Replicas describes the node's replicas, for the simulator to print.
func (n *Node) Replicas() []inspect.Replica {
	if !n.isMember() {
		return nil
	}
	return n.host.States()
}

// Stats describes the node's replica of a partition, and a group in it. It returns nil for the node manager.
func (n *Node) Stats(shard wire.Shard, group wire.GroupID) *wire.PartitionStats {
	return n.broker.Stats(shard, group)
}

// Status returns the node's condition, for health checks and metrics.
func (n *Node) Status() inspect.Node {
	s := inspect.Node{Counters: n.env.Counters, Latencies: n.env.Latencies, FreeBytes: n.store.Free()}
	if !n.isMember() {
		s.NotReady = n.bootstrapper.WhyNotMember()
		return s
	}
	s.NotReady = n.whyNotReady()
	if err := n.frontend.Locked(); err != nil && n.self.Roles.Has(wire.FrontendRole) {
		s.Locked = true
		s.NotReady = err.Description
	}
	manager, _ := n.catalogs.Leader(wire.ManagerShard)
	s.ManagerLed = manager != 0
	s.Keyring = n.Catalog().Keyring
	s.Revision = n.Catalog().Revision
	s.Staleness = n.catalogs.Staleness()
	s.Self = n.env.Self
	s.Leads = n.heartbeats.LeaderCount(n.env.Self)
	s.DiskFull = n.store.DiskPressure() >= peer.PressureFull
	s.DiskStalled = n.diskStalled
	s.DamagedSegments = len(n.store.DamagedSegments())
	s.Members, s.MembersAlive = n.countMembers()
	s.Replicas, s.ReplicasBehind = n.host.Counts()
	s.PendingRequests, s.PendingBytes = n.frontend.Pending()
	s.PendingRequests += n.capturing.heldReplies()
	s.Memory = n.Memory()
	s.MemoryPressure = n.heartbeats.Memory(n.env.Self).Pressure
	return s
}

// Memory returns what the node has charged to its budget. It takes constant time.
func (n *Node) Memory() (m machine.Memory) {
	if n.isMember() {
		m.State, m.Tables = n.broker.StateMemory()
		m.Reads = n.broker.ReadMemory()
		m.Replies = n.frontend.ReplyMemory()
		_, m.Requests = n.frontend.Pending()
		m.Requests += n.frontend.RosterMemory()
	}
	return m
}

// RecountStateMemory works out the State of a member's [Node.Memory] afresh. The simulator compares the two.
func (n *Node) RecountStateMemory() (int, error) { return n.broker.RecountStateMemory() }

// SetStateBytes changes the share of replicated state in a member's memory. The simulator calls it, to make the node short of memory.
func (n *Node) SetStateBytes(bytes int) { n.broker.SetStateBytes(bytes) }

// whyNotReady says why a member should get no traffic, or returns "".
func (n *Node) whyNotReady() string {
	if n.stopping() {
		return "this node is stopping"
	}
	if n.lifecycle.phase == running {
		return n.whyCutOff()
	}
	if why := n.whyBehind(); why != "" {
		return why
	}
	return "this node is starting"
}

// whyBehind says what a member that is starting has yet to catch up on, or returns "".
func (n *Node) whyBehind() string {
	if n.Catalog().Member(n.env.Self).Replaced {
		return "another data directory has taken this node's name; stop the node that runs on it, and this one takes the name back"
	}
	if rebuilding, _ := n.predecessorReplicas(); rebuilding > 0 {
		return fmt.Sprintf("%d replicas that this node lost with its disk are still being rebuilt", rebuilding)
	}
	if replicas, behind := n.host.Counts(); behind > 0 {
		return fmt.Sprintf("%d of this node's %d replicas have no leader or are still catching up", behind, replicas)
	}
	if n.catalogs.Behind() {
		return "this node's copy of the catalog is still catching up"
	}
	if leader, _ := n.catalogs.Leader(wire.ManagerShard); leader == 0 {
		return "the node manager has no leader yet"
	}
	newCluster := n.Catalog().LastTopic == 0
	if newCluster && n.env.Version < wire.LatestVersion && n.heartbeats.AllAcceptVersion(wire.LatestVersion) {
		return "the new cluster's version is still rising"
	}
	return ""
}

// whyCutOff says why a running node hears too few peers to serve clients, or returns "".
//
// That the node manager has no majority is not reason enough. If it failed every node's
// readiness, a load balancer would also take away the partitions that still work.
func (n *Node) whyCutOff() string {
	cat := n.Catalog()
	if n.heartbeats.MajorityAlive(cat.Managers.Replicas) {
		return ""
	}
	members, alive := n.countMembers()
	if alive >= catalog.Majority(members) {
		for _, assignment := range cat.Assignments() {
			if n.heartbeats.MajorityAlive(assignment.Replicas) {
				return ""
			}
		}
	}
	return fmt.Sprintf("this node hears from %d of the cluster's %d nodes, itself included, which is too few to serve; "+
		"see: detq cluster status", alive, members)
}

func (n *Node) countMembers() (present, alive int) {
	for _, member := range n.Catalog().Members {
		if member.Present() {
			present++
		}
		if n.heartbeats.Alive(member.ID) {
			alive++
		}
	}
	return present, alive
}
