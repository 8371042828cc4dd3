package nodemgr

import (
	"maps"
	"slices"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

const (
	// minReconcileGap spaces the passes, since each one walks every shard.
	minReconcileGap = 100 * time.Millisecond
	// gapPerPartition widens that gap in a large cluster, so that the passes never take more than a small share of a core.
	gapPerPartition = 20 * time.Microsecond
	// reconcileInterval is how often a pass runs when nothing has happened. Time alone can make a dead node's replicas due for rebuilding.
	reconcileInterval = time.Second
)

// A reconciler is the state of the leader's control loop. Each pass compares the catalog with what heartbeats
// and replicas report, and proposes at most one topology change. The next pass waits until that has been applied.
//
// A new leader needs none of this from the old one: nodes and replicas repeat their hellos and reports until they have had effect.
type reconciler struct {
	replan   bool // Something has happened since the last pass.
	planning bool // The planner is at work, outside the node's step.
	proposed bool // A topology change has been proposed, and not yet applied.
	lastPass monotonic.Instant

	applicants  []*peer.Hello                // The hellos that would change the members, oldest first.
	lastRemoval wire.Revision                // No member has been taken out of the catalog after this revision.
	movesDone   map[wire.Shard]wire.Revision // The epochs of the moves that shards have reported as finished.
	recoveries  map[wire.Shard]*uncleanRecovery
	backoff     placementBackoff
}

// newReconciler does not know when the last member was removed, so it assumes the present revision.
func newReconciler(revision wire.Revision) reconciler {
	return reconciler{movesDone: map[wire.Shard]wire.Revision{}, lastRemoval: revision}
}

// applied takes an entry that has just been applied, and the change that it has made, if any.
func (r *reconciler) applied(e *entry, change *catalog.Change) {
	r.replan = true
	if e.Topology != nil {
		r.proposed = false
	}
	if change == nil {
		return
	}
	if len(change.RemoveMembers) > 0 {
		r.lastRemoval = change.Revision
	}
	if change.RaiseTo != 0 {
		r.applicants = nil // Nothing says that they can run the new version. Those that can will apply again.
	}
}

// Report takes a replica's report: its move is done, its partition has closed, or its log ends at some index.
func (m *Manager) Report(packet peer.Packet) {
	l := m.leader
	if l == nil {
		return
	}
	switch report := packet.(type) {
	case *peer.MoveDone:
		l.movesDone[report.Shard] = max(l.movesDone[report.Shard], report.Epoch)
		l.replan = true
	case *peer.PartitionClosed:
		m.noteClosed(report)
	case *peer.LogEnd:
		if recovery := l.recoveries[report.Shard]; recovery != nil {
			recovery.logEnds[report.Replica] = report
			l.replan = true
		}
	default:
		// The node gives the other packets to other roles.
	}
}

// reconcile runs a pass if one is due.
func (m *Manager) reconcile() {
	l := m.leader
	sinceLast := m.env.Now.Sub(l.lastPass)
	gap := max(minReconcileGap, gapPerPartition*time.Duration(m.state.catalog.Usage().Partitions))
	if l.proposed || l.planning || sinceLast < gap {
		return
	}
	due := l.replan || m.canRaise() || sinceLast >= reconcileInterval
	if !due {
		return
	}
	l.replan = false
	l.lastPass = m.env.Now
	urgent := m.urgentTopologyChange()
	if urgent.Empty() {
		m.startPlanning()
	} else {
		m.proposeTopology(urgent)
	}
}

func (m *Manager) proposeTopology(change catalog.TopologyChange) {
	m.leader.proposed = m.proposeEntry(entry{Topology: &change, PlannedAt: m.state.catalog.TopologyRevision})
}

// startPlanning has the planner go through a copy of the catalog, and proposes what it finds unless the topology has changed meanwhile.
func (m *Manager) startPlanning() {
	l := m.leader
	l.planning = true
	l.backoff.advance(m.env.Now)
	cat := m.state.catalog.CopyByID()
	nodes := healthOf(cat.Members, m.heartbeats)
	rebuildAfter := m.limits.RebuildAfter
	var change catalog.TopologyChange
	work := func() { change = plan(cat, nodes, rebuildAfter, &l.backoff) }
	m.env.Compute(work, func() {
		l.planning = false
		if m.leader != l || m.state.catalog.TopologyRevision != cat.TopologyRevision {
			return
		}
		change.RemoveMembers = m.removableMembers()
		if !change.Empty() {
			m.proposeTopology(change)
		}
	})
}

// urgentTopologyChange returns the most urgent of the changes that need no planner, or an empty one.
func (m *Manager) urgentTopologyChange() catalog.TopologyChange {
	if m.canRaise() {
		m.env.Reach(mark.VersionProposed)
		return catalog.TopologyChange{RaiseTo: wire.LatestVersion}
	}
	admitted := m.admitNext()
	if admitted != nil {
		return catalog.TopologyChange{Members: admitted}
	}
	finished := m.takeFinishedMoves()
	if finished != nil {
		return catalog.TopologyChange{Reassignments: finished}
	}
	return catalog.TopologyChange{Reassignments: m.advanceRecoveries()}
}

// takeFinishedMoves returns the final assignments of the shards that have reported their moves as done.
// They no longer include the old replicas, which is what makes the nodes delete those.
func (m *Manager) takeFinishedMoves() (finished []catalog.Reassignment) {
	done := m.leader.movesDone
	if len(done) == 0 {
		return nil
	}
	for _, shard := range slices.Sorted(maps.Keys(done)) {
		assignment, _ := m.state.catalog.Assignment(shard)
		if assignment.Move != nil && done[shard] == assignment.Move.Epoch && len(finished) < maxReassignments {
			final := catalog.Assignment{Replicas: assignment.Move.To, Moved: true}
			finished = append(finished, catalog.Reassignment{Shard: shard, Assignment: final})
		}
	}
	clear(done) // The shards that did not fit into this change will report again.
	m.leader.replan = true
	m.env.Counters.MovesFinished += uint64(len(finished))
	return finished
}
