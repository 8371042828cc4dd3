package nodemgr

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// This file is unclean recovery: a shard that has lost its majority for good goes on from one survivor, and may lose
// confirmed writes. None of it happens until an operator has declared members lost with "cluster recover".

const (
	// electionGrace is how long a shard that lost replicas during a move gets to elect a leader.
	// Its assignment cannot tell who its voters are, and so whether it still has a majority.
	electionGrace = 5 * time.Second
	// recoveryGap puts a recovered catalog's revision above any that the lost nodes can have committed.
	recoveryGap = 1 << 16
)

// An uncleanRecovery is the search for the most up-to-date log among the survivors of one shard.
type uncleanRecovery struct {
	since   monotonic.Instant // When the search began, or a survivor was last seen to be down.
	logEnds map[wire.ReplicaID]*peer.LogEnd
}

// advanceRecoveries asks the survivors of each shard that needs recovery where their logs end.
// It returns forced moves for the shards whose survivors have all answered.
func (m *Manager) advanceRecoveries() (forced []catalog.Reassignment) {
	cat := m.state.catalog
	before := m.leader.recoveries
	m.leader.recoveries = nil
	if !slices.ContainsFunc(cat.Members, func(member catalog.Member) bool { return member.Lost }) {
		return nil
	}
	m.leader.recoveries = map[wire.Shard]*uncleanRecovery{}
	isLost := func(replica wire.ReplicaID) bool { return cat.Member(replica.Node()).Lost }
	for shard, assignment := range cat.Assignments() {
		survivors := slices.DeleteFunc(slices.Clone(assignment.All()), isLost)
		if !m.needsRecovery(shard, assignment, survivors) {
			continue
		}
		recovery := before[shard]
		if recovery == nil {
			recovery = &uncleanRecovery{since: m.env.Now, logEnds: map[wire.ReplicaID]*peer.LogEnd{}}
		}
		m.leader.recoveries[shard] = recovery
		best, complete := m.pollSurvivors(shard, recovery, survivors)
		mayStillElect := assignment.Move != nil && m.env.Now.Sub(recovery.since) < electionGrace
		if complete && !mayStillElect && len(forced) < maxReassignments {
			forced = append(forced, m.forceOnto(best, shard, assignment)...)
		}
	}
	return forced
}

// needsRecovery reports whether a shard has lost replicas, has no leader, and may be unable to elect one.
func (m *Manager) needsRecovery(shard wire.Shard, a catalog.Assignment, survivors []wire.ReplicaID) bool {
	leader, _ := m.heartbeats.Leader(shard)
	switch {
	case len(survivors) == len(a.All()) || leader != 0:
		return false
	case a.Move == nil:
		return len(survivors) < catalog.Majority(len(a.Replicas))
	case a.Move.Forced: // A recovery has been ordered. Another is needed only if the chosen survivor has been lost too.
		return !slices.Contains(survivors, a.Move.To[0])
	default:
		return true
	}
}

// pollSurvivors asks the survivors that have yet to answer. It returns the end of the most
// up-to-date log so far, and whether all survivors are alive and have answered.
func (m *Manager) pollSurvivors(shard wire.Shard, recovery *uncleanRecovery, survivors []wire.ReplicaID) (best peer.LogEnd, complete bool) {
	complete = true
	for _, replica := range survivors {
		end := recovery.logEnds[replica]
		switch {
		case !m.heartbeats.Alive(replica.Node()):
			delete(recovery.logEnds, replica)
			recovery.since = m.env.Now
			complete = false
		case end == nil:
			m.env.Send(replica.Node(), &peer.LogEndQuery{Shard: shard, RepairFirst: len(survivors) > 1})
			complete = false
		case cmp.Or(cmp.Compare(end.Term, best.Term), cmp.Compare(end.Index, best.Index)) > 0:
			best = *end
		}
	}
	return best, complete
}

// forceOnto returns the order that makes the best survivor the shard's only voter. If no survivor has
// a log, the shard starts empty on a random broker. If no broker is up either, there is no order yet.
func (m *Manager) forceOnto(best peer.LogEnd, shard wire.Shard, a catalog.Assignment) []catalog.Reassignment {
	cat := m.state.catalog
	epoch := cat.Revision + 1
	if best.Index > 0 {
		a = a.Toward([]wire.ReplicaID{best.Replica}, epoch)
		a.Move.Forced = true
		return []catalog.Reassignment{{Shard: shard, Assignment: a}}
	}
	brokers := slices.DeleteFunc(cat.EligibleNodes(wire.BrokerRole), func(b catalog.Member) bool { return !m.heartbeats.Staying(b.ID) })
	if len(brokers) == 0 {
		return nil
	}
	broker := brokers[m.env.Rand.IntN(len(brokers))]
	return []catalog.Reassignment{startEmpty(shard, broker.ID, epoch)}
}

