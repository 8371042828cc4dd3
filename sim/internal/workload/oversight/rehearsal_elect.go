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
)

// These are the times by which replicas campaign.
const (
	nominationWait = 500 * time.Millisecond // For a nomination, before the replicas campaign in turn.
	turnWait       = 150 * time.Millisecond // Between two turns.
	voteWait       = 300 * time.Millisecond // For the first election to finish.
	mostDoublings  = 4                      // Of the waits after failures.

	// commitWait is how long a leader waits for another append, before it tells its followers of a commit in a heartbeat.
	commitWait = 250 * time.Millisecond
	// quorumPeriod is how often a leader looks whether it has heard from a majority, and how long it waits for a handover.
	quorumPeriod = 1500 * time.Millisecond
	// leadReturnInterval is how often a leader looks whether to hand its partition back.
	leadReturnInterval = 250 * time.Millisecond
)

// An election is a rehearsal in which one partition loses its preferred leader again and again.
type election struct {
	*rehearsal
	shard     wire.Shard
	partition int
	preferred *cluster.Host   // It does not lead the node manager.
	others    []*cluster.Host // In the order of their turns.
	tap       *tap
}

// electAmidLosses rehearses failovers in which nominations, pre-votes or votes are lost. Each must begin with no trace of the last.
func (r *rehearsal) electAmidLosses() {
	r.Plan.Limits.SteadyAfter = 400 * time.Millisecond
	r.found()
	r.create(r.topic, 3, 3)
	r.Sleep(soon)
	e := &election{rehearsal: r}
	for _, partition := range r.client.Perm(3) {
		e.partition = partition
		e.shard = wire.ShardOf(r.Catalog.Topic(r.topic).ID, wire.Partition(partition))
		e.preferred = r.Replicas(e.shard)[0]
		e.others = r.Replicas(e.shard)[1:]
		if e.preferred != r.Leaders[wire.ManagerShard] {
			break
		}
	}
	failovers := []func(){e.followNomination, e.loseVotes, e.followNomination, e.campaignBehind, e.stepDown, e.losePreVotes}
	for _, failOver := range failovers {
		e.tap = r.tapNetwork()
		failOver()
		e.restoreLeader()
	}
	e.tellOfCommitLate()
	e.loseHandover()
}

// isRaft reports whether a packet is one of the partition's Raft messages of some type.
func (e *election) isRaft(s tapped[peer.Packet], kind pb.MessageType) bool {
	raft, ok := s.packet.(*peer.Raft)
	return ok && raft.Shard == e.shard && raft.Msg.GetType() == kind
}

// sent returns the partition's Raft messages of some type.
func (e *election) sent(kind pb.MessageType) []tapped[peer.Packet] {
	return slices.DeleteFunc(slices.Clone(e.tap.packets), func(s tapped[peer.Packet]) bool { return !e.isRaft(s, kind) })
}

// campaigns returns when a host, or with nil any, has asked for pre-votes.
func (e *election) campaigns(h *cluster.Host) (times []time.Duration) {
	for _, s := range e.sent(pb.MsgPreVote) {
		if h == nil || s.from == h {
			times = append(times, s.at)
		}
	}
	return slices.Compact(times)
}

// votes returns when a host has first voted in each term, for itself or another.
func (e *election) votes(h *cluster.Host) (times []time.Duration) {
	var term uint64
	for _, s := range sentBy[*peer.Raft](e.tap, h) {
		m := s.packet.Msg
		votes := m.GetType() == pb.MsgVote || m.GetType() == pb.MsgVoteResp && !m.GetReject()
		if votes && s.packet.Shard == e.shard && m.GetTerm() > term {
			term = m.GetTerm()
			times = append(times, s.at)
		}
	}
	return times
}

// crashLeader kills the preferred leader, and returns when each of the others has noticed that.
func (e *election) crashLeader() map[*cluster.Host]time.Duration {
	noticedAt := map[*cluster.Host]time.Duration{}
	lines := []func() int{e.linesFromNow(e.others[0], "node_down"), e.linesFromNow(e.others[1], "node_down")}
	e.inject("crash", e.preferred)
	e.momentOf(soon, "all have noticed the crash of "+e.preferred.Name, func() bool {
		for i, h := range e.others {
			if noticedAt[h] == 0 && lines[i]() > 0 {
				noticedAt[h] = e.Now()
			}
		}
		return len(noticedAt) == len(e.others)
	})
	return noticedAt
}

