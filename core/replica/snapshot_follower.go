package replica

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// A pull is a follower's side of a snapshot's transfer. The messages come first, and go through
// the WAL. The state follows. If it is large, it is decoded outside the node's step and staged in the store before Raft hears of it.
//
// Invariants:
//   - One request is open at a time, and only the answer to that very request is taken.
//   - The next chunk is requested only when the last is durable.
//   - Raft learns of the snapshot only when all of its messages are durable here. Until then the replica's
//     log and state are untouched. The store is then ahead of them, which is harmless, since it has only committed messages.
type pull struct {
	peer.SnapshotOffer
	offerMessage *pb.Message // The leader's MsgSnap.
	replica      *Replica
	lane         *pullLane
	admitted     bool // It has its place in the lane.

	state     pulledState
	decoding  decodingStage
	install   func() // Once the state is decoded, this or decodeErr is set.
	decodeErr error

	request     peer.SnapshotPull // The open request, or zero.
	requestedAt monotonic.Instant
	lsn         store.LSN         // The next request waits until this is durable,
	dueAt       monotonic.Instant // and until this time, if the pull is paced.
	progressAt  monotonic.Instant // The timeout counts from here.
}

type decodingStage uint8

const (
	notDecoded decodingStage = iota
	beingDecoded
	decoded
)

func (p *pull) index() wire.Index    { return snapshotIndex(p.offerMessage.GetSnapshot()) }
func (p *pull) leader() wire.NodeID  { return wire.ReplicaID(p.offerMessage.GetFrom()).Node() }
func (p *pull) hasOpenRequest() bool { return p.request.Index != 0 }

// supersedes reports whether p is for a later leader's offer than old is, or for a later offer of the same leader.
func (p *pull) supersedes(old *pull) bool {
	if term, oldTerm := p.offerMessage.GetTerm(), old.offerMessage.GetTerm(); term != oldTerm {
		return term > oldTerm
	}
	return p.index() > old.index()
}

// takeOffer starts to pull a snapshot, unless the log already reaches it. In that case Raft gets
// the MsgSnap at once, and only learns from it that this much is committed.
//
// A needless pull could wait for ever: if the leader's own segment is damaged, the leader can
// repair it only after this replica has applied those entries.
func (r *Replica) takeOffer(m *pb.Message) {
	if r.logReaches(m.GetSnapshot()) {
		r.handleReady() // An append in this same step may have overwritten entries in Raft's log, and not yet in r.log.
	}
	if !r.logReaches(m.GetSnapshot()) {
		r.startPull(m)
		return
	}
	r.endPull()
	r.step(m)
}

// logReaches reports whether the log has the entry at which a snapshot was taken.
func (r *Replica) logReaches(snapshot *pb.Snapshot) bool {
	index := snapshotIndex(snapshot)
	return index > r.log.Base.Index && !r.lacks(index, wire.Term(snapshot.GetMetadata().GetTerm()))
}

// startPull takes up an offer, if the disk has space. Otherwise the leader times out, and offers again.
func (r *Replica) startPull(m *pb.Message) {
	h := r.host
	p := &pull{offerMessage: m, replica: r, lane: &h.voterPulls, progressAt: h.env.Now, requestedAt: h.env.Now}
	if err := wire.Decode(m.GetSnapshot().GetData(), &p.SnapshotOffer); err != nil {
		return
	}
	var sizesFit bool
	p.state, sizesFit = newPulledState(&p.SnapshotOffer)
	if !sizesFit || r.pull != nil && !p.supersedes(r.pull) {
		return
	}
	if r.isNew() {
		p.lane = &h.newReplicaPulls
	}
	r.endPull()
	if !r.hasDiskSpace() {
		return
	}
	r.pull = p
	r.backlogEnd = cmp.Or(r.backlogEnd, p.Next)
	r.touch()
	p.lane.waiting = append(p.lane.waiting, p)
	p.lane.admit(h.limits)
	h.env.ReachIf(r.pull == p && !p.admitted, mark.PullWaited)
}

