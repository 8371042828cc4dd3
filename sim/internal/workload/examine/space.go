package examine

import (
	"time"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file takes a store through the stages of a full disk. docs/disks.md gives their sizes for WAL files of 16 MiB: a reserve
// of two such files or more, as much free space as the reserve and one file, and twice the reserve before that.

// noticedWithin is how soon a node must know of a change to its free space.
const noticedWithin = 600 * time.Millisecond

// A stage is a condition of the disk, and what a store must make of it.
type stage struct {
	free     int64
	pressure peer.DiskPressure
}

func (e *examination) fillDisk() error {
	r, err := e.start()
	if err != nil {
		return err
	}
	if err := r.scrub(); err != nil { // The scrub takes a checkpoint, which must not come in between.
		return err
	}
	if err := r.emptyKeptWALs(); err != nil {
		return err
	}
	e.disk.LoseFile("reserve") // It may be larger than the store now needs.
	if err := r.enter(stage{1 << 40, peer.PressureOK}); err != nil {
		return err
	}
	wal := int64(e.limits.WALBytes)
	reserve, _ := e.disk.Size("reserve")
	if reserve < 2*wal || reserve > 2*wal+wal/2+2*e.stateBytes() {
		return cluster.Findingf("a node keeps a reserve of %d bytes, for WAL files of %d and states of %d", reserve, wal, e.stateBytes())
	}
	full := reserve + wal
	low := full + 2*reserve
	stages := []stage{{low, peer.PressureOK}, {low - 1, peer.PressureLow}, {full, peer.PressureLow}, {full - 1, peer.PressureFull}}
	for _, i := range e.rng.Perm(len(stages)) {
		if err := r.enter(stages[i]); err != nil {
			return err
		}
	}

	// A lost reserve is made again only if that leaves the free space that the node needs.
	e.disk.LoseFile("reserve")
	stages = []stage{{full - 1, peer.PressureExhausted}, {full + reserve - 1, peer.PressureFull}, {full + reserve, peer.PressureLow}}
	for _, next := range stages {
		if err := r.enter(next); err != nil {
			return err
		}
	}
	return r.spendReserve()
}

// emptyKeptWALs keeps the disk low until the store has nothing more to gain from its kept WAL files. What it freed later would change the stage.
// It requires that no such file is left of which over half is waste.
func (r *rig) emptyKeptWALs() error {
	const checkpointWithin = 6 * time.Second
	shared := func() []string {
		names, _ := r.disk.List("part/shared") // There may be no such directory.
		return names
	}
	for before := 0; len(shared()) != before; {
		before = len(shared())
		for range checkpointWithin / noticedWithin {
			r.disk.Capacity = r.disk.Used() + 3*int64(r.limits.WALBytes) + 2*r.stateBytes()
			if err := r.runFor(noticedWithin); err != nil {
				return err
			}
		}
	}
	r.disk.Capacity = 0
	if err := r.runFor(noticedWithin); err != nil {
		return err
	}
	if err := r.verifyAgain(); err != nil {
		return err
	}
	if kept := int64(len(shared()) * r.limits.WALBytes); kept > 2*r.sound.Bytes {
		return cluster.Findingf("on a disk that is low, a node keeps %d bytes of WAL files for %d of messages", kept, r.sound.Bytes)
	}
	return nil
}

func (e *examination) stateBytes() (bytes int64) {
	names, _ := e.disk.List("state")
	for _, name := range names {
		size, _ := e.disk.Size("state/" + name)
		bytes += size
	}
	return bytes
}

// enter leaves the disk some free space, and requires that the store notices, and logs a change between full and not full.
func (r *rig) enter(next stage) error {
	wasFull := r.store.DiskPressure() >= peer.PressureFull
	r.env.Out.LogLines = nil
	r.disk.Capacity = r.disk.Used() + next.free
	if err := r.runFor(noticedWithin); err != nil {
		return err
	}
	lines := r.env.Out.LogLines
	rightLog := len(lines) == 0
	switch isFull := next.pressure >= peer.PressureFull; {
	case isFull && !wasFull:
		rightLog = len(lines) == 1 && r.logged("disk_full", "the disk is full") == 1
	case wasFull && !isFull:
		rightLog = len(lines) == 1 && r.logged("disk_roomy", "") == 1
	}
	free, _ := r.disk.Free()
	if r.store.DiskPressure() != next.pressure || r.store.Free() != free || !rightLog {
		return cluster.Findingf("with %d bytes free, which is stage %d of a full disk, a node is at stage %d, reports %d of %d, and logs %+v",
			next.free, next.pressure, r.store.DiskPressure(), r.store.Free(), free, lines)
	}
	return nil
}

// spendReserve has another program take all free space. A checkpoint must then use the reserve, and finish at once.
func (r *rig) spendReserve() error {
	if err := r.saveScratch(1); err != nil {
		return err
	}
	r.disk.Capacity = r.disk.Used()
	before := r.env.Counters.Checkpoints
	r.store.Drop(scratchShard) // That takes a checkpoint.
	if err := r.settle(); err != nil {
		return err
	}
	// The checkpoint may free so much, by merging state files, that the node can make its reserve again.
	_, err := r.disk.Size("reserve")
	free, _ := r.disk.Free()
	mustBeExhausted := free < 3*int64(r.limits.WALBytes)
	if r.env.Counters.Checkpoints == before || mustBeExhausted && (err == nil || r.store.DiskPressure() != peer.PressureExhausted) {
		return cluster.Findingf("with no space left, a node keeps its reserve (%t), finishes %d checkpoints, and is at stage %d of a full disk",
			err == nil, r.env.Counters.Checkpoints-before, r.store.DiskPressure())
	}
	return r.enter(stage{1 << 40, peer.PressureOK})
}
