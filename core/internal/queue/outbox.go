package queue

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A Route is where outbox entries go. Forwards and redrives go to a partition. Dead letters go
// to their group's dead-letter topic, which is known by its name because it may not exist yet.
type Route struct {
	To wire.Shard // The target partition, or zero for dead letters.

	// These are set only for dead letters.
	DLQ       string
	Group     wire.GroupID
	GroupName string
}

// Code implements [wire.Coder].
func (r *Route) Code(c *wire.Codec) {
	wire.Uint(c, &r.To)
	wire.String(c, &r.DLQ)
	wire.Uint(c, &r.Group)
	wire.String(c, &r.GroupName)
}

func (r Route) compare(o Route) int {
	return cmp.Or(cmp.Compare(r.To, o.To), cmp.Compare(r.Group, o.Group), cmp.Compare(r.DLQ, o.DLQ))
}

// A OutboxEntry is a message in the outbox. A forwarded or redriven message has its Record.
// A dead letter has a Delivery and a Reason instead, and its body stays in the store.
type OutboxEntry struct {
	Serial wire.Serial
	Record wire.RawRecord
	wire.Delivery
	Reason string
}

// Code implements [wire.Coder].
func (e *OutboxEntry) Code(c *wire.Codec) {
	wire.Uint(c, &e.Serial)
	wire.Bytes(c, (*[]byte)(&e.Record))
	e.Delivery.Code(c)
	wire.String(c, &e.Reason)
}

// An outbox has the messages that the partition has committed to storing in other partitions.
// The leader ships each route's entries in order until the target confirms them, and then proposes a [ClearOutbox].
//
// Invariants:
//
//   - The routes are sorted, and none is empty.
//   - Serials rise within a route, and none is above lastSerial. A serial is never used twice,
//     because the target would drop the second message as a repeat. See [inbox].
//   - count, bytes and pinnedBodies follow from the routes.
type outbox struct {
	lastSerial wire.Serial
	abandoned  uint64 // Counts the entries that were dropped because their target topic had been deleted.
	routes     []*OutboxRoute

	count       int // The number of entries.
	bytes       int // The cost of the entries that have a record.
	reasonBytes int // The size of the dead letters' reasons.
	// pinnedBodies counts the dead letters at each offset. The store must keep those bodies.
	pinnedBodies btree.Map[wire.Offset, int]
}

// OutboxRoute is the outbox entries of one route, oldest first.
type OutboxRoute struct {
	Route
	Letters []OutboxEntry
}

// Outbox returns the routes that have entries. The result is valid until the next [Queue.Step].
func (q *Queue) Outbox() []*OutboxRoute { return q.outbox.routes }

func (o *outbox) find(route Route) (int, bool) {
	return slices.BinarySearchFunc(o.routes, route, func(p *OutboxRoute, r Route) int { return p.compare(r) })
}

// add gives an entry the next serial, and puts it at the end of its route.
func (o *outbox) add(route Route, entry OutboxEntry) {
	i, found := o.find(route)
	if !found {
		o.routes = slices.Insert(o.routes, i, &OutboxRoute{Route: route})
	}
	o.lastSerial++
	entry.Serial = o.lastSerial
	entry.Record = slices.Clone(entry.Record) // The record is a slice of a log entry, and would keep all of that in memory.
	o.routes[i].Letters = append(o.routes[i].Letters, entry)
	o.account(entry, 1)
}

// account counts an entry in if sign is 1, and out if it is -1.
func (o *outbox) account(entry OutboxEntry, sign int) {
	o.count += sign
	isDeadLetter := entry.Offset != 0
	if !isDeadLetter {
		o.bytes += sign * ReplyCost(entry.Record)
		return
	}
	o.reasonBytes += sign * len(entry.Reason)
	pins, _ := o.pinnedBodies.Get(entry.Offset)
	pins += sign
	if pins > 0 {
		o.pinnedBodies.Set(entry.Offset, pins)
	} else {
		o.pinnedBodies.Delete(entry.Offset)
	}
}

// deadLetters counts a group's dead letters. They have several routes if the group's dead-letter topic has changed.
func (o *outbox) deadLetters(id wire.GroupID) (count int) {
	first, _ := o.find(Route{Group: id})
	for i := first; i < len(o.routes) && o.routes[i].Group == id; i++ {
		count += len(o.routes[i].Letters)
	}
	return count
}

// ClearOutbox is the command that removes a route's entries from the outbox, up to and including a serial.
type ClearOutbox struct {
	Route     Route
	Through   wire.Serial
	Abandoned bool // The entries were not stored, because their target topic has been deleted.
}

// Code implements [wire.Coder].
func (m *ClearOutbox) Code(c *wire.Codec) {
	m.Route.Code(c)
	wire.Uint(c, &m.Through)
	wire.Bool(c, &m.Abandoned)
}

// clearOutbox does nothing while the outbox is frozen. The backup may have taken the target's snapshot
// before the entries arrived there, so they must still be in this partition's. The leader clears them later.
func (q *Queue) clearOutbox(cmd *ClearOutbox) {
	o := &q.outbox
	i, found := o.find(cmd.Route)
	if !found {
		return
	}
	if q.OutboxFrozen() {
		q.Marks.Reach(mark.ClearDeferred)
		return
	}
	route := o.routes[i]
	for len(route.Letters) > 0 && route.Letters[0].Serial <= cmd.Through {
		o.account(route.Letters[0], -1)
		if cmd.Abandoned {
			o.abandoned++
		}
		route.Letters[0] = OutboxEntry{} // This lets the record be collected.
		route.Letters = route.Letters[1:]
	}
	if len(route.Letters) == 0 {
		o.routes = slices.Delete(o.routes, i, i+1)
	}
}

// forward acks a message and puts new ones into the outbox, or does neither.
func (q *Queue) forward(cmd *wire.Forward) wire.Result {
	idempotencyKey := idempotencyKeyOf(cmd)
	// A forward whose new messages the front end has refused only asks whether an earlier one with its receipt was carried out.
	if cmd.Refused && q.lookUpResult(&q.decisions, idempotencyKey) == nil {
		return &wire.Settled{}
	}
	return q.decideOnceInGroup(cmd.Request, idempotencyKey, cmd.Group, func(g *group) wire.Result {
		g.noteUse()
		l := g.laneOf(cmd.Lease.Offset)
		_, verdict := l.checkReceipt(cmd.Lease)
		if verdict == wire.OK {
			if cause := q.outboxRefusal(); cause != 0 && len(cmd.Entries) > 0 {
				return &wire.Failed{Cause: cause}
			}
			l.remove(cmd.Lease.Offset)
			g.activity.Acked++
			for _, entry := range cmd.Entries {
				q.outbox.add(Route{To: entry.To}, OutboxEntry{Record: entry.Record})
			}
		}
		return &wire.Settled{Verdicts: []wire.Verdict{verdict}}
	})
}
