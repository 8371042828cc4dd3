package store

import (
	"fmt"
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// syncMarkerDelay is how long the WAL must be idle before its last sync marker gets a sync of its own.
	// On a busy node the next frame's sync covers the marker.
	syncMarkerDelay = 200 * time.Millisecond
	// reclaimDelay is how long a trimmed segment waits for a checkpoint before one is started for
	// its sake. Without the wait, a short retention would cause one checkpoint after another.
	reclaimDelay = 5 * time.Second
)

// An LSN (log sequence number) numbers a frame of the WAL. The first frame has 1.
type LSN uint64

// An Owner keeps a shard's state in memory, and gives it to the store for checkpoints. It calls [Store.WillChange] before each change.
type Owner interface {
	// Image returns all that the owner has saved so far. A checkpoint reads it in the
	// background, so nothing that it points to may change afterwards.
	Image() Image
}

// A Store is an open data directory. It is not safe for concurrent use, but its jobs run concurrently with it.
//
// Invariants:
//
//   - durable <= written < head.LSN, and none of the three ever decreases. durable trails
//     written only while a lost WAL file is being repaired.
//   - At most one job writes the WAL at a time, so frames become durable in order.
//   - At most one checkpoint runs at a time.
//   - The head moves to the other WAL file only when replay starts in the current one. So a file
//     is never written again until a finished checkpoint has made its frames needless.
//   - Every shard that has changed since the last checkpoint began is in dirty.
type Store struct {
	env      *machine.Env
	limits   machine.Limits
	identity Identity
	manifest manifest // The manifest of the last checkpoint that has finished.
	shards   map[wire.Shard]*shard

	// These are the state of the WAL.
	head walPosition // Where the next frame goes.
	// pending is the next frame: room for its header, and then its records. Raft's flow control bounds its size.
	pending          []byte
	spare            []byte // The buffer of the last frame, for the one after pending to use again.
	codec            wire.Codec
	writing          bool              // A job that writes the WAL is under way.
	frameSubmittedAt monotonic.Instant // When the last frame's job was submitted.
	written          LSN               // The last frame whose job has finished.
	durable          LSN               // The last frame that recovery is sure to find.
	syncMarkerAt     monotonic.Instant // When to sync the last sync marker, or zero if that is synced.
	blanks           blanks
	retired          []string // The WAL files that have gone out of use since the last frame, and are still open.

	// These are the state of checkpoints.
	dirty               map[wire.Shard]*shard // The shards for the next checkpoint. A dropped shard's value is nil.
	checkpointing       bool                  // A checkpoint, or a raise of the format, is under way.
	capture             capture
	catchUp             catchUp
	mayKeepWAL          bool                  // That checkpoint may keep the full WAL file.
	routineCheckpoint   bool                  // Nothing waits for that checkpoint, so it may be paced.
	checkpointWanted    bool                  // A checkpoint is due although the WAL has room.
	needsFullCheckpoint bool                  // The next checkpoint must not rely on any file but the segments.
	reclaimAt           monotonic.Instant     // When a checkpoint is due to remove trimmed segments, or zero.
	removedBy           map[wire.Shard]uint64 // For each dropped shard, the serial of the checkpoint that removes its files.

	parts    map[wire.Shard]shardParts // Of the shards that have any, as of the last checkpoint. They may since have been dropped.
	kept     keptFiles
	stagings uint64 // Counts the calls of [Store.Stage].

	quarantined int // How many quarantined directories are kept.

	space         space
	scrub         scrub
	verifications verifications
	repairs       repairs
	walRepair     walRepair
	watchdog      watchdog
	retries       retries
}

// A shard is what the store keeps in memory of one shard. The rest is with its owner.
type shard struct {
	owner   Owner
	replica wire.ReplicaID
	log     messageLog
	staged  staging
	// compacting is set while a checkpoint may be replacing its segments. Reads that fail meanwhile are concluded after that.
	compacting   bool
	doubtedReads []func()
}

// Identity returns the data directory's identity.
func (s *Store) Identity() Identity { return s.identity }

// Boot returns how many times the data directory has been opened.
func (s *Store) Boot() wire.Boot { return s.manifest.Boot }

// Shards returns the shards in the store, sorted.
func (s *Store) Shards() []wire.Shard { return slices.Sorted(maps.Keys(s.shards)) }

