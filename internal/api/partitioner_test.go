package api

import (
	"testing"

	"github.com/detq/detq/internal/wire"
)

// The vectors are those of testMurmur2 in Apache Kafka's UtilsTest, as Java's signed ints.
func TestMurmur2MatchesKafka(t *testing.T) {
	for key, want := range map[string]int32{
		"21":                         -973932308,
		"abc":                        479470107,
		"foobar":                     -790332482,
		"a-little-bit-long-string":   -985981536,
		"a-little-bit-longer-string": -1486304829,
		"lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8": -58897971,
	} {
		if got := int32(murmur2(key)); got != want {
			t.Errorf("%q: got %d, want %d", key, got, want)
		}
	}
}

// The vectors are those of test_murmur2_java_compatibility in kafka-python, which
// took them from Kafka's Java partitioner with 1000 partitions.
func TestAKeyGetsKafkasPartition(t *testing.T) {
	for key, want := range map[string]wire.Partition{"": 681, "a": 524, "ab": 434, "abc": 107, "123456789": 566, "\x00\x20": 742} {
		if got := PartitionOf(key, 1000); got != want {
			t.Errorf("%q: got %d, want %d", key, got, want)
		}
	}
}
