package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A gathering is the lease of a fetch that waits for more messages. Lease assignments add to it, and no consumer has seen it yet.
// It counts as one consumer, so it may have many messages of one key. It ends in one of two ways:
//
//   - An [EndGathering] makes it an ordinary lease, which counts from then.
//   - Its time runs out, or it is abandoned. Its messages then go back at no cost to their attempts.
//
// Invariant: its messages are exactly those that are leased under its lease, and their due time is until. It has at least one.
type gathering struct {
	request     wire.RequestID
	lease       wire.LeaseID
	until       wire.Stamp
	count, cost int
	isFull      bool // The next message would not fit, or one must go alone.
}

// Code implements [wire.Coder].
func (g *gathering) Code(c *wire.Codec) {
	g.request.Code(c)
	wire.Uint(c, &g.lease)
	wire.Int(c, &g.until)
	wire.Count(c, &g.count)
	wire.Count(c, &g.cost)
	wire.Bool(c, &g.isFull)
}

// gatherings are those of one group, sorted by lease.
type gatherings []gathering

func (gs gatherings) has(lease wire.LeaseID) bool {
	_, found := slices.BinarySearchFunc(gs, lease, func(g gathering, lease wire.LeaseID) int { return cmp.Compare(g.lease, lease) })
	return found
}

// of returns a request's gathering, or nil.
func (gs gatherings) of(request wire.RequestID) *gathering {
	for i := range gs {
		if gs[i].request == request {
			return &gs[i]
		}
	}
	return nil
}

func (gs gatherings) deadline() wire.Stamp {
	deadline := Never
	for i := range gs {
		deadline = min(deadline, gs[i].until)
	}
	return deadline
}

// expireGatherings forgets the gatherings whose messages have gone back.
func (g *group) expireGatherings() {
	g.gatherings = slices.DeleteFunc(g.gatherings, func(gathered gathering) bool {
		hasMessages := func(l *lane) bool {
			_, found := l.holders.Get(gathered.lease)
			return found
		}
		return gathered.until <= g.queue.now && !slices.ContainsFunc(g.lanes, hasMessages)
	})
}

// giveUpGathered takes back a message that no consumer has seen.
func (l *lane) giveUpGathered(offset wire.Offset, msg trackedMessage) {
	l.queue.Marks.Reach(mark.GatheringGivenUp)
	msg.lease = 0
	msg.due = l.queue.now
	l.undoDelivery(offset, msg)
}

// offsetsOf returns the lane's messages in a gathering, in order.
func (l *lane) offsetsOf(gathered *gathering) (offsets []wire.Offset) {
	l.timers.Ascend(timer{due: gathered.until}, func(t timer) bool {
		if msg, _ := l.tracked.Get(t.offset); t.due == gathered.until && msg.state == stateLeased && msg.lease == gathered.lease {
			offsets = append(offsets, t.offset)
		}
		return t.due == gathered.until
	})
	return offsets
}

// keysOf returns the keys that a gathering has in the lane, in the order of their first messages.
func (l *lane) keysOf(gathered *gathering) (keys []KeyHash) {
	if l.config.Order == Unordered {
		return nil
	}
	for _, offset := range l.offsetsOf(gathered) {
		msg, _ := l.tracked.Get(offset)
		if kq, found := l.keyQueues.Get(msg.key); found && kq.tracked[0] == offset {
			keys = append(keys, msg.key)
		}
	}
	return keys
}

// Gathered returns what a fetch has gathered so far.
func (q *Queue) Gathered(id wire.GroupID, request wire.RequestID) wire.Gathered {
	if g := q.group(id); g != nil {
		if gathered := g.gatherings.of(request); gathered != nil {
			return wire.Gathered{Count: gathered.count, Bytes: gathered.cost, IsFull: gathered.isFull}
		}
	}
	return wire.Gathered{}
}

// HasGatherings reports whether any fetch of a group, which must exist, has gathered messages.
func (q *Queue) HasGatherings(id wire.GroupID) bool { return len(q.group(id).gatherings) > 0 }

// Sequels returns up to count messages that only a fetch's gathering could get, since it has their keys. They are sorted, and in one lane.
// It does not look at the group's throttle.
func (q *Queue) Sequels(id wire.GroupID, request wire.RequestID, count int) (Lane, []wire.Run) {
	g := q.group(id)
	gathered := g.gatherings.of(request)
	if gathered == nil || g.config.Paused || g.refusal() != 0 {
		return Lane{}, nil
	}
	for _, l := range g.lanes {
		if runs := l.sequels(gathered, count); len(runs) > 0 {
			return Lane{id, l.priority}, wire.SortRuns(runs)
		}
	}
	return Lane{}, nil
}

