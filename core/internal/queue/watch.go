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

// HasSettled reports whether a group, which must exist, is done with a message that has a key.
func (q *Queue) HasSettled(id wire.GroupID, offset wire.Offset, key KeyHash) bool {
	g := q.group(id)
	if _, _, tracked := g.covering(offset); tracked || offset >= g.cursor || q.HasDeferred(id, offset) {
		return false
	}
	parked, _ := g.parkedByKey.Get(key)
	for parked.count > 0 && parked.first < offset {
		parked.pop()
	}
	return parked.first != offset
}

// HasDeferred reports whether a group, which must exist, has deferred a message.
func (q *Queue) HasDeferred(id wire.GroupID, offset wire.Offset) bool {
	for range q.group(id).deferredIn(offset, offset+1) {
		return true
	}
	return false
}

// Deferred counts the messages that a group, which must exist, has deferred, and reports whether any of them is due.
func (q *Queue) Deferred(id wire.GroupID) (count int, anyDue bool) {
	g := q.group(id)
	return g.deferredCount, g.anyDeferredDue()
}

// DedupRecords returns the records of each dedup table, in a form that does not show how they are cut into parts.
func (q *Queue) DedupRecords() (records [][]byte) {
	for _, table := range q.dedupTables() {
		records = append(records, table.flat())
	}
	return records
}
