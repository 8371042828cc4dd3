package core

import (
	"slices"

	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// Messages that are read from the disk have one share of a node's memory, Limits.ReadBytes.
// Whatever reads them first claims the most that it may come to hold, and waits its turn if that is not free.

// awaitReadMemory calls granted once there is memory for some full replies, unless l is replaced first.
// granted gets the claim to that memory, and must see to it that it is released.
func (l *leader) awaitReadMemory(replies int, granted func(*allowance.Claim)) {
	b := l.broker
	if len(l.claims) == cap(l.claims) {
		l.claims = slices.DeleteFunc(l.claims, (*allowance.Claim).Released)
		l.claims = slices.Grow(l.claims, len(l.claims))
	}
	claim := b.reads.Claim("", replies*b.cfg.Limits.ReplyBytes)
	l.claims = append(l.claims, claim)
	hasWaited := false
	claim.Await(func() {
		b.env.ReachIf(hasWaited, mark.ReadWaited)
		granted(claim)
	})
	hasWaited = true
}

// serveByReading serves a call that may read up to a reply from the disk. serve must end in [leader.finishReading].
//
// A copy of a call that is still being served is dropped: callers repeat most when the disk is slowest.
func (l *leader) serveByReading(c caller, serve func()) {
	b := l.broker
	if _, isRepeat := l.reading[c]; isRepeat {
		b.env.Reach(mark.ReadRepeated)
		return
	}
	if len(l.reading) >= maxCalls {
		b.answer(c, &wire.Retry{})
		return
	}
	if l.reading == nil {
		l.reading = map[caller]*allowance.Claim{}
	}
	l.reading[c] = nil
	givenUpAt := b.env.Now.Add(b.cfg.Limits.RequestTimeout)
	l.awaitReadMemory(1, func(claim *allowance.Claim) {
		l.reading[c] = claim
		if b.env.Now >= givenUpAt {
			l.finishReading(c)
			return
		}
		serve()
	})
}

// finishReading gives back the memory of a call that [leader.serveByReading] has let through. It does nothing for any other call.
func (l *leader) finishReading(c caller) {
	if claim := l.reading[c]; claim != nil {
		claim.Release()
		delete(l.reading, c)
	}
}

// answerRead answers a call that may have read the disk.
func (l *leader) answerRead(c caller, result wire.Result) {
	l.finishReading(c)
	l.broker.answer(c, result)
}

// isOnDisk reports whether any of some messages can be read only from the disk. Each list of runs must be sorted by offset.
func (l *leader) isOnDisk(parts ...[]wire.Run) bool {
	inMemoryFrom := l.broker.cfg.Store.InMemoryFrom(l.shard)
	return slices.ContainsFunc(parts, func(runs []wire.Run) bool { return len(runs) > 0 && runs[0].Offset < inMemoryFrom })
}
