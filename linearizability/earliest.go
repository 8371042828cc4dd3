package linearizability

import (
	"fmt"
	"slices"
	"time"
)

// This file works out how soon a message can have expired, been settled or been dropped.
// Each answer is a lower bound, which a fact that the history lacks only lowers.

// ttl returns the shorter of a message's own TTL and its topic's, or zero if it has neither.
func (p *location) ttl() time.Duration {
	own := p.publisher().TTL
	topic := p.log.topic.settings.TTL
	if own > 0 && topic > 0 {
		return min(own, topic)
	}
	return max(own, topic)
}

// ttlNote returns what a violation adds to say that a message's TTL is no excuse.
func (p *location) ttlNote() string {
	if p.ttl() <= 0 {
		return ""
	}
	return fmt.Sprintf("; its TTL of %s cannot have ended", p.ttl())
}

// storedByTime returns a time by which the message at a location had been stored.
func (p *location) storedByTime() time.Duration {
	if p.firstSeen == nil {
		return forever
	}
	return p.firstSeen.returnedBy()
}

// agesTo returns the first moment at which a message can have outlived a TTL. Zero is no TTL.
func (x *index) agesTo(at *location, ttl time.Duration) moment {
	switch {
	case at.stored == nil: // Nobody has seen the message, so it may have any TTL.
		return moment{}
	case ttl <= 0:
		return notAtAll
	default:
		return x.reaching(plus(at.publisher().CalledAt, ttl))
	}
}

// leaseEndsFrom returns the first moment at which a delivery's lease can have ended with its message unsettled.
func (x *index) leaseEndsFrom(gm *groupMessage, fetch *Op, lease LeaseID) moment {
	if !x.hasLeases || x.verbLacksLease {
		return fetch.called()
	}
	end := x.leaseEnd(gm, lease)
	return moment{min(end.returnedAt, end.keyReturnedAt, x.reaching(end.earliest).event), fetch.CalledAt}
}

// vanishesFrom returns the first moment at which a message can have been settled with no ack and no
// reject: by a TTL, by the failure of its last attempt, or by its delivery to an at-most-once group.
func (x *index) vanishesFrom(gm *groupMessage) moment {
	g := gm.group
	if !g.known {
		return moment{}
	}
	from := x.agesTo(gm.location, gm.ttl())
	mayBeDead := g.MaxAttempts > 0 && (len(gm.dead) > 0 || !gm.log.topic.drained)
	if !mayBeDead && !g.AtMostOnce {
		return from
	}
	if g.doubtAt != never {
		from = earlier(from, moment{event: g.doubtAt})
	}
	for _, got := range gm.deliveries {
		if g.AtMostOnce {
			from = earlier(from, got.called())
		} else if got.Message.Attempt >= g.MaxAttempts || !x.hasAttempts {
			from = earlier(from, x.leaseEndsFrom(gm, got.Op, got.Message.Lease))
		}
	}
	return from
}

// mayVanishBy reports whether a verb can have found its message settled with no ack and no reject.
// While the lease of the verb's receipt runs, the message neither expires nor runs out of attempts.
func (x *index) mayVanishBy(verb mention) bool {
	gm := verb.groupMessage
	if !x.spend(len(gm.deliveries)) || !precedes(x.vanishesFrom(gm).event, verb.end()) {
		return false
	}
	mayHaveNoLease := !gm.group.known || gm.group.AtMostOnce || verb.fetch == nil
	return mayHaveNoLease || precedes(x.leaseEndsFrom(gm, verb.fetch, verb.Message.Lease).event, verb.end())
}

// settlesFrom returns the first moment at which a group can have been done with a message, in any way.
func (x *index) settlesFrom(gm *groupMessage) moment {
	from := x.vanishesFrom(gm)
	mayBeDead := len(gm.dead) > 0 || !gm.log.topic.drained
	for _, m := range gm.mentions {
		if m.may(Ack) || m.did(Reject) || (m.may(Reject) && mayBeDead) {
			from = earlier(from, m.called())
		}
	}
	if x.spend(len(gm.resets)) {
		for _, reset := range gm.resets {
			if x.effectOn(gm.location, reset)&passesOver != 0 {
				from = earlier(from, reset.called())
			}
		}
	}
	return from
}

// findEarliestDrops sets dropsFrom in each location of a partition. A message goes
// with all those in front of it, or else by itself, once it is settled and its own retention has ended.
func (x *index) findEarliestDrops(l *log) {
	t := l.topic
	if !t.drops() {
		return
	}
	resets := make([][]*Op, len(t.listed))
	for i, g := range t.listed {
		resets[i] = x.resetsOf(l, g)
	}
	var unsettled moment                 // No message is settled before it.
	if t.drained && len(t.listed) == 0 { // In a topic without groups every message is unsettled.
		unsettled = notAtAll
	}
	var dropsFrom Event
	for _, at := range l.sorted {
		if !x.spend(20*len(t.listed) + len(t.purges)) {
			return
		}
		settled := later(unsettled, at.publisher().called())
		for i, g := range t.listed {
			settled = later(settled, x.settlesFrom(x.viewOf(at, g, resets[i])))
		}
		alone := x.retainedUntil(t, settled)
		from := min(x.agesTo(at, t.settings.TTL).event, alone)
		if i := slices.IndexFunc(t.purges, func(purge *Op) bool { return purge.end() >= at.publisher().Call }); i >= 0 {
			from = min(from, t.purges[i].Call)
		}
		dropsFrom = max(dropsFrom, from)
		at.dropsFrom = min(dropsFrom, alone)
	}
}

// retainedUntil returns the first event at which a topic can drop a message that every group may have settled at some moment.
func (x *index) retainedUntil(t *topic, settled moment) Event {
	switch s := &t.settings; {
	case s.MaxBytes > 0 || s.FullDisk:
		return settled.event
	case s.Retain != nil:
		return max(settled.event, x.reaching(plus(settled.time, *s.Retain)).event)
	default:
		return never
	}
}
