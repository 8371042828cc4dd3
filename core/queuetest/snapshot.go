package queuetest

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Replicas are compared by their snapshots. So no such comparison can notice a field that snapshots leave out, nor state that
// all replicas keep for too long. This file holds a queue against the one that its snapshot restores to, and bounds its tables.

// entriesPerSnapshot says how often the model takes a snapshot of an open partition. That takes time in proportion to its state.
const entriesPerSnapshot = 61

// checkState checks what the queue keeps, after some of its entries. A closed partition is small and has few entries left.
func (p *Partition) checkState(q *queue.Queue) {
	if p.model.failed || p.entries%entriesPerSnapshot != 0 && p.ClosedAt == 0 {
		return
	}
	if problem := problemWithSnapshot(q, p.model.cfg.Limits); problem != "" {
		p.failf("%s", problem)
	}
	state := stateOf(q)
	p.boundTable("spans", state.FieldByName("timeline").FieldByName("spans").Len(), p.limits.Spans)
	if delays := state.FieldByName("delays"); !delays.FieldByName("changed").Bool() && delays.FieldByName("tidyFrom").IsZero() {
		// The table is tidy, and a part is rewritten only when half of it has no use.
		p.boundTable("delays", int(delays.FieldByName("runs").Int()), 2*p.delaysInUse(wire.Stamp(delays.FieldByName("passBegan").Int())))
	}
	for i, g := range p.Groups {
		lanes := state.FieldByName("groups").Index(i).Elem().FieldByName("lanes")
		for j := range lanes.Len() {
			lane := lanes.Index(j).Elem()
			p.boundTable("holders of leases", len(itemsOf(lane.FieldByName("holders"))), g.leased)
			p.boundTable("reasons of nacks", len(itemsOf(lane.FieldByName("nackReasons"))), g.unsettled)
			p.boundTable("times of first deliveries", len(itemsOf(lane.FieldByName("firstDeliveries"))), g.unsettled)
		}
	}
}

func (p *Partition) boundTable(name string, size, most int) {
	if size > most {
		p.failf("it keeps %d %s, and has a use for no more than %d", size, name, most)
	}
}

// delaysInUse counts the messages that had to wait for a delay, and may still have waited at a time, or be in a backlog or unsettled.
func (p *Partition) delaysInUse(at wire.Stamp) (count int) {
	from := min(p.first, p.firstDeadLetterBody())
	if len(p.Groups) > 0 {
		from = min(p.Next(), p.firstDeadLetterBody())
	}
	for _, g := range p.Groups {
		from = min(from, g.floor)
	}
	for _, m := range p.messages {
		if cause := m.holderOrSelf(); cause.head.Delay > 0 && (m.Offset >= from || m.Offset >= p.first && cause.due() > at) {
			count++
		}
	}
	return count
}

// problemWithSnapshot returns how a queue differs from the one that its snapshot restores to, or "".
func problemWithSnapshot(q *queue.Queue, limits machine.Limits) string {
	restored, err := queue.Restore(limits, q.Snapshot()()...)
	if err != nil {
		return fmt.Sprintf("its snapshot cannot be restored: %v", err)
	}
	if difference := firstDifference(stateOf(restored), stateOf(q)); difference != "" {
		return "once it is restored from a snapshot, its state" + difference
	}
	if !slices.EqualFunc(restored.DedupRecords(), q.DedupRecords(), bytes.Equal) {
		return "once it is restored from a snapshot, its dedup tables have other records"
	}
	if restored.Memory() != q.Memory() {
		return fmt.Sprintf("once it is restored from a snapshot, it is charged %d bytes and not %d", restored.Memory(), q.Memory())
	}
	return ""
}

// WatchSnapshot returns a watcher that only checks the snapshot after an entry. It is for a log that the model has not seen from its start.
func (m *Model) WatchSnapshot(shard wire.Shard, index wire.Index) queue.Watcher {
	return snapshotWatcher{cfg: &m.cfg, shard: shard, index: index}
}

type snapshotWatcher struct {
	cfg   *Config
	shard wire.Shard
	index wire.Index
}

// Advanced implements [queue.Watcher].
func (snapshotWatcher) Advanced(*queue.Queue, wire.Stamp) {}

// Applied implements [queue.Watcher].
func (snapshotWatcher) Applied(*queue.Queue, queue.Command, []queue.Effect) {}

// Finished implements [queue.Watcher].
func (w snapshotWatcher) Finished(q *queue.Queue, _ []queue.Effect) {
	if problem := problemWithSnapshot(q, w.cfg.Limits); problem != "" {
		w.cfg.Fail(w.shard, w.index, problem)
	}
}
