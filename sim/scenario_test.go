package sim

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/shell"
	"github.com/detq/detq/sim/internal/scenario"
	"github.com/detq/detq/sim/internal/trace"
)

// parsed reads a scenario that has "; " between its lines.
func parsed(t *testing.T, text string) *Scenario {
	t.Helper()
	s, err := ParseScenario("test", strings.ReplaceAll(text, "; ", "\n"))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// mustPass plays a scenario with a range of seeds. At a failure it prints the story, and saves the trace.
func mustPass(t *testing.T, s *Scenario, first, last Seed) {
	t.Helper()
	for seed := first; seed <= last; seed++ {
		cfg := Config{Seed: seed, Scenario: s}
		r := Run(cfg)
		if r.OK {
			continue
		}
		recorded := Record(cfg, r)
		path := trace.PathFor("", t.Name(), uint64(seed))
		if err := recorded.Save(path); err != nil {
			t.Fatalf("seed %d:\n%s\nIts trace could not be saved: %v", seed, recorded.Story(), err)
		}
		t.Fatalf("seed %d:\n%s\nReplay it: detq sim replay %s", seed, recorded.Story(), shell.Word(path))
	}
}

func TestBuiltInScenariosPass(t *testing.T) {
	for _, s := range Scenarios() {
		t.Run(s.Name(), func(t *testing.T) {
			t.Parallel()
			mustPass(t, s, 1, 5)
		})
	}
}

func TestAScenarioReplaysFromItsTrace(t *testing.T) {
	for _, s := range Scenarios() {
		if !strings.Contains(s.Text(), "elect ") && !strings.Contains(s.Text(), "keep=") {
			continue // A few are enough, and these interfere the most.
		}
		cfg := Config{Seed: 1, Scenario: s}
		if replay, err := Record(cfg, Result{Events: 1}).Replay(0); err != nil || replay.Divergence != nil || !replay.OK {
			t.Errorf("%s: got %+v, %v", s.Name(), replay, err)
		}
	}
}

func TestOddScenariosPass(t *testing.T) {
	for _, text := range []string{
		"\ufeff# From another editor.\r\n\tpublish\tm\t->\tok\r\nconsume 1 -> m\r",
		"cluster founders=0",
		"cluster founders=0; admin cluster.remove node=n1 keep=1 -> skipped; leader of=manager -> none",
		"reached elected -> no; crash leader; reached elected within=5s -> yes; reached elected on=n9 -> no; join",
		"cast A B C; elect C; leader -> C; elect B; leader -> B; elect C of=manager; leader of=manager -> C",
		"topic t; group t g backoff=1s; publish m delay=2m", // The drain alone would not wait so long.
		"truncate n2 file=identity", // Only the scrub finds it.
		"publish m; fetch; reject; sleep 1s; publish n topic=dlq.billing.orders -> ok",
		"publish m; wipe n1; sleep 15s; wipe n2; sleep 15s; consume 1 -> m",
		"worker w fails=m; publish m; handled throughout=500ms -> nothing; handled within=2s -> m",
		"admin topic.create topic=t; admin group.create topic=t group=g; send m topic=t; consume 1 topic=t group=g -> m",
	} {
		t.Run(text, func(t *testing.T) { mustPass(t, parsed(t, text), 1, 1) })
	}
}

func TestMistakesInARunAreBlamedOnTheScenario(t *testing.T) {
	for text, want := range map[string]string{
		"# Comment; ; publish m -> ok; fetch -> n":      "line 4, fetch: expected n, and got m count=1",
		"publish m -> ok offset=2":                      "line 1, publish m: expected ok offset=2, and got ok partition=0 offset=1",
		"publish m & -> duplicate; sleep 1s":            "line 1, publish m &: expected duplicate",
		"leader within=1s -> none":                      "line 1, leader within=1s: expected none",
		"@1s publish m; read throughout=2s -> m":        "line 2, read throughout=2s: expected m, and got nothing",
		"crash all; publish m -> ok":                    "got unavailable partition=0 offset=0: the connection is closed",
		"admin topic.delete; publish m":                 "line 2, publish m: it is refused: topic \"orders\" does not exist",
		"worker w; admin topic.delete; sleep 30s":       "line 1, worker w: the worker has ended",
		"crash n1 at=shed":                              "the fault was not injected",
		"crash n1 keep=unsynced":                        "n1 is writing no frame",
		"power-cut n1 keep=last-sector":                 "n1 is writing no frame",
		"bit-flip n1":                                   "n1 has no such file",
		"crash n1; wipe n1 if=safe":                     "no majority could repair that now",
		"cast A B C D":                                  "add nodes with",
		"kill-worker w":                                 "no worker",
		"node n1 roles=broker; publish m via=n1":        "n1 is no front end",
		"admin-workload; crash all; admin-task publish": "heal first",
		"recycle &; recycle &":                          "is at it already",
		"cluster nodes=1; publish m; wipe n1":           "a lone node that is wiped",
		"publish m; wipe n1; wipe n2":                   "line 3, wipe n2: this gives up more than a majority can repair",

		"cluster nodes=1; bit-flip n1 file=checkpoint down=1s":                "The live checker says",
		"cluster founders=0; sleep 1s; bit-flip n1 file=checkpoint":           "before there is a cluster",
		"cluster nodes=4; admin cluster.remove node=n1; sleep 5s; crash n1":   "n1 is no node now",
		"cluster nodes=2; node n2 roles=broker; admin cluster.remove node=n1": "no front end would be left",
	} {
		v := Run(Config{Seed: 1, Scenario: parsed(t, text)}).Violation
		if v == nil || v.Checker != "scenario" || !strings.Contains(v.Description, want) {
			t.Errorf("%s: got %+v, want %q", text, v, want)
		}
	}
}

func TestDamageThatCanBeRepairedExcusesNothing(t *testing.T) {
	s := parsed(t, "wipe n1; sleep 10s; lying-fsync all; publish m1..m20 -> ok; power-cut all")
	if v := Run(Config{Seed: 1, Scenario: s}).Violation; v == nil || v.Checker == "scenario" {
		t.Fatalf("got %+v", v)
	}
}

func TestBadScenariosAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"# Nothing.":                              "it is empty",
		"publish m; pubish n":                     `line 2: there is no verb "pubish"`,
		"publish m -> ok &":                       "& is out of place",
		"crash A":                                 "no node is called A",
		"crash n4":                                "there is no n4 among 3 nodes",
		"cast A B; cast A":                        "line 2: A has a meaning already",
		"cast leader":                             "leader has a meaning already",
		"publish m topic=order":                   "there is no topic order; add the line: topic order",
		"worker w topic=order":                    "there is no topic order",
		"leader of=order -> none":                 "there is no topic order",
		"crash leader:orders/1":                   "topic orders has partitions 0 to 0",
		"topic t; fetch":                          "its group is missing",
		"worker w group=biling":                   "add the line: group orders biling",
		"group t g":                               "put this before it: topic t",
		"topic t; topic t":                        "the topic is there twice",
		"topic t; group t g dlq=t":                "its own dead letters",
		"topic t replicas=5":                      "add: cluster nodes=5",
		"topic t retian=1h":                       "retian",
		"topic jobs; pipeline":                    "a topic jobs of its own",
		"topic t; group t archive; disk-full n1":  "a group archive of its own",
		"pipeline; admin topic.delete topic=jobs": "belongs to the pipeline",
		"worker w; worker w":                      "there is a worker w already",
		"worker w; handled v":                     "no worker is called v",
		"publish m; fetch; ack n":                 "line 3: no step publishes n",
		"publish m; publish m key=k":              "published before with other options",
		"send m; send m":                          "it can be sent only once",
		"publish m1..m300 size=1MiB":              "256 MiB in all",
		"publish m delay=2s ttl=1s":               "give a longer ttl",
		"fetch wait=2m":                           "may wait for up to 1m",
		"admin topic.show tries=3":                `has no option "tries"`,
		"create-topic x partitions=65":            "at most 64 partitions",
		"delete-topic orders":                     "topics that nothing else uses",
		"jobs 1":                                  "needs the setting pipeline",
		"cluster founders=0; admin-workload":      "founders=0 leaves",
		"cluster founders=0; publish m":           "made only after the last step",
		"cluster nodes=10":                        "give up to 9",
		"cluster nodes=1; node n1 roles=broker":   "needs the roles",
		"cluster sync=1s":                         "sync 2us to 500ms",
		"limits wal=1":                            `there is no limit "wal"`,
		"sleep 1h; sleep 1h; sleep 1h; sleep 1s":  "line 4: the steps up to here wait for more than 3h",

		"cluster sync=100ms; limits stall-after=100ms": "every disk would seem stalled",
	} {
		_, err := ParseScenario("file", strings.ReplaceAll(text, "; ", "\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "file: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func manual(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../docs/scenarios.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualsExamplePasses(t *testing.T) {
	_, rest, _ := strings.Cut(manual(t), "```scenario")
	text, _, _ := strings.Cut(rest, "```")
	s, err := ParseScenario("example", text)
	if err != nil {
		t.Fatal(err)
	}
	mustPass(t, s, 1, 5)
}

func TestTheManualHasEveryVerbAndScenario(t *testing.T) {
	text := manual(t)
	for class, heading := range map[scenario.Class]string{
		scenario.Setting: "Settings", scenario.Fault: "Faults", scenario.Operation: "Operations", scenario.Control: "Controls",
	} {
		_, section, _ := strings.Cut(text, "\n## "+heading)
		section, _, _ = strings.Cut(section, "\n## ")
		var firstCells string
		for _, row := range strings.Split(section, "\n| ")[1:] {
			cell, _, _ := strings.Cut(row, " | ")
			firstCells += cell
		}
		for _, usage := range scenario.Usages(class) {
			if verb, _, _ := strings.Cut(usage, " "); !strings.Contains(firstCells, "`"+verb+" ") &&
				!strings.Contains(firstCells, "`"+verb+"`") {
				t.Errorf("the table under %s lacks %s", heading, verb)
			}
		}
	}
	_, stories, _ := strings.Cut(text, "\n### Rehearsals and foundings")
	stories, _, _ = strings.Cut(stories, "\n## ")
	for _, word := range slices.Concat(scenario.Rehearsals, scenario.Foundings) {
		if !strings.Contains(stories, "`"+word+"`") {
			t.Errorf("the tables of rehearsals and foundings lack %s", word)
		}
	}
	for _, s := range Scenarios() {
		first, _, _ := strings.Cut(s.Text(), ".\n")
		if row := "| `" + s.Name() + "` | " + strings.TrimPrefix(first, "# ") + " |"; !strings.Contains(text, row) {
			t.Errorf("it lacks the row: %s", row)
		}
	}
}

func TestATransferOutlivesTheNodeThatWorksItOff(t *testing.T) {
	mustPass(t, parsed(t, "@100ms sqs-workload 30 rate=2; crash n1 at=transferred for=20s; reached transferred on=n2,n3 within=60s -> yes"), 0, 2)
}

// A range of default seeds must be long to have each story, so they are also played by themselves.
func TestEachRehearsalAndFoundingPasses(t *testing.T) {
	for verb, words := range map[string][]string{"rehearse": scenario.Rehearsals, "found": scenario.Foundings} {
		for _, word := range words {
			t.Run(verb+" "+word, func(t *testing.T) {
				t.Parallel()
				mustPass(t, parsed(t, verb+" "+word), 1, 2)
			})
		}
	}
}
