package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// maxStateFiles bounds the chain of state files. See [needsMerge].
const maxStateFiles = 16

// A stateFile is the manifest's description of a state file. The file has one block for each
// shard that changed before its checkpoint, sorted by shard, and never changes once written.
type stateFile struct {
	Serial uint64 // The checkpoint that wrote it.
	Size   int64
	// Checksum covers the whole file. Each block has its own, but a misdirected write of another file's block would pass that.
	// It uses another polynomial than the blocks do, so that the two checks are independent.
	Checksum uint32
}

func (f *stateFile) Code(c *wire.Codec) {
	wire.Uint(c, &f.Serial)
	wire.Int(c, &f.Size)
	wire.Uint(c, &f.Checksum)
}

func (f stateFile) name() string { return stateDir + "/" + zeroPadded(f.Serial, 12) + ".state" }

// read returns the file's content, if that is as the manifest describes it.
func (f stateFile) read(disk machine.Disk) ([]byte, error) {
	name := f.name()
	data, err := readFile(disk, name)
	switch {
	case err != nil:
		return nil, readError(name, err)
	case int64(len(data)) != f.Size:
		return nil, damaged(name, int64(len(data)), fmt.Sprintf("the file should have %d bytes", f.Size))
	case crc32.ChecksumIEEE(data) != f.Checksum:
		return nil, damaged(name, 0, "the file fails its checksum")
	default:
		return data, nil
	}
}

// A shardState is one block of a state file.
type shardState struct {
	shard    wire.Shard
	dropped  bool // The block only overrides those of the shard in earlier files.
	image    Image
	first    wire.Offset // The first message that is still wanted.
	segments []segment
	// storedState follows the one piece of the base's state that the block has in its image.
	storedState, storedStaged []storedPiece

	// These are not in the block.
	staged [][]byte
	parts  shardParts
}

func (s *shardState) codeHead(c *wire.Codec) {
	wire.Uint(c, &s.shard)
	wire.Bool(c, &s.dropped)
}

func (s *shardState) Code(c *wire.Codec) {
	s.codeHead(c)
	if s.dropped {
		return
	}
	s.image.Code(c)
	wire.Uint(c, &s.first)
	wire.Structs(c, &s.segments)
	anyGaps := slices.ContainsFunc(s.segments, func(seg segment) bool { return seg.hasTrailer() })
	if !hasTrailer(c, anyGaps || len(s.storedState)+len(s.storedStaged) > 0) {
		return
	}
	wire.Structs(c, &s.storedState)
	wire.Structs(c, &s.storedStaged)
	for i := range s.segments {
		s.segments[i].codeTrailer(c)
	}
}

// sizeHint returns about how many bytes the state's block takes. The base must have been materialized.
func (s *shardState) sizeHint() int {
	const fixedBytes, entryBytes, segmentBytes, indexBytes = 128, 12, 32, 16
	size := fixedBytes
	for _, piece := range s.image.Base.State {
		size += len(piece)
	}
	for _, piece := range s.storedState {
		size += indexBytes + len(piece.inline)
	}
	for _, e := range s.image.Entries {
		size += entryBytes + len(e.GetData())
	}
	for _, seg := range s.segments {
		size += segmentBytes + indexBytes*len(seg.Index)
	}
	return size
}

// A stateBlock is an encoded [shardState], with where it was read. A merge copies such blocks without decoding them.
type stateBlock struct {
	raw  []byte // The whole block, with its header.
	file string
	at   int64
}

// readBlocks returns the last block of each shard in a chain of state files, except for the shards that are dropped.
func readBlocks(disk machine.Disk, files []stateFile) (map[wire.Shard]stateBlock, error) {
	latest := map[wire.Shard]stateBlock{}
	for _, f := range files {
		data, err := f.read(disk)
		if err != nil {
			return nil, err
		}
		name := f.name()
		for len(data) > 0 {
			at := f.Size - int64(len(data))
			content, rest, ok := cutBlock(data)
			if !ok { // This is not damage, because the file has passed its own checksum.
				return nil, undecodableAt(name, at, errors.New("no block begins here"))
			}
			var state shardState
			c := wire.Reader(content)
			state.codeHead(c)
			switch {
			case c.Err() != nil:
				return nil, undecodableAt(name, at, c.Err())
			case state.dropped:
				delete(latest, state.shard)
			default:
				latest[state.shard] = stateBlock{raw: data[:len(data)-len(rest)], file: name, at: at}
			}
			data = rest
		}
	}
	return latest, nil
}

// readStates returns the states of the shards in a chain of state files, sorted by shard.
func readStates(disk machine.Disk, files []stateFile) ([]shardState, error) {
	blocks, err := readBlocks(disk, files)
	if err != nil {
		return nil, err
	}
	var c wire.Codec
	states := make([]shardState, len(blocks))
	for i, id := range slices.Sorted(maps.Keys(blocks)) {
		b := blocks[id]
		if err := c.Decode(b.raw[blockHeaderBytes:], &states[i]); err != nil {
			return nil, undecodableAt(b.file, b.at, err)
		}
		if err := states[i].readPieces(disk); err != nil {
			return nil, err
		}
	}
	return states, nil
}

// encodeStates returns the content of a state file. It has the given states, which must
// be sorted by shard, and the blocks of other shards as they are.
func encodeStates(states []shardState, blocks map[wire.Shard]stateBlock) []byte {
	copied := slices.Sorted(maps.Keys(blocks))
	size := 0
	for _, id := range copied {
		size += len(blocks[id].raw)
	}
	for i := range states {
		states[i].image.Base.materialize()
		size += states[i].sizeHint()
	}
	var c wire.Codec
	data := make([]byte, 0, size)
	for len(states) > 0 || len(copied) > 0 { // Merge the two sorted lists.
		stateIsNext := len(copied) == 0 || len(states) > 0 && states[0].shard < copied[0]
		if stateIsNext {
			data = appendBlock(&c, data, &states[0])
			states = states[1:]
		} else {
			data = append(data, blocks[copied[0]].raw...)
			copied = copied[1:]
		}
	}
	return data
}

// needsMerge reports whether the next checkpoint should merge the chain into one file:
// the chain has reached its bound, or the later files are more than twice as large as the first.
func needsMerge(chain []stateFile) bool {
	if len(chain) < 2 {
		return false
	}
	var later int64
	for _, f := range chain[1:] {
		later += f.Size
	}
	return len(chain) >= maxStateFiles || later > 2*chain[0].Size
}
