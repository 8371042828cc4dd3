package nodemgr

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// autoReplicas is the most that "replicas auto" gives.
const autoReplicas = 3

// A nodeLoad is a member, with the partitions that it will have once all moves are done.
type nodeLoad struct {
	catalog.Member
	unhealthy int // 1 if the node is down or under disk pressure, and otherwise 0, so that healthy nodes sort first.
	leads     int // The partitions whose preferred leader it is.
	replicas  int
	incoming  int // The new replicas that it is still copying. Only the planner counts them.
}

// nodeLoads are the loads of all members.
type nodeLoads struct {
	all  []*nodeLoad // Sorted by id.
	byID map[wire.NodeID]*nodeLoad
}

func countLoads(cat *catalog.Catalog, healthy func(wire.NodeID) bool) nodeLoads {
	loads := nodeLoads{byID: map[wire.NodeID]*nodeLoad{}}
	for _, member := range cat.Members {
		load := cat.Load(member.ID)
		node := &nodeLoad{Member: member, leads: load.Leads, replicas: load.Replicas}
		if !healthy(member.ID) {
			node.unhealthy = 1
		}
		loads.all = append(loads.all, node)
		loads.byID[member.ID] = node
	}
	return loads
}

func (ls nodeLoads) nodeOf(replica wire.ReplicaID) *nodeLoad { return ls.byID[replica.Node()] }

// count adds a shard's replicas to the loads, or with a sign of -1 takes them off. The node manager is no load.
func (ls nodeLoads) count(shard wire.Shard, replicas []wire.ReplicaID, sign int) {
	if shard == wire.ManagerShard {
		return
	}
	ls.nodeOf(replicas[0]).leads += sign
	for _, replica := range replicas {
		ls.nodeOf(replica).replicas += sign
	}
}

// sameZone returns how many of the replicas are on other nodes in a node's zone. A node without a zone shares it with none.
func (ls nodeLoads) sameZone(node *nodeLoad, replicas []wire.ReplicaID) (n int) {
	for _, replica := range replicas {
		if other := ls.nodeOf(replica); node.Zone != "" && other != node && other.Zone == node.Zone {
			n++
		}
	}
	return n
}

// best returns the node for one more replica of a shard that has the existing ones, or nil if no node is eligible.
// It prefers a healthy node, then the zone with the fewest of the shard's replicas, then the node with the fewest replicas.
func (ls nodeLoads) best(existing []wire.ReplicaID, eligible func(*nodeLoad) bool) (best *nodeLoad) {
	var bestSameZone int
	for _, node := range ls.all {
		if !eligible(node) || peer.Among(existing, node.ID) != 0 {
			continue
		}
		sameZone := ls.sameZone(node, existing)
		// A tie goes to the node that leads more. The other will soon be chosen as a leader, and gets a replica that way.
		better := best == nil ||
			cmp.Or(node.unhealthy-best.unhealthy, sameZone-bestSameZone, node.replicas-best.replicas, best.leads-node.leads) <= 0
		if better {
			best = node
			bestSameZone = sameZone
		}
	}
	return best
}

// place chooses the replicas of a new topic's partitions. Each partition's preferred leader is the broker that
// leads the fewest. A broker that is not healthy is used only when there are too few others.
//
// It runs when a command is applied, so any change to its choices needs a new cluster version.
func place(cat *catalog.Catalog, settings api.TopicSettings, healthy []wire.NodeID) []catalog.Assignment {
	loads := countLoads(cat, func(id wire.NodeID) bool { return slices.Contains(healthy, id) })
	isBroker := func(node *nodeLoad) bool { return node.Eligible(wire.BrokerRole) }
	brokers := slices.DeleteFunc(slices.Clone(loads.all), func(node *nodeLoad) bool { return !isBroker(node) })
	placement := make([]catalog.Assignment, settings.Partitions)
	for partition := range placement {
		leader := slices.MinFunc(brokers, func(a, b *nodeLoad) int {
			return cmp.Or(a.unhealthy-b.unhealthy, a.leads-b.leads, a.replicas-b.replicas)
		})
		leader.leads++
		leader.replicas++
		replicas := []wire.ReplicaID{wire.ReplicaOn(leader.ID, 0)}
		for len(replicas) < wantedReplicas(settings, 0, len(brokers)) {
			follower := loads.best(replicas, isBroker)
			follower.replicas++
			replicas = append(replicas, wire.ReplicaOn(follower.ID, 0))
		}
		placement[partition].Replicas = replicas
	}
	return placement
}

// wantedReplicas returns how many replicas a partition should have. With auto the number rises with the brokers, and never falls.
func wantedReplicas(settings api.TopicSettings, have, brokers int) int {
	return cmp.Or(int(settings.Replicas), min(max(have, brokers), autoReplicas))
}
