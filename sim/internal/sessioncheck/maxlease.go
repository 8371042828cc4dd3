package sessioncheck

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/session"
)

// abandonAfter is how long a job may keep its worker after it was interrupted at the group's max-lease.
const abandonAfter = time.Second

// maxLeaseTimer returns when a running job is to be interrupted for the group's max-lease, or after that abandoned.
func (j *Job) maxLeaseTimer() monotonic.Instant {
	if j.overranAt != 0 {
		return j.overranAt.Add(abandonAfter)
	}
	return j.endsAt
}

// checkMaxLeases expects what is due for the jobs that have reached the group's max-lease.
func (c *Consumer) checkMaxLeases() {
	now := c.session.now
	for _, job := range slices.Clone(c.running) {
		switch {
		case now < job.maxLeaseTimer():
		case job.overranAt == 0:
			job.interruptsDue++
			for _, member := range job.members() {
				member.overranAt = now
				member.extendAt = session.Never
			}
		default:
			job.abandon()
			c.abandonsDue = append(c.abandonsDue, job)
			c.errorsDue = append(c.errorsDue, api.LeaseLost.Errorf("the handler of offset %d ", job.Offset))
		}
	}
}

func (j *Job) abandon() {
	j.abandoned = true
	j.freeWorker()
}

func (c *Consumer) judgeAbandon(abandoned *session.Job) {
	isIt := func(job *Job) bool { return job.real == abandoned }
	if i := slices.IndexFunc(c.abandonsDue, isIt); i >= 0 {
		c.abandonsDue = slices.Delete(c.abandonsDue, i, i+1)
		return
	}
	c.fail("abandons offset %d, which has time left", abandoned.Offset)
	if i := slices.IndexFunc(c.running, isIt); i >= 0 { // A consumer that is untracked is still held to its workers.
		c.running[i].abandon()
	}
}
