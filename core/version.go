package core

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// followVersion wakes every leader when the cluster's version has risen, so that idle partitions are upgraded too.
func (b *Broker) followVersion() {
	if b.version == b.env.Version {
		return
	}
	b.version = b.env.Version
	for _, l := range b.leaders() {
		b.busy.Add(l)
	}
}

// awaitsUpgrade reports whether a partition that was restored from a backup of version 1 should propose nothing until the
// cluster is at version 2. An entry of version 1 would expire every message whose TTL has passed since the backup.
// If a member cannot or will not run version 2, the wait would never end, so there is none.
func (l *leader) awaitsUpgrade() bool {
	b := l.broker
	if b.env.Version >= wire.Version2 || !l.queue.Suspended() {
		return false
	}
	objects := func(m catalog.Member) bool { return b.cfg.Heartbeats.RefusesVersion(m.ID, wire.Version2) }
	return !slices.ContainsFunc(b.catalog.Members, objects)
}

// upgrade adds a command that takes the partition to the cluster's version, if it is behind. The command
// goes to the front of the batch, since the others may have come with fields of the new version.
func (l *leader) upgrade() {
	b := l.broker
	if l.clusterVersion >= b.env.Version {
		return
	}
	l.clusterVersion = b.env.Version
	var cmd queue.Command = &queue.Upgrade{To: b.env.Version, Limits: queue.LimitsOf(b.cfg.Limits), IgnoresPriority: ignoresPriority(l.topic)}
	l.commands = slices.Insert(l.commands, 0, cmd)
}
