// Package runner puts the parts of the simulator together, and takes a plan through the phases of a run.
//
// Whatever goes wrong in a run, a panic or a hang included, comes back as the violation of
// an [Outcome]. Start at [Run], and read this file from the top for the course of a run.
package runner

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/check"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload"
	"github.com/detq/detq/sim/internal/workload/keys"
)

// A Run is a simulated cluster with its faults, its clients and its checkers. It can be played once.
type Run struct {
	Cluster   *cluster.Cluster
	Faults    *fault.Injector
	Workloads *workload.Workloads
	Checkers  *check.Checkers

	modelled  map[string]modelledWorkload
	queues    map[*workload.Actor]*stepQueue
	branching branching
	recovered bool // The cluster has got through its work, so the drains may end.
}

// New returns a run of a plan, whose hosts have yet to boot.
func New(p *plan.Plan) *Run {
	r := &Run{Cluster: cluster.New(p), queues: map[*workload.Actor]*stepQueue{}}
	r.Faults = fault.New(r.Cluster)
	r.Workloads = workload.New(r.Cluster, r.Faults)
	r.Checkers = check.New(r.Cluster, r.Faults, r.Workloads)
	r.modelled = r.newModelledWorkloads()
	r.Cluster.Attach(r.Faults, r.Checkers)
	return r
}

// playPlan is the course of a run.
func (r *Run) playPlan(p *cluster.Proc, service func(*workload.Service)) {
	c := r.Workloads.Clients.New("director")

	p.Journal.EmitPhase(trace.SetUpPhase)
	r.scheduleSetUpFaults()
	if p.Plan.Founders > 0 {
		r.SetUp(p, c)
		r.Workloads.Start(p, c, service)
		// A first step without a time may count on leaders, and on every node's knowing the topics.
		if steps := p.Plan.Schedule; len(steps) > 0 && !steps[0].Timed {
			r.Checkers.AwaitReady(p)
		}
	}

	p.Journal.EmitPhase(trace.SchedulePhase)
	r.Checkers.WatchTime()
	r.playSchedule(p)

	p.Journal.EmitPhase(trace.DrainPhase)
	if p.Plan.Founders == 0 {
		r.SetUp(p, c)
	}
	c.ResumeGroups(p)
	if p.Plan.BreaksMinority {
		r.drainWithMajority(p, c)
	} else {
		r.StartDrains()
	}
	r.Finish(p, c)
}

// SetUp bootstraps the cluster, and creates the plan's topics and groups.
func (r *Run) SetUp(p *cluster.Proc, c *workload.Client) {
	for i := 1; i < p.Plan.Founders; i++ { // Several operators at once must bootstrap one cluster.
		p.Spawn(func(p *cluster.Proc) {
			other := r.Workloads.Clients.New(fmt.Sprint("founder-", i))
			other.MustSend(p, &api.Admin{Action: api.ClusterInit})
		})
	}
	c.MustSend(p, &api.Admin{Action: api.ClusterInit})
	for _, t := range p.Plan.Topics {
		c.MustSend(p, &api.Admin{Action: api.TopicCreate, Topic: t.Name, Settings: t.Settings()})
		if !p.Plan.Unchecked[t.Name] && p.Plan.Has(plan.DiskFull) && !p.Plan.Trims(t) {
			c.Archive(p, t.Name)
			for partition := range t.Partitions { // A probe never expires, so the archive keeps all that follows it.
				r.Checkers.Probe(p, c, t.Name, wire.Partition(partition))
			}
		}
		for _, group := range t.Groups {
			c.MustSend(p, &api.Admin{Action: api.GroupCreate, Topic: t.Name, Group: group.Name, Settings: group.Settings()})
		}
	}
	if p.Plan.EncryptsLate {
		keys.BeginEncryption(p, c)
	}
}

// drainWithMajority breaks a random minority of the hosts, and requires that the rest drain the groups on their own.
func (r *Run) drainWithMajority(p *cluster.Proc, c *workload.Client) {
	r.Checkers.AwaitTopology(p) // Until then it is not known what a majority is.
	hosts := slices.Clone(p.Hosts)
	for { // The first host is sure to be in the majority, which needs a front end.
		c.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		if hosts[0].Roles.Has(wire.FrontendRole) || len(cluster.Frontends(hosts)) == 0 {
			break
		}
	}
	majority := catalog.Majority(len(hosts))
	var undos []func()
	for _, h := range hosts[majority:] {
		undos = append(undos, r.breakHost(h, c.RNG))
		p.Excuses.StaleClocks = true
	}
	p.Reachable = hosts[:majority]
	c.Conn = nil

	r.StartDrains()
	r.Checkers.AwaitMajority(p, c)
	for _, undo := range undos {
		undo()
	}
	p.Reachable = p.Hosts
}

func (r *Run) breakHost(h *cluster.Host, rng plan.RNG) (undo func()) {
	how := plan.Pick(rng, "frozen", "cut off", "without power")
	r.Cluster.Journal.EmitAt(h, trace.Note, "", "it is left "+how+", while the majority drains")
	switch how {
	case "frozen":
		return h.Pause()
	case "cut off":
		return r.Faults.Isolate(h)
	default:
		return h.PowerCut()
	}
}

// StartDrains gives each group of the checked topics a consumer that acks all that it gets.
func (r *Run) StartDrains() {
	for _, t := range r.Cluster.Plan.CheckedTopics() {
		for _, g := range t.Groups {
			c := r.Workloads.Clients.New("drain-" + t.Name + "-" + g.Name)
			r.Cluster.Spawn(func(p *cluster.Proc) {
				for !r.recovered {
					got := c.FetchAndAck(p, t.Name, g.Name, 200, 3*time.Second)
					if len(got) == 0 {
						p.Sleep(100 * time.Millisecond)
					}
				}
			})
		}
	}
}

// Finish requires that the cluster recovers, and makes the last checks. All faults must have ended, and the drains begun.
func (r *Run) Finish(p *cluster.Proc, c *workload.Client) {
	r.Checkers.AwaitRecovery(p, c)
	r.finishModelledWorkloads(p, c)
	r.recovered = true
	r.Checkers.Finish(p, c, newSideRun)
}