// Adopt gives a shard an owner. It returns the shard's image, and whether the store
// had the shard. If it did not, the owner must start the shard with [Store.SaveBase].
func (s *Store) Adopt(id wire.Shard, owner Owner) (Image, bool) {
	sh, found := s.shards[id]
	if !found {
		s.shards[id] = &shard{owner: owner, log: newMessageLog(1, nil)}
		return Image{}, false
	}
	s.WillChange(id)
	image := sh.owner.Image()
	sh.owner = owner
	return image, true
}

// SaveBase saves a snapshot as a shard's new base, and discards all its entries. It returns the LSN to wait for.
func (s *Store) SaveBase(id wire.Shard, base Base) LSN {
	kind := baseRecord
	if s.hasStaged(id, base.State) {
		s.env.Reach(mark.SnapshotStaged)
		kind = stagedBaseRecord
		base.State = base.State[:1]
	}
	sh := s.shards[id]
	sh.replica = base.Replica
	sh.staged = staging{}
	return s.save(&record{kind: kind, shard: id, base: base})
}

// Save saves a shard's hard state and entries. An entry replaces all that are at or after its index. It returns the LSN to wait for.
func (s *Store) Save(id wire.Shard, hard HardState, entries []*pb.Entry) LSN {
	return s.save(&record{kind: entriesRecord, shard: id, hard: hard, entries: entries})
}

// Drop deletes a shard with its messages.
func (s *Store) Drop(id wire.Shard) {
	s.WillChange(id)
	delete(s.shards, id)
	s.scheduleRemoval(id)
	s.save(&record{kind: dropRecord, shard: id})
}

// scheduleRemoval asks for the checkpoint that removes a dropped shard's files.
func (s *Store) scheduleRemoval(id wire.Shard) {
	s.checkpointWanted = true
	s.removedBy[id] = s.manifest.Serial + 1
	if s.checkpointing { // The checkpoint that is running began before the drop.
		s.removedBy[id]++
	}
}

// RemovalPending reports whether a dropped shard's files may still be on the disk. Until they have been
// removed the shard must not be started again, because its new files would have the same names.
func (s *Store) RemovalPending(id wire.Shard) bool { return s.removedBy[id] != 0 }

// Replica returns the replica whose Raft state a shard has, or 0 if the store has no such shard.
func (s *Store) Replica(id wire.Shard) wire.ReplicaID {
	if sh := s.shards[id]; sh != nil {
		return sh.replica
	}
	return 0
}

// SetDirty notes that a shard's image has changed without a save, so that the next checkpoint includes it.
func (s *Store) SetDirty(id wire.Shard) { s.dirty[id] = s.shards[id] }

// save adds a record to the next frame, and returns that frame's LSN.
func (s *Store) save(r *record) LSN {
	s.assertCaptured(r.shard)
	if len(s.pending) == 0 {
		s.pending = append(s.pending, make([]byte, frameHeaderBytes)...)
	}
	s.pending = s.codec.Encode(s.pending, r)
	s.SetDirty(r.shard)
	s.catchUp.noteRecord(r)
	return s.head.LSN
}

// Durable returns the highest LSN up to which all that was saved survives a power cut.
func (s *Store) Durable() LSN { return s.durable }

// Idle reports whether all that was saved is synced, with its sync marker, and no checkpoint is running.
func (s *Store) Idle() bool {
	return !s.writing && !s.checkpointing && len(s.pending) == 0 && s.syncMarkerAt == 0
}

// Flush starts the disk work that is due: the next frame, and perhaps a checkpoint.
// Owners must have saved all that their images show, because a checkpoint takes those images here.
func (s *Store) Flush() {
	s.flushWAL()
	s.continueCapture()
	s.releaseCheckpoint()
	s.startFormatRaise()
	// The images must match a position in the WAL exactly, so a checkpoint starts only when no record is pending.
	if s.checkpointing || len(s.pending) > 0 {
		return
	}
	otherFileIsFree := s.manifest.Start.Generation == s.head.Generation
	if s.head.At >= s.identity.WALBytes && otherFileIsFree {
		s.head = s.head.nextGeneration(s.identity)
	}
	if s.manifest.Start.LSN < s.walRepair.gapEnd { // Replay would start before frames that are lost.
		s.checkpointWanted = true
	}
	changedFile := s.manifest.Start.Generation < s.head.Generation
	reclaimIsDue := s.reclaimAt != 0 && s.env.Now >= s.reclaimAt
	early := len(s.dirty) > 0 && s.env.Happens(mark.EarlyCheckpoint)
	if s.checkpointWanted || reclaimIsDue || changedFile || early {
		s.startCheckpoint()
	}
}

