package queue

import (
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Snapshot captures the queue's present state. The function that it returns encodes that state, and
// may be called at any later time and in any goroutine. Replicas at the same index give the same bytes.
//
// The first piece of the encoding has the head and the tables. The head is small, and is encoded at once. The tables can have millions
// of entries, and encoding them here would stall the node, so they are cloned copy-on-write and encoded by the returned function.
// The other pieces are the [sealedParts] of the largest tables, which are always in their encoded form.
func (q *Queue) Snapshot() func() [][]byte {
	const usualHeadBytes = 512
	head := wire.Writer(make([]byte, 0, usualHeadBytes))
	q.codeHead(head)

	version := q.clusterVersion
	clone := q.tables().cloneForEncoding()
	return func() [][]byte {
		var sealed sealedParts
		body := wire.Writer(nil)
		body.SetVersion(version)
		clone.code(body, &sealed)
		sizes := wire.Writer(nil)
		if body.Since(wire.Version2) {
			sealed.appendSizes(sizes)
		}
		return append([][]byte{slices.Concat(head.Buffer(), sizes.Buffer(), body.Buffer())}, sealed.parts...)
	}
}

// Restore decodes a snapshot, which is either in the pieces that [Queue.Snapshot] has given, or in one. The queue keeps no
// reference to the first piece, but does keep the others. The limits count only if the snapshot is of version 1.
func Restore(limits machine.Limits, pieces ...[]byte) (*Queue, error) {
	q := New(limits)
	c := wire.Reader(pieces[0])
	q.codeHead(c)
	sealed := &sealedParts{pieces[1:]}
	if c.Since(wire.Version2) {
		sealed = readSealedParts(c, pieces[1:])
	}
	q.tables().code(c, sealed)
	if len(sealed.parts) > 0 {
		c.Fail("the state has sealed parts left over")
	}
	if c.More() {
		c.Fail("the state has bytes left over")
	}
	if c.Err() != nil {
		return q, c.Err()
	}
	for _, g := range q.groups {
		for _, l := range g.lanes {
			l.absentAhead = l.countAbsent(min(l.cursor, q.next), q.next)
		}
	}
	// The next entry would panic over such a state, on every start.
	if err := q.checkCounts(); err != nil {
		c.Fail("%v", err)
	}
	q.indexGroups()
	return q, c.Err()
}

// HasOutbox reports whether a snapshot has messages in its outbox. It decodes none of the large tables.
func HasOutbox(state []byte) (bool, error) {
	q := New(machine.DefaultLimits())
	c := wire.Reader(state)
	q.codeHead(c)
	return c.Err() == nil && len(q.Outbox()) > 0, c.Err()
}

// codeHead codes the part of the state that is small: all but the [tables].
func (q *Queue) codeHead(c *wire.Codec) {
	wire.CodeVersion(c, &q.clusterVersion)
	wire.Int(c, &q.now)
	if c.Since(wire.Version2) {
		q.limits.Code(c)
		wire.Bool(c, &q.closed)
		q.shortage.Code(c)
		wire.Int(c, &q.ttlFrom)
		wire.Structs(c, (*[]outage)(&q.downtime))
	}
	for _, offset := range [...]*wire.Offset{&q.kept, &q.first, &q.next, &q.lastSpecialEnd} {
		wire.Uint(c, offset)
	}
	wire.Uint(c, &q.lastLease)
	wire.Uint(c, &q.revision)
	q.settings.Code(c)
	if !c.Since(wire.Version2) { // From version 2 on there may be a million producers, so they are among the tables.
		q.producers.Code(c)
	}
	wire.Structs(c, (*[]inboundRoute)(&q.inbox))
	wire.Structs(c, (*[]backupPin)(&q.backupPins))
	q.timeline.Code(c)
	q.outbox.code(c)
	wire.List(c, &q.groups, func(c *wire.Codec, g **group) {
		if c.Reading() {
			*g = &group{queue: q}
			(*g).lanes = []*lane{(*g).emptyLane(0)}
		}
		(*g).code(c)
	})
}

func (o *outbox) code(c *wire.Codec) {
	wire.Uint(c, &o.lastSerial)
	wire.Uint(c, &o.abandoned)
	wire.List(c, &o.routes, func(c *wire.Codec, route **OutboxRoute) {
		if c.Reading() {
			*route = &OutboxRoute{}
		}
		(*route).Code(c)
		wire.List(c, &(*route).Letters, func(c *wire.Codec, entry *OutboxEntry) {
			entry.Code(c)
			if c.Reading() {
				entry.Record = slices.Clone(entry.Record)
				o.account(*entry, 1)
			}
		})
	})
}

// code codes the group's part of the head. Its tracked and parked messages are among the [tables].
func (g *group) code(c *wire.Codec) {
	g.config.Code(c)
	wire.Uint(c, &g.deadLettered)
	wire.Uint(c, &g.expired)
	g.base().code(c)
	if !c.Since(wire.Version2) {
		return
	}
	higher := slices.Clip(g.lanes[:len(g.lanes)-1])
	wire.List(c, &higher, func(c *wire.Codec, l **lane) {
		if c.Reading() {
			*l = g.emptyLane(0)
		}
		wire.Uint(c, &(*l).priority)
		(*l).code(c)
	})
	if c.Reading() {
		g.lanes = slices.Concat(higher, []*lane{g.base()})
	}
	wire.Uint(c, &g.filterRevision)
	wire.Int(c, &g.lastUsed)
	wire.Structs(c, (*[]gathering)(&g.gatherings))
	g.laneTurns.Code(c)
	g.throttle.Code(c)
}

func (l *lane) code(c *wire.Codec) {
	wire.Uint(c, &l.start)
	wire.Uint(c, &l.cursor)
	wire.Uint(c, &l.fence)
	wire.Uint(c, &l.settledCount)
	if c.Since(wire.Version2) {
		wire.Uint(c, &l.turn)
		l.deferral.Code(c) //nolint:staticcheck // Without the field's name, this would seem to code the whole group.
		wire.Int(c, &l.lastParkedDue)
	}
	codeMap(c, &l.nackReasons, wire.String, func(offset wire.Offset, reason string) { l.nackReasons.Set(offset, reason) })
	codeMap(c, &l.firstDeliveries, wire.Int, func(offset wire.Offset, stamp wire.Stamp) { l.firstDeliveries.Set(offset, stamp) })
	codeMap(c, &l.holders, func(c *wire.Codec, h **leaseHolder) {
		if c.Reading() {
			*h = &leaseHolder{}
		}
		wire.String(c, &(*h).consumer)
		wire.Int(c, &(*h).since)
	}, func(id wire.LeaseID, h *leaseHolder) { l.holders.Set(id, h) })
}

// tables are the parts of the state that can be large.
type tables struct {
	producers      *producers
	version1Delays *version1Delays
	delays         *delayTable
	gaps           *gapSet
	lateSettles    *lateSettles
	priorities     *priorityTable
	lanes          []*lane // Those of all groups.
	dedup          [4]*dedupTable
}

func (q *Queue) tables() tables {
	lanes := make([]*lane, 0, len(q.groups))
	for _, g := range q.groups {
		lanes = append(lanes, g.lanes...)
	}
	return tables{&q.producers, &q.version1Delays, &q.delays, &q.gaps, &q.lateSettles, &q.priorities, lanes, q.dedupTables()}
}

// dedupTables returns the dedup tables in the order of their encoding. Version 1 does not have the last.
func (q *Queue) dedupTables() [4]*dedupTable {
	return [...]*dedupTable{&q.messageIDs, &q.answers, &q.decisions, &q.closedProducers}
}

// cloneForEncoding returns a copy that has only what is encoded. It takes little memory until the original changes.
func (t tables) cloneForEncoding() tables {
	clone := tables{
		producers:      t.producers.cloneForEncoding(),
		version1Delays: t.version1Delays.cloneForEncoding(),
		delays:         t.delays.cloneForEncoding(),
		gaps:           t.gaps.clone(),
		lateSettles:    &lateSettles{*t.lateSettles.byWord.Copy()},
		priorities:     t.priorities.cloneForEncoding(),
		lanes:          make([]*lane, len(t.lanes)),
	}
	idle := &lane{} // It stands for every lane that has nothing in its tables.
	for i, l := range t.lanes {
		clone.lanes[i] = idle
		if l.trackedCount+l.parkedCount > 0 {
			clone.lanes[i] = &lane{tracked: *l.tracked.Copy(), parkedByKey: *l.parkedByKey.Copy()}
		}
	}
	for i, table := range t.dedup {
		clone.dedup[i] = table.cloneForEncoding()
	}
	return clone
}

// code codes the tables. Decoding them rebuilds their indexes, and each group's indexes and counts.
func (t tables) code(c *wire.Codec, sealed *sealedParts) {
	dedup := t.dedup[:]
	if c.Since(wire.Version2) {
		t.producers.Code(c)
		t.delays.code(c, sealed)
		t.gaps.Code(c)
		t.lateSettles.Code(c)
		t.priorities.Code(c)
	} else {
		t.version1Delays.Code(c)
		dedup = dedup[:len(dedup)-1]
	}
	codeParked := func(c *wire.Codec, parked *offsetQueue) { parked.Code(c) }
	for _, l := range t.lanes {
		codeMap(c, &l.tracked, trackedMessageCoder(), l.track)
		codeMap(c, &l.parkedByKey, codeParked, l.restoreParked)
	}
	for _, table := range dedup {
		table.code(c, sealed)
	}
}

// restoreParked gives a key the parked messages that a snapshot has for it.
func (l *lane) restoreParked(key KeyHash, parked offsetQueue) {
	kq := l.keyQueueFor(key)
	if kq == nil {
		return
	}
	kq.parked = parked
	l.parkedCount += parked.count
	for walk := parked; walk.count > 0; walk.pop() {
		l.parkedOffsets.add(walk.first)
	}
	l.refreshKeyQueue(key, kq)
}

// trackedMessageCoder returns a coder for a series of tracked messages. It encodes each one's due
// time and lease by their difference from the message before, which is mostly zero.
func trackedMessageCoder() func(*wire.Codec, *trackedMessage) {
	var last trackedMessage
	return func(c *wire.Codec, msg *trackedMessage) {
		dueDelta := msg.due - last.due
		leaseDelta := int64(msg.lease - last.lease)
		wire.Uint(c, &msg.key)
		wire.Int(c, &leaseDelta)
		wire.Int(c, &dueDelta)
		wire.Uint(c, &msg.attempt)
		wire.Uint(c, &msg.extra)
		wire.Uint(c, &msg.state)
		wire.Bool(c, &msg.suspect)
		if c.Since(wire.Version2) {
			wire.Bool(c, &msg.visibility)
		}
		msg.due = last.due + dueDelta
		msg.lease = last.lease + wire.LeaseID(leaseDelta)
		last = *msg
	}
}

// codeMap encodes a map in order of its keys, each as its distance from the one before.
// When decoding, it passes each key and value to put, and does not itself change the map.
func codeMap[K ~uint64, V any](c *wire.Codec, m *btree.Map[K, V], codeValue func(*wire.Codec, *V), put func(K, V)) {
	count := m.Len()
	wire.Count(c, &count)
	if count == 0 {
		return
	}
	var lastKey K
	var value V // It escapes to the heap, so all entries share it.
	if !c.Reading() {
		m.Scan(func(key K, stored V) bool {
			gap := key - lastKey
			lastKey = key
			value = stored
			wire.Uint(c, &gap)
			codeValue(c, &value)
			return true
		})
		return
	}
	for range count {
		var gap K
		var zero V
		wire.Uint(c, &gap)
		lastKey += gap
		value = zero
		codeValue(c, &value)
		if c.Err() != nil {
			return
		}
		put(lastKey, value)
	}
}
