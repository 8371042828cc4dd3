package replica

import (
	"fmt"
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/internal/worklist"
)

// Config is what a [Host] works with.
type Config struct {
	Env        *machine.Env
	Limits     machine.Limits
	Store      *store.Store
	Heartbeats *heartbeat.Monitor
}

// A Host runs all replicas of one node. It keeps lists of the replicas that have something
// to do, so the cost of a step follows their number, and not the number of all replicas.
//
// Invariants:
//   - A node has at most one replica of a shard.
//   - A replica for which Raft may have output is in touched, one with a timer running is in
//     awake, and one that waits for the WAL is in syncing. Nothing else would ever look at it again.
//   - A list may still have a replica that has been dropped, so whoever takes one from a list checks that.
//   - A replica with applied entries in its log is in uncompacted, and one that serves in place of its preferred leader is in standIns.
type Host struct {
	env        *machine.Env
	limits     machine.Limits
	store      *store.Store
	heartbeats *heartbeat.Monitor

	replicas    btree.Map[wire.Shard, *Replica]
	touched     worklist.List[*Replica] // The next Flush asks Raft for their output.
	awake       worklist.List[*Replica] // The next Tick advances their timers.
	syncing     worklist.List[*Replica] // They go on when the WAL has synced more.
	uncompacted worklist.List[*Replica] // They drop entries after the next checkpoint.
	standIns    btree.Map[wire.Shard, *Replica]
	behind      int // Counts the replicas that had not caught up when their output was last handled.

	// What the store said at the last Flush.
	durable     store.LSN
	checkpoints uint64

	// The snapshots that this node is pulling. New replicas are paced, and have a lane of their
	// own so that they cannot take the place of a voter that its shard needs.
	voterPulls, newReplicaPulls pullLane
	// pacedUntil is when the backlogs that new replicas have pulled so far would have arrived at Limits.MoveRate.
	pacedUntil monotonic.Instant

	yielding  bool              // See [Host.Yield].
	returnAt  monotonic.Instant // When returnLeads runs next.
	repairer  repairer
	loyalties loyalties
}

// New returns a Host without replicas.
func New(cfg Config) *Host {
	return &Host{
		env:         cfg.Env,
		limits:      cfg.Limits,
		store:       cfg.Store,
		heartbeats:  cfg.Heartbeats,
		checkpoints: cfg.Store.Checkpoints(),
		loyalties:   loyalties{desertions: map[wire.NodeID]uint64{}, answers: map[wire.NodeID]*peer.LoyaltyAnswer{}},
	}
}

// Open recovers the replica that an assignment puts on this node, or creates it if the store has none.
// Call [Replica.Follow] next. The store must not still be clearing an earlier replica of the shard.
func (h *Host) Open(shard wire.Shard, assignment catalog.Assignment, sm StateMachine) (*Replica, error) {
	r := &Replica{host: h, shard: shard, id: assignment.On(h.env.Self), assignment: assignment, sm: sm}
	image, found := h.store.Adopt(shard, storeOwner{r})
	if !found {
		image.Base = r.initialBase()
		h.store.SaveBase(shard, image.Base)
	} else {
		install, err := sm.Decode(image.Base.State)
		if err != nil {
			return nil, store.Undecodable(fmt.Sprintf("the state of shard %s", shard), err)
		}
		install()
	}
	r.start(image)

	// Neither a lone voter nor the preferred leader of a new shard has a rival to wait for.
	alone := len(r.configuration.Voters) == 1
	if alone || !found && r.id == assignment.Replicas[0] {
		r.campaignAt = h.env.Now
	}
	h.replicas.Set(shard, r)
	r.setBehind(true)
	r.touch()
	r.tickFollower()
	return r, nil
}

// initialBase returns the state that a new replica starts from. The replicas that a shard is created with
// all make up the same snapshot at index 1, so they agree on the voters without a word between them. A
// replica that a move adds starts with no log and no configuration, and waits for the leader's snapshot.
func (r *Replica) initialBase() store.Base {
	base := store.Base{Replica: r.id, State: r.sm.Snapshot()()}
	if !r.assignment.Moved && slices.Contains(r.assignment.Replicas, r.id) {
		base.Index = 1
		base.Term = 1
		base.Configuration.Voters = slices.Sorted(slices.Values(r.assignment.Replicas))
	}
	return base
}

