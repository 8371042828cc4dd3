package store

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/detq/detq/internal/machine"
)

const (
	identityFile = "identity"
	manifestFile = "checkpoint"
	walDir       = "wal"
	stateDir     = "state"
	partDir      = "part"
	reserveFile  = "reserve"
)

// create lays out an empty data directory. The identity is written last, so a directory
// without one was never used, and an interrupted creation can start again.
func create(disk machine.Disk, id Identity) error {
	if err := checkUnused(disk, id); err != nil {
		return err
	}
	for _, dir := range []string{walDir, stateDir, partDir} {
		if err := disk.Mkdir(dir); err != nil {
			return err
		}
	}
	for _, name := range (walPair{}).files() {
		if err := createWAL(disk, id, name, 0); err != nil {
			return err
		}
	}
	if err := disk.SyncDir(walDir); err != nil {
		return err
	}
	first := manifest{Identity: id, Start: walPosition{At: id.firstFrameAt(), LSN: 1}}
	if err := writeManifest(disk, &first); err != nil {
		return err
	}
	return writeIdentity(disk, id)
}

// checkUnused is for a directory without an identity. It refuses one on which a node has run, and one that has a user's files.
func checkUnused(disk machine.Disk, id Identity) error {
	top, err := disk.List(".")
	if err != nil {
		return err
	}
	m, err := readManifest(disk)
	if inconclusive(err) {
		return err
	}
	manifestIsBroken := err != nil && slices.Contains(top, manifestFile)
	used := m.Boot > 0 || manifestIsBroken
	for _, name := range m.WALs.files() {
		synced, err := readSyncMarker(disk, id, name)
		if inconclusive(err) {
			return err
		}
		used = used || synced > 0
	}
	for _, dir := range []string{stateDir, partDir} {
		names, err := disk.List(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		used = used || len(names) > 0
	}
	wals, err := disk.List(walDir)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case !used:
		return nil
	case m.Boot > 0 || slices.ContainsFunc(wals, isWALFile):
		return fmt.Errorf("%w: %s is missing, though other files are there", ErrDamaged, identityFile)
	default: // This must not count as damage, or the user's files would be quarantined, and in time deleted.
		return fmt.Errorf("it is not detq's, but has files under one of the names %s, %s and %s; give --data another directory",
			manifestFile, stateDir, partDir)
	}
}

func exists(disk machine.Disk, name string) (bool, error) {
	_, err := disk.Size(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// makeDirs durably makes directories at the top of the data directory, unless they exist.
func makeDirs(disk machine.Disk, names ...string) error {
	for _, name := range names {
		if err := disk.Mkdir(name); err != nil {
			return err
		}
	}
	return disk.SyncDir(".")
}

// makeMarkerDir durably makes a directory whose presence says what state the data directory is in.
func makeMarkerDir(disk machine.Disk, name string) error {
	mkdirErr := disk.Mkdir(name)
	syncErr := disk.SyncDir(".")
	return errors.Join(mkdirErr, syncErr)
}

// checkDirs checks that the directories for states and segments exist. While they are empty, no missing file would show their loss.
func checkDirs(disk machine.Disk) error {
	for _, dir := range []string{stateDir, partDir} {
		if _, err := disk.List(dir); err != nil {
			return readError(dir, err)
		}
	}
	return nil
}

func readFile(disk machine.Disk, name string) ([]byte, error) {
	size, err := disk.Size(name)
	if err != nil {
		return nil, err
	}
	return disk.ReadAt(name, 0, int(size))
}

// writeFile writes a file afresh, and makes its content durable. Its name is not durable until its directory is synced.
func writeFile(disk machine.Disk, name string, data []byte) error {
	if err := disk.Remove(name); err != nil {
		return err
	}
	if err := disk.WriteAt(name, 0, data); err != nil {
		return err
	}
	return disk.Sync(name)
}

// replaceFile replaces a file at the top of the data directory, atomically and durably.
func replaceFile(disk machine.Disk, name string, data []byte) error {
	if err := writeFile(disk, name+".new", data); err != nil {
		return err
	}
	if err := disk.Rename(name+".new", name); err != nil {
		return err
	}
	return disk.SyncDir(".")
}
