package admin

import (
	"maps"
	"slices"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
)

// This file has the actions that list topics and groups. Their depths cost one call to each node, however long the list is.

func (s *Service) listTopics(r admission.Request, req *api.Admin) {
	s.router.TrySyncCatalog(func(fresh bool) {
		topics := s.visibleTopics(r.Grants)
		s.gatherFigures(topics, r.Grants, false, func(view *api.Overview) {
			infos := make([]api.TopicInfo, len(topics))
			for i, topic := range topics {
				infos[i] = *s.topicInfo(topic, nil)
				infos[i].Depth = topicDepth(topic, &view.Topics[i])
			}
			list := s.pager.pageOfTopics(req, infos, view.Silent)
			list.Stale = !fresh
			r.Finish(list)
		})
	})
}

func (s *Service) listGroups(r admission.Request, req *api.Admin) {
	if req.Topic == "" {
		s.router.TrySyncCatalog(func(fresh bool) { s.listGroupsOf(r, req, s.visibleTopics(r.Grants), !fresh) })
		return
	}
	s.findToDescribe(r, req, func(topic *catalog.Topic, stale bool) { s.listGroupsOf(r, req, []*catalog.Topic{topic}, stale) })
}

func (s *Service) listGroupsOf(r admission.Request, req *api.Admin, topics []*catalog.Topic, stale bool) {
	s.gatherFigures(topics, r.Grants, false, func(view *api.Overview) {
		groups := []api.GroupSummary{}
		for i, topic := range topics {
			figures := &view.Topics[i]
			for j, g := range figures.Groups {
				summary := groupSummary(topic, &topic.Groups[j])
				summary.Depth = &api.GroupDepth{
					Ready: g.Ready, Leased: g.Leased, Waiting: g.Waiting, OldestAgeSeconds: g.OldestAgeSeconds,
					Estimated: g.Estimated, Uncounted: uncounted(figures),
				}
				groups = append(groups, summary)
			}
		}
		list := s.pager.pageOfGroups(req, groups, view.Silent)
		list.Stale = stale
		r.Finish(list)
	})
}

// topicDepth follows the rule of retention: the group that a redrive has made counts only while the topic has no other.
func topicDepth(topic *catalog.Topic, figures *api.TopicStats) *api.TopicDepth {
	depth := &api.TopicDepth{Messages: figures.Messages, Bytes: figures.Bytes, Uncounted: uncounted(figures)}
	if len(topic.Groups) == 0 {
		depth.Unsettled = figures.Messages
	}
	for i, g := range figures.Groups {
		if !topic.Groups[i].Passive || len(topic.Groups) == 1 {
			depth.Unsettled = max(depth.Unsettled, g.Ready+g.Leased+g.Waiting)
			depth.Estimated = depth.Estimated || g.Estimated
		}
	}
	return depth
}

// uncounted returns for how many of a topic's partitions no leader has answered.
func uncounted(figures *api.TopicStats) int {
	left := figures.Partitions
	for _, node := range slices.Sorted(maps.Keys(figures.Leaders)) {
		left -= int(figures.Leaders[node])
	}
	return max(left, 0)
}
