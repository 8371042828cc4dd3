package queuetest

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A Partition is the reference of one partition. It implements [queue.Watcher]. Its users must not change its fields.
type Partition struct {
	Shard     wire.Shard
	Began     wire.Stamp    // The stamp of its first entry.
	Now       wire.Stamp    // The latest stamp of any entry.
	AppliedAt time.Duration // When the last entry was applied.
	Changed   Moment        // The moment of that entry.
	Revision  wire.Revision // That of the topic's settings.
	Settings  queue.Settings
	Groups    []*Group // Sorted by id.
	ClosedAt  Moment   // Zero until the topic has been deleted.

	// HasLostGroup says that some group has been deleted.
	HasLostGroup bool
	// DiskWasFull says that a leader has refused or evicted messages for lack of space.
	DiskWasFull bool
	// MemoryWasShort says that a leader has logged a shortage of memory.
	MemoryWasShort bool
	// Shortage says how far the partition holds back for lack of memory, and ShortUntil is when it has last ceased to.
	Shortage   queue.Shortage
	ShortUntil Moment
	// Resets has every seek and purge, oldest first.
	Resets []Reset

	model   *Model
	index   wire.Index
	entries int
	version wire.ClusterVersion
	limits  queue.Limits

	messages []*Message // By offset, from 1. Those that have been dropped stay.
	extents  []Extent   // One for each entry that has changed the first or the next offset.
	leases   []*Lease   // By id, from 1.
	verdicts map[wire.LeaseRef][]*Verdict

	hasPriorities  bool
	forgottenUntil wire.Offset // Messages before it count as priority 0.

	publishing
	delaying
	retention
	sifting
	results
	outbox
	pins []pin
}

// A Message is a stored message.
type Message struct {
	Offset wire.Offset
	Stamp  wire.Stamp
	Record wire.RawRecord
	// StoredAt is when its entry was applied.
	StoredAt time.Duration

	// SiftedAt is when it was dropped from between others, or zero.
	SiftedAt Moment

	head          wire.Head
	priority      wire.Priority
	lastSettledAt wire.Stamp  // When a group has last settled it, or been moved past it.
	batch         int         // Counts the batches that were stored before its own.
	batchEnd      wire.Offset // The offset after its batch.
	bytesUpTo     uint64      // The size of all messages up to and including it.
	settledAt     wire.Stamp  // When every group last came to have settled it, and all before it.
	forgetsWait   bool        // Its age may count from when it was stored, and not from the end of its delay.
	holder        *Message    // The earlier message of its key that is delayed for longest, if that is longer than it is itself.
	fromVersion1  bool        // It was stored at that version.
}

// Cost returns what the message takes of a reply's budget.
func (m *Message) Cost() int {
	const fieldBytes = 32
	return len(m.Record) + fieldBytes
}

func (m *Message) due() wire.Stamp { return m.Stamp.Add(m.head.Delay) }

// An Extent is the offsets that clients may read, from a moment on.
type Extent struct {
	Since       Moment
	First, Next wire.Offset
}

// A Reset is a seek or a purge that has taken effect.
type Reset struct {
	At     Moment
	Group  wire.GroupID // Zero for a purge.
	To     wire.Offset  // Where the leader has told the group to go.
	Purged uint64
}

func newPartition(m *Model, shard wire.Shard) *Partition {
	return &Partition{
		Shard:      shard,
		model:      m,
		version:    wire.Version1,
		limits:     queue.Version1LimitsOf(m.cfg.Limits),
		delaying:   delaying{lastOfKey: map[string]*Message{}},
		extents:    []Extent{{First: 1, Next: 1}},
		verdicts:   map[wire.LeaseRef][]*Verdict{},
		publishing: publishing{producers: map[wire.ProducerID]*producer{}, batches: map[batchID]*wire.Published{}},
		retention:  retention{first: 1, kept: 1, settledUpTo: 1},
		outbox:     outbox{received: map[inboundRoute]wire.Serial{}},
	}
}

func (p *Partition) failf(format string, args ...any) {
	if !p.model.failed {
		p.model.failed = true
		p.model.cfg.Fail(p.Shard, p.index, fmt.Sprintf(format, args...))
	}
}

// Index returns that of the last entry.
func (p *Partition) Index() wire.Index { return p.index }

// First returns the first offset that clients may read.
func (p *Partition) First() wire.Offset { return p.first }

// Kept returns the first offset that the store must keep.
func (p *Partition) Kept() wire.Offset { return p.kept }

// Next returns the offset that the next message gets.
func (p *Partition) Next() wire.Offset { return wire.Offset(len(p.messages) + 1) }

// Message returns the message that was stored at an offset, even if it has been dropped since, or nil.
func (p *Partition) Message(offset wire.Offset) *Message {
	if offset == 0 || offset >= p.Next() {
		return nil
	}
	return p.messages[offset-1]
}

// ExtentAt returns the offsets that clients could read at a moment.
func (p *Partition) ExtentAt(moment Moment) Extent {
	after := sort.Search(len(p.extents), func(i int) bool { return p.extents[i].Since > moment })
	return p.extents[after-1]
}

