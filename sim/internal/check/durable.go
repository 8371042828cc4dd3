package check

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// durable is the checker for what Raft needs of a disk:
//
//   - Every vote and ack that leaves a node is backed by synced bytes.
//   - Every entry that a replica applies has been synced by a majority.
//   - A term has one leader.
//   - Voters change by the rules of a move, and confirm=every-replica waits for them all. See durable_voters.go.
//   - No replica starts with less than it has acknowledged, and no node stops or gives up its data without a cause.
//
// It knows what is synced by replaying each host's disk as the worst power cut would leave it.
type durable struct {
	cluster      *cluster.Cluster
	hosts        map[wire.NodeID]*cluster.Host // Where each member's data directory is.
	disks        map[*cluster.Host]*syncedDisk
	voters       map[wire.Shard]voterChange
	leaders      map[shardTerm]*cluster.Host
	acknowledged map[shardReplica]logPosition
	voterRules

	parser peer.Parser
	heads  []peer.RaftHead // Scratch space.
}

type shardTerm struct {
	shard wire.Shard
	term  wire.Term
}

type shardReplica struct {
	shard   wire.Shard
	replica wire.ReplicaID
}

// A logPosition is the latest term in which a replica has voted or acked, and how far it has acked in that term.
type logPosition struct {
	term  wire.Term
	index wire.Index
}

func (a logPosition) before(b logPosition) bool {
	return a.term < b.term || a.term == b.term && a.index < b.index
}

// A voterChange has a shard's voters before and after their last change.
type voterChange struct{ before, after []wire.ReplicaID }

// A syncedDisk is what recovery would find on a host's disk after the worst power cut.
type syncedDisk struct {
	// The replay starts over if any of these three changes. Otherwise it only advances with each sync.
	disk           *simdisk.Disk
	epoch, repairs int

	syncs  int
	replay store.Replay
	err    error
}

func newDurable(c *cluster.Cluster) durable {
	return durable{
		cluster:      c,
		hosts:        map[wire.NodeID]*cluster.Host{},
		disks:        map[*cluster.Host]*syncedDisk{},
		voters:       map[wire.Shard]voterChange{},
		leaders:      map[shardTerm]*cluster.Host{},
		acknowledged: map[shardReplica]logPosition{},
		voterRules:   newVoterRules(),
	}
}

// ExpectMemberOn says which host has a member's data directory. A test that moves a disk calls it before the node starts.
func (k *Checkers) ExpectMemberOn(member wire.NodeID, h *cluster.Host) { k.durable.hosts[member] = h }

// Voters returns the voters of a shard, as of the last entry that any replica has applied.
func (k *Checkers) Voters(shard wire.Shard) []wire.ReplicaID { return k.durable.voters[shard].after }

// SyncedIndex returns the last index of a shard's log that a host is sure to keep through a power cut, or zero.
func (k *Checkers) SyncedIndex(h *cluster.Host, shard wire.Shard) wire.Index {
	if image, _ := k.durable.replay(h, shard); image != nil {
		return image.Last()
	}
	return 0
}

// synced returns a shard as a host's disk is sure to keep it, or nil if the disk lacks it.
func (d *durable) synced(h *cluster.Host, shard wire.Shard) *store.Image {
	image, err := d.replay(h, shard)
	if err != nil {
		d.cluster.Fail(cluster.Durable, "a power cut would leave %s unable to start: %v", h.Name, err)
	}
	return image
}

func (d *durable) replay(h *cluster.Host, shard wire.Shard) (*store.Image, error) {
	s := d.disks[h]
	if s == nil || s.repairs != h.Repairs {
		s = &syncedDisk{repairs: h.Repairs}
		d.disks[h] = s
	}
	if s.disk != h.Disk || s.epoch != h.Disk.Epoch() {
		s.disk = h.Disk
		s.epoch = h.Disk.Epoch()
		s.err = s.replay.Restart(h.Disk.Durable())
	} else if s.err == nil && s.syncs != h.Disk.Syncs() {
		s.err = s.replay.Advance()
	}
	s.syncs = h.Disk.Syncs()
	if s.err != nil {
		return nil, s.err
	}
	return s.replay.Image(shard), nil
}

// deleted reports whether a host's synced catalog has a tombstone for a shard. Such a replica never speaks again.
func (d *durable) deleted(h *cluster.Host, shard wire.Shard) bool {
	image := d.synced(h, wire.CatalogShard)
	if image == nil {
		return false
	}
	cat, err := catalog.Restore(image.Base.Whole(), image.Data())
	return err == nil && cat.Tombstones.Has(shard.Topic())
}

func (d *durable) sent(h *cluster.Host, frame []byte) {
	var err error
	d.heads, err = d.parser.RaftHeads(d.heads[:0], frame)
	if err != nil {
		d.cluster.Fail(cluster.Panic, "%s sent a frame that cannot be read: %v", h.Name, err)
	}
	if d.cluster.Excuses.CoverAll() {
		return
	}
	for i := range d.heads {
		d.sentRaft(h, &d.heads[i])
	}
}

