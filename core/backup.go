package core

import (
	"fmt"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A backupState is a snapshot of the queue, kept while a backup copies it in parts.
type backupState struct {
	backup      wire.BackupID
	header      wire.BackupResult // What every part's answer says about the whole.
	encoded     [][]byte          // Nil while it is being encoded.
	whenEncoded func()            // It answers the last call that has come meanwhile.
}

// backup serves one step of a backup. The steps are numbered as in Take, in package node/backup, which sends them:
//
//  1. Freeze logs a backup pin, which stops the outbox and all trimming.
//  2. CopyState copies the queue's state. All partitions' outboxes are frozen by then, so no message is
//     passing between them, and states that are taken at different moments fit together.
//  3. Thaw lets the outbox go on.
//  4. CopyMessages copies the messages, which never change and which the pin still keeps.
//  5. CopyCatalog is served by a front end, and never comes here.
//  6. Unpin lets trimming go on.
//
// A pin expires unless it is renewed. The copying steps change nothing, so they take no entry.
func (l *leader) backup(c caller, op *wire.BackupOp) {
	switch op.Step {
	case wire.CopyState:
		l.afterBarrier(func() { l.copyState(c, op) })
	case wire.CopyMessages:
		l.serveByReading(c, func() { l.copyMessages(c, op) })
	default:
		l.submit(c, op.Request, nil, op)
	}
}

func (l *leader) copyMessages(c caller, op *wire.BackupOp) {
	until := min(op.Until, l.queue.Next())
	if op.From >= until {
		l.answerRead(c, &wire.Messages{})
		return
	}
	runs := l.queue.Present(op.From, until, api.MaxMessages)
	l.readWithMissing(runs, l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
		answer := &wire.Messages{}
		messages = l.unbroken(messages)
		// Next tells that the offsets before it are in gaps where the answer lacks them. Only the pin proves that the backup's state has those gaps too.
		next := min(l.queue.SkipGap(op.From), until)
		if len(messages) > 0 && messages[0].Offset == next {
			next = messages[len(messages)-1].Offset + 1
		}
		answer.Messages = withoutMissing(messages)
		if hasGaps := int(next-op.From) > len(answer.Messages); hasGaps && l.queue.KeptFor(op) {
			answer.Next = next
		}
		l.answerMessages(c, answer, err)
	})
}

// copyState answers with a part of the state, which is snapshotted when a backup first asks for it.
// The result is empty if the backup's pin has not kept the outbox frozen all along.
func (l *leader) copyState(c caller, op *wire.BackupOp) {
	b := l.broker
	if !l.queue.OutboxFrozenBy(op) {
		b.answer(c, &wire.BackupResult{})
		return
	}
	i := slices.IndexFunc(l.backupStates, func(s *backupState) bool { return s.backup == op.Backup && s.header.Since == op.Since })
	if i < 0 {
		i = len(l.backupStates)
		l.backupStates = append(l.backupStates, l.snapshotFor(op))
	}
	state := l.backupStates[i]
	answer := func() { b.answer(c, wire.PartOf(state.header, state.encoded, op.At, b.cfg.Limits.ReplyBytes)) }
	if state.encoded == nil {
		state.whenEncoded = answer
		return
	}
	answer()
}

func (l *leader) snapshotFor(op *wire.BackupOp) *backupState {
	state := &backupState{
		backup: op.Backup,
		header: wire.BackupResult{
			Since: op.Since,
			Index: l.replica.Applied(),
			First: max(l.queue.Kept(), l.firstStored()),
			Next:  l.queue.Next(),
		},
	}
	b := l.broker
	encode := l.queue.Snapshot()
	var encoded [][]byte
	b.env.ComputeIf(l.Size() > b.cfg.Limits.ChunkBytes, func() { encoded = encode() }, func() {
		state.encoded = encoded
		if state.whenEncoded != nil {
			state.whenEncoded()
		}
	})
	return state
}

// pruneBackupStates drops the snapshots of backups that have thawed or expired. So there are never more than the queue has pins.
func (l *leader) pruneBackupStates() {
	l.backupStates = slices.DeleteFunc(l.backupStates, func(s *backupState) bool {
		return !l.queue.OutboxFrozenBy(&wire.BackupOp{Backup: s.backup, Since: s.header.Since})
	})
}

// StateIsSending reports whether a partition's state has messages that are on their way to other topics.
func StateIsSending(state []byte) (bool, error) { return queue.HasOutbox(state) }

// StateFromBackup returns the state with which a partition goes on in a new cluster. It takes the
// state in the backup, or nil if that has none, and the range of the messages that have been
// restored, from first up to next. See [queue.Queue.Recover] for the epoch.
func StateFromBackup(limits machine.Limits, state []byte, epoch wire.Revision, first, next wire.Offset) ([][]byte, error) {
	q := queue.New(limits)
	if state != nil {
		var err error
		q, err = queue.Restore(limits, state)
		if err != nil {
			return nil, err
		}
	}
	if q.Next() != next {
		return nil, fmt.Errorf("%w: a state ends at offset %d, and its messages at %d", wire.ErrMalformed, q.Next(), next)
	}
	q.Recover(epoch, first, next)
	q.Suspend()
	return q.Snapshot()(), nil
}
