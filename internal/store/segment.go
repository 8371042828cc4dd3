package store

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A segment describes a file of a partition's messages, which has one block for each batch.
//
// Some have no file of their own: see shared_segment.go.
//
// The index of a segment that can still grow is kept in memory and in state files. When a segment
// is full it is sealed: its index is appended as a last block, the footer, and is dropped from
// memory. So a long backlog costs little memory, and little in each checkpoint.
//
// Invariants: the batches are consecutive from First up to Next. The first Size bytes of the file are synced
// and never change, so reads need no lock while a checkpoint appends. A sealed segment has no Index.
type segment struct {
	First, Next wire.Offset
	LastStamp   wire.Stamp
	// Size is the length of the batches. Any bytes after those and the footer are from an interrupted checkpoint, and mean nothing.
	Size        int64
	FooterBytes int // It is zero until the segment is sealed.
	Index       segmentIndex
	// RepairedAt is the serial of the checkpoint that wrote the segment in place of a damaged
	// or a compacted one, or zero. It is in the file's name, so that both files can exist for a time.
	RepairedAt uint64

	// These are in the trailer of the shard's block.
	Missing wire.Offset // How many of its offsets are in gap batches.
	Dead    int64       // The size of the messages that have been discarded since they were written.
	Shared  sharing
}

func (s *segment) Code(c *wire.Codec) {
	wire.Uint(c, &s.First)
	wire.Uint(c, &s.Next)
	wire.Int(c, &s.LastStamp)
	codeFilePosition(c, &s.Size)
	wire.Count(c, &s.FooterBytes)
	s.Index.Code(c)
	wire.Uint(c, &s.RepairedAt)
}

func (s *segment) hasTrailer() bool { return s.Missing != 0 || s.Dead != 0 || s.isShared() }

func (s *segment) codeTrailer(c *wire.Codec) {
	wire.Uint(c, &s.Missing)
	codeFilePosition(c, &s.Dead)
	s.Shared.Code(c)
}

// weight returns how much of the disk the segment's batches take.
func (s *segment) weight() int64 { return s.Size - s.Shared.At + s.Shared.Bytes }

// sealed reports whether the segment is full, and has its index in its footer.
func (s *segment) sealed() bool { return s.FooterBytes > 0 }

// A batchBlock is a batch in a segment. It names its shard, so that a block which was misdirected from another shard's file is noticed.
type batchBlock struct {
	shard wire.Shard
	wire.Batch
	place place // Only in a shared segment. If it is set, the block has no records.
}

func (b *batchBlock) Code(c *wire.Codec) {
	wire.Uint(c, &b.shard)
	b.Batch.Code(c)
	if hasTrailer(c, b.isPlaced()) {
		b.place.Code(c)
	}
}

func shardDir(id wire.Shard) string { return partDir + "/" + id.String() }

// file returns the name of the segment's file.
func (s *segment) file(id wire.Shard) string {
	if s.isShared() {
		return s.Shared.WAL.sharedFile()
	}
	suffix := ".seg"
	if s.RepairedAt != 0 {
		suffix = "." + strconv.FormatUint(s.RepairedAt, 10) + suffix
	}
	return shardDir(id) + "/" + zeroPadded(uint64(s.First), 20) + suffix
}

// ownFiles returns the files that are obsolete when the segment is.
func (s *segment) ownFiles(id wire.Shard) []string {
	if s.isShared() {
		return nil
	}
	return []string{s.file(id)}
}

// zeroPadded formats a number as the verb %0*d does, at a fraction of the cost. That matters because every read builds its file's name.
func zeroPadded(n uint64, width int) string {
	digits := strconv.FormatUint(n, 10)
	return strings.Repeat("0", max(width-len(digits), 0)) + digits
}

// checkSize returns [ErrDamaged] if a file that the segment needs is missing or too short.
func (s *segment) checkSize(disk machine.Disk, id wire.Shard) error {
	err := checkFileSize(disk, s.file(id), s.Size+int64(s.FooterBytes))
	if err == nil && s.isShared() {
		err = checkFileSize(disk, s.Shared.WAL.file(), s.Shared.End)
	}
	return err
}

func checkFileSize(disk machine.Disk, name string, want int64) error {
	size, err := disk.Size(name)
	if err == nil && size < want {
		return damaged(name, size, fmt.Sprintf("the file should have %d bytes", want))
	}
	return readError(name, err)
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
		codeFilePosition(c, &e.At)
	})
}

// A segmentWriter appends batches to segments during one checkpoint.
type segmentWriter struct {
	disk    machine.Disk
	limits  machine.Limits
	codec   wire.Codec
	buf     []byte
	dirs    []string // The directories that have got new names, and must be synced.
	created []string // The files that it has begun.
}

