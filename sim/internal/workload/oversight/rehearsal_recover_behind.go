package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
)

// This file has the unclean recoveries whose survivors have missed more than messages.

// recoverBehindReceipts rehearses a recovery from survivors that have missed a forward, a lease and many changes of the catalog.
// Nothing that the lost nodes have numbered may be mistaken for what the survivors number afterwards.
func (r *rehearsal) recoverBehindReceipts() {
	const missedChanges = 30 // More than a recovery makes.
	r.found()
	r.create(r.topic, 1, len(r.Hosts))
	r.createBusyGroup(r.topic, api.Unordered)
	r.create("singles", len(r.Hosts), 1) // Each node has one partition.
	survivors := r.Except(r.Leaders[r.firstShard()], r.Leaders[wire.ManagerShard])[:2]
	lost := r.Except(survivors...)
	target := 0
	for r.holderOf("singles", target) != survivors[0] {
		target++
	}
	output := api.Outgoing{Topic: "singles", Partition: &target}
	arrivals := func() int {
		return len(r.mustSend(&api.Read{Topic: "singles", Partition: target}).(*api.Messages).Messages)
	}
	r.publish(r.topic, 0, 1)
	r.Sleep(atOnce) // By then every replica has all entries.

	undo := r.tamper(func(_ *cluster.Host, s machine.Send, packet peer.Packet) bool {
		raft, isRaft := packet.(*peer.Raft)
		return isRaft && raft.Shard == r.firstShard() && (s.To == survivors[0].Name || s.To == survivors[1].Name)
	})
	r.Reachable = lost
	old := r.leaseOne()
	r.forwardOne(output)
	r.require(2*time.Second, "a forward has arrived", func() bool { return arrivals() == 1 })
	r.crash(survivors...)
	undo()
	for n := range missedChanges {
		r.mustSend(&api.Admin{Action: []api.Action{api.GroupPause, api.GroupResume}[n%2], Topic: r.topic, Group: idleGroup})
	}
	missed := r.Catalog.Revision
	r.crash(lost...)
	r.Faults.Heal(survivors)
	r.giveUp(lost, survivors)
	r.expect("whether the recovered catalog is newer than any that a lost node has", r.Catalog.Revision > missed, true)

	fresh := r.leaseOne()
	r.expect("the offset that is delivered again", fresh.Offset, old.Offset)
	ack := &api.Settle{Topic: r.topic, Group: busyGroup, Verb: wire.Ack, Receipts: []api.Receipt{old.Receipt}}
	r.expect("the result of a receipt from the lost entries", r.mustSend(ack).(*api.Settled).Results, []string{wire.LeaseLost.String()})
	r.forwardOne(output)
	r.require(soon, "a forward from after the recovery has arrived", func() bool { return arrivals() == 2 })
}

// recoverAmidTransfer rehearses a recovery from a replica that has pulled a snapshot's messages, and not its state.
// Those messages were committed, so it must deliver them. It may also be a node that cannot run the node manager.
func (r *rehearsal) recoverAmidTransfer() {
	const purged, kept = 5, 80 // The log is compacted several times over.
	survivor := plan.Pick(r.client.RNG, r.Hosts...)
	survivor.Roles = plan.Pick(r.client.RNG, 0, wire.FrontendRole|wire.BrokerRole)
	lost := r.Except(survivor)
	r.found()
	r.create(r.topic, 1, len(r.Hosts))
	r.createBusyGroup(r.topic, api.ByKey)
	r.publish(r.topic, 0, earlyMessages)
	r.crash(survivor)
	r.publish(r.topic, 0, purged)
	r.mustSend(&api.Admin{Action: api.TopicPurge, Topic: r.topic})
	r.publish(r.topic, 0, kept)

	var pulledUntil wire.Offset
	wantsState := false
	undo := r.tamper(func(_ *cluster.Host, _ machine.Send, packet peer.Packet) bool {
		chunk, isChunk := packet.(*peer.SnapshotChunk)
		if !isChunk || chunk.Pull.Shard != r.firstShard() {
			return false
		}
		for _, batch := range chunk.Batches {
			pulledUntil = max(pulledUntil, batch.Next())
		}
		wantsState = len(chunk.State) > 0
		return wantsState
	})
	r.Faults.HealAll()
	r.require(3*time.Second, survivor.Name+" has pulled the messages of a snapshot", func() bool { return wantsState })
	r.crash(lost...)
	undo()
	r.giveUp(lost, []*cluster.Host{survivor})

	const first = 1 + earlyMessages + purged
	pulled := int(pulledUntil - first)
	r.expectStored(r.topic, pulled)
	fetch := &api.Fetch{Topic: r.topic, Group: busyGroup, Max: new(kept)}
	r.expect("the first offset that is delivered", r.messagesIn("a fetch after the recovery", r.mustSend(fetch), pulled)[0].Offset, wire.Offset(first))
	r.publish(r.topic, 0, 1)
	r.expectStored(r.topic, pulled+1)
}

// giveUp has an operator at each survivor accept the loss of some hosts, all at once. That must start one node manager.
func (r *rehearsal) giveUp(lost, survivors []*cluster.Host) {
	r.Reachable = survivors
	r.require(time.Second, "the survivors are up", func() bool { return countUp(survivors) == len(survivors) })
	r.Sleep(time.Second + soon) // A node that has just started takes this long to know who is dead.
	r.Excuses.LossAccepted = true
	r.Excuses.SingleVoter = true
	var requests []*openRequest
	for _, h := range survivors {
		requests = append(requests, r.post(h, &api.Admin{Action: api.ClusterRecover, Lost: cluster.Names(lost), AcceptLoss: true}))
	}
	for _, o := range requests {
		r.expectOutcome("the recovery", r.await(o, soon, "the recovery"), done)
	}
	r.require(3*time.Second, "the survivors are a cluster of their own",
		func() bool { return len(r.Catalog.Members) == len(survivors) && len(r.moves()) == 0 && r.allReady() })
	rescues := 0
	for _, h := range survivors {
		rescues += r.Monitor.Lines(h.Process, "manager_rescued")
	}
	r.expect("how often the node manager has been started anew", rescues, 1)
}

func countUp(hosts []*cluster.Host) (up int) {
	for _, h := range hosts {
		if monitor.Up(h) {
			up++
		}
	}
	return up
}
