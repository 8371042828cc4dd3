package wire

import "time"

// A Call is a front end's request to the leader of a shard. It may arrive any
// number of times.
type Call struct {
	ID      CallID
	Shard   Shard
	Version Revision // The partition must know its topic at least this well.
	Op      Op
}

// Code implements [Coder].
func (m *Call) Code(c *Codec) {
	Fixed(c, &m.ID)
	Uint(c, &m.Shard)
	Uint(c, &m.Version)
	codeVariant(c, &m.Op, Op.opKind, newOp)
}

// An Op is what a [Call] asks for.
type Op interface {
	Coder
	opKind() kind
}

// The numbers are part of the format.
var newOp = []func() Op{
	1: func() Op { return new(Publish) },
	2: func() Op { return new(Fetch) },
	3: func() Op { return new(Settle) },
	4: func() Op { return new(Read) },
	5: func() Op { return new(Stat) },
	6: func() Op { return new(Admin) },
}

func (*Publish) opKind() kind { return 1 }
func (*Fetch) opKind() kind   { return 2 }
func (*Settle) opKind() kind  { return 3 }
func (*Read) opKind() kind    { return 4 }
func (*Stat) opKind() kind    { return 5 }
func (*Admin) opKind() kind   { return 6 }

// Publish stores a producer's next batch.
type Publish struct {
	Producer ProducerID
	Sequence Sequence
	// Floor is the oldest batch for which the producer still waits. The partition
	// forgets its answers to earlier ones, and never stores them from then on.
	Floor   Sequence
	Count   int
	Records Records
}

// Code implements [Coder].
func (m *Publish) Code(c *Codec) {
	Fixed(c, &m.Producer)
	Uint(c, &m.Sequence)
	Uint(c, &m.Floor)
	codeRecords(c, &m.Count, &m.Records)
}

// Fetch leases up to Max messages. With Max 0 it only asks whether it could. It
// never waits: after an empty answer the leader sends a [Wake] when that changes.
type Fetch struct {
	Request RequestID
	Group   GroupID
	Max     int
	Lease   time.Duration // Zero means the group's.
	// Certain asks the leader to prove that it still leads before it says "empty".
	Certain bool
}

// Code implements [Coder].
func (m *Fetch) Code(c *Codec) {
	m.Request.Code(c)
	Uint(c, &m.Group)
	Count(c, &m.Max)
	Int(c, &m.Lease)
	Bool(c, &m.Certain)
}

// Wake tells a front end that a group has messages ready in a partition.
type Wake struct {
	Shard Shard
	Group GroupID
}

// Code implements [Coder].
func (m *Wake) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Group)
}

// A Delivery names one attempt at one message.
type Delivery struct {
	Offset  Offset
	Attempt Attempt
}

// Code implements [Coder].
func (m *Delivery) Code(c *Codec) {
	Uint(c, &m.Offset)
	Uint(c, &m.Attempt)
}

// Verb is what a consumer does with a delivery.
type Verb uint8

// The numbers are part of the format.
const (
	Ack Verb = iota + 1
	Nack
)

// GroupBackoff is the delay of a nack that leaves it to the group's own setting.
const GroupBackoff time.Duration = -1

// Settle acks or nacks deliveries.
type Settle struct {
	Request    RequestID
	Group      GroupID
	Verb       Verb
	Delay      time.Duration
	Deliveries []Delivery
}

// Code implements [Coder].
func (m *Settle) Code(c *Codec) {
	m.Request.Code(c)
	Uint(c, &m.Group)
	Uint(c, &m.Verb)
	Int(c, &m.Delay)
	Structs(c, &m.Deliveries)
	if c.reading && m.Verb != Ack && m.Verb != Nack {
		c.Fail("unknown verb %d", m.Verb)
	}
}

// Read returns up to Max messages, from the first that is at or after both From and Since.
type Read struct {
	From  Offset
	Since Stamp
	Max   int
}

// Code implements [Coder].
func (m *Read) Code(c *Codec) {
	Uint(c, &m.From)
	Int(c, &m.Since)
	Count(c, &m.Max)
}

// Stat describes a partition, and a group in it unless Group is 0.
type Stat struct{ Group GroupID }

// Code implements [Coder].
func (m *Stat) Code(c *Codec) { Uint(c, &m.Group) }

// Admin is a request to the node manager, as JSON. Without a command it asks
// only for the catalogue's present revision.
type Admin struct {
	Request RequestID
	Command []byte
}

// Code implements [Coder].
func (m *Admin) Code(c *Codec) {
	m.Request.Code(c)
	Bytes(c, &m.Command)
}
