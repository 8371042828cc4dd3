package monitor

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/transport"
)

// In a calm cluster, each node sends each other 10 to 13 heartbeats a second, and a shard that is idle sends nothing.

// traffic is what the monitor knows of the frames that nodes send.
type traffic struct {
	lastData    time.Duration // When the last frame was sent that is no heartbeat.
	lastRequest time.Duration // When the last request was submitted or answered.
	firstIdle   time.Duration // When a shard first sent something after the cluster had last had work.

	countedSince time.Duration
	heartbeats   int
}

func (t *traffic) beginCount(now time.Duration) {
	t.countedSince = now
	t.heartbeats = 0
}

// Sent is called for each frame that leaves a node.
func (m *Monitor) Sent(p *cluster.Process, s machine.Send) {
	if s.Class == transport.Heartbeat {
		if s.To != transport.Everyone { // Only hellos go to everyone.
			m.traffic.heartbeats++
		}
		return
	}
	m.traffic.lastData = m.cluster.Now()
	if m.calmSince != 0 && !m.transfers {
		m.checkIdleFrame(p, s)
	}
}

// checkIdleFrame fails the run if nodes go on talking though they have nothing to replicate. One
// exchange is no proof of that, since a timer may have made a leader propose an entry.
func (m *Monitor) checkIdleFrame(p *cluster.Process, s machine.Send) {
	c, t := m.cluster, &m.traffic
	idleSince := max(m.calmSince, t.lastRequest, m.applied.at) + time.Second
	hasRequests := func(h *cluster.Host) bool { return h.Process != nil && h.Process.OpenRequests() > 0 }
	if c.Now() < idleSince || slices.ContainsFunc(c.Hosts, hasRequests) {
		return
	}
	frame, _ := peer.ParseFrame(s.Frame) // The checker "durable" objects to a frame that cannot be parsed.
	for _, packet := range frame.Packets {
		switch {
		case servesOutbox(packet):
		case t.firstIdle < idleSince || c.Now() <= c.DisksBusyUntil:
			t.firstIdle = c.Now()
		case c.Now()-t.firstIdle > time.Second:
			m.failIfCalm("%s still sends packets such as %T%+.100v, though there is no request and no entry", p.Host.Name, packet, packet)
		}
	}
}

// servesOutbox reports whether a packet may be due to an outbox that cannot be shipped, which lasts for as long as its target is full.
func servesOutbox(packet peer.Packet) bool {
	switch packet.(type) {
	case *peer.Call, *peer.Answer, *peer.PartitionClosed:
		return true
	default:
		return false
	}
}

func (m *Monitor) checkHeartbeats() {
	// The bounds are wider than the promise, since the count covers few rounds.
	const least, most = 9, 15
	c, t := m.cluster, &m.traffic
	span := c.Now() - t.countedSince
	if lastNews := max(m.revision.at, m.LeadersSince()); lastNews > t.countedSince-settleTime { // News is sent at once, on top.
		t.beginCount(c.Now())
		return
	}
	if span < 2*time.Second {
		return
	}
	pairs := float64(len(c.Hosts) * (len(c.Hosts) - 1))
	if sent := float64(t.heartbeats); sent < least*pairs*span.Seconds() || sent > most*pairs*span.Seconds() {
		m.failIfCalm("its %d nodes have sent %d heartbeats in %s", len(c.Hosts), t.heartbeats, span)
	}
	t.beginCount(c.Now())
}
