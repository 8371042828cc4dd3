package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// A snapshot is a state, and all the messages that the state refers to. Raft's MsgSnap only offers it. The follower
// then pulls the messages that it lacks and the state, one chunk at a time, and gives Raft the MsgSnap when it has
// everything. So the follower's disk sets the pace, and the messages that have arrived are kept if the transfer breaks off.
const (
	// pullRetry is how long a request for a chunk, of a snapshot or of a repair, waits for its answer.
	pullRetry = 300 * time.Millisecond
	// pullTimeout is how long either side of a transfer goes on without progress.
	pullTimeout = 2 * time.Second
)

// An offer is a leader's snapshot, kept for as long as followers may pull it.
//
// Invariants:
//   - The state never changes, so chunks that are pulled at different times fit together.
//   - A leader has one offer at a time, which all of its followers share. It ignores pulls for any other index.
type offer struct {
	snapshot      *pb.Snapshot // What Raft sends. Its data is a [peer.SnapshotOffer], or nil while the state is being encoded.
	state         [][]byte
	stateBytes    int
	next          wire.Offset // The snapshot includes the messages before this offset.
	configuration peer.Configuration
	pulledAt      map[wire.ReplicaID]monotonic.Instant // When each follower last pulled, or was first seen to have the offer.
	keptUntil     monotonic.Instant                    // Until then it waits for Raft to ask again, if it was not ready at once.
}

func (o *offer) index() wire.Index { return snapshotIndex(o.snapshot) }

func snapshotIndex(snapshot *pb.Snapshot) wire.Index {
	return wire.Index(snapshot.GetMetadata().GetIndex())
}

// offerSnapshot returns the snapshot for Raft to send to a follower that needs entries which have been compacted.
// If that is not ready, Raft asks again after the follower's next heartbeat.
func (r *Replica) offerSnapshot() (*pb.Snapshot, error) {
	if !r.hasUsableOffer() {
		r.makeOffer()
		r.host.env.Reach(mark.SnapshotOffered)
	}
	if r.offer.snapshot.Data == nil {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	return r.offer.snapshot, nil
}

// hasUsableOffer reports whether the present offer would do for another follower. The log must still have the entries
// that follow it. It must also name all replicas: Raft makes a learner refuse a snapshot from before it was added.
func (r *Replica) hasUsableOffer() bool {
	if r.offer == nil || r.offer.index() < r.log.Base.Index {
		return false
	}
	return slices.Equal(r.offer.configuration.All(), r.configuration.All())
}

// makeOffer takes a snapshot at the applied index.
func (r *Replica) makeOffer() {
	h := r.host
	o := &offer{
		next:          h.store.Next(r.shard),
		configuration: r.configuration,
		pulledAt:      map[wire.ReplicaID]monotonic.Instant{},
		snapshot: &pb.Snapshot{Metadata: &pb.SnapshotMetadata{
			Index:     new(uint64(r.applied)),
			Term:      new(uint64(r.termAt(r.applied))),
			ConfState: r.confState(),
		}},
	}
	r.offer = o
	encode := r.sm.Snapshot()
	var state [][]byte
	large := r.sm.Size() > h.limits.ChunkBytes
	h.env.ComputeIf(large, func() { state = encode() }, func() {
		o.setState(state, h.env.Version)
		if large {
			o.keptUntil = h.env.Now.Add(pullTimeout)
		}
	})
}

func (o *offer) setState(state [][]byte, version wire.ClusterVersion) {
	o.state = state
	o.stateBytes = wire.SizeOf(state)
	described := &peer.SnapshotOffer{Next: o.next, StateBytes: o.stateBytes, Configuration: o.configuration}
	if version >= wire.Version2 {
		for _, piece := range state[1:] {
			described.PieceBytes = append(described.PieceBytes, len(piece))
		}
	}
	o.snapshot.Data = wire.Encode(nil, described)
}

// tickOffer tells Raft of the transfers that have stalled, so that it offers again. By
// itself it would wait for them for ever. The offer is dropped when no follower needs it.
func (r *Replica) tickOffer() {
	o := r.offer
	if o == nil {
		return
	}
	now := r.host.env.Now
	needed := o.snapshot.Data == nil || now < o.keptUntil
	var stalled []uint64
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		follower := wire.ReplicaID(id)
		pulledAt := o.pulledAt[follower]
		switch {
		case progress.State != tracker.StateSnapshot:
			delete(o.pulledAt, follower)
		case pulledAt == 0 && progress.PendingSnapshot == uint64(o.index()): // It has just been sent this offer.
			o.pulledAt[follower] = now
			needed = true
		case pulledAt == 0, // It was sent an earlier offer, which is gone.
			now.Sub(pulledAt) >= pullTimeout:
			delete(o.pulledAt, follower)
			stalled = append(stalled, id)
		default:
			needed = true
		}
	})
	for _, id := range stalled {
		r.host.env.Reach(mark.SnapshotStalled)
		r.raft.ReportSnapshot(id, raft.SnapshotFailure)
	}
	if !needed {
		r.offer = nil
	}
}

// serveSnapshotPull answers a follower's request with one chunk of the offer.
func (r *Replica) serveSnapshotPull(from wire.NodeID, request *peer.SnapshotPull) {
	h := r.host
	o := r.offer
	follower := r.configuration.On(from)
	if o == nil || o.snapshot.Data == nil || follower == 0 || request.Index != o.index() {
		return
	}
	if request.From >= o.next || request.At > o.stateBytes {
		return
	}
	o.pulledAt[follower] = h.env.Now
	o.keptUntil = 0
	if r.snapshotSent == nil {
		r.snapshotSent = map[wire.ReplicaID]wire.Index{}
	}
	r.snapshotSent[follower] = o.index()

	wantsState := request.From == 0
	if wantsState {
		h.env.Send(from, &peer.SnapshotChunk{Pull: *request, State: wire.Excerpt(o.state, request.At, h.limits.ChunkBytes)})
		return
	}
	if r.copied == nil {
		r.copied = map[wire.ReplicaID]wire.Offset{}
	}
	r.copied[follower] = request.From
	h.store.Read(r.shard, h.chunkQuery(request.From, o.next), func(batches []wire.Batch, err error) {
		if err != nil {
			return // The segment is damaged and will be repaired. The follower asks again.
		}
		h.env.Send(from, &peer.SnapshotChunk{Pull: *request, First: h.store.First(r.shard), Batches: batches})
	})
}

// chunkQuery asks the store for the first chunk of the messages between two offsets.
func (h *Host) chunkQuery(from, until wire.Offset) store.Query {
	return store.Query{From: from, Count: int(until - from), Bytes: h.limits.ChunkBytes}
}
