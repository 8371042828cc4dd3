// Bench measures detq beside JetStream, in one run on one machine.
//
// Each round starts a fresh three-process cluster of each on loopback, in turn,
// publishes the same messages with nats.go's PublishAsync, and checks that all were
// stored. Run it from this folder: go run .
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

type options struct {
	messages, bodyBytes, pending, rounds int
	ids                                  bool
	dir                                  string
}

func main() {
	if config := os.Getenv(jetStreamVariable); config != "" {
		exitOn(serveJetStream(config))
		return
	}
	var o options
	flag.IntVar(&o.messages, "messages", 500_000, "messages in each round")
	flag.IntVar(&o.bodyBytes, "bytes", 128, "size of a body")
	flag.IntVar(&o.pending, "pending", 4000, "publishes without a reply at once; 4000 is nats.go's default")
	flag.IntVar(&o.rounds, "rounds", 5, "rounds for each system")
	flag.BoolVar(&o.ids, "ids", false, "give each message an id, so that both systems deduplicate")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "where the data folders go; it must be on a real disk")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	exitOn(err)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	if o.messages < 1 || o.pending < 1 || o.rounds < 1 || o.bodyBytes < 8 {
		return errors.New("-messages, -pending and -rounds must be at least 1, and -bytes at least 8")
	}
	dir, err := os.MkdirTemp(o.dir, "detq-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary := filepath.Join(dir, "detq")
	if out, err := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", binary, "./cmd/detq").CombinedOutput(); err != nil {
		return fmt.Errorf("build detq: %w: %s; run this from the bench folder", err, out)
	}
	systems := []system{detq{binary}, jetStream{}}
	rates := make([][]float64, len(systems))
	for round := range o.rounds {
		for i, s := range systems {
			rate, err := measure(ctx, s, filepath.Join(dir, "data"), o)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name(), err)
			}
			fmt.Fprintf(os.Stderr, "round %d: %s: %.0f/s\n", round+1, s.name(), rate)
			rates[i] = append(rates[i], rate)
		}
	}
	fmt.Printf("PublishAsync, %d messages of %d bytes, 3 replicas, %d rounds\n", o.messages, o.bodyBytes, o.rounds)
	for i, s := range systems {
		fmt.Printf("%-24s median %7.0f/s   (%.0f to %.0f)\n", s.name(), median(rates[i]), slices.Min(rates[i]), slices.Max(rates[i]))
	}
	fmt.Printf("%-24s %.2f\n", "ratio", median(rates[0])/median(rates[1]))
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
