package peer

import (
	"github.com/detq/detq/internal/wire"
)

// A SnapshotOffer is the data of a Raft snapshot message: not the snapshot, but
// what the follower must pull before it may accept it.
type SnapshotOffer struct {
	Next          wire.Offset // The follower needs every message before this offset.
	StateBytes    int
	Configuration Configuration
	// PieceBytes has the sizes of the state's pieces after the first. It is empty at [wire.Version1].
	PieceBytes []int
}

// Code implements [wire.Coder].
func (m *SnapshotOffer) Code(c *wire.Codec) {
	wire.Uint(c, &m.Next)
	wire.Count(c, &m.StateBytes)
	m.Configuration.Code(c)
	if c.Reading() && c.More() || len(m.PieceBytes) > 0 {
		wire.List(c, &m.PieceBytes, wire.Count)
	}
}

// SnapshotPull asks for the next part of the snapshot at an index: messages if
// From is set, otherwise the state from byte At.
type SnapshotPull struct {
	Shard wire.Shard
	Index wire.Index
	From  wire.Offset
	At    int
}

// Code implements [wire.Coder].
func (m *SnapshotPull) Code(c *wire.Codec) {
	wire.Uint(c, &m.Shard)
	wire.Uint(c, &m.Index)
	wire.Uint(c, &m.From)
	wire.Count(c, &m.At)
}

// SnapshotChunk answers a [SnapshotPull].
type SnapshotChunk struct {
	Pull    SnapshotPull
	First   wire.Offset // The messages before it are no longer kept, and so not needed.
	Batches []wire.Batch
	State   []byte
}

// Code implements [wire.Coder].
func (m *SnapshotChunk) Code(c *wire.Codec) {
	m.Pull.Code(c)
	wire.Uint(c, &m.First)
	wire.Structs(c, &m.Batches)
	wire.Bytes(c, &m.State)
}