// DropIfUnassigned deletes this node's replica of a shard if a committed assignment does not name it.
// It reports whether it deleted one.
func (h *Host) DropIfUnassigned(shard wire.Shard, assignment catalog.Assignment) bool {
	stored := h.store.Replica(shard)
	if stored == 0 || stored == assignment.On(h.env.Self) {
		return false
	}
	h.Drop(shard)
	return true
}

// Drop deletes a shard from this node, whether or not it is open.
func (h *Host) Drop(shard wire.Shard) {
	h.close(shard)
	h.store.Drop(shard)
}

// close stops a replica, and leaves its data in the store.
func (h *Host) close(shard wire.Shard) {
	r, found := h.replicas.Delete(shard)
	if !found {
		return
	}
	r.stopServing()
	r.endPull()
	r.noteDesertion(0)
	r.setBehind(false)
	h.standIns.Delete(shard)
	r.dropped = true
}

// Step takes a packet that is meant for a replica. One for a shard that is not open here is ignored.
func (h *Host) Step(from wire.NodeID, packet peer.Packet) {
	switch p := packet.(type) {
	case *peer.Raft:
		if r, ok := h.replicas.Get(p.Shard); ok {
			r.receive(from, p)
		}
	case *peer.Nominate:
		if r, ok := h.replicas.Get(p.Shard); ok {
			r.nominated()
		}
	case *peer.SnapshotPull:
		if r, ok := h.replicas.Get(p.Shard); ok {
			r.serveSnapshotPull(from, p)
		}
	case *peer.SnapshotChunk:
		if r, ok := h.replicas.Get(p.Pull.Shard); ok {
			r.takeSnapshotChunk(from, p)
		}
	case *peer.LogEndQuery:
		if r, ok := h.replicas.Get(p.Shard); ok {
			r.serveLogEndQuery(from, p)
		}
	case *peer.RepairPull:
		if r, ok := h.replicas.Get(p.Shard); ok && r.id == p.Of {
			r.serveRepairPull(from, p)
		}
	case *peer.LoyaltyQuery:
		h.env.Send(from, &peer.LoyaltyAnswer{Query: *p, Loyalty: h.loyaltyTo(from)})
	case *peer.LoyaltyAnswer:
		h.takeLoyalty(from, p)
	case *peer.RepairChunk:
		h.takeRepairChunk(p)
	default:
		// The node gives the other packets to other roles.
	}
}

// React wakes the replicas that are affected by what the node heartbeats have shown.
func (h *Host) React(news heartbeat.News) {
	for _, node := range news.Nodes {
		for _, r := range h.replicas.Values() {
			r.peerChanged(node)
		}
	}
	for _, shard := range news.Shards {
		if r, ok := h.replicas.Get(shard); ok {
			r.claimChanged()
		}
	}
}

// Tick advances the timers of the replicas that are awake. Call it every [machine.TickInterval].
func (h *Host) Tick() {
	for _, r := range h.awake.Take() {
		if r.dropped {
			continue
		}
		staysAwake := r.tick()
		if staysAwake {
			r.touch()
		}
	}
	h.returnLeads()
	h.tickRepair()
}

// Flush carries out what Raft has decided: it saves, sends and applies. It reports whether
// any replica had its turn. That may have made more work, so call it until it reports false.
func (h *Host) Flush() bool {
	if durable := h.store.Durable(); durable != h.durable {
		h.durable = durable
		for _, r := range h.syncing.Take() {
			if !r.dropped {
				r.releaseSynced()
			}
		}
	}
	if checkpoints := h.store.Checkpoints(); checkpoints != h.checkpoints {
		h.checkpoints = checkpoints
		h.compactLogs()
	}
	h.voterPulls.admit(h.limits)
	h.newReplicaPulls.admit(h.limits)
	touched := h.touched.Take()
	for _, r := range touched {
		if !r.dropped {
			r.handleReady()
		}
	}
	return len(touched) > 0
}
