package store

import (
	"errors"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
)

// walRepair is the state of replacing WAL files that are damaged or gone under a running node.
//
// The frames in such a file are lost, and replay stops at a gap, so recovery could not reach any later frame either.
// But all that they had is also in memory. So the file is made afresh, and a checkpoint moves the
// start of replay past the gap. Until both have finished, no further LSN counts as durable.
type walRepair struct {
	files   []string // The files that are still to be replaced. That happens between two frames.
	running bool     // A file is being replaced.
	gapEnd  LSN      // Frames before this one may be lost.
	losses  int      // Counts the losses, so that the result of an inspection from before one can be ignored.
}

// A lostWALError reports that a WAL file is of no further use, although the disk may be.
type lostWALError struct {
	name string
	error
}

// walSyncError wraps the error of a sync as a [lostWALError] if another program has deleted, replaced or truncated the file.
func walSyncError(name string, err error) error {
	if isInterference(err) {
		return &lostWALError{name, err}
	}
	return err
}

// walWriteError is [walSyncError] for a write, and also wraps the error of a bad sector.
// If it is the whole disk that is failing, then the repair fails too, and that stops the node.
func walWriteError(name string, err error) error {
	if isInterference(err) || errors.Is(err, machine.ErrIO) {
		return &lostWALError{name, err}
	}
	return err
}

// finishLostWrite handles a job that has found its WAL file lost. A frame
// is not written again, since the checkpoint that follows has all that was in it.
func (s *Store) finishLostWrite(job machine.Job, lost *lostWALError) {
	if _, isForMarkers := job.(*syncMarkersJob); isForMarkers && !slices.Contains(s.manifest.WALs.files(), lost.name) {
		s.env.Submit(&syncMarkersJob{s.manifest.WALs}) // The file has been kept since the job was submitted, and may be gone for good reason.
		return
	}
	s.writing = false
	s.walRepair.running = false
	if frame, ok := job.(*frameJob); ok {
		s.written = frame.at.LSN
	}
	s.noteLostWAL(lost.name)
	s.rewriteFromMemory(lost)
}

// noteLostWAL schedules a WAL file's replacement, and gives up on all frames so far.
func (s *Store) noteLostWAL(name string) {
	isInUse := slices.Contains(s.manifest.WALs.files(), name) // One that has been kept since is repaired as segments are.
	if isInUse && !slices.Contains(s.walRepair.files, name) {
		s.walRepair.files = append(s.walRepair.files, name)
	}
	s.walRepair.gapEnd = s.head.LSN
	s.walRepair.losses++
}

// walIsIntact reports whether recovery would find every frame that has been written since the last checkpoint.
func (s *Store) walIsIntact() bool {
	return len(s.walRepair.files) == 0 && !s.walRepair.running && s.manifest.Start.LSN >= s.walRepair.gapEnd
}

func (s *Store) startWALRepair() {
	s.env.Reach(mark.WALRenewed)
	s.env.Submit(&replaceWALJob{s.identity, s.manifest.WALs, s.walRepair.files[0], s.written})
	s.walRepair.files = s.walRepair.files[1:]
	s.walRepair.running = true
	s.writing = true
}

func (s *Store) finishWALRepair() {
	s.walRepair.running = false
	s.writing = false
}

// A replaceWALJob makes a WAL file afresh. The new file's sync marker says how far the log has been
// written. So if the node crashes before the next checkpoint, recovery still sees that frames are lost.
type replaceWALJob struct {
	identity Identity
	wals     walPair
	name     string
	written  LSN
}

func (*replaceWALJob) Queue() machine.IOQueue { return machine.LogQueue }

func (j *replaceWALJob) Run(disk machine.Disk) error {
	if err := makeDirs(disk, walDir); err != nil {
		return err
	}
	// The file is built under another name. After a failed sync it would look intact, although it had never reached the disk.
	fresh := j.name + ".new"
	if err := disk.Remove(fresh); err != nil {
		return err
	}
	if err := createWAL(disk, j.identity, fresh, j.written); err != nil {
		return err
	}
	if err := repairSyncMarkers(disk, j.identity, fresh); err != nil {
		return err
	}
	if err := disk.Rename(fresh, j.name); err != nil {
		return err
	}
	if err := disk.Sync(j.name); err != nil {
		return err
	}
	if err := disk.SyncDir(walDir); err != nil {
		return err
	}
	return syncWALFiles(disk, j.wals) // This shows whether the other file is lost too.
}
