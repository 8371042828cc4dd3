package admin

import (
	"cmp"
	"slices"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
)

// This file serves edges such as SQS, which show a topic with one of its groups as a queue.

// Lookup answers with the definition of one queue, or of all that the user sees.
func (s *Service) Lookup(r admission.Request, req *api.Lookup) {
	if req.Fresh || req.Topic == "" {
		s.router.TrySyncCatalog(func(fresh bool) { r.Finish(s.definitions(r, req, fresh)) })
		return
	}
	s.router.Resolve(r, req.Topic, req.Group, func(*catalog.Topic) { r.Finish(s.definitions(r, req, false)) })
}

func (s *Service) definitions(r admission.Request, req *api.Lookup, fresh bool) api.Response {
	var topics []*catalog.Topic
	if req.Topic == "" {
		topics = s.router.Catalog().Topics()
	} else {
		topic, err := s.router.Find(req.Topic, req.Group, fresh)
		if err != nil {
			return err
		}
		topics = append(topics, topic)
	}
	found := &api.Definitions{Encrypted: s.keys.Encrypted()}
	for _, topic := range topics {
		if group := topic.Group(req.Group); group != nil && !topic.Deleted && r.Grants.Sees(topic.Name) {
			found.Queues = append(found.Queues, definitionOf(topic, group))
		}
	}
	slices.SortFunc(found.Queues, func(a, b api.Definition) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

func definitionOf(topic *catalog.Topic, group *catalog.Group) api.Definition {
	alsoConsumes := func(other catalog.Group) bool { return other.ID != group.ID && !other.Passive }
	return api.Definition{
		Name:      topic.Name,
		Revision:  topic.Revision,
		Created:   topic.Created,
		Modified:  max(topic.Modified, topic.Created),
		Topic:     topic.Settings,
		Group:     group.Settings,
		Shared:    slices.ContainsFunc(topic.Groups, alsoConsumes),
		Labels:    topic.Labels,
		Transfers: topic.Transfers,
	}
}

// Define creates or changes a topic and one of its groups, in one step.
func (s *Service) Define(r admission.Request, req *api.Define) {
	cmd := catalog.Command{Action: catalog.Define, Topic: req.Topic, Group: req.Group, TopicRevision: req.Revision, Labels: req.Labels}
	cmd, err := s.withSettings(cmd, req.TopicSettings, req.GroupSettings)
	if err != nil {
		r.Finish(err)
		return
	}
	s.changeTopic(r, router.Proposal{ID: s.router.NewRequestID(), Command: cmd})
}
