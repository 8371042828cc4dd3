package nodemgr

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/testutil/seeded"
	"github.com/detq/detq/internal/wire"
)

// allHealthy returns the health of a cluster whose nodes are all up and have disk space.
func allHealthy(cat *catalog.Catalog) health {
	h := health{}
	for _, member := range cat.Members {
		h[member.ID] = nodeHealth{alive: true, staying: true}
	}
	return h
}

func changeTopology(cat *catalog.Catalog, change catalog.TopologyChange) {
	cat.Apply(catalog.Change{Revision: cat.Revision + 1, TopologyChange: change})
}

// carryOut finishes each plan's moves, until the planner wants no more. It returns how many replicas were copied.
func carryOut(t *rapid.T, cat *catalog.Catalog) (copied int) {
	for range 1000 {
		change := plan(cat, allHealthy(cat), time.Hour, &placementBackoff{})
		if change.Empty() {
			return copied
		}
		incoming := map[wire.NodeID]int{}
		for i, order := range change.Reassignments {
			for _, id := range order.Target() {
				if slices.Contains(order.Replicas, id) {
					continue
				}
				copied++
				incoming[id.Node()]++
				if incoming[id.Node()] > maxIncoming {
					t.Fatalf("node %d is to copy too many at once", id.Node())
				}
			}
			change.Reassignments[i].Assignment = catalog.Assignment{Replicas: order.Target()}
		}
		changeTopology(cat, change)
	}
	t.Fatalf("the planner never comes to rest")
	return copied
}

func TestARebalanceEndsEvenAndCopiesLittleMoreThanItMust(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		cat, first := emptyCluster(rapid.IntRange(3, 6).Draw(t, "nodes"))
		partitions := rapid.IntRange(1, 100).Draw(t, "partitions")
		added := rapid.IntRange(1, 4).Draw(t, "added")
		placeTopic(cat, partitions, 3, first)
		for range added {
			changeTopology(cat, catalog.TopologyChange{Members: []catalog.Member{{ID: cat.LastNode + 1, Name: fmt.Sprint("new", cat.LastNode)}}})
		}
		carryOut(t, cat) // The node manager's own voters.
		changeTopology(cat, catalog.TopologyChange{Rebalancing: new(true)})
		copied := carryOut(t, cat)
		loads := countLoads(cat, allHealthy(cat).Alive)
		replicas := map[int]bool{}
		leads := map[int]bool{}
		least := 0
		for _, node := range loads.all {
			replicas[node.replicas] = true
			leads[node.leads] = true
			if int(node.ID) > len(first) {
				least += node.replicas
			}
		}
		spread := func(counts map[int]bool) int {
			sorted := slices.Sorted(maps.Keys(counts))
			return sorted[len(sorted)-1] - sorted[0]
		}
		if cat.Rebalancing || spread(replicas) > 1 || spread(leads) > 2 || copied > least+least/4+2 {
			t.Fatalf("the nodes have %v and lead %v; %d were copied where %d had to be", replicas, leads, copied, least)
		}
	})
}
