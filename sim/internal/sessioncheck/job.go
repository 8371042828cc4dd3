package sessioncheck

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// maxQueuedTime is the longest that a message may wait for a worker.
const maxQueuedTime = time.Second

// A Job is a [session.Job] with its model.
type Job struct {
	*api.Message

	// These are as in [session.Job].
	Lost    func()
	Batch   []*Job
	Outcome *session.Outcome

	consumer *Consumer
	real     *session.Job
	fetch    *api.Messages
	lease    time.Duration // Zero if the message was settled as it was delivered.

	startedAt, releaseAt, extendAt monotonic.Instant
	interruptsDue, interrupts      int
	ended                          bool

	first                *Job              // The job that its worker was started with: itself, unless it is in a batch.
	endsAt               monotonic.Instant // When it reaches the group's max-lease, or Never.
	overranAt            monotonic.Instant // When it was to be interrupted for that, or zero.
	leaseLost, abandoned bool
}

// enqueue takes the messages of a fetch. After a try in doubt their leases may be old, so they must go back unstarted.
func (c *Consumer) enqueue(got *api.Messages, inDoubt bool) {
	now := c.session.now
	lease := time.Duration(got.Lease)
	c.atMostOnce = lease == 0
	c.activeAt = now
	for i := range got.Messages {
		job := &Job{Message: &got.Messages[i], consumer: c, fetch: got, lease: lease, releaseAt: session.Never, extendAt: session.Never}
		job.endsAt = session.Never
		if lease > 0 {
			job.releaseAt = now.Add(min(maxQueuedTime, lease/2))
			job.extendAt = now.Add(lease / 3)
		}
		if maxLease := time.Duration(got.MaxLease); lease > 0 && maxLease > 0 {
			job.endsAt = now.Add(maxLease)
			job.releaseAt = min(job.releaseAt, now.Add(maxLease/10))
		}
		c.queued = append(c.queued, job)
	}
	if lease > 0 && (inDoubt || c.stopping) {
		c.release(func(job *Job) bool { return job.fetch == got })
	}
}

// release expects some of the queued jobs to be given back.
func (c *Consumer) release(chosen func(*Job) bool) {
	c.queued = slices.DeleteFunc(c.queued, func(job *Job) bool {
		if !chosen(job) {
			return false
		}
		c.addOutcome(job, session.Outcome{Verb: wire.Release})
		return true
	})
}

// releaseSuccessors expects those jobs to be given back that came with one that has failed, and must not run before it.
func (j *Job) releaseSuccessors() {
	if j.lease > 0 {
		j.consumer.release(func(later *Job) bool { return later.fetch == j.fetch && j.isOrderedWith(later) })
	}
}

func (j *Job) isOrderedWith(other *Job) bool {
	if j.Partition != other.Partition || j.fetch.Order != other.fetch.Order {
		return false
	}
	return j.fetch.Order == api.ByPartition || j.fetch.Order == api.ByKey && j.Key != "" && j.Key == other.Key
}

// mayStart reports whether the queued job at an index has no earlier one to wait for.
func (c *Consumer) mayStart(i int) bool {
	job := c.queued[i]
	return !slices.ContainsFunc(c.runningJobs(), job.isOrderedWith) && !slices.ContainsFunc(c.queued[:i], job.isOrderedWith)
}

func (c *Consumer) judgeStart(started *session.Job) *Job {
	if len(c.running) >= c.cfg.Workers {
		c.session.fail("starts a job beside %d others, with %d workers", len(c.running), c.cfg.Workers)
	}
	var job *Job
	if c.cfg.Batch != nil {
		job = c.judgeBatch(started)
	} else {
		job = c.takeQueued(started, c.mayStart)
	}
	for _, member := range job.members() {
		member.first = job
	}
	job.startedAt = c.session.now
	if c.graceOver {
		job.interruptsDue++
	}
	started.Lost = func() {
		job.interrupts++
		if job.ended {
			c.fail("interrupts offset %d after its end", job.Offset)
		}
		if job.Lost != nil {
			job.Lost()
		}
	}
	c.running = append(c.running, job)
	return job
}

