// Package oversight plays an operator who looks at a cluster, and tries out what it promises to do by itself.
//
// The step "inspect" asks what the cluster says of itself, at any moment of a run. The step "drill" waits until the
// cluster has recovered and is calm, and then makes one thing happen. Both hold every answer against what the simulator
// knows, as far as package monitor says that the nodes must know it too. The step "rehearse" follows a longer procedure,
// on a small cluster of its own. Start at [Inspections.Perform], [Drills.Finish] and [Rehearsals.Perform].
package oversight

import (
	"reflect"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// Inspections is the workload of the step "inspect".
type Inspections struct{ Monitor *monitor.Monitor }

// Perform asks any node for the cluster's status, and for the figures of a topic.
func (w Inspections) Perform(p *cluster.Proc, c *workload.Client, _ *plan.Step) {
	if p.Catalog != nil {
		o := &operator{Proc: p, client: c.Sibling(), monitor: w.Monitor}
		o.inspect(plan.Pick(c.RNG, p.Plan.Topics...).Name)
	}
}

// Finish has nothing left to check.
func (Inspections) Finish(*cluster.Proc, *workload.Client) {}

// An operator asks questions of nodes that it chooses.
type operator struct {
	*cluster.Proc
	client  *workload.Client
	monitor *monitor.Monitor
	// failedOver says that a host is out, and that every shard which could get another leader has one.
	failedOver bool
}

func (o *operator) inspect(topic string) {
	o.inspectStatus()
	o.inspectRecovery()
	o.inspectTopic(topic)
}

// spreadTime is how long the replicas that run may take to follow a change of the catalog or an entry, if a disk is slow.
const spreadTime = 1500 * time.Millisecond

// A certainty says what the nodes must have known all through some requests.
type certainty struct {
	members bool // Which members are up, and the newest catalog.
	calm    bool // Besides, nothing is wrong.
	leaders bool // Besides the members, who leads each shard that has a majority.
	rested  bool // Besides the leaders, every replica that runs has had the time to take each entry.
	idle    bool // Besides, no entry is on its way.
}

// certaintySince returns what has been certain from some moment until now.
func (o *operator) certaintySince(began time.Duration) (sure certainty) {
	steadySince, steady := o.monitor.SteadySince()
	calmSince, calm := o.monitor.CalmSince()
	knownSince, known := o.monitor.CatalogKnownSince()
	sure.members = steady && steadySince <= began && known && knownSince < began-spreadTime && o.monitor.AllKnowTheMembers()
	sure.calm = sure.members && calm && calmSince <= began
	sure.leaders = (sure.calm || sure.members && o.failedOver) && o.monitor.LeadersSince() < began-100*time.Millisecond && o.allLed()
	sure.rested = sure.leaders && o.monitor.AppliedAt() < began-spreadTime
	sure.idle = sure.rested && o.DisksBusyUntil < began-10*o.Plan.Latency
	return sure
}

// allLed reports whether every shard that has a majority has a leader that is up.
func (o *operator) allLed() bool {
	for shard, assignment := range o.Catalog.Assignments() {
		if o.hasLeader(assignment) && !monitor.Up(o.Leaders[shard]) {
			return false
		}
	}
	return true
}

// anyHost returns a host that is up and has some roles, or nil.
func (o *operator) anyHost(roles wire.Roles) *cluster.Host {
	var fit []*cluster.Host
	for _, h := range o.Reachable {
		if monitor.Up(h) && h.Process.Self != 0 && h.Roles.Has(roles) && h.Process.Subscribes() {
			fit = append(fit, h)
		}
	}
	if len(fit) == 0 {
		return nil
	}
	return plan.Pick(o.client.RNG, fit...)
}

// ask makes one try of a request at a host. It returns nil if the host is nil.
func (o *operator) ask(h *cluster.Host, req api.Request) api.Response {
	if h == nil {
		return nil
	}
	o.client.Pinned = h
	o.client.Conn = nil
	o.client.CountOperations(o.Proc, 1)
	return o.client.Send(o.Proc, req)
}

// expect fails the run unless a part of an answer is as it should be.
func (o *operator) expect(what string, got, want any) {
	if reflect.DeepEqual(got, want) {
		return
	}
	gotJSON, wantJSON := string(api.MustMarshal(got)), string(api.MustMarshal(want))
	bothEmpty := gotJSON+wantJSON == "[]null" || gotJSON+wantJSON == "null[]"
	if !bothEmpty {
		o.Abort(monitor.Reported, "%s gives %s as %s, and not as %s", o.client.Pinned.Name, what, gotJSON, wantJSON)
	}
}

// expectOutcome fails the run unless a request has ended with an error's name, or "ok". A busy node may refuse any request.
func (o *operator) expectOutcome(what string, response api.Response, want api.Kind) {
	if got := cluster.OutcomeName(response); got != string(want) && got != string(api.TooManyRequests) {
		o.Abort(monitor.Reported, "%s must end as %s, and %s answers: %s", what, want, o.client.Pinned.Name, cluster.DescribeResponse(response))
	}
}

// done stands for the outcome of a request that has succeeded.
const done api.Kind = "ok"

// names returns the names of the hosts of some replicas, as an operator is told them.
func (o *operator) names(replicas []wire.ReplicaID) (names []string) {
	for _, replica := range replicas {
		member := o.Catalog.Member(replica.Node())
		if member.Replaced || member.Lost {
			member.Name += " (old disk)"
		}
		names = append(names, member.Name)
	}
	return names
}
