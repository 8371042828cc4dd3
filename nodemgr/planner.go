package nodemgr

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

const (
	// maxIncoming is how many new replicas one node copies at a time.
	maxIncoming = 4
	// maxReassignments bounds one change of the catalog.
	maxReassignments = 256
	// giveUpAfter is how long a move waits for a dead node that was to get a replica, before it chooses another.
	giveUpAfter = 5 * time.Second
)

// A planner compares where the shards' replicas are with where they should be, and orders the next moves.
// It lives for one call of [plan], and needs only the catalog and the heartbeats, so a new leader carries on where the last one stopped.
//
// It never changes the catalog, and it asserts these invariants as it adds each order:
//
//   - A plan has at most maxReassignments orders, and at most one for a shard.
//   - No order leaves a shard without replicas.
//   - No order gives a new replica to a node that is already copying maxIncoming.
type planner struct {
	nodeLoads    // As they will be once the orders, too, have been carried out.
	cat          *catalog.Catalog
	health       health
	rebuildAfter time.Duration // A node that has been dead this long has its replicas rebuilt on others.
	brokers      int           // The number of eligible brokers.
	backoff      *placementBackoff

	orders []catalog.Reassignment
	busy   bool // Some move is under way, or waits for a node that is copying as much as it may.
}

// plan returns the next reassignments. It ends a rebalance when there is nothing left to move.
func plan(cat *catalog.Catalog, h health, rebuildAfter time.Duration, backoff *placementBackoff) catalog.TopologyChange {
	healthy := func(id wire.NodeID) bool { return h.Staying(id) && h.DiskPressure(id) == peer.PressureOK }
	p := &planner{
		nodeLoads:    countLoads(cat, healthy),
		cat:          cat,
		health:       h,
		rebuildAfter: rebuildAfter,
		brokers:      len(cat.EligibleNodes(wire.BrokerRole)),
		backoff:      backoff,
	}
	for _, assignment := range cat.Assignments() {
		if assignment.Move != nil && p.movable(assignment) {
			p.busy = true
			p.countIncoming(assignment, assignment.Target(), 1)
		}
	}
	// Shards that lack replicas come before those that are only unevenly spread.
	p.orderMoves(p.chooseReplicas)
	p.orderMoves(p.spread)
	for shard, assignment := range cat.Assignments() {
		p.balanceLeader(shard, assignment)
	}
	change := catalog.TopologyChange{Reassignments: p.orders}
	if cat.Rebalancing && !p.busy && len(p.orders) == 0 {
		change.Rebalancing = new(false)
	}
	return change
}

// orderMoves moves each shard to the replicas that choose returns for it. A result of nil leaves the shard alone.
func (p *planner) orderMoves(choose func(wire.Shard, catalog.Assignment) []wire.ReplicaID) {
	for shard, assignment := range p.cat.Assignments() {
		if p.movable(assignment) && p.mayOrder(shard) {
			p.orderMove(shard, assignment, choose(shard, assignment))
		}
	}
}

// movable reports whether a shard may have a leader to carry out a move. An unclean recovery is never superseded here.
func (p *planner) movable(a catalog.Assignment) bool {
	if a.Move == nil {
		return p.health.MajorityAlive(a.Replicas)
	}
	return !a.Move.Forced && (p.health.MajorityAlive(a.Replicas) || p.health.MajorityAlive(a.Move.To))
}

// mayOrder reports whether the plan has room for another order, and has none for a shard yet.
func (p *planner) mayOrder(shard wire.Shard) bool {
	return len(p.orders) < maxReassignments && !slices.ContainsFunc(p.orders, func(r catalog.Reassignment) bool { return r.Shard == shard })
}

func (p *planner) addOrder(shard wire.Shard, a catalog.Assignment) {
	if !p.mayOrder(shard) || len(a.Target()) == 0 {
		panic(fmt.Sprintf("nodemgr: shard %s is ordered to the replicas %v, after the orders %+v", shard, a.Target(), p.orders))
	}
	p.orders = append(p.orders, catalog.Reassignment{Shard: shard, Assignment: a})
}

// countIncoming adds to the loads the replicas that a move has to copy, or with a sign of -1 takes them off.
func (p *planner) countIncoming(a catalog.Assignment, to []wire.ReplicaID, sign int) {
	for _, replica := range to {
		if !slices.Contains(a.Replicas, replica) {
			p.nodeOf(replica).incoming += sign
		}
	}
}

