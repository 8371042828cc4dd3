package queuetest

import (
	"slices"
	"sort"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A leader chooses when to sift, so the model checks from both sides: each message that is sifted
// was free to go, and the queue would name every one that has been free to go for long enough.

type sifting struct {
	sifted       []wire.Offset // Sorted.
	lastSiftedAt Moment
}

func (p *Partition) siftedFrom(offset wire.Offset) []wire.Offset {
	return p.sifted[sort.Search(len(p.sifted), func(i int) bool { return p.sifted[i] >= offset }):]
}

// countPresent counts the messages from an offset on that have not been sifted.
func (p *Partition) countPresent(from wire.Offset) uint64 {
	return uint64(p.Next()-from) - uint64(len(p.siftedFrom(from)))
}

func (p *Partition) siftedBytesFrom(from wire.Offset) (bytes uint64) {
	for _, offset := range p.siftedFrom(from) {
		bytes += p.bytesBefore(offset+1) - p.bytesBefore(offset)
	}
	return bytes
}

// SkipSifted returns the first offset at or after one whose message has not been sifted.
func (p *Partition) SkipSifted(offset wire.Offset) wire.Offset {
	for offset != 0 && offset < p.Next() && p.Message(offset).SiftedAt != 0 {
		offset++
	}
	return offset
}

// HasSiftedSince reports whether any message has been sifted after a moment.
func (p *Partition) HasSiftedSince(moment Moment) bool { return p.lastSiftedAt > moment }

// noteAllSettled starts the retention of the group's unsettled messages, since it is deleted or moved.
func (g *Group) noteAllSettled() {
	for m := range g.all() {
		m.lastSettledAt = g.p.Now
	}
}

// whyNeeded says why a message must not be sifted whatever its age, or returns "".
func (p *Partition) whyNeeded(m *Message) string {
	hasIt := func(g *Group) bool { return g.at(m.Offset) != nil }
	switch {
	case m.SiftedAt != 0 || m.Offset < p.kept:
		return "it is gone already"
	case p.pinnedBefore(wire.Unpin):
		return "a backup needs it"
	case slices.ContainsFunc(p.Groups, hasIt), len(p.Groups) == 0 && m.Offset >= p.first:
		return "it is unsettled"
	case p.Settings.KeepsSettled && m.Offset >= p.first:
		return "the topic retains it forever"
	case p.isDeadLetterBody(m.Offset):
		return "a dead letter needs its body"
	default:
		return ""
	}
}

func (p *Partition) sift(cmd *queue.Sift, got queue.Sifted) {
	p.DiskWasFull = p.DiskWasFull || cmd.Cause == queue.DiskIsFull
	nearlyFull := p.Settings.MaxBytes > 0 && 4*p.countedBytes(p.first) >= 3*p.Settings.MaxBytes
	nearlyFull = nearlyFull || p.Settings.MaxMessages > 0 && 4*p.countPresent(p.first) >= 3*p.Settings.MaxMessages
	if len(got.Ranges) > 0 && cmd.Cause == queue.NearMaxBytes && !nearlyFull {
		p.failf("it sifts for room, with %d of %d bytes", p.bytesFrom(p.first), p.Settings.MaxBytes)
	}
	for _, r := range got.Ranges {
		if r.Next > p.Next() || r.Bytes != p.bytesBefore(r.Next)-p.bytesBefore(r.First) {
			p.failf("it sifts %+v, and its messages do not have that size", r)
			return
		}
		for _, m := range p.messages[r.First-1 : r.Next-1] {
			p.siftOne(m, cmd.Cause)
		}
	}
	slices.Sort(p.sifted)
}

func (p *Partition) siftOne(m *Message, cause queue.SiftCause) {
	if why := p.whyNeeded(m); why != "" {
		p.failf("it sifts offset %d, though %s", m.Offset, why)
	}
	left := time.Duration(max(m.lastSettledAt, m.Stamp).Add(p.Settings.Retain) - p.Now)
	if cause == queue.PastRetention && m.Offset >= p.first && left > 0 {
		p.failf("it sifts offset %d, which has %s of its retention left", m.Offset, left)
	}
	m.SiftedAt = p.model.moment
	p.lastSiftedAt = p.model.moment
	p.sifted = append(p.sifted, m.Offset)
}

// checkSiftable requires that a pass which came late enough would find the settled messages behind the first unsettled one.
// It leaves out those that share a span with a backlog, and those that the table of delays may still keep.
func (p *Partition) checkSiftable(q *queue.Queue) {
	if p.entries%entriesPerTry != 0 || p.version == wire.Version1 || len(p.Groups) == 0 || p.Settings.KeepsSettled || p.model.failed {
		return
	}
	cursor := p.Next()
	anyDeferred := false
	for _, g := range p.Groups {
		for priority := range p.usedLanes() {
			cursor = min(cursor, g.lanes[priority].cursor)
		}
		anyDeferred = anyDeferred || g.deferred > 0
	}
	found := map[wire.Offset]bool{}
	for from := wire.Offset(1); from != 0 && q.MaySift(); {
		var runs []wire.Run
		runs, from = q.Siftable(from, queue.PastRetention, q.SiftedBy(), len(p.messages)+1)
		for _, run := range runs {
			for offset := run.Offset; offset < run.Next(); offset++ {
				found[offset] = true
			}
		}
	}
	for offset := max(p.floor(), p.first); offset < cursor; offset++ {
		m := p.Message(offset)
		isInTable := m.holderOrSelf().head.Delay > 0 && (anyDeferred || m.holderOrSelf().due() > p.Now)
		if !found[offset] && !isInTable && p.whyNeeded(m) == "" && p.lastInSpan(offset).Offset < cursor {
			p.failf("no pass would sift offset %d, which every group has settled", offset)
			return
		}
	}
}
