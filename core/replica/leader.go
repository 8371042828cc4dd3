package replica

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// leaderState is what a replica needs while it leads.
//
// To lead is not yet to serve. A new leader may not have applied all that earlier leaders committed, so
// it serves only once it has applied an entry of its own term. That also protects barriers: with one
// voter, Raft answers a ReadIndex at once from its commit index, which is stale after a restart until then.
type leaderState struct {
	servingTerm wire.Term // The term in which the replica serves, or zero.

	// followerCommit has the commit index that each follower has reported in this term.
	followerCommit map[wire.ReplicaID]wire.Index
	recentApplied  [2]wire.Index     // The applied index at each of the last two ticks, the older first.
	appliedAt      monotonic.Instant // When an entry was last applied.
	// probed is set while Raft handles a rejection or a heartbeat's response. An empty append is then
	// how Raft looks for the end of the follower's log, and must be sent.
	probed bool

	offer    *offer            // The snapshot that followers may pull, or nil.
	returnAt monotonic.Instant // The leadership does not go back to the preferred leader before then.
	// snapshotSent has the indexes of the snapshots that followers have pulled, until they have caught up.
	snapshotSent map[wire.ReplicaID]wire.Index
	moveState

	queuedBarriers []func()  // The callbacks of barriers about which Raft has not been asked yet.
	barriers       []barrier // Those about which it has, oldest first.
	lastBarrier    barrierSerial
}

func (r *Replica) isServing() bool { return r.servingTerm != 0 }

// checkServing starts or stops serving, to match Raft's state. Raft can step down at any
// call, a tick included, and gives no notice, so this is checked around all of its output.
func (r *Replica) checkServing() {
	status := r.raft.BasicStatus()
	if status.RaftState != raft.StateLeader {
		r.stopServing()
		r.followerCommit = nil
		r.offer = nil
		return
	}
	term := wire.Term(status.GetTerm())
	if r.servingTerm != term {
		r.stopServing()
	}
	if !r.isServing() && r.termAt(r.applied) == term {
		r.startServing(term)
	}
}

func (r *Replica) startServing(term wire.Term) {
	h := r.host
	r.endPull()
	r.servingTerm = term
	r.followerState = followerState{votedIn: term}
	r.moveState = moveState{}
	r.returnAt = h.env.Now.Add(h.limits.SteadyAfter)
	h.env.Counters.ElectionsWon++
	h.env.Reach(mark.Elected)
	h.heartbeats.Claim(r.shard, term)
	r.sm.Serve(true)
}

func (r *Replica) stopServing() {
	if !r.isServing() {
		return
	}
	r.servingTerm = 0
	r.queuedBarriers = nil
	r.barriers = nil
	r.host.heartbeats.Claim(r.shard, 0)
	r.sm.Serve(false)
}

// Propose appends an entry to the log, and keeps no reference to data. True does not promise that the
// entry will be committed. False means that it was dropped: the replica does not lead, is handing
// over, or has Limits.UncommittedBytes waiting already.
func (r *Replica) Propose(data []byte) bool {
	r.touch()
	if r.host.env.Happens(mark.RefusedProposal) {
		return false
	}
	return r.raft.Propose(data) == nil
}

// Now returns the latest wall time that most voters' clocks have reached. It reports false until enough of them are known.
func (r *Replica) Now() (wire.Stamp, bool) {
	return r.host.heartbeats.AgreedTime(r.configuration.Voters)
}

// SyncedByAll returns the index up to which every voter has synced the log. Only a leader knows that.
func (r *Replica) SyncedByAll() wire.Index {
	lowest := r.log.Last()
	r.raft.WithProgress(func(_ uint64, _ raft.ProgressType, progress tracker.Progress) {
		if !progress.IsLearner {
			lowest = min(lowest, wire.Index(progress.Match))
		}
	})
	return lowest
}

// Lag returns how many entries the voter that is furthest behind lacks.
func (r *Replica) Lag() wire.Index { return r.log.Last() - r.SyncedByAll() }

// InSync returns the live nodes whose voters have all that was applied two ticks ago.
// The latest entry would be too strict a test: a busy follower is always a little behind it.
func (r *Replica) InSync() (nodes []wire.NodeID) {
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		node := wire.ReplicaID(id).Node()
		upToDate := wire.Index(progress.Match) >= r.recentApplied[0]
		if !progress.IsLearner && upToDate && r.host.heartbeats.Alive(node) {
			nodes = append(nodes, node)
		}
	})
	return nodes
}

// keepsUp reports whether a voter or a learner is alive, is being sent entries as
// they come, and has all that was applied two ticks ago.
func (r *Replica) keepsUp(follower wire.ReplicaID) bool {
	upToDate := false
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id == uint64(follower) {
			upToDate = replicatesThrough(progress, max(r.recentApplied[0], 1))
		}
	})
	return upToDate && r.host.heartbeats.Alive(follower.Node())
}

// replicatesThrough reports whether a follower has synced the log up to an index, and needs neither probing nor a snapshot.
func replicatesThrough(progress tracker.Progress, index wire.Index) bool {
	return progress.State == tracker.StateReplicate && wire.Index(progress.Match) >= index
}
