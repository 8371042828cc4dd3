package queue

import (
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// These are the bytes that one item of each kind takes on the heap, with its share of the B-trees that it is in.
// TestMemoryIsWhatTheHeapShows holds them to that.
const (
	queueBytes        = catalog.IdleQueueBytes
	groupBytes        = catalog.IdleGroupBytes
	laneBytes         = 1088
	gatheringBytes    = 96
	shareBytes        = 48
	patternBytes      = 24
	priorityWordBytes = 80
	spanBytes         = 80
	routeBytes        = 32
	trackedBytes      = 112
	timerBytes        = 36
	keyQueueBytes     = 176
	parkedKeyBytes    = 112
	parkedBytes       = 3
	parkedWordBytes   = 36
	holderBytes       = 200
	nackReasonBytes   = 320
	stampEntryBytes   = 36
	producerBytes     = 256
	exceptionBytes    = 40
	outboxEntryBytes  = 128
	version1RunBytes  = 112
	gapBytes          = 36
	delayPartBytes    = 256
)

// Memory returns about how many bytes the queue's state takes. It takes constant time.
func (q *Queue) Memory() int {
	bytes := queueBytes + q.index.bytes + spanBytes*len(q.timeline.spans) + routeBytes*len(q.inbox)
	bytes += producerBytes*q.producers.count() + exceptionBytes*q.producers.exceptions
	bytes += q.outbox.bytes + outboxEntryBytes*q.outbox.count + q.outbox.reasonBytes
	bytes += delayPartBytes*len(q.delays.parts) + version1RunBytes*q.version1Delays.byOffset.Len()
	bytes += gapBytes*q.gaps.byFirst.Len() + stampEntryBytes*q.lateSettles.byWord.Len()
	bytes += priorityWordBytes * q.priorities.words.Len()
	return bytes + q.TableMemory()
}

// TableMemory returns the part of [Queue.Memory] that is in the tables of ids and delays, which have no pointers.
func (q *Queue) TableMemory() int {
	bytes := q.delays.bytes + q.delays.bytes/16 // The heap rounds a large part up to whole pages.
	bytes += indexEntryBytes * q.delays.keyedRuns
	for _, table := range q.dedupTables() {
		records := table.partBytes
		if q.atVersion1() { // Its snapshots have no parts, so those differ from replica to replica.
			records = table.flatBytes
		}
		bytes += records + indexEntryBytes*table.count
	}
	return bytes
}

func (g *group) memory() int {
	bytes := groupBytes + laneBytes*(len(g.lanes)-1) + gatheringBytes*len(g.gatherings) + shareBytes*len(g.shares)
	for _, pattern := range g.config.Filter {
		bytes += patternBytes + len(pattern)
	}
	for _, l := range g.lanes {
		bytes += l.memory()
	}
	return bytes
}

// memory returns what the lane's messages take.
func (l *lane) memory() int {
	bytes := trackedBytes * l.tracked.Len()
	bytes += timerBytes * (l.timers.Len() + l.readyNew.Len() + l.readyReturned.Len())
	bytes += keyQueueBytes*l.keyQueues.Len() + parkedKeyBytes*l.parkedByKey.Len()
	bytes += parkedBytes*l.parkedCount + parkedWordBytes*l.parkedOffsets.words.Len()
	bytes += holderBytes*l.holders.Len() + nackReasonBytes*l.nackReasons.Len() + stampEntryBytes*l.firstDeliveries.Len()
	return bytes
}

// A Shortage says how far a partition holds back, because the node of one of its replicas is short of memory.
type Shortage uint8

// The numbers are part of the format.
const (
	NoShortage Shortage = iota
	// RefusesGrowth refuses the messages that would take memory for long: those with a new id, and those that must wait for a delay.
	RefusesGrowth
	// OnlyDrains also lowers the limits on all other state, so far that consumers can only just go on and free memory.
	OnlyDrains
)

// SetShortage is the command with which a leader passes on that a replica is short of memory, or no longer is.
// Replicas must refuse alike, so none can go by its own memory.
type SetShortage struct{ To Shortage }

// Code implements [wire.Coder].
func (m *SetShortage) Code(c *wire.Codec) {
	m.To.Code(c)
	if c.Reading() && !c.Since(wire.Version2) {
		c.Fail("an entry of version 1 speaks of a shortage of memory")
	}
}

// Code implements [wire.Coder].
func (s *Shortage) Code(c *wire.Codec) {
	wire.Uint(c, s)
	if *s > OnlyDrains {
		c.Fail("there is no shortage %d", *s)
	}
}

// Shortage returns how far the partition holds back.
func (q *Queue) Shortage() Shortage { return q.shortage }

func (q *Queue) setShortage(cmd *SetShortage) {
	if !q.atVersion1() {
		q.shortage = cmd.To
		q.answers.shrink(q.answerBytes())
		q.Marks.ReachIf(cmd.To == OnlyDrains, mark.OnlyDrains)
	}
}

// DrainingLimit returns how many of each kind of item a partition that only drains may have: leased
// and unsettled messages of a group, producers, and entries of the outbox. It may have ten times as many decisions.
func (l *Limits) DrainingLimit() int { return max(l.Leased/1024, 2) }

// limitNow returns a limit as the shortage leaves it.
func (q *Queue) limitNow(limit int) int {
	if q.shortage == OnlyDrains {
		return min(limit, q.limits.DrainingLimit())
	}
	return limit
}

// refusalAt returns why a request is refused if a table already has count items, or zero if it is not.
func (q *Queue) refusalAt(count, limit int, cause wire.Cause) wire.Cause {
	switch {
	case count >= limit:
		return cause
	case count >= q.limitNow(limit):
		return wire.MemoryFull
	default:
		return 0
	}
}

// outboxRefusal returns why the outbox takes no forward or redrive, or zero if it does.
func (q *Queue) outboxRefusal() wire.Cause {
	const decisionsPerItem = 10
	switch most := q.limits.DrainingLimit(); {
	case q.outbox.bytes >= q.limits.OutboxBytes:
		q.Marks.Reach(mark.OutboxFull)
		return wire.OutboxFull
	case q.shortage == OnlyDrains && (q.outbox.count >= most || q.decisions.count >= decisionsPerItem*most):
		return wire.MemoryFull
	default:
		return 0
	}
}
