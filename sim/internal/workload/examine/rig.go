package examine

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// A rig runs a store on the copy, with no node around it. Its jobs take no time and meet no
// other fault, so that what it must do, and by when, can be said exactly.
type rig struct {
	*examination
	env   *machine.Env
	store *store.Store

	holdsCheckpoints bool // Checkpoints never finish.
	held             int  // Counts those that have begun meanwhile.
}

// start opens the copy, and finishes the work that the store then has.
func (e *examination) start() (*rig, error) {
	r := &rig{examination: e, env: &machine.Env{Rand: e.rng.Rand}}
	r.env.Now = r.env.Now.Add(time.Second)
	e.limits.ScrubRest = time.Hour
	e.limits.BulkFrameBytes = math.MaxInt32                                  // Nobody applies entries here, so no checkpoint should wait for that.
	e.limits.ScrubRate = 2 * max(int(e.sound.Bytes), 8*e.limits.SectorBytes) // A pass then takes enough ticks for its pace to show.
	var err error
	r.store, err = store.Open(r.env, e.disk, e.limits, e.node)
	if err != nil {
		return nil, cluster.Findingf("which nothing has damaged, a node cannot start: %v", err)
	}
	return r, r.settle()
}

// settle runs jobs until the store submits no more.
func (r *rig) settle() error {
	const mostRounds = 100_000
	for range mostRounds {
		r.store.Flush()
		jobs := r.env.Out.Jobs
		r.env.Out.Jobs = nil
		if r.env.Out.Fatal != nil {
			return cluster.Findingf("a node stops: %v", r.env.Out.Fatal)
		}
		if len(jobs) == 0 && !r.store.TakingImages() {
			return nil
		}
		for _, job := range jobs {
			if r.holdsCheckpoints && job.Queue() == machine.CheckpointQueue {
				r.held++
				continue
			}
			r.store.Step(machine.JobDone{Job: job, Err: job.Run(r.disk)})
		}
	}
	return errors.New("a node works on its disk without end")
}

// runUntil lets time pass until something holds, or else for as long as it may take.
func (r *rig) runUntil(limit time.Duration, holds func() bool) error {
	for end := r.env.Now.Add(limit); r.env.Now < end && !holds(); {
		r.env.Now = r.env.Now.Add(machine.TickInterval)
		r.store.Tick()
		if err := r.settle(); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) runFor(d time.Duration) error { return r.runUntil(d, func() bool { return false }) }

// logged counts the lines of an event that have some words.
func (r *rig) logged(event, words string) int { return countLines(r.env, event, words) }

func countLines(env *machine.Env, event, words string) (count int) {
	for _, line := range env.Out.LogLines {
		if line.Event == event && strings.Contains(line.Text, words) {
			count++
		}
	}
	return count
}

// scratchShard is one that no topic of a run has.
var scratchShard = wire.ShardOf(1<<20, 0)

// saveScratch has the store write a frame of about a size.
func (r *rig) saveScratch(size int) error {
	image := &store.Image{Base: store.Base{Index: 1, Term: 1, State: [][]byte{make([]byte, size)}}}
	r.store.Adopt(scratchShard, image)
	r.store.SaveBase(scratchShard, image.Base)
	return r.settle()
}

// damageAfterRoll is damageFrame for a node that has stopped when its WAL had moved on to the other file, and the checkpoint
// for that had not finished. A start then needs frames of both files, which it does for only a moment of a node's life.
func (e *examination) damageAfterRoll() error {
	r, err := e.start()
	if err != nil {
		return err
	}
	r.holdsCheckpoints = true
	for frames := 0; err == nil && r.held == 0; frames++ {
		if frames > 8 {
			return errors.New("the WAL has filled, and no checkpoint begins")
		}
		err = r.saveScratch(e.limits.WALBytes / 4)
	}
	for n := 2 + e.rng.IntN(3); err == nil && n > 0; n-- {
		err = r.saveScratch(1)
	}
	if err != nil {
		return err
	}
	if err := e.verifyAgain(); err != nil {
		return err
	}
	return e.damageFrame()
}
