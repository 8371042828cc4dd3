package oversight

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
)

const (
	// repairRounds is how often each other voter is asked for a chunk, before a repair is given up for a while.
	repairRounds = 3
	// repairRest is the least time between a repair that has failed and the next.
	repairRest = time.Second
	// scrubRate is the --scrub-rate of the rehearsal. Repairs that fail must together read no faster.
	scrubRate = 2 * bodyBytes

	// A segment of the rehearsal is sealed after segmentMessages. The topic has enough messages for a checkpoint to have done that.
	segmentMessages = 10
	repairMessages  = 3 * segmentMessages
)

// repairSegments rehearses damage to a leader's segment: while requests are lost, and while other replicas have it too.
func (r *rehearsal) repairSegments() {
	r.Plan.Limits.SegmentBytes = segmentMessages * bodyBytes
	r.Plan.Limits.ScrubRate = scrubRate
	r.found()
	r.create(r.topic, 1, 3)
	r.publish(r.topic, 0, repairMessages)
	r.Sleep(soon)
	leader := r.Leaders[r.firstShard()]
	for _, damaged := range r.Except(leader) { // One of the two is asked first.
		r.repairDespiteDamagedPeer(leader, damaged)
	}
	absent := r.Except(leader, r.Leaders[wire.ManagerShard])[0]
	r.loseLastCopy(leader, r.Except(leader, absent)[0], absent)
	r.repairAmidLosses(leader)
	r.shrinkAfterRepair(leader)
	r.purgeDamage(leader)
	r.startOnOldCopy()
}

// flipBit changes a bit of one message in the first segment of the topic on some hosts. A second call puts it right again.
func (r *rehearsal) flipBit(message int, hosts ...*cluster.Host) {
	for _, h := range hosts {
		file := h.Files(fmt.Sprint("part/", r.firstShard(), "/"))[0]
		r.Faults.AnnounceOn(plan.BitFlip, []*cluster.Host{h}, "a bit flips in "+file)
		r.Faults.NoteDamage(h, false)
		h.Disk.Corrupt(file, func(content []byte) []byte {
			content[len(content)*(2*message-1)/(2*segmentMessages)] ^= 1
			return content
		})
	}
}

// beginRead asks a host for one message, and returns where the response will be.
func (r *rehearsal) beginRead(h *cluster.Host, message int) *api.Response {
	response := new(api.Response)
	read := &api.Read{Topic: r.topic, From: api.Position{Offset: wire.Offset(message)}, Max: new(1)}
	r.Connect(r.client.Name, h).Post(read, func(got api.Response) { *response = got })
	return response
}

// expectRead requires that a read of one message ends in a certain way.
func (r *rehearsal) expectRead(what string, h *cluster.Host, message int, want api.Kind) {
	response := r.beginRead(h, message)
	r.require(r.Plan.Limits.RequestTimeout+soon, what+" has ended", func() bool { return *response != nil })
	r.expectOutcome(what, *response, want)
}

// awaitRepaired requires that soon no host knows of any damage.
func (r *rehearsal) awaitRepaired(within time.Duration) {
	isDamaged := func(h *cluster.Host) bool { return h.Process.Node.Status().DamagedSegments > 0 }
	r.require(within, "all damage is repaired", func() bool { return !slices.ContainsFunc(r.Hosts, isDamaged) })
}

// repairDespiteDamagedPeer requires that a repair asks only for what it cannot read,
// and turns at once from a peer that cannot read it either.
func (r *rehearsal) repairDespiteDamagedPeer(leader, damaged *cluster.Host) {
	const message = segmentMessages / 2
	t := r.tapNetwork()
	r.flipBit(message, leader, damaged)
	r.expectRead("a read that waits for a repair", leader, message, done)
	pulls := sentBy[*peer.RepairPull](t, leader)
	r.expect("whether a repair of one chunk asks each peer at most once", len(pulls) == 1 || len(pulls) == 2, true)
	r.expectTook("the turn to another peer", pulls[len(pulls)-1].at-pulls[0].at, 0, oneHop)
	for _, answer := range sentBy[*peer.RepairChunk](t, nil) {
		if answer.to == leader {
			r.expect("whether "+answer.from.Name+" says that it is damaged", answer.packet.Damaged, answer.from == damaged)
		}
		r.expectOneChunk(answer.packet.Batches)
	}
	if !slices.ContainsFunc(pulls, func(s tapped[*peer.RepairPull]) bool { return s.to == damaged }) {
		r.flipBit(message, damaged)
	}
	r.awaitRepaired(soon)
	r.expectStored(r.topic, repairMessages)
}

// loseLastCopy damages a message on every replica, one of which is down. Only when that is back may the message be called unreadable.
func (r *rehearsal) loseLastCopy(leader, other, absent *cluster.Host) {
	const (
		message = 4
		rest    = (message - 1) * bodyBytes * time.Second / scrubRate // Each try reads the messages before the damage.
	)
	r.crash(absent)
	r.flipBit(message, leader, other, absent)
	t := r.tapNetwork()
	r.expectRead("a read of what a node that is down may have", leader, message, api.Unavailable)
	r.Sleep(rest - r.Plan.Limits.RequestTimeout + soon)
	pulls := sentBy[*peer.RepairPull](t, leader)
	r.expect("how often a damaged peer is asked in two tries at a repair", len(pulls), 2)
	r.expectTook("the rest after a failed repair", pulls[1].at-pulls[0].at, rest, rest+2*nextTick)

	r.Faults.HealAll()
	r.require(soon, absent.Name+" is back", func() bool { return monitor.Up(absent) })
	r.Sleep(rest + nextTick)
	r.expectRead("a read of what no replica has", leader, message, api.Unreadable)
	r.expectRead("a read of the next segment", leader, segmentMessages+1, done)
	r.expectMoveBlocked()

	r.flipBit(message, absent) // The operator puts the file back from a copy.
	r.awaitRepaired(2*rest + soon)
	r.expectStored(r.topic, repairMessages)
}

