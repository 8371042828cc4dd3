package queuetest

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A Lease is what one fetch has got.
type Lease struct {
	wire.Lease
	At         Moment
	Group      wire.GroupID
	Asked      queue.FetchSlot
	Deliveries []Delivery // In the order in which the client gets them.

	revived bool // An extension has revived it after its end, so the queue may have forgotten who has it and since when.
}

// A Delivery is one message of a [Lease].
type Delivery struct {
	wire.Delivery
	FirstDelivered wire.Stamp // When an earlier lease had the message's first attempt, or zero if the queue need not know.
}

// Lease returns the lease with an id, or nil.
func (p *Partition) Lease(id wire.LeaseID) *Lease {
	if id == 0 || id > wire.LeaseID(len(p.leases)) {
		return nil
	}
	return p.leases[id-1]
}

// An assignment checks one lease assignment.
type assignment struct {
	*Group
	*lane
	cmd *queue.LeaseAssignment
	// offered has the unsettled messages that the leader has read, as far as the queue can get to them: it cannot pass over one in the backlog.
	offered []offer
	taken   []taken

	cursorBefore wire.Offset
	anyWasBack   bool
	deferredMost bool // It has deferred as many messages as one assignment may.
}

// An offer is a message with what the leader has read of it.
type offer struct {
	*pending
	meta *queue.MessageMeta
}

// A taken is a message that has gone out, with what it was just before.
type taken struct {
	offset   wire.Offset
	key      *key
	wasHead  bool
	returned bool
	backAt   wire.Stamp

	byFIFOReceive bool
}

func (p *Partition) assign(q *queue.Queue, cmd *queue.LeaseAssignment, got queue.Assigned) {
	g := p.Group(cmd.Group)
	if g == nil || len(got.Answers) != len(cmd.Slots) {
		if len(got.Answers) != len(cmd.Slots) || slices.ContainsFunc(got.Answers, func(l *wire.Leased) bool { return l != nil }) {
			p.failf("%d fetches of group %d, which may be deleted, get the answers %+v", len(cmd.Slots), cmd.Group, got.Answers)
		}
		return
	}
	if got.Passed+got.Deferred > 0 {
		g.PassedOverAt = p.model.moment
	}
	if cmd.FilterRevision != g.filterRevision || g.awaitsMixed(cmd.Priority) {
		cmd = &queue.LeaseAssignment{Lane: g.name(0), Slots: cmd.Slots}
	}
	lane := &g.lanes[cmd.Priority]
	g.moveCursor(cmd.Priority, max(lane.cursor, p.first))
	mostPassed := max(g.passed(cmd.Priority), p.lowered(p.limits.Unsettled)) // A redrive may have gone past the limit.
	a := &assignment{Group: g, cmd: cmd, lane: lane, cursorBefore: lane.cursor, anyWasBack: g.Config.Order == queue.ByKey && g.anyIsBack()}
	a.deferredMost = got.Deferred >= 4*p.limits.PartRuns
	a.gatherOffers(q)
	if p.model.fullReads {
		a.offerUnread()
	}
	a.followDeadLetters(q)
	a.followDrops(q)
	g.followCursor(q)
	g.endIdle()
	contest := a.beginContest()
	for i := range cmd.Slots {
		a.fill(&cmd.Slots[i], got.Answers[i])
	}
	a.checkOrder(contest)
	a.countPassedOver(got)
	g.followCredit(q)
	if passed := g.passed(cmd.Priority); passed > mostPassed {
		p.failf("group %s has passed %d unsettled messages, and the limit is %d", g.Config.Name, passed, p.limits.Unsettled)
	}
}

// gatherOffers also checks what the leader says of each message, on which all replicas rely.
func (a *assignment) gatherOffers(q *queue.Queue) {
	p := a.p
	reachable := a.cursorBefore
	cursorAfter, _ := q.BacklogNeedsScan(a.cmd.Lane)
	_, anyLeftDue := q.Deferred(a.Config.ID)
	anyLeftDue = anyLeftDue && a.cmd.Priority == 0
	for i := range a.cmd.Messages {
		meta := &a.cmd.Messages[i]
		if m := p.Message(meta.Offset); m == nil || !a.describesRightly(meta, m) {
			p.failf("the leader describes offset %d to group %s as %+v, which is not the message that was stored", meta.Offset, a.Config.Name, *meta)
			return
		}
		for reachable < min(meta.Offset, cursorAfter) && (a.at(reachable) == nil || a.at(reachable).lane != a.cmd.Priority || a.mayBeDeferred(a.at(reachable))) {
			reachable++
		}
		// A message that has come due must be released first. And an assignment defers only so many.
		cursorIsStuck := anyLeftDue || a.deferredMost
		if meta.Offset == reachable && (meta.Offset < cursorAfter || !cursorIsStuck) {
			reachable++
		}
		m := a.at(meta.Offset)
		isLeftForLater := anyLeftDue && q.HasDeferred(a.Config.ID, meta.Offset)
		if m != nil && m.lane == a.cmd.Priority && meta.Offset < reachable && !isLeftForLater {
			a.offered = append(a.offered, offer{m, meta})
		}
	}
}

