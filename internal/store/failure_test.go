package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A flaky disk fails one of its operations, counted from 0.
type flaky struct {
	machine.Disk
	at    int
	err   error
	count int
}

func (f *flaky) hasFailed() bool { return f.count > f.at }

func (f *flaky) do(op func() error) error {
	f.count++
	if f.count-1 == f.at {
		return f.err
	}
	return op()
}

func (f *flaky) ReadAt(name string, at int64, size int) (data []byte, err error) {
	err = f.do(func() (err error) {
		data, err = f.Disk.ReadAt(name, at, size)
		return err
	})
	return data, err
}

func (f *flaky) Size(name string) (size int64, err error) {
	err = f.do(func() (err error) {
		size, err = f.Disk.Size(name)
		return err
	})
	return size, err
}

func (f *flaky) List(name string) (names []string, err error) {
	err = f.do(func() (err error) {
		names, err = f.Disk.List(name)
		return err
	})
	return names, err
}

func (f *flaky) WriteAt(name string, at int64, data []byte) error {
	return f.do(func() error { return f.Disk.WriteAt(name, at, data) })
}

func (f *flaky) Sync(name string) error    { return f.do(func() error { return f.Disk.Sync(name) }) }
func (f *flaky) SyncDir(name string) error { return f.do(func() error { return f.Disk.SyncDir(name) }) }
func (f *flaky) Mkdir(name string) error   { return f.do(func() error { return f.Disk.Mkdir(name) }) }
func (f *flaky) Remove(name string) error  { return f.do(func() error { return f.Disk.Remove(name) }) }

func (f *flaky) Rename(from, to string) error {
	return f.do(func() error { return f.Disk.Rename(from, to) })
}

// wantSame checks that a disk opens with all that a harness holds of its first shard.
func (h *harness) wantSame(t *testing.T, disk *simdisk.Disk, when string) {
	t.Helper()
	if _, err := tryOpen(disk); err != nil {
		t.Fatalf("%s: %v", when, err)
	}
	again := open(t, disk)
	if got, want := describe(again.images[1]), describe(h.images[1]); got != want || again.Next(1) != h.Next(1) {
		t.Fatalf("%s: got %s up to offset %d; want %s up to %d", when, got, again.Next(1), want, h.Next(1))
	}
	must(t, again.scan(1))
}

func (h *harness) logged(event string) (texts []string) {
	for _, note := range h.env.Out.LogLines {
		if note.Event == event {
			texts = append(texts, note.Text)
		}
	}
	return texts
}

func TestAFailureThatShowsNoDamageIsNeverTakenForIt(t *testing.T) {
	h, _ := populated(t)
	whole := contentOf(t, h.disk)
	for name, use := range map[string]func(machine.Disk) error{
		"Open": func(disk machine.Disk) error {
			s, err := tryOpen(disk)
			if err == nil && len(s.DamagedSegments()) > 0 {
				return ErrDamaged
			}
			return err
		},
		"Verify": func(disk machine.Disk) error {
			report, err := Verify(disk, func(int64, int64) {})
			ofSegments := slices.DeleteFunc(report.Damaged, func(err error) bool {
				return strings.Contains(err.Error(), "identity is missing")
			})
			if report.RaftStateLost != nil || len(ofSegments) > 0 {
				return ErrDamaged
			}
			return err
		},
		"Salvage": func(disk machine.Disk) error {
			_, err := Salvage(disk, func(*Image) error { return nil })
			return err
		},
	} {
		for _, f := range []dirContent{whole, whole.without(identityFile)} {
			for _, cause := range []error{machine.ErrShortage, fs.ErrPermission} {
				for at, failed := 0, true; failed; at++ {
					disk := f.disk(t)
					failing := &flaky{Disk: disk, at: at, err: cause}
					when := fmt.Sprintf("%s with %q at operation %d", name, cause, at)
					if err := use(failing); err != nil && (errors.Is(err, ErrDamaged) || !errors.Is(err, cause)) {
						t.Fatalf("%s: got %v", when, err)
					}
					h.wantSame(t, disk, when)
					failed = failing.hasFailed()
				}
			}
		}
	}
}

func TestAShortageDuringTheFirstStartIsReportedAsOne(t *testing.T) {
	for at, failed := 0, true; failed; at++ {
		disk := simdisk.New(tiny.SectorBytes)
		failing := &flaky{Disk: disk, at: at, err: machine.ErrShortage}
		if _, err := tryOpen(failing); err != nil && !errors.Is(err, machine.ErrShortage) {
			t.Errorf("a shortage at operation %d is reported as: %v", at, err)
		}
		if _, err := tryOpen(disk); err != nil {
			t.Errorf("after a shortage at operation %d, the next start fails: %v", at, err)
		}
		failed = failing.hasFailed()
	}
}

