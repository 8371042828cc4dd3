package core

import (
	"cmp"
	"slices"

	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// surveyPatience is how long a survey waits for the proofs of all its partitions, before it is answered with those that it has.
const surveyPatience = 2 * machine.TickInterval

// A survey is a call that asks about all of a group's partitions here. It looks at them when it
// arrives. Before it calls one empty, it must then prove that no other leader had messages by that time.
type survey struct {
	caller
	since    monotonic.Instant
	answer   wire.Surveyed
	unproven []emptyPartition
	voters   []wire.NodeID        // The other nodes that vote in those.
	round    replica.LoyaltyRound // Zero until they have been asked.
}

// An emptyPartition had nothing for a survey's group.
type emptyPartition struct {
	leader   *leader
	obstacle wire.Cause
	barrier  *barrierOutcome // It is set if the loyalties could not prove the leadership.
}

type barrierOutcome struct{ passed bool }

// surveys are those that wait for proofs, oldest first.
type surveys struct {
	open    []*survey
	changed bool // Something has happened that may let one go on.
}

// Survey takes a call that asks which partitions have messages for a group.
func (b *Broker) Survey(from wire.NodeID, call wire.CallID, op *wire.Survey) {
	c := caller{from, call}
	b.surveys.changed = true
	if i := slices.IndexFunc(b.surveys.open, func(s *survey) bool { return s.caller == c }); i >= 0 {
		b.cfg.Host.AskLoyalties(b.surveys.open[i].voters) // A query or its answer may have been lost.
		return
	}
	if len(b.surveys.open) >= maxSurveys {
		b.answer(c, &wire.Retry{})
		return
	}
	s := &survey{caller: c, since: b.env.Now}
	if op.Certain {
		s.unproven = make([]emptyPartition, 0, op.Partitions.Len())
	}
	latest := b.cfg.Heartbeats.LatestTime()
	for partition := range op.Partitions.All {
		if p := b.partitions[wire.ShardOf(op.Topic, partition)]; p != nil && p.leader != nil {
			p.leader.addTo(s, op, latest)
		}
	}
	if len(s.unproven) == 0 {
		b.answer(c, &s.answer)
		return
	}
	b.surveys.open = append(b.surveys.open, s)
}

// maxSurveys bounds those that wait for proofs. Past it, callers are told to retry.
const maxSurveys = 4096

// addTo adds the partition to a survey. No replica's clock is past latest.
func (l *leader) addTo(s *survey, op *wire.Survey, latest wire.Stamp) {
	digest := l.digest()
	closing := l.topic.Deleted || digest.closed // This is [leader.closing], without a look at the queue.
	if closing || digest.topicRevision < max(op.TopicRevision, 1) {
		return
	}
	d := l.surveyedDispatcher(op.Group)
	if d == nil {
		s.answer.NoSuchGroup = true
		return
	}
	if d.availability.canExpire {
		l.noteUse(d)
	}
	partition := l.shard.Partition()
	for _, request := range op.Requests {
		if l.knowsFetch(d, request) {
			s.answer.Logged = append(s.answer.Logged, wire.LoggedFetch{Request: request, Partition: partition})
		}
	}
	mayBeBehind := op.Certain && l.replica.HasUnapplied() // The fetch that follows waits for those entries.
	mayGetCredit := d.availability.awaitsCredit && l.mayGetCreditSoon(d)
	if d.availability.available || mayGetCredit || mayBeBehind || l.mayBeOverdue(latest) && l.overdue() {
		s.answer.Ready.Add(partition)
		if urgency := d.availability.urgency; urgency > 0 {
			s.answer.Urgent = append(s.answer.Urgent, wire.Urgent{Partition: partition, Priority: urgency})
		}
		return
	}
	d.addWatcher(s.node)
	empty := emptyPartition{leader: l, obstacle: cmp.Or(d.availability.obstacle, l.creditObstacle(d))}
	if !op.Certain {
		s.addEmpty(empty)
		return
	}
	s.unproven = append(s.unproven, empty)
	for _, voter := range l.replica.Voters() {
		if node := voter.Node(); node != l.broker.env.Self && !slices.Contains(s.voters, node) {
			s.voters = append(s.voters, node)
		}
	}
}

func (s *survey) addEmpty(empty emptyPartition) {
	partition := empty.leader.shard.Partition()
	s.answer.Empty.Add(partition)
	if empty.obstacle != 0 {
		s.answer.Obstacles = append(s.answer.Obstacles, wire.Obstacle{Partition: partition, Cause: empty.obstacle})
	}
}

// LoyaltyAnswered tells the broker that the host has got a node's loyalty.
func (b *Broker) LoyaltyAnswered() { b.surveys.changed = true }

// advanceSurveys asks for the loyalties that new surveys need, in one round for them all, and answers the surveys that are done.
func (b *Broker) advanceSurveys() {
	if !b.surveys.changed {
		return
	}
	b.surveys.changed = false
	var unasked []wire.NodeID
	for _, s := range b.surveys.open {
		if s.round == 0 {
			unasked = append(unasked, s.voters...)
		}
	}
	slices.Sort(unasked)
	var round replica.LoyaltyRound
	if len(unasked) > 0 {
		round = b.cfg.Host.AskLoyalties(slices.Compact(unasked))
	}
	b.surveys.open = slices.DeleteFunc(b.surveys.open, func(s *survey) bool {
		if s.round == 0 {
			s.round = round
		}
		return b.advanceSurvey(s)
	})
}

// advanceSurvey takes the proofs that have come, and reports whether the survey has ended.
func (b *Broker) advanceSurvey(s *survey) (ended bool) {
	answers := b.cfg.Host.AnswersTo(s.round, s.voters)
	left := s.unproven[:0]
	for _, empty := range s.unproven {
		l := empty.leader
		if !l.current() {
			continue
		}
		proven, outdated := l.replica.ProvenBy(answers)
		if proven || empty.barrier != nil && empty.barrier.passed {
			b.env.ReachIf(proven && len(answers) > 0, mark.LoyaltyProved)
			s.addEmpty(empty)
			continue
		}
		if outdated && empty.barrier == nil {
			empty.barrier = l.barrierForSurvey()
		}
		left = append(left, empty)
	}
	s.unproven = left
	waited := b.env.Now.Sub(s.since)
	hasNews := len(s.answer.Ready)+len(s.answer.Empty) > 0
	if len(left) > 0 && waited < b.cfg.Limits.RequestTimeout && (waited < surveyPatience || !hasNews) {
		return false
	}
	b.answer(s.caller, &s.answer)
	return true
}

func (l *leader) barrierForSurvey() *barrierOutcome {
	l.broker.env.Reach(mark.LoyaltyOutdated)
	outcome := &barrierOutcome{}
	l.afterBarrier(func() {
		outcome.passed = true
		l.broker.surveys.changed = true
	})
	return outcome
}
