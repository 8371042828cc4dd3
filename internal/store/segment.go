package store

import (
	"fmt"
	"slices"
	"sort"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A segment is a file of sealed blocks, one batch each. Only the last segment of a
// partition grows, and only its index is in memory and in checkpoints. A full one
// has its index as a last block, so a long backlog costs little of either.
type segment struct {
	First, Next wire.Offset
	LastStamp   wire.Stamp
	Size        int64 // Of the batches. Bytes past Size and the footer are from an interrupted checkpoint.
	FooterBytes int   // Zero until the segment is full.
	Index       segmentIndex
}

func (s *segment) Code(c *wire.Codec) {
	wire.Uint(c, &s.First)
	wire.Uint(c, &s.Next)
	wire.Int(c, &s.LastStamp)
	wire.Int(c, &s.Size)
	wire.Count(c, &s.FooterBytes)
	s.Index.Code(c)
}

func shardDir(id wire.Shard) string { return partDir + "/" + id.String() }

func (s *segment) file(id wire.Shard) string {
	return fmt.Sprintf("%s/%020d.seg", shardDir(id), s.First)
}

// A segmentIndex locates some of a segment's batches, always including the first.
type segmentIndex []indexEntry

type indexEntry struct {
	First wire.Offset
	Stamp wire.Stamp
	At    int64
}

func (x *segmentIndex) Code(c *wire.Codec) {
	wire.List(c, (*[]indexEntry)(x), func(c *wire.Codec, e *indexEntry) {
		wire.Uint(c, &e.First)
		wire.Int(c, &e.Stamp)
		wire.Int(c, &e.At)
	})
}

// A segmentWriter appends batches to segments during one checkpoint.
type segmentWriter struct {
	disk   machine.Disk
	limits machine.Limits
	buf    []byte
	dirs   []string // With new entries.
}

// extend writes and syncs batches after a shard's segments, and returns the new
// list. The old list is still in use by readers, and is left as it is.
func (w *segmentWriter) extend(id wire.Shard, segments []segment, batches []wire.Batch) ([]segment, error) {
	if len(batches) == 0 {
		return segments, nil
	}
	if len(segments) == 0 {
		if err := w.disk.Mkdir(shardDir(id)); err != nil {
			return nil, err
		}
		w.dirs = append(w.dirs, partDir)
	}
	segments = slices.Clone(segments)
	for len(batches) > 0 {
		if len(segments) == 0 || segments[len(segments)-1].FooterBytes > 0 {
			segments = append(segments, segment{First: batches[0].First})
			w.dirs = append(w.dirs, shardDir(id))
		}
		seg := &segments[len(segments)-1]
		var err error
		if batches, err = w.fill(seg.file(id), seg, batches); err != nil {
			return nil, err
		}
	}
	return segments, nil
}

// fill writes batches until the segment is full, and returns the rest.
func (w *segmentWriter) fill(name string, seg *segment, batches []wire.Batch) ([]wire.Batch, error) {
	const writeBytes = 1 << 20
	seg.Index = slices.Clip(seg.Index)
	for len(batches) > 0 && seg.FooterBytes == 0 {
		start := seg.Size
		w.buf = w.buf[:0]
		for len(batches) > 0 && len(w.buf) < writeBytes && seg.Size < int64(w.limits.SegmentBytes) {
			b := &batches[0]
			if n := len(seg.Index); n == 0 || seg.Size-seg.Index[n-1].At >= int64(w.limits.IndexBytes) {
				seg.Index = append(seg.Index, indexEntry{b.First, b.Stamp, seg.Size})
			}
			w.buf = appendSealed(w.buf, b)
			seg.Next, seg.LastStamp, seg.Size = b.Next(), b.Stamp, start+int64(len(w.buf))
			batches = batches[1:]
		}
		if seg.Size >= int64(w.limits.SegmentBytes) {
			w.buf = appendSealed(w.buf, &seg.Index)
			seg.FooterBytes, seg.Index = len(w.buf)-int(seg.Size-start), nil
		}
		if err := w.disk.WriteAt(name, start, w.buf); err != nil {
			return nil, err
		}
	}
	return batches, w.disk.Sync(name)
}

func (w *segmentWriter) syncDirs() error {
	slices.Sort(w.dirs)
	for _, dir := range slices.Compact(w.dirs) {
		if err := w.disk.SyncDir(dir); err != nil {
			return err
		}
	}
	return nil
}

// A readJob reads batches from one segment, which holds at least one that the query wants.
type readJob struct {
	shard   wire.Shard
	segment segment
	query   Query
	done    func([]wire.Batch, error) // Called by the store, not by Run.
	batches []wire.Batch
}

func (*readJob) Lane() machine.Lane { return machine.ReadLane }

func (j *readJob) Run(disk machine.Disk) error {
	name := j.segment.file(j.shard)
	index, err := j.index(disk, name)
	if err != nil {
		return err
	}
	// The first wanted batch starts before the entry that the search finds, or at it.
	after := sort.Search(len(index), func(i int) bool {
		return index[i].First > j.query.From && index[i].Stamp >= j.query.Since
	})
	for first := max(after-1, 0); len(j.batches) == 0; first = after {
		if first == len(index) {
			return damaged(name, 0, fmt.Sprintf("offset %d is not there", j.query.From))
		}
		after = first + 1
		for after < len(index) && index[after].At-index[first].At < int64(j.query.Bytes) &&
			index[after].First < max(j.query.From, index[first].First)+wire.Offset(j.query.Count) {
			after++
		}
		end := j.segment.Size
		if after < len(index) {
			end = index[after].At
		}
		if err := j.readSpan(disk, name, index[first], end); err != nil {
			return err
		}
	}
	return nil
}

func (j *readJob) index(disk machine.Disk, name string) (segmentIndex, error) {
	if j.segment.FooterBytes == 0 {
		return j.segment.Index, nil
	}
	footer, err := disk.ReadAt(name, j.segment.Size, j.segment.FooterBytes)
	if err != nil {
		return nil, damagedIfMissing(name, err)
	}
	var index segmentIndex
	_, err = decodeSealed(footer, &index, name, j.segment.Size)
	return index, err
}

// readSpan collects the wanted batches from an index entry up to a place in the file.
func (j *readJob) readSpan(disk machine.Disk, name string, from indexEntry, end int64) error {
	data, err := disk.ReadAt(name, from.At, int(end-from.At))
	if err != nil {
		return damagedIfMissing(name, err)
	}
	for at, next := from.At, from.First; at < end; {
		var b wire.Batch
		rest, err := decodeSealed(data, &b, name, at)
		if err != nil {
			return err
		}
		if b.First != next {
			return damaged(name, at, fmt.Sprintf("offset %d stands where %d should", b.First, next))
		}
		if j.query.wants(b.Next(), b.Stamp) {
			j.batches = append(j.batches, b.From(j.query.From))
		}
		at, next, data = at+int64(len(data)-len(rest)), b.Next(), rest
	}
	return nil
}