// restoreLeader waits for a stand-in, and brings the preferred leader back. That must get its partition once both have been steady.
func (e *election) restoreLeader() {
	// Votes may split, and the next election then waits for twice as long.
	e.momentOf(cluster.LiveTimeout, "the partition has a new leader", func() bool { return e.Leaders[e.shard] != e.preferred })
	e.tap.loses = nil
	e.Faults.HealAll()
	e.momentOf(soon, e.preferred.Name+" is back", func() bool { return monitor.Up(e.preferred) })
	began := e.Now()
	returned := e.momentOf(2*time.Second, e.preferred.Name+" leads again", func() bool { return e.Leaders[e.shard] == e.preferred })
	steadyAfter := e.Plan.Limits.SteadyAfter
	e.expectTook("the return of a partition", returned-began, steadyAfter-oneHop, steadyAfter+leadReturnInterval+3*nextTick)
	e.Sleep(atOnce)
}

// followNomination requires that the nominee campaigns as soon as it has both the nomination and the news of the crash.
func (e *election) followNomination() {
	e.crashLeader()
	e.Sleep(oneHop)
	e.expect("whether a nominee has campaigned at once", len(e.campaigns(nil)) > 0, true)
	e.require(soon, "a nominee has asked for votes", func() bool { return len(e.sent(pb.MsgVote)) > 0 })
}

// withoutNominations waits until earlier nominations have lapsed, and then loses all new ones, and what a story picks.
//
// The node manager's own node still gets its nominations, since they pass through no network. It is returned.
func (e *election) withoutNominations(loses func(tapped[peer.Packet]) bool) (nominee *cluster.Host) {
	e.Sleep(nominationWait)
	e.tap = e.tapNetwork()
	e.tap.loses = func(s tapped[peer.Packet]) bool { return isPacket[*peer.Nominate](s) || loses(s) }
	return e.Leaders[wire.ManagerShard]
}

// expectTurn requires that a replica without a nomination has first campaigned in its turn.
func (e *election) expectTurn(h *cluster.Host, noticedAt time.Duration, turn int) {
	e.require(2*time.Second, h.Name+" has campaigned", func() bool { return len(e.campaigns(h)) > 0 })
	wait := nominationWait + time.Duration(turn)*turnWait
	what := fmt.Sprintf("the wait of %s for turn %d", h.Name, turn)
	e.expectTook(what, e.campaigns(h)[0]-noticedAt, wait-oneHop, wait+turnWait/2+nextTick)
}

// losePreVotes requires that a replica whose campaigns go unheard waits twice as long each time, up to a limit.
func (e *election) losePreVotes() {
	manager := e.withoutNominations(func(s tapped[peer.Packet]) bool { return e.isRaft(s, pb.MsgPreVote) })
	h := cluster.Without(e.others, manager)[0]
	e.expectTurn(h, e.crashLeader()[h], slices.Index(e.others, h))
	const retries = mostDoublings + 2
	for failures := range retries {
		wait := machine.TickInterval << min(failures, mostDoublings)
		e.Sleep(e.campaigns(h)[failures] + wait - e.Now())
		e.require(wait+2*nextTick, h.Name+" has campaigned again", func() bool { return len(e.campaigns(h)) > failures+1 })
		times := e.campaigns(h)
		what := fmt.Sprintf("the wait of %s after campaign %d", h.Name, failures+1)
		e.expectTook(what, times[failures+1]-times[failures], wait, 2*wait+nextTick)
	}
	e.tap.loses = nil
}

// loseVotes requires that a replica which has voted gives the election time to finish, and twice as much after each that has failed.
// Not even a nomination may cut that short.
func (e *election) loseVotes() {
	const elections = 3
	e.tap.loses = func(s tapped[peer.Packet]) bool { return e.isRaft(s, pb.MsgVoteResp) }
	e.crashLeader()
	e.require(3*time.Second, "several elections have begun", func() bool { return len(e.votes(e.others[0])) == elections })
	e.Sleep(oneHop)
	e.tap.loses = nil
	e.require(3*time.Second, "one more election has begun", func() bool { return len(e.votes(e.others[0])) > elections })
	for _, h := range e.others {
		votes := e.votes(h)
		for failures, votedAt := range votes[:min(elections, len(votes)-1)] {
			// A voter is brought into the next election by the candidate, who has waited as long.
			wait := voteWait << failures
			what := fmt.Sprintf("election %d, in which %s has voted,", failures+1, h.Name)
			e.expectTook(what, votes[failures+1]-votedAt, wait-oneHop, 2*wait+4*nextTick)
		}
	}
}

