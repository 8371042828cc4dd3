package core

import (
	"maps"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/internal/worklist"
)

// Config is what a [Broker] works with.
type Config struct {
	Env        *machine.Env
	Limits     machine.Limits
	Store      *store.Store
	Heartbeats *heartbeat.Monitor
	Host       *replica.Host
	WatchEntry WatchEntry // It is nil in production.
}

// WatchEntry is called before a replica of a partition applies an entry. It returns what is to watch that, or nil.
type WatchEntry func(wire.Shard, wire.Index) QueueWatcher

// A QueueWatcher follows a partition's queue through one entry.
type QueueWatcher = queue.Watcher

// A Broker has one node's partitions. It keeps lists of the leaders
// that have something to do, so a partition that is idle costs it no work.
type Broker struct {
	cfg        Config
	env        *machine.Env
	catalog    *catalog.Catalog
	partitions map[wire.Shard]*partition
	// awaitingStore has the topics with a replica that cannot be opened until the store has deleted an earlier one's files.
	awaitingStore worklist.List[wire.TopicID]

	busy       worklist.List[*leader]         // The next Flush looks for something to propose in these.
	confirming worklist.List[*leader]         // These have confirmations that wait for every voter.
	timed      *btree.BTreeG[*leader]         // These become busy at their wakeAt, by which they are sorted.
	evictable  btree.Map[wire.Shard, *leader] // These have settled messages to give up for a full disk.

	pendingCalls btree.Map[wire.CallID, *pendingCall] // The calls that relays have made.
	lastCall     wire.CallID

	version       wire.ClusterVersion // The cluster's version, when the leaders were last woken for it.
	evictAt       monotonic.Instant   // When a full disk may next cause an eviction.
	clocksAt      monotonic.Instant   // When the leaders' timers are next held against the replicas' clocks.
	activity      map[wire.TopicID]*topicActivity
	surveys       surveys
	reports       statsReports
	configuration configuration

	memory memory
	reads  *allowance.Allowance // The share of messages that leaders read from the disk.

	// Buffers that all partitions share, to save allocations.
	effects []queue.Effect
	entry   queue.Entry
	encoded []byte
	codec   wire.Codec
}

// New returns a Broker that has opened the partitions which the catalog assigns
// to this node, and dropped those for which it has tombstones.
func New(cfg Config, cat *catalog.Catalog) *Broker {
	b := &Broker{
		cfg:        cfg,
		env:        cfg.Env,
		partitions: map[wire.Shard]*partition{},
		activity:   map[wire.TopicID]*topicActivity{},
		timed:      btree.NewBTreeGOptions(wakesEarlier, btree.Options{NoLocks: true}),
		memory:     memory{share: cfg.Limits.StateBytes},
		reads:      allowance.New(cfg.Limits.ReadBytes),
	}
	// Call ids start at random, so that no answer to a call from before a restart matches a new one.
	b.lastCall = wire.BrokerCall | wire.CallID(b.env.Rand.Uint64()>>2)
	b.Reconcile(cat, cat.Topics(), nil)
	b.DropDeleted()
	return b
}

// Reconcile follows a change to the catalog. It takes the topics that have changed, and those that have got their tombstones.
//
// A topic's replicas are deleted only on its tombstone. That this node's catalog lacks a topic proves nothing: it may be behind.
func (b *Broker) Reconcile(cat *catalog.Catalog, changed, ended []*catalog.Topic) {
	b.catalog = cat
	for _, topic := range changed {
		b.follow(topic.ID)
	}
	for _, topic := range ended {
		for partition := range topic.Placement {
			if shard := wire.ShardOf(topic.ID, wire.Partition(partition)); b.cfg.Store.Replica(shard) != 0 {
				b.drop(shard)
			}
		}
	}
	for _, topic := range ended {
		delete(b.activity, topic.ID) // The node may have led a replica that has since moved away.
	}
	if len(ended) > 0 {
		b.cfg.Heartbeats.Forget(cat.Tombstones, ended)
	}
}

// DropDeleted deletes the replicas of all topics that have tombstones. It goes through every replica.
func (b *Broker) DropDeleted() {
	for _, shard := range b.cfg.Store.Shards() {
		if b.catalog.Tombstones.Has(shard.Topic()) {
			b.drop(shard)
		}
	}
	b.cfg.Heartbeats.ForgetAll(b.catalog.Tombstones)
}

// drop deletes a replica of a topic that has its tombstone.
func (b *Broker) drop(shard wire.Shard) {
	b.cfg.Host.Drop(shard)
	b.forget(shard)
	delete(b.activity, shard.Topic())
}

