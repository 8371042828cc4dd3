package store

import (
	"fmt"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A capture takes the images for a checkpoint that has begun. To take thousands would silence the node, so one step takes only some.
// They are all of the same moment nevertheless, because a shard's is taken out of turn just before the shard changes.
type capture struct {
	job     *checkpointJob
	next    int                       // The work in the job before this has been looked at.
	pending map[wire.Shard]*shardWork // The work that has no image yet.
}

// beginCapture gives a checkpoint its work for some dirty shards, and takes the first images.
func (s *Store) beginCapture(job *checkpointJob, dirty []wire.Shard) {
	job.work = make([]shardWork, len(dirty))
	s.capture = capture{job: job, pending: make(map[wire.Shard]*shardWork, len(dirty))}
	for i, id := range dirty {
		work := &job.work[i]
		work.live = s.dirty[id]
		work.shardState = shardState{shard: id, dropped: work.live == nil, parts: s.parts[id]}
		if !work.dropped {
			s.capture.pending[id] = work
		}
	}
	if r := s.repairs.next; r != nil && s.capture.pending[r.shard] != nil {
		work := s.capture.pending[r.shard]
		s.WillChange(r.shard)
		work.repair = s.takeRepair(r.shard)
	}
	s.repairs.next = nil
	// The owners of these two are no replicas, and need not know of all this.
	s.WillChange(wire.CatalogShard)
	s.WillChange(wire.BootstrapShard)
	s.continueCapture()
}

// TakingImages reports whether a checkpoint waits for further calls of [Store.Flush].
func (s *Store) TakingImages() bool { return s.capture.job != nil }

func (s *Store) continueCapture() {
	c := &s.capture
	if c.job == nil {
		return
	}
	for end := min(c.next+max(s.limits.ImagesPerStep, 1), len(c.job.work)); c.next < end; c.next++ {
		s.WillChange(c.job.work[c.next].shard)
	}
	if len(c.pending) > 0 {
		s.env.Reach(mark.ImagesSpread)
		return
	}
	s.capture = capture{}
}

// WillChange must be called before an owner changes what its image shows.
func (s *Store) WillChange(id wire.Shard) {
	work := s.capture.pending[id]
	if work == nil {
		return
	}
	delete(s.capture.pending, id)
	job := s.capture.job
	sh := work.live
	trimmed := sh.log.prune()
	for _, seg := range trimmed {
		job.trimmed = append(job.trimmed, seg.ownFiles(id)...)
	}
	segments := sh.log.segments
	work.image = sh.owner.Image()
	work.segments = segments
	work.staged = sh.staged.pieces
	work.staging = sh.staged.serial
	work.lastDamaged = len(segments) > 0 && s.isDamaged(id, segments[len(segments)-1])
	job.takeMessages(work)
	s.catchUp.await(work)
}

func (s *Store) assertCaptured(id wire.Shard) {
	if s.capture.pending[id] != nil {
		panic(fmt.Sprintf("store: shard %s has changed before checkpoint %d has taken its image", id, s.capture.job.manifest.Serial))
	}
}

// takeMessages brings what a checkpoint has of a shard's messages up to the image that it has just taken.
func (j *checkpointJob) takeMessages(work *shardWork) {
	log := &work.live.log
	work.first = log.first
	work.tail = log.tail
	work.discards = append(work.discards, log.discards...)
	work.origins = append(work.origins, log.origins...)
	log.discards = nil
	log.origins = nil
	work.live.compacting = work.image.Gaps != nil || len(j.compaction.emptied) > 0
}
