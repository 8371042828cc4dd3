package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// detailTimeout is how long a description waits for a detail that it can do without, such as the progress of a move.
const detailTimeout = 300 * time.Millisecond

// showCluster answers from this node's own view, and asks only how far the moves have got.
func (s *Service) showCluster(r admission.Request, _ *api.Admin) {
	info := s.clusterInfo()
	var calls router.FanOut
	for i := range info.Moves {
		move := &info.Moves[i]
		topic := s.router.Catalog().Topic(move.Topic)
		if topic == nil || move.Deleted {
			continue
		}
		calls.Add()
		s.router.Start(&router.Call{
			Topic: topic, Partition: move.Partition, Op: &wire.StatPartition{}, Deadline: s.env.Now.Add(detailTimeout),
			Done: func(result wire.Result, err *api.Error) {
				if stats, err := router.Expect[*wire.PartitionStats](result, err); err == nil {
					s.addProgress(move, stats)
				}
				calls.Done()
			},
		})
	}
	calls.Then(func() { r.Finish(info) })
}

// addProgress describes a move by the new replica that is furthest behind.
func (s *Service) addProgress(move *api.MoveInfo, stats *wire.PartitionStats) {
	copiedUntil := stats.Next
	for _, replica := range stats.Copies {
		copiedUntil = min(copiedUntil, max(replica.Next, stats.First))
	}
	move.Copied = uint64(copiedUntil - stats.First)
	move.Messages = uint64(stats.Next - stats.First)
	if stats.LostUntil != 0 {
		move.Blocked = fmt.Sprintf("%s cannot be copied, since no replica can read a file with offsets before %d (see the log of node %s). "+
			"Put the file back from a copy; or seek every group past it and set --retain 0s; or purge the topic",
			move.ShardName, stats.LostUntil, s.router.Catalog().Member(stats.Leader).Name)
	}
}

// clusterInfo describes the cluster from this node's catalog and from the heartbeats that it has heard.
func (s *Service) clusterInfo() *api.ClusterInfo {
	cat := s.router.Catalog()
	info := cat.Describe(func(m catalog.Member) bool { return s.heartbeats.Alive(m.ID) })
	info.ManagerLeader = cat.Member(s.router.Leader(wire.ManagerShard)).Name
	info.Rebalancing = cat.Rebalancing
	info.ClusterVersion = cat.ClusterVersion()
	info.VersionHeldBy = s.router.VersionHeldBy(wire.LatestVersion)
	if cat.Keyring != nil {
		info.EncryptionKey = string(cat.Keyring.Master)
	}
	replicas := cat.ReplicaCounts()
	for i := range info.Nodes {
		node := &info.Nodes[i]
		member := cat.MemberByName(node.Name)
		node.Leads = s.heartbeats.LeaderCount(member.ID)
		node.Replicas = replicas[member.ID]
		node.Release = s.heartbeats.Release(member.ID)
		for _, replaced := range cat.Predecessors(member) {
			node.Rebuilding += replicas[replaced.ID]
		}
		pressure := s.heartbeats.DiskPressure(member.ID)
		switch {
		case s.heartbeats.Stalled(member.ID):
			node.Disk = "stalled"
		case pressure >= peer.PressureFull:
			node.Disk = "full"
		case pressure == peer.PressureLow:
			node.Disk = "low"
		}
	}
	for shard, assignment := range cat.Assignments() {
		s.addShard(info, shard, assignment)
	}
	for _, topic := range cat.DeletedTopics() {
		if topic.Closing && len(info.Closing) < api.MaxListed {
			info.Closing = append(info.Closing, topic.Name)
		}
	}
	return info
}

