package queue

import (
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// State returns the queue as bytes, in pieces that never change afterwards.
// Replicas at the same index give the same bytes.
func (q *Queue) State() [][]byte {
	c := wire.Writer(nil)
	q.codeHead(c)
	groups := q.groups.Values()
	wire.List(c, &groups, func(c *wire.Codec, g **group) { (*g).write(c) })
	return slices.Concat([][]byte{c.Buffer()}, q.ids.pieces(), q.answers.pieces())
}

// Restore returns the queue that a state describes. It keeps no part of the bytes.
func Restore(limits machine.Limits, state []byte) (*Queue, error) {
	q, c := New(limits), wire.Reader(state)
	q.codeHead(c)
	var groups []*group
	wire.List(c, &groups, func(c *wire.Codec, g **group) { *g = readGroup(c) })
	for _, g := range groups {
		q.groups.Set(g.config.ID, g)
	}
	q.ids.read(c)
	q.answers.read(c)
	if c.More() {
		c.Fail("the state has bytes left over")
	}
	return q, c.Err()
}

func (q *Queue) codeHead(c *wire.Codec) {
	wire.Int(c, &q.now)
	wire.Uint(c, &q.next)
	wire.Uint(c, &q.version)
	wire.Int(c, &q.dedupWindow)
	wire.Structs(c, (*[]producer)(&q.producers))
}

func (g *group) codeHead(c *wire.Codec, open *int) {
	g.config.Code(c)
	wire.Uint(c, &g.start)
	wire.Uint(c, &g.cursor)
	wire.Uint(c, &g.settled)
	wire.Count(c, open)
}

// code spells a delivery as its difference from the one before, which is mostly none.
func (d *delivery) code(c *wire.Codec, gap *wire.Offset, before wire.Stamp) {
	later := d.due - before
	wire.Uint(c, gap)
	wire.Uint(c, &d.attempt)
	wire.Uint(c, &d.phase)
	wire.Int(c, &later)
	d.due = before + later
}

func (g *group) write(c *wire.Codec) {
	g.codeHead(c, new(g.open.Len()))
	var last timer
	g.open.Scan(func(offset wire.Offset, d delivery) bool {
		d.code(c, new(offset-last.offset), last.due)
		last = timer{d.due, offset}
		return true
	})
}

func readGroup(c *wire.Codec) *group {
	g, open := newGroup(GroupConfig{}, 0), 0
	var last timer
	for g.codeHead(c, &open); open > 0 && c.Err() == nil; open-- {
		var d delivery
		var gap wire.Offset
		d.code(c, &gap, last.due)
		last = timer{d.due, last.offset + gap}
		g.set(last.offset, d)
	}
	return g
}
