package core

import (
	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// A partition joins a queue to its replica and to the store. It is the shard's [replica.StateMachine], on leaders and followers alike.
//
// Invariants:
//   - The queue changes only by applied entries, snapshots and unclean recoveries. The leader only reads it.
//   - leader is set exactly while the replica serves.
type partition struct {
	broker  *Broker
	shard   wire.Shard
	topic   *catalog.Topic // As this node's catalog has it. The queue may know an older or a newer revision.
	replica *replica.Replica
	queue   *queue.Queue
	leader  *leader
	// emptyFetches is here so that it outlasts a restart of the leader within its term.
	emptyFetches emptyFetches

	chargedState, chargedTables int // The partition's part of the broker's [memory].
}

// openPartition recovers this node's replica of a partition from the store, or creates it.
func (b *Broker) openPartition(topic *catalog.Topic, shard wire.Shard, assignment catalog.Assignment) (*partition, error) {
	p := &partition{broker: b, shard: shard, topic: topic, queue: queue.New(b.cfg.Limits)}
	p.queue.Marks = b.env.Watcher
	var err error
	p.replica, err = b.cfg.Host.Open(shard, assignment, p)
	p.charge()
	return p, err
}

// Apply steps the queue with a committed entry, and carries out the effects. Every replica
// stores and trims messages. Only a leader has callers to answer.
func (p *partition) Apply(data []byte) error {
	b := p.broker
	b.entry.Commands = b.entry.Commands[:0]
	if err := b.codec.Decode(data, &b.entry); err != nil {
		return err
	}
	var watcher queue.Watcher
	if b.cfg.WatchEntry != nil {
		watcher = b.cfg.WatchEntry(p.shard, p.replica.Applied())
	}
	b.effects = p.queue.StepWatched(&b.entry, b.effects[:0], watcher)
	clear(b.entry.Commands) // The shared buffers must not keep the entry's bytes alive.
	for _, effect := range b.effects {
		switch effect := effect.(type) {
		case queue.Appended:
			b.cfg.Store.Append(p.shard, p.replica.Applied(), effect.Batch)
			if p.leader != nil {
				p.leader.sifter.appended += uint64(len(effect.Records))
				p.leader.wakeReaders()
			}
		case queue.Sifted:
			p.discard(effect)
		case queue.Trimmed:
			b.cfg.Store.Trim(p.shard, effect.First)
		case queue.Assigned:
			if p.leader != nil {
				p.leader.finishRound(effect)
			}
		case queue.Allotted:
			if p.leader != nil {
				p.leader.finishAllot(effect)
			}
		case queue.Answered:
			if p.leader != nil {
				p.leader.answered(effect)
			}
		}
	}
	clear(b.effects)
	p.charge()
	if p.leader != nil {
		b.busy.Add(p.leader) // Any entry may have freed messages, filled the outbox or moved a deadline.
	}
	return nil
}

func (p *partition) discard(sifted queue.Sifted) {
	for _, r := range sifted.Ranges {
		p.broker.cfg.Store.NoteGap(p.shard, r.First, r.Next, r.Bytes)
	}
	if p.leader != nil {
		p.leader.finishSift(sifted)
	}
}

// Gaps returns the queue's gaps.
func (p *partition) Gaps() wire.Gaps { return p.queue.Gaps() }

// Snapshot captures the queue's state. The messages are not part of it: they stay in the store.
func (p *partition) Snapshot() func() [][]byte { return p.queue.Snapshot() }

// Size returns the memory that the queue takes.
func (p *partition) Size() int { return p.queue.Memory() }

// Decode decodes a queue, and returns what makes it the partition's.
func (p *partition) Decode(state [][]byte) (func(), error) {
	restored, err := queue.Restore(p.broker.cfg.Limits, state...)
	return func() { p.install(restored) }, err
}

func (p *partition) install(restored *queue.Queue) {
	// A snapshot stands for entries that were never applied here, so their trims must be made up for.
	if store := p.broker.cfg.Store; restored.Kept() > store.First(p.shard) {
		store.Trim(p.shard, restored.Kept())
	}
	restored.Marks = p.queue.Marks
	p.queue = restored
	p.charge()
}

// Recover prepares the queue to go on after an unclean recovery, with the messages that the store has.
func (p *partition) Recover(epoch wire.Revision) {
	store := p.broker.cfg.Store
	p.queue.Recover(epoch, store.First(p.shard), store.Next(p.shard))
	p.charge()
}

// Serve creates or discards the leader. The callers of a discarded one get no answer, and repeat their calls.
func (p *partition) Serve(serving bool) {
	if serving == (p.leader != nil) {
		p.panicf("told twice in a row that serving is %t", serving)
	}
	if p.leader != nil {
		p.collectActivity()
		p.leader.retire()
	}
	p.leader = nil
	if serving {
		p.queue.TakeActivity(func(wire.GroupID, wire.Activity) {}) // What has happened so far was counted by another leader.
		p.leader = newLeader(p)
		p.broker.busy.Add(p.leader)
	}
}
