package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

// Stats describes the partition at a time, and one of its groups if that exists. It leaves out what
// only the store knows: the ages of the messages at PinnedAt and Oldest, and the text of keys.
func (q *Queue) Stats(id wire.GroupID, now wire.Stamp) *wire.PartitionStats {
	stats := &wire.PartitionStats{
		First: q.first, Next: q.next, Missing: q.missing(), Bytes: q.timeline.bytes,
		Outbox: uint64(q.outbox.count), Abandoned: q.outbox.abandoned,
	}
	if _, slowest := q.floor(); slowest != noGroup {
		stats.PinnedBy = slowest
		stats.PinnedAt, stats.PinnedAge = q.group(slowest).oldest(now)
	}
	if g := q.group(id); g != nil {
		stats.Group = g.stats(now)
		g.listHoldersAndBlocked(&stats.Group, now)
	}
	return stats
}

// Depth returns a group's part of [Queue.Stats] without the lists of holders and blocked messages, which cost far more.
func (q *Queue) Depth(id wire.GroupID, now wire.Stamp) (s wire.GroupStats) {
	if g := q.group(id); g != nil {
		s = g.stats(now)
	}
	return s
}

// TakeActivity calls take with what has happened to each group since the last call, and returns
// how many messages were appended in that time. It resets those counts.
func (q *Queue) TakeActivity(take func(wire.GroupID, wire.Activity)) (published uint64) {
	for _, g := range q.groups {
		take(g.config.ID, g.activity)
		g.activity = wire.Activity{}
	}
	published = q.published
	q.published = 0
	return published
}

func (g *group) noteExpired(n uint64) {
	g.expired += n
	g.activity.Expired += n
}

// stats returns a group's counts. Those of a group with a filter have all of its backlog: see [Census].
func (g *group) stats(now wire.Stamp) wire.GroupStats {
	stats := wire.GroupStats{
		DeadLettered: g.deadLettered,
		Expired:      g.expired,
		DeadPending:  uint64(g.queue.outbox.deadLetters(g.config.ID)),
	}
	stats.Oldest, stats.OldestAge = g.oldest(now)
	for _, l := range g.lanes {
		waiting := l.countWaiting(now)
		stats.Leased += uint64(l.leased)
		stats.Waiting += waiting
		stats.Ready += l.backlog() + uint64(l.passedCount()-l.leased) - waiting
	}
	return stats
}

// oldest is [lane.oldest] over all lanes.
func (g *group) oldest(now wire.Stamp) (undelayed wire.Offset, age time.Duration) {
	undelayed = g.queue.next
	for _, l := range g.lanes {
		own, ownAge := l.oldest(now)
		undelayed = min(undelayed, own)
		age = max(age, ownAge)
	}
	return undelayed, age
}

// countWaiting counts the messages that wait for a time, and those whose key's first message does.
func (l *lane) countWaiting(now wire.Stamp) uint64 {
	waiting := uint64(l.waiting + l.blockedCount + l.parkedDelays(now))
	if l.wholePartitionWaits() {
		return waiting + l.backlog()
	}
	return waiting + uint64(l.untrackedDelays(now))
}

// wholePartitionWaits reports whether the group is ordered by partition, and its first message waits for a time.
func (l *lane) wholePartitionWaits() bool {
	kq, found := l.keyQueues.Get(wholePartition)
	return found && l.config.Order == ByPartition && len(kq.tracked) > 0 && l.isWaiting(kq.tracked[0])
}

// maxSampled bounds how many messages the stats look at one by one for their lists. Looking at millions would stall the node.
const maxSampled = 20_000

// listHoldersAndBlocked adds two lists to the stats, each of the lowest offsets: the leases, and the
// waiting messages that have been nacked or that keep others of their key waiting.
func (g *group) listHoldersAndBlocked(stats *wire.GroupStats, now wire.Stamp) {
	for _, l := range g.lanes {
		own := l.holdersAndBlocked(now)
		stats.Holders = append(stats.Holders, own.Holders...)
		stats.Blocked = append(stats.Blocked, own.Blocked...)
	}
	slices.SortFunc(stats.Holders, func(a, b wire.LeaseHolder) int { return cmp.Compare(a.Offset, b.Offset) })
	slices.SortFunc(stats.Blocked, func(a, b wire.Blocked) int { return cmp.Compare(a.Offset, b.Offset) })
	stats.Holders = stats.Holders[:min(len(stats.Holders), wire.MaxListed)]
	stats.Blocked = stats.Blocked[:min(len(stats.Blocked), wire.MaxListed)]
}

func (l *lane) holdersAndBlocked(now wire.Stamp) (stats wire.GroupStats) {
	listed := map[wire.LeaseID]bool{}
	samples := 0
	l.tracked.Scan(func(offset wire.Offset, msg trackedMessage) bool {
		delivery := wire.Delivery{Offset: offset, Attempt: msg.attempt}
		left := time.Duration(max(msg.due-now, 0))
		nacked := msg.isInBackoff()
		switch {
		case msg.state == stateLeased && len(stats.Holders) < wire.MaxListed && !listed[msg.lease]:
			holder := l.holder(msg.lease)
			listed[msg.lease] = true
			stats.Holders = append(stats.Holders, wire.LeaseHolder{Delivery: delivery, Consumer: holder.consumer, Count: holder.count, Left: left})
		case msg.state == stateWaiting && len(stats.Blocked) < wire.MaxListed:
			behind := l.countBehind(offset, msg.key)
			if nacked || behind > 0 {
				reason, _ := l.nackReasons.Get(offset)
				stats.Blocked = append(stats.Blocked, wire.Blocked{Delivery: delivery, Behind: behind, Left: left, Reason: reason})
			}
		}
		samples++
		return samples < maxSampled
	})
	stats.Blocked = append(stats.Blocked, l.listHolds(now)...)
	return stats
}

// countBehind counts the messages that are known to wait for a message, if that is the first of its key.
func (l *lane) countBehind(offset wire.Offset, key KeyHash) uint64 {
	kq, found := l.keyQueues.Get(key)
	if !found || kq.tracked[0] != offset {
		return 0
	}
	behind := uint64(len(kq.tracked) - 1 - kq.leased + kq.parked.count)
	if l.config.Order == ByPartition {
		behind += l.backlog()
	}
	return behind
}
