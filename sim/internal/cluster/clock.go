package cluster

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// WallStart is what correct clocks say when a run begins.
var WallStart = wire.Stamp(plan.Start.UnixNano())

const million = 1_000_000

// A hostClock is a host's monotonic clock and its wall clock. Both drift; only the wall clock jumps.
type hostClock struct {
	drift     int64         // In parts per million.
	since     time.Duration // When the drift last changed.
	gained    time.Duration // What drift had added by then.
	strayed   time.Duration // The same, with losses counted as gains.
	corrected time.Duration // How much of the gain the wall clock has given back.
	jump      time.Duration // How far the wall clock is set off.
	maxJump   time.Duration
}

// read returns the monotonic clock at a true time.
func (c *hostClock) read(now time.Duration) time.Duration { return now + c.gained + c.gaining(now) }

// gaining returns what the present drift has added so far.
func (c *hostClock) gaining(now time.Duration) time.Duration {
	return (now - c.since) / 1000 * time.Duration(c.drift) / 1000
}

func (c *hostClock) wall(now time.Duration) wire.Stamp {
	return WallStart.Add(c.read(now) - c.corrected + c.jump)
}

// lasts returns how long, in true time, the clock takes to advance by d.
func (c *hostClock) lasts(d time.Duration) time.Duration {
	return d * million / time.Duration(million+c.drift)
}

func (c *hostClock) adjust(now, jump time.Duration, drift int64) {
	const maxDrift = million / 10
	gain := c.gaining(now)
	c.gained += gain
	c.strayed += gain.Abs()
	c.since = now
	c.jump += jump
	c.drift = min(max(c.drift+drift, -maxDrift), maxDrift)
	c.maxJump = max(c.maxJump, c.jump)
}

// Skew makes the host's wall clock jump, and both its clocks drift by some parts per million.
// When that is undone, the wall clock is set right again.
func (h *Host) Skew(jump time.Duration, drift int64) (undo func()) {
	c := h.cluster
	if !slices.Contains(c.skewed, h) {
		c.skewed = append(c.skewed, h)
	}
	if jump < 0 || drift != 0 {
		c.Excuses.StaleClocks = true
	}
	h.clock.adjust(c.Now(), jump, drift)
	return func() {
		h.clock.adjust(c.Now(), -jump, -drift)
		h.clock.corrected = h.clock.gained
	}
}

// ClockErrors tells how wrong clocks have ever been, also on retired hosts: the furthest that any host's has
// jumped ahead, the furthest that any other host's has, and all drift added up without its sign.
func (c *Cluster) ClockErrors() (worstJump, secondJump, drift time.Duration) {
	for _, h := range c.skewed {
		secondJump = max(secondJump, min(worstJump, h.clock.maxJump))
		worstJump = max(worstJump, h.clock.maxJump)
		drift += h.clock.strayed + h.clock.gaining(c.Now()).Abs()
	}
	return worstJump, secondJump, drift
}

// TrueTime returns what a correct wall clock says.
func (c *Cluster) TrueTime() wire.Stamp { return WallStart.Add(c.Now() + c.Skipped) }

// A skip is a time that the wall clocks have passed over.
type skip struct{ at, by time.Duration }

// TrueTimeAt returns what a correct wall clock has said at an earlier moment of the run.
func (c *Cluster) TrueTimeAt(moment time.Duration) wire.Stamp {
	then := WallStart.Add(moment)
	for _, s := range c.skips {
		if s.at <= moment {
			then = then.Add(s.by)
		}
	}
	return then
}

// Skip moves the true time and all wall clocks forward, past a time in which nothing would happen.
func (c *Cluster) Skip(d time.Duration) {
	c.Skipped += d
	c.skips = append(c.skips, skip{c.Now(), d})
	c.Excuses.StaleClocks = true
}

// ContinueAt prepares a new cluster for data that another run has written. Its wall clocks
// start so much later than usual, and the stamps in that data are not held against it.
func (c *Cluster) ContinueAt(later time.Duration) {
	c.Skip(later)
	c.Excuses.ForeignStamps = true
}
