package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Limits on settings.
const (
	MaxPartitions   = 1024
	maxReplicas     = 7
	maxBackoffSteps = 32
	maxAttempts     = 1_000_000
	maxAge          = 100 * MaxDelay
	maxLimit        = 1<<31 - 1
	minExpireAfter  = time.Second
)

const none = "none"

// Settings are a topic's or a group's settings as a user wrote them, by name.
type Settings map[string]SettingValue

// A SettingValue is text. In JSON it may also be a number.
type SettingValue string

// UnmarshalJSON takes a string or a number.
func (v *SettingValue) UnmarshalJSON(data []byte) error {
	var s string
	err := json.Unmarshal(data, &s)
	if err != nil {
		s = string(data) // The setting's own parser says what is wrong with it.
	}
	*v = SettingValue(s)
	return nil
}

// Confirm says how many replicas must have synced a message before its publisher is told.
type Confirm string

// The confirm modes.
const (
	Majority     Confirm = "majority"
	EveryReplica Confirm = "every-replica"
)

// Replicas is a number of replicas, or 0 for "auto".
type Replicas int

func (r Replicas) String() string {
	if r == 0 {
		return "auto"
	}
	return strconv.Itoa(int(r))
}

// MarshalJSON writes a number or "auto".
func (r Replicas) MarshalJSON() ([]byte, error) {
	if r == 0 {
		return []byte(`"auto"`), nil
	}
	return json.Marshal(int(r))
}

// UnmarshalJSON reads a number or "auto".
func (r *Replicas) UnmarshalJSON(data []byte) error {
	*r = 0
	if string(data) == `"auto"` {
		return nil
	}
	return json.Unmarshal(data, (*int)(r))
}

// OnFull says what a topic does at its max-bytes or its max-messages. The zero value stands for [Refuse].
type OnFull string

// What a full topic can do.
const (
	Refuse     OnFull = "refuse"
	DropOldest OnFull = "drop-oldest"
)

func (o OnFull) String() string { return string(cmp.Or(o, Refuse)) }

// A Limit is a number of messages, or "none", which is zero.
type Limit int

func (l Limit) String() string {
	if l == 0 {
		return none
	}
	return strconv.Itoa(int(l))
}

// TopicSettings are a topic's checked settings.
type TopicSettings struct {
	Partitions  int      `json:"partitions"`
	Replicas    Replicas `json:"replicas"`
	Confirm     Confirm  `json:"confirm"`
	DedupWindow Duration `json:"dedup-window"`
	Retain      Duration `json:"retain"`
	TTL         TTL      `json:"ttl"`
	MaxBytes    Size     `json:"max-bytes"`

	// These need cluster version 2. They are left out while they have their defaults, which are zero.
	MaxMessages Limit    `json:"max-messages,omitzero"`
	OnFull      OnFull   `json:"on-full,omitzero"`
	Subjects    Subjects `json:"subjects,omitzero"`
}

// Start says where a new group begins: at one of these, or at a time in RFC 3339.
type Start string

// The places to start.
const (
	Earliest Start = "earliest"
	Latest   Start = "latest"
)

// Order says which messages of a partition may be out with consumers at once.
type Order string

// The orders. In each, messages are handed out lowest offset first.
const (
	ByKey       Order = "key"
	ByPartition Order = "partition"
	Unordered   Order = none
)

// Delivery says whether a message waits for its ack.
type Delivery string

// The kinds of delivery.
const (
	AtLeastOnce Delivery = "at-least-once"
	AtMostOnce  Delivery = "at-most-once"
)

// Backoff is the wait before each further attempt, with commas between. The last repeats.
type Backoff []Duration

func (b Backoff) String() string {
	steps := make([]string, len(b))
	for i, d := range b {
		steps[i] = d.String()
	}
	return strings.Join(steps, ",")
}

// MarshalText implements encoding.TextMarshaler.
func (b Backoff) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Backoff) UnmarshalText(text []byte) error {
	steps := strings.Split(string(text), ",")
	if len(steps) > maxBackoffSteps {
		return fmt.Errorf("it has %d steps; give at most %d", len(steps), maxBackoffSteps)
	}
	*b = make(Backoff, len(steps))
	for i, step := range steps {
		err := setDuration(&(*b)[i], strings.TrimSpace(step), 0, MaxDelay)
		if err != nil {
			return err
		}
	}
	return nil
}

// GroupSettings are a group's checked settings.
type GroupSettings struct {
	Order       Order    `json:"order"`
	Delivery    Delivery `json:"delivery"`
	Lease       Duration `json:"lease"`
	Backoff     Backoff  `json:"backoff,omitempty"` // Written without steps, it could not be read back.
	MaxAttempts int      `json:"max-attempts"`
	DLQ         string   `json:"dlq"` // Empty only until the node manager has filled in the default.
	Start       Start    `json:"start"`

	// These need cluster version 2. They are left out while they have their defaults, which are zero.
	Filter      Subjects `json:"filter,omitzero"`
	Rate        Rate     `json:"rate,omitzero"`
	MaxLeased   Limit    `json:"max-leased,omitzero"`
	MaxLease    TTL      `json:"max-lease,omitzero"`
	ExpireAfter TTL      `json:"expire-after,omitzero"`
}
