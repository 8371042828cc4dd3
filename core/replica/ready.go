package replica

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// A pendingWrite is a write to the WAL that is not yet known to be durable, with the messages that wait for it.
type pendingWrite struct {
	lsn      store.LSN
	hard     store.HardState
	messages []*pb.Message // For other replicas, or for this one.
}

// handleReady carries out all of Raft's output.
//
// Raft runs with AsyncStorageWrites, so its requests to save and to apply come as messages too. A leader's
// appends leave at once, and its own sync runs in parallel with its followers'. The responses
// that vouch for the disk come attached to a request to save, and wait until that is durable.
func (r *Replica) handleReady() {
	r.requestBarrier()
	for r.raft.HasReady() && r.host.env.Out.Fatal == nil {
		r.noteDesertion(r.Term())
		ready := r.raft.Ready()
		r.checkServing() // This comes first, so that a deposed leader does not act on the entries that it applies.
		var voteRequests []*pb.Message
		for _, m := range ready.Messages {
			switch {
			case m.GetTo() == raft.LocalAppendThread:
				r.save(m)
			case m.GetTo() == raft.LocalApplyThread:
				r.apply(m)
			case m.GetType() == pb.MsgVote:
				voteRequests = append(voteRequests, m)
			case r.isDeferrable(m): // It is dropped, and a later message says the same.
			default:
				r.send(m)
			}
		}
		// Raft would send the requests for votes before the candidate's own vote is synced, and the
		// others' votes alone can elect it. A crash could then make it forget a term that it has
		// led, and it could lead the same term again with another log.
		r.afterSync(voteRequests)
		r.checkServing()
		r.passBarriers(ready.ReadStates)
	}
	r.probed = false
	r.discardPulled()
	r.setBehind(!r.caughtUp())
	r.noteStandIn()
	if r.host.env.Out.Fatal == nil {
		r.assertIndexes()
	}
}

// send delivers a Raft message to another replica, or to this one.
//
// Every packet carries the sender's commit index. From its followers', a leader learns when it may go
// quiescent, and from its leader's, a follower learns whether it has caught up.
func (r *Replica) send(m *pb.Message) {
	r.assertDurable(m)
	if m.GetTo() == uint64(r.id) {
		r.step(m)
		return
	}
	packet := &peer.Raft{Shard: r.shard, Commit: wire.Index(r.raft.BasicStatus().GetCommit()), Msg: m}
	r.tellLoyalty(packet)
	switch m.GetType() {
	case pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgVote, pb.MsgVoteResp:
		// The term lets the receiver check that it has the same entry there. See [Replica.learnCommit].
		if packet.Commit <= r.log.Last() {
			packet.CommitTerm = r.termAt(packet.Commit)
		}
	case pb.MsgHeartbeat:
		// Raft leaves LogTerm empty in a heartbeat, and trusts that the follower still has what it has
		// acknowledged. The term lets the follower notice that it does not. See [Replica.fromLeader].
		if commit := wire.Index(m.GetCommit()); commit >= r.log.Base.Index && commit <= r.log.Last() {
			m.LogTerm = new(uint64(r.termAt(commit)))
		}
	default:
	}
	r.host.env.Send(wire.ReplicaID(m.GetTo()).Node(), packet)
}

func (r *Replica) sendAll(messages []*pb.Message) {
	for _, m := range messages {
		r.send(m)
	}
}

