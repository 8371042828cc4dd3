package core

import (
	"slices"

	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// read answers a call that reads messages by offset or by time, and leases nothing.
func (l *leader) read(c caller, op *wire.Read) {
	next := l.queue.Next()
	if op.Watch && !slices.Contains(l.readers, c.node) {
		l.readers = append(l.readers, c.node)
	}
	l.locate(op.From, op.Since, func(from wire.Offset, err error) {
		if err != nil || op.Max == 0 {
			first := l.queue.First()
			l.answerMessages(c, &wire.Messages{First: first, Next: next}, err)
			return
		}
		l.readFrom(c, from, next, op.Max)
	})
}

// wakeReaders tells the front ends that have reads waiting that the partition has a new message.
func (l *leader) wakeReaders() {
	for _, node := range l.readers {
		l.broker.env.Send(node, &peer.Wake{Shard: l.shard})
	}
	l.readers = nil
}

// readFrom answers a read with up to count messages between two offsets.
func (l *leader) readFrom(c caller, from, next wire.Offset, count int) {
	first := min(l.queue.First(), next)
	from = l.queue.SkipGap(max(from, first, l.firstStored()))
	if from >= next {
		l.answerRead(c, &wire.Messages{First: first, Next: next})
		return
	}
	l.readWithMissing(l.queue.Present(from, next, count), l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
		messages = l.unbroken(messages)
		if len(messages) > 0 {
			from = messages[len(messages)-1].Offset + 1
		}
		messages = withoutMissing(messages)
		if err == nil && len(messages) == 0 {
			l.readFrom(c, from, next, count) // They were dropped meanwhile. An answer without messages would say that the partition ends here.
			return
		}
		l.answerMessages(c, &wire.Messages{First: first, Next: next, Messages: messages}, err)
	})
}

// unbroken returns the messages up to the first offset that is missing among them, and is in no gap. A read that goes to
// the disk several times can be overtaken by a trim, and its client would take what is missing for messages that were lost.
func (l *leader) unbroken(messages []wire.StoredRecord) []wire.StoredRecord {
	for i := 1; i < len(messages); i++ {
		if messages[i].Offset > l.queue.SkipGap(messages[i-1].Offset+1) {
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
