package linearizability

import (
	"math"
	"slices"
	"time"
)

// An ending is what the history tells of how one lease on one message ended.
type ending struct {
	returnedAt, sentBackAt Event         // The first call that may have returned it, or one before it of its key.
	mayRefund, refunded    bool          // Its attempt does not count.
	earliest               time.Duration // The message must not go out again before this.
}

func (x *index) ending(j job, lease LeaseID) ending {
	e := ending{returnedAt: never, sentBackAt: never, earliest: math.MaxInt64}
	returned, nacked, lane := false, false, x.lane(j)
	for _, m := range x.returned[grant{j.group, j.log, lease}] {
		switch other := (job{j.group, m.place(m.Message)}); {
		case other == j:
			e.returnedAt, e.earliest = min(e.returnedAt, m.Call), min(e.earliest, m.CalledAt+m.Message.Wait)
			e.mayRefund, e.refunded = e.mayRefund || m.Kind == Release, e.refunded || m.did(Release)
			returned, nacked = returned || m.Message.Verdict == OK, nacked || m.Kind == Nack
		case other.offset < j.offset && lane != "" && x.lane(other) == lane:
			e.sentBackAt, e.earliest, e.mayRefund = min(e.sentBackAt, m.Call), min(e.earliest, m.CalledAt), true
		}
	}
	if e.refunded = e.refunded && !nacked; !returned {
		var deadline time.Duration
		for _, m := range x.jobs[j] {
			if m.Message.Lease == lease && (m.Kind == Fetch || m.did(Extend)) {
				deadline = max(deadline, m.CalledAt+m.Lease)
			}
		}
		e.earliest = min(e.earliest, deadline)
	}
	return e
}

// checkLeased: a delivery goes to one consumer; no lease and no backoff ends early; and
// attempts are counted exactly, up to the limit.
func checkLeased(x *index) *Violation {
	for _, j := range x.jobOrder {
		var a mention
		for _, b := range x.deliveries(j) {
			least, most := a.Message.Attempt+1, a.Message.Attempt+1
			if a.Op != nil {
				end := x.ending(j, a.Message.Lease)
				switch {
				case a.Message.Lease == b.Message.Lease:
					return violation("leased", b.Op, "one delivery of %s went to two fetches", j)
				case b.ReturnedAt < end.earliest-x.ClockSlack:
					return violation("leased", b.Op, "%s was delivered again %s too early", j, end.earliest-b.ReturnedAt)
				case end.refunded:
					least, most = least-1, most-1
				case end.mayRefund:
					least--
				}
			}
			limit := x.group(j.topic, j.group).MaxAttempts
			if got := b.Message.Attempt; got < least || got > most && !x.unseen(j, b.Return) || limit > 0 && got > limit {
				return violation("leased", b.Op, "%s came as attempt %d after attempt %d, of at most %d", j, got, a.Message.Attempt, limit)
			}
			a = b
		}
	}
	return nil
}

// checkKeyOrder: a fetch gets a message only if all earlier ones of its lane are
// settled for good, or come before it in the same fetch.
func checkKeyOrder(x *index) *Violation {
	type laneOf struct {
		group, lane string
		log
	}
	// An earlier is a job, with the last lease that it had and the first call that may have settled it.
	type earlier struct {
		job
		lease     LeaseID
		settledAt Event
	}
	lanes := map[laneOf][]earlier{}
	for _, j := range x.allJobs() {
		key := laneOf{j.group, x.lane(j), j.log}
		if key.lane == "" {
			continue
		}
		e := earlier{job: j, settledAt: x.settledAt(j)}
		for _, got := range x.deliveries(j) {
			e.lease = got.Message.Lease
			for _, before := range slices.Backward(lanes[key]) {
				if slices.ContainsFunc(got.Messages, func(m Message) bool { return m.Offset == before.offset }) {
					break // What is before that one has been checked for it.
				}
				if before.lease > got.Message.Lease || before.settledAt > got.Return {
					return violation("ordered", got.Op, "%s was delivered while offset %d, which is also of %s, was unsettled", j, before.offset, key.lane)
				}
			}
		}
		lanes[key] = append(lanes[key], e)
	}
	return nil
}

// allJobs returns every message of the drained topics in each of their groups, by offset.
func (x *index) allJobs() (jobs []job) {
	for _, t := range x.Drained {
		for _, g := range t.Groups {
			for p := range Partition(t.Partitions) {
				for at := (place{log{t.Name, p}, 1}); at.offset < x.end[at.log]; at.offset++ {
					jobs = append(jobs, job{g.Name, at})
				}
			}
		}
	}
	return jobs
}

// settledAt returns an event before which a job was not settled.
func (x *index) settledAt(j job) Event {
	if x.mayVanish(j) {
		return 0
	}
	at := never
	for _, m := range x.jobs[j] {
		if m.may(Ack) {
			at = min(at, m.Call)
		}
	}
	return at
}

// checkTimely: no message is delivered before its delay has passed, or after its TTL.
func checkTimely(x *index) *Violation {
	for _, j := range x.jobOrder {
		publish := x.publisher(j.place)
		for _, got := range x.deliveries(j) {
			if age := got.ReturnedAt - publish.CalledAt; age < publish.Delay-x.ClockSlack {
				return violation("timely", got.Op, "%s was delivered after at most %s of a delay of %s", j, age, publish.Delay)
			}
			if age := got.CalledAt - publish.ReturnedAt; publish.TTL > 0 && publish.Outcome == Done && age > publish.TTL+x.ClockSlack {
				return violation("timely", got.Op, "%s was delivered after at least %s, with a TTL of %s", j, age, publish.TTL)
			}
		}
	}
	return nil
}
