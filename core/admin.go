package core

import (
	"github.com/detq/detq/internal/wire"
)

// seek submits a seek. One to a time is first turned into one to an offset, since the queue cannot read messages' stamps.
func (l *leader) seek(c caller, op *wire.Seek) {
	seekTo := func(to wire.Offset, err error) {
		if err != nil {
			l.answerUnreadable(c, err)
			return
		}
		l.finishReading(c)
		l.submit(c, op.TryID(), l.queue.Answer(op.Request), &wire.Seek{Once: op.Once, Group: op.Group, To: to})
	}
	if op.Since == 0 {
		seekTo(op.To, nil)
		return
	}
	l.serveByReading(c, func() { l.locate(op.To, op.Since, seekTo) })
}
