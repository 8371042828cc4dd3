package peer

import (
	"github.com/detq/detq/internal/wire"

	pb "go.etcd.io/raft/v3/raftpb"
)

// Raft carries one message of a shard's Raft group. It is encoded here, not by
// protobuf, whose output is not promised to be stable and whose decoder would
// copy every entry.
type Raft struct {
	Shard  wire.Shard
	Commit wire.Index // The sender's own, so that both sides know when the shard may go quiet.
	// CommitTerm is the term at Commit. Only votes, and requests for them, have it.
	CommitTerm wire.Term
	// Loyalty is the sender's to the recipient, if that is its leader. Only responses have it, from [wire.Version2] on.
	Loyalty Loyalty
	Msg     *pb.Message
}

// Code implements [wire.Coder].
func (m *Raft) Code(c *wire.Codec) {
	wire.Uint(c, &m.Shard)
	wire.Uint(c, &m.Commit)
	wire.Uint(c, &m.CommitTerm)
	if c.Since(wire.Version2) {
		m.Loyalty.Code(c)
	}
	if c.Reading() {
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
	context := m.Msg.GetContext()
	entries := m.Msg.GetEntries()
	snapshot := m.Msg.GetSnapshot()
	wire.Bytes(c, &context)
	wire.List(c, &entries, Entry)
	if m.Msg.GetType() == pb.MsgSnap {
		codeSnapshot(c, &snapshot)
	}
	if c.Reading() {
		m.Msg.Context = context
		m.Msg.Entries = entries
		m.Msg.Snapshot = snapshot
	}
}

// A RaftHead is the part of a [Raft] packet that says what its sender vouches for. The simulator checks that against the sender's disk.
type RaftHead struct {
	Shard    wire.Shard
	Type     pb.MessageType
	From, To wire.ReplicaID
	Term     wire.Term
	Index    wire.Index
	Reject   bool
}

// read passes over what [Raft.Code] has written, and allocates only for a snapshot.
func (h *RaftHead) read(c *wire.Codec) {
	var (
		fields  raftFields
		number  uint64
		data    []byte
		entries int
	)
	wire.Uint(c, &h.Shard)
	wire.Uint(c, &number)
	wire.Uint(c, &number)
	if c.Since(wire.Version2) {
		new(Loyalty).Code(c)
	}
	fields.Code(c)
	wire.Bytes(c, &data)
	for wire.Count(c, &entries); entries > 0 && c.Err() == nil; entries-- {
		wire.Uint(c, &number)
		wire.Uint(c, &number)
		wire.Uint(c, &number)
		wire.Bytes(c, &data)
	}
	if fields.msgType == pb.MsgSnap {
		codeSnapshot(c, new(*pb.Snapshot))
	}
	*h = RaftHead{h.Shard, fields.msgType, wire.ReplicaID(fields.from), wire.ReplicaID(fields.to), wire.Term(fields.term), wire.Index(fields.index), fields.reject}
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
	m.From = &f.from
	m.To = &f.to
	m.Term = &f.term
	m.LogTerm = &f.logTerm
	m.Index = &f.index
	m.Commit = &f.commit
	m.RejectHint = &f.hint
	m.Type = &f.msgType
	m.Reject = &f.reject
}

func (f *raftFields) Code(c *wire.Codec) {
	msgType := uint8(f.msgType)
	wire.Uint(c, &msgType)
	f.msgType = pb.MessageType(msgType)
	for _, v := range [...]*uint64{&f.from, &f.to, &f.term, &f.logTerm, &f.index, &f.commit, &f.hint} {
		wire.Uint(c, v)
	}
	wire.Bool(c, &f.reject)
}

// Entry codes one entry of a Raft log.
func Entry(c *wire.Codec, e **pb.Entry) {
	term := (*e).GetTerm()
	index := (*e).GetIndex()
	entryType := uint8((*e).GetType())
	data := (*e).GetData()
	wire.Uint(c, &term)
	wire.Uint(c, &index)
	wire.Uint(c, &entryType)
	wire.Bytes(c, &data)
	if c.Reading() {
		// One allocation holds the entry and every field that it points at.
		whole := &struct {
			entry       pb.Entry
			term, index uint64
			entryType   pb.EntryType
		}{term: term, index: index, entryType: pb.EntryType(entryType)}
		*e = &whole.entry
		(*e).Term = &whole.term
		(*e).Index = &whole.index
		(*e).Type = &whole.entryType
		(*e).Data = data
	}
}

func codeSnapshot(c *wire.Codec, s **pb.Snapshot) {
	meta := (*s).GetMetadata()
	index := meta.GetIndex()
	term := meta.GetTerm()
	data := (*s).GetData()
	voters := meta.GetConfState().GetVoters()
	learners := meta.GetConfState().GetLearners()
	wire.Uint(c, &index)
	wire.Uint(c, &term)
	wire.List(c, &voters, wire.Uint)
	wire.List(c, &learners, wire.Uint)
	wire.Bytes(c, &data)
	if c.Reading() {
		*s = &pb.Snapshot{Data: data, Metadata: &pb.SnapshotMetadata{
			Index: &index, Term: &term, ConfState: &pb.ConfState{Voters: voters, Learners: learners},
		}}
	}
}
