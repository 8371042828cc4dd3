package core

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// The exact age of a group's oldest message takes a read of the disk. Past these bounds on such reads, ages are rougher.
const (
	maxAgeReadsPerReport = 64 // Started for one report.
	maxAgeReadsPerLeader = 16 // Under way at once.
)

// topicActivity counts what has happened in a topic's partitions while this node has led them.
// Every replica's queue counts the same events, so only the leader's count is kept, and the nodes' figures can be added up.
type topicActivity struct {
	published uint64
	groups    map[wire.GroupID]wire.Activity
}

// A stampedOffset is a message whose stamp has been read from the store.
type stampedOffset struct {
	offset wire.Offset
	stamp  wire.Stamp
}

// collectActivity moves what the queue has counted since the last call into the broker's totals.
func (p *partition) collectActivity() {
	b := p.broker
	total := b.activity[p.topic.ID]
	if total == nil {
		total = &topicActivity{groups: map[wire.GroupID]wire.Activity{}}
		b.activity[p.topic.ID] = total
	}
	published := p.queue.TakeActivity(func(group wire.GroupID, activity wire.Activity) {
		if p.topic.GroupByID(group) != nil {
			total.groups[group] = total.groups[group].Plus(activity)
		}
	})
	total.published += published
}

// pruneActivity forgets the counts of a topic's deleted groups.
func (b *Broker) pruneActivity(topic *catalog.Topic) {
	total := b.activity[topic.ID]
	if total == nil {
		return
	}
	kept := map[wire.GroupID]wire.Activity{}
	for _, group := range topic.Groups {
		kept[group.ID] = total.groups[group.ID]
	}
	total.groups = kept
}

// addTotals adds the partition's present figures to its topic's.
func (l *leader) addTotals(totals *wire.TopicTotals, topic *catalog.Topic) {
	now, _ := l.now()
	stats := l.queue.Stats(0, now)
	totals.Led++
	totals.Lag = max(totals.Lag, l.replica.Lag())
	totals.Messages += stats.Messages()
	totals.Bytes += stats.Bytes
	totals.Outbox += stats.Outbox
	if len(l.replica.InSync()) < len(l.replica.Voters()) {
		totals.UnderReplicated++
	}
	known := l.oldest
	l.oldest = map[wire.GroupID]stampedOffset{} // Made anew, which drops the groups that are deleted or drained.
	for i, group := range topic.Groups {
		l.refreshCensus(group.ID)
		depth := l.queue.Depth(group.ID, now)
		l.applyCensus(group.ID, &depth, now)
		counted := wire.GroupTotals{
			Ready:       depth.Ready,
			Leased:      depth.Leased,
			Waiting:     depth.Waiting,
			DeadPending: depth.DeadPending,
			OldestAge:   depth.OldestAge,
			Estimated:   depth.Estimated,
		}
		if l.queue.HasGroup(group.ID) && depth.Oldest < stats.Next {
			l.oldest[group.ID] = known[group.ID]
			storedAt := l.stampOf(group.ID, depth.Oldest)
			counted.OldestAge = max(counted.OldestAge, time.Duration(now-storedAt))
		}
		totals.Groups[i].Add(counted)
	}
}

// stampOf returns when a group's oldest message, at an offset, was stored. If that takes a read of the disk, it returns
// the closest earlier time that is known. The next call then has the result of the read.
func (l *leader) stampOf(group wire.GroupID, offset wire.Offset) wire.Stamp {
	b := l.broker
	mayRead := b.reports.ageReads < maxAgeReadsPerReport && l.ageReads < maxAgeReadsPerLeader
	if l.oldest[group].offset != offset && mayRead {
		before := l.ageReads
		l.ageReads++
		b.cfg.Store.Read(l.shard, store.Query{From: offset, Count: 1}, func(batches []wire.Batch, _ error) {
			l.ageReads--
			if len(batches) > 0 && !batches[0].IsGap() {
				l.oldest[group] = stampedOffset{batches[0].First, batches[0].Stamp}
			}
		})
		b.reports.ageReads += l.ageReads - before // A read from memory has finished already, and does not count.
	}
	stamp := l.queue.StampBefore(offset)
	if known := l.oldest[group]; known.offset <= offset {
		stamp = max(stamp, known.stamp)
	}
	return stamp
}

