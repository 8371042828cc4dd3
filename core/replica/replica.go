package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// Raft's flow control. These limits also bound a shard's share of the WAL's buffer.
const (
	maxAppendBytes     = 1 << 20
	maxInflightAppends = 64
	maxInflightBytes   = 8 << 20
	maxApplyBytes      = 64 << 20
)

// A StateMachine is what a shard replicates. Given the same entries, all of a shard's must reach the same state.
type StateMachine interface {
	// Apply takes a committed entry. An error stops the node.
	Apply(data []byte) error
	// Snapshot captures the present state, and returns a function that encodes it.
	// That function may be called at any later time, and in any goroutine.
	Snapshot() func() [][]byte
	// Gaps returns the gaps among the messages that the present state refers to, or nil. The result may be used as that of Snapshot.
	Gaps() wire.Gaps
	// Size returns about how many bytes the state takes. A large one is encoded outside the node's step.
	Size() int
	// Decode reads an encoded state, which is in the pieces that Snapshot has given or in one, and returns a function that
	// puts it in the place of the present state. Decode itself may be called in any goroutine, so it must not touch the machine.
	Decode(state [][]byte) (install func(), err error)
	// Recover announces an unclean recovery: the shard goes on from this state without a majority. The lost part
	// of the log may have given out numbers that clients or other shards know, so those must not be used again.
	Recover(epoch wire.Revision)
	// Serve is called with true when the replica begins to serve as leader, and with false when it stops.
	// What was proposed before it stopped may still be applied. Barriers that have not passed never will.
	Serve(serving bool)
}

// A Replica is this node's member of one shard.
//
// Invariants:
//   - Whenever Raft's output has been handled, log.Base.Index <= applied <= log.Hard.Commit <= log.Last().
//   - Entries are applied once each, in order. An applied entry is never overwritten, and no snapshot
//     takes the state back.
//   - The term and the commit index never fall, and a vote never changes within its term.
//   - Nothing is sent before what it vouches for is durable. A vote, a request for votes and the
//     acknowledgement of an append all wait for the sync of everything that was saved before them.
//     That includes those which the replica addresses to itself.
//   - The state machine serves only while Raft leads, and only once an entry of that term has been applied.
type Replica struct {
	host    *Host
	shard   wire.Shard
	id      wire.ReplicaID
	sm      StateMachine
	raft    *raft.RawNode
	dropped bool // The host has closed this replica, and its shard may be gone from the store.

	// configuration is the shard's voters and learners as of applied. It is empty until a new replica has its snapshot.
	configuration peer.Configuration
	// assignment is where this node's catalog says that the shard should be. It may be older or newer than configuration.
	assignment catalog.Assignment

	// log is all that has been handed to the store, whether or not it is synced.
	// Its base has no state, and may be older than applied.
	log        store.Image
	applied    wire.Index
	compactTo  wire.Index      // The next checkpoint drops the entries up to this one from memory.
	unsynced   []pendingWrite  // Oldest first.
	syncedHard store.HardState // That of the last write that is known to be durable. Only assertions read it.

	// pulled is the snapshot that Raft has been given since its output was last handled, or nil.
	pulled *pull
	behind bool // The host counts the replica among those that have not caught up.
	// backlogEnd is where the partition's messages ended when this replica began its first pull. See [Replica.pace].
	backlogEnd wire.Offset

	// unrepairable is set when every other voter has failed to read a part of a segment that is damaged here.
	unrepairable bool
	// failedSources has the replicas that could not help in the last attempt at a repair, by the offset at which the damage ends.
	failedSources map[wire.Offset][]wire.ReplicaID

	followed  followed
	loyalties []followerLoyalty // At most one for each node.

	followerState
	leaderState
}

// start gives the replica a new Raft instance, which begins as a follower with the image as its log.
func (r *Replica) start(image store.Image) {
	r.log = image
	r.applied = image.Base.Index
	r.configuration = image.Base.Configuration
	r.log.Base.State = nil
	// A base is saved apart from the hard state, and may be newer.
	r.log.Hard.Term = max(r.log.Hard.Term, image.Base.Term)
	r.log.Hard.Commit = max(r.log.Hard.Commit, r.applied)
	r.syncedHard = r.log.Hard

	var err error
	r.raft, err = raft.NewRawNode(&raft.Config{
		ID:      uint64(r.id),
		Storage: raftStorage{r},
		Applied: uint64(r.applied),
		Logger:  silentLogger{},

		// Only leaders are ticked, so ElectionTick is no more than the period of CheckQuorum, which is not randomized.
		ElectionTick:  quorumTicks,
		HeartbeatTick: heartbeatTicks,
		CheckQuorum:   true,
		PreVote:       true,

		MaxSizePerMsg:             maxAppendBytes,
		MaxCommittedSizePerReady:  maxApplyBytes,
		MaxInflightMsgs:           maxInflightAppends,
		MaxInflightBytes:          maxInflightBytes,
		MaxUncommittedEntriesSize: uint64(r.host.limits.UncommittedBytes),

		AsyncStorageWrites:        true,
		ReadOnlyOption:            raft.ReadOnlySafe,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: true,
	})
	if err != nil {
		r.panicf("Raft refuses its configuration: %v", err)
	}
}

