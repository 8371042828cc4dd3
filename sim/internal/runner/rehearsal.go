package runner

import (
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload/oversight"
)

// newStage returns a second cluster for a rehearsal. All checkers that watch the nodes watch it too.
func newStage(p *plan.Plan) oversight.Stage {
	r := New(p)
	return oversight.Stage{
		Cluster:   r.Cluster,
		Clients:   r.Workloads.Clients,
		Drills:    &oversight.Drills{Monitor: r.Checkers.Monitor, Faults: r.Faults, AwaitTopology: r.Checkers.AwaitTopology},
		WatchTime: r.Checkers.WatchTime,
		Play:      func(script func(*cluster.Proc)) *trace.Violation { return r.Play(Options{}, script).Violation },
	}
}
