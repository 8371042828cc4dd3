// Costs puts loads on detq that are within its limits and yet could cost it much: memory, disk, or the time of a step.
//
// Each load gets a fresh cluster of three processes on loopback, beside a witness that publishes to a topic of its own.
// Run it on Linux from the directory above, with "go run ./costs". Start reading at loads.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type options struct {
	detq    string
	only    string
	sizes   string
	timeout time.Duration
	verbose bool
}

func main() {
	var o options
	flag.StringVar(&o.detq, "detq", "", "the program to measure (default: build it)")
	flag.StringVar(&o.only, "only", "", "the loads to run, with commas between (default: all)")
	flag.StringVar(&o.sizes, "divide-by", "10,1", "what to divide each load's size by, with commas between")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Minute, "for one load")
	flag.BoolVar(&o.verbose, "verbose", false, "show the nodes' logs")
	flag.Parse()
	err := measureAll(o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "costs:", err)
		os.Exit(1)
	}
}

func measureAll(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	chosen, err := chooseLoads(o.only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "detq-costs-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // It is in the system's temporary directory anyway.
	if o.detq == "" {
		o.detq = filepath.Join(dir, "detq")
		build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", o.detq, "./cmd/detq")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build detq: %w: %s", err, output)
		}
	}
	fmt.Println("| Load | Size | Seconds | Peak MiB | Elections | Longest wait | Found |\n|---|--:|--:|--:|--:|--:|---|")
	failures := 0
	for _, l := range chosen {
		for text := range strings.SplitSeq(o.sizes, ",") {
			var divisor int
			if _, err := fmt.Sscan(text, &divisor); err != nil || divisor < 1 {
				return fmt.Errorf("-divide-by has %q; give whole numbers from 1", text)
			}
			size := max(l.size/divisor, 1)
			row, err := measure(ctx, o, dir, l, size)
			if err != nil {
				row.found = "FAILED: " + err.Error()
				failures++
			}
			fmt.Printf("| `%s` | %d | %.1f | %d | %d | %s | %s |\n",
				l.name, size, row.took.Seconds(), row.peakBytes>>20, row.elections, row.longestWait.Round(time.Millisecond), row.found)
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d loads have failed", failures)
	}
	return nil
}

func chooseLoads(only string) (chosen []load, err error) {
	if only == "" {
		return loads, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(loads, func(l load) bool { return l.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no load %q; loads.go lists them", name)
		}
		chosen = append(chosen, loads[i])
	}
	return chosen, nil
}
