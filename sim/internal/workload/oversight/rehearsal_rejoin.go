package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
)

// rejoinEmpty rehearses a node that twice comes back without its disk. The first time, the old disk is found again.
func (r *rehearsal) rejoinEmpty() {
	const messages = 50
	r.found()
	r.create(r.topic, 1, 3)
	r.publish(r.topic, 0, messages)
	h := r.Hosts[0]
	oldDisk, oldMember := h.Disk, h.Member
	hasOneDisk := func() bool { return len(r.Catalog.Members) == len(r.Hosts) && len(r.moves()) == 0 }

	r.restartEmpty(h)
	r.crash(h)
	h.Disk = oldDisk
	r.Faults.HealAll()
	r.require(5*time.Second, "the old disk has taken its name back",
		func() bool { return r.Catalog.MemberByName(h.Name).ID == oldMember && monitor.Up(h) && r.allReady() })
	r.require(4*time.Second, "only the old disk of "+h.Name+" is a member", hasOneDisk)

	r.restartEmpty(h)
	r.require(2*time.Second, h.Name+" is ready", r.allReady)
	r.expect("whether a ready node has replicas left to rebuild", r.Catalog.HasReplicaOn(oldMember), false)
	r.require(4*time.Second, "only the new disk of "+h.Name+" is a member", hasOneDisk)
	r.expectStored(r.topic, messages)

	// The members are no longer in the order of their names, and lists must still be.
	other := plan.Pick(r.client.RNG, r.Except(h)...)
	r.crash(h, other)
	view, ok := r.ask(r.anyHost(anyRole), &api.GetOverview{}).(*api.Overview)
	r.expect("whether there is an overview without a majority", ok, true)
	r.expect("the silent nodes", view.Silent, []string{h.Name, other.Name})
}

// restartEmpty starts a host on an empty disk. It requires that the node is not ready while it copies, and that the status says why.
func (r *rehearsal) restartEmpty(h *cluster.Host) {
	oldMember := h.Member
	r.crash(h)
	r.Faults.Wipe(h)
	r.Faults.HealAll()
	r.require(2*time.Second, h.Name+" has been admitted again", func() bool { return monitor.Up(h) && h.Process.Self != 0 })
	r.expect("whether a node without its disk is the member that it was", h.Member == oldMember, false)
	r.Sleep(soon)
	r.expect("whether "+h.Name+" is ready while it copies", h.Process.Node.Status().NotReady == "", false)
	r.expect("whether "+h.Name+" has replicas to rebuild", r.statusOf(h).Rebuilding > 0, true)
	fromOldDisk := func(move api.MoveInfo) bool {
		return move.Topic == r.topic && slices.Contains(move.From, h.Name+" (old disk)") && slices.Contains(move.To, h.Name)
	}
	r.expect("whether a move leads from the old disk to the new", slices.ContainsFunc(r.status().Moves, fromOldDisk), true)
}
