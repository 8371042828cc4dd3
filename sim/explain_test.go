package sim

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/runner"
	"github.com/detq/detq/sim/internal/trace"
)

// The freezes before and after the loss have nothing to do with it.
const lossAmidNoise = `
cluster nodes=1
@100ms pause n1 for=10ms
@200ms lying-fsync n1 for=1s
@300ms publish m
@400ms power-cut n1 for=100ms
@900ms pause n1 for=10ms
`

func explained(t *testing.T, tr *Trace) *Explanation {
	t.Helper()
	x, err := tr.Explain(t.Context(), func(int) {})
	if err != nil {
		t.Fatal(err)
	}
	return x
}

func TestALossBecomesCertainWhenThePowerFails(t *testing.T) {
	tr := recordScenario(t, lossAmidNoise)
	x := explained(t, tr)
	var causes []string
	for _, r := range x.Rises {
		causes = append(causes, tr.file.Events[r.To.Event-1].Name)
	}
	first, last := x.Curve[0], x.Curve[len(x.Curve)-1]
	if !slices.Contains(causes, "lying-fsync") || slices.Contains(causes, "pause") || tr.file.Events[x.CertainAt-1].Name != "power-cut" ||
		first.Event != 0 || first.Chance > 0.4 || last != (CurvePoint{x.Violation.Event, 1}) {
		t.Fatalf("the chance rises at %v, in %v:\n%s", causes, x.Curve, x)
	}
	for _, part := range []string{"became certain at event", "the power fails on n1", "n1 leads orders/0 in term", "(core/replica/"} {
		if !strings.Contains(x.String(), part) {
			t.Errorf("the text lacks %q:\n%s", part, x)
		}
	}

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if again := explained(t, tr); !reflect.DeepEqual(again, x) {
		t.Fatalf("on one core it is:\n%s", again)
	}
}

func TestAnExplanationThatIsInterruptedKeepsItsCurveSoFar(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tr := recordScenario(t, lossAmidNoise)
	x, err := tr.Explain(ctx, func(runs int) {
		if runs == 60 {
			cancel()
		}
	})
	if err != nil || !x.CutShort || !strings.Contains(x.String(), "was certain by event") {
		t.Fatalf("got %v, %v", x, err)
	}
	if _, err := tr.Explain(ctx, func(int) {}); err == nil || !strings.Contains(err.Error(), "give it more time") {
		t.Fatalf("with no time at all: %v", err)
	}
}

func TestAWrongAnswerIsExplainedByTheStepThatCausesIt(t *testing.T) {
	tr := recordScenario(t, "cluster nodes=1\npublish m\nsleep 100ms\nfetch -> nothing")
	if x := explained(t, tr); !strings.HasPrefix(tr.file.Events[x.CertainAt-1].Text, "publishes m") {
		t.Fatalf("got:\n%s", x)
	}
}

func TestAnOutlineKeepsEachStepMoveAndStartInItsPlace(t *testing.T) {
	const text = "cluster nodes=4\ncast A B C D\nadmin cluster.drain node=A -> ok\nsleep 3s\ncrash B for=1s\nsleep 3s\nleader -> A"
	tr := recordScenario(t, text)
	rest := strings.Join(tr.file.Aftermath(0), "\n")
	for _, want := range []string{"A is the scenario's name for n", "cluster.drain", "begins to move", "has moved", "stops", "starts, and recovers"} {
		_, after, found := strings.Cut(rest, want)
		if !found {
			t.Fatalf("%q is missing, or out of its place:\n%s", want, strings.Join(tr.file.Aftermath(0), "\n"))
		}
		rest = after
	}
}

func TestWhatCannotBeExplainedIsRefused(t *testing.T) {
	changed := func(change func(*trace.Trace)) *Trace {
		tr := recordScenario(t, lossAmidNoise)
		change(tr.file)
		return tr
	}
	for says, tr := range map[string]*Trace{
		"did not fail":       recordScenario(t, "publish m"),
		"is not as recorded": changed(func(f *trace.Trace) { f.Schedule = f.Schedule[1:] }),
		"a service's own":    changed(func(f *trace.Trace) { f.Test = "TestShop" }),
		"could not decide":   changed(func(f *trace.Trace) { f.Violation.Undecided = true }),
		"differs each time":  changed(func(f *trace.Trace) { f.Violation.Checker = "deterministic" }),
		"got stuck": changed(func(f *trace.Trace) {
			f.Violation = &trace.Violation{Checker: "hang", Description: "a step does not end"}
		}),
	} {
		if _, err := tr.Explain(t.Context(), func(int) {}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}

func TestABranchKeepsThePastAndItsTraceReplays(t *testing.T) {
	record := func(p *plan.Plan) *trace.Trace {
		return runner.Job{Plan: p}.Execute(runner.Options{Record: true}).Trace()
	}
	p := Config{Seed: 1}.job().Plan
	before := record(p)
	for _, event := range []int{len(before.Events) / 8, len(before.Events) / 4} {
		p = p.WithBranch(plan.Branch{Event: event, Draw: 1, DropFaults: 50, DropOperations: 25})
		after := record(p)
		if d := trace.Compare(before.Events, after.Events); d == nil || int(d.Event) <= event || int(d.Event) > event+100 {
			t.Fatalf("with a branch at event %d, the first difference is %+v", event, d)
		}
		if r := replay(t, saved(t, &Trace{file: after}), 0); r.Divergence != nil || !r.OK {
			t.Fatalf("got %+v and %+v", r.Divergence, r.Violation)
		}
		before = after
	}
}
