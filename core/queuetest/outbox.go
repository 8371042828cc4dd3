package queuetest

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// outbox has what a partition has promised to other partitions, and what it has got from them.
type outbox struct {
	lastSerial  wire.Serial
	routes      []*Route // They stay when they are empty.
	outboxBytes int
	abandoned   uint64
	received    map[inboundRoute]wire.Serial // The last serial that was stored from each route.
}

// A Route has the messages that are on their way from a partition to one target. Its users must not change its fields.
type Route struct {
	queue.Route
	// ActiveAt is when the route was last seen to get on: when its first entry came, or a shipment of it was logged or cleared.
	ActiveAt  time.Duration
	Refused   bool // The target has refused the last shipment.
	Abandoned bool // Entries have been dropped, which only the deletion of their target allows.

	entries []queue.OutboxEntry // All that it has ever had.
	cleared int                 // How many of them have left the outbox.
	arrived int                 // How many of them a target has stored, or have been abandoned.
}

// Pending counts the messages that have not left the outbox.
func (r *Route) Pending() int { return len(r.entries) - r.cleared }

// Routes returns every route that the partition has had. The caller must not change the slice.
func (p *Partition) Routes() []*Route { return p.routes }

type inboundRoute struct {
	source wire.Shard
	stream wire.GroupID
}

func (p *Partition) route(to queue.Route) *Route {
	if i := slices.IndexFunc(p.routes, func(r *Route) bool { return r.Route == to }); i >= 0 {
		return p.routes[i]
	}
	return nil
}

func costOf(entry queue.OutboxEntry) int {
	if entry.Offset != 0 { // A dead letter's body stays in the store.
		return 0
	}
	return queue.ReplyCost(entry.Record)
}

func (p *Partition) send(to queue.Route, entry queue.OutboxEntry) {
	r := p.route(to)
	if r == nil {
		r = &Route{Route: to}
		p.routes = append(p.routes, r)
	}
	if r.Pending() == 0 {
		r.ActiveAt = p.AppliedAt
	}
	p.lastSerial++
	entry.Serial = p.lastSerial
	r.entries = append(r.entries, entry)
	p.outboxBytes += costOf(entry)
}

func (p *Partition) deadLettersOf(g *Group) (count int) {
	for _, r := range p.routes {
		if r.Group == g.Config.ID {
			count += r.Pending()
		}
	}
	return count
}

// firstDeadLetterBody returns the lowest offset that a dead letter in the outbox needs, or else the next offset.
func (p *Partition) firstDeadLetterBody() wire.Offset {
	first := p.Next()
	for _, r := range p.routes {
		for _, entry := range r.entries[r.cleared:] {
			if entry.Offset != 0 {
				first = min(first, entry.Offset)
			}
		}
	}
	return first
}

func (p *Partition) isDeadLetterBody(offset wire.Offset) bool {
	for _, r := range p.routes {
		for _, entry := range r.entries[r.cleared:] {
			if entry.Offset == offset {
				return true
			}
		}
	}
	return false
}

func (p *Partition) forward(cmd *wire.Forward) wire.Result {
	key := decisionKey{group: cmd.Group, receipt: cmd.Lease}
	if _, decided := p.decisions.get(key, p.resultCutoff()); cmd.Refused && !decided {
		return &wire.Settled{}
	}
	return p.onceInGroup(cmd.Request, key, cmd.Group, func(g *Group) wire.Result {
		m, verdict := g.checkReceipt(cmd.Lease)
		if cause := p.outboxRefusal(); verdict == wire.OK && len(cmd.Entries) > 0 && cause != 0 {
			return &wire.Failed{Cause: cause}
		}
		if verdict == wire.OK {
			g.finish(m)
			for _, entry := range cmd.Entries {
				p.send(queue.Route{To: entry.To}, queue.OutboxEntry{Record: entry.Record})
			}
		}
		p.verdicts[cmd.Lease] = append(p.verdicts[cmd.Lease], &Verdict{At: p.model.moment, Verdict: verdict, Forward: cmd})
		return &wire.Settled{Verdicts: []wire.Verdict{verdict}}
	})
}

// The headers that a dead letter gains.
const (
	originHeader   = "Detq-Origin"
	attemptsHeader = "Detq-Attempts"
	reasonHeader   = "Detq-Reason"
)

// withoutDeadLetterParts returns what a dead letter has in common with its message.
func withoutDeadLetterParts(raw wire.RawRecord) wire.Record {
	var r wire.Record
	_ = wire.Decode(raw, &r) // A record that does not decode compares as different.
	headers := slices.DeleteFunc(r.Headers, func(h wire.Header) bool {
		return strings.EqualFold(h.Name, originHeader) || strings.EqualFold(h.Name, attemptsHeader) || strings.EqualFold(h.Name, reasonHeader)
	})
	r.At = 0
	return wire.Record{ID: r.ID, Key: r.Key, Encrypted: r.Encrypted, Headers: headers, Body: r.Body, Extension: r.Extension}
}

