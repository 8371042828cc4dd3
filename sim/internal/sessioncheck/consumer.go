package sessioncheck

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/session"
)

const (
	fetchWait    = 20 * time.Second
	prefetchTime = 100 * time.Millisecond
	maxPrefetch  = 8000
	// maxPrefetchBytes is the size of the queued bodies at which a consumer fetches only for idle workers.
	maxPrefetchBytes = 16 << 20
)

// A Consumer is a [session.Consumer] with its model.
type Consumer struct {
	session *Session
	real    *session.Consumer
	cfg     session.ConsumerConfig
	// untracked says that chance has decided whether one of the consumer's calls was given up. No callback tells
	// how, so from then on the model asks only that the consumer keeps to its workers, and ends once, without a job.
	untracked bool

	fetch      *call
	queued     []*Job // In the order of their fetching.
	running    []*Job // One for each busy worker: of a batch, the first.
	partitions []*outcomes
	started    int
	jobTime    time.Duration
	atMostOnce bool
	activeAt   monotonic.Instant

	stopping    bool
	graceEndsAt monotonic.Instant // Zero until Stop.
	graceOver   bool
	haltedBy    *api.Error
	givenUp     []*api.Error // The failures to settle while it was stopping. It must end with one of them.
	doneIsDue   bool
	done        bool

	abandonsDue []*Job // With the present input.

	errorsDue, errorsHeard []*api.Error // With the present input. One that is due has only a part of its description.
}

// Consume is [session.Session.Consume]. It calls start in place of cfg.Start.
func (s *Session) Consume(cfg session.ConsumerConfig, start func(*Job)) *Consumer {
	c := &Consumer{session: s, cfg: cfg, activeAt: s.now}
	s.consumers = append(s.consumers, c)
	if s.closed {
		c.halt(errorNamed(api.Closed))
	}
	cfg.Start = func(job *session.Job) { start(c.judgeStart(job)) }
	cfg.OnAbandon = c.judgeAbandon
	cfg.OnError = func(err *api.Error) {
		c.errorsHeard = append(c.errorsHeard, err)
		c.cfg.OnError(err)
	}
	cfg.Done = func(err *api.Error) {
		c.judgeDone(err)
		c.cfg.Done(err)
	}
	s.step(func() { c.real = s.real.Consume(cfg) })
	return c
}

func (c *Consumer) fail(format string, args ...any) {
	if !c.untracked {
		c.session.fail("has a consumer of %s that "+format, append([]any{c.cfg.Topic}, args...)...)
	}
}

// own makes a call one of the consumer's.
func (c *Consumer) own(call *call, ended func(api.Response)) *call {
	call.ended = ended
	call.wasGivenUp = func() bool {
		c.untracked = true
		c.session.untracked = append(c.session.untracked, c.cfg.Topic)
		c.dropCalls()
		return false
	}
	return call
}

func (c *Consumer) dropCalls() {
	calls := []*call{c.fetch}
	for _, p := range c.partitions {
		calls = append(calls, p.settling, p.extending)
	}
	for _, call := range calls {
		if call != nil {
			call.drop()
		}
	}
	c.fetch = nil
	c.partitions = nil
}

// hasUntrackedConsumer reports whether a request may come from a consumer that the model has lost track of.
func (s *Session) hasUntrackedConsumer(request api.Request) bool {
	switch request.(type) {
	case *api.Fetch, *api.Settle:
		return slices.Contains(s.untracked, request.TopicName())
	default:
		return false
	}
}

func (c *Consumer) advance() {
	if c.untracked {
		return
	}
	now := c.session.now
	c.checkGrace()
	c.release(func(job *Job) bool { return job.releaseAt <= now })
	c.checkMaxLeases()
	c.expectExtensions()
}

func (c *Consumer) nextTimer() monotonic.Instant {
	next := session.Never
	if c.untracked || c.session.closed {
		return next
	}
	for _, job := range c.queued {
		next = min(next, job.releaseAt)
	}
	for _, job := range c.runningJobs() {
		if c.outcomesOf(job).extending == nil {
			next = min(next, job.extendAt)
		}
	}
	for _, job := range c.running {
		next = min(next, job.maxLeaseTimer())
		if c.graceEndsAt != 0 && !c.graceOver {
			next = min(next, c.graceEndsAt)
		}
	}
	return next
}

func (c *Consumer) isEmpty() bool {
	unsettled := func(p *outcomes) bool { return p.settling != nil || len(p.unsent) > 0 }
	return len(c.queued) == 0 && len(c.running) == 0 && !slices.ContainsFunc(c.partitions, unsettled)
}

// beforeFlush expects the consumer's outcomes, and its next fetch or its end.
func (c *Consumer) beforeFlush() {
	if c.untracked {
		return
	}
	c.expectOutcomes()
	if c.cfg.Limit > 0 && c.started >= c.cfg.Limit {
		c.halt(nil)
	}
	if c.fetch != nil || c.session.closed {
		return
	}
	if c.stopping {
		c.doneIsDue = c.isEmpty()
	} else if wanted := c.wanted(); wanted > 0 {
		c.expectFetch(wanted)
	}
}

// wanted returns how many messages are to be fetched: one for each idle worker, and what the workers get through in [prefetchTime].
func (c *Consumer) wanted() int {
	if c.cfg.Batch != nil {
		return c.wantedForBatch()
	}
	ahead := 0
	if c.jobTime > 0 && !c.atMostOnce && c.queuedBytes() < maxPrefetchBytes {
		ahead = min(int(time.Duration(c.cfg.Workers)*prefetchTime/c.jobTime), c.started, maxPrefetch)
	}
	idle := c.cfg.Workers - len(c.running)
	wanted := idle + max(ahead-len(c.queued), 0)
	if idle == 0 && wanted <= ahead/2 {
		return 0
	}
	if c.cfg.Limit > 0 {
		wanted = min(wanted, c.cfg.Limit-c.started-len(c.queued))
	}
	return min(wanted, api.MaxMessages)
}

