package nodemgr

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// maxOutcomes bounds the outcomes that are kept for retries. The oldest goes first.
const maxOutcomes = 4096

// An entry is the content of one entry of the node manager's log. It is one of three things.
type entry struct {
	// A command, with what the leader knew when it came.
	Request wire.RequestID   `json:"request,omitzero"`
	Command *catalog.Command `json:"command,omitempty"`
	Stamp   wire.Stamp       `json:"stamp,omitempty"`
	Live    []wire.NodeID    `json:"live,omitempty"` // The members that were up and fit to lead.
	Full    []wire.NodeID    `json:"full,omitempty"` // The members that were under disk pressure.
	Memory  []nodeMemory     `json:"memory,omitempty"`
	Try     wire.CallID      `json:"try,omitempty"` // The call that has brought it. It is set only beside Memory.

	// A step in the deletion of a topic. See [deletions].
	Forget      wire.TopicID `json:"forget,omitempty"`
	ReleaseName wire.TopicID `json:"unname,omitempty"`

	// A decision of the [reconciler]. It takes effect only if the catalog's topology revision is still PlannedAt.
	Topology  *catalog.TopologyChange `json:"reshape,omitempty"`
	PlannedAt wire.Revision           `json:"shape,omitempty"`
}

// An outcome is the result of a command. A retry of the command gets the same.
type outcome struct {
	Request  wire.RequestID `json:"request"`
	Revision wire.Revision  `json:"revision"`
	Topic    wire.TopicID   `json:"topic,omitempty"`
	Deletion bool           `json:"deletion,omitempty"`
	// Refusal is replicated with its text, so rewording a refusal makes the states of two releases differ.
	Refusal *api.Error `json:"refusal,omitempty"`
	// Try is set if the refusal is for lack of memory. It then holds only for copies of that call, and the client may try again.
	Try wire.CallID `json:"try,omitempty"`

	encoded []byte // The outcome as JSON, once a checkpoint has needed that.
}

// state is what the node manager replicates. Replicas that have applied the same entries have states that encode alike.
//
// Applying an entry asserts these invariants:
//
//   - An entry makes at most one change to the catalog, and returns it. The other nodes' copies see only those changes.
//   - A command that is refused, or that has been applied before, changes nothing in the catalog.
//   - A topic in the catalog is never changed in place.
//   - At most maxOutcomes outcomes are kept.
//
// No content of an entry can break them. An entry that makes no sense must be refused or ignored instead, because one
// that panics would take down every replica, and do so again at each restart.
type state struct {
	catalog  *catalog.Catalog
	outcomes []outcome // Oldest first.
	encoder  catalog.Encoder
}

// A stateDocument is a state as JSON.
type stateDocument struct {
	Catalog  json.RawMessage `json:"catalog"`
	Outcomes []outcome       `json:"outcomes,omitempty"`
}

func newState(membership catalog.Membership) *state { return &state{catalog: catalog.New(membership)} }

// StateFromBackup returns the state with which the node manager of a restored cluster begins.
func StateFromBackup(cat *catalog.Catalog) [][]byte {
	s := &state{catalog: cat}
	return [][]byte{s.encode()}
}

// encode returns a [stateDocument].
func (s *state) encode() []byte { return slices.Concat(s.pieces()...) }

// pieces is [state.encode] in parts, of which few change between two checkpoints.
func (s *state) pieces() [][]byte {
	pieces := append([][]byte{[]byte(`{"catalog":`)}, s.encoder.Pieces(s.catalog)...)
	if len(s.outcomes) == 0 {
		return append(pieces, []byte("}"))
	}
	outcomes := make([][]byte, len(s.outcomes))
	for i := range s.outcomes {
		o := &s.outcomes[i]
		if o.encoded == nil {
			o.encoded = api.MustMarshal(o)
		}
		outcomes[i] = o.encoded
	}
	return append(pieces, []byte(`,"outcomes":[`), bytes.Join(outcomes, []byte(",")), []byte("]}"))
}

func decodeState(data []byte) (*state, error) {
	var doc stateDocument
	if err := json.Unmarshal(data, &doc); err != nil {
		return nil, err
	}
	cat, err := catalog.Decode(doc.Catalog)
	return &state{catalog: cat, outcomes: doc.Outcomes}, err
}

// outcomeOf returns the outcome that a try of a command is to get because the command has been applied, or nil.
func (s *state) outcomeOf(request wire.RequestID, try wire.CallID) *outcome {
	holds := func(o outcome) bool { return o.Request == request && (o.Try == 0 || o.Try == try) }
	if i := slices.IndexFunc(s.outcomes, holds); i >= 0 {
		return &s.outcomes[i]
	}
	return nil
}

