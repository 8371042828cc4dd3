package api

import "github.com/detq/detq/internal/wire"

// GetOverview asks for the statistics of all topics and groups that the user sees. Only a node's HTTP routes send it.
type GetOverview struct {
	Local bool // Count only the partitions that this node leads, or has led.
}

// TopicName implements [Request].
func (*GetOverview) TopicName() string { return "" }

// Overview answers a [GetOverview].
type Overview struct {
	Node    string       `json:"node"`
	Cluster *ClusterInfo `json:"cluster"`
	Silent  []string     `json:"silent"` // The members that have not answered, whose partitions the statistics lack.
	Topics  []TopicStats `json:"topics"`
	// DeletedOutbox counts the messages that deleted topics have yet to deliver to others.
	DeletedOutbox uint64 `json:"deleted_outbox"`
}

func (*Overview) response() {}

// TopicStats are a topic's statistics, summed over the partitions whose leaders have answered.
type TopicStats struct {
	Name            string            `json:"name"`
	Partitions      int               `json:"partitions"`
	Leaders         map[string]uint64 `json:"leaders"`    // How many partitions each node leads.
	Leaderless      int               `json:"leaderless"` // As this node sees it.
	UnderReplicated uint64            `json:"under_replicated"`
	ReplicaLag      wire.Index        `json:"replica_lag"`
	Messages        uint64            `json:"messages"`
	Bytes           uint64            `json:"bytes"`
	Outbox          uint64            `json:"outbox"`
	Published       uint64            `json:"published"`
	Groups          []GroupStats      `json:"groups"`
}

// GroupStats are to a group what [TopicStats] are to a topic.
type GroupStats struct {
	Name             string  `json:"name"`
	Paused           bool    `json:"paused"`
	DLQ              string  `json:"-"` // The name of its dead-letter topic, which the metrics need.
	Ready            uint64  `json:"ready"`
	Leased           uint64  `json:"leased"`
	Waiting          uint64  `json:"waiting"`
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	DeadPending      uint64  `json:"dead_letters_pending"`
	Estimated        bool    `json:"estimated,omitempty"` // The group has a filter, and Ready is an estimate.
	wire.Activity
}
