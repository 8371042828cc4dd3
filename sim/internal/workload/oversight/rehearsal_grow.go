package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
)

// rebuildAfter is the --rebuild-after of a stage on which it is waited for.
const rebuildAfter = 1500 * time.Millisecond

// growAndShrink rehearses a fourth node that joins, gets its share by a rebalance, and then dies for good.
func (r *rehearsal) growAndShrink() {
	const partitions, replicas = 8, 3
	r.Plan.Limits.RebuildAfter = rebuildAfter
	r.found()
	r.create(r.topic, partitions, replicas)
	newcomer := r.AddHost(0)
	r.require(time.Second, newcomer.Name+" has joined", func() bool { return monitor.Up(newcomer) && r.allReady() })
	r.Sleep(soon)
	r.expect("the replicas of a new node before a rebalance", r.statusOf(newcomer).Replicas, 0)

	info := r.mustSend(&api.Admin{Action: api.ClusterRebalance}).(*api.ClusterInfo)
	r.expect("whether the cluster rebalances", info.Rebalancing, true)
	r.require(3*time.Second, "the rebalance has ended", func() bool {
		r.expectFewCopies(newcomer)
		return !r.Catalog.Rebalancing
	})
	const share = partitions * replicas / 4
	r.expect("the moves that are left after a rebalance", len(r.moves()), 0)
	r.expect("the moves that a rebalance has taken", r.sum(func(c machine.Counters) uint64 { return c.MovesFinished }), uint64(share))
	r.expectEvenLoads(share, partitions/4)

	began := r.Now()
	r.crash(newcomer)
	r.require(rebuildAfter+time.Second, "the replicas of a dead node are ordered elsewhere", func() bool { return len(r.moves()) > 0 })
	if out := r.Now() - began; out < rebuildAfter-150*time.Millisecond { // The time counts from its last heartbeat.
		r.Abort(Rehearsed, "with rebuild-after %s, replicas are ordered off a node that has been down for %s", rebuildAfter, out)
	}
	r.require(2*time.Second, "the replicas of a dead node are rebuilt", func() bool { return !r.Catalog.HasReplicaOn(newcomer.Member) })
}

// expectFewCopies requires that a node is to copy at most four replicas at a time.
func (r *rehearsal) expectFewCopies(h *cluster.Host) {
	moves := slices.DeleteFunc(r.moves(), func(move api.MoveInfo) bool { return !slices.Contains(move.To, h.Name) })
	r.expect("whether "+h.Name+" copies more than four replicas at a time", len(moves) > 4, false)
}

// expectEvenLoads requires that each member has so many replicas, and is meant to lead about so many partitions.
// A partition can go only to a node that has a replica of it, so the leads may be off by one.
func (r *rehearsal) expectEvenLoads(replicas, leads int) {
	loads := r.loads()
	isUneven := func(member catalog.Member) bool {
		got := loads[member.ID]
		return got.replicas != replicas || got.leads < leads-1 || got.leads > leads+1
	}
	if slices.ContainsFunc(r.Catalog.Members, isUneven) {
		r.Abort(Rehearsed, "after a rebalance each node should have %d replicas and lead %d, and they have %+v", replicas, leads, loads)
	}
}
