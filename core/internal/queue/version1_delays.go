package queue

import (
	"math"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// version1Delays records the messages that were published with a delay and are not due yet, at version 1.
//
// It serves to limit their number, for a group's stats, and for a redrive that moves the cursor past them. Each
// group tracks a delayed message for itself once it has read it. Like all rules of that version, this is frozen.
//
// Invariants: byDue and byOffset have the same runs, and count is the number of messages in them.
// When count is zero, the whole value is zero.
type version1Delays struct {
	byDue    *btree.BTreeG[version1Run]
	byOffset btree.Map[wire.Offset, version1Run]
	count    int
}

// A version1Run is consecutive messages with one due time. Its timer has the first one's offset.
type version1Run struct {
	timer
	count int
}

// add records a run, as a part of the run just before it if both have the same due time.
func (d *version1Delays) add(run version1Run) {
	if d.byDue == nil {
		earlier := func(a, b version1Run) bool { return a.before(b.timer) }
		d.byDue = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	}
	d.count += run.count
	d.byDue.Descend(run, func(prior version1Run) bool {
		if prior.due == run.due && prior.offset+wire.Offset(prior.count) == run.offset {
			run = version1Run{prior.timer, prior.count + run.count}
		}
		return false
	})
	d.byDue.Set(run)
	d.byOffset.Load(run.offset, run)
}

// expire forgets the runs that are due at a time.
func (d *version1Delays) expire(now wire.Stamp) {
	for range maxExpiriesPerEntry {
		if d.count == 0 {
			*d = version1Delays{}
			return
		}
		first, _ := d.byDue.Min()
		if first.due > now {
			return
		}
		d.byDue.Delete(first)
		d.byOffset.Delete(first.offset)
		d.count -= first.count
	}
}

// deadline returns when the last delay ends, and all the memory can be given back.
func (d *version1Delays) deadline() wire.Stamp {
	if d.count == 0 {
		return Never
	}
	last, _ := d.byDue.Max()
	return last.due
}

// runsIn yields the runs between two offsets, in order and cut to fit.
func (d *version1Delays) runsIn(from, until wire.Offset, yield func(delayRun) bool) {
	start := from
	d.byOffset.Descend(from, func(offset wire.Offset, _ version1Run) bool {
		start = offset
		return false
	})
	d.byOffset.Ascend(start, func(offset wire.Offset, stored version1Run) bool {
		run := delayRun{offset: offset, count: stored.count, due: stored.due}.within(from, until)
		return offset < until && (run.count == 0 || yield(run))
	})
}

// cloneForEncoding returns a copy that is sorted only by time. It takes no memory until the original changes.
func (d *version1Delays) cloneForEncoding() *version1Delays {
	if d.count == 0 {
		return &version1Delays{}
	}
	return &version1Delays{byDue: d.byDue.Copy(), count: d.count}
}

// Code encodes each due time as its difference from the one before.
func (d *version1Delays) Code(c *wire.Codec) {
	var runs []version1Run
	if d.count > 0 {
		runs = d.byDue.Items()
	}
	var lastDue wire.Stamp
	wire.List(c, &runs, func(c *wire.Codec, run *version1Run) {
		dueDelta := run.due - lastDue
		wire.Int(c, &dueDelta)
		wire.Uint(c, &run.offset)
		wire.Count(c, &run.count)
		lastDue += dueDelta
		if c.Reading() {
			run.due = lastDue
			d.add(*run)
		}
	})
}

// noteVersion1Delay records the delay of the message that has just got an offset, if it has one.
func (q *Queue) noteVersion1Delay(head wire.Head, offset wire.Offset) {
	if head.Delay > 0 {
		q.version1Delays.add(version1Run{timer{q.now.Add(head.Delay), offset}, 1})
		q.lastSpecialEnd = q.next
	}
}

// migrateDelays moves the delays of version 1 into the delay table. Their keys are not
// known, so they serve there only for counts and ages, and groups go on tracking them for themselves.
func (q *Queue) migrateDelays() {
	q.version1Delays.runsIn(q.first, q.next, func(run delayRun) bool {
		for from := run.offset; from < run.end(); from += math.MaxUint16 {
			q.delays.add(run.within(from, from+math.MaxUint16), q.limits.PartRuns)
		}
		return true
	})
	q.delays.sharedFrom = q.next
	q.version1Delays = version1Delays{}
	for _, g := range q.groups {
		l := g.base()
		l.deferral = l.newDeferral()
		if l.parkedCount > 0 {
			l.lastParkedDue = q.delays.lastDue
		}
	}
}
