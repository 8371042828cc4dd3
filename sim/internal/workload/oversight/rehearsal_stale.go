package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// pullInterval is how often a node whose catalog is behind asks a peer for the changes.
const pullInterval = 200 * time.Millisecond

// fallBehind rehearses a front end that no change of the catalog reaches. It must say so, guess nothing, and catch up as soon as it can.
func (r *rehearsal) fallBehind() {
	const cloneWatch = 3 * time.Second // Until then a node says hello, which gets it the catalog by another way.
	stale, current := r.Hosts[0], r.Hosts[1]
	stale.Roles = wire.FrontendRole
	r.Plan.Limits.RecentChanges = 2 // The front end comes to miss more, and needs the whole catalog.
	r.found()
	r.create(r.topic, 1, 2)
	r.createBusyGroup(r.topic, api.Unordered)
	r.Sleep(cloneWatch)

	pulls := 0
	undo := r.tamper(func(from *cluster.Host, s machine.Send, packet peer.Packet) bool {
		if _, isPull := packet.(*peer.CatalogPull); isPull && from == stale {
			pulls++
		}
		_, isPush := packet.(*peer.CatalogPush)
		return isPush && s.To == stale.Name
	})
	r.Reachable = r.Except(stale)
	began := r.Now()
	for _, change := range []*api.Admin{{Action: api.GroupPause, Topic: r.topic, Group: idleGroup}, {Action: api.ClusterRebalance}} {
		r.expectRefusal("a change that does not reach its front end", r.ask(stale, change), api.OutcomeUnknown, "has not reached this node")
	}
	behind := r.Now() - began
	if reported := stale.Process.Node.Status().Staleness; reported > behind || reported < behind-soon {
		r.Abort(Rehearsed, "the catalog of %s has been behind for %s, and it reports %s", stale.Name, behind, reported)
	}
	if least := int(behind/(pullInterval+machine.TickInterval)) - 1; pulls < least {
		r.Abort(Rehearsed, "%s has been behind for %s, and has pulled only %d times", stale.Name, behind, pulls)
	}
	r.useReplacedGroup(stale, current)

	undo()
	r.require(pullInterval+machine.TickInterval+atOnce, stale.Name+" has caught up", r.allReady)
	r.Sleep(pullInterval + machine.TickInterval)
	r.expect("the staleness of a catalog that has caught up", stale.Process.Node.Status().Staleness, time.Duration(0))
}

// useReplacedGroup requires that a front end which still knows a deleted group calls neither the new one missing, nor its receipts wrong.
func (r *rehearsal) useReplacedGroup(stale, current *cluster.Host) {
	r.expectOutcome("a deletion", r.ask(current, &api.Admin{Action: api.GroupDelete, Topic: r.topic, Group: busyGroup}), done)
	fetch := &api.Fetch{Topic: r.topic, Group: busyGroup}
	r.expectRefusal("a fetch from a deleted group, at a stale front end", r.ask(stale, fetch), api.Unavailable, "has been deleted")
	r.createBusyGroup(r.topic, api.Unordered)
	r.publish(r.topic, 0, 1)
	ack := &api.Settle{Topic: r.topic, Group: busyGroup, Verb: wire.Ack, Receipts: []api.Receipt{r.leaseOne().Receipt}}
	r.expectRefusal("an ack for a new group, at a stale front end", r.ask(stale, ack), api.Unavailable, "has not heard yet")
}
