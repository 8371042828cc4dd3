package store

import (
	"errors"
	"fmt"
	"sort"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A Query asks for messages, from the first one that is at or after the offset From and was stored
// at or after Since. Count and Bytes say roughly how many are of use.
type Query struct {
	From  wire.Offset
	Since wire.Stamp
	Count int
	Bytes int
}

// wants reports whether some messages include a wanted one, given the offset after the last of them and that one's stamp.
func (q Query) wants(next wire.Offset, stamp wire.Stamp) bool {
	return next > q.From && stamp >= q.Since
}

// Read calls done with consecutive batches: at once if they are in memory, later if they are not,
// and never if the shard is dropped first. There may be more or fewer messages than the query asks for,
// and there are none only if the log has none that match. Trimmed messages are passed over.
// The only error is [ErrDamaged]. After any other the read is tried again, or the node stops.
func (s *Store) Read(id wire.Shard, q Query, done func([]wire.Batch, error)) {
	sh := s.shards[id]
	log := &sh.log
	q.From = max(q.From, log.first)
	if s.env.Happens(mark.ShortRead) {
		q.Count = 1
	}
	i := sort.Search(len(log.segments), func(i int) bool { return q.wants(log.segments[i].Next, log.segments[i].LastStamp) })
	if i == len(log.segments) {
		done(log.readTail(q), nil)
		return
	}
	s.env.Counters.SegmentReads++
	s.watchdog.readsPending++
	s.env.Submit(&readJob{ioQueue: machine.ReadQueue, live: sh, shard: id, segment: log.segments[i], query: q, done: done})
}

// readTail answers a query from the messages that are in memory.
func (l *messageLog) readTail(q Query) (batches []wire.Batch) {
	first := sort.Search(len(l.tail), func(i int) bool { return q.wants(l.tail[i].Next(), l.tail[i].Stamp) })
	count := 0
	bytes := 0
	for _, batch := range l.tail[first:] {
		if count > 0 && (count >= q.Count || bytes >= q.Bytes) {
			break
		}
		batch = batch.From(q.From)
		batches = append(batches, batch)
		count += batch.Count
		bytes += len(batch.Records)
	}
	return batches
}

func (s *Store) finishRead(job *readJob, err error) {
	if errors.Is(err, machine.ErrShortage) {
		s.noteShortage(err)
		s.retryLater(job)
		return
	}
	if job.ioQueue == machine.ReadQueue {
		s.watchdog.readsPending--
		s.watchdog.readsWaited = 0
	}
	// A checkpoint removes the segments that it has compacted a moment before the store hears of that.
	if err != nil && job.live.compacting {
		job.live.doubtedReads = append(job.live.doubtedReads, func() { s.concludeRead(job, err) })
		return
	}
	s.concludeRead(job, err)
}

func (s *Store) concludeRead(job *readJob, err error) {
	// If the segment has been dropped, trimmed, compacted or repaired meanwhile, a checkpoint may have
	// removed its file. Then a failure says nothing about the disk.
	dropped := s.shards[job.shard] != job.live
	current := !dropped && job.live.log.find(job.segment.First, job.segment.RepairedAt) >= 0
	if current && inconclusive(err) {
		s.fail("read", err)
		return
	}
	if current && err != nil {
		s.noteDamage(job.shard, job.segment, err)
	}
	switch {
	case job.ioQueue == machine.BackgroundQueue: // The scrub and verifications must always hear back, or they would stay busy.
		job.done(job.batches, err)
	case dropped: // The reader gets no answer.
	case err != nil && !current:
		s.Read(job.shard, job.query, job.done)
	case err != nil:
		job.done(nil, fmt.Errorf("%w (the file holds offsets %d to %d)", err, job.segment.First, job.segment.Next-1))
	default:
		job.done(job.batches, nil)
	}
}

// A readJob reads batches from one segment, which has at least one that the query wants.
// It stops short of damage, and fails only if that leaves it with no batch.
type readJob struct {
	ioQueue machine.IOQueue
	live    *shard // The store's own shard. Run must not touch it.
	shard   wire.Shard
	segment segment
	query   Query
	done    func([]wire.Batch, error) // The store calls it when the job has finished. Run does not.
	batches []wire.Batch              // The result.
	codec   wire.Codec
}

func (j *readJob) Queue() machine.IOQueue { return j.ioQueue }

func (j *readJob) Run(disk machine.Disk) error {
	name := j.segment.file(j.shard)
	index, err := j.index(disk, name)
	if err != nil {
		return err
	}
	// The index is sparse, so the first wanted batch begins at the entry that the search finds, or between that and the one before.
	found := sort.Search(len(index), func(i int) bool {
		return index[i].First > j.query.From && index[i].Stamp >= j.query.Since
	})
	first := max(found-1, 0)
	for len(j.batches) == 0 {
		if first == len(index) {
			return damaged(name, 0, fmt.Sprintf("offset %d is not there", j.query.From))
		}
		after := j.spanEnd(index, first)
		end := j.segment.Size
		if after < len(index) {
			end = index[after].At
		}
		err := j.readSpan(disk, name, index[first], end)
		if err != nil && len(j.batches) == 0 {
			return err
		}
		first = after
	}
	return nil
}

// spanEnd returns the first index entry after another by which the query has enough messages or bytes, or else the index's length.
func (j *readJob) spanEnd(index segmentIndex, first int) int {
	enoughAt := max(j.query.From, index[first].First) + wire.Offset(j.query.Count)
	for i := first + 1; i < len(index); i++ {
		if index[i].First >= enoughAt || index[i].At-index[first].At >= int64(j.query.Bytes) {
			return i
		}
	}
	return len(index)
}

// index returns the segment's index, which it reads from the footer if the segment is sealed.
func (j *readJob) index(disk machine.Disk, name string) (segmentIndex, error) {
	if !j.segment.sealed() {
		return j.segment.Index, nil
	}
	footer, err := disk.ReadAt(name, j.segment.Size, j.segment.FooterBytes)
	if err != nil {
		return nil, readError(name, err)
	}
	var index segmentIndex
	if _, err := decodeBlock(&j.codec, footer, &index, name, j.segment.Size); err != nil {
		return nil, err
	}
	// Another segment of the shard, with the same size, passes every checksum and fits its own index.
	if len(index) > 0 && index[0].First != j.segment.First {
		return nil, damaged(name, j.segment.Size, fmt.Sprintf("its index begins at offset %d, not %d", index[0].First, j.segment.First))
	}
	return index, nil
}

// readSpan collects the wanted batches from an index entry up to a position in the file.
func (j *readJob) readSpan(disk machine.Disk, name string, from indexEntry, end int64) error {
	if end < from.At {
		return damaged(name, from.At, "the index is out of order")
	}
	data, err := disk.ReadAt(name, from.At, int(end-from.At))
	if err != nil {
		return readError(name, err)
	}
	var block batchBlock // It escapes to the heap, so all blocks share it.
	at := from.At
	next := from.First
	left := j.query // The blocks of a shared segment are short, so a span of them may stand for far more than is wanted.
	for at < end && (!j.segment.isShared() || len(j.batches) == 0 || left.Count > 0 && left.Bytes > 0) {
		block = batchBlock{}
		rest, err := decodeBlock(&j.codec, data, &block, name, at)
		if err != nil {
			return err
		}
		if block.First != next || block.shard != j.shard || block.isPlaced() && !j.segment.isShared() {
			return damaged(name, at, fmt.Sprintf("offset %d of shard %s stands where offset %d should", block.First, block.shard, next))
		}
		if j.query.wants(block.Next(), block.Stamp) {
			if block.isPlaced() {
				if err := j.segment.readPlaced(disk, &block); err != nil {
					return err
				}
			}
			batch := block.From(j.query.From)
			j.batches = append(j.batches, batch)
			left.Count -= batch.Count
			left.Bytes -= len(batch.Records)
		}
		at += int64(len(data) - len(rest))
		next = block.Next()
		data = rest
	}
	return nil
}
