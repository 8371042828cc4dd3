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
	backup  wire.BackupID
	header  wire.BackupResult // What every part's answer says about the whole.
	encoded []byte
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
		l.afterBarrier(func() { l.broker.answer(c, l.statePart(op)) })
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
	count := int(min(until-op.From, api.MaxMessages))
	l.readBodies(runFrom(op.From, count), l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
		l.answerMessages(c, &wire.Messages{Messages: messages}, err)
	})
}

// statePart returns a part of the state, which is snapshotted when a backup first asks for it.
// The result is empty if the backup's pin has not kept the outbox frozen all along.
func (l *leader) statePart(op *wire.BackupOp) *wire.BackupResult {
	if !l.queue.OutboxFrozenBy(op) {
		return &wire.BackupResult{}
	}
	i := slices.IndexFunc(l.backupStates, func(s backupState) bool { return s.backup == op.Backup && s.header.Since == op.Since })
	if i < 0 {
		i = len(l.backupStates)
		l.backupStates = append(l.backupStates, l.snapshotFor(op))
	}
	state := l.backupStates[i]
	return wire.PartOf(state.header, state.encoded, op.At, l.broker.cfg.Limits.ReplyBytes)
}

func (l *leader) snapshotFor(op *wire.BackupOp) backupState {
	return backupState{
		backup: op.Backup,
		header: wire.BackupResult{
			Since: op.Since,
			Index: l.replica.Applied(),
			First: max(l.queue.Kept(), l.firstStored()),
			Next:  l.queue.Next(),
		},
		encoded: slices.Concat(l.queue.Snapshot()()...),
	}
}

// pruneBackupStates drops the snapshots of backups that have thawed or expired. So there are never more than the queue has pins.
func (l *leader) pruneBackupStates() {
	l.backupStates = slices.DeleteFunc(l.backupStates, func(s backupState) bool {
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
