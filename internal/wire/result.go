package wire

import "iter"

// A Result is what a shard answers to an [Op].
//
//sumtype:decl
type Result interface {
	Coder
	resultKind() Kind
}

// CodeResult codes a result of any kind.
func CodeResult(c *Codec, r *Result) { CodeVariant(c, r, Result.resultKind, newResult) }

// The numbers are part of the format.
var newResult = []func() Result{
	1:  func() Result { return new(Retry) },
	2:  func() Result { return new(Failed) },
	3:  func() Result { return new(Published) },
	4:  func() Result { return new(Leased) },
	5:  func() Result { return new(Messages) },
	6:  func() Result { return new(Settled) },
	7:  func() Result { return new(PartitionStats) },
	8:  func() Result { return new(AdminDone) },
	9:  func() Result { return new(RedriveProgress) },
	10: func() Result { return new(BackupResult) },
	11: func() Result { return new(NodeStats) },
	12: func() Result { return new(Surveyed) },
	13: func() Result { return new(Consumers) },
}

func (*Retry) resultKind() Kind           { return 1 }
func (*Failed) resultKind() Kind          { return 2 }
func (*Published) resultKind() Kind       { return 3 }
func (*Leased) resultKind() Kind          { return 4 }
func (*Messages) resultKind() Kind        { return 5 }
func (*Settled) resultKind() Kind         { return 6 }
func (*PartitionStats) resultKind() Kind  { return 7 }
func (*AdminDone) resultKind() Kind       { return 8 }
func (*RedriveProgress) resultKind() Kind { return 9 }
func (*BackupResult) resultKind() Kind    { return 10 }
func (*NodeStats) resultKind() Kind       { return 11 }
func (*Surveyed) resultKind() Kind        { return 12 }
func (*Consumers) resultKind() Kind       { return 13 }

// Retry asks for the call again: at Leader if that is set, otherwise shortly. It
// says nothing of what other copies of the call have done.
type Retry struct {
	Leader NodeID
	Term   Term
}

// Code implements [Coder].
func (m *Retry) Code(c *Codec) {
	Uint(c, &m.Leader)
	Uint(c, &m.Term)
}

// Cause says why a call has [Failed].
type Cause uint8

// The numbers are part of the format.
const (
	DedupFull Cause = iota + 1 // The partition remembers as many message ids as it may.
	NoSuchGroup
	Unreadable      // Stored messages could not be read.
	TopicFull       // The partition has its share of the topic's max-bytes.
	DelaysFull      // The partition has as many messages that are not yet due as it may.
	OutboxFull      // The partition's outbox has as many bytes as it may.
	DecisionsFull   // The partition remembers the answers to as many forwards, seeks, purges and redrives as it may.
	LeasesFull      // The group has as many messages with consumers as it may.
	UnsettledFull   // The group has as many unsettled messages behind its cursor as it may.
	DeadLettersFull // The group has as many dead letters on their way out as it may.
	DelayPastTTL    // The message would expire before it is due.
	StillLooking    // A fetch has found only messages that must wait, and there are more to look at.
	DiskFull
	BackupsFull   // The partition is pinned by as many backups as it may be.
	ProducersFull // The partition knows as many producers as it may. Nothing remembers this refusal, so another copy of the batch may yet be stored.
	MemoryFull    // The node of one of the partition's replicas is short of memory.
	TooFarAhead   // The message's time of delivery is past the longest delay, or past its own TTL.
	NoCoordinator // The group needs credit from partition 0, which does not answer.
)

// Failed is a final refusal of an op.
type Failed struct {
	Cause  Cause
	Detail string
}

// Code implements [Coder].
func (m *Failed) Code(c *Codec) {
	Uint(c, &m.Cause)
	String(c, &m.Detail)
}

// Published says where a batch went. Its records took the offsets from First, in
// order, but for the exceptions.
type Published struct {
	First      Offset
	Exceptions []Exception
}

// Code implements [Coder].
func (m *Published) Code(c *Codec) {
	Uint(c, &m.First)
	Structs(c, &m.Exceptions)
}

// An Exception is a record of a batch that was not stored.
type Exception struct {
	Position int    `json:"position"`
	Offset   Offset `json:"offset,omitempty"` // Where its id was already stored, if it is a duplicate.
	Cause    Cause  `json:"cause,omitempty"`  // Why it was refused, if it is not.
	ByAlias  bool   `json:"-"`                // It is a duplicate by its alias, not by its id.
}

// Code implements [Coder].
func (m *Exception) Code(c *Codec) {
	Count(c, &m.Position)
	Uint(c, &m.Offset)
	Uint(c, &m.Cause)
	if c.Since(Version2) {
		Bool(c, &m.ByAlias)
	}
}

// RecordResults yields what became of each of a batch's records. For a stored one it has only the offset.
func (m *Published) RecordResults(count int) iter.Seq2[Exception, bool] {
	return func(yield func(result Exception, stored bool) bool) {
		next, exceptions := m.First, m.Exceptions
		for position := range count {
			result := Exception{Position: position, Offset: next}
			stored := true
			if len(exceptions) > 0 && exceptions[0].Position == position {
				result = exceptions[0]
				stored = false
				exceptions = exceptions[1:]
			} else {
				next++
			}
			if !yield(result, stored) {
				return
			}
		}
	}
}

// RedriveProgress answers a [Seek], a [Purge] or a [Redrive]. An empty one answers a [CloseProducer].
type RedriveProgress struct {
	Count uint64 // Messages purged or redriven.
	Next  Offset // Where the group, the partition or the redrive goes on.
	Until Offset // Where the redrive ends.
	// Earlier counts the dead letters that a redrive has left, because an earlier topic of the name made them.
	Earlier uint64
}

// Code implements [Coder].
func (m *RedriveProgress) Code(c *Codec) {
	Uint(c, &m.Count)
	Uint(c, &m.Next)
	Uint(c, &m.Until)
	if c.Since(Version2) {
		Uint(c, &m.Earlier)
	}
}

// AdminDone answers an [Admin].
type AdminDone struct {
	Revision Revision // A catalog of at least this revision shows the outcome.
	Topic    TopicID  // The topic that the command concerned, if it exists or did.
	Refusal  []byte   // The error for the client as JSON, if nothing was done.
}

// Code implements [Coder].
func (m *AdminDone) Code(c *Codec) {
	Uint(c, &m.Revision)
	Uint(c, &m.Topic)
	Bytes(c, &m.Refusal)
}
