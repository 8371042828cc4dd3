package store

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A dirContent is the content of a disk, by name. The names of directories end in a slash.
type dirContent map[string]string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contentOf(t *testing.T, disk *simdisk.Disk) dirContent {
	t.Helper()
	f := dirContent{}
	for dirs := []string{"."}; len(dirs) > 0; dirs = dirs[1:] {
		names, err := disk.List(dirs[0])
		must(t, err)
		for _, base := range names {
			name := path.Join(dirs[0], base)
			if dirs[0] == partDir || name == walDir || name == stateDir || name == partDir {
				f[name+"/"] = ""
				dirs = append(dirs, name)
				continue
			}
			data, err := readFile(disk, name)
			must(t, err)
			f[name] = string(data)
		}
	}
	return f
}

func (f dirContent) disk(t *testing.T) *simdisk.Disk {
	t.Helper()
	disk := simdisk.New(tiny.SectorBytes)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if dir, ok := strings.CutSuffix(name, "/"); ok {
			must(t, disk.Mkdir(dir))
		} else {
			must(t, disk.WriteAt(name, 0, []byte(f[name])))
		}
	}
	return disk
}

func (f dirContent) with(name, content string) dirContent {
	changed := maps.Clone(f)
	changed[name] = content
	return changed
}

func (f dirContent) without(name string) dirContent {
	changed := maps.Clone(f)
	delete(changed, name)
	return changed
}

func (f dirContent) flipped(name string, at, bit int) dirContent {
	data := []byte(f[name])
	data[at] ^= 1 << bit
	return f.with(name, string(data))
}

// named returns the names that end in a suffix, of which there must be at least two.
func (f dirContent) named(t *testing.T, suffix string) []string {
	t.Helper()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(name string) bool { return !strings.HasSuffix(name, suffix) })
	if len(names) < 2 {
		t.Fatalf("the directory has too few %s files: %v", suffix, names)
	}
	return names
}

// refused checks that Open gives an error of a kind that mentions something, and writes nothing.
func (f dirContent) refused(t *testing.T, damage string, kind error, mention string) {
	t.Helper()
	disk := f.disk(t)
	if _, err := tryOpen(disk); !errors.Is(err, kind) || !strings.Contains(err.Error(), mention) {
		t.Fatalf("%s: got error %v; want %q, with mention of %q", damage, err, kind, mention)
	}
	if !maps.Equal(contentOf(t, disk), f) {
		t.Fatalf("%s: Open refused the directory, yet changed it", damage)
	}
}

// populated returns an idle store with two state files, sealed and unsealed segments,
// and three frames after its checkpoint. It also returns the positions of those frames.
func populated(t *testing.T) (*harness, []walPosition) {
	t.Helper()
	h := openEmpty(t)
	h.rebase(1, "state")
	for range 2 {
		h.publish(1, 10)
		h.checkpoint(1)
	}
	var frames []walPosition
	for _, data := range []string{"short", strings.Repeat("long", 30), "last"} {
		frames = append(frames, h.head)
		h.write(1, 0, data)
		h.settle()
	}
	return h, frames
}

func TestAFlippedBitIsRefused(t *testing.T) {
	h, frames := populated(t)
	f := contentOf(t, h.disk)
	flipEach := func(name string, from, size int) {
		for at := from; at < from+size; at++ {
			f.flipped(name, at, at%8).refused(t, fmt.Sprintf("%s flipped at %d", name, at), ErrDamaged, name)
		}
	}
	for _, name := range append(f.named(t, ".state"), manifestFile) {
		flipEach(name, 0, len(f[name]))
	}
	for _, at := range frames {
		frame, err := readFrame(h.disk, h.identity, walPair{}.file(at), at)
		if err != nil || frame == nil {
			t.Fatalf("no frame at %+v: %v", at, err)
		}
		flipEach(walPair{}.file(at), int(at.At), len(frame))
	}
}

func TestADamagedIdentityIsWrittenAgain(t *testing.T) {
	h, _ := populated(t)
	f := contentOf(t, h.disk)
	variants := []dirContent{f.without(identityFile), f.with(identityFile, "")}
	for i := range 8 * len(f[identityFile]) {
		variants = append(variants, f.flipped(identityFile, i/8, i%8))
	}
	for _, bad := range variants {
		got := open(t, bad.disk(t))
		got.settle()
		if id, err := readIdentity(got.disk); err != nil || id != h.Identity() || describe(got.images[1]) != describe(h.images[1]) {
			t.Fatalf("%s became %+v, error %v", bad[identityFile], id, err)
		}
	}
	f.without(identityFile).without(manifestFile).refused(t, "both copies deleted", ErrDamaged, identityFile)
}

