package session

import (
	"time"

	"github.com/detq/detq/internal/api"
)

const (
	// A job waits to start for at most this part of the group's max-lease, so that its worker has nearly all of that.
	queuedShareOfMaxLease = 10
	// abandonAfter is how long a job that has reached max-lease keeps its worker and its key. One that
	// heeds its interruption ends within it, and so never runs beside the next attempt of its message.
	abandonAfter = time.Second
)

// checkMaxLeases interrupts the running jobs that have reached the group's max-lease, and abandons those that do not then end.
func (c *Consumer) checkMaxLeases() {
	var hung []*Job
	c.running.Scan(func(_ jobNumber, job *Job) bool {
		if !c.session.isDue(job.fetch.endsAt) {
			return true
		}
		if !job.overran {
			for _, member := range job.Members() {
				member.overran = true
				member.extendAt = Never
			}
			job.overranAt = c.session.now
			job.interrupt()
		}
		if c.session.isDue(job.overranAt.Add(abandonAfter)) {
			hung = append(hung, job)
		}
		return true
	})
	for _, job := range hung {
		c.abandon(job)
	}
}

// abandon frees the worker and the keys of a hung job. It sends nothing, since the node has counted the attempt as failed.
func (c *Consumer) abandon(job *Job) {
	job.abandoned = true
	c.freeWorker(job)
	for _, member := range job.Members() {
		c.endJob(member)
	}
	if c.cfg.OnAbandon != nil {
		c.cfg.OnAbandon(job)
	}
	c.cfg.OnError(api.LeaseLost.Errorf("the handler of offset %d in partition %d has not returned %s after the group's max-lease, "+
		"and is left running while the consumer goes on; make it return when its context ends",
		job.Offset, job.Partition, api.Duration(abandonAfter)))
}

// Abandoned reports whether the consumer has given up waiting for the job, which went on running past the group's max-lease.
// That no longer changes once [Job.Finish] has been called, so a driver may then ask without its lock.
func (j *Job) Abandoned() bool { return j.abandoned }

// mayHaveReachedMaxLease reports whether the node may have ended the job's lease for good. The node counts
// from the sending of its reply, so it can refuse an extension a moment before the consumer's own time is up.
func (j *Job) mayHaveReachedMaxLease() bool {
	return j.overran || j.leaseLost && j.fetch.endsAt != Never
}
