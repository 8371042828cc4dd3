package queue

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/wire"
)

// A KeyHash stands for a message's key. Two keys with the same hash wait for each other, which breaks no guarantee of order.
type KeyHash uint64

const (
	noKey          KeyHash = 0 // The message waits for no other.
	wholePartition KeyHash = 1 // The key of every message in a group that is ordered [ByPartition].
)

// keyHash returns the key by which a group with this order treats a message.
func (o Order) keyHash(key []byte) KeyHash {
	switch {
	case o == ByPartition:
		return wholePartition
	case o == Unordered || len(key) == 0:
		return noKey
	default:
		return max(KeyHash(xxhash.Sum64(key)), 1)
	}
}

// A keyQueue has the unsettled messages of one key that are behind the cursor. It keeps them in order:
// a fetch may have the key only while none of its messages is leased and the first one does not wait.
//
// Invariants:
//
//   - Offsets rise through tracked and then through parked, so every tracked message comes before every parked one.
//   - An empty key queue is deleted.
//   - [group.refreshKeyQueue] has run since the last change, so the last three fields are up to date.
type keyQueue struct {
	tracked []wire.Offset
	parked  offsetQueue
	stateCounts

	inParkedByKey bool       // The group's parkedByKey has an entry for this key.
	blockedCount  int        // This key's share of the group's blockedCount.
	readyEntry    readyEntry // The key's entry in the ready lists, or zero unless a fetch may have the key.
}

// keyQueueFor returns a key's queue, which it creates if there is none. For noKey it returns nil.
func (g *group) keyQueueFor(key KeyHash) *keyQueue {
	if key == noKey {
		return nil
	}
	kq, found := g.keyQueues.Get(key)
	if !found {
		kq = &keyQueue{}
		g.keyQueues.Set(key, kq)
	}
	return kq
}

// refreshKeyQueue brings the group's indexes and counts in step with a key queue, and deletes
// the key queue if it is empty. It must follow every change to one. It does nothing for nil.
func (g *group) refreshKeyQueue(key KeyHash, kq *keyQueue) {
	if kq == nil {
		return
	}
	if kq.parked.count > 0 {
		g.parkedByKey.Set(key, kq.parked)
	} else if kq.inParkedByKey {
		g.parkedByKey.Delete(key)
	}
	kq.inParkedByKey = kq.parked.count > 0

	var ready readyEntry
	g.blockedCount -= kq.blockedCount
	kq.blockedCount = 0
	switch {
	case len(kq.tracked) > 0 && kq.waiting > 0 && g.isWaiting(kq.tracked[0]):
		kq.blockedCount = len(kq.tracked) - kq.leased - kq.waiting + kq.parked.count
		g.blockedCount += kq.blockedCount
	case kq.leased > 0: // A fetch has the key.
	case len(kq.tracked) > 0:
		head, _ := g.tracked.Get(kq.tracked[0])
		ready = g.readyEntryOf(kq.tracked[0], head)
	case kq.parked.count > 0:
		ready.offset = kq.parked.first
	default:
		g.keyQueues.Delete(key)
	}
	if ready != kq.readyEntry {
		g.removeReady(kq.readyEntry)
		kq.readyEntry = ready
		g.addReady(ready, key)
	}
}

func (g *group) isWaiting(offset wire.Offset) bool {
	msg, _ := g.tracked.Get(offset)
	return msg.state == stateWaiting
}

func (kq *keyQueue) removeTracked(offset wire.Offset) {
	i, _ := slices.BinarySearch(kq.tracked, offset)
	if i == 0 { // The usual case needs no copying.
		kq.tracked = kq.tracked[1:]
	} else {
		kq.tracked = slices.Delete(kq.tracked, i, i+1)
	}
}

// park puts the message at the cursor at the end of its key queue, and moves the cursor past it.
func (g *group) park(meta *MessageMeta) {
	g.parkAt(g.cursor, meta.Key, meta.Due)
	g.advance(g.cursor + 1)
}

// parkAt puts a message at the end of its key queue. due is when its delay ends, if it has one.
func (g *group) parkAt(offset wire.Offset, key KeyHash, due wire.Stamp) {
	kq := g.keyQueueFor(key)
	kq.parked.push(offset)
	g.parkedOffsets.add(offset)
	g.parkedCount++
	g.refreshKeyQueue(key, kq)
	if due > g.queue.now && !g.queue.atVersion1() {
		g.lastParkedDue = max(g.lastParkedDue, due)
	}
}

// unpark takes the first parked message out of a key queue. [group.refreshKeyQueue] must follow.
func (g *group) unpark(kq *keyQueue) {
	g.parkedOffsets.remove(kq.parked.first)
	kq.parked.pop()
	g.parkedCount--
}

// An offsetQueue is a first-in, first-out list of rising offsets, which mostly take a byte each. An empty one is zero.
type offsetQueue struct {
	count       int
	first, last wire.Offset
	gaps        []byte // The distance from each offset to the next, as varints.
}

func (o *offsetQueue) push(offset wire.Offset) {
	if o.count == 0 {
		o.first = offset
	} else {
		o.gaps = binary.AppendUvarint(o.gaps, uint64(offset-o.last))
	}
	o.last = offset
	o.count++
}

// pop removes the first offset. It does not write to the gaps, so a copy of the value can be popped to look ahead.
func (o *offsetQueue) pop() {
	gap, n := binary.Uvarint(o.gaps)
	o.first += wire.Offset(gap)
	o.gaps = o.gaps[max(n, 0):]
	o.count--
	if o.count == 0 {
		*o = offsetQueue{}
	}
}

func (o *offsetQueue) Code(c *wire.Codec) {
	wire.Count(c, &o.count)
	wire.Uint(c, &o.first)
	wire.Uint(c, &o.last)
	wire.Bytes(c, &o.gaps)
	if !c.Reading() {
		return
	}
	o.gaps = slices.Clone(o.gaps)
	if o.count > len(o.gaps)+1 {
		c.Fail("%d parked messages have only %d bytes", o.count, len(o.gaps))
	}
}
