package core

import (
	"cmp"
	"maps"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// maxEntryBytes is the size at which a batch of commands is split, so that one append never holds up a peer for long.
const maxEntryBytes = 1 << 20

// A leader serves one partition, from its replica's election until the term ends or a proposal is dropped.
//
// Invariants:
//   - Only the partition's current leader takes commands and proposes them. Barriers, reads of the disk and
//     calls to other nodes can outlast a leader, so whatever resumes after one first checks [leader.current].
//   - A command's result goes to its caller only when the entry has been applied. It is matched by the
//     request's id and never by an index, which may come to have another leader's entry.
//   - A request that is in waiting is not proposed again by this leader.
//   - unconfirmed is in the order of its indexes, so only its front has to be looked at.
//   - Entries' stamps never fall, and no entry is in an older encoding than the queue has been upgraded to.
type leader struct {
	*partition
	lastDigest digest // See [leader.digest].

	// The leader's clock read stamp at stampedAt. See [leader.now].
	stamp     wire.Stamp
	stampedAt monotonic.Instant
	wakeAt    monotonic.Instant // When to flush again. It is zero unless the leader is in Broker.timed.
	wakeStamp wire.Stamp        // What the leader's clock is to read by then.
	// restsUntil keeps a restarted leader from flushing in the step that restarted it. Its proposal would be dropped
	// again, and a relay that ships to this node would give it new work each time, so that the step would never end.
	restsUntil monotonic.Instant

	commands []queue.Command // The batch for the next entry.
	proposed wire.Stamp      // The stamp of the last entry that was proposed.
	// configuring is set once the leader has proposed settings of the topic. They are on their way while the queue is still at configuredFrom.
	configuring         bool
	configuredFrom      wire.Revision
	shortage            queue.Shortage // What the queue will have once all that this leader has proposed is applied.
	hasProposedShortage bool
	// clusterVersion is the version that entries are encoded in: the queue's own, or that of an upgrade that has been proposed.
	clusterVersion wire.ClusterVersion

	waiting     map[wire.RequestID][]caller    // The callers whose commands are batched or proposed.
	inherited   map[wire.RequestID][]caller    // Those whose commands may have been proposed before a restart. See [leader.restart].
	endings     map[wire.RequestID]*wire.Fetch // The fetches among those in waiting that end a gathering.
	parked      []parkedCall
	unconfirmed []unconfirmedPublish

	claims  []*allowance.Claim          // Its parts of Broker.reads. Some may have been released.
	reading map[caller]*allowance.Claim // The calls that read the disk, or wait for the memory to do so.

	dispatchers  btree.Map[wire.GroupID, *dispatcher]
	readers      []wire.NodeID // The front ends whose reads wait for a new message.
	since        wire.Stamp    // When it first knew the time.
	relays       map[queue.Route]*relay
	backupStates []*backupState
	closeState   closeState
	sifter       sifter

	oldest   map[wire.GroupID]stampedOffset // For each group, the oldest unsettled message whose stamp has been read.
	ageReads int                            // The reads of such stamps that are under way.
}

func newLeader(p *partition) *leader {
	return &leader{
		partition:      p,
		stamp:          p.queue.Now(),
		stampedAt:      p.broker.env.Now,
		shortage:       p.queue.Shortage(),
		clusterVersion: p.queue.ClusterVersion(),
		waiting:        map[wire.RequestID][]caller{},
	}
}

// current reports whether l still serves its partition.
func (l *leader) current() bool { return l.leader == l }

// afterBarrier calls f once the queue has all that was committed before now, unless l has been replaced by then.
func (l *leader) afterBarrier(f func()) {
	l.replica.Barrier(func() {
		if l.current() {
			f()
		}
	})
}

// now returns the time to stamp an entry with, and whether enough replicas' clocks are known to rely on it.
//
// The time runs on from the log's last stamp by the monotonic clock, and catches up with wall time only as
// far as most replicas' clocks agree. So one wrong clock can neither end leases early nor keep them from ending.
func (l *leader) now() (wire.Stamp, bool) {
	agreed, known := l.replica.Now()
	now := l.broker.env.Now
	l.stamp = max(l.stamp.Add(now.Sub(l.stampedAt)), agreed)
	l.stampedAt = now
	return l.stamp, known
}

// overdue reports whether one of the queue's deadlines has passed, with no entry yet to tell it so.
func (l *leader) overdue() bool {
	now, _ := l.now()
	return l.queue.Deadline() <= now
}

// awaitsOwnEntry reports whether the queue has yet to reach the stamp of the last entry that l has proposed.
func (l *leader) awaitsOwnEntry() bool { return l.proposed > l.queue.Now() }

// flush lets each part of the leader add its commands to the batch, proposes the batch, and sets the time of the next flush.
func (l *leader) flush() {
	now, clocksKnown := l.now() // They are not until the first heartbeats after this node's start have arrived.
	if !clocksKnown || l.awaitsUpgrade() || l.broker.env.Now < l.restsUntil {
		l.wakeIn(0)
		return
	}
	l.since = cmp.Or(l.since, now)
	l.upgrade()
	postponed := l.followTopic()
	l.unpark()
	l.noteEvictable()

	deadline := l.queue.Deadline()
	overdue := deadline <= now
	if postponed {
		deadline = min(deadline, now)
	}
	// A queue that has been restored from a backup would take its messages for expired, until it has applied its first entry.
	if !l.queue.Suspended() {
		nextSweep := l.dispatchAll(now, overdue)
		nextSift := l.sift(now)
		deadline = min(deadline, nextSweep, nextSift)
	}
	nextReport := l.advanceClose(now)
	deadline = min(deadline, nextReport)
	l.relayOutbox()
	l.pruneBackupStates()
	l.followMemory()

	// A timer never changes the queue. It only causes an entry, if need be without commands,
	// and whatever is due happens on every replica when that entry's stamp is applied.
	needsStamp := overdue && !l.awaitsOwnEntry()
	if len(l.commands) > 0 || needsStamp {
		l.propose(now)
	}
	switch {
	case !l.current(): // The proposal was dropped, and the leader that has replaced l has set its own time.
	case deadline == queue.Never:
		l.setWakeAt(0)
	default:
		l.wakeIn(time.Duration(deadline - now))
	}
}

// wakeIn asks for a flush at the first tick after d has passed.
func (l *leader) wakeIn(d time.Duration) {
	l.wakeStamp = l.stamp.Add(d)
	l.setWakeAt(l.broker.env.Now.Add(max(d, 0)))
}

// setWakeAt moves the leader's timer, or stops it if the time is zero.
func (l *leader) setWakeAt(at monotonic.Instant) {
	if l.wakeAt != 0 {
		l.broker.timed.Delete(l)
	}
	l.wakeAt = at
	if at != 0 {
		l.broker.timed.Set(l)
	}
}

func wakesEarlier(a, b *leader) bool {
	return cmp.Or(cmp.Compare(a.wakeAt, b.wakeAt), cmp.Compare(a.shard, b.shard)) < 0
}

// retire takes a leader that is about to be replaced off the broker's lists, and gives back the memory of its reads.
func (l *leader) retire() {
	l.setWakeAt(0)
	l.broker.evictable.Delete(l.shard)
	for _, claim := range l.claims {
		claim.Release()
	}
}

// followClocks brings the next flush forward if the replicas' clocks have got ahead of the leader's, as when they are set right.
func (l *leader) followClocks() {
	if agreed, known := l.replica.Now(); known {
		l.setWakeAt(min(l.wakeAt, l.broker.env.Now.Add(time.Duration(max(l.wakeStamp-agreed, 0)))))
	}
}

// propose hands the batch to Raft as one entry, or as several if it is large. An empty batch makes an entry with only a stamp.
func (l *leader) propose(now wire.Stamp) {
	l.assertCurrent("proposing")
	if applied := l.queue.ClusterVersion(); l.clusterVersion < applied {
		l.panicf("proposing an entry of version %d to a queue of version %d", l.clusterVersion, applied)
	}
	b := l.broker
	commands := l.commands
	l.commands = nil
	l.proposed = now
	if b.env.Stamped != nil {
		b.env.Stamped(now)
	}
	for {
		n := commandsInEntry(commands)
		// Raft copies what it is given, so the buffer can be used again.
		b.encoded = b.codec.Encode(b.encoded[:0], &queue.Entry{Version: l.clusterVersion, Stamp: now, Commands: commands[:n]})
		accepted := l.replica.Propose(b.encoded)
		if !accepted { // The leadership is being handed over, or too much is uncommitted.
			b.env.Reach(mark.ProposalDropped)
			l.restart()
			return
		}
		commands = commands[n:]
		if len(commands) == 0 {
			return
		}
	}
}

// restart replaces l with a new leader in the same term, after a proposal was dropped. That is simpler than
// undoing all that waits for the dropped commands, and callers already cope with a change of leader.
//
// The new leader keeps the clock, since an entry on its way may have l's last stamp. It also keeps the callers whose
// answers may still come. Otherwise two callers that retry in step could go on for ever: the second one's
// proposal is dropped, and the first never hears that its own was not.
func (l *leader) restart() {
	next := newLeader(l.partition)
	next.stamp = l.stamp
	next.stampedAt = l.stampedAt
	next.restsUntil = l.broker.env.Now.Add(time.Nanosecond)
	next.unconfirmed = l.unconfirmed
	next.inherited = l.inherited
	if next.inherited == nil || len(next.inherited) >= maxCalls {
		next.inherited = map[wire.RequestID][]caller{}
	}
	maps.Copy(next.inherited, l.waiting)
	for _, d := range l.dispatchers.Values() {
		next.dispatcher(d.group).watchers = d.watchers // Their front ends have seen no change of leader, and count on a Wake.
	}
	if l.hasProposedShortage {
		next.shortage = unknownShortage
		next.hasProposedShortage = true
	}
	l.retire()
	l.leader = next
	if len(next.unconfirmed) > 0 {
		l.broker.confirming.Add(next)
	}
	next.wakeIn(0)
}

// commandsInEntry returns how many commands from the front go into one entry. The one that crosses maxEntryBytes is among them.
func commandsInEntry(commands []queue.Command) int {
	size := 0
	for i, cmd := range commands {
		size += approximateSize(cmd)
		if size >= maxEntryBytes {
			return i + 1
		}
	}
	return len(commands)
}

// approximateSize returns about how many bytes a command takes, or zero for a kind that is always small.
func approximateSize(cmd queue.Command) (size int) {
	const itemBytes = 16
	switch cmd := cmd.(type) {
	case *wire.Publish:
		size = len(cmd.Records)
		for _, alias := range cmd.Aliases {
			size += len(alias)
		}
	case *wire.Ship:
		size = len(cmd.Records)
	case *wire.Settle:
		size = itemBytes * len(cmd.Leases)
	case *queue.LeaseAssignment:
		size = itemBytes * len(cmd.Messages)
	case *queue.Sift:
		size = itemBytes * len(cmd.Ranges)
	case *wire.Forward:
		for _, entry := range cmd.Entries {
			size += itemBytes + len(entry.Record)
		}
	case *queue.Requeue:
		for _, returned := range cmd.Returns {
			size += itemBytes + len(returned.Entry.Record)
		}
	}
	return size
}
