package store

import (
	"time"

	"github.com/detq/detq/internal/machine"
)

// A watchdog times the disk in ticks, so that time for which the whole process was frozen does not count.
type watchdog struct {
	writes, reads time.Duration // For which some have waited, and none has finished.
	reading       int
}

func (s *Store) tickWatchdog() {
	w := &s.watch
	if s.writing || len(s.pending) > 0 || s.durable < s.written {
		w.writes += machine.TickInterval
	}
	if w.reading > 0 {
		w.reads += machine.TickInterval
	}
}

// Stalled reports whether writes or reads have been waiting for too long.
func (s *Store) Stalled() bool { return max(s.watch.writes, s.watch.reads) >= s.limits.StallAfter }
