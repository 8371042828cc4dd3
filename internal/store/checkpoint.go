package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// Checkpoints returns how many checkpoints the data directory has completed.
func (s *Store) Checkpoints() uint64 { return s.manifest.Serial }

// ShouldPace reports whether the running checkpoint should pause between its steps: nothing waits
// for it, and the WAL has room for a while yet. At full speed a checkpoint takes so much of the disk
// and of a core that confirmations meanwhile take many times as long.
func (s *Store) ShouldPace() bool {
	nothingWaits := s.routineCheckpoint && !s.checkpointWanted && s.DiskPressure() == peer.PressureOK
	walHasRoom := s.head.At < s.identity.WALBytes*5/8
	return s.checkpointing && nothingWaits && walHasRoom
}

// startCheckpoint begins to take the images of the dirty shards, for the job that writes them. Replay will then start at the head.
func (s *Store) startCheckpoint() {
	if s.checkpointing || len(s.pending) > 0 {
		panic(fmt.Sprintf("store: a checkpoint starts with %d bytes of records pending; another is running: %t",
			len(s.pending), s.checkpointing))
	}
	job := &checkpointJob{
		limits: s.limits, identity: s.identity, manifest: s.manifest,
		full: s.needsFullCheckpoint, makeDirs: s.needsFullCheckpoint,
		fullWAL: s.keepableWAL(), kept: s.kept,
		compaction: compaction{eager: s.DiskPressure() != peer.PressureOK, emptied: s.emptyKeptFiles(), damaged: slices.Clone(s.repairs.damaged)},
	}
	job.manifest.Serial++
	job.manifest.Start = s.head
	if job.full {
		maps.Copy(s.dirty, s.shards)
	}
	job.emptied = s.emptyPartFiles(job.full)
	s.catchUp = catchUp{job: job, until: s.env.Now.Add(catchUpTimeout), awaited: map[wire.Shard]*shardWork{}}
	s.beginCapture(job, slices.Sorted(maps.Keys(s.dirty)))
	clear(s.dirty)
	s.checkpointing = true
	s.mayKeepWAL = job.fullWAL != nil
	s.routineCheckpoint = !s.checkpointWanted
	s.checkpointWanted = false
	s.needsFullCheckpoint = false
	s.reclaimAt = 0
	s.env.Reach(mark.CheckpointBegun)
	s.releaseCheckpoint()
}

// emptyPartFiles returns the part files that the next checkpoint is to empty, and makes the shards dirty that have parts in them.
func (s *Store) emptyPartFiles(all bool) map[uint64]bool {
	files := s.manifest.Parts
	if !all {
		files = filesToEmpty(files, s.limits.ChunkBytes)
		s.env.ReachIf(len(files) > 0, mark.PartsMoved)
	}
	emptied := map[uint64]bool{}
	for _, f := range files {
		emptied[f.Serial] = true
		for _, id := range f.Shards {
			if _, hasParts := s.parts[id]; hasParts {
				s.SetDirty(id)
			}
		}
	}
	return emptied
}

// finishCheckpoint takes over the new manifest and segments, and frees the messages that were kept in memory.
func (s *Store) finishCheckpoint(job *checkpointJob) {
	if job.written.Serial != s.manifest.Serial+1 {
		panic(fmt.Sprintf("store: checkpoint %d has finished, but the manifest is that of %d", job.written.Serial, s.manifest.Serial))
	}
	s.checkpointing = false
	s.manifest = job.written
	s.finishKeeping(job)
	s.repairs.writing = false
	s.env.Counters.Checkpoints++
	if job.full {
		clear(s.parts)
	}
	for i, work := range job.work {
		s.noteParts(&job.states[i])
		if work.live != nil && work.live.staged.serial == work.staging {
			work.live.staged.written = true
		}
		if work.live != nil {
			work.live.log.noteCheckpoint(work.first, job.states[i].segments, len(work.tail))
		}
		if s.dirty[work.shard] != nil { // What the checkpoint has written may have been trimmed meanwhile.
			s.planReclaim(work.shard)
		}
		if work.repair != nil {
			s.env.Counters.FilesRepaired++
			s.env.Reach(mark.SegmentRepaired)
			s.env.Logf(slog.LevelInfo, "segment_mended", "repaired %s", work.segments[work.repair.segment].file(work.shard))
		}
	}
	s.finishCompaction(&job.compaction)
	if job.full {
		s.env.Counters.FilesRepaired++
	}
	maps.DeleteFunc(s.removedBy, func(_ wire.Shard, serial uint64) bool { return serial <= s.manifest.Serial })
	if len(s.removedBy) > 0 {
		s.checkpointWanted = true
	}
	s.planEmptying()
	s.measure()
	job.concludeDoubtedReads()
}

