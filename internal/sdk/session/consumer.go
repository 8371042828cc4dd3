package session

import (
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// fetchWait is how long one fetch waits for messages at the node.
	fetchWait = 20 * time.Second
	// A consumer prefetches what its workers get through in prefetchTime, up to the two bounds.
	prefetchTime     = 100 * time.Millisecond
	maxPrefetch      = 8000
	maxPrefetchBytes = 16 << 20
	// maxBacklog bounds the messages that wait for a worker or for their ack to be answered. At it, fetching stops.
	maxBacklog = 2 * api.MaxMessages
)

// ConsumerConfig describes a [Consumer].
type ConsumerConfig struct {
	Topic   string
	Group   string
	Name    string
	Workers int
	Lease   time.Duration // Zero means the group's.
	Limit   int           // If set, the consumer stops after so many messages.
	Idle    time.Duration // If set, the consumer stops after so long without a message.
	// Grace is how long running jobs go on undisturbed after [Consumer.Stop]. Zero interrupts them at once.
	Grace time.Duration
	// Batch, if set, makes each worker take a batch of messages at a time.
	Batch *BatchConfig

	// Start hands a job to a worker. It must not wait, or call the session.
	Start func(*Job)
	// OnAbandon, if set, hears of a job that no longer counts as running: see [Job.Abandoned].
	// The driver must find another worker in its place. It must not wait, or call the session.
	OnAbandon func(*Job)
	// OnError hears of errors that the consumer carries on after.
	OnError func(*api.Error)
	// Done is called once, when the consumer has stopped and has no message left. The error may be nil.
	Done func(*api.Error)
}

// A Consumer keeps a number of workers busy with a group's messages.
//
// Each fetched message becomes a [Job], which is queued, then runs, and is then settled through its partition's
// [ackBatcher]. A job that cannot run soon is released instead, so that another consumer can have it.
//
// Invariants:
//   - At most one fetch is in flight, and at most Workers jobs or batches run. Abandoned ones do not count.
//   - In an ordered group, the jobs of one key run one at a time or in one batch, in the order in which they were fetched.
type Consumer struct {
	session *Session
	cfg     ConsumerConfig

	fetching    *Call
	fetched     []*fetchResult // Those that may still have queued jobs, oldest first.
	runnable    []*Job         // Oldest first. It may also have jobs that were released since.
	keyQueues   map[orderingKey]*keyQueue
	running     btree.Map[jobNumber, *Job] // Of a batch it has only the first job.
	ackBatchers btree.Map[wire.Partition, *ackBatcher]

	queued      int // Jobs that wait for a worker or for their key.
	queuedBytes int
	unsettled   int // Outcomes that no node has answered yet.
	started     jobNumber

	jobTime      time.Duration // A moving average of how long a job takes.
	atMostOnce   bool          // As of the latest fetch.
	acksToSend   bool          // Some ack batcher may have outcomes, and no request in flight.
	lastActiveAt monotonic.Instant

	stopping    bool
	graceEndsAt monotonic.Instant // Zero until [Consumer.Stop].
	graceOver   bool
	err         *api.Error // For ConsumerConfig.Done.
}

// Consume starts a consumer.
func (s *Session) Consume(cfg ConsumerConfig) *Consumer {
	c := &Consumer{session: s, cfg: cfg, keyQueues: map[orderingKey]*keyQueue{}, lastActiveAt: s.now}
	s.consumers = append(s.consumers, c)
	if s.closed {
		c.halt(closedError())
	}
	return c
}

func (c *Consumer) tick() {
	c.checkGrace()
	c.releaseOverdue(c.session.now)
	c.checkMaxLeases()
	c.extendLeases()
	c.dispatch()
}

func (c *Consumer) needsFlush() bool {
	if c.acksToSend || c.stopping || c.atLimit() {
		return true
	}
	return c.fetching == nil && c.wanted() > 0
}

func (c *Consumer) atLimit() bool { return c.cfg.Limit > 0 && c.started >= jobNumber(c.cfg.Limit) }