func TestAShortOrMissingFileIsRefused(t *testing.T) {
	h, _ := populated(t)
	f := contentOf(t, h.disk)
	for _, name := range slices.Concat(f.named(t, ".wal"), f.named(t, ".state"), []string{manifestFile}) {
		f.without(name).refused(t, name+" deleted", ErrDamaged, name)
		size := len(f[name])
		if strings.HasSuffix(name, ".wal") {
			size = tiny.WALBytes
		}
		for _, keep := range []int{0, 1, size / 2, size - 1} {
			f.with(name, f[name][:keep]).refused(t, fmt.Sprintf("%s cut to %d bytes", name, keep), ErrDamaged, name)
		}
	}
}

func TestADamagedSegmentNeverGivesWrongBytes(t *testing.T) {
	h, _ := populated(t)
	f := contentOf(t, h.disk)
	for _, name := range f.named(t, ".seg") {
		for at := range len(f[name]) {
			// The scan itself checks each message that it gets before the error.
			err := open(t, f.flipped(name, at, at%8).disk(t)).scan(1)
			if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
				t.Fatalf("%s flipped at %d: got error %v", name, at, err)
			}
		}
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	h, _ := populated(t)
	newer := contentOf(t, h.disk).with(identityFile, fmt.Sprintf(`{"format":%d,"node":{"of":"another shape"}}`, Format+1))
	newer.refused(t, "a newer format", wire.ErrNewerVersion, fmt.Sprintf("format %d", Format+1))
}

func TestATornTailIsTrimmed(t *testing.T) {
	h, _ := populated(t)
	before := describe(h.images[1])
	at := h.head
	h.write(1, 0, strings.Repeat("never acknowledged", 8))
	h.Flush()
	h.run(machine.LogQueue, h.disk.DyingAfter(1)) // Written, but not synced, and without a sync marker.
	f := contentOf(t, h.disk)
	if got := describe(open(t, f.disk(t)).images[1]); got != describe(h.images[1]) {
		t.Fatalf("a whole frame was not replayed: %s", got)
	}

	h = open(t, f.flipped(walPair{}.file(at), int(at.At)+tiny.SectorBytes, 0).disk(t))
	if got := describe(h.images[1]); got != before {
		t.Fatalf("got %s, want %s", got, before)
	}
	h.write(1, 0, "in its place")
	h.settle()
	if got, want := describe(open(t, h.disk).images[1]), describe(h.images[1]); got != want {
		t.Fatalf("after writing over the tail: got %s, want %s", got, want)
	}
}

func TestDamageAtTheStartOfAGenerationNamesThatFile(t *testing.T) {
	h := openEmpty(t)
	h.rebase(1, "state")
	var at walPosition
	for at.Generation == 0 { // The checkpoint that the new generation starts never runs.
		h.Flush()
		h.finish(machine.LogQueue)
		at = h.head
		h.write(1, 0, "entry")
	}
	h.Flush()
	h.finish(machine.LogQueue)
	contentOf(t, h.disk).flipped(walPair{}.file(at), int(at.At)+frameHeaderBytes, 0).refused(t, "a generation's first frame", ErrDamaged, walPair{}.file(at))
}

func TestAMissingEmptyDirectoryIsRefusedUnchanged(t *testing.T) {
	f := contentOf(t, openEmpty(t).disk)
	for _, dir := range []string{stateDir, partDir} {
		f.without(dir+"/").refused(t, dir+" deleted", ErrDamaged, dir)
	}
}

// A new WAL file has only one sync marker. Unless Open fills the other slot, a power cut
// that tears the first as it is next written leaves none, and the node never starts again.
func TestOneTornSyncMarkerAfterAnotherIsNoDamage(t *testing.T) {
	for _, name := range walFiles {
		h := openEmpty(t)
		for _, slot := range []int{0, 1, 0} {
			h = open(t, contentOf(t, h.disk).flipped(name, slot*tiny.SectorBytes, 0).disk(t))
		}
	}
}
