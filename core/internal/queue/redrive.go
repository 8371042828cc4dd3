package queue

import (
	"slices"

	"github.com/detq/detq/internal/wire"
)

// Requeue is the command for one step of a redrive, in a partition of the dead-letter topic. It settles messages in
// an unordered group. For each that was neither settled nor leased, it puts an entry into the outbox, which takes the message back,
// unless the message is to be discarded.
type Requeue struct {
	wire.Once
	Group   wire.GroupID
	Returns []Return // Sorted by offset.

	// These are only copied into the result. See [wire.RedriveProgress].
	Next, Until wire.Offset
	Earlier     uint64
}

// Code implements [wire.Coder].
func (m *Requeue) Code(c *wire.Codec) {
	m.Once.Code(c)
	wire.Uint(c, &m.Group)
	wire.Uint(c, &m.Next)
	wire.Uint(c, &m.Until)
	wire.Structs(c, &m.Returns)
	if c.Since(wire.Version2) {
		wire.Uint(c, &m.Earlier)
	}
}

// A Return is a dead letter that a redrive sends back: its offset in the dead-letter topic, and what to store where.
type Return struct {
	Offset wire.Offset
	Entry  wire.OutboxEntry
}

// Code implements [wire.Coder].
func (m *Return) Code(c *wire.Codec) {
	wire.Uint(c, &m.Offset)
	m.Entry.Code(c)
}

// IsDiscard reports whether the dead letter is only settled, and goes nowhere. Its entry then has no target.
// Front ends ask for that only from [wire.Version2] on.
func (m Return) IsDiscard() bool { return m.Entry.To == 0 }

// NeedsOutbox reports whether a full outbox refuses the command at a version. It does not hold up a discard, which adds nothing to it.
func (m *Requeue) NeedsOutbox(version wire.ClusterVersion) bool {
	onlyDiscards := len(m.Returns) > 0 && !slices.ContainsFunc(m.Returns, func(r Return) bool { return !r.IsDiscard() })
	return version < wire.Version2 || !onlyDiscards
}

func (q *Queue) requeue(cmd *Requeue) wire.Result {
	return q.decideOnceInGroup(cmd.TryID(), cmd.Request, cmd.Group, func(g *group) wire.Result {
		if cause := q.outboxRefusal(); cause != 0 && cmd.NeedsOutbox(q.clusterVersion) {
			return &wire.Failed{Cause: cause}
		}
		result := &wire.RedriveProgress{Next: cmd.Next, Until: cmd.Until, Earlier: cmd.Earlier}
		if !g.base().tracksDelays && !q.atVersion1() && g.config.Order == Unordered {
			g.base().stopDeferring() // A deferred message cannot be settled out of order.
		}
		for _, r := range cmd.Returns {
			if g.config.Order != Unordered || r.Offset >= q.next {
				continue
			}
			settled := g.laneOf(r.Offset).settleOutOfOrder(r.Offset)
			if !settled {
				continue
			}
			result.Count++
			if !r.IsDiscard() {
				q.outbox.add(Route{To: r.Entry.To}, OutboxEntry{Record: r.Entry.Record})
			}
		}
		return result
	})
}

// settleOutOfOrder settles a message of an unordered group, unless it is settled or leased, and reports whether it did.
// If the message is in the backlog, the cursor moves past it. The messages on the way are tracked as ready, or as
// waiting if they are delayed.
func (l *lane) settleOutOfOrder(offset wire.Offset) bool {
	q := l.queue
	for run := range q.delayRunsIn(l.cursor, offset) {
		if l.priority == 0 && (run.due > q.now || q.atVersion1()) {
			l.trackBacklogUntil(run.offset, trackedMessage{state: stateReady})
			l.trackBacklogUntil(run.end(), trackedMessage{state: stateWaiting, due: run.due})
		}
	}
	l.trackBacklogUntil(offset, trackedMessage{state: stateReady})
	if offset == l.cursor {
		l.discard(atCursor, offset, trackedMessage{})
		return true
	}
	msg, found := l.isolate(offset)
	if !found || msg.state == stateLeased {
		return false
	}
	l.remove(offset)
	return true
}

// trackBacklogUntil moves the cursor up to an offset, and tracks the messages that it passes in one state.
func (l *lane) trackBacklogUntil(end wire.Offset, run trackedMessage) {
	for l.cursor < end {
		for first, next := range l.own(l.cursor, end) {
			run.extra = uint32(min(next-first, maxRunLength)) - 1
			break
		}
		l.trackRunAtCursor(run)
	}
}

// Unsettled returns up to limit messages, from one offset up to another, that a [Requeue] could settle in a group.
func (q *Queue) Unsettled(id wire.GroupID, from, until wire.Offset, limit int) (runs []wire.Run) {
	g := q.group(id)
	if g == nil {
		return nil
	}
	until = min(until, q.next)
	c := rangeCollector{from: from, until: until, share: limit}
	for _, l := range g.lanes {
		l.collectUnsettled(&c)
	}
	for _, r := range unionOf(c.ranges) {
		runs, limit = appendRanges(runs, q.gaps.outside(r.first, min(r.next, c.until)), limit)
	}
	return runs
}

// collectUnsettled adds the lane's messages that are neither settled nor leased.
func (l *lane) collectUnsettled(c *rangeCollector) {
	start, _, _ := l.covering(c.from)
	c.beginSource()
	l.tracked.Ascend(start, func(offset wire.Offset, msg trackedMessage) bool {
		return msg.state == stateLeased && offset < c.until || c.add(offset, offset+wire.Offset(msg.count()))
	})
	c.beginSource()
	for run := range l.deferredIn(c.from, c.until) {
		if !c.add(run.offset, run.end()) {
			break
		}
	}
	c.beginSource()
	for first, next := range l.own(max(l.cursor, c.from), c.until) {
		if !c.add(first, next) {
			break
		}
	}
}
