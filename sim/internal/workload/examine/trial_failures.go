package examine

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/sim/internal/plan"
)

// This file has the stories about calls that fail, and about starts. docs/disks.md says what must follow from each.

// retryDelay is the time between two tries of a job that has failed for a passing reason.
const retryDelay = 200 * time.Millisecond

// lackDescriptors requires that a checkpoint, a read and a scrub each wait out a lack of descriptors.
func (t *trial) lackDescriptors() {
	t.writeSegments()
	counters := &t.env.Counters
	switch t.rng.IntN(3) {
	case 0:
		t.appendBatches(1)
		t.expectWaitsOutShortage(t.checkpoint, func() bool { return counters.Checkpoints == 2 })
	case 1:
		var r *reading
		t.expectWaitsOutShortage(func() { r = t.read(oneMessage(1)) }, func() bool { return r.answers > 0 })
		t.expectAnswer(oneMessage(1), r)
	default:
		t.expectWaitsOutShortage(t.beginScrub, func() bool { return counters.ScrubPasses == 2 })
	}
	t.expectCount("damaged files", int(counters.FilesDamaged), 0)
	t.cutPowerAndRestart()
}

// expectWaitsOutShortage begins some work without descriptors. It must be tried five times a second, and be logged once a minute.
func (t *trial) expectWaitsOutShortage(begin func(), isDone func() bool) {
	t.failCall = func(call simdisk.Call) error {
		if call.Opens && !strings.HasPrefix(call.Name, "wal/") { // A node keeps the WAL's files open.
			return machine.ErrShortage
		}
		return nil
	}
	begin()
	t.runFor(time.Second)
	t.expectCount("tries in a second", t.failedJobs, 1+int(time.Second/retryDelay))
	t.skip(time.Minute - time.Second - retryDelay - machine.TickInterval)
	t.runFor(retryDelay)
	t.expectLogged("disk_work_waits", 1)
	t.runFor(machine.TickInterval)
	t.expectLogged("disk_work_waits", 2)
	t.failCall = nil
	t.runFor(retryDelay - machine.TickInterval)
	t.require(!isDone(), "work is tried again sooner than after %s", retryDelay)
	t.runFor(scrubTime)
	t.require(isDone(), "work still waits, though there are descriptors again")
}

// retryCheckpoint has a checkpoint fail at its manifest.
// That may be in place all the same, so the retry must not touch the files that it names.
func (t *trial) retryCheckpoint() {
	t.appendBatches(manyBatches / 4)
	t.failCall = func(call simdisk.Call) error {
		if call.Name == "." {
			return machine.ErrShortage
		}
		return nil
	}
	t.checkpoint()
	t.failCall = func(call simdisk.Call) error {
		isNamed := strings.HasPrefix(call.Name, "state/") || strings.HasPrefix(call.Name, "part/")
		t.require(!call.Writes || !isNamed, "%s is written again, though the manifest names it", call.Name)
		return nil
	}
	t.expectAfter(retryDelay, "the checkpoint has finished", func() bool { return t.env.Counters.Checkpoints == 1 })
	t.failCall = nil
	t.cutPowerAndRestart()
}

// meetFatalErrors requires that an error which is no damage and does not pass stops the node, with the advice that fits it.
func (t *trial) meetFatalErrors() {
	t.writeSegments()
	writes := []func(){func() { t.saveFrame() }, t.checkpoint}
	reads := []func(){func() { t.read(oneMessage(1)) }, t.beginScrub}
	cause := plan.Pick(t.rng, fs.ErrPermission, machine.ErrLockLost, machine.ErrIO)
	work := plan.Pick(t.rng, slices.Concat(writes, reads)...)
	if errors.Is(cause, machine.ErrIO) { // In a read, that would be damage.
		work = plan.Pick(t.rng, writes...)
	}
	t.failCall = func(simdisk.Call) error { return cause }
	t.mayStop = true
	work()
	t.expectStopped(cause)
	t.expectLogged("segment_damaged", 0)
}

// expectStopped requires that the node has stopped over an error, and tells its operator what to do.
func (t *trial) expectStopped(cause error) {
	advice := "remove the cause"
	switch {
	case errors.Is(cause, machine.ErrLockLost):
		advice = "put it back"
	case errors.Is(cause, machine.ErrIO):
		advice = "repair the disk"
	}
	fatal := t.env.Out.Fatal
	t.require(errors.Is(fatal, cause) && !errors.Is(fatal, store.ErrDamaged) && strings.Contains(fatal.Error(), advice),
		"after the error %q the node must stop and say %q, and it ends with: %v", cause, advice, fatal)
}

// failToMeasure requires that the last measurement stays if the next fails, and that an idle node stops when its directory is moved.
func (t *trial) failToMeasure() {
	t.leaveRoom(5, peer.PressureLow)
	free := t.store.Free()
	t.measuringError = machine.ErrIO
	t.runFor(2 * measureInterval)
	t.expectCount("measurements in two intervals", t.failedJobs, 2)
	t.require(t.store.Free() == free && t.store.DiskPressure() == peer.PressureLow, "a failed measurement has replaced the last")
	t.measuringError = machine.ErrLockLost
	t.mayStop = true
	t.runFor(measureInterval)
	t.expectStopped(machine.ErrLockLost)
}

