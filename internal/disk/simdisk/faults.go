package simdisk

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/detq/detq/internal/machine"
)

// ErrSync is the error of a sync on a disk that is [Disk.FailSyncs].
var ErrSync = fmt.Errorf("sync: %w", machine.ErrIO)

// Files returns the names of all files that have content, sorted.
func (d *Disk) Files() (names []string) {
	d.root.walk(".", func(name string, file *inode) {
		if len(file.data) > 0 {
			names = append(names, name)
		}
	})
	return names
}

func (node *inode) walk(name string, visit func(string, *inode)) {
	visit(name, node)
	for _, base := range slices.Sorted(maps.Keys(node.entries)) {
		node.entries[base].walk(path.Join(name, base), visit)
	}
}

// Corrupt replaces a file's content with what corrupt makes of it, durably and without the process noticing, as bit rot does.
func (d *Disk) Corrupt(name string, corrupt func(content []byte) []byte) {
	file, err := d.find(name)
	if err != nil {
		return
	}
	unshare(file)
	blank := make([]byte, max(file.allocated-int64(len(file.data)), 0)) // Damage can strike what is only allocated, and can cut it off.
	file.allocated = 0
	file.data = corrupt(append(file.data, blank...))
	file.synced = slices.Clone(file.data)
	file.dirty = nil
	file.unwritten = nil
	d.epoch++
}

// Interfere says that it was another program which has just deleted or truncated a file, while the process
// has that file open. As on a real disk, the next sync of the name fails with [machine.ErrReplaced].
func (d *Disk) Interfere(name string) { d.replaced = append(d.replaced, name) }

// HasUnseenInterference reports whether a sync is yet to fail because of [Disk.Interfere].
func (d *Disk) HasUnseenInterference() bool { return len(d.replaced) > 0 }

// CloseFiles notes that the process has ended. The next process opens its files afresh, so no earlier interference fails its syncs.
func (d *Disk) CloseFiles() { d.replaced = nil }

// forgetInterference reports whether another program has interfered with a file, and forgets that it has.
func (d *Disk) forgetInterference(name string) (replaced bool) {
	replaced = slices.Contains(d.replaced, name)
	d.replaced = slices.DeleteFunc(d.replaced, func(other string) bool { return other == name })
	return replaced
}

// LoseFile deletes a file or a directory, durably and without the process noticing.
func (d *Disk) LoseFile(name string) {
	dir, base, err := d.parent(name)
	if err != nil {
		return
	}
	delete(dir.entries, base)
	delete(dir.durableEntries, base)
	dir.changes = slices.DeleteFunc(dir.changes, func(c entryChange) bool { return c.add == base })
	d.epoch++
}

// Follow returns a function that reports whether a name still leads to the file that it leads to now.
func (d *Disk) Follow(name string) (stillThere func() bool) {
	file, _ := d.find(name)
	return func() bool {
		now, _ := d.find(name)
		return now != nil && now == file
	}
}

// Copy returns a disk without faults, on which all that a process sees of this one is durable.
func (d *Disk) Copy() *Disk {
	return &Disk{view: view{root: d.root.copy()}, sectorBytes: d.sectorBytes}
}

func (node *inode) copy() *inode {
	data := slices.Clone(node.data)
	clone := &inode{data: data, synced: data, allocated: node.allocated, entries: maps.Clone(node.entries)}
	for name, entry := range clone.entries { // Each entry is copied by itself, so the map's order does not matter.
		clone.entries[name] = entry.copy()
	}
	clone.durableEntries = maps.Clone(clone.entries)
	return clone
}
