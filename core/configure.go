package core

import (
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

var queueOrders = map[api.Order]queue.Order{
	api.Unordered:   queue.Unordered,
	api.ByKey:       queue.ByKey,
	api.ByPartition: queue.ByPartition,
}

// Bounds on what a broker's leaders configure between two ticks, so that a change to a wide topic does not hold up other topics.
const (
	maxPartitionsInTick = 64
	maxGroupsInTick     = 65_536 // In all those partitions together.
)

// configuration is what a broker's leaders share when they follow their topics.
type configuration struct {
	topic   *catalog.Topic   // The topic that was last followed.
	command *queue.Configure // Its command, which must not be changed.
	inTick  configured
}

// configured counts what has been configured since the last tick.
type configured struct{ partitions, groups int }

// followTopic brings the topic's settings and groups from the catalog into the log, if they are newer than the queue's.
// The nodes' catalogs change at different moments, and only through the log do all replicas change at the same index.
// It reports whether it has put that off until the next tick.
func (l *leader) followTopic() (postponed bool) {
	applied := l.queue.TopicRevision()
	onItsWay := l.configuring && l.configuredFrom == applied
	if applied >= l.topic.Revision || onItsWay || l.closing() {
		return false
	}
	shared := &l.broker.configuration
	if shared.inTick.partitions >= maxPartitionsInTick || shared.inTick.groups >= maxGroupsInTick {
		return true
	}
	shared.inTick.partitions++
	shared.inTick.groups += len(l.topic.Groups)
	if shared.topic != l.topic {
		shared.topic = l.topic
		shared.command = configureCommand(l.topic)
	}
	l.configuring = true
	l.configuredFrom = applied
	cmd := new(*shared.command)
	if l.clusterVersion >= wire.Version2 && applied != 0 {
		cmd = l.queue.Difference(cmd)
	} else {
		cmd.Groups = slices.Clone(cmd.Groups)
	}
	l.configure(l.topic, cmd, 0)
	return false
}

// configureCommand returns the command for a topic's settings and groups. It does not yet say where new groups start.
func configureCommand(topic *catalog.Topic) *queue.Configure {
	settings := topic.Settings
	partitions := uint64(len(topic.Placement))
	cmd := &queue.Configure{TopicRevision: topic.Revision, Settings: queue.Settings{
		DedupWindow: time.Duration(settings.DedupWindow),
		Retain:      time.Duration(settings.Retain),
		TTL:         time.Duration(settings.TTL),
		MaxBytes:    (uint64(settings.MaxBytes) + partitions - 1) / partitions, // Rounded up, since zero means no limit.

		MaxMessages:     (uint64(settings.MaxMessages) + partitions - 1) / partitions,
		DropsOldest:     settings.OnFull == api.DropOldest,
		KeepsSettled:    settings.Retain == api.Forever,
		IgnoresPriority: ignoresPriority(topic),
		HasSiblings:     partitions > 1,
	}}
	if cmd.KeepsSettled {
		cmd.Retain = 0
	}
	for _, group := range topic.Groups {
		cmd.Groups = append(cmd.Groups, groupConfig(group))
	}
	return cmd
}

func ignoresPriority(topic *catalog.Topic) bool { return strings.HasSuffix(topic.Name, api.FIFOSuffix) }

func groupConfig(group catalog.Group) queue.GroupConfig {
	cfg := queue.GroupConfig{
		ID:          group.ID,
		Name:        group.Name,
		Order:       queueOrders[group.Settings.Order],
		AtMostOnce:  group.Settings.Delivery == api.AtMostOnce,
		Paused:      group.Paused,
		Passive:     group.Passive,
		Lease:       time.Duration(group.Settings.Lease),
		MaxAttempts: wire.Attempt(group.Settings.MaxAttempts),
		DLQ:         group.Settings.DLQ,

		Filter:        append(group.Settings.Filter.Patterns(), group.FilterTags.Patterns()...),
		FilterHasTags: group.FilterTags != "",
		GroupLimits: queue.GroupLimits{
			Interval:    group.Settings.Rate.Interval(),
			MaxLeased:   int(group.Settings.MaxLeased),
			MaxLease:    time.Duration(group.Settings.MaxLease),
			ExpireAfter: time.Duration(group.Settings.ExpireAfter),
		},
	}
	for _, step := range group.Settings.Backoff {
		cfg.Backoff = append(cfg.Backoff, time.Duration(step))
	}
	return cfg
}

// configure fills in where each new group starts, from the ith group on, and then adds the
// command to the batch. A group that starts at a time needs a read of the store.
func (l *leader) configure(topic *catalog.Topic, cmd *queue.Configure, i int) {
	for i < len(cmd.Groups) && l.queue.HasGroup(cmd.Groups[i].ID) {
		i++
	}
	if i == len(cmd.Groups) {
		l.commands = append(l.commands, cmd)
		l.broker.busy.Add(l)
		return
	}
	start, _ := api.ParsePosition(string(topic.GroupByID(cmd.Groups[i].ID).Settings.Start)) // It was checked when the group was created.
	l.locate(start.Offset, start.Since, func(offset wire.Offset, err error) {
		if err == nil { // Otherwise the group starts at the earliest message, and so misses none.
			cmd.Groups[i].Start = offset
		}
		l.configure(topic, cmd, i+1)
	})
}
