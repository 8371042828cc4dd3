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
//   - [lane.refreshKeyQueue] has run since the last change, so the last four fields are up to date.
type keyQueue struct {
	tracked []wire.Offset
	parked  offsetQueue
	stateCounts

	inParkedByKey bool       // The group's parkedByKey has an entry for this key.
	holdsKey      bool       // The key's messages in other lanes must wait.
	blockedCount  int        // This key's share of the group's blockedCount.
	readyEntry    readyEntry // The key's entry in the ready lists, or zero unless a fetch may have the key.
}

// keyQueueFor returns a key's queue, which it creates if there is none. For noKey it returns nil.
func (l *lane) keyQueueFor(key KeyHash) *keyQueue {
	if key == noKey {
		return nil
	}
	kq, found := l.keyQueues.Get(key)
	if !found {
		kq = &keyQueue{}
		l.keyQueues.Set(key, kq)
	}
	return kq
}

// refreshKeyQueue brings the group's indexes and counts in step with a key queue, and deletes
// the key queue if it is empty. It must follow every change to one. It does nothing for nil.
func (l *lane) refreshKeyQueue(key KeyHash, kq *keyQueue) {
	if kq == nil {
		return
	}
	if kq.parked.count > 0 {
		l.parkedByKey.Set(key, kq.parked)
	} else if kq.inParkedByKey {
		l.parkedByKey.Delete(key)
	}
	kq.inParkedByKey = kq.parked.count > 0
	l.refreshHold(key, kq)

	var ready readyEntry
	l.blockedCount -= kq.blockedCount
	kq.blockedCount = 0
	switch {
	case len(kq.tracked) > 0 && kq.waiting > 0 && l.isWaiting(kq.tracked[0]):
		kq.blockedCount = len(kq.tracked) - kq.leased - kq.waiting + kq.parked.count
		l.blockedCount += kq.blockedCount
	case kq.isEmpty():
		l.keyQueues.Delete(key)
	case kq.leased > 0 || l.isKeyHeldElsewhere(key): // A fetch has the key, or a backoff at another priority.
	case len(kq.tracked) > 0:
		head, _ := l.tracked.Get(kq.tracked[0])
		ready = l.readyEntryOf(kq.tracked[0], head)
	default:
		ready.offset = kq.parked.first
	}
	if ready != kq.readyEntry {
		l.removeReady(kq.readyEntry)
		kq.readyEntry = ready
		l.addReady(ready, key)
	}
}

func (l *lane) isWaiting(offset wire.Offset) bool {
	msg, _ := l.tracked.Get(offset)
	return msg.state == stateWaiting
}

func (kq *keyQueue) isEmpty() bool { return len(kq.tracked)+kq.parked.count == 0 }

// head returns the offset of the first message of a key queue that is not empty.
func (kq *keyQueue) head() wire.Offset {
	if len(kq.tracked) > 0 {
		return kq.tracked[0]
	}
	return kq.parked.first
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
func (l *lane) park(meta *MessageMeta) {
	l.parkAt(l.cursor, meta.Key, meta.Due)
	l.advance(l.cursor + 1)
}

// parkAt puts a message at the end of its key queue. due is when its delay ends, if it has one.
func (l *lane) parkAt(offset wire.Offset, key KeyHash, due wire.Stamp) {
	kq := l.keyQueueFor(key)
	kq.parked.push(offset)
	l.parkedOffsets.add(offset)
	l.parkedCount++
	l.refreshKeyQueue(key, kq)
	if due > l.queue.now && !l.queue.atVersion1() {
		l.lastParkedDue = max(l.lastParkedDue, due)
	}
}

// unpark takes the first parked message out of a key queue. [lane.refreshKeyQueue] must follow.
func (l *lane) unpark(kq *keyQueue) {
	l.parkedOffsets.remove(kq.parked.first)
	kq.parked.pop()
	l.parkedCount--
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
