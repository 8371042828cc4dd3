package store

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func openForLoad(t *testing.T, format wire.ClusterVersion) *harness {
	t.Helper()
	h := openEmpty(t)
	h.RaiseFormat(format)
	h.rebase(1, "one")
	h.rebase(2, "two")
	h.settle()
	return h
}

// fillWAL publishes to shards 1 and 2 until a checkpoint is due, and leaves its job in its queue.
// Shard 1 gets most. Its last entry is applied only after the WAL has moved on.
func (h *harness) fillWAL() {
	for !h.checkpointing {
		_, applyMost := h.propose(1, 15)
		_, applyRest := h.propose(2, 3)
		h.Flush()
		h.finish(machine.LogQueue)
		applyMost()
		applyRest()
		for _, im := range h.images { // Or the states would outweigh the messages.
			im.Base.State = [][]byte{[]byte("state")}
		}
	}
	h.Flush()
}

func (h *harness) keepWALs(count int) {
	for range count {
		h.fillWAL()
		h.settle()
	}
}

func (h *harness) filesWith(part string) []string {
	return slices.DeleteFunc(h.disk.Files(), func(name string) bool { return !strings.Contains(name, part) })
}

func (h *harness) expectKept(when string, want int) {
	h.t.Helper()
	if wals, shared := h.filesWith(walSuffix), h.filesWith(sharedDir); len(wals) != 2+want || len(shared) != want {
		h.t.Fatalf("%s, the files are %q, want %d kept ones", when, h.disk.Files(), want)
	}
	if err := errors.Join(h.checkInvariants(), h.scan(2)); err != nil {
		h.t.Fatalf("%s: %v", when, err)
	}
}

// copiesOf counts how often a batch's records are on the disk, but for the states.
func (h *harness) copiesOf(b wire.Batch) (copies int) {
	for _, name := range slices.Concat(h.filesWith(walDir+"/"), h.filesWith(partDir+"/")) {
		content, _ := readFile(h.disk, name)
		copies += strings.Count(string(content), string(b.Records))
	}
	return copies
}

func TestMessagesOfAFullWALAreWrittenOnce(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	h.keepWALs(3)
	h.expectKept("after three checkpoints", 3)
	for offset := wire.Offset(1); offset < h.Next(1); offset = batchAt(1, offset).Next() {
		if b := batchAt(1, offset); len(b.Records) >= tiny.SectorBytes/4 && h.copiesOf(b) != 1 {
			t.Errorf("the batch at offset %d is on the disk %d times", offset, h.copiesOf(b))
		}
	}
	end := h.Next(1)
	h.disk.PowerCut(rand.New(rand.NewPCG(1, 1)))
	h = open(t, h.disk)
	h.expectKept("after a power cut", 3)
	if err := h.scan(1); err != nil || h.Next(1) != end || len(h.images[1].Entries) > 0 {
		t.Errorf("the log ends at %d, not %d, with %d entries: %v", h.Next(1), end, len(h.images[1].Entries), err)
	}
}

func TestNoWALIsKeptAtFormat1OrUnderALightLoad(t *testing.T) {
	old := openForLoad(t, wire.Version1)
	old.keepWALs(2)
	old.expectKept("at format 1", 0)

	light := openForLoad(t, wire.Version2)
	light.limits.BulkFrameBytes = tiny.WALBytes
	light.keepWALs(2)
	light.expectKept("with small frames", 0)
}

func TestAKeptWALGoesWithItsLastMessage(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	h.keepWALs(2)
	h.Drop(1)
	h.settle()
	h.expectKept("while one shard has messages in them", 2)
	h.Trim(2, h.Next(2))
	h.runUntil(h.disk, "the files to go", func() bool { return len(h.kept) == 0 })
	h.expectKept("after the last trim", 0)
}

func TestKeptWALsThatAreMostlyDeadAreEmptied(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	h.keepWALs(maxSparseFiles + 3)
	h.Trim(1, h.Next(1))
	h.runUntil(h.disk, "some files to go", func() bool { return len(h.kept) <= maxSparseFiles })
	h.expectKept("on a disk with room", maxSparseFiles)

	h.runUntil(h.disk, "all files to go", func() bool {
		h.disk.Capacity = h.disk.Used() + 4*int64(tiny.WALBytes) // Another program takes what is freed.
		return len(h.kept) == 0
	})
	h.expectKept("on a disk that is low", 0)
	open(t, h.disk).expectKept("after a restart", 0)
}

func TestAFullDiskFreesKeptWALsWithoutACheckpoint(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	h.keepWALs(2)
	h.Trim(1, h.Next(1))
	h.Trim(2, h.Next(2))
	h.disk.Capacity = h.disk.Used()
	h.runUntil(h.disk, "the files to go", func() bool { return len(h.kept) == 0 })
	h.expectKept("after the trim", 0)
}

