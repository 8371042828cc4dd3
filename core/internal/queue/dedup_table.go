package queue

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

// maxExpiriesPerEntry bounds how many things of one kind an entry expires, so that the first entry after a long
// quiet period does not stall the node. It is well above the most that an entry's commands can add, so expiry keeps up.
const maxExpiriesPerEntry = 1 << 16

type dedupKey [16]byte

// keyOfMessageID hashes a message's id, so that a long id costs no more than a short one.
func keyOfMessageID(id []byte) dedupKey {
	sum := sha256.Sum256(id)
	return dedupKey(sum[:16])
}

func keyOfRequest(r wire.RequestID) (k dedupKey) {
	binary.LittleEndian.PutUint64(k[:], r.Origin)
	binary.LittleEndian.PutUint64(k[8:], r.Serial)
	return k
}

func requestOfKey(k dedupKey) wire.RequestID {
	return wire.RequestID{Origin: binary.LittleEndian.Uint64(k[:]), Serial: binary.LittleEndian.Uint64(k[8:])}
}

// A dedupTable remembers small values by key for a time, and forgets the oldest first.
//
// Its records lie end to end in their encoded form, in parts of up to maxDedupPartBytes. Only the last part grows, and
// the others are sealed. So a snapshot shares them without a copy, and a checkpoint writes each of them only once.
//
// Invariants: the records are in order of their stamps, count is their number, and the index
// leads from each key to the newest record with that key. No part is without a record. An empty table is zero.
type dedupTable struct {
	// Each part has the stamp of its first record, and then records. Each of those
	// has the key, its own stamp as a distance from that one, the length of the value, and the value.
	parts  [][]byte
	oldest int // Where in the first part the oldest record begins.

	// The remaining fields follow from those above.

	index hashIndex[dedupKey]
	// firstPart is the number of the first part. A position has a part's number and a place in that part,
	// in 16 bits each. The numbers wrap around, which does no harm since only their differences are used.
	firstPart uint16
	count     int
	newest    wire.Stamp // The stamp of the last record.
	partBytes int        // The size of all parts.
	flatBytes int        // The size of the records in the encoding of version 1.
}

const (
	// A part is sealed when it has about an eighth of its table, within these bounds. So the records that
	// have expired in the first part, and the free space in the last, are a small share of any table.
	minDedupPartBytes = 256
	maxDedupPartBytes = 1 << 16
	// maxDedupParts is as many parts as a position can tell apart, which makes 4 GiB.
	maxDedupParts = 1<<16 - 1

	stampBytes = 8
)

// A dedupRecord is one record of a [dedupTable].
type dedupRecord struct {
	key   dedupKey
	stamp wire.Stamp
	value []byte
}

// recordIn returns the record at a place in a part, and where the next one begins. It reports false if no whole record is there.
func recordIn(part []byte, at int) (record dedupRecord, next int, ok bool) {
	if at < stampBytes || len(part) < at+len(record.key) {
		return record, 0, false
	}
	rest := part[at+len(record.key):]
	distance, n := binary.Uvarint(rest)
	if n <= 0 {
		return record, 0, false
	}
	value, rest, ok := wire.Records(rest[n:]).Cut()
	stamp := wire.Stamp(binary.LittleEndian.Uint64(part) + distance)
	return dedupRecord{dedupKey(part[at:]), stamp, value}, len(part) - len(rest), ok
}

func (t *dedupTable) positionOf(part, at int) position {
	return position(t.firstPart+uint16(part))<<16 | position(at)
}

func (t *dedupTable) partAt(p position) (part []byte, at int) {
	return t.parts[uint16(p>>16)-t.firstPart], int(uint16(p))
}

func (t *dedupTable) keyAt(p position) dedupKey {
	part, at := t.partAt(p)
	return dedupKey(part[at:])
}

// isFull reports whether the table has as many parts as it can. It must not be given another record then.
func (t *dedupTable) isFull() bool { return len(t.parts) >= maxDedupParts }

func (t *dedupTable) put(key dedupKey, now wire.Stamp, value []byte) {
	mostBytes := len(key) + 2*binary.MaxVarintLen64 + len(value)
	last := len(t.parts) - 1
	if last < 0 || len(t.parts[last])+mostBytes > min(max(t.partBytes/8, minDedupPartBytes), maxDedupPartBytes) {
		t.beginPart(now)
		last++
	}
	part := t.parts[last]
	at := len(part)
	part = append(part, key[:]...)
	part = binary.AppendUvarint(part, uint64(now)-binary.LittleEndian.Uint64(part))
	part = wire.Records(part).Append(value)
	t.parts[last] = part
	t.partBytes += len(part) - at
	t.countIn(dedupRecord{key, now, value}, t.positionOf(last, at))
}

