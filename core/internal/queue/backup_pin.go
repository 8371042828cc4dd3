package queue

import (
	"slices"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// maxBackupPins bounds the backups that a partition knows of. At the bound, a new backup
// takes the place of one that has ended, and is refused if none has.
const maxBackupPins = 8

// A backupPin is one backup's claim on the partition. It goes through three steps:
//
//   - [wire.Freeze]: the outbox neither ships nor clears, and nothing is trimmed. While every outbox is frozen no
//     message passes between partitions, so snapshots that are taken at different moments fit together.
//   - [wire.Thaw]: the outbox works again. Still nothing is trimmed, so that the backup can copy the messages.
//   - [wire.Unpin]: the backup has ended. The pin stays until it expires, so that a late copy of the freeze does nothing.
//
// The step only advances, so late copies of a command do no harm. A pin expires unless it is renewed.
type backupPin struct {
	backup wire.BackupID
	since  wire.Stamp // When the freeze was applied.
	until  wire.Stamp // When the pin expires.
	step   wire.BackupStep
}

func (p *backupPin) Code(c *wire.Codec) {
	wire.Fixed(c, &p.backup)
	wire.Int(c, &p.since)
	wire.Int(c, &p.until)
	wire.Uint(c, &p.step)
}

type backupPins []backupPin

func (pins *backupPins) expire(now wire.Stamp) {
	*pins = slices.DeleteFunc(*pins, func(p backupPin) bool { return p.until <= now })
}

// deadline returns when the first pin expires.
func (pins backupPins) deadline() wire.Stamp {
	first := Never
	for _, p := range pins {
		first = min(first, p.until)
	}
	return first
}

// anyBefore reports whether some backup has yet to reach a step.
func (pins backupPins) anyBefore(step wire.BackupStep) bool {
	return slices.ContainsFunc(pins, func(p backupPin) bool { return p.step < step })
}

// OutboxFrozen reports whether a backup has frozen the outbox.
func (q *Queue) OutboxFrozen() bool { return q.backupPins.anyBefore(wire.Thaw) }

// OutboxFrozenBy reports whether the pin that a backup's operation names has kept the outbox frozen ever since it began.
func (q *Queue) OutboxFrozenBy(op *wire.BackupOp) bool {
	return slices.ContainsFunc(q.backupPins, func(p backupPin) bool {
		return p.backup == op.Backup && p.since == op.Since && p.step == wire.Freeze
	})
}

// KeptFor reports whether the pin that a backup's operation names has kept all messages ever since it began.
func (q *Queue) KeptFor(op *wire.BackupOp) bool {
	return slices.ContainsFunc(q.backupPins, func(p backupPin) bool {
		return p.backup == op.Backup && p.since == op.Since && p.step != wire.Unpin
	})
}

// stepBackup creates, renews or advances a backup's pin. The result has the pin's start time,
// or zero if the pin has expired, which tells the backup that it cannot be consistent.
func (q *Queue) stepBackup(cmd *wire.BackupOp) wire.Result {
	i := slices.IndexFunc(q.backupPins, func(p backupPin) bool { return p.backup == cmd.Backup })
	if i < 0 && cmd.Step == wire.Freeze {
		if len(q.backupPins) >= maxBackupPins {
			ended := slices.IndexFunc(q.backupPins, func(p backupPin) bool { return p.step == wire.Unpin })
			if ended < 0 {
				return &wire.Failed{Cause: wire.BackupsFull}
			}
			q.backupPins = slices.Delete(q.backupPins, ended, ended+1)
		}
		q.Marks.Reach(mark.OutboxFrozen)
		i = len(q.backupPins)
		q.backupPins = append(q.backupPins, backupPin{backup: cmd.Backup, since: q.now, step: wire.Freeze})
	}
	if i < 0 {
		return &wire.BackupResult{}
	}
	pin := &q.backupPins[i]
	// The start time proves that this pin is the one that the backup knows, and not a later one that a late copy of
	// the freeze has made. Unpinning needs no proof, because the answer to the freeze may have been lost.
	needsProof := cmd.Step != wire.Freeze && cmd.Step != wire.Unpin
	if needsProof && cmd.Since != pin.since {
		return &wire.BackupResult{}
	}
	pin.until = q.now.Add(wire.BackupLease)
	if cmd.Step == wire.Thaw || cmd.Step == wire.Unpin {
		pin.step = max(pin.step, cmd.Step)
	}
	return &wire.BackupResult{Since: pin.since}
}
