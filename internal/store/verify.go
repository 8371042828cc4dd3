package store

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// ErrEmpty reports that no node has used a data directory.
var ErrEmpty = errors.New("it holds no node's data")

// Owns reports whether a name at the top of a directory suggests that the directory is a node's.
func Owns(name string) bool { return name == identityFile || name == walDir || name == quarantineDir }

// A Report is what [Verify] has found.
type Report struct {
	Node     string
	Segments int
	Messages uint64 // Counts the messages in the segments. The newest ones are only in the WAL.
	Bytes    int64  // The size of the segments.
	// RaftStateLost is the damage because of which no node can run on the data directory, or nil.
	RaftStateLost error
	Damaged       []error // One error for each damaged segment or other file that a running node can repair.
}

// Verify reads every byte that a node would rely on, and changes nothing. After each segment it calls
// progress with how many bytes of segments it has read, and how many there are.
// An error means that it cannot tell whether the data directory is damaged.
func Verify(disk machine.Disk, progress func(done, total int64)) (Report, error) {
	if err := checkRestoreFinished(disk); err != nil {
		return Report{}, err
	}
	quarantineErr := checkQuarantineRequested(disk)
	if inconclusive(quarantineErr) {
		return Report{}, quarantineErr
	}
	r, err := newReplay(disk)
	if errors.Is(err, fs.ErrNotExist) {
		err = checkUnused(disk, Identity{})
		if err == nil {
			err = ErrEmpty
		}
	} else if err == nil {
		err = r.checkComplete()
	}
	if inconclusive(err) && quarantineErr == nil {
		return Report{}, err
	}
	report := Report{Node: r.identity.Node, RaftStateLost: errors.Join(quarantineErr, err)}
	if r.identityDamage != nil {
		report.Damaged = append(report.Damaged, r.identityDamage)
	}
	if report.RaftStateLost == nil {
		if err := report.verifyUnread(r); err != nil {
			return Report{}, err
		}
	}
	if err := report.verifySegments(r, progress); err != nil {
		return Report{}, err
	}
	return report, nil
}

// verifyUnread adds the WAL files and part files with damage that the replay has not met. It fails only if it cannot tell.
func (report *Report) verifyUnread(r *Replay) error {
	var errs []error
	for _, name := range r.manifest.WALs.files() {
		errs = append(errs, inspectWAL(r.disk, r.identity, name))
	}
	for _, f := range r.manifest.Parts {
		errs = append(errs, f.check(r.disk))
	}
	for _, err := range errs {
		if inconclusive(err) {
			return err
		}
		if err != nil {
			report.Damaged = append(report.Damaged, err)
		}
	}
	return nil
}

// verifySegments reads every segment that has wanted messages.
func (report *Report) verifySegments(r *Replay, progress func(done, total int64)) error {
	const chunkBytes = 1 << 20
	var jobs []readJob
	var total int64
	for _, id := range slices.Sorted(maps.Keys(r.shards)) {
		log := &r.shards[id].log
		log.prune()
		for _, seg := range log.segments {
			query := Query{From: max(seg.First, log.first), Count: math.MaxInt32, Bytes: chunkBytes}
			jobs = append(jobs, readJob{shard: id, segment: seg, query: query})
			total += seg.weight()
		}
	}
	report.Segments = len(jobs)
	for _, job := range jobs {
		if err := report.read(r.disk, job); err != nil {
			return err
		}
		progress(report.Bytes, total)
	}
	return nil
}

// read reads one segment up to its end or its first damage. It fails only if it cannot tell whether there is any.
func (report *Report) read(disk machine.Disk, job readJob) error {
	report.Bytes += job.segment.weight()
	for job.query.From < job.segment.Next {
		err := job.Run(disk)
		if inconclusive(err) {
			return err
		}
		if err != nil {
			report.Damaged = append(report.Damaged, err)
			return nil
		}
		next := job.batches[len(job.batches)-1].Next()
		report.Messages += wire.CountMessages(job.batches)
		job.query.From = next
		job.batches = nil
	}
	return nil
}
