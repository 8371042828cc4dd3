package core

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// replyCost is a record's share of a reply's budget. The constant stands for the
// fields around it, and keeps a reply of empty messages bounded too.
func replyCost(r wire.RawRecord) int { return len(r) + 32 }

// maxDiskReads ends a gathering with what it has, so that a slow disk makes replies
// shorter, and not so late that their callers have given up.
const maxDiskReads = 8

// whole is the budget of a gathering that must get every message.
const whole = math.MaxInt

// A gathering collects the bodies of some deliveries, over as many reads as it takes.
type gathering struct {
	runs     []wire.Run // Still to be read, by offset.
	budget   int
	reads    int // Left.
	messages []wire.Stored
	done     func([]wire.Stored, error)
}

// gather calls done with the messages of runs, or with as many from the front as
// fit the budget, but at least one. If the lead is lost first, it never does.
func (l *leader) gather(runs []wire.Run, budget int, done func([]wire.Stored, error)) {
	g := &gathering{runs: slices.Clone(runs), budget: budget, reads: maxDiskReads, done: done}
	if budget == whole {
		g.reads = math.MaxInt
	}
	l.continueGathering(g)
}

func (l *leader) continueGathering(g *gathering) {
	for len(g.runs) > 0 && g.reads > 0 {
		run := g.runs[0]
		// The store answers at once from memory. Looping, not recursing, keeps the stack flat.
		inline, answered := true, false
		query := store.Query{From: run.Offset, Count: run.Count, Bytes: min(g.budget, l.broker.cfg.Limits.ReplyBytes)}
		l.readStore(query, func(batches []wire.Batch, err error) {
			if err == nil && (len(batches) == 0 || batches[0].First != run.Offset) {
				err = fmt.Errorf("offset %d is missing from the store", run.Offset)
			}
			if err != nil {
				g.done(nil, err)
				return
			}
			if g.take(batches); inline {
				answered = true
			} else {
				g.reads--
				l.continueGathering(g)
			}
		})
		if inline = false; !answered {
			return
		}
	}
	g.done(g.messages, nil)
}

func (g *gathering) take(batches []wire.Batch) {
	for _, b := range batches {
		for offset, record := range b.All() {
			run := &g.runs[0]
			if offset != run.Offset {
				continue
			}
			if g.budget -= replyCost(record); g.budget < 0 && len(g.messages) > 0 {
				g.runs = nil
				return
			}
			g.messages = append(g.messages, wire.Stored{Delivery: run.Delivery, Stamp: b.Stamp, Record: record})
			run.Offset++
			if run.Count--; run.Count == 0 {
				if g.runs = g.runs[1:]; len(g.runs) == 0 {
					return
				}
			}
		}
	}
}

func (l *leader) readStore(query store.Query, done func([]wire.Batch, error)) {
	l.broker.cfg.Store.Read(l.shard, query, func(batches []wire.Batch, err error) {
		if l.current() {
			done(batches, err)
		}
	})
}

// answerMessages returns a function that answers a call with what was gathered.
func (l *leader) answerMessages(c caller, next wire.Offset) func([]wire.Stored, error) {
	return func(messages []wire.Stored, err error) {
		if err != nil {
			l.unreadable(c, err)
			return
		}
		l.broker.answer(c, &wire.Messages{Messages: messages, Next: next})
	}
}

func (l *leader) unreadable(c caller, err error) {
	l.broker.env.Notef(slog.LevelError, "cannot read partition %d of topic %s: %v", l.shard.Partition(), l.topic.Name, err)
	l.broker.answer(c, &wire.Failed{Cause: wire.Unreadable, Detail: err.Error()})
}

func (l *leader) read(c caller, op *wire.Read) {
	next := l.queue.Next()
	readFrom := func(from wire.Offset) {
		var runs []wire.Run
		if from < next && op.Max > 0 {
			runs = []wire.Run{{Delivery: wire.Delivery{Offset: from}, Count: int(min(next-from, wire.Offset(op.Max)))}}
		}
		l.gather(runs, l.broker.cfg.Limits.ReplyBytes, l.answerMessages(c, next))
	}
	if op.Since == 0 {
		readFrom(max(op.From, 1))
		return
	}
	l.readStore(store.Query{From: op.From, Since: op.Since, Count: 1}, func(batches []wire.Batch, err error) {
		switch {
		case err != nil:
			l.unreadable(c, err)
		case len(batches) == 0:
			readFrom(next)
		default:
			readFrom(batches[0].First)
		}
	})
}

func (l *leader) stat(c caller, op *wire.Stat) {
	b := l.broker
	stats := &wire.Stats{Leader: b.env.Self, First: 1, Next: l.queue.Next(), InSync: l.replica.InSync()}
	if op.Group == 0 {
		b.answer(c, stats)
		return
	}
	depth, exists := l.queue.Depth(op.Group)
	if !exists {
		b.answer(c, &wire.Failed{Cause: wire.NoSuchGroup})
		return
	}
	stats.Ready, stats.Leased, stats.Waiting = depth.Ready, depth.Leased, depth.Waiting
	l.readStore(store.Query{From: depth.Oldest, Count: 1}, func(batches []wire.Batch, err error) {
		if err != nil {
			l.unreadable(c, err)
			return
		}
		if now, _ := l.now(); len(batches) > 0 && depth.Oldest < stats.Next {
			stats.OldestAge = time.Duration(now - batches[0].Stamp)
		}
		b.answer(c, stats)
	})
}
