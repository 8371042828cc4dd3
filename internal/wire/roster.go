package wire

import "slices"

// A Roster is who belongs to a shard, as the shard's own log has it.
type Roster struct {
	Voters, Learners []ReplicaID // Each sorted.
	// Epoch names the last move that has touched the roster. A leader whose
	// catalogue knows only an earlier one leaves the roster alone.
	Epoch Revision
	// Arrived is set by the last entry of that move. Once it is committed, every
	// majority of the voters holds one who knows them all.
	Arrived bool
	// Forced names the last move that has gone on without a majority, if any has.
	Forced Revision
}

// Code implements [Coder].
func (m *Roster) Code(c *Codec) {
	List(c, &m.Voters, Uint)
	List(c, &m.Learners, Uint)
	Uint(c, &m.Epoch)
	Bool(c, &m.Arrived)
	Uint(c, &m.Forced)
}

// All returns the voters, then the learners.
func (m *Roster) All() []ReplicaID { return slices.Concat(m.Voters, m.Learners) }

// On returns the voter or learner on a node, or 0.
func (m *Roster) On(node NodeID) ReplicaID {
	return max(Among(m.Voters, node), Among(m.Learners, node))
}

// Among returns the one of some replicas that is on a node, or 0.
func Among(replicas []ReplicaID, node NodeID) ReplicaID {
	for _, r := range replicas {
		if r.Node() == node {
			return r
		}
	}
	return 0
}

// Arrived is a leader's word to the node manager that its shard has finished a move.
type Arrived struct {
	Shard Shard
	Epoch Revision
}

// Code implements [Coder].
func (m *Arrived) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Epoch)
}

// An Inquiry asks a replica for its [Standing], when its shard has lost its majority for good.
type Inquiry struct {
	Shard Shard
	Mend  bool // First, from the other survivors: only one will be kept.
}

// Code implements [Coder].
func (m *Inquiry) Code(c *Codec) {
	Uint(c, &m.Shard)
	Bool(c, &m.Mend)
}

// Standing says where a replica's log ends.
type Standing struct {
	Shard   Shard
	Replica ReplicaID
	Term    Term
	Index   Index
}

// Code implements [Coder].
func (m *Standing) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Replica)
	Uint(c, &m.Term)
	Uint(c, &m.Index)
}

// MendPull asks another replica for messages that the sender can no longer read.
type MendPull struct {
	Shard       Shard
	Of          ReplicaID
	From, Until Offset
}

// Code implements [Coder].
func (m *MendPull) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Of)
	Uint(c, &m.From)
	Uint(c, &m.Until)
}

// MendChunk answers a [MendPull], with no batches if the sender cannot help.
type MendChunk struct {
	Pull    MendPull
	Batches []Batch
	Damaged bool // It cannot read them either.
}

// Code implements [Coder].
func (m *MendChunk) Code(c *Codec) {
	m.Pull.Code(c)
	Structs(c, &m.Batches)
	Bool(c, &m.Damaged)
}
