package simdisk

import (
	"errors"
	"maps"
	"math"
	"path"
	"slices"

	"github.com/detq/detq/internal/machine"
)

// ErrSync is the error of a disk that is [Disk.Failing].
var ErrSync = errors.New("input/output error")

// Files returns the names of all files that have content, sorted.
func (d *Disk) Files() (names []string) {
	d.root.walk(".", func(name string, file *inode) {
		if len(file.data) > 0 {
			names = append(names, name)
		}
	})
	return names
}

func (at *inode) walk(name string, visit func(string, *inode)) {
	visit(name, at)
	for _, base := range slices.Sorted(maps.Keys(at.entries)) {
		at.entries[base].walk(path.Join(name, base), visit)
	}
}

// Rot replaces a file's content behind its owner's back, for good.
func (d *Disk) Rot(name string, harm func(content []byte) []byte) {
	if file, err := d.find(name); err == nil {
		separate(file)
		file.data = harm(file.data)
		file.synced, file.dirty = slices.Clone(file.data), nil
		d.rootSyncs++
	}
}

// Used returns how many bytes all files hold.
func (d *Disk) Used() int64 { return d.root.used() }

func (at *inode) used() int64 {
	total := int64(len(at.data)) + at.allocated
	for _, entry := range at.entries { // A sum has no order.
		total += entry.used()
	}
	return total
}

// Free implements [machine.Disk].
func (d *Disk) Free() (int64, error) {
	if d.Capacity == 0 {
		return math.MaxInt64 / 2, nil
	}
	return max(d.Capacity-d.Used(), 0), nil
}

func (d *Disk) take(bytes int64) error {
	if bytes <= 0 {
		return nil
	}
	if free, _ := d.Free(); bytes > free {
		return machine.ErrNoSpace
	}
	return nil
}

// Allocate implements [machine.Disk].
func (d *Disk) Allocate(name string, size int64) error {
	if err := d.WriteAt(name, 0, nil); err != nil {
		return err
	}
	file, _ := d.find(name)
	err := d.take(size - file.allocated)
	if err == nil {
		file.allocated = size
	}
	return err
}

// Lose deletes a file behind its owner's back, for good.
func (d *Disk) Lose(name string) {
	if dir, base, err := d.parent(name); err == nil {
		delete(dir.entries, base)
		delete(dir.durable, base)
		dir.changes = slices.DeleteFunc(dir.changes, func(c change) bool { return c.add == base })
		d.rootSyncs++
	}
}
