// Apicheck compares the documented Go API of two source trees with apidiff. It fails if the newer
// one breaks that API, unless its changelog gives the step. Run it with .ci/api.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// documented are the packages that users' programs import, as paths in the module.
var documented = []string{"client", "server", "sim", "linearizability"}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: apicheck OLD-TREE NEW-TREE")
		os.Exit(2)
	}
	err := check(os.Args[1], os.Args[2], documented)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println("The Go API has no break without an upgrade step.")
}

func check(oldDir, newDir string, documented []string) error {
	before, err := load(oldDir)
	if err != nil {
		return err
	}
	after, err := load(newDir)
	if err != nil {
		return err
	}
	breaks, err := compare(before, after, documented)
	if err != nil {
		return err
	}
	changelog, err := os.ReadFile(filepath.Join(newDir, "CHANGELOG.md"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	steps := upgradeSteps(string(changelog))
	var unexplained []error
	for _, b := range breaks {
		if !names(steps, b.symbol) {
			unexplained = append(unexplained, fmt.Errorf("  `%s`: %s", b.symbol, b.change))
		}
	}
	if len(unexplained) > 0 {
		return fmt.Errorf("these changes break programs that were written for the last release:\n%w\n"+
			"Undo each, or give its step in CHANGELOG.md: name it as it stands here, under %q in the first section",
			errors.Join(unexplained...), stepsHeading)
	}
	return nil
}
