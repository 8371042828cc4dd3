package runner

import (
	"maps"
	"slices"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
	"github.com/detq/detq/sim/internal/workload/byhand"
	"github.com/detq/detq/sim/internal/workload/catalogmodel"
	"github.com/detq/detq/sim/internal/workload/examine"
	"github.com/detq/detq/sim/internal/workload/features"
	"github.com/detq/detq/sim/internal/workload/founding"
	"github.com/detq/detq/sim/internal/workload/keys"
	"github.com/detq/detq/sim/internal/workload/oversight"
	"github.com/detq/detq/sim/internal/workload/sdkuser"
	"github.com/detq/detq/sim/internal/workload/shipping"
	"github.com/detq/detq/sim/internal/workload/sqsmodel"
	"github.com/detq/detq/sim/internal/workload/users"
)

// A modelledWorkload has a package of its own, with a model of what its requests must be answered.
type modelledWorkload interface {
	// Perform carries out a step that has the workload's verb. Steps of different clients may overlap.
	Perform(p *cluster.Proc, c *workload.Client, s *plan.Step)
	// Finish makes the workload's last checks, once the cluster has recovered. It is called even if there was no step.
	Finish(p *cluster.Proc, c *workload.Client)
}

// newModelledWorkloads returns those workloads by their verbs.
func (r *Run) newModelledWorkloads() map[string]modelledWorkload {
	return map[string]modelledWorkload{
		"inspect":      oversight.Inspections{Monitor: r.Checkers.Monitor},
		"drill":        r.newDrills(),
		"rehearse":     oversight.Rehearsals{NewStage: newStage},
		"manage":       &catalogmodel.Workload{},
		"found":        founding.Workload{NewRun: newFoundingRun},
		"sqs":          sqsmodel.New(),
		"sdk":          sdkuser.New(r.Cluster, r.Faults),
		"by-hand":      byhand.New(),
		"keys":         keys.Workload{},
		"users":        users.New(),
		"shipping":     shipping.New(r.Workloads),
		"features":     &features.Workload{},
		"examine-disk": examine.New(r.Faults),
	}
}

func (r *Run) finishModelledWorkloads(p *cluster.Proc, c *workload.Client) {
	for _, verb := range slices.Sorted(maps.Keys(r.modelled)) {
		r.modelled[verb].Finish(p, c)
	}
}