// flushWAL submits the WAL's next job, if it has work and no job is under way.
func (s *Store) flushWAL() {
	if s.writing {
		return
	}
	// While a checkpoint is slow, the WAL file may grow to twice its size. After that, writes wait.
	stalled := s.checkpointing && s.head.At >= 2*s.identity.WALBytes
	switch {
	case stalled:
		s.env.Reach(mark.WALStalled)
	case len(s.walRepair.files) > 0 && s.mayKeepWAL: // To replace the file would destroy the messages that are still sound in it.
	case len(s.walRepair.files) > 0:
		s.startWALRepair()
	case len(s.pending) > 0:
		s.writeFrame()
	case s.syncMarkerAt != 0 && s.env.Now >= s.syncMarkerAt:
		s.writing = true
		s.syncMarkerAt = 0
		s.env.Submit(&syncMarkersJob{s.manifest.WALs})
	}
}

// writeFrame submits the pending records as the frame at the head.
func (s *Store) writeFrame() {
	if s.head.LSN != s.written+1 {
		panic(fmt.Sprintf("store: frame %d is submitted, but the last written frame is %d", s.head.LSN, s.written))
	}
	frame := pad(s.pending, s.identity.SectorBytes)
	job := &frameJob{identity: s.identity, file: s.manifest.WALs.file(s.head), at: s.head, size: len(s.pending), frame: frame, retired: s.retired}
	s.head.At += int64(len(frame))
	s.head.LSN++
	job.zeros = s.blanks.zerosAfter(s.identity, s.head, len(frame) < s.limits.BulkFrameBytes)
	s.env.Submit(job)
	s.retired = nil
	s.pending = s.spare
	s.spare = nil
	s.writing = true
	s.frameSubmittedAt = s.env.Now
	s.env.Counters.LogSyncs++
	s.env.Counters.LogBytes += uint64(len(frame))
}

// Tick does the periodic work: it retries failed jobs, measures the free space, scrubs, and watches for a stalled disk.
func (s *Store) Tick() {
	s.tickRetries()
	s.tickSpace()
	s.tickScrub()
	s.tickWatchdog()
}

// Step takes the result of one of the store's jobs.
func (s *Store) Step(done machine.JobDone) {
	switch job := done.Job.(type) {
	case *readJob:
		s.finishRead(job, done.Err)
	case *spaceJob:
		s.finishMeasuring(job, done.Err)
	case *inspectJob:
		s.finishInspection(job, done.Err)
	case *requestQuarantineJob:
		s.env.Fail(job.cause)
	case *discardJob:
		s.finishDiscarding(job, done.Err)
	default:
		s.finishWrite(done)
	}
}

// finishWrite takes the result of a job that writes the WAL or the manifest.
func (s *Store) finishWrite(done machine.JobDone) {
	if done.Err != nil {
		s.writeFailed(done.Job, done.Err)
		return
	}
	switch job := done.Job.(type) {
	case *frameJob:
		s.finishFrame(job)
	case *syncMarkersJob:
		s.writing = false
		s.watchdog.writesWaited = 0
	case *replaceWALJob:
		s.finishWALRepair()
	case *checkpointJob:
		s.finishCheckpoint(job)
	case *raiseFormatJob:
		s.finishFormatRaise(job)
	default:
		panic(fmt.Sprintf("store: got the result of a foreign job %T", job))
	}
	if s.durable < s.written && s.walIsIntact() {
		s.durable = s.written
		s.watchdog.writesWaited = 0
	}
}

func (s *Store) finishFrame(job *frameJob) {
	if job.at.LSN != s.written+1 {
		panic(fmt.Sprintf("store: frame %d has finished, but the last written frame is %d", job.at.LSN, s.written))
	}
	s.writing = false
	s.written = job.at.LSN
	s.syncMarkerAt = s.env.Now.Add(syncMarkerDelay)
	s.env.Latencies.Sync.Add(s.env.Now.Sub(s.frameSubmittedAt), 1)
	if cap(job.frame) <= 4*s.limits.BatchBytes { // An unusually large buffer is not worth keeping.
		s.spare = job.frame[:0]
	}
}

// Peek returns a shard's image without adopting it, or nil if there is no such shard.
func (s *Store) Peek(id wire.Shard) *Image {
	if sh := s.shards[id]; sh != nil {
		return new(sh.owner.Image())
	}
	return nil
}
