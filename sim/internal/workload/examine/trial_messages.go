package examine

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// This file gives a trial its messages, and has the stories about reading them.

const (
	// manyBatches fill four segments of a trial, or more.
	manyBatches = 60
	// mostBatchBytes bounds what a batch takes in a segment.
	mostBatchBytes = 140
)

// newBatch makes a batch of one to three messages that begins at an offset, and notes it among the trial's.
func (t *trial) newBatch(first wire.Offset) wire.Batch {
	batch := wire.Batch{First: first, Stamp: wire.Stamp(len(t.batches) + 1), Count: 1 + t.rng.IntN(3)}
	for offset := first; offset < batch.Next(); offset++ {
		record := wire.Record{Body: fmt.Appendf(nil, "message %016d", offset)}
		batch.Records = batch.Records.Append(record.Append(nil))
	}
	t.batches = append(t.batches, batch)
	return batch
}

// appendBatches gives the store messages, as applied entries do.
func (t *trial) appendBatches(count int) {
	for range count {
		t.store.Append(trialShard, 0, t.newBatch(t.store.Next(trialShard)))
	}
}

// A segmentFile is a segment as the disk shows it.
type segmentFile struct {
	name  string
	first wire.Offset
}

// segments returns the files of trialShard, in the order of their offsets.
func (t *trial) segments() (files []segmentFile) {
	for _, name := range t.disk.Files() {
		if base, found := strings.CutPrefix(name, fmt.Sprint("part/", trialShard, "/")); found {
			file := segmentFile{name: name}
			_, err := fmt.Sscanf(base, "%d", &file.first)
			t.require(err == nil, "the name %s has no offset", name)
			files = append(files, file)
		}
	}
	return files
}

// writeSegments stores many messages, and requires that a checkpoint puts them in segments of the right size.
func (t *trial) writeSegments() []segmentFile {
	t.appendBatches(manyBatches)
	t.checkpoint()
	files := t.segments()
	t.require(len(files) >= 4, "%d batches make only the segments %v", manyBatches, files)
	const mostFooterBytes = 64
	for _, file := range files[:len(files)-1] {
		size, _ := t.disk.Size(file.name)
		excess := int(size) - t.limits.SegmentBytes
		t.require(excess >= 0 && excess < mostBatchBytes+mostFooterBytes, "%s is sealed at %d bytes", file.name, size)
	}
	return files
}

// A reading is the answer to a read, once that has come.
type reading struct {
	answers int
	batches []wire.Batch
	err     error
}

// read begins a read of trialShard.
func (t *trial) read(q store.Query) *reading {
	r := &reading{}
	t.store.Read(trialShard, q, func(batches []wire.Batch, err error) {
		r.answers++
		r.batches = batches
		r.err = err
	})
	t.settle()
	return r
}

// oneMessage is a query for the message at an offset.
func oneMessage(offset wire.Offset) store.Query { return store.Query{From: offset, Count: 1, Bytes: 1} }

// expectAnswer requires that a read has got the first batches that its query wants.
func (t *trial) expectAnswer(q store.Query, r *reading) {
	from := max(q.From, t.store.First(trialShard))
	first := slices.IndexFunc(t.batches, func(b wire.Batch) bool { return b.Next() > from && b.Stamp >= q.Since })
	t.require(r.answers == 1 && r.err == nil && len(r.batches) > 0 && first >= 0 && first+len(r.batches) <= len(t.batches),
		"the read %+v gets %d answers, with %d batches and the error %v", q, r.answers, len(r.batches), r.err)
	for i, got := range r.batches {
		want := t.batches[first+i].From(from)
		same := got.First == want.First && got.Stamp == want.Stamp && bytes.Equal(got.Records, want.Records)
		t.require(same, "the read %+v gets the batch %+v in place of %+v", q, got, want)
	}
}

// expectMessages requires that the store has every message that has not been trimmed.
func (t *trial) expectMessages() {
	if len(t.batches) == 0 {
		return
	}
	end := t.batches[len(t.batches)-1].Next()
	t.require(t.store.Next(trialShard) == end, "the messages end at offset %d, and not at %d", t.store.Next(trialShard), end)
	for from := t.store.First(trialShard); from < end; {
		q := store.Query{From: from, Count: math.MaxInt32, Bytes: math.MaxInt32}
		r := t.read(q)
		t.expectAnswer(q, r)
		from = r.batches[len(r.batches)-1].Next()
	}
}

