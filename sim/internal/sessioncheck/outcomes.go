package sessioncheck

import (
	"reflect"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// outcomes is the model of what a consumer sends to one partition: one request with outcomes at a time, and one extension.
type outcomes struct {
	partition           wire.Partition
	unsent              []unsentOutcome
	settling, extending *call
}

type unsentOutcome struct {
	session.Outcome
	receipt api.Receipt
}

func (c *Consumer) outcomesOf(job *Job) *outcomes {
	if i := slices.IndexFunc(c.partitions, func(p *outcomes) bool { return p.partition == job.Partition }); i >= 0 {
		return c.partitions[i]
	}
	p := &outcomes{partition: job.Partition}
	c.partitions = append(c.partitions, p)
	return p
}

func (c *Consumer) addOutcome(job *Job, outcome session.Outcome) {
	outcome.Reason = api.CleanReason(outcome.Reason)
	p := c.outcomesOf(job)
	p.unsent = append(p.unsent, unsentOutcome{outcome, job.Receipt})
}

// expectOutcomes expects, for each partition that has no request in flight, its oldest outcome and all that are like it.
func (c *Consumer) expectOutcomes() {
	s := c.session
	for _, p := range c.partitions {
		if p.settling != nil || len(p.unsent) == 0 || s.closed {
			continue
		}
		oldest := p.unsent[0].Outcome
		want := api.Settle{Topic: c.cfg.Topic, Group: c.cfg.Group, Verb: oldest.Verb, Delay: oldest.Delay, Reason: oldest.Reason}
		p.unsent = slices.DeleteFunc(p.unsent, func(o unsentOutcome) bool {
			if !reflect.DeepEqual(o.Outcome, oldest) || len(want.Receipts) == api.MaxMessages {
				return false
			}
			want.Receipts = append(want.Receipts, o.receipt)
			return true
		})
		timeout := s.cfg.Timeout
		if c.stopping {
			timeout = min(timeout, c.settleDeadline().Sub(s.now))
		}
		p.settling = c.own(s.openSettle(want, timeout), func(response api.Response) { c.settleEnded(p, &want, response) })
	}
}

func (c *Consumer) settleEnded(p *outcomes, request *api.Settle, response api.Response) {
	p.settling = nil
	switch err, failed := response.(*api.Error); {
	case failed && c.stopping: // The rest would take as long to fail.
		c.givenUp = append(c.givenUp, err.Name.Errorf("cannot %s %d messages", request.Verb, len(request.Receipts)+len(p.unsent)))
		p.unsent = nil
	case failed:
		c.errorsDue = append(c.errorsDue, err.Name.Errorf("cannot %s %d messages", request.Verb, len(request.Receipts)))
	case request.Verb == wire.Ack:
		results := slices.Clone(response.(*api.Settled).Results)
		lost := slices.DeleteFunc(results, func(result string) bool { return result != wire.LeaseLost.String() })
		if len(lost) > 0 {
			c.errorsDue = append(c.errorsDue, api.LeaseLost.Errorf("%d messages", len(lost)))
		}
	}
}

// expectExtensions expects an extension of each running job that has used a third of its lease, and of no other.
func (c *Consumer) expectExtensions() {
	s := c.session
	isDue := func(job *Job) bool { return job.extendAt <= s.now }
	running := c.runningJobs()
	for _, first := range running {
		p := c.outcomesOf(first)
		if !isDue(first) || p.extending != nil || s.closed {
			continue
		}
		jobs := slices.DeleteFunc(slices.Clone(running), func(job *Job) bool { return job.Partition != p.partition || !isDue(job) })
		want := api.Settle{Topic: c.cfg.Topic, Group: c.cfg.Group, Verb: wire.Extend, Lease: api.Duration(first.lease)}
		for _, job := range jobs {
			want.Receipts = append(want.Receipts, job.Receipt)
		}
		sentAt := s.now
		p.extending = c.own(s.openSettle(want, 0), func(response api.Response) {
			p.extending = nil
			extended, ok := response.(*api.Settled)
			for i, job := range jobs {
				switch {
				case job.ended || job.overranAt != 0:
				case !ok:
					job.extendAt = s.now.Add(min(first.lease/10, time.Second) + firstBackoff)
				case extended.Results[i] == wire.OK.String():
					job.extendAt = sentAt.Add(first.lease / 3)
				case extended.Results[i] == wire.AlreadySettled.String():
					job.extendAt = session.Never
				default:
					job.extendAt = session.Never
					job.loseLease()
				}
			}
		})
	}
}
