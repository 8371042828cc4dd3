package examine

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// A frame's header ends with its LSN, as the comment of package store has it.
const frameHeaderBytes = 32

// A frame is one of the WAL's that a start replays.
type frame struct {
	read
	lsn uint64
}

// frames returns the frames after the last checkpoint that a sync marker vouches for, in order.
func (e *examination) frames() (frames []frame) {
	synced := e.lastSynced()
	for _, r := range e.reads {
		if !slices.Contains(e.wals, r.file) || r.size <= frameHeaderBytes {
			continue
		}
		if lsn := e.numberAt(r.file, r.at+frameHeaderBytes-8); lsn <= synced && e.isIntact(r) {
			frames = append(frames, frame{r, lsn})
		}
	}
	return frames
}

func (e *examination) numberAt(file string, at int64) uint64 {
	number, _ := e.disk.ReadAt(file, at, 8)
	return binary.LittleEndian.Uint64(number)
}

// isIntact reports whether a part of a file is one block that passes its checksum.
func (e *examination) isIntact(r read) bool {
	block, _ := e.disk.ReadAt(r.file, r.at, r.size)
	return len(block) == r.size && slices.Equal(block, seal(slices.Clone(block)))
}

// lastSynced returns the highest LSN in any sync marker.
func (e *examination) lastSynced() (lsn uint64) {
	for _, file := range e.wals {
		for _, at := range []int64{0, int64(e.limits.SectorBytes)} {
			if e.isIntact(read{file, at, blockHeaderBytes + 8}) {
				lsn = max(lsn, e.numberAt(file, at+blockHeaderBytes))
			}
		}
	}
	return lsn
}

// damageFrame damages a synced frame. That must never pass for the end of the log.
func (e *examination) damageFrame() error {
	frames := e.frames()
	if len(frames) == 0 {
		return e.damageRaftState()
	}
	frames = frames[plan.Pick(e.rng, len(frames)-1, e.rng.IntN(len(frames)), e.rng.IntN(len(frames))):]
	f := frames[0]
	how := e.flipBit(f.file, f.at+int64(e.rng.IntN(f.size)))
	if err := e.refusesToStart(how, "wal/"); err != nil {
		return err
	}
	if e.rng.OneIn(4) {
		return e.quarantine(how)
	}
	if err := e.salvage(frames); err != nil {
		return cluster.Findingf("with %s, %v", how, err)
	}
	return nil
}

// salvage requires that a salvage loses just the frames from the damaged one on, and loses them for good.
func (e *examination) salvage(lost []frame) error {
	var before store.Replay
	_ = before.Restart(e.disk) // It ends quietly at the damaged frame.
	want := e.lastSynced() - lost[0].lsn + 1

	fingerprint := e.fingerprint()
	refusal := errors.New("the operator says no")
	_, err := store.Salvage(e.disk, func(*store.Image) error { return refusal })
	if !errors.Is(err, refusal) || e.fingerprint() != fingerprint {
		return cluster.Findingf("a salvage that is not approved changes files, or ends with: %v", err)
	}
	approve := func(*store.Image) error { return nil }
	interrupted := e.rng.OneIn(3)
	if interrupted { // The next salvage finishes the work, but may no longer know how much is lost.
		changes := plan.Pick(e.rng, e.rng.IntN(4), e.rng.IntN(2*e.limits.WALBytes/e.limits.SectorBytes))
		if _, err := store.Salvage(e.disk.DyingAfter(changes), approve); err != nil && !errors.Is(err, simdisk.ErrDead) {
			return cluster.Findingf("a salvage that is interrupted ends with: %v", err)
		}
		e.disk.PowerCut(e.rng.Rand)
		for len(lost) > 0 && e.isIntact(lost[0].read) { // Its zeros have put a wrong bit among zeros right, and have done no other harm.
			lost = lost[1:]
			_ = before.Restart(e.disk)
		}
	}
	count, err := store.Salvage(e.disk, approve)
	if err != nil || count > want || count < want && !interrupted {
		return cluster.Findingf("a salvage should lose %d frames, and ends with %d, %v", want, count, err)
	}
	e.disk.PowerCut(e.rng.Rand)
	for _, f := range lost {
		if e.isIntact(f.read) {
			return cluster.Findingf("frame %d is still there after a salvage, and could be replayed later", f.lsn)
		}
	}
	s, err := e.open(e.disk)
	if err != nil {
		return cluster.Findingf("a node cannot start after a salvage: %v", err)
	}
	for _, shard := range append(s.Shards(), wire.CatalogShard) {
		kept := s.Peek(shard)
		due := before.Image(shard)
		if (kept == nil) != (due == nil) || kept != nil && (kept.Last() != due.Last() || kept.Hard != due.Hard) {
			return cluster.Findingf("after a salvage, shard %s is not as it was before the damaged frame", shard)
		}
	}
	return nil
}

// quarantine requires that a quarantine keeps the files, and that a node then starts empty. One that is
// interrupted must never let a node start with a part of them. Past the limit, a quarantine must be refused.
func (e *examination) quarantine(how string) error {
	const mostKept = 4
	kept := len(store.Quarantined(e.disk))
	if kept == mostKept {
		return nil
	}
	files := slices.DeleteFunc(e.disk.Files(), func(name string) bool {
		return strings.HasPrefix(name, "damaged-") || strings.HasSuffix(name, ".new")
	})
	disk, failed := e.failing(20, machine.ErrShortage, e.rng.OneIn(2))
	_, err := store.Quarantine(disk)
	if *failed != (err != nil) {
		return cluster.Findingf("with %s, a quarantine in which a call has failed (%t) ends with: %v", how, *failed, err)
	}
	e.disk.PowerCut(e.rng.Rand)
	s, err := e.open(e.disk)
	if *failed && errors.Is(err, store.ErrDamaged) {
		_, quarantineErr := store.Quarantine(e.disk)
		s, err = e.open(e.disk)
		err = errors.Join(quarantineErr, err)
	}
	dirs := store.Quarantined(e.disk)
	if err != nil || len(s.Shards()) > 0 || !s.IsReplacement() || len(dirs) != kept+1 {
		return cluster.Findingf("with %s, a node does not start empty after a quarantine, which has left %q: %v", how, dirs, err)
	}
	now := e.disk.Files()
	for _, name := range files {
		if !slices.ContainsFunc(dirs, func(dir string) bool { return slices.Contains(now, dir+"/"+name) }) {
			return cluster.Findingf("with %s, a quarantine has not kept %s", how, name)
		}
	}
	for kept++; kept <= mostKept; kept++ {
		if _, err := store.Quarantine(e.disk); (err == nil) != (kept < mostKept) {
			return cluster.Findingf("with %d damaged copies kept, a further quarantine ends with: %v", kept, err)
		}
	}
	return nil
}
