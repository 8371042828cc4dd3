package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
)

// admitNodes rehearses a fourth node that has too little room for a replica, loses its disk while it is drained, and is removed.
func (r *rehearsal) admitNodes() {
	r.found()
	r.create(r.topic, 1, 3)
	var requests [][]byte // The frames in which the newcomer has asked to join.
	undo := r.tamper(func(_ *cluster.Host, s machine.Send, packet peer.Packet) bool {
		if hello, ok := packet.(*peer.Hello); ok && hello.Revision == 0 && hello.Cluster != 0 {
			requests = append(requests, s.Frame)
		}
		return false
	})
	newcomer := r.AddHost(wire.BrokerRole)
	r.require(time.Second, newcomer.Name+" has joined", func() bool { return monitor.Up(newcomer) && r.allReady() })
	undo()
	r.outgrowDisk(newcomer)

	r.setState(api.ClusterDrain, newcomer.Name, api.Draining)
	oldMember := newcomer.Member
	r.crash(newcomer)
	r.Faults.Wipe(newcomer)
	r.Faults.HealAll()
	r.require(5*time.Second, newcomer.Name+" has taken the place of its old disk",
		func() bool { return r.Catalog.Member(oldMember).ID == 0 && monitor.Up(newcomer) && r.allReady() })
	r.expect("the state of a drained node that has come back without its disk", r.statusOf(newcomer).State, api.Draining)

	newcomer.Removable = true
	r.mustSend(&api.Admin{Action: api.ClusterRemove, Node: newcomer.Name})
	r.awaitRemoval(newcomer, 4*time.Second)
	r.expect("whether a node has asked to join", len(requests) > 0, true)
	for _, frame := range requests {
		r.Leaders[wire.ManagerShard].Process.Frame(frame)
	}
	r.Sleep(soon)
	r.expect("the members, after late requests to join from a node that has been removed", len(r.Catalog.Members), 3)
}

// awaitRemoval requires that a leaving host stops, and is then no member. Its supervisor may
// start it again before the node manager has looked. It then stops once more, and the time counts anew.
func (r *rehearsal) awaitRemoval(h *cluster.Host, within time.Duration) {
	const mostStops = 10
	isRemoved := func() bool { return r.Catalog.MemberByName(h.Name).ID == 0 }
	for stops := 0; stops < mostStops && !isRemoved(); stops++ {
		boots := h.Boots
		r.require(within, h.Name+" has stopped, and is no member", func() bool { return isRemoved() || h.Boots > boots })
	}
	r.expect("whether "+h.Name+" has been removed after all its stops", isRemoved(), true)
}

// outgrowDisk orders a replica onto a host whose disk gets low as it copies. The move must
// be cancelled. That frees the space, so only a backoff keeps the same order from coming again at once.
func (r *rehearsal) outgrowDisk(h *cluster.Host) {
	const (
		backoff  = 5 * time.Second
		messages = 100 // They take five WAL files.
	)
	r.publish(r.topic, 0, messages)
	r.leaveRoom(h, 8, "")
	setReplicas := func(count api.SettingValue) {
		r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: r.topic, Settings: api.Settings{"replicas": count}})
	}
	isOrdered := func() bool { return peer.Among(r.Catalog.Topic(r.topic).Placement[0].Target(), h.Member) != 0 }
	setReplicas("4")
	r.require(soon, "a replica is ordered onto "+h.Name, isOrdered)
	r.require(2*time.Second, "the copy onto a low disk is cancelled", func() bool { return !isOrdered() })
	cancelledAt := r.Now()
	h.Disk.Capacity = 0
	r.require(backoff+time.Second+soon, "the replica is ordered onto "+h.Name+" again", isOrdered)
	if waited := r.Now() - cancelledAt; waited < backoff-soon {
		r.Abort(Rehearsed, "a replica that has not fitted on %s is ordered there again after %s, and not %s", h.Name, waited, backoff)
	}
	setReplicas("3")
	r.require(3*time.Second, "the moves have ended", func() bool { return len(r.Replicas(r.firstShard())) == 3 && len(r.moves()) == 0 })
}
