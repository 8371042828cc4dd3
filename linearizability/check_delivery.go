package linearizability

import (
	"math"
	"slices"
	"time"
)

// A leaseEnd is what the history tells of how one lease on one message ended.
type leaseEnd struct {
	returnedAt    Event         // The first call of a nack or a release that may have returned the message.
	keyReturnedAt Event         // The first call that may have returned an earlier message of its key, and this one with it.
	mayRefund     bool          // Whether the lease's attempt may have been given back, as a release does.
	refunded      bool          // Whether it certainly was.
	earliest      time.Duration // The message must not be delivered again before this time.
}

// leaseEnd works out how a lease on a message can have ended.
func (x *index) leaseEnd(gm *groupMessage, lease LeaseID) leaseEnd {
	e := leaseEnd{returnedAt: never, keyReturnedAt: never, earliest: math.MaxInt64}
	key := gm.orderKey()
	others := []mention(nil)
	if key != "" {
		others = gm.log.returned[groupLease{gm.group, lease}]
	}
	if !x.spend(2 * (len(gm.mentions) + len(others))) {
		return e
	}
	returned := false
	sentBack := false
	nacked := false
	deadline := time.Duration(0)
	for _, m := range gm.mentions {
		switch {
		case m.Message.Lease != lease:
		case m.Kind == Fetch || m.did(Extend):
			deadline = max(deadline, m.CalledAt+m.Lease)
			sentBack = sentBack || m.sentBackBy != nil
		case m.may(Nack) || m.may(Release):
			e.returnedAt = min(e.returnedAt, m.Call)
			e.earliest = min(e.earliest, m.CalledAt+m.Message.Wait)
			e.mayRefund = e.mayRefund || m.Kind == Release
			e.refunded = e.refunded || m.did(Release)
			returned = returned || m.Message.Verdict == OK
			nacked = nacked || m.Kind == Nack
		}
	}
	for _, m := range others {
		if m.groupMessage.offset < gm.offset && m.groupMessage.orderKey() == key {
			e.keyReturnedAt = min(e.keyReturnedAt, m.Call)
			e.earliest = min(e.earliest, m.CalledAt)
			e.mayRefund = true
		}
	}
	e.refunded = (e.refunded || sentBack) && !nacked
	if !returned {
		e.earliest = min(e.earliest, deadline)
	}
	x.allowForExtensions(&e, gm, lease)
	return e
}

// allowForExtensions adds two more ways in which a lease can end early. An extension may be shorter than the lease
// that it replaces. And once the SQS visibility timeouts of a key's messages differ, the end of
// an earlier message's timeout returns the later ones too, without costing them an attempt.
func (x *index) allowForExtensions(e *leaseEnd, gm *groupMessage, lease LeaseID) {
	extensions := gm.log.extended[groupLease{gm.group, lease}]
	i := slices.IndexFunc(gm.deliveries, func(m mention) bool { return m.Message.Lease == lease })
	if len(extensions) == 0 || i < 0 {
		return
	}
	fetch := gm.deliveries[i]
	followsAnother := fetch.Visibility && x.followsAnother(gm, fetch.Op)
	if followsAnother {
		x.spend(len(extensions))
	} else {
		extensions = gm.mentions
	}
	for _, m := range extensions {
		sameLease := m.may(Extend) && m.Message.Lease == lease
		if !sameLease || m.groupMessage.offset > gm.offset || m.groupMessage.orderKey() != gm.orderKey() {
			continue
		}
		if m.Lease != 0 && m.Lease < fetch.Lease {
			e.earliest = min(e.earliest, m.CalledAt+m.Lease)
		}
		if followsAnother {
			e.keyReturnedAt = min(e.keyReturnedAt, m.Call)
			e.earliest = min(e.earliest, fetch.CalledAt+fetch.Lease)
			e.mayRefund = true
		}
	}
}

