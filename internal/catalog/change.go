package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// A Change takes the catalog from the previous revision to Revision.
type Change struct {
	Revision wire.Revision `json:"revision"`
	Put      *Topic        `json:"put,omitempty"`    // A new topic, or a new version of one.
	Forget   wire.TopicID  `json:"forget,omitempty"` // A deleted topic of which only a tombstone is to remain.
	TopologyChange
}

// A TopologyChange changes the members, the replica assignments, the keyring, or the cluster's version.
type TopologyChange struct {
	Members       []Member       `json:"members,omitempty"` // New members, and new versions of those with the same ids.
	RemoveMembers []wire.NodeID  `json:"dismiss,omitempty"` // Members to take out of the catalog.
	Reassignments []Reassignment `json:"layouts,omitempty"`
	Keyring       *vault.Keyring `json:"ring,omitempty"`
	Rebalancing   *bool          `json:"rebalancing,omitempty"`

	RaiseTo wire.ClusterVersion `json:"raise_to,omitempty"`
}

// A Reassignment gives a shard a new replica assignment.
type Reassignment struct {
	Shard wire.Shard `json:"shard"`
	Assignment
}

// Empty reports whether the topology stays as it is.
func (t *TopologyChange) Empty() bool {
	return len(t.Members)+len(t.RemoveMembers)+len(t.Reassignments) == 0 && t.Rebalancing == nil && t.Keyring == nil && t.RaiseTo == 0
}

// CanApply reports whether a change can be applied: it follows the present revision, and reassigns only shards that exist.
// A change that comes from a peer, a log or a disk must pass this test before [Catalog.Apply].
func (c *Catalog) CanApply(change Change) bool {
	if change.Revision != c.Revision+1 {
		return false
	}
	for _, reassignment := range change.Reassignments {
		if !c.hasShardAfter(change, reassignment.Shard) {
			return false
		}
	}
	return true
}

// hasShardAfter reports whether a shard exists once a change has put and forgotten its topics.
func (c *Catalog) hasShardAfter(change Change, shard wire.Shard) bool {
	if shard == wire.ManagerShard {
		return true
	}
	topic := c.TopicByID(shard.Topic())
	if change.Put != nil && change.Put.ID == shard.Topic() {
		topic = change.Put
	}
	return topic != nil && topic.ID != change.Forget && int(shard.Partition()) < len(topic.Placement)
}

// Apply makes a change that [Catalog.CanApply]. It returns the new versions of the topics that the change has touched.
func (c *Catalog) Apply(change Change) (changed []*Topic) {
	if !c.CanApply(change) {
		panic(fmt.Sprintf("catalog: the change to revision %d does not fit revision %d; it reassigns %+v",
			change.Revision, c.Revision, change.Reassignments))
	}
	before := c.header
	c.Revision = change.Revision
	if topic := change.Put; topic != nil {
		c.put(topic)
		changed = []*Topic{topic}
		c.LastTopic = max(c.LastTopic, topic.ID)
		for _, group := range topic.Groups {
			c.LastGroup = max(c.LastGroup, group.ID)
		}
		if !topic.HasReplicas() {
			c.Tombstones = c.Tombstones.with(topic.ID)
		}
	}
	if topic := c.TopicByID(change.Forget); topic != nil {
		c.remove(topic.ID)
		c.Tombstones = c.Tombstones.with(topic.ID)
	}
	if !change.Empty() {
		changed = append(changed, c.changeTopology(&change.TopologyChange)...)
	}
	c.assertFollows(&before, &change)
	return changed
}

// assertFollows checks the invariants of a catalog that a change has just taken on from an earlier header.
func (c *Catalog) assertFollows(before *header, change *Change) {
	var broken string
	switch {
	case c.Revision != before.Revision+1 || c.Cluster != before.Cluster:
		broken = "it has skipped a revision, or changed the cluster's id"
	case c.LastNode < before.LastNode || c.LastTopic < before.LastTopic || c.LastGroup < before.LastGroup:
		broken = "it has lowered a last id"
	case !c.coversIDs(change):
		broken = "it has brought an id above the last"
	case c.RaisedTo < before.RaisedTo:
		broken = "it has lowered the cluster's version"
	case c.Keyring == nil && before.Keyring != nil:
		broken = "it has taken the keyring away"
	case !change.Empty() && !slices.IsSortedFunc(c.Members, compareIDs):
		broken = "it has left the members out of order"
	default:
		return
	}
	panic(fmt.Sprintf("catalog: after change %d, %s: was %s, is %s", change.Revision, broken, before.summary(), c.summary()))
}

// coversIDs reports whether no id in a change is above the last that the catalog has given out.
func (c *Catalog) coversIDs(change *Change) bool {
	if slices.ContainsFunc(change.Members, func(m Member) bool { return m.ID > c.LastNode }) {
		return false
	}
	topic := change.Put
	if topic == nil {
		return true
	}
	return topic.ID <= c.LastTopic && !slices.ContainsFunc(topic.Groups, func(g Group) bool { return g.ID > c.LastGroup })
}

// summary describes a header for a panic. It leaves out the keys.
func (h *header) summary() string {
	return fmt.Sprintf("{cluster %x, revision %d, version %d, last node %d, topic %d, group %d, keyring %t, members %+v}",
		uint64(h.Cluster), h.Revision, h.RaisedTo, h.LastNode, h.LastTopic, h.LastGroup, h.Keyring != nil, h.Members)
}

func compareIDs(a, b Member) int { return cmp.Compare(a.ID, b.ID) }

func (c *Catalog) changeTopology(change *TopologyChange) (changed []*Topic) {
	c.TopologyRevision = c.Revision
	c.Keyring = cmp.Or(change.Keyring, c.Keyring)
	c.RaisedTo = max(c.RaisedTo, change.RaiseTo)
	if change.Rebalancing != nil {
		c.Rebalancing = *change.Rebalancing
	}
	c.changeMembers(change)
	return c.reassign(change.Reassignments)
}

func (c *Catalog) changeMembers(change *TopologyChange) {
	c.Members = slices.DeleteFunc(slices.Clone(c.Members), func(old Member) bool {
		updated := slices.ContainsFunc(change.Members, func(m Member) bool { return m.ID == old.ID })
		return updated || slices.Contains(change.RemoveMembers, old.ID)
	})
	for _, member := range change.Members {
		c.Members = append(c.Members, member)
		c.LastNode = max(c.LastNode, member.ID)
	}
	slices.SortFunc(c.Members, compareIDs)
}

// reassign returns the topics that it has changed. It copies each of them once, however many of its partitions change.
func (c *Catalog) reassign(reassignments []Reassignment) (changed []*Topic) {
	for _, reassignment := range reassignments {
		if reassignment.Shard == wire.ManagerShard {
			c.Managers = reassignment.Assignment
			continue
		}
		id := reassignment.Shard.Topic()
		i := slices.IndexFunc(changed, func(t *Topic) bool { return t.ID == id })
		if i < 0 {
			i = len(changed)
			changed = append(changed, new(*c.TopicByID(id)))
			changed[i].Placement = slices.Clone(changed[i].Placement)
		}
		changed[i].Placement[reassignment.Shard.Partition()] = reassignment.Assignment
	}
	for _, topic := range changed {
		c.put(topic)
	}
	return changed
}
