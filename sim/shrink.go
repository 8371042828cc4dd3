package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/runner"
	"github.com/detq/detq/sim/internal/scenario"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload"
)

// A shrinker takes away from a failing run whatever it can fail without.
//
// The best plan always fails the same checker as the original run.
type shrinker struct {
	ctx      context.Context
	progress func(runs, steps int)
	service  func(*workload.Service)

	checker   string
	lost      bool         // The failure is a lost message, and is to stay one.
	maxEvents trace.Number // A candidate that takes more events is no smaller, and is given up.
	keepCalls bool         // The service's invariant fails without any call, so it counts on them all.
	timings   int          // How many seeds each candidate is tried with.

	best    *plan.Plan
	lines   []scenario.Line // The lines of the best plan.
	runs    int
	changes int
}

// Shrink returns a trace with as few faults and operations as it can find, in which the same
// checker fails. If ctx ends first, it returns the best so far. It tells progress of each run.
func (t *Trace) Shrink(ctx context.Context, progress func(runs, steps int)) (*Trace, error) {
	job, err := t.job()
	if err != nil {
		return nil, err
	}
	v := t.file.Violation
	if v == nil {
		return nil, errors.New("the run did not fail, so there is nothing to shrink")
	}
	checker := cluster.Checker(t.file.Checker())
	if checker == cluster.Scenario || checker == cluster.Deterministic || runner.IsStuck(v) || len(t.file.Events) == 0 {
		return nil, fmt.Errorf("a failure of the %s checker such as this cannot be shrunk: "+
			"a smaller run would not show the same, or never end", checker)
	}
	s := &shrinker{
		ctx:       ctx,
		progress:  progress,
		service:   job.Service,
		checker:   string(checker),
		lost:      isLostMessage(v),
		maxEvents: patience(t.file),
		keepCalls: failsWhenIdle(job, v.Checker),
		timings:   1,
		best:      job.Plan,
		lines:     job.Plan.Lines(),
	}
	stillFails := s.try(s.lines)
	if !stillFails && ctx.Err() == nil {
		return nil, fmt.Errorf("the %s checker no longer fails on this build; see what has changed with: detq sim replay", s.checker)
	}
	s.shrink()
	shrunk := s.execute(s.best, runner.Options{Record: true}).Trace()
	shrunk.Test = t.file.Test
	return &Trace{shrunk, s.service}, nil
}

func isLostMessage(v *trace.Violation) bool { return strings.Contains(v.Description, "is lost") }

func (s *shrinker) execute(p *plan.Plan, opts runner.Options) runner.Outcome {
	return runner.NewJob(p, s.service).Execute(opts)
}

// shrink goes round until nothing helps. Taking a step away changes the timing of all that follows,
// which may be what the failure needs, so later rounds give each candidate other timings too.
func (s *shrinker) shrink() {
	if s.checker == string(cluster.Agreed) { // Otherwise steps would stay only to reach the next index at which states are compared.
		s.compareAlways()
	}
	s.drop(func(l scenario.Line) bool { return l.Verb == "branch" })
	s.dropClients()
	s.cutEnd(isStep)
	s.cutEnd(isOperation)
	for _, timings := range []int{1, 4} {
		s.timings = timings
		for before := -1; before != s.changes && s.ctx.Err() == nil; {
			before = s.changes
			s.dropClasses()
			s.dropStretches(isFault)
			s.pinFaults()
			s.dropStretches(isStep)
			s.dropSettings()
			s.dropOptions()
			s.narrowRanges()
		}
	}
	s.dropLuckySteps()
	s.timings = 1
	s.drop(func(l scenario.Line) bool { return l.Verb == "heal" })
	s.pinOperations()
	s.narrowFaults()
	s.closeGaps()
	s.roundTimes()
}

// dropLuckySteps tries many timings without each step of a short schedule, whose runs are cheap.
// A step may be left only because it happens to put a fault within some milliseconds of an operation.
func (s *shrinker) dropLuckySteps() {
	const fewEnough, manyTimings = 20, 16
	s.timings = manyTimings
	for before := -1; before != s.changes && len(s.best.Schedule) <= fewEnough && s.ctx.Err() == nil; {
		before = s.changes
		s.dropStretches(isStep)
	}
}

