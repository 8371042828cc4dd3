package store

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// maxSparseFiles is how many kept files that are mostly dead a disk with room may have. Messages are
// usually dropped in the order of their files, so such a file soon goes whole, and to copy its rest would be a waste.
const maxSparseFiles = 4

// A keptFile is a kept WAL file, together with the file of its shared segments. Both go when the last of those segments does.
type keptFile struct {
	number   walNumber
	size     int64
	live     int64 // The weight of the segments.
	segments []keptSegment
}

type keptSegment struct {
	shard  wire.Shard
	next   wire.Offset
	weight int64
}

func (f *keptFile) names() []string { return []string{f.number.file(), f.number.sharedFile()} }

// keptFiles is all kept files as of one checkpoint, sorted by number. It follows from the shards' segments, is not stored, and never changes.
type keptFiles []keptFile

func (k keptFiles) countSegments() (count int) {
	for _, f := range k {
		count += len(f.segments)
	}
	return count
}

func (k keptFiles) find(number walNumber) (int, bool) {
	return slices.BinarySearchFunc(k, number, func(f keptFile, number walNumber) int { return cmp.Compare(f.number, number) })
}

// updated returns the files that are kept once some shards have new states, and the names of those that are no longer.
func (k keptFiles) updated(disk machine.Disk, states []shardState) (kept keptFiles, obsolete []string, err error) {
	changed := map[wire.Shard]bool{}
	for i := range states {
		changed[states[i].shard] = true
	}
	for _, old := range k {
		f := keptFile{number: old.number, size: old.size}
		for _, seg := range old.segments {
			if !changed[seg.shard] {
				f.add(seg)
			}
		}
		kept = append(kept, f)
	}
	for i := range states {
		for _, seg := range states[i].segments {
			if !seg.isShared() {
				continue
			}
			at, found := kept.find(seg.Shared.WAL)
			if !found {
				f, err := measureKeptFile(disk, seg.Shared.WAL)
				if err != nil {
					return nil, nil, err
				}
				kept = slices.Insert(kept, at, f)
			}
			kept[at].add(keptSegment{states[i].shard, seg.Next, seg.weight()})
		}
	}
	for _, f := range kept {
		if len(f.segments) == 0 {
			obsolete = append(obsolete, f.names()...)
		}
	}
	return slices.DeleteFunc(kept, func(f keptFile) bool { return len(f.segments) == 0 }), obsolete, nil
}

func (f *keptFile) add(seg keptSegment) {
	f.segments = append(f.segments, seg)
	f.live += seg.weight
}

// measureKeptFile returns a kept file without segments. Damage is left for whoever reads those to find.
func measureKeptFile(disk machine.Disk, number walNumber) (keptFile, error) {
	f := keptFile{number: number}
	for _, name := range f.names() {
		size, err := disk.Size(name)
		if inconclusive(readError(name, err)) {
			return f, err
		}
		f.size += size
	}
	return f, nil
}

// keptFilesToEmpty returns the files whose segments the next checkpoint should copy: the emptiest, as far as one checkpoint should copy.
func (s *Store) keptFilesToEmpty() []keptFile {
	isShort := s.DiskPressure() != peer.PressureOK
	var sparse []keptFile
	for _, f := range s.kept {
		if 2*f.live < f.size || isShort && 4*f.live < 3*f.size {
			sparse = append(sparse, f)
		}
	}
	slices.SortStableFunc(sparse, func(a, b keptFile) int { return cmp.Compare(a.live, b.live) })
	if !isShort {
		sparse = sparse[:max(len(sparse)-maxSparseFiles, 0)]
	}
	var live int64
	for i, f := range sparse {
		live += f.live
		if live > int64(s.limits.SegmentBytes)/2 && i > 0 {
			return sparse[:i]
		}
	}
	return sparse
}

// emptyKeptFiles returns the kept files that a starting checkpoint is to empty, and makes their shards dirty.
func (s *Store) emptyKeptFiles() map[walNumber]bool {
	emptied := map[walNumber]bool{}
	for _, f := range s.keptFilesToEmpty() {
		emptied[f.number] = true
		for _, seg := range f.segments {
			s.SetDirty(seg.shard)
		}
	}
	return emptied
}

// planEmptying sees to it that a checkpoint comes, if there are kept files to empty.
func (s *Store) planEmptying() {
	if !s.checkpointing && s.reclaimAt == 0 && len(s.keptFilesToEmpty()) > 0 {
		s.planCheckpoint()
	}
}

// trimmedKeptFiles returns the names of the kept files whose messages have all been trimmed.
func (s *Store) trimmedKeptFiles() (names []string) {
	mayBeWanted := func(seg keptSegment) bool {
		sh := s.shards[seg.shard] // A shard that has been dropped is back after a crash, unless that has become durable.
		return sh == nil || seg.next > sh.log.first
	}
	for _, f := range s.kept {
		if !slices.ContainsFunc(f.segments, mayBeWanted) {
			names = append(names, f.names()...)
		}
	}
	return names
}
