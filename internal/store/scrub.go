package store

import (
	"errors"
	"log/slog"
	"math"
	"sort"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A scrub reads the folder back, slowly, so that damage is mended while the other
// copies are still whole. A pass takes the small files first, then every segment.
type scrub struct {
	busy   bool
	nextAt machine.Instant
	shards []wire.Shard // Left in this pass. Nil between passes.
	from   wire.Offset  // In the first of them.

	brokenWAL string // To be made anew, between two frames.
}

func (s *Store) tickScrub() {
	switch sc := &s.scrub; {
	case sc.busy || s.env.Now < sc.nextAt:
	case sc.shards != nil:
		s.scrubSegments()
	case !s.checkpointing && !s.whole: // So the files are those of the manifest.
		sc.busy = true
		s.env.Submit(&inspectJob{identity: s.identity, files: s.manifest.Files})
	}
}

func (s *Store) scrubSegments() {
	sc := &s.scrub
	for ; len(sc.shards) > 0; sc.shards, sc.from = sc.shards[1:], 0 {
		if sc.busy = s.check(sc.shards[0], sc.from, s.scrubbed); sc.busy {
			return
		}
	}
	sc.shards, sc.nextAt = nil, s.env.Now.Add(s.limits.ScrubRest)
	s.env.Counters.ScrubPasses++
}

// check reads a chunk of a shard's segments, only to find damage, and tells done where to go on. It reports false at their end.
func (s *Store) check(id wire.Shard, from wire.Offset, done func(next wire.Offset, bytes int)) bool {
	sh := s.shards[id]
	if sh == nil {
		return false
	}
	segments, from := sh.log.segments, max(from, sh.log.first)
	i := sort.Search(len(segments), func(i int) bool { return segments[i].Next > from })
	if i == len(segments) {
		return false
	}
	s.env.Submit(&readJob{
		lane: machine.ChoreLane, of: sh, shard: id, segment: segments[i], query: Query{From: from, Count: math.MaxInt32, Bytes: s.limits.ChunkBytes},
		done: func(batches []wire.Batch, _ error) {
			next, bytes := segments[i].Next, s.limits.SectorBytes // What even the least read costs.
			for _, b := range batches {
				next, bytes = b.Next(), bytes+len(b.Records)
			}
			done(next, bytes)
		},
	})
	return true
}

func (s *Store) scrubbed(next wire.Offset, bytes int) {
	sc := &s.scrub
	s.env.Counters.ScrubBytes += uint64(bytes)
	// What a tick has left unused may be made up for, so that small reads need not wait for one each.
	sc.nextAt = max(sc.nextAt, s.env.Now.Add(-machine.TickInterval)).Add(time.Duration(bytes) * time.Second / time.Duration(s.limits.ScrubRate))
	sc.busy, sc.from = false, next
	s.tickScrub()
}

// finishInspection mends what was found. All that those files hold is in memory too, so nothing is lost.
func (s *Store) finishInspection(job *inspectJob, err error) {
	s.scrub.busy, s.scrub.shards, s.scrub.brokenWAL = false, append([]wire.Shard{}, s.Shards()...), job.brokenWAL
	// The WAL is being written, so its frames are not read back. A checkpoint makes them needless instead.
	if s.wanted = s.wanted || s.head != s.manifest.Start; err != nil {
		s.rewrite(err)
	}
}

func (s *Store) rewrite(cause error) {
	s.wanted, s.whole = true, true
	s.env.Reach(mark.Rewritten)
	s.env.Counters.FilesDamaged++
	s.env.Notef(slog.LevelError, "file_damaged", "%v; writing it again from memory", cause)
}

// An inspectJob checks the files that are not segments.
type inspectJob struct {
	identity  Identity
	files     []stateFile
	brokenWAL string
}

func (*inspectJob) Lane() machine.Lane { return machine.CheckpointLane }

func (j *inspectJob) Run(disk machine.Disk) error {
	_, identityErr := readIdentity(disk)
	_, manifestErr := readManifest(disk)
	errs := []error{damagedIfMissing(identityFile, identityErr), manifestErr}
	for _, f := range j.files {
		_, err := f.read(disk)
		errs = append(errs, err)
	}
	for _, name := range walFiles {
		if _, err := readMark(disk, j.identity, name); errors.Is(err, ErrDamaged) {
			errs, j.brokenWAL = append(errs, err), name
		}
	}
	// A WAL file that was deleted may have been made again by the next frame.
	return errors.Join(append(errs, disk.SyncDir(walDir))...)
}

// A renewJob replaces a WAL file that is short or missing. Its marks say how far the
// log has been durable, so until the next checkpoint recovery still sees the loss.
type renewJob struct {
	identity Identity
	name     string
	durable  Ticket
}

func (*renewJob) Lane() machine.Lane { return machine.LogLane }

func (j *renewJob) Run(disk machine.Disk) error {
	// Under another name first: after a failed sync it would look whole, and never reach the disk.
	fresh := j.name + ".new"
	if err := disk.Remove(fresh); err != nil {
		return err
	}
	if err := createWAL(disk, j.identity, fresh, j.durable); err != nil {
		return err
	}
	if err := disk.Rename(fresh, j.name); err != nil {
		return err
	}
	return errors.Join(mendMarks(disk, j.identity), disk.Sync(j.name), disk.SyncDir(walDir))
}
