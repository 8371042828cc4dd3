package examine

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// This file has the stories about the WAL and its checkpoints, as docs/architecture.md describes them.

// syncMarkerDelay is how long the WAL is idle before its last sync marker gets a sync of its own.
const syncMarkerDelay = 200 * time.Millisecond

// syncMarkers requires that a busy WAL syncs only its frames, and an idle one its last sync marker, once.
func (t *trial) syncMarkers() {
	const frames = 5
	before := t.ran[machine.LogQueue]
	for range frames {
		t.runFor(syncMarkerDelay - machine.TickInterval)
		t.require(t.saveFrame()(), "a frame that has been synced is not durable")
	}
	t.expectCount("jobs of a busy WAL", t.ran[machine.LogQueue]-before, frames)
	t.expectAfter(syncMarkerDelay, "the last sync marker is synced", t.store.Idle)
	t.runFor(time.Second)
	t.expectCount("jobs of a WAL that has become idle", t.ran[machine.LogQueue]-before, frames+1)

	// Only the marker tells damage to the last frame from a torn write.
	t.disk.PowerCut(t.rng.Rand)
	last := t.walPosition(0) - t.limits.SectorBytes
	t.disk.Corrupt("wal/0.wal", func(content []byte) []byte {
		content[last] ^= 1
		return content
	})
	t.expectDamagedAtStart("a wrong bit in its last frame")
}

// walPosition returns where the next frame goes in a WAL file, given how many bytes of frames had been written before that file.
func (t *trial) walPosition(earlier uint64) int {
	const markerSectors = 2
	return markerSectors*t.limits.SectorBytes + int(t.env.Counters.LogBytes-earlier)
}

// fillWAL follows a slow checkpoint. It begins when one WAL file is full, and is paced until the other is
// five eighths full. Writes wait for it once that file has twice its size.
func (t *trial) fillWAL() {
	size := t.limits.WALBytes
	release := t.hold(machine.CheckpointQueue)
	for t.walPosition(0) < size {
		t.require(t.begun == 0 && !t.store.ShouldPace(), "a checkpoint begins at byte %d of the WAL", t.walPosition(0))
		t.saveFrame()
	}
	t.expectCount("checkpoints for a full WAL file", t.begun, 1)
	earlier := t.env.Counters.LogBytes
	for at := t.walPosition(earlier); at < 2*size; at = t.walPosition(earlier) {
		paced := t.store.ShouldPace()
		t.require(paced == (at < size*5/8), "at byte %d of the next WAL file, the checkpoint is paced: %t", at, paced)
		t.require(t.saveFrame()(), "a write waits for a checkpoint at byte %d of the WAL", at)
	}
	isDurable := t.saveFrame()
	t.expectAfter(t.limits.StallAfter, "writes that wait for a checkpoint count as stalled", t.store.Stalled)
	t.require(!isDurable(), "a WAL file grows past twice its size")
	release()
	t.require(isDurable() && !t.store.Stalled(), "writes still wait, though the checkpoint has finished")
	t.expectCount("checkpoints for two full WAL files", t.begun, 2)
	t.cutPowerAndRestart()
}

// hurryCheckpoint requires that a checkpoint is paced only while nothing waits for it.
func (t *trial) hurryCheckpoint() {
	t.addShard(scratchShard, 1)
	release := t.hold(machine.CheckpointQueue)
	t.checkpoint()
	t.require(t.store.ShouldPace(), "a routine checkpoint is not paced")
	switch t.rng.IntN(3) {
	case 0:
		t.leaveRoom(5, peer.PressureLow)
	case 1:
		t.store.Drop(scratchShard)
		t.require(!t.store.ShouldPace(), "a checkpoint is paced, though the next is waited for")
		t.finishHeldJob()
	default:
		t.store.RaiseFormat(wire.LatestVersion)
		t.finishHeldJob()
	}
	t.require(len(t.jobs) == 1 && !t.store.ShouldPace(), "a checkpoint is paced, though it is waited for")
	release()
}

// raiseFormat requires that a format counts only when it is durable, in the identity and in its copy.
func (t *trial) raiseFormat() {
	before := t.store.Format()
	release := t.hold(machine.CheckpointQueue)
	t.store.RaiseFormat(wire.LatestVersion)
	t.settle()
	t.require(t.store.Format() == before, "a format counts before it is written")
	release()
	t.require(t.store.Format() == wire.LatestVersion, "a format that is written does not count")
	t.disk.PowerCut(t.rng.Rand)
	for _, source := range []string{"identity", "copy of the identity"} {
		format, err := store.FormatOf(t.disk)
		t.require(format == wire.LatestVersion, "after a raise, the %s has format %d: %v", source, format, err)
		t.disk.LoseFile("identity")
	}
}

