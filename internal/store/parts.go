package store

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"weak"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A state can have hundreds of megabytes, of which little changes between two checkpoints. So its owner gives it in pieces, and
// gives the very same slices again for those that have not changed. From format 2 on, a large piece is a part: it is
// written once, into the part file of the checkpoint that first meets it, and the shard's blocks in state files only refer to it.

// maxSmallPartFiles is how many part files that are smaller than a chunk may gather before they are merged.
const maxSmallPartFiles = 16

// A partFile is the manifest's description of a part file, which has parts one after another and never changes once written.
type partFile struct {
	Serial   uint64 // The checkpoint that wrote it.
	Size     int64
	Checksum uint32       // Of the whole file.
	Live     int64        // The bytes that the shards' states still refer to. It is never zero.
	Shards   []wire.Shard // Those whose parts it was written with.
}

func (f *partFile) Code(c *wire.Codec) {
	wire.Uint(c, &f.Serial)
	codeFilePosition(c, &f.Size)
	wire.Uint(c, &f.Checksum)
	codeFilePosition(c, &f.Live)
	wire.List(c, &f.Shards, wire.Uint)
}

func partFileName(serial uint64) string { return stateDir + "/" + zeroPadded(serial, 12) + ".parts" }

// check reads the whole file, a chunk at a time, and returns [ErrDamaged] unless it is as the manifest describes it.
func (f *partFile) check(disk machine.Disk) error {
	const chunkBytes = 1 << 20
	name := partFileName(f.Serial)
	var checksum uint32
	for at := int64(0); at < f.Size; at += chunkBytes {
		chunk, err := disk.ReadAt(name, at, int(min(chunkBytes, f.Size-at)))
		if err != nil {
			return readError(name, err)
		}
		checksum = crc32.Update(checksum, crc32.IEEETable, chunk)
	}
	if checksum != f.Checksum {
		return damaged(name, 0, "the file fails its checksum")
	}
	return nil
}

// A storedPiece is a piece of a state as a shard's block has it: the bytes themselves, or where they are in a part file.
type storedPiece struct {
	inline []byte
	part   partRef // Its File is zero if the piece is inline.
}

type partRef struct {
	File     uint64
	At       int64
	Size     int
	Checksum uint32
}

func (p *storedPiece) Code(c *wire.Codec) {
	wire.Uint(c, &p.part.File)
	if p.part.File == 0 {
		wire.Bytes(c, &p.inline)
		return
	}
	codeFilePosition(c, &p.part.At)
	wire.Count(c, &p.part.Size)
	wire.Uint(c, &p.part.Checksum)
}

// writtenParts says where a shard's pieces are on the disk, by the addresses of their first bytes.
// The pointers are weak, so that a piece which its owner has dropped does not wait for the next checkpoint to be freed.
type writtenParts map[weak.Pointer[byte]]partRef

// read returns the bytes of some stored pieces, and notes where those are that are parts.
func (w writtenParts) read(disk machine.Disk, stored []storedPiece) ([][]byte, error) {
	var pieces [][]byte
	for _, p := range stored {
		if p.part.File == 0 {
			pieces = append(pieces, slices.Clone(p.inline)) // An owner may keep it, and it must not keep the whole state file alive.
			continue
		}
		name := partFileName(p.part.File)
		piece, err := disk.ReadAt(name, p.part.At, p.part.Size)
		if err != nil {
			return nil, readError(name, err)
		}
		if len(piece) == 0 || len(piece) != p.part.Size || crc32.Checksum(piece, castagnoli) != p.part.Checksum {
			return nil, damaged(name, p.part.At, "a part is cut off or fails its checksum")
		}
		w[weak.Make(&piece[0])] = p.part
		pieces = append(pieces, piece)
	}
	return pieces, nil
}

// A partUse is how many bytes of each part file the last checkpoint of a shard refers to, sorted by file.
type partUse []fileUse

type fileUse struct {
	file  uint64
	bytes int64
}

func useOf(lists ...[]storedPiece) (use partUse) {
	for _, p := range slices.Concat(lists...) {
		if p.part.File == 0 {
			continue
		}
		i, found := slices.BinarySearchFunc(use, p.part.File, func(u fileUse, file uint64) int { return cmp.Compare(u.file, file) })
		if !found {
			use = slices.Insert(use, i, fileUse{file: p.part.File})
		}
		use[i].bytes += int64(p.part.Size)
	}
	return use
}

// shardParts is what the last checkpoint of a shard has in part files. Nothing in it changes once it is made.
type shardParts struct {
	written writtenParts
	use     partUse
}

// filesToEmpty returns the part files whose parts the next checkpoint should write anew:
// those that are mostly dead, and the small ones once there are too many.
func filesToEmpty(files []partFile, chunkBytes int) []partFile {
	isSmall := func(f partFile) bool { return f.Size < int64(chunkBytes) }
	small := 0
	for _, f := range files {
		if isSmall(f) {
			small++
		}
	}
	return slices.DeleteFunc(slices.Clone(files), func(f partFile) bool {
		return 2*f.Live >= f.Size && (!isSmall(f) || small <= maxSmallPartFiles)
	})
}

