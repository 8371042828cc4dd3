package catalog

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// A Command is a request to change the catalog, which a front end has checked and the node manager logs.
type Command struct {
	Action        api.Action        `json:"action"`
	Topic         string            `json:"topic"`
	TopicSettings api.TopicSettings `json:"topic_settings,omitzero"`
	Group         string            `json:"group,omitempty"` // Given with a new topic, the group is created in the same change.
	GroupSettings api.GroupSettings `json:"group_settings,omitzero"`
	Changes       api.Settings      `json:"changes,omitempty"` // For an update at version 1.
	Given         *Given            `json:"given,omitempty"`   // From version 2 on.
	Passive       bool              `json:"passive,omitempty"` // For a new group.
	Node          string            `json:"node,omitempty"`
	Lost          []wire.NodeID     `json:"lost,omitempty"`
	Keyring       *vault.Keyring    `json:"ring,omitempty"`

	// For [Define]. TopicRevision is the [Topic.Revision] that the caller has seen, or 0 to create the topic.
	TopicRevision wire.Revision `json:"version,omitempty"`
	GroupChanges  api.Settings  `json:"group_changes,omitempty"` // At version 1.
	Labels        api.Labels    `json:"labels,omitempty"`

	// FilterTags goes with the filter in GroupSettings. See [Group.FilterTags].
	FilterTags api.Subjects `json:"filter_tags,omitzero"`
	// GroupID is the group that [ExpireGroup] has found idle. Another may have its name by now.
	GroupID wire.GroupID `json:"group_id,omitzero"`

	Transfer api.Transfer `json:"transfer,omitzero"`

	Closing wire.TopicID `json:"closing,omitempty"` // The deleted topic that is to be abandoned. Another may have its name.
}

// Given names the settings that a command's caller gave. The rest of its TopicSettings and GroupSettings are defaults,
// which count only for a new topic or group. The log thus has settings that are already parsed, so replicas
// of different releases cannot parse them differently.
type Given struct {
	Topic []string `json:"topic,omitempty"`
	Group []string `json:"group,omitempty"`
}

// EnsureTopic is the action that creates a topic unless one has its name, whatever its settings.
const EnsureTopic api.Action = "topic.ensure"

// Rekey is the action that replaces the keyring by its next rotation.
const Rekey api.Action = "cluster.rekey"

// The actions that front ends propose for groups by themselves, from version 2 on. Each rests on
// a setting in the command's GroupSettings, and is refused if the group no longer has that setting.
const (
	TagFilter   api.Action = "group.tag-filter" // Gives a group the tags of its filter.
	ExpireGroup api.Action = "group.expire"     // Deletes a group that has had no consumer for its expire-after.
)

// The actions of [api.Define] and of transfers.
const (
	Define        api.Action = "topic.define"
	StartTransfer api.Action = "transfer.start"
	NoteTransfer  api.Action = "transfer.note" // Adds to a transfer's count of messages, and may end the transfer.
)
