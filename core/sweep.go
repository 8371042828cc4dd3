package core

import (
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A sweep is a round without fetches. It moves a cursor past the messages that are delayed,
// expired or not for the group, so that they hold back neither retention nor the figures while no consumer is there.

// sweepInterval is how often the head of a backlog that keeps changing is looked at while nobody fetches.
const sweepInterval = time.Second

// A sweepPlan says when one lane next needs a sweep. None can find work before at, as long as the cursor and the filter stay as they are.
type sweepPlan struct {
	at       wire.Stamp
	cursor   wire.Offset
	revision wire.Revision
}

func (d *dispatcher) sweepOf(lane queue.Lane) *sweepPlan {
	for len(d.sweeps) <= int(lane.Priority) {
		d.sweeps = append(d.sweeps, sweepPlan{})
	}
	return &d.sweeps[lane.Priority]
}

// sweep starts a sweep in the first lane that needs one. If none does, it returns when to try again.
func (l *leader) sweep(d *dispatcher, now wire.Stamp) wire.Stamp {
	next := queue.Never
	if len(d.fetches) > 0 {
		return next
	}
	for lane := range l.queue.Lanes(d.group) {
		cursor, needsSweep := l.queue.BacklogNeedsScan(lane)
		if !needsSweep {
			continue
		}
		plan := d.sweepOf(lane)
		if revision := l.queue.FilterRevision(d.group); cursor != plan.cursor || revision != plan.revision {
			*plan = sweepPlan{at: min(plan.at, now.Add(sweepInterval)), cursor: cursor, revision: revision}
		}
		if now >= plan.at {
			l.startRound(d, lane, 0, [][]wire.Run{l.queue.Backlog(lane, min(1+d.lookahead, messagesPerRound))}, repliesPerRound)
			return queue.Never
		}
		next = min(next, plan.at)
	}
	return next
}

// limitSweep cuts a sweep's assignment off at the first message that could be delivered now. The
// cursor stops there until a consumer comes, so the next sweep is due only when that message expires.
func (d *dispatcher) limitSweep(assignment *queue.LeaseAssignment, now wire.Stamp) {
	plan := d.sweepOf(assignment.Lane)
	plan.at = queue.Never
	for i := range assignment.Messages {
		meta := &assignment.Messages[i]
		if meta.Due > now { // With order partition, the cursor cannot pass it while an earlier message is unsettled.
			plan.at = min(plan.at, meta.Due)
		}
		if !meta.Plain(now) {
			continue
		}
		if meta.Expires != 0 {
			plan.at = min(plan.at, meta.Expires)
		}
		assignment.Messages = assignment.Messages[:i]
		return
	}
}

// sweepOn plans the sweep after one that has passed over messages. More of them may follow, so it starts at once. But a group
// with a filter that has caught up with its topic takes a rest, or it would cost an entry for each one that is published.
func (l *leader) sweepOn(d *dispatcher, lane queue.Lane) {
	plan := d.sweepOf(lane)
	plan.at = 0
	if cursor, _ := l.queue.BacklogNeedsScan(lane); l.queue.HasFilter(d.group) && cursor >= d.round.next {
		plan.at = l.queue.Now().Add(sweepInterval / 2)
	}
}
