package queuetest

import (
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// Figures are what operators must be shown of a group in one partition. Where the manual leaves room, they are ranges.
type Figures struct {
	Unsettled, Leased                  uint64
	DeadLettered, Expired, DeadPending uint64
	LeastWaiting, MostWaiting          uint64
	LeastAge, MostAge                  time.Duration
}

// Add adds another partition's figures.
func (f *Figures) Add(other Figures) {
	f.Unsettled += other.Unsettled
	f.Leased += other.Leased
	f.DeadLettered += other.DeadLettered
	f.Expired += other.Expired
	f.DeadPending += other.DeadPending
	f.LeastWaiting += other.LeastWaiting
	f.MostWaiting += other.MostWaiting
	f.LeastAge = max(f.LeastAge, other.LeastAge)
	f.MostAge = max(f.MostAge, other.MostAge)
}

// Allow reports whether a group may be shown with some counts and an oldest age.
func (f Figures) Allow(got wire.GroupStats, age time.Duration) bool {
	sameCounts := got.Leased == f.Leased && got.DeadLettered == f.DeadLettered && got.Expired == f.Expired && got.DeadPending == f.DeadPending
	sameTotal := got.Ready <= f.Unsettled && got.Ready+got.Leased+got.Waiting == f.Unsettled
	return sameCounts && sameTotal && f.LeastWaiting <= got.Waiting && got.Waiting <= f.MostWaiting && f.LeastAge <= age && age <= f.MostAge
}

// Figures returns what a group may be shown as by a leader whose time is from earliest to latest, with no further entry.
func (g *Group) Figures(earliest, latest wire.Stamp) Figures {
	f := Figures{
		Unsettled: uint64(g.unsettled), Leased: uint64(g.leased),
		DeadLettered: g.deadLettered, Expired: g.expired, DeadPending: uint64(g.p.deadLettersOf(g)),
	}
	for m := range g.all() {
		behindBackoff := g.isKnownToWaitBehind(m, inBackoff) && !g.mayBeDeferred(m)
		// The queue knows the delay of a message with a priority only while it has that at the head of its key.
		isKnownDelayed := m.due() > latest && m.priority == 0
		if m.state == inBackoff || isKnownDelayed || g.waitsShared(m.Message, latest) || behindBackoff {
			f.LeastWaiting++
		}
		waitsForDelay := m.due() > g.p.Now || g.waitsShared(m.Message, g.p.Now)
		if m.state == inBackoff || waitsForDelay || g.isKnownToWaitBehind(m, inBackoff) || g.isKnownToWaitBehind(m, ready) {
			f.MostWaiting++
		}
		f.LeastAge = max(f.LeastAge, time.Duration(earliest-m.due()))
		agesFrom := m.due()
		if m.priority > 0 || m.due() <= latest && (m.forgetsWait || g.p.version == wire.Version1) {
			agesFrom = m.Stamp
		}
		f.MostAge = max(f.MostAge, time.Duration(latest-agesFrom))
	}
	return f
}

// isKnownToWaitBehind reports whether the queue knows a message's key, and the first of that
// key waits for a time: in a backoff, or, with the state ready, for the end of its delay.
func (g *Group) isKnownToWaitBehind(m *pending, headState state) bool {
	if m.key == nil || m.state == leased {
		return false
	}
	head := m.key.messages[0]
	keyIsKnown := !g.inBacklog(m) || g.Config.Order == queue.ByPartition
	return keyIsKnown && head.state == headState && (headState == inBackoff || head.due() > g.p.Now)
}

// Stats returns what operators must be shown of the partition, without ages and without a group.
func (p *Partition) Stats() wire.PartitionStats {
	stats := wire.PartitionStats{First: p.first, Next: p.Next(), Bytes: p.countedBytes(p.first), Abandoned: p.abandoned}
	stats.Missing = uint64(p.Next()-p.first) - p.countPresent(p.first)
	for _, r := range p.routes {
		stats.Outbox += uint64(r.Pending())
	}
	if g := p.slowestGroup(); g != nil {
		stats.PinnedBy = g.Config.ID
	}
	return stats
}

// compareFigures holds all that the queue says of itself against the model. That takes time in proportion to the
// unsettled messages, so the more there are, the fewer entries it follows. A difference lasts, and shows a little later.
func (p *Partition) compareFigures(q *queue.Queue) {
	const sizePerEntry = 32
	want := p.Stats()
	size := int(want.Outbox)
	for _, g := range p.Groups {
		size += g.unsettled
	}
	if p.model.failed || p.entries%(1+size/sizePerEntry) != 0 {
		return
	}
	got := q.Stats(0, p.Now)
	if got.Outbox != want.Outbox && p.OutboxFrozen() {
		p.failf("a backup has frozen its outbox with %d messages, and that now has %d", want.Outbox, got.Outbox)
	}
	compareFigure(p, "first offset", got.First, want.First)
	compareFigure(p, "next offset", got.Next, want.Next)
	compareFigure(p, "count of offsets in gaps", got.Missing, want.Missing)
	compareFigure(p, "size in bytes", got.Bytes, want.Bytes)
	compareFigure(p, "count of messages in the outbox", got.Outbox, want.Outbox)
	compareFigure(p, "count of abandoned messages", got.Abandoned, want.Abandoned)
	compareFigure(p, "pinning group", got.PinnedBy, want.PinnedBy)
	compareFigure(p, "stamp", q.Now(), p.Now)
	p.compareOutbox(q)
	for _, g := range p.Groups {
		g.compareFigures(q)
	}
}

func compareFigure[T comparable](p *Partition, name string, got, want T) {
	if got != want {
		p.failf("its %s is %v, and should be %v", name, got, want)
	}
}

func (g *Group) compareFigures(q *queue.Queue) {
	p := g.p
	got := q.Stats(g.Config.ID, p.Now).Group
	age := got.OldestAge
	if oldest := p.Message(got.Oldest); oldest != nil {
		age = max(age, time.Duration(p.Now-oldest.Stamp))
	}
	if want := g.Figures(p.Now, p.Now); !want.Allow(got, age) {
		got.Holders = nil
		got.Blocked = nil
		p.failf("group %s is described as %+v with the oldest age %s, and should be within %+v", g.Config.Name, got, age, want)
	}
	g.compareCensus(q, got)
	g.compareDeferred(q)
	g.compareHolders(got.Holders)
	g.compareBlocked(got.Blocked)
}

// Holders returns the leases that operators must be shown, as of the last entry. One that was revived has no consumer.
func (g *Group) Holders() (holders []wire.LeaseHolder) {
	type leaseInLane struct {
		lease wire.LeaseID
		lane  wire.Priority
	}
	var ids []leaseInLane
	for m := range g.behindCursors {
		if m.state != leased {
			continue
		}
		if i := slices.Index(ids, leaseInLane{m.lease, m.lane}); i >= 0 {
			holders[i].Count++
		} else if len(ids) < wire.MaxListed {
			ids = append(ids, leaseInLane{m.lease, m.lane})
			holder := wire.LeaseHolder{Delivery: wire.Delivery{Offset: m.Offset, Attempt: m.attempt}, Count: 1, Left: time.Duration(m.until - g.p.Now)}
			if lease := g.p.Lease(m.lease); !lease.revived {
				holder.Consumer = lease.Asked.Consumer
			}
			holders = append(holders, holder)
		}
	}
	return holders
}

func (g *Group) compareHolders(got []wire.LeaseHolder) {
	same := func(got, want wire.LeaseHolder) bool {
		if want.Consumer == "" {
			got.Consumer = ""
		}
		return got == want
	}
	if want := g.Holders(); !slices.EqualFunc(got, want, same) {
		g.p.failf("group %s lists the leases %+v, and should list %+v", g.Config.Name, got, want)
	}
}

// Blocked returns how a message is to be listed among the blocked ones as of the last entry, without its key. It reports false if it must not be.
// Of the messages behind it, as many as mayLack may go uncounted, since the group has deferred them.
func (g *Group) Blocked(offset wire.Offset) (blocked wire.Blocked, mayLack uint64, allowed bool) {
	m := g.at(offset)
	if m == nil {
		return wire.Blocked{}, 0, false
	}
	blocked = wire.Blocked{Delivery: wire.Delivery{Offset: offset, Attempt: m.attempt}, Left: time.Duration(m.due() - g.p.Now)}
	if g.waitsShared(m.Message, g.p.Now) {
		blocked.Behind = g.countHeldBy(m)
		return blocked, 0, blocked.Behind > 0
	}
	for i := 1; m.key != nil && m.key.messages[0] == m && i < len(m.key.messages); i++ {
		later := m.key.messages[i]
		if !g.isKnownToWaitBehind(later, m.state) || g.waitsShared(later.Message, g.p.Now) {
			continue
		}
		blocked.Behind++
		if g.mayBeDeferred(later) {
			mayLack++
		}
	}
	if m.state != inBackoff {
		return blocked, mayLack, blocked.Behind > 0
	}
	blocked.Left = time.Duration(m.until - g.p.Now)
	blocked.Reason = m.reason
	return blocked, mayLack, true
}

// compareBlocked requires that all messages in a backoff are listed. One that blocks its key with a delay is listed only once the queue has got to it.
func (g *Group) compareBlocked(got []wire.Blocked) {
	for _, listed := range got {
		want, mayLack, allowed := g.Blocked(listed.Offset)
		want.Behind -= min(want.Behind-listed.Behind, mayLack)
		if !allowed || listed != want {
			g.p.failf("group %s lists %+v as blocked, and the message is %s, so %+v", g.Config.Name, listed, g.describe(listed.Offset), want)
		}
	}
	for _, m := range g.timed {
		cutOff := len(got) == wire.MaxListed && m.Offset > got[len(got)-1].Offset
		if m.state == inBackoff && !cutOff && !slices.ContainsFunc(got, func(b wire.Blocked) bool { return b.Offset == m.Offset }) {
			g.p.failf("group %s does not list offset %d as blocked, which is %s", g.Config.Name, m.Offset, g.describe(m.Offset))
		}
	}
}
