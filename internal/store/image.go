package store

import (
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// An Image is all of a shard except its messages: a snapshot, the Raft log after it, and Raft's hard state.
type Image struct {
	Base    Base
	Hard    HardState
	Entries []*pb.Entry // They begin at the index after the base's, and have no gaps.
	Gaps    wire.Gaps   // Those among the messages, as of the base. It may be nil, and is not stored.
}

// A Base is a snapshot of a shard's state machine at an index.
type Base struct {
	Index         wire.Index
	Term          wire.Term
	Replica       wire.ReplicaID // The replica whose Raft state this is.
	Configuration peer.Configuration
	// State is the encoded state. It is one run of bytes, cut into pieces so that large tables need neither be copied
	// nor be written again. No piece may ever change. It is read back from the disk in the same pieces, or in one.
	State [][]byte
	// Snapshot, if set, gives the state in place of State. A checkpoint calls it in its job, outside the node's step.
	Snapshot func() [][]byte
}

// Whole returns the state in one piece.
func (b *Base) Whole() []byte {
	if len(b.State) == 1 {
		return b.State[0]
	}
	return slices.Concat(b.State...)
}

// materialize calls Snapshot, if that is set, and keeps the result as State.
func (b *Base) materialize() {
	if b.Snapshot != nil {
		b.State = b.Snapshot()
		b.Snapshot = nil
	}
}

// HardState is the Raft state, besides the log, that a replica must remember across a restart.
type HardState struct {
	Term   wire.Term
	Vote   wire.ReplicaID
	Commit wire.Index // This is only a hint, and may trail the real commit index.
}

// Image implements [Owner]. After a restart, a shard has no owner until something calls [Store.Adopt].
// Until then the image that was read from the disk stands in, so that a checkpoint does not lose the shard.
func (im *Image) Image() Image { return *im }

// Last returns the index of the last entry.
func (im *Image) Last() wire.Index { return im.Base.Index + wire.Index(len(im.Entries)) }

// Data returns the content of each entry.
func (im *Image) Data() [][]byte {
	data := make([][]byte, len(im.Entries))
	for i, e := range im.Entries {
		data[i] = e.GetData()
	}
	return data
}

// Append adds entries, in place of all that are at or after the first one's index. It never writes over
// a part of the slice that an earlier copy of the image can see, since a checkpoint may be reading that.
func (im *Image) Append(entries []*pb.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	first := wire.Index(entries[0].GetIndex())
	if first <= im.Base.Index || first > im.Last()+1 {
		return fmt.Errorf("entry %d does not fit a log of %d to %d", first, im.Base.Index+1, im.Last())
	}
	if keep := int(first - im.Base.Index - 1); keep < len(im.Entries) {
		im.Entries = im.Entries[:keep:keep]
	}
	im.Entries = append(im.Entries, entries...)
	return nil
}

// Code implements [wire.Coder].
func (im *Image) Code(c *wire.Codec) {
	im.Base.Code(c)
	im.Hard.Code(c)
	wire.List(c, &im.Entries, peer.Entry)
}

// Code implements [wire.Coder].
func (b *Base) Code(c *wire.Codec) {
	wire.Uint(c, &b.Index)
	wire.Uint(c, &b.Term)
	wire.Uint(c, &b.Replica)
	b.Configuration.Code(c)
	if b.Snapshot != nil {
		wire.Pieces(c, new(b.Snapshot()))
	} else {
		wire.Pieces(c, &b.State)
	}
}

// Code implements [wire.Coder].
func (h *HardState) Code(c *wire.Codec) {
	wire.Uint(c, &h.Term)
	wire.Uint(c, &h.Vote)
	wire.Uint(c, &h.Commit)
}
