package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// live is the checker for what must happen in time:
//
//   - A node that runs answers every request (see [cluster.Connection]).
//   - Once the faults have ended, every step of the schedule ends, and every request that is repeated succeeds.
//   - A healed majority takes publishes, drains its groups and agrees on the catalog.
//   - When all hosts are healed, every node is ready and sees all others.
//
// Whoever waits for such a thing in vain reports that through [cluster.Proc.Await] or
// [cluster.Cluster.Stalled]. All such reports end in [Checkers.Stalled].
const live cluster.Checker = "live"

// Stalled implements [cluster.Observer].
func (k *Checkers) Stalled(description string) { k.cluster.Fail(live, "%s", description) }

// Healthy reports whether every node is up and ready, sees all members, and has no replica that is behind.
func (k *Checkers) Healthy() bool { return k.WhyUnhealthy() == "" }

// WhyUnhealthy returns what keeps the cluster from being healthy, or "".
func (k *Checkers) WhyUnhealthy() string {
	for _, h := range k.cluster.Hosts {
		if h.Process == nil {
			return h.Name + " is down"
		}
		if s := h.Process.Node.Status(); s.NotReady != "" || s.ReplicasBehind > 0 || s.MembersAlive < s.Members {
			return fmt.Sprintf("%s sees %d of %d members and has %d replicas behind; %s",
				h.Name, s.MembersAlive, s.Members, s.ReplicasBehind, cmp.Or(s.NotReady, "it says that it is ready"))
		}
	}
	return ""
}

// CatalogsAgree reports whether all reachable hosts are up, and have the same revision of the catalog.
func (k *Checkers) CatalogsAgree() bool {
	var revisions []wire.Revision
	for _, h := range k.cluster.Reachable {
		if h.Process == nil {
			return false
		}
		revisions = append(revisions, h.Process.Node.Status().Revision)
	}
	return slices.Min(revisions) == slices.Max(revisions)
}

// AwaitReady requires that a new cluster elects its leaders, and that every node learns of its topics.
func (k *Checkers) AwaitReady(p *cluster.Proc) {
	p.Await(
		func() bool { return k.Healthy() && k.CatalogsAgree() },
		func() string { return "the new cluster does not become ready: " + k.WhyUnhealthy() })
}

// AwaitSteps requires that all steps which run in the background end. It waits for as long as they make progress.
func (k *Checkers) AwaitSteps(p *cluster.Proc) {
	timeout := 2 * cluster.LiveTimeout
	if p.Plan.Handwritten() { // A step that a person wrote may sleep or wait for long.
		timeout += time.Hour
	}
	progress := &k.workloads.Clients.Progress
	for progress.Pending > 0 {
		before := progress.Finished
		if !p.Within(timeout, 50*time.Millisecond, func() bool { return progress.Finished > before }) {
			why := cmp.Or(k.WhyUnhealthy(), k.workloads.Service.DescribeWaits(), "every node says that it is well")
			p.AbortStalled("not all steps end, with %d left; %s", progress.Pending, why)
		}
	}
}

// AwaitMajority requires that every partition with a majority among the reachable hosts takes
// a publish and is emptied by its groups, and that those hosts agree on the catalog.
func (k *Checkers) AwaitMajority(p *cluster.Proc, c *workload.Client) {
	cat, _ := catalog.Decode(p.Catalog.Encode()) // A copy, since replicas may move off the broken hosts meanwhile.
	unreachable := func(name string) bool { return !slices.Contains(p.Reachable, p.Host(name)) }
	for _, t := range p.Plan.CheckedTopics() {
		var withMajority []wire.Partition
		for id, assignment := range cat.Topic(t.Name).Placement {
			reachable := len(slices.DeleteFunc(cat.Hosts(assignment.Replicas), unreachable))
			if reachable < catalog.Majority(len(assignment.Replicas)) {
				continue
			}
			withMajority = append(withMajority, wire.Partition(id))
			if t.Confirm == api.Majority || reachable == len(assignment.Replicas) {
				k.Probe(p, c, t.Name, wire.Partition(id))
			}
		}
		for _, group := range t.Groups {
			awaitDrain(p, c, t.Name, group, withMajority)
		}
	}
	p.Await(k.CatalogsAgree, func() string { return "the nodes' copies of the catalog have not converged" })
}

// Probe requires that a partition takes a publish.
func (k *Checkers) Probe(p *cluster.Proc, c *workload.Client, topic string, partition wire.Partition) {
	p.Await(func() bool {
		body := fmt.Appendf(nil, "probe/%d", len(k.workloads.Clients.History.Ops))
		op := c.Publish(p, &api.Publish{Topic: topic, Partition: new(int(partition)), Record: wire.Record{Body: body}}, 1)
		// A topic rightly stays full while its dead letters wait for a topic that is on the broken hosts.
		err, _ := c.Last.(*api.Error)
		return op.Outcome == lin.Done || err != nil && err.Name == api.TopicFull && len(p.Reachable) < len(p.Hosts)
	}, func() string {
		return fmt.Sprintf("partition %d of %s has a healthy majority, and takes no publish: %v", partition, topic, c.Last)
	})
}

// awaitDrain requires that a group becomes empty, and that some of its partitions are among those that say so.
func awaitDrain(p *cluster.Proc, c *workload.Client, topic string, g plan.Group, partitions []wire.Partition) {
	var response api.Response
	drained := p.Within(cluster.LiveTimeout+g.LongestRedelivery(), 200*time.Millisecond, func() bool {
		response = c.Send(p, &api.Admin{Action: api.GroupShow, Topic: topic, Group: g.Name})
		info, ok := response.(*api.GroupInfo)
		if !ok {
			return false
		}
		// A group rightly stops when too many of its dead letters wait for a topic that is on the broken hosts.
		blocked := len(p.Reachable) < len(p.Hosts) && info.DeadPending >= uint64(p.Plan.Limits.Leased)
		silent := slices.ContainsFunc(partitions, func(id wire.Partition) bool { return slices.Contains(info.Unavailable, id) })
		return (unsettled(info) == 0 || blocked) && !silent
	})
	if !drained {
		p.AbortStalled("group %s of %s does not drain: %s", g.Name, topic, cluster.DescribeGroup(response))
	}
}

func unsettled(info *api.GroupInfo) uint64 { return info.Ready + info.Leased + info.Waiting }
