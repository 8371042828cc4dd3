package api

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

// packedVersion is the first byte of a request in the SDK's encoding, with which no JSON begins. The reply to such a
// request is packed too, unless it is an [Error]. JSON would take three times as long as all else that a delivery needs.
const packedVersion = 1

// Packed is a request or a response that has the SDK's encoding. What is in the subject is left out.
type Packed interface {
	wire.Coder
	packed()
}

func (*Fetch) packed()    {}
func (*Settle) packed()   {}
func (*Messages) packed() {}
func (*Settled) packed()  {}

// IsPacked reports whether a request's body has the SDK's encoding, of this release or a later one.
func IsPacked(body []byte) bool { return len(body) > 0 && body[0] >= packedVersion && body[0] < '\t' }

func codeVersion(c *wire.Codec) {
	version := uint8(packedVersion)
	wire.Uint(c, &version)
	if version != packedVersion {
		c.Fail("format %d", version)
	}
}

// EncodePacked appends a response in the SDK's encoding. extended says that its client has set [Fetch.Extended].
func EncodePacked(buf []byte, response Packed, extended bool) []byte {
	c := wire.Writer(buf)
	if extended {
		c.SetVersion(wire.Version2)
	}
	response.Code(c)
	return c.Buffer()
}

func codeOptional[T any](c *wire.Codec, v **T, code func(*wire.Codec, *T)) {
	given := *v != nil
	wire.Bool(c, &given)
	if given && c.Reading() {
		*v = new(T)
	}
	if given {
		code(c, *v)
	}
}

// codeEach encodes or decodes a list with an item for each message. When decoding, it checks
// the count first, since an item of one byte may take hundreds in memory.
func codeEach[T any](c *wire.Codec, list *[]T, item func(*wire.Codec, *T)) {
	if count, _ := binary.Uvarint(c.Buffer()); c.Reading() && count > MaxMessages {
		c.Fail("it is about %d messages, and the limit is %d", count, MaxMessages)
	}
	wire.List(c, list, item)
}

// codeNumber keeps a number that is out of range as it is, so that its refusal can quote it.
func codeNumber(c *wire.Codec, v *int) {
	x := int64(*v)
	wire.Int(c, &x)
	if c.Reading() {
		*v = int(x)
	}
}

// Code implements [Packed].
func (r *Fetch) Code(c *wire.Codec) {
	codeVersion(c)
	r.codeMax(c)
	wire.Int(c, &r.Wait)
	wire.Int(c, &r.Lease)
	wire.String(c, &r.RequestID)
	wire.String(c, &r.Consumer)
	wire.Bool(c, &r.Cancel)
	if r.Min != 0 || c.Reading() && c.More() { // A node of release 95f6df8 refuses only the fetches that have it.
		codeNumber(c, &r.Min)
	}
}

// codeMax codes Max and Extended. Release 95f6df8 has a flag before Max, and takes any number but zero
// for true. So its nodes serve a fetch that has a 2 there, and answer it in their own encoding.
func (r *Fetch) codeMax(c *wire.Codec) {
	const absent, given, givenAndExtended uint8 = 0, 1, 2
	presence := absent
	switch {
	case r.Max != nil && r.Extended:
		presence = givenAndExtended
	case r.Max != nil:
		presence = given
	}
	wire.Uint(c, &presence)
	if presence == absent {
		return
	}
	if c.Reading() {
		r.Max = new(int)
		r.Extended = presence == givenAndExtended
	}
	codeNumber(c, r.Max)
}

// Code implements [Packed].
func (r *Settle) Code(c *wire.Codec) {
	codeVersion(c)
	codeEach(c, &r.Receipts, wire.String)
	codeOptional(c, &r.Delay, wire.Int)
	wire.Int(c, &r.Lease)
	wire.String(c, &r.Reason)
	wire.String(c, &r.RequestID)
}

// Code implements [Packed]. Bodies that are read share the input's memory.
func (r *Messages) Code(c *wire.Codec) {
	version := c.Version() // This reply alone has a second encoding, which has the fields of cluster version 2.
	wire.Uint(c, &version)
	if version != wire.Version1 && version != wire.Version2 {
		c.Fail("format %d", version)
	}
	c.SetVersion(version)
	codeEach(c, &r.Messages, func(c *wire.Codec, m *Message) { m.code(c) })
	if r.Messages == nil && c.Reading() {
		r.Messages = []Message{}
	}
	wire.Uint(c, &r.Next)
	wire.Int(c, &r.Lease)
	wire.String(c, &r.Order)
	if c.Since(wire.Version2) {
		wire.Int(c, &r.MaxLease)
	}
}

func (m *Message) code(c *wire.Codec) {
	wire.String(c, &m.Receipt)
	wire.Uint(c, &m.Partition)
	wire.Uint(c, &m.Offset)
	wire.Uint(c, &m.Attempt)
	published := m.Published.UnixNano()
	wire.Int(c, &published)
	if c.Reading() {
		m.Published = time.Unix(0, published).UTC()
	}
	if !c.Reading() && !c.Since(wire.Version2) && m.IsExtended() {
		new(m.Unextended()).CodeContent(c)
		return
	}
	m.CodeContent(c)
}

// Code implements [Packed].
func (r *Settled) Code(c *wire.Codec) {
	codeVersion(c)
	codeEach(c, &r.Results, func(c *wire.Codec, result *string) {
		verdicts := [...]string{
			wire.OK: wire.OK.String(), wire.AlreadySettled: wire.AlreadySettled.String(), wire.LeaseLost: wire.LeaseLost.String(),
		}
		verdict := wire.Verdict(slices.Index(verdicts[:], *result))
		wire.Uint(c, &verdict)
		if c.Reading() {
			*result = verdict.String()
		}
	})
}
