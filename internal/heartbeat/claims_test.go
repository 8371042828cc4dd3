package heartbeat

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/testutil/seeded"
	"github.com/detq/detq/internal/wire"
)

func TestClaimsSurviveLossReorderingAndRestarts(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		const shards = 4
		nodes := [2]*Monitor{start(1, 1), start(2, 1)}
		var claimed [2][shards]wire.Term
		var sent [2][]*peer.Heartbeat // Each may arrive at any later time, and any number of times.
		pick := rapid.IntRange(0, 1)
		heartbeat := func(i int) *peer.Heartbeat {
			nodes[i].pass(Interval)
			sent[i] = append(sent[i], nodes[i].heartbeatFor(nodes[1-i].env.Self))
			return sent[i][len(sent[i])-1]
		}
		t.Repeat(map[string]func(*rapid.T){
			"claim": func(t *rapid.T) {
				i := pick.Draw(t, "node")
				p := rapid.IntRange(0, shards-1).Draw(t, "partition")
				claimed[i][p] = wire.Term(rapid.IntRange(0, 5).Draw(t, "term"))
				nodes[i].Claim(wire.ShardOf(1, wire.Partition(p)), claimed[i][p])
			},
			"heartbeat arrives": func(t *rapid.T) {
				i := pick.Draw(t, "node")
				nodes[1-i].Step(nodes[i].env.Self, heartbeat(i))
			},
			"heartbeat is swapped for an earlier one": func(t *rapid.T) {
				i := pick.Draw(t, "node")
				heartbeat(i)
				nodes[1-i].Step(nodes[i].env.Self, rapid.SampledFrom(sent[i]).Draw(t, "arrives instead"))
			},
			"restart": func(t *rapid.T) {
				if i := pick.Draw(t, "node"); nodes[i].self.boot < 3 {
					nodes[i] = start(nodes[i].env.Self, nodes[i].self.boot+1)
					claimed[i] = [shards]wire.Term{}
				}
			},
		})
		run(3*Interval, nodes[:]...)
		for i, from := range nodes {
			for p, want := range claimed[i] {
				if got := nodes[1-i].Leads(from.env.Self, wire.ShardOf(1, wire.Partition(p))); got != want {
					t.Fatalf("node %d claims partition %d in term %d, but its peer knows of %d", from.env.Self, p, want, got)
				}
			}
			if left := heartbeat(i).Claims; len(left) > 0 {
				t.Fatalf("node %d still repeats %v", from.env.Self, left)
			}
		}
	})
}

func TestAnAcknowledgementCountsOnlyForTheBootThatEarnedIt(t *testing.T) {
	a := start(1, 1)
	b := start(2, 1)
	b.Claim(wire.ShardOf(1, 0), 1)
	run(2*Interval, a, b)
	b = start(2, 2)
	b.Claim(wire.ShardOf(1, 1), 2)
	a.pass(Interval)
	b.Step(1, a.heartbeatFor(2))
	a.Step(2, b.heartbeatFor(1))
	if a.LeaderCount(2) != 1 || a.Leads(2, wire.ShardOf(1, 1)) != 2 {
		t.Fatalf("the first heartbeat after a restart left the claims %v", a.peer(2).claims)
	}
}

func TestClaimsToADeletedTopicAreForgottenForGood(t *testing.T) {
	a := start(1, 1)
	b := start(2, 1)
	for _, shard := range []wire.Shard{wire.ManagerShard, wire.ShardOf(1, 0), wire.ShardOf(2, 0)} {
		b.Claim(shard, 1)
	}
	run(Interval, a, b)
	if a.LeaderCount(2) != 2 {
		t.Fatalf("got a load of %d partitions, want 2", a.LeaderCount(2))
	}
	a.Forget(catalog.Tombstones{{1, 1}}, []*catalog.Topic{{ID: 1, Placement: make([]catalog.Assignment, 2)}})
	b.Claim(wire.ShardOf(1, 1), 1) // Node 2 has not yet heard of the deletion.
	run(Interval, a, b)
	if a.LeaderCount(2) != 1 || a.Leads(2, wire.ShardOf(2, 0)) != 1 {
		t.Fatalf("got claims %v; want only the other topic's and the manager's", a.peer(2).claims)
	}
}
