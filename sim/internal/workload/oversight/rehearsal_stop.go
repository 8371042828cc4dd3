package oversight

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
)

// stopNodes rehearses clean stops: with a follower that lags, with all nodes up, and with one already down.
func (r *rehearsal) stopNodes() {
	for i, zone := range []string{"a", "a", "b", "c"} {
		r.Hosts[i].Zone = zone
	}
	zones := map[string]bool{}
	for _, voter := range r.found().ManagerVoters {
		zones[r.Host(voter).Zone] = true
	}
	r.expect("the number of zones of the node manager's first voters", len(zones), 3)
	if r.Catalog.Managers.Moved || r.Catalog.Managers.Move != nil {
		r.Abort(Rehearsed, "the node manager has had to move, in a cluster that has only just been founded")
	}
	r.create(r.topic, 4, 3)
	r.create("pairs", 4, 2)

	// The laggard is first the one follower and then the other, so that no fixed choice among them can be right both times.
	for laggard, h := range r.Except(r.Leaders[wire.ManagerShard])[:2] {
		r.stopBesideLaggard(h, laggard)
	}
	start := r.stopCleanly(plan.Pick(r.client.RNG, r.Hosts...))
	r.stopCleanly(r.anyHost(anyRole))
	start()
}

// failOver rehearses the sudden loss of a leader, as a drill does it. On a stage, all of the drill's bounds on time apply.
func (r *rehearsal) failOver() {
	r.Plan.Limits.RequestTimeout = machine.DefaultLimits().RequestTimeout // A publish must outlast the failover.
	r.Plan.Limits.SteadyAfter = time.Second
	r.found()
	r.create(r.topic, 2, 3)
	r.wakeFetches()
	r.takeOut(plan.Pick(r.client.RNG, "crash", "power-cut", "pause"))
}

// wakeFetches publishes to fetches that wait in a calm cluster. The monitor requires that none of them waits for a timer.
func (r *rehearsal) wakeFetches() {
	r.mustSend(&api.Admin{Action: api.GroupCreate, Topic: r.topic, Group: busyGroup, Settings: api.Settings{"lease": "10m"}})
	r.awaitCalm()
	for i := range 6 {
		var response api.Response
		fetch := &api.Fetch{Topic: r.topic, Group: busyGroup, Wait: api.Duration(5 * time.Second)}
		r.Connect(r.client.Name, r.anyHost(wire.FrontendRole)).Post(fetch, func(got api.Response) { response = got })
		r.Sleep(10 * time.Millisecond)
		r.publish(r.topic, i%2, 1)
		r.require(atOnce+machine.TickInterval, "a waiting fetch has got a message", func() bool { return response != nil })
	}
}

// stopBesideLaggard requires that a node hands a partition to the follower that has all its entries, and not to one that lags.
// The one that is made to lag is given by its place among the followers, in the order of their names.
func (r *rehearsal) stopBesideLaggard(h *cluster.Host, place int) {
	topic := r.Catalog.Topic(r.topic)
	partition := 0
	for r.Leaders[wire.ShardOf(topic.ID, wire.Partition(partition))] != h { // Each of the four nodes has been given one to lead.
		partition++
	}
	shard := wire.ShardOf(topic.ID, wire.Partition(partition))
	followers := cluster.Without(r.Replicas(shard), h)
	slices.SortFunc(followers, func(a, b *cluster.Host) int { return cmp.Compare(a.Name, b.Name) })
	laggard, successor := followers[place], followers[1-place]
	r.inject(string(plan.DiskStall), laggard)
	r.publish(r.topic, partition, 2)
	r.client.Conn.Close()
	stopping := h.Process
	h.Restart()
	what := fmt.Sprintf("%s, which stops, has handed %s to %s, while %s lags", h.Name, r.ShardName(shard), successor.Name, laggard.Name)
	r.require(atOnce, what, func() bool { return r.Leaders[shard] == successor })
	r.Faults.HealAll()
	r.require(10*time.Second, h.Name+" has stopped and is back",
		func() bool { return h.Process != stopping && monitor.Up(h) && r.allReady() })
	r.Sleep(soon)
}

// stopCleanly stops a node for good, and returns what starts it again. It requires that the node at once hands
// over each shard that will have a majority without it, and serves the others to its end, without waiting for them.
func (r *rehearsal) stopCleanly(h *cluster.Host) (start func()) {
	before := maps.Clone(r.Leaders)
	stopping := h.Process
	start = h.ShutDown()
	r.require(soon, h.Name+" has ended its handover", func() bool { return stopping.Node.StopStage() >= node.HandedOver })
	h.Restart()
	r.Sleep(time.Millisecond)
	r.expect("whether a second signal has begun the stop anew", stopping.Node.StopStage() < node.HandedOver, false)
	r.require(10*time.Second, h.Name+" has stopped", func() bool { return !stopping.Running() })
	for shard, assignment := range r.Catalog.Assignments() {
		leader := r.Leaders[shard]
		if handsOver := before[shard] == h && r.hasLeader(assignment); handsOver == (leader == before[shard]) {
			r.Abort(Rehearsed, "%s has stopped, and %s on %v, of which %v are up, was led by %s and then by %s", h.Name, r.ShardName(shard),
				r.names(assignment.Replicas), r.upNames(assignment.Replicas), before[shard].Name, leader.Name)
		}
	}
	r.Sleep(5 * time.Millisecond) // Its last heartbeat says that it is gone.
	isLive := func(info api.NodeInfo) bool { return info.Name == h.Name && info.Live }
	r.expect("whether "+h.Name+" is live just after its stop", slices.ContainsFunc(r.status().Nodes, isLive), false)
	return start
}
