package queue

import (
	"fmt"
	"math"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// Never is the deadline of a queue that waits for nothing.
const Never = wire.Stamp(math.MaxInt64)

// An Effect is what applying an entry asks of the caller: [Appended], [Answered], [Assigned], [Allotted], [Sifted] or [Trimmed].
//
//sumtype:decl
type Effect interface{ effect() }

// Appended is the effect of messages that have been given offsets. The caller must add them to the store.
type Appended struct{ wire.Batch }

// Answered is the effect that carries the result of a request, for the leader to send back.
type Answered struct {
	Request wire.RequestID
	Result  wire.Result
}

// Trimmed is the effect that lets the store delete messages: none before First will be read again.
type Trimmed struct{ First wire.Offset }

func (Appended) effect() {}
func (Answered) effect() {}
func (Assigned) effect() {}
func (Allotted) effect() {}
func (Sifted) effect()   {}
func (Trimmed) effect()  {}

// A Queue is the replicated state of one partition.
//
// These invariants hold after every entry. [Queue.checkCounts] asserts those that are cheap to check.
//
//   - kept <= first <= each group's cursor <= next.
//   - kept, first, next, now and lastLease never decrease.
//   - No unsettled message and no dead letter's body is before kept. Between kept and first
//     are only bodies that a lease, a dead letter or a backup still needs, and those after them until they are sifted.
//   - The groups are sorted by id.
//   - Every field but Marks and published is in the snapshot, or follows from fields that are.
//     The exception is limits at version 1, which each replica takes from its own build.
type Queue struct {
	// Marks is told of the rare paths that the queue takes.
	Marks mark.Watcher

	clusterVersion wire.ClusterVersion // The version by whose rules the queue decides. An [Upgrade] raises it.
	limits         Limits
	revision       wire.Revision // The topic's revision in the catalog, from the last [Configure].
	settings       Settings
	closed         bool // A [Close] has been applied.
	shortage       Shortage

	now       wire.Stamp   // The latest stamp of any applied entry.
	kept      wire.Offset  // The store must keep the messages from here on.
	first     wire.Offset  // Clients may read the messages from here on.
	next      wire.Offset  // The offset that the next message gets.
	lastLease wire.LeaseID // The newest lease of any group.
	// lastSpecialEnd is the offset after the last message that a group might not deliver as soon
	// as it gets there: one with a TTL of its own, for one group only, or with a delay that the delay table lacks.
	lastSpecialEnd wire.Offset

	// These recognize retries and duplicates.
	messageIDs      dedupTable // From the hash of a message's id to its offset.
	answers         dedupTable // From a request's id to its result.
	decisions       dedupTable // From an idempotency key to its result, for what must never be done twice.
	producers       producers
	closedProducers dedupTable // The ids of producers that have closed.
	inbox           inbox

	groups         []*group
	index          groupIndex
	outbox         outbox
	delays         delayTable
	priorities     priorityTable
	version1Delays version1Delays

	// These decide when messages are dropped.
	timeline    timeline
	gaps        gapSet
	lateSettles lateSettles
	ttlFrom     wire.Stamp // The topic's TTL counts from no earlier than this. See [Queue.leaveVersion1].
	downtime    downtime
	backupPins  backupPins

	published uint64 // Counts the messages since the last [Queue.TakeActivity].
}

// New returns an empty queue of version 1. It uses the node's limits until an [Upgrade] brings logged ones.
func New(limits machine.Limits) *Queue {
	q := &Queue{clusterVersion: wire.Version1, limits: Version1LimitsOf(limits), kept: 1, first: 1, next: 1}
	q.indexGroups()
	return q
}

// Step applies one committed entry, and appends the effects that it causes to out.
func (q *Queue) Step(entry *Entry, out []Effect) []Effect { return q.StepWatched(entry, out, nil) }

// StepWatched is [Queue.Step], and tells a watcher of each stage. The watcher may be nil.
func (q *Queue) StepWatched(entry *Entry, out []Effect, w Watcher) []Effect {
	q.resume(entry)
	q.now = max(q.now, entry.Stamp) // A new leader's clock may trail the old one's.
	// What is due ends before the commands run, so that their outcome does not depend
	// on whether the leader's timer had proposed an entry for it first.
	q.expire()
	if w != nil {
		w.Advanced(q, entry.Stamp)
	}
	for _, cmd := range entry.Commands {
		before := len(out)
		out = q.apply(cmd, out)
		if w != nil {
			w.Applied(q, cmd, out[before:])
		}
	}
	q.dropOverflow()
	q.applyRetention()
	q.tidyPriorities()
	q.tidyDelays(len(entry.Commands) > 0 || len(q.index.touched) > 0)
	before := len(out)
	out = q.trim(out)
	q.finishTouched()
	assertValid(q.checkOwnCounts())
	if w != nil {
		w.Finished(q, out[before:])
	}
	return out
}

func (q *Queue) apply(cmd Command, out []Effect) []Effect {
	if q.closed && !appliesAfterClose(cmd) {
		return out
	}
	switch cmd := cmd.(type) {
	case *Close:
		q.close()
		return out
	case *Configure:
		q.configure(cmd)
		return out
	case *Upgrade:
		q.upgrade(cmd)
		return out
	case *wire.Publish:
		return q.publish(cmd, out)
	case *RefuseBatch:
		return q.publish(&wire.Publish{Producer: cmd.Producer, Sequence: cmd.Sequence, Floor: cmd.Floor, Count: cmd.Count}, out)
	case *wire.CloseProducer:
		return append(out, q.closeProducer(cmd))
	case *SetShortage:
		q.setShortage(cmd)
		return out
	case *Evict:
		q.evict()
		return out
	case *Sift:
		return append(out, q.sift(cmd))
	case *LeaseAssignment:
		return append(out, q.assignLeases(cmd))
	case *wire.Settle:
		return append(out, Answered{cmd.Request, q.settle(cmd)})
	case *wire.Forward:
		return append(out, Answered{cmd.Request, q.forward(cmd)})
	case *wire.Ship:
		return q.receiveShipment(cmd, out)
	case *ClearOutbox:
		q.clearOutbox(cmd)
		return out
	case *wire.Seek:
		return append(out, Answered{cmd.TryID(), q.seek(cmd)})
	case *wire.Purge:
		return append(out, Answered{cmd.TryID(), q.purge(cmd)})
	case *EndGathering:
		return append(out, Answered{cmd.Request, q.endGathering(cmd)})
	case *Allot:
		return append(out, q.allot(cmd))
	case *Credit:
		q.takeCredit(cmd)
		return out
	case *NoteUse:
		q.noteUse(cmd)
		return out
	case *wire.Unblock:
		return append(out, Answered{cmd.TryID(), q.unblock(cmd)})
	case *wire.BackupOp:
		return append(out, Answered{cmd.Request, q.stepBackup(cmd)})
	case *Requeue:
		return append(out, Answered{cmd.TryID(), q.requeue(cmd)})
	default:
		panic(fmt.Sprintf("queue: the decoder let through command %T", cmd))
	}
}

// expire ends all that is due at the queue's time: remembered ids and results, delays, backup pins, leases and retention.
func (q *Queue) expire() {
	q.messageIDs.expire(q.now.Add(-q.settings.DedupWindow))
	q.answers.expire(q.now.Add(-q.resultLifetime()))
	q.decisions.expire(q.now.Add(-q.resultLifetime()))
	q.expireProducers()
	q.version1Delays.expire(q.now)
	q.backupPins.expire(q.now)
	touchUpTo(q, q.index.deadlines, q.now, (*group).expire)
	q.applyRetention()
}

func compareGroupID(g *group, id wire.GroupID) int { return int(int64(g.config.ID) - int64(id)) }

// group returns the group with an id, or nil if there is none.
func (q *Queue) group(id wire.GroupID) *group {
	if i, found := slices.BinarySearchFunc(q.groups, id, compareGroupID); found {
		return q.groups[i]
	}
	return nil
}

// seek makes a group start again at an offset. Its earlier receipts no longer count.
func (q *Queue) seek(cmd *wire.Seek) wire.Result {
	return q.decideOnceInGroup(cmd.TryID(), cmd.Request, cmd.Group, func(g *group) wire.Result {
		q.timeline.unpassFrom(min(g.floor(), cmd.To))
		g.reset(cmd.To)
		return &wire.RedriveProgress{Next: g.base().start}
	})
}

// purge drops every message, and moves every group to the end of the partition. The outbox keeps what it has.
func (q *Queue) purge(cmd *wire.Purge) wire.Result {
	return q.decideOnce(cmd.TryID(), cmd.Request, noGroup, func(*group) wire.Result {
		purged := &wire.RedriveProgress{Count: q.messageCount(), Next: q.next}
		q.first = q.next
		q.timeline = timeline{}
		q.dropAllDelays()
		q.priorities = priorityTable{}
		for _, g := range q.groups {
			q.touch(g)
			g.reset(q.next)
		}
		if !q.purgeKeepsIDs() {
			// A message that is published again would otherwise count as a duplicate of one that is gone.
			q.messageIDs = dedupTable{}
		}
		return purged
	})
}

func (q *Queue) dropAllDelays() {
	q.delays = delayTable{}
	q.version1Delays = version1Delays{}
}

// Now returns the latest stamp of any applied entry.
func (q *Queue) Now() wire.Stamp { return q.now }

// First returns the offset of the first message that clients may read.
func (q *Queue) First() wire.Offset { return q.first }

// Next returns the offset that the next message gets.
func (q *Queue) Next() wire.Offset { return q.next }

// Kept returns the offset of the first message that the store must keep, as of the last [Trimmed].
func (q *Queue) Kept() wire.Offset { return q.kept }

// TopicRevision returns the revision of its topic that the queue has applied.
func (q *Queue) TopicRevision() wire.Revision { return q.revision }

// HasGroup reports whether a group exists.
func (q *Queue) HasGroup(id wire.GroupID) bool { return q.group(id) != nil }

// Deadline returns the earliest time at which an entry without commands would end a lease or a wait,
// drop messages, or free the memory of a whole table. The leader proposes such an entry then.
func (q *Queue) Deadline() wire.Stamp {
	return min(
		q.messageIDs.deadline(q.settings.DedupWindow),
		q.answers.deadline(q.resultLifetime()),
		q.decisions.deadline(q.resultLifetime()),
		q.producersDeadline(),
		q.delays.deadline(),
		q.version1Delays.deadline(),
		q.backupPins.deadline(),
		q.retentionDeadline(),
		q.index.deadlines.lowest(),
	)
}