// Applied returns the index of the last entry applied. During [StateMachine.Apply], that is the entry being applied.
func (r *Replica) Applied() wire.Index { return r.applied }

// HasUnapplied reports whether entries are known to be committed that are not applied here yet. They wait for this node's disk, so followers may be ahead.
func (r *Replica) HasUnapplied() bool { return r.applied < r.log.Hard.Commit }

// Term returns the replica's present Raft term.
func (r *Replica) Term() wire.Term { return wire.Term(r.raft.BasicStatus().GetTerm()) }

// Redirect returns the answer to a call that this replica cannot serve. It names the leader, if the replica knows one.
func (r *Replica) Redirect() *wire.Retry {
	status := r.raft.BasicStatus()
	return &wire.Retry{Leader: wire.ReplicaID(status.Lead).Node(), Term: wire.Term(status.GetTerm())}
}

// Voters returns the shard's voters. Callers must not change the slice.
func (r *Replica) Voters() []wire.ReplicaID { return r.configuration.Voters }

func (r *Replica) isVoter(id wire.ReplicaID) bool { return slices.Contains(r.configuration.Voters, id) }

func (r *Replica) isLeader() bool { return r.raft.BasicStatus().RaftState == raft.StateLeader }

// touch has the next Flush handle the replica's output, and the next Tick look at its timers.
func (r *Replica) touch() {
	r.host.touched.Add(r)
	r.host.awake.Add(r)
}

// tick advances the replica's timers, and reports whether it needs the next tick too.
func (r *Replica) tick() (awake bool) {
	if r.isLeader() {
		return r.tickLeader()
	}
	return r.tickFollower()
}

// step gives Raft a message.
func (r *Replica) step(m *pb.Message) {
	_ = r.raft.Step(m) // It refuses only responses from replicas that it does not know, and those can be dropped.
	r.touch()
}

// receive takes a Raft message from another node.
func (r *Replica) receive(from wire.NodeID, packet *peer.Raft) {
	m := packet.Msg
	// The sender need not be in this replica's configuration: this one may be the one that has missed a change.
	sender := wire.ReplicaID(m.GetFrom())
	fromPeer := sender.Node() == from && sender != r.id
	forUs := m.GetTo() == uint64(r.id) // It could be for an earlier replica of the shard on this node.
	posesAsLocal := m.GetTerm() == 0   // Raft checks no term on such a message.
	if !fromPeer || !forUs || posesAsLocal || !entriesAreConsecutive(m) {
		return
	}
	r.learnCommit(packet)
	switch m.GetType() {
	case pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap:
		r.fromLeader(packet)
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		if m.GetType() == pb.MsgHeartbeatResp || m.GetReject() {
			r.probed = true
		}
		r.step(m)
		r.noteCommit(sender, packet)
		r.noteLoyalty(sender, packet)
	case pb.MsgPreVote, pb.MsgVote:
		r.fromCandidate(sender, m)
	case pb.MsgPreVoteResp, pb.MsgVoteResp, pb.MsgTimeoutNow:
		r.step(m)
	default: // No replica sends the other kinds.
	}
}

// entriesAreConsecutive reports whether a message's entries follow its index one by one, as an append's must.
// Raft does not check that, and would put a gap or an overlap into the log.
func entriesAreConsecutive(m *pb.Message) bool {
	if m.GetType() != pb.MsgApp {
		return true
	}
	for i, entry := range m.GetEntries() {
		if entry.GetIndex() != m.GetIndex()+uint64(i)+1 {
			return false
		}
	}
	return true
}

// without returns a copy of replicas that lacks the excluded ones.
func without(replicas []wire.ReplicaID, excluded ...wire.ReplicaID) []wire.ReplicaID {
	return slices.DeleteFunc(slices.Clone(replicas), func(id wire.ReplicaID) bool { return slices.Contains(excluded, id) })
}