// try reports whether some lines still fail, and if so keeps them.
func (s *shrinker) try(lines []scenario.Line) bool {
	for i := 0; i < s.timings && s.ctx.Err() == nil; i++ {
		p, err := plan.Compile((s.best.Seed+plan.Seed(i))%(plan.MaxSeed+1), lines)
		// Without its setting a cluster has three nodes, which may be more than it had.
		if err != nil || p.Nodes > s.best.Nodes || s.keepCalls && countCalls(p) < countCalls(s.best) {
			return false
		}
		p.Name = s.best.Name
		v := s.execute(p, runner.Options{GiveUpAt: s.maxEvents, Cancel: s.ctx.Done()}).Violation
		s.runs++
		s.progress(s.runs, len(s.best.Schedule))
		if v != nil && v.Checker == s.checker && (!s.lost || isLostMessage(v)) {
			s.best = p
			s.lines = p.Lines()
			s.changes++
			return true
		}
	}
	return false
}

func countCalls(p *plan.Plan) (n int) {
	for _, s := range p.Schedule {
		if s.Verb == "call" {
			n++
		}
	}
	return n
}

// drop tries the lines without some.
func (s *shrinker) drop(which func(scenario.Line) bool) {
	if rest := slices.DeleteFunc(slices.Clone(s.lines), which); len(rest) < len(s.lines) {
		s.try(rest)
	}
}

// edit tries the lines with one of them changed.
func (s *shrinker) edit(i int, l scenario.Line) bool {
	lines := slices.Clone(s.lines)
	lines[i] = l
	return l.Check() == nil && s.try(lines)
}

// narrowRanges tries each step that names a range of messages, such as m1..m9, with only the first of them.
func (s *shrinker) narrowRanges() {
	for i := len(s.best.Settings); i < len(s.lines); i++ {
		l := s.lines[i]
		if first, _, isRange := strings.Cut(l.Word(0), ".."); isRange && isOperation(l) {
			l.Words = append([]string{first}, l.Words[1:]...)
			s.edit(i, l)
		}
	}
}

func isStep(l scenario.Line) bool      { return l.Class() != scenario.Setting }
func isFault(l scenario.Line) bool     { return l.Class() == scenario.Fault }
func isOperation(l scenario.Line) bool { return l.Class() == scenario.Operation }

// compareAlways has the states of replicas compared after each entry.
func (s *shrinker) compareAlways() {
	if i := slices.IndexFunc(s.lines, func(l scenario.Line) bool { return l.Verb == "cluster" }); i >= 0 {
		s.edit(i, s.lines[i].With("compare-every", "1"))
	} else {
		s.try(comparingAlways(s.best).Lines())
	}
}

// dropClasses takes away whole workloads, clients and kinds of fault, which is quicker than by halves.
func (s *shrinker) dropClasses() {
	s.drop(func(l scenario.Line) bool { return l.Verb == "ending" })
	s.drop(func(l scenario.Line) bool { return l.Verb == "admin-workload" || l.Verb == "admin-task" })
	s.drop(func(l scenario.Line) bool { return l.Verb == "pipeline" || l.Verb == "jobs" || l.Client == "redriver" })
	s.drop(func(l scenario.Line) bool { return isOperation(l) && l.Verb != "publish" && l.Verb != "call" })
	s.drop(func(l scenario.Line) bool { return l.Has("at") })
	byVerb := func(l scenario.Line) string { return l.Verb }
	byClient := func(l scenario.Line) string { return l.Client }
	for _, class := range []func(scenario.Line) string{byVerb, byClient} {
		counts := map[string]int{}
		var names []string // The classes with several steps.
		for _, l := range s.lines[len(s.best.Settings):] {
			counts[class(l)]++
			if counts[class(l)] == 2 && class(l) != "" {
				names = append(names, class(l))
			}
		}
		for _, name := range names {
			s.drop(func(l scenario.Line) bool { return isStep(l) && class(l) == name })
		}
	}
}

