package wire

import pb "go.etcd.io/raft/v3/raftpb"

// Raft carries one message of a shard's Raft group. It is spelled here, not by
// protobuf, whose output is not promised to be stable and whose decoder would
// copy every entry.
type Raft struct {
	Shard  Shard
	Commit Index // The sender's own, so that both sides know when they may rest.
	// CommitTerm is the term at Commit. Only votes, and requests for them, have it.
	CommitTerm Term
	Msg        *pb.Message
}

// Code implements [Coder].
func (m *Raft) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Commit)
	Uint(c, &m.CommitTerm)
	msg := m.Msg
	// One allocation holds every field that pb.Message points at.
	f := &struct {
		from, to, term, logTerm, index, commit, hint uint64
		reject                                       bool
	}{
		msg.GetFrom(), msg.GetTo(), msg.GetTerm(), msg.GetLogTerm(),
		msg.GetIndex(), msg.GetCommit(), msg.GetRejectHint(), msg.GetReject(),
	}
	msgType, context, entries, snapshot := uint8(msg.GetType()), msg.GetContext(), msg.GetEntries(), msg.GetSnapshot()
	Uint(c, &msgType)
	for _, v := range [...]*uint64{&f.from, &f.to, &f.term, &f.logTerm, &f.index, &f.commit, &f.hint} {
		Uint(c, v)
	}
	Bool(c, &f.reject)
	Bytes(c, &context)
	List(c, &entries, Entry)
	if pb.MessageType(msgType) == pb.MsgSnap {
		codeSnapshot(c, &snapshot)
	}
	if c.reading {
		m.Msg = &pb.Message{
			Type: pb.MessageType(msgType).Enum(), From: &f.from, To: &f.to, Term: &f.term,
			LogTerm: &f.logTerm, Index: &f.index, Commit: &f.commit, RejectHint: &f.hint,
			Reject: &f.reject, Context: context, Entries: entries, Snapshot: snapshot,
		}
	}
}

// Entry codes one entry of a Raft log.
func Entry(c *Codec, e **pb.Entry) {
	term, index, entryType, data := (*e).GetTerm(), (*e).GetIndex(), uint8((*e).GetType()), (*e).GetData()
	Uint(c, &term)
	Uint(c, &index)
	Uint(c, &entryType)
	Bytes(c, &data)
	if c.reading {
		*e = &pb.Entry{Term: new(term), Index: new(index), Type: pb.EntryType(entryType).Enum(), Data: data}
	}
}

func codeSnapshot(c *Codec, s **pb.Snapshot) {
	meta := (*s).GetMetadata()
	index, term, data := meta.GetIndex(), meta.GetTerm(), (*s).GetData()
	voters, learners := meta.GetConfState().GetVoters(), meta.GetConfState().GetLearners()
	Uint(c, &index)
	Uint(c, &term)
	List(c, &voters, Uint)
	List(c, &learners, Uint)
	Bytes(c, &data)
	if c.reading {
		*s = &pb.Snapshot{Data: data, Metadata: &pb.SnapshotMetadata{
			Index: &index, Term: &term, ConfState: &pb.ConfState{Voters: voters, Learners: learners},
		}}
	}
}

// A SnapshotOffer is the data of a Raft snapshot message: not the snapshot, but
// what the follower must pull before it may accept it.
type SnapshotOffer struct {
	Next       Offset // It needs every message before this offset.
	StateBytes int
	Roster     Roster
}

// Code implements [Coder].
func (m *SnapshotOffer) Code(c *Codec) {
	Uint(c, &m.Next)
	Count(c, &m.StateBytes)
	m.Roster.Code(c)
}

// SnapshotPull asks for the next part of the snapshot at an index: messages if
// From is set, otherwise the state from byte At.
type SnapshotPull struct {
	Shard Shard
	Index Index
	From  Offset
	At    int
}

// Code implements [Coder].
func (m *SnapshotPull) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Index)
	Uint(c, &m.From)
	Count(c, &m.At)
}

// SnapshotChunk answers a [SnapshotPull].
type SnapshotChunk struct {
	Pull    SnapshotPull
	First   Offset // The messages before it are no longer kept, and so not needed.
	Batches []Batch
	State   []byte
}

// Code implements [Coder].
func (m *SnapshotChunk) Code(c *Codec) {
	m.Pull.Code(c)
	Uint(c, &m.First)
	Structs(c, &m.Batches)
	Bytes(c, &m.State)
}
