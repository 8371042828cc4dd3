package session

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// extendLeases extends the leases of the running jobs that have used a third of theirs.
// That leaves two thirds for retries, which is usually enough to outlast an election.
func (c *Consumer) extendLeases() {
	due := map[*ackBatcher][]*Job{}
	c.running.Scan(func(_ jobNumber, first *Job) bool {
		for _, job := range first.Members() {
			batcher := c.ackBatcherOf(job.Partition)
			if !batcher.extending && c.session.isDue(job.extendAt) && len(due[batcher]) < api.MaxMessages {
				due[batcher] = append(due[batcher], job)
			}
		}
		return true
	})
	for _, batcher := range c.ackBatchers.Values() {
		if jobs := due[batcher]; len(jobs) > 0 && !c.session.closed {
			c.sendExtension(batcher, jobs)
		}
	}
}

// sendExtension makes a single try. After a failure the jobs come due again, together with any others by then.
func (c *Consumer) sendExtension(batcher *ackBatcher, jobs []*Job) {
	s := c.session
	sentAt := s.now
	lease := jobs[0].fetch.lease
	request := &api.Settle{Topic: c.cfg.Topic, Group: c.cfg.Group, Verb: wire.Extend, Lease: api.Duration(lease)}
	for _, job := range jobs {
		request.Receipts = append(request.Receipts, job.Receipt)
	}
	batcher.extending = true
	s.Do(request, 0, func(response api.Response) {
		batcher.extending = false
		s.wakeAfter(0) // Other jobs of the partition may have come due meanwhile.
		extended, err := Expect[*api.Settled](response)
		for i, job := range jobs {
			if job.state != jobRunning || job.overran {
				continue
			}
			switch {
			case err != nil || i >= len(extended.Results):
				job.extendAt = s.now.Add(min(lease/10, time.Second) + firstBackoff)
			case extended.Results[i] == wire.OK.String():
				job.extendAt = sentAt.Add(lease / 3)
			case extended.Results[i] == wire.AlreadySettled.String(): // Most likely by the job's own worker.
				job.extendAt = Never
			default:
				// The lease is lost, and another consumer may have the key.
				job.extendAt = Never
				job.leaseLost = true
				job.releaseSuccessors()
				job.interruptForLostLease()
			}
		}
	})
}
