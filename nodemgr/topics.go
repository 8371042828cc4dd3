package nodemgr

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// Limits on the catalog, which every node keeps in memory. Past one, creation is refused.
const (
	maxPartitions     = 50_000
	maxGroups         = 50_000
	maxGroupsPerTopic = 1000
)

// decideTopicCommand returns a topic as a command leaves it. The topic passed in is nil if there is none, and is never changed:
// the result is a modified copy, or the topic itself if the command asks for what is already there.
func (s *state) decideTopicCommand(topic *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	cmd := e.Command
	switch {
	case cmd.Action == api.TopicCreate:
		created, refusal := s.createTopic(topic, e)
		if refusal != nil || cmd.Group == "" {
			return created, refusal
		}
		return s.createGroup(created, e)
	case cmd.Action == catalog.Define:
		return s.define(topic, e)
	case cmd.Action == catalog.EnsureTopic && topic == nil:
		return s.createTopic(nil, e)
	case topic == nil:
		return nil, api.NoTopic(cmd.Topic)
	}
	switch cmd.Action {
	case catalog.EnsureTopic:
		return topic, nil
	case catalog.StartTransfer:
		return startTransfer(topic, e)
	case catalog.NoteTransfer:
		return noteTransfer(topic, cmd.Transfer)
	case api.TopicUpdate:
		return s.updateTopic(topic, e)
	case api.GroupUpdate, api.GroupPause, api.GroupResume, api.GroupDelete:
		return changeGroup(topic, cmd)
	case catalog.TagFilter:
		return tagFilter(topic, cmd)
	case catalog.ExpireGroup:
		return expireGroup(topic, cmd)
	case api.GroupCreate:
		return s.createGroup(topic, e)
	case api.TopicDelete:
		return s.deleteTopic(topic), nil
	case api.TopicAbandon:
		return abandon(topic), nil
	default:
		return nil, api.BadRequest.Errorf("the node manager does not know the action %s; upgrade all nodes", api.Quote(string(cmd.Action)))
	}
}

// createTopic returns a new topic with its replicas placed, or the existing one if that has the settings asked for.
func (s *state) createTopic(existing *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	name := e.Command.Topic
	settings := e.Command.TopicSettings
	if existing != nil {
		if diff := topicRequest(e.Command).differences(existing.Settings); diff != "" {
			return nil, api.TopicExists.Errorf("topic %q exists with other settings: %s; use those, or change them with: detq topic update %s",
				name, diff, name)
		}
		return existing, nil
	}
	// The front end has checked this too, but a panic in placing the partitions would stop every voter.
	if settings.Partitions < 1 || settings.Partitions > api.MaxPartitions {
		return nil, api.BadRequest.Errorf("a topic cannot have %d partitions; give 1 to %d", settings.Partitions, api.MaxPartitions)
	}
	if refusal := s.checkSubjects(name, settings.Subjects); refusal != nil {
		return nil, refusal
	}

	// A dead-letter topic is created on demand, so there is no user who could retry with fewer replicas. It starts with as
	// many as there are brokers. From version 2 on its setting keeps the full number, so it gets the rest when brokers join.
	initial := settings
	if e.Command.Action == catalog.EnsureTopic {
		initial.Replicas = min(settings.Replicas, api.Replicas(len(s.catalog.EligibleNodes(wire.BrokerRole))))
	}
	if s.catalog.ClusterVersion() == wire.Version1 {
		settings = initial
	}
	if refusal := s.checkReplicas(nil, initial.Replicas, e); refusal != nil {
		return nil, refusal
	}
	if partitions := s.catalog.Usage().Partitions; partitions+settings.Partitions > maxPartitions {
		return nil, api.LimitReached.Errorf("the cluster has %d of at most %d partitions; ask for fewer, or delete a topic",
			partitions, maxPartitions)
	}
	healthy := slices.DeleteFunc(slices.Clone(e.Live), func(id wire.NodeID) bool { return slices.Contains(e.Full, id) })
	placement := place(s.catalog, initial, healthy)
	isOnDemand := e.Command.Action == catalog.EnsureTopic // Dead letters that cannot leave would take more memory than their topic.
	if refusal := s.checkMemory(e, placement, catalog.Load{Replicas: 1}); refusal != nil && !isOnDemand {
		return nil, refusal
	}
	return &catalog.Topic{ID: s.catalog.LastTopic + 1, Name: name, Created: e.Stamp, Settings: settings, Placement: placement}, nil
}

