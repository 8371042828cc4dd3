package wire

import (
	"encoding/binary"
	"time"
)

// A Record is a message as its publisher sent it. It is encoded once, by the
// front end; brokers, the log and segments carry the bytes unchanged.
type Record struct {
	ID        string
	Key       string
	Delay     time.Duration // From being stored until it may be delivered.
	TTL       time.Duration // From being stored until it may no longer be. Zero is no limit.
	Only      GroupID       // If set, other groups pass over it.
	Encrypted bool          // The body holds the record itself, encrypted, and ID and Key are tags.
	Headers   []Header
	Body      []byte

	// Source is the topic of which this is a dead letter. A topic's name may be used again, and its id
	// never is. Only brokers set it, from [Version2] on. It ends the encoding, and is left out if it is zero.
	Source TopicID
}

// A Header is one name and value. A name may repeat.
type Header struct{ Name, Value string }

// Code implements [Coder].
func (h *Header) Code(c *Codec) {
	String(c, &h.Name)
	String(c, &h.Value)
}

// CodeContent codes all but the Source, for an encoding in which more follows the record.
// What brokers read, the [Head], comes first.
func (r *Record) CodeContent(c *Codec) {
	String(c, &r.ID)
	String(c, &r.Key)
	Int(c, &r.Delay)
	Int(c, &r.TTL)
	Uint(c, &r.Only)
	Bool(c, &r.Encrypted)
	Structs(c, &r.Headers)
	Bytes(c, &r.Body)
}

// Code implements [Coder]. Nothing may follow the record, or it would be read as its Source.
func (r *Record) Code(c *Codec) {
	r.CodeContent(c)
	hasSource := r.Source != 0
	if c.Reading() {
		hasSource = c.More()
	}
	if !hasSource {
		return
	}
	Uint(c, &r.Source)
	if r.Source == 0 {
		c.Fail("a record names the source 0")
	}
}

// Append is [Encode] for the one type that is encoded for every message. It allocates nothing, and lets r stay on the stack.
func (r *Record) Append(buf []byte) RawRecord {
	c := Codec{buf: buf}
	String(&c, &r.ID)
	String(&c, &r.Key)
	Int(&c, &r.Delay)
	Int(&c, &r.TTL)
	Uint(&c, &r.Only)
	Bool(&c, &r.Encrypted)
	c.buf = binary.AppendUvarint(c.buf, uint64(len(r.Headers)))
	for i := range r.Headers {
		r.Headers[i].Code(&c)
	}
	c.buf = append(binary.AppendUvarint(c.buf, uint64(len(r.Body))), r.Body...)
	if r.Source != 0 {
		Uint(&c, &r.Source)
	}
	return c.buf
}

// RawRecord is one encoded [Record].
type RawRecord []byte

// A Head is the part of a [Record] that decides when, and to whom, it is delivered.
type Head struct {
	ID, Key    []byte
	Delay, TTL time.Duration
	Only       GroupID
}

// Head decodes the record's head, without a copy. Of a malformed record it gives what it can.
func (r RawRecord) Head() (h Head) {
	c := Codec{buf: r, reading: true}
	Bytes(&c, &h.ID)
	Bytes(&c, &h.Key)
	Int(&c, &h.Delay)
	Int(&c, &h.TTL)
	Uint(&c, &h.Only)
	return h
}

// Records is a run of encoded records, each behind its length.
type Records []byte

// Append adds one record.
func (rs Records) Append(r RawRecord) Records {
	return append(binary.AppendUvarint(rs, uint64(len(r))), r...)
}

// StoredBytes returns what the record adds to [Records]. It is zero for nil.
func (r RawRecord) StoredBytes() int {
	if r == nil {
		return 0
	}
	var size [binary.MaxVarintLen64]byte
	return binary.PutUvarint(size[:], uint64(len(r))) + len(r)
}

// Cut splits off the first record. It reports false if there is no whole one.
func (rs Records) Cut() (first RawRecord, rest Records, ok bool) {
	size, n := binary.Uvarint(rs)
	if n <= 0 || size > uint64(len(rs)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return RawRecord(rs[n:end:end]), rs[end:], true
}

// codeRecords codes a run with its count, and refuses one that disagrees with it.
func codeRecords(c *Codec, count *int, rs *Records) {
	Count(c, count)
	Bytes(c, (*[]byte)(rs))
	if c.reading {
		checkRecords(c, *count, *rs)
	}
}

func checkRecords(c *Codec, count int, rs Records) {
	found := 0
	for rest := rs; len(rest) > 0; found++ {
		var ok bool
		_, rest, ok = rest.Cut()
		if !ok {
			c.Fail("record %d is cut off", found+1)
			return
		}
	}
	if found != count || found == 0 {
		c.Fail("%d records are promised and %d are there", count, found)
	}
}