// save handles a MsgStorageAppend: it hands a hard state, a snapshot and entries to the
// store, and queues the attached responses behind their sync. Any of these may be absent.
func (r *Replica) save(m *pb.Message) {
	r.host.store.WillChange(r.shard)
	before := r.log.Hard
	if m.GetTerm() != 0 {
		r.log.Hard = store.HardState{Term: wire.Term(m.GetTerm()), Vote: wire.ReplicaID(m.GetVote()), Commit: wire.Index(m.GetCommit())}
	}
	hard := r.log.Hard
	r.assertHardStateFollows(before, hard)
	entries := m.GetEntries()
	hasSnapshot := m.GetSnapshot() != nil
	if hasSnapshot {
		r.install(m.GetSnapshot())
		if r.host.env.Out.Fatal != nil {
			return // The snapshot cannot be read, so the entries after it do not fit the log. The node is stopping.
		}
	}
	if len(entries) > 0 && wire.Index(entries[0].GetIndex()) <= r.applied {
		r.panicf("overwriting entry %d, with %d applied", entries[0].GetIndex(), r.applied)
	}
	overwrites := len(entries) > 0 && wire.Index(entries[0].GetIndex()) <= r.log.Last()
	r.host.env.ReachIf(overwrites, mark.LogOverwritten)
	if err := r.log.Append(entries); err != nil {
		r.panicf("%v", err)
	}
	// A new commit index alone is not worth a write: after a restart, the replica learns it again.
	mustSync := len(entries) > 0 || hasSnapshot || hard.Term != before.Term || hard.Vote != before.Vote
	if mustSync {
		lsn := r.host.store.Save(r.shard, hard, entries)
		r.unsynced = append(r.unsynced, pendingWrite{lsn: lsn, hard: hard})
		r.host.syncing.Add(r)
	}
	r.afterSync(m.GetResponses())
}

// afterSync sends messages once all that the replica has saved so far is durable. It keeps the slice.
func (r *Replica) afterSync(messages []*pb.Message) {
	if len(r.unsynced) == 0 {
		r.sendAll(messages)
		return
	}
	newest := &r.unsynced[len(r.unsynced)-1]
	if newest.messages == nil { // The usual case needs no copy.
		newest.messages = messages
	} else {
		newest.messages = append(newest.messages, messages...)
	}
}

// releaseSynced sends the messages whose writes have become durable, and lets a snapshot's transfer go on.
func (r *Replica) releaseSynced() {
	for len(r.unsynced) > 0 && r.unsynced[0].lsn <= r.host.durable {
		r.syncedHard = r.unsynced[0].hard
		r.sendAll(r.unsynced[0].messages)
		r.unsynced = slices.Delete(r.unsynced, 0, 1)
	}
	r.continuePull()
	if len(r.unsynced) > 0 || r.pull != nil {
		r.host.syncing.Add(r)
	}
}

// apply handles a MsgStorageApply, which has committed entries. Raft hands over only those that this replica has synced.
func (r *Replica) apply(m *pb.Message) {
	env := r.host.env
	r.host.store.WillChange(r.shard)
	for _, entry := range m.GetEntries() {
		if index := wire.Index(entry.GetIndex()); index != r.applied+1 || index > r.log.Hard.Commit {
			r.panicf("applying entry %d, with %d applied and %d committed", index, r.applied, r.log.Hard.Commit)
		}
		if err := r.applyEntry(entry); err != nil {
			env.Fail(store.Undecodable(fmt.Sprintf("entry %d of shard %s", r.applied, r.shard), err))
			return
		}
		r.host.store.NoteApplied(r.shard, r.applied)
		if env.Applied != nil {
			env.Applied(machine.Applied{
				Shard:         r.shard,
				Index:         r.applied,
				Term:          wire.Term(entry.GetTerm()),
				Configuration: r.configuration,
				Data:          entry.GetData(),
				State:         func() [][]byte { return r.sm.Snapshot()() },
			})
		}
	}
	r.appliedAt = env.Now
	r.host.uncompacted.Add(r)
	r.host.store.SetDirty(r.shard) // The next checkpoint must write the new state.
	r.sendAll(m.GetResponses())
}

func (r *Replica) applyEntry(entry *pb.Entry) error {
	r.applied = wire.Index(entry.GetIndex())
	switch {
	case entry.GetType() == pb.EntryConfChange:
		return r.applyConfChange(entry.GetData())
	case len(entry.GetData()) > 0:
		return r.sm.Apply(entry.GetData())
	default: // A new leader's first entry is empty, and so is a change of configuration that Raft has dropped.
		return nil
	}
}
