// Package catalog describes a cluster: its members, its topics and groups, and the nodes that have each shard's replicas.
//
// The node manager owns the catalog and numbers its changes. Every node keeps a copy by applying those changes in order,
// so two copies at the same revision are equal. The catalog is stored and sent as JSON, whose keys are part of the format
// and do not always match the names of the fields.
//
// Start at [Catalog], then [Catalog.Apply].
package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// A Catalog is the state of the cluster at one revision.
//
// [Catalog.Apply] asserts these invariants, which hold whatever a change contains:
//
//   - Each change raises the revision by one, and none changes the cluster's id.
//   - LastNode, LastTopic and LastGroup never fall, and cover every id that a change has brought, so no id is given out twice.
//   - The cluster's version never falls, and a keyring is never taken away.
//   - The members are sorted by id after every topology change.
//
// These hold because the node manager proposes no change that would break them. They are not asserted, because a catalog
// also comes from peers, disks and backups, and a panic on bad input would recur at every restart:
//
//   - At most one topic owns a name, and at most one present member has a name.
//   - Each replica of a shard that still runs is on a member, and no two replicas of a shard are on the same one.
//   - A topic with a tombstone never runs again.
//
// A [Topic], an [Assignment] and the slice of members are never changed in place, so callers may keep them across changes.
type Catalog struct {
	header
	topics  []*Topic                // Every topic that has not been forgotten, sorted by id.
	byName  map[string]*Topic       // The topics that own their names, deleted or not.
	deleted map[wire.TopicID]*Topic // Those of the topics that are deleted.
	usage   Usage
}

// A header is all of a catalog except its topics.
type header struct {
	Membership
	Revision         wire.Revision  `json:"revision"`
	TopologyRevision wire.Revision  `json:"shape,omitempty"` // The revision of the last [TopologyChange].
	Rebalancing      bool           `json:"rebalancing,omitempty"`
	Keyring          *vault.Keyring `json:"ring,omitempty"` // Nil until encryption begins, and never nil again.
	LastNode         wire.NodeID    `json:"last_node"`
	LastTopic        wire.TopicID   `json:"last_topic"`
	LastGroup        wire.GroupID   `json:"last_group"`
	Tombstones       Tombstones     `json:"tombstones,omitempty"`

	RaisedTo wire.ClusterVersion `json:"cluster_version,omitempty"` // Zero at version 1, which had no such field.
}

// A document is a catalog as JSON.
type document struct {
	header
	Topics []*Topic `json:"topics"`
}

// New returns the first catalog of a cluster that has just been bootstrapped.
func New(membership Membership) *Catalog {
	return &Catalog{
		header:  header{Membership: membership, Revision: 1, LastNode: wire.NodeID(len(membership.Members))},
		usage:   Usage{loads: map[wire.NodeID]Load{}},
		byName:  map[string]*Topic{},
		deleted: map[wire.TopicID]*Topic{},
	}
}

// Encode returns the catalog as JSON. Equal catalogs give equal bytes.
func (c *Catalog) Encode() []byte { return api.MustMarshal(document{c.header, c.Topics()}) }

// Decode reads what [Catalog.Encode] wrote.
func Decode(data []byte) (*Catalog, error) {
	var doc document
	if err := json.Unmarshal(data, &doc); err != nil {
		return nil, fmt.Errorf("decode the catalog: %w", err)
	}
	if slices.Contains(doc.Topics, nil) {
		return nil, fmt.Errorf("decode the catalog: %w", wire.ErrMalformed)
	}
	if doc.RaisedTo > wire.LatestVersion {
		return nil, fmt.Errorf("the catalog of version %d was %w; run that release", doc.RaisedTo, wire.ErrNewerVersion)
	}
	c := New(doc.Membership)
	c.header = doc.header
	for _, topic := range doc.Topics {
		c.put(topic)
	}
	return c, nil
}

// Restore decodes a catalog, and applies to it the encoded changes that follow it.
func Restore(whole []byte, changes [][]byte) (*Catalog, error) {
	c, err := Decode(whole)
	if err != nil {
		return nil, err
	}
	for _, data := range changes {
		var change Change
		err := json.Unmarshal(data, &change)
		if err != nil || !c.CanApply(change) {
			return nil, fmt.Errorf("the change after revision %d of the catalog: %w", c.Revision, wire.ErrMalformed)
		}
		c.Apply(change)
	}
	return c, nil
}

