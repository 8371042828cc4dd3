package queue

import (
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// Close is the command that ends the life of a deleted topic's partition. The messages and groups are dropped,
// but the outbox stays until it has been shipped. Later requests get no answer from the queue, so their
// senders are told that the topic is gone.
type Close struct{}

// Code implements [wire.Coder].
func (*Close) Code(c *wire.Codec) {
	if c.Reading() && !c.Since(wire.Version2) {
		c.Fail("an entry of version 1 closes its partition")
	}
}

func (q *Queue) close() {
	q.Marks.ReachIf(q.outbox.count > 0, mark.ClosedWithOutbox)
	q.closed = true
	q.groups = nil
	q.indexGroups()
	q.first = q.next
	q.timeline = timeline{}
	q.dropAllDelays()
	q.priorities = priorityTable{}
}

// appliesAfterClose reports whether a closed queue still carries out a command.
func appliesAfterClose(cmd Command) bool {
	switch cmd.(type) {
	case *ClearOutbox, *wire.BackupOp, *Upgrade:
		return true
	default:
		return false
	}
}

// Closed reports whether a [Close] has been applied.
func (q *Queue) Closed() bool { return q.closed }

// Needed reports whether a closed partition must not be deleted yet: its outbox has entries, or a backup has pinned it.
func (q *Queue) Needed() bool { return q.outbox.count > 0 || q.backupPins.anyBefore(wire.Unpin) }
