package queue

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file chooses the messages of a lease assignment, from version 2 on.
//
// Fetch slots are filled in turns. One turn gives a slot either one message without a key, or as many
// messages of one key as fit. A fetch thus locks no more keys than it must, and other consumers find work.
//
// A message is "new" if no attempt counts against it, and "returned" otherwise. While there are both
// kinds, they take turns: new ones in order of offset, and returned ones in the order in which they came
// back. So messages that always fail can starve neither the new ones nor the other returned ones.

// A turn says whether a group delivers a new or a returned message next. When one kind is delivered while the other
// is waiting, the other is owed the next turn. That is replicated state, so it lasts from one lease assignment to the next.
type turn uint8

// The numbers are part of the format.
const (
	eitherTurn   turn = iota // Neither kind is owed a turn. See [turnTaker.returnedGoFirst].
	newTurn                  // A new message goes next.
	returnedTurn             // A returned message goes next.
)

// A turnTaker is an assigner, with how far it has got through each kind of message.
type turnTaker struct {
	*assigner
	unseen   []MessageMeta  // The rest of the command's messages, among which the next new one is looked for.
	returned []*MessageMeta // The returned messages that are still to have a turn, in the order of their turns.
}

// An eligibility is what [assigner.examine] has found out about a message.
type eligibility uint8

const (
	eligible      eligibility = iota // The message may join the slot that is being filled.
	skipped                          // It has been dropped, parked, made to wait or dead-lettered.
	blocked                          // It cannot be delivered now, and stays as it is.
	blocksBacklog                    // It is blocked, and so is every later new message. The search for one ends here.
)

func (a *assigner) assignInTurns() {
	t := turnTaker{assigner: a, unseen: a.cmd.Messages}
	a.result.Passed += a.lane.releaseDue(a.mayRelease)
	defer a.deferAtCursor() // Otherwise the next fetch would need an entry to find that nothing is ready.
	if !a.hasOpenSlot() {
		t.nextNew() // This still moves the cursor past messages that no fetch could have.
		return
	}
	a.result.Passed += a.lane.deadLetterExhausted()
	t.findReturned()
	for continued := -1; a.hasOpenSlot(); {
		if a.count > 0 && continued != a.slot && a.cmd.Slots[a.slot].GatherFor > 0 {
			continued = a.slot
			a.continueKeys()
			continue
		}
		took := t.takeTurn()
		if !took {
			break
		}
	}
	a.result.WantsMore = len(t.unseen) == 0 && a.hasOpenSlot()
}

// mayRelease reports whether a deferred message that is due should be released. The leader reads as many as the fetches want.
func (a *assigner) mayRelease(offset wire.Offset) bool {
	return a.hasOpenSlot() && a.lane.unsettledCapacity() > 0 && a.cmd.metaOf(offset) != nil
}

// deferAtCursor moves the cursor past the messages that have to wait for a delay, as far as one assignment may.
func (a *assigner) deferAtCursor() {
	a.result.Deferred += a.lane.deferAtCursor(a.lane.queue.maxDeferredRuns() - a.result.Deferred)
}

// findReturned collects the returned messages that are eligible, in the order in which they came back.
// It examines every message behind the cursor and not only those that are ready now, because dropping
// the first message of a key makes the second one ready.
func (t *turnTaker) findReturned() {
	l := t.lane
	if l.readyReturned.Len() == 0 {
		return
	}
	var found []candidate
	metas := t.cmd.Messages
	for i := 0; i < len(metas) && metas[i].Offset < l.cursor; i++ {
		c, status := t.examine(&metas[i])
		if status == eligible && l.hasReturned(c.msg) {
			found = append(found, c)
		}
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return cmp.Compare(a.msg.due, b.msg.due) })
	for _, c := range found {
		t.returned = append(t.returned, c.meta)
	}
}

// takeTurn gives one turn to a new or a returned message, or else closes a slot that has no room
// for the message whose turn it is. It reports false if no message is left.
func (t *turnTaker) takeTurn() bool {
	l := t.lane
	fresh, anyNew := t.nextNew()
	returned, anyReturned := t.nextReturned()
	if !anyNew && !anyReturned {
		return false
	}
	// A last attempt that must go alone keeps its turn for the next slot, while new messages fill this one.
	needsEmptySlot := t.count > 0 && l.goesAlone(returned.msg)
	choseReturned := anyReturned && (!anyNew || t.returnedGoFirst() && !needsEmptySlot)
	chosen := fresh
	if choseReturned {
		chosen = returned
	}
	if !t.fits(chosen) {
		t.closeFullSlot()
		return true
	}
	l.turn = eitherTurn
	if choseReturned {
		t.returned = t.returned[1:]
		if anyNew {
			l.turn = newTurn
		}
	} else {
		t.unseen = t.unseen[1:]
		if l.readyReturned.Len() > 0 {
			l.turn = returnedTurn
		}
	}
	l.queue.Marks.ReachIf(anyNew && anyReturned && !choseReturned, mark.NewBeforeReturned)
	t.fillFrom(chosen)
	return true
}

// returnedGoFirst reports which kind has the turn when there are both. If neither is owed it, the returned
// message goes first, as the older one. A receive from an SQS FIFO queue gets a new key first instead.
func (t *turnTaker) returnedGoFirst() bool {
	l := t.lane
	if l.turn != eitherTurn {
		return l.turn == returnedTurn
	}
	isFIFOReceive := t.cmd.Slots[t.slot].Visibility && l.config.Order == ByKey
	return !isFIFOReceive
}