// endPull gives up the pull, if there is one.
func (r *Replica) endPull() {
	if r.pull == nil {
		return
	}
	r.pull.lane.leave(r.pull)
	r.pull = nil
	r.host.store.Stage(r.shard, nil)
}

// discardPulled gives up a snapshot that Raft has not accepted.
func (r *Replica) discardPulled() {
	if r.pulled != nil && r.pull == nil {
		r.host.store.Stage(r.shard, nil)
	}
	r.pulled = nil
}

// isNew reports whether this replica is being added by a move that has not finished.
func (r *Replica) isNew() bool { return !slices.Contains(r.assignment.Replicas, r.id) }

// hasDiskSpace reports whether the disk can take more of a snapshot. A new replica must not cost the
// others their space. An existing voter may use the store's margin, since its shard may need it for a majority.
func (r *Replica) hasDiskSpace() bool {
	pressure := r.host.store.DiskPressure()
	if r.isNew() {
		return pressure == peer.PressureOK
	}
	return pressure <= peer.PressureFull
}

// pace delays a new replica's next request, so that all backlogs together come in no faster than Limits.MoveRate.
// Messages that were published after the first pull began are not paced, or a busy partition would never finish.
func (r *Replica) pace(p *pull, batch wire.Batch) {
	if batch.First >= r.backlogEnd || !r.isNew() {
		return
	}
	h := r.host
	cost := time.Duration(len(batch.Records)) * time.Second / time.Duration(h.limits.MoveRate)
	h.pacedUntil = max(h.pacedUntil, h.env.Now).Add(cost)
	p.dueAt = h.pacedUntil.Add(-machine.TickInterval) // A tick early, since the time is looked at only once a tick.
}

// continuePull requests the next chunk, or finishes the pull, unless it has to wait.
func (r *Replica) continuePull() {
	h := r.host
	p := r.pull
	if p == nil || !p.admitted || p.hasOpenRequest() {
		return
	}
	if p.lsn > h.durable || h.env.Now < p.dueAt {
		return
	}
	request := peer.SnapshotPull{Shard: r.shard, Index: p.index()}
	// The messages from Secured on are durable only as entries, which the snapshot will discard. So they are pulled too.
	switch secured := h.store.Secured(r.shard); {
	case secured < p.Next:
		request.From = secured
	case p.state.bytes < p.StateBytes:
		request.At = p.state.bytes
	case p.decoding == notDecoded:
		r.decodePulled(p)
		return
	case r.preparesState(p):
		return
	default:
		r.finishPull()
		return
	}
	p.request = request
	p.requestedAt = h.env.Now
	h.env.Send(p.leader(), &request)
}

// decodePulled begins to decode and to stage a state that has arrived whole.
func (r *Replica) decodePulled(p *pull) {
	h := r.host
	p.decoding = beingDecoded
	h.store.Stage(r.shard, p.state.pieces)
	decode := func() { p.install, p.decodeErr = r.sm.Decode(p.state.pieces) }
	h.env.ComputeIf(p.StateBytes > h.limits.ChunkBytes, decode, func() {
		p.decoding = decoded
		if r.pull == p {
			r.continuePull()
		}
	})
}

// preparesState reports whether a pull has its whole state, and waits for that to be decoded or staged.
func (r *Replica) preparesState(p *pull) bool {
	return p.decoding == beingDecoded || p.decoding == decoded && r.host.store.Staging(r.shard)
}

// finishPull gives Raft the leader's MsgSnap. If Raft accepts it, install follows.
func (r *Replica) finishPull() {
	p := r.pull
	p.lane.leave(p)
	r.pull = nil
	if r.pulled == nil || p.index() > wire.Index(r.raft.BasicStatus().GetCommit()) { // Otherwise Raft ignores it, and keeps the earlier one.
		r.pulled = p
	}
	m := p.offerMessage
	r.step(&pb.Message{
		Type:     m.Type,
		From:     m.From,
		To:       m.To,
		Term:     m.Term,
		Snapshot: &pb.Snapshot{Metadata: m.GetSnapshot().GetMetadata()},
	})
}

