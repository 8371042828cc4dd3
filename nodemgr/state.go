package nodemgr

import (
	"encoding/json"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// Limits on the catalogue, which every node holds in memory. Past one, creation is refused.
const (
	maxPartitions     = 50_000
	maxGroups         = 50_000
	maxGroupsPerTopic = 1000
)

// maxOutcomes bounds the outcomes kept for retries. The oldest goes first.
const maxOutcomes = 4096

// An entry is the content of one entry of the node manager's log: a command, with
// what the leader knew when it came, or the end of a deletion.
type entry struct {
	Request wire.RequestID   `json:"request,omitzero"`
	Command *catalog.Command `json:"command,omitempty"`
	Stamp   wire.Stamp       `json:"stamp,omitempty"`
	Live    []wire.NodeID    `json:"live,omitempty"`
	Forget  wire.TopicID     `json:"forget,omitempty"`
}

// An outcome is what became of a command. A retry gets the same.
type outcome struct {
	Request  wire.RequestID `json:"request"`
	Revision wire.Revision  `json:"revision"`
	Topic    wire.TopicID   `json:"topic,omitempty"`
	Deletion bool           `json:"deletion,omitempty"`
	Refusal  *api.Error     `json:"refusal,omitempty"`
}

// state is what the node manager replicates.
type state struct {
	catalog  *catalog.Catalog
	outcomes []outcome
}

type stateDocument struct {
	Catalog  json.RawMessage `json:"catalog"`
	Outcomes []outcome       `json:"outcomes,omitempty"`
}

func newState(charter catalog.Charter) *state { return &state{catalog: catalog.New(charter)} }

func (s *state) encode() []byte {
	return api.MustMarshal(stateDocument{s.catalog.Encode(), s.outcomes})
}

func decodeState(data []byte) (*state, error) {
	var doc stateDocument
	if err := json.Unmarshal(data, &doc); err != nil {
		return nil, err
	}
	cat, err := catalog.Decode(doc.Catalog)
	return &state{catalog: cat, outcomes: doc.Outcomes}, err
}

func (s *state) answer(request wire.RequestID) *outcome {
	if i := slices.IndexFunc(s.outcomes, func(o outcome) bool { return o.Request == request }); i >= 0 {
		return &s.outcomes[i]
	}
	return nil
}

// mustWait reports whether a command wants a name that a deleted topic still holds.
func (s *state) mustWait(cmd *catalog.Command) bool {
	holder := s.catalog.Holder(cmd.Topic)
	return cmd.Action == api.TopicCreate && holder != nil && holder.Deleted
}

// apply returns a command's outcome, or nil if it must come again, and the change if there is one.
func (s *state) apply(e *entry) (*outcome, *catalog.Change) {
	if e.Command == nil {
		if s.catalog.TopicByID(e.Forget) == nil {
			return nil, nil
		}
		return nil, s.change(catalog.Change{Forget: e.Forget})
	}
	if o := s.answer(e.Request); o != nil || s.mustWait(e.Command) {
		return o, nil
	}
	before := s.catalog.Topic(e.Command.Topic)
	after, refusal := s.decide(before, e)
	o := outcome{Request: e.Request, Refusal: refusal}
	var change *catalog.Change
	if refusal == nil {
		o.Topic, o.Deletion = after.ID, after.Deleted
		if after != before {
			after.Version = s.catalog.Revision + 1
			change = s.change(catalog.Change{Put: after})
		}
	}
	o.Revision = s.catalog.Revision
	s.outcomes = append(s.outcomes[max(len(s.outcomes)+1-maxOutcomes, 0):], o)
	return &o, change
}

func (s *state) change(c catalog.Change) *catalog.Change {
	c.Revision = s.catalog.Revision + 1
	s.catalog.Apply(c)
	return &c
}

// decide returns the topic as the command leaves it: t itself if it asks for what is there.
func (s *state) decide(t *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	cmd := e.Command
	switch {
	case cmd.Action == api.TopicCreate:
		t, refusal := s.createTopic(t, e)
		if refusal != nil || cmd.Group == "" {
			return t, refusal
		}
		return s.createGroup(t, e)
	case t == nil:
		return nil, api.NoTopic(cmd.Topic)
	case cmd.Action == api.GroupCreate:
		return s.createGroup(t, e)
	case cmd.Action == api.TopicDelete:
		deleted := *t
		deleted.Deleted = true
		return &deleted, nil
	default:
		return nil, api.BadRequest.Errorf("the node manager does not know the action %s; upgrade all nodes", api.Quote(string(cmd.Action)))
	}
}

func (s *state) createTopic(existing *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	name, settings, members := e.Command.Topic, e.Command.TopicSettings, len(s.catalog.Members)
	if existing != nil {
		if diff := api.TopicSchema.Differences(&existing.Settings, &settings); diff != "" {
			return nil, api.TopicExists.Errorf("topic %q exists with other settings: %s; use those, or another name", name, diff)
		}
		return existing, nil
	}
	if int(settings.Replicas) > members {
		return nil, api.BadRequest.Errorf("%d replicas need as many nodes, and the cluster has %d; ask for fewer, or for auto",
			settings.Replicas, members)
	}
	if partitions, _ := s.usage(); partitions+settings.Partitions > maxPartitions {
		return nil, api.LimitReached.Errorf("the cluster has %d of at most %d partitions; ask for fewer, or delete a topic",
			partitions, maxPartitions)
	}
	return &catalog.Topic{
		ID: s.catalog.LastTopic + 1, Name: name, Created: e.Stamp, Settings: settings,
		Placement: place(s.catalog, settings, e.Live),
	}, nil
}

func (s *state) createGroup(t *catalog.Topic, e *entry) (*catalog.Topic, *api.Error) {
	name, settings := e.Command.Group, e.Command.GroupSettings
	if existing := t.Group(name); existing != nil {
		if diff := api.GroupSchema.Differences(&existing.Settings, &settings); diff != "" {
			return nil, api.GroupExists.Errorf("group %q of topic %q exists with other settings: %s; use those, or another name",
				name, t.Name, diff)
		}
		return t, nil
	}
	if _, groups := s.usage(); groups >= maxGroups || len(t.Groups) >= maxGroupsPerTopic {
		return nil, api.LimitReached.Errorf("a topic may have %d groups and the cluster %d; use an existing group, or delete a topic",
			maxGroupsPerTopic, maxGroups)
	}
	with := *t
	with.Groups = append(slices.Clip(t.Groups), catalog.Group{ID: s.catalog.LastGroup + 1, Name: name, Created: e.Stamp, Settings: settings})
	return &with, nil
}

func (s *state) usage() (partitions, groups int) {
	for _, t := range s.catalog.Topics() {
		partitions, groups = partitions+len(t.Placement), groups+len(t.Groups)
	}
	return partitions, groups
}