// OffsetOfTime returns the offset of the first message that was stored at or after a time, or else the next offset.
func (p *Partition) OffsetOfTime(since wire.Stamp) wire.Offset {
	return wire.Offset(1 + sort.Search(len(p.messages), func(i int) bool { return p.messages[i].Stamp >= since }))
}

// Group returns the group with an id, or nil.
func (p *Partition) Group(id wire.GroupID) *Group {
	if i := slices.IndexFunc(p.Groups, func(g *Group) bool { return g.Config.ID == id }); i >= 0 {
		return p.Groups[i]
	}
	return nil
}

// Advanced implements [queue.Watcher].
func (p *Partition) Advanced(q *queue.Queue, stamp wire.Stamp) {
	p.entries++
	p.Began = cmp.Or(p.Began, stamp)
	p.Now = max(p.Now, stamp)
	p.AppliedAt = p.model.cfg.Now()
	p.Changed = p.model.moment
	p.expireIDsAndProducers()
	p.expireResults()
	p.expirePins()
	for _, g := range p.Groups {
		g.expire()
		if g.creditEnd <= p.Now {
			g.credit = 0
		}
	}
	p.followRetention(q.First())
	p.floorBeforeCommands = p.floor()
}

// Applied implements [queue.Watcher].
func (p *Partition) Applied(q *queue.Queue, cmd queue.Command, effects []queue.Effect) {
	if p.model.failed {
		return
	}
	switch cmd := cmd.(type) {
	case *queue.ClearOutbox:
		p.clearOutbox(cmd)
	case *wire.BackupOp:
		p.expectAnswer("a step of a backup", effects, p.stepBackup(cmd))
	case *queue.Upgrade:
		p.upgrade(cmd)
	default:
		if p.ClosedAt == 0 {
			p.applyWhileOpen(q, cmd, effects)
		} else if len(effects) > 0 {
			p.failf("it has closed, and still carries out a %T", cmd)
		}
	}
}

func (p *Partition) applyWhileOpen(q *queue.Queue, cmd queue.Command, effects []queue.Effect) {
	switch cmd := cmd.(type) {
	case *queue.Close:
		p.ClosedAt = p.model.moment
		p.Groups = nil
		p.dropAll()
	case *queue.Configure:
		p.configure(cmd)
	case *wire.Publish:
		p.publish(q, cmd, effects)
	case *queue.RefuseBatch:
		p.DiskWasFull = true
		p.publish(q, &wire.Publish{Producer: cmd.Producer, Sequence: cmd.Sequence, Floor: cmd.Floor, Count: cmd.Count}, effects)
	case *wire.CloseProducer:
		p.closeProducer(cmd.Producer)
	case *queue.SetShortage:
		p.MemoryWasShort = true
		p.setShortage(cmd.To)
	case *queue.Evict:
		p.DiskWasFull = true
		p.followEviction(q.First())
	case *queue.Sift:
		p.sift(cmd, effects[0].(queue.Sifted))
	case *queue.LeaseAssignment:
		p.assign(q, cmd, effects[0].(queue.Assigned))
	case *wire.Settle:
		p.settle(cmd, effects)
	case *wire.Forward:
		p.expectAnswer(fmt.Sprint("the forward of offset ", cmd.Lease.Offset), effects, p.forward(cmd))
	case *wire.Ship:
		p.receive(q, cmd, effects)
	case *wire.Seek:
		p.expectAnswer("a seek", effects, p.seek(cmd))
	case *wire.Purge:
		p.expectAnswer("a purge", effects, p.purge(cmd))
	case *wire.Unblock:
		p.expectAnswer("a retry or a reject", effects, p.unblock(cmd))
	case *queue.EndGathering:
		p.expectAnswer("the end of a gathering", effects, p.endGathering(cmd))
	case *queue.Credit:
		p.takeCredit(cmd)
		if g := p.Group(cmd.Group); g != nil {
			g.followCredit(q)
		}
	case *queue.Allot, *queue.NoteUse:
		// The one is judged by what the partitions then deliver, and the other by when groups expire.
	case *queue.Requeue:
		p.expectAnswer("a step of a redrive", effects, p.requeue(cmd))
		if g := p.Group(cmd.Group); g != nil {
			g.followCursor(q)
		}
	default:
		p.failf("the model does not know the command %T; teach it in package queuetest", cmd)
	}
}

// Finished implements [queue.Watcher].
func (p *Partition) Finished(q *queue.Queue, effects []queue.Effect) {
	if p.model.failed {
		return
	}
	p.followOverflow(q.First())
	p.followRetention(q.First())
	p.followCutSpan(q)
	p.followForgetting(q)
	p.checkTrim(effects)
	if last := p.extents[len(p.extents)-1]; last.First != p.first || last.Next != p.Next() {
		p.extents = append(p.extents, Extent{p.model.moment, p.first, p.Next()})
	}
	for _, g := range p.Groups {
		g.followCursor(q)
		g.noteAvailability(q)
		g.compareAvailability(q)
		g.checkNextLane(q)
		g.checkReads(q)
	}
	p.compareFigures(q)
	p.checkSiftable(q)
	p.checkState(q)
}

