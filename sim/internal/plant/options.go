package main

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"github.com/spf13/pflag"
)

const (
	maxSeeds = 1_000_000
	maxJobs  = 256
)

type options struct {
	seeds, jobs       int
	json, list, quick bool
	build             string // The file for a detq that has the bug, or "".
	names             []string
}

func parseOptions(args []string, help io.Writer) (options, error) {
	var o options
	flags := pflag.NewFlagSet("plant", pflag.ContinueOnError)
	flags.IntVar(&o.seeds, "seeds", 2000, "how many seeds a bug must survive to fail the run")
	flags.IntVar(&o.jobs, "jobs", min(runtime.GOMAXPROCS(0), maxJobs), "how many seeds to run at once")
	flags.BoolVar(&o.json, "json", false, "print a line of JSON for each bug")
	flags.BoolVar(&o.list, "list", false, "list the bugs, and run none")
	flags.BoolVar(&o.quick, "quick", false, "check that all bugs apply and compile, and run two")
	flags.StringVar(&o.build, "build", "", "write a detq that has the one named bug to this file, and run no seed")
	flags.Usage = func() {
		// There is nowhere to report a failure of this write.
		_, _ = fmt.Fprintf(help, "Usage: go run ./sim/internal/plant [flags] [NAME...]\n\n%s", flags.FlagUsages())
	}
	err := flags.Parse(args)
	o.names = flags.Args()
	switch {
	case err != nil:
		return o, fmt.Errorf("%w; see --help", err)
	case o.seeds < 1 || o.seeds > maxSeeds:
		return o, fmt.Errorf("--seeds is %d; give 1 to %d", o.seeds, maxSeeds)
	case o.jobs < 1 || o.jobs > maxJobs:
		return o, fmt.Errorf("--jobs is %d; give 1 to %d", o.jobs, maxJobs)
	case o.quick && len(o.names) > 0:
		return o, errors.New("--quick chooses its own bugs; leave out either it or the names")
	case o.build != "" && (len(o.names) != 1 || o.list):
		return o, errors.New("--build makes a detq with one bug; give one name, and no --list")
	default:
		return o, nil
	}
}

// choose returns the bugs to run.
func (o options) choose(bugs []*bug) ([]*bug, error) {
	for _, name := range o.names {
		if !slices.ContainsFunc(bugs, func(b *bug) bool { return b.Name == name }) {
			return nil, fmt.Errorf("there is no bug %q; see them all with --list", name)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(bugs), func(b *bug) bool {
		notQuick := o.quick && !b.quick
		notNamed := len(o.names) > 0 && !slices.Contains(o.names, b.Name)
		return notQuick || notNamed
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf(`there is no bug to run; add one to %s, with "quick: yes" if it is for --quick`, bugDir)
	}
	return chosen, nil
}
