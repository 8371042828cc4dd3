package sdkuser

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/sessioncheck"
)

// A consumer is the handler of one consume step. Its jobs take their time, and end in every way.
type consumer struct {
	*process
	topic, group string
	takes        time.Duration // The most that a usual job takes.
	lease        time.Duration
}

// consume runs a consumer until it ends by itself, or the step's time is over and it is stopped.
func (pr *process) consume(p *cluster.Proc, s *plan.Step) {
	c := &consumer{process: pr, topic: ownTopic, group: ownGroup, takes: s.Duration("takes", 0)}
	c.lease = s.Duration("lease", plan.GroupLease)
	if s.Has("topic") {
		c.topic = s.Text("topic")
		c.group = cmp.Or(p.Plan.GroupOf(&s.Line), ownGroup)
	}
	pr.workload.consumers++
	done := false
	cfg := session.ConsumerConfig{
		Topic:   c.topic,
		Group:   c.group,
		Name:    fmt.Sprint(pr.Name, "-", pr.workload.consumers),
		Workers: s.Int("workers", 1),
		Lease:   s.Duration("lease", 0),
		Limit:   s.Int("count", 0),
		Idle:    s.Duration("idle", 0),
		Grace:   s.Duration("grace", 0),
		OnError: func(*api.Error) {},
		Done:    func(*api.Error) { done = true },
	}
	if pr.OneIn(3) {
		cfg.Batch = c.batchConfig()
	}
	isDone := func() bool { return done }
	p.Journal.Notef(pr.Name, "consumes %s/%s with %d workers", c.topic, c.group, cfg.Workers)
	var running *sessioncheck.Consumer
	pr.With(func(s *sessioncheck.Session) { running = s.Consume(cfg, c.start) })
	lasts := s.Duration("for", time.Second)
	const interval = 50 * time.Millisecond
	p.Sleep(lasts % interval)
	p.Within(lasts.Truncate(interval), interval, isDone)
	for stops := 1 + pr.IntN(2); stops > 0 && !done; stops-- { // A second stop must change nothing.
		p.Journal.Notef(pr.Name, "stops consuming")
		pr.With(func(*sessioncheck.Session) { running.Stop() })
		p.Sleep(pr.aMoment())
	}
	pr.await(p, "its consumer", isDone)
}

// batchConfig returns a way to gather batches. It waits for a minimum only where a refusal of that disturbs no other workload.
func (c *consumer) batchConfig() *session.BatchConfig {
	batch := &session.BatchConfig{Max: plan.Pick(c.RNG, 1, 3, 10), Min: 1, Wait: c.Between(session.MinBatchWait, 300*time.Millisecond)}
	if c.topic == ownTopic {
		batch.Min += c.IntN(batch.Max)
	}
	return batch
}

// start lets a job take its time. A few outlast their lease, and half of all heed an interruption.
func (c *consumer) start(job *sessioncheck.Job) {
	takes := c.Between(0, c.takes)
	if c.OneIn(10) {
		takes = c.Between(0, min(2*c.lease, 3*time.Second))
	}
	for _, member := range job.Batch {
		if c.OneIn(2) {
			member.Outcome = new(c.outcome())
		}
	}
	finished := false
	finish := func(outcome session.Outcome) {
		if !finished {
			finished = true
			c.With(func(*sessioncheck.Session) { job.Finish(outcome) })
		}
	}
	if c.OneIn(2) {
		job.Lost = func() { c.cluster.Clock.After(0, func() { finish(session.Outcome{Verb: wire.Release}) }) }
	}
	if c.OneIn(8) && job.Receipt != "" && job.Batch == nil {
		c.cluster.Clock.After(0, func() { c.settleItself(job, takes, finish) })
	} else {
		c.cluster.Clock.After(takes, func() { finish(c.outcome()) })
	}
}

func (c *consumer) outcome() session.Outcome {
	switch c.IntN(16) {
	case 0:
		return session.Outcome{Verb: wire.Nack, Reason: plan.Pick(c.RNG, "it broke", "it\nbroke again")}
	case 1:
		return session.Outcome{Verb: wire.Nack, Delay: new(api.Duration(0))}
	case 2:
		return session.Outcome{Verb: wire.Release}
	case 3:
		if c.topic != ownTopic { // A dead letter of the own topic would make another topic, which costs much time.
			return session.Outcome{Verb: wire.Reject, Reason: "it broke"}
		}
	case 4:
		if c.topic == ownTopic {
			return session.Outcome{Verb: wire.Release, Delay: new(api.Duration(plan.Pick(c.RNG, 10, 200) * int(time.Millisecond)))}
		}
	}
	return session.Outcome{Verb: wire.Ack}
}

// settleItself has a job ack its own message, or forward it to a topic that is not there, and then work on for a time.
func (c *consumer) settleItself(job *sessioncheck.Job, takes time.Duration, finish func(session.Outcome)) {
	const affordable = 8 << 10
	receipts := []api.Receipt{job.Receipt}
	if c.topic == ownTopic && c.maxPayload <= affordable && c.OneIn(2) { // With enough repeats, the request must be cut.
		receipts = slices.Repeat(receipts, 1+c.IntN(1+2*c.maxPayload/len(job.Receipt)))
	}
	var request api.Request = &api.Settle{Topic: c.topic, Group: c.group, Verb: wire.Ack, Receipts: receipts}
	if c.topic == ownTopic && c.OneIn(2) {
		message := api.Outgoing{Topic: "sdk-workload-missing", Key: job.Key, BodyBase64: job.Body}
		message.Headers = map[string]api.HeaderValues{"Note": {"passed on"}}
		request = &api.Forward{Topic: c.topic, Group: c.group, Receipt: job.Receipt, Publish: []api.Outgoing{message}}
	}
	c.With(func(s *sessioncheck.Session) {
		s.Do(request, min(c.patience, time.Second), func(response api.Response) {
			outcome := session.Outcome{}
			if _, failed := response.(*api.Error); failed {
				outcome.Verb = wire.Nack
			}
			c.cluster.Clock.After(takes, func() { finish(outcome) })
		})
	})
}
