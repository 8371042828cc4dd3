package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/sim/internal/cluster"
)

// fetchAtDeposedLeader has a partition confirm a message under a new leader, of which the old one knows nothing.
// A fetch through the old leader's node must then not be told that there are no messages.
func (r *rehearsal) fetchAtDeposedLeader() {
	r.found()
	r.create(r.topic, 3, 3)
	r.createBusyGroup(r.topic, api.Unordered)
	shard := r.firstShard()
	old := r.Leaders[shard]
	fetch := &api.Fetch{Topic: r.topic, Group: busyGroup}
	r.messagesIn("a fetch from an empty topic", r.ask(old, fetch), 0)
	r.Sleep(time.Second) // An idle leader stops counting on its followers' responses.

	undo := r.tamper(func(from *cluster.Host, s machine.Send, packet peer.Packet) bool {
		toOld := s.To == old.Name
		switch packet.(type) {
		case *peer.Call, *peer.Answer, *peer.LoyaltyQuery, *peer.LoyaltyAnswer:
			return false
		case *peer.Heartbeat: // The old leader hears these for as long as they cannot tell it of the new one.
			return from == old || toOld && r.Leaders[shard] != old
		default:
			return from == old || toOld
		}
	})
	r.require(5*time.Second, "another node leads the partition", func() bool { return r.Leaders[shard] != nil && r.Leaders[shard] != old })
	r.expectOutcome("a publish to the new leader", r.ask(r.Leaders[shard], &api.Publish{Topic: r.topic, Partition: new(0)}), done)
	stale := r.post(old, fetch)
	r.Sleep(soon)
	undo()
	const what = "a fetch through a deposed leader"
	response := r.await(stale, 2*r.Plan.Limits.RequestTimeout, what)
	if err, failed := response.(*api.Error); !failed || !err.Retry {
		r.messagesIn(what, response, 1)
	}
}
