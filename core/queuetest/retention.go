package queuetest

import (
	"sort"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A queue drops messages only in whole spans, and the manual leaves open where exactly those end. So the model follows
// the queue's first offset, and checks it from both sides: each message that has gone was free to go, and the first
// one that stays shares its span, or may share it, with one that is not.

// retention is what a partition knows about dropping messages.
type retention struct {
	first       wire.Offset // Clients may read from here on.
	kept        wire.Offset // The store must keep the messages from here on.
	settledUpTo wire.Offset // The messages from first up to here have their settledAt.
	batchCount  int
	// bytesError is how far the queue's count of bytes is off, since it has dropped a part of a span without knowing that part's size.
	bytesError int64
	mayHaveCut bool

	ttlFrom    wire.Stamp      // The topic's TTL counts from no earlier than this.
	formerTTLs []time.Duration // A leader may have read a message while one of these was in force.

	floorBeforeCommands wire.Offset // The floor when the present entry's commands began.
	floorMovedBackAt    wire.Stamp  // The last time at which settled messages may have been unsettled for a part of an entry.

	// A span is one batch, until there are so many that they are merged.
	mergedUntil wire.Offset   // No span from here on has been merged.
	widestSpan  time.Duration // No merged span covers more time.
}

func (p *Partition) bytesBefore(offset wire.Offset) uint64 {
	if offset == 1 {
		return 0
	}
	return p.Message(offset - 1).bytesUpTo
}

func (p *Partition) bytesFrom(offset wire.Offset) uint64 {
	return p.bytesBefore(p.Next()) - p.bytesBefore(offset) - p.siftedBytesFrom(offset)
}

// endBatch notes that the messages from an offset on were stored together.
func (p *Partition) endBatch(start wire.Offset) {
	if start == p.Next() {
		return
	}
	if p.first < start && p.batchCount-p.Message(p.first).batch >= p.limits.Spans {
		const spansPerPart = 6 // With the default limit, a part is the manual's 1/64.
		age := time.Duration(p.Message(start-1).Stamp - p.Message(p.first).Stamp)
		p.widestSpan = max(p.widestSpan, age/time.Duration(max(p.limits.Spans/spansPerPart, 1)))
		p.mergedUntil = start
	}
	for _, m := range p.messages[start-1:] {
		m.batch = p.batchCount
		m.batchEnd = p.Next()
	}
	p.batchCount++
}

// lastInSpan returns the last message that may be in one span with the message at an offset.
func (p *Partition) lastInSpan(offset wire.Offset) *Message {
	m := p.Message(offset)
	end := m.batchEnd
	if offset < p.mergedUntil {
		end = max(end, min(p.mergedUntil, p.OffsetOfTime(m.Stamp.Add(p.widestSpan)+1)))
	}
	return p.Message(end - 1)
}

// firstInSpan returns the first offset that may be in one span with an offset.
func (p *Partition) firstInSpan(offset wire.Offset) wire.Offset {
	m := p.Message(offset)
	if offset < p.mergedUntil {
		return p.OffsetOfTime(m.Stamp.Add(-p.widestSpan))
	}
	return p.startOfBatch(m.batch)
}

func (p *Partition) startOfBatch(batch int) wire.Offset {
	return wire.Offset(1 + sort.Search(len(p.messages), func(i int) bool { return p.messages[i].batch >= batch }))
}

// floor returns the first offset that some group has not settled. Passive groups count only if there are no others.
func (p *Partition) floor() wire.Offset {
	if g := p.slowestGroup(); g != nil {
		return g.floor
	}
	if len(p.Groups) == 0 {
		return p.first
	}
	return p.Next()
}

// slowestGroup returns the group that keeps the oldest message from being settled, or nil.
func (p *Partition) slowestGroup() (slowest *Group) {
	anyActive := false
	for _, g := range p.Groups {
		anyActive = anyActive || !g.Config.Passive
	}
	for _, g := range p.Groups {
		counts := g.unsettled > 0 && (!g.Config.Passive || !anyActive)
		if counts && (slowest == nil || g.floor < slowest.floor) {
			slowest = g
		}
	}
	return slowest
}

// noteSettled starts the retention of the messages that every group has now settled.
func (p *Partition) noteSettled() {
	floor := p.floor()
	for offset := p.settledUpTo; offset < floor; offset++ {
		p.Message(offset).settledAt = p.Now
		p.Message(offset).forgetsWait = true
	}
	p.settledUpTo = floor
}

// topicExpiry returns when a TTL of the topic ends for a message.
func (p *Partition) topicExpiry(m *Message, ttl time.Duration) wire.Stamp {
	if ttl == 0 || p.version == wire.Version1 && len(p.Groups) == 0 {
		return queue.Never
	}
	return max(m.Stamp, p.ttlFrom).Add(ttl)
}

// expiry returns when a message's own TTL or a TTL of the topic ends, whichever is first.
func (p *Partition) expiry(m *Message, ttl time.Duration) wire.Stamp {
	if m.head.TTL > 0 {
		return min(m.Stamp.Add(m.head.TTL), p.topicExpiry(m, ttl))
	}
	return p.topicExpiry(m, ttl)
}

// followRetention checks the first offset at which the topic's TTL and its retention have left the queue.
func (p *Partition) followRetention(first wire.Offset) {
	if !p.checkFirst(first) {
		return
	}
	p.noteSettled()
	pastTTL := p.first
	for pastTTL < first && p.topicExpiry(p.Message(pastTTL), p.Settings.TTL) <= p.Now {
		pastTTL++
	}
	if pastTTL > p.floor() { // The TTL has dropped unsettled messages, and with them the settled ones before.
		p.dropUntil(pastTTL)
		p.noteSettled()
	}
	if first > p.first && p.checkSettled(first, "without a reason") {
		if left := time.Duration(p.Message(first-1).settledAt.Add(p.Settings.Retain) - p.Now); left > 0 {
			p.failf("it drops offset %d, which has %s of its retention left", first-1, left)
		}
		p.dropUntil(first)
	}
	if due, what := p.retentionDeadline(); due <= p.Now {
		p.failf("%s is overdue by %s", what, time.Duration(p.Now-due))
	}
}

func (p *Partition) checkFirst(first wire.Offset) bool {
	if first < p.first || first > p.Next() {
		p.failf("its first offset goes from %d to %d, and its next is %d", p.first, first, p.Next())
	}
	return !p.model.failed
}

// checkSettled requires that every message which is dropped before an offset is settled.
func (p *Partition) checkSettled(first wire.Offset, why string) bool {
	if first > p.first && p.Settings.KeepsSettled {
		p.failf("it drops offset %d %s, though the topic retains it forever", p.first, why)
	}
	if floor := p.floor(); first > max(floor, p.first) {
		m := p.Message(first - 1)
		p.failf("it drops the offsets up to %d %s, though %d is unsettled; the last of them was stored %s ago, and the topic's TTL is %s",
			m.Offset, why, floor, time.Duration(p.Now-m.Stamp), p.Settings.TTL)
	}
	return !p.model.failed
}

// retentionDeadline returns a time by which the queue must drop some message, and says which.
func (p *Partition) retentionDeadline() (due wire.Stamp, what Duty) {
	due = queue.Never
	floor := max(p.floor(), p.first)
	if floor < p.Next() {
		due = p.topicExpiry(p.lastInSpan(floor), p.Settings.TTL)
		what = Duty{"the expiry of offset %d", floor}
	}
	if p.first < floor && !p.Settings.KeepsSettled {
		last := p.lastInSpan(p.first)
		ends := max(last.settledAt, p.floorMovedBackAt).Add(p.Settings.Retain)
		if last.Offset < floor && ends < due {
			return ends, Duty{"the end of the retention of offset %d", p.first}
		}
	}
	return due, what
}

// dropUntil moves the first offset. Groups lose what they have not settled before it, unless a consumer has it.
func (p *Partition) dropUntil(first wire.Offset) {
	p.noteDroppedDelays(first)
	p.first = first
	for _, g := range p.Groups {
		g.dropBefore(first)
	}
}

func (p *Partition) dropAll() {
	p.first = p.Next()
	p.delays = nil
	p.delaying = delaying{lastOfKey: map[string]*Message{}}
}

// checkTrim requires that the store is told to delete exactly the messages that nothing needs any more.
func (p *Partition) checkTrim(effects []queue.Effect) {
	want := p.kept
	if p.kept < p.first && !p.pinnedBefore(wire.Unpin) {
		needed := min(p.first, p.firstDeadLetterBody())
		for _, g := range p.Groups {
			needed = min(needed, g.floor)
		}
		want = max(want, needed)
	}
	got := p.kept
	for _, effect := range effects {
		if trimmed, ok := effect.(queue.Trimmed); ok {
			got = trimmed.First
		}
	}
	if got != want {
		p.failf("it lets the store delete the messages before offset %d, and those from %d on are the ones still needed", got, want)
	}
	p.kept = want
}