// extend writes and syncs batches after a shard's segments, and returns the new list of segments. Readers still
// use the old list, so that is left as it is. If startNew is set, the batches begin a new segment
// even if the last one is not sealed. New segments get repairedAt as their [segment.RepairedAt].
func (w *segmentWriter) extend(id wire.Shard, old []segment, batches []wire.Batch, startNew bool, repairedAt uint64) ([]segment, error) {
	if len(batches) == 0 {
		return old, nil
	}
	if err := w.disk.Mkdir(shardDir(id)); err != nil { // This is done each time, since another program may have deleted it.
		return nil, err
	}
	if len(old) == 0 || startNew || old[len(old)-1].isShared() { // The shard's directory may be new.
		w.dirs = append(w.dirs, partDir)
	}
	segments := slices.Clone(old)
	for len(batches) > 0 {
		if len(segments) == 0 || startNew || segments[len(segments)-1].sealed() {
			segments = append(segments, segment{First: batches[0].First, LastStamp: lastStampOf(segments), RepairedAt: repairedAt})
			w.created = append(w.created, segments[len(segments)-1].file(id))
			startNew = false
			w.dirs = append(w.dirs, shardDir(id))
		}
		var err error
		batches, err = w.fill(id, &segments[len(segments)-1], batches)
		if err != nil {
			return nil, err
		}
	}
	return segments, nil
}

// An unwritableSegmentError reports that the disk refuses to extend a segment. A bad sector
// at the file's end has that effect, since the kernel must read a sector to change a part of it.
type unwritableSegmentError struct {
	shard   wire.Shard
	segment segment
	error
}

// fill writes batches to a segment until that is sealed, and returns the rest. It syncs after each chunk,
// because the disk takes its work in turn: a frame of the WAL would wait behind all that is synced at once.
func (w *segmentWriter) fill(id wire.Shard, seg *segment, batches []wire.Batch) ([]wire.Batch, error) {
	name := seg.file(id)
	existed := seg.Size > 0
	seg.Index = slices.Clip(seg.Index) // Appending must not write to the array that readers share.
	for len(batches) > 0 && !seg.sealed() {
		start := seg.Size
		batches = w.encodeChunk(id, seg, batches)
		err := w.disk.WriteAt(name, start, w.buf)
		if existed && errors.Is(err, machine.ErrIO) {
			return nil, &unwritableSegmentError{id, *seg, err}
		}
		if err != nil {
			return nil, err
		}
		if err := w.disk.Sync(name); err != nil {
			return nil, err
		}
	}
	return batches, nil
}

// encodeChunk puts a segment's next chunk into w.buf, with the footer if the chunk fills the
// segment. It updates the segment's description to match, and returns the batches that are left.
func (w *segmentWriter) encodeChunk(id wire.Shard, seg *segment, batches []wire.Batch) []wire.Batch {
	w.buf = w.buf[:0]
	for len(batches) > 0 && len(w.buf) < w.limits.ChunkBytes && seg.Size < int64(w.limits.SegmentBytes) {
		w.encodeBlock(seg, batchBlock{shard: id, Batch: batches[0]})
		batches = batches[1:]
	}
	if seg.Size >= int64(w.limits.SegmentBytes) {
		w.encodeFooter(seg)
	}
	return batches
}

// encodeBlock adds a block to w.buf, and to a segment's description.
func (w *segmentWriter) encodeBlock(seg *segment, block batchBlock) {
	if block.IsGap() && !block.isPlaced() {
		block.Stamp = seg.LastStamp
		seg.Missing += wire.Offset(block.Count)
	}
	if n := len(seg.Index); n == 0 || seg.Size-seg.Index[n-1].At >= int64(w.limits.IndexBytes) {
		seg.Index = append(seg.Index, indexEntry{First: block.First, Stamp: block.Stamp, At: seg.Size})
	}
	before := len(w.buf)
	w.buf = appendBlock(&w.codec, w.buf, &block)
	seg.Next = block.Next()
	seg.LastStamp = block.Stamp
	seg.Size += int64(len(w.buf) - before)
}

// encodeFooter adds a segment's index to w.buf, which seals the segment.
func (w *segmentWriter) encodeFooter(seg *segment) {
	before := len(w.buf)
	index := seg.Index
	w.buf = appendBlock(&w.codec, w.buf, &index)
	seg.FooterBytes = len(w.buf) - before
	seg.Index = nil
}

// syncDirs makes the names of the new files and directories durable.
func (w *segmentWriter) syncDirs() error {
	slices.Sort(w.dirs)
	for _, dir := range slices.Compact(w.dirs) {
		if err := w.disk.SyncDir(dir); err != nil {
			return err
		}
	}
	return nil
}
