// Package simdisk is a disk in memory that forgets what was not synced. The simulator and the store's tests run on it.
//
// It keeps two versions of every file and directory: what a process sees, and what is sure to survive a power cut.
// To a process it behaves as a real disk does, which the tests of package osdisk check side by side.
// It takes all its randomness from its caller, so a run can be repeated exactly.
//
// Start at [Disk.PowerCut]. The other faults are a process that ends in the middle of a job ([Disk.DyingAfter]),
// syncs that fail ([Disk.FailSyncs]) or do nothing ([Disk.IgnoreSyncs]), a full disk ([Disk.Capacity]), bad sectors
// ([Disk.BreakSector]), calls that fail ([Failing]), and files that change or vanish ([Disk.Corrupt], [Disk.LoseFile]).
package simdisk

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/detq/detq/internal/machine"
)

// A Disk is a [machine.Disk] in memory. It is not safe for concurrent use.
type Disk struct {
	view
	// FailSyncs makes every Sync that has something to write fail as Linux's does: what was
	// written stays readable until [Disk.EvictPages], but counts as clean and never reaches the device.
	FailSyncs bool
	// Capacity, unless it is zero, is how many bytes all files may take together.
	Capacity int64

	sectorBytes int
	epoch       int // See [Disk.Epoch].
	syncs       int // See [Disk.Syncs].
	syncsToFail int // See [Disk.FailNextSyncs].

	ignoringSyncs int    // Counts the calls of [Disk.IgnoreSyncs] that have not been undone.
	onDevice      *inode // While syncs are ignored, the root of what has really reached the device.

	replaced []string // The open files that another program has interfered with. See [Disk.Interfere].
}

// An inode is a file or a directory, in both of its versions.
type inode struct {
	// These are for a file.
	data       []byte      // What a process reads.
	synced     []byte      // What is sure to survive a power cut.
	dirty      []int       // The sectors that have been written since the last sync.
	unwritten  []int       // The sectors that a failed sync has marked clean. The page cache may differ from the device there.
	allocated  int64       // The file is at least this long. What data lacks of that length reads as zeros.
	badSectors []byteRange // The sectors that cannot be read.
	// Most files only grow, so synced starts out as a prefix of data, in the same memory.
	// unshared says that this is no longer so. See [unshare].
	unshared bool
	// readerHoldsData says that a reader has been given a slice of the shared memory, which therefore must never change.
	readerHoldsData bool

	// These are for a directory. The maps are nil for a file.
	entries        map[string]*inode // What a process sees.
	durableEntries map[string]*inode // What is sure to survive a power cut.
	changes        []entryChange     // The changes to entries since the last sync.
}

// An entryChange removes a name from a directory, adds one, or does both atomically.
type entryChange struct {
	remove, add string
	inode       *inode
}

func (c entryChange) applyTo(entries map[string]*inode) {
	delete(entries, c.remove)
	if c.inode != nil {
		entries[c.add] = c.inode
	}
}

func (node *inode) changeEntry(c entryChange) {
	c.applyTo(node.entries)
	node.changes = append(node.changes, c)
}

func (node *inode) isDir() bool { return node.entries != nil }

var (
	errIsDir  = errors.New("is a directory")
	errNotDir = errors.New("not a directory")
	errInside = errors.New("a directory cannot move into itself")
)

func newDir() *inode {
	return &inode{entries: map[string]*inode{}, durableEntries: map[string]*inode{}}
}

// New returns an empty disk. A sector is the unit in which a power cut keeps or loses writes.
func New(sectorBytes int) *Disk { return &Disk{view: view{root: newDir()}, sectorBytes: sectorBytes} }

// A view reads one of the disk's two versions: what a process sees, or what is durable.
type view struct {
	root    *inode
	durable bool
}

func (v view) names(dir *inode) map[string]*inode {
	if v.durable {
		return dir.durableEntries
	}
	return dir.entries
}

