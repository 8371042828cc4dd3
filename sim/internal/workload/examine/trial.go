package examine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// stories has all that a trial can be about.
var stories = []struct {
	subject string
	play    func(*trial)
}{
	{"trimmed segments", (*trial).reclaimAfterDelay},
	{"a trim during a checkpoint", (*trial).trimDuringCheckpoint},
	{"a trim on a full disk", (*trial).trimOnFullDisk},
	{"a trim of damage", (*trial).trimDamage},
	{"a checkpoint without space", (*trial).checkpointWithoutSpace},
	{"a dropped shard", (*trial).dropShard},
	{"sync markers", (*trial).syncMarkers},
	{"a WAL that fills", (*trial).fillWAL},
	{"a checkpoint that is waited for", (*trial).hurryCheckpoint},
	{"a raise of the format", (*trial).raiseFormat},
	{"a checkpoint that is tried again", (*trial).retryCheckpoint},
	{"state files", (*trial).mergeStates},
	{"a stalled disk", (*trial).stallDisk},
	{"a lost WAL file", (*trial).loseWAL},
	{"a lack of descriptors", (*trial).lackDescriptors},
	{"errors that stop a node", (*trial).meetFatalErrors},
	{"a failed measurement", (*trial).failToMeasure},
	{"a deleted directory", (*trial).loseDirectory},
	{"an unwritable segment", (*trial).refuseSegmentWrites},
	{"a quarantine", (*trial).quarantineAndDiscard},
	{"reads", (*trial).readAtRandom},
	{"an overtaken read", (*trial).overtakeRead},
	{"a verification", (*trial).verifyShard},
	{"messages outside segments", (*trial).secureMessages},
	{"a hard start", (*trial).startDespiteTrouble},
	{"a refused start", (*trial).refuseToStart},
}

// trialsPerExamination is enough for a few hundred seeds to play each story in all its variants.
const trialsPerExamination = 2

// A trial takes a store on an empty disk through one story. The trial decides when each job runs, and jobs
// take no time. So it knows to the tick when the store must act, and to the job how much work that may be.
type trial struct {
	proc    *cluster.Proc
	subject string
	rng     plan.RNG
	limits  machine.Limits
	disk    *simdisk.Disk
	env     *machine.Env
	store   *store.Store
	batches []wire.Batch // All that trialShard has been given.

	jobs            []machine.Job          // Those that are submitted and have not run, oldest first.
	held            [machine.IOQueues]bool // The jobs of these queues do not run.
	failCall        func(simdisk.Call) error
	measuringError  error // What asking for the free space fails with, or nil.
	earlyCheckpoint bool  // The store is to begin a checkpoint for which it has no need.
	mayStop         bool  // An error that stops the node is no finding.

	ran        [machine.IOQueues]int // How many jobs of each queue have run.
	failedJobs int
	begun      int // How many checkpoints have begun.
}

// trialShard is the shard that has a trial's messages.
var trialShard = wire.ShardOf(1, 0)

const (
	trialNode = "n1"
	// scrubTime is how long a scrub of a trial takes: a tick for the segments, after one for the other files.
	scrubTime = 2 * machine.TickInterval
)

func runTrials(p *cluster.Proc, rng plan.RNG) {
	for range trialsPerExamination {
		story := plan.Pick(rng, stories...)
		story.play(newTrial(p, story.subject, rng))
	}
}

// newTrial returns a trial whose store runs, and has trialShard.
func newTrial(p *cluster.Proc, subject string, rng plan.RNG) *trial {
	limits := machine.DefaultLimits()
	limits.SectorBytes = 64
	limits.WALBytes = 4 << 10
	limits.SegmentBytes = 1 << 10
	limits.IndexBytes = 200
	limits.ChunkBytes = 256
	t := &trial{proc: p, subject: subject, rng: rng, limits: limits, disk: simdisk.New(limits.SectorBytes)}
	t.start()
	t.addShard(trialShard, 1)
	return t
}

// require ends the run unless something is so.
func (t *trial) require(holds bool, format string, args ...any) {
	if !holds {
		t.proc.Abort(cluster.Stored, "in the trial of %s, %s; the store has logged %+v",
			t.subject, fmt.Sprintf(format, args...), t.env.Out.LogLines)
	}
}

// expectCount ends the run unless a number is as it should be.
func (t *trial) expectCount(what string, got, want int) {
	t.require(got == want, "the number of %s is %d, and not %d", what, got, want)
}

// expectLogged requires that the store has logged an event so many times since its start.
func (t *trial) expectLogged(event string, want int) {
	t.expectCount("lines with the event "+event, countLines(t.env, event, ""), want)
}

