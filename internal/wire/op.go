package wire

import "cmp"

// An Op is what a call asks of the leader of a shard.
//
//sumtype:decl
type Op interface {
	Coder
	opKind() Kind
}

// CodeOp codes an op of any kind.
func CodeOp(c *Codec, op *Op) { CodeVariant(c, op, Op.opKind, newOp) }

// The numbers are part of the format.
var newOp = []func() Op{
	1:  func() Op { return new(Publish) },
	2:  func() Op { return new(Fetch) },
	3:  func() Op { return new(Settle) },
	4:  func() Op { return new(Read) },
	5:  func() Op { return new(StatPartition) },
	6:  func() Op { return new(Admin) },
	7:  func() Op { return new(Forward) },
	8:  func() Op { return new(Ship) },
	9:  func() Op { return new(Seek) },
	10: func() Op { return new(Purge) },
	11: func() Op { return new(Redrive) },
	12: func() Op { return new(BackupOp) },
	13: func() Op { return new(StatNode) },
	14: func() Op { return new(CloseProducer) },
	15: func() Op { return new(Survey) },
	16: func() Op { return new(Unblock) },
	17: func() Op { return new(ListConsumers) },
	18: func() Op { return new(CreditReport) },
	19: func() Op { return new(CreditGrant) },
}

func (*Publish) opKind() Kind       { return 1 }
func (*Fetch) opKind() Kind         { return 2 }
func (*Settle) opKind() Kind        { return 3 }
func (*Read) opKind() Kind          { return 4 }
func (*StatPartition) opKind() Kind { return 5 }
func (*Admin) opKind() Kind         { return 6 }
func (*Forward) opKind() Kind       { return 7 }
func (*Ship) opKind() Kind          { return 8 }
func (*Seek) opKind() Kind          { return 9 }
func (*Purge) opKind() Kind         { return 10 }
func (*Redrive) opKind() Kind       { return 11 }
func (*BackupOp) opKind() Kind      { return 12 }
func (*StatNode) opKind() Kind      { return 13 }

func (*CloseProducer) opKind() Kind { return 14 }
func (*Survey) opKind() Kind        { return 15 }
func (*Unblock) opKind() Kind       { return 16 }
func (*ListConsumers) opKind() Kind { return 17 }
func (*CreditReport) opKind() Kind  { return 18 }
func (*CreditGrant) opKind() Kind   { return 19 }

// Publish stores a producer's next batch.
type Publish struct {
	Producer ProducerID
	Sequence Sequence
	// Floor is the oldest batch for which the producer still waits. The partition
	// forgets its answers to earlier ones, and never stores them from then on.
	Floor   Sequence
	Count   int
	Records Records
	// Aliases has a second id for each record, or "", and may end early. A record is a duplicate
	// if its alias is in the dedup window too, but only its own id is remembered.
	Aliases []string
}

// Code implements [Coder].
func (m *Publish) Code(c *Codec) {
	Fixed(c, &m.Producer)
	Uint(c, &m.Sequence)
	Uint(c, &m.Floor)
	codeRecords(c, &m.Count, &m.Records)
	if c.Since(Version2) {
		List(c, &m.Aliases, String)
	}
}

// CloseProducer says that a producer will send the partition nothing more. It needs [Version2].
type CloseProducer struct{ Producer ProducerID }

// Code implements [Coder].
func (m *CloseProducer) Code(c *Codec) { Fixed(c, &m.Producer) }

// Read returns up to Max messages, from the first that is at or after both From and Since.
type Read struct {
	From  Offset
	Since Stamp
	Max   int
	// Watch asks for a wake-up with group 0 when the partition gets a message, if the read finds none. From [Version2] on.
	Watch bool
}

// Code implements [Coder].
func (m *Read) Code(c *Codec) {
	Uint(c, &m.From)
	Int(c, &m.Since)
	Count(c, &m.Max)
	if c.Since(Version2) {
		Bool(c, &m.Watch)
	}
}

// StatPartition describes a partition, and a group in it unless Group is 0.
type StatPartition struct{ Group GroupID }

// Code implements [Coder].
func (m *StatPartition) Code(c *Codec) { Uint(c, &m.Group) }

// Once names a request that must take effect at most once, however often its client sends it.
//
// A partition remembers a success under Request, and a refusal under the id of the try. So a late
// copy of a refused try is refused again, and the client can still send the request anew.
type Once struct {
	Request RequestID
	Try     RequestID // Zero at version 1, where a refusal holds for all tries.
}

// TryID returns the id under which the try is answered.
func (m *Once) TryID() RequestID { return cmp.Or(m.Try, m.Request) }

// Code implements [Coder].
func (m *Once) Code(c *Codec) {
	m.Request.Code(c)
	if c.Since(Version2) {
		m.Try.Code(c)
	}
}

// Seek makes a group forget what it holds and has settled, and go on from the first
// message that is at or after both To and Since.
type Seek struct {
	Once
	Group GroupID
	To    Offset
	Since Stamp
}

// Code implements [Coder].
func (m *Seek) Code(c *Codec) {
	m.Once.Code(c)
	Uint(c, &m.Group)
	Uint(c, &m.To)
	Int(c, &m.Since)
}

// Purge drops all messages of a partition.
type Purge struct{ Once }

// Unblock acts on a group's messages that wait for a retry. Its [RedriveProgress] counts them. It needs [Version2].
type Unblock struct {
	Once
	Group GroupID
	Key   string // Empty stands for every message, with or without a key. A reject without a key does nothing.
	// Reject makes a dead letter of the key's message, with a reason. Otherwise the wait ends.
	Reject bool
	Reason string
}

// Code implements [Coder].
func (m *Unblock) Code(c *Codec) {
	m.Once.Code(c)
	Uint(c, &m.Group)
	String(c, &m.Key)
	Bool(c, &m.Reject)
	String(c, &m.Reason)
}

// Admin is a request to the node manager, as JSON. Without a command it asks
// only for the catalog's present revision.
type Admin struct {
	Request RequestID
	Command []byte
}

// Code implements [Coder].
func (m *Admin) Code(c *Codec) {
	m.Request.Code(c)
	Bytes(c, &m.Command)
}