// takeQueued returns the model of a job that the consumer has started. mayStart judges that by its index in the queue.
func (c *Consumer) takeQueued(started *session.Job, mayStart func(int) bool) *Job {
	job := &Job{Message: started.Message, consumer: c, fetch: &api.Messages{}, endsAt: session.Never}
	if i := slices.IndexFunc(c.queued, func(queued *Job) bool { return queued.Message == started.Message }); i >= 0 {
		if !mayStart(i) {
			c.fail("starts offset %d before an earlier message of its key or partition is done", started.Offset)
		}
		job = c.queued[i]
		c.queued = slices.Delete(c.queued, i, i+1)
	} else {
		c.fail("starts offset %d, which it has started before or should have released", started.Offset)
	}
	if started.Settled() != (job.lease == 0) {
		c.fail("is wrong about whether offset %d was settled as it was delivered", started.Offset)
	}
	job.real = started
	c.started++
	return job
}

// members returns the jobs that a worker has got with this one, itself included.
func (j *Job) members() []*Job {
	if j.Batch != nil {
		return j.Batch
	}
	return []*Job{j}
}

// runningJobs returns the jobs of all workers, in the order in which they were started.
func (c *Consumer) runningJobs() (jobs []*Job) {
	for _, first := range c.running {
		jobs = append(jobs, first.members()...)
	}
	return jobs
}

// loseLease expects the job's worker to be interrupted, unless another job of its batch has caused that.
func (j *Job) loseLease() {
	if !j.first.anyLeaseLost() {
		j.first.interruptsDue++
	}
	j.leaseLost = true
	j.releaseSuccessors()
}

func (j *Job) anyLeaseLost() bool {
	return slices.ContainsFunc(j.members(), func(member *Job) bool { return member.leaseLost })
}

// checkJobs requires that no worker is idle while a job could start, and that just the right jobs have been interrupted.
func (c *Consumer) checkJobs() {
	for i := 0; i < len(c.queued) && len(c.running) < c.cfg.Workers; i++ {
		if c.mayStart(i) {
			c.fail("leaves a worker idle, and offset %d waiting", c.queued[i].Offset)
		}
	}
	for _, job := range c.running {
		if job.interrupts != job.interruptsDue {
			c.fail("has interrupted offset %d %d times, for %d reasons", job.Offset, job.interrupts, job.interruptsDue)
		}
	}
}

// Finish is [session.Job.Finish].
func (j *Job) Finish(outcome session.Outcome) {
	if !j.abandoned {
		j.freeWorker()
		j.expectOutcomes(outcome)
	}
	for _, member := range j.members() {
		member.real.Outcome = member.Outcome
	}
	j.consumer.session.step(func() { j.real.Finish(outcome) })
}

func (j *Job) freeWorker() {
	c := j.consumer
	now := c.session.now
	for _, member := range j.members() {
		member.ended = true
	}
	c.running = slices.DeleteFunc(c.running, func(job *Job) bool { return job == j })
	took := max(now.Sub(j.startedAt), time.Microsecond)
	c.jobTime = max((7*c.jobTime+took)/8, took/2) // The average rises at once, and falls slowly.
	c.activeAt = now
}

// expectOutcomes works out what is sent for each of a worker's jobs. No job may be acked
// after an earlier one of its key has gone back, or lose an attempt for another's sake.
func (j *Job) expectOutcomes(shared session.Outcome) {
	release := session.Outcome{Verb: wire.Release}
	interruptedForOne := j.Batch != nil && j.anyLeaseLost() && j.overranAt == 0
	var goneBack []*Job
	for _, job := range j.members() {
		outcome := *cmp.Or(job.Outcome, &shared)
		if job.lease == 0 {
			continue
		}
		if outcome.Verb != 0 && slices.ContainsFunc(goneBack, job.isOrderedWith) {
			j.consumer.addOutcome(job, release)
			continue
		}
		if outcome.Verb == wire.Nack && interruptedForOne {
			outcome = release
		}
		// At max-lease the attempt has failed, and a release would give it back.
		attemptFailed := job.overranAt != 0 || job.leaseLost && job.endsAt != session.Never
		if outcome.Verb != 0 && (outcome.Verb != wire.Release || !attemptFailed) {
			j.consumer.addOutcome(job, outcome)
		}
		failed := outcome.Verb != 0 && outcome.Verb != wire.Ack
		if failed {
			job.releaseSuccessors()
		}
		if failed || job.leaseLost {
			goneBack = append(goneBack, job)
		}
	}
}
