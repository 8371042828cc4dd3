package wire

import (
	"cmp"
	"slices"
	"time"
)

// Fetch leases up to Max messages. With Max 0 it only asks whether it could. It
// never waits: after an empty answer the leader sends a wake-up packet when that changes.
type Fetch struct {
	Request  RequestID
	Group    GroupID
	Max      int
	Lease    time.Duration // Zero means the group's.
	Consumer string        // A name for operators to see.
	// Term is the only term in which this copy of the call may lease. So once the newest copy has
	// been answered "empty", no older copy that is still on its way can lease messages to nobody.
	Term Term
	// Certain asks the leader to prove that it still leads before it says "empty".
	Certain bool
	// Visibility makes the lease behave as a visibility timeout of SQS does, from cluster version 2 on:
	//   - After its last attempt, a message becomes a dead letter only at the next fetch. Until then its receipt counts.
	//   - When it ends for one message, later ones of the key that are still leased go back too, at no cost to their attempts.
	//   - Once it has ended, it can be extended only while all earlier messages of the key are leased with it.
	//   - A new key goes before a returned one, and the answer is in the order of choice, not of offsets.
	Visibility bool
	// Room is how large a reply the front end has memory for, or zero for any. From cluster version 2 on.
	Room int

	// A fetch that waits for several messages gathers them in steps, under one request id, from cluster version 2 on.
	Step FetchStep
	// For [Gather]: how long the partition keeps what is gathered, and how large that may be in all. Max too is for all steps together.
	GatherFor   time.Duration
	GatherBytes int
}

// A FetchStep says what a [Fetch] does.
type FetchStep uint8

// The numbers are part of the format.
const (
	LeaseNow     FetchStep = iota // Lease what there is. If the request has gathered messages, this is TakeGathered.
	Gather                        // Set aside what there is. The answer has only [Messages.Gathered].
	TakeGathered                  // Lease what has been set aside, and nothing else.
	DropGathered                  // Give it back.
)

// Gathered is what a partition has set aside for a fetch.
type Gathered struct {
	Count, Bytes int
	IsFull       bool // No further message can join.
}

// ShortestLease stands for a visibility timeout of zero, since a lease of zero means the group's.
const ShortestLease time.Duration = 1

// Code implements [Coder].
func (m *Fetch) Code(c *Codec) {
	m.Request.Code(c)
	Uint(c, &m.Group)
	Count(c, &m.Max)
	Int(c, &m.Lease)
	String(c, &m.Consumer)
	Uint(c, &m.Term)
	Bool(c, &m.Certain)
	if c.Since(Version2) {
		Count(c, &m.Room)
		Bool(c, &m.Visibility)
		Uint(c, &m.Step)
		Int(c, &m.GatherFor)
		Count(c, &m.GatherBytes)
	}
}

// A Delivery is one attempt at one message.
type Delivery struct {
	Offset  Offset
	Attempt Attempt
}

// Code implements [Coder].
func (m *Delivery) Code(c *Codec) {
	Uint(c, &m.Offset)
	Uint(c, &m.Attempt)
}

// A Run is deliveries of consecutive offsets at the same attempt.
type Run struct {
	Delivery
	Count int
}

// Code implements [Coder].
func (m *Run) Code(c *Codec) {
	m.Delivery.Code(c)
	Count(c, &m.Count)
}

// Next returns the offset after the run.
func (m Run) Next() Offset { return m.Offset + Offset(m.Count) }

// AppendRun adds deliveries to runs.
func AppendRun(runs []Run, first Delivery, count int) []Run {
	last := len(runs) - 1
	if last >= 0 && runs[last].Attempt == first.Attempt && runs[last].Next() == first.Offset {
		runs[last].Count += count
		return runs
	}
	return append(runs, Run{first, count})
}

// SortRuns sorts runs by offset in place, and joins those that then adjoin.
func SortRuns(runs []Run) []Run {
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(a.Offset, b.Offset) })
	joined := runs[:0]
	for _, run := range runs {
		joined = AppendRun(joined, run.Delivery, run.Count)
	}
	return joined
}

// A Lease is the terms on which one fetch got its messages.
type Lease struct {
	ID    LeaseID
	For   time.Duration // Zero if they were settled as they went out.
	Since Stamp
}

// Code implements [Coder].
func (m *Lease) Code(c *Codec) {
	Uint(c, &m.ID)
	Int(c, &m.For)
	Int(c, &m.Since)
}

// Leased is the logged answer to a fetch: its deliveries, without their bodies.
type Leased struct {
	Lease Lease
	Runs  []Run
}

// Code implements [Coder].
func (m *Leased) Code(c *Codec) {
	m.Lease.Code(c)
	Structs(c, &m.Runs)
}

