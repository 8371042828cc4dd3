package router

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// This file puts timeouts and the refusals of leaders into words for clients.

const retryAdvice = "it may or may not have taken effect, and is safe to send again under the same id"

// NameOf names a topic in an error, or a group of it unless that is "".
func NameOf(topic, group string) string {
	if group == "" {
		return "topic " + api.Quote(topic)
	}
	return "group " + api.Quote(group) + " of topic " + api.Quote(topic)
}

// shardName names a partition in an error, or the node manager if topic is nil.
func shardName(topic *catalog.Topic, p wire.Partition) string {
	if topic == nil {
		return "the node manager"
	}
	return api.ShardName{Topic: topic.Name, Partition: p, Deleted: topic.Deleted}.String()
}

// timeoutError is a refusal only if the call cannot have changed anything.
func (rt *Router) timeoutError(c *Call) *api.Error {
	if c.Changes && c.Sent() {
		return api.OutcomeUnknown.Errorf("%s did not confirm the request within %s (%s); %s",
			shardName(c.Topic, c.Partition), rt.Timeout(), rt.Health(c.Topic, c.Partition), retryAdvice)
	}
	return rt.Unavailable(c.Topic, c.Partition)
}

// Unavailable returns the refusal of a request that has changed nothing, because a partition has no leader that answers.
func (rt *Router) Unavailable(topic *catalog.Topic, p wire.Partition) *api.Error {
	return api.Unavailable.Errorf("%s has no leader that answers (%s); nothing was changed. Try again, and start any node that is down",
		shardName(topic, p), rt.Health(topic, p))
}

// ManagerUnavailable is [Router.Unavailable] for the node manager.
func (rt *Router) ManagerUnavailable() *api.Error { return rt.Unavailable(nil, 0) }

// Health says which nodes a partition needs, which of them are down, and what an operator can do.
func (rt *Router) Health(topic *catalog.Topic, p wire.Partition) string {
	cat := rt.Catalog()
	assignment := cat.Managers
	if topic != nil {
		latest := cmp.Or(cat.TopicByID(topic.ID), topic)
		assignment = latest.Placement[p]
	}
	replicas := assignment.All()
	nodes := strings.Join(cat.Hosts(replicas), ", ")
	text := fmt.Sprintf("it needs %d of the nodes %s", catalog.Majority(len(replicas)), nodes)
	if assignment.Move != nil {
		text = "it is moving, and may need any of the nodes " + nodes
	}
	if down := rt.NodesDown(replicas); len(down) > 0 {
		text += "; down: " + strings.Join(down, ", ")
	}
	if !rt.heartbeats.MajorityAlive(replicas) {
		text += "; if they are lost for good, see: detq cluster recover --help"
	}
	if topic != nil && topic.Closing {
		text += "; to give up what it has yet to deliver, run: detq topic abandon " + topic.Name
	}
	return text
}

// ManagerHealth is [Router.Health] for the node manager.
func (rt *Router) ManagerHealth() string { return rt.Health(nil, 0) }

// NodesDown returns the names of the nodes that have one of the replicas and are down.
func (rt *Router) NodesDown(replicas []wire.ReplicaID) (names []string) {
	for _, replica := range replicas {
		if !rt.heartbeats.Alive(replica.Node()) {
			names = append(names, rt.Catalog().Hosts([]wire.ReplicaID{replica})...)
		}
	}
	return names
}

// Refusal returns the error for a cause that a partition has given within a result, such as for one message of a batch.
func (rt *Router) Refusal(topic *catalog.Topic, p wire.Partition, group string, cause wire.Cause) *api.Error {
	return rt.explainFailure(&Call{Topic: topic, Partition: p, Group: group}, &wire.Failed{Cause: cause})
}

