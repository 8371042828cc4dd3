package wire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// ErrMalformed reports bytes that no encoder of this version wrote.
var ErrMalformed = errors.New("malformed encoding")

// A Codec either writes values to a buffer or reads them from one. A type lists
// its fields once, in its Code method, so the two directions cannot disagree.
// After the first error every read leaves its target alone.
type Codec struct {
	buf     []byte
	reading bool
	version ClusterVersion
	err     error
}

// A Coder lists its fields to a Codec. Writing never changes it.
type Coder interface{ Code(c *Codec) }

// Writer returns a Codec that appends to buf.
func Writer(buf []byte) *Codec { return &Codec{buf: buf} }

// Reader returns a Codec that reads buf.
func Reader(buf []byte) *Codec { return &Codec{buf: buf, reading: true} }

// Encode appends v to buf.
func Encode(buf []byte, v Coder) []byte { return new(Codec).Encode(buf, v) }

// Decode reads v, which must take up all of buf.
func Decode(buf []byte, v Coder) error { return new(Codec).Decode(buf, v) }

// Encode is [Encode] for a hot path, which keeps a Codec to save allocating one each time.
// The Codec holds on to nothing afterwards.
func (c *Codec) Encode(buf []byte, v Coder) []byte {
	*c = Codec{buf: buf}
	v.Code(c)
	buf = c.buf
	c.buf = nil
	return buf
}

// Decode is to [Decode] what [Codec.Encode] is to [Encode].
func (c *Codec) Decode(buf []byte, v Coder) error {
	*c = Codec{buf: buf, reading: true}
	v.Code(c)
	if c.More() {
		c.Fail("%d bytes are left over", len(c.buf))
	}
	c.buf = nil
	return c.err
}

// StartWriting makes the Codec append to buf, in the encoding of a version.
func (c *Codec) StartWriting(buf []byte, version ClusterVersion) {
	*c = Codec{buf: buf, version: version}
}

// StartReading makes the Codec read buf, in the encoding of a version.
func (c *Codec) StartReading(buf []byte, version ClusterVersion) {
	*c = Codec{buf: buf, reading: true, version: version}
}

// TakeBuffer returns what has been written. The Codec holds on to nothing afterwards.
func (c *Codec) TakeBuffer() []byte {
	buf := c.buf
	c.buf = nil
	return buf
}

// Reading reports the direction.
func (c *Codec) Reading() bool { return c.reading }

// Buffer returns what has been written, or what is left to read.
func (c *Codec) Buffer() []byte { return c.buf }

// More reports whether anything is left to read.
func (c *Codec) More() bool { return len(c.buf) > 0 }

// Err returns the first error.
func (c *Codec) Err() error { return c.err }

// Fail records that the input is malformed, and ends reading.
func (c *Codec) Fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
	}
	c.buf = nil
}

// FailWith records an error unless there is one already, and ends reading.
func (c *Codec) FailWith(err error) {
	c.err = cmp.Or(c.err, err)
	c.buf = nil
}

// Uint codes a number that is never negative, as a varint.
func Uint[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *Codec, v *T) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		return
	}
	if len(c.buf) > 0 && c.buf[0] < 0x80 { // Most numbers take one byte.
		*v, c.buf = T(c.buf[0]), c.buf[1:]
		return
	}
	x, n := binary.Uvarint(c.buf)
	if n <= 0 || uint64(T(x)) != x {
		c.Fail("a number is cut off or out of range")
		return
	}
	*v, c.buf = T(x), c.buf[n:]
}

// Count codes a length or a count, which is below 2^31.
func Count(c *Codec, v *int) {
	x := uint32(*v)
	Uint(c, &x)
	if x > math.MaxInt32 {
		c.Fail("count %d is out of range", x)
	} else if c.reading {
		*v = int(x)
	}
}

// Int codes a signed number: a time, a duration or a place in a file.
func Int[T ~int64](c *Codec, v *T) {
	x := uint64(*v<<1) ^ uint64(*v>>63)
	Uint(c, &x)
	if c.reading {
		*v = T(x>>1) ^ -T(x&1)
	}
}

// Fixed codes a random id, which a varint would only lengthen.
func Fixed[T ~uint64](c *Codec, v *T) {
	switch {
	case !c.reading:
		c.buf = binary.LittleEndian.AppendUint64(c.buf, uint64(*v))
	case len(c.buf) < 8:
		c.Fail("an id is cut off")
	default:
		*v, c.buf = T(binary.LittleEndian.Uint64(c.buf)), c.buf[8:]
	}
}

// Bool codes a flag.
func Bool(c *Codec, v *bool) {
	var x uint8
	if *v {
		x = 1
	}
	Uint(c, &x)
	if c.reading {
		*v = x != 0
	}
}

// Bytes codes a byte slice. What is read aliases the input.
func Bytes(c *Codec, v *[]byte) {
	n := len(*v)
	Count(c, &n)
	switch {
	case !c.reading:
		c.buf = append(c.buf, *v...)
	case n > len(c.buf):
		c.Fail("%d bytes are promised and %d are left", n, len(c.buf))
	case n > 0:
		*v, c.buf = c.buf[:n:n], c.buf[n:]
	}
}

// Pieces codes bytes that are held in several slices. They are read as one.
func Pieces(c *Codec, v *[][]byte) {
	if c.reading {
		*v = make([][]byte, 1)
		Bytes(c, &(*v)[0])
		return
	}
	n := SizeOf(*v)
	Count(c, &n)
	c.buf = slices.Grow(c.buf, n)
	for _, piece := range *v {
		c.buf = append(c.buf, piece...)
	}
}

// String codes a string.
func String[T ~string](c *Codec, v *T) {
	if !c.reading {
		c.buf = append(binary.AppendUvarint(c.buf, uint64(len(*v))), *v...)
		return
	}
	var b []byte
	Bytes(c, &b)
	*v = T(b)
}

// trustedItems is for how many items a list makes room on the word of its count.
const trustedItems = 1 << 14

// List codes a slice whose items each take at least one byte. Past [trustedItems], memory
// grows with the items that are really there, not with the count that the input claims.
func List[T any](c *Codec, v *[]T, item func(*Codec, *T)) {
	n := len(*v)
	Count(c, &n)
	if c.reading && n > 0 && *v == nil {
		*v = make([]T, 0, min(n, len(c.buf), trustedItems))
	}
	for i := 0; i < n && c.err == nil; i++ {
		if c.reading {
			var zero T
			*v = append(*v, zero)
		}
		item(c, &(*v)[i])
	}
}

// Structs codes a slice of Coders.
func Structs[T any, P interface {
	*T
	Coder
}](c *Codec, v *[]T) {
	List(c, v, func(c *Codec, item *T) { P(item).Code(c) })
}
