package queue

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// maxAgesSampled bounds how many tracked messages, and how many parked ones, are looked at for a group's oldest age.
// They are those with the lowest offsets. The search ends at the first that had no delay, which is mostly the very first.
const maxAgesSampled = 4096

// An ageSearch looks for the unsettled message of a group that has been due for longest.
//
// A message without a delay is due when it is stored, so among those the one with the lowest offset
// is the oldest. Only a delayed message with a still lower offset can have been due for longer.
type ageSearch struct {
	queue     *Queue
	undelayed wire.Offset // The lowest offset so far of an unsettled message that the delays do not list.
	due       wire.Stamp  // The earliest time so far at which a listed message was due, or now if none is.
}

// oldest returns the two candidates for the age of a group's oldest unsettled message.
//
// The first is the offset of the first unsettled message that had no delay, or else the partition's next offset.
// Only the store knows that message's age. The second is the greatest age among the delayed messages before it.
func (l *lane) oldest(now wire.Stamp) (undelayed wire.Offset, age time.Duration) {
	q := l.queue
	search := ageSearch{queue: q, undelayed: q.next, due: now}
	floor := l.floor()
	if _, msg, isTracked := l.covering(floor); !isTracked || !msg.delayedAt(now) {
		search.visit(floor, floor+1)
	}
	if search.undelayed == floor { // The usual case: the first unsettled message had no delay.
		return floor, 0
	}
	samples := 0
	l.tracked.Scan(func(offset wire.Offset, msg trackedMessage) bool {
		if !msg.delayedAt(now) {
			search.visit(offset, offset+wire.Offset(msg.count()))
		}
		samples++
		return offset < search.undelayed && samples < maxAgesSampled
	})
	samples = 0
	l.parkedOffsets.ascend(0, func(offset wire.Offset) bool {
		search.visit(offset, offset+1)
		samples++
		return offset < search.undelayed && samples < maxAgesSampled
	})
	search.visitDeferred(l)
	samples = 0
	for first, next := range l.own(l.cursor, q.next) {
		samples++
		if first >= search.undelayed || samples > maxAgesSampled {
			break
		}
		search.visitBacklog(first, next)
	}
	return search.undelayed, time.Duration(now - search.due)
}

// visit looks at the unsettled messages from first up to end, and stops at the first that had no delay.
func (s *ageSearch) visit(first, end wire.Offset) {
	end = min(end, s.undelayed)
	for run := range s.queue.delayRunsIn(first, end) {
		if run.offset != first {
			break
		}
		s.due = min(s.due, run.due)
		first = run.end()
	}
	if first < end {
		s.undelayed = first
	}
}

// visitBacklog is visit for a long stretch. It takes a part of the delay table at a glance if that lists every message in its range.
func (s *ageSearch) visitBacklog(from, until wire.Offset) {
	for _, part := range s.queue.delays.partsIn(from, min(until, s.undelayed)) {
		if part.first == from && part.next <= until && part.messages == int(part.next-from) {
			s.due = min(s.due, part.ranked(byOwnDelay, 0).due)
		} else {
			s.visit(from, min(part.next, until))
		}
		from = part.next
		if from >= s.undelayed {
			return
		}
	}
	s.visit(from, until)
}

// visitDeferred looks at a group's deferred messages. One that is held has been due since before its place says.
func (s *ageSearch) visitDeferred(l *lane) {
	if l.deferredCount == 0 {
		return
	}
	s.due = min(s.due, l.nextDeferred.due)
	for _, part := range l.deferredParts(0, s.undelayed) {
		mayHold := l.view() == byKeyDelay && len(part.holds) > 0
		if !mayHold || part.ranked(byOwnDelay, 0).due >= s.due {
			continue
		}
		for run := range l.deferredIn(part.first, part.next) {
			s.due = min(s.due, run.due)
		}
	}
}

// delayedAt reports whether the delay that a message was published with still runs at a time. A backoff does not count.
func (m trackedMessage) delayedAt(now wire.Stamp) bool {
	return m.state == stateWaiting && m.lease == 0 && m.due > now
}
