package queuetest

import (
	"cmp"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A fetch can get only what its leader has read, and the queue says what to read. In a cluster the state changes during
// those reads, and a slow disk cuts them short, so a real fetch proves little about that advice. This file asks the queue
// what it would have read for some fetches now, and requires that this has what the manual promises them.

const (
	// keyWindow is among how many messages the manual has a fetch look for those of a key, unless they are large.
	keyWindow     = 1024
	largeMessage  = 4096
	replyBudget   = 1 << 20
	entriesPerTry = 23 // Asking takes time in proportion to the backlog.
)

// fetchSizes has the groups of fetches that are tried, in turn.
var fetchSizes = [...][]int{{3}, {1}, {10}, {2, 5}, {40}, {4, 1, 20}}

// A trialRead is what a leader would have read.
type trialRead struct {
	*Group
	wants []int
	cmd   queue.LeaseAssignment
}

func (g *Group) checkReads(q *queue.Queue) {
	p := g.p
	if p.entries%entriesPerTry != 0 || g.AvailableSince == 0 || p.hasPriorities || len(g.Config.Filter) > 0 || p.model.failed {
		return
	}
	fresh, returned, certain := g.readyHeads()
	if _, anyDue := q.Deferred(g.Config.ID); !certain || anyDue {
		return
	}
	t := &trialRead{Group: g, wants: fetchSizes[(p.entries/entriesPerTry+int(p.model.moment))%len(fetchSizes)]}
	t.cmd = queue.LeaseAssignment{Lane: g.name(0), Budget: replyBudget}
	for _, want := range t.wants {
		t.cmd.Slots = append(t.cmd.Slots, queue.FetchSlot{Max: want})
	}
	t.read(q, slices.Concat(q.Candidates(g.name(0), t.wants)...))
	t.requireTurns(returned)
	room := t.requireTurns(fresh)
	t.requireBacklog(room)
	if g.Config.Order == queue.ByKey && !g.Config.AtMostOnce && p.version > wire.Version1 {
		t.lookAhead(q)
		t.requireFirstKey(len(returned) > 0)
	}
}

// requireBacklog requires as many messages from the backlog as there is room for, unless the group has many to defer on the way.
func (t *trialRead) requireBacklog(room int) {
	mayDefer := 4 * t.p.limits.PartRuns
	for offset := t.onlyCursor(); room > 0 && mayDefer > 0 && offset < t.reach(); offset = t.p.SkipSifted(offset + 1) {
		if t.waitsShared(t.p.Message(offset), t.p.Now) {
			mayDefer--
			continue
		}
		t.require(offset, "there is room for it")
		room--
	}
}

// onlyCursor returns the cursor of a group in a partition without priorities.
func (g *Group) onlyCursor() wire.Offset { return g.lanes[0].cursor }

// reach returns the first offset that the limit on unsettled messages keeps the cursor from passing, or else the next offset.
func (g *Group) reach() wire.Offset {
	return min(g.p.Next(), g.onlyCursor()+wire.Offset(max(g.p.lowered(g.p.limits.Unsettled)-g.passed(0), 0)))
}

// readyHeads returns the messages before the cursor with which a turn could begin, in the order of their turns.
// It reports false if one of them is delayed, since the queue may or may not have noticed that.
func (g *Group) readyHeads() (fresh, returned []*pending, certain bool) {
	for m := range g.all() {
		switch {
		case m.Offset >= g.onlyCursor() || g.waitsShared(m.Message, g.p.Now):
		case m.due() > g.p.Now:
			return nil, nil, false
		case !m.isHead() || m.hasTimer():
		case g.hasReturned(m):
			returned = append(returned, m)
		default:
			fresh = append(fresh, m)
		}
	}
	slices.SortStableFunc(returned, func(a, b *pending) int { return cmp.Compare(a.until, b.until) })
	return fresh, returned, true
}

func (t *trialRead) read(q *queue.Queue, runs []wire.Run) {
	var records []wire.StoredRecord
	for _, run := range runs {
		for offset := run.Offset; offset < run.Next(); offset++ {
			if t.at(offset) == nil {
				t.p.failf("group %s would have its leader read offset %d, which it has settled or does not have", t.Config.Name, offset)
				return
			}
			m := t.p.Message(offset)
			records = append(records, wire.StoredRecord{Delivery: wire.Delivery{Offset: offset}, Stamp: m.Stamp, Record: m.Record})
		}
	}
	t.cmd.Messages = append(t.cmd.Messages, q.MessageMetas(t.Config.ID, records)...)
	slices.SortFunc(t.cmd.Messages, func(a, b queue.MessageMeta) int { return cmp.Compare(a.Offset, b.Offset) })
}

func (t *trialRead) lookAhead(q *queue.Queue) {
	for more := q.Lookahead(&t.cmd); len(more) > 0 && !t.p.model.failed; more = q.Lookahead(&t.cmd) {
		if more[0].Count <= 0 || t.has(more[0].Offset) {
			t.p.failf("group %s would have its leader read on with %+v, which gets it no further", t.Config.Name, more)
		}
		t.read(q, more)
	}
}

func (t *trialRead) has(offset wire.Offset) bool {
	_, found := slices.BinarySearchFunc(t.cmd.Messages, offset, func(m queue.MessageMeta, o wire.Offset) int { return cmp.Compare(m.Offset, o) })
	return found
}

func (t *trialRead) require(offset wire.Offset, why string) {
	if !t.has(offset) {
		t.p.failf("for fetches of %v messages, group %s would not have its leader read offset %d, though %s; the message is %s",
			t.wants, t.Config.Name, offset, why, t.describe(offset))
	}
}

// requireTurns requires enough messages to fill the fetches from turns of one kind, and returns how many more would fit.
func (t *trialRead) requireTurns(heads []*pending) (room int) {
	for _, want := range t.wants {
		for ; want > 0 && len(heads) > 0; heads = heads[1:] {
			turn := heads[:1]
			if key := heads[0].key; key != nil {
				turn = key.messages
			}
			for i := 0; want > 0 && i < len(turn) && turn[i].Offset < t.onlyCursor() && !t.waits(turn[i]); i++ {
				t.require(turn[i].Offset, "it may be its turn")
				want--
			}
		}
		room += want
	}
	return room
}

// requireFirstKey requires all that the first fetch can take of the first new key, and the messages without a key on the way.
func (t *trialRead) requireFirstKey(anyReturned bool) {
	first := t.firstNewHead()
	isLarge := func(m queue.MessageMeta) bool { return m.Cost > largeMessage }
	if first == nil || first.Offset >= min(t.reach(), t.onlyCursor()+keyWindow) || slices.ContainsFunc(t.cmd.Messages, isLarge) {
		return
	}
	if anyReturned {
		t.require(first.Offset, "it must take turns with the returned messages")
	}
	if first.key == nil || !t.has(first.Offset) {
		return
	}
	room := t.wants[0]
	for m := range t.all() {
		switch ofKey := m.key == first.key; {
		case room == 0 || m.Offset >= min(t.reach(), first.Offset+keyWindow) || ofKey && t.waits(m):
			return
		case t.waits(m) && m.Offset >= t.onlyCursor():
		case ofKey || m.key == nil && m.Offset >= t.onlyCursor():
			t.require(m.Offset, "a fetch takes all that it can of one key")
			room--
		case m.key == nil && m.attempt == 0: // The leader counts on such a message to fill the fetch.
			return
		}
	}
}

// firstNewHead returns the new message that has the next turn, or nil.
func (g *Group) firstNewHead() *pending {
	for m := range g.all() {
		if m.isHead() && !g.waits(m) && m.attempt == 0 {
			return m
		}
	}
	return nil
}

// waits reports whether the queue knows without a read that a message cannot go out now.
func (g *Group) waits(m *pending) bool { return m.hasTimer() || g.waitsShared(m.Message, g.p.Now) }
