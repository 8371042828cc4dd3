// Package examine runs an operator's tools on a copy of a node's data directory, as it is amid the work.
//
// The copy must verify as sound. Then it is damaged in a known place, or its calls are made to fail, and verifying,
// starting, salvaging and quarantining must each do what docs/disks.md says. So must a store that runs on the copy
// while its files are damaged or its disk fills. The node itself notices nothing, so this reaches damage
// that no cluster could be asked to survive.
//
// Each examination is followed by trials, which take a store on an empty disk through short stories with one right outcome.
// Start at [Workload.Perform].
package examine

import (
	"errors"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// A Workload carries out the steps that examine disks.
type Workload struct{ faults *fault.Injector }

// New returns a workload that passes over the disks which an injector has damaged.
func New(faults *fault.Injector) Workload { return Workload{faults} }

// Perform examines a copy of the disk of a running node, and then runs some trials.
func (w Workload) Perform(p *cluster.Proc, _ *workload.Client, s *plan.Step) {
	hosts := p.Select(s.Word(0))
	if len(hosts) == 0 || hosts[0].Process == nil {
		p.SkipStep(s, "%s is down; start it first, with: heal", s.Word(0))
		return
	}
	h := hosts[0]
	if w.faults.MayBeDamaged(h) || p.Excuses.CoverAll() {
		p.SkipStep(s, "the disk of %s may be damaged already; examine it before any step that damages a disk or makes one lie", s.Word(0))
		return
	}
	e := &examination{disk: h.Disk.Copy(), limits: p.Plan.Limits, node: h.Name, rng: p.Streams.RNG("examine %d", s.Int("pick", 0))}
	e.anyGaps = p.Journal.Reached(mark.Sifted) > 0
	if err := e.run(h.WasFull); err != nil {
		p.Fail(cluster.Stored, "in a copy of the data directory of %s, %v", h.Name, err)
		return
	}
	runTrials(p, e.rng)
}

// Finish has nothing to check.
func (Workload) Finish(*cluster.Proc, *workload.Client) {}

// An examination is of one copy, which it uses up.
type examination struct {
	disk    *simdisk.Disk
	limits  machine.Limits
	node    string
	rng     plan.RNG
	anyGaps bool // Messages have been sifted, so a segment may have none.

	sound store.Report // What Verify has found before any damage.
	reads []read       // What it has read for that.
	wals  []string     // The WAL files that are in use. Others have only messages.
}

type read struct {
	file string
	at   int64
	size int
}

// A recordingDisk notes the reads of an examination.
type recordingDisk struct {
	machine.Disk
	examination *examination
}

func (d recordingDisk) ReadAt(name string, at int64, size int) ([]byte, error) {
	d.examination.reads = append(d.examination.reads, read{name, at, size})
	return d.Disk.ReadAt(name, at, size)
}

func (e *examination) run(wasFull bool) error {
	var done, total int64
	var err error
	e.sound, err = store.Verify(recordingDisk{e.disk, e}, func(d, t int64) {
		done = d
		total = t
	})
	if wasFull && len(e.sound.Damaged) > 0 { // A full disk loses its trimmed segments before a checkpoint says so.
		return nil
	}
	if err := errors.Join(err, damageIn(e.sound)); err != nil {
		return cluster.Findingf("which nothing has damaged, verify finds: %v", err)
	}
	e.wals, _ = store.WALFiles(e.disk) // Verify has just read the same file.
	var size int64
	segments := e.filesRead("part/")
	for _, name := range e.filesRead("") {
		if bytes, _ := e.disk.Size(name); e.hasOnlyMessages(name) {
			size += bytes
		}
	}
	r := e.sound
	countFits := r.Segments == len(segments) || slices.ContainsFunc(segments, isShared) && r.Segments > len(segments)
	figuresFit := countFits && r.Bytes <= size && r.Messages <= uint64(r.Bytes)
	if r.Node != e.node || !figuresFit || done != r.Bytes || total != r.Bytes {
		return cluster.Findingf("verify reads %d segments of %d bytes, gets to %d of %d, and reports %+v",
			len(segments), size, done, total, r)
	}
	return plan.Pick(e.rng,
		e.damageFrame, e.damageFrame, e.damageAfterRoll, e.damageSegment, e.damageSegment, e.damageRaftState, e.damageRaftState,
		e.damageIdentity, e.writeAsLaterRelease, e.failOneCall, e.failOneCall, e.scrubSegment, e.scrubOtherFile, e.fillDisk)()
}

// verifyAgain brings what is known of the sound copy up to date, after a store has run on it.
func (e *examination) verifyAgain() (err error) {
	e.reads = nil
	e.wals, _ = store.WALFiles(e.disk) // Verify reports any damage.
	e.sound, err = store.Verify(recordingDisk{e.disk, e}, func(_, _ int64) {})
	if err := errors.Join(err, damageIn(e.sound)); err != nil {
		return cluster.Findingf("on which a node has run, verify finds: %v", err)
	}
	return nil
}

// hasOnlyMessages reports whether a file has segments, or is a WAL file that is kept for them.
func (e *examination) hasOnlyMessages(file string) bool {
	return strings.HasPrefix(file, "part/") || strings.HasPrefix(file, "wal/") && !slices.Contains(e.wals, file)
}

// isShared reports whether a file of messages may belong to several segments.
func isShared(file string) bool {
	return strings.HasPrefix(file, "part/shared/") || strings.HasPrefix(file, "wal/")
}

func damageIn(r store.Report) error { return errors.Join(append(r.Damaged, r.RaftStateLost)...) }

// filesRead returns the files with a prefix that Verify has read, and that a node therefore relies on.
func (e *examination) filesRead(prefix string) (names []string) {
	for _, r := range e.reads {
		if strings.HasPrefix(r.file, prefix) && !slices.Contains(names, r.file) {
			names = append(names, r.file)
		}
	}
	return names
}

func (e *examination) verify() (store.Report, error) {
	return store.Verify(e.disk, func(_, _ int64) {})
}

func (e *examination) open(disk machine.Disk) (*store.Store, error) {
	return store.Open(&machine.Env{Rand: e.rng.Rand}, disk, e.limits, e.node)
}

// fingerprint changes with any change to a file's name or content.
func (e *examination) fingerprint() (sum uint64) {
	for _, name := range e.disk.Files() {
		content, _ := e.disk.ReadAt(name, 0, 1<<30) // A file with a bad sector counts as empty.
		sum = cluster.Mix(cluster.Mix(sum, xxhash.Sum64String(name)), xxhash.Sum64(content))
	}
	return sum
}

// failing returns a view of the disk on which one of the next calls fails, or that and all later ones.
func (e *examination) failing(within int, err error, once bool) (disk machine.Disk, failed *bool) {
	left := e.rng.IntN(within)
	failed = new(bool)
	return simdisk.NewFailing(e.disk, func(simdisk.Call) error {
		left--
		if left == -1 || left < 0 && !once {
			*failed = true
			return err
		}
		return nil
	}), failed
}

// failOneCall requires that a lack of descriptors or memory never passes for damage, and does no harm.
func (e *examination) failOneCall() error {
	calls := 2*len(e.reads) + 20
	for range 3 {
		disk, _ := e.failing(calls, machine.ErrShortage, true)
		report, err := store.Verify(disk, func(_, _ int64) {})
		sameReport := damageIn(report) == nil && report.Messages == e.sound.Messages
		if err == nil && !sameReport || err != nil && !errors.Is(err, machine.ErrShortage) || errors.Is(err, store.ErrDamaged) {
			return cluster.Findingf("when a call lacks descriptors, verify reports %+v, %v", report, err)
		}
	}
	disk, _ := e.failing(calls+20, machine.ErrShortage, true)
	s, err := e.open(disk)
	if err == nil && len(s.DamagedSegments()) > 0 || err != nil && !errors.Is(err, machine.ErrShortage) || errors.Is(err, store.ErrDamaged) {
		return cluster.Findingf("when a call lacks descriptors, a start finds damage, or ends with: %v", err)
	}
	e.disk.PowerCut(e.rng.Rand)
	report, err := e.verify()
	if err := errors.Join(err, damageIn(report)); err != nil || report.Messages != e.sound.Messages {
		return cluster.Findingf("after a start that lacked descriptors, verify finds %d of %d messages: %v",
			report.Messages, e.sound.Messages, err)
	}
	return nil
}
