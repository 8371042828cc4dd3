package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// deleteStoppedTopic rehearses the deletion of a topic whose only replica is on a node that is down.
func (r *rehearsal) deleteStoppedTopic() {
	r.found()
	r.create("wide", 6, 3)
	r.create(r.topic, 3, 1) // Each node has one partition.
	victim := plan.Pick(r.client.RNG, r.Except(r.Leaders[wire.ManagerShard])...)
	placement := r.Catalog.Topic(r.topic).Placement
	partition := 0
	for placement[partition].On(victim.Member) == 0 {
		partition++
	}
	nominations := func(c machine.Counters) uint64 { return c.Nominations }
	before := r.sum(nominations)
	r.Sleep(atOnce) // By then all replicas have the same log, so any can win an election.
	r.crash(victim)
	for _, h := range r.Except(victim) {
		r.expect("the partitions that "+h.Name+" leads, once it has taken one of the two that need a leader", r.statusOf(h).Leads, 4)
	}
	r.expect("whether a failover has counted a nomination", r.sum(nominations) > before, true)
	stopped, degraded := r.outages()
	info := r.status()
	r.expect("the shards without a majority", info.Stopped, stopped)
	r.expect("the number of degraded shards", info.Degraded, degraded)

	frontend := r.anyHost(wire.FrontendRole)
	r.deleteAmidRequests(frontend, victim, []api.Request{
		&api.Read{Topic: r.topic, Partition: partition},
		&api.Publish{Topic: r.topic, Partition: &partition},
		&api.Fetch{Topic: r.topic, Group: idleGroup, Wait: api.Duration(10 * time.Second)},
	})
	r.expect("the closing topics", r.status().Closing, []string{r.topic})
	abandon := &api.Admin{Action: api.TopicAbandon, Topic: "wide"}
	r.expectOutcome("the abandonment of a topic that lives", r.ask(frontend, abandon), api.TopicNotFound)

	r.Faults.HealAll()
	r.require(2*time.Second, "the deletion is over, now that "+victim.Name+" is back",
		func() bool { return victim.Process != nil && len(r.Catalog.DeletedTopics()) == 0 && r.allReady() })
	r.expect("the topics with trouble", topicsIn(r.status()), []string{})
	r.create(r.topic, 1, 3)
	r.timeDeletion("wide")
}

// timeDeletion requires that a sound topic is deleted within a few ticks, so that no step of that waits for a call to be sent again.
func (r *rehearsal) timeDeletion(topic string) {
	began := r.Now()
	r.expectOutcome("a deletion", r.ask(r.anyHost(wire.FrontendRole), &api.Admin{Action: api.TopicDelete, Topic: topic}), done)
	if took := r.Now() - began; took > 4*machine.TickInterval+atOnce {
		r.Abort(Rehearsed, "the deletion of a sound topic has taken %s", took)
	}
}

// deleteAmidRequests requires that requests which wait for a stopped partition end as soon as
// its topic is deleted. The deletion itself cannot end, and must name the node that it waits for.
func (r *rehearsal) deleteAmidRequests(frontend, down *cluster.Host, requests []api.Request) {
	responses := make([]api.Response, len(requests))
	for i, req := range requests {
		r.Connect(r.client.Name, frontend).Post(req, func(response api.Response) { responses[i] = response })
	}
	r.Sleep(atOnce)
	var deletion api.Response
	r.Connect(r.client.Name, frontend).Post(&api.Admin{Action: api.TopicDelete, Topic: r.topic}, func(got api.Response) { deletion = got })
	r.require(atOnce, "the requests to a deleted topic have ended", func() bool { return !slices.Contains(responses, nil) })
	r.client.Pinned = frontend
	for i, response := range responses {
		_, text := cluster.DescribeRequest(requests[i])
		r.expectOutcome("with its topic deleted meanwhile, a client "+text+", which", response, api.TopicNotFound)
	}
	r.require(r.Plan.Limits.RequestTimeout+soon, "the deletion is answered", func() bool { return deletion != nil })
	r.expectRefusal("the deletion of a topic with a stopped partition", deletion, api.OutcomeUnknown, down.Name)
}
