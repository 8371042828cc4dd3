// Package heartbeat tells a node which of its peers are alive, which shards they lead, and what time most of them think it is.
//
// Every node sends a heartbeat to every other. That one heartbeat stands in for the Raft heartbeats of all the shards that
// the two share, so an idle shard sends nothing. Raft's followers are never ticked, and would trust a dead leader for ever:
// they learn from here that its node is down, or no longer claims the shard in that term.
//
// All that the package reports is a hint. Safety rests on Raft alone. Start at [Monitor.Step].
package heartbeat

import (
	"log/slog"
	"slices"
	"sort"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

const (
	// Interval is the time between two rounds of heartbeats.
	Interval = 100 * time.Millisecond
	// DeadAfter is how long a node may be silent before it counts as dead.
	DeadAfter = 900 * time.Millisecond

	// earlierBootAfter is how long a node must have been silent before a heartbeat with a lower boot number counts again.
	earlierBootAfter = 2 * DeadAfter
	// usualTickGap is the longest time between two ticks that does not suggest that this node's process was paused.
	usualTickGap = 4 * machine.TickInterval
)

// News is what has changed since the last call of [Monitor.TakeNews].
type News struct {
	Nodes  []wire.NodeID // Nodes that have died, come back or restarted.
	Shards []wire.Shard  // Shards that any node, this one included, has begun or ceased to claim.
}

// A Monitor sends one node's heartbeats, and keeps what that node has learned from those of the others.
type Monitor struct {
	env   *machine.Env
	peers []*peerState // The present members, sorted by id. This node is always among them.
	self  *peerState
	news  News

	own       ownClaims
	deleted   catalog.Tombstones // Claims to the partitions of these topics are ignored.
	serial    uint64             // That of the last heartbeat sent.
	nextRound monotonic.Instant  // When all peers next get a heartbeat.
	anyOwed   bool               // Some peer's heartbeatOwed is set.
	lastTick  monotonic.Instant
}

// A peerState is what a node last said of itself.
type peerState struct {
	catalog.Member
	alive       bool
	heardAt     monotonic.Instant // When its last heartbeat came or, before the first, when it became known as a member.
	stableSince monotonic.Instant // When it last came up, restarted or changed its lifecycle.
	boot        wire.Boot
	serial      uint64
	pressure    peer.DiskPressure
	memory      peer.Memory
	lifecycle   peer.Lifecycle
	revision    wire.Revision
	clock       clock
	versions    peer.VersionInfo

	claims        map[wire.Shard]wire.Term
	claimsKnown   peer.ClaimsVersion // How far this node knows the peer's claims.
	claimsAcked   peer.ClaimsVersion // How far the peer knows this node's claims.
	heartbeatOwed bool               // The peer should get a heartbeat without waiting for the next round.
}

// New returns a Monitor that has heard from nobody yet.
func New(env *machine.Env, boot wire.Boot, members []catalog.Member) *Monitor {
	self := &peerState{Member: catalog.Member{ID: env.Self}, alive: true, boot: boot, stableSince: env.Now, claims: map[wire.Shard]wire.Term{}}
	m := &Monitor{env: env, peers: []*peerState{self}, self: self, lastTick: env.Now}
	m.SetMembers(members)
	return m
}

// SetMembers takes the members from the catalog. One that is replaced, lost or no longer listed counts as dead.
func (m *Monitor) SetMembers(members []catalog.Member) {
	peers := []*peerState{m.self}
	for _, member := range members {
		if member.ID == m.self.ID || !member.Present() {
			continue
		}
		p := m.peer(member.ID)
		if p.ID == 0 {
			p.heardAt = m.env.Now
			p.claims = map[wire.Shard]wire.Term{}
			m.sendSoon()
		}
		p.Member = member
		peers = append(peers, p)
	}
	for _, p := range m.peers {
		if !slices.Contains(peers, p) {
			m.setAlive(p, false, "it is no longer a member")
		}
	}
	slices.SortFunc(peers, func(a, b *peerState) int { return int(a.ID) - int(b.ID) })
	m.peers = peers
}

// peer returns the state of a present member. For any other id it returns a new zero state, which reads as a dead node.
func (m *Monitor) peer(id wire.NodeID) *peerState {
	// This search is inlined, unlike the one in package slices.
	i := sort.Search(len(m.peers), func(i int) bool { return m.peers[i].ID >= id })
	if i == len(m.peers) || m.peers[i].ID != id {
		return &peerState{}
	}
	return m.peers[i]
}

// Alive reports whether a node has been heard from lately.
func (m *Monitor) Alive(id wire.NodeID) bool { return m.peer(id).alive }

// Staying reports whether a node is alive and fit to lead: it is not about to stop, and its disk answers.
func (m *Monitor) Staying(id wire.NodeID) bool {
	p := m.peer(id)
	return p.alive && p.lifecycle == peer.Staying
}

// StableFor returns for how long a node has been [Monitor.Staying] without a break, or 0 if it is not.
func (m *Monitor) StableFor(id wire.NodeID) time.Duration {
	if !m.Staying(id) {
		return 0
	}
	return m.env.Now.Sub(m.peer(id).stableSince)
}

// Silence returns the time since a dead member was last heard from, or 0 if it is alive or not a present member.
// The time counts from this node's start at the earliest.
func (m *Monitor) Silence(id wire.NodeID) time.Duration {
	if p := m.peer(id); p.ID != 0 && !p.alive {
		return m.env.Now.Sub(p.heardAt)
	}
	return 0
}

// Stalled reports whether a live node says that its disk does not answer.
func (m *Monitor) Stalled(id wire.NodeID) bool {
	p := m.peer(id)
	return p.alive && p.lifecycle == peer.Stalled
}

// DiskPressure returns how full a node's disk is. A dead node counts as having space, so that it makes nobody refuse a publish.
func (m *Monitor) DiskPressure(id wire.NodeID) peer.DiskPressure {
	if p := m.peer(id); p.alive {
		return p.pressure
	}
	return peer.PressureOK
}

// AnyDiskFull reports whether the disk of any live node is full.
func (m *Monitor) AnyDiskFull() bool {
	return slices.ContainsFunc(m.peers, func(p *peerState) bool { return p.alive && p.pressure >= peer.PressureFull })
}

// MajorityAlive reports whether most of a shard's voters are on live nodes.
func (m *Monitor) MajorityAlive(voters []wire.ReplicaID) bool {
	alive := 0
	for _, voter := range voters {
		if m.Alive(voter.Node()) {
			alive++
		}
	}
	return alive >= catalog.Majority(len(voters))
}

// Revision returns the revision of the catalog that a node last said is on its disk.
func (m *Monitor) Revision(id wire.NodeID) wire.Revision { return m.peer(id).revision }

// SetDiskPressure sets what this node says of its disk.
func (m *Monitor) SetDiskPressure(pressure peer.DiskPressure) {
	if pressure != m.self.pressure {
		m.self.pressure = pressure
		m.sendSoon()
	}
}

// Memory returns what a node says of its memory. Of a dead node nothing is known, so it makes nobody refuse a publish.
func (m *Monitor) Memory(id wire.NodeID) peer.Memory {
	if p := m.peer(id); p.alive {
		return p.memory
	}
	return peer.Memory{}
}

// SetMemory sets what this node says of its memory.
func (m *Monitor) SetMemory(memory peer.Memory) {
	if memory.Pressure != m.self.memory.Pressure {
		m.sendSoon()
	}
	m.self.memory = memory
}

// SetRevision sets the revision of the catalog that this node says is on its disk.
func (m *Monitor) SetRevision(revision wire.Revision) {
	if revision != m.self.revision {
		m.self.revision = revision
		m.sendSoon()
	}
}

// SetLifecycle sets whether this node says that it is staying, leaving, gone or stalled.
func (m *Monitor) SetLifecycle(lifecycle peer.Lifecycle) {
	if lifecycle != m.self.lifecycle {
		m.self.lifecycle = lifecycle
		m.self.stableSince = m.env.Now
		m.sendSoon()
	}
}

// sendSoon makes the next Flush send a heartbeat to every peer.
func (m *Monitor) sendSoon() { m.nextRound = 0 }

// owe makes the next Flush send a heartbeat to one peer.
func (m *Monitor) owe(p *peerState) {
	p.heartbeatOwed = true
	m.anyOwed = true
}

// TakeNews returns what has changed, and forgets it.
func (m *Monitor) TakeNews() News {
	news := m.news
	m.news = News{}
	return news
}

// Step takes a peer's heartbeat.
func (m *Monitor) Step(from wire.NodeID, heartbeat *peer.Heartbeat) {
	p := m.peer(from)
	if p == m.self || p.ID == 0 || m.isStale(p, heartbeat) {
		return
	}
	restarted := heartbeat.Boot != p.boot
	if !p.alive || restarted || heartbeat.Lifecycle != p.lifecycle {
		p.stableSince = m.env.Now
	}
	if restarted {
		p.boot = heartbeat.Boot
		p.claimsKnown = 0
		clear(p.claims)
		m.owe(p)
		m.news.Nodes = append(m.news.Nodes, from)
	}
	p.serial = heartbeat.Serial
	p.heardAt = m.env.Now
	p.lifecycle = heartbeat.Lifecycle
	p.pressure = heartbeat.DiskPressure
	p.memory = heartbeat.Memory
	p.revision = heartbeat.Revision
	p.versions = heartbeat.Versions
	setBack := p.clock.observe(heartbeat.Wall, m.env.Now)
	m.env.ReachIf(setBack, mark.ClockSetBack)
	// An acknowledgement of the claims that this node made before its own restart says nothing of those that it has made since.
	p.claimsAcked = 0
	if heartbeat.SeenBoot == m.self.boot {
		p.claimsAcked = heartbeat.SeenClaims
	}
	m.takeClaims(p, heartbeat)
	m.setAlive(p, heartbeat.Lifecycle != peer.Gone, "it has stopped")
}

// isStale reports whether a heartbeat is a duplicate, or was overtaken by a later one from the same node.
func (m *Monitor) isStale(p *peerState, heartbeat *peer.Heartbeat) bool {
	if heartbeat.Boot < p.boot {
		// The later boot may have been a process that ran on a copy of the data directory. The original must not be ignored for good.
		return m.Silence(p.ID) < earlierBootAfter
	}
	return heartbeat.Boot == p.boot && heartbeat.Serial <= p.serial
}

// Lost takes the transport's hint that a node's connection has closed. The node counts as dead until its next heartbeat.
func (m *Monitor) Lost(id wire.NodeID) {
	if p := m.peer(id); p != m.self {
		m.setAlive(p, false, "its connection has closed")
	}
}

func (m *Monitor) setAlive(p *peerState, alive bool, whyDead string) {
	if p.alive == alive {
		return
	}
	p.alive = alive
	m.news.Nodes = append(m.news.Nodes, p.ID)
	if alive {
		m.env.Logf(slog.LevelInfo, "node_up", "node %s is up", p.Name)
	} else {
		m.env.Logf(slog.LevelWarn, "node_down", "node %s is down: %s", p.Name, whyDead)
	}
}

// Tick declares silent nodes dead.
func (m *Monitor) Tick() {
	// While this node's own process was paused it could hear nobody, so that time does not count as the peers' silence.
	paused := m.env.Now.Sub(m.lastTick) - usualTickGap
	m.lastTick = m.env.Now
	for _, p := range m.peers {
		if paused > 0 {
			p.heardAt = min(p.heardAt.Add(paused), m.env.Now)
		}
		if p != m.self && m.env.Now.Sub(p.heardAt) >= DeadAfter {
			m.setAlive(p, false, "it has gone silent")
		}
	}
}

// Flush sends a heartbeat to every peer if a round is due, and otherwise to the peers that are owed one.
func (m *Monitor) Flush() {
	roundDue := m.env.Now >= m.nextRound
	if !roundDue && !m.anyOwed {
		return
	}
	m.anyOwed = false
	if roundDue {
		// The next round is due half a tick early, so that a tick that comes a little late does not make it slip by a whole one.
		m.nextRound = m.env.Now.Add(Interval - machine.TickInterval/2)
	}
	m.serial++
	for _, p := range m.peers {
		if p != m.self && (roundDue || p.heartbeatOwed) {
			m.send(p)
		}
	}
}

func (m *Monitor) send(to *peerState) {
	to.heartbeatOwed = false
	m.env.Send(to.ID, &peer.Heartbeat{
		Boot:         m.self.boot,
		Serial:       m.serial,
		Lifecycle:    m.self.lifecycle,
		DiskPressure: m.self.pressure,
		Memory:       m.self.memory,
		Wall:         m.env.Wall,
		Revision:     m.self.revision,
		Since:        to.claimsAcked,
		Until:        m.own.version,
		Claims:       m.own.since(to.claimsAcked),
		SeenBoot:     to.boot,
		SeenClaims:   to.claimsKnown,
		Versions:     m.self.versions,
	})
}
