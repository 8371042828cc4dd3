//go:build upgrade && linux

package upgradetest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The exit statuses of the simulator's commands.
const (
	replayDiffers  = 1
	violationFound = 3
)

// Only failures save traces, so the old release runs on disks that lie about their syncs.
func TestTracesOfTheOldRelease(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	seeds := "25..25"
	if *long {
		seeds = "1..200"
	}
	recorded := oldRelease.try(t, "sim", "run", "--faults", "lying-fsync,power-cut", "--seeds", seeds, "--trace-dir", dir)
	traces, err := filepath.Glob(filepath.Join(dir, "*.trace"))
	must(t, err)
	if recorded.status != violationFound || len(traces) == 0 {
		t.Fatalf("the old release has saved no trace of the seeds %s; choose some that fail: %+v", seeds, recorded)
	}
	shrunk := filepath.Join(dir, "shrunk.trace")
	oldRelease.run(t, "sim", "shrink", traces[0], "-o", shrunk, "--for", "5s")

	for _, trace := range append(traces, shrunk) {
		t.Run(filepath.Base(trace), func(t *testing.T) {
			checkReplay(t, trace)
			checkView(t, trace)
			checkExport(t, trace)
		})
	}
}

// checkReplay wants the schedule run to its end. Its events may differ, as between any two builds.
func checkReplay(t *testing.T, trace string) {
	t.Helper()
	got := newRelease.try(t, "sim", "replay", trace, "--json")
	var replay struct {
		Events     int             `json:"events"`
		TraceHash  string          `json:"trace_hash"`
		Divergence json.RawMessage `json:"divergence"`
	}
	err := json.Unmarshal([]byte(got.stdout), &replay)
	if err != nil || replay.Events == 0 || replay.TraceHash == "" {
		t.Fatalf("the replay does not run to its end: %+v", got)
	}
	want := violationFound
	if replay.Divergence != nil {
		want = replayDiffers
	}
	if got.status != want {
		t.Errorf("the replay should exit with %d: %+v", want, got)
	}
}

func checkView(t *testing.T, trace string) {
	t.Helper()
	newRelease.run(t, "sim", "view", trace, "-o", trace+".html")
	page, err := os.ReadFile(trace + ".html")
	must(t, err)
	wantText(t, "the page", string(page), "</html>", "lying-fsync")
}

func checkExport(t *testing.T, trace string) {
	t.Helper()
	if newRelease.run(t, "sim", "export", trace) != oldRelease.run(t, "sim", "export", trace) {
		t.Error("the releases export different events or histories")
	}

	scenario := strings.TrimSuffix(trace, ".trace") + ".scenario"
	must(t, os.WriteFile(scenario, []byte(newRelease.run(t, "sim", "export", trace, "--scenario")), 0o600))
	played := newRelease.try(t, "sim", "play", scenario, "--seed", "1", "--trace-dir", t.TempDir())
	if played.status != 0 && played.status != violationFound {
		t.Errorf("the exported scenario does not play: %+v", played)
	}
}