// beginPart seals the last part, if there is one, and adds a new one.
func (t *dedupTable) beginPart(now wire.Stamp) {
	if last := len(t.parts) - 1; last >= 0 {
		t.parts[last] = slices.Clone(t.parts[last]) // This gives back the room that it had to grow.
	} else {
		t.oldest = stampBytes
	}
	t.parts = append(t.parts, binary.LittleEndian.AppendUint64(nil, uint64(now)))
	t.partBytes += stampBytes
}

// countIn adds the newest record to the index and the counts.
func (t *dedupTable) countIn(record dedupRecord, at position) {
	t.index.set(record.key, at, t.keyAt)
	t.count++
	t.newest = record.stamp
	t.flatBytes += record.flatBytes()
}

// get returns a key's value, if that was put after the cutoff. Expiry may lag, so the table can still have older ones.
func (t *dedupTable) get(key dedupKey, cutoff wire.Stamp) ([]byte, bool) {
	at, found := t.index.get(key, t.keyAt)
	if !found {
		return nil, false
	}
	record, _, _ := recordIn(t.partAt(at))
	return record.value, record.stamp > cutoff
}

// expire forgets the records that were put at or before the cutoff.
func (t *dedupTable) expire(cutoff wire.Stamp) { t.expireDownTo(0, cutoff) }

// expireDownTo is expire, but stops when only keep records are left.
func (t *dedupTable) expireDownTo(keep int, cutoff wire.Stamp) {
	for range maxExpiriesPerEntry {
		if t.count <= keep {
			return
		}
		if record, _, _ := recordIn(t.parts[0], t.oldest); record.stamp > cutoff {
			return
		}
		t.dropOldest()
	}
}

// shrink forgets the oldest records, whatever their age, until the rest take at most maxBytes in the encoding of version 1.
func (t *dedupTable) shrink(maxBytes int) {
	for t.flatBytes > maxBytes {
		t.dropOldest()
	}
}

func (t *dedupTable) dropOldest() {
	record, next, _ := recordIn(t.parts[0], t.oldest)
	t.index.remove(record.key, t.positionOf(0, t.oldest)) // If the key has been put again, it goes on leading to the newer record.
	t.flatBytes -= record.flatBytes()
	t.count--
	t.oldest = next
	switch {
	case t.count == 0:
		*t = dedupTable{}
	case next == len(t.parts[0]):
		t.partBytes -= next
		t.parts[0] = nil
		t.parts = t.parts[1:]
		t.firstPart++
		t.oldest = stampBytes
	}
}

// deadline returns when the last record expires, and all the memory can be given back.
func (t *dedupTable) deadline(lifetime time.Duration) wire.Stamp {
	if t.count == 0 {
		return Never
	}
	return t.newest.Add(lifetime)
}

// records yields the records, oldest first, each with its position. It ends early at one that is malformed.
func (t *dedupTable) records(yield func(dedupRecord, position) bool) {
	at := t.oldest
	for i, part := range t.parts {
		for at < len(part) {
			record, next, ok := recordIn(part, at)
			if !ok || at >= maxDedupPartBytes || !yield(record, t.positionOf(i, at)) {
				return
			}
			at = next
		}
		at = stampBytes
	}
}

// cloneForEncoding returns a copy without the index. It shares the records.
func (t *dedupTable) cloneForEncoding() *dedupTable {
	return &dedupTable{parts: slices.Clone(t.parts), oldest: t.oldest, count: t.count, flatBytes: t.flatBytes}
}

// code codes the table, with its sealed parts among those of the snapshot. Decoding rebuilds the index.
func (t *dedupTable) code(c *wire.Codec, sealed *sealedParts) {
	if !c.Since(wire.Version2) {
		t.codeFlat(c)
		return
	}
	count := t.count
	wire.Count(c, &count)
	if count == 0 {
		return
	}
	var earlier [][]byte
	var last []byte
	if !c.Reading() {
		earlier = t.parts[:len(t.parts)-1]
		last = t.parts[len(earlier)]
	}
	wire.Count(c, &t.oldest)
	sealed.code(c, &earlier)
	wire.Bytes(c, &last)
	if c.Reading() {
		earlier = append(earlier, slices.Clone(last))
		t.parts = earlier
		t.rebuild(c, count)
	}
}

// rebuild computes the index and the counts of a table that has only its parts, and should have count records.
func (t *dedupTable) rebuild(c *wire.Codec, count int) {
	for _, part := range t.parts {
		t.partBytes += len(part)
	}
	if len(t.parts) <= maxDedupParts {
		for record, at := range t.records {
			t.countIn(record, at)
		}
	}
	hasNoRecord := func(part []byte) bool { return len(part) <= stampBytes }
	if t.count != count || t.oldest >= len(t.parts[0]) || slices.ContainsFunc(t.parts, hasNoRecord) {
		c.Fail("a dedup table has %d whole records in %d parts, and should have %d", t.count, len(t.parts), count)
		*t = dedupTable{}
	}
}
