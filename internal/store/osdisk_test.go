//go:build unix

package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/detq/detq/internal/disk/osdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func realDisk(t *testing.T, root string) *osdisk.Disk {
	t.Helper()
	disk, err := osdisk.Open(root)
	must(t, err)
	t.Cleanup(func() { must(t, disk.Close()) })
	return disk
}

// startOn returns a harness with one shard, which has saved an entry and been scrubbed.
func startOn(t *testing.T, disk machine.Disk) *harness {
	t.Helper()
	s, err := tryOpen(disk)
	must(t, err)
	h := &harness{Store: s, t: t, images: map[wire.Shard]*Image{}}
	h.rebase(1, "state")
	h.confirm(disk, "first")
	h.scrubOnce(disk)
	return h
}

func (h *harness) confirm(disk machine.Disk, entry string) {
	lsn := h.write(1, 0, entry)
	h.runUntil(disk, "the entry to be durable", func() bool { return h.Durable() >= lsn })
}

// wantKept ends the process without warning, and checks what the next one finds.
func (h *harness) wantKept(t *testing.T, disk *osdisk.Disk, root string) {
	t.Helper()
	must(t, h.env.Out.Fatal)
	must(t, disk.Close())
	s, err := tryOpen(realDisk(t, root))
	must(t, err)
	found, _ := s.Adopt(1, new(Image))
	if got, want := describe(&found), describe(h.images[1]); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestNothingIsLostWhenAnotherProgramChangesARealFile(t *testing.T) {
	for how, interfere := range map[string]func(path string) error{
		"truncated": func(path string) error { return os.Truncate(path, 10) },
		"deleted":   os.Remove,
		"replaced": func(path string) error {
			content, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path+".copy", content, 0o600), os.Rename(path+".copy", path))
		},
	} {
		for _, name := range []string{walFiles[0], walFiles[1]} {
			for _, scrubs := range []bool{true, false} {
				t.Run(fmt.Sprintf("%s %s, scrub %v", name, how, scrubs), func(t *testing.T) {
					root := t.TempDir()
					disk := realDisk(t, root)
					h := startOn(t, disk)
					must(t, interfere(filepath.Join(root, name)))
					if scrubs {
						h.scrubOnce(disk)
					}
					for h.manifest.WALs.file(h.head) != name {
						h.confirm(disk, "padding")
					}
					h.confirm(disk, "last")
					h.wantKept(t, disk, root)
				})
			}
		}
	}
}

func TestQuarantinedRealFilesTakeNoMoreWrites(t *testing.T) {
	root := t.TempDir()
	disk := realDisk(t, root)
	startOn(t, disk)
	quarantined, err := Quarantine(disk)
	must(t, err)
	before, err := readFile(disk, quarantined+"/"+walFiles[0])
	must(t, err)

	h := startOn(t, disk)
	h.confirm(disk, "last")
	if after, err := readFile(disk, quarantined+"/"+walFiles[0]); err != nil || string(after) != string(before) {
		t.Errorf("the old WAL has changed, or gives %v", err)
	}
	h.wantKept(t, disk, root)
}

func TestAStoreStopsWhenItsDataDirectoryIsDeleted(t *testing.T) {
	root := t.TempDir()
	disk := realDisk(t, root)
	h := startOn(t, disk)
	before := h.Durable()
	must(t, os.RemoveAll(root))
	h.confirm(disk, "never confirmed")
	if !errors.Is(h.env.Out.Fatal, machine.ErrLockLost) || h.Durable() != before {
		t.Fatalf("got %v, with LSN %d durable after %d", h.env.Out.Fatal, h.Durable(), before)
	}
}
