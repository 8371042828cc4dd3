package api

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Setting describes one field of T, for parsing, printing and help.
type Setting[T any] struct {
	Name, Default, Help string
	Fixed               bool // It cannot be updated.
	Show                func(*T) string
	set                 func(*T, string) error
}

// A Schema lists the settings of T.
type Schema[T any] []Setting[T]

// The values of [Setting.Fixed], for the tables below.
const (
	fixed     = true
	updatable = false
)

// TopicSchema lists a topic's settings.
var TopicSchema = Schema[TopicSettings]{
	{
		"partitions", "1", "number of partitions", fixed,
		func(t *TopicSettings) string { return strconv.Itoa(t.Partitions) },
		func(t *TopicSettings, s string) error { return setNumber(&t.Partitions, s, 1, MaxPartitions) },
	},
	{
		"replicas", "auto", "copies of each partition; auto is one per broker, up to 3", updatable,
		func(t *TopicSettings) string { return t.Replicas.String() },
		func(t *TopicSettings, s string) error {
			t.Replicas = 0
			if strings.EqualFold(s, "auto") {
				return nil
			}
			return setNumber((*int)(&t.Replicas), s, 1, maxReplicas)
		},
	},
	{
		"confirm", string(Majority), "who must have synced a message before it is confirmed: majority or every-replica", updatable,
		func(t *TopicSettings) string { return string(t.Confirm) },
		func(t *TopicSettings, s string) error { return setChoice(&t.Confirm, s, Majority, EveryReplica) },
	},
	{
		"dedup-window", "5m", "how long a repeated message id gets the first copy's offset", updatable,
		func(t *TopicSettings) string { return t.DedupWindow.String() },
		func(t *TopicSettings, s string) error { return setDuration(&t.DedupWindow, s, 0, MaxDelay) },
	},
	{
		"retain", "24h", "how long messages that every group has settled stay for replay, or forever", updatable,
		func(t *TopicSettings) string { return t.Retain.String() },
		func(t *TopicSettings, s string) error { return setRetain(&t.Retain, s) },
	},
	{
		"ttl", none, "age at which unsettled messages are dropped and counted", updatable,
		func(t *TopicSettings) string { return t.TTL.String() },
		func(t *TopicSettings, s string) error { return t.TTL.UnmarshalText([]byte(s)) },
	},
	{
		"max-bytes", none, "size at which the topic is full, such as 10GB; partitions get equal shares", updatable,
		func(t *TopicSettings) string { return t.MaxBytes.String() },
		func(t *TopicSettings, s string) error { return t.MaxBytes.UnmarshalText([]byte(s)) },
	},
	{
		"max-messages", none, "number of messages at which the topic is full; partitions get equal shares", updatable,
		func(t *TopicSettings) string { return t.MaxMessages.String() },
		func(t *TopicSettings, s string) error { return setLimit(&t.MaxMessages, s) },
	},
	{
		"on-full", string(Refuse), "what a full topic does: refuse publishes, or drop-oldest messages, settled or not", updatable,
		func(t *TopicSettings) string { return t.OnFull.String() },
		func(t *TopicSettings, s string) error { return setOnFull(&t.OnFull, s) },
	},
	{
		"subjects", none, "NATS subjects whose messages the topic stores, with wildcards and commas between", updatable,
		func(t *TopicSettings) string { return t.Subjects.String() },
		func(t *TopicSettings, s string) error { return setSubjects(&t.Subjects, s) },
	},
}

