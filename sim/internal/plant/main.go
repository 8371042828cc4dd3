// Command plant measures what the simulator catches. It compiles known bugs into the
// product, one at a time, and runs seeds 1, 2, ... with default settings until one fails.
//
//	go run ./sim/internal/plant [--seeds 2000] [--jobs N] [--json] [--list] [--quick] [NAME...]
//	go run ./sim/internal/plant --build FILE NAME
//
// A bug is caught when a checker rejects a seed that passes without it. Unless all are,
// plant exits with 1. Bugs go in through "go build -overlay", so the source holds no
// switch for them, and is never written. Each is a file in testdata:
//
//	area: dedup
//	bug: What it does, in one line.
//	quick: yes
//
//	An optional comment. The line "quick" marks a bug that --quick runs.
//	-- path/from/the/module/root.go --
//	text that stands exactly once in that file
//	-- becomes --
//	the text to take its place
//
// Further changes may follow, and apply in order. A text's last newline is no part of it.
// Start at [plant], then read search.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/detq/detq/sim/internal/overlay"
)

const workerPackage = "./sim/internal/plant/worker"

func main() { overlay.Main("plant", plant) }

func plant(ctx context.Context, args []string, out io.Writer) error {
	o, err := parseOptions(args, out)
	if err != nil {
		return err
	}
	root, err := overlay.ModuleRoot(ctx)
	if err != nil {
		return err
	}
	bugs, err := loadBugs(root)
	if err != nil {
		return err
	}
	chosen, err := o.choose(bugs)
	if err != nil {
		return err
	}
	if o.build != "" {
		return buildDetq(ctx, root, chosen[0], o)
	}
	r := newReport(out, o.json, chosen)
	if o.list {
		for _, b := range chosen {
			err = errors.Join(err, r.list(b))
		}
		return err
	}
	if !o.quick {
		bugs = chosen
	}
	checker, err := newTypechecker(ctx, root)
	if err != nil {
		return err
	}
	// All bugs are checked first, so that a stale one does not show only after a long search.
	if err := checker.checkAll(ctx, bugs); err != nil {
		return err
	}
	return searchAll(ctx, root, chosen, o, r)
}

// buildDetq writes the command detq with a bug in it, with which one can shrink and explain the bug's failures.
func buildDetq(ctx context.Context, root string, b *bug, o options) (err error) {
	patched, err := b.apply(root)
	if err != nil {
		return err
	}
	w, err := overlay.NewBuilder(root, o.jobs)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	built, err := w.Build(ctx, "detq", "./cmd/detq", patched)
	if err != nil {
		return fmt.Errorf("fix %s: it does not compile: %w", b.file(), err)
	}
	program, err := os.ReadFile(built) // The temporary directory may be on another file system.
	if err != nil {
		return err
	}
	return os.WriteFile(o.build, program, 0o777)
}

// searchAll builds a clean worker once, and then searches for a failing seed with each bug in turn.
func searchAll(ctx context.Context, root string, bugs []*bug, o options, r *report) (err error) {
	w, err := overlay.NewBuilder(root, o.jobs)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	clean, err := w.Build(ctx, "clean", workerPackage, nil)
	if err != nil {
		return err
	}
	for _, b := range bugs {
		result, err := searchOne(ctx, w, b, clean, o)
		if err != nil {
			return err
		}
		if err := r.add(result); err != nil {
			return err
		}
	}
	return r.verdict()
}

func searchOne(ctx context.Context, w *overlay.Builder, b *bug, clean string, o options) (row, error) {
	start := time.Now()
	patched, err := b.apply(w.Root)
	if err != nil {
		return row{}, err
	}
	planted, err := w.Build(ctx, "planted", workerPackage, patched)
	if err != nil {
		return row{}, fmt.Errorf("fix %s: it does not compile: %w", b.file(), err)
	}
	built := time.Now()
	found, err := runSearch(processesOf(ctx, planted), processesOf(ctx, clean), o.seeds, o.jobs)
	return row{b, found, seconds(built.Sub(start)), seconds(time.Since(built))}, err
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
