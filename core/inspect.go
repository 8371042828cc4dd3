package core

import (
	"maps"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// InspectEntry decodes an entry of a partition's log, so that the simulator can show it to people.
func InspectEntry(data []byte) (*queue.Entry, error) {
	entry := &queue.Entry{}
	return entry, wire.Decode(data, entry)
}

// InspectState decodes a snapshot of a partition, so that the simulator can show it to people.
func InspectState(limits machine.Limits, state []byte) (*queue.Queue, error) {
	return queue.Restore(limits, state)
}

// RecountStateMemory is the first result of [Broker.StateMemory], worked out afresh from the partitions' snapshots. The simulator compares the two.
func (b *Broker) RecountStateMemory() (int, error) {
	cat, err := catalog.Decode(b.catalog.Encode())
	if err != nil {
		return 0, err
	}
	total := cat.Memory()
	for _, shard := range slices.Sorted(maps.Keys(b.partitions)) {
		decoded, err := queue.Restore(b.cfg.Limits, b.partitions[shard].queue.Snapshot()()...)
		if err != nil {
			return 0, err
		}
		total += catalog.ReplicaBytes + decoded.Memory()
	}
	return total, nil
}
