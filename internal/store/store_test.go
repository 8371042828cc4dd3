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

func TestReadByOffsetAndTime(t *testing.T) {
	h, _ := populated(t)
	h.publish(1, 5)
	if log := h.shards[1].log; len(log.segments) < 3 || log.segments[len(log.segments)-1].sealed() || len(log.tail) == 0 {
		t.Fatalf("want full segments, an open one and a tail; got %+v", log)
	}
	next := h.Next(1)
	for from := range next + 2 {
		for since := wire.Stamp(0); since <= batchAt(1, next).Stamp+10; since += 5 {
			for _, q := range []Query{{From: from, Since: since, Count: 1}, {From: from, Since: since, Count: 100, Bytes: 1000}} {
				batches, err := h.read(1, q)
				must(t, err)
				checkAnswer(t, 1, q, next, batches)
			}
		}
	}
}

func TestAnInterruptedCreationStartsAgain(t *testing.T) {
	for ops, finished := 0, false; !finished; ops++ {
		for seed := range uint64(10) {
			disk := simdisk.New(tiny.SectorBytes)
			_, err := tryOpen(disk.DyingAfter(ops))
			finished = err == nil
			if !finished && !errors.Is(err, simdisk.ErrDead) {
				t.Fatalf("after %d operations: %v", ops, err)
			}
			disk.PowerCut(rand.New(rand.NewPCG(seed, 0)))
			if s, err := tryOpen(disk); err != nil || s.Identity().Node != "n1" {
				t.Fatalf("cut %d after %d operations: %v", seed, ops, err)
			}
		}
	}
}

func TestAFailedWriteIsFatal(t *testing.T) {
	for _, ioQueue := range []machine.IOQueue{machine.LogQueue, machine.CheckpointQueue} {
		for ops := 0; ; ops++ {
			h := openEmpty(t)
			lsn := h.rebase(1, "state")
			h.publish(1, 10)
			h.rebase(2, "state")
			h.Drop(2) // Makes a checkpoint due.
			h.Flush()
			done, _ := h.run(ioQueue, h.disk.DyingAfter(ops))
			if done.Err == nil && ops > 0 {
				break
			}
			h.Step(done)
			if !errors.Is(h.env.Out.Fatal, simdisk.ErrDead) || h.Durable() >= lsn || h.Checkpoints() > 0 {
				t.Fatalf("I/O queue %d failed after %d operations: fatal %v, durable %d, checkpoints %d",
					ioQueue, ops, h.env.Out.Fatal, h.Durable(), h.Checkpoints())
			}
		}
	}
}

// A staleCache is a disk after a failed sync: its WAL reads as written, but no sync will store that.
type staleCache struct {
	machine.Disk
	cache machine.Disk
}

func (d staleCache) ReadAt(name string, at int64, size int) ([]byte, error) {
	if strings.HasSuffix(name, ".wal") {
		return d.cache.ReadAt(name, at, size)
	}
	return d.Disk.ReadAt(name, at, size)
}

