package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A handover stops its partition for a round trip or two, so a node
// returns at most maxReturns leaderships in each returnInterval.
const (
	returnInterval = 250 * time.Millisecond
	maxReturns     = 16
)

// Yield says whether the replicas are to hand over their leaderships, and seek no new ones. That is for a node
// that is about to stop, or whose disk has stalled. A shard that could have no other leader keeps this one.
func (h *Host) Yield(yielding bool) {
	if yielding == h.yielding {
		return
	}
	h.yielding = yielding
	for _, r := range h.replicas.Values() {
		r.touch()
		if yielding && r.isLeader() {
			r.handOver(r.configuration.Voters)
		}
	}
}

// HandedOver reports whether every shard that could have a leader on another node has one there.
func (h *Host) HandedOver() bool {
	for _, r := range h.replicas.Values() {
		leader, _ := h.heartbeats.Leader(r.shard)
		ledElsewhere := leader != 0 && leader != h.env.Self
		if !ledElsewhere && r.othersHaveMajority() {
			return false
		}
	}
	return true
}

// shouldYield reports whether the node is yielding, and the shard can have another leader.
func (r *Replica) shouldYield() bool { return r.host.yielding && r.othersHaveMajority() }

// othersHaveMajority reports whether the other live voters are a majority, and one of them is fit to lead.
func (r *Replica) othersHaveMajority() bool {
	alive := 0
	anyStaying := false
	for _, voter := range r.configuration.Voters {
		if voter == r.id || !r.host.heartbeats.Alive(voter.Node()) {
			continue
		}
		alive++
		if r.host.heartbeats.Staying(voter.Node()) {
			anyStaying = true
		}
	}
	return anyStaying && alive >= catalog.Majority(len(r.configuration.Voters))
}

func (r *Replica) isHandingOver() bool { return r.raft.BasicStatus().LeadTransferee != raft.None }

// handOver starts to transfer the leadership to the most up-to-date of some voters.
// All that have the applied entries count as equal, and one is picked at random so that a node's leaderships spread.
func (r *Replica) handOver(among []wire.ReplicaID) {
	if r.isHandingOver() {
		return
	}
	if r.host.yielding && !r.othersHaveMajority() {
		return // The new leader would lose its majority as soon as this node stops.
	}
	var best []uint64
	var bestMatch wire.Index
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		voter := wire.ReplicaID(id)
		eligible := voter != r.id && slices.Contains(among, voter) && r.host.heartbeats.Staying(voter.Node())
		match := min(wire.Index(progress.Match), r.applied)
		if !eligible || match < bestMatch {
			return
		}
		if match > bestMatch {
			best = best[:0]
			bestMatch = match
		}
		best = append(best, id)
	})
	if len(best) > 0 {
		r.raft.TransferLeader(best[r.host.env.Rand.IntN(len(best))])
	}
}

// returnLeads hands partitions back to their preferred leaders, which restores the balance after a failover.
func (h *Host) returnLeads() {
	if h.env.Now < h.returnAt {
		return
	}
	h.returnAt = h.env.Now.Add(returnInterval)
	returned := 0
	h.standIns.Scan(func(_ wire.Shard, r *Replica) bool {
		if r.shouldReturnLead() {
			r.returnAt = h.env.Now.Add(3 * h.limits.SteadyAfter) // A handover that fails is not tried again soon.
			r.handOver(r.assignment.Replicas[:1])
			r.touch()
			h.env.Counters.LeadsReturned++
			h.env.Reach(mark.LeadReturned)
			returned++
		}
		return returned < maxReturns
	})
}

// standsIn reports whether this replica serves a partition in place of its preferred leader.
func (r *Replica) standsIn() bool {
	return r.isServing() && r.assignment.Replicas[0] != r.id && r.shard != wire.ManagerShard
}

func (r *Replica) noteStandIn() {
	if r.standsIn() {
		r.host.standIns.Set(r.shard, r)
	} else {
		r.host.standIns.Delete(r.shard)
	}
}

// shouldReturnLead reports whether this replica serves a partition in place
// of a preferred leader that has been up for a while, and has caught up.
func (r *Replica) shouldReturnLead() bool {
	h := r.host
	preferred := r.assignment.Replicas[0]
	if !r.standsIn() || r.assignment.Move != nil || h.env.Now < r.returnAt {
		return false
	}
	steady := h.heartbeats.StableFor(preferred.Node()) >= h.limits.SteadyAfter
	return steady && r.isVoter(preferred) && r.keepsUp(preferred)
}
