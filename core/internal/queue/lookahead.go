package queue

import "github.com/detq/detq/internal/wire"

// The leader learns a message's key only by reading the message. To fill a fetch from one key, or to find a new
// key behind many messages of a returned one, it must read further into the backlog than the fetches ask for.

// These bound a lease assignment's window, in messages and in replies' worth of bytes. A turn takes messages from
// across the window, and the store reads what lies between them too, so a wider window would cost each fetch more.
const (
	windowMessages = 1024
	windowReplies  = 4
)

// locksKeys reports whether a fetch keeps other fetches from each key that it gets, and from no other key.
func (l *lane) locksKeys() bool { return l.config.Order == ByKey && !l.config.AtMostOnce }

// perReply estimates how many messages fit in a reply, from the sizes of those that the leader has read.
func (m *LeaseAssignment) perReply() int {
	cost := 1
	for i := range m.Messages {
		cost += m.Messages[i].Cost
	}
	return max(m.Budget*len(m.Messages)/cost, 1)
}

// Lookahead sets a lease assignment's window, and returns the part of the backlog that the leader should
// read next and add to the assignment. The leader asks again until there is none. The parts start
// small and grow, so little is read in vain.
func (q *Queue) Lookahead(cmd *LeaseAssignment) (more []wire.Run) {
	const minStep, growth = 64, 7
	l := q.lane(cmd.Lane)
	if l == nil || !l.locksKeys() || q.atVersion1() || len(cmd.Slots) == 0 || len(cmd.Messages) == 0 {
		return nil
	}
	perReply := cmd.perReply()
	cmd.Window = min(windowMessages, windowReplies*perReply)

	from := l.skipAbsent(max(l.cursor, cmd.Messages[len(cmd.Messages)-1].Offset+1), q.next)
	step := max(minStep, growth*(from-l.cursor))
	capacityEnd := l.cursor + wire.Offset(max(l.unsettledCapacity(), 0))
	until := min(q.next, capacityEnd, from+step)
	if from < until {
		until = min(until, l.wantedUntil(cmd, perReply))
	}
	for first, next := range l.own(from, until) {
		more = wire.AppendRun(more, wire.Delivery{Offset: first}, int(next-first))
	}
	return more
}

// A keyCount counts the messages of one key among those that the leader has read.
type keyCount struct {
	first wire.Offset
	count int
}

// countByKey counts messages by key. It returns the keys that a fetch may have, split into new and
// returned ones and in order of their first messages, and the number of new messages without a key.
func (l *lane) countByKey(metas []MessageMeta) (fresh, returned []*keyCount, keyless int) {
	byKey := map[KeyHash]*keyCount{}
	for i := range metas {
		meta := &metas[i]
		if meta.Foreign && len(l.config.Filter) > 0 {
			continue
		}
		if meta.Key == noKey {
			if msg, _ := l.tracked.Get(meta.Offset); msg.attempt == 0 {
				keyless++
			}
			continue
		}
		counted := byKey[meta.Key]
		if counted == nil {
			counted = &keyCount{first: meta.Offset}
			byKey[meta.Key] = counted
			kq, found := l.keyQueues.Get(meta.Key)
			switch {
			case found && kq.readyEntry.returned:
				returned = append(returned, counted)
			case !found || kq.readyEntry.offset != 0:
				fresh = append(fresh, counted)
			}
		}
		counted.count++
	}
	return fresh, returned, keyless
}

// wantedUntil returns the offset up to which a lease assignment could use more messages. That is
// the end of the window of the last key that would go to a fetch, and has too few messages to fill it.
func (l *lane) wantedUntil(cmd *LeaseAssignment, perReply int) (until wire.Offset) {
	window := wire.Offset(cmd.Window)
	fresh, returned, keyless := l.countByKey(cmd.Messages)
	if len(fresh) == 0 && keyless == 0 && l.readyReturned.Len() > 0 {
		return l.cursor + window // No new message has been found yet that could take turns with the returned ones.
	}
	for _, keys := range [...][]*keyCount{fresh, returned} { // Either kind may have the turn.
		for _, slot := range cmd.Slots {
			missing := min(slot.Max, perReply) - keyless
			for missing > 0 && len(keys) > 0 {
				if keys[0].count < missing {
					until = max(until, keys[0].first+window)
				}
				missing -= keys[0].count
				keys = keys[1:]
			}
		}
	}
	return until
}
