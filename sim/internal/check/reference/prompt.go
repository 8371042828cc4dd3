package reference

import (
	"time"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file is the "prompt" checker. In a calm cluster a partition ends its leases and backoffs on time, drops what
// has had its time, and ships its outbox, all with no request to cause that.
// checkWokenUp in answers_fetch.go adds that a waiting fetch gets a message as soon as there is one.

// relayBackoff is how long a relay waits after a refusal, or for its dead-letter topic.
const relayBackoff = time.Second

// grace is how long a calm cluster may take for something that is due: a few ticks, and a few entries.
func (k *Checker) grace() time.Duration {
	p := k.cluster.Plan
	return 6*machine.TickInterval + 10*(2*p.Latency+2*p.SyncTime)
}

// calmFor returns for how long nothing has disturbed the cluster, or zero. A leader that
// drops a proposal is overloaded, and those who called it wait until they call again.
func (k *Checker) calmFor() time.Duration {
	return min(k.undisturbedFor(), max(k.cluster.Now()-k.overloadedUntil, 0))
}

// watchDroppedProposals keeps overloadedUntil up to date from now on.
func (k *Checker) watchDroppedProposals() {
	const longestResend = time.Second
	k.cluster.WhenReached(mark.ProposalDropped, func() {
		k.overloadedUntil = k.cluster.Now() + longestResend
		k.watchDroppedProposals()
	})
}

// WatchPromptness looks, from now on and at an interval, whether something has been due for too long.
func (k *Checker) WatchPromptness() {
	const interval = 200 * time.Millisecond
	k.cluster.Clock.After(interval, k.WatchPromptness)
	if !k.applies() {
		return
	}
	k.checkEvictions()
	if k.calmFor() <= k.grace() {
		return
	}
	for _, p := range k.model.Partitions() {
		topic := k.cluster.Catalog.TopicByID(p.Shard.Topic())
		if topic != nil && topic.HasReplicas() {
			k.checkTimers(p)
			k.checkOutbox(p)
		}
	}
}

// overdue returns for how long the cluster has been calm since some time.
func (k *Checker) overdue(since time.Duration) time.Duration {
	return min(k.cluster.Now()-since, k.calmFor())
}

func (k *Checker) checkTimers(p *queuetest.Partition) {
	c := k.cluster
	deadline, what := p.Deadline()
	if deadline == queuetest.Never {
		return
	}
	countsFrom := p.AppliedAt
	// Wrong clocks may have put the log's stamps ahead. A new leader then counts on from the last of them, whenever it begins.
	isAhead := p.Now > c.TrueTimeAt(p.AppliedAt).Add(time.Millisecond)
	if isAhead {
		countsFrom = max(countsFrom, c.LedSince[p.Shard])
	}
	if isAhead || c.Skipped > 0 {
		countsFrom = max(countsFrom, c.Now()-k.calmFor())
	}
	if late := k.overdue(countsFrom + max(time.Duration(deadline-p.Now), 0)); late > k.grace() {
		c.Fail(cluster.Prompt, "in %s, %s has been due for %s of calm, and its leader has logged no entry", c.ShardName(p.Shard), what, late)
	}
}

func (k *Checker) checkOutbox(p *queuetest.Partition) {
	c := k.cluster
	for _, route := range p.Routes() {
		if route.Abandoned && route.To != 0 && !c.Catalog.IsDeleted(route.To.Topic()) {
			c.Fail(cluster.Modelled, "%s has given up messages for %s, which has not been deleted", c.ShardName(p.Shard), c.ShardName(route.To))
		}
		if route.Pending() == 0 || p.OutboxFrozen() {
			continue
		}
		allowed := 2 * k.grace()
		if route.Refused || route.To == 0 || c.Now()-route.ActiveAt > k.calmFor()-relayBackoff {
			allowed += relayBackoff + k.grace()
		}
		if idle := k.overdue(route.ActiveAt); idle > allowed {
			c.Fail(cluster.Prompt, "%s has %d messages in its outbox for %+v, and has not tried to ship them in %s of calm",
				c.ShardName(p.Shard), route.Pending(), route.Route, idle)
		}
	}
}
