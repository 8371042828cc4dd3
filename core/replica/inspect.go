package replica

import (
	"strings"

	"go.etcd.io/raft/v3"

	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/wire"
)

// States describes every replica, in the order of their shards.
//
// It copies plain fields out of Raft's status. Neither Status.String nor the printed form of a protobuf
// value is stable from run to run, so they must never reach a trace or anything else that is compared.
func (h *Host) States() (states []inspect.Replica) {
	for _, r := range h.replicas.Values() {
		status := r.raft.BasicStatus()
		states = append(states, inspect.Replica{
			Shard:         r.shard,
			ID:            r.id,
			Role:          strings.ToLower(strings.TrimPrefix(status.RaftState.String(), "State")),
			Term:          wire.Term(status.GetTerm()),
			Leader:        wire.ReplicaID(status.Lead).Node(),
			Configuration: r.configuration,
			Last:          r.log.Last(),
			Commit:        wire.Index(status.GetCommit()),
			Applied:       r.applied,
		})
	}
	return states
}

// Counts returns how many replicas this node has, and how many of them have no leader or trail their leader.
func (h *Host) Counts() (replicas, behind int) { return h.replicas.Len(), h.behind }

func (r *Replica) setBehind(behind bool) {
	switch {
	case behind && !r.behind:
		r.host.behind++
	case !behind && r.behind:
		r.host.behind--
	}
	r.behind = behind
}

// caughtUp reports whether the replica serves, or has applied all that it knows its leader to have committed.
func (r *Replica) caughtUp() bool {
	if r.isLeader() {
		return r.isServing()
	}
	hasLeader := r.raft.BasicStatus().Lead != raft.None
	return hasLeader && r.applied >= max(r.leaderCommit, 1) // A new replica is at 0 until it has its snapshot.
}
