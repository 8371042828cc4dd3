package core

import (
	"maps"
	"slices"

	"github.com/detq/detq/core/internal/queue"
)

// followVersion wakes every leader when the cluster's version has risen, so that partitions at rest rise too.
func (b *Broker) followVersion() {
	if b.version == b.env.Version {
		return
	}
	b.version = b.env.Version
	for _, shard := range slices.Sorted(maps.Keys(b.partitions)) {
		if l := b.partitions[shard].leader; l != nil {
			b.busy.Add(l)
		}
	}
}

// upgrade proposes that the partition rise to the cluster's version. That goes ahead of
// the commands that have gathered, since they may have come with fields of the new version.
func (l *leader) upgrade() {
	b := l.broker
	if l.clusterVersion >= b.env.Version {
		return
	}
	l.clusterVersion = b.env.Version
	l.commands = slices.Insert(l.commands, 0, queue.Command(&queue.Upgrade{To: b.env.Version, Limits: queue.LimitsOf(b.cfg.Limits)}))
}