// orderMove starts a move, unless it would change nothing or one of its nodes is already copying as much as it may.
func (p *planner) orderMove(shard wire.Shard, a catalog.Assignment, to []wire.ReplicaID) {
	goal := a.Target()
	isNew := func(replica wire.ReplicaID) bool { return !slices.Contains(goal, replica) }
	unchanged := len(to) == len(goal) && !slices.ContainsFunc(to, isNew)
	if to == nil || unchanged {
		return
	}
	p.busy = true
	mustWait := func(replica wire.ReplicaID) bool {
		return a.On(replica.Node()) == 0 && p.nodeOf(replica).incoming >= maxIncoming
	}
	if slices.ContainsFunc(to, mustWait) {
		return
	}
	for _, replica := range goal {
		cancelled := !slices.Contains(to, replica) && !slices.Contains(a.Replicas, replica)
		if cancelled && p.health.DiskPressure(replica.Node()) != peer.PressureOK {
			p.backoff.add(shard, replica.Node())
		}
	}
	p.count(shard, goal, -1)
	p.count(shard, to, 1)
	p.countIncoming(a, goal, -1)
	p.countIncoming(a, to, 1)
	for _, replica := range to {
		if node := p.nodeOf(replica); a.On(node.ID) == 0 && node.incoming > maxIncoming {
			panic(fmt.Sprintf("nodemgr: with shard %s, node %d is to copy %d replicas at once, of at most %d",
				shard, node.ID, node.incoming, maxIncoming))
		}
	}
	p.addOrder(shard, a.Toward(to, p.cat.Revision+1))
}

// needs returns how many replicas a shard should have, and the role that their nodes must have.
func (p *planner) needs(shard wire.Shard, a catalog.Assignment) (role wire.Roles, count int) {
	if shard != wire.ManagerShard {
		return wire.BrokerRole, wantedReplicas(p.cat.TopicByID(shard.Topic()).Settings, len(a.Replicas), p.brokers)
	}
	// A node that is down counts only if it is a voter already. Otherwise a move to five voters would wait for it, where three would do.
	eligible := p.cat.EligibleNodes(wire.ManagerRole)
	available := 0
	for _, member := range eligible {
		if p.health.Alive(member.ID) || peer.Among(a.Replicas, member.ID) != 0 {
			available++
		}
	}
	return wire.ManagerRole, max(catalog.ManagerVoters(available), min(len(eligible), 3), 1)
}

// target returns the node for one more replica of a shard that has the existing ones, or nil if none can take it now.
func (p *planner) target(shard wire.Shard, role wire.Roles, existing []wire.ReplicaID) *nodeLoad {
	return p.best(existing, func(node *nodeLoad) bool {
		return node.Eligible(role) && node.unhealthy == 0 && !p.backoff.blocks(shard, node.ID)
	})
}

// replicaOn returns the shard's replica on a node or, if it has none there, an id that has never been used.
func (p *planner) replicaOn(node *nodeLoad, a catalog.Assignment) wire.ReplicaID {
	return cmp.Or(a.On(node.ID), wire.ReplicaOn(node.ID, uint32(p.cat.Revision+1)))
}

// chooseReplicas returns as many replicas as a shard needs, on nodes that can keep them.
// It returns nil if the shard has those already, or if no majority of the best choice is alive.
func (p *planner) chooseReplicas(shard wire.Shard, a catalog.Assignment) []wire.ReplicaID {
	role, count := p.needs(shard, a)
	unwanted := func(replica wire.ReplicaID) bool { return p.mustLeave(replica, role, a) }
	if len(a.Target()) == count && !slices.ContainsFunc(a.Target(), unwanted) {
		return nil
	}
	to := slices.DeleteFunc(slices.Clone(a.Target()), unwanted)
	for len(to) > count {
		to = without(to, p.worst(to))
	}
	for len(to) < count {
		node := p.target(shard, role, to)
		if node == nil {
			break
		}
		to = append(to, p.replicaOn(node, a))
	}
	// If there is no better place, replicas stay where they are: first those on live nodes, then the others.
	for _, alive := range []bool{true, false} {
		for _, replica := range a.Replicas {
			canStay := p.health.Alive(replica.Node()) == alive && !p.nodeOf(replica).Lost
			if canStay && len(to) < count && !slices.Contains(to, replica) {
				to = append(to, replica)
			}
		}
	}
	if !p.health.MajorityAlive(to) {
		return nil
	}
	return to
}

