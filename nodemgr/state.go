package nodemgr

import (
	"encoding/json"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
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
	return (cmd.Action == api.TopicCreate || cmd.Action == catalog.EnsureTopic) && holder != nil && holder.Deleted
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
