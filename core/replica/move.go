package replica

import (
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// reportInterval is how often a leader tells the node manager that a move is done, until the catalog shows that.
const reportInterval = 250 * time.Millisecond

// moveState is what a leader keeps in memory about a move, which changes a shard's voters to those that the catalog orders.
//
// Whoever leads works out the next step from the difference between the shard's configuration and the order. Both are on
// disk, so a move resumes after any crash or election. Of the steps, as docs/architecture.md has them, the leader takes 2 to 5:
//
//  1. The node manager orders the move in the catalog.
//  2. Remove the learners that an overruled move has left, and add each new replica as a learner. It pulls a snapshot.
//  3. When all learners keep up, promote each.
//  4. Remove each old voter. A leader that has to go hands over first.
//  5. Log the move's final entry, and report to the node manager.
//  6. The node manager names only the new voters in the catalog. Only then are the old replicas deleted.
//
// Invariants:
//   - Each entry changes one replica, and one change is pending at a time. There is no joint consensus.
//   - Voters are added before any is removed, so the shard never has fewer than at either end of the move.
//   - A voter is removed only while a majority of the rest keeps up.
//   - Each change logs the move's epoch, and a leader ignores an order of an earlier one. So a
//     leader with an old catalog cannot undo a later move.
//
// The final entry changes nothing, but its append carries the commit index, which is never synced by itself. Once that
// entry is committed, every majority of the new voters has one that knows the new configuration even after a restart.
type moveState struct {
	// changeIndex is the entry of the last change that was proposed. Until that is applied,
	// Raft turns another change into an empty entry, and returns no error.
	changeIndex wire.Index
	reportAt    monotonic.Instant              // When to report next that the move is done.
	copied      map[wire.ReplicaID]wire.Offset // The offset from which each follower last pulled messages.
}

// Follow takes the shard's newest assignment from the catalog.
func (r *Replica) Follow(assignment catalog.Assignment) {
	wasMoving := r.assignment.Move != nil
	r.assignment = assignment
	move := assignment.Move
	if move != nil && move.Forced {
		chosen := move.To[0] == r.id
		if chosen && r.configuration.Forced < move.Epoch {
			r.recoverUnclean(move.Epoch)
		}
	}
	r.noteStandIn()
	if move != nil || wasMoving {
		r.touch()
	}
}

// advanceMove takes a move's next step if it can, and reports whether this leader has a move to finish.
func (r *Replica) advanceMove() bool {
	move := r.assignment.Move
	if move == nil || !r.isServing() {
		return false
	}
	outdated := move.Epoch < r.configuration.Epoch
	// An unclean recovery is never carried out in steps. Only the replica that has recovered has anything left to do: to report.
	recoversElsewhere := move.Forced && r.configuration.Forced != move.Epoch
	switch {
	case outdated || recoversElsewhere:
		return false
	case r.applied < r.changeIndex: // The last change is still pending.
	case r.configuration.Epoch == move.Epoch && r.configuration.MoveDone:
		r.reportMoveDone()
	default:
		r.stepToward(move.To)
	}
	return true
}

// stepToward proposes the next change on the way to the voters in goal, unless the move has to wait.
func (r *Replica) stepToward(goal []wire.ReplicaID) {
	learners := r.configuration.Learners
	unwanted := without(learners, goal...)
	missing := without(goal, r.configuration.All()...)
	leaving := without(r.configuration.Voters, goal...)
	switch {
	case len(unwanted) > 0:
		r.proposeChange(pb.ConfChangeRemoveNode, unwanted[0])
	case len(missing) > 0:
		r.proposeChange(pb.ConfChangeAddLearnerNode, missing[0])
	case slices.ContainsFunc(learners, r.lags): // A voter that lags could hold up every commit.
	case len(learners) > 0:
		r.proposeChange(pb.ConfChangeAddNode, learners[0])
	case len(leaving) > 0:
		r.removeVoter(leaving, goal)
	default: // The voters are those of the target. What is left is the move's final entry, which changes no replica.
		r.proposeChange(pb.ConfChangeUpdateNode, 0)
	}
}

// lags reports whether another replica fails to keep up with this leader.
func (r *Replica) lags(id wire.ReplicaID) bool { return id != r.id && !r.keepsUp(id) }

// removeVoter proposes to remove one of the leaving voters, by preference one
// that lags. It waits if the rest would not have a majority that keeps up.
func (r *Replica) removeVoter(leaving, goal []wire.ReplicaID) {
	if slices.Contains(leaving, r.id) {
		r.handOver(goal) // The next leader removes this replica.
		return
	}
	// A new replica has pulled every message, which proves that they can all be read. A move that only
	// shrinks the shard has no such proof, and could delete the last good copy of a damaged segment.
	onlyShrinks := len(without(goal, r.assignment.Replicas...)) == 0
	if onlyShrinks {
		intact := r.verifiedAndRepaired()
		if !intact {
			return
		}
	}
	next := leaving[0]
	if i := slices.IndexFunc(leaving, r.lags); i >= 0 {
		next = leaving[i]
	}
	remaining := without(r.configuration.Voters, next)
	majority := catalog.Majority(len(remaining))
	keepingUp := slices.DeleteFunc(remaining, r.lags)
	if len(keepingUp) >= majority {
		r.proposeChange(pb.ConfChangeRemoveNode, next)
	}
}

// proposeChange proposes one change. The entry also carries the whole configuration that
// results, with the move's epoch. An update of replica 0, which Raft ignores, is the move's final entry.
func (r *Replica) proposeChange(kind pb.ConfChangeType, id wire.ReplicaID) {
	if epoch := r.assignment.Move.Epoch; epoch < r.configuration.Epoch {
		r.panicf("following a move of epoch %d, after one of epoch %d", epoch, r.configuration.Epoch)
	}
	next := peer.Configuration{
		Voters:   without(r.configuration.Voters, id),
		Learners: without(r.configuration.Learners, id),
		Epoch:    r.assignment.Move.Epoch,
		MoveDone: id == 0,
		Forced:   r.configuration.Forced,
	}
	switch kind {
	case pb.ConfChangeAddNode:
		next.Voters = slices.Sorted(slices.Values(append(next.Voters, id)))
	case pb.ConfChangeAddLearnerNode:
		next.Learners = slices.Sorted(slices.Values(append(next.Learners, id)))
	default:
	}
	change := &pb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(id)), Context: wire.Encode(nil, &next)}
	err := r.raft.ProposeConfChange(change)
	if err != nil {
		return // The next tick tries again.
	}
	// Raft does not say which index it has given the change. This is the lowest that it can be: r.log lacks the
	// entries that Raft has yet to hand over for saving. If the real index is higher, the next change may be proposed
	// while this one is pending. That does no harm: Raft logs an empty entry in its place, and the move tries again.
	r.changeIndex = r.log.Last() + 1
}

