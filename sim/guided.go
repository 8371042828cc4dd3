package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/sim/internal/guide"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/runner"
)

// A Variation is what a [Guide] has changed about a seed's run. Its fields are the guide's own business.
type Variation struct {
	Features []plan.Feature  `json:"features,omitempty"` // The run has these, whether or not its seed draws them.
	Branches []plan.Branch   `json:"branches,omitempty"` // From each of these on, the run is drawn anew.
	Repeats  runner.Sighting `json:"repeats,omitzero"`   // What the run must reach just as the one that it varies did.
}

// String describes the variation, in words that follow those for its seed.
func (v *Variation) String() string {
	if len(v.Branches) > 0 {
		return fmt.Sprintf("varied from %s at event %d", v.Repeats.Mark, v.Repeats.Event)
	}
	names := make([]string, len(v.Features))
	for i, f := range v.Features {
		names[i] = string(f)
	}
	return "with " + strings.Join(names, ",")
}

func (v *Variation) check() (err error) {
	for _, f := range v.Features {
		err = cmp.Or(err, f.Check())
	}
	return err
}

// Sightings are the combinations of marks and states that a run has reached.
type Sightings []runner.Sighting

// A Guide chooses the runs of a guided search. It keeps the runs that reach new combinations of marks
// and states, and varies them. The same calls always give the same runs. Its zero value is ready for use.
type Guide struct {
	guide           guide.Guide
	chosen, learned int
}

// MaxRunsAhead is the most runs of a guide that can be under way at once.
const MaxRunsAhead = 256

// AwaitsResult reports whether [Guide.Learn] must be called before the next run is chosen. Call it just then, with the
// results in the order of their runs. Many runs can so be under way, and the choices do not depend on how many are.
func (g *Guide) AwaitsResult() bool { return g.learned < max(g.chosen/2, g.chosen-MaxRunsAhead+1) }

// Next returns the config of the next run: either the given one with a variation, or that of an earlier run with another.
// Calls for one guide may differ only in their seed, and have no scenario.
func (g *Guide) Next(cfg Config) Config {
	g.chosen++
	run := g.guide.Next(plan.Seed(cfg.Seed))
	cfg.Seed = Seed(run.Seed)
	cfg.Variation = &Variation{run.Features, run.Branches, run.Repeats}
	return cfg
}

// Learn takes in the result of a run that [Guide.Next] has chosen. A run that has failed is not varied.
func (g *Guide) Learn(r Result) {
	g.learned++
	if v := r.Variation; r.OK {
		g.guide.Learn(guide.Run{Seed: plan.Seed(r.Seed), Features: v.Features, Branches: v.Branches}, r.Sightings)
	}
}

// Combinations returns how many combinations of a mark and a state the runs have reached.
func (g *Guide) Combinations() int { return g.guide.Combinations() }

// runVaried makes a run that a guide has chosen. A variation repeats the start of another run, so it checks determinism for free.
func runVaried(cfg Config) Result {
	job := cfg.job()
	o := job.Execute(runner.Options{Sightings: true})
	if v := cfg.Variation; o.Violation == nil && len(v.Branches) > 0 && !slices.Contains(o.Sightings, v.Repeats) {
		o.Violation = job.NameDifference()
	}
	r := resultOf(o)
	r.Variation = cfg.Variation
	r.Sightings = o.Sightings
	return r
}
