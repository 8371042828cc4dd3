package replica

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// entryOverheadBytes is about what an entry takes besides its data.
const entryOverheadBytes = 32

// raftStorage is the [raft.Storage] through which Raft reads a replica's log. It never touches the disk.
//
// Invariants:
//   - The log is all in memory. Its entries follow its base without a gap.
//   - The base is never past applied, so a checkpoint can always save the applied state and the entries after it.
//   - The log reaches back to the checkpoint before last, or to a later snapshot or restart. A follower that needs more gets a snapshot.
//     Until it has caught up from there, the log reaches back to that, as far as Limits.LogBytes allows.
type raftStorage struct{ r *Replica }

func (s raftStorage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	hard := s.r.log.Hard
	state := &pb.HardState{Term: new(uint64(hard.Term)), Vote: new(uint64(hard.Vote)), Commit: new(uint64(hard.Commit))}
	return state, s.r.confState(), nil
}

func (s raftStorage) Entries(lo, hi, maxBytes uint64) ([]*pb.Entry, error) {
	base := uint64(s.r.log.Base.Index)
	if lo <= base {
		return nil, raft.ErrCompacted
	}
	entries := s.r.log.Entries[lo-base-1 : hi-base-1]
	size := uint64(0)
	for i, entry := range entries {
		size += uint64(len(entry.GetData())) + entryOverheadBytes
		if size > maxBytes && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clip(entries), nil // Raft may append to the slice, which must not write into the log.
}

func (s raftStorage) Term(i uint64) (uint64, error) {
	switch index := wire.Index(i); {
	case index < s.r.log.Base.Index:
		return 0, raft.ErrCompacted
	case index > s.r.log.Last():
		return 0, raft.ErrUnavailable
	default:
		return uint64(s.r.termAt(index)), nil
	}
}

func (s raftStorage) LastIndex() (uint64, error)      { return uint64(s.r.log.Last()), nil }
func (s raftStorage) FirstIndex() (uint64, error)     { return uint64(s.r.log.Base.Index + 1), nil }
func (s raftStorage) Snapshot() (*pb.Snapshot, error) { return s.r.offerSnapshot() }

// termAt returns the term of an entry. The index must be between the log's base and its end.
func (r *Replica) termAt(index wire.Index) wire.Term {
	if index == r.log.Base.Index {
		return r.log.Base.Term
	}
	return wire.Term(r.log.Entries[index-r.log.Base.Index-1].GetTerm())
}

// lacks reports whether the log ends before an index, or has an entry of another term there. Term 0 matches any.
func (r *Replica) lacks(index wire.Index, term wire.Term) bool {
	if index > r.log.Last() {
		return true
	}
	canCompare := term != 0 && index >= r.log.Base.Index
	return canCompare && r.termAt(index) != term
}

// unapplied returns the entries after the last one applied.
func (r *Replica) unapplied() []*pb.Entry {
	return slices.Clip(r.log.Entries[r.applied-r.log.Base.Index:])
}

// confState returns the configuration in Raft's form.
func (r *Replica) confState() *pb.ConfState {
	conf := &pb.ConfState{}
	for _, voter := range r.configuration.Voters {
		conf.Voters = append(conf.Voters, uint64(voter))
	}
	for _, learner := range r.configuration.Learners {
		conf.Learners = append(conf.Learners, uint64(learner))
	}
	return conf
}

// storeOwner is the [store.Owner] through which a checkpoint reads a replica.
type storeOwner struct{ r *Replica }

func (o storeOwner) Image() store.Image {
	r := o.r
	base := store.Base{
		Index:         r.applied,
		Term:          r.termAt(r.applied),
		Replica:       r.id,
		Configuration: r.configuration,
		Snapshot:      r.sm.Snapshot(),
	}
	return store.Image{Base: base, Hard: r.log.Hard, Entries: r.unapplied(), Gaps: r.sm.Gaps()}
}

// silentLogger is a [raft.Logger] that drops Raft's log lines, which would say the same of every shard. It keeps Raft's panics.
type silentLogger struct{}

func (silentLogger) Debug(...any)            {}
func (silentLogger) Debugf(string, ...any)   {}
func (silentLogger) Info(...any)             {}
func (silentLogger) Infof(string, ...any)    {}
func (silentLogger) Warning(...any)          {}
func (silentLogger) Warningf(string, ...any) {}
func (silentLogger) Error(...any)            {}
func (silentLogger) Errorf(string, ...any)   {}

func (l silentLogger) Fatal(v ...any)                 { l.Panic(v...) }
func (l silentLogger) Fatalf(format string, v ...any) { l.Panicf(format, v...) }
func (silentLogger) Panic(v ...any)                   { panic("raft: " + fmt.Sprint(v...)) }
func (silentLogger) Panicf(format string, v ...any)   { panic("raft: " + fmt.Sprintf(format, v...)) }
