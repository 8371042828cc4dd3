package core

import (
	"cmp"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// Bounds on one round.
const (
	repliesPerRound  = 4 // How much one of its reads may return, in full replies.
	messagesPerRound = repliesPerRound * api.MaxMessages
	slotsPerRound    = 1024
	minLookahead     = 64
)

// A dispatcher serves one consumer group's fetches, in rounds.
//
// The queue knows messages only by their offsets, and applying an entry never reads the disk. So in each round the
// leader reads the messages that the queue names as candidates, and proposes a lease assignment. That has the
// metadata of those messages, and a slot for each waiting fetch. Applying it decides which fetch leases which
// message, and the leader answers with the bodies that it has read.
//
// Invariants:
//   - One round runs at a time. Until its assignment is applied, the queue would name the same candidates again.
//   - A round's slots stand for the first fetches, in order. So while it runs, fetches are only added at the end.
type dispatcher struct {
	group    wire.GroupID
	fetches  []*fetch
	round    *round        // Nil between rounds.
	watchers []wire.NodeID // The front ends that were told "empty". They get a Wake when that changes.
	// availability is for surveys. See [leader.surveyedDispatcher].
	availability availability
	// lookahead is how many messages a round reads beyond those that its fetches want.
	// It grows while rounds find mostly messages that are delayed or wait for their key.
	lookahead int

	sweeps []sweepPlan // By priority.

	credit      creditor
	coordinator coordinator

	census     queue.Census
	isCounting bool // A report has begun to bring the census up to date.

	usedAt, loggedUseAt wire.Stamp // When a consumer was last seen, and when that was last proposed. See use.go.
}

// A round is one lease assignment, from the first read until it has been applied.
type round struct {
	id       queue.AssignmentID // Random, so that the outcome of an earlier leader's assignment is not taken for this one's.
	lane     queue.Lane
	next     wire.Offset         // The partition's next offset when it began.
	slots    int                 // How many of the dispatcher's fetches it serves. A sweep has none.
	messages []wire.StoredRecord // What it has read. They are sorted by offset once all candidates are in.
	claim    *allowance.Claim    // The memory for those, or nil if the store has them in memory anyway.
	// lookUntil is the size of messages past which the round looks no further ahead. One more read then still fits the claim.
	lookUntil int
	proposed  bool
}

// dispatcher returns a group's dispatcher, and creates it if there is none.
func (l *leader) dispatcher(group wire.GroupID) *dispatcher {
	d, found := l.dispatchers.Get(group)
	if !found {
		d = &dispatcher{group: group}
		l.dispatchers.Set(group, d)
	}
	return d
}

// dispatchAll starts a round for each group that needs one, and returns when it next has something to do by itself.
func (l *leader) dispatchAll(now wire.Stamp, overdue bool) wire.Stamp {
	for _, group := range l.queue.BacklogsToScan() {
		l.dispatcher(group) // It needs one even if nobody has fetched from it.
	}
	nextSweep := queue.Never
	for _, d := range l.dispatchers.Values() {
		if !l.queue.HasGroup(d.group) {
			l.dropDispatcher(d)
			continue
		}
		if d.round == nil {
			l.dispatch(d, overdue)
		}
		if d.round == nil {
			sweepAt := l.sweep(d, now)
			nextSweep = min(nextSweep, sweepAt)
		}
		awaitsGrant := l.reportCredit(d)
		othersAwaitGrant := l.coordinate(d, now)
		if awaitsGrant || othersAwaitGrant {
			nextSweep = min(nextSweep, now.Add(creditResend))
		}
	}
	return nextSweep
}

// dropDispatcher tells all who wait on a group that it has been deleted.
func (l *leader) dropDispatcher(d *dispatcher) {
	l.dispatchers.Delete(d.group)
	if d.round != nil && d.round.proposed {
		d.endRound()
	}
	l.wakeWatchers(d)
	for _, f := range d.fetches {
		l.broker.answer(f.caller, &wire.Failed{Cause: wire.NoSuchGroup})
	}
	d.fetches = nil
}

func (d *dispatcher) addWatcher(node wire.NodeID) {
	if !slices.Contains(d.watchers, node) {
		d.watchers = append(d.watchers, node)
	}
}

func (l *leader) wakeWatchers(d *dispatcher) {
	for _, node := range d.watchers {
		l.broker.env.Send(node, &peer.Wake{Shard: l.shard, Group: d.group})
	}
	d.watchers = nil
}

// dispatch starts a round for the waiting fetches, or tells them that there is nothing.
// If there are messages and no fetches, it wakes the watchers.
func (l *leader) dispatch(d *dispatcher, overdue bool) {
	if len(d.fetches)+len(d.watchers) == 0 {
		return
	}
	started := l.startSequels(d)
	if started {
		return
	}
	switch available, limit := l.queue.Available(d.group); {
	case !available && len(d.fetches) > 0 && l.lacksCredit(d) && l.mayGetCreditSoon(d):
	case !available && overdue: // The next entry's stamp may end a lease or a delay, so the fetches wait for it.
	case !available:
		unserved := d.fetches
		d.fetches = nil
		for _, f := range unserved {
			l.answerEmpty(d, f, cmp.Or(limit, l.creditObstacle(d)))
		}
	case len(d.fetches) == 0:
		l.wakeWatchers(d)
	default:
		slots := min(len(d.fetches), slotsPerRound)
		lane, isOwed := l.queue.NextLane(d.group)
		if isOwed {
			slots = 1
		}
		replies := min(slots, repliesPerRound)
		if d.lookahead > 0 {
			replies = repliesPerRound
		}
		l.startRound(d, lane, slots, l.queue.Candidates(lane, d.wants(slots)), replies)
	}
}

// wants returns how many messages a round should read for each of the first fetches. The lookahead is added to the first.
func (d *dispatcher) wants(slots int) (wants []int) {
	left := messagesPerRound
	extra := d.lookahead
	for i := 0; i < slots && left > 0; i++ {
		want := min(d.fetches[i].Max+extra, left)
		wants = append(wants, want)
		left -= want
		extra = 0
	}
	return wants
}

func (l *leader) startRound(d *dispatcher, lane queue.Lane, slots int, candidates [][]wire.Run, replies int) {
	if d.round != nil {
		l.panicf("starting a round for group %d while round %d runs", d.group, d.round.id)
	}
	d.round = &round{id: queue.AssignmentID(l.broker.env.Rand.Uint64()), lane: lane, next: l.queue.Next(), slots: slots}
	beforeLastRead := len(candidates)*replies + repliesPerRound
	d.round.lookUntil = beforeLastRead * l.broker.cfg.Limits.ReplyBytes
	if !l.isOnDisk(candidates...) {
		l.readCandidates(d, candidates, replies)
		return
	}
	l.awaitReadMemory(beforeLastRead+repliesPerRound, func(claim *allowance.Claim) {
		l.broker.busy.Add(l)
		d.round.claim = claim
		l.readCandidates(d, candidates, replies)
	})
}

func (d *dispatcher) endRound() {
	d.round.claim.Release()
	d.round = nil
}

// readCandidates reads the parts of the candidates one after another. Each
// gets a budget of its own, so that large messages in one cannot crowd out another.
func (l *leader) readCandidates(d *dispatcher, parts [][]wire.Run, replies int) {
	if len(parts) == 0 {
		slices.SortFunc(d.round.messages, func(a, b wire.StoredRecord) int { return cmp.Compare(a.Offset, b.Offset) })
		l.lookAhead(d, true)
		return
	}
	l.readForRound(d, parts[0], replies, func(int) { l.readCandidates(d, parts[1:], replies) })
}

// lookAhead reads on in the backlog for as long as the assignment could use more, and then proposes it.
// It stops after a read that was cut short, so that large messages or a slow disk do not hold up the fetches.
func (l *leader) lookAhead(d *dispatcher, mayRead bool) {
	if !l.queue.CanFilter(d.group, d.round.messages) {
		l.failRound(d, func(c caller) { l.broker.answer(c, &wire.Retry{}) })
		return
	}
	assignment := l.draftAssignment(d)
	more := l.queue.Lookahead(assignment)
	held := bytesOf(d.round.messages)
	if len(more) == 0 || !mayRead || held > d.round.lookUntil {
		d.round.claim.Shrink(held)
		l.proposeAssignment(d, assignment)
		return
	}
	l.readForRound(d, more, repliesPerRound, func(count int) { l.lookAhead(d, count == (&wire.Leased{Runs: more}).Count()) })
}

// readForRound adds messages to the round, and tells next how many. A damaged segment ends only a
// round that has no messages yet, so that damage further on does not keep back what could be read.
func (l *leader) readForRound(d *dispatcher, runs []wire.Run, replies int, next func(count int)) {
	l.readWithMissing(runs, replies*l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
		l.broker.busy.Add(l)
		if err != nil && len(d.round.messages) == 0 {
			l.failRound(d, func(c caller) { l.answerUnreadable(c, err) })
			return
		}
		if d.round.messages == nil { // Most rounds read once, and need no copy.
			d.round.messages = messages
		} else {
			d.round.messages = append(d.round.messages, messages...)
		}
		next(len(messages))
	})
}

