package wire

import "time"

// MaxListed bounds each list in [GroupStats]. The lowest offsets are the ones listed.
const MaxListed = 20

// PartitionStats answers a [StatPartition].
type PartitionStats struct {
	Leader      NodeID
	InSync      []NodeID
	Copies      []Copy
	First, Next Offset
	Missing     uint64 // The offsets between those two that are in gaps.
	LostUntil   Offset // If set, some messages before it can be read on no replica.
	Bytes       uint64

	PinnedBy  GroupID       // The group with the oldest unsettled message, if any has one.
	PinnedAt  Offset        // That group's Oldest.
	PinnedAge time.Duration // That group's OldestAge.
	Outbox    uint64        // Messages on their way to other partitions.
	Abandoned uint64        // Those that were dropped, because their topic was deleted.

	Group GroupStats
}

// Code implements [Coder].
func (m *PartitionStats) Code(c *Codec) {
	Uint(c, &m.Leader)
	List(c, &m.InSync, Uint)
	Structs(c, &m.Copies)
	Uint(c, &m.LostUntil)
	Uint(c, &m.First)
	Uint(c, &m.Next)
	Uint(c, &m.Bytes)
	Uint(c, &m.PinnedBy)
	Uint(c, &m.PinnedAt)
	Int(c, &m.PinnedAge)
	Uint(c, &m.Outbox)
	Uint(c, &m.Abandoned)
	m.Group.Code(c)
	if c.Since(Version2) {
		Uint(c, &m.Missing)
	}
}

// Messages counts the messages that the partition has.
func (m *PartitionStats) Messages() uint64 { return uint64(m.Next-m.First) - m.Missing }

// A Copy is a new replica that is still catching up.
type Copy struct {
	Node NodeID
	Next Offset // It is known to have the messages before this.
}

// Code implements [Coder].
func (m *Copy) Code(c *Codec) {
	Uint(c, &m.Node)
	Uint(c, &m.Next)
}

// GroupStats describes a group in one partition.
type GroupStats struct {
	Ready, Leased, Waiting uint64
	DeadLettered, Expired  uint64
	DeadPending            uint64        // Dead letters that have yet to reach their topic.
	Oldest                 Offset        // The first unsettled message that had no delay, or else the partition's next offset.
	OldestAge              time.Duration // The longest that an unsettled message has been due.
	Holders                []LeaseHolder
	Blocked                []Blocked

	// These are from [Version2] on.
	Estimated bool          // The group has a filter, and Ready is an estimate.
	Idle      time.Duration // For at least so long the partition has seen no consumer. It is zero unless the group has expire-after.
}

// Code implements [Coder].
func (m *GroupStats) Code(c *Codec) {
	for _, n := range [...]*uint64{&m.Ready, &m.Leased, &m.Waiting, &m.DeadLettered, &m.Expired, &m.DeadPending} {
		Uint(c, n)
	}
	Uint(c, &m.Oldest)
	Int(c, &m.OldestAge)
	Structs(c, &m.Holders)
	Structs(c, &m.Blocked)
	if c.Since(Version2) {
		Bool(c, &m.Estimated)
		Int(c, &m.Idle)
	}
}

// A LeaseHolder is a fetch that still has messages. The delivery is its first.
type LeaseHolder struct {
	Delivery
	Consumer string
	Count    int
	Left     time.Duration
}

// Code implements [Coder].
func (m *LeaseHolder) Code(c *Codec) {
	m.Delivery.Code(c)
	String(c, &m.Consumer)
	Count(c, &m.Count)
	Int(c, &m.Left)
}

// Blocked is a message that waits for a retry, or holds up its key with a delay.
type Blocked struct {
	Delivery
	Key    string
	Behind uint64 // Messages known to wait behind it.
	Left   time.Duration
	Reason string
}

// Code implements [Coder].
func (m *Blocked) Code(c *Codec) {
	m.Delivery.Code(c)
	String(c, &m.Key)
	Uint(c, &m.Behind)
	Int(c, &m.Left)
	String(c, &m.Reason)
}
