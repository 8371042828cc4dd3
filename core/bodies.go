package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// maxDiskReads is how often a bodyRead goes to the disk before it ends with what it has. So a slow
// disk makes replies shorter, and not so late that their callers have given up.
const maxDiskReads = 8

// unlimited is the budget of a bodyRead that must get every message. maxDiskReads does not apply to it either.
const unlimited = math.MaxInt

// A bodyRead collects some messages from the store, over as many reads as it takes.
type bodyRead struct {
	queue     *queue.Queue
	runs      []wire.Run // What is still to be read, sorted by offset.
	budget    int        // The bytes that are left, as [queue.ReplyCost] counts them.
	diskReads int        // The reads of the disk that are left.
	messages  []wire.StoredRecord
	done      func([]wire.StoredRecord, error)
}

// readBodies calls done with the messages of runs, which must be sorted by offset. If they do not all fit
// the budget, it gives as many from the front as do, and at least one. It leaves out those that have been trimmed or sifted.
//
// It calls done at once if the messages are in memory, later if they are not, and never if l is replaced first.
func (l *leader) readBodies(runs []wire.Run, budget int, done func([]wire.StoredRecord, error)) {
	l.readWithMissing(runs, budget, func(messages []wire.StoredRecord, err error) { done(withoutMissing(messages), err) })
}

func withoutMissing(messages []wire.StoredRecord) []wire.StoredRecord {
	return slices.DeleteFunc(messages, func(m wire.StoredRecord) bool { return m.Record == nil })
}

// readWithMissing is [leader.readBodies], but also gives a message without a record where the store has a gap that the queue
// lacks. The queue then comes from an unclean recovery, and the entry that sifted those messages was in the part of the log that is lost.
func (l *leader) readWithMissing(runs []wire.Run, budget int, done func([]wire.StoredRecord, error)) {
	read := &bodyRead{queue: l.queue, runs: slices.Clone(runs), budget: budget, diskReads: maxDiskReads, done: done}
	if budget == unlimited {
		read.diskReads = math.MaxInt
	}
	count := (&wire.Leased{Runs: runs}).Count()
	read.messages = make([]wire.StoredRecord, 0, min(count, api.MaxMessages))
	l.continueBodyRead(read)
}

// continueBodyRead reads on until it is done, or has to wait for the disk.
//
// The store calls back at once for messages that are in memory. The loop then goes on, and
// only a callback that comes later calls this again, so the stack does not grow with the number of runs.
func (l *leader) continueBodyRead(read *bodyRead) {
	for {
		read.skipTo(l.firstStored())
		read.skipGaps()
		if len(read.runs) == 0 || read.diskReads == 0 {
			break
		}
		from := read.runs[0].Offset
		query := store.Query{From: from, Count: read.span(), Bytes: min(read.budget, l.broker.cfg.Limits.ReplyBytes)}
		returned := false  // readStore has returned, so a callback after that comes from the disk.
		continues := false // The callback came at once, and went well.
		l.readStore(query, func(batches []wire.Batch, err error) {
			if from < l.firstStored() { // They were trimmed during the read.
				batches = nil
			} else if err == nil && (len(batches) == 0 || batches[0].First != from) {
				err = fmt.Errorf("offset %d is missing from the store", from)
			}
			if err != nil {
				read.done(nil, err)
				return
			}
			before := len(read.messages)
			read.take(batches)
			if returned {
				copyIfSparse(read.messages[before:], batches)
				read.diskReads--
				l.continueBodyRead(read)
			} else {
				continues = true
			}
		})
		returned = true
		if !continues {
			return
		}
	}
	l.queue.NoteDowntime(read.messages)
	read.done(read.messages, nil)
}

// skipTo gives up the messages before an offset.
func (r *bodyRead) skipTo(first wire.Offset) {
	for len(r.runs) > 0 && r.runs[0].Next() <= first {
		r.runs = r.runs[1:]
	}
	if len(r.runs) > 0 && r.runs[0].Offset < first {
		r.runs[0].Count = int(r.runs[0].Next() - first)
		r.runs[0].Offset = first
	}
}

