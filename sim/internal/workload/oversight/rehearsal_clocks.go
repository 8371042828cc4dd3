package oversight

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// setClocks rehearses what nodes learn from each other's heartbeats: the time, who leads, and who is alive.
func (r *rehearsal) setClocks() {
	r.found()
	r.create(r.topic, 1, 3)
	r.publish(r.topic, 0, 1)
	leader := r.Leaders[r.firstShard()]
	followers := r.Except(leader)
	r.setClocksAheadInTurn(followers[0], followers[1])
	r.setClocksBack(leader)

	r.watchClaims()
	h := r.Except(r.Leaders[r.firstShard()], r.Leaders[wire.ManagerShard])[0]
	r.replayHeartbeats(h)
	r.restartUnnoticed(h)
	r.freezeDeaf(h)
}

// skew sets a host's wall clock off, and waits until its peers have heard of that. So does what it returns, which sets the clock right.
func (r *rehearsal) skew(h *cluster.Host, jump time.Duration) (setRight func()) {
	r.Faults.AnnounceOn(plan.Clock, []*cluster.Host{h}, fmt.Sprint("its clock jumps by ", jump))
	undo := h.Skew(jump, 0)
	r.Sleep(heartbeatGap)
	return func() {
		r.Monitor.Disturb()
		undo()
		r.Sleep(heartbeatGap)
	}
}

// expectTrueStamp requires that a message which is published now gets the true time, give or take a margin.
func (r *rehearsal) expectTrueStamp(when, topic string, partition int, margin time.Duration) {
	r.publish(topic, partition, 1)
	now := r.TrueTime()
	messages := r.mustSend(&api.Read{Topic: topic, Partition: partition}).(*api.Messages).Messages
	if off := time.Duration(messages[len(messages)-1].Published.UnixNano() - int64(now)); off.Abs() > margin {
		r.Abort(Rehearsed, "%s, a message is stamped %s off the true time", when, off)
	}
}

// setClocksAheadInTurn requires that two clocks which are wrong one after the other never make a majority.
// A large correction counts at once. A small one could be a late heartbeat, so it counts a millisecond at a time.
func (r *rehearsal) setClocksAheadInTurn(first, second *cluster.Host) {
	const smallJump = 20 * time.Millisecond
	r.skew(first, time.Minute+time.Second)()
	setRight := r.skew(second, time.Hour)
	r.expectTrueStamp("after a clock has been set right", r.topic, 0, 2*oneHop)
	setRight()

	r.skew(first, smallJump)()
	r.Sleep(time.Duration(smallJump.Milliseconds()) * heartbeatGap)
	setRight = r.skew(second, time.Hour)
	r.expectTrueStamp("long after a small correction", r.topic, 0, 2*oneHop)
	setRight()
}

// setClocksBack requires that readings which could have come in late heartbeats do not take a leader's time back.
// Only a new partition shows that, since the time of an old one runs on from its last entry.
func (r *rehearsal) setClocksBack(right *cluster.Host) {
	const topic = "fresh"
	var corrections []func()
	for _, h := range r.Except(right) {
		corrections = append(corrections, r.skew(h, -59*time.Second))
	}
	r.create(topic, len(r.Hosts), 3)
	r.Sleep(atOnce)
	for partition := range r.Catalog.Topic(topic).Placement {
		if r.Leaders[wire.ShardOf(r.Catalog.Topic(topic).ID, wire.Partition(partition))] == right {
			r.expectTrueStamp("while most clocks seem to be late", topic, partition, atOnce)
		}
	}
	cluster.All(corrections...)()
	r.mustSend(&api.Admin{Action: api.TopicDelete, Topic: topic})
	r.Sleep(2 * soon)
}