func (c *Consumer) isEmpty() bool { return c.queued == 0 && c.running.Len() == 0 && c.unsettled == 0 }

// flush sends outcomes and the next fetch, or ends a consumer that has stopped.
func (c *Consumer) flush() {
	c.acksToSend = false
	for _, batcher := range c.ackBatchers.Values() {
		c.sendOutcomes(batcher)
	}
	if c.atLimit() {
		c.halt(nil)
	}
	if c.fetching != nil {
		return
	}
	if !c.stopping {
		c.fetch()
		return
	}
	s := c.session
	if i := slices.Index(s.consumers, c); i >= 0 && c.isEmpty() {
		s.consumers = slices.Delete(s.consumers, i, i+1)
		c.cfg.Done(c.err)
	}
}

// prefetch returns how many messages should be queued for workers that are still busy.
func (c *Consumer) prefetch() int {
	// An at-most-once message cannot be released, so it is fetched only for a worker that is free.
	if c.jobTime == 0 || c.atMostOnce || c.queuedBytes >= maxPrefetchBytes {
		return 0
	}
	throughput := time.Duration(c.cfg.Workers) * prefetchTime / c.jobTime
	// No more than have been started, so that one quick job does not make the consumer greedy.
	return int(min(uint64(throughput), uint64(c.started), maxPrefetch))
}

// wanted returns how many messages to fetch now.
func (c *Consumer) wanted() int {
	if c.cfg.Batch != nil {
		return c.wantedForBatch()
	}
	idleWorkers := c.cfg.Workers - c.running.Len()
	prefetch := c.prefetch()
	// Queued jobs do not count against idle workers: if a worker is idle, all that is queued waits for its key.
	want := idleWorkers + max(prefetch-c.queued, 0)
	if idleWorkers == 0 && want <= prefetch/2 {
		return 0 // Waiting until half of the prefetch is used gives fewer and larger fetches.
	}
	if c.cfg.Limit > 0 {
		want = min(want, c.cfg.Limit-int(c.started)-c.queued)
	}
	return min(want, api.MaxMessages, maxBacklog-c.queued-c.unsettled)
}

// pollTime returns how long the next fetch may wait, so that it returns in time for the idle timeout.
func (c *Consumer) pollTime() time.Duration {
	switch {
	case c.cfg.Idle <= 0:
		return fetchWait
	case c.isEmpty():
		idleFor := c.session.now.Sub(c.lastActiveAt)
		return min(fetchWait, max(c.cfg.Idle-idleFor, 0))
	default:
		return min(fetchWait, max(c.cfg.Idle, prefetchTime))
	}
}

func (c *Consumer) fetch() {
	s := c.session
	want := c.wanted()
	if want <= 0 {
		return
	}
	request := &api.Fetch{
		Topic:    c.cfg.Topic,
		Group:    c.cfg.Group,
		Max:      &want,
		Wait:     api.Duration(c.pollTime()),
		Lease:    api.Duration(c.cfg.Lease),
		Consumer: c.cfg.Name,
	}
	if c.cfg.Batch != nil {
		c.cfg.Batch.gather(request)
	}
	wasEmpty := c.isEmpty()
	c.fetching = s.Do(request, max(s.cfg.Timeout, time.Second), func(response api.Response) { c.fetchEnded(response, wasEmpty) })
	c.fetching.onFirstRetry = c.cfg.OnError
}

// fetchEnded queues what a fetch has got. Only a fetch that began with the consumer empty can prove it idle:
// before that, more messages may have waited behind those that it had.
func (c *Consumer) fetchEnded(response api.Response, wasEmpty bool) {
	inDoubt := c.fetching.inDoubt
	c.fetching = nil
	idleTooLong := c.cfg.Idle > 0 && wasEmpty && c.session.now.Sub(c.lastActiveAt) >= c.cfg.Idle
	got, err := Expect[*api.Messages](response)
	switch {
	case err != nil:
		if !err.Retry || idleTooLong {
			c.halt(err)
		}
	case len(got.Messages) > 0:
		c.queueFetched(got, inDoubt)
	case idleTooLong:
		c.halt(nil)
	}
}
