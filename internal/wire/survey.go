package wire

import "math/bits"

// A Survey asks one node whether a group has messages, in those partitions of a topic that the node leads. It leases
// nothing. As after an empty [Fetch], the node sends a wake-up when a partition that had none gets some. From [Version2] on.
type Survey struct {
	Topic         TopicID
	TopicRevision Revision
	Group         GroupID
	Partitions    PartitionSet
	// Certain asks the node to prove that it still leads each partition that it calls empty.
	Certain bool
	// Requests are fetches that may be retries. The answer says where they have leased before.
	Requests []RequestID
}

// Code implements [Coder].
func (m *Survey) Code(c *Codec) {
	Uint(c, &m.Topic)
	Uint(c, &m.TopicRevision)
	Uint(c, &m.Group)
	m.Partitions.Code(c)
	Bool(c, &m.Certain)
	Structs(c, &m.Requests)
}

// Surveyed answers a [Survey]. Of a partition that is in neither set, the node can say nothing for now.
type Surveyed struct {
	Ready, Empty PartitionSet
	Obstacles    []Obstacle // Of partitions in Empty.
	Logged       []LoggedFetch
	NoSuchGroup  bool
	Urgent       []Urgent // Those in Ready that have messages of a priority above 0.
}

// Code implements [Coder].
func (m *Surveyed) Code(c *Codec) {
	m.Ready.Code(c)
	m.Empty.Code(c)
	Structs(c, &m.Obstacles)
	Structs(c, &m.Logged)
	Bool(c, &m.NoSuchGroup)
	Structs(c, &m.Urgent)
}

// Urgent is the highest priority among the messages that a partition has for a group.
type Urgent struct {
	Partition Partition
	Priority  Priority
}

// Code implements [Coder].
func (m *Urgent) Code(c *Codec) {
	Uint(c, &m.Partition)
	Uint(c, &m.Priority)
}

// An Obstacle is a limit that keeps a partition's messages from a group.
type Obstacle struct {
	Partition Partition
	Cause     Cause
}

// Code implements [Coder].
func (m *Obstacle) Code(c *Codec) {
	Uint(c, &m.Partition)
	Uint(c, &m.Cause)
}

// A LoggedFetch is a request that has leased messages in a partition, or is about to.
type LoggedFetch struct {
	Request   RequestID
	Partition Partition
}

// Code implements [Coder].
func (m *LoggedFetch) Code(c *Codec) {
	m.Request.Code(c)
	Uint(c, &m.Partition)
}

// A PartitionSet has a bit for each partition of a topic.
type PartitionSet []byte

// Code implements [Coder].
func (s *PartitionSet) Code(c *Codec) { Bytes(c, (*[]byte)(s)) }

// Add adds a partition.
func (s *PartitionSet) Add(p Partition) {
	for len(*s) <= int(p/8) {
		*s = append(*s, 0)
	}
	(*s)[p/8] |= 1 << (p % 8)
}

// Has reports whether the set has a partition.
func (s PartitionSet) Has(p Partition) bool { return int(p/8) < len(s) && s[p/8]&(1<<(p%8)) != 0 }

// Len returns how many partitions the set has.
func (s PartitionSet) Len() (count int) {
	for _, set := range s {
		count += bits.OnesCount8(set)
	}
	return count
}

// All yields the partitions in order.
func (s PartitionSet) All(yield func(Partition) bool) {
	for i, set := range s {
		for ; set != 0; set &= set - 1 {
			if !yield(Partition(8*i + bits.TrailingZeros8(set))) {
				return
			}
		}
	}
}