// applyConfChange applies a committed change of configuration.
func (r *Replica) applyConfChange(data []byte) error {
	var change pb.ConfChange
	if err := proto.Unmarshal(data, &change); err != nil {
		return err
	}
	var configuration peer.Configuration
	if err := wire.Decode(change.GetContext(), &configuration); err != nil {
		return err
	}
	r.configuration = configuration
	r.host.env.Reach(mark.ConfigurationChanged)
	r.raft.ApplyConfChange(&change)
	r.repeatBarriers()
	r.forgetCommit(wire.ReplicaID(change.GetNodeId()))
	return nil
}

func (r *Replica) reportMoveDone() {
	env := r.host.env
	manager, _ := r.host.heartbeats.Leader(wire.ManagerShard)
	if manager != 0 && env.Now >= r.reportAt {
		r.reportAt = env.Now.Add(reportInterval)
		env.Send(manager, &peer.MoveDone{Shard: r.shard, Epoch: r.configuration.Epoch})
	}
}

// LearnerProgress returns how far each replica that is to become a voter has got with the messages. Only a leader knows that.
func (r *Replica) LearnerProgress() (copies []wire.Copy) {
	for _, id := range without(r.assignment.Target(), r.configuration.Voters...) {
		progress := wire.Copy{Node: id.Node(), Next: r.copied[id]}
		if r.keepsUp(id) {
			progress.Next = r.host.store.Next(r.shard)
		}
		copies = append(copies, progress)
	}
	return copies
}
