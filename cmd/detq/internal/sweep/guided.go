package sweep

import (
	"context"
	"iter"

	"github.com/detq/detq/sim"
)

// guided yields, for each job, the run that a guide chooses in its place. It takes the results of those runs from a channel, in their order.
func guided(ctx context.Context, guide *sim.Guide, jobs iter.Seq[Job], results <-chan sim.Result) iter.Seq[Job] {
	return func(yield func(Job) bool) {
		for job := range jobs {
			for guide.AwaitsResult() {
				select {
				case r := <-results:
					guide.Learn(r)
				case <-ctx.Done():
					return
				}
			}
			chosen := guide.Next(sim.Config{Seed: job.Seed})
			job.Seed = chosen.Seed
			job.Variation = chosen.Variation
			if !yield(job) {
				return
			}
		}
	}
}
