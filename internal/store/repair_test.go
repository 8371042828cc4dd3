package store

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

func verify(t *testing.T, disk machine.Disk) Report {
	t.Helper()
	report, err := Verify(disk, func(int64, int64) {})
	must(t, err)
	return report
}

func TestADamagedSegmentIsFoundAndRepaired(t *testing.T) {
	h, _ := populated(t)
	f := contentOf(t, h.disk)
	for _, name := range f.named(t, ".seg") {
		for _, bad := range []dirContent{f.without(name), f.with(name, f[name][:20]), f.flipped(name, 30, 1)} {
			h := open(t, bad.disk(t))
			report := verify(t, h.disk)
			if report.RaftStateLost != nil || len(report.Damaged) != 1 || !strings.Contains(report.Damaged[0].Error(), name) {
				t.Fatalf("%s: got %+v", name, report)
			}
			for h.env.Counters.ScrubPasses == 0 {
				h.Tick()
				h.finish(machine.BackgroundQueue)
				h.finish(machine.CheckpointQueue)
				h.env.Now = h.env.Now.Add(machine.TickInterval)
			}
			h.publish(1, 2) // They must not go into the damaged file.
			h.checkpoint(1)
			damage := h.DamagedSegments()[0]
			var batches []wire.Batch
			for next := damage.From; next < damage.Until; next = batchAt(1, next).Next() {
				batches = append(batches, batchAt(1, next))
			}
			h.Repair(damage, batches)
			h.settle()
			must(t, h.scan(1))
			must(t, open(t, h.disk).scan(1))
			if _, kept := contentOf(t, h.disk)[name]; kept || len(h.DamagedSegments())+len(verify(t, h.disk).Damaged) > 0 {
				t.Fatalf("%s is still there, or damaged", name)
			}
		}
	}
}

func TestAWholeBlockFromAnotherShardIsDamage(t *testing.T) {
	h := openEmpty(t)
	for _, id := range []wire.Shard{1, 2} {
		h.rebase(id, "state")
		h.publish(id, 3)
	}
	h.checkpoint(1)
	f := contentOf(t, h.disk)
	names := f.named(t, ".seg")
	if err := open(t, f.with(names[0], f[names[1]]).disk(t)).scan(1); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
}

func TestAnotherSegmentOfTheSameShardAndSizeIsDamage(t *testing.T) {
	h := openEmpty(t)
	h.rebase(1, "state")
	for offset := wire.Offset(1); offset <= 4; offset++ { // Each batch fills a segment.
		h.Append(1, 0, wire.Batch{First: offset, Stamp: 10, Count: 1, Records: wire.Records(nil).Append(make([]byte, tiny.SegmentBytes))})
	}
	h.checkpoint(1)
	f := contentOf(t, h.disk)
	names := f.named(t, ".seg")
	if len(names) != 4 || len(f[names[1]]) != len(f[names[2]]) {
		t.Fatalf("the segments are %q, and should be four of one size", names)
	}
	if report := verify(t, f.with(names[1], f[names[2]]).disk(t)); len(report.Damaged) != 1 {
		t.Fatalf("got %+v", report)
	}
}

func TestADamagedStateFileIsWrittenAgainWhenAMergeMeetsIt(t *testing.T) {
	h, _ := populated(t)
	h.rebase(2, "untouched from here on")
	h.checkpoint(1)
	h.disk.LoseFile(h.manifest.Files[len(h.manifest.Files)-1].name())
	for h.env.Counters.FilesRepaired == 0 {
		h.checkpoint(1)
	}
	if got := describe(open(t, h.disk).images[2]); got != describe(h.images[2]) {
		t.Fatalf("got %s", got)
	}
}

func TestQuarantineSurvivesAPowerCutAtAnyPoint(t *testing.T) {
	h, _ := populated(t)
	f := contentOf(t, h.disk).without(manifestFile)
	for steps, finished := 0, false; !finished; steps++ {
		disk := f.disk(t)
		for _, name := range append([]string{"./"}, slices.Sorted(maps.Keys(f))...) {
			if dir, ok := strings.CutSuffix(name, "/"); ok {
				must(t, disk.SyncDir(dir))
			} else {
				must(t, disk.Sync(name))
			}
		}
		_, err := Quarantine(disk.DyingAfter(steps))
		finished = err == nil
		disk.PowerCut(rand.New(rand.NewPCG(1, uint64(steps))))
		if _, err := tryOpen(disk); errors.Is(err, ErrDamaged) {
			_, err = Quarantine(disk)
			must(t, err)
		}
		if s := open(t, disk); len(s.Shards()) > 0 || !s.IsReplacement() || len(Quarantined(disk)) != 1 {
			t.Fatalf("after %d steps: shards %v, quarantined %v", steps, s.Shards(), Quarantined(disk))
		}
		for name, want := range f {
			if got, err := readFile(disk, quarantinedPrefix+"1/"+name); !strings.HasSuffix(name, "/") && (err != nil || string(got) != want) {
				t.Fatalf("after %d steps, %s is not kept: %v", steps, name, err)
			}
		}
	}
}