func (d *durable) sentRaft(h *cluster.Host, m *peer.RaftHead) {
	var backs func(*store.Image) bool // Reports whether a synced shard with the message's term backs the message.
	switch {
	case m.Type == pb.MsgApp || m.Type == pb.MsgHeartbeat || m.Type == pb.MsgSnap:
		d.noteLeader(h, m)
		fallthrough // A leader is a candidate that has won, so its own vote must be synced too.
	case m.Type == pb.MsgVote:
		backs = func(image *store.Image) bool { return image.Hard.Vote == m.From }
	case m.Type == pb.MsgVoteResp && !m.Reject:
		backs = func(image *store.Image) bool { return image.Hard.Vote == m.To }
	case m.Type == pb.MsgAppResp && !m.Reject && m.Index > 0:
		backs = func(image *store.Image) bool { return image.Last() >= m.Index }
	default:
		return
	}
	d.noteAcknowledged(m)
	if d.cluster.Excuses.RaftStateLost(m.From.Node()) {
		return
	}

	var safe bool
	if image := d.synced(h, m.Shard); image == nil {
		safe = d.deleted(h, m.Shard)
	} else if image.Base.Replica == m.From {
		superseded := image.Hard.Term > m.Term
		safe = superseded || image.Hard.Term == m.Term && backs(image)
	}
	if !safe {
		d.cluster.Fail(cluster.Durable, "%s sent %s for shard %s, term %d, index %d, which a power cut could undo",
			h.Name, m.Type, m.Shard, m.Term, m.Index)
	}
}

func (d *durable) noteLeader(h *cluster.Host, m *peer.RaftHead) {
	key := shardTerm{m.Shard, m.Term}
	if other := d.leaders[key]; other == nil {
		d.leaders[key] = h
	} else if other != h {
		d.cluster.Fail(cluster.Durable, "both %s and %s lead shard %s in term %d", other.Name, h.Name, m.Shard, m.Term)
	}
}

func (d *durable) noteAcknowledged(m *peer.RaftHead) {
	key := shardReplica{m.Shard, m.From}
	position := logPosition{term: m.Term}
	if m.Type == pb.MsgAppResp {
		position.index = m.Index
	}
	if d.acknowledged[key].before(position) {
		d.acknowledged[key] = position
	}
}

// started holds a recovered node to what its replicas have acknowledged.
// Damage excuses nothing here: a node that has lost Raft state must give up its replicas' ids.
func (d *durable) started(p *cluster.Process) {
	for _, r := range p.Node.Replicas() {
		recovered := logPosition{r.Term, r.Last}
		acknowledged := d.acknowledged[shardReplica{r.Shard, r.ID}]
		if recovered.before(acknowledged) && !d.cluster.Excuses.CoverAll() {
			d.cluster.Fail(cluster.Durable,
				"%s starts its replica of shard %s in term %d with %d entries, though it has acknowledged term %d and %d entries",
				p.Host.Name, r.Shard, r.Term, r.Last, acknowledged.term, acknowledged.index)
		}
	}
}

func (d *durable) quarantined(h *cluster.Host) {
	d.cluster.Fail(cluster.Durable, "%s has quarantined a data directory that had lost no Raft state", h.Name)
}

func (d *durable) failed(h *cluster.Host, f cluster.Failure) {
	if f.AtBoot {
		d.cluster.Fail(cluster.Durable, "%s cannot start: %v", h.Name, f.Err)
	} else {
		d.cluster.Fail(cluster.Durable, "%s has stopped: %v", h.Name, f.Err)
	}
}

// committed makes sure that a majority has synced an entry before any replica acts on it. A change of
// voters takes effect when it is applied, so the entries around it may count under the voters before.
func (d *durable) committed(by *cluster.Host, entry machine.Applied) {
	d.noteEntry(entry)
	voters := d.voters[entry.Shard]
	if !slices.Equal(voters.after, entry.Configuration.Voters) {
		voters = voterChange{before: voters.after, after: entry.Configuration.Voters}
		d.voters[entry.Shard] = voters
	}
	holders := d.countHolders(entry, voters.after)
	if holders < catalog.Majority(len(voters.after)) && d.countHolders(entry, voters.before) < catalog.Majority(len(voters.before)) {
		d.cluster.Fail(cluster.Durable, "%s applied index %d of shard %s, which only %d of %d replicas have synced",
			by.Name, entry.Index, entry.Shard, holders, len(voters.after))
	}
}

func (d *durable) countHolders(entry machine.Applied, voters []wire.ReplicaID) (n int) {
	for _, voter := range voters {
		if d.holds(voter, entry) {
			n++
		}
	}
	return n
}

// holds reports whether a voter has synced an entry, or may have had it and lost it to a fault or a deletion.
func (d *durable) holds(voter wire.ReplicaID, entry machine.Applied) bool {
	if d.cluster.Excuses.RaftStateLost(voter.Node()) {
		return true
	}
	h := d.hosts[voter.Node()]
	if h == nil || h.Member != voter.Node() {
		return false
	}
	switch image := d.synced(h, entry.Shard); {
	case image == nil:
		return d.deleted(h, entry.Shard)
	case image.Base.Replica != voter || image.Last() < entry.Index:
		return false
	case image.Base.Index >= entry.Index: // The entry is in the replica's checkpointed state.
		return true
	default:
		return wire.Term(image.Entries[entry.Index-image.Base.Index-1].GetTerm()) == entry.Term
	}
}
