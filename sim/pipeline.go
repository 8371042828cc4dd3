package sim

import (
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/session"
	"github.com/detq/detq/internal/wire"
)

// stages are the topics of the pipeline. Workers forward each job from one to the next.
var stages = []string{"jobs", "cut", "sewn", "results"}

const (
	stageGroup      = "workers"
	stagePartitions = 2
)

// A jobNumber is a job's body, and counts from 0.
type jobNumber int

func numberOf(m *api.Message) jobNumber {
	n, _ := strconv.Atoi(string(m.Body)) // The checker compares bodies too.
	return jobNumber(n)
}

func (n jobNumber) key() string { return "key-" + strconv.Itoa(int(n)%5) }

// poisons reports whether the job fails at a stage until it is redriven.
func (n jobNumber) poisons(stage int) bool { return n%13 == 7 && int(n)%3 == stage }

// A pipeline is the SDK's workload: a producer, three stages of workers that fail,
// crash and stop, and an operator who redrives their dead letters.
type pipeline struct {
	*world
	outcomes []jobOutcome // By number.
}

type jobOutcome struct {
	stored api.Published
	err    *api.Error
}

func startPipeline(p *proc, c *client) *pipeline {
	pl := &pipeline{world: p.world}
	for i, topic := range stages {
		c.insist(p, &api.Admin{Action: api.TopicCreate, Topic: topic, Settings: api.Settings{"partitions": api.SettingValue(strconv.Itoa(stagePartitions))}})
		if i < len(stages)-1 {
			group := groupPlan{order: api.ByKey, maxAttempts: 3}
			c.insist(p, &api.Admin{Action: api.GroupCreate, Topic: topic, Group: stageGroup, Settings: group.settings()})
			c.archive(p, topic)
		}
		if dlq := api.DefaultDLQ(topic, stageGroup); i < len(stages)-1 && p.plan.has(DiskFull) { // A redrive settles dead letters.
			c.insist(p, &api.Admin{Action: api.TopicCreate, Topic: dlq})
			c.archive(p, dlq)
		}
	}
	for stage := range len(stages) - 1 {
		for i := range 2 {
			pl.startWorker(stage, p.newClient("worker %d %d", stage, i))
		}
	}
	pl.startProducer(p.newClient("pipeline producer"))
	operator := p.newClient("redriver")
	pl.work(func(p *proc) {
		p.sleep(operator.between(0, 3*time.Second))
		req := &api.Admin{Action: api.GroupRedrive, Topic: stages[operator.IntN(len(stages)-1)], Group: stageGroup, Count: new(pick(operator.dice, 1, 100))}
		if operator.oneIn(3) {
			req.Key = new(jobNumber(operator.IntN(5)).key())
		}
		operator.send(p, req)
	})
	return pl
}

func (pl *pipeline) startProducer(c *client) {
	k := pl.newSDK(c, pick(c.dice, time.Second, 10*time.Second))
	pl.work(func(p *proc) {
		p.sleep(c.between(0, 1500*time.Millisecond))
		for range 1 + c.IntN(4) {
			n := jobNumber(len(pl.outcomes))
			pl.outcomes = append(pl.outcomes, jobOutcome{})
			m, _ := session.Prepare(&api.Publish{Topic: stages[0], Record: wire.Record{Key: n.key(), Body: []byte(strconv.Itoa(int(n)))}}) // It is sound.
			pl.working++
			k.with(func(s *session.Session) {
				s.Publish(m, func(stored api.Published, err *api.Error) {
					pl.outcomes[n] = jobOutcome{stored, err}
					pl.working--
				})
			})
			p.sleep(c.between(0, 2*pl.plan.latency))
		}
		if c.strikes(pl.world, 5) { // Its connection breaks, most likely with a batch on its way.
			k.conn.close()
		}
	})
}

// A worker is one process at one stage.
type worker struct {
	*sdk
	stage    int
	consumer *session.Consumer
	running  map[string]bool         // By key.
	failed   map[string]wire.LeaseID // By key: the fetch of the last job that was nacked.
}

// startWorker starts a worker, and another whenever it has crashed or stopped.
func (pl *pipeline) startWorker(stage int, c *client) {
	wk := &worker{sdk: pl.newSDK(c, 10*time.Second), stage: stage, running: map[string]bool{}, failed: map[string]wire.LeaseID{}}
	restart := func() {
		wk.kill()
		pl.clock.After(c.between(0, time.Second), func() { pl.startWorker(stage, c) })
	}
	workers := 1 + c.IntN(3)
	wk.with(func(s *session.Session) {
		wk.consumer = s.Consume(session.ConsumerConfig{
			Topic: stages[stage], Group: stageGroup, Workers: workers, Trouble: func(*api.Error) {},
			Start: func(job *session.Job) {
				if wk.running[job.Key] || len(wk.running) >= workers {
					pl.fail("ordered", "a consumer with %d workers started a job of %s beside %d others", workers, job.Key, len(wk.running))
				}
				if wk.failed[job.Key] == leaseOf(job) {
					pl.fail("ordered", "a consumer went on with %s after one of its jobs had failed", job.Key)
				}
				wk.running[job.Key] = true
				pl.clock.After(wk.duration(), func() { wk.handle(job, restart) })
			},
			Done: func(err *api.Error) {
				if err != nil && !err.Retry {
					pl.fail("live", "a consumer has stopped: %v", err)
				}
				restart()
			},
		})
	})
}

func leaseOf(job *session.Job) wire.LeaseID {
	fields, _ := job.Receipt.Fields() // A node made it.
	return fields.Lease
}

func (wk *worker) duration() time.Duration {
	if !wk.world.calm && wk.oneIn(40) {
		return wk.between(0, 2*groupLease) // Its lease must be extended.
	}
	return wk.between(0, 30*time.Millisecond)
}

func (wk *worker) handle(job *session.Job, crash func()) {
	finish := func(outcome session.Outcome) {
		if delete(wk.running, job.Key); outcome.Verb == wire.Nack {
			wk.failed[job.Key] = leaseOf(job)
		}
		wk.with(func(*session.Session) { job.Finish(outcome) })
	}
	switch w := wk.world; {
	case wk.dead:
		return
	case wk.strikes(w, 60):
		wk.with(func(*session.Session) { wk.consumer.Stop() })
	case wk.strikes(w, 50): // Before the forward, while it is on its way, or after it.
		w.clock.After(wk.between(0, 4*(w.plan.latency+w.plan.syncs)), func() {
			if !wk.dead {
				crash()
			}
		})
	}
	if numberOf(job.Message).poisons(wk.stage) && job.Only == 0 || !wk.world.calm && wk.oneIn(15) {
		finish(session.Outcome{Verb: pick(wk.dice, wire.Nack, wire.Nack, wire.Nack, wire.Reject), Reason: "it broke"})
		return
	}
	forward := &api.Forward{Topic: stages[wk.stage], Group: stageGroup, Receipt: job.Receipt, Publish: []api.Outgoing{
		{Topic: stages[wk.stage+1], Key: job.Key, BodyBase64: job.Body},
	}}
	wk.with(func(s *session.Session) {
		s.Do(forward, pick(wk.dice, 0, 10*time.Second), func(response api.Response) {
			outcome := session.Outcome{Verb: wire.Nack}
			if got, ok := response.(*api.Forwarded); ok && got.Result == wire.OK.String() {
				outcome = session.Outcome{}
			}
			wk.world.clock.After(0, func() { finish(outcome) })
		})
	})
}
