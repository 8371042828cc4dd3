package core

import (
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// read answers a call that reads messages by offset or by time, and leases nothing.
func (l *leader) read(c caller, op *wire.Read) {
	next := l.queue.Next()
	l.locate(op.From, op.Since, func(from wire.Offset, err error) {
		from = max(from, l.queue.First())
		if err != nil || from >= next || op.Max == 0 {
			l.answerMessages(c, &wire.Messages{Next: next}, err)
			return
		}
		count := int(min(next-from, wire.Offset(op.Max)))
		l.readBodies(runFrom(from, count), l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
			trimmedMeanwhile := err == nil && len(messages) == 0 && l.queue.First() > from
			if trimmedMeanwhile {
				l.read(c, op) // An answer without messages would say that the partition ends here.
				return
			}
			l.answerMessages(c, &wire.Messages{Next: next, Messages: beforeGap(messages)}, err)
		})
	})
}

// beforeGap returns the messages up to the first offset that is missing among them. A read that goes to the disk
// several times can be overtaken by a trim, and its client would take the gap for messages that were lost.
func beforeGap(messages []wire.StoredRecord) []wire.StoredRecord {
	for i := 1; i < len(messages); i++ {
		if messages[i].Offset != messages[i-1].Offset+1 {
			return messages[:i]
		}
	}
	return messages
}

// locate calls found with the offset of the first message that is at or after both
// from and since. If there is no such message, the offset is at or past the partition's end.
func (l *leader) locate(from wire.Offset, since wire.Stamp, found func(wire.Offset, error)) {
	if since == 0 {
		found(from, nil)
		return
	}
	offset := l.queue.Next()
	l.readStore(store.Query{From: from, Since: since, Count: 1}, func(batches []wire.Batch, err error) {
		if len(batches) > 0 {
			offset = batches[0].First
		}
		found(offset, err)
	})
}

// answerMessages answers a call with messages, unless reading them has failed.
func (l *leader) answerMessages(c caller, answer *wire.Messages, readErr error) {
	if readErr != nil {
		l.answerUnreadable(c, readErr)
		return
	}
	l.answerRead(c, answer)
}

// answerUnreadable answers a call that has run into a damaged segment, which the store has
// already reported in the operator's log. While a repair may still succeed, the caller is told to retry.
func (l *leader) answerUnreadable(c caller, err error) {
	if l.replica.Unrepairable() {
		l.answerRead(c, &wire.Failed{Cause: wire.Unreadable, Detail: err.Error()})
	} else {
		l.answerRead(c, &wire.Retry{})
	}
}
