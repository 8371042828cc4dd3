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
	if c.reading {
		// One allocation holds the message and every field that it points at.
		whole := new(struct {
			msg    pb.Message
			fields raftFields
		})
		whole.fields.Code(c)
		whole.fields.lendTo(&whole.msg)
		m.Msg = &whole.msg
	} else {
		fields := fieldsOf(m.Msg)
		fields.Code(c)
	}
	context, entries, snapshot := m.Msg.GetContext(), m.Msg.GetEntries(), m.Msg.GetSnapshot()
	Bytes(c, &context)
	List(c, &entries, Entry)
	if m.Msg.GetType() == pb.MsgSnap {
		codeSnapshot(c, &snapshot)
	}
	if c.reading {
		m.Msg.Context, m.Msg.Entries, m.Msg.Snapshot = context, entries, snapshot
	}
}

// A RaftHead is a [Raft] message as far as it says who promises what.
type RaftHead struct {
	Shard    Shard
	Type     pb.MessageType
	From, To ReplicaID
	Term     Term
	Index    Index
	Reject   bool
}

// read passes over what [Raft.Code] has written, and allocates only for a snapshot.
func (h *RaftHead) read(c *Codec) {
	var (
		fields  raftFields
		number  uint64
		data    []byte
		entries int
	)
	Uint(c, &h.Shard)
	Uint(c, &number)
	Uint(c, &number)
	fields.Code(c)
	Bytes(c, &data)
	for Count(c, &entries); entries > 0 && c.err == nil; entries-- {
		Uint(c, &number)
		Uint(c, &number)
		Uint(c, &number)
		Bytes(c, &data)
	}
	if fields.msgType == pb.MsgSnap {
		codeSnapshot(c, new(*pb.Snapshot))
	}
	*h = RaftHead{h.Shard, fields.msgType, ReplicaID(fields.from), ReplicaID(fields.to), Term(fields.term), Index(fields.index), fields.reject}
}

// raftFields are the numbers and flags of a pb.Message, which holds each behind a pointer.
type raftFields struct {
	from, to, term, logTerm, index, commit, hint uint64
	msgType                                      pb.MessageType
	reject                                       bool
}

func fieldsOf(m *pb.Message) raftFields {
	return raftFields{
		m.GetFrom(), m.GetTo(), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(), m.GetRejectHint(),
		m.GetType(), m.GetReject(),
	}
}

func (f *raftFields) lendTo(m *pb.Message) {
	m.From, m.To, m.Term, m.LogTerm, m.Index, m.Commit, m.RejectHint = &f.from, &f.to, &f.term, &f.logTerm, &f.index, &f.commit, &f.hint
	m.Type, m.Reject = &f.msgType, &f.reject
}

func (f *raftFields) Code(c *Codec) {
	msgType := uint8(f.msgType)
	Uint(c, &msgType)
	f.msgType = pb.MessageType(msgType)
	for _, v := range [...]*uint64{&f.from, &f.to, &f.term, &f.logTerm, &f.index, &f.commit, &f.hint} {
		Uint(c, v)
	}
	Bool(c, &f.reject)
}

// Entry codes one entry of a Raft log.
func Entry(c *Codec, e **pb.Entry) {
	term, index, entryType, data := (*e).GetTerm(), (*e).GetIndex(), uint8((*e).GetType()), (*e).GetData()
	Uint(c, &term)
	Uint(c, &index)
	Uint(c, &entryType)
	Bytes(c, &data)
	if c.reading {
		// One allocation holds the entry and every field that it points at.
		whole := &struct {
			entry       pb.Entry
			term, index uint64
			entryType   pb.EntryType
		}{term: term, index: index, entryType: pb.EntryType(entryType)}
		*e = &whole.entry
		(*e).Term, (*e).Index, (*e).Type, (*e).Data = &whole.term, &whole.index, &whole.entryType, data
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
