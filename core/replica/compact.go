package replica

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// compactLogs runs after each checkpoint.
func (h *Host) compactLogs() {
	spareBytes := h.limits.LogBytes
	for _, r := range h.uncompacted.Take() {
		if r.dropped {
			continue
		}
		r.compact(&spareBytes)
		if r.applied > r.log.Base.Index {
			h.uncompacted.Add(r)
		}
	}
}

// compact drops the entries that had been applied by the checkpoint before. Staying one checkpoint behind spares a
// follower that lags only a little a snapshot. Older entries that a follower needs are kept if spareBytes, which they use up, allows.
func (r *Replica) compact(spareBytes *int) {
	if r.compactTo > r.applied {
		r.panicf("compacting the log to index %d, with only %d applied", r.compactTo, r.applied)
	}
	if r.host.env.Happens(mark.EarlySnapshot) {
		r.compactTo = r.applied
	}
	to := r.compactTo
	r.compactTo = r.applied
	base := r.log.Base.Index
	if needed := r.neededAfterSnapshots(to); needed < to {
		bytes := 0
		for _, entry := range r.log.Entries[needed-base : to-base] {
			bytes += len(entry.GetData()) + entryOverheadBytes
		}
		if bytes <= *spareBytes {
			r.host.env.Reach(mark.LogKept)
			*spareBytes -= bytes
			to = needed
		}
	}
	if to > base {
		r.log.Base.Term = r.termAt(to) // Before the base moves, since termAt counts from it.
		r.log.Base.Index = to
		r.log.Entries = append([]*pb.Entry(nil), r.log.Entries[to-base:]...) // A copy, so that the dropped entries can be freed.
	}
}

// neededAfterSnapshots returns the index after which the log has entries that followers need to go on from their snapshots, but at most limit.
// Without those, a follower whose snapshot takes longer than two checkpoints would need one after another.
func (r *Replica) neededAfterSnapshots(limit wire.Index) wire.Index {
	lowest := limit
	if o := r.offer; o != nil && o.index() >= r.log.Base.Index {
		lowest = min(lowest, o.index())
	}
	if len(r.snapshotSent) == 0 {
		return lowest
	}
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		follower := wire.ReplicaID(id)
		sent, found := r.snapshotSent[follower]
		has := max(sent, wire.Index(progress.Match))
		switch {
		case !found:
		case wire.Index(progress.Match) >= max(limit, sent) || has < r.log.Base.Index || !r.host.heartbeats.Alive(follower.Node()):
			delete(r.snapshotSent, follower)
		default:
			lowest = min(lowest, has)
		}
	})
	return lowest
}