// stat answers a call that asks for the details of the partition, and of one group in it.
// It lists only as many blocked messages as it can read by some time, since its caller would otherwise get not even the counts.
func (l *leader) stat(c caller, op *wire.StatPartition, readUntil monotonic.Instant) {
	if op.Group != 0 && !l.queue.HasGroup(op.Group) {
		l.answerRead(c, &wire.Failed{Cause: wire.NoSuchGroup})
		return
	}
	now, _ := l.now()
	stats := l.queue.Stats(op.Group, now)
	l.applyCensus(op.Group, &stats.Group, now)
	stats.Group.Idle = l.idleFor(op.Group, &stats.Group, now)
	stats.Leader = l.broker.env.Self
	stats.InSync = l.replica.InSync()
	stats.Copies = l.replica.LearnerProgress()
	if damage, found := l.replica.Damage(); found && l.replica.Unrepairable() {
		stats.LostUntil = damage.Until
	}

	// Ages and keys are only in the messages themselves.
	var wanted []wire.Offset
	switch {
	case op.Group != 0 && stats.Group.Oldest < stats.Next:
		wanted = append(wanted, stats.Group.Oldest)
	case op.Group == 0 && stats.PinnedBy != 0 && stats.PinnedAt < stats.Next:
		wanted = append(wanted, stats.PinnedAt)
	}
	for _, blocked := range stats.Group.Blocked {
		wanted = append(wanted, blocked.Offset)
	}
	l.addDetails(stats, runsOf(wanted), now, readUntil, func() { l.answerRead(c, stats) })
}

// addDetails reads some messages, a reply at a time, and keeps only what stats needs of each.
// If a segment is damaged, it leaves out the rest: the caller still gets the counts.
func (l *leader) addDetails(stats *wire.PartitionStats, runs []wire.Run, now wire.Stamp, readUntil monotonic.Instant, done func()) {
	l.readBodies(runs, l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, _ error) {
		if len(messages) == 0 {
			done()
			return
		}
		for _, m := range messages {
			addMessageDetails(stats, m, time.Duration(now-m.Stamp))
		}
		next := messages[len(messages)-1].Offset + 1
		if l.broker.env.Now >= readUntil && next > stats.Group.Oldest {
			stats.Group.Blocked = slices.DeleteFunc(stats.Group.Blocked, func(b wire.Blocked) bool { return b.Offset >= next })
			done()
			return
		}
		rest := bodyRead{runs: runs}
		rest.skipTo(next)
		l.addDetails(stats, rest.runs, now, readUntil, done)
	})
}

// addMessageDetails fills in a message's age or its key, wherever stats refers to that message.
func addMessageDetails(stats *wire.PartitionStats, m wire.StoredRecord, age time.Duration) {
	if m.Offset == stats.PinnedAt {
		stats.PinnedAge = max(stats.PinnedAge, age)
	}
	if m.Offset == stats.Group.Oldest {
		stats.Group.OldestAge = max(stats.Group.OldestAge, age)
	}
	for i, blocked := range stats.Group.Blocked {
		if blocked.Offset == m.Offset {
			stats.Group.Blocked[i].Key = string(m.Record.Head().Key)
		}
	}
}

// Stats describes this node's replica of a partition, and a group in it, whether or not the replica
// leads. The figures may therefore be stale. It returns nil if the node has no replica of the partition.
func (b *Broker) Stats(shard wire.Shard, group wire.GroupID) *wire.PartitionStats {
	if p := b.partitions[shard]; p != nil {
		return p.queue.Stats(group, p.queue.Now())
	}
	return nil
}