// receive requires that a shipment is stored once, and either whole or not at all.
func (p *Partition) receive(q *queue.Queue, cmd *wire.Ship, effects []queue.Effect) {
	from := inboundRoute{cmd.Source, cmd.Stream}
	var serials []wire.Serial
	var records []wire.RawRecord
	for i, record := range (wire.Batch{Count: len(cmd.Serials), Records: cmd.Records}).All() {
		if cmd.Serials[i] > p.received[from] {
			serials = append(serials, cmd.Serials[i])
			records = append(records, record)
		}
	}
	before := p.Next()
	room := p.beginRoom(q.First())
	var want wire.Result = &wire.Published{First: before}
	for _, record := range records {
		if cause := p.limitFor(record.HeadAt(p.Now), room); cause != 0 {
			want = &wire.Failed{Cause: cause}
			records = nil
			break
		}
	}
	for i, record := range records {
		p.checkArrival(cmd, serials[i], record)
		p.received[from] = serials[i]
		p.store(record)
	}
	p.endBatch(before)
	room.end()
	p.expectAnswer(fmt.Sprint("a shipment from shard ", cmd.Source), effects, want)
	p.checkAppended(before, effects)
	if r, _ := p.model.routeOf(cmd.Source, cmd.Serials[0]); r != nil {
		r.ActiveAt = p.AppliedAt
		_, r.Refused = want.(*wire.Failed)
	}
}

// routeOf returns the route that an outbox entry was put on, and the entry's place in that. The route is nil if there is none.
func (m *Model) routeOf(source wire.Shard, serial wire.Serial) (*Route, int) {
	if m.byShard[source] == nil {
		return nil, 0
	}
	for _, r := range m.byShard[source].routes {
		i, found := slices.BinarySearchFunc(r.entries, serial, func(e queue.OutboxEntry, s wire.Serial) int { return int(e.Serial - s) })
		if found {
			return r, i
		}
	}
	return nil, 0
}

// checkArrival requires that a shipped record is what its source has promised, and that none before it was left out.
func (p *Partition) checkArrival(cmd *wire.Ship, serial wire.Serial, record wire.RawRecord) {
	r, i := p.model.routeOf(cmd.Source, serial)
	if r == nil || r.Group != cmd.Stream || r.To != 0 && r.To != p.Shard || i > r.arrived {
		p.failf("it stores serial %d from shard %s, which that has not sent here, or not as the next", serial, cmd.Source)
		return
	}
	r.arrived = max(r.arrived, i+1)
	entry := r.entries[i]
	want := entry.Record
	if entry.Offset != 0 {
		want = p.model.byShard[cmd.Source].deadLetterOf(r, entry, record)
	}
	if !bytes.Equal(record, want) {
		p.failf("serial %d from shard %s arrives as %q, and should as %q", serial, cmd.Source, []byte(record), []byte(want))
	}
}

// deadLetterOf returns the dead letter for an outbox entry. The model does not know its topic's name, and takes that from the one that has arrived.
func (p *Partition) deadLetterOf(r *Route, entry queue.OutboxEntry, arrived wire.RawRecord) wire.RawRecord {
	var got wire.Record
	_ = wire.Decode(arrived, &got) // A record that does not decode compares as different.
	var topic string
	if i := slices.IndexFunc(got.Headers, func(h wire.Header) bool { return h.Name == originHeader }); i >= 0 {
		topic, _, _ = strings.Cut(got.Headers[i].Value, "/")
	}
	want := withoutDeadLetterParts(p.Message(entry.Offset).Record)
	want.Headers = append(want.Headers,
		wire.Header{Name: originHeader, Value: fmt.Sprintf("%s/%s/%d/%d", topic, r.GroupName, p.Shard.Partition(), entry.Offset)},
		wire.Header{Name: attemptsHeader, Value: strconv.Itoa(int(entry.Attempt))},
		wire.Header{Name: reasonHeader, Value: entry.Reason})
	if got.Source != 0 || !p.model.cfg.OldRelease { // A node at version 1 does not name the source.
		want.Source = p.Shard.Topic()
	}
	return want.Append(nil)
}

// clearOutbox requires that an entry leaves the outbox only when it has arrived, or its target is gone.
func (p *Partition) clearOutbox(cmd *queue.ClearOutbox) {
	r := p.route(cmd.Route)
	if r == nil || p.pinnedBefore(wire.Thaw) {
		return
	}
	r.ActiveAt = p.AppliedAt
	for r.Pending() > 0 && r.entries[r.cleared].Serial <= cmd.Through {
		entry := r.entries[r.cleared]
		r.cleared++
		p.outboxBytes -= costOf(entry)
		switch {
		case cmd.Abandoned:
			p.abandoned++
			r.Abandoned = true
			r.arrived = max(r.arrived, r.cleared)
		case r.cleared > r.arrived:
			p.failf("serial %d leaves its outbox, though no target has stored it", entry.Serial)
		}
	}
}

// compareOutbox requires that the queue's outbox has exactly the entries that are pending.
func (p *Partition) compareOutbox(q *queue.Queue) {
	same := func(a, b queue.OutboxEntry) bool {
		return a.Serial == b.Serial && a.Delivery == b.Delivery && a.Reason == b.Reason && bytes.Equal(a.Record, b.Record)
	}
	for _, got := range q.Outbox() {
		var want []queue.OutboxEntry
		if r := p.route(got.Route); r != nil {
			want = r.entries[r.cleared:]
		}
		if !slices.EqualFunc(got.Letters, want, same) {
			p.failf("its outbox has %+v for %+v, and should have %+v", got.Letters, got.Route, want)
		}
	}
}

// outboxRefusal returns why the outbox takes no forward or redrive, or zero.
func (p *Partition) outboxRefusal() wire.Cause {
	most := p.lowered(math.MaxInt)
	switch {
	case p.outboxBytes >= p.limits.OutboxBytes:
		return wire.OutboxFull
	case p.Stats().Outbox >= uint64(most) || p.decisions.count()/10 >= most:
		return wire.MemoryFull
	default:
		return 0
	}
}
