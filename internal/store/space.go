package store

import (
	"log/slog"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// measureInterval is how soon the store notices that others have filled or freed the disk.
const measureInterval = 500 * time.Millisecond

// The WAL's files never shrink, so acks and votes need no new space. Checkpoints do, and only
// they give space back. So publishes are refused while there is still a margin for them,
// and in case others take that, a file holds a reserve.
type space struct {
	room      wire.Room
	reserved  bool
	measuring bool
	measureAt machine.Instant
	starved   []machine.Job // Found the disk full. At most one for each lane that writes.
}

// Room returns how the disk stands.
func (s *Store) Room() wire.Room { return s.space.room }

// margin returns the space for the messages of both WAL files, for one of those to grow, and for a merge of the states.
func (s *Store) margin() int64 {
	margin := 3 * s.identity.WALBytes
	for _, f := range s.manifest.Files {
		margin += 2 * f.Size
	}
	return margin
}

func (s *Store) tickSpace() {
	if s.env.Now >= s.space.measureAt {
		s.measure()
	}
}

func (s *Store) measure() {
	if sp := &s.space; !sp.measuring {
		sp.measuring, sp.measureAt = true, s.env.Now.Add(measureInterval)
		s.env.Submit(&spaceJob{reserve: 2 * s.identity.WALBytes, margin: s.margin(), release: len(sp.starved) > 0})
	}
}

// starve keeps a job until the space has been measured again. A write that was refused has changed nothing that counts.
func (s *Store) starve(job machine.Job) {
	if s.space.starved = append(s.space.starved, job); s.space.reserved {
		s.measure()
	}
}

func (s *Store) finishMeasuring(job *spaceJob, err error) {
	sp := &s.space
	for _, starved := range sp.starved {
		s.env.Submit(starved)
	}
	if sp.measuring, sp.starved = false, nil; err != nil {
		return // What was known still holds, and a write that finds no room is handled all the same.
	}
	room := wire.Roomy
	switch tight := job.free < job.margin; {
	case tight && !job.reserved:
		room = wire.Exhausted
	case tight || !job.reserved:
		room = wire.Short
	}
	if room != wire.Roomy && sp.room == wire.Roomy {
		s.wanted = s.wanted || s.reclaimAt != 0
		s.env.Notef(slog.LevelError, "the disk is full: %d bytes are free, and this node needs %d, besides a reserve of %d. "+
			"Its partitions refuse publishes until consumers have drained them, or you free space", job.free, job.margin, job.reserve)
	} else if room == wire.Roomy && sp.room != wire.Roomy {
		s.env.Notef(slog.LevelInfo, "the disk has room again")
	}
	sp.room, sp.reserved = room, job.reserved
}

// A spaceJob measures the free space, and takes or gives up the reserve.
type spaceJob struct {
	reserve, margin int64
	release         bool

	free     int64
	reserved bool
}

func (*spaceJob) Lane() machine.Lane { return machine.ChoreLane }

func (j *spaceJob) Run(disk machine.Disk) (err error) {
	size, _ := disk.Size(reserveFile) // One that cannot be seen is made anew.
	if j.reserved = size == j.reserve && !j.release; !j.reserved {
		if err := disk.Remove(reserveFile); err != nil {
			return err
		}
	}
	if j.free, err = disk.Free(); err != nil || j.reserved || j.release || j.free < j.reserve+j.margin {
		return err
	}
	j.reserved, j.free = true, j.free-j.reserve
	return disk.Allocate(reserveFile, j.reserve)
}
