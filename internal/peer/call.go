package peer

import "github.com/detq/detq/internal/wire"

// A Call is a request to the leader of a shard. It may arrive any number of times.
type Call struct {
	ID            wire.CallID
	Shard         wire.Shard
	TopicRevision wire.Revision // The call waits until the partition has logged this revision of its topic, or a later one.
	Op            wire.Op
	// Former is the id that the op's request had at version 1, if that was another. A first
	// try may have been taken under it before the cluster rose, and its answer then stands.
	Former wire.RequestID
}

// Code implements [wire.Coder].
func (m *Call) Code(c *wire.Codec) {
	wire.Fixed(c, &m.ID)
	wire.Uint(c, &m.Shard)
	wire.Uint(c, &m.TopicRevision)
	wire.CodeOp(c, &m.Op)
	if c.Since(wire.Version2) {
		m.Former.Code(c)
	}
}

// An Answer is the reply to a [Call].
type Answer struct {
	ID     wire.CallID
	Result wire.Result
}

// Code implements [wire.Coder].
func (m *Answer) Code(c *wire.Codec) {
	wire.Fixed(c, &m.ID)
	wire.CodeResult(c, &m.Result)
}

// Wake tells a front end that a group has messages ready in a partition.
type Wake struct {
	Shard wire.Shard
	Group wire.GroupID
}

// Code implements [wire.Coder].
func (m *Wake) Code(c *wire.Codec) {
	wire.Uint(c, &m.Shard)
	wire.Uint(c, &m.Group)
}
