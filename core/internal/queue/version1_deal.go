package queue

import "github.com/detq/detq/internal/mark"

// This file has how a queue of version 1 shares out a deal. Like the rest of that version's rules, it is frozen.

// shareByOffset gives out the lowest offsets first, whatever their keys and attempts.
func (d *dealer) shareByOffset() {
	looked := 0
	for looked < len(d.Facts) && d.look(&d.Facts[looked]) {
		looked++
	}
	d.result.Hungry = looked == len(d.Facts) && d.hasHand()
}

// look decides what becomes of one message, and reports whether to go on.
func (d *dealer) look(f *Fact) bool {
	now := d.queue.now
	at, it := d.locate(f)
	switch {
	case at == elsewhere:
		return true
	case f.Foreign || f.expired(now):
		d.drop(at, f, it)
		return true
	case at == atCursor && d.room() <= 0:
		return false
	}
	alone := d.goesAlone(it)
	if d.count > 0 && f.Due <= now && (alone || d.cost+f.Cost > d.Budget) {
		d.nextHand()
	}
	switch turn := d.isTurnOf(f.Offset, it.key); {
	case f.Due <= now && !d.hasHand():
		return false
	case !turn && at != atCursor:
	case !turn && d.config.Order == ByPartition:
		return false
	case !turn:
		d.park(it.key)
		d.result.Passed++
	case f.Due > now:
		d.delay(at, f, it)
	default:
		d.give(at, f, it)
		d.queue.Marks.ReachIf(alone, mark.LastAttemptAlone)
		if alone || d.count >= d.Hands[d.hand].Max {
			d.nextHand()
		}
	}
	return true
}
