package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// This file has the actions that describe topics and groups. They mark their
// answer as stale if the node manager could not vouch for this node's catalog.

// withheld stands in a description for a key or a reason that the user may not see, or that cannot be decrypted.
const withheld = "(hidden)"

func (s *Service) showTopic(r admission.Request, req *api.Admin) {
	s.findToDescribe(r, req, func(topic *catalog.Topic, stale bool) {
		s.router.GatherStats(topic, "", s.env.Now.Add(s.router.Timeout()/2), func(stats []*wire.PartitionStats) {
			info := s.topicInfo(topic, stats)
			info.Stale = stale
			r.Finish(info)
		})
	})
}

func (s *Service) showGroup(r admission.Request, req *api.Admin) {
	s.findToDescribe(r, req, func(topic *catalog.Topic, stale bool) {
		var info *api.GroupInfo
		var parts router.FanOut
		parts.Add()
		s.router.GatherStats(topic, req.Group, s.env.Now.Add(s.router.Timeout()/2), func(stats []*wire.PartitionStats) {
			info = groupInfo(topic, req.Group, stats)
			parts.Done()
		})
		consumers := s.gatherConsumers(topic.Group(req.Group).ID, &parts)
		parts.Then(func() {
			info.Stale = stale
			consumers.addTo(info)
			s.finishWithGroup(r, topic, info)
		})
	})
}

// findToDescribe calls found with the request's topic, from a fresh catalog if it can, or else finishes the request with an error.
func (s *Service) findToDescribe(r admission.Request, req *api.Admin, found func(topic *catalog.Topic, stale bool)) {
	s.router.TrySyncCatalog(func(fresh bool) {
		topic, err := s.router.Find(req.Topic, req.Group, fresh)
		if err != nil {
			r.Finish(err)
			return
		}
		found(topic, !fresh)
	})
}

// topicInfo describes a topic, with one partition for each of the stats. Those that are nil leave the partition's figures out.
func (s *Service) topicInfo(topic *catalog.Topic, stats []*wire.PartitionStats) *api.TopicInfo {
	info := &api.TopicInfo{Name: topic.Name, Created: topic.Created.Time(), Settings: topic.Settings, Groups: []string{}}
	for _, group := range topic.Groups {
		info.Groups = append(info.Groups, group.Name)
	}
	slices.Sort(info.Groups)
	for p, stat := range stats {
		partition := s.partitionInfo(topic, wire.Partition(p), stat)
		info.Partitions = append(info.Partitions, partition)
		if partition.PinnedBy == "" {
			continue
		}
		if age := seconds(stat.PinnedAge); info.PinnedBy == "" || age > info.PinnedAgeSeconds {
			info.PinnedBy = partition.PinnedBy
			info.PinnedAgeSeconds = age
		}
	}
	return info
}

func (s *Service) partitionInfo(topic *catalog.Topic, p wire.Partition, stats *wire.PartitionStats) api.PartitionInfo {
	cat := s.router.Catalog()
	latest := cmp.Or(cat.TopicByID(topic.ID), topic)
	assignment := latest.Placement[p]
	info := api.PartitionInfo{ID: p, Replicas: cat.Hosts(assignment.Replicas), InSync: []string{}}
	slices.Sort(info.Replicas)
	if assignment.Move != nil {
		info.MovingTo = slices.Sorted(slices.Values(cat.Hosts(assignment.Move.To)))
	}
	if stats == nil {
		return info
	}
	info.Leader = cat.Member(stats.Leader).Name
	info.First = stats.First
	info.Next = stats.Next
	info.Missing = stats.Missing
	info.Bytes = stats.Bytes
	info.Outbox = stats.Outbox
	info.Abandoned = stats.Abandoned
	if group := topic.GroupByID(stats.PinnedBy); group != nil {
		info.PinnedBy = group.Name
	}
	for _, node := range stats.InSync {
		info.InSync = append(info.InSync, cat.Member(node).Name)
	}
	slices.Sort(info.InSync)
	return info
}

func groupSummary(topic *catalog.Topic, group *catalog.Group) api.GroupSummary {
	return api.GroupSummary{Name: group.Name, Topic: topic.Name, Created: group.Created.Time(), Settings: group.Settings, Paused: group.Paused}
}

// seconds rounds a duration down to milliseconds, and returns that in seconds.
func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// groupInfo sums a group's stats. Keys and reasons are still as the brokers have them: see [Service.finishWithGroup].
func groupInfo(topic *catalog.Topic, group string, stats []*wire.PartitionStats) *api.GroupInfo {
	info := &api.GroupInfo{GroupSummary: groupSummary(topic, topic.Group(group)), Leases: []api.LeaseInfo{}, Blocked: []api.BlockedInfo{}}
	for p, stat := range stats {
		if stat == nil {
			info.Unavailable = append(info.Unavailable, wire.Partition(p))
		} else {
			addPartition(info, wire.Partition(p), &stat.Group)
		}
	}
	info.Leases = info.Leases[:min(len(info.Leases), api.MaxListed)]
	info.Blocked = info.Blocked[:min(len(info.Blocked), api.MaxListed)]
	return info
}

func addPartition(info *api.GroupInfo, p wire.Partition, stats *wire.GroupStats) {
	info.Ready += stats.Ready
	info.Estimated = info.Estimated || stats.Estimated
	info.Leased += stats.Leased
	info.Waiting += stats.Waiting
	info.DeadLettered += stats.DeadLettered
	info.DeadPending += stats.DeadPending
	info.Expired += stats.Expired
	info.OldestAgeSeconds = max(info.OldestAgeSeconds, seconds(stats.OldestAge))
	for _, h := range stats.Holders {
		info.Leases = append(info.Leases, api.LeaseInfo{
			Consumer: h.Consumer, Partition: p, Offset: h.Offset, Attempt: h.Attempt, Messages: h.Count, EndsInSeconds: seconds(h.Left),
		})
	}
	for _, b := range stats.Blocked {
		info.Blocked = append(info.Blocked, api.BlockedInfo{
			Key: b.Key, Partition: p, Offset: b.Offset, Attempts: b.Attempt, Behind: b.Behind, DueInSeconds: seconds(b.Left), Reason: b.Reason,
		})
	}
}

// finishWithGroup answers with a group's description. The keys and reasons of its blocked messages are only for users who may
// consume. With encryption brokers know a key only by its tag, so the message is read to learn the key.
func (s *Service) finishWithGroup(r admission.Request, topic *catalog.Topic, info *api.GroupInfo) {
	maySee := r.Grants.SeesKeys(topic.Name)
	var reads router.FanOut
	for i := range info.Blocked {
		blocked := &info.Blocked[i]
		blocked.Reason = s.shownReason(blocked.Reason, maySee)
		isTag := vault.IsHidden(blocked.Key)
		if isTag || !maySee && blocked.Key != "" {
			blocked.Key = withheld
		}
		if !isTag || !maySee {
			continue
		}
		reads.Add()
		s.reader.ReadOne(topic, blocked.Partition, blocked.Offset, s.env.Now.Add(detailTimeout), func(message *api.Message) {
			if message != nil {
				blocked.Key = message.Key
			}
			reads.Done()
		})
	}
	reads.Then(func() { r.Finish(info) })
}

func (s *Service) shownReason(stored string, maySee bool) string {
	reason, err := s.keys.Vault().DecryptText(stored)
	if err != nil || !maySee && reason != "" {
		return withheld
	}
	return reason
}
