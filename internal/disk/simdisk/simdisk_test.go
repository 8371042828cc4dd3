package simdisk_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
)

// What a process sees of this disk is tested in osdisk, side by side with a real one.

const sectorBytes = 2

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// newDisk returns a disk on which the file d/f durably holds "aabb".
func newDisk(t *testing.T) *simdisk.Disk {
	t.Helper()
	d := simdisk.New(sectorBytes)
	must(t, d.Mkdir("d"), d.SyncDir("."), d.WriteAt("d/f", 0, []byte("aabb")), d.Sync("d/f"), d.SyncDir("d"))
	return d
}

// show lists the files in the directory d, with their content.
func show(t *testing.T, disk machine.Disk) string {
	t.Helper()
	names, err := disk.List("d")
	must(t, err)
	for i, name := range names {
		data, err := disk.ReadAt("d/"+name, 0, 100)
		must(t, err)
		names[i] += "=" + string(data)
	}
	return strings.Join(names, " ")
}

func TestWhatAPowerCutCanLeave(t *testing.T) {
	for _, tc := range []struct {
		name   string
		change func(*simdisk.Disk) error
		want   []string // All that can be left, the worst first.
	}{
		{"nothing unsynced", func(*simdisk.Disk) error { return nil }, []string{"f=aabb"}},
		{"a write is lost, torn or kept", func(d *simdisk.Disk) error {
			return d.WriteAt("d/f", 2, []byte("XX"))
		}, []string{"f=aabb", "f=aaXb", "f=aaXX"}},
		{"sectors are kept in any order", func(d *simdisk.Disk) error {
			return d.WriteAt("d/f", 0, []byte("XaYb"))
		}, []string{"f=aabb", "f=Xabb", "f=aaYb", "f=XaYb"}},
		{"a synced write stays", func(d *simdisk.Disk) error {
			return errors.Join(d.WriteAt("d/f", 1, []byte("XXXX")), d.Sync("d/f"))
		}, []string{"f=aXXXX"}},
		{"an ignored sync does nothing", func(d *simdisk.Disk) error {
			d.IgnoreSyncs()
			return errors.Join(d.WriteAt("d/f", 0, []byte("X")), d.Sync("d/f"), d.Rename("d/f", "d/g"), d.SyncDir("d"))
		}, []string{"f=aabb"}},
		{"syncs that are no longer ignored have lost nothing", func(d *simdisk.Disk) error {
			defer d.IgnoreSyncs()()
			return errors.Join(d.WriteAt("d/f", 0, []byte("X")), d.Sync("d/f"))
		}, []string{"f=Xabb"}},
		{"a file's sync does not cover its name", func(d *simdisk.Disk) error {
			return errors.Join(d.WriteAt("d/g", 0, []byte("X")), d.Sync("d/g"), d.SyncDir("."))
		}, []string{"f=aabb", "f=aabb g=X"}},
		{"a directory's sync does not cover content", func(d *simdisk.Disk) error {
			return errors.Join(d.WriteAt("d/g", 0, []byte("X")), d.SyncDir("d"))
		}, []string{"f=aabb g=", "f=aabb g=X"}},
		{"a rename is atomic", func(d *simdisk.Disk) error {
			return d.Rename("d/f", "d/g")
		}, []string{"f=aabb", "g=aabb"}},
		{"a synced rename stays", func(d *simdisk.Disk) error {
			return errors.Join(d.Rename("d/f", "d/g"), d.SyncDir("d"))
		}, []string{"g=aabb"}},
		{"a removed file can come back", func(d *simdisk.Disk) error {
			return d.Remove("d/f")
		}, []string{"f=aabb", ""}},
		{"a synced removal stays", func(d *simdisk.Disk) error {
			return errors.Join(d.Remove("d/f"), d.SyncDir("d"))
		}, []string{""}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			seen := map[string]bool{}
			for seed := range uint64(300) {
				d := newDisk(t)
				random := rand.New(rand.NewPCG(seed, 0))
				must(t, tc.change(d))
				if got := show(t, d.Durable()); got != tc.want[0] {
					t.Fatalf("Durable shows %q, want %q", got, tc.want[0])
				}
				d.PowerCut(random)
				left := show(t, d)
				d.PowerCut(random)
				if show(t, d) != left {
					t.Fatalf("a second cut turned %q into %q", left, show(t, d))
				}
				seen[left] = true
			}
			if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, slices.Sorted(slices.Values(tc.want))) {
				t.Errorf("cuts left %q, want %q", got, tc.want)
			}
		})
	}
}

func TestADyingProcessChangesNothingMore(t *testing.T) {
	d := newDisk(t)
	dying := d.DyingAfter(1)
	must(t, dying.WriteAt("d/f", 0, []byte("X")))
	for i, err := range []error{
		dying.WriteAt("d/f", 1, []byte("Y")), dying.Sync("d/f"), dying.SyncDir("d"),
		dying.Mkdir("d/e"), dying.Rename("d/f", "d/g"), dying.Remove("d/f"),
	} {
		if !errors.Is(err, simdisk.ErrDead) {
			t.Errorf("operation %d after the end: got %v", i, err)
		}
	}
	if seen, durable := show(t, d), show(t, d.Durable()); seen != "f=Xabb" || durable != "f=aabb" {
		t.Errorf("the disk shows %q, of which %q is durable", seen, durable)
	}
}

func TestDurableBytesThatWereReadNeverChange(t *testing.T) {
	d := newDisk(t)
	random := rand.New(rand.NewPCG(1, 2))
	for name, change := range map[string]func(){
		"an overwrite": func() { must(t, d.WriteAt("d/f", 1, []byte("XX")), d.Sync("d/f")) },
		"an append":    func() { must(t, d.WriteAt("d/f", 4, []byte("XX")), d.Sync("d/f")) },
		"a power cut": func() {
			d.PowerCut(random)
			must(t, d.WriteAt("d/f", 0, []byte("XX")))
		},
		"corruption": func() {
			d.Corrupt("d/f", func(content []byte) []byte {
				clear(content)
				return content
			})
		},
	} {
		d = newDisk(t)
		read, err := d.Durable().ReadAt("d/f", 0, 100)
		must(t, err)
		change()
		if string(read) != "aabb" {
			t.Errorf("%s has changed them to %q", name, read)
		}
	}
}

func TestDamageReachesWhatIsOnlyAllocated(t *testing.T) {
	disk := newDisk(t)
	must(t, disk.Allocate("blank", 100))
	disk.Corrupt("blank", func(content []byte) []byte { return content[:60] })
	if size, err := disk.Size("blank"); size != 60 || err != nil {
		t.Errorf("the file has %d bytes after it was cut off at 60: %v", size, err)
	}
}