// expectMoveBlocked gives the topic a fourth replica, and requires that the status says why that cannot get its messages.
func (r *rehearsal) expectMoveBlocked() {
	r.AddHost(0)
	r.require(2*time.Second, "a fourth node is ready", func() bool { return len(r.Catalog.Members) == 4 && r.allReady() })
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: r.topic, Settings: api.Settings{"replicas": "4"}})
	why := fmt.Sprintf("no replica can read a file with offsets before %d ", segmentMessages+1)
	r.Sleep(soon)
	moves := r.mustSend(&api.Admin{Action: api.ClusterStatus}).(*api.ClusterInfo).Moves
	if !slices.ContainsFunc(moves, func(move api.MoveInfo) bool { return strings.Contains(move.Blocked, why) }) {
		r.Abort(Rehearsed, "the status does not say that %sbut has the moves %s", why, api.MustMarshal(moves))
	}
}

// repairAmidLosses requires that a repair whose requests are lost asks the other voters in turn, rests, and begins again.
func (r *rehearsal) repairAmidLosses(leader *cluster.Host) {
	const message = 2
	r.require(pullTimeout+time.Second, "the new replica has its messages", func() bool { return len(r.moves()) == 0 })
	peers := len(r.Hosts) - 1
	tries := repairRounds * peers
	t := r.tapNetwork()
	t.loses = isPacket[*peer.RepairPull]
	r.flipBit(message, leader)
	r.expectRead("a read of what peers may have", leader, message, api.Unavailable)
	r.require(time.Duration(tries)*(pullRetry+nextTick), "a repair has used up its tries",
		func() bool { return len(sentBy[*peer.RepairPull](t, leader)) == tries })
	t.loses = nil
	r.awaitRepaired(pullRetry + repairRest + soon)

	pulls := sentBy[*peer.RepairPull](t, leader)
	r.expect("the requests of a failed repair and of the next", len(pulls), tries+1)
	for i := 1; i < tries; i++ {
		r.expectTimer("the wait for a lost chunk of a repair", pulls[i].at-pulls[i-1].at, pullRetry)
		r.expect("whether a request goes to the first peer again", pulls[i].to == pulls[0].to, i%peers == 0)
	}
	r.expectTook("the last try and the rest", pulls[tries].at-pulls[tries-1].at, pullRetry+repairRest, pullRetry+repairRest+2*nextTick)
}

// shrinkAfterRepair requires that a partition keeps all its replicas until its leader has found and repaired its damage.
func (r *rehearsal) shrinkAfterRepair(leader *cluster.Host) {
	t := r.tapNetwork()
	t.loses = isPacket[*peer.RepairPull]
	r.flipBit(segmentMessages, leader)
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: r.topic, Settings: api.Settings{"replicas": "3"}})
	r.Sleep(2 * soon)
	r.expect("the replicas of a partition whose repair is under way", len(r.Replicas(r.firstShard())), 4)
	t.loses = nil
	r.require(pullRetry+2*soon, "the partition has shrunk", func() bool { return len(r.Replicas(r.firstShard())) == 3 })
	r.expect("the damaged segments of "+leader.Name, leader.Process.Node.Status().DamagedSegments, 0)
}

// purgeDamage has a purge overtake a repair. The damage must then count no more, and its file be removed at once.
func (r *rehearsal) purgeDamage(leader *cluster.Host) {
	t := r.tapNetwork()
	t.loses = isPacket[*peer.RepairPull]
	r.flipBit(1, leader)
	r.beginRead(leader, 1)
	r.require(soon, "a repair has begun", func() bool { return len(sentBy[*peer.RepairPull](t, leader)) > 0 })
	r.mustSend(&api.Admin{Action: api.TopicPurge, Topic: r.topic})
	r.awaitRepaired(atOnce)
	r.require(soon, "the damaged file is gone", func() bool { return len(leader.Files("part/")) == 0 })
}

// startOnOldCopy starts a follower on a copy of its disk that lacks an entry. Its leader's first heartbeat must make it give that up.
func (r *rehearsal) startOnOldCopy() {
	r.Faults.Drop = nil
	h := cluster.Without(r.Replicas(r.firstShard()), r.Leaders[r.firstShard()], r.Leaders[wire.ManagerShard])[0]
	oldCopy := h.Disk.Copy()
	oldMember := h.Member
	r.publish(r.topic, 0, 1)
	r.crash(h)
	r.Faults.NoteDamage(h, true)
	r.Excuses.DiskLied = true // To the checkers, an old copy is a disk that has lost what it had synced.
	h.Disk = oldCopy
	r.Faults.HealAll()
	r.require(soon, h.Name+" has marked its data directory", func() bool {
		_, err := h.Disk.Size("condemned")
		return err == nil || len(store.Quarantined(h.Disk)) > 0
	})
	r.require(2*time.Second, h.Name+" has rejoined empty", func() bool { return h.Member != oldMember })
}