// Rebootstrap turns the catalog of a backup into that of a new cluster, with the same topics on a single node.
// It returns the id of that node's replicas.
func (c *Catalog) Rebootstrap(node Member) wire.ReplicaID {
	c.Membership = NewMembership([]Member{node})
	// The new revision serves as an epoch, so it must be above any that an unclean recovery of the old cluster has used.
	c.Revision += 2
	c.TopologyRevision = c.Revision
	c.Rebalancing = false
	c.LastNode = 1
	c.Managers.Moved = true
	for _, old := range c.Topics() {
		topic := new(*old)
		topic.Placement = slices.Repeat([]Assignment{c.Managers}, len(topic.Placement))
		if topic.HasReplicas() {
			c.put(topic)
		} else {
			c.remove(topic.ID)
		}
	}
	return c.Managers.Replicas[0]
}

// ClusterVersion returns the version that the cluster has risen to.
func (c *Catalog) ClusterVersion() wire.ClusterVersion { return max(c.RaisedTo, wire.Version1) }

// Topic returns the topic that users know by a name, or nil. It never returns a deleted topic.
func (c *Catalog) Topic(name string) *Topic {
	if topic := c.byName[name]; topic != nil && !topic.Deleted {
		return topic
	}
	return nil
}

// NameOwner returns the topic that owns a name, even if that topic is deleted, or nil.
func (c *Catalog) NameOwner(name string) *Topic { return c.byName[name] }

// TopicByID returns a topic, even if it is deleted, or nil.
func (c *Catalog) TopicByID(id wire.TopicID) *Topic {
	if i, found := c.find(id); found {
		return c.topics[i]
	}
	return nil
}

func (c *Catalog) find(id wire.TopicID) (int, bool) {
	return slices.BinarySearchFunc(c.topics, id, func(t *Topic, id wire.TopicID) int { return cmp.Compare(t.ID, id) })
}

// TopicAfter returns the topic with the lowest id above one, even if it is deleted, or nil.
func (c *Catalog) TopicAfter(id wire.TopicID) *Topic {
	if i, _ := c.find(id + 1); i < len(c.topics) {
		return c.topics[i]
	}
	return nil
}

// CopyByID returns a copy that later changes do not affect. It must not be changed, and knows no topic by its name.
func (c *Catalog) CopyByID() *Catalog {
	clone := &Catalog{header: c.header, topics: slices.Clone(c.topics), usage: c.usage}
	clone.Tombstones = slices.Clone(c.Tombstones)
	clone.usage.loads = maps.Clone(c.usage.loads)
	return clone
}

// IsDeleted reports whether a topic has been deleted, even if it is still closing.
func (c *Catalog) IsDeleted(id wire.TopicID) bool {
	if topic := c.deleted[id]; topic != nil {
		return true
	}
	return c.Tombstones.Has(id)
}

// Topics returns all topics in order of creation, including the deleted ones that are not yet forgotten.
func (c *Catalog) Topics() []*Topic { return append([]*Topic(nil), c.topics...) }

// DeletedTopics returns the topics that are deleted and not yet forgotten, in order of creation.
func (c *Catalog) DeletedTopics() []*Topic {
	return slices.SortedFunc(maps.Values(c.deleted), func(a, b *Topic) int { return cmp.Compare(a.ID, b.ID) })
}

// put adds a topic, in place of any earlier version of it. The topic must not change afterwards.
func (c *Catalog) put(topic *Topic) {
	if i, found := c.find(topic.ID); found {
		c.unindex(c.topics[i])
		c.topics[i] = topic
	} else {
		c.topics = slices.Insert(c.topics, i, topic)
	}
	c.usage.add(topic, 1)
	if topic.Deleted {
		c.deleted[topic.ID] = topic
	}
	if !topic.NameReleased {
		c.byName[topic.Name] = topic
	}
}

// remove takes out the topic with an id.
func (c *Catalog) remove(id wire.TopicID) {
	i, found := c.find(id)
	if !found {
		return
	}
	c.unindex(c.topics[i])
	c.topics = slices.Delete(c.topics, i, i+1)
	if len(c.topics) == 0 {
		c.topics = nil
	}
}

// unindex takes a topic out of the indexes and counts. It leaves the name alone if a later topic has taken it.
func (c *Catalog) unindex(topic *Topic) {
	c.usage.add(topic, -1)
	delete(c.deleted, topic.ID)
	if holder := c.byName[topic.Name]; holder != nil && holder.ID == topic.ID {
		delete(c.byName, topic.Name)
	}
}
