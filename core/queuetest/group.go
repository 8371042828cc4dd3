package queuetest

import (
	"iter"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A Group is the reference of one consumer group in one partition. Its users must not change its fields.
type Group struct {
	Config    queue.GroupConfig
	CreatedAt Moment
	Availability

	p     *Partition
	start wire.Offset  // Where it began, or where the last seek or purge has put it.
	fence wire.LeaseID // Leases up to this one are from before that.

	states    []*pending // By offset, from start. It is nil for a message that is settled.
	floor     wire.Offset
	unsettled int
	leased    int
	keys      map[string]*[wire.MaxPriority + 1]*key
	timed     []*pending // Those that are leased or in a backoff, and some that no longer are.

	deadLettered, expired uint64

	lanes    [wire.MaxPriority + 1]lane
	deferred int // For how many unsettled messages before the cursor the queue keeps nothing.
	// mixedUntil is where the messages with forgotten priorities end, if the group has begun among them.
	mixedUntil wire.Offset
	passedOver int // What has gone out ahead of a lower priority since one of those had a turn.

	filterRevision wire.Revision
	filteredSince  wire.Stamp
	hasFiltered    bool // It has had a filter since its start.
	gatherings     map[wire.RequestID]*Lease
	throttle
	hasRedriven bool // A redrive has gone through it since its start.
}

// A state is what a group does with a message that it has not settled.
type state uint8

const (
	ready      state = iota // It may go out when it is due, and its key allows that.
	leased                  // A consumer has it.
	inBackoff               // It was nacked, and waits.
	leaseEnded              // It is ready, since its lease has run out.
	exhausted               // Its last visibility timeout has run out, so the next fetch makes it a dead letter.
)

// A pending is a message that a group has not settled.
type pending struct {
	*Message
	lane    wire.Priority
	key     *key // Nil if it waits for no other message.
	state   state
	attempt wire.Attempt
	lease   wire.LeaseID // The lease whose receipt counts, or zero.
	// until is when its lease or its backoff ends. For a returned message that is ready, it is when that came back.
	until wire.Stamp

	inTimed        bool
	suspect        bool // A lease on it has run out.
	visibility     bool // Its newest lease is a visibility timeout.
	reason         string
	firstDelivered wire.Stamp // Zero if the queue need not know.
}

func (m *pending) hasTimer() bool { return m.state == leased || m.state == inBackoff }

// awaitsVerb reports whether the consumer that last got the message has neither nacked nor released it.
func (m *pending) awaitsVerb() bool {
	return m.state == leased || m.state == leaseEnded || m.state == exhausted
}

// A key has the unsettled messages that must go out in order.
type key struct {
	messages []*pending
	leased   int
	lanes    *[wire.MaxPriority + 1]*key // The same key at each priority.
}

// isHead reports whether a message is the first of a key that no consumer has, or has no key.
func (m *pending) isHead() bool { return m.key == nil || m.key.leased == 0 && m.key.messages[0] == m }

func newGroup(p *Partition, config queue.GroupConfig) *Group {
	g := &Group{Config: config, CreatedAt: p.model.moment, p: p}
	g.restartAt(config.Start)
	g.limitsSince = p.Now
	return g
}

func (g *Group) restartAt(offset wire.Offset) {
	p := g.p
	g.start = min(max(offset, p.first), p.Next())
	g.fence = wire.LeaseID(len(p.leases))
	g.floor = g.start
	g.lanes = [len(g.lanes)]lane{}
	g.mixedUntil = 0
	if g.start < p.forgottenUntil && g.Config.Order != queue.ByPartition {
		g.mixedUntil = p.forgottenUntil
	}
	g.passedOver = 0
	g.hasFiltered = len(g.Config.Filter) > 0
	g.gatherings = map[wire.RequestID]*Lease{}
	g.states = nil
	g.unsettled = 0
	g.leased = 0
	g.keys = map[string]*[wire.MaxPriority + 1]*key{}
	g.timed = nil
	g.deferred = 0
	g.hasRedriven = false
	for _, m := range p.messages[g.start-1:] {
		g.add(m)
	}
	g.floor = p.SkipSifted(g.start)
	for i := range g.lanes {
		g.lanes[i].cursor = g.floor
		g.lanes[i].cursorSince = p.Now
	}
}

func (g *Group) add(m *Message) {
	if m.SiftedAt != 0 {
		g.states = append(g.states, nil)
		return
	}
	added := &pending{Message: m, lane: g.laneOf(m)}
	byKey := g.Config.Order == queue.ByKey && len(m.head.Key) > 0
	if byKey || g.Config.Order == queue.ByPartition {
		var name string
		if byKey {
			name = string(m.head.Key)
		}
		if g.keys[name] == nil {
			g.keys[name] = new([wire.MaxPriority + 1]*key)
		}
		lanes := g.keys[name]
		if lanes[added.lane] == nil {
			lanes[added.lane] = &key{lanes: lanes}
		}
		added.key = lanes[added.lane]
		added.key.messages = append(added.key.messages, added)
	}
	g.states = append(g.states, added)
	g.unsettled++
}

// at returns the state of the message at an offset, or nil if the group has nothing to do with it.
func (g *Group) at(offset wire.Offset) *pending {
	if offset < g.start || offset >= g.p.Next() {
		return nil
	}
	return g.states[offset-g.start]
}

// IsLeasedUnder reports whether a lease has a message now.
func (g *Group) IsLeasedUnder(offset wire.Offset, lease wire.LeaseID) bool {
	m := g.at(offset)
	return m != nil && m.state == leased && m.lease == lease
}

// all yields the unsettled messages, by offset.
func (g *Group) all() iter.Seq[*pending] {
	return func(yield func(*pending) bool) {
		for _, m := range g.states[g.floor-g.start:] {
			if m != nil && !yield(m) {
				return
			}
		}
	}
}

func (g *Group) setState(m *pending, to state) {
	change := 0
	if m.state == leased {
		change--
	}
	if to == leased {
		change++
	}
	g.leased += change
	if m.key != nil {
		m.key.leased += change
	}
	m.state = to
	if m.hasTimer() && !m.inTimed {
		m.inTimed = true
		g.timed = append(g.timed, m)
	}
}

// finish settles a message.
func (g *Group) finish(m *pending) {
	g.setState(m, ready)
	g.states[m.Offset-g.start] = nil
	g.unsettled--
	m.lastSettledAt = g.p.Now
	for g.floor < g.p.Next() && g.at(g.floor) == nil {
		g.floor++
	}
	if k := m.key; k != nil && k.messages[0] == m {
		k.messages = k.messages[1:]
	} else if k != nil {
		i := slices.Index(k.messages, m)
		k.messages = slices.Delete(k.messages, i, i+1)
	}
}

// dropBefore settles the messages before an offset as expired, but for those that a consumer has.
func (g *Group) dropBefore(first wire.Offset) {
	for below := g.p.usedLanes(); below > 0; below-- {
		g.dropFromLane(below-1, first)
	}
}

func (g *Group) dropFromLane(priority wire.Priority, first wire.Offset) {
	for m := range g.inLane(priority) {
		switch {
		case m.Offset >= first:
			return
		case g.awaitsDeadLetter(m):
			g.deadLetter(m, leaseEndedReason)
		case m.state != leased:
			g.finish(m)
			g.expired++
		}
	}
}
