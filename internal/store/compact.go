package store

import (
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A partition may give up messages from between others. Its [Image] then has gaps, and a checkpoint writes
// a gap batch in place of those messages: at once if they are still in the tail, and otherwise when it
// compacts their segment. So the offsets in a log stay consecutive, and all that reads or copies one handles a gap as any other batch.

// A discard is messages that have become a gap, with their size.
type discard struct {
	first, next wire.Offset
	bytes       int64
}

// NoteGap notes that some messages are in a gap of the shard's image now, and how large they are. A later checkpoint frees their space.
func (s *Store) NoteGap(id wire.Shard, first, next wire.Offset, bytes uint64) {
	if first >= s.InMemoryFrom(id) && !s.checkpointing {
		return // They will never reach a segment.
	}
	log := &s.shards[id].log
	log.discards = append(log.discards, discard{first, next, int64(bytes)})
	s.SetDirty(id)
	s.reclaimSoon()
}

// withGaps returns consecutive batches with gap batches in place of the messages that are in gaps.
func withGaps(batches []wire.Batch, gaps wire.Gaps) (sifted []wire.Batch) {
	if gaps == nil {
		return batches
	}
	for _, batch := range batches {
		for first, next := range gaps(batch.First, batch.Next()) {
			sifted = wire.AppendBatch(sifted, batch.Until(first))
			sifted = wire.AppendGap(sifted, first, next)
			batch = batch.From(next)
		}
		sifted = wire.AppendBatch(sifted, batch)
	}
	return sifted
}

// withDiscards returns segments whose dead bytes include some discards. One that spans several segments is divided by its offsets.
func withDiscards(segments []segment, discards []discard) []segment {
	if len(discards) == 0 {
		return segments
	}
	segments = slices.Clone(segments)
	for _, d := range discards {
		i := sort.Search(len(segments), func(i int) bool { return segments[i].Next > d.first })
		for ; i < len(segments) && segments[i].First < d.next; i++ {
			seg := &segments[i]
			seg.Dead += d.bytes * int64(min(d.next, seg.Next)-max(d.first, seg.First)) / int64(d.next-d.first)
		}
	}
	return segments
}

// deadBytes estimates how much compacting a segment would free. The segment's own figure is exact,
// but lacks the gaps that have come with a snapshot. Those are judged by their number of offsets.
func (s *segment) deadBytes(gaps wire.Gaps) int64 {
	if gaps == nil {
		return 0
	}
	var inGaps wire.Offset
	for first, next := range gaps(s.First, s.Next) {
		inGaps += next - first
	}
	if inGaps <= s.Missing {
		return min(s.Dead, s.weight())
	}
	share := float64(inGaps-s.Missing) / float64(s.Next-s.First-s.Missing)
	return min(max(s.Dead, int64(share*float64(s.weight()))), s.weight())
}

// A compaction is the part of a checkpoint that writes segments anew without their dead messages, or out of a kept file.
type compaction struct {
	eager    bool               // The disk is short of space, so less is enough of a gain.
	disabled bool               // An earlier run of the checkpoint has found the disk full.
	emptied  map[walNumber]bool // The kept files whose segments are all to be copied.
	damaged  []segmentID

	copying bool // This run has begun to write copies.
	copied  int64
	created []string

	postponed  []wire.Shard // They have more to compact than one checkpoint should copy.
	unreadable []unreadableSegment
}

type unreadableSegment struct {
	shard   wire.Shard
	segment segment
	cause   error
}

// undo removes the files of a run that has failed. They would take the space that the next needs.
func (c *compaction) undo(disk machine.Disk) error {
	for _, name := range c.created {
		if err := disk.Remove(name); err != nil {
			return err
		}
	}
	*c = compaction{eager: c.eager, disabled: c.disabled, emptied: c.emptied, damaged: c.damaged}
	return nil
}

// compact replaces those of a shard's segments that are mostly dead or in a file to be emptied. It returns the files that are obsolete then.
func (j *checkpointJob) compact(w *segmentWriter, state *shardState) (obsolete []string, err error) {
	c := &j.compaction
	if state.image.Gaps == nil && len(c.emptied) == 0 {
		return nil, nil
	}
	var done []segment
	for _, seg := range state.segments {
		dead := seg.deadBytes(state.image.Gaps)
		mustMove := seg.isShared() && c.emptied[seg.Shared.WAL]
		isWorthIt := mustMove || 2*dead >= seg.weight() || c.eager && 8*dead >= seg.weight()
		if !isWorthIt || seg.RepairedAt == j.manifest.Serial {
			done = append(done, seg)
			continue
		}
		hasCopiedEnough := c.copied >= int64(j.limits.SegmentBytes)/2 && c.copied > 0
		if c.disabled || hasCopiedEnough && !mustMove {
			c.postponed = append(c.postponed, state.shard)
			done = append(done, seg)
			continue
		}
		sources, extends := j.joinPrevious(state.shard, done, seg, dead)
		batches, err := j.readLive(w.disk, state, sources)
		if errors.Is(err, ErrDamaged) {
			done = append(done, seg)
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, source := range sources {
			obsolete = append(obsolete, source.ownFiles(state.shard)...)
		}
		c.copying = true
		createdBefore := len(w.created)
		done, err = w.extend(state.shard, done[:len(done)-(len(sources)-1)], batches, !extends, j.manifest.Serial)
		c.created = append(c.created, w.created[createdBefore:]...)
		if err != nil {
			return nil, err
		}
	}
	state.segments = done
	return obsolete, nil
}

// joinPrevious decides how what is left of a segment joins the last of those before it. Otherwise each rest would stay a file of its own.
// It returns the segments to copy, and whether they go to the end of that previous segment.
func (j *checkpointJob) joinPrevious(id wire.Shard, before []segment, seg segment, dead int64) (sources []segment, extends bool) {
	if len(before) == 0 || before[len(before)-1].sealed() {
		return []segment{seg}, false
	}
	previous := before[len(before)-1]
	isSmall := previous.Size <= dead
	switch {
	case slices.Contains(j.compaction.damaged, segmentID{id, previous.First, previous.RepairedAt}) && seg.isShared():
		return []segment{seg}, false
	case seg.isShared() || isSmall && previous.RepairedAt == j.manifest.Serial:
		return []segment{seg}, true
	case isSmall:
		return []segment{previous, seg}, false
	default:
		return []segment{seg}, false
	}
}

// readLive returns the messages of consecutive segments that are in no gap, with gap batches for the others.
func (j *checkpointJob) readLive(disk machine.Disk, state *shardState, sources []segment) (batches []wire.Batch, err error) {
	gaps := state.image.Gaps
	for _, seg := range sources {
		for from := seg.First; from < seg.Next; from = batches[len(batches)-1].Next() {
			liveFrom := afterGap(gaps, min(max(from, state.first), seg.Next), seg.Next)
			batches = wire.AppendGap(batches, from, liveFrom)
			if liveFrom == seg.Next {
				break
			}
			read := readJob{shard: state.shard, segment: seg, query: Query{From: liveFrom, Count: math.MaxInt32, Bytes: j.limits.IndexBytes}}
			if err := read.Run(disk); err != nil {
				j.compaction.unreadable = append(j.compaction.unreadable, unreadableSegment{state.shard, seg, err})
				return nil, err
			}
			for _, batch := range withGaps(read.batches, gaps) {
				batch.Records = slices.Clone(batch.Records) // It must not keep the dead messages around it in memory.
				batches = wire.AppendBatch(batches, batch)
				j.compaction.copied += int64(len(batch.Records))
			}
		}
	}
	return batches, nil
}

// afterGap returns the first offset between two that is in no gap, or else the second.
func afterGap(gaps wire.Gaps, from, until wire.Offset) wire.Offset {
	if gaps == nil {
		return from
	}
	for first, next := range gaps(from, until) {
		if first == from {
			return next
		}
		break
	}
	return from
}

// finishCompaction reports the damage that a checkpoint's compaction has met, and plans the next for what it has left.
func (s *Store) finishCompaction(c *compaction) {
	s.env.ReachIf(c.copying, mark.SegmentCompacted)
	s.env.ReachIf(c.copying && len(c.emptied) > 0, mark.KeptWALEmptied)
	for _, u := range c.unreadable {
		if sh := s.shards[u.shard]; sh != nil && sh.log.find(u.segment.First, u.segment.RepairedAt) >= 0 {
			s.noteDamage(u.shard, u.segment, u.cause)
		}
	}
	for _, id := range c.postponed {
		if s.shards[id] != nil {
			s.SetDirty(id)
			s.planCheckpoint()
		}
	}
}

func (j *checkpointJob) concludeDoubtedReads() {
	for _, work := range j.work {
		if work.live == nil {
			continue
		}
		reads := work.live.doubtedReads
		work.live.compacting = false
		work.live.doubtedReads = nil
		for _, conclude := range reads {
			conclude()
		}
	}
}
