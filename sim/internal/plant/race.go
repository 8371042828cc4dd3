package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detq/detq/sim/internal/overlay"
)

// startsApart is the distance between the first seeds of two searches of a race, so that they share no seed.
const startsApart = maxSeeds

// An order is a search for a worker to make, or with Config one run.
type order struct {
	Guided bool
	First  int
	Runs   int
	Config json.RawMessage `json:",omitempty"`
}

// A finding is where a worker's search has ended, and what it has cost.
type finding struct {
	Runs      int
	Config    json.RawMessage // That of the last run.
	Violation *failure        // Nil if the search has found none.

	cpu time.Duration
}

// A lap is what one kind of search has needed to find a bug, from each start.
type lap struct {
	Runs       []int     `json:"runs"`
	CPUSeconds []float64 `json:"cpu_seconds"`
}

// A raceResult compares guided search with random seeds on one bug.
type raceResult struct {
	Name   string `json:"name"`
	Random lap    `json:"random"`
	Guided lap    `json:"guided"`
}

// raceAll measures for each bug how much CPU time random seeds take to find it, and how much guided search does.
func raceAll(ctx context.Context, w *overlay.Builder, bugs []*bug, clean string, o options, out io.Writer) error {
	for _, b := range bugs {
		planted, err := buildWorker(ctx, w, b)
		if err != nil {
			return err
		}
		result, err := race(ctx, planted, clean, o)
		if err != nil {
			return fmt.Errorf("%s: %w", b.Name, err)
		}
		result.Name = b.Name
		if o.json {
			err = json.NewEncoder(out).Encode(result)
		} else {
			_, err = fmt.Fprintln(out, result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func race(ctx context.Context, planted, clean string, o options) (result raceResult, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(o.jobs)
	laps := []*lap{&result.Random, &result.Guided}
	for _, l := range laps {
		*l = lap{make([]int, o.starts), make([]float64, o.starts)}
	}
	for start := range o.starts {
		for _, l := range laps { // The two take turns, so that a change in the machine's speed hits both.
			group.Go(func() error {
				f, err := find(ctx, planted, clean, order{Guided: l == &result.Guided, First: 1 + start*startsApart, Runs: o.seeds})
				l.Runs[start] = f.Runs
				l.CPUSeconds[start] = seconds(f.cpu)
				return err
			})
		}
	}
	err = group.Wait()
	return result, err
}

// find makes a search with the bug, and makes sure that the run which ends it passes without the bug.
func find(ctx context.Context, planted, clean string, search order) (finding, error) {
	with, err := carryOut(ctx, planted, search)
	if err != nil {
		return with, err
	}
	if with.Violation == nil {
		return with, fmt.Errorf("it has survived %d runs from seed %d; give more --seeds", with.Runs, search.First)
	}
	without, err := carryOut(ctx, clean, order{Config: with.Config})
	if v := without.Violation; err == nil && v != nil {
		err = fmt.Errorf("the run %s fails the %s checker without the bug too; fix that first: %s", with.Config, v.Checker, v.Description)
	}
	return with, err
}

func carryOut(ctx context.Context, program string, o order) (f finding, err error) {
	text, err := json.Marshal(o)
	if err != nil {
		return f, err
	}
	cmd := exec.CommandContext(ctx, program, string(text))
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	cmd.Stderr = os.Stderr
	reply, err := cmd.Output()
	if err != nil {
		return f, fmt.Errorf("the worker for %s has failed: %w", text, err)
	}
	f.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	err = json.Unmarshal(reply, &f)
	return f, err
}

// String gives the medians.
func (r raceResult) String() string {
	random, guided := median(r.Random.CPUSeconds), median(r.Guided.CPUSeconds)
	return fmt.Sprintf("%s: random %.1f s (%.0f runs), guided %.1f s (%.0f runs): %.1f times as soon",
		r.Name, random, median(r.Random.Runs), guided, median(r.Guided.Runs), random/guided)
}

func median[N int | float64](values []N) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return float64(sorted[len(sorted)/2]+sorted[(len(sorted)-1)/2]) / 2
}
