package queue

import (
	"cmp"

	"github.com/detq/detq/internal/wire"
)

// unblock ends the backoff of a key's messages or of all, or makes a dead letter of the message that blocks a key.
// It leaves alone the delays that messages were published with.
func (q *Queue) unblock(cmd *wire.Unblock) wire.Result {
	return q.decideOnceInGroup(cmd.TryID(), cmd.Request, cmd.Group, func(g *group) wire.Result {
		blockers := g.inBackoff(cmd.Key)
		if cmd.Reject {
			blockers = blockers[:min(len(blockers), len(cmd.Key), 1)]
		}
		for _, offset := range blockers {
			msg, _ := g.tracked.Get(offset)
			if cmd.Reject {
				lastReason, _ := g.nackReasons.Get(offset)
				g.deadLetter(offset, msg, cmp.Or(cmd.Reason, lastReason, rejectReason))
			} else {
				g.putBack(offset, msg, stateReady, 0)
			}
		}
		return &wire.RedriveProgress{Count: uint64(len(blockers))}
	})
}

// isInBackoff reports whether the message waits for a time since a consumer has given it back.
func (m trackedMessage) isInBackoff() bool { return m.state == stateWaiting && m.lease != 0 }

// inBackoff returns the messages of a key that are in backoff, lowest offset first. With no key it returns all that are.
func (g *group) inBackoff(key string) (offsets []wire.Offset) {
	add := func(offset wire.Offset, msg trackedMessage) bool {
		if msg.isInBackoff() {
			offsets = append(offsets, offset)
		}
		return true
	}
	if key == "" {
		g.tracked.Scan(add)
		return offsets
	}
	if kq, found := g.keyQueues.Get(g.config.Order.keyHash([]byte(key))); found {
		for _, offset := range kq.tracked {
			msg, _ := g.tracked.Get(offset)
			add(offset, msg)
		}
	}
	return offsets
}
