package wire

import "time"

// A BackupID is random, and names one attempt at a backup.
type BackupID uint64

// BackupLease is how long a partition keeps a backup's pin without hearing of it.
const BackupLease = 30 * time.Second

// A BackupStep is what a [BackupOp] asks for.
type BackupStep uint8

// The numbers are part of the format. Those up to Unpin are logged.
const (
	Freeze       BackupStep = iota + 1 // The outbox neither sends nor clears, and nothing is trimmed.
	Renew                              // The pin lasts another [BackupLease].
	Thaw                               // The outbox goes on.
	Unpin                              // Trimming goes on too.
	CopyState                          // A part of the state, from byte At. It is the same state while Index is.
	CopyMessages                       // Some of the messages from From to Until. The answer is [Messages].
	CopyCatalog                        // As CopyState, but of the front end's catalog, after it has made sure that this is current.
)

// BackupOp is one step of a backup, in one partition.
type BackupOp struct {
	Request     RequestID
	Backup      BackupID
	Step        BackupStep
	Since       Stamp // From the answer to Freeze. With it, a pin that has expired cannot pass for a later one.
	At          int
	From, Until Offset
}

// Code implements [Coder].
func (m *BackupOp) Code(c *Codec) {
	m.Request.Code(c)
	Fixed(c, &m.Backup)
	Uint(c, &m.Step)
	Int(c, &m.Since)
	Count(c, &m.At)
	Uint(c, &m.From)
	Uint(c, &m.Until)
}

// BackupResult answers a [BackupOp].
type BackupResult struct {
	Since Stamp // Zero if the pin has expired.

	Index       Index
	First, Next Offset // The messages that the state needs.
	Bytes       int    // The size of the whole, of which Part is a part.
	Part        []byte
}

// Code implements [Coder].
func (m *BackupResult) Code(c *Codec) {
	Int(c, &m.Since)
	Uint(c, &m.Index)
	Uint(c, &m.First)
	Uint(c, &m.Next)
	Count(c, &m.Bytes)
	Bytes(c, &m.Part)
}

// PartOf returns the answer that has up to most bytes from a place in a whole, which is cut into pieces.
func PartOf(head BackupResult, whole [][]byte, at, most int) *BackupResult {
	head.Bytes = SizeOf(whole)
	head.Part = Excerpt(whole, at, most)
	return &head
}
