package sim

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/sim/internal/runner"
	"github.com/detq/detq/sim/internal/trace"
)

// saved returns a trace as it comes back from a file.
func saved(t *testing.T, tr *Trace) *Trace {
	t.Helper()
	path := filepath.Join(t.TempDir(), "new", "run.trace")
	if err := tr.Save(path); err != nil {
		t.Fatal(err)
	}
	tr, err := OpenTrace(path)
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func replay(t *testing.T, tr *Trace, until Event) *Replay {
	t.Helper()
	r, err := tr.Replay(until)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func recordScenario(t *testing.T, text string) *Trace {
	t.Helper()
	s, err := ParseScenario("test", text)
	if err != nil {
		t.Fatal(err)
	}
	cfg := Config{Seed: 1, Scenario: s}
	return saved(t, Record(cfg, Run(cfg)))
}

func TestATraceRepeatsItsSeed(t *testing.T) {
	for seed := Seed(20); seed < 28; seed++ {
		want := Run(Config{Seed: seed})
		if got := replay(t, saved(t, Record(Config{Seed: seed}, want)), 0); got.Divergence != nil || !reflect.DeepEqual(got.Result, want) {
			t.Fatalf("the seed gave\n%+v\nand its trace\n%+v\n%+v", want, got.Result, got.Divergence)
		}
	}
}

func TestADiskThatLiesLosesAMessageAndThatShrinks(t *testing.T) {
	for seed := Seed(1); seed <= 200; seed++ {
		cfg := Config{Seed: seed, Faults: []Fault{LyingFsync, PowerCut}}
		r := Run(cfg)
		if r.OK || !strings.Contains(r.Violation.Description, "is lost") {
			continue
		}
		whole := saved(t, Record(cfg, r))
		if again := replay(t, whole, 0); again.Divergence != nil || again.TraceHash != r.TraceHash {
			t.Fatalf("the replay differs: %+v", again.Divergence)
		}
		shrunk, err := whole.Shrink(t.Context(), func(int, int) {})
		if err != nil {
			t.Fatal(err)
		}
		small := replay(t, saved(t, shrunk), 0)
		if small.Divergence != nil || small.Violation.Checker != "conserved" ||
			small.Faults[LyingFsync]+small.Faults[PowerCut] > 5 || small.Operations > 10 {
			t.Fatalf("got %+v", small)
		}
		for _, part := range []string{"without writing anything", "confirmed at", "the power fails", "is lost"} {
			if !strings.Contains(shrunk.Story(), part) {
				t.Errorf("the story lacks %q:\n%s", part, shrunk.Story())
			}
		}
		return
	}
	t.Fatal("no seed has lost a message")
}

const lostMessage = `
lying-fsync all
publish a b -> ok
power-cut all for=1s
sleep 2s
`

func TestShrinkingThatIsInterruptedKeepsTheFailure(t *testing.T) {
	for stopAt := range 4 {
		ctx, cancel := context.WithCancel(t.Context())
		if stopAt == 0 {
			cancel()
		}
		shrunk, err := recordScenario(t, lostMessage).Shrink(ctx, func(runs, _ int) {
			if runs == stopAt {
				cancel()
			}
		})
		cancel()
		if err != nil || replay(t, shrunk, 0).Violation.Checker != "conserved" {
			t.Fatalf("stopped at run %d: %v", stopAt, err)
		}
	}
}

func TestWhatCannotBeShrunkIsRefused(t *testing.T) {
	fixed := recordScenario(t, lostMessage)
	fixed.file.Schedule = fixed.file.Schedule[1:]
	for says, tr := range map[string]*Trace{
		"did not fail": recordScenario(t, "publish m"), "scenario checker": recordScenario(t, "fetch -> m"), "no longer fails": fixed,
	} {
		if _, err := tr.Shrink(t.Context(), func(int, int) {}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}

// A change to the schedule stands for one to the code.
func TestAReplayThatDiffersNamesTheEventAndGoesOn(t *testing.T) {
	tr := recordScenario(t, "publish a\nsleep 1s\npublish b\npublish c")
	tr.file.Schedule[2] = "publish b size=100"
	r := replay(t, tr, 0)
	call := slices.IndexFunc(tr.file.Events, func(e trace.Event) bool { return strings.HasPrefix(e.Text, "publishes b") })
	if d := r.Divergence; d == nil || int(d.Event) <= call+1 || int(d.Event) > call+5 ||
		!strings.HasPrefix(d.Recorded, "frame") || !r.OK || r.Operations != 3 {
		t.Fatalf("b is published at event %d; got %+v and %+v", call+1, d, r.Result)
	}
	if before := replay(t, tr, Event(call)); before.Divergence != nil {
		t.Fatalf("before that event: %+v", before.Divergence)
	}
}

func TestAReplayStopsAtAnEventAndShowsEveryNode(t *testing.T) {
	tr := recordScenario(t, "cast A B C\ncrash C\npublish a b\nfetch\npause B\nsleep 1s")
	at := slices.IndexFunc(tr.file.Events, func(e trace.Event) bool { return e.Name == "pause" })
	r := replay(t, tr, Event(at+1))
	conditions := map[string]int{}
	leased := uint64(0)
	for _, n := range r.States {
		conditions[n.Condition]++
		for _, replica := range n.Replicas {
			if replica.Shard == "orders/0" && replica.Role == "leader" && replica.Next == 3 && replica.Synced == replica.Last {
				leased += replica.Groups[0].Leased
			}
		}
	}
	if !reflect.DeepEqual(conditions, map[string]int{"up": 1, "paused": 1, "down": 1}) ||
		leased != 1 || !strings.Contains(r.Stopped, "frozen") {
		t.Fatalf("got %+v", r)
	}
	if _, err := tr.Replay(1 << 40); err == nil || !strings.Contains(err.Error(), "the run ends at event") {
		t.Fatalf("past the end: %v", err)
	}
}

// Only a bug leads there, such as one that takes a node back to an older catalog. So the test stands in for it.
func TestAReplayShowsAReplicaWhoseTopicIsNotInTheCatalog(t *testing.T) {
	tr := recordScenario(t, "cluster nodes=1\npublish m")
	job, err := tr.job()
	if err != nil {
		t.Fatal(err)
	}
	var got ReplicaState
	inspect := func(run *runner.Run) {
		h := run.Cluster.Hosts[0]
		for _, r := range h.Process.Node.Replicas() {
			if r.Shard == run.Cluster.Shard("orders") {
				got = replicaState(run, h, catalog.New(h.Process.Node.Catalog().Membership), r)
			}
		}
	}
	confirmed := slices.IndexFunc(tr.file.Events, func(e trace.Event) bool { return strings.HasPrefix(e.Text, "confirmed") })
	o := job.Execute(runner.Options{StopAt: trace.Number(confirmed + 1), Inspect: inspect})
	if o.Violation != nil || got.Next != 2 || got.Groups != nil {
		t.Fatalf("got %+v and %+v", o.Violation, got)
	}
}

func TestAReplayThatStopsBeforeTheViolationHasNotPassed(t *testing.T) {
	r := replay(t, recordScenario(t, lostMessage), 100)
	if r.OK || r.Violation != nil || r.RecordedViolation == nil || r.RecordedViolation.Checker != "conserved" {
		t.Fatalf("got %+v", r)
	}
}

func TestShrinkingAddsNoNode(t *testing.T) {
	shrunk, err := recordScenario(t, "cluster nodes=1 users=on"+lostMessage).Shrink(t.Context(), func(int, int) {})
	if err != nil || replay(t, shrunk, 0).Nodes != 1 || strings.Contains(shrunk.Scenario(), "users") {
		t.Fatalf("got %v, or:\n%s", err, shrunk.Scenario())
	}
}

func TestAStoryNamesLeadersTheServingNodeAndMoves(t *testing.T) {
	story := recordScenario(t, "topic orders replicas=1\npublish m via=n2\nadmin topic.update replicas=3\nsleep 5s").Story()
	for _, part := range []string{
		`n\d leads orders/0 in term \d`, `publishes m to orders via n2`, `orders/0 begins to move from n\d to n\d\+`, `orders/0 has moved to`,
	} {
		if !regexp.MustCompile(part).MatchString(story) {
			t.Errorf("the story lacks %s:\n%s", part, story)
		}
	}
}

func TestALongStoryFoldsBurstsAndKeepsItsSettingsAndFailedDiskCalls(t *testing.T) {
	var burst strings.Builder
	for n := range 80 {
		fmt.Fprintf(&burst, "@0s publish m%d\n", n+1)
	}
	story := recordScenario(t, "limits segment-bytes=512\n"+burst.String()+"sleep 1s\nsync-error all count=1\npublish last\nsleep 2s").Story()
	for _, part := range []string{`with  limits segment-bytes=512`, `publishes m1 .* \(and \d+ more like it\)`, `disk job: frame: sync: .*store/wal.go`} {
		if !regexp.MustCompile(part).MatchString(story) {
			t.Errorf("the story lacks %s:\n%s", part, story)
		}
	}
}

func TestShrinkingNarrowsARangeOfMessages(t *testing.T) {
	ranged := strings.Replace(lostMessage, "publish a b", "publish m1..m9", 1)
	shrunk, err := recordScenario(t, "cluster nodes=1"+ranged).Shrink(t.Context(), func(int, int) {})
	if err != nil || !strings.Contains(shrunk.Scenario(), "publish m1") || strings.Contains(shrunk.Scenario(), "..") {
		t.Fatalf("got %v, or:\n%s", err, shrunk.Scenario())
	}
}

func TestARecordingNotesDroppedFramesAndTheSourceOfMarks(t *testing.T) {
	tr := recordScenario(t, "partition n1 for=500ms\nsleep 1s\ncrash n2 for=500ms\nsleep 1s\nloss to=n3 of=beats for=200ms\nsleep 1s")
	var seen strings.Builder
	for _, e := range tr.file.Events {
		fmt.Fprintln(&seen, e.Dropped, e.Text, e.Source, e.Applied)
	}
	for _, part := range []string{
		"for n1: the link is cut", "for n2: it is down", "it is lost", "a replica votes core/replica/", "ready node/", "applies orders/0 index",
	} {
		if !strings.Contains(seen.String(), part) {
			t.Errorf("no event has %q", part)
		}
	}
}

func TestAStoryKeepsUsersTextFromTheTerminal(t *testing.T) {
	story := recordScenario(t, `publish m key="\x1b[2J\nforged"`).Story()
	if !strings.Contains(story, `with key \x1b[2J\nforged`) || strings.Contains(story, "\x1b") {
		t.Fatalf("got %q", story)
	}
}

// The file must stay as it is: every later release must run it, and find the message lost.
func TestATraceOfTheFirstFormatStillRuns(t *testing.T) {
	tr, err := OpenTrace("testdata/lost-v1.trace")
	if err != nil {
		t.Fatal(err)
	}
	if v := replay(t, tr, 0).Violation; v == nil || v.Checker != "conserved" {
		t.Fatalf("got %+v", v)
	}
}

// Release 95f6df8 has recorded the file, which must stay as it is. It has every word that was renamed since.
func TestATraceWithTheWordsOfTheFirstFormatStillRuns(t *testing.T) {
	tr, err := OpenTrace("testdata/workloads-v1.trace")
	if err != nil {
		t.Fatal(err)
	}
	for _, tr := range []*Trace{tr, saved(t, tr)} {
		if v := replay(t, tr, 0).Violation; v == nil || !strings.Contains(v.Description, "expected never, and got nothing") {
			t.Fatalf("the run does not get to its last step: %+v", v)
		}
		for _, line := range []string{"admin-workload order=key", "unrecoverable=wipe", "admin-task ack-half", "sqs-workload 3"} {
			if !strings.Contains(tr.Scenario(), line) {
				t.Errorf("the scenario lacks %q:\n%s", line, tr.Scenario())
			}
		}
	}
}
