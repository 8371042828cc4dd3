package nodemgr

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// autoReplicas is the most that "replicas auto" gives.
const autoReplicas = 3

type load struct {
	node            wire.NodeID
	down            int // 1 if so: live nodes sort first.
	leads, replicas int
}

// place chooses the replicas of a new topic's partitions. Each partition's preferred
// leader is the node with the fewest such, and its followers are the nodes with
// the fewest replicas. A node that is down is used only when there are too few others.
func place(cat *catalog.Catalog, settings api.TopicSettings, live []wire.NodeID) [][]wire.ReplicaID {
	loads := currentLoads(cat, live)
	copies := cmp.Or(int(settings.Replicas), min(len(loads), autoReplicas))
	placement := make([][]wire.ReplicaID, settings.Partitions)
	for p := range placement {
		slices.SortFunc(loads, func(a, b *load) int {
			return cmp.Or(a.down-b.down, a.leads-b.leads, a.replicas-b.replicas, cmp.Compare(a.node, b.node))
		})
		loads[0].leads++
		// Among equals, take those that will not lead soon: the others get a replica by leading.
		slices.SortFunc(loads[1:], func(a, b *load) int {
			return cmp.Or(a.down-b.down, a.replicas-b.replicas, b.leads-a.leads, cmp.Compare(b.node, a.node))
		})
		for _, l := range loads[:copies] {
			l.replicas++
			placement[p] = append(placement[p], wire.ReplicaOn(l.node, 0))
		}
	}
	return placement
}

func currentLoads(cat *catalog.Catalog, live []wire.NodeID) []*load {
	loads, byNode := make([]*load, len(cat.Members)), map[wire.NodeID]*load{}
	for i, m := range cat.Members {
		loads[i] = &load{node: m.ID}
		if !slices.Contains(live, m.ID) {
			loads[i].down = 1
		}
		byNode[m.ID] = loads[i]
	}
	for _, t := range cat.Topics() {
		if t.Deleted {
			continue
		}
		for _, replicas := range t.Placement {
			byNode[replicas[0].Node()].leads++
			for _, r := range replicas {
				byNode[r.Node()].replicas++
			}
		}
	}
	return loads
}