// campaignBehind requires that a replica campaigns at once when it hears of a candidate whose log is shorter than its own.
func (e *election) campaignBehind() {
	laggard := e.Leaders[wire.ManagerShard] // It gets nominations, so it campaigns before the other's turn.
	ahead := cluster.Without(e.others, laggard)[0]
	e.withoutNominations(func(s tapped[peer.Packet]) bool { return s.to == laggard && e.isRaft(s, pb.MsgApp) })
	e.expectOutcome("a publish", e.ask(e.preferred, &api.Publish{Topic: e.topic, Partition: &e.partition}), done)
	noticedAt := e.crashLeader()[ahead]
	e.tap.loses = isPacket[*peer.Nominate]
	e.require(2*time.Second, ahead.Name+" has won", func() bool { return e.Leaders[e.shard] == ahead })
	first := e.campaigns(ahead)[0]
	for _, s := range e.sent(pb.MsgPreVote) {
		heard := s.from == laggard && !s.lost && s.at > noticedAt
		if heard && s.at+oneHop < first {
			e.Abort(Rehearsed, "%s has campaigned only %s after %s, whose log is shorter", ahead.Name, first-s.at, laggard.Name)
		}
	}
}

// stepDown keeps the leader from hearing its followers, though its node stays up. When it withdraws its claim, they must take their turns.
func (e *election) stepDown() {
	deaf := func(s tapped[peer.Packet]) bool {
		raft, ok := s.packet.(*peer.Raft)
		return ok && raft.Shard == e.shard && s.to == e.preferred
	}
	manager := e.withoutNominations(func(s tapped[peer.Packet]) bool { return deaf(s) || e.isRaft(s, pb.MsgPreVote) })
	e.Connect(e.client.Name, e.preferred).Post(&api.Publish{Topic: e.topic, Partition: &e.partition}, func(api.Response) {})
	withdraws := func(s tapped[*peer.Heartbeat]) bool {
		return slices.Contains(s.packet.Claims, peer.Claim{Shard: e.shard})
	}
	var heartbeats []tapped[*peer.Heartbeat]
	e.require(2*quorumPeriod+soon, e.preferred.Name+" has stepped down", func() bool {
		heartbeats = sentBy[*peer.Heartbeat](e.tap, e.preferred)
		return slices.ContainsFunc(heartbeats, withdraws)
	})
	h := cluster.Without(e.others, manager)[0]
	e.expectTurn(h, heartbeats[slices.IndexFunc(heartbeats, withdraws)].at, 1+slices.Index(e.others, h))
	e.tap.loses = deaf
}

// tellOfCommitLate requires that an entry costs one append for each follower, and that the news of its commit waits for a while.
func (e *election) tellOfCommitLate() {
	e.Sleep(commitWait + soon)
	e.tap = e.tapNetwork()
	e.publish(e.topic, e.partition, 1)
	e.Sleep(commitWait + soon)
	appends := e.sent(pb.MsgApp)
	heartbeats := e.sent(pb.MsgHeartbeat)
	e.expect("the appends for one entry", len(appends), len(e.others))
	e.expect("the Raft heartbeats after one entry", len(heartbeats), len(e.others))
	e.expectTook("the news of a commit", heartbeats[0].at-appends[0].at, commitWait, commitWait+2*nextTick)
}

// loseHandover requires that a node which stops tries again, if its successor has not heard that it should take over.
func (e *election) loseHandover() {
	e.tap = e.tapNetwork()
	e.tap.loses = func(s tapped[peer.Packet]) bool { return e.isRaft(s, pb.MsgTimeoutNow) }
	e.preferred.ShutDown()
	e.Sleep(soon)
	e.tap.loses = nil
	e.require(quorumPeriod, "a second handover has succeeded", func() bool { return e.Leaders[e.shard] != e.preferred })
	tries := e.sent(pb.MsgTimeoutNow)
	e.expect("the number of handovers", len(tries), 2)
	e.expectTook("the wait for a lost handover", tries[1].at-tries[0].at, quorumPeriod-nextTick, quorumPeriod+2*nextTick)
}
