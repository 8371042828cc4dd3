package store

import (
	"errors"
	"log/slog"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// A scrub reads the data directory back, slowly, so that damage is found and repaired while the other
// replicas' copies are still intact. A pass first inspects the files that are not segments, and then reads every segment.
type scrub struct {
	busy   bool              // One of the scrub's jobs is under way.
	nextAt monotonic.Instant // When the next job may start.
	shards []wire.Shard      // The shards that are left in this pass. It is nil between passes.
	from   wire.Offset       // Where to go on in the first of them.
}

func (s *Store) tickScrub() {
	if s.scrub.busy || s.env.Now < s.scrub.nextAt {
		return
	}
	if s.scrub.shards != nil {
		s.scrubSegments()
		return
	}
	filesMatchManifest := !s.checkpointing && !s.needsFullCheckpoint && s.walIsIntact()
	if filesMatchManifest {
		s.scrub.busy = true
		s.env.Submit(&inspectJob{identity: s.identity, manifest: s.manifest, losses: s.walRepair.losses})
	}
}

// scrubSegments submits the pass's next read, or ends the pass.
func (s *Store) scrubSegments() {
	scrub := &s.scrub
	for len(scrub.shards) > 0 {
		scrub.busy = s.verifyChunk(scrub.shards[0], scrub.from, s.finishScrubChunk)
		if scrub.busy {
			return
		}
		scrub.shards = scrub.shards[1:]
		scrub.from = 0
	}
	scrub.shards = nil
	scrub.nextAt = s.env.Now.Add(s.limits.ScrubRest)
	s.env.Counters.ScrubPasses++
}

// verifyChunk submits a read of a chunk of a shard's segments, only to find damage. When that has finished,
// done gets the offset at which to go on, and what the read has cost. If the segments have nothing
// from that offset on, verifyChunk submits no read and reports false.
func (s *Store) verifyChunk(id wire.Shard, from wire.Offset, done func(next wire.Offset, bytes int)) bool {
	sh := s.shards[id]
	if sh == nil {
		return false
	}
	segments := sh.log.segments
	from = max(from, sh.log.first)
	i := sort.Search(len(segments), func(i int) bool { return segments[i].Next > from })
	if i == len(segments) {
		return false
	}
	s.env.Submit(&readJob{
		ioQueue: machine.BackgroundQueue, live: sh, shard: id, segment: segments[i],
		query: Query{From: from, Count: math.MaxInt32, Bytes: s.limits.ChunkBytes},
		done: func(batches []wire.Batch, _ error) { // finishRead has noted any damage.
			next := segments[i].Next      // After a failed read, the rest of the segment is passed over.
			bytes := s.limits.SectorBytes // Even the smallest read costs a sector.
			for _, batch := range batches {
				next = batch.Next()
				bytes += len(batch.Records)
			}
			done(next, bytes)
		},
	})
	return true
}

// finishScrubChunk paces the scrub to its rate, and goes on at once if that allows it.
func (s *Store) finishScrubChunk(next wire.Offset, bytes int) {
	s.env.Counters.ScrubBytes += uint64(bytes)
	// The scrub may catch up on one tick's worth of time, so that small reads need not each wait for a tick.
	start := max(s.scrub.nextAt, s.env.Now.Add(-machine.TickInterval))
	s.scrub.nextAt = start.Add(time.Duration(bytes) * time.Second / time.Duration(s.limits.ScrubRate))
	s.scrub.busy = false
	s.scrub.from = next
	s.tickScrub()
}

// finishInspection repairs what an inspection has found, and lets the pass go on to the segments.
// All that the inspected files have is in memory too, so nothing is lost.
func (s *Store) finishInspection(job *inspectJob, err error) {
	s.scrub.busy = false
	switch {
	case errors.Is(err, machine.ErrShortage): // The retry is a new job, since the files may have changed by then.
		s.noteShortage(err)
		s.scrub.nextAt = s.env.Now.Add(retryDelay)
		return
	case err != nil:
		s.fail("check", err)
		return
	case job.losses != s.walRepair.losses: // The WAL files that the job has seen may have been replaced since.
		return
	}
	s.scrub.shards = append([]wire.Shard{}, s.Shards()...) // It must not be nil, even without shards.
	// The WAL is being written, so its frames cannot be checked. A checkpoint makes them needless instead.
	if s.head != s.manifest.Start {
		s.checkpointWanted = true
	}
	for _, name := range job.brokenWALs {
		s.noteLostWAL(name)
	}
	if len(job.damage) > 0 {
		s.rewriteFromMemory(errors.Join(job.damage...))
	}
}

// rewriteFromMemory asks for a full checkpoint, which writes the state files, the manifest and the identity afresh.
func (s *Store) rewriteFromMemory(cause error) {
	s.checkpointWanted = true
	s.needsFullCheckpoint = true
	s.env.Reach(mark.Rewritten)
	s.env.Counters.FilesDamaged++
	s.env.Logf(slog.LevelError, "file_damaged", "%v; writing it again from memory", cause)
}

// An inspectJob checks the files that are not segments. It fails only if it cannot tell whether they are damaged.
type inspectJob struct {
	identity Identity
	manifest manifest
	losses   int // The value of [walRepair.losses] when the job was submitted.

	// Run fills in the rest.
	damage     []error
	brokenWALs []string
}

func (*inspectJob) Queue() machine.IOQueue { return machine.CheckpointQueue }

func (j *inspectJob) Run(disk machine.Disk) error {
	_, identityErr := readIdentity(disk)
	_, manifestErr := readManifest(disk)
	errs := []error{readError(identityFile, identityErr), manifestErr, checkDirs(disk)}
	for _, f := range j.manifest.Files {
		_, err := f.read(disk)
		errs = append(errs, err)
	}
	for _, f := range j.manifest.Parts {
		errs = append(errs, f.check(disk))
	}
	for _, name := range j.manifest.WALs.files() {
		if err := inspectWAL(disk, j.identity, name); err != nil {
			errs = append(errs, err)
			j.brokenWALs = append(j.brokenWALs, name)
		}
	}
	if i := slices.IndexFunc(errs, inconclusive); i >= 0 {
		return errs[i]
	}
	j.damage = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(j.brokenWALs) > 0 {
		return nil
	}
	// If another program deleted a WAL file, the next frame's write may have created it again, under a name that is not durable yet.
	return disk.SyncDir(walDir)
}

// inspectWAL checks a WAL file's size and sync markers, and looks for bad sectors. A bad sector without a frame
// matters too, because recovery reads the position after the last frame, wherever that is by then.
func inspectWAL(disk machine.Disk, id Identity, name string) error {
	if _, err := readSyncMarker(disk, id, name); err != nil {
		return err
	}
	const chunkBytes = 1 << 20
	for at := int64(0); ; at += chunkBytes {
		chunk, err := disk.ReadAt(name, at, chunkBytes)
		if len(chunk) < chunkBytes {
			return readError(name, err)
		}
	}
}
