package store

import (
	"slices"

	"github.com/detq/detq/internal/wire"
)

// A large snapshot must not pass through the WAL, where the writes of all shards would wait behind it. So all of
// it but its first piece is staged: a checkpoint writes those pieces as parts, and the record in the WAL only says that they count.

// staging is the pieces that a shard has staged.
type staging struct {
	pieces  [][]byte
	serial  uint64 // It tells one call of [Store.Stage] from another.
	written bool   // The last checkpoint has the pieces, and so will every later one.
}

// Stage has a checkpoint write the pieces of a state that is soon to be given to [Store.SaveBase], if that is worth it.
// They replace any that the shard has staged before. Nil gives those up. A restart does so too.
func (s *Store) Stage(id wire.Shard, state [][]byte) {
	s.WillChange(id)
	sh := s.shards[id]
	pieces := state[min(len(state), 1):]
	if wire.SizeOf(pieces) <= s.limits.ChunkBytes || s.Format() < wire.Version2 {
		pieces = nil
	}
	if len(pieces)+len(sh.staged.pieces) == 0 {
		return
	}
	s.stagings++
	sh.staged = staging{pieces: pieces, serial: s.stagings}
	s.SetDirty(id)
	if len(pieces) > 0 {
		s.checkpointWanted = true
	}
}

// Staging reports whether a shard's staged pieces have yet to be written.
func (s *Store) Staging(id wire.Shard) bool {
	staged := &s.shards[id].staged
	return len(staged.pieces) > 0 && !staged.written
}

// hasStaged reports whether all but the first piece of a state are staged, and on the disk.
func (s *Store) hasStaged(id wire.Shard, state [][]byte) bool {
	isSame := func(a, b []byte) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }
	return len(state) > 1 && !s.Staging(id) && slices.EqualFunc(state[1:], s.shards[id].staged.pieces, isSame)
}
