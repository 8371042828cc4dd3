package queue

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// NoteUse is the command that says that a consumer of a group has been seen, though it has neither leased nor settled a message.
// A leader logs it now and then for a group that can expire, so that the next leader need not begin to count from nothing.
type NoteUse struct{ Group wire.GroupID }

// Code implements [wire.Coder].
func (m *NoteUse) Code(c *wire.Codec) { wire.Uint(c, &m.Group) }

func (q *Queue) noteUse(cmd *NoteUse) {
	if g := q.groupToChange(cmd.Group); g != nil {
		g.noteUse()
	}
}

func (g *group) noteUse() {
	if g.config.ExpireAfter > 0 {
		g.lastUsed = g.queue.now
	}
}

// Use returns when the log last shows a consumer of a group, and how long after that the group expires. That is zero if it never does.
func (q *Queue) Use(id wire.GroupID) (lastUsed wire.Stamp, expireAfter time.Duration) {
	if g := q.group(id); g != nil {
		return g.lastUsed, g.config.ExpireAfter
	}
	return 0, 0
}
