package queue

import (
	"hash/maphash"
	"slices"
)

// A hashIndex leads from keys to the positions of records, in about eight bytes for each. It does not have
// the keys: its owner passes a function that reads the key at a position. A map would take four times as much.
//
// It is an extendible hash table. The top bits of a key's hash choose a bucket, and a bucket that has reached
// maxBucketEntries is split by the next bit. So no call rehashes more than one bucket, however large the index is.
//
// The zero hashIndex is empty. Nothing about an index is replicated, and no result depends on its layout.
type hashIndex[K comparable] struct {
	buckets []*bucket // Has 1 << depth items. A bucket with a lower depth of its own stands in several of them.
	depth   int
}

// A position says where a record is, in a way that is up to the owner of a [hashIndex].
type position uint32

// A bucket is a hash table with linear probing. At least one of its slots is always free.
type bucket struct {
	tags      []tag // Zero marks a free slot.
	positions []position
	count     int
	depth     int // How many top bits the hashes of its keys share.
}

// A tag is the low bits of a hash, and is never zero. It says where in a bucket the search
// for a key begins, so a bucket can be resized without reading a key, and it spares most reads of other keys.
type tag uint16

const (
	maxBucketEntries = 4096
	// indexEntryBytes is what an entry of an index takes on average, with its share of the free slots.
	indexEntryBytes = 8
)

// indexSeed differs from process to process, as the seeds of Go's own maps do.
// Otherwise a client could choose keys that all fall into one bucket.
var indexSeed = maphash.MakeSeed()

// bucketOf returns the bucket in which a key belongs, and the key's hash. The index must have a bucket.
func (x *hashIndex[K]) bucketOf(key K) (*bucket, uint64) {
	hash := maphash.Comparable(indexSeed, key)
	return x.buckets[hash>>(64-x.depth)], hash
}

func tagOf(hash uint64) tag { return max(tag(hash), 1) }

// get returns the position to which a key leads.
func (x *hashIndex[K]) get(key K, keyAt func(position) K) (position, bool) {
	if x.buckets == nil {
		return 0, false
	}
	b, hash := x.bucketOf(key)
	slot, found := b.find(tagOf(hash), func(at position) bool { return keyAt(at) == key })
	return b.positions[slot], found
}

// set makes a key lead to a position, in place of any other.
func (x *hashIndex[K]) set(key K, to position, keyAt func(position) K) {
	if x.buckets == nil {
		x.buckets = []*bucket{newBucket(0, 0)}
	}
	b, hash := x.bucketOf(key)
	slot, found := b.find(tagOf(hash), func(at position) bool { return keyAt(at) == key })
	b.tags[slot] = tagOf(hash)
	b.positions[slot] = to
	if found {
		return
	}
	b.count++
	if b.count >= maxBucketEntries {
		x.split(b, hash, keyAt)
	} else if b.count*8 > len(b.tags)*7 {
		b.resize()
	}
}

// remove forgets a key if it leads to a position, and reports whether it did.
func (x *hashIndex[K]) remove(key K, from position) bool {
	if x.buckets == nil {
		return false
	}
	b, hash := x.bucketOf(key)
	slot, found := b.find(tagOf(hash), func(at position) bool { return at == from })
	if !found {
		return false
	}
	b.free(slot)
	if slotsFor(b.count)*3 < len(b.tags)*2 {
		b.resize()
	}
	return true
}

// split replaces a bucket by two. hash is that of any of its keys.
func (x *hashIndex[K]) split(full *bucket, hash uint64, keyAt func(position) K) {
	if full.depth == x.depth {
		doubled := make([]*bucket, 0, 2*len(x.buckets))
		for _, b := range x.buckets {
			doubled = append(doubled, b, b)
		}
		x.buckets = doubled
		x.depth++
	}
	halves := [2]*bucket{newBucket(full.count, full.depth+1), newBucket(full.count, full.depth+1)}
	for slot, t := range full.tags {
		if t != 0 {
			at := full.positions[slot]
			nextBit := maphash.Comparable(indexSeed, keyAt(at)) >> (63 - full.depth) & 1
			halves[nextBit].add(t, at)
		}
	}
	width := 1 << (x.depth - full.depth - 1) // In how many items of the directory each half stands.
	first := int(hash>>(64-full.depth)) * 2 * width
	for i, half := range halves {
		half.resize()
		copy(x.buckets[first+i*width:], slices.Repeat([]*bucket{half}, width))
	}
}

// slotsFor returns how many slots a bucket gets for some entries, so that it is a little under three quarters full.
func slotsFor(entries int) int { return entries*11/8 + 8 }

func newBucket(entries, depth int) *bucket {
	slots := slotsFor(entries)
	return &bucket{tags: make([]tag, slots), positions: make([]position, slots), depth: depth}
}

// home returns the slot at which the search for a tag begins.
func (b *bucket) home(t tag) int { return int(t) * len(b.tags) >> 16 }

func (b *bucket) after(slot int) int {
	if slot+1 == len(b.tags) {
		return 0
	}
	return slot + 1
}

// find returns the slot of the entry that has a tag and matches, or else the free slot in which it would go.
func (b *bucket) find(t tag, matches func(position) bool) (slot int, found bool) {
	for slot = b.home(t); b.tags[slot] != 0; slot = b.after(slot) {
		if b.tags[slot] == t && matches(b.positions[slot]) {
			return slot, true
		}
	}
	return slot, false
}

// add puts in an entry that the bucket does not have yet.
func (b *bucket) add(t tag, at position) {
	slot, _ := b.find(t, func(position) bool { return false })
	b.tags[slot] = t
	b.positions[slot] = at
	b.count++
}

// free empties a slot. A search ends at a free slot, so each later entry whose search would pass this one moves back into it.
func (b *bucket) free(hole int) {
	slots := len(b.tags)
	for slot := b.after(hole); b.tags[slot] != 0; slot = b.after(slot) {
		fromHome := (slot - b.home(b.tags[slot]) + slots) % slots
		fromHole := (slot - hole + slots) % slots
		if fromHome >= fromHole {
			b.tags[hole] = b.tags[slot]
			b.positions[hole] = b.positions[slot]
			hole = slot
		}
	}
	b.tags[hole] = 0
	b.count--
}

// resize gives the bucket as many slots as suit its entries.
func (b *bucket) resize() {
	resized := newBucket(b.count, b.depth)
	for slot, t := range b.tags {
		if t != 0 {
			resized.add(t, b.positions[slot])
		}
	}
	*b = *resized
}
