// Package queuetest has a reference model of partitions, which runs beside the real queues and objects when one decides otherwise.
//
// The model is written from docs/delivery.md. It keeps every message and its state in every group, and answers each
// question by looking at them. Where the manual leaves the queue a choice, such as when it notices that a message has
// expired, the model checks that the choice was allowed, and then follows it.
//
// The model also records what each entry has decided, so that its user can hold the answers to clients against that.
//
// Start at [Model.Watch] and [Partition.Applied]. Then, by subject:
//
//	publish.go                  batches, duplicates and refusals
//	group.go, settle.go         a group's messages, and the verbs that consumers send
//	assign.go, assign_order.go  what a fetch may get, and what it must
//	lanes.go, filter.go         priorities, and the messages that are not for a group
//	throttle.go, gathering.go   a group's rate and max-leased, and fetches with a min
//	delays.go                   which messages wait without costing a group memory
//	reads.go                    what a leader must read for a fetch
//	availability.go             when a fetch must find a message, and when a limit refuses it
//	retention.go, room.go       when messages are dropped
//	outbox.go, backup.go        forwards and dead letters on their way, and backups' pins
//	redrive.go                  dead letters that go back
//	figures.go                  what operators are shown
//	deadline.go                 what must happen without any request
//	snapshot.go, difference.go  what a queue keeps, and what its snapshots must have
package queuetest

import (
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A Moment counts the entries that the model has followed, over all partitions.
// What was decided at a higher moment than that of a request was decided after the request.
type Moment uint64

// Config is what a [Model] works with.
type Config struct {
	Limits machine.Limits
	// OldRelease says that some nodes may still be at cluster version 1 when they ship dead letters.
	OldRelease bool
	// Now returns the time since the start of the run. The model only notes it beside what happens.
	Now func() time.Duration
	// Fail is told how a queue differs from the model. After that the model follows no further entry.
	Fail func(shard wire.Shard, index wire.Index, problem string)
	// Decided, if it is set, is told what has become of each record of a producer's batch.
	Decided func(*Partition, Publication)
	// Leased, if it is set, is told of each new lease.
	Leased func(*Partition, *Lease)
	// Redriven, if it is set, is told of each dead letter that goes back.
	Redriven func(Return)
	// Configured, if it is set, is told when a partition has taken over new settings and groups.
	Configured func(*Partition)
}

// A Model has the reference of every partition of one cluster.
type Model struct {
	cfg     Config
	byShard map[wire.Shard]*Partition
	all     []*Partition // In the order of their first entries.
	moment  Moment
	failed  bool

	fullReads bool
}

// New returns a model without partitions. It must be shown each partition's log from the start.
func New(cfg Config) *Model { return &Model{cfg: cfg, byShard: map[wire.Shard]*Partition{}} }

// Watch returns the watcher for an entry that no replica has applied before, and nil for any other.
// So the model follows each entry once, beside whichever replica gets there first.
func (m *Model) Watch(shard wire.Shard, index wire.Index) queue.Watcher {
	p := m.byShard[shard]
	if p == nil {
		p = newPartition(m, shard)
		m.byShard[shard] = p
		m.all = append(m.all, p)
	}
	if index <= p.index || m.failed {
		return nil
	}
	p.index = index
	m.moment++
	return p
}

// ExpectFullReads says whether the leader plans its lease assignments on the latest state, and with no bound on what it reads.
// If so, a fetch must get the best of all messages, and not only of those that the leader has read.
func (m *Model) ExpectFullReads(expect bool) { m.fullReads = expect }

// SetLimits replaces the limits of its [Config]. The model must not have followed an entry yet.
func (m *Model) SetLimits(limits machine.Limits) { m.cfg.Limits = limits }

// Moment returns the present moment.
func (m *Model) Moment() Moment { return m.moment }

// Partition returns the reference of a partition, or nil if that has applied no entry.
func (m *Model) Partition(shard wire.Shard) *Partition { return m.byShard[shard] }

// Partitions returns all references. The caller must not change the slice.
func (m *Model) Partitions() []*Partition { return m.all }