func (s *Store) noteParts(state *shardState) {
	if len(state.parts.use) == 0 {
		delete(s.parts, state.shard)
	} else {
		s.parts[state.shard] = state.parts
	}
}

// abandonCheckpoint gives up a checkpoint that has not replaced the manifest. Its shards are no longer
// listed as dirty, so the next checkpoint must be a full one. That also removes the files that this one has left.
func (s *Store) abandonCheckpoint(job *checkpointJob) {
	job.concludeDoubtedReads()
	s.checkpointing = false
	s.mayKeepWAL = false
	s.repairs.writing = false
	s.checkpointWanted = true
	s.needsFullCheckpoint = true
}

// A checkpointJob makes the WAL before manifest.Start needless. It works in three steps:
//
//  1. It writes and syncs the segments, a part file and a new state file. The old manifest names none of these bytes.
//  2. It replaces the manifest, atomically. This is the moment at which the checkpoint counts.
//  3. It removes the files that only the old manifest named.
//
// So at every moment, all that the manifest on the disk names is durable. A crash leaves at
// most files that no manifest names, which [Open] removes. After a failure the job can be run again.
type checkpointJob struct {
	limits     machine.Limits
	identity   Identity
	manifest   manifest // The old manifest, with the new serial and start.
	full       bool     // The checkpoint has every shard, and starts a new chain of state files.
	work       []shardWork
	emptied    map[uint64]bool // The part files whose parts are to be written anew.
	trimmed    []string        // The files of segments that have been trimmed whole.
	makeDirs   bool            // Another program may have deleted the directories, so they are made first.
	compaction compaction
	fullWAL    *fullWAL // It is nil if no file may be kept.
	kept       keptFiles

	// Run fills in the rest.
	newKept         *walNumber // The WAL file that the checkpoint keeps, or nil.
	nowKept         keptFiles
	begunKeeping    bool         // Some run has begun to make the files for that.
	keepingDisabled bool         // That run has found the disk full.
	begunSegments   []string     // The files of the segments that any run has begun.
	states          []shardState // The state of each shard in work, with its new segments.
	written         manifest     // The new manifest.
	obsolete        []string     // What to remove once the new manifest counts.
	// prepared means that step 1 is done. From then on the new manifest may be in place,
	// so a further run must not write its files again: a crash meanwhile would find them missing.
	prepared bool
}

// shardWork is what a checkpoint has to do for one shard.
type shardWork struct {
	shardState
	live        *shard       // The store's own shard, or nil if it was dropped. Run must not touch it.
	tail        []wire.Batch // The messages that the segments lack.
	discards    []discard
	origins     []origin
	lastDamaged bool    // The last segment is damaged, so the tail must go to a new one.
	staging     uint64  // The serial of the shard's [staging].
	repair      *repair // A damaged segment to replace, or nil.
}

func (*checkpointJob) Queue() machine.IOQueue { return machine.CheckpointQueue }

