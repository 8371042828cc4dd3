package queue

import (
	"math/rand/v2"
	"testing"
)

// The index grows past several splits, and is emptied again.
func TestAHashIndexMatchesAMap(t *testing.T) {
	const keys = 10 * maxBucketEntries
	var index hashIndex[int]
	var records []int
	keyAt := func(at position) int { return records[at] }
	want := map[int]position{}
	random := rand.New(rand.NewPCG(1, 1))
	for _, setsInTen := range []int{9, 5, 0} {
		for range 4 * keys {
			key := random.IntN(keys)
			at, present := want[key]
			if got, found := index.get(key, keyAt); found != present || found && got != at {
				t.Fatalf("key %d leads to %d (%t), and should lead to %d (%t)", key, got, found, at, present)
			}
			if random.IntN(10) < setsInTen {
				want[key] = position(len(records))
				records = append(records, key)
				index.set(key, want[key], keyAt)
			} else if present {
				if index.remove(key, at+keys*100) || !index.remove(key, at) {
					t.Fatalf("key %d is not removed by its own position alone", key)
				}
				delete(want, key)
			}
		}
	}
	if slots := len(index.buckets[0].tags); index.depth < 3 || slots > maxBucketEntries/8 {
		t.Fatalf("the index has the depth %d, and a bucket keeps %d slots for its share of %d keys", index.depth, slots, len(want))
	}
}
