package core

import (
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Bounds on one step of a pass.
const (
	repliesPerSift  = 4
	messagesPerSift = 16_384
)

// A sifter frees the settled messages that lie behind unsettled ones. It goes through them in passes. In each step of a pass
// it reads some that the queue names, and logs their sizes in a [queue.Sift]. One step runs at a time.
type sifter struct {
	pass *siftPass // Nil between passes.

	dueAt     wire.Stamp // When the next pass for retention is due. It is zero while there is nothing to sift.
	appended  uint64     // The bytes that have been stored since the last pass began.
	diskBytes uint64     // How many a full disk has asked for.

	// These are about the last pass.
	began      wire.Stamp
	beganAfter wire.Index // The last entry that was applied then.
	restsUntil wire.Stamp // It has found nothing, so the next one for room waits until then.
}

type siftPass struct {
	cause queue.SiftCause
	from  wire.Offset
	freed uint64
	// A step is under way while one of these is set.
	reading, proposed bool
}

// sift takes the next step in sifting, if that is due, and returns when to call it again.
func (l *leader) sift(now wire.Stamp) wire.Stamp {
	s := &l.sifter
	if s.pass != nil && (s.pass.reading || s.pass.proposed) {
		return queue.Never
	}
	if !l.queue.MaySift() {
		*s = sifter{}
		return queue.Never
	}
	if s.pass == nil {
		cause, at := l.nextPass(now)
		if at > now {
			return at
		}
		*s = sifter{pass: &siftPass{cause: cause}, diskBytes: s.diskBytes, began: now, beganAfter: l.replica.Applied()}
	}
	l.stepPass(now)
	if s.pass == nil {
		_, at := l.nextPass(now)
		return at
	}
	return queue.Never
}

// nextPass returns why and when the next pass should begin.
func (l *leader) nextPass(now wire.Stamp) (queue.SiftCause, wire.Stamp) {
	s := &l.sifter
	limits := &l.broker.cfg.Limits
	if s.dueAt == 0 {
		s.dueAt = now.Add(limits.SiftEvery)
	}
	changed := l.replica.Applied() != s.beganAfter
	// The more a partition keeps, the more a pass costs, and the more must have been stored since the last.
	manyAppended := s.appended >= uint64(limits.SiftBytes) && s.appended >= l.queue.UnsettledBytes()/2
	switch {
	case s.diskBytes > 0:
		return queue.DiskIsFull, s.restsUntil
	case changed && l.queue.NeedsRoom():
		return queue.NearMaxBytes, s.restsUntil
	case manyAppended:
		return queue.PastRetention, now
	case changed || s.began < l.queue.SiftedBy():
		return queue.PastRetention, s.dueAt
	default:
		return queue.PastRetention, queue.Never
	}
}

// stepPass begins the next step of the pass, or ends the pass.
func (l *leader) stepPass(now wire.Stamp) {
	s := &l.sifter
	p := s.pass
	runs, next := l.queue.Siftable(p.from, p.cause, now, messagesPerSift)
	hasRoom := p.cause == queue.NearMaxBytes && !l.queue.NeedsRoom() || p.cause == queue.DiskIsFull && p.freed >= s.diskBytes
	if next == 0 || hasRoom {
		s.pass = nil
		s.diskBytes = 0
		if p.freed == 0 {
			s.restsUntil = now.Add(machine.TickInterval + 4*time.Duration(now-s.began))
		}
		return
	}
	p.from = next
	p.reading = true
	if len(runs) == 0 {
		l.broker.env.Later(func() { l.finishSiftRead(nil) })
		return
	}
	read := func(claim *allowance.Claim) {
		l.readWithMissing(runs, l.siftBudget(), func(messages []wire.StoredRecord, _ error) { // A damaged segment is passed over.
			claim.Release()
			l.finishSiftRead(messages)
		})
	}
	if l.isOnDisk(runs) {
		l.awaitReadMemory(repliesPerSift, read)
	} else {
		read(nil)
	}
}

// siftBudget returns how many bytes one step may sift. Those for room must not take far more than is needed.
func (l *leader) siftBudget() int {
	budget := uint64(repliesPerSift * l.broker.cfg.Limits.ReplyBytes)
	switch s := &l.sifter; s.pass.cause {
	case queue.NearMaxBytes:
		budget = min(budget, l.queue.UnsettledBytes()/4)
	case queue.DiskIsFull:
		budget = min(budget, s.diskBytes)
	case queue.PastRetention:
	}
	return int(budget)
}

func (l *leader) finishSiftRead(messages []wire.StoredRecord) {
	p := l.sifter.pass
	p.reading = false
	l.broker.busy.Add(l)
	if len(messages) == 0 {
		return
	}
	p.from = messages[len(messages)-1].Offset + 1
	p.proposed = true
	l.commands = append(l.commands, l.queue.SiftOf(p.cause, messages))
}

// finishSift takes the effect of an applied sift, and lets the pass go on.
func (l *leader) finishSift(sifted queue.Sifted) {
	p := l.sifter.pass
	if p == nil {
		return
	}
	p.proposed = false
	for _, r := range sifted.Ranges {
		p.freed += r.Bytes
	}
}
