package simdisk

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/detq/detq/internal/machine"
)

// A Call is one operation on a disk, described by what could make it fail.
type Call struct {
	Name   string // The file or the directory.
	Reads  bool   // It reads a file's content.
	Writes bool   // It changes a file or a directory, or syncs a directory.
	Opens  bool   // On a real disk it needs a new file descriptor.
}

// Failing is a disk as seen by a process whose calls may fail. A call that fails changes nothing.
//
// It knows which calls need a descriptor by keeping files open as package osdisk does:
// from the first write until the sync, and the WAL's files until they are released.
type Failing struct {
	disk machine.Disk
	fail func(Call) error
	open []string
}

// NewFailing returns a view of a disk that asks fail before each call, and returns its error if it has one.
func NewFailing(disk machine.Disk, fail func(Call) error) *Failing {
	return &Failing{disk: disk, fail: fail}
}

func (d *Failing) check(op string, call Call) error {
	if err := d.fail(call); err != nil {
		return &fs.PathError{Op: op, Path: call.Name, Err: err}
	}
	return nil
}

// checkOpen is check for a call that keeps its file open.
func (d *Failing) checkOpen(op string, call Call) error {
	call.Opens = !slices.Contains(d.open, call.Name)
	err := d.check(op, call)
	if err == nil && call.Opens {
		d.open = append(d.open, call.Name)
	}
	return err
}

// close closes the files at or below a name.
func (d *Failing) close(name string) {
	d.open = slices.DeleteFunc(d.open, func(open string) bool {
		rest, found := strings.CutPrefix(open, name)
		return found && (rest == "" || rest[0] == '/')
	})
}

// ReadAt implements [machine.Disk].
func (d *Failing) ReadAt(name string, at int64, size int) ([]byte, error) {
	if err := d.check("read", Call{Name: name, Reads: true, Opens: true}); err != nil {
		return nil, err
	}
	return d.disk.ReadAt(name, at, size)
}

// WriteAt implements [machine.Disk].
func (d *Failing) WriteAt(name string, at int64, data []byte) error {
	if err := d.checkOpen("write", Call{Name: name, Writes: true}); err != nil {
		return err
	}
	return d.disk.WriteAt(name, at, data)
}

// Allocate implements [machine.Disk].
func (d *Failing) Allocate(name string, size int64) error {
	if err := d.check("allocate", Call{Name: name, Writes: true, Opens: true}); err != nil {
		return err
	}
	return d.disk.Allocate(name, size)
}

// Free implements [machine.Disk].
func (d *Failing) Free() (int64, error) { return d.disk.Free() }

// Size implements [machine.Disk].
func (d *Failing) Size(name string) (int64, error) {
	if err := d.check("stat", Call{Name: name}); err != nil {
		return 0, err
	}
	return d.disk.Size(name)
}

// Sync implements [machine.Disk]. Only opening the file can fail here. For a sync that fails, see [Disk.FailSyncs].
func (d *Failing) Sync(name string) error {
	if !slices.Contains(d.open, name) {
		if err := d.checkOpen("open", Call{Name: name}); err != nil {
			return err
		}
	}
	err := d.disk.Sync(name)
	if err != nil || !strings.HasSuffix(name, ".wal") {
		d.close(name)
	}
	return err
}

// Release implements [machine.Disk].
func (d *Failing) Release(name string) {
	d.close(name)
	d.disk.Release(name)
}

// SyncDir implements [machine.Disk].
func (d *Failing) SyncDir(name string) error {
	if err := d.check("sync", Call{Name: name, Writes: true, Opens: true}); err != nil {
		return err
	}
	return d.disk.SyncDir(name)
}

// Mkdir implements [machine.Disk].
func (d *Failing) Mkdir(name string) error {
	if err := d.check("mkdir", Call{Name: name, Writes: true}); err != nil {
		return err
	}
	return d.disk.Mkdir(name)
}

// Rename implements [machine.Disk].
func (d *Failing) Rename(from, to string) error {
	d.close(from)
	d.close(to)
	if err := d.check("rename", Call{Name: from, Writes: true}); err != nil {
		return err
	}
	return d.disk.Rename(from, to)
}

// Remove implements [machine.Disk]. To remove a directory's content, a process must open it.
func (d *Failing) Remove(name string) error {
	d.close(name)
	content, _ := d.disk.List(name)
	if err := d.check("remove", Call{Name: name, Writes: true, Opens: len(content) > 0}); err != nil {
		return err
	}
	return d.disk.Remove(name)
}

// List implements [machine.Disk].
func (d *Failing) List(name string) ([]string, error) {
	if err := d.check("open", Call{Name: name, Opens: true}); err != nil {
		return nil, err
	}
	return d.disk.List(name)
}
