package queuetest

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A fetch with a min gathers its messages under one lease, which no consumer has until the gathering ends.

func (g *Group) isGathering(lease wire.LeaseID) bool {
	l := g.p.Lease(lease)
	return l != nil && g.gatherings[l.Asked.Request] == l
}

// gather checks what a lease assignment has added to a fetch's gathering. got is nil if that is nothing.
func (a *assignment) gather(asked *queue.FetchSlot, got *wire.Leased) {
	p := a.p
	if got == nil {
		return
	}
	lease := a.gatherings[asked.Request]
	if lease == nil {
		lease = &Lease{Group: a.Config.ID, Asked: *asked}
		lease.Lease = wire.Lease{ID: wire.LeaseID(len(p.leases) + 1), For: asked.GatherFor, Since: p.Now}
		p.leases = append(p.leases, lease)
		a.gatherings[asked.Request] = lease
	}
	if got.Lease.ID != lease.ID || a.Config.AtMostOnce {
		p.failf("a fetch of group %s gathers under lease %d, and not under %d, or in a group that delivers at most once", a.Config.Name, got.Lease.ID, lease.ID)
		return
	}
	s := &slot{FetchSlot: asked, lease: lease.ID, count: len(lease.Deliveries)}
	for _, d := range lease.Deliveries {
		s.cost += p.Message(d.Offset).Cost()
	}
	for _, run := range got.Runs {
		for offset := run.Offset; offset < run.Next() && !p.model.failed; offset++ {
			a.deliver(s, lease, wire.Delivery{Offset: offset, Attempt: run.Attempt})
		}
	}
}

func (p *Partition) endGathering(cmd *queue.EndGathering) wire.Result {
	if earlier, isRepeat := p.remembered(cmd.Request).(*wire.Leased); isRepeat {
		return earlier
	}
	g := p.Group(cmd.Group)
	if g == nil || g.gatherings[cmd.Request] == nil {
		return &wire.Leased{}
	}
	lease := g.gatherings[cmd.Request]
	if cmd.Abandon {
		g.giveUp(lease)
		return &wire.Leased{}
	}
	delete(g.gatherings, cmd.Request)
	lease.At = p.model.moment
	lease.Since = p.Now
	lease.For = g.leaseFor(cmd.Lease)
	slices.SortFunc(lease.Deliveries, func(a, b Delivery) int { return cmp.Compare(a.Offset, b.Offset) })
	result := &wire.Leased{Lease: lease.Lease}
	for _, d := range lease.Deliveries {
		g.at(d.Offset).until = p.Now.Add(lease.For)
		result.Runs = wire.AppendRun(result.Runs, d.Delivery, 1)
	}
	if p.model.cfg.Leased != nil {
		p.model.cfg.Leased(p, lease)
	}
	return p.remember(cmd.Request, result)
}

// giveUp puts back the messages of a gathering, as if they had never gone out.
func (g *Group) giveUp(lease *Lease) {
	delete(g.gatherings, lease.Asked.Request)
	for _, d := range lease.Deliveries {
		m := g.at(d.Offset)
		m.lease = 0
		m.attempt--
		m.until = g.p.Now
		g.putBack(m, ready)
	}
	lease.Deliveries = nil
}

// leaseFor returns how long messages are leased to a fetch that has asked for some time, or for zero.
func (g *Group) leaseFor(asked time.Duration) time.Duration {
	lease := cmp.Or(asked, g.Config.Lease)
	return min(lease, cmp.Or(g.Config.MaxLease, lease))
}
