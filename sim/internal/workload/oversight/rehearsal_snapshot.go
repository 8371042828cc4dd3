package oversight

import (
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
)

const (
	// pullRetry is how long a request for a chunk, of a snapshot or of a repair, waits for its answer.
	pullRetry = 300 * time.Millisecond
	// pullTimeout is how long either side of a snapshot's transfer goes on without progress.
	pullTimeout = 2 * time.Second
	// mostPulls is how many snapshots a node pulls at once for its voters.
	mostPulls = 4
	// slowMoveRate makes one chunk of a new replica's backlog outlast pullTimeout. It must not hold up a voter.
	slowMoveRate = bodyBytes * 5 / 4
)

// catchUpBySnapshot rehearses a follower that comes back after absences of several lengths, while chunks of its snapshots are lost.
func (r *rehearsal) catchUpBySnapshot() {
	r.Plan.Limits.MoveRate = slowMoveRate
	r.Plan.Limits.Pulls = mostPulls
	r.found()
	r.create(r.topic, 1, 3)
	r.publish(r.topic, 0, 1)
	follower := r.Except(r.Leaders[r.firstShard()], r.Leaders[wire.ManagerShard])[0]

	// A leader keeps its log back to the checkpoint before last.
	t := r.missCheckpoints(follower, 1)
	r.awaitCaughtUp(follower, 0)
	r.expect("the offers to a follower that has missed one checkpoint", len(offersIn(t)), 0)

	r.loseSingleChunks(follower)
	r.pullToPoorDisk(follower)
	r.breakTransferOff(follower)
	r.crowdTransfers(follower)
	r.paceNewReplica()
}

// missCheckpoints keeps a follower down while the topic's leader takes some checkpoints. It returns a tap on what follows.
func (r *rehearsal) missCheckpoints(follower *cluster.Host, count uint64) *tap {
	r.Faults.Drop = nil
	r.crash(follower)
	leader := r.Leaders[r.firstShard()].Process.Node
	for until := leader.Status().Counters.Checkpoints + count; leader.Status().Counters.Checkpoints < until; {
		r.publish(r.topic, 0, 1)
	}
	r.Faults.HealAll()
	return r.tapNetwork()
}

// awaitCaughtUp requires that a host soon has applied all that its peers have, apart from the time that it must wait for timers.
func (r *rehearsal) awaitCaughtUp(h *cluster.Host, waits time.Duration) {
	r.require(waits+2*soon, h.Name+" has caught up", func() bool {
		if !monitor.Up(h) || !r.allReady() {
			return false
		}
		applied := map[wire.Shard]wire.Index{}
		for _, replica := range h.Process.Node.Replicas() {
			applied[replica.Shard] = replica.Applied
		}
		for _, other := range r.Except(h) {
			for _, replica := range other.Process.Node.Replicas() {
				if index, has := applied[replica.Shard]; has && index < replica.Applied {
					return false
				}
			}
		}
		return true
	})
}

func offersIn(t *tap) []tapped[*peer.Raft] {
	return slices.DeleteFunc(sentBy[*peer.Raft](t, nil), func(s tapped[*peer.Raft]) bool { return s.packet.Msg.GetType() != pb.MsgSnap })
}

// loseSingleChunks loses so many chunks, once each, that the transfer outlasts its timeout. Since it makes progress, it must go on.
func (r *rehearsal) loseSingleChunks(follower *cluster.Host) {
	const losses = int(pullTimeout/pullRetry) + 2
	t := r.missCheckpoints(follower, 2)
	chunks := 0
	t.loses = func(s tapped[peer.Packet]) bool {
		if !isPacket[*peer.SnapshotChunk](s) {
			return false
		}
		chunks++
		return chunks%2 == 1 && chunks < 2*losses
	}
	r.awaitCaughtUp(follower, time.Duration(losses)*(pullRetry+nextTick))
	r.expect("the offers for one transfer", len(offersIn(t)), 1)
	r.expect("the snapshots that "+follower.Name+" has installed", follower.Process.Node.Status().Counters.SnapshotsInstalled, uint64(1))

	pulls := sentBy[*peer.SnapshotPull](t, follower)
	answers := sentBy[*peer.SnapshotChunk](t, nil)
	r.expect("the number of answers to pulls", len(answers), len(pulls))
	r.expectTook("the first pull after an offer", pulls[0].at-offersIn(t)[0].at, 0, oneHop)
	for i, next := range pulls[1:] {
		r.expectOneChunk(answers[i].packet.Batches)
		r.expect("whether a pull is repeated", *next.packet == *pulls[i].packet, answers[i].lost)
		if answers[i].lost {
			r.expectTimer("the wait for a lost chunk", next.at-pulls[i].at, pullRetry)
		} else {
			r.expectTook("a voter's next pull", next.at-answers[i].at, 0, atOnce)
		}
	}
}

// expectOneChunk requires that the batches of an answer exceed a chunk by no more than the last of them.
func (r *rehearsal) expectOneChunk(batches []wire.Batch) {
	size := 0
	for _, batch := range batches {
		if size >= r.Plan.Limits.ChunkBytes {
			r.Abort(Rehearsed, "a chunk goes on after %d bytes", size)
		}
		size += len(batch.Records)
	}
}