// readAtRandom requires that reads from segments and from memory get what they ask for, and little more.
func (t *trial) readAtRandom() {
	files := t.writeSegments()
	tailFirst := t.store.Next(trialShard)
	t.appendBatches(manyBatches / 2)
	next := t.store.Next(trialShard)
	// A read need not go on past the end of a segment.
	ends := []wire.Offset{tailFirst, next}
	for _, file := range files {
		ends = append(ends, file.first)
	}
	const reads = 40
	for range reads {
		q := store.Query{From: 1 + wire.Offset(t.rng.IntN(int(next-1))), Count: math.MaxInt32, Bytes: math.MaxInt32}
		switch t.rng.IntN(3) {
		case 0:
			q.Count = 1 + t.rng.IntN(10)
		case 1:
			q.Bytes = (1 + t.rng.IntN(10)) * len(t.batches[0].Records) / t.batches[0].Count
		default:
			q.Since = plan.Pick(t.rng, t.batches...).Stamp
		}
		r := t.read(q)
		t.expectAnswer(q, r)
		atEnd := slices.Contains(ends, r.batches[len(r.batches)-1].Next())
		t.expectAmount(q, r.batches, r.batches[0].First >= tailFirst, atEnd)
	}
}

// expectAmount requires that a read has stopped when it had enough. In a segment, it can stop only at an entry of the index.
func (t *trial) expectAmount(q store.Query, batches []wire.Batch, inMemory, atEnd bool) {
	count := 0
	size := 0
	surplus := 0
	for _, batch := range batches {
		if count >= q.Count || size >= q.Bytes {
			surplus += len(batch.Records)
		}
		count += batch.Count
		size += len(batch.Records)
	}
	t.require(surplus == 0 || !inMemory && surplus < t.limits.IndexBytes+mostBatchBytes,
		"the read %+v gets %d bytes more than it needs", q, surplus)
	// In a segment, the bytes count from an entry of the index, which may be before the first wanted message.
	enough := count >= q.Count || size >= q.Bytes || !inMemory && q.Bytes < t.limits.SegmentBytes
	t.require(enough || atEnd, "the read %+v stops after %d messages of %d bytes", q, count, size)
}

// overtakeRead removes a segment for which a read waits. That is no damage.
func (t *trial) overtakeRead() {
	files := t.writeSegments()
	release := t.hold(machine.ReadQueue)
	q := oneMessage(1)
	r := t.read(q)
	if t.rng.OneIn(2) {
		t.store.Trim(trialShard, files[1].first)
		t.checkpoint()
		release()
		t.expectAnswer(q, r)
	} else {
		t.store.Drop(trialShard)
		t.settle()
		release()
		t.expectCount("answers to a read of a dropped shard", r.answers, 0)
	}
	t.expectLogged("segment_damaged", 0)
}

// verifyShard requires that a verification reads one chunk at a time, and only for as long as a replica asks about it.
func (t *trial) verifyShard() {
	const lifetime = 5 * time.Second
	files := t.writeSegments()
	release := t.hold(machine.BackgroundQueue)
	for range 2 {
		t.require(!t.store.Verified(trialShard), "a shard counts as verified before it has been read")
		t.settle()
	}
	t.expectCount("reads that a verification has under way", len(t.jobs), 1)
	before := t.ran[machine.BackgroundQueue]
	t.skip(lifetime)
	release()
	t.expectCount("reads of a verification that nobody waits for", t.ran[machine.BackgroundQueue]-before, 1)

	t.store.Verified(trialShard)
	t.settle()
	t.require(t.store.Verified(trialShard), "a shard that has been read does not count as verified")
	reads := t.ran[machine.BackgroundQueue] - before
	chunks := len(files) * (t.limits.SegmentBytes/t.limits.ChunkBytes + 1)
	t.require(reads > len(files) && reads <= chunks+1, "a verification of %d segments takes %d reads", len(files), reads)

	// A scrub reads the same chunks, and is charged for their messages and a sector each.
	t.beginScrub()
	t.runFor(scrubTime)
	size := 0
	for _, batch := range t.batches {
		size += len(batch.Records)
	}
	charged := int(t.env.Counters.ScrubBytes)
	t.require(charged > size && charged <= size+chunks*t.limits.SectorBytes, "a scrub of %d bytes counts %d", size, charged)
}

// beginScrub passes over the rest between two scrubs.
func (t *trial) beginScrub() {
	t.skip(t.limits.ScrubRest)
	t.runFor(machine.TickInterval)
}

// secureMessages requires that messages which no checkpoint has yet survive a power cut, once they have been put in the WAL.
func (t *trial) secureMessages() {
	const batches = 5
	t.appendBatches(batches)
	first := wire.Offset(1)
	switch t.rng.IntN(3) {
	case 0:
		t.store.Secure(trialShard)
	case 1:
		first = t.batches[2].Next() - 1
		t.store.Trim(trialShard, first)
		t.store.Secure(trialShard)
	default: // The sender of a snapshot has trimmed more than this replica ever had.
		first = t.store.Next(trialShard) + batches
		t.store.Skip(trialShard, first)
		_, err := t.store.Backfill(trialShard, t.newBatch(first))
		t.require(err == nil, "the first batch of a snapshot is refused: %v", err)
	}
	t.settle()
	secured := t.store.Secured(trialShard)
	t.require(secured == t.store.Next(trialShard), "only the messages before %d are secured", secured)
	t.cutPowerAndRestart()
	t.require(t.store.First(trialShard) == first, "the messages begin at offset %d, and not at %d", t.store.First(trialShard), first)
}
