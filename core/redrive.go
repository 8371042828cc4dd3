package core

import (
	"cmp"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// redrive serves one step of a redrive, in a partition of the dead-letter topic. It reads some dead letters
// that have not been sent back yet, and submits a command that puts those which match into the outbox, or discards them.
func (l *leader) redrive(c caller, op *wire.Redrive) {
	if op.Mode.IsLook() {
		// Like any read, a look first proves that this node still leads. It must not keep memory from other reads meanwhile.
		l.finishReading(c)
		l.whileOpen(c, func() { l.lookAtDeadLetters(c, op, op.From) })
		return
	}
	until := cmp.Or(op.Until, l.queue.Next())
	runs := l.redriveCandidates(op, until)
	l.readBodies(runs, l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
		if err != nil {
			l.answerUnreadable(c, err)
			return
		}
		l.finishReading(c)
		cmd := requeueCommand(op, until, messages)
		if op.ChosenUntil != 0 {
			cmd.Next = nextAfterChosen(op, runs, messages, cmd.Next)
		}
		l.submit(c, op.TryID(), l.queue.Answer(op.Request), cmd)
	})
}

// redriveCandidates returns the messages that a step of a redrive reads.
func (l *leader) redriveCandidates(op *wire.Redrive, until wire.Offset) []wire.Run {
	if op.ChosenUntil != 0 {
		var outstanding []wire.Offset
		for _, offset := range op.Chosen {
			if len(l.queue.Unsettled(op.Group, offset, offset+1, 1)) > 0 {
				outstanding = append(outstanding, offset)
			}
		}
		return runsOf(outstanding)
	}
	toRead := op.Max
	if op.ByKey {
		toRead = api.MaxMessages // Few of them may have the key.
	}
	return l.queue.Unsettled(op.Group, op.From, until, max(toRead, minLookahead))
}

// nextAfterChosen returns where a redrive goes on after a step whose dead letters a front end has chosen. The step has been
// through the messages that it has read up to an offset. If no chosen one is left, it also passes those that were not chosen.
func nextAfterChosen(op *wire.Redrive, chosen []wire.Run, read []wire.StoredRecord, through wire.Offset) wire.Offset {
	switch {
	case len(chosen) == 0:
		return op.ChosenUntil
	case len(read) == 0: // The first was dropped during the read, and perhaps not the others.
		return chosen[0].Offset + 1
	case through < chosen[len(chosen)-1].Next():
		return through
	default:
		return op.ChosenUntil
	}
}

// requeueCommand returns the command that takes those of some dead letters which a redrive asks for.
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
		case op.Leaves(source, m.Stamp):
			cmd.Earlier++
		case op.Mode == wire.Discard:
			cmd.Returns = append(cmd.Returns, queue.Return{Offset: m.Offset})
		default:
			cmd.Returns = append(cmd.Returns, queue.Return{Offset: m.Offset, Entry: entry})
		}
	}
	return cmd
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

// lookAtDeadLetters answers a look with the first of the outstanding messages from an offset on.
func (l *leader) lookAtDeadLetters(c caller, op *wire.Redrive, from wire.Offset) {
	if op.Group != 0 && !l.queue.HasGroup(op.Group) {
		l.answerRead(c, &wire.Failed{Cause: wire.NoSuchGroup})
		return
	}
	until := cmp.Or(op.Until, l.queue.Next())
	runs := l.outstanding(op, from, min(until, l.queue.Next()))
	l.readBodies(runs, min(l.broker.cfg.Limits.ReplyBytes, wire.LookBytes), func(messages []wire.StoredRecord, err error) {
		if err == nil && len(messages) == 0 && len(runs) > 0 {
			// They were dropped meanwhile. An answer without messages would say that none is left.
			l.lookAtDeadLetters(c, op, runs[0].Offset+1)
			return
		}
		if op.Mode == wire.LookAtHeads {
			dropBodies(messages)
		}
		l.answerMessages(c, &wire.Messages{Next: until, Messages: messages}, err)
	})
}

// outstanding returns the first messages between two offsets that a redrive has yet to take. Before the first redrive, those are all.
func (l *leader) outstanding(op *wire.Redrive, from, until wire.Offset) []wire.Run {
	if op.Group != 0 {
		return l.queue.Unsettled(op.Group, from, until, op.Max)
	}
	from = l.queue.SkipGap(max(from, l.queue.First(), l.firstStored()))
	if from >= until {
		return nil
	}
	return l.queue.Present(from, until, op.Max)
}

// dropBodies gives each message a new record without its body.
func dropBodies(messages []wire.StoredRecord) {
	for i := range messages {
		var record wire.Record
		err := wire.Decode(messages[i].Record, &record)
		if err == nil {
			record.Body = nil
			messages[i].Record = wire.Encode(nil, &record)
		}
	}
}