func TestOnlyWhatWasQuarantinedIsDiscarded(t *testing.T) {
	h, _ := populated(t)
	_, err := Quarantine(h.disk)
	must(t, err)
	for _, dir := range []string{"damaged-1.copy", "damaged-1.copy/" + quarantinedMarker, "damaged-2"} {
		must(t, h.disk.Mkdir(dir))
	}
	h = open(t, h.disk)
	h.Discard()
	h.finish(machine.BackgroundQueue)
	left, err := h.disk.List(".")
	must(t, err)
	if slices.Contains(left, "damaged-1") || !slices.Contains(left, "damaged-1.copy") || !slices.Contains(left, "damaged-2") {
		t.Fatal("the wrong directories are left")
	}
}

// If such a directory were taken for damaged, its files would be quarantined and in time deleted.
func TestADirectoryThatIsNotOursIsNotDamaged(t *testing.T) {
	for _, f := range []dirContent{{"state/": "", "state/notes": "mine"}, {manifestFile: "mine"}} {
		if _, err := tryOpen(f.disk(t)); err == nil || errors.Is(err, ErrDamaged) {
			t.Fatalf("%v: got %v", f, err)
		}
	}
}

func TestSalvageKeepsWhatCameBeforeTheDamage(t *testing.T) {
	h, frames := populated(t)
	f := contentOf(t, h.disk)
	bad := f.flipped(walPair{}.file(frames[1]), int(frames[1].At)+frameHeaderBytes, 0)
	disk := bad.disk(t)
	refusal := errors.New("no")
	if _, err := Salvage(disk, func(*Image) error { return refusal }); !errors.Is(err, refusal) || !maps.Equal(contentOf(t, disk), bad) {
		t.Fatalf("a refused salvage gave %v, or changed the directory", err)
	}
	if lost, err := Salvage(disk, func(*Image) error { return nil }); err != nil || lost != 2 {
		t.Fatalf("lost %d frames, error %v", lost, err)
	}
	h = open(t, disk)
	h.write(1, 0, strings.Repeat("anew", 30)) // As long as the damaged frame, so that the one after it would line up.
	h.settle()
	if got := describe(open(t, disk).images[1]); !strings.HasSuffix(got, "short"+strings.Repeat("anew", 30)) {
		t.Fatalf("got %s", got)
	}
}

func TestAFullDiskUsesTheReserveAndLosesNothing(t *testing.T) {
	h, _ := populated(t)
	measureSpace := func() {
		h.env.Now = h.env.Now.Add(measureInterval)
		h.tickSpace()
		h.finish(machine.BackgroundQueue)
	}
	measureSpace()
	h.disk.Capacity = h.disk.Used()
	measureSpace()
	if h.DiskPressure() != peer.PressureFull {
		t.Fatalf("the disk pressure is %d", h.DiskPressure())
	}
	h.publish(1, 10)
	h.checkpointWanted = true
	before := h.Checkpoints()
	h.Flush()
	h.finish(machine.CheckpointQueue)
	if h.Checkpoints() != before {
		t.Fatal("a checkpoint needed no space")
	}
	measureSpace()
	h.settle()
	if h.Checkpoints() == before || h.DiskPressure() != peer.PressureExhausted {
		t.Fatalf("no checkpoint followed, or the disk pressure is %d", h.DiskPressure())
	}
	must(t, h.scan(1))
	h.disk.Capacity = 0
	measureSpace()
	measureSpace()
	if h.DiskPressure() != peer.PressureOK {
		t.Fatalf("the disk pressure is %d", h.DiskPressure())
	}
}

func TestWithoutAReserveTrimmedSegmentsGoBeforeTheCheckpoint(t *testing.T) {
	h, _ := populated(t)
	h.publish(1, 60)
	h.checkpoint(1)
	h.finish(machine.BackgroundQueue)
	must(t, h.disk.Remove(reserveFile))
	h.disk.Capacity = h.disk.Used()
	h.Trim(1, h.Next(1)-1)
	h.checkpointWanted = true
	h.Flush()
	h.finish(machine.CheckpointQueue)
	h.finish(machine.BackgroundQueue)
	h.measure()
	h.finish(machine.BackgroundQueue)
	h.settle()
	must(t, open(t, h.disk).scan(1))
}

// A crash can come between the early removal and the checkpoint. The file is then missing until the trim is applied again.
func TestASegmentThatWentEarlyIsForgottenAsSoonAsItIsTrimmedAgain(t *testing.T) {
	h, _ := populated(t)
	h.publish(1, 60)
	h.checkpoint(1)
	must(t, h.disk.Remove(h.shards[1].log.segments[0].file(1)))

	h = open(t, h.disk)
	h.settle()
	if len(h.DamagedSegments()) == 0 {
		t.Fatal("the missing segment is not noticed")
	}
	h.Trim(1, h.Next(1)-1)
	h.settle()
	if damages := open(t, h.disk).DamagedSegments(); len(damages) > 0 {
		t.Fatalf("a later start still reports %v", damages)
	}
}
