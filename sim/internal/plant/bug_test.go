package main

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/detq/detq/sim/internal/overlay"
)

const header = "area: dedup\nbug: It forgets.\n"

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func mustParse(t *testing.T, changes string) *bug {
	t.Helper()
	b, err := parseBug("trial", []byte(header+changes))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func realBugs(t *testing.T) (root string, bugs []*bug) {
	t.Helper()
	root, err := overlay.ModuleRoot(t.Context())
	if err == nil {
		bugs, err = loadBugs(root)
	}
	if err != nil {
		t.Fatal(err)
	}
	return root, bugs
}

func TestEveryBugApplies(t *testing.T) {
	root, bugs := realBugs(t)
	all := map[string]int{}
	quick := 0
	for _, b := range bugs {
		if _, err := b.apply(root); err != nil {
			t.Error(err)
		}
		all[b.Area]++
		if b.quick {
			quick++
		}
	}
	want := map[string]int{"storage": 7, "replication": 5, "routing": 7, "dedup": 3, "leases": 6, "outbox": 7, "costs": 6, "harness": 1}
	if !maps.Equal(all, want) {
		t.Errorf("the areas have %v bugs, want %v", all, want)
	}
	if quick != 2 { // Each takes a build of the whole simulator.
		t.Errorf("%d bugs are marked quick, want 2", quick)
	}
}

func TestAChangeMustFitExactlyOnce(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, "a.go")
	if err := os.WriteFile(path, []byte("one two two aaa\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	patched, err := mustParse(t, "-- a.go --\none\n-- becomes --\n1\n-- a.go --\n aaa\n-- becomes --\n").apply(root)
	if want := "1 two two\n"; err != nil || patched[path] != want {
		t.Errorf("got %q and %v, want %q", patched, err, want)
	}
	for section, want := range map[string]string{
		"-- a.go --\nthree": "no longer has",
		"-- a.go --\ntwo":   "more than once",
		"-- a.go --\naa":    "more than once",
		"-- b.go --\none":   "name the file",
	} {
		_, err := mustParse(t, section+"\n-- becomes --\nx\n").apply(root)
		wantError(t, err, want, "fix "+bugDir+"/trial.txtar")
	}
}

func TestAMalformedBugIsRefused(t *testing.T) {
	const sound = "-- a.go --\nx\n-- becomes --\ny\n"
	for text, want := range map[string]string{
		"area: moon\nbug: b\n" + sound:                  "give one of storage",
		"area: dedup\n" + sound:                         "what it does",
		header + "quick: no\n" + sound:                  `"quick: no"`,
		header:                                          "changes nothing",
		header + "-- a.go --\nx\n":                      "no new text",
		header + "-- a.go --\n-- becomes --\ny\n":       "replaces nothing",
		header + "-- a.go --\nx\n-- becomes --\nx\n":    "replaces nothing",
		header + "-- ../a.go --\nx\n-- becomes --\ny\n": "no Go file of the module",
	} {
		_, err := parseBug("trial", []byte(text))
		wantError(t, err, want, "trial.txtar")
	}
}

func TestABugMustCompileIntoTheSimulator(t *testing.T) {
	root, _ := realBugs(t)
	checker, err := newTypechecker(t.Context(), root)
	if err != nil {
		t.Fatal(err)
	}
	const worker = "-- sim/internal/plant/worker/main.go --\n"
	if err := checker.check(mustParse(t, worker+"(800)\n-- becomes --\n(100)\n")); err != nil {
		t.Error(err)
	}
	for changes, want := range map[string]string{
		worker + "(800)\n-- becomes --\n(true)\n":                              "does not compile",
		"-- sim/sim.go --\nfunc Run(\n-- becomes --\nfunc Walk(\n":             "undefined: sim.Run",
		"-- sim/internal/plant/main.go --\nfunc main(\n-- becomes --\nfunc m(": "does not use",
	} {
		wantError(t, checker.check(mustParse(t, changes)), want, "trial.txtar")
	}
}