// pullToPoorDisk requires that a voter pulls its snapshot even to a full disk, and asks for a chunk only when the last is durable.
func (r *rehearsal) pullToPoorDisk(follower *cluster.Host) {
	t := r.missCheckpoints(follower, 2)
	r.Faults.AnnounceOn(plan.DiskFull, []*cluster.Host{follower}, "its disk is full")
	follower.WasFull = true
	follower.Disk.Capacity = follower.Disk.Used() + int64(3*r.Plan.Limits.WALBytes) - 1
	t.loses = isPacket[*peer.SnapshotChunk]
	r.require(2*soon, follower.Name+" has begun to pull", func() bool { return len(sentBy[*peer.SnapshotChunk](t, nil)) > 0 })
	r.expect("whether the disk of "+follower.Name+" is full", follower.Process.Node.Status().DiskFull, true)
	r.inject(string(plan.DiskStall), follower)
	t.loses = nil
	r.Sleep(2 * (pullRetry + nextTick))
	r.expect("the pulls of a follower whose first chunk was lost, and whose disk hangs", len(sentBy[*peer.SnapshotPull](t, follower)), 2)
	r.Faults.HealAll()
	r.awaitCaughtUp(follower, 0)
	follower.Disk.Capacity = 0
}

// breakTransferOff loses all chunks but the first, until the leader offers again. The new transfer must keep what has arrived.
// A purge then overtakes it, so that it has no more messages to pull.
func (r *rehearsal) breakTransferOff(follower *cluster.Host) {
	t := r.missCheckpoints(follower, 2)
	t.loses = func(s tapped[peer.Packet]) bool {
		return isPacket[*peer.SnapshotChunk](s) && len(sentBy[*peer.SnapshotChunk](t, nil)) > 0
	}
	r.require(2*pullTimeout+2*soon, "the leader has offered its snapshot again", func() bool { return len(offersIn(t)) > 1 })
	r.Sleep(oneHop)
	offeredAt := offersIn(t)[1].at
	pulls := sentBy[*peer.SnapshotPull](t, follower)
	resumed := slices.IndexFunc(pulls, func(s tapped[*peer.SnapshotPull]) bool { return s.at > offeredAt })
	r.expect("whether a second offer is taken up at once", resumed > 1, true)
	lastTry := pulls[resumed-1].at
	r.expectTook("the follower's tries without progress", lastTry-pulls[1].at, pullTimeout-pullRetry-nextTick, pullTimeout)
	r.expectTook("the leader's wait for a pull", offeredAt-lastTry, pullTimeout, pullTimeout+4*nextTick)
	r.expect("the offset at which a transfer resumes", pulls[resumed].packet.From, pulls[1].packet.From)

	r.mustSend(&api.Admin{Action: api.TopicPurge, Topic: r.topic})
	t = r.tapNetwork()
	r.awaitCaughtUp(follower, pullRetry)
	for _, answer := range sentBy[*peer.SnapshotChunk](t, nil) {
		r.expect("the batches in a chunk of a purged topic", len(answer.packet.Batches), 0)
	}
}

// crowdTransfers has a follower need more snapshots than it pulls at once. It must take up the rest as soon as it has room.
func (r *rehearsal) crowdTransfers(follower *cluster.Host) {
	const topic = "wide"
	r.create(topic, mostPulls, 3)
	r.Sleep(atOnce)
	r.crash(follower)
	for partition := range mostPulls {
		r.publish(topic, partition, 1)
	}
	t := r.missCheckpoints(follower, 3) // The other leader has then taken two.
	t.loses = isPacket[*peer.SnapshotChunk]
	r.require(2*soon, "all partitions have offered snapshots", func() bool { return len(offersIn(t)) > mostPulls })
	r.Sleep(oneHop)
	pulled := map[wire.Shard]bool{}
	for _, pull := range sentBy[*peer.SnapshotPull](t, follower) {
		pulled[pull.packet.Shard] = true
	}
	r.expect("the number of snapshots that are pulled at once", len(pulled), mostPulls)
	t.loses = nil
	r.awaitCaughtUp(follower, pullRetry+soon)
}

// paceNewReplica requires that a new replica waits between two chunks as long as the move rate demands,
// and keeps its transfer alive meanwhile.
func (r *rehearsal) paceNewReplica() {
	const topic, messages = "paced", 4
	r.create(topic, 1, 2)
	r.publish(topic, 0, messages)
	t := r.tapNetwork()
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: topic, Settings: api.Settings{"replicas": "3"}})
	r.require(2*messages*time.Second, "the topic has its third replica",
		func() bool { return len(r.Catalog.Topic(topic).Placement[0].Replicas) == 3 })
	r.expect("the offers for a paced transfer", len(offersIn(t)), 1)

	pulls := sentBy[*peer.SnapshotPull](t, nil)
	first := sentBy[*peer.SnapshotChunk](t, nil)[0]
	var cost time.Duration
	for _, batch := range first.packet.Batches {
		cost += time.Duration(len(batch.Records)) * time.Second / slowMoveRate
	}
	second := slices.IndexFunc(pulls, func(s tapped[*peer.SnapshotPull]) bool { return s.packet.From > pulls[0].packet.From })
	r.expect("whether a backlog takes two chunks", second > 0, true)
	r.expectTook("the wait after a chunk of a backlog", pulls[second].at-first.at, cost-machine.TickInterval, cost+oneHop)
	for i := 1; i < second; i++ {
		r.expectTimer(fmt.Sprint("the wait for sign of life ", i, " of a paced transfer"), pulls[i].at-pulls[i-1].at, pullRetry)
	}
}
