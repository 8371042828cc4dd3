package store

import (
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A manifest is the content of the file "checkpoint". Renaming that file into place is what makes a checkpoint count.
//
// Invariants: the state files, with the segments that they name, have every shard as it was just before
// the frame at Start. All of them were durable before the manifest was written. Only a segment that
// has been trimmed may be removed while the manifest still names it; see [Store.trimmedFiles].
type manifest struct {
	// Identity is a second copy. Damage to the identity's file loses no Raft state, so it should not cost the node its replicas.
	Identity Identity
	Boot     wire.Boot   // Counts the times that the directory has been opened.
	Serial   uint64      // Counts checkpoints.
	Start    walPosition // Where replay starts.
	Files    []stateFile // The chain, oldest first. A shard's state is that in the last file which has the shard.
	Parts    []partFile  // Those that the states refer to, oldest first. Format 1 has none.
	WALs     walPair     // Format 1 has the first two for good.
}

func (m *manifest) Code(c *wire.Codec) {
	m.Identity.Code(c)
	wire.Uint(c, &m.Boot)
	wire.Uint(c, &m.Serial)
	m.Start.Code(c)
	wire.Structs(c, &m.Files)
	if hasTrailer(c, len(m.Parts) > 0 || m.WALs != walPair{}) {
		wire.Structs(c, &m.Parts)
		m.WALs.Code(c)
	}
}

func readManifest(disk machine.Disk) (manifest, error) {
	var m manifest
	data, err := readFile(disk, manifestFile)
	if err != nil {
		return m, readError(manifestFile, err)
	}
	_, err = decodeBlock(new(wire.Codec), data, &m, manifestFile, 0)
	return m, err
}

func writeManifest(disk machine.Disk, m *manifest) error {
	return replaceFile(disk, manifestFile, appendBlock(new(wire.Codec), nil, m))
}