// offerUnread adds the messages that the leader could have read, and has not.
func (a *assignment) offerUnread() {
	read := a.offered
	a.offered = nil
	for m := range a.inLane(a.cmd.Priority) {
		if len(read) > 0 && read[0].pending == m {
			a.offered = append(a.offered, read[0])
			read = read[1:]
		} else if !a.isForeign(m.Message) && a.p.expiry(m.Message, a.p.Settings.TTL) > a.p.Now {
			a.offered = append(a.offered, offer{m, &queue.MessageMeta{Offset: m.Offset, Cost: m.Cost()}})
		}
	}
}

func (a *assignment) describesRightly(meta *queue.MessageMeta, m *Message) bool {
	p := a.p
	if a.cannotFilter(m) {
		return false
	}
	if *meta == (queue.MessageMeta{Offset: m.Offset, Foreign: true}) && a.isFilteredOut(m) {
		return true
	}
	expiresUnder := func(ttl time.Duration) bool { return cmp.Or(meta.Expires, queue.Never) == p.expiry(m, ttl) }
	rightExpiry := expiresUnder(p.Settings.TTL) || slices.ContainsFunc(p.formerTTLs, expiresUnder)
	rightDue := meta.Due == m.due() || meta.Due == 0 && m.head.Delay == 0
	return rightExpiry && rightDue && meta.Foreign == a.isForeign(m) && meta.Cost == m.Cost()
}

func (o offer) isDeliverable(now wire.Stamp) bool {
	return !o.meta.Foreign && (o.meta.Expires == 0 || o.meta.Expires > now)
}

// followDeadLetters follows the queue in which exhausted messages it has made dead letters. It need not get to all of them at once.
func (a *assignment) followDeadLetters(q *queue.Queue) {
	var added []queue.OutboxEntry
	for _, route := range q.Outbox() {
		for _, entry := range slices.Backward(route.Letters) {
			if entry.Serial <= a.p.lastSerial {
				break
			}
			added = append(added, entry)
		}
	}
	slices.SortFunc(added, func(x, y queue.OutboxEntry) int { return cmp.Compare(x.Serial, y.Serial) })
	for _, entry := range added {
		m := a.at(entry.Offset)
		if m == nil || !a.awaitsDeadLetter(m) || len(a.cmd.Slots) == 0 {
			a.p.failf("for %d fetches, group %s makes offset %d a dead letter, which is %s",
				len(a.cmd.Slots), a.Config.Name, entry.Offset, a.describe(entry.Offset))
			return
		}
		a.deadLetter(m, leaseEndedReason)
	}
}

// followDrops follows the queue in which undeliverable messages it has dropped. It need not get to all of them at once.
func (a *assignment) followDrops(q *queue.Queue) {
	for _, o := range a.offered {
		mayDrop := a.at(o.Offset) != nil && !o.hasTimer() && !o.isDeliverable(a.p.Now)
		if mayDrop && q.HasSettled(a.Config.ID, o.Offset) {
			a.finish(o.pending)
			if !o.meta.Foreign {
				a.expired++
			}
		}
	}
}

// A slot is a fetch while it is being filled.
type slot struct {
	*queue.FetchSlot
	lease wire.LeaseID // Zero until it has a message.
	count int
	cost  int
	alone bool // It has a message that must go alone.
}

// fill checks the answer to one fetch, which is nil if that got nothing, and leases its messages.
func (a *assignment) fill(asked *queue.FetchSlot, got *wire.Leased) {
	p := a.p
	if earlier, isRetry := p.remembered(asked.Request).(*wire.Leased); isRetry {
		if got == nil || !sameResult(got, earlier) {
			p.failf("a repeated fetch of group %s gets %+v, and its first try got %+v", a.Config.Name, got, earlier)
		}
		return
	}
	if asked.GatherFor > 0 {
		a.gather(asked, got)
		return
	}
	if a.gatherings[asked.Request] != nil {
		if got != nil {
			p.failf("a fetch of group %s gets %+v, beside what its request has gathered", a.Config.Name, got)
		}
		return
	}
	s := &slot{FetchSlot: asked}
	firstTaken := len(a.taken)
	if got != nil {
		a.lease(s, got)
		p.remember(asked.Request, got)
	}
	if !p.model.failed {
		a.checkFull(s, a.taken[firstTaken:])
	}
}

