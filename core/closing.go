package core

import (
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// closedReportInterval is how often the node manager is told again that a partition
// has closed. The report may have been lost, or the node manager may have a new leader.
const closedReportInterval = 250 * time.Millisecond

// closeState is how far a leader has got in closing its partition of a deleted topic.
//
// The partition first logs a Close, after which it can confirm no publish. When all partitions have reported that, the topic's
// name may be used again. It then ships what is left in its outbox, and only when it reports that too are its replicas deleted.
type closeState struct {
	proposed bool                 // This leader has proposed the Close.
	reported peer.PartitionClosed // The last report.
	reportAt wire.Stamp           // When to repeat it.
}

// closing reports whether the topic has been deleted. The log may say so before this node's catalog does.
func (l *leader) closing() bool { return l.topic.Deleted || l.queue.Closed() }

// serveClosing serves only backups, which must include what is still in the outbox.
// Other callers are told to retry, and hear of the deletion from the catalog.
func (l *leader) serveClosing(c caller, call *peer.Call) {
	if op, isBackup := call.Op.(*wire.BackupOp); isBackup {
		l.backup(c, op)
	} else {
		l.broker.answer(c, &wire.Retry{})
	}
}

// whileOpen serves a read after a barrier, unless the partition has closed by then.
// A closed queue has no messages, so the read would show a deleted topic as an empty one.
func (l *leader) whileOpen(c caller, serve func()) {
	serveIfOpen := func() {
		if l.queue.Closed() {
			l.answerRead(c, &wire.Retry{})
		} else {
			serve()
		}
	}
	l.afterBarrier(func() { l.serveByReading(c, serveIfOpen) })
}

// advanceClose takes the next step in closing the partition, if its topic has been deleted. It returns when to call it again.
func (l *leader) advanceClose(now wire.Stamp) wire.Stamp {
	switch {
	case !l.closing():
		return queue.Never
	case min(l.clusterVersion, l.broker.env.Version) < wire.Version2:
		// Version 1 has no Close. The cluster's version has risen, and this node is about to follow it.
		return now.Add(closedReportInterval)
	case l.queue.Closed():
		l.reportClosed(now)
		return l.closeState.reportAt
	case !l.closeState.proposed:
		l.closeState.proposed = true
		l.commands = append(l.commands, &queue.Close{})
	}
	return queue.Never // Applying the Close wakes the leader.
}

// reportClosed tells the node manager that the partition has closed, and whether its replicas can go.
func (l *leader) reportClosed(now wire.Stamp) {
	b := l.broker
	state := &l.closeState
	report := peer.PartitionClosed{Shard: l.shard, Done: !l.queue.Needed()}
	if report == state.reported && now < state.reportAt {
		return
	}
	state.reported = report
	state.reportAt = now.Add(closedReportInterval)
	if manager, _ := b.cfg.Heartbeats.Leader(wire.ManagerShard); manager != 0 {
		b.env.Send(manager, &report)
	}
}
