package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// tiny makes a few dozen records fill a WAL file and several segments.
var tiny = machine.Limits{
	SectorBytes: 64, WALBytes: 768, SegmentBytes: 250, IndexBytes: 70, BatchBytes: 128, ChunkBytes: 100,
	ImagesPerStep: 2, BulkBytes: 32, BulkFrameBytes: 1,
	ScrubRate: 1 << 20, ScrubRest: time.Hour, StallAfter: time.Second,
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A harness is a process with a store, whose jobs run only when the test says so.
type harness struct {
	*Store
	t        tester
	disk     *simdisk.Disk
	ioQueues [machine.IOQueues][]machine.Job
	images   map[wire.Shard]*Image // The owners.
}

func tryOpen(disk machine.Disk) (*Store, error) {
	env := &machine.Env{Time: machine.Time{Now: 1}, Rand: rand.New(rand.NewPCG(1, 1))}
	return Open(env, disk, tiny, "n1")
}

func open(t tester, disk *simdisk.Disk) *harness {
	t.Helper()
	s, err := tryOpen(disk)
	if err != nil {
		t.Fatalf("open: %v", err)
	}
	h := &harness{Store: s, t: t, disk: disk, images: map[wire.Shard]*Image{}}
	for _, id := range s.Shards() {
		h.images[id] = new(Image)
		*h.images[id], _ = s.Adopt(id, h.images[id])
	}
	return h
}

func openEmpty(t tester) *harness { return open(t, simdisk.New(tiny.SectorBytes)) }

// rebase gives a shard a new base, and starts the shard if need be.
func (h *harness) rebase(id wire.Shard, state string) LSN {
	if h.images[id] == nil {
		h.images[id] = new(Image)
		h.Adopt(id, h.images[id])
	}
	h.WillChange(id)
	im := h.images[id]
	im.Base = Base{
		Index: im.Last() + 1, Term: im.Hard.Term,
		Configuration: peer.Configuration{Voters: []wire.ReplicaID{1, 2}}, State: [][]byte{[]byte(state), {'|'}},
	}
	im.Entries = nil
	return h.SaveBase(id, im.Base)
}

// write saves entries in a new term, in place of a shard's last few.
func (h *harness) write(id wire.Shard, replace int, data ...string) LSN {
	h.WillChange(id)
	im := h.images[id]
	im.Hard = HardState{Term: im.Hard.Term + 1, Vote: 2, Commit: im.Base.Index}
	im.Entries = im.Entries[:len(im.Entries)-replace]
	return h.Save(id, im.Hard, h.addEntries(id, data...))
}

// addEntries appends entries to a shard's image, and returns them.
func (h *harness) addEntries(id wire.Shard, data ...string) (entries []*pb.Entry) {
	h.WillChange(id)
	im := h.images[id]
	for i, d := range data {
		entries = append(entries, &pb.Entry{Term: new(uint64(im.Hard.Term)), Index: new(uint64(im.Last()) + uint64(i+1)), Data: []byte(d)})
	}
	im.Entries = slices.Concat(im.Entries, entries)
	return entries
}

// publish appends a shard's next batches.
func (h *harness) publish(id wire.Shard, batches int) {
	h.WillChange(id)
	for range batches {
		h.Append(id, 0, batchAt(id, h.Next(id)))
	}
}

// propose saves an entry with a shard's next batches, and returns what applies it. No other may be applied meanwhile.
func (h *harness) propose(id wire.Shard, count int) (lsn LSN, apply func()) {
	var batches []wire.Batch
	var data []byte
	for next := h.Next(id); len(batches) < count; next = batches[len(batches)-1].Next() {
		batches = append(batches, batchAt(id, next))
		data = append(append(data, '>'), batches[len(batches)-1].Records...)
	}
	lsn = h.write(id, 0, string(data))
	entry := h.images[id].Last()
	return lsn, func() {
		h.WillChange(id)
		for _, b := range batches {
			h.Append(id, entry, b)
		}
		h.fold(id, entry)
	}
}

// fold moves a shard's entries up to an index into its base, as applying them does.
func (h *harness) fold(id wire.Shard, upTo wire.Index) {
	h.WillChange(id)
	im := h.images[id]
	for im.Base.Index < upTo {
		im.Base.Index++
		im.Base.State = slices.Concat(im.Base.State, [][]byte{im.Entries[0].GetData()})
		if len(im.Base.State) > 4 { // Some pieces stay the same slices, and others do not.
			im.Base.State = append([][]byte{slices.Concat(im.Base.State[:3]...)}, im.Base.State[3:]...)
		}
		im.Entries = im.Entries[1:]
		h.NoteApplied(id, im.Base.Index)
	}
	h.SetDirty(id)
}

// collect moves the jobs that the store has submitted to their I/O queues.
func (h *harness) collect() {
	for _, job := range h.env.Out.Jobs {
		h.ioQueues[job.Queue()] = append(h.ioQueues[job.Queue()], job)
	}
	h.env.Out.Jobs = nil
}

// run runs an I/O queue's next job, if there is one, but does not yet tell the store.
func (h *harness) run(ioQueue machine.IOQueue, disk machine.Disk) (machine.JobDone, bool) {
	h.collect()
	if len(h.ioQueues[ioQueue]) == 0 {
		return machine.JobDone{}, false
	}
	job := h.ioQueues[ioQueue][0]
	h.ioQueues[ioQueue] = h.ioQueues[ioQueue][1:]
	return machine.JobDone{Job: job, Err: job.Run(disk)}, true
}

// finish runs all of an I/O queue's jobs.
func (h *harness) finish(ioQueue machine.IOQueue) {
	for {
		done, ok := h.run(ioQueue, h.disk)
		if !ok {
			return
		}
		h.Step(done)
		if h.env.Out.Fatal != nil {
			h.t.Fatalf("%T: %v", done.Job, h.env.Out.Fatal)
		}
	}
}

// settle lets time pass until the store has nothing left to do.
func (h *harness) settle() {
	for range 10 {
		h.Flush()
		if h.Idle() {
			return
		}
		h.finish(machine.LogQueue)
		h.finish(machine.CheckpointQueue)
		h.env.Now = h.env.Now.Add(syncMarkerDelay)
	}
	h.t.Fatalf("the store does not come to rest")
}

// runUntil lets time pass, with all jobs run on a disk, until something holds or the store has stopped the node.
func (h *harness) runUntil(disk machine.Disk, what string, holds func() bool) {
	h.t.Helper()
	for range 500 {
		if holds() || h.env.Out.Fatal != nil {
			return
		}
		h.Tick()
		h.Flush()
		for ioQueue := range machine.IOQueues {
			done, ok := h.run(ioQueue, disk)
			if ok {
				h.Step(done)
			}
		}
		if err := h.checkInvariants(); err != nil {
			h.t.Fatalf("while waiting for %s: %v", what, err)
		}
		h.env.Now = h.env.Now.Add(machine.TickInterval)
	}
	h.t.Fatalf("waited in vain for %s", what)
}

// scrubOnce runs until a new pass of the scrub, and what follows from it, has ended.
func (h *harness) scrubOnce(disk machine.Disk) {
	h.t.Helper()
	before := h.env.Counters.ScrubPasses
	h.scrub.nextAt = 0
	h.runUntil(disk, "the scrub", func() bool { return h.env.Counters.ScrubPasses > before && h.Idle() && !h.checkpointWanted })
}

// checkpoint fills the WAL with a shard's entries until a checkpoint is done.
func (h *harness) checkpoint(id wire.Shard) {
	before := h.Checkpoints()
	for range tiny.WALBytes / tiny.SectorBytes {
		h.write(id, 0, "padding")
		h.settle()
		if h.Checkpoints() > before {
			return
		}
	}
	h.t.Fatalf("the WAL is full and there was no checkpoint")
}

func (h *harness) read(id wire.Shard, q Query) (batches []wire.Batch, err error) {
	answers := 0
	h.Read(id, q, func(b []wire.Batch, e error) {
		batches = b
		err = e
		answers++
	})
	h.finish(machine.ReadQueue)
	if answers != 1 {
		h.t.Fatalf("read %+v got %d answers", q, answers)
	}
	return batches, err
}

// scan reads and checks all of a shard's messages, up to the first error.
func (h *harness) scan(id wire.Shard) error {
	for q := (Query{From: h.First(id), Count: 4, Bytes: 100}); q.From < h.Next(id); {
		batches, err := h.read(id, q)
		if err != nil {
			return err
		}
		checkAnswer(h.t, id, q, h.Next(id), batches)
		q.From = batches[len(batches)-1].Next()
	}
	return nil
}

// Every test stores the same messages, so that any can be checked by its offset
// alone. Batches have 1, 2 and 3 in turn, and each two share a stamp.
func batchAt(id wire.Shard, offset wire.Offset) wire.Batch {
	round, within := int(offset-1)/6, int(offset-1)%6
	count := []int{1, 2, 2, 3, 3, 3}[within]
	b := wire.Batch{
		First: wire.Offset(6*round + count*(count-1)/2 + 1),
		Stamp: wire.Stamp(10 + (3*round+count-1)/2*10), Count: count,
	}
	for at := b.First; at < b.Next(); at++ {
		b.Records = b.Records.Append(recordAt(id, at))
	}
	return b
}

func recordAt(id wire.Shard, offset wire.Offset) wire.RawRecord {
	return fmt.Appendf(nil, "%s@%0*d", id, int(offset%13), offset)
}

// checkAnswer checks the answer to a query that was made when the log ended before next.
func checkAnswer(t tester, id wire.Shard, q Query, next wire.Offset, batches []wire.Batch) {
	t.Helper()
	first := max(q.From, 1)
	for first < next && batchAt(id, first).Stamp < q.Since {
		first++
	}
	// Messages that are in gaps have no stamps, so an answer may begin anywhere among them.
	want := first
	if len(batches) > 0 && (batches[0].First > first || batches[0].IsGap()) {
		for want < batches[0].First && mayBeInGap(want) {
			want++
		}
		want = min(want, batches[0].First)
	}
	for _, b := range batches {
		for ; b.IsGap() && b.First <= want && want < b.Next(); want++ {
			if !mayBeInGap(want) && want >= first {
				t.Fatalf("read %+v of %s: offset %d is in a gap", q, id, want)
			}
		}
		for offset, record := range b.All() {
			if offset != want || b.Stamp != batchAt(id, want).Stamp || !bytes.Equal(record, recordAt(id, want)) {
				t.Fatalf("read %+v of %s: got %q at offset %d, stamp %d; want offset %d", q, id, record, offset, b.Stamp, want)
			}
			want++
		}
	}
	for len(batches) == 0 && q.Since > 0 && want < next && mayBeInGap(want) {
		want++
	}
	if first < next && want <= first || len(batches) == 0 && want < next || want > max(first, next) {
		t.Fatalf("read %+v of %s: got offsets [%d, %d) of a log that ends before %d", q, id, first, want, next)
	}
}

// mayBeInGap reports whether a test may give up the message at an offset. Most may be, in runs of several lengths.
func mayBeInGap(offset wire.Offset) bool { return offset%7 != 0 && offset%40 > 2 }

// describe prints an image in a form that stays the same when entries are compacted into its base.
func describe(im *Image) string {
	return fmt.Sprintf("last=%d term=%d vote=%d voters=%v %s%s",
		im.Last(), im.Hard.Term, im.Hard.Vote, im.Base.Configuration.Voters, slices.Concat(im.Base.State...), slices.Concat(im.Data()...))
}

// walFiles are the names of the WAL files in a directory that has kept none.
var walFiles = walPair{}.files()
