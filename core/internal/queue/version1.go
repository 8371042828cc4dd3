package queue

import "github.com/detq/detq/internal/wire"

// This file and version1_assign.go have the rules by which a queue of version 1 differs from a later one. Such a
// queue may have replicas that run release 95f6df8, and they must reach the same state from the same entries.
// So these rules are frozen, defects included.

func (q *Queue) atVersion1() bool { return q.clusterVersion == wire.Version1 }

// keepsAllWithoutGroups reports whether the topic's TTL drops nothing because the topic has no group.
func (q *Queue) keepsAllWithoutGroups() bool { return q.atVersion1() && len(q.groups) == 0 }

// purgeKeepsIDs reports whether the ids of purged messages stay in the dedup window.
func (q *Queue) purgeKeepsIDs() bool { return q.atVersion1() }

// evictsProducers reports whether a full table forgets a producer to make room for a new one,
// although the forgotten one may still retry. Closing a producer then does nothing.
func (q *Queue) evictsProducers() bool { return q.atVersion1() }

// evictProducer forgets the producer that has been silent for longest, if there is no room for another.
func (q *Queue) evictProducer() {
	const maxProducers = 4096
	if q.producers.count() == maxProducers {
		_, longestSilent, _ := q.producers.byRank.Min()
		q.producers.remove(longestSilent.ID)
	}
}

// These report whether a table takes no more. Version 1 limits each by itself. From
// version 2 on the node's memory does, long before a table has more than its positions can tell apart.

func (q *Queue) hasAllIDs() bool {
	return q.atVersion1() && q.messageIDs.count >= q.limits.DedupIDs || q.messageIDs.isFull()
}

func (q *Queue) hasAllDecisions() bool {
	return q.atVersion1() && q.decisions.count >= q.limits.Decisions || q.decisions.isFull()
}

func (q *Queue) hasAllDelays() bool {
	return q.atVersion1() && q.version1Delays.count >= q.limits.Delayed || q.delays.isFull()
}

// leaveVersion1 migrates the state of a queue whose version has just been raised from 1.
func (q *Queue) leaveVersion1() {
	// Version 1 guaranteed to keep the messages of a topic without groups. The upgrade
	// itself must drop none of them, so their TTL counts from now.
	if len(q.groups) == 0 {
		q.ttlFrom = q.now
	}
	for _, g := range q.groups {
		q.touch(g)
		g.base().relistReturned()
	}
	q.migrateDelays()
	for _, table := range q.dedupTables() {
		table.repartition()
	}
}
