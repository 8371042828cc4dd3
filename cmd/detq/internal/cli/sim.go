package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/sweep"
	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/textfile"
	"github.com/detq/detq/sim"
)

const sweepStatuses = `Each failure saves a trace, and prints the command that replays it.
Exit status: 0 if all pass, 3 if a checker found a violation, 1 if one could not decide.`

func simCommand() *cobra.Command {
	worker := &cobra.Command{
		Use: "worker", Hidden: true, Args: operands,
		RunE: func(*cobra.Command, []string) error { return sweep.Serve(os.Stdin, os.Stdout) },
	}
	return noun("sim", "Simulate a cluster under faults", simRunCommand(), simPlayCommand(), simReplayCommand(), simShrinkCommand(),
		simExplainCommand(), simViewCommand(), simExportCommand(), simCheckCommand(), simMarksCommand(), worker)
}

func simRunCommand() *cobra.Command {
	var o sweepOptions
	var job sweep.Job
	var faults string
	cmd := &cobra.Command{
		Use: "run", Short: "Run seeded simulations of a cluster under faults, and check them", Args: operands,
		Long: `Run whole clusters on simulated networks, disks and clocks, and check every history.
A seed decides the cluster, the workload and the faults, and always gives the same run.

` + sweepStatuses,
		Example: `  detq sim run --seeds 1..1000
  detq sim run --for 10m --junit sim.xml
  detq sim run --seeds 1..40000 --shard 2/4
  detq sim run --seed 42 --nodes 5 --faults partition,power-cut --json`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("nodes") && (job.Nodes < 1 || job.Nodes > sim.MaxNodes) {
				return usagef("--nodes is %d; give 1 to %d", job.Nodes, sim.MaxNodes)
			}
			if cmd.Flags().Changed("faults") {
				job.Faults, err = sim.ParseFaults(faults)
				if err != nil {
					return usagef("%v", err)
				}
			}
			return o.sweep(cmd, []sweep.Job{job})
		},
	}
	o.addFlags(cmd, "", fmt.Sprintf("%d from a random start, or as many as --for allows", defaultSeedCount))
	cmd.Flags().IntVar(&job.Nodes, "nodes", 0, "size of the cluster (default: each seed chooses 1, 3 or 5)")
	cmd.Flags().StringVar(&faults, "faults", "", `kinds of fault with commas between, or "none" (default: each seed chooses)`)
	return cmd
}

func simPlayCommand() *cobra.Command {
	var o sweepOptions
	var onlyList, onlyPrint bool
	cmd := &cobra.Command{
		Use: "play [SCENARIO...]", Short: "Run scenarios: faults and operations that are written down", Args: operands,
		Long: `Run scenarios with every checker on. Each is a file, or the name of one that is built in;
with none, all of those run. The seeds decide only the timing.

` + sweepStatuses,
		Example: "  detq sim play\n  detq sim play --list\n  detq sim play failover.scenario --seeds 1..100",
		RunE: func(cmd *cobra.Command, names []string) error {
			scenarios, err := findScenarios(names)
			if err != nil {
				return err
			}
			if onlyList || onlyPrint {
				return showScenarios(cmd, scenarios, onlyPrint)
			}
			var jobs []sweep.Job
			for _, s := range scenarios {
				jobs = append(jobs, sweep.Job{Scenario: s.Name(), Text: s.Text()})
			}
			return o.sweep(cmd, jobs)
		},
	}
	o.addFlags(cmd, "1..3", "1..3")
	cmd.Flags().BoolVar(&onlyList, "list", false, "only name the scenarios, and say what each shows")
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "only print their text")
	return cmd
}

// findScenarios reads each name as a file, or failing that as the name of a built-in scenario. With no names it returns all that are built in.
func findScenarios(names []string) (found []*sim.Scenario, err error) {
	builtIn := sim.Scenarios()
	if len(names) == 0 {
		return builtIn, nil
	}
	for _, name := range names {
		text, err := readScenario(name)
		if i := slices.IndexFunc(builtIn, func(s *sim.Scenario) bool { return s.Name() == name }); i >= 0 && err != nil {
			found = append(found, builtIn[i])
			continue
		}
		if err != nil {
			return nil, usagef("%v; give a file, or a name from: detq sim play --list", err)
		}
		s, err := sim.ParseScenario(name, text)
		if err != nil {
			return nil, usagef("%v", err)
		}
		found = append(found, s)
	}
	return found, nil
}

func readScenario(path string) (string, error) {
	const maxBytes = 8 << 20 // More than the parser accepts, so a longer file is refused and not cut short.
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // It was only read.
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(f), maxBytes))
	return string(text), err
}

func showScenarios(cmd *cobra.Command, scenarios []*sim.Scenario, whole bool) error {
	width := 0
	for _, s := range scenarios {
		width = max(width, len(s.Name()))
	}
	for _, s := range scenarios {
		entry := struct {
			Name string `json:"name"`
			Text string `json:"text"`
		}{s.Name(), s.Text()}
		if err := show(cmd, entry, func(t *term.Table) {
			first, _, _ := strings.Cut(s.Text(), "\n")
			if whole {
				t.Linef("%s", strings.TrimRight(s.Text(), "\n"))
			} else {
				t.Linef("%-*s  %s", width, s.Name(), term.Cell(strings.Trim(first, "# \r\ufeff")))
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

func simMarksCommand() *cobra.Command {
	return &cobra.Command{
		Use: "marks", Short: "List the rare paths that runs are to reach, and that faults can be aimed at", Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			type entry struct {
				Name    string `json:"name"`
				Meaning string `json:"meaning"`
			}
			var all struct {
				Marks []entry `json:"marks"`
			}
			for _, m := range mark.All() {
				all.Marks = append(all.Marks, entry{m.String(), m.Meaning()})
			}
			return show(cmd, all, func(t *term.Table) {
				for _, m := range all.Marks {
					t.Linef("%s\t%s", m.Name, m.Meaning)
				}
			})
		},
	}
}
