package store

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
)

const (
	retryDelay          = 200 * time.Millisecond
	shortageLogInterval = time.Minute
)

// retries are the jobs that have failed for a passing reason, and are submitted again after
// retryDelay. Whoever waits for one of them goes on waiting, as if the disk were slow.
type retries struct {
	jobs  []machine.Job
	at    monotonic.Instant // When to submit them.
	logAt monotonic.Instant // A further shortage is not logged before then.
}

func (s *Store) retryLater(job machine.Job) {
	if len(s.retries.jobs) == 0 {
		s.retries.at = s.env.Now.Add(retryDelay)
	}
	s.retries.jobs = append(s.retries.jobs, job)
}

func (s *Store) tickRetries() {
	if s.env.Now < s.retries.at {
		return
	}
	for _, job := range s.retries.jobs {
		s.env.Submit(job)
	}
	s.retries.jobs = nil
}

// noteShortage logs a lack of descriptors or memory, at most once in shortageLogInterval.
func (s *Store) noteShortage(err error) {
	if s.env.Now >= s.retries.logAt {
		s.retries.logAt = s.env.Now.Add(shortageLogInterval)
		s.env.Logf(slog.LevelWarn, "disk_work_waits", "%v. Work on the data directory waits, and is tried again", err)
	}
}

// writeFailed handles the failure of a job that writes. It retries or repairs if that is safe, and otherwise stops the node.
func (s *Store) writeFailed(job machine.Job, err error) {
	checkpoint, _ := job.(*checkpointJob)
	var lostWAL *lostWALError
	var unwritable *unwritableSegmentError
	switch {
	case errors.Is(err, machine.ErrNoSpace):
		s.env.Reach(mark.Starved)
		s.waitForSpace(job, err)
	case errors.Is(err, machine.ErrShortage):
		s.noteShortage(err)
		s.retryLater(job)
	case errors.As(err, &lostWAL):
		s.finishLostWrite(job, lostWAL)
	case isInterference(err):
		// The retry makes the job's own files again. Others may be gone too, so a full checkpoint follows.
		if checkpoint != nil {
			checkpoint.makeDirs = true
		}
		s.rewriteFromMemory(err)
		s.retryLater(job)
	case checkpoint != nil && errors.Is(err, ErrDamaged):
		// The checkpoint could not read the state files that it was to merge. A full one does not need them.
		s.env.Reach(mark.MergeUnreadable)
		s.abandonCheckpoint(checkpoint)
		s.rewriteFromMemory(err)
	case errors.As(err, &unwritable):
		// Once the segment counts as damaged, the next checkpoint begins a new one.
		s.noteDamage(unwritable.shard, unwritable.segment, err)
		s.abandonCheckpoint(checkpoint)
	default:
		// After a failed sync the kernel may have dropped the data and yet report
		// success the next time, so there is no retry.
		s.fail("write to", err)
	}
}

// isInterference reports whether a write has failed because another program has deleted or replaced something.
func isInterference(err error) bool {
	return errors.Is(err, machine.ErrReplaced) || errors.Is(err, fs.ErrNotExist)
}

// fail stops the node over an error that it can neither wait out nor repair.
func (s *Store) fail(verb string, err error) {
	switch {
	case errors.Is(err, ErrUndecodable):
		s.env.Fail(err)
	case errors.Is(err, machine.ErrLockLost):
		s.env.Fail(fmt.Errorf("%w; put it back if it was moved, then start the node again", err))
	case errors.Is(err, machine.ErrIO):
		s.env.Fail(fmt.Errorf("%s the data directory: %w; repair the disk, then start the node again", verb, err))
	default:
		s.env.Fail(fmt.Errorf("%s the data directory: %w; remove the cause, then start the node again", verb, err))
	}
}