func (p *Partition) upgrade(cmd *queue.Upgrade) {
	if cmd.To <= p.version {
		return
	}
	if p.version == wire.Version1 {
		for _, m := range p.messages {
			m.forgetsWait = m.forgetsWait || m.due() <= p.Now
		}
		p.sharedFrom = p.Next()
		if len(p.Groups) == 0 { // Version 1 kept all messages of such a topic, so their TTL begins now.
			p.ttlFrom = p.Now
		}
	}
	p.version = cmd.To
	p.limits = cmd.Limits
	p.Settings.IgnoresPriority = cmd.IgnoresPriority
	if want := queue.LimitsOf(p.model.cfg.Limits); p.limits != want {
		p.failf("it logs the limits %+v, and the nodes have %+v", p.limits, want)
	}
}

func (p *Partition) setShortage(to queue.Shortage) {
	if p.Shortage != queue.NoShortage {
		p.ShortUntil = p.model.moment
	}
	p.Shortage = to
	p.boundAnswers()
}

// WasShortSince reports whether the partition has held back for lack of memory at any time since a moment.
func (p *Partition) WasShortSince(moment Moment) bool {
	return p.Shortage != queue.NoShortage || p.ShortUntil > moment
}

// lowered returns a limit as the shortage of memory leaves it.
func (p *Partition) lowered(limit int) int {
	if p.Shortage == queue.OnlyDrains {
		return min(limit, max(p.limits.Leased/1024, 2))
	}
	return limit
}

// groupsAfter returns the configs of all groups that the partition has after a command.
func (p *Partition) groupsAfter(cmd *queue.Configure) []queue.GroupConfig {
	configs := slices.Clone(cmd.Groups)
	for _, g := range p.Groups {
		isListed := slices.ContainsFunc(cmd.Groups, func(config queue.GroupConfig) bool { return config.ID == g.Config.ID })
		if cmd.Base != 0 && !isListed && !slices.Contains(cmd.Deleted, g.Config.ID) {
			configs = append(configs, g.Config)
		}
	}
	return configs
}

func (p *Partition) configure(cmd *queue.Configure) {
	if cmd.TopicRevision <= p.Revision || cmd.Base != 0 && cmd.Base != p.Revision {
		return
	}
	p.forgetSettledWaits()
	var groups []*Group
	left := len(p.Groups)
	for _, config := range p.groupsAfter(cmd) {
		g := p.Group(config.ID)
		if g == nil {
			g = newGroup(p, config)
		} else {
			left--
		}
		config.Order = g.Config.Order
		config.Start = g.Config.Start
		if !slices.Equal(config.Filter, g.Config.Filter) {
			g.filterRevision = cmd.TopicRevision
			g.filteredSince = p.Now
			g.hasFiltered = true
		}
		g.limitsChanged = g.limitsChanged || config.GroupLimits != g.Config.GroupLimits
		g.Config = config
		groups = append(groups, g)
	}
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Compare(a.Config.ID, b.Config.ID) })
	if p.Revision != 0 && p.Settings.TTL != cmd.TTL {
		p.formerTTLs = append(p.formerTTLs, p.Settings.TTL)
	}
	for _, g := range p.Groups {
		if !slices.Contains(groups, g) {
			g.noteAllSettled()
		}
	}
	p.HasLostGroup = p.HasLostGroup || left > 0
	p.Groups = groups
	p.Revision = cmd.TopicRevision
	p.Settings = cmd.Settings
	p.floorMovedBackAt = p.Now
	if p.model.cfg.Configured != nil {
		p.model.cfg.Configured(p)
	}
}

func (p *Partition) seek(cmd *wire.Seek) wire.Result {
	return p.onceInGroup(cmd.TryID(), decisionKey{request: cmd.Request}, cmd.Group, func(g *Group) wire.Result {
		p.forgetSettledWaits()
		g.noteAllSettled()
		g.restartAt(cmd.To)
		p.floorMovedBackAt = p.Now
		p.Resets = append(p.Resets, Reset{At: p.model.moment, Group: cmd.Group, To: cmd.To})
		return &wire.RedriveProgress{Next: g.start}
	})
}

func (p *Partition) purge(cmd *wire.Purge) wire.Result {
	return p.once(cmd.TryID(), decisionKey{request: cmd.Request}, func() wire.Result {
		count := p.countPresent(p.first)
		p.dropAll()
		p.forgottenUntil = 0
		for _, g := range p.Groups {
			g.restartAt(p.Next())
		}
		if p.version > wire.Version1 {
			p.ids = memory[string, wire.Offset]{}
		}
		p.Resets = append(p.Resets, Reset{At: p.model.moment, Purged: count})
		return &wire.RedriveProgress{Count: count, Next: p.Next()}
	})
}
