package session

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

type jobState uint8

const (
	jobQueued jobState = iota
	jobRunning
	jobEnded
)

// A jobNumber counts the jobs that a consumer has started, from 1.
type jobNumber uint64

// A Job is one delivery of a message to a consumer.
type Job struct {
	*api.Message
	// Lost, if the driver sets it, is called when the running job should give up: it is known to have
	// lost its lease, it has reached the group's max-lease, or the consumer's grace period is over.
	// It may be called once for each reason.
	Lost func()

	// Batch is set on the first job of a batch, and has all its jobs in the order of their fetch.
	// The driver is handed only that job, which it interrupts and finishes for all of them.
	Batch []*Job
	// Outcome may be set by the worker on any job of its batch. It then takes the place of the one given to [Job.Finish].
	Outcome *Outcome

	consumer *Consumer
	fetch    *fetchResult
	keyQueue *keyQueue // Nil if the job may run beside any other.
	first    *Job      // The first job of its batch, or nil.
	state    jobState

	leaseLost bool // A node has refused to extend its lease.
	batchLost bool // Some job of the batch that this one begins has lost its lease.
	overran   bool // It was still running at the group's max-lease.
	abandoned bool

	number    jobNumber
	startedAt monotonic.Instant
	extendAt  monotonic.Instant // When its lease is to be extended, or Never.
	overranAt monotonic.Instant // When it was interrupted for reaching max-lease.
}

// Settled reports whether the message was settled as it was delivered, so that it will not come again whatever happens.
func (j *Job) Settled() bool { return j.fetch.lease == 0 }

// Members returns the jobs that a worker has got with this one, itself included.
func (j *Job) Members() []*Job {
	if j.Batch != nil {
		return j.Batch
	}
	return []*Job{j}
}

// interruptForLostLease interrupts the job's worker, once however many jobs of a batch lose their leases.
func (j *Job) interruptForLostLease() {
	switch {
	case j.first == nil:
		j.interrupt()
	case !j.first.batchLost:
		j.first.batchLost = true
		j.first.interrupt()
	}
}

func (j *Job) interrupt() {
	if j.Lost != nil {
		j.Lost()
	}
}

// An Outcome is what a worker has made of a job.
type Outcome struct {
	Verb   wire.Verb // Zero if the worker has settled the message itself.
	Delay  *api.Duration
	Reason string
}

func (o Outcome) equals(other Outcome) bool {
	sameDelay := o.Delay == other.Delay || o.Delay != nil && other.Delay != nil && *o.Delay == *other.Delay
	return o.Verb == other.Verb && o.Reason == other.Reason && sameDelay
}

// holdsUpKey reports whether the later messages of a key must go back after this outcome. A reject
// counts too. If it is lost the message comes again, and must not find later ones of its key done.
func (o Outcome) holdsUpKey() bool {
	return o.Verb == wire.Nack || o.Verb == wire.Release || o.Verb == wire.Reject
}

// Finish ends a running job, or the batch that it begins. It does nothing to a job that has been abandoned.
func (j *Job) Finish(outcome Outcome) {
	if j.abandoned {
		return
	}
	c := j.consumer
	c.freeWorker(j)
	if j.Batch != nil {
		j.finishBatch(outcome)
	} else {
		j.conclude(outcome)
	}
	c.dispatch()
}

func (c *Consumer) freeWorker(job *Job) {
	now := c.session.now
	c.running.Delete(job.number)
	c.noteJobTime(now.Sub(job.startedAt))
	c.lastActiveAt = now
}

// conclude sends the outcome of one job, and lets its key go on.
func (j *Job) conclude(outcome Outcome) {
	// A node takes a release even after the lease has ended, and gives the attempt back.
	// A message that always runs into max-lease would then never become a dead letter.
	undoesFailure := outcome.Verb == wire.Release && j.mayHaveReachedMaxLease()
	if outcome.Verb != 0 && !j.Settled() && !undoesFailure {
		j.consumer.queueOutcome(j, outcome)
	}
	if outcome.holdsUpKey() {
		j.releaseSuccessors()
	}
	j.consumer.endJob(j)
}

// noteJobTime updates the moving average. It rises at once and falls slowly,
// since too large a prefetch keeps messages from other consumers.
func (c *Consumer) noteJobTime(took time.Duration) {
	took = max(took, time.Microsecond)
	c.jobTime = max((7*c.jobTime+took)/8, took/2)
}

// releaseSuccessors releases the later messages of the job's key that came in the same fetch.
// They must not run before the job has succeeded.
func (j *Job) releaseSuccessors() {
	if j.keyQueue == nil || j.Settled() {
		return
	}
	var successors []*Job
	for _, later := range j.keyQueue.jobs[1:] {
		if later.fetch == j.fetch && later.state == jobQueued {
			successors = append(successors, later)
		}
	}
	j.consumer.releaseQueued(successors)
}