func TestAFrameFoundAfterAFailedSyncIsMadeDurable(t *testing.T) {
	h, _ := populated(t)
	device := contentOf(t, h.disk).disk(t)
	h.write(1, 0, "only in the cache")
	h.Flush()
	h.run(machine.LogQueue, h.disk.DyingAfter(1))
	_, err := tryOpen(staleCache{Disk: device, cache: h.disk})
	must(t, err)
	if got, want := describe(open(t, device).images[1]), describe(h.images[1]); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestOneSyncCoversAllShards(t *testing.T) {
	h := openEmpty(t)
	var lsn LSN
	for id := range wire.Shard(5) {
		lsn = h.rebase(id, "state")
	}
	h.Flush()
	if h.Durable() >= lsn {
		t.Fatalf("LSN %d is durable before any job has run", lsn)
	}
	h.finish(machine.LogQueue)
	if h.Durable() != lsn || h.env.Counters.LogSyncs != 1 {
		t.Fatalf("durable %d after %d syncs; want %d after one", h.Durable(), h.env.Counters.LogSyncs, lsn)
	}
}

func TestWritesWaitForASlowCheckpoint(t *testing.T) {
	h := openEmpty(t)
	lsn := h.rebase(1, "state")
	for range 4 * tiny.WALBytes / tiny.SectorBytes {
		lsn = h.write(1, 0, "entry")
		h.Flush()
		h.finish(machine.LogQueue)
	}
	if size, _ := h.disk.Size(h.manifest.WALs.file(h.head)); h.Durable() >= lsn || size > int64(2*tiny.WALBytes+tiny.SectorBytes) {
		t.Fatalf("the WAL file grew to %d bytes, and LSN %d of %d is durable", size, h.Durable(), lsn)
	}
	h.settle()
	if h.Durable() != lsn {
		t.Fatalf("after the checkpoint, LSN %d of %d is durable", h.Durable(), lsn)
	}
}

func TestDropGivesTheSpaceBack(t *testing.T) {
	h, _ := populated(t)
	h.Read(1, Query{From: 1, Count: 1}, func([]wire.Batch, error) { t.Error("a dropped shard's read was answered") })
	h.Drop(1)
	h.settle()
	h.finish(machine.ReadQueue)
	if names, err := h.disk.List(partDir); err != nil || len(names) > 0 {
		t.Errorf("%s still has %v (error %v)", partDir, names, err)
	}
	if shards := open(t, h.disk).Shards(); len(shards) > 0 {
		t.Errorf("shards %v came back", shards)
	}
}

func TestTheChainOfStateFilesIsBounded(t *testing.T) {
	h := openEmpty(t)
	h.rebase(1, strings.Repeat("large and at rest", 500))
	for range maxStateFiles + 2 {
		h.rebase(2, "busy")
		h.checkpoint(2)
		if names, _ := h.disk.List(stateDir); len(names) > maxStateFiles {
			t.Fatalf("there are %d state files", len(names))
		}
	}
	if again := open(t, h.disk); !slices.Equal(again.Shards(), h.Shards()) || describe(again.images[1]) != describe(h.images[1]) {
		t.Fatal("merging the files lost the shard that was at rest")
	}
}

func TestATouchedImageIsInTheNextCheckpoint(t *testing.T) {
	h, _ := populated(t)
	h.rebase(2, "busy")
	h.checkpoint(2)
	h.images[1].Hard.Commit = 7
	h.SetDirty(1)
	h.checkpoint(2)
	if got := open(t, h.disk).images[1].Hard.Commit; got != 7 {
		t.Fatalf("got commit %d, want 7", got)
	}
}

func TestBackfillMayNotRestOnUnsavedMessages(t *testing.T) {
	h := openEmpty(t)
	h.rebase(1, "state")
	h.publish(1, 2)
	if _, err := h.Backfill(1, batchAt(1, h.Next(1))); err == nil {
		t.Fatal("a batch was saved after messages that recovery would not find")
	}
}

func TestTrimmingGivesTheSpaceBackOnAnIdleNode(t *testing.T) {
	h, _ := populated(t)
	next := h.Next(1)
	h.Trim(1, next)
	h.env.Now = h.env.Now.Add(reclaimDelay)
	h.settle()
	if names, err := h.disk.List(shardDir(1)); err != nil || len(names) > 0 {
		t.Fatalf("the segments %v are left; error %v", names, err)
	}
	h = open(t, h.disk)
	if h.First(1) != next || h.Next(1) != next {
		t.Fatalf("the log runs from %d to %d after a restart, and should be empty at %d", h.First(1), h.Next(1), next)
	}
}

func TestWhatIsTrimmedWhileACheckpointWritesItIsGivenBackToo(t *testing.T) {
	h := openEmpty(t)
	h.rebase(1, "state")
	h.publish(1, 1)
	h.settle()
	h.SetDirty(1)
	h.startCheckpoint()
	h.Trim(1, h.Next(1))
	h.settle()
	h.env.Now = h.env.Now.Add(reclaimDelay)
	h.settle()
	if names, err := h.disk.List(shardDir(1)); err != nil || len(names) > 0 {
		t.Fatalf("the segments %v are left; error %v", names, err)
	}
}

func TestACheckpointIsPacedUntilSomethingWaitsForIt(t *testing.T) {
	for name, hurry := range map[string]func(*harness){
		"the WAL fills": func(h *harness) {
			for h.head.At < int64(tiny.WALBytes) {
				h.write(1, 0, "padding")
				h.Flush()
				h.finish(machine.LogQueue)
			}
		},
		"a shard is dropped": func(h *harness) { h.Drop(1) },
	} {
		h := openEmpty(t)
		h.rebase(1, "state")
		for !h.checkpointing {
			if h.ShouldPace() {
				t.Fatal("the store is pacing with no checkpoint")
			}
			h.Flush()
			h.finish(machine.LogQueue)
			h.write(1, 0, "padding")
		}
		if !h.ShouldPace() {
			t.Error("a checkpoint that only a full WAL file has caused is hurried")
		}
		hurry(h)
		if h.ShouldPace() {
			t.Errorf("the checkpoint is still paced when %s", name)
		}
	}
}
