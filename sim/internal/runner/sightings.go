package runner

import (
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
)

// A Combination is a mark, together with one fact about the state in which a node has reached it. Just one of the facts is set.
type Combination struct {
	Mark   string
	After  string     `json:",omitempty"` // The node's last other mark.
	During plan.Fault `json:",omitempty"` // A fault that is in effect.
}

// A Sighting is the first time in a run that a combination is reached.
type Sighting struct {
	Combination
	Event trace.Number
	Hash  string // The run's hash at that event.
}

// watchCombinations notes each combination that the run reaches before its faults end.
func (r *Run) watchCombinations() {
	seen := map[Combination]bool{}
	last := map[*cluster.Host]mark.Mark{}
	journal := &r.Cluster.Journal
	note := func(c Combination) {
		if !seen[c] {
			seen[c] = true
			r.sightings = append(r.sightings, Sighting{c, journal.Count(), journal.Hash()})
		}
	}
	r.Cluster.OnMark = func(h *cluster.Host, m mark.Mark) {
		if r.Faults.Quiet() {
			return
		}
		if before, found := last[h]; found && before != m {
			note(Combination{Mark: m.String(), After: before.String()})
		}
		last[h] = m
		for kind := range r.Faults.InEffect() {
			note(Combination{Mark: m.String(), During: kind})
		}
	}
}
