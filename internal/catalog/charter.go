package catalog

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A Member is one node of the cluster.
type Member struct {
	ID      wire.NodeID   `json:"id"`
	Name    string        `json:"name"`
	Address string        `json:"address,omitempty"`
	Folder  wire.FolderID `json:"folder"`
}

// A Charter says who makes up a cluster.
type Charter struct {
	Cluster  wire.ClusterID   `json:"cluster"`
	Members  []Member         `json:"members"`  // By id.
	Managers []wire.ReplicaID `json:"managers"` // The node manager's voters.
}

// NewCharter draws up a cluster of the given nodes, and numbers them. The same
// nodes always give the same charter, so two founders at once cannot disagree.
// Its id is random because the folders' ids are.
func NewCharter(nodes []Member) Charter {
	c := Charter{Members: slices.Clone(nodes)}
	slices.SortFunc(c.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	voters := 3
	if len(nodes) >= 5 {
		voters = 5
	}
	for i := range c.Members {
		c.Members[i].ID = wire.NodeID(i + 1)
		if i < voters {
			c.Managers = append(c.Managers, wire.ReplicaOn(c.Members[i].ID, 0))
		}
	}
	sum := sha256.Sum256(api.MustMarshal(c.Members))
	c.Cluster = wire.ClusterID(binary.LittleEndian.Uint64(sum[:]) | 1) // Never zero.
	return c
}

// Member returns the member with an id, or the zero Member.
func (c *Charter) Member(id wire.NodeID) Member {
	i, found := slices.BinarySearchFunc(c.Members, id, func(m Member, id wire.NodeID) int { return cmp.Compare(m.ID, id) })
	if !found {
		return Member{}
	}
	return c.Members[i]
}

// Named returns the member with a name, or the zero Member.
func (c *Charter) Named(name string) Member {
	if i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return c.Members[i]
	}
	return Member{}
}

// Hosts returns the names of the nodes that host the replicas.
func (c *Charter) Hosts(replicas []wire.ReplicaID) []string {
	names := make([]string, len(replicas))
	for i, r := range replicas {
		names[i] = c.Member(r.Node()).Name
	}
	return names
}

// Describe returns the cluster as clients see it, but for who leads what.
func (c *Charter) Describe(live func(Member) bool) *api.ClusterInfo {
	info := &api.ClusterInfo{ID: fmt.Sprintf("%016x", uint64(c.Cluster)), ManagerVoters: c.Hosts(c.Managers)}
	for _, m := range c.Members {
		roles := []string{"frontend", "broker", "manager", "meta"}
		info.Nodes = append(info.Nodes, api.NodeInfo{Name: m.Name, Address: m.Address, Live: live(m), Roles: roles})
	}
	return info
}

// Majority returns how many of n voters decide.
func Majority(n int) int { return n/2 + 1 }
