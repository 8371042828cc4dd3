package queuetest

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// This file checks that fetches get the messages that the manual promises under "What a fetch gets". It goes by
// those that the leader has read, since a lease assignment can give no others.

// isWithinReach reports whether the limit on unsettled messages lets the queue get to a message.
func (a *assignment) isWithinReach(o offer) bool {
	return o.Offset < a.cursor || a.mayPassMore(a.cmd.Priority)
}

// leftReady returns the offered messages that are still ready for a fetch.
func (a *assignment) leftReady(s *slot) (left []offer) {
	for _, o := range a.offered {
		if a.whyNotReady(o, s) == "" && a.isWithinReach(o) {
			left = append(left, o)
		}
	}
	return left
}

// checkFull requires that a fetch is as full as it can be, and has locked no more keys than it must.
func (a *assignment) checkFull(s *slot, got []taken) {
	left := a.leftReady(s)
	// The fetch may have ended at any message that did not fit, so nothing can be said if there is one.
	doesNotFit := func(o offer) bool {
		return a.at(o.Offset) != nil && (a.goesAlone(o.pending) || s.cost+o.meta.Cost > a.cmd.Budget)
	}
	if len(left) == 0 || s.alone || s.count > 0 && slices.ContainsFunc(a.offered, doesNotFit) {
		return
	}
	if a.whyNoRoom(left[0], s) == "" && !a.mayBePassed(left) {
		a.p.failf("a fetch of group %s gets %d of %d messages, and leaves offset %d, which is %s",
			a.Config.Name, s.count, s.Max, left[0].Offset, a.describe(left[0].Offset))
	}
	if a.Config.Order != queue.ByKey || a.p.version == wire.Version1 || a.Config.AtMostOnce {
		return
	}
	var unfinished []wire.Offset
	for _, t := range got {
		inWindow := func(o offer) bool { return o.key == t.key && o.Offset < t.offset+wire.Offset(a.cmd.Window) }
		if t.wasHead && t.key != nil && slices.ContainsFunc(left, inWindow) {
			unfinished = append(unfinished, t.offset)
		}
	}
	if len(unfinished) > 1 {
		a.p.failf("a fetch of group %s locks the keys of the offsets %v, though it could have got more of each", a.Config.Name, unfinished)
	}
}

// mayBePassed reports whether each of some ready messages may have become ready only after the queue had looked at it.
// That happens when an earlier message of its key is dropped or settled in the same assignment.
func (a *assignment) mayBePassed(left []offer) bool {
	return !slices.ContainsFunc(left, func(o offer) bool { return !a.wasUncovered(o) })
}

func (a *assignment) wasUncovered(o offer) bool {
	isGoneFromKey := func(other offer) bool { return other.key == o.key && a.at(other.Offset) == nil }
	return o.key != nil && slices.ContainsFunc(a.offered, isGoneFromKey)
}

// turns is what a group's earlier assignments mean for whose turn it is: a new message's, or a returned one's.
type turns struct {
	anyReturnedLast bool // The last assignment that delivered anything had a returned message.
	newPassedOver   bool // It had only returned ones, though a new one was ready.
	returnedWaited  bool // It may have met a returned message, which may therefore be owed the next turn.
}

// A contest says which kinds of message were ready when an assignment began.
type contest struct{ anyNew, anyReturned bool }

func (a *assignment) beginContest() (c contest) {
	for _, o := range a.leftReady(&slot{}) {
		if a.wasUncovered(o) {
			continue
		}
		c.anyNew = c.anyNew || !a.hasReturned(o.pending)
		c.anyReturned = c.anyReturned || a.hasReturned(o.pending)
	}
	return c
}

// anyIsBack reports whether some message is back from an attempt, even if it is behind another of its key.
func (g *Group) anyIsBack() bool {
	for m := range g.behindCursors {
		if m.attempt > 0 && !m.hasTimer() {
			return true
		}
	}
	return false
}

// checkOrder requires that new messages go out by offset, returned ones in the order in which they came back, and the two kinds in turns.
func (a *assignment) checkOrder(c contest) {
	if len(a.taken) == 0 || a.p.model.failed {
		return
	}
	if slices.ContainsFunc(a.cmd.Slots, func(s queue.FetchSlot) bool { return s.GatherFor > 0 }) {
		// A gathering takes more of the keys that it has before anything else, so any kind may have the next turn.
		a.turns = turns{anyReturnedLast: true, returnedWaited: true}
		return
	}
	for _, o := range a.leftReady(&slot{}) {
		if !a.wasUncovered(o) && !a.Config.AtMostOnce {
			a.checkNotOvertaken(o)
		}
	}
	gotNew := slices.ContainsFunc(a.taken, func(t taken) bool { return t.wasHead && !t.returned })
	gotReturned := slices.ContainsFunc(a.taken, func(t taken) bool { return t.wasHead && t.returned })
	anyFIFOReceive := slices.ContainsFunc(a.cmd.Slots, a.isFIFOReceive)
	switch {
	case c.anyReturned && !gotReturned && !a.turns.anyReturnedLast && !anyFIFOReceive:
		a.p.failf("group %s delivers only new messages, though it is a returned one's turn", a.Config.Name)
	case c.anyNew && a.taken[0].returned && a.taken[0].byFIFOReceive && !a.turns.returnedWaited && !a.Config.AtMostOnce:
		a.p.failf("a receive from the FIFO group %s begins with a returned message, though it is a new key's turn", a.Config.Name)
	case c.anyNew && !gotNew && a.turns.newPassedOver:
		a.p.failf("group %s delivers only returned messages twice in a row, though new ones are ready", a.Config.Name)
	}
	a.turns = turns{anyReturnedLast: gotReturned, newPassedOver: c.anyNew && !gotNew, returnedWaited: a.anyWasBack}
}

func (g *Group) isFIFOReceive(s queue.FetchSlot) bool {
	return g.Config.Order == queue.ByKey && s.Visibility
}

// checkNotOvertaken requires that no message of its own kind has gone out ahead of one that is left.
func (a *assignment) checkNotOvertaken(left offer) {
	for _, t := range a.taken {
		if !t.wasHead || t.returned != a.hasReturned(left.pending) {
			continue
		}
		// A fetch that looks for more of its key also takes the messages without a key that it passes in the backlog.
		onTheWay := t.key == nil && a.Config.Order == queue.ByKey && (left.key != nil || left.Offset < a.cursorBefore)
		overtook := t.offset > left.Offset && !onTheWay
		if t.returned {
			overtook = t.backAt > left.until
		}
		if overtook {
			a.p.failf("group %s delivers offset %d ahead of offset %d, which is %s", a.Config.Name, t.offset, left.Offset, a.describe(left.Offset))
		}
	}
}
