package catalog

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A Topic is one revision of a topic. Once it is in a catalog it is never changed in place:
// a change puts a modified copy there, so a pointer to a Topic stays a consistent view.
type Topic struct {
	ID        wire.TopicID      `json:"id"`
	Name      string            `json:"name"`
	Revision  wire.Revision     `json:"version"` // The revision that last touched its settings or groups.
	Created   wire.Stamp        `json:"created"`
	Settings  api.TopicSettings `json:"settings"`
	Groups    []Group           `json:"groups,omitempty"`   // Sorted by id.
	Placement []Assignment      `json:"placement"`          // Indexed by partition.
	Modified  wire.Stamp        `json:"modified,omitempty"` // The time of the last [Define].
	Labels    api.Labels        `json:"labels,omitempty"`
	Transfers []api.Transfer    `json:"transfers,omitempty"` // The newest is last.

	// A Deleted topic is gone for users. It keeps its name until none of its partitions
	// can confirm a publish from a front end that has not heard of the deletion.
	Deleted bool `json:"deleted,omitempty"`
	// Closing is set on a deleted topic while its replicas stay to ship what is in their outboxes. It has no tombstone yet.
	Closing bool `json:"closing,omitempty"`
	// NameReleased is set on a closing topic that has released its name, so that a new topic may take it.
	NameReleased bool `json:"nameless,omitempty"`
}

// A Group is a consumer group of a topic.
type Group struct {
	ID       wire.GroupID      `json:"id"`
	Name     string            `json:"name"`
	Created  wire.Stamp        `json:"created"`
	Settings api.GroupSettings `json:"settings"`
	Paused   bool              `json:"paused,omitempty"`
	// Passive is set on the group that a redrive creates. Such a group retains no message that all other groups have settled.
	Passive bool `json:"passive,omitempty"`
	// FilterTags is the group's filter as brokers compare it with the subjects of encrypted messages.
	// It is empty without a filter, and until a front end that has the encryption key has worked it out.
	FilterTags api.Subjects `json:"filter_tags,omitzero"`
}

// HasReplicas reports whether the topic's partitions still run.
func (t *Topic) HasReplicas() bool { return !t.Deleted || t.Closing }

// Group returns the group with a name, or nil.
func (t *Topic) Group(name string) *Group {
	for i := range t.Groups {
		if t.Groups[i].Name == name {
			return &t.Groups[i]
		}
	}
	return nil
}

// GroupByID returns a group, or nil.
func (t *Topic) GroupByID(id wire.GroupID) *Group {
	i, found := slices.BinarySearchFunc(t.Groups, id, func(g Group, id wire.GroupID) int { return cmp.Compare(g.ID, id) })
	if !found {
		return nil
	}
	return &t.Groups[i]
}

// Transfer returns one of the topic's transfers, or nil.
func (t *Topic) Transfer(id api.TransferID) *api.Transfer {
	i := slices.IndexFunc(t.Transfers, func(known api.Transfer) bool { return known.ID == id })
	if i < 0 {
		return nil
	}
	return &t.Transfers[i]
}

// Running returns the transfer that is running, or nil. Only the newest can be.
func (t *Topic) Running() *api.Transfer {
	if n := len(t.Transfers); n > 0 && t.Transfers[n-1].State == api.Running {
		return &t.Transfers[n-1]
	}
	return nil
}