func (v view) find(name string) (*inode, error) {
	node := v.root
	for rest, more := name, true; more; {
		var part string
		part, rest, more = strings.Cut(rest, "/")
		if !node.isDir() {
			return nil, &fs.PathError{Op: "open", Path: name, Err: errNotDir}
		}
		if part != "." {
			node = v.names(node)[part]
		}
		if node == nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
	}
	return node, nil
}

func (v view) findFile(name string) (*inode, error) {
	file, err := v.find(name)
	if err == nil && file.isDir() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errIsDir}
	}
	return file, err
}

func (v view) findDir(name string) (*inode, error) {
	dir, err := v.find(name)
	if err == nil && !dir.isDir() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errNotDir}
	}
	return dir, err
}

func (v view) content(file *inode) []byte {
	if v.durable {
		return file.synced
	}
	return file.data
}

// ReadAt implements [machine.Disk].
func (v view) ReadAt(name string, at int64, size int) ([]byte, error) {
	file, err := v.findFile(name)
	if err != nil {
		return nil, err
	}
	data := v.content(file)
	end := max(file.allocated, int64(len(data))) // What is allocated and not yet written reads as zeros.
	read := byteRange{at, at + min(int64(size), max(end-at, 0))}
	data = data[min(read.from, int64(len(data))):min(read.to, int64(len(data)))]
	if slices.ContainsFunc(file.badSectors, read.overlaps) {
		return nil, &fs.PathError{Op: "read", Path: name, Err: machine.ErrIO}
	}
	// Synced bytes in the shared memory are never written in place, so a large read of them needs no copy.
	const maxCopiedBytes = 64
	if len(data) > maxCopiedBytes && !file.unshared && read.to <= int64(len(file.synced)) {
		file.readerHoldsData = true
		return slices.Clip(data), nil
	}
	copied := make([]byte, read.to-read.from)
	copy(copied, data)
	return copied, nil
}

// Size implements [machine.Disk].
func (v view) Size(name string) (int64, error) {
	file, err := v.find(name)
	if err != nil {
		return 0, err
	}
	return max(int64(len(v.content(file))), file.allocated), nil
}

// List implements [machine.Disk].
func (v view) List(name string) ([]string, error) {
	dir, err := v.findDir(name)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(v.names(dir))), nil
}

// parent returns the directory that a name is in, and the name's last part.
func (d *Disk) parent(name string) (*inode, string, error) {
	i := strings.LastIndexByte(name, '/')
	if i < 0 {
		return d.root, name, nil
	}
	dir, err := d.findDir(name[:i])
	return dir, name[i+1:], err
}

// grow appends zeros to data until it has at least size bytes.
func grow(data []byte, size int) []byte { return append(data, make([]byte, max(size-len(data), 0))...) }

// unshare gives each version of a file its own memory. It must be called before synced would stop being
// a prefix of data. If a reader has a slice of the memory that they shared, neither version keeps that memory.
func unshare(file *inode) {
	if file.unshared {
		return
	}
	file.synced = slices.Clone(file.synced)
	if file.readerHoldsData {
		file.data = slices.Clone(file.data)
	}
	file.unshared = true
	file.readerHoldsData = false
}

// WriteAt implements [machine.Disk].
func (d *Disk) WriteAt(name string, at int64, data []byte) error {
	dir, base, err := d.parent(name)
	if err != nil {
		return err
	}
	file := dir.entries[base]
	if file == nil {
		file = &inode{}
		dir.changeEntry(entryChange{add: base, inode: file})
	}
	if file.isDir() {
		return &fs.PathError{Op: "open", Path: name, Err: errIsDir}
	}
	if len(data) == 0 {
		return nil
	}
	end := int(at) + len(data)
	if err := d.checkSpace(int64(end) - file.used()); err != nil {
		return err
	}
	if err := file.remap(byteRange{at, int64(end)}); err != nil {
		return &fs.PathError{Op: "write", Path: name, Err: err}
	}
	if int(at) < len(file.synced) {
		unshare(file)
	}
	// A file that is being appended to gets twice the memory, where append would add only a quarter and copy more often.
	appending := len(file.data) > 0 && int(at) >= len(file.data)/2
	if appending && end > cap(file.data) {
		file.data = append(make([]byte, 0, max(end, 2*len(file.data))), file.data...)
	}
	file.data = grow(file.data, int(at))
	overwritten := copy(file.data[at:], data)
	file.data = append(file.data, data[overwritten:]...)
	file.dirty = slices.Grow(file.dirty, len(data)/d.sectorBytes+1)
	for sector := int(at) / d.sectorBytes; sector*d.sectorBytes < end; sector++ {
		file.dirty = append(file.dirty, sector)
	}
	return nil
}