// explainFailure returns the error for a call that a partition has refused.
func (rt *Router) explainFailure(c *Call, failed *wire.Failed) *api.Error {
	limits := &rt.limits
	where := shardName(c.Topic, c.Partition)
	topic := c.Topic.Name
	switch failed.Cause {
	case wire.DedupFull:
		return api.TooManyRequests.Errorf("%s already remembers %d ids; send again as they expire, or use a topic with "+
			"a shorter dedup-window or more partitions", where, limits.DedupIDs)
	case wire.DecisionsFull:
		return api.TooManyRequests.Errorf("%s already remembers %d forwards, seeks and purges; send again as they expire, "+
			"or use a topic with a shorter dedup-window or more partitions", where, limits.Decisions)
	case wire.ProducersFull: // The partition does not remember this refusal, so another copy of the batch may yet be stored.
		return api.OutcomeUnknown.Errorf("%s already remembers %d producers, which is the limit, or is short of memory. "+
			"It takes a new one only when another has closed or been silent for an hour; "+
			"reuse clients, and close them when they are done. As for the request, %s",
			where, limits.Producers, retryAdvice)
	case wire.NoCoordinator:
		return api.Unavailable.Errorf("group %q has a rate or max-leased, which partition 0 shares out, and that has no leader that answers (%s); "+
			"nothing was leased. Fetch again, and start any node that is down", c.Group, rt.Health(c.Topic, 0))
	case wire.TopicFull:
		if settings := c.Topic.Settings; settings.MaxMessages > 0 || settings.Retain == api.Forever {
			return api.TopicFull.Errorf("%s has filled its share of max-bytes (%s) or of max-messages (%s) with messages that are unsettled, "+
				"or that it retains forever; send again when its groups have caught up, or change a limit or on-full with: detq topic update %s",
				where, settings.MaxBytes, settings.MaxMessages, topic)
		}
		return api.TopicFull.Errorf("%s has filled its share of max-bytes, %s, with unsettled messages; send again when its groups "+
			"have caught up, or raise the limit with: detq topic update %s --max-bytes SIZE", where, c.Topic.Settings.MaxBytes, topic)
	case wire.DiskFull:
		return api.DiskFull.Errorf("a replica of %s is on a full disk (see: detq cluster status); nothing was stored. "+
			"Send again when consumers have drained it, or free space on that node", where)
	case wire.MemoryFull:
		return api.TooManyRequests.Errorf("a replica of %s is on a node that is short of memory; nothing was changed. Send again as "+
			"consumers catch up and ids and delays run out, or raise --memory on the node that logs memory_full", where)
	case wire.DelaysFull:
		return api.TooManyRequests.Errorf("%s already holds %d delayed messages, which is the limit; send again as they come due, "+
			"or use a topic with more partitions", where, limits.Delayed)
	case wire.DelayPastTTL:
		return api.BadRequest.Errorf("the message's delay would not end before the ttl of topic %q, %s, drops it; "+
			"shorten the delay, or raise the ttl", topic, c.Topic.Settings.TTL)
	case wire.TooFarAhead:
		return api.BadRequest.Errorf("the message would be delivered more than %s from now, or only after its own TTL has dropped it; "+
			"give an earlier time, or a longer TTL", api.Duration(api.MaxDelay))
	case wire.OutboxFull:
		return api.TooManyRequests.Errorf("%s already holds %s that other topics have yet to take; nothing was changed. "+
			"Send again, and see whether one of those is full or down", where, api.Size(limits.OutboxBytes))
	case wire.LeasesFull:
		return api.TooManyRequests.Errorf("group %q already has %d messages of %s leased, which is the limit; "+
			"settle some, then fetch again", c.Group, limits.Leased, where)
	case wire.UnsettledFull:
		return api.TooManyRequests.Errorf("group %q has %d messages of %s leased, waiting or queued behind their keys, "+
			"which is the limit, and gets no newer ones until some are settled; see what holds them with: detq group show %s %s",
			c.Group, limits.Unsettled, where, topic, c.Group)
	case wire.DeadLettersFull:
		return api.TooManyRequests.Errorf("group %q has %d dead letters in %s that its dead-letter topic has yet to take, "+
			"which is the limit; see whether that topic is full or down, then fetch again", c.Group, limits.Leased, where)
	case wire.BackupsFull:
		return api.TooManyRequests.Errorf("too many backups hold %s; wait for them, or for %s after one was killed", where, wire.BackupLease)
	case wire.StillLooking:
		return api.Unavailable.Errorf("group %q is still reading past blocked, delayed or expired messages in %s; nothing was leased. "+
			"Fetch again, or with a longer wait", c.Group, where)
	default:
		return api.Unreadable.Errorf("node %s cannot read %s, and no other replica can: %s. Put the file back from a copy, "+
			"or give its messages up with: detq group seek %s GROUP --partition %d --to OFFSET",
			rt.Catalog().Member(c.sentTo).Name, where, failed.Detail, topic, c.Partition)
	}
}