// open opens the data directory as a new process would.
func (t *trial) open() (err error) {
	t.env = &machine.Env{Rand: t.rng.Rand}
	t.env.Now = t.env.Now.Add(time.Second)
	t.env.Dice = t.happens
	t.env.Watcher = t.reached
	t.jobs = nil
	t.held = [machine.IOQueues]bool{}
	t.begun = 0
	t.store, err = store.Open(t.env, t.faultyDisk(), t.limits, trialNode)
	return err
}

func (t *trial) happens(what mark.Chance) bool {
	return what == mark.EarlyCheckpoint && t.earlyCheckpoint
}

func (t *trial) reached(m mark.Mark) {
	if m == mark.CheckpointBegun {
		t.begun++
		t.earlyCheckpoint = false
	}
}

// start opens the data directory, and lets the store finish its first scrub.
func (t *trial) start() {
	err := t.open()
	t.require(err == nil, "a start ends with: %v", err)
	t.runFor(scrubTime)
}

// cutPowerAndRestart requires that a power cut leaves the data directory sound, and with every message.
func (t *trial) cutPowerAndRestart() {
	t.disk.PowerCut(t.rng.Rand)
	report, err := store.Verify(t.disk, func(_, _ int64) {})
	err = errors.Join(err, damageIn(report))
	t.require(err == nil, "verify finds after a power cut: %v", err)
	t.start()
	t.expectMessages()
}

// settle runs jobs until only those of the held queues are left, or the node stops.
func (t *trial) settle() {
	const mostJobs = 1000
	for range mostJobs {
		t.store.Flush()
		if fatal := t.env.Out.Fatal; fatal != nil {
			t.require(t.mayStop, "the node stops: %v", fatal)
			return
		}
		t.jobs = append(t.jobs, t.env.Out.Jobs...)
		t.env.Out.Jobs = nil
		i := slices.IndexFunc(t.jobs, func(job machine.Job) bool { return !t.held[job.Queue()] })
		if i < 0 {
			return
		}
		job := t.jobs[i]
		t.jobs = slices.Delete(t.jobs, i, i+1)
		t.run(job)
	}
	t.require(false, "the store works on its disk without end")
}

// faultyDisk returns the disk as the store sees it.
func (t *trial) faultyDisk() machine.Disk {
	var disk machine.Disk = t.disk
	if t.failCall != nil {
		disk = simdisk.NewFailing(disk, t.failCall)
	}
	if t.measuringError != nil {
		disk = unmeasurableDisk{disk, t.measuringError}
	}
	return disk
}

func (t *trial) run(job machine.Job) {
	err := job.Run(t.faultyDisk())
	t.ran[job.Queue()]++
	if err != nil {
		t.failedJobs++
	}
	t.store.Step(machine.JobDone{Job: job, Err: err})
}

// An unmeasurableDisk cannot tell its free space.
type unmeasurableDisk struct {
	machine.Disk
	err error
}

func (d unmeasurableDisk) Free() (int64, error) { return 0, fmt.Errorf("measure: %w", d.err) }

// hold keeps the jobs of a queue from running, until it is released.
func (t *trial) hold(queue machine.IOQueue) (release func()) {
	t.held[queue] = true
	return func() {
		t.held[queue] = false
		t.settle()
	}
}

// runFor lets time pass, tick by tick.
func (t *trial) runFor(d time.Duration) {
	for range d / machine.TickInterval {
		t.skip(machine.TickInterval)
		t.store.Tick()
		t.settle()
	}
}

// skip lets time pass without a tick, as for a process that is frozen.
func (t *trial) skip(d time.Duration) { t.env.Now = t.env.Now.Add(d) }

// expectAfter requires that something comes to be so after some time, and not a tick sooner.
func (t *trial) expectAfter(d time.Duration, what string, holds func() bool) {
	t.runFor(d - machine.TickInterval)
	t.require(!holds(), "%s sooner than after %s", what, d)
	t.runFor(machine.TickInterval)
	t.require(holds(), "after %s it is still not so that %s", d, what)
}

// addShard makes a shard with a state of some size, and returns the image that checkpoints take of it.
func (t *trial) addShard(shard wire.Shard, stateBytes int) *store.Image {
	image := &store.Image{Base: store.Base{Index: 1, Term: 1, State: [][]byte{make([]byte, stateBytes)}}}
	t.store.Adopt(shard, image)
	t.store.SaveBase(shard, image.Base)
	t.settle()
	return image
}

// saveFrame saves a record that takes one sector of the WAL, and returns what reports whether it is durable.
func (t *trial) saveFrame() (isDurable func() bool) {
	lsn := t.store.Save(trialShard, store.HardState{Term: 1}, nil)
	t.settle()
	return func() bool { return t.store.Durable() >= lsn }
}

// checkpoint has the store begin a routine checkpoint.
func (t *trial) checkpoint() {
	t.earlyCheckpoint = true
	t.store.SetDirty(trialShard)
	t.settle()
}
