package queuetest

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// The reasons of dead letters whose consumers gave none.
const (
	leaseEndedReason = "the lease ended"
	nackReason       = "nacked"
	rejectReason     = "rejected"
)

// A Verdict is what a partition has decided on one receipt. It has either Settle or Forward.
type Verdict struct {
	At      Moment
	Verdict wire.Verdict
	Settle  *wire.Settle
	Forward *wire.Forward
}

// Verdicts returns all that has been decided on a receipt, oldest first.
func (p *Partition) Verdicts(receipt wire.LeaseRef) []*Verdict { return p.verdicts[receipt] }

func (p *Partition) settle(cmd *wire.Settle, effects []queue.Effect) {
	g := p.Group(cmd.Group)
	if earlier := p.remembered(cmd.Request); earlier != nil {
		p.expectAnswer("a repeated "+cmd.Verb.String(), effects, earlier)
		return
	}
	if g == nil {
		p.expectAnswer("a verb for a deleted group", effects, &wire.Failed{Cause: wire.NoSuchGroup})
		return
	}
	got, _ := resultIn(effects).(*wire.Settled)
	if got == nil || len(got.Verdicts) != len(cmd.Leases) {
		p.failf("a request to %s %d receipts is answered with %+v", cmd.Verb, len(cmd.Leases), resultIn(effects))
		return
	}
	for i, receipt := range cmd.Leases {
		before := g.describe(receipt.Offset)
		want := g.settle(cmd, receipt)
		if got.Verdicts[i] != want {
			p.failf("group %s answers %s to the %s of offset %d under lease %d, and should answer %s: the message is %s",
				g.Config.Name, got.Verdicts[i], cmd.Verb, receipt.Offset, receipt.Lease, want, before)
		}
		p.verdicts[receipt] = append(p.verdicts[receipt], &Verdict{At: p.model.moment, Verdict: want, Settle: cmd})
	}
	p.remember(cmd.Request, got)
}

// checkReceipt says whether a receipt is that of its message's newest delivery.
func (g *Group) checkReceipt(receipt wire.LeaseRef) (*pending, wire.Verdict) {
	m := g.at(receipt.Offset)
	issued := g.fence < receipt.Lease && int(receipt.Lease) <= len(g.p.leases) && !g.isGathering(receipt.Lease)
	switch {
	case !issued || receipt.Offset < g.start || receipt.Offset >= g.p.Next():
		return nil, wire.LeaseLost
	case m == nil:
		return nil, wire.AlreadySettled
	case m.lease != receipt.Lease:
		return nil, wire.LeaseLost
	default:
		return m, wire.OK
	}
}

func (g *Group) settle(cmd *wire.Settle, receipt wire.LeaseRef) wire.Verdict {
	m, verdict := g.checkReceipt(receipt)
	switch {
	case verdict == wire.OK && cmd.Strict && (m.state != leased || m.until <= g.p.Now):
		return wire.LeaseLost
	case cmd.Visibility && receipt.Offset < g.start && g.p.version > wire.Version1:
		return wire.AlreadySettled
	case verdict != wire.OK:
		return verdict
	case cmd.Verb == wire.Ack:
		g.finish(m)
	case cmd.Verb == wire.Reject:
		g.deadLetter(m, cmp.Or(cmd.Reason, rejectReason))
	case cmd.Verb == wire.Extend:
		return g.extend(m, cmd.For)
	case !m.awaitsVerb(): // A second nack or release changes nothing.
	case cmd.Verb == wire.Release:
		g.returnLater(m, (*pending).awaitsVerb)
		m.attempt--
		firstDelivered := m.firstDelivered
		if cmd.For > 0 && g.p.version > wire.Version1 {
			g.putBack(m, inBackoff)
			m.until = g.p.Now.Add(cmd.For)
		} else {
			g.putBack(m, ready)
		}
		m.firstDelivered = firstDelivered
		if g.p.version == wire.Version1 { // It may take the released delivery for the first.
			m.firstDelivered = 0
		}
	default:
		g.nack(m, cmd.For, cmd.Reason)
	}
	return wire.OK
}

func (g *Group) extend(m *pending, lease time.Duration) wire.Verdict {
	mayRevive := g.Config.MaxLeased == 0 && g.Config.MaxLease == 0 && !keyHasMovedOn(m) && !g.isHeldElsewhere(m)
	if !m.awaitsVerb() || m.state != leased && !mayRevive {
		return wire.LeaseLost
	}
	if m.visibility && lease == wire.ShortestLease {
		m.until = g.p.Now
		g.endVisibility(m)
		return wire.OK
	}
	if lease <= 0 {
		lease = g.Config.Lease
	}
	if m.state != leased {
		g.p.Lease(m.lease).revived = true
	}
	g.setState(m, leased)
	m.until = g.p.Now.Add(lease)
	if g.Config.MaxLease > 0 {
		m.until = min(m.until, max(g.p.Lease(m.lease).Since.Add(g.Config.MaxLease), g.p.Now))
	}
	return wire.OK
}