// mustLeave reports whether a replica should go to another node. One that is still being copied is given up sooner.
func (p *planner) mustLeave(replica wire.ReplicaID, role wire.Roles, a catalog.Assignment) bool {
	deadFor := p.health.Silence(replica.Node())
	if !p.nodeOf(replica).Eligible(role) || deadFor >= p.rebuildAfter {
		return true
	}
	copying := !slices.Contains(a.Replicas, replica)
	return copying && (deadFor >= giveUpAfter || p.health.DiskPressure(replica.Node()) != peer.PressureOK)
}

// worst returns the replica to do without: one on an unhealthy node, then in the most crowded zone, then on the busiest node.
func (p *planner) worst(replicas []wire.ReplicaID) wire.ReplicaID {
	return slices.MaxFunc(replicas, func(x, y wire.ReplicaID) int {
		a := p.nodeOf(x)
		b := p.nodeOf(y)
		return cmp.Or(a.unhealthy-b.unhealthy, p.sameZone(a, replicas)-p.sameZone(b, replicas), a.replicas-b.replicas, b.leads-a.leads)
	})
}

// spread returns a shard's replicas with one of them moved to a less crowded zone, or nil.
// During a rebalance, a node with at least two replicas fewer will do too.
func (p *planner) spread(shard wire.Shard, a catalog.Assignment) []wire.ReplicaID {
	rebalancing := p.cat.Rebalancing && shard != wire.ManagerShard
	sharesZone := func(replica wire.ReplicaID) bool { return p.sameZone(p.nodeOf(replica), a.Replicas) > 0 }
	isDown := func(replica wire.ReplicaID) bool { return !p.health.Alive(replica.Node()) }
	if a.Move != nil {
		return nil
	}
	mayGain := rebalancing || slices.ContainsFunc(a.Replicas, sharesZone)
	if !mayGain || slices.ContainsFunc(a.Replicas, isDown) {
		return nil
	}
	role, _ := p.needs(shard, a)
	busiestFirst := slices.SortedStableFunc(slices.Values(a.Replicas), func(x, y wire.ReplicaID) int {
		return p.nodeOf(y).replicas - p.nodeOf(x).replicas
	})
	for _, replica := range busiestFirst {
		rest := without(a.Replicas, replica)
		from := p.nodeOf(replica)
		to := p.target(shard, role, rest)
		if to == nil {
			continue
		}
		zoneGain := p.sameZone(from, rest) - p.sameZone(to, rest)
		evensLoad := rebalancing && to.replicas+1 < from.replicas
		if zoneGain > 0 || zoneGain == 0 && evensLoad {
			return append(rest, p.replicaOn(to, a))
		}
	}
	return nil
}

// without returns a copy of replicas that lacks one.
func without(replicas []wire.ReplicaID, one wire.ReplicaID) []wire.ReplicaID {
	return slices.DeleteFunc(slices.Clone(replicas), func(replica wire.ReplicaID) bool { return replica == one })
}

// balanceLeader changes a partition's preferred leader if another replica's node leads at least two fewer. That copies no data.
func (p *planner) balanceLeader(shard wire.Shard, a catalog.Assignment) {
	if shard == wire.ManagerShard || a.Move != nil || !p.health.Alive(a.Replicas[0].Node()) {
		return
	}
	best := 0
	for i, replica := range a.Replicas {
		node := p.nodeOf(replica)
		if p.health.Staying(node.ID) && node.Eligible(wire.BrokerRole) && node.leads < p.nodeOf(a.Replicas[best]).leads {
			best = i
		}
	}
	from := p.nodeOf(a.Replicas[0])
	to := p.nodeOf(a.Replicas[best])
	if to.leads+1 >= from.leads || !p.mayOrder(shard) {
		return
	}
	from.leads--
	to.leads++
	a.Replicas = slices.Clone(a.Replicas)
	a.Replicas[0], a.Replicas[best] = a.Replicas[best], a.Replicas[0]
	p.addOrder(shard, a)
}
