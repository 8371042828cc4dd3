package queue

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/wire"
)

// unblock ends the backoff of a key's messages or of all, or makes a dead letter of the message that blocks a key.
// It leaves alone the delays that messages were published with.
func (q *Queue) unblock(cmd *wire.Unblock) wire.Result {
	return q.decideOnceInGroup(cmd.TryID(), cmd.Request, cmd.Group, func(g *group) wire.Result {
		var blockers []wire.Offset
		for _, l := range g.lanes {
			blockers = l.appendInBackoff(blockers, cmd.Key)
		}
		slices.Sort(blockers)
		if cmd.Reject {
			blockers = blockers[:min(len(blockers), len(cmd.Key), 1)]
		}
		for _, offset := range blockers {
			l := g.laneOf(offset)
			msg, _ := l.tracked.Get(offset)
			if cmd.Reject {
				lastReason, _ := l.nackReasons.Get(offset)
				l.deadLetter(offset, msg, cmp.Or(cmd.Reason, lastReason, rejectReason))
			} else {
				l.endWait(offset, msg)
			}
		}
		return &wire.RedriveProgress{Count: uint64(len(blockers))}
	})
}

// appendInBackoff adds the messages of a key that are in backoff. With no key it adds all that are.
func (l *lane) appendInBackoff(offsets []wire.Offset, key string) []wire.Offset {
	add := func(offset wire.Offset, msg trackedMessage) bool {
		if msg.isInBackoff() {
			offsets = append(offsets, offset)
		}
		return true
	}
	if key == "" && l.backoff > 0 {
		l.tracked.Scan(add)
	}
	if kq, found := l.keyQueues.Get(l.config.Order.keyHash([]byte(key))); found && key != "" {
		for _, offset := range kq.tracked {
			msg, _ := l.tracked.Get(offset)
			add(offset, msg)
		}
	}
	return offsets
}