func (a *assignment) lease(s *slot, got *wire.Leased) {
	p := a.p
	want := wire.Lease{ID: wire.LeaseID(len(p.leases) + 1), Since: p.Now}
	if !a.Config.AtMostOnce {
		want.For = a.leaseFor(s.Lease)
	}
	if got.Lease != want || got.Count() == 0 {
		p.failf("a fetch of group %s gets %d messages under the lease %+v, and %+v is due", a.Config.Name, got.Count(), got.Lease, want)
		return
	}
	lease := &Lease{Lease: want, At: p.model.moment, Group: a.Config.ID, Asked: *s.FetchSlot}
	p.leases = append(p.leases, lease)
	s.lease = want.ID
	for _, run := range got.Runs {
		for offset := run.Offset; offset < run.Next() && !p.model.failed; offset++ {
			a.deliver(s, lease, wire.Delivery{Offset: offset, Attempt: run.Attempt})
		}
	}
	byOffset := func(x, y Delivery) int { return cmp.Compare(x.Offset, y.Offset) }
	if !s.Visibility && !slices.IsSortedFunc(lease.Deliveries, byOffset) {
		p.failf("a fetch of group %s gets its messages out of the order of their offsets: %+v", a.Config.Name, got.Runs)
	}
	if p.model.cfg.Leased != nil && !p.model.failed {
		p.model.cfg.Leased(p, lease)
	}
}

func (a *assignment) deliver(s *slot, lease *Lease, d wire.Delivery) {
	p := a.p
	i, found := slices.BinarySearchFunc(a.offered, d.Offset, func(o offer, offset wire.Offset) int { return cmp.Compare(o.Offset, offset) })
	why := "the leader has not read it, or it is behind one in the backlog that it has not"
	if found {
		why = cmp.Or(a.whyNotReady(a.offered[i], s), a.whyNoRoom(a.offered[i], s))
	}
	if why == "" && d.Attempt != a.offered[i].attempt+1 {
		why = "that is not its next attempt"
	}
	if why != "" {
		p.failf("group %s leases offset %d as attempt %d, though %s; the message is %s", a.Config.Name, d.Offset, d.Attempt, why, a.describe(d.Offset))
		return
	}
	m := a.offered[i]
	a.taken = append(a.taken, taken{
		offset: m.Offset, key: m.key, wasHead: m.isHead(), returned: a.hasReturned(m.pending), backAt: m.until,
		byFIFOReceive: a.isFIFOReceive(*s.FetchSlot),
	})
	lease.Deliveries = append(lease.Deliveries, Delivery{d, m.firstDelivered})
	s.count++
	s.cost += m.meta.Cost
	s.alone = a.goesAlone(m.pending)
	if a.Config.AtMostOnce {
		a.finish(m.pending)
		a.spend()
		return
	}
	a.setState(m.pending, leased)
	a.spend()
	m.lease = lease.ID
	m.attempt++
	m.until = lease.Since.Add(lease.For)
	m.visibility = s.Visibility && p.version > wire.Version1
}

// whyNotReady returns why a message may not go to a fetch, whatever room that has, or "".
func (a *assignment) whyNotReady(o offer, s *slot) string {
	now := a.p.Now
	switch k := o.key; {
	case a.at(o.Offset) == nil:
		return "it is settled"
	case o.hasTimer() || a.awaitsDeadLetter(o.pending) || o.due() > now:
		return "it is not ready"
	case !o.isDeliverable(now):
		return "it has expired, or is for another group"
	case k != nil && (k.leased >= len(k.messages) || k.messages[k.leased] != o.pending):
		return "it is not the next of its key"
	case k != nil && k.leased > 0 && (k.messages[0].state != leased || k.messages[0].lease != s.lease):
		return "another fetch has its key"
	case a.isHeldElsewhere(o.pending):
		return "a message of its key with another priority is leased or in backoff"
	default:
		return ""
	}
}

// whyNoRoom returns why a fetch may not get a message that is ready, or "".
func (a *assignment) whyNoRoom(o offer, s *slot) string {
	switch {
	case a.Config.Paused:
		return "the group is paused"
	case a.leased >= a.p.lowered(a.p.limits.Leased):
		return "the group has as many messages leased as it may"
	case a.isThrottled():
		return "the group's rate or max-leased allows no more"
	case s.count >= s.Max:
		return "the fetch is full"
	case s.count > 0 && s.cost+o.meta.Cost > cmp.Or(s.GatherBytes, a.cmd.Budget):
		return "the reply is full"
	case s.count > 0 && (s.alone || a.goesAlone(o.pending)):
		return "a last attempt after a lease that ran out must go alone"
	default:
		return ""
	}
}

func (g *Group) goesAlone(m *pending) bool {
	return m.suspect && g.Config.MaxAttempts > 0 && m.attempt+1 >= g.Config.MaxAttempts
}

// hasReturned reports whether a message counts as returned, and not as new.
func (g *Group) hasReturned(m *pending) bool { return m.attempt > 0 && g.p.version > wire.Version1 }
