package sessioncheck

import (
	"slices"

	"github.com/detq/detq/internal/sdk/session"
)

// wantedForBatch returns how many messages a consumer of batches is to fetch: one batch, if a worker is idle.
func (c *Consumer) wantedForBatch() int {
	if len(c.running) >= c.cfg.Workers {
		return 0
	}
	if c.cfg.Limit > 0 {
		return min(c.cfg.Batch.Max, c.cfg.Limit-c.started-len(c.queued))
	}
	return c.cfg.Batch.Max
}

// judgeBatch requires that a batch has, in order, all jobs of one fetch that have no earlier job outside it to wait for.
func (c *Consumer) judgeBatch(started *session.Job) *Job {
	if len(started.Batch) == 0 || started.Batch[0] != started {
		c.session.fail("starts offset %d as a batch that does not begin with it", started.Offset)
		return c.takeQueued(started, c.mayStart)
	}
	// The jobs that are taken have left the queue and do not run yet, so they do not keep the later ones of their keys from starting.
	var batch []*Job
	for _, member := range started.Batch {
		batch = append(batch, c.takeQueued(member, c.mayStart))
	}
	first := batch[0]
	first.Batch = batch
	if slices.ContainsFunc(batch, func(job *Job) bool { return job.fetch != first.fetch }) {
		c.fail("starts a batch with the messages of several fetches")
	}
	for i, job := range c.queued {
		if job.fetch == first.fetch && c.mayStart(i) {
			c.fail("leaves offset %d out of its batch", job.Offset)
		}
	}
	return first
}
