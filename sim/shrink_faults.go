package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/runner"
	"github.com/detq/detq/sim/internal/scenario"
	"github.com/detq/detq/sim/internal/trace"
)

// pinFaults makes the failure depend less on chance. While a fault waits for a mark, or for whoever leads, all
// that decides those seems to matter. So each gets the time at which it was injected, and its node or all nodes.
func (s *shrinker) pinFaults() {
	if slices.ContainsFunc(s.best.Schedule, func(st plan.Step) bool { return !st.Timed }) {
		return
	}
	for _, injected := range s.injectedFaults() {
		i := slices.IndexFunc(s.lines, func(l scenario.Line) bool { return l.String() == injected.before })
		targets := []string{injected.Word(0)}
		if kind := Fault(injected.Verb); kind == Crash || kind == PowerCut || kind == LyingFsync {
			targets = []string{"all", injected.Word(0)}
		}
		for _, target := range targets {
			lines := slices.Clone(s.lines)
			injected.Words = aimedAt(injected.Line, target)
			if i < 0 || injected.String() == injected.before {
				break
			}
			lines[i] = injected.Line
			slices.SortStableFunc(lines[len(s.best.Settings):], func(a, b scenario.Line) int { return cmp.Compare(a.At, b.At) })
			if s.try(lines) {
				break
			}
		}
	}
}

// An injectedFault is a fault's line with the time and the node that it turned out to have.
type injectedFault struct {
	scenario.Line
	before string // The line as it was written.
}

func (s *shrinker) injectedFaults() (faults []injectedFault) {
	var began time.Duration
	seen := map[int]bool{0: true}
	for _, e := range s.execute(s.best, runner.Options{Record: true, Cancel: s.ctx.Done()}).Recorded {
		if e.Kind == trace.Phase && e.Name == trace.SchedulePhase {
			began = e.At
		}
		if e.Kind != trace.Fault || e.Node == "" || seen[e.Step] || !isFault(s.best.Schedule[e.Step-1].Line) {
			continue
		}
		seen[e.Step] = true
		l := s.best.Schedule[e.Step-1].Line
		f := injectedFault{l, l.String()}
		switch {
		case len(l.Words) == 0 || l.Has("phase") || l.Has("after"):
			continue
		case l.Has("at"):
			f.Line = l.Without("at")
			f.At = (e.At - began).Truncate(time.Microsecond)
			f.Words = aimedAt(f.Line, e.Node)
		case len(l.Nodes()) == 1 && l.Word(0) != "all":
			f.Words = aimedAt(f.Line, e.Node)
		}
		faults = append(faults, f)
	}
	return faults
}

// pinOperations gives each operation that waits for a mark the time at which it began, so that a reader need not work that out.
func (s *shrinker) pinOperations() {
	aimed := func(st plan.Step) bool { return isOperation(st.Line) && st.Has("at") }
	if !slices.ContainsFunc(s.best.Schedule, aimed) || slices.ContainsFunc(s.best.Schedule, func(st plan.Step) bool { return !st.Timed }) {
		return
	}
	lines := slices.Clone(s.lines)
	steps := lines[len(s.best.Settings):]
	var began time.Duration
	for _, e := range s.execute(s.best, runner.Options{Record: true, Cancel: s.ctx.Done()}).Recorded {
		if e.Kind == trace.Phase && e.Name == trace.SchedulePhase {
			began = e.At
		}
		if e.Kind == trace.Call && e.Step != 0 && steps[e.Step-1].Has("at") {
			steps[e.Step-1] = steps[e.Step-1].Without("at")
			steps[e.Step-1].At = (e.At - began).Truncate(time.Microsecond)
		}
	}
	slices.SortStableFunc(steps, func(a, b scenario.Line) int { return cmp.Compare(a.At, b.At) })
	s.try(lines)
}

// narrowFaults lets a fault hit one node, if that is as good as all.
func (s *shrinker) narrowFaults() {
	for i := range s.lines {
		for n := 1; n <= s.best.Nodes && isFault(s.lines[i]) && s.lines[i].Word(0) == "all"; n++ {
			l := s.lines[i]
			l.Words = aimedAt(l, plan.NodeName(n))
			s.edit(i, l)
		}
	}
}

// aimedAt returns the words of a fault with another target. A chance keeps the word that says what becomes common.
func aimedAt(fault scenario.Line, target string) []string {
	if plan.Fault(fault.Verb) == plan.Chance {
		return append([]string{target}, fault.Words[1:]...)
	}
	return []string{target}
}
