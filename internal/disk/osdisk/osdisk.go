// Package osdisk is a data directory on a real file system, locked by one process at a time.
//
// When [Disk.Sync] succeeds, the writes are durable, and are in the file that has the name now. That holds even if
// another program deletes, replaces or truncates files, or moves the whole directory: the sync then fails.
// The system's errors are given the kinds that package machine defines, so that the store can tell a
// full disk from a broken one. The tests check that it behaves as the simulator's disk does.
//
// Start at [Open], then read [Disk.Sync].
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
	// open has the files that are being written. Each stays open from its first write to its sync, because a sync
	// is only sure to report the errors of its own descriptor's lifetime. The WAL's files stay open
	// until they are released, so the WAL still works when the process has run out of descriptors.
	open map[string]*openFile
}

// Open creates the data directory if need be, and locks it. The lock ends with [Disk.Close] or with the process.
func Open(root string) (*Disk, error) {
	if err := mkdirAllDurably(filepath.Clean(root)); err != nil {
		return nil, cannotOpen(err)
	}
	lock := flock.New(filepath.Join(root, "lock"))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, cannotOpen(err)
	case !locked:
		return nil, errors.New("it is in use by another detq process; stop that one, or give --data another directory")
	}
	return &Disk{root: root, lock: lock, open: map[string]*openFile{}}, nil
}

func cannotOpen(err error) error {
	if isOneOf(err, shortageErrors) {
		return classify(err)
	}
	return fmt.Errorf("%w; give --data a directory that you can write to", err)
}

// mkdirAllDurably makes a directory and its missing parents so that a power cut keeps them.
func mkdirAllDurably(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := mkdirAllDurably(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := openDirForSync(path)
	if err != nil {
		return classify(err)
	}
	return classifySync(errors.Join(dir.Sync(), dir.Close()))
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

// checkLock makes sure that the root still leads to the directory that this process has locked.
func (d *Disk) checkLock() error {
	held, err := d.lock.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(d.lock.Path())
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, named) {
		return machine.ErrLockLost
	}
	return err
}

// classify gives an error its kind, with what only the data directory can add: a lost lock, or a lack
// of inodes. It is not for the error of a failed sync; see [classifySync].
func (d *Disk) classify(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist) && errors.Is(d.checkLock(), machine.ErrLockLost):
		return machine.ErrLockLost // The file is not lost. It may be intact, wherever the directory has gone.
	case isOneOf(err, noSpaceErrors) && outOfInodes(d.root):
		return fmt.Errorf("%w: its file system has run out of inodes, as df -i shows: %w", machine.ErrNoSpace, err)
	default:
		return classify(err)
	}
}

// whileLocked makes a change, but only if the root still leads to the directory that this process has locked.
func (d *Disk) whileLocked(do func() error) error {
	err := d.checkLock()
	if err == nil {
		err = do()
	}
	return d.classify(err)
}

// fileForWriting returns the open file with a name, which it opens with an extra flag if need be.
func (d *Disk) fileForWriting(name string, flag int) (*openFile, error) {
	d.mu.Lock()
	f := d.open[name]
	d.mu.Unlock()
	if f != nil {
		return f, nil
	}
	err := d.whileLocked(func() (err error) {
		f, err = openForWriting(d.path(name), flag)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	d.open[name] = f
	d.mu.Unlock()
	return f, nil
}

// ReadAt implements [machine.Disk].
func (d *Disk) ReadAt(name string, at int64, size int) ([]byte, error) {
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, d.classify(err)
	}
	defer func() { _ = f.Close() }() // Nothing was written, so a failure to close loses nothing.
	info, err := f.Stat()
	if err != nil {
		return nil, d.classify(err)
	}
	if info.IsDir() {
		return nil, &fs.PathError{Op: "read", Path: f.Name(), Err: syscall.EISDIR}
	}
	data := make([]byte, max(min(int64(size), info.Size()-at), 0))
	n, err := f.ReadAt(data, at)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], d.classify(err)
}

