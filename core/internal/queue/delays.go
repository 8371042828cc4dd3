package queue

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// delays notes the messages that are not yet due. It serves only to cap their number
// and to count them in a group's backlog; delivery goes by what the leader reads.
type delays struct {
	runs  *btree.BTreeG[delayRun] // Nil while empty.
	count int
}

// A delayRun is consecutive messages with one due time.
type delayRun struct {
	timer
	count int
}

func (d *delays) add(run delayRun) {
	if d.runs == nil {
		earlier := func(a, b delayRun) bool { return a.before(b.timer) }
		d.runs = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	}
	d.count += run.count
	d.runs.Descend(run, func(prior delayRun) bool {
		if prior.due == run.due && prior.offset+wire.Offset(prior.count) == run.offset {
			run = delayRun{prior.timer, prior.count + run.count}
		}
		return false
	})
	d.runs.Set(run)
}

func (d *delays) expire(now wire.Stamp) {
	for n := 0; n < expireStep && d.count > 0; n++ {
		first, _ := d.runs.Min()
		if first.due > now {
			return
		}
		d.runs.Delete(first)
		if d.count -= first.count; d.count == 0 {
			*d = delays{}
		}
	}
}

// lapse returns when the last is due.
func (d *delays) lapse() wire.Stamp {
	if d.count == 0 {
		return Never
	}
	last, _ := d.runs.Max()
	return last.due
}

// from counts the messages at or after an offset that are not due at a time.
func (d *delays) from(offset wire.Offset, now wire.Stamp) (count uint64) {
	if d.count == 0 {
		return 0
	}
	d.runs.Ascend(delayRun{timer: timer{due: now + 1}}, func(run delayRun) bool {
		if end := run.offset + wire.Offset(run.count); end > offset {
			count += uint64(end - max(run.offset, offset))
		}
		return true
	})
	return count
}

func (d *delays) byOffset() []delayRun {
	if d.count == 0 {
		return nil
	}
	return slices.SortedFunc(slices.Values(d.runs.Items()), func(a, b delayRun) int { return cmp.Compare(a.offset, b.offset) })
}

// share returns a copy that takes no memory until either changes.
func (d *delays) share() delays {
	if d.count == 0 {
		return delays{}
	}
	return delays{d.runs.Copy(), d.count}
}

func (d *delays) Code(c *wire.Codec) {
	var runs []delayRun
	if d.count > 0 {
		runs = d.runs.Items()
	}
	var last wire.Stamp
	wire.List(c, &runs, func(c *wire.Codec, run *delayRun) {
		later := run.due - last
		wire.Int(c, &later)
		wire.Uint(c, &run.offset)
		wire.Count(c, &run.count)
		if last += later; c.Reading() {
			run.due = last
			d.add(*run)
		}
	})
}
