// Package api holds what clients ask of a front end and what they get back,
// whatever protocol carried it. The JSON names here are a promise to users.
//
// Start at [Request].
package api

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// Limits on one request.
const (
	MaxBodyBytes   = 1 << 20
	MaxHeaderBytes = 64 << 10
	MaxKeyBytes    = 1 << 10 // Of a key, a message id or a request id.
	MaxMessages    = 10_000  // In a fetch or a read; also receipts in an ack.
	MaxWait        = 60 * time.Second
	MaxLease       = 12 * time.Hour
	MaxDelay       = 365 * 24 * time.Hour
)

// A Request is one of [*Publish], [*Fetch], [*Settle], [*Read] and [*Admin].
// Each gets exactly one [Response].
type Request interface {
	// TopicName returns the topic concerned, if there is one.
	TopicName() string
}

// Publish stores one message.
type Publish struct {
	Topic     string
	Partition *int // Overrides the choice by key or id.
	wire.Record
}

// Fetch leases messages for a group.
type Fetch struct {
	Topic     string   `json:"-"`
	Group     string   `json:"-"`
	Max       *int     `json:"max,omitempty"`
	Wait      Duration `json:"wait,omitempty"`
	Lease     Duration `json:"lease,omitempty"`
	RequestID string   `json:"request_id,omitempty"`
}

// Settle acks or nacks deliveries.
type Settle struct {
	Topic    string    `json:"-"`
	Group    string    `json:"-"`
	Verb     wire.Verb `json:"-"`
	Receipts []Receipt `json:"receipts"`
	Delay    *Duration `json:"delay,omitempty"`
}

// Read returns stored messages, with no group and no lease.
type Read struct {
	Topic     string   `json:"-"`
	Partition int      `json:"partition"`
	From      Position `json:"from"`
	Max       *int     `json:"max,omitempty"`
}

// Action is an administrative noun and verb, as they stand in a subject.
type Action string

// The actions.
const (
	ClusterInit   Action = "cluster.init"
	ClusterStatus Action = "cluster.status"
	TopicCreate   Action = "topic.create"
	TopicShow     Action = "topic.show"
	TopicList     Action = "topic.list"
	TopicDelete   Action = "topic.delete"
	GroupCreate   Action = "group.create"
	GroupShow     Action = "group.show"
	GroupList     Action = "group.list"
)

// Admin inspects or changes the cluster, a topic or a group.
type Admin struct {
	Action   Action   `json:"-"`
	Topic    string   `json:"topic,omitempty"`
	Group    string   `json:"group,omitempty"`
	Settings Settings `json:"settings,omitempty"`
}

// TopicName implements [Request].
func (r *Publish) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Fetch) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Settle) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Read) TopicName() string { return r.Topic }

// TopicName implements [Request].
func (r *Admin) TopicName() string { return r.Topic }