// finishHeldJob runs the oldest job that is held, and holds those that follow from it.
func (t *trial) finishHeldJob() {
	t.require(len(t.jobs) > 0, "no job is under way")
	job := t.jobs[0]
	t.jobs = t.jobs[1:]
	t.run(job)
	t.settle()
}

// stateSizes returns the sizes of the state files, oldest first.
func (t *trial) stateSizes() (sizes []int) {
	names, _ := t.disk.List("state")
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })
	for _, name := range names {
		size, _ := t.disk.Size("state/" + name)
		sizes = append(sizes, int(size))
	}
	return sizes
}

// mergeStates requires that a checkpoint writes only the states that have changed, unless it is time to merge their files.
// That is when they are as many as there may be, or when the later ones have twice the size of the first.
func (t *trial) mergeStates() {
	const mostStateFiles = 16
	idleBytes := plan.Pick(t.rng, 200, 2000)
	idle := t.addShard(scratchShard, idleBytes)
	t.checkpoint()
	for range mostStateFiles + 2 {
		before := t.stateSizes()
		later := 0
		for _, size := range before[1:] {
			later += size
		}
		t.appendBatches(1)
		t.checkpointSyncingOnce()
		after := t.stateSizes()
		if len(before) == mostStateFiles || later > 2*before[0] {
			t.require(len(after) == 1, "state files of the sizes %v are not merged", before)
		} else {
			t.require(len(after) == len(before)+1 && after[len(before)] < idleBytes, "state files of the sizes %v become %v", before, after)
		}
	}
	t.cutPowerAndRestart()
	image := t.store.Peek(scratchShard)
	t.require(image != nil && bytes.Equal(image.Base.Whole(), idle.Base.Whole()), "a merge has lost the state of an idle shard")
}

// checkpointSyncingOnce takes a checkpoint, and requires that it syncs no directory twice.
func (t *trial) checkpointSyncingOnce() {
	dirs := []string{".", "state", "part", fmt.Sprint("part/", trialShard)}
	var synced []string
	t.failCall = func(call simdisk.Call) error {
		if call.Writes && call.Opens && slices.Contains(dirs, call.Name) {
			t.require(!slices.Contains(synced, call.Name), "a checkpoint syncs the directory %s twice", call.Name)
			synced = append(synced, call.Name)
		}
		return nil
	}
	t.checkpoint()
	t.failCall = nil
}

// stallDisk requires that a disk counts as stalled just when no write, or no read, has finished for the time that is allowed.
func (t *trial) stallDisk() {
	t.writeSegments()
	queue := plan.Pick(t.rng, machine.LogQueue, machine.ReadQueue)
	beginWork := func() {
		if queue == machine.LogQueue {
			t.saveFrame()
		} else {
			t.read(oneMessage(1))
		}
	}
	t.runFor(t.limits.StallAfter)
	release := t.hold(queue)
	beginWork()
	beginWork()
	t.runFor(t.limits.StallAfter - machine.TickInterval)
	t.finishHeldJob() // Any progress begins the count anew.
	t.skip(time.Minute)
	t.expectAfter(t.limits.StallAfter, "the disk counts as stalled", t.store.Stalled)
	release()
	t.require(!t.store.Stalled(), "a disk that answers again counts as stalled")
	t.runFor(2 * t.limits.StallAfter)
	t.require(!t.store.Stalled(), "an idle disk counts as stalled")
}

// loseWAL has another program delete the WAL's file. Nothing may be confirmed until a checkpoint has saved what that held.
func (t *trial) loseWAL() {
	const file = "wal/0.wal"
	t.runFor(syncMarkerDelay) // The sync of a marker would count as progress.
	t.appendBatches(1)
	t.disk.LoseFile(file)
	t.disk.Interfere(file)
	release := t.hold(machine.CheckpointQueue)
	isDurable := t.saveFrame()
	t.expectAfter(t.limits.StallAfter, "writes that wait for a repair count as stalled", t.store.Stalled)
	t.require(!isDurable(), "a frame counts as durable, though those before it are lost")
	release()
	t.require(isDurable() && !t.store.Stalled(), "writes still wait, though the WAL is repaired")
	t.expectLogged("file_damaged", 1)
	t.expectCount("checkpoints", t.begun, 1)
	t.expectRoutineCheckpoint()
	t.cutPowerAndRestart()
}

// expectRoutineCheckpoint requires that one repair is counted, and that the checkpoint after it is an ordinary one again.
func (t *trial) expectRoutineCheckpoint() {
	t.checkpoint()
	t.expectCount("repaired files", int(t.env.Counters.FilesRepaired), 1)
}
