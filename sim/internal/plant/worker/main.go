// Command worker runs seeds for plant, which builds it with a bug compiled in.
//
// It reads one seed a line, and answers each with a line of JSON: the violation, or
// null. It ends after the first violation, since one may leave a goroutine running.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/detq/detq/sim"
)

func main() {
	debug.SetGCPercent(800) // A run keeps little, and allocates much.
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, "worker:", err)
		os.Exit(2)
	}
}

func serve() error {
	in := bufio.NewScanner(os.Stdin)
	out := json.NewEncoder(os.Stdout)
	for in.Scan() {
		seed, err := strconv.ParseUint(in.Text(), 10, 53)
		if err != nil {
			return fmt.Errorf("%q is no seed; give one number below 2^53 on each line", in.Text())
		}
		result := sim.Run(sim.Config{Seed: sim.Seed(seed)})
		if err := out.Encode(result.Violation); err != nil || !result.OK {
			return err
		}
	}
	return in.Err()
}
