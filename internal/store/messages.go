package store

import (
	"fmt"
	"slices"
	"sort"

	"github.com/detq/detq/internal/wire"
)

// A messageLog is a partition's committed messages. Every replica has the same
// message at the same offset, so adding one twice is harmless, and the log may run
// ahead of its shard's state.
type messageLog struct {
	segments []segment
	tail     []wire.Batch // After the segments; in memory until the next checkpoint.
	next     wire.Offset
	// secured is where the messages end that recovery finds without applying entries.
	secured wire.Offset
}

func newMessageLog(segments []segment) messageLog {
	l := messageLog{next: 1, secured: 1}
	l.flushed(segments, 0)
	return l
}

func (l *messageLog) append(b wire.Batch) error {
	if b.First > l.next {
		return fmt.Errorf("offset %d cannot follow %d", b.First, l.next-1)
	}
	if b.Next() > l.next {
		l.tail = append(l.tail, b.From(l.next))
		l.next = b.Next()
	}
	return nil
}

func (l *messageLog) backfill(b wire.Batch) error {
	if b.First > l.secured {
		return fmt.Errorf("offset %d cannot be filled in after %d", b.First, l.secured-1)
	}
	l.secured = max(l.secured, b.Next())
	return l.append(b)
}

// flushed notes that the first n batches of the tail are now in segments.
func (l *messageLog) flushed(segments []segment, n int) {
	if len(segments) == 0 {
		return
	}
	end := segments[len(segments)-1].Next
	l.segments, l.tail = segments, slices.Clone(l.tail[n:])
	l.next, l.secured = max(l.next, end), max(l.secured, end)
}

// Append adds messages that came from applying a saved entry. They are not saved
// again: until a checkpoint has them, recovery gets them by applying that entry.
func (s *Store) Append(id wire.Shard, b wire.Batch) {
	if err := s.shards[id].log.append(b); err != nil {
		panic(fmt.Sprintf("store: shard %s: %v", id, err))
	}
	s.Touch(id)
}

// Backfill saves messages that came with a snapshot. They must begin no later than [Store.Secured].
func (s *Store) Backfill(id wire.Shard, b wire.Batch) (Ticket, error) {
	if err := s.shards[id].log.backfill(b); err != nil {
		return 0, err
	}
	return s.save(&record{kind: backfillRecord, shard: id, batch: b}), nil
}

// Next returns the offset after a shard's last message.
func (s *Store) Next(id wire.Shard) wire.Offset { return s.shards[id].log.next }

// Secured returns the offset from which a shard's messages depend on its entries.
// A snapshot discards those, so it must bring all messages from here on.
func (s *Store) Secured(id wire.Shard) wire.Offset { return s.shards[id].log.secured }

// A Query asks for messages from the first that is at or after both From and Since.
// Count and Bytes say roughly how many are of use.
type Query struct {
	From  wire.Offset
	Since wire.Stamp
	Count int
	Bytes int
}

// wants reports whether messages that end before next, the last with that stamp, include a wanted one.
func (q Query) wants(next wire.Offset, stamp wire.Stamp) bool {
	return next > q.From && stamp >= q.Since
}

// Read calls done with consecutive batches: at once if they are in memory, later
// if not, and never if the shard is dropped first. There may be more or fewer than
// asked for; none means that the log has none.
func (s *Store) Read(id wire.Shard, q Query, done func([]wire.Batch, error)) {
	l := &s.shards[id].log
	i := sort.Search(len(l.segments), func(i int) bool { return q.wants(l.segments[i].Next, l.segments[i].LastStamp) })
	if i < len(l.segments) {
		s.env.Counters.SegmentReads++
		s.env.Submit(&readJob{shard: id, segment: l.segments[i], query: q, done: done})
		return
	}
	i = sort.Search(len(l.tail), func(i int) bool { return q.wants(l.tail[i].Next(), l.tail[i].Stamp) })
	var batches []wire.Batch
	for count, size := 0, 0; i < len(l.tail) && (count == 0 || count < q.Count && size < q.Bytes); i++ {
		b := l.tail[i].From(q.From)
		batches = append(batches, b)
		count, size = count+b.Count, size+len(b.Records)
	}
	done(batches, nil)
}

func (s *Store) finishRead(job *readJob, err error) {
	switch {
	case s.shards[job.shard] == nil:
	case err != nil:
		job.done(nil, err)
	default:
		job.done(job.batches, nil)
	}
}
