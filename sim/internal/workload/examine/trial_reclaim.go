package examine

import (
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
)

// This file has the stories about when a store gives space back.

const (
	// reclaimDelay is how long a trimmed segment waits for a checkpoint, before one is taken for its sake.
	reclaimDelay = 5 * time.Second
	// measureInterval is how often a store measures its free space.
	measureInterval = 500 * time.Millisecond
)

// isGone returns what reports whether a segment's file has been removed.
func (t *trial) isGone(file segmentFile) func() bool {
	return func() bool {
		_, err := t.disk.Size(file.name)
		return err != nil
	}
}

// reclaimAfterDelay requires that trims cause one checkpoint, a fixed time after the first that has freed a whole segment.
func (t *trial) reclaimAfterDelay() {
	files := t.writeSegments()
	t.store.Trim(trialShard, files[1].first-1)
	t.runFor(reclaimDelay + time.Second)
	t.expectCount("checkpoints, after a trim that frees no segment", t.begun, 1)

	t.store.Trim(trialShard, files[1].first)
	t.runFor(time.Second)
	t.store.Trim(trialShard, files[2].first)
	t.expectAfter(reclaimDelay-time.Second, "a trimmed segment is removed", t.isGone(files[0]))
	t.expectCount("segments that are left", len(t.segments()), len(files)-2)
	t.runFor(reclaimDelay + time.Second)
	t.expectCount("checkpoints", t.begun, 2)
	t.cutPowerAndRestart()
}

// trimDuringCheckpoint trims messages whose segments are still being written.
func (t *trial) trimDuringCheckpoint() {
	t.appendBatches(manyBatches)
	release := t.hold(machine.CheckpointQueue)
	t.checkpoint()
	t.store.Trim(trialShard, t.store.Next(trialShard))
	release()
	t.expectAfter(reclaimDelay, "all segments are removed", func() bool { return len(t.segments()) == 0 })
	t.cutPowerAndRestart()
}

// leaveRoom leaves the disk as much free space as some WAL files take, and waits until the store has measured that.
func (t *trial) leaveRoom(walFiles int, want peer.DiskPressure) {
	t.disk.Capacity = t.disk.Used() + int64(walFiles*t.limits.WALBytes)
	t.runFor(measureInterval)
	t.require(t.store.DiskPressure() == want, "a disk with room for %d WAL files is at stage %d", walFiles, t.store.DiskPressure())
}

// trimOnFullDisk requires that trimmed segments wait on a disk that is low, and not on one that is full.
func (t *trial) trimOnFullDisk() {
	files := t.writeSegments()
	t.leaveRoom(5, peer.PressureLow)
	t.store.Trim(trialShard, files[1].first)
	t.runFor(measureInterval)
	t.require(!t.isGone(files[0])(), "a disk that is only low has a checkpoint for each trim")
	t.leaveRoom(1, peer.PressureFull)
	t.require(t.isGone(files[0])(), "a disk has become full, and keeps a trimmed segment")
	t.store.Trim(trialShard, files[2].first)
	t.settle()
	t.require(t.isGone(files[1])(), "a full disk keeps a segment that has just been trimmed")
	t.expectCount("checkpoints", t.begun, 3)
}

// trimDamage requires that a damaged segment is removed as soon as it is trimmed, and that it hurries no other.
func (t *trial) trimDamage() {
	files := t.writeSegments()
	t.disk.BreakSector(files[1].name, 0)
	t.require(t.read(oneMessage(files[1].first)).err != nil, "a bad sector is read without an error")
	t.store.Trim(trialShard, files[1].first)
	t.settle()
	t.expectCount("checkpoints, after a trim that ends before the damage", t.begun, 1)

	t.store.Trim(trialShard, files[1].first+1)
	found := t.store.DamagedSegments()
	t.require(len(found) == 1 && found[0].From == files[1].first+1 && found[0].Until == files[2].first,
		"with the first message of %s trimmed, the damage is %+v", files[1].name, found)
	t.store.Trim(trialShard, files[2].first)
	t.expectCount("damaged segments that are still wanted", len(t.store.DamagedSegments()), 0)
	t.settle()
	t.require(t.isGone(files[1])(), "a damaged segment is kept after its trim")
	t.cutPowerAndRestart()
}

// checkpointWithoutSpace has another program take all space, and the reserve. Only the trimmed segments can then make room.
func (t *trial) checkpointWithoutSpace() {
	files := t.writeSegments()
	t.appendBatches(manyBatches / 4) // These need the space of one or two segments.
	t.disk.LoseFile("reserve")
	t.disk.Capacity = t.disk.Used()
	if t.rng.OneIn(2) {
		t.store.Trim(trialShard, files[3].first)
		t.checkpoint()
	} else {
		t.checkpoint()
		t.runFor(measureInterval)
		t.require(!t.store.Idle(), "a checkpoint has finished without any space")
		t.store.Trim(trialShard, files[3].first)
		t.runFor(measureInterval)
	}
	t.require(t.isGone(files[2])(), "a checkpoint waits for space, and trimmed segments are kept")
	t.expectCount("checkpoints that have finished", int(t.env.Counters.Checkpoints), t.begun)
	t.expectCount("lines that say how much space is needed", countLines(t.env, "disk_full", "this node needs"), 1)
	t.disk.Capacity = 0
	t.cutPowerAndRestart()
}

// dropShard requires that the first checkpoint to begin after a drop removes the shard's files.
// Until then, the shard must not start again.
func (t *trial) dropShard() {
	t.writeSegments()
	release := t.hold(machine.CheckpointQueue)
	amidCheckpoint := t.rng.OneIn(2)
	if amidCheckpoint {
		t.checkpoint()
	}
	t.store.Drop(trialShard)
	t.settle()
	switch {
	case amidCheckpoint:
		t.finishHeldJob()
	case t.rng.OneIn(2):
		t.disk.PowerCut(t.rng.Rand)
		t.require(t.open() == nil, "a start fails after a drop")
	}
	t.require(t.store.RemovalPending(trialShard), "a shard may start again while its old files are there")
	before := t.env.Counters.Checkpoints
	release()
	t.expectCount("checkpoints for a drop", int(t.env.Counters.Checkpoints-before), 1)
	t.expectCount("segments of a dropped shard", len(t.segments()), 0)
	t.require(!t.store.RemovalPending(trialShard), "a shard may not start again, though its old files are gone")
}
