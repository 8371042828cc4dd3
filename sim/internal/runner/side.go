package runner

import (
	"github.com/detq/detq/sim/internal/check"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload/founding"
	"github.com/detq/detq/sim/internal/workload/oversight"
)

// Restores, foundings and rehearsals take place on a second cluster, beside the run's. All checkers that watch the nodes watch it too.

func (r *Run) asSideRun() check.SideRun {
	play := func(script func(*cluster.Proc)) *trace.Violation { return r.Play(Options{}, script).Violation }
	return check.SideRun{Cluster: r.Cluster, Clients: r.Workloads.Clients, Play: play}
}

func newSideRun(p *plan.Plan) check.SideRun { return New(p).asSideRun() }

func newFoundingRun(p *plan.Plan) founding.Run {
	r := New(p)
	return founding.Run{SideRun: r.asSideRun(), Checkers: r.Checkers, Faults: r.Faults}
}

func newStage(p *plan.Plan) oversight.Stage {
	r := New(p)
	return oversight.Stage{SideRun: r.asSideRun(), Drills: r.newDrills(), WatchTime: r.Checkers.WatchTime}
}

func (r *Run) newDrills() *oversight.Drills {
	return &oversight.Drills{Monitor: r.Checkers.Monitor, Faults: r.Faults, AwaitTopology: r.Checkers.AwaitTopology}
}
