package store

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// maxStateFiles bounds the chain of state files. At the bound, or when the later
// files outweigh the first, the next checkpoint merges them.
const maxStateFiles = 16

// A manifest is the content of the checkpoint file. Renaming it into place is
// what makes a checkpoint count.
type manifest struct {
	Identity Identity // A second copy: damage to that file breaks no promise, so it should cost none.
	Boot     wire.Boot
	Serial   uint64 // Counts checkpoints.
	Start    cursor
	Files    []stateFile // Oldest first; a later file's word on a shard holds.
}

func (m *manifest) Code(c *wire.Codec) {
	m.Identity.Code(c)
	wire.Uint(c, &m.Boot)
	wire.Uint(c, &m.Serial)
	m.Start.Code(c)
	wire.Structs(c, &m.Files)
}

func readManifest(disk machine.Disk) (manifest, error) {
	var m manifest
	data, err := readFile(disk, manifestFile)
	if err != nil {
		return m, damagedIfMissing(manifestFile, err)
	}
	_, err = decodeSealed(data, &m, manifestFile, 0)
	return m, err
}

type stateFile struct {
	Serial   uint64
	Size     int64
	Checksum uint32 // Its blocks have their own, but so has one that has strayed in from another file.
}

func (f *stateFile) Code(c *wire.Codec) {
	wire.Uint(c, &f.Serial)
	wire.Int(c, &f.Size)
	wire.Uint(c, &f.Checksum)
}

func (f stateFile) name() string { return fmt.Sprintf("%s/%012d.state", stateDir, f.Serial) }

func (f stateFile) read(disk machine.Disk) ([]byte, error) {
	data, err := readFile(disk, f.name())
	switch {
	case err != nil:
		return nil, damagedIfMissing(f.name(), err)
	case int64(len(data)) != f.Size:
		return nil, damaged(f.name(), int64(len(data)), fmt.Sprintf("the file should have %d bytes", f.Size))
	case crc32.ChecksumIEEE(data) != f.Checksum: // Not the blocks' polynomial, under which any intact block sums up alike.
		return nil, damaged(f.name(), 0, "the file fails its checksum")
	default:
		return data, nil
	}
}

// A shardState is one block of a state file.
type shardState struct {
	shard    wire.Shard
	dropped  bool
	image    Image
	first    wire.Offset
	segments []segment
}

func (s *shardState) Code(c *wire.Codec) {
	wire.Uint(c, &s.shard)
	if wire.Bool(c, &s.dropped); !s.dropped {
		s.image.Code(c)
		wire.Uint(c, &s.first)
		wire.Structs(c, &s.segments)
	}
}

// readStates returns the shards that a chain of files holds, with newer states on top.
func readStates(disk machine.Disk, files []stateFile, newer ...shardState) ([]shardState, error) {
	latest := map[wire.Shard]shardState{}
	for _, f := range files {
		data, err := f.read(disk)
		if err != nil {
			return nil, err
		}
		for len(data) > 0 {
			var st shardState
			if data, err = decodeSealed(data, &st, f.name(), f.Size-int64(len(data))); err != nil {
				return nil, err
			}
			latest[st.shard] = st
		}
	}
	for _, st := range newer {
		latest[st.shard] = st
	}
	var states []shardState
	for _, id := range slices.Sorted(maps.Keys(latest)) {
		if !latest[id].dropped {
			states = append(states, latest[id])
		}
	}
	return states, nil
}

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
