package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// restoringDir is present in a data directory that a [Restorer] has not finished. [Open] refuses such a directory.
const restoringDir = "restoring"

// restoredNames lists what a [Restorer] makes at the top of a data directory.
var restoredNames = []string{identityFile, manifestFile, walDir, stateDir, partDir, reserveFile}

var errUnfinished = errors.New("a restore into it was not finished; run detq restore again")

func checkRestoreFinished(disk machine.Disk) error {
	restoring, err := exists(disk, restoringDir)
	if restoring {
		return errUnfinished
	}
	return err
}

// A Restorer builds a data directory from a backup, with no node running. It writes
// shards and messages straight into checkpoints, and runs the store's jobs itself, as it goes.
type Restorer struct {
	store   *Store
	disk    machine.Disk
	pending int // The bytes of messages that are in memory, since the last checkpoint.
}

// NewRestorer starts to build a data directory. It must be empty, or left unfinished by another [Restorer].
func NewRestorer(env *machine.Env, disk machine.Disk, limits machine.Limits, node string) (*Restorer, error) {
	names, err := disk.List(".")
	if err != nil {
		return nil, err
	}
	hasData := slices.ContainsFunc(names, func(name string) bool { return Owns(name) || slices.Contains(restoredNames, name) })
	if hasData && !slices.Contains(names, restoringDir) {
		return nil, errors.New("it already holds data; give --data an empty directory")
	}
	if err := makeMarkerDir(disk, restoringDir); err != nil {
		return nil, err
	}
	if err := removeRestored(disk); err != nil {
		return nil, err
	}
	s, err := openDataDir(env, disk, limits, node)
	return &Restorer{store: s, disk: disk}, err
}

func removeRestored(disk machine.Disk) error {
	for _, name := range restoredNames {
		if err := disk.Remove(name); err != nil {
			return err
		}
	}
	return disk.SyncDir(".")
}

// ID returns the data directory's id.
func (f *Restorer) ID() wire.DataDirID { return f.store.identity.DataDir }

// RaiseFormat makes the data directory fit for data of a version, durably.
func (f *Restorer) RaiseFormat(to wire.ClusterVersion) error {
	f.store.RaiseFormat(to)
	f.store.startFormatRaise()
	return f.runJobs()
}

// Put adds a shard, whose messages begin at an offset.
func (f *Restorer) Put(id wire.Shard, base Base, first wire.Offset) {
	f.store.shards[id] = &shard{owner: &Image{Base: base}, replica: base.Replica, log: newMessageLog(first, nil)}
	f.store.SetDirty(id)
}

// SetBase replaces the state of a shard that has been put, and keeps its messages.
func (f *Restorer) SetBase(id wire.Shard, base Base) {
	sh := f.store.shards[id]
	sh.owner = &Image{Base: base}
	sh.replica = base.Replica
	f.store.SetDirty(id)
}

// Drop deletes a shard with its messages.
func (f *Restorer) Drop(id wire.Shard) {
	delete(f.store.shards, id)
	f.store.SetDirty(id)
}

// Append adds a shard's next messages.
func (f *Restorer) Append(id wire.Shard, batches []wire.Batch) error {
	for _, b := range batches {
		f.store.Append(id, 0, b)
		f.pending += len(b.Records)
	}
	if f.pending < 4*f.store.limits.WALBytes {
		return nil
	}
	return f.checkpoint()
}

func (f *Restorer) checkpoint() error {
	f.pending = 0
	f.store.startCheckpoint()
	for f.store.TakingImages() {
		f.store.continueCapture()
	}
	f.store.releaseCheckpoint()
	return f.runJobs()
}

// runJobs runs the checkpoints and raises of the format that the store has submitted.
func (f *Restorer) runJobs() error {
	out := &f.store.env.Out
	for len(out.Jobs) > 0 {
		job := out.Jobs[0]
		out.Jobs = out.Jobs[1:]
		if job.Queue() != machine.CheckpointQueue {
			continue // The job would allocate the reserve, which the node does when it starts.
		}
		if err := job.Run(f.disk); err != nil {
			return fmt.Errorf("%w; make room or repair the disk, and restore again", err)
		}
		f.store.Step(machine.JobDone{Job: job})
	}
	return nil
}

// Abandon removes all that has been written.
func (f *Restorer) Abandon() error {
	if err := removeRestored(f.disk); err != nil {
		return err
	}
	return f.disk.Remove(restoringDir)
}

// Finish makes all that has been added durable, and lets a node run on the data directory.
func (f *Restorer) Finish() error {
	if err := f.checkpoint(); err != nil {
		return err
	}
	return errors.Join(f.disk.Remove(restoringDir), f.disk.SyncDir("."))
}

// ReopenRestoreAs reopens a data directory that a [Restorer] has finished, and renames its node. The store must
// have just been opened. Until [Restorer.Finish] has succeeded, the directory counts as an unfinished restore.
func ReopenRestoreAs(s *Store, disk machine.Disk, node string) (*Restorer, error) {
	if err := makeMarkerDir(disk, restoringDir); err != nil {
		return nil, err
	}
	s.identity.Node = node
	s.manifest.Identity = s.identity
	return &Restorer{store: s, disk: disk}, writeIdentity(disk, s.identity)
}
