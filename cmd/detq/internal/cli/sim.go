package cli

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/sim"
)

// unaskedSeeds is how many seeds run when none are named.
const unaskedSeeds = 20

type simOptions struct {
	seed, seeds, faults string
	jobs, nodes         int
}

func simCommand() *cobra.Command {
	var o simOptions
	run := &cobra.Command{
		Use: "run", Short: "Run seeded simulations of a cluster under faults, and check them", Args: operands,
		Long: `Run whole clusters on simulated networks, disks and clocks, and check every history.
A seed decides the cluster, the workload and the faults, and always gives the same run.

Exit status: 0 if all seeds pass, 3 if a checker found a violation, 1 if one could not decide.`,
		Example: "  detq sim run --seeds 1..1000\n  detq sim run --seed 42 --nodes 5 --faults partition,power-cut --json",
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	f := run.Flags()
	f.StringVar(&o.seed, "seed", "", "run this one seed")
	f.StringVar(&o.seeds, "seeds", "", fmt.Sprintf("run FIRST..LAST, both included (default: %d from a random start)", unaskedSeeds))
	f.IntVar(&o.jobs, "jobs", runtime.GOMAXPROCS(0), "seeds to run at once; it changes no result")
	f.IntVar(&o.nodes, "nodes", 0, "size of the cluster (default: each seed chooses 1, 3 or 5)")
	f.StringVar(&o.faults, "faults", "", `kinds of fault with commas between, or "none" (default: each seed chooses)`)
	return noun("sim", "Simulate a cluster under faults", run)
}

func (o *simOptions) span() (first, last sim.Seed, err error) {
	firstText, lastText, _ := strings.Cut(o.seeds, "..")
	switch {
	case o.seed != "" && o.seeds != "":
		return 0, 0, usagef("there is both --seed and --seeds; give one")
	case o.seed != "":
		firstText, lastText = o.seed, o.seed
	case o.seeds == "":
		first = rand.N(sim.MaxSeed - unaskedSeeds)
		notef("Running --seeds %d..%d", first, first+unaskedSeeds-1)
		return first, first + unaskedSeeds - 1, nil
	}
	a, errA := strconv.ParseUint(firstText, 10, 53)
	b, errB := strconv.ParseUint(lastText, 10, 53)
	if errA != nil || errB != nil || a > b {
		return 0, 0, usagef("%q names no seeds; write --seed N or --seeds FIRST..LAST, with whole numbers below 2^53, the lower first", o.seed+o.seeds)
	}
	return sim.Seed(a), sim.Seed(b), nil
}

func (o *simOptions) config(cmd *cobra.Command) (cfg sim.Config, flags string, err error) {
	const maxJobs = 1024
	if o.jobs < 1 || o.jobs > maxJobs {
		return cfg, "", usagef("--jobs is %d; give 1 to %d", o.jobs, maxJobs)
	}
	if cmd.Flags().Changed("nodes") {
		if cfg.Nodes, flags = o.nodes, fmt.Sprintf(" --nodes %d", o.nodes); o.nodes < 1 || o.nodes > sim.MaxNodes {
			return cfg, "", usagef("--nodes is %d; give 1 to %d", o.nodes, sim.MaxNodes)
		}
	}
	if cmd.Flags().Changed("faults") {
		if cfg.Faults, err = sim.ParseFaults(o.faults); err != nil {
			return cfg, "", usagef("%v", err)
		}
		flags += " --faults " + strings.ReplaceAll(o.faults, " ", "")
	}
	return cfg, flags, nil
}

// simulate runs seeds in parallel, and hands out their results in order.
func simulate(ctx context.Context, cfg sim.Config, first, last sim.Seed, jobs int) <-chan chan sim.Result {
	results, slots := make(chan chan sim.Result, 4*jobs), make(chan struct{}, jobs)
	go func() {
		defer close(results)
		for cfg.Seed = first; cfg.Seed <= last && ctx.Err() == nil; cfg.Seed++ {
			result := make(chan sim.Result, 1)
			results <- result
			slots <- struct{}{}
			go func(cfg sim.Config) {
				result <- sim.Run(cfg)
				<-slots
			}(cfg)
		}
	}()
	return results
}

func (o *simOptions) run(cmd *cobra.Command) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(800) // A run keeps little and allocates much, so this saves a quarter of its time.
	}
	cfg, flags, err := o.config(cmd)
	if err != nil {
		return err
	}
	first, last, err := o.span()
	if err != nil {
		return err
	}
	started, ran, violated, undecided := time.Now(), 0, 0, 0
	for result := range simulate(cmd.Context(), cfg, first, last, o.jobs) {
		r := <-result
		if ran++; !r.OK && r.Violation.Undecided {
			undecided++
		} else if !r.OK {
			violated++
		}
		if err := show(cmd, r, func(t *table) { describeRun(t, r, flags) }); err != nil {
			return err
		}
	}
	notef("%d of %s passed in %s.", ran-violated-undecided, plural(ran, "seed"), time.Since(started).Round(100*time.Millisecond))
	switch {
	case violated > 0:
		return exitError{fmt.Errorf("checkers found violations in %s", plural(violated, "seed")), exitViolation}
	case undecided > 0:
		return fmt.Errorf("checkers could not decide %s", plural(undecided, "seed"))
	case ran <= int(last-first):
		return errors.New("interrupted before the last seed")
	default:
		return nil
	}
}

func describeRun(t *table, r sim.Result, flags string) {
	faults := 0
	for _, n := range r.Faults {
		faults += n
	}
	if r.OK {
		t.linef("seed %d ok: %s, %.0f s, %s, %s, hash %s",
			r.Seed, plural(r.Nodes, "node"), r.SimSeconds, plural(r.Operations, "operation"), plural(faults, "fault"), r.TraceHash)
		return
	}
	t.linef("seed %d FAILED the %s checker at event %d: %s", r.Seed, r.Violation.Checker, r.Violation.Event, r.Violation.Description)
	t.linef("  repeat it with: detq sim run --seed %d%s", r.Seed, flags)
}
