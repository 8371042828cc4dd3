package wire

import "time"

// MaxConsumersListed bounds the list in [Consumers].
const MaxConsumersListed = 100

// ListConsumers asks a node's front end who has lately fetched from a group. It needs [Version2].
type ListConsumers struct{ Group GroupID }

// Code implements [Coder].
func (m *ListConsumers) Code(c *Codec) { Uint(c, &m.Group) }

// Consumers answers a [ListConsumers].
type Consumers struct {
	Seen []SeenConsumer // The most recent first.
	More int            // How many the list has no room for.
}

// Code implements [Coder].
func (m *Consumers) Code(c *Codec) {
	Structs(c, &m.Seen)
	Count(c, &m.More)
}

// A SeenConsumer stands for all that have fetched under one name through one front end.
type SeenConsumer struct {
	Name    string
	Waiting bool          // A fetch is open.
	Ago     time.Duration // Since its last fetch ended, or zero while one is open.
}

// Code implements [Coder].
func (m *SeenConsumer) Code(c *Codec) {
	String(c, &m.Name)
	Bool(c, &m.Waiting)
	Int(c, &m.Ago)
}
