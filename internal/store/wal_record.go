package store

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

type recordKind uint8

// The numbers are part of the format.
const (
	baseRecord       recordKind = iota + 1 // Starts a shard, or replaces its base and discards its entries.
	entriesRecord                          // Sets the hard state, and appends entries.
	backfillRecord                         // Adds a batch of messages that no entry would bring back.
	dropRecord                             // Deletes a shard.
	skipRecord                             // Gives up the messages before an offset.
	stagedBaseRecord                       // A baseRecord whose state goes on with the shard's staged pieces. From format 2 on.
)

// A record is one change to one shard, in a frame of the WAL. Its kind says which fields are used.
type record struct {
	kind    recordKind
	shard   wire.Shard
	base    Base
	hard    HardState
	entries []*pb.Entry
	batch   wire.Batch
	first   wire.Offset
}

func (r *record) Code(c *wire.Codec) {
	wire.Uint(c, &r.kind)
	wire.Uint(c, &r.shard)
	switch r.kind {
	case baseRecord, stagedBaseRecord:
		r.base.Code(c)
	case entriesRecord:
		r.hard.Code(c)
		wire.List(c, &r.entries, peer.Entry)
	case backfillRecord:
		r.batch.Code(c)
	case skipRecord:
		wire.Uint(c, &r.first)
	case dropRecord:
	default:
		c.Fail("unknown record kind %d", r.kind)
	}
}
