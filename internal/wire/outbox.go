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

	// These need [Version2].
	Mode RedriveMode
	// If ChosenUntil is set, a front end has looked at the dead letters from From up
	// to that offset. The step then goes no further, and takes only the Chosen ones, which are sorted.
	ChosenUntil Offset
	Chosen      []Offset
}

// A RedriveMode says what a [Redrive] does with the dead letters.
type RedriveMode uint8

// The numbers are part of the format.
const (
	SendBack RedriveMode = iota
	Discard

	// A look changes nothing. It is answered by [Messages], with up to Max of the messages that Group has yet to settle, or of all
	// if Group is 0, whatever their origin. Next is where the redrive ends, and an answer without messages says that it has.
	LookAtHeads // The records come without their bodies.
	LookAtBodies
)

// LookBytes bounds what a look reads, unless a single batch is larger.
const LookBytes = 512 << 10

// IsLook reports whether the mode changes nothing.
func (m RedriveMode) IsLook() bool { return m == LookAtHeads || m == LookAtBodies }

// Leaves reports whether the redrive leaves a dead letter because an earlier topic of the same name has made it.
// Dead letters of cluster version 1 do not name their source, and are judged by when they were stored.
func (m *Redrive) Leaves(source TopicID, storedAt Stamp) bool {
	if !m.OwnOnly || source == m.Topic {
		return false
	}
	return source != 0 || storedAt < m.Since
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
		Uint(c, &m.Mode)
		Uint(c, &m.ChosenUntil)
		List(c, &m.Chosen, Uint)
	}
}