// followsAnother reports whether a fetch also got an earlier message with the same order key.
func (x *index) followsAnother(gm *groupMessage, fetch *Op) bool {
	if gm.orderKey() == "" || !x.spend(len(fetch.Messages)) {
		return false
	}
	return slices.ContainsFunc(fetch.Messages, func(m Message) bool {
		if m.Partition != gm.log.partition || m.Offset >= gm.offset {
			return false
		}
		other := groupMessage{location: gm.log.location(m.Offset), group: gm.group}
		return other.orderKey() == gm.orderKey()
	})
}

// checkLeased requires that each delivery goes to one consumer, that no lease and no
// backoff ends early, and that attempts are counted exactly, up to the group's limit.
func checkLeased(x *index) *Violation {
	for _, gm := range x.groupMessages {
		if x.leasesKnown(gm) {
			if v := x.checkLeases(gm); v != nil {
				return v
			}
		}
	}
	return nil
}

// checkLeases compares each delivery of a message with the one before it.
func (x *index) checkLeases(gm *groupMessage) *Violation {
	previous := &Message{}
	for i, delivery := range gm.deliveries {
		// The delivery's attempt must be from least to most.
		least := previous.Attempt + 1
		most := previous.Attempt + 1
		// After a seek the count starts again, and the lease before it holds nothing up.
		mayRestart := i > 0 && x.mayResetWithin(gm.resets, gm.deliveries[i-1].Call, delivery.Return)
		if mayRestart && previous.Lease != delivery.Message.Lease {
			least = 1
			if x.resetBetween(gm.resets, gm.deliveries[i-1].Return, delivery.Call) != nil {
				most = 1
			}
		} else if i > 0 {
			end := x.leaseEnd(gm, previous.Lease)
			returnedAt := delivery.ReturnedAt
			tooEarly := returnedAt != 0 && returnedAt < end.earliest && end.earliest-returnedAt > x.ClockSlack
			switch {
			case previous.Lease == delivery.Message.Lease:
				return violation("leased", delivery.Op, "one delivery of %s went to two fetches", gm)
			case tooEarly:
				return violation("leased", delivery.Op, "%s was delivered again %s too early", gm, end.earliest-returnedAt)
			case end.refunded:
				least--
				most--
			case end.mayRefund:
				least--
			}
		}
		got := delivery.Message.Attempt
		limit := gm.group.MaxAttempts
		skipped := got > most && !gm.unseen(delivery.Return)
		overLimit := limit > 0 && got > limit
		switch {
		case !x.hasAttempts:
		case overLimit:
			return violation("leased", delivery.Op, "%s came as attempt %d, of at most %d", gm, got, limit)
		case skipped && most == previous.Attempt:
			return violation("leased", delivery.Op, "%s came as attempt %d, though it had gone back at no cost to attempt %d", gm, got, most)
		case skipped || got < least:
			return violation("leased", delivery.Op, "%s came as attempt %d after attempt %d", gm, got, previous.Attempt)
		}
		previous = delivery.Message
	}
	return nil
}

// checkTimely requires that no message is delivered before its delay has passed, or after its TTL or its topic's.
// A call's time that is missing counts as zero, which only makes these rules milder.
// For a return's time that would make them stricter, so they are then skipped.
func checkTimely(x *index) *Violation {
	for _, gm := range x.groupMessages {
		publish := gm.publisher()
		ttl := gm.ttl()
		for _, got := range gm.deliveries {
			if age := got.ReturnedAt - publish.CalledAt; got.ReturnedAt != 0 && age < publish.Delay-x.ClockSlack {
				return violation("timely", got.Op, "%s was delivered after at most %s of a delay of %s", gm, age, publish.Delay)
			}
			if age := got.CalledAt - gm.storedByTime(); ttl > 0 && age > ttl && age-ttl > x.ClockSlack {
				return violation("timely", got.Op, "%s was delivered after at least %s, with a TTL of %s", gm, age, ttl)
			}
		}
	}
	return nil
}