// startEmpty returns the order that makes a new replica on a node the whole of a shard.
func startEmpty(shard wire.Shard, on wire.NodeID, epoch wire.Revision) catalog.Reassignment {
	only := []wire.ReplicaID{wire.ReplicaOn(on, uint32(epoch))}
	return catalog.Reassignment{Shard: shard, Assignment: catalog.Assignment{
		Replicas: only, Moved: true, Move: &catalog.Move{Epoch: epoch, To: only, Fewest: 1, Forced: true},
	}}
}

// declareLost returns the members that "cluster recover" changes, or why it must not go ahead.
func declareLost(cat *catalog.Catalog, lost []wire.NodeID, alive func(wire.NodeID) bool) (members []catalog.Member, refusal *api.Error) {
	for _, id := range lost {
		member := cat.Member(id)
		if alive(id) {
			return nil, api.ChangeRefused.Errorf("node %s is running, so it is not lost; nothing was changed. Leave it out", member.Name)
		}
		if member.ID != 0 && !member.Lost {
			member.Lost = true
			members = append(members, member)
		}
	}
	// A replacement deletes the quarantined files of its predecessor once the replicas are rebuilt.
	// Those of a lost member may be the last copy of some messages, so the flag that allows it is cleared.
	for _, member := range cat.Members {
		if member.Replacement && !slices.Contains(lost, member.ID) && slices.ContainsFunc(members, member.ConflictsWith) {
			member.Replacement = false
			members = append(members, member)
		}
	}
	return members, nil
}

// RecoverUnclean takes a front end's call to recover a node manager that has lost its majority. This node starts a new
// one, alone, from its own copy of the catalog. That copy must be the newest, so the call waits until every other member is up.
func RecoverUnclean(env *machine.Env, heartbeats *heartbeat.Monitor, catalogs *metasvc.Service, from wire.NodeID, call *peer.Call) {
	op, ok := call.Op.(*wire.Admin)
	if !ok {
		return
	}
	var cmd catalog.Command
	if err := json.Unmarshal(op.Command, &cmd); err != nil {
		return
	}
	cat := catalogs.Catalog()
	members, refusal := declareLost(cat, cmd.Lost, heartbeats.Alive)
	leader, _ := heartbeats.Leader(wire.ManagerShard)
	unaccounted := func(m catalog.Member) bool {
		return m.Present() && !slices.Contains(cmd.Lost, m.ID) && !heartbeats.Alive(m.ID)
	}
	var result wire.Result
	switch {
	case refusal != nil:
		result = &wire.AdminDone{Revision: cat.Revision, Refusal: api.MustMarshal(refusal)}
	case len(members) == 0: // This is a duplicate of a call that has succeeded.
		result = &wire.AdminDone{Revision: cat.Revision}
	case leader != 0 || catalogs.Behind() || slices.ContainsFunc(cat.Members, unaccounted):
		result = &wire.Retry{}
	default:
		revision := restartManager(env, catalogs, members)
		result = &wire.AdminDone{Revision: revision}
	}
	env.Send(from, &peer.Answer{ID: call.ID, Result: result})
}

// restartManager replaces this node's catalog by one in which it is the node manager's only voter, and returns its revision.
func restartManager(env *machine.Env, catalogs *metasvc.Service, changed []catalog.Member) wire.Revision {
	cat := catalogs.Catalog()
	recovered := cloneCatalog(cat)
	recovered.Revision += recoveryGap
	revision := recovered.Revision + 1
	recovered.Apply(catalog.Change{Revision: revision, TopologyChange: catalog.TopologyChange{
		Members: changed, Reassignments: []catalog.Reassignment{startEmpty(wire.ManagerShard, env.Self, revision)},
	}})
	env.Reach(mark.ManagerRecovered)
	env.Logf(slog.LevelWarn, "manager_rescued", "starting the node manager anew, from revision %d of the catalog", cat.Revision)
	catalogs.Replace(recovered)
	return revision
}

func cloneCatalog(cat *catalog.Catalog) *catalog.Catalog {
	clone, _ := catalog.Decode(cat.Encode()) // What this process has just encoded always decodes.
	return clone
}
