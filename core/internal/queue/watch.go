package queue

import "github.com/detq/detq/internal/wire"

// A Watcher follows a queue through the stages of one entry. It must not change the queue, nor keep the effects' slice.
// The reference model in package queuetest is one. In production nothing watches.
type Watcher interface {
	// Advanced is called when the time has moved on to the entry's stamp, and all that was due has ended.
	Advanced(q *Queue, stamp wire.Stamp)
	// Applied is called after each command, with its effects.
	Applied(q *Queue, cmd Command, effects []Effect)
	// Finished is called at the end of the entry, with the effects that belong to no command.
	Finished(q *Queue, effects []Effect)
}

// HasSettled reports whether a group, which must exist, is done with a message.
func (q *Queue) HasSettled(id wire.GroupID, offset wire.Offset) bool {
	l := q.group(id).laneOf(offset)
	_, _, isTracked := l.covering(offset)
	return !isTracked && offset < l.cursor && l.parkedOffsets.bit(offset) == 0 && !q.HasDeferred(id, offset)
}

// HasDeferred reports whether a group, which must exist, has deferred a message.
func (q *Queue) HasDeferred(id wire.GroupID, offset wire.Offset) bool {
	for range q.group(id).base().deferredIn(offset, offset+1) {
		return true
	}
	return false
}

// Deferred counts the messages that a group, which must exist, has deferred, and reports whether any of them is due.
func (q *Queue) Deferred(id wire.GroupID) (count int, anyDue bool) {
	l := q.group(id).base()
	return l.deferredCount, l.anyDeferredDue()
}

// DedupRecords returns the records of each dedup table, in a form that does not show how they are cut into parts.
func (q *Queue) DedupRecords() (records [][]byte) {
	for _, table := range q.dedupTables() {
		records = append(records, table.flat())
	}
	return records
}

// PrioritiesForgottenUntil returns the offset before which every message counts as priority 0.
func (q *Queue) PrioritiesForgottenUntil() wire.Offset { return q.priorities.forgottenUntil }

// Credit returns what is left of the last grant of a group, which must exist.
func (q *Queue) Credit(id wire.GroupID) int { return q.group(id).credit }