// failRound ends a round that cannot go on, and answers all of the group's fetches.
func (l *leader) failRound(d *dispatcher, answer func(caller)) {
	for _, f := range d.fetches {
		answer(f.caller)
	}
	now, _ := l.now()
	d.fetches = nil
	d.sweepOf(d.round.lane).at = now.Add(sweepInterval)
	d.endRound()
}

// draftAssignment returns the lease assignment for what the round has read so far.
func (l *leader) draftAssignment(d *dispatcher) *queue.LeaseAssignment {
	r := d.round
	assignment := &queue.LeaseAssignment{
		ID:             r.id,
		Lane:           r.lane,
		FilterRevision: l.queue.FilterRevision(d.group),
		Budget:         l.broker.cfg.Limits.ReplyBytes,
		Messages:       l.queue.MessageMetas(d.group, r.messages),
	}
	r.slots = min(r.slots, len(d.fetches)) // The fetches are gone if the group was deleted during the read.
	for _, f := range d.fetches[:r.slots] {
		assignment.Slots = append(assignment.Slots, f.slot())
	}
	return assignment
}

// proposeAssignment adds a lease assignment to the batch, or ends the round if the assignment could do nothing.
func (l *leader) proposeAssignment(d *dispatcher, assignment *queue.LeaseAssignment) {
	now, _ := l.now()
	isSweep := len(assignment.Slots) == 0
	if isSweep {
		d.limitSweep(assignment, now)
	}
	l.turnAwayWithoutRoom(d, assignment)
	allTurnedAway := !isSweep && len(assignment.Slots) == 0
	groupIsGone := !l.queue.HasGroup(d.group) // Its dispatcher has been dropped, so no outcome would end the round.
	if groupIsGone || allTurnedAway || len(assignment.Messages) == 0 && !l.queue.WouldDefer(assignment.Lane) {
		d.endRound()
		return
	}
	d.round.proposed = true
	l.commands = append(l.commands, assignment)
}

