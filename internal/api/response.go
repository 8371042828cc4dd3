package api

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/detq/detq/internal/wire"
)

// A Response is the answer to a [Request]: an [*Error] or a pointer to one of these types.
type Response interface{ response() }

func (*Error) response()       {}
func (*Published) response()   {}
func (*Messages) response()    {}
func (*Settled) response()     {}
func (*Batched) response()     {}
func (*Forwarded) response()   {}
func (*Purged) response()      {}
func (*Redriven) response()    {}
func (*Unblocked) response()   {}
func (*DeadLetters) response() {}
func (*ClusterInfo) response() {}
func (*Recovery) response()    {}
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
	// ByAlias says that the duplicate was found by [Publish.Alias], so the stored copy has the alias as its id.
	// The SQS edge needs that to answer with the stored copy's MessageId.
	ByAlias bool `json:"-"`
}

// Messages answers a fetch or a read.
type Messages struct {
	Messages []Message   `json:"messages"`
	Next     wire.Offset `json:"next,omitempty"`  // For a read: the offset that the next message published gets.
	First    wire.Offset `json:"first,omitempty"` // For a read: the offset of the first message that has not been dropped.

	// For a fetch that got some: how long they are leased, unless they were settled
	// as they went out, and which of them must be handled one after another.
	Lease Duration `json:"lease,omitempty"`
	Order Order    `json:"order,omitempty"`
	// MaxLease is how long after this reply their leases end for good, if the group limits that.
	MaxLease Duration `json:"max_lease,omitempty"`
}

// Settled answers a [Settle], receipt by receipt.
type Settled struct {
	Results []string `json:"results"`
}

// Forwarded answers a [Forward].
type Forwarded struct {
	Result string `json:"result"`
}

// Purged says how many messages a purge has dropped.
type Purged struct {
	Topic string `json:"topic"`
	Count uint64 `json:"purged"`
}

// Redriven says how many dead letters are on their way back.
type Redriven struct {
	Count  uint64 `json:"redriven"`
	DLQ    string `json:"dlq"`
	Cursor string `json:"cursor,omitempty"` // If there may be more: send the request again with it.
	// Earlier counts those that were left, because a deleted topic of the same name made them.
	Earlier uint64 `json:"earlier,omitempty"`

	// A dry run and a discard send nothing back. Each has its own count in place of Count.
	Matched   *uint64 `json:"matched,omitempty"`
	Discarded *uint64 `json:"discarded,omitempty"`
}

// Taken returns how many dead letters the request has sent back, matched or discarded, whichever it was to do.
func (r *Redriven) Taken() uint64 { return *cmp.Or(r.Matched, r.Discarded, &r.Count) }

// SetTaken sets the count that answers a request.
func (r *Redriven) SetTaken(req *Admin, count uint64) {
	switch {
	case req.DryRun:
		r.Matched = &count
	case req.Discard:
		r.Discarded = &count
	default:
		r.Count = count
	}
}

// Unblocked says how many messages a retry has made ready, or a reject has made dead letters of.
type Unblocked struct {
	Count uint64 `json:"unblocked"`
}

// TopicInfo describes a topic. In a list it has no partitions.
type TopicInfo struct {
	Name             string          `json:"name"`
	Created          time.Time       `json:"created"`
	Settings         TopicSettings   `json:"settings"`
	Groups           []string        `json:"groups"`
	Partitions       []PartitionInfo `json:"partitions,omitempty"`
	PinnedBy         string          `json:"pinned_by,omitempty"`          // The group with the oldest unsettled message.
	PinnedAgeSeconds float64         `json:"pinned_age_seconds,omitempty"` // The age of that message.
	Stale            bool            `json:"stale,omitempty"`              // The node manager could not confirm that this is up to date.
	// Cursor is set if there are more groups or partitions: ask topic.show for them with it.
	Cursor string `json:"cursor,omitempty"`
	// Depth is set only in a list, and not by a node of release 95f6df8.
	Depth *TopicDepth `json:"depth,omitempty"`
}

// topicInfoFields is a [TopicInfo] without its methods.
type topicInfoFields TopicInfo

// MarshalJSON writes on-full even if that has its default, so that a reader need not know what its absence means.
func (t TopicInfo) MarshalJSON() ([]byte, error) {
	t.Settings.OnFull = cmp.Or(t.Settings.OnFull, Refuse)
	return MustMarshal(topicInfoFields(t)), nil
}

// UnmarshalJSON undoes [TopicInfo.MarshalJSON], so that equal settings stay equal values.
func (t *TopicInfo) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*topicInfoFields)(t))
	if t.Settings.OnFull == Refuse {
		t.Settings.OnFull = ""
	}
	return err
}

// TopicDepth says how much a topic holds.
type TopicDepth struct {
	Messages uint64 `json:"messages"` // All that are stored, settled or not.
	Bytes    uint64 `json:"bytes"`
	// Unsettled counts the messages that are unsettled in the group which has most of them. Without a group, all are.
	Unsettled uint64 `json:"unsettled"`
	Estimated bool   `json:"estimated,omitempty"`            // Unsettled rests on a group's [GroupDepth.Estimated].
	Uncounted int    `json:"uncounted_partitions,omitempty"` // How many partitions are left out, since no leader has answered for them.
}

