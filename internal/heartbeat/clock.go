package heartbeat

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// A clock estimates a peer's wall clock from this node's monotonic one.
type clock struct {
	known bool
	ahead time.Duration // The peer's wall clock minus this node's monotonic clock.

	// reported is the lowest that ahead has been since [Monitor.ClocksHaveJumped] has last reported this clock, if it ever has.
	reported    time.Duration
	wasReported bool
}

const (
	// maxSlip is the most that one reading lowers the estimate.
	maxSlip = time.Millisecond
	// setBackBy is how far a reading must be below the estimate to show that the peer's clock has been set back.
	setBackBy = time.Minute
)

// observe takes the wall time in a heartbeat that has just arrived. A delayed heartbeat makes the sender's clock seem behind,
// never ahead, so the estimate rises at once and falls slowly. The exception is a clock that has been set back, which observe reports.
func (c *clock) observe(wall wire.Stamp, now monotonic.Instant) (setBack bool) {
	ahead := time.Duration(int64(wall) - int64(now))
	setBack = c.known && ahead <= c.ahead-setBackBy
	if c.known && !setBack {
		ahead = max(ahead, c.ahead-maxSlip)
	}
	c.known = true
	c.ahead = ahead
	return setBack
}

// AgreedTime returns the latest time that most voters' clocks have reached, so one
// wrong clock cannot move it. It reports false until a majority's clocks are known.
func (m *Monitor) AgreedTime(voters []wire.ReplicaID) (wire.Stamp, bool) {
	walls := make([]wire.Stamp, 0, 8)
	for _, voter := range voters {
		if p := m.peer(voter.Node()); p == m.self {
			walls = append(walls, m.env.Wall)
		} else if p.clock.known {
			walls = append(walls, wire.Stamp(m.env.Now).Add(p.clock.ahead))
		}
	}
	need := catalog.Majority(len(voters))
	if len(walls) < need {
		return 0, false
	}
	slices.Sort(walls)
	return walls[len(walls)-need], true
}

// LatestTime returns a time that no node's clock is known to be past.
func (m *Monitor) LatestTime() wire.Stamp {
	latest := m.env.Wall
	for _, p := range m.peers {
		if p.clock.known && p != m.self {
			latest = max(latest, wire.Stamp(m.env.Now).Add(p.clock.ahead))
		}
	}
	return latest
}

// clockJump is by how much a wall clock must gain on the monotonic one to count as having jumped.
const clockJump = 10 * time.Millisecond

// ClocksHaveJumped reports whether any node's wall clock, this one's included, has jumped ahead or become known since that was last reported.
func (m *Monitor) ClocksHaveJumped() (jumped bool) {
	m.self.clock.known = true
	m.self.clock.ahead = time.Duration(int64(m.env.Wall) - int64(m.env.Now))
	for _, p := range m.peers {
		c := &p.clock
		if c.known && (!c.wasReported || c.ahead-c.reported >= clockJump) {
			c.wasReported = true
			c.reported = c.ahead
			jumped = true
		}
		c.reported = min(c.reported, c.ahead)
	}
	return jumped
}
