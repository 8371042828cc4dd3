package simdisk

import (
	"errors"
)

// ErrDead is the error of a [Dying] disk whose process has ended.
var ErrDead = errors.New("the process has ended")

type reader interface {
	ReadAt(name string, at int64, size int) ([]byte, error)
	Size(name string) (int64, error)
	List(name string) ([]string, error)
}

// Dying is a disk as seen by a process that ends after some number of changes and syncs. Any after those fail with [ErrDead].
type Dying struct {
	reader
	disk        *Disk
	changesLeft int
}

// DyingAfter returns a view of the disk on which only the next n changes and syncs happen.
func (d *Disk) DyingAfter(n int) *Dying { return &Dying{reader: d, disk: d, changesLeft: n} }

func (d *Dying) do(op func() error) error {
	if d.changesLeft == 0 {
		return ErrDead
	}
	d.changesLeft--
	return op()
}

// WriteAt implements [machine.Disk].
func (d *Dying) WriteAt(name string, at int64, data []byte) error {
	return d.do(func() error { return d.disk.WriteAt(name, at, data) })
}

// Allocate implements [machine.Disk].
func (d *Dying) Allocate(name string, size int64) error {
	return d.do(func() error { return d.disk.Allocate(name, size) })
}

// Free implements [machine.Disk].
func (d *Dying) Free() (int64, error) { return d.disk.Free() }

// Sync implements [machine.Disk].
func (d *Dying) Sync(name string) error { return d.do(func() error { return d.disk.Sync(name) }) }

// Release implements [machine.Disk]. The end of a process closes its files anyway.
func (*Dying) Release(string) {}

// SyncDir implements [machine.Disk].
func (d *Dying) SyncDir(name string) error { return d.do(func() error { return d.disk.SyncDir(name) }) }

// Mkdir implements [machine.Disk].
func (d *Dying) Mkdir(name string) error { return d.do(func() error { return d.disk.Mkdir(name) }) }

// Remove implements [machine.Disk].
func (d *Dying) Remove(name string) error { return d.do(func() error { return d.disk.Remove(name) }) }

// Rename implements [machine.Disk].
func (d *Dying) Rename(from, to string) error {
	return d.do(func() error { return d.disk.Rename(from, to) })
}
