package store

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
)

// measureInterval is how soon the store notices that another program has filled or freed the disk.
const measureInterval = 500 * time.Millisecond

// space is what the store knows of the disk's free space.
//
// The WAL's files never shrink, so acks and votes need no new space. Checkpoints do, yet only a checkpoint
// gives space back. A node must therefore never be left without room for one. So publishes are refused while
// there is still a margin for checkpoints. In case another program takes that margin, a file keeps a reserve.
type space struct {
	pressure  peer.DiskPressure
	free      int64
	reserved  bool // The reserve's file exists.
	measuring bool // A [spaceJob] is under way.
	measureAt monotonic.Instant
	waiting   []machine.Job // The jobs that have found the disk full: at most one for each I/O queue that writes.
	refusal   error         // Why the last of those jobs failed.
}

// DiskPressure returns how short of space the disk was when it was last measured.
func (s *Store) DiskPressure() peer.DiskPressure { return s.space.pressure }

// Free returns how many bytes were free when the disk was last measured.
func (s *Store) Free() int64 { return s.space.free }

// reserveBytes returns the space that checkpoints may need: for the messages of both WAL files, and for writing the states anew.
func (s *Store) reserveBytes() int64 {
	var stateBytes, partBytes int64
	for _, f := range s.manifest.Parts {
		partBytes += f.Live
	}
	for _, f := range s.manifest.Files {
		stateBytes += f.Size
	}
	walBytes := s.identity.WALBytes
	mergeBytes := (2*stateBytes + partBytes + walBytes/2) / walBytes * walBytes // It is rounded, so that the reserve's file seldom has to grow.
	return 2*walBytes + mergeBytes
}

func (s *Store) tickSpace() {
	if s.env.Now >= s.space.measureAt {
		s.measure()
	}
}

// measure submits a job that measures the free space. If a write waits for space, the job first frees what it can.
func (s *Store) measure() {
	if s.space.measuring {
		return
	}
	s.space.measuring = true
	s.space.measureAt = s.env.Now.Add(measureInterval)
	reserve := s.reserveBytes()
	job := &spaceJob{reserve: reserve, margin: reserve + s.identity.WALBytes} // The margin also lets a WAL file grow.
	if len(s.space.waiting) > 0 {
		job.release = true
		job.trimmed = s.trimmedFiles()
		if len(job.trimmed) > 0 { // The manifest must not go on naming them.
			s.checkpointWanted = true
		}
	}
	s.env.Submit(job)
}

// trimmedFiles returns the trimmed segments that a checkpoint would remove, if it had the space to finish.
// Removing them before it has is safe: after a crash, recovery takes them for damaged only until it has applied the trim again.
func (s *Store) trimmedFiles() (names []string) {
	for _, job := range s.space.waiting {
		if checkpoint, ok := job.(*checkpointJob); ok {
			names = append(names, checkpoint.trimmed...)
		}
	}
	for _, id := range s.Shards() {
		log := &s.shards[id].log
		// A checkpoint may be appending to the last segment, and to one before a shared segment. So those are left out.
		for i := 0; i < len(log.segments)-1 && log.segments[i].Next <= log.first; i++ {
			if seg := &log.segments[i]; seg.sealed() || !log.segments[i+1].isShared() {
				names = append(names, seg.ownFiles(id)...)
			}
		}
	}
	return append(names, s.trimmedKeptFiles()...)
}

// waitForSpace keeps a job that has found the disk full, until the space has been measured
// again. Retrying it is safe, because a write that was refused has changed nothing that counts.
func (s *Store) waitForSpace(job machine.Job, refusal error) {
	s.space.waiting = append(s.space.waiting, job)
	s.space.refusal = refusal
	if s.space.reserved {
		s.measure()
	}
}

// finishMeasuring retries the jobs that wait for space, and takes over the new measurement.
func (s *Store) finishMeasuring(job *spaceJob, err error) {
	for _, waiting := range s.space.waiting {
		s.env.Submit(waiting)
	}
	s.space.measuring = false
	s.space.waiting = nil
	if errors.Is(err, machine.ErrLockLost) {
		s.fail("measure", err)
	}
	if err != nil {
		return // The last measurement stays. A write that finds no room is handled without one.
	}
	pressure := job.pressure()
	wasFull := s.space.pressure >= peer.PressureFull
	isFull := pressure >= peer.PressureFull
	switch {
	case isFull && !wasFull:
		if s.reclaimAt != 0 { // Trimmed segments wait for a checkpoint.
			s.checkpointWanted = true
		}
		s.logDiskFull(job)
	case wasFull && !isFull:
		s.env.Logf(slog.LevelInfo, "disk_roomy", "the disk has room again")
	}
	s.space.pressure = pressure
	s.space.free = job.free
	s.space.reserved = job.reserved
	if pressure != peer.PressureOK {
		s.planEmptying()
	}
}

func (s *Store) logDiskFull(job *spaceJob) {
	why := fmt.Sprintf("the disk is full: %d bytes are free, and this node needs %d, besides a reserve of %d",
		job.free, job.margin, job.reserve)
	if job.release && job.free >= job.margin { // What has run out is not bytes, but inodes or a quota.
		why = fmt.Sprintf("%v, although %d bytes are free", s.space.refusal, job.free)
	}
	s.env.Logf(slog.LevelError, "disk_full", "%s. Its partitions refuse publishes until consumers have drained them, or you free space", why)
}

// A spaceJob measures the free space, and allocates or releases the reserve.
type spaceJob struct {
	reserve int64    // The size that the reserve's file should have.
	margin  int64    // How many bytes should be free besides.
	release bool     // The reserve is to be removed, because a write waits for space.
	trimmed []string // Segments to remove with the reserve.

	// Run fills in the rest.
	free     int64
	reserved bool
}

func (*spaceJob) Queue() machine.IOQueue { return machine.BackgroundQueue }

func (j *spaceJob) Run(disk machine.Disk) (err error) {
	if j.release {
		for _, name := range append(j.trimmed, reserveFile) {
			if err := disk.Remove(name); err != nil {
				return err
			}
		}
	}
	size, _ := disk.Size(reserveFile) // A reserve that cannot be seen is allocated afresh.
	j.reserved = size > 0
	j.free, err = disk.Free()
	if err != nil || j.release {
		return err
	}
	missing := j.reserve - size
	if missing <= 0 || j.free < missing+j.margin { // The reserve must not take the margin.
		return nil
	}
	j.reserved = true
	j.free -= missing
	return disk.Allocate(reserveFile, j.reserve)
}

// pressure returns the disk pressure that the job has measured.
func (j *spaceJob) pressure() peer.DiskPressure {
	hasMargin := j.free >= j.margin
	switch {
	case !hasMargin && !j.reserved:
		return peer.PressureExhausted
	case !hasMargin || !j.reserved:
		return peer.PressureFull
	case j.free < j.margin+2*j.reserve:
		return peer.PressureLow
	default:
		return peer.PressureOK
	}
}