// WriteAt implements [machine.Disk].
func (d *Disk) WriteAt(name string, at int64, data []byte) error {
	f, err := d.fileForWriting(name, os.O_CREATE)
	if err != nil {
		return err
	}
	return d.classify(f.write(at, data))
}

// Allocate implements [machine.Disk].
func (d *Disk) Allocate(name string, size int64) error {
	return d.whileLocked(func() error {
		f, err := os.OpenFile(d.path(name), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		if size > 0 {
			err = allocate(f, size)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			_, err = io.CopyN(f, rand.Reader, size) // A file system that compresses would give zeros no space.
		}
		return errors.Join(err, f.Close())
	})
}

// Free implements [machine.Disk].
func (d *Disk) Free() (int64, error) {
	if err := d.checkLock(); err != nil {
		return 0, d.classify(err)
	}
	bytes, err := free(d.root)
	return bytes, d.classify(err)
}

// Size implements [machine.Disk].
func (d *Disk) Size(name string) (int64, error) {
	info, err := os.Stat(d.path(name))
	if err != nil || info.IsDir() {
		return 0, d.classify(err)
	}
	return info.Size(), nil
}

// Sync implements [machine.Disk].
func (d *Disk) Sync(name string) error {
	f, err := d.fileForWriting(name, 0)
	if err != nil {
		return err
	}
	err = d.sync(f)
	if err == nil && strings.HasSuffix(name, ".wal") {
		return nil
	}
	d.mu.Lock()
	delete(d.open, name)
	d.mu.Unlock()
	return errors.Join(err, classifySync(f.Close()))
}

// sync makes a file's data durable, and only then checks that the file still has its name.
// In the other order, another program could delete the file between the two.
func (d *Disk) sync(f *openFile) error {
	if err := syncData(f.File); err != nil {
		return classifySync(err)
	}
	if err := d.checkLock(); err != nil {
		return d.classify(err)
	}
	return d.classify(f.checkName())
}

// Release implements [machine.Disk].
func (d *Disk) Release(name string) { d.closeOpenFiles(name) }

// SyncDir implements [machine.Disk].
func (d *Disk) SyncDir(name string) error {
	err := SyncDir(d.path(name))
	if lost := d.checkLock(); errors.Is(lost, machine.ErrLockLost) {
		return lost
	}
	return err
}

// Mkdir implements [machine.Disk].
func (d *Disk) Mkdir(name string) error {
	return d.whileLocked(func() error {
		if info, err := os.Stat(d.path(name)); err == nil && info.IsDir() {
			return nil
		}
		return os.Mkdir(d.path(name), 0o700)
	})
}

// Rename implements [machine.Disk].
func (d *Disk) Rename(from, to string) error {
	// A descriptor follows its file, not its name. One that is kept past the rename
	// would take the writes for a name into a file that has moved, or has been deleted.
	// Windows, besides, renames nothing that is open.
	var err error
	for _, f := range d.takeOpenFiles(from) {
		// The file is synced before it is closed, because a later descriptor might not hear of this one's failed writes.
		syncErr := d.sync(f)
		closeErr := classifySync(f.Close())
		err = errors.Join(err, syncErr, closeErr)
	}
	if err != nil {
		return err
	}
	d.closeOpenFiles(to)
	return d.whileLocked(func() error { return rename(d.path(from), d.path(to)) })
}

// Remove implements [machine.Disk].
func (d *Disk) Remove(name string) error {
	d.closeOpenFiles(name) // A write that found the disk full has left its file open, which would keep the space.
	return d.whileLocked(func() error { return removeAll(d.path(name)) })
}

// closeOpenFiles closes the open files at or below a name, whose content is not wanted.
func (d *Disk) closeOpenFiles(name string) {
	for _, f := range d.takeOpenFiles(name) {
		_ = f.Close()
	}
}

// takeOpenFiles removes the open files at or below a name from the table, and returns them. The caller must close them.
func (d *Disk) takeOpenFiles(name string) (files []*openFile) {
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
	return names, d.classify(err)
}
