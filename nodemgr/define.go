package nodemgr

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
)

// Limits on the labels in which an edge keeps its own attributes of a topic. Every node has them all in memory.
const (
	maxLabelBytesPerTopic = 64 << 10
	maxLabelBytes         = 32 << 20
)

// define creates or changes a topic, its group and its labels in one step. An edge without state of its own, such as SQS,
// keeps its queues that way. A change goes ahead only if the topic still has the revision that the caller has seen.
func (s *state) define(topic *catalog.Topic, e *entry) (defined *catalog.Topic, refusal *api.Error) {
	cmd := e.Command
	switch {
	case cmd.TopicRevision == 0 && topic != nil:
		return nil, api.TopicExists.Errorf("topic %q exists; use it, or another name", topic.Name)
	case cmd.TopicRevision == 0:
		defined, refusal = s.createTopic(nil, e)
		if refusal == nil {
			defined, refusal = s.createGroup(defined, e)
		}
	case topic == nil:
		return nil, api.NoTopic(cmd.Topic)
	case topic.Revision != cmd.TopicRevision:
		return nil, api.ChangeRefused.Errorf("topic %q has been changed meanwhile; look at it again", topic.Name)
	default:
		defined, refusal = s.updateTopic(topic, e)
		if refusal == nil {
			defined, refusal = changeGroup(defined, cmd)
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	// Both paths have made a new Topic, so these assignments do not touch the catalog's.
	defined.Labels = cmd.Labels
	defined.Modified = e.Stamp
	return defined, s.checkLabels(defined)
}

func (s *state) checkLabels(topic *catalog.Topic) *api.Error {
	own := topic.Labels.Bytes()
	all := s.catalog.Usage().LabelBytes
	if before := s.catalog.TopicByID(topic.ID); before != nil {
		all -= before.Labels.Bytes()
	}
	if own > maxLabelBytesPerTopic || all+own > maxLabelBytes {
		return api.LimitReached.Errorf("the tags and attributes of a queue may have %s, and those of all %s; remove some",
			api.Size(maxLabelBytesPerTopic), api.Size(maxLabelBytes))
	}
	return nil
}
