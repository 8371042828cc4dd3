package catalog

import (
	"iter"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// An Assignment says where a shard's replicas are, and where they are going. A node has at most one
// of them, and deletes it only when a committed assignment no longer includes it.
type Assignment struct {
	// Replicas are the voters as of the last finished move. The preferred leader is first.
	Replicas []wire.ReplicaID `json:"replicas"`
	Moved    bool             `json:"moved,omitempty"` // Replicas are no longer those that the shard began with.
	Move     *Move            `json:"move,omitempty"`  // Nil unless a move is under way.
}

// A Move is the node manager's order to a shard to change its voters. The shard's leader carries it out, one replica at a time.
type Move struct {
	// Epoch is the revision at which the move was ordered. A move supersedes any with a lower epoch.
	Epoch wire.Revision    `json:"epoch"`
	To    []wire.ReplicaID `json:"to"`
	// Superseded are the new replicas of unfinished moves that this one has superseded. The shard may already have added them.
	Superseded []wire.ReplicaID `json:"strays,omitempty"`
	// Fewest is the smallest number of voters that the shard can have had since its last finished move.
	Fewest int `json:"fewest"`
	// Forced orders an unclean recovery: the one replica in To goes on alone, with whatever log it has.
	Forced bool `json:"forced,omitempty"`
}

// Target returns the voters that the shard will have once its move, if any, has finished.
func (a Assignment) Target() []wire.ReplicaID {
	if a.Move != nil {
		return a.Move.To
	}
	return a.Replicas
}

// All returns every replica that the shard may have. Callers must not change the slice.
func (a Assignment) All() []wire.ReplicaID {
	if a.Move == nil {
		return a.Replicas
	}
	all := slices.Concat(a.Replicas, a.Move.To, a.Move.Superseded)
	slices.Sort(all)
	return slices.Compact(all)
}

// On returns the shard's replica on a node, or 0.
func (a Assignment) On(node wire.NodeID) wire.ReplicaID { return peer.Among(a.All(), node) }

// Toward returns the assignment with a move to the given voters, which supersedes any move under way.
func (a Assignment) Toward(to []wire.ReplicaID, epoch wire.Revision) Assignment {
	move := &Move{Epoch: epoch, To: to, Fewest: min(a.MinVoters(), len(to))}
	for _, replica := range a.All() {
		if !slices.Contains(a.Replicas, replica) && !slices.Contains(to, replica) {
			move.Superseded = append(move.Superseded, replica)
		}
	}
	a.Move = move
	return a
}

// MinVoters returns the smallest number of voters that the shard can have at present.
func (a Assignment) MinVoters() int {
	if a.Move != nil {
		return a.Move.Fewest
	}
	return len(a.Replicas)
}

// MaxReplicas returns how many replicas the shard has before or after its move, whichever is more.
func (a Assignment) MaxReplicas() int { return max(len(a.Replicas), len(a.Target())) }

// Assignment returns a shard's assignment, and whether the shard is among the [Catalog.Assignments].
func (c *Catalog) Assignment(shard wire.Shard) (Assignment, bool) {
	if shard == wire.ManagerShard {
		return c.Managers, true
	}
	topic := c.TopicByID(shard.Topic())
	if topic == nil || !topic.HasReplicas() || int(shard.Partition()) >= len(topic.Placement) {
		return Assignment{}, false
	}
	return topic.Placement[shard.Partition()], true
}

// Assignments yields the assignment of the node manager, then that of each partition that still runs.
func (c *Catalog) Assignments() iter.Seq2[wire.Shard, Assignment] {
	return func(yield func(wire.Shard, Assignment) bool) {
		if !yield(wire.ManagerShard, c.Managers) {
			return
		}
		for _, topic := range c.topics {
			if !topic.HasReplicas() {
				continue
			}
			for partition, assignment := range topic.Placement {
				if !yield(wire.ShardOf(topic.ID, wire.Partition(partition)), assignment) {
					return
				}
			}
		}
	}
}

// ReplicaCounts counts the replicas that each node may have, of the shards that still run.
func (c *Catalog) ReplicaCounts() map[wire.NodeID]int {
	counts := map[wire.NodeID]int{}
	for _, assignment := range c.Assignments() {
		for _, replica := range assignment.All() {
			counts[replica.Node()]++
		}
	}
	return counts
}

// HasReplicaOn reports whether any assignment has a replica on a node, even that of a deleted topic which is not yet forgotten.
func (c *Catalog) HasReplicaOn(node wire.NodeID) bool {
	onNode := func(a Assignment) bool { return a.On(node) != 0 }
	return onNode(c.Managers) || slices.ContainsFunc(c.topics, func(t *Topic) bool { return slices.ContainsFunc(t.Placement, onNode) })
}

// NameOf returns what users call a shard that [Catalog.Assignments] has yielded.
func (c *Catalog) NameOf(shard wire.Shard) api.ShardName {
	if shard == wire.ManagerShard {
		return api.ShardName{}
	}
	topic := c.TopicByID(shard.Topic())
	return api.ShardName{Topic: topic.Name, Partition: shard.Partition(), Deleted: topic.Deleted}
}

// Outage reports whether too few of a shard's voters are on nodes that are up, and if so describes the shard.
// During a move the assignment cannot tell who the voters are, so the answer goes by whether a node that is up leads the shard.
func (c *Catalog) Outage(shard wire.Shard, a Assignment, up func(wire.NodeID) bool, hasLeader bool) (api.Outage, bool) {
	var survivors, missing []wire.ReplicaID
	for _, replica := range a.All() {
		if up(replica.Node()) {
			survivors = append(survivors, replica)
		} else {
			missing = append(missing, replica)
		}
	}
	available := len(survivors) >= Majority(len(a.Replicas))
	if a.Move != nil {
		available = hasLeader || len(missing) == 0
	}
	if available {
		return api.Outage{}, false
	}
	return api.Outage{ShardName: c.NameOf(shard), Survivors: c.Hosts(survivors), Missing: c.Hosts(missing)}, true
}