func TestDamageToAKeptWALIsRepairedAsASegment(t *testing.T) {
	for _, name := range []string{walNumber(0).file(), walNumber(0).sharedFile()} {
		h := openForLoad(t, wire.Version2)
		h.keepWALs(2)
		h.disk.Corrupt(name, func(content []byte) []byte { return make([]byte, len(content)) })
		h = open(t, h.disk)
		if err := h.scan(1); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
			t.Fatalf("with %s damaged, a read ends with: %v", name, err)
		}
		h.scrubOnce(h.disk)
		damages := h.DamagedSegments()
		for _, d := range damages {
			var batches []wire.Batch
			for offset := d.From; offset < d.Until; offset = batches[len(batches)-1].Next() {
				batches = append(batches, batchAt(d.Shard, offset))
			}
			h.Repair(d, batches)
			h.settle()
		}
		h.expectKept("after the repair of "+name, 1)
		if err := h.scan(1); err != nil || len(damages) != 2 {
			t.Errorf("after repairing %+v, a read ends with: %v", damages, err)
		}
	}
}

func TestAWALThatCannotBeReadBackIsCopiedFromMemory(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	h.fillWAL()
	h.disk.BreakSector(walFiles[0], h.identity.firstFrameAt())
	h.settle()
	h.expectKept("with a bad sector", 0)
}

// The first run cannot read the WAL file back, and so copies its messages, until a later operation fails. The second keeps the file.
func TestACheckpointThatRunsAgainLeavesNoCopiesBehind(t *testing.T) {
	for at := 1; ; at++ {
		h := openForLoad(t, wire.Version2)
		h.fillWAL()
		failingLater := &flaky{Disk: h.disk, at: at, err: machine.ErrShortage}
		first, _ := h.run(machine.CheckpointQueue, &flaky{Disk: failingLater, err: machine.ErrShortage})
		if !failingLater.hasFailed() {
			return
		}
		must(t, first.Job.Run(h.disk))
		before := h.disk.Files()
		open(t, h.disk)
		if after := h.disk.Files(); !slices.Equal(before, after) {
			t.Fatalf("after a failure at operation %d the files are %q, of which a restart leaves %q", at, before, after)
		}
	}
}

func TestAWALFileIsNotKeptWhileAFrameIsOnItsWayThere(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	for !h.checkpointing {
		h.finish(machine.LogQueue)
		_, apply := h.propose(1, 15)
		apply()
		h.Flush()
	}
	h.checkpointWanted = true // So it cannot wait for the frame.
	h.Flush()
	h.finish(machine.CheckpointQueue)
	if h.Checkpoints() != 1 || len(h.kept) > 0 {
		t.Errorf("%d checkpoints have kept %d files", h.Checkpoints(), len(h.kept))
	}
}

func TestASlowSyncOfAWALFileThatIsGoneIsNoDamage(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	slow := &syncMarkersJob{h.manifest.WALs}
	h.keepWALs(1)
	h.Drop(1)
	h.Drop(2)
	h.runUntil(h.disk, "the file to go", func() bool { return len(h.kept) == 0 })
	h.settle()
	h.writing = true
	h.Step(machine.JobDone{Job: slow, Err: slow.Run(h.disk)})
	h.finish(machine.LogQueue)
	if h.writing || h.env.Counters.FilesDamaged > 0 {
		t.Errorf("the store is writing: %t, and has logged %+v", h.writing, h.env.Out.LogLines)
	}
}

func TestACrashAtAnyPointOfKeepingLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for changes := 0; ; changes++ {
		h := openForLoad(t, wire.Version2)
		h.keepWALs(1)
		confirmed := h.images[2].Last()
		h.fillWAL()
		done, _ := h.run(machine.CheckpointQueue, h.disk.DyingAfter(changes))
		h.disk.PowerCut(random)
		after := open(t, h.disk)
		after.expectKept("after a crash", int(after.Checkpoints()))
		if last := after.images[2].Last(); last != h.images[2].Last() || last == confirmed {
			t.Fatalf("after %d changes the log ends at entry %d, want %d", changes, last, h.images[2].Last())
		}
		if !errors.Is(done.Err, simdisk.ErrDead) {
			return
		}
	}
}

func TestSmallFramesDoNotWriteToBlankSpace(t *testing.T) {
	h := openForLoad(t, wire.Version2)
	h.keepWALs(2)
	h.limits.BulkFrameBytes = 2 * tiny.SectorBytes
	var zeroed []int64
	for range lightLoadFrames + 1 {
		h.write(1, 0, "small")
		h.Flush()
		done, _ := h.run(machine.LogQueue, h.disk)
		h.Step(done)
		if job, ok := done.Job.(*frameJob); ok && job.zeros > 0 {
			zeroed = append(zeroed, job.at.At+int64(len(job.frame))+job.zeros)
		}
	}
	if !slices.Equal(zeroed, []int64{int64(tiny.WALBytes)}) {
		t.Errorf("zeros were written up to %v, want once up to the file's end", zeroed)
	}
}
