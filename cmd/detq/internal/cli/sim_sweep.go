package cli

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/sweep"
	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/shell"
	"github.com/detq/detq/sim"
)

const (
	defaultSeedCount   = 20  // How many seeds run when none are named.
	seedsForMarkReport = 100 // With fewer seeds than this, it means little that none has reached a mark.
	maxJobs            = 1024
)

// sweepOptions are the flags that "sim run" and "sim play" share.
type sweepOptions struct {
	seed, seeds     string
	defaultSeeds    string // What --seeds is if no seed is named. If it is empty too, they start at random.
	shard           string
	traceDir, junit string
	limit           api.Duration
	jobs            int
}

func (o *sweepOptions) addFlags(cmd *cobra.Command, defaultSeeds, defaultHelp string) {
	f := cmd.Flags()
	o.defaultSeeds = defaultSeeds
	f.StringVar(&o.seed, "seed", "", "run this one seed")
	f.StringVar(&o.seeds, "seeds", "", "run FIRST..LAST, both included (default: "+defaultHelp+")")
	f.Var(&o.limit, "for", "start no seed after this much wall time")
	f.IntVar(&o.jobs, "jobs", runtime.GOMAXPROCS(0), "seeds to run at once; it changes no result")
	f.StringVar(&o.shard, "shard", "1/1", "run only every Nth seed, from the Ith on: I/N")
	f.StringVar(&o.traceDir, "trace-dir", "detq-traces", "directory for the traces of failures")
	f.StringVar(&o.junit, "junit", "", "also write the results to this file, as JUnit XML")
}

// A seedRange is every stride-th seed from first to last.
type seedRange struct {
	first, last, stride sim.Seed
}

func (s seedRange) count() int64 {
	if s.first > s.last {
		return 0
	}
	return int64((s.last-s.first)/s.stride + 1)
}

// chooseSeeds checks the flags, and returns the seeds that this --shard is to run.
func (o *sweepOptions) chooseSeeds(cmd *cobra.Command) (s seedRange, err error) {
	indexText, countText, _ := strings.Cut(o.shard, "/")
	shardIndex, indexErr := strconv.ParseUint(indexText, 10, 20)
	shardCount, countErr := strconv.ParseUint(countText, 10, 20)
	named := cmd.Flags().Changed("seed") || cmd.Flags().Changed("seeds")
	switch {
	case indexErr != nil || countErr != nil || shardIndex < 1 || shardIndex > shardCount:
		return s, usagef("--shard is %q; write I/N, such as 2/4, with I from 1 to N", o.shard)
	case o.jobs < 1 || o.jobs > maxJobs:
		return s, usagef("--jobs is %d; give 1 to %d", o.jobs, maxJobs)
	case cmd.Flags().Changed("for") && o.limit == 0:
		return s, usagef("--for is 0, so nothing would run; give a time such as 10m")
	case o.seed != "" && o.seeds != "":
		return s, usagef("there is both --seed and --seeds; give one")
	case named:
		s, err = parseSeeds(o.seed, o.seeds)
	case o.limit > 0:
		s = seedRange{first: rand.N(sim.MaxSeed / 2), last: sim.MaxSeed}
		term.Notef("Running seeds from %d on, for %s", s.first, o.limit)
	case o.defaultSeeds != "":
		s, err = parseSeeds("", o.defaultSeeds)
	default:
		s.first = rand.N(sim.MaxSeed / 2)
		s.last = s.first + defaultSeedCount - 1
		term.Notef("Running --seeds %d..%d", s.first, s.last)
	}
	s.first += sim.Seed(shardIndex - 1)
	s.stride = sim.Seed(shardCount)
	return s, err
}

// parseSeeds reads the value of --seed, or if that is empty the value of --seeds.
func parseSeeds(one, many string) (seedRange, error) {
	first, last, _ := strings.Cut(many, "..")
	a, errA := strconv.ParseUint(cmp.Or(one, first), 10, 53)
	b, errB := strconv.ParseUint(cmp.Or(one, last), 10, 53)
	if errA != nil || errB != nil || a > b {
		return seedRange{}, usagef("%q names no seeds; write --seed N or --seeds FIRST..LAST, with whole numbers below 2^53, the lower first",
			one+many)
	}
	return seedRange{first: sim.Seed(a), last: sim.Seed(b)}, nil
}

// each yields every job with every seed, until --for has passed. The first seed always runs.
func (o *sweepOptions) each(jobs []sweep.Job, s seedRange, started time.Time) iter.Seq[sweep.Job] {
	return func(yield func(sweep.Job) bool) {
		for seed := s.first; seed <= s.last; seed += s.stride {
			timeIsUp := o.limit != 0 && time.Since(started) >= time.Duration(o.limit)
			if timeIsUp && seed != s.first {
				return
			}
			for _, job := range jobs {
				job.Seed = seed
				job.TraceDir = o.traceDir
				if !yield(job) {
					return
				}
			}
		}
	}
}

