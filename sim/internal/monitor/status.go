package monitor

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/cluster"
)

// checkStatus holds what a member reports for its health checks and metrics against all that is known of it.
func (m *Monitor) checkStatus(p *cluster.Process, recount bool) {
	s := p.Node.Status()
	m.checkCounters(p, &s)
	m.checkLoggedCounters(p, &s)
	if recount {
		m.checkMarkedCounters(p, &s.Counters)
	}
	m.checkLog(p, &s)
	m.checkOwnFigures(p, &s)
	c := m.cluster
	knowsMembers := p.Node.Catalog().TopologyRevision == m.condition.topology && c.Catalog.Member(p.Self).Present()
	if c.Now() >= m.changedAt+settleTime && Up(p.Host) && knowsMembers {
		m.checkPeers(p, &s)
	}
	if m.calmSince != 0 {
		m.checkHealth(p, &s)
	}
}

func (m *Monitor) expect(p *cluster.Process, what string, got, want any) {
	if got != want {
		m.cluster.Fail(Reported, "%s reports %v for %s, where %v is true", p.Host.Name, got, what, want)
	}
}

// checkLog requires that each change of a node's status has had its line in the log, once.
func (m *Monitor) checkLog(p *cluster.Process, s *inspect.Node) {
	events := m.accounts[p].events
	m.expect(p, "its live peers, by its log", events["node_up"]-events["node_down"], s.MembersAlive-m.countsItself(p))
	m.expect(p, "whether its disk is stalled, by its log", events["disk_stalled"] > events["disk_answers"], s.DiskStalled)
	m.expect(p, "the stalls of its disk, by its log", uint64(events["disk_stalled"]), s.Counters.DiskStalls)
	if events["ready"] > 1 || events["ready"] == 0 && s.NotReady == "" {
		m.cluster.Fail(Reported, "%s has logged %d times that it is ready, and its status says %q", p.Host.Name, events["ready"], s.NotReady)
	}
}

// countsItself returns 1 if a node is in its own catalog, and otherwise 0.
func (m *Monitor) countsItself(p *cluster.Process) int {
	if p.Node.Catalog().Member(p.Self).ID == 0 {
		return 0
	}
	return 1
}

// checkOwnFigures checks what a node knows without its peers, and so must have right under any fault.
func (m *Monitor) checkOwnFigures(p *cluster.Process, s *inspect.Node) {
	c, a := m.cluster, m.accounts[p]
	stopping := p.Node.StopStage() != node.NotStopping
	m.expect(p, "the revision of its catalog", s.Revision, p.Node.Catalog().Revision)
	m.checkRoutes(p)
	m.expect(p, "whether it serves clients", p.Node.Serves(), p.Host.Roles.Has(wire.FrontendRole) && !stopping && !s.Locked)
	if stopping {
		m.expect(p, "whether it is ready while it stops", s.NotReady == "", false)
	}
	if !m.transfers {
		m.expect(p, "its pending requests", s.PendingRequests, p.OpenRequests()-len(a.unstepped))
	}
	if s.PendingRequests == 0 {
		m.expect(p, "the bytes of no pending request", s.PendingBytes, 0)
	}
	syncs := total(&s.Latencies.Sync)
	shortest := float64(syncs) * c.Plan.SyncTime.Seconds() * 0.4 // A sync takes at least half the usual time, and a clock may be slow.
	longest := (c.Now() - a.startedAt).Seconds() * 1.2
	seconds := s.Latencies.Sync.Seconds
	if syncs > s.Counters.LogSyncs || syncs > s.Counters.LogBytes || seconds < shortest || seconds > longest {
		c.Fail(Reported, "%s has timed %d syncs of its WAL at %g s in all, and counts %d syncs of %d bytes",
			p.Host.Name, syncs, seconds, s.Counters.LogSyncs, s.Counters.LogBytes)
	}
	if uint64(s.Leads) > s.Counters.ElectionsWon || s.Leads > 0 && syncs == 0 {
		c.Fail(Reported, "%s leads %d partitions, after %d elections and %d syncs", p.Host.Name, s.Leads, s.Counters.ElectionsWon, syncs)
	}
}

