package api

import (
	"maps"
	"slices"

	"github.com/detq/detq/internal/wire"
)

// The requests in this file have no NATS subject. They are for edges that show a topic with one of its groups as a queue.

// Lookup asks for the definition of a topic with a group. Without a topic, it asks for those of all topics that have the
// group and that the user may see. Without a group either, the answer has only what is true of the whole cluster.
type Lookup struct {
	Topic, Group string
	Fresh        bool // Ask the node manager first, if it can be reached.
}

// Definitions answers a [Lookup]. The queues are sorted by name.
type Definitions struct {
	Queues    []Definition
	Encrypted bool // Whatever is published from now on is stored encrypted.
}

// A Definition is what the catalog says of a topic and one group. Callers must not change what it points to.
type Definition struct {
	Name              string
	Revision          wire.Revision // The catalog's revision at which the topic last changed. It is not a cluster version.
	Created, Modified wire.Stamp
	Topic             TopicSettings
	Group             GroupSettings
	Shared            bool // The topic has other groups.
	Labels            Labels
	Transfers         []Transfer // The newest is last.
}

// Labels are texts that a topic keeps for an edge, by name. They mean nothing to the cluster.
type Labels map[string]string

// Bytes returns the size of all names and texts.
func (labels Labels) Bytes() (size int) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		size += len(name) + len(labels[name])
	}
	return size
}

// Define creates a topic with a group, or changes both, in one step. The answer is a [TopicInfo].
type Define struct {
	Topic, Group string
	// Revision is zero to create the topic. Otherwise the request gets change_refused unless this is still its [Definition.Revision].
	Revision                     wire.Revision
	TopicSettings, GroupSettings Settings
	Labels                       Labels // They replace all of the topic's labels.
}

// Bundle publishes several messages. Those for one partition go in one batch, so
// none is stored after a later one, even if the batch is retried.
type Bundle struct {
	Topic   string
	Records []wire.Record
	Aliases []string // For each record, its alias as in [Publish]. The list may be shorter than Records.
}

// MaxBundledHeaderBytes takes the place of [MaxHeaderBytes] in a bundle, so that attributes of 1 MiB fit as base64.
const MaxBundledHeaderBytes = 3 << 19

// Bundled answers a [Bundle], with a [*Published] or an [*Error] for each message.
type Bundled struct{ Results []Response }

// A TransferID names a [Transfer]. It is random.
type TransferID uint64

// A TransferState says how a transfer stands.
type TransferState string

// The states. Only a running transfer changes.
const (
	Running   TransferState = "running"
	Completed TransferState = "completed"
	Cancelled TransferState = "cancelled"
	Failed    TransferState = "failed"
)

// A Transfer moves a group's messages to other topics in the background, each exactly once. SQS calls it a message move task.
type Transfer struct {
	ID TransferID `json:"id"`
	// Group consumes the messages in the source. In each target, only the group of that name gets them.
	Group string `json:"group"`
	// To is the target. If it is empty, each dead letter goes back to the topic that it came from, provided that is in Origins.
	To      string     `json:"to,omitempty"`
	Origins []string   `json:"origins,omitempty"`
	Rate    int        `json:"rate,omitempty"` // Messages a second. Zero is no limit.
	Started wire.Stamp `json:"started"`
	// Total is the number of messages after which the transfer ends, so that one which fails again does not go round for ever.
	Total uint64 `json:"total"`
	// Moved may be too low: if a node dies, what it had moved in its last second is not counted.
	Moved  uint64        `json:"moved"`
	State  TransferState `json:"state"`
	Reason string        `json:"reason,omitempty"`
}

// StartTransfer starts a transfer, unless the topic has one that is running. The answer is the [Transfer].
type StartTransfer struct {
	Topic, Group, To string
	Rate             int
}

// CancelTransfer ends a transfer that is running. The answer is the [Transfer].
type CancelTransfer struct {
	Topic string
	ID    TransferID
}

// TopicName implements [Request].
func (r *Lookup) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Define) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Bundle) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *StartTransfer) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *CancelTransfer) TopicName() string { return r.Topic }

func (*Definitions) response() {}
func (*Bundled) response()     {}
func (*Transfer) response()    {}
