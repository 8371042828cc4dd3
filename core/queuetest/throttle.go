package queuetest

import (
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// This file has the rules for a group's rate and max-leased.

// creditLife is how long a partition may keep credit.
const creditLife = time.Second

// throttle is what a group has used of its limits in one partition.
type throttle struct {
	paidUntil wire.Stamp // In a topic's only partition, the rate is used up until then.

	serial    wire.GrantSerial
	credit    int
	creditEnd wire.Stamp

	limitsSince   wire.Stamp // When the group was created.
	limitsChanged bool       // It has had other limits, so nothing can be said of the sums over its partitions.
	delivered     int
}

func (g *Group) needsCredit() bool {
	return g.p.Settings.HasSiblings && (g.Config.Interval > 0 || g.Config.MaxLeased > 0)
}

// burst returns how much of its rate the group can save up: a second, or a little more than one delivery's share.
func (g *Group) burst() time.Duration {
	return max(time.Second, g.Config.Interval+100*time.Millisecond)
}

func (g *Group) savedSince() wire.Stamp { return max(g.paidUntil, g.p.Now.Add(-g.burst())) }

// isThrottled reports whether the group's limits let the partition deliver nothing now.
func (g *Group) isThrottled() bool {
	if g.needsCredit() {
		return g.credit == 0
	}
	hasAllLeased := g.Config.MaxLeased > 0 && g.leased >= g.Config.MaxLeased
	return hasAllLeased || g.Config.Interval > 0 && g.savedSince().Add(g.Config.Interval) > g.p.Now
}

// spend counts a delivery, and holds the sums over the topic's partitions against the limits.
func (g *Group) spend() {
	g.delivered++
	if !g.needsCredit() {
		if g.Config.Interval > 0 {
			g.paidUntil = g.savedSince().Add(g.Config.Interval)
		}
		return
	}
	g.credit--

	var leased, delivered int
	var elapsed time.Duration
	for _, p := range g.p.model.all {
		sibling := p.Group(g.Config.ID)
		if sibling == nil {
			continue
		}
		if sibling.limitsChanged {
			return
		}
		leased += sibling.leased
		delivered += sibling.delivered
		if p.Shard.Partition() == 0 {
			elapsed = time.Duration(p.Now - sibling.limitsSince)
		}
	}
	if g.Config.MaxLeased > 0 && leased > g.Config.MaxLeased {
		g.p.failf("group %s has %d messages leased in all partitions, and its max-leased is %d", g.Config.Name, leased, g.Config.MaxLeased)
	}
	if g.Config.Interval > 0 && time.Duration(delivered)*g.Config.Interval > elapsed+g.burst() {
		g.p.failf("group %s has delivered %d messages in all partitions within %s, and its rate is one in %s",
			g.Config.Name, delivered, elapsed, g.Config.Interval)
	}
}

func (p *Partition) takeCredit(cmd *queue.Credit) {
	if g := p.Group(cmd.Group); g != nil && cmd.Serial > g.serial {
		g.serial = cmd.Serial
		g.credit = cmd.Count
		g.creditEnd = p.Now.Add(creditLife)
	}
}

// followCredit lets the queue give up credit sooner than it must, unless it has a message for it.
func (g *Group) followCredit(q *queue.Queue) {
	switch credit := q.Credit(g.Config.ID); {
	case credit == g.credit:
	case credit != 0 || q.AwaitsCredit(g.Config.ID):
		g.p.failf("group %s has %d of its credit left, and should have %d", g.Config.Name, credit, g.credit)
	default:
		g.credit = 0
	}
}