// GroupDepth says how much a group has yet to settle. The figures are those of [GroupInfo].
type GroupDepth struct {
	Ready            uint64  `json:"ready"`
	Leased           uint64  `json:"leased"`
	Waiting          uint64  `json:"waiting"`
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Estimated        bool    `json:"estimated,omitempty"`            // The group has a filter, and Ready is an estimate.
	Uncounted        int     `json:"uncounted_partitions,omitempty"` // As in [TopicDepth].
}

// PartitionInfo describes a partition. If no leader answered, only ID and Replicas are known.
type PartitionInfo struct {
	ID        wire.Partition `json:"id"`
	Leader    string         `json:"leader"`
	Replicas  []string       `json:"replicas"`
	InSync    []string       `json:"in_sync"`
	MovingTo  []string       `json:"moving_to,omitempty"` // The replicas after the current move.
	First     wire.Offset    `json:"first"`
	Next      wire.Offset    `json:"next"`
	Missing   uint64         `json:"missing,omitempty"` // The offsets between those two whose messages have been dropped.
	Bytes     uint64         `json:"bytes"`
	PinnedBy  string         `json:"pinned_by,omitempty"`
	Outbox    uint64         `json:"outbox"`              // Forwards, dead letters and redrives that have yet to reach their topic.
	Abandoned uint64         `json:"abandoned,omitempty"` // Those that never did, because it was deleted.
}

// Topics lists the topics by name.
type Topics struct {
	Topics []TopicInfo `json:"topics"`
	Cursor string      `json:"cursor,omitempty"` // If there are more: send the request again with it.
	Stale  bool        `json:"stale,omitempty"`
	Silent []string    `json:"silent,omitempty"` // The nodes that have not answered. The depths lack the partitions that they lead.
}

// Deleted confirms that a topic or a group is gone.
type Deleted struct {
	Name string `json:"deleted"`
}

// GroupSummary is what the catalog knows of a group, and in a list also its depth.
type GroupSummary struct {
	Name     string        `json:"name"`
	Topic    string        `json:"topic"`
	Created  time.Time     `json:"created"`
	Settings GroupSettings `json:"settings"`
	Paused   bool          `json:"paused"`
	// Depth is set only in a list, and not by a node of release 95f6df8.
	Depth *GroupDepth `json:"depth,omitempty"`
}

// GroupInfo describes a group, summed over its topic's partitions.
type GroupInfo struct {
	GroupSummary
	Ready            uint64           `json:"ready"`
	Leased           uint64           `json:"leased"`
	Waiting          uint64           `json:"waiting"`
	DeadLettered     uint64           `json:"dead_lettered"`
	DeadPending      uint64           `json:"dead_letters_pending"` // Those that have yet to reach their topic.
	Expired          uint64           `json:"expired"`
	Leases           []LeaseInfo      `json:"leases"`  // A sample, lowest offsets first.
	Blocked          []BlockedInfo    `json:"blocked"` // Also a sample, lowest offsets first.
	OldestAgeSeconds float64          `json:"oldest_age_seconds"`
	Unavailable      []wire.Partition `json:"unavailable_partitions,omitempty"` // Left out of the sums.
	Stale            bool             `json:"stale,omitempty"`
	Estimated        bool             `json:"estimated,omitempty"` // The group has a filter, and Ready is an estimate.

	// These are set only by group.show. Consumers has those that wait or have lately fetched, by name.
	// If there are too many, it has the most recent, and MoreConsumers counts the rest.
	Consumers     []ConsumerInfo `json:"consumers,omitzero"`
	MoreConsumers int            `json:"more_consumers,omitempty"`
	Silent        []string       `json:"silent,omitempty"` // The nodes whose consumers are not known.
}

// ConsumerInfo describes the consumers that fetch under one name through one node.
type ConsumerInfo struct {
	Name            string  `json:"name"`
	Node            string  `json:"node"`
	Waiting         bool    `json:"waiting"`           // A fetch is open.
	LastSeenSeconds float64 `json:"last_seen_seconds"` // How long ago its last fetch ended, or 0 while one is open.
}

// LeaseInfo describes the unsettled messages of one fetch. Offset and Attempt are its first message's.
type LeaseInfo struct {
	Consumer      string         `json:"consumer"`
	Partition     wire.Partition `json:"partition"`
	Offset        wire.Offset    `json:"offset"`
	Attempt       wire.Attempt   `json:"attempt"`
	Messages      int            `json:"messages"`
	EndsInSeconds float64        `json:"ends_in_seconds"`
}

// BlockedInfo describes a message that waits for a retry, or blocks its key with a delay.
type BlockedInfo struct {
	Key          string         `json:"key"`
	Partition    wire.Partition `json:"partition"`
	Offset       wire.Offset    `json:"offset"`
	Attempts     wire.Attempt   `json:"attempts"`
	Behind       uint64         `json:"behind"` // Messages known to wait for it.
	DueInSeconds float64        `json:"due_in_seconds"`
	Reason       string         `json:"reason"`
}

// Groups lists the groups of one topic or of all, by topic and then by name.
type Groups struct {
	Groups []GroupSummary `json:"groups"`
	Cursor string         `json:"cursor,omitempty"` // If there are more: send the request again with it.
	Stale  bool           `json:"stale,omitempty"`
	Silent []string       `json:"silent,omitempty"` // As in [Topics].
}
