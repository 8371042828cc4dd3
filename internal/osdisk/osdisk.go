// Package osdisk is a real data folder, held by one process at a time.
package osdisk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/detq/detq/internal/machine"
)

// A Disk is a [machine.Disk]. It is safe for concurrent use on different files.
type Disk struct {
	root string
	lock *flock.Flock

	mu sync.Mutex
	// A file stays open from its first write to its sync, because a sync is only sure
	// to report the errors of its own descriptor's lifetime. The WAL's stay open for good.
	open map[string]*os.File
}

// Open makes the folder if need be, and locks it. The lock ends with the process.
func Open(root string) (*Disk, error) {
	if err := makeDurably(filepath.Clean(root)); err != nil {
		return nil, fmt.Errorf("%w; give --data a folder that you can write to", err)
	}
	lock := flock.New(filepath.Join(root, "lock"))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("%w; give --data a folder that you can write to", err)
	case !locked:
		return nil, errors.New("it is in use by another detq process; stop that one, or give --data another folder")
	}
	return &Disk{root: root, lock: lock, open: map[string]*os.File{}}, nil
}

// makeDurably makes a folder and its missing parents so that a power cut keeps them.
func makeDurably(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := makeDurably(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Close closes the files and gives up the lock.
func (d *Disk) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	for _, f := range d.open {
		err = errors.Join(err, f.Close())
	}
	clear(d.open)
	return errors.Join(err, d.lock.Close())
}

func (d *Disk) path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

func (d *Disk) writable(name string, flag int) (*os.File, error) {
	d.mu.Lock()
	f := d.open[name]
	d.mu.Unlock()
	if f != nil {
		return f, nil
	}
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|flag, 0o600)
	if err == nil {
		d.mu.Lock()
		d.open[name] = f
		d.mu.Unlock()
	}
	return f, err
}

// ReadAt implements [machine.Disk].
func (d *Disk) ReadAt(name string, at int64, size int) ([]byte, error) {
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // Nothing was written.
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(min(int64(size), info.Size()-at), 0))
	n, err := f.ReadAt(data, at)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// WriteAt implements [machine.Disk].
func (d *Disk) WriteAt(name string, at int64, data []byte) error {
	f, err := d.writable(name, os.O_CREATE)
	if err == nil {
		_, err = f.WriteAt(data, at)
	}
	return markFull(err)
}

func markFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", machine.ErrNoSpace, err)
	}
	return err
}

// Allocate implements [machine.Disk].
func (d *Disk) Allocate(name string, size int64) error {
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return markFull(err)
	}
	if err = allocate(f, size); errors.Is(err, errors.ErrUnsupported) {
		_, err = io.CopyN(f, rand.Reader, size) // Zeros might be compressed away.
	}
	return markFull(errors.Join(err, f.Close()))
}

// Free implements [machine.Disk].
func (d *Disk) Free() (int64, error) { return free(d.root) }

// Size implements [machine.Disk].
func (d *Disk) Size(name string) (int64, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Sync implements [machine.Disk].
func (d *Disk) Sync(name string) error {
	f, err := d.writable(name, 0)
	if err != nil {
		return err
	}
	if err = syncData(f); strings.HasSuffix(name, ".wal") {
		return err
	}
	d.mu.Lock()
	delete(d.open, name)
	d.mu.Unlock()
	return errors.Join(err, f.Close())
}

// SyncDir implements [machine.Disk].
func (d *Disk) SyncDir(name string) error { return SyncDir(d.path(name)) }

// Mkdir implements [machine.Disk].
func (d *Disk) Mkdir(name string) error { return markFull(os.MkdirAll(d.path(name), 0o700)) }

// Rename implements [machine.Disk].
func (d *Disk) Rename(from, to string) error {
	// A descriptor follows its file, not its name. One that is kept past the rename
	// would take the writes for a name into a file that has moved, or has been deleted.
	var err error
	for _, f := range d.forget(from) {
		err = errors.Join(err, syncData(f), f.Close()) // A later descriptor might not hear of this one's failed writes.
	}
	if err != nil {
		return err
	}
	d.discard(to)
	return markFull(os.Rename(d.path(from), d.path(to)))
}

// Remove implements [machine.Disk].
func (d *Disk) Remove(name string) error {
	d.discard(name) // A write that found the disk full has left its file open, which would keep the space.
	return os.RemoveAll(d.path(name))
}

// discard closes the open files at or below a name, whose content is not wanted.
func (d *Disk) discard(name string) {
	for _, f := range d.forget(name) {
		_ = f.Close()
	}
}

// forget returns the open files at or below a name, which the caller must close.
func (d *Disk) forget(name string) (files []*os.File) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for open, f := range d.open {
		if open == name || strings.HasPrefix(open, name+"/") {
			files = append(files, f)
			delete(d.open, open)
		}
	}
	return files
}

// List implements [machine.Disk].
func (d *Disk) List(name string) ([]string, error) {
	entries, err := os.ReadDir(d.path(name))
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}
