package core

import (
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// evictInterval gives a checkpoint time to free the space of evicted messages, before more are evicted.
const evictInterval = 500 * time.Millisecond

// anyVoterAt reports whether the disk of any live voter is under at least this much pressure.
// Every voter stores every message, so the fullest disk decides for the partition.
func (l *leader) anyVoterAt(pressure peer.DiskPressure) bool {
	isAt := func(voter wire.ReplicaID) bool { return l.broker.cfg.Heartbeats.DiskPressure(voter.Node()) >= pressure }
	return slices.ContainsFunc(l.replica.Voters(), isAt)
}

// noteEvictable keeps the leader in the broker's list for as long as it has something to evict.
func (l *leader) noteEvictable() {
	if l.queue.CanEvict() || l.queue.MaySift() {
		l.broker.evictable.Set(l.shard, l)
	} else {
		l.broker.evictable.Delete(l.shard)
	}
}

// evictIfDiskFull drops settled messages before their retention ends, in the partitions that have a voter on a full disk.
func (b *Broker) evictIfDiskFull() {
	if !b.cfg.Heartbeats.AnyDiskFull() {
		return
	}
	// An exhausted disk cannot wait for the interval: once its WAL is full, not even an eviction can be logged.
	threshold := peer.PressureExhausted
	if b.env.Now >= b.evictAt {
		threshold = peer.PressureFull
		b.evictAt = b.env.Now.Add(evictInterval)
	}
	for _, l := range b.evictable.Values() {
		switch {
		case !l.anyVoterAt(threshold) || l.awaitsOwnEntry():
			continue
		case l.queue.CanEvict():
			l.commands = append(l.commands, &queue.Evict{})
		case l.sifter.pass == nil:
			l.sifter.diskBytes = l.queue.UnsettledBytes()/2 + 1
		}
		b.busy.Add(l)
	}
}
