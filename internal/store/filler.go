package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// restoringDir marks a folder that a [Filler] has not finished.
const restoringDir = "restoring"

var errUnfinished = errors.New("a restore into it was not finished; run detq restore again")

// A Filler lays out a folder that holds something from the start. It does its own disk work, as it goes.
type Filler struct {
	s       *Store
	disk    machine.Disk
	pending int // Bytes since the last checkpoint.
}

// NewFiller takes a folder that is empty, or that another Filler has left unfinished.
func NewFiller(env *machine.Env, disk machine.Disk, limits machine.Limits, node string) (*Filler, error) {
	names, err := disk.List(".")
	if err != nil {
		return nil, err
	}
	ours := []string{identityFile, manifestFile, walDir, stateDir, partDir, reserveFile}
	if !slices.Contains(names, restoringDir) && slices.ContainsFunc(names, func(name string) bool { return Owns(name) || slices.Contains(ours, name) }) {
		return nil, errors.New("it already holds data; give --data an empty folder")
	}
	err = errors.Join(disk.Mkdir(restoringDir), disk.SyncDir("."))
	for i := 0; i < len(ours) && err == nil; i++ {
		err = disk.Remove(ours[i])
	}
	if err != nil {
		return nil, err
	}
	s, err := openFolder(env, disk, limits, node)
	return &Filler{s: s, disk: disk}, err
}

// ID returns the folder's id.
func (f *Filler) ID() wire.FolderID { return f.s.identity.Folder }

// Has reports whether a shard has been put.
func (f *Filler) Has(id wire.Shard) bool { return f.s.shards[id] != nil }

// Put adds a shard, whose messages begin at an offset.
func (f *Filler) Put(id wire.Shard, base Base, first wire.Offset) {
	f.s.shards[id] = &shard{owner: &Image{Base: base}, replica: base.Replica, log: newMessageLog(first, nil)}
	f.s.Touch(id)
}

// Append adds a shard's next messages.
func (f *Filler) Append(id wire.Shard, batches []wire.Batch) error {
	for _, b := range batches {
		f.s.Append(id, b)
		f.pending += len(b.Records)
	}
	if f.pending < 4*f.s.limits.WALBytes {
		return nil
	}
	return f.checkpoint()
}

func (f *Filler) checkpoint() error {
	f.pending = 0
	f.s.startCheckpoint()
	for out := &f.s.env.Out; len(out.Jobs) > 0; {
		job := out.Jobs[0]
		if out.Jobs = out.Jobs[1:]; job.Lane() != machine.CheckpointLane {
			continue // The node sees to the reserve.
		}
		if err := job.Run(f.disk); err != nil {
			return fmt.Errorf("%w; make room or repair the disk, and restore again", err)
		}
		f.s.Step(machine.JobDone{Job: job})
	}
	return nil
}

// Finish makes all durable, and the folder fit to run.
func (f *Filler) Finish() error {
	if err := f.checkpoint(); err != nil {
		return err
	}
	return errors.Join(f.disk.Remove(restoringDir), f.disk.SyncDir("."))
}
