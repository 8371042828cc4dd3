// Package api defines what clients ask of a front end and what they get back, whatever protocol carried it,
// with the checks and the encodings that nodes, the SDK and the CLI must agree on.
//
// The JSON names here are a promise to users, and so are the types that package client exports as its own.
// The SDK links this package, so it imports nothing of the server.
//
// Start at [Request], [Response] and [Error].
package api

import (
	"strings"
	"time"

	"github.com/detq/detq/internal/wire"
)

// Limits on one request.
const (
	MaxBodyBytes     = 1 << 20
	MaxHeaderBytes   = 64 << 10
	MaxKeyBytes      = 1 << 10 // Of a key, a message id or a request id.
	MaxMessages      = 10_000  // In a fetch, a read, a batch or a forward; also receipts in an ack.
	MaxBatchBytes    = 4 << 20 // Of the messages in a batch or a forward.
	MaxConsumerBytes = 128
	MaxReasonBytes   = 256 // The rest is cut off.
	MaxWait          = 60 * time.Second
	MaxLease         = 12 * time.Hour
	MaxDelay         = 365 * day
)

// A Request is a pointer to one of the types in this package that have the method TopicName. The common ones are in this file.
// Each gets exactly one [Response].
type Request interface {
	// TopicName returns the topic concerned, if there is one.
	TopicName() string
}

// Publish stores one message.
type Publish struct {
	Topic     string
	Partition *int // Overrides the choice by key or id.
	// NeverExpires makes a topic that has a TTL refuse the message.
	NeverExpires bool
	// Alias is a second id to look for in the dedup window. The message is a duplicate if the partition knows either,
	// but only its own id is remembered. The SQS edge gives the id that the message would have under the queue's
	// other DeduplicationScope, so that a repeat is still recognized after that attribute has changed.
	Alias string
	wire.Record
}

// Fetch leases messages for a group.
type Fetch struct {
	Topic     string   `json:"-"`
	Group     string   `json:"-"`
	Max       *int     `json:"max,omitempty"`
	Wait      Duration `json:"wait,omitempty"`
	Min       int      `json:"min,omitempty"` // The fetch waits until it has so many messages, or its wait is over.
	Lease     Duration `json:"lease,omitempty"`
	RequestID string   `json:"request_id,omitempty"`
	Consumer  string   `json:"consumer,omitempty"`
	// Cancel ends the wait of the fetch with the same request id, and fetches nothing.
	Cancel bool `json:"cancel,omitempty"`
	// Visibility makes the lease behave as a visibility timeout of SQS does. See [wire.Fetch].
	Visibility bool `json:"-"`
	// Extended says that the client can read a packed reply with the fields of [wire.Extension]. It is sent only beside Max.
	Extended bool `json:"-"`
}