func (l *lane) sequels(gathered *gathering, count int) (runs []wire.Run) {
	for _, key := range l.keysOf(gathered) {
		if l.isKeyHeldElsewhere(key) {
			continue
		}
		kq, _ := l.keyQueues.Get(key)
		walk := keyWalk{kq.tracked[kq.leased-1:], kq.parked}
		for offset := l.advanceWalk(&walk); offset != 0 && count > 0; offset = l.advanceWalk(&walk) {
			runs = wire.AppendRun(runs, wire.Delivery{Offset: offset}, 1)
			count--
		}
		isAllLeased := kq.leased == len(kq.tracked) && kq.parked.count == 0
		if l.config.Order == ByPartition && isAllLeased && l.unsettledCapacity() > 0 {
			return l.appendBacklog(runs, count)
		}
	}
	return runs
}

// Allowed reports whether a group's throttle lets the partition deliver a message now.
func (q *Queue) Allowed(id wire.GroupID) bool { return q.group(id).allowance() > 0 }

// EndGathering is the command that hands a gathering to its consumer, or abandons it. Its result is the fetch's [wire.Leased], which is empty if there is nothing.
type EndGathering struct {
	Request wire.RequestID
	Group   wire.GroupID
	Lease   time.Duration // Zero means the group's default.
	Abandon bool
}

// Code implements [wire.Coder].
func (m *EndGathering) Code(c *wire.Codec) {
	m.Request.Code(c)
	wire.Uint(c, &m.Group)
	wire.Int(c, &m.Lease)
	wire.Bool(c, &m.Abandon)
}

func (q *Queue) endGathering(cmd *EndGathering) wire.Result {
	if leased, isRepeat := q.Answer(cmd.Request).(*wire.Leased); isRepeat {
		return leased
	}
	leased := &wire.Leased{}
	g := q.groupToChange(cmd.Group)
	if g == nil || g.gatherings.of(cmd.Request) == nil {
		return leased
	}
	gathered := *g.gatherings.of(cmd.Request)
	g.gatherings = slices.DeleteFunc(g.gatherings, func(other gathering) bool { return other.lease == gathered.lease })
	if !cmd.Abandon {
		leased.Lease = wire.Lease{ID: gathered.lease, For: g.leaseFor(cmd.Lease), Since: q.now}
	}
	for _, l := range g.lanes {
		for _, offset := range l.offsetsOf(&gathered) {
			msg, _ := l.tracked.Get(offset)
			if cmd.Abandon {
				l.giveUpGathered(offset, msg)
				continue
			}
			msg.due = q.now.Add(leased.Lease.For)
			l.track(offset, msg)
			l.holder(gathered.lease).since = q.now
			g.countDelivery(msg.attempt)
			leased.Runs = wire.AppendRun(leased.Runs, wire.Delivery{Offset: offset, Attempt: msg.attempt}, 1)
		}
	}
	if cmd.Abandon {
		return leased
	}
	leased.Runs = wire.SortRuns(leased.Runs)
	return q.rememberResult(&q.answers, cmd.Request, leased)
}

// resumeGathering goes on with the gathering of the slot that has just been opened, if it has one. It reports false if that takes no more.
func (a *assigner) resumeGathering() bool {
	fetch := &a.cmd.Slots[a.slot]
	gathered := a.lane.group.gatherings.of(fetch.Request)
	if gathered == nil {
		return true
	}
	if fetch.GatherFor == 0 || gathered.isFull || gathered.count >= fetch.Max || gathered.until <= a.lane.queue.now {
		return false
	}
	a.lane.queue.Marks.Reach(mark.GatheringResumed)
	a.lease = wire.Lease{ID: gathered.lease, For: time.Duration(gathered.until - a.lane.queue.now)}
	a.count = gathered.count
	a.cost = gathered.cost
	return true
}

// noteGathered brings the gathering of the slot that is being filled up to date, after the slot has got a message.
func (a *assigner) noteGathered() {
	g := a.lane.group
	request := a.cmd.Slots[a.slot].Request
	if a.count == 1 {
		g.gatherings = append(g.gatherings, gathering{request: request, lease: a.lease.ID, until: g.queue.now.Add(a.lease.For)})
	}
	gathered := g.gatherings.of(request)
	gathered.count = a.count
	gathered.cost = a.cost
}

// closeFullSlot moves on from a slot that has no room for the next message.
func (a *assigner) closeFullSlot() {
	if gathered := a.lane.group.gatherings.of(a.cmd.Slots[a.slot].Request); gathered != nil {
		gathered.isFull = true
	}
	a.nextSlot()
}

// continueKeys gives a slot that goes on with a gathering more messages of the keys that it has.
func (a *assigner) continueKeys() {
	slot := a.slot
	for _, key := range a.lane.keysOf(a.lane.group.gatherings.of(a.cmd.Slots[slot].Request)) {
		if a.slot == slot {
			a.fillKey(key, 0)
		}
	}
}
