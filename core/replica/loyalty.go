package replica

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// A barrier proves that one shard still has its leader, at the cost of a round trip for that shard. One round
// trip between two nodes can do that for all shards that one leads and the other follows:
//
//  1. A node counts its desertions from each other node: how often one of its replicas has left a term in which it followed that node.
//  2. A follower puts that count, its [peer.Loyalty], into its responses. The leader keeps the latest for each follower of each shard.
//  3. If the node later gives the same count, that replica is still in the leader's term, and so has voted for nobody since.
//
// So if a majority's counts are unchanged, no other leader can have confirmed anything before they were asked for. No clock is involved.

// loyalties is a host's side of that.
type loyalties struct {
	desertions map[wire.NodeID]uint64
	lastQuery  LoyaltyRound
	answers    map[wire.NodeID]*peer.LoyaltyAnswer // Each node's answer to the latest query that it has answered.
}

// A LoyaltyRound names one call of [Host.AskLoyalties].
type LoyaltyRound uint64

// followed is the leader to which a replica has last told its loyalty. The node is zero if the replica has since left that term.
type followed struct {
	node wire.NodeID
	term wire.Term
}

// A followerLoyalty is what a follower has told this leader in a term.
type followerLoyalty struct {
	follower wire.ReplicaID
	term     wire.Term
	peer.Loyalty
}

func (h *Host) loyaltyTo(node wire.NodeID) peer.Loyalty {
	return peer.Loyalty{Boot: h.store.Boot(), Desertions: h.loyalties.desertions[node]}
}

// noteDesertion counts a desertion if the replica has left the term in which it has told its loyalty. It must be called
// before anything leaves the node that rests on a later term, and with zero when the replica is closed.
func (r *Replica) noteDesertion(present wire.Term) {
	if r.followed.node != 0 && r.followed.term != present {
		r.host.loyalties.desertions[r.followed.node]++
		r.followed = followed{}
	}
}

// tellLoyalty adds the node's loyalty to a response, if that goes to the replica's present leader.
func (r *Replica) tellLoyalty(packet *peer.Raft) {
	status := r.raft.BasicStatus()
	term := wire.Term(status.GetTerm())
	r.noteDesertion(term)
	m := packet.Msg
	isResponse := m.GetType() == pb.MsgAppResp || m.GetType() == pb.MsgHeartbeatResp
	if isResponse && m.GetTo() == status.Lead && m.GetTerm() == status.GetTerm() {
		r.followed = followed{wire.ReplicaID(m.GetTo()).Node(), term}
		packet.Loyalty = r.host.loyaltyTo(r.followed.node)
	}
}

// noteLoyalty keeps the loyalty in a follower's response.
func (r *Replica) noteLoyalty(follower wire.ReplicaID, packet *peer.Raft) {
	told := followerLoyalty{follower, wire.Term(packet.Msg.GetTerm()), packet.Loyalty}
	if told.Boot == 0 || !r.isVoter(follower) {
		return
	}
	r.loyalties = slices.DeleteFunc(r.loyalties, func(l followerLoyalty) bool { return l.follower.Node() == follower.Node() })
	r.loyalties = append(r.loyalties, told)
}

// AskLoyalties asks some nodes for their loyalties. Their answers count for this round and for all earlier ones.
func (h *Host) AskLoyalties(nodes []wire.NodeID) LoyaltyRound {
	h.loyalties.lastQuery++
	for _, node := range nodes {
		h.env.Send(node, &peer.LoyaltyQuery{Boot: h.store.Boot(), Serial: uint64(h.loyalties.lastQuery)})
	}
	return h.loyalties.lastQuery
}

func (h *Host) takeLoyalty(from wire.NodeID, answer *peer.LoyaltyAnswer) {
	known := h.loyalties.answers[from]
	isOwn := answer.Query.Boot == h.store.Boot() && answer.Query.Serial <= uint64(h.loyalties.lastQuery)
	if isOwn && (known == nil || known.Query.Serial < answer.Query.Serial) {
		h.loyalties.answers[from] = answer
	}
}

// Answers are the nodes' answers to a round, or to a later one.
type Answers []nodeLoyalty

type nodeLoyalty struct {
	node wire.NodeID
	peer.Loyalty
}

// AnswersTo returns what some nodes have answered since a round began.
func (h *Host) AnswersTo(round LoyaltyRound, nodes []wire.NodeID) (answers Answers) {
	for _, node := range nodes {
		if answer := h.loyalties.answers[node]; answer != nil && answer.Query.Serial >= uint64(round) {
			answers = append(answers, nodeLoyalty{node, answer.Loyalty})
		}
	}
	return answers
}

// ProvenBy reports whether some answers prove that this replica was still the leader when their round began. It must have served since before then.
// If they do not, outdated says that a voter's loyalty has changed or was never told. A barrier then brings it up to date.
func (r *Replica) ProvenBy(answers Answers) (proven, outdated bool) {
	loyal := 0
	for _, voter := range r.configuration.Voters {
		i := slices.IndexFunc(answers, func(answer nodeLoyalty) bool { return answer.node == voter.Node() })
		switch {
		case voter == r.id:
			loyal++
		case i < 0:
		case slices.Contains(r.loyalties, followerLoyalty{voter, r.servingTerm, answers[i].Loyalty}):
			loyal++
		default:
			outdated = true
		}
	}
	return r.isServing() && 2*loyal > len(r.configuration.Voters), outdated
}