// checkRoutes requires that a node has told its driver the addresses of its members. The driver keeps routes only to those.
func (m *Monitor) checkRoutes(p *cluster.Process) {
	var want []string
	for _, member := range p.Node.Catalog().Members {
		if member.Present() && member.Address != "" {
			want = append(want, member.Address)
		}
	}
	if !slices.Equal(p.Peers, want) {
		m.cluster.Fail(Reported, "%s has asked for routes to %q, and its members are at %q", p.Host.Name, p.Peers, want)
	}
}

// MemberUp reports whether a member of the newest catalog runs on a host that is [Up].
func (m *Monitor) MemberUp(id wire.NodeID) bool {
	member := m.cluster.Catalog.Member(id)
	h := m.cluster.Host(member.Name)
	return member.Present() && Up(h) && h.Process.Self == id
}

// MajorityUp reports whether most of some replicas are on members that are up.
func (m *Monitor) MajorityUp(replicas []wire.ReplicaID) bool {
	up := 0
	for _, replica := range replicas {
		if m.MemberUp(replica.Node()) {
			up++
		}
	}
	return 2*up > len(replicas)
}

// AllKnowTheMembers reports whether every host that is up is a member, and has heard of the last change of the members.
// In a steady cluster, a node then hears from exactly the members that are up.
func (m *Monitor) AllKnowTheMembers() bool {
	return !slices.ContainsFunc(m.cluster.Hosts, func(h *cluster.Host) bool {
		if !Up(h) {
			return false
		}
		p := h.Process
		isNew := m.cluster.Now()-m.accounts[p].topology.at < time.Second
		return p.Self == 0 || isNew || p.Node.Catalog().TopologyRevision != m.condition.topology
	})
}

// checkPeers checks what a node of a steady cluster says of the others.
func (m *Monitor) checkPeers(p *cluster.Process, s *inspect.Node) {
	if !m.AllKnowTheMembers() {
		return
	}
	cat := m.cluster.Catalog
	var present, up int
	for _, member := range cat.Members {
		if member.Present() {
			present++
		}
		if m.MemberUp(member.ID) {
			up++
		}
	}
	m.expect(p, "the members", s.Members, present)
	m.expect(p, "the live members", s.MembersAlive, up)
	switch hasCaughtUp := m.accounts[p].events["ready"] > 0; {
	case m.MajorityUp(cat.Managers.Replicas):
		m.expect(p, "whether it is ready", s.NotReady == "", hasCaughtUp && !s.Locked)
	case 2*up <= present:
		m.expect(p, "whether it is ready without a majority", s.NotReady == "", false)
	case hasCaughtUp && !s.Locked:
		serves := false
		for _, assignment := range p.Node.Catalog().Assignments() {
			serves = serves || m.MajorityUp(assignment.Replicas)
		}
		m.expect(p, "whether it is ready without the node manager", s.NotReady == "", serves)
	}
}

// checkHealth checks a node of a calm cluster.
func (m *Monitor) checkHealth(p *cluster.Process, s *inspect.Node) {
	c := m.cluster
	if s.Locked { // An operator has taken its key away.
		m.Disturb()
		return
	}
	if s.NotReady != "" || !s.ManagerLed && m.hasFastDisks() || s.DiskFull || s.DiskStalled || s.DamagedSegments > 0 {
		m.failIfCalm("%s reports trouble: %+v", p.Host.Name, *s)
	}
	if c.Now() < max(m.revision.at, m.LeadersSince())+settleTime || c.Now() < c.DisksBusyUntil+100*time.Millisecond && !m.hasFastDisks() {
		return
	}
	var replicas, led int
	for shard, assignment := range c.Catalog.Assignments() {
		if slices.ContainsFunc(assignment.Replicas, func(replica wire.ReplicaID) bool { return replica.Node() == p.Self }) {
			replicas++
		}
		if shard != wire.ManagerShard && c.Leaders[shard] == p.Host {
			led++
		}
	}
	m.expect(p, "the revision of the catalog in a calm cluster", s.Revision, c.Catalog.Revision)
	m.expect(p, "the staleness of its catalog", s.Staleness, time.Duration(0))
	m.expect(p, "its replicas", s.Replicas, replicas)
	m.expect(p, "the partitions that it leads", s.Leads, led)
	if c.Now() > m.applied.at+settleTime && c.Now() > c.DisksBusyUntil {
		m.expect(p, "its replicas that are behind", s.ReplicasBehind, 0)
	}
}
