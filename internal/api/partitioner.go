package api

import (
	"github.com/detq/detq/internal/wire"
)

// PartitionOf returns the partition that Kafka's default partitioner gives a key.
func PartitionOf(key string, partitions int) wire.Partition {
	return wire.Partition((murmur2(key) & 0x7fffffff) % uint32(partitions))
}

// murmur2 is 32-bit MurmurHash2 with Kafka's seed.
func murmur2(s string) uint32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(s))
	for ; len(s) >= 4; s = s[4:] {
		word := littleEndian(s[:4]) * mix
		h = h*mix ^ (word^word>>24)*mix
	}
	if len(s) > 0 {
		h = (h ^ littleEndian(s)) * mix
	}
	h = (h ^ h>>13) * mix
	return h ^ h>>15
}

func littleEndian(s string) (word uint32) {
	for i := range len(s) {
		word |= uint32(s[i]) << (8 * i)
	}
	return word
}