func (c *Consumer) queuedBytes() (bytes int) {
	for _, job := range c.queued {
		bytes += len(job.Body)
	}
	return bytes
}

func (c *Consumer) expectFetch(wanted int) {
	s, cfg := c.session, c.cfg
	wasEmpty := c.isEmpty()
	wait := fetchWait
	if cfg.Idle > 0 && wasEmpty {
		wait = min(wait, max(c.activeAt.Add(cfg.Idle).Sub(s.now), 0))
	} else if cfg.Idle > 0 {
		wait = min(wait, max(cfg.Idle, prefetchTime))
	}
	want := api.Fetch{Topic: cfg.Topic, Group: cfg.Group, Consumer: cfg.Name, Max: &wanted}
	if cfg.Batch != nil && cfg.Batch.Min > 1 && wanted > 1 {
		want.Min = min(cfg.Batch.Min, wanted)
		wait = min(wait, cfg.Batch.Wait)
	}
	want.Wait = api.Duration(wait)
	want.Lease = api.Duration(cfg.Lease)
	c.fetch = c.own(s.openFetch(want, max(s.cfg.Timeout, time.Second)), func(response api.Response) {
		inDoubt := c.fetch.inDoubt
		c.fetch = nil
		idle := cfg.Idle > 0 && wasEmpty && s.now.Sub(c.activeAt) >= cfg.Idle
		err, failed := response.(*api.Error)
		if got, _ := response.(*api.Messages); got != nil && len(got.Messages) > 0 {
			c.enqueue(got, inDoubt)
		} else if idle || failed && !err.Retry {
			c.halt(err)
		}
	})
	c.fetch.firstRetry = func(err *api.Error) { c.errorsDue = append(c.errorsDue, errorNamed(err.Name)) }
}

// Stop is [session.Consumer.Stop].
func (c *Consumer) Stop() {
	s := c.session
	c.graceEndsAt = cmp.Or(c.graceEndsAt, s.now.Add(min(max(c.cfg.Grace, 0), api.MaxDelay)))
	c.halt(nil)
	c.checkGrace()
	s.step(c.real.Stop)
}

func (c *Consumer) halt(err *api.Error) {
	if c.stopping {
		return
	}
	c.stopping = true
	c.haltedBy = err
	if c.fetch != nil {
		c.fetch.cancel()
	}
	c.release(func(job *Job) bool { return job.lease > 0 })
	for _, p := range c.partitions {
		if p.settling != nil {
			p.settling.deadline = min(p.settling.deadline, c.settleDeadline())
		}
	}
}

// settleDeadline returns until when a consumer that is stopping tries to send an outcome.
func (c *Consumer) settleDeadline() monotonic.Instant {
	return max(c.graceEndsAt, c.session.now.Add(windDownTimeout))
}

func (c *Consumer) checkGrace() {
	if c.graceEndsAt == 0 || c.graceOver || c.session.now < c.graceEndsAt && !c.session.closed {
		return
	}
	c.graceOver = true
	for _, job := range c.running {
		job.interruptsDue++
	}
}

func (c *Consumer) close() {
	c.halt(errorNamed(api.Closed))
	c.checkGrace()
	c.dropCalls()
	c.doneIsDue = c.isEmpty()
}

func (c *Consumer) judgeDone(err *api.Error) {
	s := c.session
	if c.done || len(c.running) > 0 {
		s.fail("ends a consumer of %s twice, or while %d of its jobs run", c.cfg.Topic, len(c.running))
	}
	c.done = true
	switch {
	case !c.doneIsDue && (!s.closed || len(c.queued) > 0):
		c.fail("ends with %v while it should go on", err)
	case c.haltedBy != nil && (err == nil || err.Name != c.haltedBy.Name):
		c.fail("ends with %v, and not with %s", err, c.haltedBy.Name)
	case c.haltedBy == nil && len(c.givenUp) > 0 && !slices.ContainsFunc(c.givenUp, func(due *api.Error) bool { return isLike(err, due) }):
		c.fail("ends with %v, and not with: %v", err, c.givenUp[0])
	case c.haltedBy == nil && len(c.givenUp) == 0 && err != nil && !s.closed:
		c.fail("ends with an error for which there is no reason: %v", err)
	}
}

// isLike reports whether an error, which may be nil, has the name of one that is due, and begins with its description.
func isLike(err, due *api.Error) bool {
	return err != nil && err.Name == due.Name && strings.HasPrefix(err.Description, due.Description)
}

// checkCallbacks requires that the present input has made all callbacks that are due, and has reported no other error.
func (c *Consumer) checkCallbacks() {
	if c.doneIsDue && !c.done {
		c.fail("has stopped, has nothing left, and does not end")
	}
	c.checkJobs()
	for _, job := range c.abandonsDue {
		c.fail("still waits for offset %d, long after the group's max-lease", job.Offset)
	}
	c.abandonsDue = nil
	for _, due := range c.errorsDue {
		i := slices.IndexFunc(c.errorsHeard, func(err *api.Error) bool { return isLike(err, due) })
		if i < 0 {
			c.fail("does not report the error %s %q", due.Name, due.Description)
			break
		}
		c.errorsHeard = slices.Delete(c.errorsHeard, i, i+1)
	}
	if len(c.errorsHeard) > 0 {
		c.fail("reports an error for which there is no reason: %v", c.errorsHeard[0])
	}
	c.errorsDue = nil
	c.errorsHeard = nil
}