// sweep runs the jobs, prints a summary, and returns the error that sets the exit status.
func (o *sweepOptions) sweep(cmd *cobra.Command, jobs []sweep.Job) error {
	s, err := o.chooseSeeds(cmd)
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // A reader that ends early must not keep the JUnit report from being written.
	var stats sweep.Stats
	var junit *os.File
	if o.junit != "" { // It is created first, so that a wrong path does not waste a long run.
		junit, err = os.Create(o.junit)
		if err != nil {
			return fmt.Errorf("%w; give --junit a file in a directory that exists", err)
		}
	}
	started := time.Now()
	err = o.collect(cmd, &stats, jobs, s)
	if junit != nil {
		err = errors.Join(err, stats.WriteJUnit(junit), junit.Close())
	}
	noun := "seed"
	if jobs[0].Scenario != "" {
		noun = "run"
	} else if stats.Ran >= seedsForMarkReport {
		noteMarks(stats.Marks())
	}
	passed := stats.Ran - stats.Violated - stats.Undecided
	term.Notef("%d of %s passed in %s.", passed, term.Plural(stats.Ran, noun), time.Since(started).Round(100*time.Millisecond))
	switch {
	case stats.Violated > 0:
		return exitError{errors.Join(fmt.Errorf("checkers found violations in %s", term.Plural(stats.Violated, noun)), err), exitViolation}
	case stats.Undecided > 0:
		return errors.Join(fmt.Errorf("checkers could not decide %s", term.Plural(stats.Undecided, noun)), err)
	case cmd.Context().Err() != nil:
		return errors.New("interrupted before the last seed")
	default:
		return err
	}
}

// collect runs the jobs in worker processes, prints each report as it comes, and adds it to stats.
func (o *sweepOptions) collect(cmd *cobra.Command, stats *sweep.Stats, jobs []sweep.Job, s seedRange) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	const barSteps = 1000
	started := time.Now()
	total := float64(s.count()) * float64(len(jobs))
	bar := term.NewProgress(true, barSteps+1)
	defer bar.Close()
	out := bar.Beside(os.Stdout)
	pool := sweep.Pool{Size: o.jobs, Command: []string{self, "sim", "worker"}}
	for r, err := range pool.Run(cmd.Context(), o.each(jobs, s, started)) {
		if err != nil {
			return err
		}
		text := describeRun(r.Result) + replayAdvice(r)
		stats.Add(r, text)
		if wantsJSON(cmd) {
			text = string(api.MustMarshal(r))
		}
		if _, err := fmt.Fprintln(out, text); err != nil {
			return err
		}
		if wantsJSON(cmd) && !r.OK {
			_, _ = fmt.Fprintf(bar.Beside(os.Stderr), "seed %d failed%s\n", r.Seed, replayAdvice(r)) // There is nowhere to report a failure.
		}
		done := float64(stats.Ran) / total
		if o.limit > 0 {
			done = min(max(done, time.Since(started).Seconds()/time.Duration(o.limit).Seconds()), 1)
		}
		bar.Show(int64(done*barSteps), fmt.Sprintf("%d run, %d failed", stats.Ran, stats.Violated+stats.Undecided))
	}
	return nil
}

func noteMarks(marks []sweep.MarkCount) {
	if rarest := marks[0]; rarest.Runs > 0 {
		term.Notef("All %d marks were reached; the rarest, %s, by %s.", len(marks), rarest.Mark, term.Plural(rarest.Runs, "seed"))
		return
	}
	term.Notef("No seed has reached these marks:")
	for _, r := range marks {
		if r.Runs == 0 {
			term.Notef("  %s: %s", r.Mark, r.Mark.Meaning())
		}
	}
}

func describeRun(r sim.Result) string {
	name := strings.TrimSpace(fmt.Sprint(term.SafeLines(r.Scenario), " seed ", r.Seed))
	if v := r.Violation; v != nil {
		return fmt.Sprintf("%s FAILED the %s checker at event %d: %s", name, v.Checker, v.Event, term.SafeLines(v.Description))
	}
	return fmt.Sprintf("%s ok: %s, %.0f s, %s, %s, hash %s",
		name, term.Plural(r.Nodes, "node"), r.SimSeconds,
		term.Plural(r.Operations, "operation"), term.Plural(countFaults(r), "fault"), r.TraceHash)
}

func countFaults(r sim.Result) (n int) {
	for _, count := range r.Faults {
		n += count
	}
	return n
}

func replayAdvice(r sweep.Report) string {
	switch {
	case r.OK:
		return ""
	case r.Trace == "":
		return fmt.Sprintf("\n  its trace could not be saved: %s; give another --trace-dir, and --seed %d", r.TraceError, r.Seed)
	default:
		return "\n  replay it with: detq sim replay " + shellPath(r.Trace)
	}
}

// shellPath writes a path so that, pasted into a shell, it is one argument and is not taken for a flag.
func shellPath(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	return shell.Word(path)
}