func (j *checkpointJob) Run(disk machine.Disk) error {
	if !j.prepared {
		if err := j.prepare(disk); err != nil {
			j.compaction.disabled = j.compaction.disabled || errors.Is(err, machine.ErrNoSpace) && j.compaction.copying
			j.keepingDisabled = j.keepingDisabled || errors.Is(err, machine.ErrNoSpace)
			return err
		}
	}
	if err := writeManifest(disk, &j.written); err != nil {
		return err
	}
	if j.full {
		if _, err := removeOrphans(disk, j.written, j.states); err != nil {
			return err
		}
		return writeIdentity(disk, j.identity)
	}
	for _, name := range j.obsolete {
		if err := disk.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

// prepare writes and syncs all files that the new manifest names.
func (j *checkpointJob) prepare(disk machine.Disk) error {
	if j.makeDirs {
		if err := makeDirs(disk, stateDir, partDir); err != nil {
			return err
		}
	}
	if err := j.compaction.undo(disk); err != nil {
		return err
	}
	j.states = make([]shardState, 0, len(j.work))
	j.written = j.manifest
	shared, err := j.keepWAL(disk)
	if err != nil {
		return err
	}
	writer := &segmentWriter{disk: disk, limits: j.limits}
	replaced, err := j.writeSegments(writer, shared)
	leftOver := j.noteBegun(writer.created)
	if err != nil {
		return err
	}
	kept := j.kept
	if j.full { // The files that are left over are orphans.
		kept = nil
	}
	var unkept []string
	j.nowKept, unkept, err = kept.updated(disk, j.states)
	if err != nil {
		return err
	}
	unused, err := j.writeParts(disk)
	if err != nil {
		return err
	}
	merged, err := j.writeStates(disk)
	if err != nil {
		return err
	}
	j.obsolete = slices.Concat(replaced, leftOver, unkept, unused, merged, j.trimmed)
	j.prepared = true
	return nil
}

// noteBegun takes the segments' files that this run has begun, and returns those that only earlier runs have.
// A run that could not read the full WAL file has copied messages which the next one leaves there.
func (j *checkpointJob) noteBegun(files []string) (leftOver []string) {
	slices.Sort(files)
	for _, name := range j.begunSegments {
		if _, isBegunAgain := slices.BinarySearch(files, name); !isBegunAgain {
			leftOver = append(leftOver, name)
		}
	}
	j.begunSegments = slices.Concat(leftOver, files)
	return leftOver
}

// writeSegments writes each shard's repair, and its tail unless a new shared segment has that. It also compacts the shard's segments.
// It returns the names that are obsolete once the checkpoint counts.
func (j *checkpointJob) writeSegments(w *segmentWriter, shared map[wire.Shard]segment) (obsolete []string, err error) {
	for _, work := range j.work {
		state := work.shardState
		if state.dropped {
			obsolete = append(obsolete, shardDir(state.shard))
		}
		state.segments = withDiscards(state.segments, work.discards)
		if seg, found := shared[state.shard]; found {
			state.segments = append(slices.Clip(state.segments), seg)
		} else {
			state.segments, err = w.extend(state.shard, state.segments, withGaps(work.tail, state.image.Gaps), work.lastDamaged, 0)
		}
		if err != nil {
			return nil, err
		}
		if work.repair != nil {
			i := work.repair.segment
			repaired, err := w.extend(state.shard, state.segments[:i], withGaps(work.repair.batches, state.image.Gaps), true, j.manifest.Serial)
			if err != nil {
				return nil, err
			}
			obsolete = append(obsolete, state.segments[i].ownFiles(state.shard)...)
			state.segments = slices.Concat(repaired, state.segments[i+1:])
		}
		compacted, err := j.compact(w, &state)
		if err != nil {
			return nil, err
		}
		obsolete = append(obsolete, compacted...)
		j.states = append(j.states, state)
	}
	return obsolete, w.syncDirs()
}

// writeStates writes a new state file, and adds it to the manifest's chain. If the chain has
// grown too long, the new file takes in all of it, and writeStates returns the files that it replaces.
func (j *checkpointJob) writeStates(disk machine.Disk) (obsolete []string, err error) {
	states := slices.Clone(j.states)
	chain := j.manifest.Files
	var unchanged map[wire.Shard]stateBlock
	switch {
	case j.full:
		chain = nil
	case needsMerge(chain):
		unchanged, err = readBlocks(disk, chain)
		if err != nil {
			return nil, err
		}
		for _, state := range states {
			delete(unchanged, state.shard)
		}
		// No earlier file is left in which a dropped shard would have to be overridden.
		states = slices.DeleteFunc(states, func(state shardState) bool { return state.dropped })
		for _, f := range chain {
			obsolete = append(obsolete, f.name())
		}
		chain = nil
	}
	data := encodeStates(states, unchanged)
	file := stateFile{Serial: j.manifest.Serial, Size: int64(len(data)), Checksum: crc32.ChecksumIEEE(data)}
	j.written.Files = append(slices.Clip(chain), file)
	if err := writeFile(disk, file.name(), data); err != nil {
		return nil, err
	}
	return obsolete, disk.SyncDir(stateDir)
}