// Count returns how many deliveries there are.
func (m *Leased) Count() (n int) {
	for _, run := range m.Runs {
		n += run.Count
	}
	return n
}

// A StoredRecord is a message as a leader returns it to a front end. Attempt is 0 unless it is leased.
type StoredRecord struct {
	Delivery
	Stamp  Stamp
	Record RawRecord
	First  Stamp // When it was first delivered, if that was under an earlier lease and is still known.
	// Downtime is how much later its own TTL ends, since its partition has spent that time in a backup.
	Downtime time.Duration
}

// Code implements [Coder].
func (m *StoredRecord) Code(c *Codec) {
	m.Delivery.Code(c)
	Int(c, &m.Stamp)
	Bytes(c, (*[]byte)(&m.Record))
	Int(c, &m.First)
	if c.Since(Version2) {
		Int(c, &m.Downtime)
	}
}

// Messages answers a [Fetch] or a [Read].
type Messages struct {
	Messages  []StoredRecord
	Lease     Lease
	Next      Offset   // For a read: where the partition ends.
	Term      Term     // For an empty fetch: that of the copy which is answered.
	Full      Cause    // For an empty fetch: what keeps messages back, if anything does.
	Ready     bool     // For a fetch with Max 0: a real fetch might get messages.
	Logged    bool     // For a fetch with Max 0: its request has been answered here before.
	NeedsRoom int      // For a fetch that has leased nothing for lack of Room: how much would do.
	Gathered  Gathered // For a step that gathers: all that the request has in this partition.
	First     Offset   // For a read: where the partition begins.
}

// Code implements [Coder].
func (m *Messages) Code(c *Codec) {
	Structs(c, &m.Messages)
	m.Lease.Code(c)
	Uint(c, &m.Next)
	Uint(c, &m.Term)
	Uint(c, &m.Full)
	Bool(c, &m.Ready)
	Bool(c, &m.Logged)
	if c.Since(Version2) {
		Count(c, &m.NeedsRoom)
		Count(c, &m.Gathered.Count)
		Count(c, &m.Gathered.Bytes)
		Bool(c, &m.Gathered.IsFull)
		Uint(c, &m.First)
	}
}

// A LeaseRef names one delivery of a message, as its receipt does. The attempt's number would
// not do for that: a release gives the attempt back, and a seek starts counting again.
type LeaseRef struct {
	Offset Offset
	Lease  LeaseID
}

// Code implements [Coder].
func (m *LeaseRef) Code(c *Codec) {
	Uint(c, &m.Offset)
	Uint(c, &m.Lease)
}

// Verb is what a consumer does with a delivery.
type Verb uint8

// The numbers are part of the format.
const (
	Ack Verb = iota + 1
	Nack
	Extend
	Release
	Reject
)

// Verbs names the verbs, as they stand in subjects.
var Verbs = [...]string{Ack: "ack", Nack: "nack", Extend: "extend", Release: "release", Reject: "reject"}

func (v Verb) String() string { return Verbs[v] }

// GroupDefault is a duration that is left to the group's settings.
const GroupDefault time.Duration = -1

// Settle applies a verb to deliveries.
type Settle struct {
	Request RequestID
	Group   GroupID
	Verb    Verb
	For     time.Duration // A nack's delay, or an extension's lease.
	Reason  string
	Leases  []LeaseRef
	Strict  bool // A delivery can be settled only until its lease ends, not until the message next goes out.
	// Visibility says that the verb changes a visibility timeout. A message that a purge or a seek has passed over then counts as settled.
	Visibility bool
}

// Code implements [Coder].
func (m *Settle) Code(c *Codec) {
	m.Request.Code(c)
	Uint(c, &m.Group)
	Uint(c, &m.Verb)
	Int(c, &m.For)
	String(c, &m.Reason)
	Structs(c, &m.Leases)
	Bool(c, &m.Strict)
	if c.Since(Version2) {
		Bool(c, &m.Visibility)
	}
	if c.reading && (m.Verb < Ack || m.Verb > Reject) {
		c.Fail("unknown verb %d", m.Verb)
	}
}

// Verdict is what became of one receipt.
type Verdict uint8

// The numbers are part of the format.
const (
	OK Verdict = iota + 1
	AlreadySettled
	LeaseLost
)

func (v Verdict) String() string {
	switch v {
	case OK:
		return "ok"
	case AlreadySettled:
		return "already_settled"
	default:
		return "lease_lost"
	}
}

// Settled answers a [Settle] or a [Forward], with a verdict for each delivery.
type Settled struct{ Verdicts []Verdict }

// Code implements [Coder].
func (m *Settled) Code(c *Codec) { List(c, &m.Verdicts, Uint) }
