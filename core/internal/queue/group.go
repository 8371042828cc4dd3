package queue

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// A group is one consumer group's progress through the partition. Each message
// from start on is in exactly one place: at or after the cursor, never delivered;
// in open, delivered and not settled; or neither, settled. Only open ones use memory.
type group struct {
	config  GroupConfig
	start   wire.Offset
	cursor  wire.Offset
	settled uint64

	open   btree.Map[wire.Offset, delivery]
	ready  btree.Set[wire.Offset] // The open ones that may go out again.
	timers *btree.BTreeG[timer]   // The other open ones.
	leased uint64
}

type phase uint8

// The numbers are part of the format.
const (
	leased  phase = iota // With a consumer, until due.
	waiting              // Nacked, until due.
	lapsed               // Ready, since its lease ran out.
	rested               // Ready, since its backoff ran out.
)

type delivery struct {
	attempt wire.Attempt // The newest.
	phase   phase
	due     wire.Stamp
}

type timer struct {
	due    wire.Stamp
	offset wire.Offset
}

func newGroup(config GroupConfig, start wire.Offset) *group {
	earlier := func(a, b timer) bool { return a.due < b.due || a.due == b.due && a.offset < b.offset }
	return &group{config: config, start: start, cursor: start, timers: btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
}

// set puts a message among the open ones, or moves it within them.
func (g *group) set(offset wire.Offset, d delivery) {
	if old, found := g.open.Set(offset, d); found {
		g.unlist(offset, old)
	}
	if d.phase >= lapsed {
		g.ready.Insert(offset)
		return
	}
	g.timers.Set(timer{d.due, offset})
	if d.phase == leased {
		g.leased++
	}
}

func (g *group) unlist(offset wire.Offset, d delivery) {
	if d.phase >= lapsed {
		g.ready.Delete(offset)
		return
	}
	g.timers.Delete(timer{d.due, offset})
	if d.phase == leased {
		g.leased--
	}
}

func (g *group) expire(now wire.Stamp) {
	for first, ok := g.timers.Min(); ok && first.due <= now; first, ok = g.timers.Min() {
		d, _ := g.open.Get(first.offset)
		after := delivery{attempt: d.attempt, phase: lapsed}
		if d.phase == waiting {
			after.phase = rested
		}
		g.set(first.offset, after)
	}
}

// AppendRun adds a delivery to runs.
func AppendRun(runs []wire.Run, d wire.Delivery) []wire.Run {
	if n := len(runs) - 1; n >= 0 && runs[n].Attempt == d.Attempt && runs[n].Offset+wire.Offset(runs[n].Count) == d.Offset {
		runs[n].Count++
		return runs
	}
	return append(runs, wire.Run{Delivery: d, Count: 1})
}

func (g *group) available(most int, next wire.Offset, maxOpen int) []wire.Run {
	var runs []wire.Run
	g.ready.Scan(func(offset wire.Offset) bool {
		d, _ := g.open.Get(offset)
		runs = AppendRun(runs, wire.Delivery{Offset: offset, Attempt: d.attempt + 1})
		most--
		return most > 0
	})
	if fresh := min(most, maxOpen-g.open.Len(), int(min(next-g.cursor, wire.Offset(maxOpen)))); fresh > 0 {
		runs = append(runs, wire.Run{Delivery: wire.Delivery{Offset: g.cursor, Attempt: 1}, Count: fresh})
	}
	return runs
}

func (g *group) lease(cmd *Lease, now wire.Stamp, next wire.Offset) wire.Result {
	result, due := &wire.Leased{}, now.Add(cmp.Or(cmd.For, g.config.Lease))
	for _, run := range cmd.Runs {
		for offset := run.Offset; offset < min(run.Offset+wire.Offset(run.Count), next); offset++ {
			if offset == g.cursor && run.Attempt == 1 {
				g.cursor++
			} else if d, found := g.open.Get(offset); !found || d.phase < lapsed || d.attempt+1 != run.Attempt {
				continue // A late ack or nack has come in between.
			}
			g.set(offset, delivery{attempt: run.Attempt, phase: leased, due: due})
			result.Runs = AppendRun(result.Runs, wire.Delivery{Offset: offset, Attempt: run.Attempt})
		}
	}
	return result
}

func (g *group) settle(cmd *wire.Settle, now wire.Stamp) wire.Result {
	result := &wire.Settled{Verdicts: make([]wire.Verdict, len(cmd.Deliveries))}
	for i, receipt := range cmd.Deliveries {
		d, found := g.open.Get(receipt.Offset)
		result.Verdicts[i] = wire.OK
		switch {
		case !found && receipt.Offset >= g.start && receipt.Offset < g.cursor:
			result.Verdicts[i] = wire.AlreadySettled
		case !found || d.attempt != receipt.Attempt:
			result.Verdicts[i] = wire.LeaseLost
		case cmd.Verb == wire.Ack: // Also past the deadline, while nobody else has the message.
			g.open.Delete(receipt.Offset)
			g.unlist(receipt.Offset, d)
			g.settled++
		case d.phase == leased || d.phase == lapsed: // A second nack does not start the wait again.
			g.set(receipt.Offset, delivery{attempt: d.attempt, phase: waiting, due: now.Add(g.backoff(cmd.Delay, d.attempt))})
		}
	}
	g.expire(now) // A wait of zero is over.
	return result
}

func (g *group) backoff(asked time.Duration, attempt wire.Attempt) time.Duration {
	steps := g.config.Backoff
	if asked != wire.GroupBackoff || len(steps) == 0 {
		return max(asked, 0)
	}
	return steps[min(int(attempt), len(steps))-1]
}

func (g *group) depth(next wire.Offset) Depth {
	oldest, _, found := g.open.Min()
	if !found {
		oldest = g.cursor
	}
	return Depth{
		Ready: uint64(next-g.cursor) + uint64(g.ready.Len()), Leased: g.leased,
		Waiting: uint64(g.timers.Len()) - g.leased, Oldest: oldest,
	}
}

// assertConserved stops the node if a message has vanished or is counted twice.
func (g *group) assertConserved(next wire.Offset) {
	if d := g.depth(next); uint64(next-g.start) != d.Ready+d.Leased+d.Waiting+g.settled {
		panic(fmt.Sprintf("queue: group %d has %d messages, but %+v and %d settled", g.config.ID, next-g.start, d, g.settled))
	}
}
