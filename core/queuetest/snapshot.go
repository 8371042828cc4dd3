package queuetest

import (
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
	p.boundTable("ended delays", len(itemsOf(state.FieldByName("endedDelays").FieldByName("runs"))), p.delayedPastFloor())
	for i, g := range p.Groups {
		group := state.FieldByName("groups").Index(i).Elem()
		p.boundTable("holders of leases", len(itemsOf(group.FieldByName("holders"))), g.leased)
		p.boundTable("reasons of nacks", len(itemsOf(group.FieldByName("nackReasons"))), g.unsettled)
		p.boundTable("times of first deliveries", len(itemsOf(group.FieldByName("firstDeliveries"))), g.unsettled)
	}
}

func (p *Partition) boundTable(name string, size, most int) {
	if size > most {
		p.failf("it keeps %d %s, and has a use for no more than %d", size, name, most)
	}
}

// delayedPastFloor counts the messages that were published with a delay, from the first one that is unsettled.
func (p *Partition) delayedPastFloor() (count int) {
	for _, m := range p.messages[p.floor()-1:] {
		if m.head.Delay > 0 {
			count++
		}
	}
	return count
}

// problemWithSnapshot returns how a queue differs from the one that its snapshot restores to, or "".
func problemWithSnapshot(q *queue.Queue, limits machine.Limits) string {
	restored, err := queue.Restore(limits, slices.Concat(q.Snapshot()()...))
	if err != nil {
		return fmt.Sprintf("its snapshot cannot be restored: %v", err)
	}
	if difference := firstDifference(stateOf(restored), stateOf(q)); difference != "" {
		return "once it is restored from a snapshot, its state" + difference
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
