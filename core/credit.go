package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// This file has a partition's side of the credit by which partitions share a group's rate and
// max-leased. coordinator.go has that of partition 0, and the type throttle in package queue explains the whole.

const (
	// creditResend is how often a report or a grant is repeated while its sender waits for something.
	creditResend = 250 * time.Millisecond
	// coordinatorTimeout is how long fetches wait for a coordinator that is silent. It is longer than an election takes.
	coordinatorTimeout = 2 * time.Second
)

// A creditor is what a leader keeps to get credit for one group.
type creditor struct {
	sent   wire.CreditReport // The last report.
	sentAt monotonic.Instant
	taken  wire.CreditGrant // The last grant that this leader has proposed to take.
	demand int              // What the latest fetches have asked for.

	withheld        bool              // The coordinator has said that the partition must wait for its turn.
	unansweredSince monotonic.Instant // When it was first asked without an answer since, or zero.
}

// mayGetCreditSoon reports whether fetches that lack credit should wait for the coordinator's answer.
func (l *leader) mayGetCreditSoon(d *dispatcher) bool {
	return !d.credit.withheld && l.creditObstacle(d) == 0
}

// creditObstacle returns [wire.NoCoordinator] if the coordinator has long been asked in vain, and otherwise zero.
func (l *leader) creditObstacle(d *dispatcher) wire.Cause {
	if since := d.credit.unansweredSince; since != 0 && l.broker.env.Now.Sub(since) >= coordinatorTimeout {
		return wire.NoCoordinator
	}
	return 0
}

// lacksCredit reports whether some fetch could get a message if the partition had credit.
func (l *leader) lacksCredit(d *dispatcher) bool {
	if _, needsCredit := l.queue.CreditReport(d.group); !needsCredit || l.queue.Allowed(d.group) {
		return false
	}
	return l.queue.AwaitsCredit(d.group) || slices.ContainsFunc(d.fetches, l.hasSequels)
}

// reportCredit tells the coordinator what has changed, and asks for credit if consumers wait. It reports whether it will have to ask again.
func (l *leader) reportCredit(d *dispatcher) (waits bool) {
	c := &d.credit
	report, needsCredit := l.queue.CreditReport(d.group)
	if !needsCredit {
		*c = creditor{}
		return false
	}
	if c.taken.Serial > report.Serial { // The entry is on its way.
		return false
	}
	if len(d.fetches) > 0 {
		c.demand = 0
		for _, f := range d.fetches {
			c.demand += f.Max
		}
	}
	now := l.broker.env.Now
	waits = len(d.fetches)+len(d.watchers) > 0 && l.lacksCredit(d)
	if waits {
		// Asking for twice what was used of the last grant spares busy consumers a grant for each fetch.
		report.Want = min(max(c.demand, 2*(c.taken.Count-report.Unused), 1), messagesPerRound)
	} else {
		c.withheld = false
		c.unansweredSince = 0
	}
	report.Partition = l.shard.Partition()
	if report == c.sent && (!waits || now < c.sentAt.Add(creditResend)) {
		return waits
	}
	c.sent = report
	c.sentAt = now
	if waits {
		c.unansweredSince = cmp.Or(c.unansweredSince, now)
	}
	l.tellSibling(coordinatorPartition, &report)
	return waits
}

// takeCreditGrant takes the coordinator's word.
func (l *leader) takeCreditGrant(grant *wire.CreditGrant) {
	report, needsCredit := l.queue.CreditReport(grant.Group)
	if !needsCredit {
		return
	}
	c := &l.dispatcher(grant.Group).credit
	latest := max(report.Serial, c.taken.Serial)
	switch {
	case grant.Serial > latest:
		c.taken = *grant
		c.withheld = false
		c.unansweredSince = 0
		l.commands = append(l.commands, &queue.Credit{Group: grant.Group, Serial: grant.Serial, Count: grant.Count})
	case !grant.Withheld:
		c.sent = wire.CreditReport{} // The next flush reports again.
	case grant.Serial == latest:
		c.withheld = c.sent.Want > 0
		c.unansweredSince = 0
	}
}

// tellSibling sends an op that gets no answer to the leader of another partition of the topic, if one is known.
func (l *leader) tellSibling(to wire.Partition, op wire.Op) {
	shard := wire.ShardOf(l.shard.Topic(), to)
	if node, _ := l.broker.cfg.Heartbeats.Leader(shard); node != 0 {
		l.broker.env.Send(node, &peer.Call{ID: wire.BrokerCall, Shard: shard, TopicRevision: l.queue.TopicRevision(), Op: op})
	}
}