// forget lets go of a partition whose replica has been deleted, if it was open.
func (b *Broker) forget(shard wire.Shard) {
	if p := b.partitions[shard]; p != nil {
		p.setCharge(0, 0)
		delete(b.partitions, shard)
	}
}

// follow opens, updates and deletes this node's replicas of a topic, to match the catalog.
func (b *Broker) follow(id wire.TopicID) {
	if b.catalog.Tombstones.Has(id) {
		return
	}
	topic := b.catalog.TopicByID(id)
	b.pruneActivity(topic)
	for i, assignment := range topic.Placement {
		shard := wire.ShardOf(id, wire.Partition(i))
		deleted := b.cfg.Host.DropIfUnassigned(shard, assignment)
		if deleted {
			b.forget(shard)
		}
		p := b.partitions[shard]
		switch {
		case p != nil:
		case assignment.On(b.env.Self) == 0:
			continue
		case b.cfg.Store.RemovalPending(shard):
			b.awaitingStore.Add(id)
			continue
		default:
			var err error
			p, err = b.openPartition(topic, shard, assignment)
			if err != nil {
				b.env.Fail(err)
				return
			}
			b.partitions[shard] = p
		}
		if p.leader != nil && topic.Revision != p.topic.Revision {
			b.busy.Add(p.leader) // It has new settings to propose.
		}
		p.topic = topic
		p.replica.Follow(assignment)
	}
}

// Step takes a call. It proposes nothing: all calls until the next [Broker.Flush] share an entry.
func (b *Broker) Step(from wire.NodeID, call *peer.Call) {
	c := caller{from, call.ID}
	switch p := b.partitions[call.Shard]; {
	case p == nil:
		b.answer(c, &wire.Retry{}) // The caller or this node has yet to hear of a change to the catalog.
	case p.leader == nil:
		b.answer(c, p.replica.Redirect())
	case b.missedEncryption(from, call.Op):
		b.answer(c, &wire.Retry{})
	default:
		p.leader.serve(c, call)
	}
}

// A caller is where an answer goes.
type caller struct {
	node wire.NodeID
	call wire.CallID
}

func (b *Broker) answer(to caller, result wire.Result) {
	b.env.Send(to.node, &peer.Answer{ID: to.call, Result: result})
}

// Tick does the timed work: it wakes the leaders whose deadline has come, repeats
// unanswered calls, and evicts messages from full disks. Call it every [machine.TickInterval].
func (b *Broker) Tick() {
	for _, id := range b.awaitingStore.Take() {
		b.follow(id)
	}
	b.evictIfDiskFull()
	b.surveys.changed = true
	ids, calls := b.pendingCalls.KeyValues() // A copy, since driveCall deletes from the map.
	for i, call := range calls {
		b.driveCall(ids[i], call)
	}
	b.configuration.inTick = configured{}
	b.followClocks()
	b.timed.Scan(func(l *leader) bool {
		due := b.env.Now >= l.wakeAt
		if due {
			b.busy.Add(l)
		}
		return due
	})
}

// followClocks brings the leaders' timers forward if a wall clock has jumped. It looks at most once a second.
func (b *Broker) followClocks() {
	if b.env.Now < b.clocksAt {
		return
	}
	b.clocksAt = b.env.Now.Add(time.Second)
	jumped := b.cfg.Heartbeats.ClocksHaveJumped()
	if !jumped {
		return
	}
	for _, l := range b.timed.Items() {
		l.followClocks()
	}
}

// Flush proposes the commands that each leader has batched. It reports whether any
// leader had its turn. That may have made more work, so call it until it reports false.
func (b *Broker) Flush() bool {
	b.followVersion()
	b.reportMemory()
	readsGoOn := b.reads.Grant()
	surveyed := b.surveys.changed && len(b.surveys.open) > 0
	b.advanceSurveys()
	for _, l := range b.confirming.Take() {
		if l.current() {
			l.confirmSynced()
		}
	}
	busy := b.busy.Take()
	for _, l := range busy {
		if l.current() {
			l.flush()
		}
	}
	return len(busy) > 0 || readsGoOn || surveyed
}

// leaders returns the leaders of the partitions that this node serves, in the order of their shards.
func (b *Broker) leaders() (leaders []*leader) {
	for _, shard := range slices.Sorted(maps.Keys(b.partitions)) {
		if l := b.partitions[shard].leader; l != nil {
			leaders = append(leaders, l)
		}
	}
	return leaders
}
