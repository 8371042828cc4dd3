package store

import (
	"bytes"
	"hash/crc32"
	"slices"
	"sort"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// Under heavy load a full WAL file is mostly messages, and to copy those into segments would write them twice. So the checkpoint
// keeps the file, and its manifest names a new one in its place. Each busy partition gets a shared segment, which only says where
// in the kept file its messages are. This file has the decision and the search. See also catch_up.go, shared_segment.go and kept_files.go.

const (
	// maxSharedSegments bounds what shared segments cost in memory and in each checkpoint. Past it, messages are copied.
	maxSharedSegments = 32 << 10
	// maxSegmentsPerFile gives the least share of a WAL file for which a partition gets a shared segment.
	maxSegmentsPerFile = 256
)

// An origin is the entry that has brought some of the messages in a tail.
type origin struct {
	entry       wire.Index
	first, next wire.Offset
}

// noteOrigin records that a batch has come from an entry.
func (l *messageLog) noteOrigin(entry wire.Index, b wire.Batch) {
	if last := len(l.origins) - 1; last >= 0 && l.origins[last].entry == entry {
		l.origins[last].next = b.Next()
		return
	}
	l.origins = append(l.origins, origin{entry, b.First, b.Next()})
}

// A fullWAL is a WAL file that has filled, and that a checkpoint may keep.
type fullWAL struct {
	start   walPosition // Its first frame that no earlier checkpoint has.
	durable LSN         // No later frame may be relied on.
}

// keepableWAL returns the WAL file that a checkpoint which starts now may keep, or nil.
func (s *Store) keepableWAL() *fullWAL {
	start := s.manifest.Start
	changedFile := start.Generation < s.head.Generation
	isHeavy := int64(s.head.LSN-start.LSN)*int64(s.limits.BulkFrameBytes) <= s.identity.WALBytes-start.At
	isSound := s.walIsIntact() && !s.needsFullCheckpoint
	if !changedFile || !isHeavy || !isSound || s.Format() < wire.Version2 || s.DiskPressure() != peer.PressureOK {
		return nil
	}
	return &fullWAL{start: start}
}

// finishKeeping takes over the kept files from a checkpoint, and puts the one that it has kept out of use.
func (s *Store) finishKeeping(job *checkpointJob) {
	s.mayKeepWAL = false
	s.kept = job.nowKept
	if job.newKept == nil {
		return
	}
	s.env.Reach(mark.WALKept)
	name := job.newKept.file()
	s.retired = append(s.retired, name)
	s.blanks.writtenTo[job.fullWAL.start.Generation%2] = 0
	s.walRepair.files = slices.DeleteFunc(s.walRepair.files, func(lost string) bool { return lost == name })
}

// A search looks in a WAL file for the batches of one shard's tail.
type search struct {
	shard   wire.Shard
	origins []origin
	blocks  []batchBlock // One for each batch. Those that have been found have a place.
	found   int64        // The size of those.
}

// keepWAL keeps the full WAL file if that is worth it, and returns the shards' new shared segments.
func (j *checkpointJob) keepWAL(disk machine.Disk) (map[wire.Shard]segment, error) {
	j.newKept = nil
	if j.fullWAL == nil {
		return nil, nil
	}
	generation := j.fullWAL.start.Generation
	number := j.manifest.WALs.number(generation)
	fresh := walNumber(j.manifest.Serial + 1) // No file has had this number.
	if j.begunKeeping {                       // What an earlier run has left would take the space that this one needs.
		for _, name := range []string{fresh.file(), number.sharedFile()} {
			if err := disk.Remove(name); err != nil {
				return nil, err
			}
		}
	}
	searches := j.searchWAL(disk, number)
	if searches == nil {
		return nil, nil
	}
	j.begunKeeping = true
	segments, err := j.writeSharedSegments(disk, number, searches)
	if err != nil {
		return nil, err
	}
	if err := createBlankWAL(disk, j.identity, fresh.file()); err != nil {
		return nil, err
	}
	j.written.WALs[generation%2] = fresh
	j.newKept = &number
	return segments, nil
}

// searchWAL returns the searches of the shards that are to have shared segments, in order, or nil if the file is not worth keeping.
//
// It reads the file back, and finds the batches by their bytes. So a place never rests on what an entry is thought to look like.
// A frame that cannot be read only ends the search, since all messages can be copied from memory.
func (j *checkpointJob) searchWAL(disk machine.Disk, number walNumber) []*search {
	var total int64
	for _, work := range j.work {
		total += sizeOfBatches(work.tail)
	}
	if j.keepingDisabled || total < int64(j.limits.BulkBytes) {
		return nil
	}
	leastShare := max(j.identity.WALBytes/maxSegmentsPerFile, 1)
	byShard := map[wire.Shard]*search{}
	for _, work := range j.work {
		if sizeOfBatches(work.tail) >= leastShare {
			byShard[work.shard] = newSearch(work)
		}
	}
	for at := j.fullWAL.start; at.LSN <= j.fullWAL.durable; at.LSN++ {
		frame, _ := readFrame(disk, j.identity, number.file(), at)
		if frame == nil {
			break
		}
		j.searchFrame(byShard, frame, at.At)
		at.At += int64(padded(len(frame), j.identity.SectorBytes))
	}
	var searches []*search
	var found int64
	for _, work := range j.work {
		if s := byShard[work.shard]; s != nil && s.found >= leastShare {
			searches = append(searches, s)
			found += s.found
		}
	}
	if found < int64(j.limits.BulkBytes) || j.kept.countSegments()+len(searches) > maxSharedSegments {
		return nil
	}
	return searches
}

func sizeOfBatches(batches []wire.Batch) (size int64) {
	for _, b := range batches {
		size += int64(len(b.Records))
	}
	return size
}

func newSearch(work shardWork) *search {
	s := &search{shard: work.shard, origins: work.origins}
	for _, b := range withGaps(work.tail, work.image.Gaps) {
		s.blocks = append(s.blocks, batchBlock{shard: work.shard, Batch: b})
	}
	return s
}

// searchFrame gives each record of a frame, which is at a position in its file, to the search of its shard.
func (j *checkpointJob) searchFrame(byShard map[wire.Shard]*search, frame []byte, at int64) {
	c := wire.Reader(frame[frameHeaderBytes:])
	for c.More() {
		from := len(frame) - len(c.Buffer())
		var rec record
		rec.Code(c)
		if c.Err() != nil {
			return
		}
		if s := byShard[rec.shard]; s != nil {
			first, next := s.offsetsIn(&rec)
			s.find(first, next, frame[from:len(frame)-len(c.Buffer())], at+int64(from), j.identity.SectorBytes/4)
		}
	}
}

// offsetsIn returns the offsets of the messages that a record is expected to have.
func (s *search) offsetsIn(rec *record) (first, next wire.Offset) {
	if len(rec.entries) == 0 {
		return rec.batch.First, rec.batch.Next()
	}
	firstEntry := wire.Index(rec.entries[0].GetIndex())
	nextEntry := firstEntry + wire.Index(len(rec.entries))
	from := sort.Search(len(s.origins), func(i int) bool { return s.origins[i].entry >= firstEntry })
	until := sort.Search(len(s.origins), func(i int) bool { return s.origins[i].entry >= nextEntry })
	if from >= until {
		return 0, 0
	}
	return s.origins[from].first, s.origins[until-1].next
}

// find looks in some bytes of the file, which begin at a position, for the batches between two offsets. It passes over
// those below leastBytes, which are not worth a read of their own. It ends at the first miss, so that its time stays linear.
func (s *search) find(first, next wire.Offset, data []byte, at int64, leastBytes int) {
	i := sort.Search(len(s.blocks), func(i int) bool { return s.blocks[i].First >= first })
	for ; i < len(s.blocks) && s.blocks[i].Next() <= next; i++ {
		block := &s.blocks[i]
		size := len(block.Records)
		if size < leastBytes || block.isPlaced() {
			continue
		}
		skipped := bytes.Index(data, block.Records)
		if skipped < 0 {
			return
		}
		block.place = place{At: at + int64(skipped), Size: size, Checksum: crc32.Checksum(block.Records, castagnoli)}
		block.Records = nil
		s.found += int64(size)
		data = data[skipped+size:]
		at += int64(skipped + size)
	}
}
