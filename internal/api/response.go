package api

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// A Response is the answer to a [Request]: an [*Error] or one of the types in this file.
type Response interface{ response() }

func (*Error) response()       {}
func (*Published) response()   {}
func (*Messages) response()    {}
func (*Settled) response()     {}
func (*ClusterInfo) response() {}
func (*TopicInfo) response()   {}
func (*Topics) response()      {}
func (*Deleted) response()     {}
func (*GroupInfo) response()   {}
func (*Groups) response()      {}

// Published confirms a message. The names are JetStream's, so its clients work unchanged.
type Published struct {
	Topic     string         `json:"stream"`
	Offset    wire.Offset    `json:"seq"`
	Partition wire.Partition `json:"partition"`
	Duplicate bool           `json:"duplicate"`
}

// Messages answers a fetch or a read.
type Messages struct {
	Messages []Message   `json:"messages"`
	Next     wire.Offset `json:"next,omitempty"` // For a read: the offset that the next message published gets.
}

// Settled answers an ack or a nack, receipt by receipt.
type Settled struct {
	Results []string `json:"results"`
}

// ClusterInfo describes the cluster as the answering node sees it.
type ClusterInfo struct {
	ID            string     `json:"id"`
	Nodes         []NodeInfo `json:"nodes"`
	ManagerLeader string     `json:"manager_leader"`
	ManagerVoters []string   `json:"manager_voters"`
	Existed       bool       `json:"existed,omitempty"` // For init: there was nothing to found.
}

// NodeInfo describes one member.
type NodeInfo struct {
	Name    string   `json:"name"`
	Address string   `json:"address,omitempty"`
	Live    bool     `json:"live"`
	Roles   []string `json:"roles"`
	Leads   int      `json:"leads"` // Partitions.
}

// TopicInfo describes a topic. In a list it has no partitions.
type TopicInfo struct {
	Name       string          `json:"name"`
	Created    time.Time       `json:"created"`
	Settings   TopicSettings   `json:"settings"`
	Groups     []string        `json:"groups"`
	Partitions []PartitionInfo `json:"partitions,omitempty"`
	Stale      bool            `json:"stale,omitempty"` // The node manager could not vouch for this.
}

// PartitionInfo describes a partition. If no leader answered, only ID and Replicas are known.
type PartitionInfo struct {
	ID       wire.Partition `json:"id"`
	Leader   string         `json:"leader"`
	Replicas []string       `json:"replicas"`
	InSync   []string       `json:"in_sync"`
	First    wire.Offset    `json:"first"`
	Next     wire.Offset    `json:"next"`
}

// Topics lists the topics by name.
type Topics struct {
	Topics []TopicInfo `json:"topics"`
	Stale  bool        `json:"stale,omitempty"`
}

// Deleted confirms that a topic is gone.
type Deleted struct {
	Topic string `json:"deleted"`
}

// GroupSummary is what the catalogue knows of a group.
type GroupSummary struct {
	Name     string        `json:"name"`
	Topic    string        `json:"topic"`
	Created  time.Time     `json:"created"`
	Settings GroupSettings `json:"settings"`
}

// GroupInfo describes a group, summed over its topic's partitions.
type GroupInfo struct {
	GroupSummary
	Ready            uint64           `json:"ready"`
	Leased           uint64           `json:"leased"`
	Waiting          uint64           `json:"waiting"`
	DeadLettered     uint64           `json:"dead_lettered"`
	OldestAgeSeconds float64          `json:"oldest_age_seconds"`
	Unavailable      []wire.Partition `json:"unavailable_partitions,omitempty"` // Left out of the sums.
	Stale            bool             `json:"stale,omitempty"`
}

// Groups lists a topic's groups by name.
type Groups struct {
	Groups []GroupSummary `json:"groups"`
	Stale  bool           `json:"stale,omitempty"`
}
