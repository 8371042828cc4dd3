package sim

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"
)

// A dice is a random stream. Each part of a run has its own, so that a change to
// one leaves the others' draws alone.
type dice struct{ *rand.Rand }

func (s Seed) key(format string, args ...any) [32]byte {
	return sha256.Sum256(fmt.Appendf(fmt.Appendf(nil, "%d ", s), format, args...))
}

func (s Seed) dice(format string, args ...any) dice {
	key := s.key(format, args...)
	return dice{rand.New(rand.NewPCG(binary.LittleEndian.Uint64(key[:]), binary.LittleEndian.Uint64(key[8:])))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)+1))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
