package api

import (
	"fmt"

	"github.com/detq/detq/internal/wire"
)

// ClusterInfo describes the cluster as the answering node sees it.
type ClusterInfo struct {
	ID            string     `json:"id"`
	Nodes         []NodeInfo `json:"nodes"`
	ManagerLeader string     `json:"manager_leader"`
	ManagerVoters []string   `json:"manager_voters"`
	Existed       bool       `json:"existed,omitempty"`        // For init: there was nothing to found.
	EncryptionKey string     `json:"encryption_key,omitempty"` // The id of the master key in use.

	ClusterVersion wire.ClusterVersion `json:"cluster_version,omitempty"` // Left out by a node that is not yet a member, and by release 95f6df8.
	// VersionHeldBy says which nodes keep the version from rising to the answering node's latest, and how.
	VersionHeldBy []string `json:"version_held_by,omitempty"`

	Rebalancing bool       `json:"rebalancing"`
	Moving      int        `json:"moving"`   // Shards whose replicas are changing.
	Moves       []MoveInfo `json:"moves"`    // The first MaxListed of them.
	Stopped     []Outage   `json:"stopped"`  // The first MaxListed shards that have no live majority.
	Degraded    int        `json:"degraded"` // Shards that have a majority, and a replica down.
	// Closing names the first MaxListed deleted topics whose forwards or dead letters may still be on their way.
	Closing []string `json:"closing"`
}

// MaxListed bounds the lists in a description.
const MaxListed = 100

// NodeState says what a member is in for.
type NodeState string

// The states of a member.
const (
	Active   NodeState = "active"
	Draining NodeState = "draining" // Its replicas move away, and it gets no more.
	Leaving  NodeState = "leaving"  // The same; then it stops, and is forgotten.
)

// NodeInfo describes one member.
type NodeInfo struct {
	Name          string    `json:"name"`
	Address       string    `json:"address,omitempty"`
	Zone          string    `json:"zone,omitempty"`
	Live          bool      `json:"live"`
	Release       string    `json:"release"` // When it was last heard from. Empty if the answering node has not heard from it.
	Roles         []string  `json:"roles"`
	State         NodeState `json:"state"`
	Disk          string    `json:"disk,omitempty"`           // "low", "full" or "stalled", if so.
	EncryptionKey string    `json:"encryption_key,omitempty"` // The id of the first in its file.
	Leads         int       `json:"leads"`                    // Partitions.
	Replicas      int       `json:"replicas"`                 // The node manager's among them.
	// Rebuilding counts the replicas that were on a disk which the node has lost, and have no successor yet.
	Rebuilding int `json:"rebuilding,omitempty"`
}

// ShardName names a partition or, without a topic, the node manager.
type ShardName struct {
	Topic     string         `json:"topic,omitempty"`
	Partition wire.Partition `json:"partition"`
	Deleted   bool           `json:"deleted,omitempty"` // Its topic is, and another may have the name.
}

func (n ShardName) String() string {
	if n.Topic == "" {
		return "the node manager"
	}
	if n.Deleted {
		return fmt.Sprintf("partition %d of the deleted topic %q", n.Partition, n.Topic)
	}
	return fmt.Sprintf("partition %d of topic %q", n.Partition, n.Topic)
}

// MoveInfo describes a change of a shard's replicas. The counts are zero if its leader did not answer.
type MoveInfo struct {
	ShardName
	From     []string `json:"from"`
	To       []string `json:"to"`
	Copied   uint64   `json:"copied"` // Messages, by the new replica that has the fewest.
	Messages uint64   `json:"messages"`
	Blocked  string   `json:"blocked,omitempty"` // Why it cannot finish without an operator.
}

// An Outage is a shard without a majority.
type Outage struct {
	ShardName
	Survivors []string `json:"survivors"`
	Missing   []string `json:"missing"`
}

// Recovery says what going on without some nodes costs, or has cost.
type Recovery struct {
	Lost     []string `json:"lost"`
	Affected int      `json:"affected"` // Shards that go on from one survivor, or empty if there is none.
	Shards   []Outage `json:"shards"`   // The first MaxListed of them.
	Accepted bool     `json:"accepted"` // If not, nothing was changed.
}
