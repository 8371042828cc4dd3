package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/frontend/internal/upkeep"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// This file has the actions that change topics and groups in the catalog.

func commandOf(req *api.Admin) catalog.Command {
	return catalog.Command{Action: req.Action, Topic: req.Topic, Group: req.Group}
}

// withSettings returns a command with the settings that a client has given, parsed. Settings that cannot be right never reach the log.
//
// At cluster version 1 every replica of the node manager parses them again, from text. A replica of the old release
// that could not read the text would differ from the others for good, so the text is put in the form that all releases read.
func (s *Service) withSettings(cmd catalog.Command, ofTopic, ofGroup api.Settings) (catalog.Command, *api.Error) {
	topic, topicErr := api.TopicSchema.Parse(ofTopic)
	group, groupErr := api.GroupSchema.Parse(ofGroup)
	if err := cmp.Or(topicErr, groupErr); err != nil {
		return cmd, err
	}
	cmd.TopicSettings = topic
	cmd.GroupSettings = group
	if s.env.Version >= wire.Version2 {
		cmd.Given = &catalog.Given{Topic: ofTopic.Names(), Group: ofGroup.Names()}
		cmd.FilterTags = upkeep.FilterTags(s.keys.Vault(), group.Filter)
		return cmd, nil
	}

	ofTopic, laterOfTopic := api.TopicSchema.ForVersion1(ofTopic)
	ofGroup, laterOfGroup := api.GroupSchema.ForVersion1(ofGroup)
	if later := cmp.Or(laterOfTopic, laterOfGroup); later != "" {
		return cmd, s.router.NeedVersion(wire.Version2, later)
	}
	if cmd.Action == api.GroupUpdate {
		cmd.Changes = ofGroup
	} else {
		cmd.Changes = ofTopic
		cmd.GroupChanges = ofGroup
	}
	return cmd, nil
}

// putTopic creates a topic, or updates its settings.
func (s *Service) putTopic(r admission.Request, req *api.Admin) {
	cmd, err := s.withSettings(commandOf(req), req.Settings, nil)
	if err != nil {
		r.Finish(err)
		return
	}
	s.changeTopic(r, router.Proposal{ID: s.requestID(r, req), Command: cmd})
}

func (s *Service) createGroup(r admission.Request, req *api.Admin) {
	if err := s.checkStart(req); err != nil {
		r.Finish(err)
		return
	}
	s.putGroup(r, req)
}

// checkStart refuses to create a group that would start in the future. A group that exists has started already.
func (s *Service) checkStart(req *api.Admin) *api.Error {
	if topic := s.router.Catalog().Topic(req.Topic); topic != nil && topic.Group(req.Group) != nil {
		return nil
	}
	settings, err := api.GroupSchema.Parse(req.Settings)
	if err != nil {
		return err
	}
	start, _ := api.ParsePosition(string(settings.Start)) // The schema allows only positions.
	return s.checkNotFuture(start)
}

// putGroup creates a group, or updates its settings.
func (s *Service) putGroup(r admission.Request, req *api.Admin) {
	cmd, err := s.withSettings(commandOf(req), nil, req.Settings)
	if err != nil {
		r.Finish(err)
		return
	}
	s.changeGroup(r, router.Proposal{ID: s.requestID(r, req), Command: cmd})
}

func (s *Service) pauseOrResumeGroup(r admission.Request, req *api.Admin) {
	s.changeGroup(r, router.Proposal{ID: s.requestID(r, req), Command: commandOf(req)})
}

func (s *Service) deleteGroup(r admission.Request, req *api.Admin) {
	proposal := router.Proposal{ID: s.requestID(r, req), Command: commandOf(req)}
	s.putInForce(r, proposal, "", func(*catalog.Topic, []*wire.PartitionStats) { r.Finish(&api.Deleted{Name: req.Group}) })
}

// changeTopic makes a change, and answers with the topic's description.
func (s *Service) changeTopic(r admission.Request, p router.Proposal) {
	s.putInForce(r, p, "", func(topic *catalog.Topic, stats []*wire.PartitionStats) { r.Finish(s.topicInfo(topic, stats)) })
}