// persist copies up to size bytes of a sector to the synced version.
func (d *Disk) persist(file *inode, sector, size int) {
	from := sector * d.sectorBytes
	to := min(from+size, len(file.data))
	if !file.unshared {
		file.synced = file.data[:max(len(file.synced), to)]
		return
	}
	file.synced = grow(file.synced, to)
	copy(file.synced[from:to], file.data[from:to])
}

// Sync implements [machine.Disk].
func (d *Disk) Sync(name string) error {
	replaced := d.forgetInterference(name)
	if replaced {
		return &fs.PathError{Op: "sync", Path: name, Err: machine.ErrReplaced}
	}
	file, err := d.findFile(name)
	if err != nil {
		return err
	}
	if d.failsSync(file) {
		return ErrSync
	}
	d.syncs++
	for _, sector := range file.dirty {
		d.persist(file, sector, d.sectorBytes)
	}
	file.dirty = file.dirty[:0]
	return nil
}

// Release implements [machine.Disk].
func (d *Disk) Release(name string) { d.forgetInterference(name) }

// SyncDir implements [machine.Disk].
func (d *Disk) SyncDir(name string) error {
	dir, err := d.findDir(name)
	if err != nil {
		return err
	}
	dir.durableEntries = maps.Clone(dir.entries)
	dir.changes = nil
	d.syncs++
	if dir == d.root {
		d.epoch++
	}
	return nil
}

// Mkdir implements [machine.Disk].
func (d *Disk) Mkdir(name string) error {
	dir, base, err := d.parent(name)
	if err != nil {
		return err
	}
	if dir.entries[base] == nil {
		dir.changeEntry(entryChange{add: base, inode: newDir()})
	}
	_, err = d.findDir(name)
	return err
}

// Rename implements [machine.Disk].
func (d *Disk) Rename(from, to string) error {
	dir, base, err := d.parent(from)
	if err != nil {
		return err
	}
	toDir, toBase, err := d.parent(to)
	if err != nil {
		return err
	}
	d.forgetInterference(to)
	file, err := d.find(from)
	if err != nil {
		return err
	}
	replaced := toDir.entries[toBase]
	if replaced == file && from != to { // A power cut has left the file under both names.
		replaced = nil
	}
	switch {
	case replaced != nil && replaced.isDir():
		return &fs.PathError{Op: "rename", Path: to, Err: errIsDir}
	case replaced != nil && file.isDir():
		return &fs.PathError{Op: "rename", Path: to, Err: errNotDir}
	case strings.HasPrefix(to, from+"/"):
		return &fs.PathError{Op: "rename", Path: to, Err: errInside}
	case toDir == dir:
		dir.changeEntry(entryChange{remove: base, add: toBase, inode: file})
	default:
		// A real rename between directories is atomic. Here the new name is durable at once, so a power cut may leave both names.
		dir.changeEntry(entryChange{remove: base})
		toDir.entries[toBase] = file
		toDir.durableEntries[toBase] = file
	}
	return nil
}

// Remove implements [machine.Disk].
func (d *Disk) Remove(name string) error {
	dir, base, err := d.parent(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && dir.entries[base] != nil {
		dir.changeEntry(entryChange{remove: base})
	}
	return err
}
