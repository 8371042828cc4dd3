package queuetest

import (
	"fmt"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// Never is the deadline of a partition that has nothing to do.
const Never = queue.Never

// sweepInterval is how long a leader may leave an undeliverable message at the head of a backlog while nobody fetches.
const sweepInterval = time.Second

// A Duty is something that a partition must do by itself.
type Duty struct {
	format string
	offset wire.Offset
}

func (d Duty) String() string { return fmt.Sprintf(d.format, d.offset) }

// Deadline returns the first stamp at which the partition must log an entry even if no request comes, and what for.
func (p *Partition) Deadline() (due wire.Stamp, what Duty) {
	due, what = p.retentionDeadline()
	note := func(at wire.Stamp, format string, offset wire.Offset) {
		if at < due {
			due = at
			what = Duty{format, offset}
		}
	}
	for _, g := range p.Groups {
		for _, m := range g.timed {
			if m.state == leased {
				note(m.until, "the end of the lease on offset %d", m.Offset)
			}
			if m.state == inBackoff {
				note(m.until, "the end of the backoff of offset %d", m.Offset)
			}
		}
		for priority := range p.usedLanes() {
			m := g.at(g.lanes[priority].cursor)
			isAtCursor := m != nil && m.lane == priority && !g.awaitsMixed(priority)
			if isAtCursor && g.mayPassMore(priority) && !g.mayBeDeferred(m) && !g.cannotFilter(m.Message) {
				note(g.sweepDeadline(m), "dropping offset %d, which has expired or is for another group,", m.Offset)
			}
		}
	}
	for _, held := range p.pins {
		note(held.until, "the end of a backup's pin on the offsets from %d", p.kept)
	}
	return due, what
}

// sweepDeadline returns when the message at a group's cursor must be dropped though nobody fetches.
func (g *Group) sweepDeadline(m *pending) wire.Stamp {
	switch noticed := max(g.lanes[m.lane].cursorSince, m.Stamp, g.filteredSince).Add(sweepInterval); {
	case g.isForeign(m.Message):
		return noticed
	case m.head.TTL > 0:
		return max(noticed, m.Stamp.Add(m.head.TTL))
	default:
		return queue.Never
	}
}
