package wire

import "time"

// An Answer is the reply to a [Call].
type Answer struct {
	ID     CallID
	Result Result
}

// Code implements [Coder].
func (m *Answer) Code(c *Codec) {
	Fixed(c, &m.ID)
	CodeResult(c, &m.Result)
}

// A Result is the content of an [Answer].
type Result interface {
	Coder
	resultKind() kind
}

// CodeResult codes a result of any kind.
func CodeResult(c *Codec, r *Result) { codeVariant(c, r, Result.resultKind, newResult) }

// The numbers are part of the format.
var newResult = []func() Result{
	1: func() Result { return new(Retry) },
	2: func() Result { return new(Failed) },
	3: func() Result { return new(Published) },
	4: func() Result { return new(Leased) },
	5: func() Result { return new(Messages) },
	6: func() Result { return new(Settled) },
	7: func() Result { return new(Stats) },
	8: func() Result { return new(AdminDone) },
}

func (*Retry) resultKind() kind     { return 1 }
func (*Failed) resultKind() kind    { return 2 }
func (*Published) resultKind() kind { return 3 }
func (*Leased) resultKind() kind    { return 4 }
func (*Messages) resultKind() kind  { return 5 }
func (*Settled) resultKind() kind   { return 6 }
func (*Stats) resultKind() kind     { return 7 }
func (*AdminDone) resultKind() kind { return 8 }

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
	DedupFull Cause = iota + 1 // The batch is refused, for good.
	NoSuchGroup
	Unreadable // Stored messages could not be read.
)

// Failed is a final answer that is not the one hoped for.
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
// order, except for the duplicates.
type Published struct {
	First      Offset
	Duplicates []Duplicate
}

// Code implements [Coder].
func (m *Published) Code(c *Codec) {
	Uint(c, &m.First)
	Structs(c, &m.Duplicates)
}

// A Duplicate is a record of a batch whose id was already stored at Offset.
type Duplicate struct {
	Position int
	Offset   Offset
}

// Code implements [Coder].
func (m *Duplicate) Code(c *Codec) {
	Count(c, &m.Position)
	Uint(c, &m.Offset)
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

// Leased is the logged answer to a fetch: its deliveries, without their bodies.
type Leased struct{ Runs []Run }

// Code implements [Coder].
func (m *Leased) Code(c *Codec) { Structs(c, &m.Runs) }

// A Stored is a message on its way out. Attempt is 0 unless it is leased.
type Stored struct {
	Delivery
	Stamp  Stamp
	Record RawRecord
}

// Code implements [Coder].
func (m *Stored) Code(c *Codec) {
	m.Delivery.Code(c)
	Int(c, &m.Stamp)
	Bytes(c, (*[]byte)(&m.Record))
}

// Messages answers a [Fetch] or a [Read].
type Messages struct {
	Messages []Stored
	Next     Offset // For a read: where the partition ends.
	Ready    bool   // For a fetch of none: one of more would get some.
	Logged   bool   // For a fetch of none: its request has been answered here before.
}

// Code implements [Coder].
func (m *Messages) Code(c *Codec) {
	Structs(c, &m.Messages)
	Uint(c, &m.Next)
	Bool(c, &m.Ready)
	Bool(c, &m.Logged)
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

// Settled answers a [Settle], delivery by delivery.
type Settled struct{ Verdicts []Verdict }

// Code implements [Coder].
func (m *Settled) Code(c *Codec) { List(c, &m.Verdicts, Uint) }

// Stats answers a [Stat].
type Stats struct {
	Leader      NodeID
	InSync      []NodeID
	First, Next Offset

	Ready, Leased, Waiting uint64
	OldestAge              time.Duration
}

// Code implements [Coder].
func (m *Stats) Code(c *Codec) {
	Uint(c, &m.Leader)
	List(c, &m.InSync, Uint)
	Uint(c, &m.First)
	Uint(c, &m.Next)
	Uint(c, &m.Ready)
	Uint(c, &m.Leased)
	Uint(c, &m.Waiting)
	Int(c, &m.OldestAge)
}

// AdminDone answers an [Admin].
type AdminDone struct {
	Revision Revision // A copy of the catalogue this new shows the outcome.
	Topic    TopicID  // The topic that the command concerned, if it exists or did.
	Refusal  []byte   // The error for the client as JSON, if nothing was done.
}

// Code implements [Coder].
func (m *AdminDone) Code(c *Codec) {
	Uint(c, &m.Revision)
	Uint(c, &m.Topic)
	Bytes(c, &m.Refusal)
}
