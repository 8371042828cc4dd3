package monitor

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// A cluster is steady when its condition has not changed for settleTime, and nothing is wrong but that
// hosts are out: down, frozen or stopping. Every node that runs must then know which others do.
//
// A steady cluster is calm from the moment when no host is out, no replica moves, and every replica has caught up.
// It stays calm until its condition changes. So a node cannot end the calm by falling behind or by calling an election.

// settleTime outlasts the silence after which a node counts as dead, and the longest pause between two copies of a call.
const settleTime = 1500 * time.Millisecond

// A condition sums up all that the simulator or an operator has done to a cluster.
type condition struct {
	injected, crashes int
	hosts, boots      int
	thaws             int    // A host that is out at two looks may have run, and been heard, between them.
	out               uint64 // A bit for each host that is out, by its place among the hosts.
	keyRotations      int
	topology          wire.Revision
}

// Up reports whether a host has a process that is neither frozen nor stopping. The host may be nil.
func Up(h *cluster.Host) bool {
	return h != nil && h.Process != nil && !h.Paused() && h.Process.Node.StopStage() == node.NotStopping
}

func (m *Monitor) presentCondition() condition {
	c := m.cluster
	now := condition{injected: m.faults.Injected(), crashes: m.faults.Counts[plan.Crash], hosts: len(c.Hosts), keyRotations: c.KeyRotations}
	for i, h := range c.Hosts {
		now.boots += h.Boots
		now.thaws += h.Thaws
		if !Up(h) {
			now.out |= 1 << i
		}
	}
	if c.Catalog != nil {
		now.topology = c.Catalog.TopologyRevision
	}
	return now
}

// refresh ends the calm if the cluster's condition has changed.
func (m *Monitor) refresh() {
	c := m.cluster
	before := m.condition
	m.condition = m.presentCondition()
	// A scenario may have a network or disks so slow that detq's timeouts run out without any fault.
	tooSlow := c.Plan.Latency > 10*time.Millisecond || c.Plan.SyncTime > 20*time.Millisecond
	sound := m.begun && !tooSlow && c.Catalog != nil && m.faults.OnlyOutages()
	if sound && m.condition == before && !slices.ContainsFunc(c.Hosts, isStopping) {
		return
	}
	m.followOutage(before, sound)
	if sound && m.calmSince != 0 {
		m.checkNewMoves(before)
	}
	m.Disturb()
}

// isStopping reports whether a host is on its way out. Its peers still hear from it.
func isStopping(h *cluster.Host) bool { return h.Process != nil && !h.Paused() && !Up(h) }

// Disturb ends the calm. It is for whatever hinders the nodes and is no fault that the injector knows of.
func (m *Monitor) Disturb() {
	m.changedAt = m.cluster.Now()
	m.calmSince = 0
	m.requests.open = nil
}

// SteadySince returns since when every node must know which hosts are [Up]. It reports false if the cluster is not steady.
func (m *Monitor) SteadySince() (since time.Duration, steady bool) {
	m.refresh()
	since = m.changedAt + settleTime
	return since, m.cluster.Now() >= since
}

// CalmSince returns since when nothing has been wrong with the cluster, and nothing has
// been left to repair or to move. It reports false if the cluster is not calm.
func (m *Monitor) CalmSince() (since time.Duration, calm bool) {
	if m.calmSince != 0 {
		m.refresh()
	}
	return m.calmSince, m.calmSince != 0
}

// CalmFor returns for how long the cluster has been calm, or zero if it is not.
func (m *Monitor) CalmFor() time.Duration {
	if since, calm := m.CalmSince(); calm {
		return m.cluster.Now() - since
	}
	return 0
}

// noticeCalm begins a calm period if the cluster has come to rest.
func (m *Monitor) noticeCalm() {
	c := m.cluster
	if c.Now() < m.changedAt+settleTime || m.condition.out != 0 || !m.hasFinalShape() {
		return
	}
	for _, h := range c.Hosts {
		s := h.Process.Node.Status()
		if s.NotReady != "" || s.DiskFull || s.DiskStalled || s.DamagedSegments > 0 || s.Revision != c.Catalog.Revision {
			return
		}
	}
	leaders := m.presentLeaders()
	for _, h := range c.Hosts {
		for _, r := range h.Process.Node.Replicas() {
			if leader := leaders[r.Shard]; leader.host == nil || r.Term != leader.term || r.Applied < leader.last {
				return
			}
		}
	}
	m.calmSince = c.Now()
	m.leaders = leaders
	m.traffic.beginCount(c.Now())
}

// hasFinalShape reports whether the hosts are the members, and no replica is on its way.
func (m *Monitor) hasFinalShape() bool {
	c := m.cluster
	unsettled := func(member catalog.Member) bool {
		h := c.Host(member.Name)
		return !member.Present() || member.State == api.Leaving || h == nil || h.Process.Self != member.ID
	}
	if len(c.Catalog.Members) != len(c.Hosts) || c.Catalog.Rebalancing || slices.ContainsFunc(c.Catalog.Members, unsettled) {
		return false
	}
	if c.Plan.Encrypted && c.Catalog.Keyring == nil { // Requests wait until encryption has begun.
		return false
	}
	for _, assignment := range c.Catalog.Assignments() {
		if assignment.Move != nil {
			return false
		}
	}
	return true
}

// A leadership says who leads a shard, by the Raft state of that replica.
type leadership struct {
	host *cluster.Host
	term wire.Term
	last wire.Index
}

func leads(r inspect.Replica) bool { return r.Role == "leader" }

// presentLeaders returns the leader with the highest term of each shard, among the hosts that are up.
func (m *Monitor) presentLeaders() map[wire.Shard]leadership {
	leaders := map[wire.Shard]leadership{}
	for _, h := range m.cluster.Hosts {
		if !Up(h) {
			continue
		}
		for _, r := range h.Process.Node.Replicas() {
			if leads(r) && r.Term > leaders[r.Shard].term {
				leaders[r.Shard] = leadership{h, r.Term, r.Last}
			}
		}
	}
	return leaders
}

// LeadersSince returns since when no shard has changed its leader, or been about to.
func (m *Monitor) LeadersSince() time.Duration {
	const handoverTime = 2 * time.Second // Raft gives a handover up after 1.5 s.
	if m.handovers.at > m.elections.at {
		return m.handovers.at + handoverTime
	}
	return m.elections.at
}
