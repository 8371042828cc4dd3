package store

import (
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// catchUpTimeout is how long a checkpoint waits for shards to apply their entries.
const catchUpTimeout = 500 * time.Millisecond

// A catchUp holds back a checkpoint that may keep a WAL file, until its shards have applied the entries in that file.
//
// Under heavy load megabytes of entries are always on their way. The checkpoint would write those into its state
// file, and the next one would copy their messages into segments. So a shard's image is taken a second time, just as it has applied the last
// entry that the first image had. That is still the shard as of the start of replay, only with its entries folded into its base.
//
// That holds only while the shard saves nothing but further entries of the same term. After any other record the first image stays.
type catchUp struct {
	job     *checkpointJob // The checkpoint that has begun and is not yet submitted, or nil.
	until   monotonic.Instant
	awaited map[wire.Shard]*shardWork
}

// await has the checkpoint wait for a shard whose image it has just taken, if that is of use.
func (c *catchUp) await(work *shardWork) {
	if c.job.fullWAL != nil && len(work.image.Entries) > 0 {
		c.awaited[work.shard] = work
	}
}

// releaseCheckpoint submits the checkpoint that is held back, once it has nothing to wait for or cannot wait any longer.
func (s *Store) releaseCheckpoint() {
	job := s.catchUp.job
	isUrgent := s.checkpointWanted || s.head.At >= s.identity.WALBytes || s.env.Now >= s.catchUp.until
	if job == nil || s.TakingImages() {
		return
	}
	// A kept file may be removed at any time, so no frame may still be on its way there.
	awaitsFrame := job.fullWAL != nil && s.written+1 < job.manifest.Start.LSN
	if (len(s.catchUp.awaited) > 0 || awaitsFrame) && !isUrgent {
		return
	}
	s.catchUp = catchUp{}
	if job.fullWAL != nil {
		job.fullWAL.durable = s.durable
	}
	if awaitsFrame || !s.walIsIntact() {
		job.fullWAL = nil
		s.mayKeepWAL = false
	}
	s.env.Submit(job)
}

// NoteApplied must be called each time that a shard's owner has applied an entry, when its image shows that.
func (s *Store) NoteApplied(id wire.Shard, entry wire.Index) {
	s.assertCaptured(id)
	work := s.catchUp.awaited[id]
	if work == nil || entry != work.image.Last() {
		return
	}
	delete(s.catchUp.awaited, id)
	s.env.Reach(mark.CaughtUpForCheckpoint)
	image := work.live.owner.Image()
	work.image = Image{Base: image.Base, Hard: work.image.Hard, Gaps: image.Gaps}
	work.image.Hard.Commit = entry
	s.catchUp.job.takeMessages(work)
}

// noteRecord stops waiting for a shard whose later image could not stand for it as of the start of replay.
func (c *catchUp) noteRecord(r *record) {
	work := c.awaited[r.shard]
	if work == nil {
		return
	}
	hard := work.image.Hard
	overwrites := len(r.entries) > 0 && wire.Index(r.entries[0].GetIndex()) <= work.image.Last()
	if r.kind != entriesRecord || overwrites || r.hard.Term != hard.Term || r.hard.Vote != hard.Vote {
		delete(c.awaited, r.shard)
	}
}
