package store

import (
	"fmt"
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
	Boot   wire.Boot
	Serial uint64 // Counts checkpoints.
	Start  cursor
	Files  []stateFile // Oldest first; a later file's word on a shard holds.
}

func (m *manifest) Code(c *wire.Codec) {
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
	Serial uint64
	Size   int64
}

func (f *stateFile) Code(c *wire.Codec) {
	wire.Uint(c, &f.Serial)
	wire.Int(c, &f.Size)
}

func (f stateFile) name() string { return fmt.Sprintf("%s/%012d.state", stateDir, f.Serial) }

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
		data, err := readFile(disk, f.name())
		if err != nil {
			return nil, damagedIfMissing(f.name(), err)
		}
		if int64(len(data)) != f.Size {
			return nil, damaged(f.name(), int64(len(data)), fmt.Sprintf("the file should have %d bytes", f.Size))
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

// Checkpoints returns how many checkpoints the folder has completed.
func (s *Store) Checkpoints() uint64 { return s.manifest.Serial }

func (s *Store) startCheckpoint() {
	job := &checkpointJob{limits: s.limits, manifest: s.manifest}
	job.manifest.Serial++
	job.manifest.Start = s.head
	for _, id := range slices.Sorted(maps.Keys(s.dirty)) {
		st, tail := shardState{shard: id, dropped: true}, []wire.Batch(nil)
		if sh := s.dirty[id]; sh != nil {
			for _, seg := range sh.log.prune() {
				job.trimmed = append(job.trimmed, seg.file(id))
			}
			st, tail = shardState{shard: id, image: sh.owner.Image(), first: sh.log.first, segments: sh.log.segments}, sh.log.tail
		}
		job.states, job.tails = append(job.states, st), append(job.tails, tail)
	}
	clear(s.dirty)
	s.checkpointing, s.wanted, s.reclaimAt = true, false, 0
	s.env.Submit(job)
}

func (s *Store) finishCheckpoint(job *checkpointJob) {
	s.checkpointing, s.manifest = false, job.manifest
	s.env.Counters.Checkpoints++
	for i, st := range job.states {
		if sh := s.shards[st.shard]; sh != nil {
			sh.log.flushed(st.first, st.segments, len(job.tails[i]))
		}
	}
}

// A checkpointJob makes the WAL before manifest.Start needless.
type checkpointJob struct {
	limits   machine.Limits
	manifest manifest
	states   []shardState
	tails    [][]wire.Batch // For each state, the messages that its segments lack.
	trimmed  []string       // Segments to remove.
}

func (*checkpointJob) Lane() machine.Lane { return machine.CheckpointLane }

func (j *checkpointJob) Run(disk machine.Disk) error {
	w := segmentWriter{disk: disk, limits: j.limits}
	for i := range j.states {
		var err error
		if j.states[i].segments, err = w.extend(j.states[i].shard, j.states[i].segments, j.tails[i]); err != nil {
			return err
		}
	}
	if err := w.syncDirs(); err != nil {
		return err
	}
	obsolete, err := j.writeStates(disk)
	if err != nil {
		return err
	}
	if err := replaceFile(disk, manifestFile, appendSealed(nil, &j.manifest)); err != nil {
		return err
	}
	for _, st := range j.states {
		if st.dropped {
			obsolete = append(obsolete, shardDir(st.shard))
		}
	}
	for _, name := range slices.Concat(obsolete, j.trimmed) {
		if err := disk.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

// writeStates adds a file to the manifest's chain, and returns the files that it replaces.
func (j *checkpointJob) writeStates(disk machine.Disk) (obsolete []string, err error) {
	states, chain := j.states, j.manifest.Files
	if needsMerge(chain) {
		if states, err = readStates(disk, chain, states...); err != nil {
			return nil, err
		}
		for _, f := range chain {
			obsolete = append(obsolete, f.name())
		}
		chain = nil
	}
	var data []byte
	for i := range states {
		data = appendSealed(data, &states[i])
	}
	file := stateFile{Serial: j.manifest.Serial, Size: int64(len(data))}
	j.manifest.Files = append(slices.Clip(chain), file)
	if err := writeFile(disk, file.name(), data); err != nil {
		return nil, err
	}
	return obsolete, disk.SyncDir(stateDir)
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
