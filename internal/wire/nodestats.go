package wire

import "time"

// StatNode asks a node for the figures of the partitions that it leads. Answering takes neither a Raft message nor a log entry.
type StatNode struct{}

// Code implements [Coder].
func (*StatNode) Code(*Codec) {}

// NodeStats answers a [StatNode]. Counts of what has happened cover the node's times as leader since it started.
type NodeStats struct{ Topics []TopicTotals }

// Code implements [Coder].
func (m *NodeStats) Code(c *Codec) { Structs(c, &m.Topics) }

// TopicTotals sums the partitions of a topic.
type TopicTotals struct {
	Topic                   TopicID
	Led, UnderReplicated    uint64 // Partitions.
	Lag                     Index  // Of the voter that is furthest behind.
	Messages, Bytes, Outbox uint64
	Published               uint64
	Groups                  []GroupTotals
}

// Code implements [Coder].
func (m *TopicTotals) Code(c *Codec) {
	Uint(c, &m.Topic)
	Uint(c, &m.Lag)
	for _, n := range [...]*uint64{&m.Led, &m.UnderReplicated, &m.Messages, &m.Bytes, &m.Outbox, &m.Published} {
		Uint(c, n)
	}
	Structs(c, &m.Groups)
}

// GroupTotals sums a group over partitions.
type GroupTotals struct {
	Group                               GroupID
	Ready, Leased, Waiting, DeadPending uint64
	OldestAge                           time.Duration
	Estimated                           bool // As in [GroupStats].
	Activity
}

// Code implements [Coder].
func (m *GroupTotals) Code(c *Codec) {
	Uint(c, &m.Group)
	Int(c, &m.OldestAge)
	for _, n := range [...]*uint64{
		&m.Ready, &m.Leased, &m.Waiting, &m.DeadPending, &m.Delivered, &m.Redelivered, &m.Acked, &m.DeadLettered, &m.Expired,
	} {
		Uint(c, n)
	}
	if c.Since(Version2) {
		Bool(c, &m.Estimated)
	}
}

// Add takes in the figures of other partitions.
func (m *GroupTotals) Add(o GroupTotals) {
	m.Ready += o.Ready
	m.Leased += o.Leased
	m.Estimated = m.Estimated || o.Estimated
	m.Waiting += o.Waiting
	m.DeadPending += o.DeadPending
	m.OldestAge = max(m.OldestAge, o.OldestAge)
	m.Activity = m.Plus(o.Activity)
}

// Activity counts what has happened to a group's messages.
type Activity struct {
	Delivered    uint64 `json:"delivered"`
	Redelivered  uint64 `json:"redelivered"` // Those of the deliveries that were not a first attempt.
	Acked        uint64 `json:"acked"`       // Forwards count too.
	DeadLettered uint64 `json:"dead_lettered"`
	Expired      uint64 `json:"expired"`
}

// Plus returns the sum.
func (a Activity) Plus(b Activity) Activity {
	return Activity{
		Delivered:    a.Delivered + b.Delivered,
		Redelivered:  a.Redelivered + b.Redelivered,
		Acked:        a.Acked + b.Acked,
		DeadLettered: a.DeadLettered + b.DeadLettered,
		Expired:      a.Expired + b.Expired,
	}
}
