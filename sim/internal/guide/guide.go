// Package guide chooses the runs of a guided search.
//
// It keeps each run that is the first to reach some combination of a mark and a state, and comes back
// to the rarest of those to run on from there in another way. Its new runs have the rare features far more often than seeds do.
// The choice of a run depends only on the runs before it. Start at [Guide.Next].
package guide

import (
	"slices"

	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/runner"
)

const (
	// variationEvery says that one run in so many varies a kept one. The others are new.
	variationEvery = 4
	// featureShares says that each feature is asked for in one of so many new runs in a row.
	featureShares = 2
	// faultsDropped is the percentage of the remaining faults that a variation leaves out.
	faultsDropped = 25
)

// A Run is a seed, with what the guide has changed about it.
type Run struct {
	Seed     plan.Seed
	Features []plan.Feature
	Branches []plan.Branch
	// Repeats is what a variation must reach just as the run that it varies did. It is zero for a new run.
	Repeats runner.Sighting
}

// A Guide chooses runs. Its zero value is ready for use.
type Guide struct {
	chosen int
	shares [][]plan.Feature // The features of the next new runs.

	kept    []*kept // In the order in which they were first reached.
	indexed map[runner.Combination]*kept
}

// A kept run is the first that has reached a combination.
type kept struct {
	run      Run
	sighting runner.Sighting
	visits   int // How many runs have reached the combination, or were chosen to.
}

// Next chooses a run. If that is a new one, it has the given seed.
func (g *Guide) Next(seed plan.Seed) Run {
	g.chosen++
	if g.chosen%variationEvery == 0 && len(g.kept) > 0 {
		return g.vary(g.rarest())
	}
	if len(g.shares) == 0 {
		g.shares = shareOut(seed.RNG("features"))
	}
	run := Run{Seed: seed, Features: g.shares[0]}
	g.shares = g.shares[1:]
	return run
}

// shareOut divides the features among a few runs at random.
func shareOut(rng plan.RNG) [][]plan.Feature {
	shares := make([][]plan.Feature, featureShares)
	features := plan.Features()
	rng.Shuffle(len(features), func(i, j int) { features[i], features[j] = features[j], features[i] })
	for i, f := range features {
		shares[i%featureShares] = append(shares[i%featureShares], f)
	}
	for _, share := range shares {
		slices.Sort(share)
	}
	return shares
}

// rarest returns the kept run whose combination has had the fewest visits. Among equals it takes
// the one that has reached it soonest, since that leaves most of the run to vary.
func (g *Guide) rarest() *kept {
	best := g.kept[0]
	for _, k := range g.kept {
		if k.visits < best.visits || k.visits == best.visits && k.sighting.Event < best.sighting.Event {
			best = k
		}
	}
	return best
}

// vary returns a run that is a kept one up to its combination, and is drawn anew from there.
func (g *Guide) vary(k *kept) Run {
	k.visits++
	branch := plan.Branch{Event: int(k.sighting.Event), Draw: g.chosen, DropFaults: faultsDropped}
	run := k.run
	run.Branches = slices.DeleteFunc(slices.Clone(run.Branches), func(b plan.Branch) bool { return b.Event >= branch.Event })
	run.Branches = append(run.Branches, branch)
	run.Repeats = k.sighting
	return run
}

// Learn takes in what a run that has passed has reached.
func (g *Guide) Learn(run Run, sightings []runner.Sighting) {
	if g.indexed == nil {
		g.indexed = map[runner.Combination]*kept{}
	}
	for _, s := range sightings {
		k := g.indexed[s.Combination]
		if k == nil {
			k = &kept{run: run, sighting: s}
			g.indexed[s.Combination] = k
			g.kept = append(g.kept, k)
		}
		k.visits++
	}
}

// Combinations returns how many combinations the runs have reached.
func (g *Guide) Combinations() int { return len(g.kept) }