// finishRound answers the fetches to which an applied assignment has leased messages.
// The others keep their places for the next round.
func (l *leader) finishRound(outcome queue.Assigned) {
	d, found := l.dispatchers.Get(outcome.Group)
	if !found || d.round == nil || d.round.id != outcome.ID {
		return
	}
	b := l.broker
	r := d.round
	passedOver := outcome.Passed+outcome.Deferred > 0 // Some messages could not go out, and are out of the way of the next round.
	unserved := d.fetches[:0]
	for i, f := range d.fetches {
		nearTimeout := b.env.Now.Sub(f.since) >= b.cfg.Limits.RequestTimeout/2
		switch {
		case i < r.slots && f.gathers() && (outcome.Answers[i] != nil || !passedOver || nearTimeout):
			l.answerGathered(d, f)
		case i < r.slots && outcome.Answers[i] != nil:
			l.answerLeased(f, outcome.Answers[i], r.messages)
		case l.endsGathering(f): // Another try of its request has gathered messages meanwhile.
			l.endGathering(f)
		case passedOver && nearTimeout:
			// The front end would give up before long, and what the fetch leased after that would go to nobody.
			l.answerEmpty(d, f, wire.StillLooking)
		default:
			unserved = append(unserved, f)
		}
	}
	clear(d.fetches[len(unserved):])
	d.fetches = unserved
	if r.slots == 0 && passedOver {
		l.sweepOn(d, r.lane)
	}
	d.endRound()

	readTooLittle := outcome.WantsMore || outcome.Passed == len(r.messages)
	if outcome.Passed > 0 && readTooLittle {
		d.lookahead = min(max(2*d.lookahead, minLookahead), messagesPerRound)
	} else {
		d.lookahead /= 2
	}
}
