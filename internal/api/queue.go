package api

import "github.com/detq/detq/internal/wire"

// The requests in this file have no subject. They are for edges that show a topic with one of its groups as a queue.

// Lookup asks for the definition of a topic with a group, or with no topic for all that the user sees.
// With no group either, the answer has only what holds for the whole cluster.
type Lookup struct {
	Topic, Group string
	Fresh        bool // Ask the node manager first, if it can be reached.
}

// Definitions answers a [Lookup], by name.
type Definitions struct {
	Queues    []Definition
	Encrypted bool // Whatever is published from now on is stored encrypted.
}

// A Definition is what the catalogue says of a topic and one group. Callers must not change what it points to.
type Definition struct {
	Name              string
	Version           wire.Revision
	Created, Modified wire.Stamp
	Topic             TopicSettings
	Group             GroupSettings
	Shared            bool // The topic has other groups.
	Labels            Labels
	Transfers         []Transfer // The newest last.
}

// Labels are texts that a topic keeps for an edge, by name. They mean nothing to the cluster.
type Labels map[string]string

// Define creates a topic with a group, or changes both, in one step. The answer is a [TopicInfo].
type Define struct {
	Topic, Group                 string
	Version                      wire.Revision // Zero creates. Otherwise it is refused as change_refused unless the topic is still at this.
	TopicSettings, GroupSettings Settings
	Labels                       Labels // In place of all.
}

// Bundle publishes several messages. Those for one partition go in one batch, so none is stored after a later one, even if that is retried.
type Bundle struct {
	Topic   string
	Records []wire.Record
	Aliases []string // As in [Publish], for each record. It may end early.
}

// MaxBundledHeaderBytes takes the place of [MaxHeaderBytes] in a bundle, so that attributes of 1 MiB fit as base64.
const MaxBundledHeaderBytes = 3 << 19

// Bundled answers a [Bundle], with a [*Published] or an [*Error] for each message.
type Bundled struct{ Results []Response }

// A TransferID is random.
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

// A Transfer moves a group's messages to other topics in the background, each exactly once.
type Transfer struct {
	ID      TransferID    `json:"id"`
	Group   string        `json:"group"`             // In the source, and in each target the only one that gets them.
	To      string        `json:"to,omitempty"`      // Empty sends each dead letter back to where it came from,
	Origins []string      `json:"origins,omitempty"` // if that is one of these.
	Rate    int           `json:"rate,omitempty"`    // A second. Zero is no limit.
	Started wire.Stamp    `json:"started"`
	Total   uint64        `json:"total"` // It ends after so many, so that what fails again does not go round for ever.
	Moved   uint64        `json:"moved"` // It lacks what a node had moved in its last second, if that node died.
	State   TransferState `json:"state"`
	Reason  string        `json:"reason,omitempty"`
}

// StartTransfer starts one, unless one of the topic's is running. The answer is the [Transfer].
type StartTransfer struct {
	Topic, Group, To string
	Rate             int
}

// CancelTransfer ends one that is running. The answer is the [Transfer].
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
