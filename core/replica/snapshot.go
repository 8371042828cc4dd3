package replica

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// A snapshot travels by pull. Raft's message only offers it; the follower then asks
// for the messages that it lacks and for the state, one chunk at a time, and shows
// Raft the message when it has all. Its own disk sets the pace, and messages that
// arrived are kept if the transfer breaks off.
const (
	maxPulls  = 4 // At once, per node. Further offers are ignored, and come again.
	pullRetry = 300 * time.Millisecond
	pullLapse = 2 * time.Second // Either side gives up after this long without progress.
)

// An offer is a leader's state at one index, kept while followers may pull it.
type offer struct {
	snapshot *pb.Snapshot
	state    []byte
	next     wire.Offset
	askedAt  []machine.Instant // By voter.
}

func (o *offer) index() wire.Index { return wire.Index(o.snapshot.GetMetadata().GetIndex()) }

func (r *Replica) offerSnapshot() *pb.Snapshot {
	if r.offer == nil || r.offer.index() < r.log.Base.Index {
		o := &offer{state: slices.Concat(r.sm.Freeze()()...), next: r.host.store.Next(r.shard), askedAt: make([]machine.Instant, len(r.voters))}
		o.snapshot = &pb.Snapshot{
			Data: wire.Encode(nil, &wire.SnapshotOffer{Next: o.next, StateBytes: len(o.state)}),
			Metadata: &pb.SnapshotMetadata{
				Index: new(uint64(r.applied)), Term: new(uint64(r.termAt(r.applied))), ConfState: r.confState(),
			},
		}
		r.offer = o
	}
	return r.offer.snapshot
}

// tickOffer tells Raft of transfers that have stalled; it would wait for ever.
func (r *Replica) tickOffer() {
	if r.offer == nil {
		return
	}
	now, wanted := r.host.env.Now, false
	var stalled []uint64
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		askedAt := &r.offer.askedAt[r.voterOn(wire.ReplicaID(id).Node())]
		switch {
		case p.State != tracker.StateSnapshot:
			*askedAt = 0
		case *askedAt == 0:
			*askedAt, wanted = now, true
		case now.Sub(*askedAt) >= pullLapse:
			*askedAt, stalled = 0, append(stalled, id)
		default:
			wanted = true
		}
	})
	for _, id := range stalled {
		r.raft.ReportSnapshot(id, raft.SnapshotFailure)
	}
	if !wanted {
		r.offer = nil
	}
}

func (r *Replica) servePull(from wire.NodeID, m *wire.SnapshotPull) {
	o, h, voter := r.offer, r.host, r.voterOn(from)
	if o == nil || voter < 0 || m.Index != o.index() || m.From >= o.next || m.At > len(o.state) {
		return
	}
	o.askedAt[voter] = h.env.Now
	if m.From == 0 {
		h.env.Send(from, &wire.SnapshotChunk{Pull: *m, State: o.state[m.At:min(m.At+h.limits.ChunkBytes, len(o.state))]})
		return
	}
	query := store.Query{From: m.From, Count: int(o.next - m.From), Bytes: h.limits.ChunkBytes}
	h.store.Read(r.shard, query, func(batches []wire.Batch, err error) {
		if err != nil {
			h.env.Notef(slog.LevelError, "cannot send shard %s to a follower: %v", r.shard, err)
			return
		}
		h.env.Send(from, &wire.SnapshotChunk{Pull: *m, First: h.store.First(r.shard), Batches: batches})
	})
}

// A pull is a follower's side of a transfer.
type pull struct {
	wire.SnapshotOffer
	message *pb.Message
	state   []byte

	asked      wire.SnapshotPull // Zero while a chunk is on its way to the disk.
	askedAt    machine.Instant
	ticket     store.Ticket
	progressAt machine.Instant
}

func (p *pull) index() wire.Index {
	return wire.Index(p.message.GetSnapshot().GetMetadata().GetIndex())
}
func (p *pull) leader() wire.NodeID { return wire.ReplicaID(p.message.GetFrom()).Node() }

func (r *Replica) startPull(m *pb.Message) {
	p := &pull{message: m, progressAt: r.host.env.Now}
	if wire.Decode(m.GetSnapshot().GetData(), &p.SnapshotOffer) != nil {
		return
	}
	if old := r.pull; old != nil && (m.GetTerm() < old.message.GetTerm() || m.GetTerm() == old.message.GetTerm() && p.index() <= old.index()) {
		return
	}
	if r.endPull(); r.host.pulls < maxPulls {
		r.pull = p
		r.host.pulls++
		r.touch()
		r.continuePull()
	}
}

func (r *Replica) endPull() {
	if r.pull != nil {
		r.pull = nil
		r.host.pulls--
	}
}

// continuePull asks for the next chunk, or finishes.
func (r *Replica) continuePull() {
	p, h := r.pull, r.host
	if p == nil || p.asked.Index != 0 || p.ticket > h.durable {
		return
	}
	ask := wire.SnapshotPull{Shard: r.shard, Index: p.index()}
	if have := h.store.Secured(r.shard); have < p.Next {
		ask.From = have
	} else if ask.At = len(p.state); ask.At >= p.StateBytes {
		r.endPull()
		m := p.message
		r.step(&pb.Message{
			Type: m.Type, From: m.From, To: m.To, Term: m.Term,
			Snapshot: &pb.Snapshot{Metadata: m.GetSnapshot().GetMetadata(), Data: p.state},
		})
		return
	}
	p.asked, p.askedAt = ask, h.env.Now
	h.env.Send(p.leader(), &ask)
}

func (r *Replica) takeChunk(from wire.NodeID, m *wire.SnapshotChunk) {
	p := r.pull
	if p == nil || from != p.leader() || m.Pull != p.asked || len(m.State)+len(m.Batches) == 0 && m.First <= m.Pull.From {
		return
	}
	p.asked, p.progressAt, p.state = wire.SnapshotPull{}, r.host.env.Now, append(p.state, m.State...)
	// A trim is committed, so this replica will have applied it before it can serve anyone.
	if m.First > r.host.store.Secured(r.shard) {
		p.ticket = r.host.store.Skip(r.shard, m.First)
		r.host.syncing.Add(r)
	}
	for _, b := range m.Batches {
		var err error
		if p.ticket, err = r.host.store.Backfill(r.shard, b); err != nil {
			r.endPull()
			return
		}
		r.host.syncing.Add(r)
	}
	r.continuePull()
}

func (r *Replica) tickPull() {
	switch p, now := r.pull, r.host.env.Now; {
	case p == nil:
	case now.Sub(p.progressAt) >= pullLapse:
		r.endPull()
	case p.asked.Index != 0 && now.Sub(p.askedAt) >= pullRetry:
		p.askedAt = now
		r.host.env.Send(p.leader(), new(p.asked))
	}
}

// install replaces the replica's state and log with a snapshot that Raft has accepted.
func (r *Replica) install(snapshot *pb.Snapshot) {
	meta := snapshot.GetMetadata()
	if err := r.sm.Restore(snapshot.GetData()); err != nil {
		r.host.env.Fail(fmt.Errorf("install a snapshot of shard %s: %w", r.shard, err))
	}
	r.applied = wire.Index(meta.GetIndex())
	r.log.Base, r.log.Entries = store.Base{Index: r.applied, Term: wire.Term(meta.GetTerm()), Voters: r.voters}, nil
	base := r.log.Base
	base.State = [][]byte{snapshot.GetData()}
	r.host.store.SaveBase(r.shard, base)
	r.host.env.Counters.SnapshotsInstalled++
}
