package nodemgr

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// renominateAfter is how long the first nominee has to win before the next replica is asked. It doubles twice.
const renominateAfter = 400 * time.Millisecond

// leaderless is the progress of the nominations for a partition that no live node claims to lead.
type leaderless struct {
	tries   int
	retryAt monotonic.Instant
}

// nominate asks one replica of each leaderless partition to campaign.
//
// A nomination is only advice: Raft's vote decides, and a replica that has a leader ignores it. Its
// benefits are that no election timer needs to run out, votes do not split, and new leaders are spread over the nodes.
func (m *Manager) nominate() {
	l := m.leader
	if l.checkAllLeaders {
		l.checkAllLeaders = false
		for shard := range m.state.catalog.Assignments() {
			m.suspect(shard)
		}
	}
	nominated := map[wire.NodeID]int{}
	shards, progresses := l.leaderless.KeyValues() // A copy, since the loop changes the map.
	for i, shard := range shards {
		assignment, runs := m.state.catalog.Assignment(shard)
		leader, _ := m.heartbeats.Leader(shard)
		if !runs || leader != 0 || !m.heartbeats.MajorityAlive(assignment.Replicas) {
			l.leaderless.Delete(shard)
			continue
		}
		progress := progresses[i]
		candidates := m.rankCandidates(assignment.Replicas, nominated)
		if m.env.Now >= progress.retryAt && len(candidates) > 0 {
			nominee := candidates[progress.tries%len(candidates)]
			nominated[nominee]++
			m.env.Send(nominee, &peer.Nominate{Shard: shard})
			m.env.Counters.Nominations++
			m.env.ReachIf(progress.tries > 0, mark.Renominated)
			progress.retryAt = m.env.Now.Add(renominateAfter << min(progress.tries, 2))
			progress.tries++
		}
		l.leaderless.Set(shard, progress)
	}
}

// suspect has the next nominations look at a partition, unless it has a leader.
func (m *Manager) suspect(shard wire.Shard) {
	if leader, _ := m.heartbeats.Leader(shard); leader != 0 || shard == wire.ManagerShard {
		return
	}
	progress, _ := m.leader.leaderless.Get(shard)
	m.leader.leaderless.Set(shard, progress)
}

// suspectChanged suspects the partitions that a change of the catalog has created or reassigned.
func (m *Manager) suspectChanged(change *catalog.Change) {
	for _, reassignment := range change.Reassignments {
		m.suspect(reassignment.Shard)
	}
	if topic := change.Put; topic != nil {
		for partition := range topic.Placement {
			m.suspect(wire.ShardOf(topic.ID, wire.Partition(partition)))
		}
	}
	if len(change.Members)+len(change.RemoveMembers) > 0 {
		m.leader.checkAllLeaders = true
	}
}

// rankCandidates returns the nodes that could lead a partition: the preferred leader, then the
// others by how many partitions they lead or have just been nominated for.
func (m *Manager) rankCandidates(replicas []wire.ReplicaID, nominated map[wire.NodeID]int) []wire.NodeID {
	var nodes []wire.NodeID
	for _, replica := range replicas {
		if m.heartbeats.Staying(replica.Node()) {
			nodes = append(nodes, replica.Node())
		}
	}
	others := nodes
	if len(nodes) > 0 && nodes[0] == replicas[0].Node() {
		others = nodes[1:]
	}
	load := func(id wire.NodeID) int { return m.heartbeats.LeaderCount(id) + nominated[id] }
	slices.SortStableFunc(others, func(a, b wire.NodeID) int { return load(a) - load(b) })
	return nodes
}
