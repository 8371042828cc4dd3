package catalog

import "github.com/detq/detq/internal/wire"

// Usage counts what a catalog has, so that no change has to go through all topics.
type Usage struct {
	// These include the deleted topics that are not yet forgotten.
	Topics, Partitions, Groups int
	LabelBytes                 int

	loads map[wire.NodeID]Load // No load is zero.
}

// A Load is what a node will have once all moves are done, of the partitions that still run.
type Load struct {
	Leads         int // The partitions whose preferred leader it is.
	Replicas      int
	GroupReplicas int // Counts each group once for each of those replicas of its topic.
}

// These are about the bytes of memory that things take even when they are idle. The loads "topics" and "groups" of bench/costs measure a node with many.
const (
	// ReplicaBytes is for a replica of a partition without its queue: Raft's state, the store's, and a leader's.
	ReplicaBytes = 6 << 10
	// IdleQueueBytes and IdleGroupBytes are for the queue, and for each group in it.
	IdleQueueBytes = 1536
	IdleGroupBytes = 1664

	// A node may have the catalog four times: its own copy and the node manager's, each also encoded.
	topicBytes     = 2400
	partitionBytes = 300
	groupBytes     = 1400
	copies         = 4
)

// Usage returns the catalog's counts.
func (c *Catalog) Usage() Usage { return c.usage }

// Load returns a node's load.
func (c *Catalog) Load(node wire.NodeID) Load { return c.usage.loads[node] }

// Memory returns about how many bytes the catalog takes on a node.
func (c *Catalog) Memory() int {
	u := &c.usage
	return topicBytes*u.Topics + partitionBytes*u.Partitions + groupBytes*u.Groups + copies*u.LabelBytes
}

// IdleMemory returns about how many bytes the replicas take while they are idle.
func (l Load) IdleMemory() int {
	return (ReplicaBytes+IdleQueueBytes)*l.Replicas + IdleGroupBytes*l.GroupReplicas
}

// add counts a topic in if sign is 1, and out if it is -1.
func (u *Usage) add(topic *Topic, sign int) {
	u.Topics += sign
	u.Partitions += sign * len(topic.Placement)
	u.Groups += sign * len(topic.Groups)
	u.LabelBytes += sign * topic.Labels.Bytes()
	if !topic.HasReplicas() {
		return
	}
	for _, assignment := range topic.Placement {
		for i, replica := range assignment.Target() {
			load := u.loads[replica.Node()]
			load.Replicas += sign
			load.GroupReplicas += sign * len(topic.Groups)
			if i == 0 {
				load.Leads += sign
			}
			u.loads[replica.Node()] = load
			if load == (Load{}) {
				delete(u.loads, replica.Node())
			}
		}
	}
}