// dropStretches takes away ever shorter stretches of some sort of steps, from the end.
func (s *shrinker) dropStretches(isOfSort func(scenario.Line) bool) {
	places := func() []int { return placesOf(s.lines, isOfSort) }
	for size := (len(places()) + 1) / 2; size > 0 && s.ctx.Err() == nil; size = min(size/2, (len(places())+1)/2) {
		for left := places(); len(left) > 0; left = left[:max(len(left)-size, 0)] {
			s.try(without(s.lines, left[max(len(left)-size, 0):]))
		}
	}
}

func (s *shrinker) dropSettings() {
	s.drop(func(l scenario.Line) bool { return l.Verb == "node" })
	for _, nodes := range []int{1, 3} {
		if i := slices.IndexFunc(s.lines, func(l scenario.Line) bool { return l.Verb == "cluster" }); i >= 0 && nodes < s.best.Nodes {
			s.edit(i, s.lines[i].With("nodes", strconv.Itoa(nodes)))
		}
	}
	for _, setting := range slices.Backward(s.best.Settings) {
		switch {
		case s.service != nil && (setting.Verb == "topic" || setting.Verb == "group"): // They are the service's own.
		case setting.Verb == "topic" && len(s.best.Topics) > 1:
			s.drop(func(l scenario.Line) bool {
				return !isStep(l) && l.Word(0) == setting.Word(0) || l.Text("topic") == setting.Word(0)
			})
		case setting.Verb == "cluster" && s.checker == string(cluster.Agreed): // It says how often states are compared.
		case setting.Verb != "topic":
			s.drop(func(l scenario.Line) bool { return l.String() == setting.String() })
		}
	}
}

// essentialOptions are the options that keep a run within what detq promises, or that say what a step is about.
var essentialOptions = []string{
	"if", "keep", "phase", "nodes", "node", "topic", "group", "replicas", "lease", "backoff", "for", "after", "within", "throughout",
}

// dropOptions takes each line's options away: all at once, or else one by one.
func (s *shrinker) dropOptions() {
	const fewEnough = 100
	essential := func(option string) bool {
		return slices.Contains(essentialOptions, option) || option == "compare-every" && s.checker == string(cluster.Agreed)
	}
	for i := 0; i < len(s.lines) && len(s.lines) <= fewEnough; i++ {
		l := s.lines[i]
		if s.service != nil && (l.Verb == "topic" || l.Verb == "group") { // These are the service's own.
			continue
		}
		bare := l
		bare.Options = slices.DeleteFunc(slices.Clone(l.Options), func(o scenario.Option) bool { return !essential(o.Name) })
		optional := len(l.Options) - len(bare.Options)
		if optional == 0 {
			continue
		}
		allDropped := s.edit(i, bare)
		if allDropped || optional == 1 {
			continue
		}
		for _, o := range l.Options {
			if !essential(o.Name) {
				s.edit(i, s.lines[i].Without(o.Name))
			}
		}
	}
}

// closeGaps moves steps earlier, so that the run is short.
func (s *shrinker) closeGaps() {
	var before time.Duration
	for i := len(s.best.Settings); i < len(s.lines); i++ {
		if l := s.lines[i]; l.Timed && !l.Has("phase") {
			s.closeGap(i, before)
			before = s.lines[i].At
		}
	}
}

func (s *shrinker) closeGap(i int, before time.Duration) {
	for _, gap := range []time.Duration{100 * time.Millisecond, time.Second} {
		shift := s.lines[i].At - before - gap
		lines := slices.Clone(s.lines)
		for j := i; j < len(lines); j++ {
			if lines[j].Timed && !lines[j].Has("phase") {
				lines[j].At = max(lines[j].At-shift, 0)
			}
		}
		if shift <= 0 || s.try(lines) {
			return
		}
	}
}

func (s *shrinker) roundTimes() {
	for i := len(s.best.Settings); i < len(s.lines); i++ {
		if l := s.lines[i]; l.At%(100*time.Millisecond) != 0 {
			l.At = l.At.Round(100 * time.Millisecond)
			s.edit(i, l)
		}
		for _, span := range []time.Duration{100 * time.Millisecond, time.Second, 5 * time.Second} {
			if l := s.lines[i]; l.Duration("for", 0) <= span || s.edit(i, l.With("for", scenario.FormatDuration(span))) {
				break
			}
		}
	}
}
