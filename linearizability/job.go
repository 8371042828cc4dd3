package linearizability

import (
	"fmt"
	"iter"
	"slices"
)

// A job is one message as one group sees it.
type job struct {
	*place
	group      *group
	mentions   []mention
	deliveries []mention // The fetches that got it, in the order in which they did.
	dead       *DeadLetter
}

func (j *job) String() string { return fmt.Sprintf("%s in group %s", j.place, j.group.Name) }

// A mention is one message of one fetch or verb.
type mention struct {
	*Op
	Message *Message
	job     *job
}

// did reports whether a verb is known to have taken effect on the message, and may whether it can have.
func (m mention) did(kind Kind) bool { return m.Kind == kind && m.Message.Verdict == OK }
func (m mention) may(kind Kind) bool { return m.did(kind) || m.Kind == kind && m.Outcome == Unknown }

func (j *job) did(kind Kind) bool {
	return slices.ContainsFunc(j.mentions, func(m mention) bool { return m.did(kind) })
}

func (j *job) may(kind Kind) bool {
	return slices.ContainsFunc(j.mentions, func(m mention) bool { return m.may(kind) })
}

// noPublish stands for a publish that is not known.
var noPublish Op

// publisher returns the first publish of the message in a place.
func (p *place) publisher() *Op {
	if p.holds == nil || p.holds.first == nil {
		return &noPublish
	}
	return p.holds.first
}

// lane returns what a job has in common with those that it may have to wait for, or "" if it is free.
func (j *job) lane() string {
	switch {
	case j.group.Order == ByPartition || !j.group.known:
		return "the partition"
	case j.group.Order == ByKey:
		return j.publisher().Key
	default:
		return ""
	}
}

// unseen reports whether a fetch may have had a job by an event without its client's knowing.
func (j *job) unseen(by Event) bool { return precedes(j.group.doubtAt, by) }

// precedes reports whether something that began at one event may have happened by another.
func precedes(call, by Event) bool { return call != never && call <= by }

// mayVanish reports whether a job can be settled by no verb: as a dead letter, by its TTL, or as it goes out.
func (j *job) mayVanish() bool {
	g := j.group
	mayBeDead := j.dead != nil || !j.log.topic.drained && g.MaxAttempts > 0
	return !g.known || mayBeDead || j.publisher().TTL > 0 || g.AtMostOnce && (len(j.mentions) > 0 || j.unseen(never))
}

// numbered reports whether the history says which lease each mention of a job is about.
func (x *index) numbered(j *job) bool {
	return x.hasLeases && !slices.ContainsFunc(j.mentions, func(m mention) bool { return m.Kind != Fetch && m.Message.Lease == 0 })
}

// drained reports whether a log has been emptied and read whole.
func (l *log) drained() bool {
	return l.topic.drained && l.partition >= 0 && int(l.partition) < l.topic.partitions
}

// everyJob yields the messages of a drained log in a group, mentioned or not, as far as the first gap.
func (x *index) everyJob(l *log, g *group) iter.Seq[*job] {
	return func(yield func(*job) bool) {
		for offset := Offset(1); offset < l.end && l.places[offset] != nil && x.spend(20); offset++ {
			j := x.findJob(l.places[offset], g)
			if j == nil {
				j = &job{place: l.places[offset], group: g}
			}
			if !yield(j) {
				return
			}
		}
	}
}
