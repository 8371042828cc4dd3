package replica

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// termsPerEpoch spaces the terms that unclean recoveries start at. Each starts
// above any term that the lost replicas can have reached without this one's knowledge.
const termsPerEpoch = 1 << 24

// serveLogEndQuery tells the node manager where this replica's log ends, so that it can choose the survivor that
// has the most. If the query asks for repairs first, there is no answer until they are done, and the node manager asks again.
func (r *Replica) serveLogEndQuery(from wire.NodeID, query *peer.LogEndQuery) {
	if query.RepairFirst {
		intact := r.verifiedAndRepaired()
		if !intact {
			return
		}
	}
	last := r.log.Last()
	r.host.env.Send(from, &peer.LogEnd{Shard: r.shard, Replica: r.id, Term: r.termAt(last), Index: last})
}

// recoverUnclean makes this replica the shard's only voter, on an operator's word that a majority is lost for good.
// It treats all of its log as committed, since any entry may have been confirmed to a client.
func (r *Replica) recoverUnclean(epoch wire.Revision) {
	h := r.host
	h.env.Reach(mark.Forced)
	h.store.WillChange(r.shard)
	r.stopServing()
	r.endPull()
	r.noteDesertion(0)
	for _, entry := range r.unapplied() {
		if entry.GetType() != pb.EntryNormal {
			continue // The configuration is about to be replaced.
		}
		if err := r.applyEntry(entry); err != nil {
			h.env.Fail(err)
			return
		}
	}
	r.sm.Recover(epoch)

	// The replica starts again from a snapshot just past its log.
	hard := store.HardState{Term: max(r.log.Hard.Term, wire.Term(epoch)*termsPerEpoch) + 1}
	base := store.Base{
		Index:         r.log.Last() + 1,
		Term:          hard.Term,
		Replica:       r.id,
		State:         r.sm.Snapshot()(),
		Configuration: peer.Configuration{Voters: []wire.ReplicaID{r.id}, Epoch: epoch, MoveDone: true, Forced: epoch},
	}
	h.store.Secure(r.shard) // The new base discards the entries, from which a restart would get the latest messages.
	h.store.SaveBase(r.shard, base)
	h.store.Save(r.shard, hard, nil)
	r.unsynced = nil
	r.pulled = nil
	r.compactTo = 0
	r.followerState = followerState{campaignAt: h.env.Now}
	r.leaderState = leaderState{}
	r.start(store.Image{Base: base, Hard: hard})
}