// takeSnapshotChunk stores the answer to the open request.
func (r *Replica) takeSnapshotChunk(from wire.NodeID, chunk *peer.SnapshotChunk) {
	h := r.host
	p := r.pull
	if p == nil || from != p.leader() || chunk.Pull != p.request {
		return
	}
	makesProgress := len(chunk.State) > 0 || len(chunk.Batches) > 0 || chunk.First > chunk.Pull.From
	if !makesProgress {
		return
	}
	p.request = peer.SnapshotPull{}
	p.progressAt = h.env.Now
	p.state.add(chunk.State)
	// The leader has trimmed the messages before First, so they are skipped. That is safe because
	// the trim is committed: this replica will have applied it before it can serve anyone.
	if chunk.First > h.store.Secured(r.shard) {
		h.env.Reach(mark.SnapshotSkipped)
		p.lsn = h.store.Skip(r.shard, chunk.First)
		h.syncing.Add(r)
	}
	for _, batch := range chunk.Batches {
		lsn, err := h.store.Backfill(r.shard, batch)
		if err != nil { // The batch would leave a gap.
			r.endPull()
			return
		}
		p.lsn = lsn
		r.pace(p, batch)
		h.syncing.Add(r)
	}
	r.continuePull()
}

// tickPull repeats a request that has gone unanswered, and ends a pull that has stalled.
func (r *Replica) tickPull() {
	p := r.pull
	if p == nil {
		return
	}
	env := r.host.env
	retryDue := env.Now.Sub(p.requestedAt) >= pullRetry
	switch {
	case env.Now.Sub(p.progressAt) >= pullTimeout || !r.hasDiskSpace():
		r.endPull()
	case !p.admitted && (r.Term() > wire.Term(p.offerMessage.GetTerm()) || !r.host.heartbeats.Alive(p.leader())):
		r.endPull() // When its turn came, it would hold up the others until its timeout.
	case !p.admitted || env.Now < p.dueAt || r.preparesState(p):
		// Such a wait is no stall. A request for the empty end of the state keeps the leader from timing out too.
		p.progressAt = env.Now
		if retryDue {
			p.requestedAt = env.Now
			env.Send(p.leader(), &peer.SnapshotPull{Shard: r.shard, Index: p.index(), At: p.StateBytes})
		}
	case p.hasOpenRequest() && retryDue:
		p.requestedAt = env.Now
		env.Send(p.leader(), new(p.request))
	default:
		r.continuePull()
	}
}

// install replaces the replica's state and log with a snapshot that Raft has accepted.
func (r *Replica) install(snapshot *pb.Snapshot) {
	h := r.host
	if index := snapshotIndex(snapshot); index <= r.applied {
		r.panicf("installing a snapshot at index %d, with %d applied", index, r.applied)
	}
	p := r.pulled
	if p == nil || p.index() != snapshotIndex(snapshot) {
		r.panicf("installing a snapshot at index %d that has not been pulled", snapshotIndex(snapshot))
	}
	if p.decodeErr != nil {
		h.env.Fail(store.Undecodable(fmt.Sprintf("a snapshot of shard %s", r.shard), p.decodeErr))
		return
	}
	p.install()
	r.applied = snapshotIndex(snapshot)
	r.configuration = p.Configuration
	base := store.Base{
		Index:         r.applied,
		Term:          wire.Term(snapshot.GetMetadata().GetTerm()),
		Replica:       r.id,
		Configuration: r.configuration,
	}
	r.log.Base = base
	r.log.Entries = nil
	base.State = p.state.pieces // Only the store's copy of the base has the state.
	h.store.SaveBase(r.shard, base)
	h.env.Counters.SnapshotsInstalled++
	h.env.Reach(mark.SnapshotInstalled)
}