func TestARunningStoreWaitsOutAShortage(t *testing.T) {
	for at, failed := 0, true; failed; at++ {
		h, _ := populated(t)
		failing := &flaky{Disk: h.disk, at: at, err: machine.ErrShortage}
		h.publish(1, 10)
		lsn := h.write(1, 0, "entry")
		answered := false
		h.Read(1, Query{From: 1, Count: 1, Bytes: 1}, func(_ []wire.Batch, err error) {
			must(t, err)
			answered = true
		})
		h.scrubOnce(failing)
		h.runUntil(failing, "the read and the write", func() bool { return answered && h.Durable() == lsn })
		if h.env.Out.Fatal != nil || h.env.Counters.FilesDamaged > 0 {
			t.Fatalf("at operation %d: stopped with %v, after %+v", at, h.env.Out.Fatal, h.env.Out.LogLines)
		}
		h.disk.PowerCut(rand.New(rand.NewPCG(1, uint64(at))))
		h.wantSame(t, h.disk, fmt.Sprint("at operation ", at))
		failed = failing.hasFailed()
	}
}

// The first run may have put the new manifest in place already.
func TestACheckpointThatRunsAgainSurvivesAPowerCutAtAnyPoint(t *testing.T) {
	for at, failed := 0, true; failed; at++ {
		for steps, finished := 0, false; !finished; steps++ {
			h, _ := populated(t)
			h.checkpointWanted = true
			h.needsFullCheckpoint = true
			h.Flush()
			failing := &flaky{Disk: h.disk, at: at, err: machine.ErrNoSpace}
			first, _ := h.run(machine.CheckpointQueue, failing)
			failed = failing.hasFailed()
			finished = !failed || first.Job.Run(h.disk.DyingAfter(steps)) == nil
			h.disk.PowerCut(rand.New(rand.NewPCG(uint64(at), uint64(steps))))
			h.wantSame(t, h.disk, fmt.Sprintf("refused at operation %d, and cut off after %d", at, steps))
		}
	}
}

func TestADeniedReadStopsTheNodeWithoutTalkOfDamage(t *testing.T) {
	h, _ := populated(t)
	h.Read(1, Query{From: 1, Count: 1, Bytes: 1}, func(_ []wire.Batch, err error) { t.Errorf("the read was answered with %v", err) })
	done, _ := h.run(machine.ReadQueue, &flaky{Disk: h.disk, err: fs.ErrPermission})
	h.Step(done)
	if err := h.env.Out.Fatal; !errors.Is(err, fs.ErrPermission) || strings.Contains(err.Error(), "repair") || len(h.DamagedSegments()) > 0 {
		t.Fatalf("got %v, and the damages %v", err, h.DamagedSegments())
	}
}

func TestAWriteThatIsRefusedDespiteFreeBytesIsLoggedWithItsCause(t *testing.T) {
	h, _ := populated(t)
	h.finish(machine.BackgroundQueue)
	h.checkpointWanted = true
	h.Flush()
	done, _ := h.run(machine.CheckpointQueue, &flaky{Disk: h.disk, err: fmt.Errorf("%w: no inodes", machine.ErrNoSpace)})
	h.Step(done)
	h.finish(machine.BackgroundQueue)
	if texts := h.logged("disk_full"); len(texts) != 1 || !strings.Contains(texts[0], "no inodes") {
		t.Fatalf("got %q", texts)
	}
}

func TestABadSectorIsDamageAtStart(t *testing.T) {
	h, frames := populated(t)
	f := contentOf(t, h.disk)
	for _, c := range []struct {
		name string
		at   int64
	}{
		{manifestFile, 0},
		{f.named(t, ".state")[0], 0},
		{walFiles[0], 0},
		{walFiles[1], int64(tiny.SectorBytes)},
		{walPair{}.file(frames[1]), frames[1].At},
	} {
		disk := f.disk(t)
		disk.BreakSector(c.name, c.at)
		_, err := tryOpen(disk)
		if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), c.name) || verify(t, disk).RaftStateLost == nil {
			t.Fatalf("%v: got %v", c, err)
		}
		if strings.HasSuffix(c.name, ".wal") {
			_, err := Salvage(disk, func(*Image) error { return nil })
			must(t, err)
			must(t, open(t, disk).scan(1))
		}
	}

	disk := f.disk(t)
	disk.BreakSector(identityFile, 0)
	open(t, disk).settle()
	_, err := readIdentity(disk)
	must(t, err)
}