// createGroup returns a topic with a new group, or the same topic if it has that group with the settings asked for.
func (s *state) createGroup(topic *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	name := e.Command.Group
	wanted := groupRequest(e.Command)
	if refusal := completeDLQ(&wanted.parsed, topic.Name, name); refusal != nil {
		return nil, refusal
	}
	if existing := topic.Group(name); existing != nil {
		if diff := wanted.differences(existing.Settings); diff != "" {
			return nil, api.GroupExists.Errorf("group %q of topic %q exists with other settings: %s; "+
				"use those, or change them with: detq group update %s %s", name, topic.Name, diff, topic.Name, name)
		}
		return topic, nil
	}
	if s.catalog.Usage().Groups >= maxGroups || len(topic.Groups) >= maxGroupsPerTopic {
		return nil, api.LimitReached.Errorf("a topic may have %d groups and the cluster %d; use an existing group, or delete one",
			maxGroupsPerTopic, maxGroups)
	}
	if refusal := s.checkMemory(e, topic.Placement, catalog.Load{GroupReplicas: 1}); refusal != nil {
		return nil, refusal
	}
	changed := *topic
	changed.Groups = append(slices.Clip(topic.Groups), catalog.Group{
		ID: s.catalog.LastGroup + 1, Name: name, Created: e.Stamp, Settings: wanted.parsed, Passive: e.Command.Passive,
		FilterTags: e.Command.FilterTags,
	})
	return &changed, nil
}

// completeDLQ gives a group the default dead-letter topic if it has none, and checks the name.
func completeDLQ(settings *api.GroupSettings, topic, group string) *api.Error {
	settings.DLQ = cmp.Or(settings.DLQ, api.DefaultDLQ(topic, group))
	if settings.DLQ == topic || api.CheckTopicName(settings.DLQ) != nil {
		return api.BadRequest.Errorf("%s cannot take the dead letters of topic %s; give the setting dlq another topic's name",
			api.Quote(settings.DLQ), api.Quote(topic))
	}
	return nil
}

func (s *state) updateTopic(topic *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	settings, refusal := topicRequest(e.Command).update(topic.Settings)
	if refusal == nil && settings.Replicas != topic.Settings.Replicas {
		refusal = s.checkReplicas(topic, settings.Replicas, e)
	}
	if refusal == nil && settings.Subjects != topic.Settings.Subjects {
		refusal = s.checkSubjects(topic.Name, settings.Subjects)
	}
	if refusal != nil || settings == topic.Settings {
		return topic, refusal
	}
	updated := *topic
	updated.Settings = settings
	return &updated, nil
}

// changeGroup returns a copy of a topic in which one group is deleted, updated, paused or resumed.
func changeGroup(topic *catalog.Topic, cmd *catalog.Command) (*catalog.Topic, *api.Error) {
	changed := *topic
	changed.Groups = slices.Clone(topic.Groups)
	group := changed.Group(cmd.Group)
	var refusal *api.Error
	switch {
	case group == nil:
		refusal = api.NoGroup(topic.Name, cmd.Group)
	case cmd.Action == api.GroupDelete:
		changed.Groups = slices.DeleteFunc(changed.Groups, func(other catalog.Group) bool { return other.Name == cmd.Group })
	case cmd.Action == api.GroupUpdate || cmd.Action == catalog.Define:
		request := groupRequest(cmd)
		group.Settings, refusal = request.update(group.Settings)
		if slices.Contains(request.names, "filter") {
			group.FilterTags = cmd.FilterTags
		}
		if refusal == nil {
			refusal = completeDLQ(&group.Settings, topic.Name, group.Name)
		}
	default:
		group.Paused = cmd.Action == api.GroupPause
	}
	return &changed, refusal
}
