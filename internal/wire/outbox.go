package wire

// An OutboxEntry is a record for another partition.
type OutboxEntry struct {
	To     Shard
	Record RawRecord
}

// Code implements [Coder].
func (m *OutboxEntry) Code(c *Codec) {
	Uint(c, &m.To)
	Bytes(c, (*[]byte)(&m.Record))
}

// Forward acks a delivery and puts entries into the outbox, or does neither.
type Forward struct {
	Request RequestID
	Group   GroupID
	Lease   LeaseRef
	Entries []OutboxEntry
	Refused bool // The front end has refused the entries. The op then only asks for the answer to an earlier try, and gets no verdict if there was none.
}

// Code implements [Coder].
func (m *Forward) Code(c *Codec) {
	m.Request.Code(c)
	Uint(c, &m.Group)
	m.Lease.Code(c)
	Structs(c, &m.Entries)
	Bool(c, &m.Refused)
}

// Ship relays records from the front of one route of an outbox. The target keeps
// the highest serial of each source and stream, and so stores each record once.
type Ship struct {
	Source  Shard
	Stream  GroupID  // Whose dead letters these are; zero for forwards.
	Serials []Serial // Of the records, rising.
	Records Records
}

// Code implements [Coder].
func (m *Ship) Code(c *Codec) {
	Uint(c, &m.Source)
	Uint(c, &m.Stream)
	List(c, &m.Serials, Uint)
	count := len(m.Serials)
	codeRecords(c, &count, &m.Records)
	if count != len(m.Serials) {
		c.Fail("%d records have %d serials", count, len(m.Serials))
	}
}

// Redrive is one step in sending dead letters back. It goes to a partition of the dead-letter topic.
type Redrive struct {
	Once
	Group       GroupID // Of the dead-letter topic: it has settled what was sent back before.
	From, Until Offset  // Until is zero at first, which means the partition's end.
	Max         int

	Origin string // The start of the Detq-Origin of the dead letters that are meant.
	Key    string // The key that they must have, if ByKey is set.
	ByKey  bool

	Topic      TopicID // Where they go back to.
	Partitions int
	Only       GroupID // The one group that gets them again.

	// OwnOnly leaves the dead letters of earlier topics that had the same name.
	// One that does not name its source counts as such if it was stored before Since.
	OwnOnly bool
	Since   Stamp
}

// Code implements [Coder].
func (m *Redrive) Code(c *Codec) {
	m.Once.Code(c)
	Uint(c, &m.Group)
	Uint(c, &m.From)
	Uint(c, &m.Until)
	Count(c, &m.Max)
	String(c, &m.Origin)
	String(c, &m.Key)
	Bool(c, &m.ByKey)
	Uint(c, &m.Topic)
	Count(c, &m.Partitions)
	Uint(c, &m.Only)
	if c.Since(Version2) {
		Bool(c, &m.OwnOnly)
		Int(c, &m.Since)
	}
}