// GroupSchema lists a group's settings.
var GroupSchema = Schema[GroupSettings]{
	{
		"order", string(ByKey), "what only one consumer at a time may hold: key, partition or none", fixed,
		func(g *GroupSettings) string { return string(g.Order) },
		func(g *GroupSettings, s string) error { return setChoice(&g.Order, s, ByKey, ByPartition, Unordered) },
	},
	{
		"delivery", string(AtLeastOnce), "at-least-once, or at-most-once to settle a message as it is fetched", updatable,
		func(g *GroupSettings) string { return string(g.Delivery) },
		func(g *GroupSettings, s string) error { return setChoice(&g.Delivery, s, AtLeastOnce, AtMostOnce) },
	},
	{
		"lease", "30s", "how long a consumer has to settle a message", updatable,
		func(g *GroupSettings) string { return g.Lease.String() },
		func(g *GroupSettings, s string) error { return setDuration(&g.Lease, s, time.Millisecond, MaxLease) },
	},
	{
		"backoff", "1s,5s,30s,5m,1h", "wait before each further attempt after a nack; the last value repeats", updatable,
		func(g *GroupSettings) string { return g.Backoff.String() },
		func(g *GroupSettings, s string) error { return g.Backoff.UnmarshalText([]byte(s)) },
	},
	{
		"max-attempts", "10", "deliveries before a message becomes a dead letter; 0 is unlimited", updatable,
		func(g *GroupSettings) string { return strconv.Itoa(g.MaxAttempts) },
		func(g *GroupSettings, s string) error { return setNumber(&g.MaxAttempts, s, 0, maxAttempts) },
	},
	{
		"dlq", "", "topic for dead letters, created when first needed; by default dlq.GROUP.TOPIC", updatable,
		func(g *GroupSettings) string { return g.DLQ },
		func(g *GroupSettings, s string) error {
			g.DLQ = s
			if s != "" && CheckTopicName(s) != nil {
				return CheckTopicName(s)
			}
			return nil
		},
	},
	{
		"start", string(Earliest), "where the group begins: earliest, latest, or a time", fixed,
		func(g *GroupSettings) string { return string(g.Start) },
		func(g *GroupSettings, s string) error { return setStart(&g.Start, s) },
	},
	{
		"filter", none, "subjects of the messages that the group gets, with wildcards and commas between", updatable,
		func(g *GroupSettings) string { return g.Filter.String() },
		func(g *GroupSettings, s string) error { return setSubjects(&g.Filter, s) },
	},
	{
		"rate", none, "most deliveries over all consumers and partitions, such as 50/s or 100/m", updatable,
		func(g *GroupSettings) string { return g.Rate.String() },
		func(g *GroupSettings, s string) error { return g.Rate.UnmarshalText([]byte(s)) },
	},
	{
		"max-leased", none, "most messages that are with consumers at once, over all partitions", updatable,
		func(g *GroupSettings) string { return g.MaxLeased.String() },
		func(g *GroupSettings, s string) error { return setLimit(&g.MaxLeased, s) },
	},
	{
		"max-lease", none, "longest that one delivery can be extended; then its attempt has failed", updatable,
		func(g *GroupSettings) string { return g.MaxLease.String() },
		func(g *GroupSettings, s string) error { return setTimeLimit(&g.MaxLease, s, time.Millisecond) },
	},
	{
		"expire-after", none, "the group is deleted when nobody has fetched for so long", updatable,
		func(g *GroupSettings) string { return g.ExpireAfter.String() },
		func(g *GroupSettings, s string) error { return setTimeLimit(&g.ExpireAfter, s, minExpireAfter) },
	},
}

// Parse checks the given settings, and fills in the defaults of the rest.
func (schema Schema[T]) Parse(given Settings) (T, *Error) {
	var defaults T
	for _, s := range schema {
		err := s.set(&defaults, s.Default)
		if err != nil {
			panic(fmt.Sprintf("api: the default of %s: %v", s.Name, err))
		}
	}
	return schema.overlay(defaults, given)
}

// Canonical checks the given settings, and returns them as they are shown. Settings in a log are
// parsed by each replica, and one of an earlier release must not be left to refuse a form such as 10G.
func (schema Schema[T]) Canonical(given Settings) (Settings, *Error) {
	parsed, err := schema.Parse(given)
	if err != nil {
		return nil, err
	}
	canonical := maps.Clone(given)
	for _, s := range schema {
		if _, named := given[s.Name]; named {
			canonical[s.Name] = SettingValue(s.Show(&parsed))
		}
	}
	return canonical, nil
}

// Update returns settings with the given ones changed.
func (schema Schema[T]) Update(have T, given Settings) (T, *Error) {
	updated, err := schema.overlay(have, given)
	if err != nil {
		return updated, err
	}
	return updated, schema.CheckChange(&have, &updated)
}

func (schema Schema[T]) overlay(settings T, given Settings) (T, *Error) {
	names := make([]string, len(schema))
	for i, s := range schema {
		names[i] = s.Name
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		i := slices.Index(names, name)
		if i < 0 {
			return settings, BadRequest.Errorf("there is no setting %s; the settings are %s", Quote(name), strings.Join(names, ", "))
		}
		err := schema[i].set(&settings, string(given[name]))
		if err != nil {
			return settings, BadRequest.Errorf("setting %s: %v", name, err)
		}
	}
	return settings, nil
}

// Differences says how wanted differs from have, or returns "".
func (schema Schema[T]) Differences(have, wanted *T) string {
	var found []string
	for _, s := range schema {
		has := s.Show(have)
		wants := s.Show(wanted)
		if has != wants {
			found = append(found, fmt.Sprintf("%s is %s, not %s", s.Name, has, wants))
		}
	}
	return strings.Join(found, "; ")
}
