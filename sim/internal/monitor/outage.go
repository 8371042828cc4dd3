package monitor

import (
	"math/bits"
	"slices"
	"time"

	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/cluster"
)

// When one host goes out of a calm cluster, every shard that keeps its majority soon has another leader.

// These times are those of docs/architecture.md and docs/cluster.md.
const (
	heartbeatGap = 125 * time.Millisecond // The longest between two heartbeats.
	deadAfter    = 900 * time.Millisecond
	// nominatedElection leaves time for a few pre-votes, which fail until the other replicas have noticed the outage too.
	nominatedElection = 400 * time.Millisecond
	// ownElection is for replicas that first wait for a nomination in vain, and then campaign in turn.
	ownElection = nominatedElection + 900*time.Millisecond
	// longestElection is for one that has begun in time. Its votes may split, and its winner may have to send a snapshot.
	longestElection = 10 * time.Second
	handOver        = 300 * time.Millisecond
	longestStop     = 10 * time.Second
)

// An outage is that of one host of a cluster that was calm.
type outage struct {
	host    *cluster.Host
	process *cluster.Process // Nil if it has been killed.
	// The outage has begun between these two moments.
	notBefore, at time.Duration
	silent        bool          // The host is frozen or without power, so its connections have not closed.
	allowed       time.Duration // For the failover, besides what the disks and the network take.
	diskTime      time.Duration // The cluster's total at the beginning.
	failedOver    bool
}

// followOutage is called when the cluster is not as it was before.
func (m *Monitor) followOutage(before condition, sound bool) {
	now := m.condition
	sameHosts := now.hosts == before.hosts && now.boots == before.boots
	switch {
	case !sound || !sameHosts || bits.OnesCount64(now.out) != 1:
		m.outage = nil
	case m.calmSince != 0 && now.injected <= before.injected+1 && now.topology == before.topology:
		m.beginOutage(m.cluster.Hosts[bits.TrailingZeros64(now.out)], now.crashes > before.crashes)
	case now.injected != before.injected || now.out != before.out || now.thaws != before.thaws:
		m.outage = nil
	}
}

func (m *Monitor) beginOutage(h *cluster.Host, crashed bool) {
	c := m.cluster
	if m.LeadersSince() > c.Now()-time.Second || m.revision.at > c.Now()-time.Second {
		return // An election may be under way, as for a new topic.
	}
	o := &outage{host: h, process: h.Process, notBefore: c.Now() - pollInterval, at: c.Now(), diskTime: c.DiskTime()}
	election := nominatedElection
	if m.leaders[wire.ManagerShard].host == h || !m.keepsMajority(c.Catalog.Managers.Replicas, h) {
		election = ownElection
	}
	switch {
	case isStopping(h):
		o.allowed = handOver
	case crashed && h.Process == nil:
		o.allowed = heartbeatGap + election
	default:
		o.silent = true
		o.allowed = deadAfter + machine.TickInterval + election
	}
	m.outage = o
}

func (m *Monitor) keepsMajority(replicas []wire.ReplicaID, without *cluster.Host) bool {
	left := slices.DeleteFunc(slices.Clone(replicas), func(replica wire.ReplicaID) bool { return m.hostOf(replica) == without })
	return 2*len(left) > len(replicas)
}

func (m *Monitor) checkOutage() {
	c, o := m.cluster, m.outage
	if o == nil {
		return
	}
	elapsed := c.Now() - o.at
	if isStopping(o.host) && elapsed > longestStop {
		c.Fail(Calm, "%s was asked to stop in a calm cluster, and still runs after %s", o.host.Name, elapsed)
	}
	if o.failedOver {
		return
	}
	shard, leaderless := m.leaderlessShard(o.host)
	diskTime := c.DiskTime() - o.diskTime
	left := o.process != nil && !o.silent && o.process.Node.StopStage() >= node.HandedOver
	switch {
	case !leaderless:
		o.failedOver = true
	case diskTime > handOver/2: // An election that waits so long for a disk may be overtaken by another.
		o.failedOver = true
	case left && elapsed < handOver:
		c.Fail(Calm, "%s goes on with its stop, though %s has no other leader yet", o.host.Name, c.ShardName(shard))
	case elapsed > longestElection, elapsed > o.allowed+diskTime+20*c.Plan.Latency && !m.electionHasBegun(shard):
		c.Fail(Calm, "%s went out of a calm cluster %s ago, and %s has no other leader yet", o.host.Name, elapsed, c.ShardName(shard))
	}
}

// electionHasBegun reports whether some replica of a shard has gone past the term of its last leader.
func (m *Monitor) electionHasBegun(shard wire.Shard) bool {
	isLater := func(r inspect.Replica) bool { return r.Shard == shard && r.Term > m.leaders[shard].term }
	return slices.ContainsFunc(m.cluster.Hosts, func(h *cluster.Host) bool {
		return Up(h) && slices.ContainsFunc(h.Process.Node.Replicas(), isLater)
	})
}

// leaderlessShard returns a shard that could have a leader on another host than one, and has none.
func (m *Monitor) leaderlessShard(without *cluster.Host) (shard wire.Shard, found bool) {
	c := m.cluster
	for shard, assignment := range c.Catalog.Assignments() {
		if c.Leaders[shard] == without && assignment.Move == nil && m.keepsMajority(assignment.Replicas, without) {
			return shard, true
		}
	}
	return 0, false
}

// checkDeclaredDead fails the run if a node gives a silent peer up too soon.
func (m *Monitor) checkDeclaredDead(h *cluster.Host, line machine.LogLine) {
	m.refresh()
	o := m.outage
	if o == nil || !o.silent || o.process == nil {
		return
	}
	if silence := m.cluster.Now() - o.notBefore + heartbeatGap; silence < deadAfter {
		m.cluster.Fail(Calm, "%s has been frozen for at most %s, and %s logs: %s", o.host.Name, m.cluster.Now()-o.notBefore, h.Name, line.Text)
	}
}