// skipGaps gives up the messages at the front that have been sifted.
func (r *bodyRead) skipGaps() {
	for len(r.runs) > 0 {
		present := r.queue.SkipGap(r.runs[0].Offset)
		if present == r.runs[0].Offset {
			return
		}
		r.skipTo(present)
	}
}

// span returns how many offsets the next read should cover: the first run, and those
// that follow it closely. Reading across a small gap costs less than another read.
func (r *bodyRead) span() int {
	const (
		maxGap  = 256
		maxRuns = 4096
	)
	end := r.runs[0].Next()
	for _, run := range r.runs[1:min(len(r.runs), maxRuns)] {
		if run.Offset > end+maxGap {
			break
		}
		end = run.Next()
	}
	return int(end - r.runs[0].Offset)
}

// take keeps the wanted messages among batches, until the budget is spent.
func (r *bodyRead) take(batches []wire.Batch) {
	r.skipGaps() // There may be more of them since the read began.
	for _, batch := range batches {
		for batch.IsGap() && len(r.runs) > 0 && r.runs[0].Offset < batch.Next() {
			r.takeNext(batch.Stamp, nil)
		}
		for offset, record := range batch.All() {
			if len(r.runs) == 0 {
				return
			}
			if offset == r.runs[0].Offset {
				r.takeNext(batch.Stamp, record)
			}
		}
	}
}

// takeNext keeps the first message that is still to be read, or ends the read if the budget has no room for it.
func (r *bodyRead) takeNext(stamp wire.Stamp, record wire.RawRecord) {
	r.budget -= queue.ReplyCost(record)
	if r.budget < 0 && len(r.messages) > 0 {
		r.runs = nil
		return
	}
	run := &r.runs[0]
	r.messages = append(r.messages, wire.StoredRecord{Delivery: run.Delivery, Stamp: stamp, Record: record})
	run.Offset++
	run.Count--
	if run.Count == 0 {
		r.runs = r.runs[1:]
	}
	r.skipGaps()
}

// copyIfSparse gives messages bytes of their own if they are less than half of the batches that
// they were read with. Otherwise a few small messages would keep a large buffer from being freed.
func copyIfSparse(messages []wire.StoredRecord, batches []wire.Batch) {
	read := 0
	for _, batch := range batches {
		read += len(batch.Records)
	}
	if 2*bytesOf(messages) >= read {
		return
	}
	for i := range messages {
		messages[i].Record = slices.Clone(messages[i].Record)
	}
}

// bytesOf returns the size of some messages, as [queue.ReplyCost] counts it.
func bytesOf(messages []wire.StoredRecord) (bytes int) {
	for _, m := range messages {
		bytes += queue.ReplyCost(m.Record)
	}
	return bytes
}

// readStore reads the partition's messages, and calls done unless l has been replaced by then.
func (l *leader) readStore(query store.Query, done func([]wire.Batch, error)) {
	l.broker.cfg.Store.Read(l.shard, query, func(batches []wire.Batch, err error) {
		if l.current() {
			done(batches, err)
		}
	})
}

// firstStored returns the offset of the first message that the store can still read.
func (l *leader) firstStored() wire.Offset { return l.broker.cfg.Store.First(l.shard) }

// runsOf returns the sorted runs that cover some offsets, which may come in any order and repeat.
func runsOf(offsets []wire.Offset) (runs []wire.Run) {
	for _, offset := range slices.Compact(slices.Sorted(slices.Values(offsets))) {
		runs = wire.AppendRun(runs, wire.Delivery{Offset: offset}, 1)
	}
	return runs
}

// findOffset searches messages that are sorted by offset, as [slices.BinarySearch] does.
func findOffset(messages []wire.StoredRecord, offset wire.Offset) (int, bool) {
	return slices.BinarySearchFunc(messages, offset, func(m wire.StoredRecord, o wire.Offset) int { return cmp.Compare(m.Offset, o) })
}
