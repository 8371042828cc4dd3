package api

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Limits on settings.
const (
	MaxPartitions   = 1024
	maxReplicas     = 7
	maxBackoffSteps = 32
)

// Settings are a topic's or a group's settings as a user wrote them, by name.
type Settings map[string]SettingValue

// A SettingValue is text. In JSON it may also be a number.
type SettingValue string

// UnmarshalJSON takes a string or a number.
func (v *SettingValue) UnmarshalJSON(data []byte) error {
	var s string
	if json.Unmarshal(data, &s) != nil {
		s = string(data) // The setting's own parser says what is wrong with it.
	}
	*v = SettingValue(s)
	return nil
}

// Confirm says how many replicas must hold a message before its publisher is told.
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
	if *r = 0; string(data) == `"auto"` {
		return nil
	}
	return json.Unmarshal(data, (*int)(r))
}

// TopicSettings are a topic's checked settings.
type TopicSettings struct {
	Partitions  int      `json:"partitions"`
	Replicas    Replicas `json:"replicas"`
	Confirm     Confirm  `json:"confirm"`
	DedupWindow Duration `json:"dedup-window"`
}

// Start says where a new group begins.
type Start string

// The places to start.
const (
	Earliest Start = "earliest"
	Latest   Start = "latest"
)

// Order says which messages of a partition may be out with consumers at once.
type Order string

// Unordered sets no limit. Messages are still handed out lowest offset first.
const Unordered Order = "none"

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
		if err := setDuration(&(*b)[i], strings.TrimSpace(step), 0, MaxDelay); err != nil {
			return err
		}
	}
	return nil
}

// GroupSettings are a group's checked settings.
type GroupSettings struct {
	Order   Order    `json:"order"`
	Lease   Duration `json:"lease"`
	Backoff Backoff  `json:"backoff"`
	Start   Start    `json:"start"`
}

// A Setting describes one field of T, for parsing, printing and help.
type Setting[T any] struct {
	Name, Default, Help string
	Show                func(*T) string
	set                 func(*T, string) error
}

// A Schema lists the settings of T.
type Schema[T any] []Setting[T]

// TopicSchema lists a topic's settings.
var TopicSchema = Schema[TopicSettings]{
	{
		"partitions", "1", "number of partitions, fixed at creation",
		func(t *TopicSettings) string { return strconv.Itoa(t.Partitions) },
		func(t *TopicSettings, s string) error { return setNumber(&t.Partitions, s, MaxPartitions) },
	},
	{
		"replicas", "auto", "copies of each partition; auto is one per node, up to 3",
		func(t *TopicSettings) string { return t.Replicas.String() },
		func(t *TopicSettings, s string) error {
			if s == "auto" {
				return nil
			}
			return setNumber((*int)(&t.Replicas), s, maxReplicas)
		},
	},
	{
		"confirm", string(Majority), "who must have synced a message before it is confirmed: majority or every-replica",
		func(t *TopicSettings) string { return string(t.Confirm) },
		func(t *TopicSettings, s string) error { return setChoice(&t.Confirm, s, Majority, EveryReplica) },
	},
	{
		"dedup-window", "5m", "how long a repeated message id gets the first copy's offset",
		func(t *TopicSettings) string { return t.DedupWindow.String() },
		func(t *TopicSettings, s string) error { return setDuration(&t.DedupWindow, s, 0, MaxDelay) },
	},
}

// GroupSchema lists a group's settings.
var GroupSchema = Schema[GroupSettings]{
	{
		"order", string(Unordered), "limit on which messages may be leased at once: none",
		func(g *GroupSettings) string { return string(g.Order) },
		func(g *GroupSettings, s string) error { return setChoice(&g.Order, s, Unordered) },
	},
	{
		"lease", "30s", "how long a consumer has to settle a message",
		func(g *GroupSettings) string { return g.Lease.String() },
		func(g *GroupSettings, s string) error { return setDuration(&g.Lease, s, time.Millisecond, MaxLease) },
	},
	{
		"backoff", "1s,5s,30s,5m,1h", "wait before each further attempt after a nack; the last value repeats",
		func(g *GroupSettings) string { return g.Backoff.String() },
		func(g *GroupSettings, s string) error { return g.Backoff.UnmarshalText([]byte(s)) },
	},
	{
		"start", string(Earliest), "where the group begins: earliest or latest",
		func(g *GroupSettings) string { return string(g.Start) },
		func(g *GroupSettings, s string) error { return setChoice(&g.Start, s, Earliest, Latest) },
	},
}

// Parse checks the given settings, and fills in the defaults of the rest.
func (schema Schema[T]) Parse(given Settings) (T, *Error) {
	var parsed T
	names := make([]string, len(schema))
	for i, s := range schema {
		names[i] = s.Name
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return parsed, BadRequest.Errorf("there is no setting %s; the settings are %s", Quote(name), strings.Join(names, ", "))
		}
	}
	for _, s := range schema {
		value, ok := given[s.Name]
		if !ok {
			value = SettingValue(s.Default)
		}
		if err := s.set(&parsed, string(value)); err != nil {
			return parsed, BadRequest.Errorf("setting %s: %v", s.Name, err)
		}
	}
	return parsed, nil
}

// Differences says how wanted differs from have, or returns "".
func (schema Schema[T]) Differences(have, wanted *T) string {
	var found []string
	for _, s := range schema {
		if a, b := s.Show(have), s.Show(wanted); a != b {
			found = append(found, fmt.Sprintf("%s is %s, not %s", s.Name, a, b))
		}
	}
	return strings.Join(found, "; ")
}

func setNumber(into *int, s string, most int) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 || n > most {
		return fmt.Errorf("%s is not allowed; give a whole number from 1 to %d", Quote(s), most)
	}
	*into = n
	return nil
}

func setChoice[T ~string](into *T, s string, choices ...T) error {
	if !slices.Contains(choices, T(s)) {
		return fmt.Errorf("%s is not allowed; give one of %q", Quote(s), choices)
	}
	*into = T(s)
	return nil
}

func setDuration(into *Duration, s string, least, most time.Duration) error {
	if err := into.Set(s); err != nil {
		return err
	}
	if d := time.Duration(*into); d < least || d > most {
		return fmt.Errorf("%s is out of range; give %s to %s", *into, Duration(least), Duration(most))
	}
	return nil
}