// nextReturned returns the first returned message that is still eligible, and leaves it at the front of t.returned.
func (t *turnTaker) nextReturned() (candidate, bool) {
	for len(t.returned) > 0 {
		c, status := t.examine(t.returned[0])
		if status == eligible {
			return c, true
		}
		t.returned = t.returned[1:]
	}
	return candidate{}, false
}

// nextNew returns the eligible new message with the lowest offset, and leaves it at the front
// of t.unseen. The messages before it are parked, delayed or dropped where that is possible.
func (t *turnTaker) nextNew() (candidate, bool) {
	for len(t.unseen) > 0 {
		c, status := t.examine(&t.unseen[0])
		if status == blocksBacklog {
			break
		}
		if status == eligible && !t.lane.hasReturned(c.msg) {
			return c, true
		}
		t.unseen = t.unseen[1:]
	}
	return candidate{}, false
}

// fillFrom gives the slot a message, and then as many more of its key as fit.
//
// It looks for those in the backlog too, up to the assignment's window. Of the other messages that it meets
// there, it delivers those that lock no further key, and parks the rest so that other fetches can have them.
func (a *assigner) fillFrom(first candidate) {
	slot := a.slot
	a.deliver(first)
	if a.slot == slot {
		a.fillKey(first.msg.key, first.meta.Offset+wire.Offset(a.cmd.Window))
	}
}

// fillKey gives the slot as many more messages as fit of a key that it has. It looks in the backlog up to an offset.
func (a *assigner) fillKey(key KeyHash, windowEnd wire.Offset) {
	l := a.lane
	slot := a.slot
	for key != noKey && a.slot == slot && a.hasOpenSlot() {
		a.deferAtCursor()
		meta := a.cmd.metaOf(l.nextToLookAt(key, windowEnd))
		if meta == nil {
			return
		}
		c, status := a.examine(meta)
		switch {
		case status == skipped:
			continue
		case status != eligible:
			return
		case !a.fits(c):
			if a.cmd.Slots[slot].GatherFor > 0 { // Otherwise its front end would ask again and again for what cannot join it.
				a.closeFullSlot()
			}
			return
		case c.location == atCursor && c.msg.key != key && l.wouldLock(c.msg.key):
			l.park(c.meta)
			l.queue.Marks.Reach(mark.KeyLeftForOthers)
		default:
			a.deliver(c)
		}
	}
}

// wouldLock reports whether delivering a message with a key would lock a key that no fetch has yet.
func (l *lane) wouldLock(key KeyHash) bool {
	kq, found := l.keyQueues.Get(key)
	return key != noKey && (!found || kq.leased == 0)
}

// nextToLookAt returns the offset of a key's first message that is not leased. If there is none behind
// the cursor, the backlog may have one, so it returns the cursor. It returns zero once that is past the window.
func (l *lane) nextToLookAt(key KeyHash, windowEnd wire.Offset) wire.Offset {
	kq, found := l.keyQueues.Get(key)
	switch {
	case found && kq.leased < len(kq.tracked):
		return kq.tracked[kq.leased]
	case found && kq.parked.count > 0:
		return kq.parked.first
	case l.locksKeys() && l.cursor < windowEnd:
		return l.cursor
	default:
		return 0
	}
}

// metaOf returns the metadata of a message, or nil if the leader has not read that message.
func (m *LeaseAssignment) metaOf(offset wire.Offset) *MessageMeta {
	i, found := slices.BinarySearchFunc(m.Messages, offset, func(meta MessageMeta, target wire.Offset) int {
		return cmp.Compare(meta.Offset, target)
	})
	if !found {
		return nil
	}
	return &m.Messages[i]
}

// examine finds out whether a message could join the slot that is being filled. If the message cannot, and
// can be moved out of the way of later ones, examine does that: it dead-letters, drops, parks or delays it.
func (a *assigner) examine(meta *MessageMeta) (candidate, eligibility) {
	l := a.lane
	now := l.queue.now
	if meta.Offset >= l.cursor {
		a.deferAtCursor()
	}
	c := l.locate(meta)
	switch {
	case c.location == unavailable:
		return c, blocked
	case c.location == atCursor && a.result.Deferred == l.queue.maxDeferredRuns(): // It may be one more to defer.
		return c, blocksBacklog
	case l.awaitsDeadLetter(c.msg) && a.hasOpenSlot():
		l.deadLetter(meta.Offset, c.msg, leaseExpiredReason)
		a.result.Passed++
		return c, skipped
	case meta.Foreign || meta.expired(now):
		a.drop(c)
		return c, skipped
	case c.location == atCursor && (l.unsettledCapacity() <= 0 || l.anyDeferredDue()):
		return c, blocksBacklog
	case meta.Due <= now && !a.hasOpenSlot():
		return c, blocksBacklog
	}
	inOrder := a.isNextOfKey(c)
	switch {
	case !inOrder && c.location != atCursor:
		return c, blocked
	case !inOrder && l.config.Order == ByPartition: // The whole backlog has this key, so parking would uncover nothing.
		return c, blocksBacklog
	case !inOrder:
		a.parkBehindKey(c)
		return c, skipped
	case meta.Due > now:
		a.delay(c)
		return c, skipped
	default:
		return c, eligible
	}
}

// fits reports whether the slot has room for a message. An empty slot always has, or a large message would never be delivered.
func (a *assigner) fits(c candidate) bool {
	if a.count == 0 {
		return true
	}
	budget := cmp.Or(a.cmd.Slots[a.slot].GatherBytes, a.cmd.Budget)
	return !a.lane.goesAlone(c.msg) && a.cost+c.meta.Cost <= budget
}
