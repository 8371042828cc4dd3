package store

import (
	"fmt"
	"slices"
	"sort"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// A messageLog is a partition's committed messages. Every replica has the same message at the
// same offset, so adding one twice is harmless, and the log may run ahead of its shard's state.
//
// Invariants:
//
//   - first <= next and secured <= next. None of the three ever decreases.
//   - The segments, and then the batches of the tail, are in order of offset and do not overlap.
//   - They have every offset from first up to next, as a message or in a gap batch. Before first they may lack some.
//   - Their stamps never fall. A gap batch has the stamp of the batch before it.
type messageLog struct {
	segments []segment
	tail     []wire.Batch // The messages after the segments. They are in memory until the next checkpoint.
	first    wire.Offset  // The first message that is still wanted. Earlier ones stay until a checkpoint prunes them.
	next     wire.Offset  // The offset after the last message.
	// secured is the end of the messages that recovery finds without applying entries, in segments or in the WAL.
	secured  wire.Offset
	discards []discard // Those since the last checkpoint began.
	origins  []origin  // Those since the last checkpoint began, in order.
}

func newMessageLog(first wire.Offset, segments []segment) messageLog {
	l := messageLog{first: first, next: first}
	l.noteCheckpoint(first, segments, 0)
	return l
}

// append adds those messages of a batch that the log does not have yet. It refuses a batch that would leave a gap.
func (l *messageLog) append(b wire.Batch) error {
	if b.First > l.next {
		return fmt.Errorf("offset %d cannot follow %d", b.First, l.next-1)
	}
	if b.IsGap() {
		b.Stamp = l.lastStamp()
	}
	if b.Next() > l.next {
		l.tail = append(l.tail, b.From(l.next))
		l.next = b.Next()
	}
	return nil
}

func (l *messageLog) lastStamp() wire.Stamp {
	if n := len(l.tail); n > 0 {
		return l.tail[n-1].Stamp
	}
	return lastStampOf(l.segments)
}

func lastStampOf(segments []segment) wire.Stamp {
	if len(segments) == 0 {
		return 0
	}
	return segments[len(segments)-1].LastStamp
}

// backfill is append for a batch that is also saved in the WAL. It refuses one that would leave a gap in what recovery finds.
func (l *messageLog) backfill(b wire.Batch) error {
	if b.First > l.secured {
		return fmt.Errorf("offset %d cannot be filled in after %d", b.First, l.secured-1)
	}
	l.secured = max(l.secured, b.Next())
	return l.append(b)
}

// skip gives up the messages before an offset, which may be past the end of the log.
func (l *messageLog) skip(first wire.Offset) {
	l.first = max(l.first, first)
	l.next = max(l.next, first)
	l.secured = max(l.secured, first)
}

// find returns the index of a segment, or -1 if the log no longer has it or wants none of its messages.
func (l *messageLog) find(first wire.Offset, repairedAt uint64) int {
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].First >= first })
	if i == len(l.segments) {
		return -1
	}
	if seg := &l.segments[i]; seg.First != first || seg.RepairedAt != repairedAt || seg.Next <= l.first {
		return -1
	}
	return i
}

// prune forgets the segments and batches that have no wanted message, and returns those segments.
func (l *messageLog) prune() (gone []segment) {
	segments := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].Next > l.first })
	gone = l.segments[:segments]
	l.segments = l.segments[segments:]
	batches := sort.Search(len(l.tail), func(i int) bool { return l.tail[i].Next() > l.first })
	l.tail = l.tail[batches:]
	return gone
}

// noteCheckpoint takes over the segments of a checkpoint, which has recorded first as
// the start of the log, and has moved the first n batches of the tail into those segments.
func (l *messageLog) noteCheckpoint(first wire.Offset, segments []segment, n int) {
	end := first
	if len(segments) > 0 {
		end = segments[len(segments)-1].Next
	}
	l.segments = segments
	l.tail = slices.Clone(l.tail[n:])
	l.next = max(l.next, end)
	l.secured = max(l.secured, end)
}

