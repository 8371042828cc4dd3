package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// nodeStatsTimeout is how long an overview waits for a node before it lists that as silent.
const nodeStatsTimeout = time.Second

// Overview sums the stats of all the topics that the user sees.
func (s *Service) Overview(r admission.Request, req *api.GetOverview) {
	cat := s.router.Catalog()
	cluster := s.clusterInfo()
	hideTopics(cluster, r.Grants)
	s.gatherFigures(s.visibleTopics(r.Grants), r.Grants, req.Local, func(view *api.Overview) {
		view.Node = cat.Member(s.env.Self).Name
		view.Cluster = cluster
		slices.SortFunc(view.Topics, func(a, b api.TopicStats) int { return cmp.Compare(a.Name, b.Name) })
		r.Finish(view)
	})
}

// visibleTopics returns the topics that a user sees, in the order of their ids.
func (s *Service) visibleTopics(grants *access.Grants) []*catalog.Topic {
	return slices.DeleteFunc(s.router.Catalog().Topics(), func(t *catalog.Topic) bool { return t.Deleted || !grants.Sees(t.Name) })
}

// gatherFigures calls done with the sums for some topics, which must be in the order of their ids. The sums have the same order, and
// so have those of their groups. It asks each node, and not each partition, so that looking does not wake a partition that is at rest.
func (s *Service) gatherFigures(topics []*catalog.Topic, grants *access.Grants, onlyLocal bool, done func(*api.Overview)) {
	view := &api.Overview{Silent: []string{}, Topics: []api.TopicStats{}}
	for _, topic := range topics {
		view.Topics = append(view.Topics, s.blankFigures(topic))
	}
	var calls router.FanOut
	for _, m := range s.router.Catalog().Members {
		wanted := !onlyLocal || m.ID == s.env.Self
		if !m.Present() || !wanted {
			continue
		}
		if !s.heartbeats.Alive(m.ID) {
			view.Silent = append(view.Silent, m.Name)
			continue
		}
		calls.Add()
		s.router.Start(&router.Call{
			Node: m.ID, Op: &wire.StatNode{}, Deadline: s.env.Now.Add(nodeStatsTimeout),
			Done: func(result wire.Result, err *api.Error) {
				if stats, err := router.Expect[*wire.NodeStats](result, err); err == nil {
					addNodeStats(view, topics, m.Name, stats)
					view.DeletedOutbox += s.deletedOutbox(grants, stats)
				} else {
					view.Silent = append(view.Silent, m.Name)
				}
				calls.Done()
			},
		})
	}
	calls.Then(func() {
		slices.Sort(view.Silent)
		done(view)
	})
}

// blankFigures returns what this node knows of a topic without asking.
func (s *Service) blankFigures(topic *catalog.Topic) api.TopicStats {
	figures := api.TopicStats{
		Name: topic.Name, Partitions: len(topic.Placement), Leaders: map[string]uint64{}, Groups: make([]api.GroupStats, len(topic.Groups)),
	}
	for p := range topic.Placement {
		if s.router.Leader(wire.ShardOf(topic.ID, wire.Partition(p))) == 0 {
			figures.Leaderless++
		}
	}
	for i, group := range topic.Groups {
		figures.Groups[i] = api.GroupStats{Name: group.Name, Paused: group.Paused, DLQ: group.Settings.DLQ}
	}
	return figures
}

// deletedOutbox counts what the closing topics in a node's stats have yet to deliver, as far as the user sees them.
func (s *Service) deletedOutbox(grants *access.Grants, stats *wire.NodeStats) (count uint64) {
	for _, totals := range stats.Topics {
		if topic := s.router.Catalog().TopicByID(totals.Topic); topic != nil && topic.Closing && grants.Sees(topic.Name) {
			count += totals.Outbox
		}
	}
	return count
}

// addNodeStats adds one node's stats to an overview, whose topics and groups must still be in the order of their ids, as in topics.
func addNodeStats(view *api.Overview, topics []*catalog.Topic, node string, stats *wire.NodeStats) {
	byTopicID := func(topic *catalog.Topic, id wire.TopicID) int { return cmp.Compare(topic.ID, id) }
	byGroupID := func(group catalog.Group, id wire.GroupID) int { return cmp.Compare(group.ID, id) }
	for _, totals := range stats.Topics {
		i, found := slices.BinarySearchFunc(topics, totals.Topic, byTopicID)
		if !found {
			continue
		}
		sum := &view.Topics[i]
		if totals.Led > 0 {
			sum.Leaders[node] = totals.Led
		}
		sum.UnderReplicated += totals.UnderReplicated
		sum.ReplicaLag = max(sum.ReplicaLag, totals.Lag)
		sum.Messages += totals.Messages
		sum.Bytes += totals.Bytes
		sum.Outbox += totals.Outbox
		sum.Published += totals.Published
		for _, group := range totals.Groups {
			if j, found := slices.BinarySearchFunc(topics[i].Groups, group.Group, byGroupID); found {
				addGroupTotals(&sum.Groups[j], group)
			}
		}
	}
}

func addGroupTotals(sum *api.GroupStats, totals wire.GroupTotals) {
	sum.Ready += totals.Ready
	sum.Estimated = sum.Estimated || totals.Estimated
	sum.Leased += totals.Leased
	sum.Waiting += totals.Waiting
	sum.DeadPending += totals.DeadPending
	sum.OldestAgeSeconds = max(sum.OldestAgeSeconds, seconds(totals.OldestAge))
	sum.Activity = sum.Plus(totals.Activity)
}
