package main

import (
	"encoding/json"
	"os"

	"github.com/detq/detq/sim"
)

// An order is a search to make, or with Config one run. It has the JSON of the order in the command plant.
type order struct {
	Guided bool
	First  sim.Seed
	Runs   int
	Config *sim.Config
}

// A finding is where a search has ended.
type finding struct {
	Runs      int
	Config    sim.Config
	Violation *sim.Violation // Nil if the search has found none.
}

// race carries out an order, and prints what it has found.
func race(text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	if o.Config != nil {
		return json.NewEncoder(os.Stdout).Encode(finding{1, *o.Config, sim.Run(*o.Config).Violation})
	}
	return json.NewEncoder(os.Stdout).Encode(search(o))
}

// search makes the runs that "detq sim run" would, up to the first that a checker objects to.
func search(o order) (f finding) {
	var guide sim.Guide
	var results []sim.Result
	for f.Runs < o.Runs {
		f.Config = sim.Config{Seed: o.First + sim.Seed(f.Runs)}
		if o.Guided {
			for guide.AwaitsResult() {
				guide.Learn(results[0])
				results = results[1:]
			}
			f.Config = guide.Next(f.Config)
		}
		result := sim.Run(f.Config)
		results = append(results, result)
		f.Runs++
		if !result.OK && !result.Violation.Undecided {
			f.Violation = result.Violation
			break
		}
	}
	return f
}