// changeGroup makes a change, and answers with the group's description.
func (s *Service) changeGroup(r admission.Request, p router.Proposal) {
	group := p.Command.Group
	s.putInForce(r, p, group, func(topic *catalog.Topic, stats []*wire.PartitionStats) {
		s.finishWithGroup(r, topic, groupInfo(topic, group, stats))
	})
}

// putInForce commits a change, and waits until every partition has a leader that has logged the topic's new revision.
// Only then is a topic usable, a group's start fixed, or a pause in force. It calls then with
// the partitions' stats, which cover a group unless that is "", or else finishes the request with an error.
func (s *Service) putInForce(r admission.Request, p router.Proposal, group string, then func(*catalog.Topic, []*wire.PartitionStats)) {
	s.router.CommitToTopic(r, p, func(topic *catalog.Topic) {
		s.router.GatherStats(topic, group, r.Deadline, func(stats []*wire.PartitionStats) {
			if silent := slices.Index(stats, nil); silent >= 0 {
				r.Finish(api.OutcomeUnknown.Errorf("the change is committed, but partition %d of topic %q has not taken it up (%s); "+
					"run the same command again", silent, topic.Name, s.router.Health(topic, wire.Partition(silent))))
				return
			}
			then(topic, stats)
		})
	})
}

// deleteTopic deletes a topic. At cluster version 1 its outboxes would go with it, so it first waits until
// they are empty. It does not wait for a partition that is silent: the topic may be deleted because it is lost.
func (s *Service) deleteTopic(r admission.Request, req *api.Admin) {
	const pause = 100 * time.Millisecond
	topic := s.router.Catalog().Topic(req.Topic)
	if topic == nil || s.env.Version > wire.Version1 {
		s.commitDeletion(r, req, commandOf(req))
		return
	}
	s.router.GatherStats(topic, "", s.env.Now.Add(s.router.Timeout()/4), func(stats []*wire.PartitionStats) {
		sending := slices.ContainsFunc(stats, func(stat *wire.PartitionStats) bool { return stat != nil && stat.Outbox > 0 })
		feature := fmt.Sprintf("topic %q has forwards or dead letters on their way; deleting it before they arrive", topic.Name)
		refusal := s.router.NeedVersion(wire.Version2, feature) // The version may have risen meanwhile.
		switch {
		case !sending || refusal == nil:
			s.commitDeletion(r, req, commandOf(req))
		case s.router.HalfSpent(r.Deadline):
			r.Finish(refusal)
		default:
			s.router.After(pause, func() { s.deleteTopic(r, req) })
		}
	})
}

// abandonTopic drops what the oldest deleted topic of a name still has on its way to other topics.
// It never touches a topic that has the name at present.
func (s *Service) abandonTopic(r admission.Request, req *api.Admin) {
	s.router.SyncCatalog(r.Deadline, func(fresh bool) {
		topics := s.router.Catalog().Topics()
		i := slices.IndexFunc(topics, func(t *catalog.Topic) bool { return t.Closing && t.Name == req.Topic })
		switch {
		case !fresh:
			r.Finish(s.router.ManagerUnavailable())
		case i < 0:
			r.Finish(api.TopicNotFound.Errorf("no deleted topic %q has messages on their way; see those that have with: detq cluster status",
				req.Topic))
		default:
			s.commitDeletion(r, req, catalog.Command{Action: api.TopicAbandon, Topic: req.Topic, Closing: topics[i].ID})
		}
	})
}

// commitDeletion confirms a deletion even if it has not reached this node in time, since the answer needs nothing from the catalog.
func (s *Service) commitDeletion(r admission.Request, req *api.Admin, cmd catalog.Command) {
	proposal := router.Proposal{ID: s.requestID(r, req), Command: cmd}
	s.router.Commit(r, proposal, func(bool) { r.Finish(&api.Deleted{Name: cmd.Topic}) })
}