func (p *Partition) unblock(cmd *wire.Unblock) wire.Result {
	return p.onceInGroup(cmd.TryID(), decisionKey{request: cmd.Request}, cmd.Group, func(g *Group) wire.Result {
		result := &wire.RedriveProgress{}
		for m := range g.all() {
			hasKey := cmd.Key != "" && (g.Config.Order == queue.ByPartition || g.Config.Order == queue.ByKey && string(m.head.Key) == cmd.Key)
			switch {
			case m.state != inBackoff:
			case cmd.Reject && hasKey:
				g.deadLetter(m, cmp.Or(cmd.Reason, m.reason, rejectReason))
				return &wire.RedriveProgress{Count: 1}
			case !cmd.Reject && (hasKey || cmd.Key == ""):
				g.putBack(m, ready)
				result.Count++
			}
		}
		return result
	})
}

// keyHasMovedOn reports whether reviving a message's lease would break the order of its key.
func keyHasMovedOn(m *pending) bool {
	if m.key == nil {
		return false
	}
	earlier := m.key.messages[:slices.Index(m.key.messages, m)]
	isBack := func(other *pending) bool { return other.state != leased || other.lease != m.lease }
	return m.key.messages[0].lease != m.lease || m.visibility && slices.ContainsFunc(earlier, isBack)
}

func (g *Group) nack(m *pending, delay time.Duration, reason string) {
	g.returnLater(m, (*pending).awaitsVerb)
	if g.isOutOfAttempts(m) {
		g.deadLetter(m, cmp.Or(reason, nackReason))
		return
	}
	m.reason = reason
	if steps := g.Config.Backoff; delay < 0 && len(steps) > 0 {
		delay = steps[min(int(m.attempt), len(steps))-1]
	}
	if delay <= 0 {
		g.putBack(m, ready)
		return
	}
	g.putBack(m, inBackoff)
	m.until = g.p.Now.Add(delay)
}

func (g *Group) isOutOfAttempts(m *pending) bool {
	return g.Config.MaxAttempts > 0 && m.attempt >= g.Config.MaxAttempts
}

func (g *Group) awaitsDeadLetter(m *pending) bool {
	return m.state == exhausted && g.isOutOfAttempts(m)
}

// returnLater takes back some of the later messages of a key that went to the same fetch. That voids their receipts, and costs them no attempt.
func (g *Group) returnLater(returned *pending, matches func(*pending) bool) {
	if returned.key == nil {
		return
	}
	var later []*pending
	for _, m := range returned.key.messages {
		if g.inBacklog(m) {
			break
		}
		if m.Offset > returned.Offset && m.lease == returned.lease && matches(m) {
			later = append(later, m)
		}
	}
	for _, m := range later {
		m.lease = 0
		m.attempt--
		g.putBack(m, ready)
	}
}

// putBack ends a message's lease or backoff. A message that the topic has dropped meanwhile expires instead.
func (g *Group) putBack(m *pending, to state) {
	p := g.p
	if m.Offset < p.first {
		g.finish(m)
		g.expired++
		return
	}
	if lease := p.Lease(m.lease); m.attempt == 1 && lease != nil && (m.state == leased || lease.revived) {
		m.firstDelivered = 0
		if !lease.revived {
			m.firstDelivered = lease.Since
		}
	}
	m.until = min(m.until, p.Now)
	if to == exhausted || p.version == wire.Version1 {
		m.until = 0
	}
	g.setState(m, to)
}

// expire ends the leases and the backoffs that are due, in the order of their ends.
func (g *Group) expire() {
	var due []*pending
	g.timed = slices.DeleteFunc(g.timed, func(m *pending) bool {
		m.inTimed = m.hasTimer()
		if m.inTimed && m.until <= g.p.Now {
			due = append(due, m)
		}
		return !m.inTimed
	})
	slices.SortFunc(due, func(a, b *pending) int { return cmp.Or(cmp.Compare(a.until, b.until), cmp.Compare(a.Offset, b.Offset)) })
	for _, m := range due {
		switch {
		case !m.hasTimer(): // It has gone back with an earlier message of its key.
		case m.state == inBackoff:
			g.putBack(m, ready)
		case g.isGathering(m.lease):
			g.giveUp(g.p.Lease(m.lease))
		case m.visibility:
			g.endVisibility(m)
		case g.isOutOfAttempts(m):
			g.deadLetter(m, leaseEndedReason)
		default:
			m.suspect = true
			g.putBack(m, leaseEnded)
		}
	}
}

func (g *Group) endVisibility(m *pending) {
	g.returnLater(m, func(later *pending) bool { return later.state == leased && later.until > m.until })
	m.suspect = true
	switch {
	case !g.isOutOfAttempts(m):
		g.putBack(m, leaseEnded)
	case m.Offset < g.p.first:
		g.deadLetter(m, leaseEndedReason)
	default:
		g.putBack(m, exhausted)
	}
}

func (g *Group) deadLetter(m *pending, reason string) {
	g.finish(m)
	g.deadLettered++
	route := queue.Route{DLQ: g.Config.DLQ, Group: g.Config.ID, GroupName: g.Config.Name}
	g.p.send(route, queue.OutboxEntry{Delivery: wire.Delivery{Offset: m.Offset, Attempt: m.attempt}, Reason: reason})
}
