package store

import (
	"hash/crc32"
	"strconv"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A shared segment has no file of its own. Its blocks and its footer are in one file with those of the other partitions, so a checkpoint
// syncs one file for all. Most of its blocks have no records, but the place of those in a kept WAL file. It is sealed from the start.

const sharedDir = partDir + "/shared"

// sharedFile returns the name of the file that has the segments of a kept WAL file.
func (n walNumber) sharedFile() string {
	return sharedDir + "/" + strconv.FormatUint(uint64(n), 10) + ".seg"
}

// sharing is where a shared segment is. It is zero for any other segment.
type sharing struct {
	Bytes int64 // The size of the records that are in the WAL file.
	WAL   walNumber
	End   int64 // Where the last of those records ends.
	At    int64 // Where the segment's blocks begin. Its Size and its index count from the start of the file all the same.
}

func (s *sharing) Code(c *wire.Codec) {
	codeFilePosition(c, &s.Bytes)
	if s.Bytes > 0 {
		wire.Uint(c, &s.WAL)
		codeFilePosition(c, &s.End)
		codeFilePosition(c, &s.At)
	}
}

func (s *segment) isShared() bool { return s.Shared.Bytes > 0 }

// A place is where a batch's records are in a kept WAL file.
type place struct {
	At       int64
	Size     int
	Checksum uint32
}

func (p *place) Code(c *wire.Codec) {
	codeFilePosition(c, &p.At)
	wire.Count(c, &p.Size)
	wire.Uint(c, &p.Checksum)
}

func (b *batchBlock) isPlaced() bool { return b.place.Size > 0 }

// writeSharedSegments durably writes the file that has a segment for each search.
func (j *checkpointJob) writeSharedSegments(disk machine.Disk, number walNumber, searches []*search) (map[wire.Shard]segment, error) {
	lastStamps := map[wire.Shard]wire.Stamp{}
	for _, work := range j.work {
		lastStamps[work.shard] = lastStampOf(work.segments)
	}
	segments := map[wire.Shard]segment{}
	w := segmentWriter{limits: j.limits}
	for _, s := range searches {
		start := int64(len(w.buf))
		seg := segment{
			First: s.blocks[0].First, LastStamp: lastStamps[s.shard], Size: start,
			Shared: sharing{Bytes: s.found, WAL: number, At: start},
		}
		for _, block := range s.blocks {
			w.encodeBlock(&seg, block)
			seg.Shared.End = max(seg.Shared.End, block.place.At+int64(block.place.Size))
		}
		w.encodeFooter(&seg)
		segments[s.shard] = seg
	}
	if err := disk.Mkdir(sharedDir); err != nil {
		return nil, err
	}
	if err := writeFile(disk, number.sharedFile(), w.buf); err != nil {
		return nil, err
	}
	w.disk = disk
	w.dirs = []string{partDir, sharedDir}
	return segments, w.syncDirs()
}

// readPlaced gives a block the records that are at its place.
func (s *segment) readPlaced(disk machine.Disk, block *batchBlock) error {
	name := s.Shared.WAL.file()
	records, err := disk.ReadAt(name, block.place.At, block.place.Size)
	if err != nil {
		return readError(name, err)
	}
	if len(records) != block.place.Size || crc32.Checksum(records, castagnoli) != block.place.Checksum {
		return damaged(name, block.place.At, "a batch is cut off or fails its checksum")
	}
	block.Records = records
	if err := block.Check(); err != nil {
		return undecodableAt(name, block.place.At, err)
	}
	return nil
}