// Settle applies a verb to deliveries.
type Settle struct {
	Topic     string    `json:"-"`
	Group     string    `json:"-"`
	Verb      wire.Verb `json:"-"`
	Receipts  []Receipt `json:"receipts"`
	Strict    bool      `json:"-"` // A receipt is lease_lost as soon as its lease has ended.
	Delay     *Duration `json:"delay,omitempty"`
	Lease     Duration  `json:"lease,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	RequestID string    `json:"request_id,omitempty"`
	// Visibility says that the verb changes a visibility timeout of SQS. See [wire.Settle].
	Visibility bool `json:"-"`
}

// Forward acks one message and publishes others, as one.
type Forward struct {
	Topic   string     `json:"-"`
	Group   string     `json:"-"`
	Receipt Receipt    `json:"receipt"`
	Publish []Outgoing `json:"publish"`
}

// Read returns stored messages, with no group and no lease.
type Read struct {
	Topic     string   `json:"-"`
	Partition int      `json:"partition"`
	From      Position `json:"from"`
	Max       *int     `json:"max,omitempty"`
	Wait      Duration `json:"wait,omitempty"` // How long to wait for a message, if there is none at or after From.
}

// Action is an administrative noun and verb, as they stand in a subject.
type Action string

// The actions.
const (
	ClusterInit      Action = "cluster.init"
	ClusterStatus    Action = "cluster.status"
	ClusterDrain     Action = "cluster.drain"
	ClusterResume    Action = "cluster.resume"
	ClusterRemove    Action = "cluster.remove"
	ClusterRebalance Action = "cluster.rebalance"
	ClusterRecover   Action = "cluster.recover"
	TopicCreate      Action = "topic.create"
	TopicUpdate      Action = "topic.update"
	TopicShow        Action = "topic.show"
	TopicList        Action = "topic.list"
	TopicPurge       Action = "topic.purge"
	TopicDelete      Action = "topic.delete"
	TopicAbandon     Action = "topic.abandon"
	GroupCreate      Action = "group.create"
	GroupUpdate      Action = "group.update"
	GroupShow        Action = "group.show"
	GroupList        Action = "group.list"
	GroupPause       Action = "group.pause"
	GroupResume      Action = "group.resume"
	GroupSeek        Action = "group.seek"
	GroupRedrive     Action = "group.redrive"
	GroupRetry       Action = "group.retry"
	GroupReject      Action = "group.reject"
	GroupDelete      Action = "group.delete"
	DLQList          Action = "dlq.list"
)

// OnCluster reports whether the action concerns the nodes, not a topic.
func (a Action) OnCluster() bool { return strings.HasPrefix(string(a), "cluster.") }

// ReadOnly reports whether the action changes nothing.
func (a Action) ReadOnly() bool {
	return a == ClusterStatus || a == TopicShow || a == TopicList || a == GroupShow || a == GroupList || a == DLQList
}

// HasPages reports whether the action's reply has lists that come whole, unless they are asked for in pages.
func (a Action) HasPages() bool { return a == TopicList || a == TopicShow || a == GroupList }

// WantsPages reports whether the caller takes a page, and goes on from its cursor.
func (r *Admin) WantsPages() bool { return r.Action.HasPages() && (r.Max != nil || r.Cursor != "") }

// Admin inspects or changes the cluster, a topic or a group.
type Admin struct {
	Action    Action   `json:"-"`
	Topic     string   `json:"topic,omitempty"`
	Group     string   `json:"group,omitempty"`
	Settings  Settings `json:"settings,omitempty"`
	RequestID string   `json:"request_id,omitempty"`

	Node string `json:"node,omitempty"` // For a drain, a resume or a removal.

	// For a recovery. Unless AcceptLoss is set, the reply only says what would be lost.
	Lost       []string `json:"lost,omitempty"`
	AcceptLoss bool     `json:"accept_loss,omitempty"`

	// For a seek. Without a partition, a seek, a retry or a reject applies to all of them.
	To        *Position `json:"to,omitempty"`
	Partition *int      `json:"partition,omitempty"`

	// For a redrive and a list of dead letters. A retry and a reject also take a key.
	Key    *string `json:"key,omitempty"`
	Count  *int    `json:"count,omitempty"`
	Cursor string  `json:"cursor,omitempty"` // From the reply to the step before, or from the page before.
	// IncludeEarlier also takes the dead letters of deleted topics that had the same name.
	IncludeEarlier bool `json:"include_earlier,omitempty"`
	// Reason chooses the dead letters whose reason contains it. In a reject it is the reason that the dead letter gets.
	Reason string `json:"reason,omitempty"`
	// Since and Until choose the dead letters that reached their topic at or after the one time, and before the other.
	Since      Instant `json:"since,omitzero"`
	Until      Instant `json:"until,omitzero"`
	DryRun     bool    `json:"dry_run,omitempty"`     // A redrive only counts.
	Discard    bool    `json:"discard,omitempty"`     // A redrive drops the dead letters in place of sending them.
	CountsOnly bool    `json:"counts_only,omitempty"` // A list leaves out the dead letters themselves.

	// For an action that has pages: the most items in one. With it or a cursor, the reply is a page.
	Max *int `json:"max,omitempty"`
}

// TopicName implements [Request].
func (r *Publish) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Fetch) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Settle) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Forward) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Read) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Admin) TopicName() string { return r.Topic }
