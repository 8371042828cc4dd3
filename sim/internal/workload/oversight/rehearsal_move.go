package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// moveRate is the --move-rate of a stage, in bytes a second. A copy of a few dozen messages then lasts long enough to be watched.
const moveRate = 100 * bodyBytes

// watchMove rehearses the removal of a node, and follows the copy of its replica in the cluster's status.
func (r *rehearsal) watchMove() {
	const purged, kept = 12, 40
	r.found()
	r.create(r.topic, 1, 3)
	r.publish(r.topic, 0, purged) // The partition then begins at another offset than 1.
	r.mustSend(&api.Admin{Action: api.TopicPurge, Topic: r.topic})
	r.publish(r.topic, 0, kept)
	checkpoints := r.Leaders[r.firstShard()].Process.Node.Status().Counters.Checkpoints
	r.expect("whether a node that has filled its WAL several times counts a checkpoint", checkpoints > 0, true)

	holders := r.Replicas(r.firstShard())
	leaving := plan.Pick(r.client.RNG, cluster.Without(holders, r.Leaders[wire.ManagerShard])...)
	newcomer := r.Except(holders...)[0]
	moves := uint64(1)
	if slices.Contains(r.Replicas(wire.ManagerShard), leaving) {
		moves++
	}
	leaving.Removable = true
	r.Reachable = r.Except(leaving)
	r.setState(api.ClusterRemove, leaving.Name, api.Leaving)
	r.followCopy(newcomer, kept)

	r.awaitRemoval(leaving, 3*time.Second)
	r.expect("the moves that the nodes count as finished", r.sum(func(c machine.Counters) uint64 { return c.MovesFinished }), moves)
	r.expectStored(r.topic, kept)
}

// followCopy requires that the status counts the messages of a move rightly: as they arrive at the move rate, and no faster.
func (r *rehearsal) followCopy(newcomer *cluster.Host, messages uint64) {
	const (
		perMessage = time.Second * bodyBytes / moveRate
		ahead      = 12 // A pull may be a tick and a chunk ahead of the rate.
	)
	began := r.Now()
	var shown []uint64
	r.require(2*time.Second, "the move has ended", func() bool {
		moves := r.status().Moves
		i := slices.IndexFunc(moves, func(move api.MoveInfo) bool { return move.Topic == r.topic })
		if i < 0 {
			return len(shown) > 0 && r.Catalog.Topic(r.topic).Placement[0].Move == nil
		}
		move := moves[i]
		r.expect("whether "+newcomer.Name+" is to get the replica", slices.Contains(move.To, newcomer.Name), true)
		r.expect("what blocks a sound move", move.Blocked, "")
		if move.Messages == 0 && slices.Max(append(shown, 0)) > messages/2 {
			return false // The leader hands over at the end of the move, and the status does not wait for the next.
		}
		r.expect("the messages of the move", move.Messages, messages)
		if most := uint64((r.Now()-began)/perMessage) + ahead; move.Copied > min(most, messages) {
			r.Abort(Rehearsed, "after %s at most %d messages can have been copied, and the status has %d", r.Now()-began, most, move.Copied)
		}
		shown = append(shown, move.Copied)
		return false
	})
	if !slices.ContainsFunc(shown, func(copied uint64) bool { return copied > messages/4 && copied < messages*3/4 }) {
		r.Abort(Rehearsed, "the status has never shown the copy of %d messages half done, but only: %v", messages, shown)
	}
}
