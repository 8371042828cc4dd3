package scenario

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const busyLine = `@1.5s ann: publish m1..m3 n key="a #b" size=1KiB & -> ok offset=4 | "->"  # Why.`

func mustParse(t *testing.T, text string) Line {
	t.Helper()
	lines, err := Parse(text)
	if err != nil || len(lines) != 1 {
		t.Fatalf("%s: got %v, %v", text, lines, err)
	}
	return lines[0]
}

func TestALineIsTakenApart(t *testing.T) {
	got := mustParse(t, "\ufeff# Comment.\r\n\r\n\t"+busyLine+"\r\n")
	want := Line{
		Number: 3, Timed: true, At: 1500 * time.Millisecond, Client: "ann", Verb: "publish", Words: []string{"m1..m3", "n"},
		Options: []Option{{"key", "a #b"}, {"size", "1KiB"}}, Background: true, Expected: []Answer{Says("ok").With("offset", "4"), Says("->")},
	}
	if !reflect.DeepEqual(got, want) || got.Int("size", 0) != 1024 || got.Int("tries", 7) != 7 {
		t.Fatalf("got %#v", got)
	}
}

var badLines = map[string]string{
	"pubish m":                      `no verb "pubish"; the verbs are ack, admin`,
	"publish":                       "usage: publish NAMES",
	"publish m kye=k":               `has no option "kye"`,
	"publish m key = k":             "no space around the sign",
	"publish m key=a key=b":         "given twice",
	`publish m key="a`:              "do not close",
	"publish m3..m1":                "does not fit",
	"publish m->ok":                 "does not fit",
	"publish m ->":                  "an answer is missing",
	"publish m -> ok |":             "an answer is missing",
	"publish m | ok":                "| is out of place",
	"publish m -> ok -> ok":         "-> is out of place",
	"publish m within=1s":           "go with an expected answer",
	"@soon publish m":               "is not a time",
	"@1s":                           "a verb is missing",
	"ann: crash n1":                 "only operations have a client",
	"crash n1 n2":                   "a word too many",
	"crash n1 -> ok":                "has no answer",
	"crash n1 at=nowhere":           "give a mark",
	"crash n1 at=boot":              "go together",
	"reached boot":                  "boot is no mark",
	"wipe all":                      "give a node",
	"partition n1 way=up":           "both or in or out or bridge",
	"partition n1 flap=1ms":         "at least 10ms",
	"loss rate=50":                  "1% to 100%",
	"sleep 5":                       "a duration such as 500ms",
	"sleep 2h":                      "up to 1h",
	"wait &":                        "wait for itself",
	"@1s cluster nodes=3":           "holds for the whole run",
	"\xff\xfep\x00":                 "not text in UTF-8",
	strings.Repeat(" ", MaxBytes+1): "split it",
}

func TestBadLinesSayWhatIsWrong(t *testing.T) {
	for text, want := range badLines {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnswersAreHeldAgainstWhatIsExpected(t *testing.T) {
	got := Says("m1", "m2", "m3").With("count", "3").With("attempt", "1")
	for expected, want := range map[string]bool{
		"": true, "-> m1..m3": true, "-> count=3": true, "-> m1 m2 m3 attempt=1": true, "-> nothing | m1..m3": true,
		"-> m1 m2": false, "-> m3 m2 m1": false, "-> m1..m3 count=2": false, "-> offset=1": false, "-> m1 count=3 | m1..m3 count=1": false,
	} {
		if l := mustParse(t, "fetch "+expected); l.Accepts(got) != want {
			t.Errorf("%s: want %t", expected, want)
		}
	}
}

func TestRangesStandForTheirNames(t *testing.T) {
	for short, long := range map[string]string{"m8..m11": "m8 m9 m10 m11", "m1 m2 n3": "m1 m2 n3", "x 1..3 m01": "x 1 2 3 m01"} {
		if got := Expand(strings.Fields(short)); !slices.Equal(got, strings.Fields(long)) {
			t.Errorf("%s expands to %v", short, got)
		}
		if got := Abridge(strings.Fields(long)); !slices.Equal(got, strings.Fields(short)) {
			t.Errorf("%s is abridged to %v", long, got)
		}
	}
}

func TestALineNamesItsNodesAndPartitions(t *testing.T) {
	for text, want := range map[string]string{
		"loss A,leader:t/1 to=n2 of=raft": "A leader:t/1 n2; t/1", "elect follower:t of=u": "follower:t; u t", "publish m via=B": "B; ",
	} {
		l := mustParse(t, text)
		if got := strings.Join(l.Nodes(), " ") + "; " + strings.Join(l.Partitions(), " "); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

// A trace stores printed lines, so whatever is accepted must mean the same when it is read again.
func FuzzLinesPrintAsTheyParse(f *testing.F) {
	for _, text := range []string{busyLine, "clock all jump=-365d drift=5ppm", "@1us fetch -> m1 m2 m3 n1..n2", "topic t retain=1h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lines, _ := Parse(text) // It must not panic, and returns no lines with an error.
		for _, l := range lines {
			again := mustParse(t, l.String())
			again.Number = l.Number
			if !reflect.DeepEqual(spelledOut(l), spelledOut(again)) {
				t.Fatalf("%#v comes back as %#v", l, again)
			}
		}
	})
}

func spelledOut(l Line) Line {
	for i := range l.Expected {
		l.Expected[i].Words = Expand(l.Expected[i].Words)
	}
	return l
}
