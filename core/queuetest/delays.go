package queuetest

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A delay costs memory once for the partition, and not for each group. So a group keeps nothing for a message that waits
// for a delay, whether its own or that of an earlier message of its key: it defers the message. This file says which messages those are.

// delaying is what a partition knows about who waits for whom.
type delaying struct {
	lastOfKey map[string]*Message
	// sharedFrom is the first message whose delay the partition keeps for all groups. It rises at the upgrade
	// from version 1, and when a message with a key is dropped before its delay has ended.
	sharedFrom wire.Offset
}

// noteHolder finds the earlier message of a new message's key that is delayed for longer than it is.
func (p *Partition) noteHolder(m *Message) {
	if len(m.head.Key) == 0 || m.priority > 0 || p.version == wire.Version1 {
		return
	}
	m.holder = p.holderOf(m.head.Key, m.due())
	p.lastOfKey[string(m.head.Key)] = m
}

// holderOf returns the message that would hold up a new one with a key, which is itself due at a time, or nil.
func (p *Partition) holderOf(key []byte, due wire.Stamp) *Message {
	previous := p.lastOfKey[string(key)]
	if previous == nil {
		return nil
	}
	if holder := previous.holderOrSelf(); holder.due() > due && holder.Offset >= p.sharedFrom {
		return holder
	}
	return nil
}

func (m *Message) holderOrSelf() *Message {
	if m.holder != nil {
		return m.holder
	}
	return m
}

// noteDroppedDelays must be called before the first offset moves on.
func (p *Partition) noteDroppedDelays(first wire.Offset) {
	for offset := p.first; offset < first; offset++ {
		if m := p.Message(offset); m.due() > p.Now && len(m.head.Key) > 0 && m.priority == 0 && !m.fromVersion1 {
			p.sharedFrom = max(p.sharedFrom, first)
		}
	}
}

// sharedDelay returns the message for whose delay the group lets a message wait without keeping anything for it, or nil.
// That delay may have ended.
func (g *Group) sharedDelay(m *Message) *Message {
	cause := m
	if g.Config.Order == queue.ByKey {
		cause = m.holderOrSelf()
	}
	tracksDelays := g.Config.Order == queue.ByPartition || g.Config.Passive || g.hasRedriven || g.p.version == wire.Version1
	if tracksDelays || g.hasFiltered || g.mixedUntil != 0 || m.priority > 0 || cause.head.Delay == 0 || cause.Offset < max(g.start, g.p.sharedFrom) {
		return nil
	}
	return cause
}

// waitsShared reports whether the group has to defer a message when it gets there at a time.
func (g *Group) waitsShared(m *Message, now wire.Stamp) bool {
	cause := g.sharedDelay(m)
	return cause != nil && cause.due() > now
}

// mayBeDeferred reports whether the group may know nothing of a message, though its cursor has passed that.
func (g *Group) mayBeDeferred(m *pending) bool {
	return m.attempt == 0 && m.lease == 0 && (g.sharedDelay(m.Message) != nil || m.holder != nil && g.Config.Order == queue.Unordered)
}

// countHeldBy counts the messages that wait for a message's delay.
func (g *Group) countHeldBy(holder *pending) (count uint64) {
	for m := range g.all() {
		if m.holder == holder.Message && g.Config.Order == queue.ByKey && g.waitsShared(m.Message, g.p.Now) {
			count++
		}
	}
	return count
}

// compareDeferred requires that the group keeps nothing for the messages that wait for a shared delay, and has forgotten no others.
func (g *Group) compareDeferred(q *queue.Queue) {
	least := 0
	most := 0
	for m := range g.behindCursors {
		if g.waitsShared(m.Message, g.p.Now) {
			least++
		}
		if g.mayBeDeferred(m) {
			most++
		}
	}
	if got, _ := q.Deferred(g.Config.ID); got < least || got > most {
		g.p.failf("group %s has deferred %d messages, and should have %d to %d", g.Config.Name, got, least, most)
	}
}

// forgetSettledWaits lets the queue forget the ended delays of the messages that every group has settled.
func (p *Partition) forgetSettledWaits() {
	for _, m := range p.messages[p.first-1:] {
		hasIt := func(g *Group) bool { return g.at(m.Offset) != nil }
		if m.due() <= p.Now && len(p.Groups) > 0 && !slices.ContainsFunc(p.Groups, hasIt) {
			m.forgetsWait = true
		}
	}
}
