package wire

import (
	"encoding/binary"
	"slices"
	"time"
)

// A Record is a message as its publisher sent it. It is encoded once, by the
// front end; brokers, the log and segments carry the bytes unchanged.
//
// The key and the headers' values may hold any bytes. An edge whose protocol has only text refuses others.
type Record struct {
	ID        string
	Key       string
	Delay     time.Duration // From being stored until it may be delivered.
	TTL       time.Duration // From being stored until it may no longer be. Zero is no limit.
	Only      GroupID       // If set, other groups pass over it.
	Encrypted bool          // The body holds the record itself, encrypted, and ID, Key and Subject are tags.
	Headers   []Header
	Body      []byte

	Extension

	// Source is the topic of which this is a dead letter. A topic's name may be used again, and its id
	// never is. Only brokers set it, from [Version2] on. It ends the encoding, and is left out if it is zero.
	Source TopicID
}

// An Extension has the fields that a [Record] may have from [Version2] on. Those that are zero take no space,
// so a record without any has the encoding of version 1.
type Extension struct {
	Subject  string
	At       Stamp // It may not be delivered before then.
	Time     Stamp // What its producer gives as its time. It decides nothing.
	Priority Priority

	// These keep apart what Kafka's protocol does. They change nothing in how a record is routed or delivered.
	EmptyKey bool // It has a key of no bytes, which is not the same as none.
	NullBody bool // It has no body, which is not the same as one of no bytes.
}

// A Priority says how soon a message is delivered. Higher goes first.
type Priority uint8

// MaxPriority is the highest priority.
const MaxPriority Priority = 9

// A Header is one name and value. A name may repeat.
type Header struct {
	Name, Value string
	Null        bool // It has no value, which is not the same as one of no bytes. From [Version2] on.
}

// recordFlags say what a record has. Version 1 has only the first. The bits are part of the format.
type recordFlags uint8

const (
	isEncrypted recordFlags = 1 << iota
	hasSubject
	hasPriority
	hasAt
	hasTime
	hasEmptyKey
	hasNullBody
	hasNullHeader
)

func (r *Record) flags() (flags recordFlags) {
	set := func(flag recordFlags, is bool) {
		if is {
			flags |= flag
		}
	}
	set(isEncrypted, r.Encrypted)
	set(hasSubject, r.Subject != "")
	set(hasPriority, r.Priority != 0)
	set(hasAt, r.At != 0)
	set(hasTime, r.Time != 0)
	set(hasEmptyKey, r.EmptyKey)
	set(hasNullBody, r.NullBody)
	for i := range r.Headers {
		set(hasNullHeader, r.Headers[i].Null)
	}
	return flags
}

// IsExtended reports whether the record needs [Version2].
func (r *Record) IsExtended() bool { return r.flags() > isEncrypted }

// Unextended returns the record without all that needs [Version2].
func (r Record) Unextended() Record {
	r.Extension = Extension{}
	if r.IsExtended() {
		r.Headers = slices.Clone(r.Headers)
		for i := range r.Headers {
			r.Headers[i].Null = false
		}
	}
	return r
}

// code codes the fields that some flags name. Those that brokers read come first.
func (e *Extension) code(c *Codec, flags recordFlags) {
	if flags&hasSubject != 0 {
		String(c, &e.Subject)
	}
	codeUrgency(c, flags, &e.Priority, &e.At)
	if flags&hasTime != 0 {
		Int(c, &e.Time)
	}
	if c.reading {
		e.EmptyKey = flags&hasEmptyKey != 0
		e.NullBody = flags&hasNullBody != 0
	}
}

func codeUrgency(c *Codec, flags recordFlags, priority *Priority, at *Stamp) {
	if flags&hasPriority != 0 {
		Uint(c, priority)
	}
	if flags&hasAt != 0 {
		Int(c, at)
	}
}

func (h *Header) code(c *Codec, flags recordFlags) {
	String(c, &h.Name)
	String(c, &h.Value)
	if flags&hasNullHeader != 0 {
		Bool(c, &h.Null)
	}
}

// codeFront codes all before the headers, and returns the record's flags.
func (r *Record) codeFront(c *Codec) (flags recordFlags) {
	String(c, &r.ID)
	String(c, &r.Key)
	Int(c, &r.Delay)
	Int(c, &r.TTL)
	Uint(c, &r.Only)
	if !c.reading {
		flags = r.flags()
	}
	Uint(c, &flags)
	if c.reading {
		r.Encrypted = flags&isEncrypted != 0
	}
	if flags > isEncrypted {
		r.code(c, flags)
	}
	return flags
}

// CodeContent codes all but the Source, for an encoding in which more follows the record.
// What brokers read, the [Head], comes first.
func (r *Record) CodeContent(c *Codec) {
	flags := r.codeFront(c)
	List(c, &r.Headers, func(c *Codec, h *Header) { h.code(c, flags) })
	Bytes(c, &r.Body)
	if c.reading && flags > isEncrypted && flags != r.flags() { // It would otherwise pass for a record of version 1.
		c.Fail("a record's flags name a field that it does not have")
	}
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
	flags := r.codeFront(&c)
	c.buf = binary.AppendUvarint(c.buf, uint64(len(r.Headers)))
	for i := range r.Headers {
		r.Headers[i].code(&c, flags)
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
	ID, Key, Subject []byte
	Delay, TTL       time.Duration
	At               Stamp
	Only             GroupID
	Priority         Priority
	Encrypted        bool
	Extended         bool // The record needs [Version2].
}

// Head decodes the record's head, without a copy. Of a malformed record it gives what it can.
func (r RawRecord) Head() (h Head) {
	c := Codec{buf: r, reading: true}
	Bytes(&c, &h.ID)
	Bytes(&c, &h.Key)
	Int(&c, &h.Delay)
	Int(&c, &h.TTL)
	Uint(&c, &h.Only)
	var flags recordFlags
	Uint(&c, &flags)
	h.Encrypted = flags&isEncrypted != 0
	h.Extended = flags > isEncrypted
	if !h.Extended {
		return h
	}
	if flags&hasSubject != 0 {
		Bytes(&c, &h.Subject)
	}
	codeUrgency(&c, flags, &h.Priority, &h.At)
	h.Priority = min(h.Priority, MaxPriority)
	return h
}

// HeadAt is [RawRecord.Head] for a record that is stored at a time. Its Delay includes the wait until At.
func (r RawRecord) HeadAt(stored Stamp) (h Head) {
	h = r.Head()
	h.Delay = DelayUntil(h.At, stored, h.Delay)
	return h
}

// DelayUntil returns how long a record waits that is stored at one time, and has a delay and another time before which it is not delivered.
func DelayUntil(at, stored Stamp, delay time.Duration) time.Duration {
	if at <= stored {
		return delay
	}
	return max(delay, time.Duration(at-stored))
}