// No frame is there yet, but a start would fail once the log has grown up to it.
func TestVerifyFindsABadSectorInTheUnusedPartOfTheWAL(t *testing.T) {
	h, _ := populated(t)
	h.disk.BreakSector(h.manifest.WALs.file(h.head), h.head.At+2*int64(tiny.SectorBytes))
	if report := verify(t, h.disk); report.RaftStateLost != nil || len(report.Damaged) != 1 {
		t.Fatalf("got %+v", report)
	}
}

func TestABadSectorUnderARunningStoreHeals(t *testing.T) {
	first, _ := populated(t)
	for _, name := range slices.Sorted(maps.Keys(contentOf(t, first.disk))) {
		size, _ := first.disk.Size(name)
		for at := int64(0); at < size && !strings.HasSuffix(name, ".seg"); at += int64(tiny.SectorBytes) {
			for _, writes := range []bool{false, true} {
				h, _ := populated(t)
				h.disk.BreakSector(name, at)
				if writes {
					lsn := h.write(1, 0, "entry")
					h.runUntil(h.disk, "the write", func() bool { return h.Durable() == lsn })
				}
				h.scrubOnce(h.disk)
				must(t, h.env.Out.Fatal)
				h.wantSame(t, h.disk, fmt.Sprintf("%s at byte %d", name, at))
			}
		}
	}
}

// The node would otherwise stop at the first checkpoint after each start.
func TestABadSectorAtASegmentsEndClosesIt(t *testing.T) {
	h := openEmpty(t)
	h.rebase(1, "state")
	h.publish(1, 1)
	h.checkpoint(1)
	last := h.shards[1].log.segments[0]
	h.disk.BreakSector(last.file(1), last.Size)
	h.publish(1, 2)
	h.checkpoint(1)
	batches, err := open(t, h.disk).read(1, Query{From: last.Next, Count: 10, Bytes: 1000})
	if len(h.DamagedSegments()) != 1 || err != nil || len(batches) != 2 {
		t.Fatalf("got the damages %v, and then %v, %v", h.DamagedSegments(), batches, err)
	}
}

func TestNothingIsDurableUntilALostWALFileIsRepaired(t *testing.T) {
	for how, lose := range map[string]func(h *harness){
		"truncated": func(h *harness) { h.disk.Corrupt(h.manifest.WALs.file(h.head), func([]byte) []byte { return nil }) },
		"deleted":   func(h *harness) { h.disk.LoseFile(h.manifest.WALs.file(h.head)) },
		"both gone": func(h *harness) { h.disk.LoseFile(walDir) },
	} {
		// A power cut follows at once, whichever I/O queue is the faster.
		for _, slow := range []machine.IOQueue{machine.LogQueue, machine.CheckpointQueue} {
			h, _ := populated(t)
			lose(h)
			h.disk.Interfere(h.manifest.WALs.file(h.head))
			lsn := h.write(1, 0, "entry")
			for turn := 1; h.Durable() < lsn; turn++ {
				h.Flush()
				h.finish(machine.LogQueue + machine.CheckpointQueue - slow)
				if turn%5 == 0 {
					h.finish(slow)
				}
				if turn > 100 {
					t.Fatalf("%s: the entry never becomes durable", how)
				}
			}
			h.disk.PowerCut(rand.New(rand.NewPCG(1, 1)))
			h.disk.CloseFiles()
			h.wantSame(t, h.disk, how)
		}
	}
}

func TestDeletedDirectoriesAreMadeAgain(t *testing.T) {
	for _, dir := range []string{walDir, stateDir, partDir} {
		for _, scrubs := range []bool{false, true} {
			h := openEmpty(t)
			h.rebase(1, "state")
			h.checkpoint(1)
			h.scrubOnce(h.disk)
			h.disk.LoseFile(dir)
			if scrubs {
				h.scrubOnce(h.disk)
			} else {
				h.publish(1, 3)
				h.write(1, 0, "entry")
				h.checkpointWanted = true
				h.runUntil(h.disk, "the checkpoints", func() bool { return h.Idle() && !h.checkpointWanted })
			}
			must(t, h.env.Out.Fatal)
			h.wantSame(t, h.disk, dir)
		}
	}
}
