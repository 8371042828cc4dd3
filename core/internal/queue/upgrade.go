package queue

import (
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Upgrade is the command that makes a queue decide by the rules of a later cluster version, from this command on.
type Upgrade struct {
	To     wire.ClusterVersion
	Limits Limits
	// IgnoresPriority is that of [Settings], for which an entry of version 1 has had no place.
	IgnoresPriority bool
}

// Code implements [wire.Coder].
func (m *Upgrade) Code(c *wire.Codec) {
	wire.Uint(c, &m.To)
	if c.Reading() && (m.To < wire.Version2 || m.To > c.Version()) {
		c.Fail("an entry of version %d upgrades to %d", c.Version(), m.To)
	}
	m.Limits.Code(c)
	wire.Bool(c, &m.IgnoresPriority)
}

// Limits are those of [machine.Limits] that shape a queue's state. At version 1 each replica takes
// them from its own build. From version 2 on they are in the log, so builds need not agree on them.
type Limits struct {
	OutboxBytes int
	PartRuns    int
	Spans       int
	Leased      int
	Unsettled   int
	Producers   int

	// Only version 1 has these, so they are zero in the log.
	DedupIDs, Decisions, Delayed int
}

// LimitsOf returns the limits that a node would give a queue in an [Upgrade].
func LimitsOf(l machine.Limits) Limits {
	return Limits{
		OutboxBytes: l.OutboxBytes, PartRuns: l.PartRuns, Spans: l.Spans, Leased: l.Leased, Unsettled: l.Unsettled, Producers: l.Producers,
	}
}

// Version1LimitsOf returns the limits that a node gives a queue of version 1.
func Version1LimitsOf(l machine.Limits) Limits {
	limits := LimitsOf(l)
	limits.DedupIDs = l.DedupIDs
	limits.Decisions = l.Decisions
	limits.Delayed = l.Delayed
	return limits
}

// Code implements [wire.Coder].
func (l *Limits) Code(c *wire.Codec) {
	if c.Reading() {
		*l = Limits{}
	}
	limits := [...]*int{&l.OutboxBytes, &l.PartRuns, &l.Spans, &l.Leased, &l.Unsettled, &l.Producers}
	for _, limit := range limits {
		wire.Count(c, limit)
		if c.Reading() && *limit == 0 {
			c.Fail("a limit is zero")
		}
	}
	if c.Reading() && l.PartRuns > maxPartRuns {
		c.Fail("a part of the delay table cannot have %d runs", l.PartRuns)
	}
}

// ClusterVersion returns the version by whose rules the queue decides.
func (q *Queue) ClusterVersion() wire.ClusterVersion { return q.clusterVersion }

// upgrade raises the queue's version, and migrates its state. A repeat does nothing: a leader
// that cannot tell whether its first upgrade was committed may propose a second.
func (q *Queue) upgrade(cmd *Upgrade) {
	if cmd.To <= q.clusterVersion {
		return
	}
	from := q.clusterVersion
	q.clusterVersion = cmd.To
	q.limits = cmd.Limits
	q.settings.IgnoresPriority = cmd.IgnoresPriority
	if from == wire.Version1 {
		q.leaveVersion1()
	}
}
