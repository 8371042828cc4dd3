package replica

import (
	"strings"

	"github.com/detq/detq/internal/wire"
)

// State is how a replica stands, for people.
type State struct {
	Shard                 wire.Shard
	ID                    wire.ReplicaID
	Role                  string
	Term                  wire.Term
	Leader                wire.NodeID
	Roster                wire.Roster
	Last, Commit, Applied wire.Index
}

// States describes every replica, by shard.
func (h *Host) States() (states []State) {
	for _, r := range h.replicas.Values() {
		status := r.raft.BasicStatus()
		states = append(states, State{
			Shard: r.shard, ID: r.id, Role: strings.ToLower(strings.TrimPrefix(status.RaftState.String(), "State")),
			Term: wire.Term(status.GetTerm()), Leader: wire.ReplicaID(status.Lead).Node(), Roster: r.roster,
			Last: r.log.Last(), Commit: wire.Index(status.GetCommit()), Applied: r.applied,
		})
	}
	return states
}