// addShard counts a shard if it is moving, degraded or stopped.
func (s *Service) addShard(info *api.ClusterInfo, shard wire.Shard, assignment catalog.Assignment) {
	cat := s.router.Catalog()
	if assignment.Move != nil {
		info.Moving++
		if len(info.Moves) < api.MaxListed {
			move := api.MoveInfo{ShardName: cat.NameOf(shard), From: cat.Hosts(assignment.Replicas), To: cat.Hosts(assignment.Move.To)}
			info.Moves = append(info.Moves, move)
		}
	}
	isDown := func(replica wire.ReplicaID) bool { return !s.heartbeats.Alive(replica.Node()) }
	if !slices.ContainsFunc(assignment.All(), isDown) {
		return
	}
	outage, stopped := s.outage(shard, assignment, s.heartbeats.Alive)
	if !stopped {
		info.Degraded++
	} else if len(info.Stopped) < api.MaxListed {
		info.Stopped = append(info.Stopped, outage)
	}
}

// outage describes a shard, and reports whether it cannot work with only the nodes that are available.
func (s *Service) outage(shard wire.Shard, assignment catalog.Assignment, available func(wire.NodeID) bool) (api.Outage, bool) {
	hasLeader := s.router.Leader(shard) != 0
	return s.router.Catalog().Outage(shard, assignment, available, hasLeader)
}

// hideTopics leaves out the topics that a user does not see.
func hideTopics(info *api.ClusterInfo, grants *access.Grants) {
	hidden := func(topic string) bool { return topic != "" && !grants.Sees(topic) } // The node manager's shard has no topic.
	info.Moves = slices.DeleteFunc(info.Moves, func(move api.MoveInfo) bool { return hidden(move.Topic) })
	info.Stopped = slices.DeleteFunc(info.Stopped, func(outage api.Outage) bool { return hidden(outage.Topic) })
	info.Closing = slices.DeleteFunc(info.Closing, hidden)
}

// changeTopology drains, resumes or removes a node, or starts a rebalance. It answers once the order is given, not once it is carried out.
func (s *Service) changeTopology(r admission.Request, req *api.Admin) {
	proposal := router.Proposal{ID: s.requestID(r, req), Command: catalog.Command{Action: req.Action, Node: req.Node}}
	s.commitToCluster(r, proposal, func() { r.Finish(s.clusterInfo()) })
}

// commitToCluster calls then once this node's catalog shows a change, or else finishes the request with an error.
func (s *Service) commitToCluster(r admission.Request, p router.Proposal, then func()) {
	s.router.Commit(r, p, func(visible bool) {
		if !visible {
			r.Finish(api.OutcomeUnknown.Errorf("the change is committed, but has not reached this node; see: detq cluster status"))
			return
		}
		then()
	})
}

// A pendingInit is a "cluster init" that waits for the cluster to be of use.
type pendingInit struct {
	admission.Request
	existed bool // The cluster was there before the request.
}

// initCluster serves a "cluster init" that has reached a node which is a member already.
func (s *Service) initCluster(r admission.Request, _ *api.Admin) { s.AwaitCluster(r, true) }

// AwaitCluster answers a "cluster init" with the cluster's description, once the cluster is ready or the request's time is half spent.
func (s *Service) AwaitCluster(r admission.Request, existed bool) {
	s.inits = append(s.inits, pendingInit{r, existed})
}

// Tick answers each "cluster init" that need wait no longer.
func (s *Service) Tick() {
	var waiting []pendingInit
	for _, pending := range s.inits {
		info := s.clusterInfo()
		info.Existed = pending.existed
		if isReady(info) || pending.Deadline.Sub(s.env.Now) <= s.router.Timeout()/2 {
			pending.Finish(info)
		} else {
			waiting = append(waiting, pending)
		}
	}
	s.inits = waiting
}

// isReady reports whether the node manager has a leader, all nodes are up, and the cluster's version is not about to rise.
func isReady(info *api.ClusterInfo) bool {
	allLive := !slices.ContainsFunc(info.Nodes, func(node api.NodeInfo) bool { return !node.Live })
	versionSettled := info.ClusterVersion == wire.LatestVersion || info.VersionHeldBy != nil
	return info.ManagerLeader != "" && allLive && versionSettled
}
