package session

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// maxQueuedTime is the longest that a job waits to start. Then it is released, since another consumer may be free.
const maxQueuedTime = time.Second

// A fetchResult is the jobs that one fetch has brought, which share a lease.
type fetchResult struct {
	lease      time.Duration // Zero if the messages were settled as they were delivered.
	receivedAt monotonic.Instant
	releaseAt  monotonic.Instant // When the jobs that are still queued are released.
	endsAt     monotonic.Instant // When the group's max-lease ends the leases, or Never.
	jobs       []*Job            // Nil once none is queued.
	queued     int
}

// An orderingKey names the jobs that must run in order. Its key is empty if a whole partition is ordered.
type orderingKey struct {
	partition wire.Partition
	key       string
}

// A keyQueue is the jobs of one ordering key. The first is running or runnable, and the rest wait for it.
type keyQueue struct {
	key  orderingKey
	jobs []*Job
}

// queueFetched makes jobs of the messages of a fetch. If a try of the fetch was in doubt, the reply may
// be an old one whose leases have run out, so its messages are released and fetched afresh.
func (c *Consumer) queueFetched(got *api.Messages, inDoubt bool) {
	s := c.session
	count := len(got.Messages)
	fetch := &fetchResult{lease: time.Duration(got.Lease), receivedAt: s.now, endsAt: Never, jobs: make([]*Job, count), queued: count}
	c.atMostOnce = fetch.lease == 0
	c.lastActiveAt = s.now
	jobs := make([]Job, count) // One allocation for all.
	for i := range jobs {
		job := &jobs[i]
		*job = Job{Message: &got.Messages[i], consumer: c, fetch: fetch}
		fetch.jobs[i] = job
		c.enqueue(job, got.Order)
	}
	switch {
	case c.atMostOnce:
		// These messages cannot be released, so they all run, even if the consumer is stopping.
	case inDoubt || c.stopping:
		c.releaseQueued(fetch.jobs)
	default:
		queuedTime := min(maxQueuedTime, fetch.lease/2)
		if maxLease := time.Duration(got.MaxLease); maxLease > 0 {
			fetch.endsAt = s.now.Add(maxLease)
			queuedTime = min(queuedTime, maxLease/queuedShareOfMaxLease)
		}
		fetch.releaseAt = s.wakeAfter(queuedTime)
		c.fetched = append(c.fetched, fetch)
	}
	c.dispatch()
}

func (c *Consumer) enqueue(job *Job, order api.Order) {
	c.queued++
	c.queuedBytes += len(job.Body)
	key := orderingKey{partition: job.Partition}
	if order == api.ByKey {
		key.key = job.Key
	}
	if order != api.ByPartition && key.key == "" {
		c.runnable = append(c.runnable, job)
		return
	}
	queue := c.keyQueues[key]
	if queue == nil {
		queue = &keyQueue{key: key}
		c.keyQueues[key] = queue
		c.runnable = append(c.runnable, job)
	}
	queue.jobs = append(queue.jobs, job)
	job.keyQueue = queue
}

// dequeue stops counting a job as queued, because it starts or is released.
func (c *Consumer) dequeue(job *Job) {
	c.queued--
	c.queuedBytes -= len(job.Body)
	job.fetch.queued--
	if job.fetch.queued == 0 {
		job.fetch.jobs = nil
	}
}

// dispatch starts runnable jobs for as long as there is a free worker.
func (c *Consumer) dispatch() {
	for len(c.runnable) > 0 {
		job := c.runnable[0]
		released := job.state != jobQueued
		if !released && c.running.Len() >= c.cfg.Workers {
			return
		}
		c.runnable[0] = nil
		c.runnable = c.runnable[1:]
		if !released {
			c.startJob(job)
		}
	}
}

// startJob gives a worker a job, or the batch that begins with it.
func (c *Consumer) startJob(job *Job) {
	if c.cfg.Batch != nil {
		job = c.formBatch(job.fetch)
	} else {
		c.markRunning(job)
	}
	job.startedAt = c.session.now
	c.session.isDue(job.fetch.endsAt) // This asks to be woken then.
	c.running.Set(job.number, job)
	c.cfg.Start(job)
	if c.graceOver { // Only at-most-once messages start this late.
		job.interrupt()
	}
}

func (c *Consumer) markRunning(job *Job) {
	s := c.session
	c.dequeue(job)
	c.started++
	job.state = jobRunning
	job.number = c.started
	job.extendAt = Never
	if !job.Settled() {
		thirdUsedAt := job.fetch.receivedAt.Add(job.fetch.lease / 3)
		job.extendAt = s.wakeAfter(max(thirdUsedAt.Sub(s.now), 0))
	}
}

// endJob takes a job out of its key's queue, which may make the next one runnable.
func (c *Consumer) endJob(job *Job) {
	job.state = jobEnded
	queue := job.keyQueue
	if queue == nil || queue.jobs[0] != job {
		return
	}
	for len(queue.jobs) > 0 && queue.jobs[0].state == jobEnded {
		queue.jobs[0] = nil
		queue.jobs = queue.jobs[1:]
	}
	if len(queue.jobs) == 0 {
		delete(c.keyQueues, queue.key)
		return
	}
	c.runnable = append(c.runnable, queue.jobs[0])
}

// releaseQueued gives back those of the jobs that have not started, at no cost to their attempts.
func (c *Consumer) releaseQueued(jobs []*Job) {
	for _, job := range jobs {
		if job.state == jobQueued {
			c.dequeue(job)
			c.endJob(job)
			c.queueOutcome(job, Outcome{Verb: wire.Release})
		}
	}
}

// releaseOverdue releases the queued jobs that should have started by a time.
func (c *Consumer) releaseOverdue(now monotonic.Instant) {
	waiting := c.fetched[:0]
	for _, fetch := range c.fetched {
		if fetch.releaseAt <= now {
			c.releaseQueued(fetch.jobs)
		} else if fetch.queued > 0 && !c.session.isDue(fetch.releaseAt) {
			waiting = append(waiting, fetch)
		}
	}
	clear(c.fetched[len(waiting):])
	c.fetched = waiting
}