// mustWait reports whether a command would create a topic under a name that a deleted topic has not yet released.
func (s *state) mustWait(cmd *catalog.Command) bool {
	definesNew := cmd.Action == catalog.Define && cmd.TopicRevision == 0
	creates := cmd.Action == api.TopicCreate || cmd.Action == catalog.EnsureTopic || definesNew
	holder := s.catalog.NameOwner(cmd.Topic)
	return creates && holder != nil && holder.Deleted
}

// apply applies a committed entry. The outcome is nil if the entry is no command, or if its caller must retry.
// The change is nil if the catalog stays as it is.
func (s *state) apply(e *entry) (*outcome, *catalog.Change) {
	want := s.catalog.Revision
	o, change := s.dispatch(e)
	if change != nil {
		want++
	}
	if s.catalog.Revision != want {
		panic(fmt.Sprintf("nodemgr: an entry has left the catalog at revision %d, not %d; it returns the change %+v",
			s.catalog.Revision, want, change))
	}
	if change != nil && o != nil && o.Refusal != nil {
		panic(fmt.Sprintf("nodemgr: request %v has made change %d, though it is refused: %v", e.Request, change.Revision, o.Refusal))
	}
	return o, change
}

func (s *state) dispatch(e *entry) (*outcome, *catalog.Change) {
	switch {
	case e.Topology != nil:
		return nil, s.changeTopology(*e.Topology, e.PlannedAt)
	case e.ReleaseName != 0:
		return nil, s.releaseName(e.ReleaseName)
	case e.Command == nil:
		return nil, s.forget(e.Forget)
	default:
		return s.applyCommand(e)
	}
}

// applyCommand runs a command once, however often it has been logged.
func (s *state) applyCommand(e *entry) (*outcome, *catalog.Change) {
	if earlier := s.outcomeOf(e.Request, e.Try); earlier != nil {
		return earlier, nil
	}
	if s.mustWait(e.Command) {
		return nil, nil
	}
	o := outcome{Request: e.Request}
	var change *catalog.Change
	if e.Command.Action.OnCluster() {
		change = s.applyClusterCommand(e, &o)
	} else {
		change = s.applyTopicCommand(e, &o)
	}
	o.Revision = s.catalog.Revision
	if o.Refusal != nil && o.Refusal.Name == api.TooManyRequests {
		o.Try = e.Try
	}
	evicted := max(len(s.outcomes)+1-maxOutcomes, 0)
	s.outcomes = append(s.outcomes[evicted:], o)
	if len(s.outcomes) > maxOutcomes {
		panic(fmt.Sprintf("nodemgr: %d outcomes are kept, of at most %d", len(s.outcomes), maxOutcomes))
	}
	return &o, change
}

func (s *state) applyClusterCommand(e *entry, o *outcome) *catalog.Change {
	topology, refusal := s.decideClusterCommand(e)
	if refusal != nil {
		o.Refusal = refusal
		return nil
	}
	return s.changeTopology(topology, s.catalog.TopologyRevision)
}

func (s *state) applyTopicCommand(e *entry, o *outcome) *catalog.Change {
	before := s.catalog.Topic(e.Command.Topic)
	if e.Command.Action == api.TopicAbandon {
		before = s.catalog.TopicByID(e.Command.Closing)
	}
	after, refusal := s.decideTopicCommand(before, e)
	if refusal != nil {
		o.Refusal = refusal
		return nil
	}
	o.Topic = after.ID
	o.Deletion = after.Deleted
	if after == before {
		return nil
	}
	after.Revision = s.catalog.Revision + 1
	return s.change(catalog.Change{Put: after})
}

// changeTopology makes a change, unless another has come between its planning and now, or it does not fit the catalog.
func (s *state) changeTopology(topology catalog.TopologyChange, plannedAt wire.Revision) *catalog.Change {
	// Deleting a topic is no topology change, so one may have gone since the planning.
	topology.Reassignments = slices.DeleteFunc(topology.Reassignments, func(r catalog.Reassignment) bool {
		return s.catalog.Tombstones.Has(r.Shard.Topic())
	})
	change := catalog.Change{Revision: s.catalog.Revision + 1, TopologyChange: topology}
	if plannedAt != s.catalog.TopologyRevision || topology.Empty() || !s.catalog.CanApply(change) {
		return nil
	}
	return s.change(change)
}

// change gives a change the next revision, and applies it to the catalog.
func (s *state) change(change catalog.Change) *catalog.Change {
	change.Revision = s.catalog.Revision + 1
	if topic := change.Put; topic != nil && topic == s.catalog.TopicByID(topic.ID) {
		panic(fmt.Sprintf("nodemgr: change %d has modified topic %d in place", change.Revision, topic.ID))
	}
	s.catalog.Apply(change)
	return &change
}
