package queue

import "github.com/detq/detq/internal/wire"

// A readyEntry is an entry in one of a group's two ready lists, which have what a fetch could get next from behind the cursor.
//
// A message with no attempt is in readyNew, by its offset. A message with one is in readyReturned, by when it
// came back. Each ready message or run without a key has its own entry. A key that a fetch may have gets
// one entry, for its first message. The zero value stands for no entry.
type readyEntry struct {
	timer    // Only a returned message has a time.
	returned bool
}

// hasReturned reports whether a ready message counts as returned, and not as new. Version 1 treats all as new.
func (l *lane) hasReturned(msg trackedMessage) bool { return msg.attempt > 0 && !l.queue.atVersion1() }

func (l *lane) readyEntryOf(offset wire.Offset, msg trackedMessage) readyEntry {
	if l.hasReturned(msg) {
		return readyEntry{timer{msg.due, offset}, true}
	}
	return readyEntry{timer: timer{offset: offset}}
}

func (l *lane) addReady(entry readyEntry, key KeyHash) {
	switch {
	case entry.returned:
		l.readyReturned.Set(entry.timer)
	case entry.offset != 0:
		l.readyNew.Set(entry.offset, key)
	}
}

func (l *lane) removeReady(entry readyEntry) {
	if entry.returned {
		l.readyReturned.Delete(entry.timer)
	} else {
		l.readyNew.Delete(entry.offset)
	}
}

// anyReady reports whether some message behind the cursor can be delivered.
func (l *lane) anyReady() bool { return l.readyNew.Len() > 0 || l.readyReturned.Len() > 0 }

// relistReturned moves the returned messages from readyNew, where version 1 has them, to readyReturned.
func (l *lane) relistReturned() {
	for _, offset := range l.readyNew.Keys() {
		msg, isTracked := l.tracked.Get(offset)
		if isTracked && l.hasReturned(msg) {
			l.readyNew.Delete(offset)
			l.track(offset, msg)
		}
	}
}
