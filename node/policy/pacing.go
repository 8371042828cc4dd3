package policy

import (
	"time"

	"github.com/detq/detq/internal/monotonic"
)

const (
	// pausePerWork leaves a paced checkpoint a seventh of the disk's time.
	pausePerWork = 6
	maxPause     = 100 * time.Millisecond
	// pauseSlice bounds how long a checkpoint goes on pausing after the node has asked it to hurry.
	pauseSlice = 5 * time.Millisecond
)

// A Pacer decides how long a checkpoint pauses after each sync. At full speed a checkpoint would
// hold up the syncs of the WAL, and would do so on all replicas at the same moment.
type Pacer struct {
	workBegan monotonic.Instant // The start of the work that no pause has followed yet.
	pauseEnds monotonic.Instant
}

// NewPacer returns the pacer of a job that begins now.
func NewPacer(now monotonic.Instant) *Pacer { return &Pacer{workBegan: now} }

// Synced begins a pause, which is in proportion to the work since the last one.
func (p *Pacer) Synced(now monotonic.Instant) {
	worked := now.Sub(p.workBegan)
	p.pauseEnds = now.Add(min(pausePerWork*worked, maxPause))
}

// NextSleep returns how long to sleep before asking again, or zero when the pause is over
// and work resumes. The node ends a pause early by no longer wanting the checkpoint paced.
func (p *Pacer) NextSleep(now monotonic.Instant, paced bool) time.Duration {
	if paced && now < p.pauseEnds {
		return min(pauseSlice, p.pauseEnds.Sub(now))
	}
	p.workBegan = now
	return 0
}
