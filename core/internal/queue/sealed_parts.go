package queue

import (
	"slices"

	"github.com/detq/detq/internal/wire"
)

// sealedParts are the parts of a snapshot's large tables that never change again. They follow the rest of the
// snapshot as pieces of their own, which are the very bytes that the queue uses. So a snapshot copies none of
// them, and the store can tell that it has written one before.
type sealedParts struct{ parts [][]byte }

// code codes some parts as their number alone. Writing adds them to the list, and reading takes them from its front.
func (s *sealedParts) code(c *wire.Codec, parts *[][]byte) {
	count := len(*parts)
	wire.Count(c, &count)
	switch {
	case !c.Reading():
		s.parts = append(s.parts, *parts...)
	case count > len(s.parts):
		c.Fail("a table has %d sealed parts, and only %d are left", count, len(s.parts))
	default:
		*parts = slices.Clone(s.parts[:count])
		s.parts = s.parts[count:]
	}
}

// appendSizes writes the sizes of the parts, which a reader needs before the tables that have them.
func (s *sealedParts) appendSizes(c *wire.Codec) {
	sizes := make([]int, len(s.parts))
	for i, part := range s.parts {
		sizes[i] = len(part)
	}
	wire.List(c, &sizes, wire.Count)
}

// readSealedParts reads the sizes of a snapshot's parts, and returns the parts. c has the rest of the snapshot's first piece.
// Each part is either one of the other pieces, which is then kept, or else all of them are at the end of the first, and are copied.
func readSealedParts(c *wire.Codec, others [][]byte) *sealedParts {
	var sizes []int
	wire.List(c, &sizes, wire.Count)
	if len(others) > 0 {
		if !slices.EqualFunc(sizes, others, func(size int, piece []byte) bool { return size == len(piece) }) {
			c.Fail("%d pieces do not fit the sizes of %d sealed parts", len(others), len(sizes))
		}
		return &sealedParts{others}
	}
	parts := make([][]byte, len(sizes))
	rest := c.Buffer()
	for i, size := range slices.Backward(sizes) {
		if size > len(rest) {
			c.Fail("a sealed part of %d bytes is cut off", size)
			return &sealedParts{}
		}
		parts[i] = slices.Clone(rest[len(rest)-size:])
		rest = rest[:len(rest)-size]
	}
	if c.Err() == nil {
		c.StartReading(rest, c.Version())
	}
	return &sealedParts{parts}
}
