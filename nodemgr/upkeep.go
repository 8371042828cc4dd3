package nodemgr

import (
	"log/slog"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
)

// This file has the changes to groups that front ends propose by themselves. A proposal rests on
// what its front end saw some time ago, so each is decided against the group as it is now.

// tagFilter returns a topic in which a group has the tags of its filter. Tags of an earlier filter would select the wrong messages.
func tagFilter(topic *catalog.Topic, cmd *catalog.Command) (*catalog.Topic, *api.Error) {
	switch group := topic.Group(cmd.Group); {
	case group == nil:
		return nil, api.NoGroup(topic.Name, cmd.Group)
	case group.Settings.Filter != cmd.GroupSettings.Filter:
		return nil, api.ChangeRefused.Errorf("the filter of group %q has been changed meanwhile; look at it again", group.Name)
	case group.FilterTags == cmd.FilterTags:
		return topic, nil
	}
	changed := *topic
	changed.Groups = slices.Clone(topic.Groups)
	changed.Group(cmd.Group).FilterTags = cmd.FilterTags
	return &changed, nil
}

// expireGroup returns a topic without a group that has been found idle. It spares a new
// group of the same name, and one whose expire-after is no longer the time that was checked.
func expireGroup(topic *catalog.Topic, cmd *catalog.Command) (*catalog.Topic, *api.Error) {
	group := topic.GroupByID(cmd.GroupID)
	if group == nil {
		return nil, api.NoGroup(topic.Name, cmd.Group)
	}
	if group.Settings.ExpireAfter == 0 || group.Settings.ExpireAfter != cmd.GroupSettings.ExpireAfter {
		return nil, api.ChangeRefused.Errorf("the expire-after of group %q has been changed meanwhile; look at it again", group.Name)
	}
	changed := *topic
	changed.Groups = slices.DeleteFunc(slices.Clone(topic.Groups), func(other catalog.Group) bool { return other.ID == cmd.GroupID })
	return &changed, nil
}

// logExpiry tells the operator if the command that has just changed the catalog has deleted an idle group.
func (m *Manager) logExpiry(cmd *catalog.Command) {
	if cmd != nil && cmd.Action == catalog.ExpireGroup {
		m.env.Logf(slog.LevelInfo, "group_expired", "group %q of topic %q is deleted, since nobody has fetched from it for its expire-after of %s",
			cmd.Group, cmd.Topic, cmd.GroupSettings.ExpireAfter)
	}
}