// loseDirectory has another program delete a directory that a checkpoint needs. The store must make it again, with all its files.
func (t *trial) loseDirectory() {
	t.addShard(scratchShard, 1)
	t.checkpoint()
	t.appendBatches(1)
	t.disk.LoseFile(plan.Pick(t.rng, "state", "part"))
	t.checkpoint()
	t.expectAfter(retryDelay, "the files are written again", func() bool { return t.env.Counters.FilesRepaired > 0 })
	t.expectLogged("file_damaged", 1)
	t.expectRoutineCheckpoint()
	t.cutPowerAndRestart()
	t.require(t.store.Peek(scratchShard) != nil, "an idle shard is lost")
}

// refuseSegmentWrites requires that a segment which the disk refuses to extend counts as damaged, and that one new segment follows it.
func (t *trial) refuseSegmentWrites() {
	const batches = 3
	t.appendBatches(batches)
	t.checkpoint()
	unwritable := t.segments()[0]
	t.failCall = func(call simdisk.Call) error {
		if call.Name == unwritable.name && call.Writes && call.Opens {
			return machine.ErrIO
		}
		return nil
	}
	t.appendBatches(2 * batches)
	t.checkpoint()
	t.expectLogged("segment_damaged", 1)
	t.expectCount("segments", len(t.segments()), 2)
	found := t.store.DamagedSegments()
	t.expectCount("damaged segments", len(found), 1)
	t.store.Repair(found[0], t.batches[:batches])
	t.settle()
	t.require(t.isGone(unwritable)(), "a segment is kept after its repair")
	t.cutPowerAndRestart()
}

// quarantineAndDiscard follows a data directory that is found to lack entries, until its files are deleted.
func (t *trial) quarantineAndDiscard() {
	cause := errors.New("an entry is missing")
	t.mayStop = true
	t.store.RequestQuarantine(cause)
	t.settle()
	t.require(errors.Is(t.env.Out.Fatal, cause), "a node that asks for a quarantine ends with: %v", t.env.Out.Fatal)
	t.mayStop = false
	t.disk.PowerCut(t.rng.Rand)
	t.expectDamagedAtStart("a request for a quarantine")
	_, err := store.Quarantine(t.disk)
	t.require(err == nil, "a quarantine ends with: %v", err)
	t.start()
	t.require(t.store.IsReplacement() && len(t.store.Shards()) == 0, "a node does not start as an empty replacement")

	discard := func() {
		t.store.Discard()
		t.settle()
	}
	if t.rng.OneIn(2) {
		t.expectWaitsOutShortage(discard, func() bool { return len(store.Quarantined(t.disk)) == 0 })
		t.expectLogged("aside_deleted", 1)
		t.expectLogged("aside_kept", 0)
	} else {
		t.failCall = func(simdisk.Call) error { return fs.ErrPermission }
		discard()
		t.expectLogged("aside_deleted", 0)
		t.expectLogged("aside_kept", 1)
	}
	t.require(!t.store.IsReplacement(), "a node would delete its damaged files twice")
}

// expectDamagedAtStart requires that a start finds Raft state lost.
func (t *trial) expectDamagedAtStart(how string) {
	err := t.open()
	t.require(errors.Is(err, store.ErrDamaged), "with %s, a start finds no damage, and ends with: %v", how, err)
}

// startDespiteTrouble requires that a node starts on a disk without any space, and that it writes a lost identity again at once.
func (t *trial) startDespiteTrouble() {
	t.writeSegments()
	t.failCall = func(call simdisk.Call) error {
		if _, err := t.disk.Size("reserve"); err == nil && call.Writes && call.Name != "reserve" {
			return machine.ErrNoSpace
		}
		return nil
	}
	err := t.open()
	t.require(err == nil, "with no space but its reserve, a start ends with: %v", err)
	t.failCall = nil

	before := t.store.Identity()
	t.disk.LoseFile("identity")
	t.require(t.open() == nil && t.store.Identity() == before, "without its identity, a node does not start as itself")
	t.settle()
	t.expectLogged("file_damaged", 1)
	t.expectRoutineCheckpoint()
	t.cutPowerAndRestart()
}

// refuseToStart requires that neither a used data directory nor a user's files pass for an empty one, and that a node takes no other's WAL.
func (t *trial) refuseToStart() {
	used := t.disk
	wal, _ := used.ReadAt("wal/0.wal", 0, t.limits.WALBytes)
	t.disk = simdisk.New(t.limits.SectorBytes)
	t.start()
	t.disk.Corrupt("wal/0.wal", func([]byte) []byte { return slices.Clone(wal) })
	t.expectDamagedAtStart("the WAL of another data directory")

	t.disk = used
	t.disk.LoseFile("identity")
	t.disk.LoseFile("checkpoint")
	t.expectDamagedAtStart("only its WAL left")

	t.disk = simdisk.New(t.limits.SectorBytes)
	dir := plan.Pick(t.rng, "state", "part")
	err := errors.Join(t.disk.Mkdir(dir), t.disk.WriteAt(dir+"/notes", 0, []byte("a user's file")))
	t.require(err == nil, "a user cannot write a file: %v", err)
	err = t.open()
	t.require(err != nil && !errors.Is(err, store.ErrDamaged) && len(t.disk.Files()) == 1,
		"among a user's files, a start leaves %v, and ends with: %v", t.disk.Files(), err)
}