// A partWriter writes the part file of one checkpoint.
type partWriter struct {
	disk    machine.Disk
	limits  machine.Limits
	file    partFile
	emptied map[uint64]bool // The files to which no state may refer any longer.
	buf     []byte          // The end of the file, which is not written yet.
}

// store returns how a shard's block is to have some pieces. It takes where earlier
// checkpoints have put the shard's parts, and adds to now where these are.
func (w *partWriter) store(id wire.Shard, pieces [][]byte, before, now writtenParts) ([]storedPiece, error) {
	stored := make([]storedPiece, len(pieces))
	for i, piece := range pieces {
		if len(piece) < w.limits.SectorBytes/4 {
			stored[i].inline = piece
			continue
		}
		address := weak.Make(&piece[0])
		part := before[address]
		if part.Size != len(piece) || w.emptied[part.File] {
			var err error
			part, err = w.add(id, piece)
			if err != nil {
				return nil, err
			}
		}
		now[address] = part
		stored[i].part = part
	}
	return stored, nil
}

func (w *partWriter) add(id wire.Shard, piece []byte) (partRef, error) {
	f := &w.file
	part := partRef{File: f.Serial, At: f.Size, Size: len(piece), Checksum: crc32.Checksum(piece, castagnoli)}
	f.Size += int64(len(piece))
	f.Checksum = crc32.Update(f.Checksum, crc32.IEEETable, piece)
	if len(f.Shards) == 0 || f.Shards[len(f.Shards)-1] != id {
		f.Shards = append(f.Shards, id)
	}
	w.buf = append(w.buf, piece...)
	if len(w.buf) < w.limits.ChunkBytes {
		return part, nil
	}
	return part, w.flush()
}

// flush writes and syncs what has been added. It syncs a chunk at a time for the same reason as [segmentWriter.fill].
func (w *partWriter) flush() error {
	if len(w.buf) == 0 {
		return nil
	}
	name := partFileName(w.file.Serial)
	at := w.file.Size - int64(len(w.buf))
	chunk := w.buf
	w.buf = w.buf[:0]
	if at == 0 { // An earlier try of the checkpoint may have left the file.
		return writeFile(w.disk, name, chunk)
	}
	if err := w.disk.WriteAt(name, at, chunk); err != nil {
		return err
	}
	return w.disk.Sync(name)
}

// writeParts writes the new parts of the checkpoint's shards, and leaves their states referring to all their parts.
// It returns the part files that nothing refers to any longer. The new file's name is synced with that of the state file.
func (j *checkpointJob) writeParts(disk machine.Disk) (obsolete []string, err error) {
	if j.manifest.Identity.Format < int(wire.Version2) {
		return nil, nil
	}
	w := &partWriter{disk: disk, limits: j.limits, file: partFile{Serial: j.manifest.Serial}, emptied: j.emptied}
	change := map[uint64]int64{} // By how much the live bytes of each file change.
	for i, work := range j.work {
		state := &j.states[i]
		if err := state.storePieces(w, work.parts.written); err != nil {
			return nil, err
		}
		for _, u := range work.parts.use {
			change[u.file] -= u.bytes
		}
		for _, u := range state.parts.use {
			change[u.file] += u.bytes
		}
	}
	files := append(slices.Clone(j.manifest.Parts), w.file)
	if j.full {
		files = []partFile{w.file}
	}
	j.written.Parts = nil
	for _, f := range files {
		f.Live += change[f.Serial]
		switch {
		case f.Live < 0 || f.Live > 0 && j.emptied[f.Serial]:
			panic(fmt.Sprintf("store: checkpoint %d leaves %d live bytes in part file %d", j.manifest.Serial, f.Live, f.Serial))
		case f.Live > 0:
			j.written.Parts = append(j.written.Parts, f)
		case f.Size > 0:
			obsolete = append(obsolete, partFileName(f.Serial))
		}
	}
	return obsolete, w.flush()
}

// storePieces moves all of the state but its first piece, and the staged pieces, into their stored form.
func (s *shardState) storePieces(w *partWriter, before writtenParts) (err error) {
	base := &s.image.Base
	base.materialize()
	s.parts = shardParts{}
	if len(base.State) <= 1 && len(s.staged) == 0 {
		return nil
	}
	first := min(len(base.State), 1)
	s.parts.written = writtenParts{}
	s.storedState, err = w.store(s.shard, base.State[first:], before, s.parts.written)
	if err != nil {
		return err
	}
	s.storedStaged, err = w.store(s.shard, s.staged, before, s.parts.written)
	base.State = base.State[:first]
	s.parts.use = useOf(s.storedState, s.storedStaged)
	return err
}

// readPieces undoes [shardState.storePieces], for a state that has been decoded.
func (s *shardState) readPieces(disk machine.Disk) error {
	if len(s.storedState)+len(s.storedStaged) == 0 {
		return nil
	}
	s.parts = shardParts{written: writtenParts{}, use: useOf(s.storedState, s.storedStaged)}
	rest, err := s.parts.written.read(disk, s.storedState)
	if err != nil {
		return err
	}
	s.image.Base.State = append(s.image.Base.State, rest...)
	s.staged, err = s.parts.written.read(disk, s.storedStaged)
	return err
}