// Append adds messages that came from applying a saved entry. They are not written to the WAL a second time:
// until a checkpoint has them, recovery gets them back by applying that entry. They must leave no gap.
func (s *Store) Append(id wire.Shard, entry wire.Index, b wire.Batch) {
	s.assertCaptured(id)
	log := &s.shards[id].log
	if err := log.append(b); err != nil {
		panic(fmt.Sprintf("store: shard %s: %v", id, err))
	}
	log.noteOrigin(entry, b)
	s.SetDirty(id)
}

// Backfill saves messages that came with a snapshot, and returns the LSN to wait for. They must begin no later than [Store.Secured].
func (s *Store) Backfill(id wire.Shard, b wire.Batch) (LSN, error) {
	s.WillChange(id)
	if err := s.shards[id].log.backfill(b); err != nil {
		return 0, err
	}
	return s.save(&record{kind: backfillRecord, shard: id, batch: b}), nil
}

// Secure writes to the WAL the messages that recovery could so far get only from a shard's entries.
// After that the entries can be discarded.
func (s *Store) Secure(id wire.Shard) {
	s.WillChange(id)
	l := &s.shards[id].log
	if l.first > l.secured {
		s.Skip(id, l.first)
	}
	for _, b := range l.tail {
		b = b.From(l.secured)
		if b.Count > 0 {
			l.secured = b.Next()
			s.save(&record{kind: backfillRecord, shard: id, batch: b})
		}
	}
}

// Trim gives up the messages before an offset, as an applied entry has decided. A later checkpoint frees their space.
func (s *Store) Trim(id wire.Shard, first wire.Offset) {
	s.assertCaptured(id)
	log := &s.shards[id].log
	if first > log.next {
		panic(fmt.Sprintf("store: shard %s: cannot trim to %d, past the end at %d", id, first, log.next))
	}
	log.first = max(log.first, first)
	s.SetDirty(id)
	s.planReclaim(id)
}

// planReclaim sees to it that a checkpoint comes, if a shard has a segment whose messages have all been trimmed.
func (s *Store) planReclaim(id wire.Shard) {
	log := &s.shards[id].log
	freesSegment := len(log.segments) > 0 && log.segments[0].Next <= log.first
	if !freesSegment {
		return
	}
	// A damaged segment would be reported again at each start for as long as the manifest names it, so it goes at once.
	trimsDamaged := slices.ContainsFunc(s.repairs.damaged, func(seg segmentID) bool { return seg.shard == id && seg.first < log.first })
	if trimsDamaged {
		s.checkpointWanted = true
	}
	s.reclaimSoon()
}

// reclaimSoon sees to it that a checkpoint comes: at once if the disk is full, and otherwise after reclaimDelay.
func (s *Store) reclaimSoon() {
	if s.DiskPressure() >= peer.PressureFull {
		s.checkpointWanted = true
	}
	s.planCheckpoint()
}

func (s *Store) planCheckpoint() {
	if s.reclaimAt == 0 {
		s.reclaimAt = s.env.Now.Add(reclaimDelay)
	}
}

// Skip saves that a shard's messages begin at an offset, because the sender of a snapshot has
// trimmed the earlier ones. It returns the LSN to wait for.
func (s *Store) Skip(id wire.Shard, first wire.Offset) LSN {
	s.WillChange(id)
	s.shards[id].log.skip(first)
	return s.save(&record{kind: skipRecord, shard: id, first: first})
}

// First returns the offset of a shard's first message that can be read.
func (s *Store) First(id wire.Shard) wire.Offset { return s.shards[id].log.first }

// Next returns the offset after a shard's last message.
func (s *Store) Next(id wire.Shard) wire.Offset { return s.shards[id].log.next }

// InMemoryFrom returns the offset from which [Store.Read] finds a shard's messages without the disk.
func (s *Store) InMemoryFrom(id wire.Shard) wire.Offset {
	segments := s.shards[id].log.segments
	if len(segments) == 0 {
		return 0
	}
	return segments[len(segments)-1].Next
}

// Secured returns the offset from which recovery needs a shard's entries to get its messages back.
// Installing a snapshot discards those entries, so the snapshot must bring all messages from here on.
func (s *Store) Secured(id wire.Shard) wire.Offset { return s.shards[id].log.secured }
