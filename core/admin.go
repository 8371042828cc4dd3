package core

import (
	"cmp"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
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

// redrive serves one step of a redrive, in a partition of the dead-letter topic. It reads some dead letters
// that have not been sent back yet, and submits a command that puts those which match into the outbox.
func (l *leader) redrive(c caller, op *wire.Redrive) {
	until := cmp.Or(op.Until, l.queue.Next())
	toRead := op.Max
	if op.ByKey {
		toRead = api.MaxMessages // Few of them may have the key.
	}
	runs := l.queue.Unsettled(op.Group, op.From, until, max(toRead, minLookahead))
	l.readBodies(runs, l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
		if err != nil {
			l.answerUnreadable(c, err)
			return
		}
		l.finishReading(c)
		l.submit(c, op.TryID(), l.queue.Answer(op.Request), requeueCommand(op, until, messages))
	})
}

// requeueCommand returns the command that sends back those of some dead letters which a redrive asks for.
func requeueCommand(op *wire.Redrive, until wire.Offset, deadLetters []wire.StoredRecord) *queue.Requeue {
	cmd := &queue.Requeue{Once: op.Once, Group: op.Group, Next: until, Until: until}
	for _, m := range deadLetters {
		if len(cmd.Returns) >= op.Max {
			break
		}
		cmd.Next = m.Offset + 1
		entry, source, matches := redriveEntry(m.Record, op)
		switch {
		case !matches:
		case op.OwnOnly && isFromEarlierTopic(source, m.Stamp, op):
			cmd.Earlier++
		default:
			cmd.Returns = append(cmd.Returns, queue.Return{Offset: m.Offset, Entry: entry})
		}
	}
	return cmd
}

// isFromEarlierTopic reports whether a dead letter was made by an earlier topic with the name of the redrive's.
// Dead letters of cluster version 1 do not name their source, and are judged by when they were stored.
func isFromEarlierTopic(source wire.TopicID, storedAt wire.Stamp, op *wire.Redrive) bool {
	if source == op.Topic {
		return false
	}
	return source != 0 || storedAt < op.Since
}

// redriveEntry returns the outbox entry that takes a dead letter back, and the topic that made it, if it names one.
// The dead letter matches if it comes from the redrive's topic and group, and has the redrive's key if that asks for one.
func redriveEntry(raw wire.RawRecord, op *wire.Redrive) (entry wire.OutboxEntry, source wire.TopicID, matches bool) {
	var dead wire.Record
	err := wire.Decode(raw, &dead)
	if err != nil || op.ByKey && dead.Key != op.Key {
		return wire.OutboxEntry{}, 0, false
	}
	record, partition, _, matches := api.FromDeadLetter(dead, op.Origin)
	if int(partition) >= op.Partitions { // It comes from an earlier topic of that name, which had more partitions.
		partition = api.PartitionOf(record.Key, max(op.Partitions, 1))
	}
	record.Only = op.Only
	return wire.OutboxEntry{To: wire.ShardOf(op.Topic, partition), Record: wire.Encode(nil, &record)}, dead.Source, matches
}
