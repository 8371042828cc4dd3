package plan

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/sim/internal/scenario"
)

// A Branch is a point from which a run is drawn anew. Up to its event the run is the same as without it. From then
// on every stream of random numbers gives others, and the steps that have not begun may come later, or not at all.
//
// A branch is a setting of its plan, so a run with branches has a trace that replays like any other.
type Branch struct {
	Event int // The branch is taken once the run has reached this event, before the next task or step of the schedule.
	Draw  int // Each number gives another future.

	// These are the percentages of the remaining faults and operations that are left out.
	DropFaults, DropOperations int
}

const branchVerb = "branch"

// drawsPerRound is how many draws in a row share out the leaving out of a step. A step with a chance
// of 25% is left out in exactly one of the draws 0 to 3, so that a few draws are sure to try a run without it.
const drawsPerRound = 4

func (b Branch) line() scenario.Line {
	l := scenario.Line{Verb: branchVerb, Words: []string{strconv.Itoa(b.Event)}}.With("draw", strconv.Itoa(b.Draw))
	if b.DropFaults > 0 {
		l = l.With("drop-faults", strconv.Itoa(b.DropFaults)+"%")
	}
	if b.DropOperations > 0 {
		l = l.With("drop-operations", strconv.Itoa(b.DropOperations)+"%")
	}
	return l
}

func branchOf(l *scenario.Line) Branch {
	event, _ := strconv.Atoi(l.Word(0)) // The line has been checked.
	return Branch{event, l.Int("draw", 0), l.Int("drop-faults", 0), l.Int("drop-operations", 0)}
}

// Branches returns the plan's branches, in the order in which a run takes them.
func (p *Plan) Branches() (branches []Branch) {
	for i := range p.Settings {
		if l := &p.Settings[i]; l.Verb == branchVerb {
			branches = append(branches, branchOf(l))
		}
	}
	slices.SortStableFunc(branches, func(a, b Branch) int { return cmp.Compare(a.Event, b.Event) })
	return branches
}

// WithBranch returns a plan whose run is this one's up to a branch's event. It lacks the branches after that event.
func (p *Plan) WithBranch(b Branch) *Plan {
	branched := *p
	branched.Settings = slices.DeleteFunc(slices.Clone(p.Settings), func(l scenario.Line) bool {
		return l.Verb == branchVerb && branchOf(&l).Event > b.Event
	})
	branched.Settings = append(branched.Settings, b.line())
	return &branched
}

// Drops reports whether the branch leaves out a step that has not begun. It never leaves
// out a control, or a step with an expected answer, since that is what a scenario is to show.
//
// The answer does not depend on the branch's event. So two branches with one draw differ in little but what lies between them.
func (b Branch) Drops(seed Seed, s *Step) bool {
	var percent int
	switch class := s.Class(); {
	case class == scenario.Fault:
		percent = b.DropFaults
	case class == scenario.Operation && len(s.Expected) == 0:
		percent = b.DropOperations
	}
	key := seed.Key("drop %d %d", b.Draw/drawsPerRound, s.Index)
	lot := int(binary.LittleEndian.Uint32(key[:])%100) + b.Draw%drawsPerRound*100/drawsPerRound
	return lot%100 < percent
}

// Retime returns a step that has not begun as the branch has it, and how much later it comes. The gap is the time since the step before.
// Half of the steps are late by up to half of that gap, and half of the faults last up to half as long again, or half as long.
func (b Branch) Retime(seed Seed, s *Step, gap time.Duration) (retimed *Step, late time.Duration) {
	rng := seed.RNG("retime %d %d", b.Draw, s.Index)
	if rng.OneIn(2) {
		late = rng.Between(0, max(gap, 0)/2)
	}
	if span := s.Duration("for", 0); span > 0 && s.Class() == scenario.Fault && rng.OneIn(2) {
		span = rng.Between(span/2, span+span/2)
		s = &Step{s.With("for", scenario.FormatDuration(span)), s.Index}
	}
	return s, late
}
