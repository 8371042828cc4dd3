package store

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/machine"
)

const (
	// condemnedDir marks a folder that must not run again, and takes in its files while they are set aside.
	condemnedDir = "condemned"
	asidePrefix  = "damaged-"
	asideMark    = "set-aside" // A folder in each.
	maxAsides    = 4           // Past it, the node does not start: its disk is failing.
)

func checkCondemned(disk machine.Disk) error {
	if exists(disk, condemnedDir) {
		return fmt.Errorf("%w: it was found to have lost promises, and marked with %s/", ErrDamaged, condemnedDir)
	}
	return nil
}

// Asides returns the names of the damaged folders that are kept inside this one.
func Asides(disk machine.Disk) []string {
	names, _ := disk.List(".") // A folder that cannot be listed fails elsewhere.
	return slices.DeleteFunc(names, func(name string) bool {
		number, ours := strings.CutPrefix(name, asidePrefix)
		_, err := strconv.Atoi(number)
		return !ours || err != nil || !exists(disk, name+"/"+asideMark) // A user's copy is not ours to delete.
	})
}

// SetAside moves a damaged folder's files into a folder of their own, and returns its name.
// What is left is empty. If this is interrupted, [Open] reports damage until it has been done again.
func SetAside(disk machine.Disk) (string, error) {
	kept := Asides(disk)
	if len(kept) >= maxAsides {
		return "", fmt.Errorf("it already keeps %d damaged copies; replace the disk, or delete %s", len(kept), strings.Join(kept, ", "))
	}
	if err := errors.Join(disk.Remove(reserveFile), new(condemnJob).Run(disk)); err != nil {
		return "", err
	}
	for _, name := range []string{identityFile, manifestFile, walDir, stateDir, partDir} {
		if !exists(disk, name) {
			continue
		}
		if err := disk.Rename(name, condemnedDir+"/"+name); err != nil {
			return "", err
		}
	}
	if err := errors.Join(disk.Mkdir(condemnedDir+"/"+asideMark), disk.SyncDir(condemnedDir), disk.SyncDir(".")); err != nil {
		return "", err
	}
	name := asidePrefix + "1"
	for n := 2; exists(disk, name); n++ {
		name = fmt.Sprint(asidePrefix, n)
	}
	return name, errors.Join(disk.Rename(condemnedDir, name), disk.SyncDir("."))
}

// Condemn marks the folder as damaged, and then stops the node.
func (s *Store) Condemn(cause error) { s.env.Submit(&condemnJob{cause}) }

type condemnJob struct{ cause error }

func (*condemnJob) Lane() machine.Lane { return machine.LogLane }

func (*condemnJob) Run(disk machine.Disk) error {
	return errors.Join(disk.Mkdir(condemnedDir), disk.SyncDir("."))
}

// Heir reports whether the folder keeps a damaged one.
func (s *Store) Heir() bool { return s.asides > 0 }

// Discard deletes the damaged folders that are kept.
func (s *Store) Discard() {
	s.asides = 0
	s.env.Submit(&discardJob{})
}

func (s *Store) finishDiscarding(err error) {
	if err != nil {
		s.env.Notef(slog.LevelWarn, "aside_kept", "cannot delete the damaged files, which are no longer needed: %v", err)
	} else {
		s.env.Notef(slog.LevelInfo, "aside_deleted", "deleted the damaged files; other nodes have all that they held")
	}
}

type discardJob struct{}

func (*discardJob) Lane() machine.Lane { return machine.ChoreLane }

func (*discardJob) Run(disk machine.Disk) (err error) {
	for _, name := range Asides(disk) {
		err = errors.Join(err, disk.Remove(name))
	}
	return errors.Join(err, disk.SyncDir("."))
}
