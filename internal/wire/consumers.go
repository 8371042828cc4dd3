package wire

// ListConsumers asks a node's front end who has lately fetched from a group. It needs [Version2].
type ListConsumers struct{ Group GroupID }

// Code implements [Coder].
func (m *ListConsumers) Code(c *Codec) { Uint(c, &m.Group) }

// Consumers answers a [ListConsumers].
type Consumers struct{ Names []string }

// Code implements [Coder].
func (m *Consumers) Code(c *Codec) { List(c, &m.Names, String) }
