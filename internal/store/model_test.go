package store

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/testutil/seeded"
	"github.com/detq/detq/internal/wire"
)

// A savedState is all that had been saved up to the end of one frame.
type savedState struct {
	lsn        LSN
	images     map[wire.Shard]string
	backfilled map[wire.Shard]wire.Offset
}

// A model knows what recovery may find: the whole store as it was at the end of one frame,
// which must be no earlier than the last durable one.
type model struct {
	*harness
	history  []savedState
	lastID   wire.Shard
	ran      [machine.IOQueues]*machine.JobDone // The jobs that have run, and of which the store has not heard yet.
	starting map[wire.Shard]wire.Offset         // Where each log ended when the running checkpoint began.
	kept     map[wire.Shard]wire.Offset         // The same for the last finished checkpoint, or for the last recovery.
	staged   map[wire.Shard][][]byte
	wanted   map[wire.Shard]wire.Offset // No message from here on has been trimmed or skipped.
}

func TestWhatWasDurableSurvivesAnyCrash(t *testing.T) {
	checkpoints, segmentReads := uint64(0), uint64(0)
	reached := map[mark.Mark]int{}
	seeded.Check(t, func(t *rapid.T) {
		m := &model{}
		h := openEmpty(t)
		h.RaiseFormat(rapid.SampledFrom([]wire.ClusterVersion{wire.Version1, wire.Version2, wire.Version2}).Draw(t, "format"))
		h.settle()
		m.begin(h)
		for range 5 {
			m.limits.ImagesPerStep = rapid.IntRange(1, 4).Draw(t, "images per step")
			m.env.Watcher = func(at mark.Mark) { reached[at]++ }
			t.Repeat(map[string]func(*rapid.T){
				"base": m.base, "save": m.entries, "append": m.appendMessages, "backfill": m.backfill,
				"trim": m.trim, "skip": m.skip, "compact": m.compact, "drop": m.drop, "read": m.query,
				"checkpoint": m.hurryCheckpoint, "sift": m.sift, "stage": m.stage, "install": m.install, "flush": m.flush, "job": m.job, "work": m.work,
				"load": m.load, "more load": m.load, "": m.check,
			})
			segmentReads += m.env.Counters.SegmentReads
			m.crash(t)
		}
		checkpoints += m.Checkpoints()
	})
	if checkpoints == 0 || segmentReads == 0 {
		t.Errorf("the runs had %d checkpoints and %d reads of segments", checkpoints, segmentReads)
	}
	for _, at := range []mark.Mark{mark.SegmentCompacted, mark.SnapshotStaged, mark.PartsMoved, mark.ImagesSpread, mark.WALKept, mark.CaughtUpForCheckpoint} {
		if reached[at] == 0 {
			t.Errorf("no run has reached the mark %s", at)
		}
	}
}

func (m *model) begin(h *harness) {
	*m = model{harness: h, lastID: m.lastID, wanted: map[wire.Shard]wire.Offset{}, staged: map[wire.Shard][][]byte{}}
	for _, id := range m.Shards() {
		m.wanted[id] = m.First(id)
	}
	m.kept = m.ends()
	m.history = []savedState{{lsn: h.Durable(), images: m.described(), backfilled: map[wire.Shard]wire.Offset{}}}
}

func (m *model) ends() map[wire.Shard]wire.Offset {
	ends := map[wire.Shard]wire.Offset{}
	for id := range m.images {
		ends[id] = m.Next(id)
	}
	return ends
}

func (m *model) described() map[wire.Shard]string {
	images := map[wire.Shard]string{}
	for id, im := range m.images {
		images[id] = describe(im)
	}
	return images
}

func (m *model) saved(lsn LSN) *savedState {
	if last := m.history[len(m.history)-1]; last.lsn != lsn {
		m.history = append(m.history, savedState{lsn: lsn, backfilled: maps.Clone(last.backfilled)})
	}
	now := &m.history[len(m.history)-1]
	now.images = m.described()
	return now
}

// pick returns a shard. Like the product, it never uses a dropped one's id again.
func (m *model) pick(t *rapid.T) wire.Shard {
	if len(m.images) == 0 {
		m.create()
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(m.images))).Draw(t, "shard")
}

func (m *model) create() {
	m.lastID++
	m.saved(m.rebase(m.lastID, "new"))
}

var text = rapid.StringOfN(rapid.RuneFrom([]rune("abc")), 0, 100, -1)

func (m *model) base(t *rapid.T) {
	if len(m.images) < 3 {
		m.create()
	}
	m.saved(m.rebase(m.pick(t), text.Draw(t, "state")))
}

func (m *model) entries(t *rapid.T) {
	id := m.pick(t)
	data := rapid.SliceOfN(text, 0, 4).Draw(t, "entries")
	replace := 0
	if len(data) > 0 {
		replace = rapid.IntRange(0, len(m.images[id].Entries)).Draw(t, "replace")
	}
	m.saved(m.write(id, replace, data...))
}

// stage begins to install a snapshot in several pieces.
func (m *model) stage(t *rapid.T) {
	id := m.pick(t)
	var state [][]byte
	for _, piece := range rapid.SliceOfN(text, 3, 8).Draw(t, "pieces") {
		state = append(state, []byte(piece+strings.Repeat("-", tiny.ChunkBytes/3))) // Smaller ones would not be worth staging.
	}
	m.staged[id] = state
	m.Stage(id, state)
	for range rapid.IntRange(0, 3).Draw(t, "checkpoints") {
		m.hurryCheckpoint(t)
		m.check(t)
	}
}

// install saves a staged snapshot, whether or not a checkpoint has written its pieces.
func (m *model) install(t *rapid.T) {
	id := m.pick(t)
	if m.staged[id] == nil {
		t.Skip("nothing is staged")
	}
	m.WillChange(id)
	im := m.images[id]
	im.Base.Index = im.Last() + 1
	im.Base.State = m.staged[id]
	im.Entries = nil
	m.saved(m.SaveBase(id, im.Base))
}

// compact folds a shard's entries into its base, as applying them does.
func (m *model) compact(t *rapid.T) {
	id := m.pick(t)
	m.fold(id, m.images[id].Last())
}

// load is a busy node's round whose entries have messages, so that WAL files are kept.
func (m *model) load(t *rapid.T) {
	id := m.pick(t)
	m.fold(id, m.images[id].Last())
	lsn, apply := m.propose(id, rapid.IntRange(1, 9).Draw(t, "batches"))
	m.saved(lsn)
	m.flush(t)
	m.advance(t, machine.LogQueue)
	m.advance(t, machine.LogQueue)
	if rapid.Bool().Draw(t, "a later entry") {
		m.saved(m.Save(id, m.images[id].Hard, m.addEntries(id, "later")))
	}
	apply()
	m.job(t)
}

func (m *model) appendMessages(t *rapid.T) {
	id := m.pick(t)
	m.WillChange(id)
	again := rapid.Uint64Range(1, uint64(m.Next(id))).Draw(t, "again")
	m.Append(id, 0, batchAt(id, wire.Offset(again)))
	m.publish(id, rapid.IntRange(1, 6).Draw(t, "batches"))
}

func (m *model) backfill(t *rapid.T) {
	id := m.pick(t)
	b := batchAt(id, m.Secured(id))
	if rapid.Bool().Draw(t, "only its start") {
		b = b.From(m.Secured(id))
		first, _, _ := b.Records.Cut()
		b.Count = 1
		b.Records = wire.Records(nil).Append(first)
	}
	lsn, err := m.Backfill(id, b)
	if err != nil {
		t.Fatalf("backfill: %v", err)
	}
	m.saved(lsn).backfilled[id] = b.Next()
}

func (m *model) trim(t *rapid.T) {
	id := m.pick(t)
	first := wire.Offset(rapid.Uint64Range(1, uint64(m.Next(id))).Draw(t, "first"))
	m.WillChange(id)
	m.Trim(id, first)
	m.wanted[id] = max(m.wanted[id], first)
	m.env.Now = m.env.Now.Add(reclaimDelay)
}

// sift gives up some of the messages that may be in gaps.
func (m *model) sift(t *rapid.T) {
	id := m.pick(t)
	m.WillChange(id)
	until := m.Next(id)
	m.images[id].Gaps = func(from, end wire.Offset) iter.Seq2[wire.Offset, wire.Offset] {
		return func(yield func(first, next wire.Offset) bool) {
			for first := from; first < min(end, until); first++ {
				next := first
				for next < min(end, until) && mayBeInGap(next) {
					next++
				}
				if next > first && !yield(first, next) {
					return
				}
				first = next
			}
		}
	}
	m.NoteGap(id, 1, until+1, rapid.Uint64Range(0, 2000).Draw(t, "bytes"))
	m.env.Now = m.env.Now.Add(reclaimDelay)
}

func (m *model) skip(t *rapid.T) {
	id := m.pick(t)
	first := m.Secured(id) + wire.Offset(rapid.IntRange(1, 12).Draw(t, "gap"))
	lsn := m.Skip(id, first)
	m.saved(lsn).backfilled[id] = first
	m.wanted[id] = max(m.wanted[id], first)
}

func (m *model) drop(t *rapid.T) {
	if len(m.images) < 3 {
		t.Skip("the shards that are left should live long enough to fill segments")
	}
	id := m.pick(t)
	m.Drop(id)
	delete(m.images, id)
	m.saved(m.head.LSN)
}

// query starts a read, which may end after checkpoints or after its shard is dropped.
func (m *model) query(t *rapid.T) {
	id := m.pick(t)
	next := m.Next(id)
	q := Query{
		From:  wire.Offset(rapid.Uint64Range(0, uint64(next)).Draw(t, "from")),
		Since: wire.Stamp(rapid.Int64Range(0, int64(batchAt(id, next).Stamp)).Draw(t, "since")),
		Count: rapid.IntRange(1, 20).Draw(t, "count"), Bytes: rapid.IntRange(1, 400).Draw(t, "bytes"),
	}
	first := m.First(id)
	m.Read(id, q, func(batches []wire.Batch, err error) {
		if err != nil || m.images[id] == nil {
			t.Fatalf("read %+v of %s: error %v; dropped: %t", q, id, err, m.images[id] == nil)
		}
		// If its segment was removed meanwhile, it has begun again.
		q.From = max(q.From, first)
		if q.From < m.First(id) && (len(batches) == 0 || batches[0].First >= m.First(id)) {
			q.From = m.First(id)
			if len(batches) > 0 {
				next = m.Next(id)
			}
		}
		checkAnswer(t, id, q, next, batches)
	})
}

func (m *model) flush(t *rapid.T) {
	if rapid.Bool().Draw(t, "later") {
		m.env.Now = m.env.Now.Add(syncMarkerDelay)
	}
	m.Flush()
	m.collect()
	if m.starting == nil && m.checkpointing {
		m.starting = m.ends()
	}
}

func (m *model) job(t *rapid.T) {
	m.advance(t, machine.IOQueue(rapid.IntRange(0, int(machine.IOQueues)-1).Draw(t, "I/O queue")))
}

// advance runs an I/O queue's next job, or else tells the store of the one that has run.
func (m *model) advance(t *rapid.T, ioQueue machine.IOQueue) {
	if m.ran[ioQueue] == nil {
		done, ok := m.run(ioQueue, m.disk)
		if ok {
			m.ran[ioQueue] = &done
		}
		return
	}
	m.Step(*m.ran[ioQueue])
	if m.env.Out.Fatal != nil {
		t.Fatalf("a job failed on a sound disk: %v", m.env.Out.Fatal)
	}
	m.ran[ioQueue] = nil
	if ioQueue == machine.CheckpointQueue {
		m.kept = m.starting
		m.starting = nil
	}
}

// work is a busy node's usual round. Without it, few runs would get far into the WAL.
func (m *model) work(t *rapid.T) {
	m.entries(t)
	m.flush(t)
	m.advance(t, machine.LogQueue)
	m.advance(t, machine.LogQueue)
	m.job(t)
}

// hurryCheckpoint asks for a checkpoint, and lets the jobs run that it takes.
func (m *model) hurryCheckpoint(t *rapid.T) {
	m.checkpointWanted = true
	for _, ioQueue := range []machine.IOQueue{machine.LogQueue, machine.CheckpointQueue} {
		m.flush(t)
		m.advance(t, ioQueue)
		m.check(t)
		m.advance(t, ioQueue)
	}
}

// check runs after every step.
func (m *model) check(t *rapid.T) {
	if err := m.checkInvariants(); err != nil {
		t.Fatal(err)
	}
	m.checkWorstCut(t)
}

// checkWorstCut looks at what would be left if all that is unsynced were lost now.
func (m *model) checkWorstCut(t *rapid.T) {
	replay, err := newReplay(m.disk.Durable())
	if err != nil {
		t.Fatalf("replay: %v", err)
	}
	images := map[wire.Shard]string{}
	ends := map[wire.Shard]wire.Offset{}
	for id, sh := range replay.shards {
		images[id] = describe(&sh.image)
		ends[id] = sh.log.next
	}
	m.checkFound(t, images, ends)
}

func (m *model) checkFound(t *rapid.T, images map[wire.Shard]string, ends map[wire.Shard]wire.Offset) {
	for len(m.history) > 1 && m.history[1].lsn <= m.Durable() {
		m.history = m.history[1:]
	}
	fits := func(then savedState) bool {
		for id, end := range ends {
			if end < max(then.backfilled[id], m.kept[id]) {
				return false
			}
		}
		return maps.Equal(then.images, images)
	}
	if !slices.ContainsFunc(m.history, fits) {
		t.Fatalf("found %q with logs ending at %v;\nwant logs up to %v, and one of %+v", images, ends, m.kept, m.history)
	}
}

// crash ends the process in the middle of its jobs, then perhaps of its recovery, and starts it again.
func (m *model) crash(t *rapid.T) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	maybeCut := func() {
		if random.IntN(3) > 0 {
			m.disk.PowerCut(random)
		}
	}
	m.flush(t)
	m.run(machine.LogQueue, m.disk.DyingAfter(random.IntN(4)))
	m.run(machine.CheckpointQueue, m.disk.DyingAfter(random.IntN(25)))
	maybeCut()
	for random.IntN(3) == 0 {
		_, _ = tryOpen(m.disk.DyingAfter(random.IntN(12))) // What it leaves is checked below.
		maybeCut()
	}
	after := &model{harness: open(t, m.disk)}
	m.checkFound(t, after.described(), after.ends())
	if after.Boot() <= m.Boot() {
		t.Fatalf("boot %d follows boot %d", after.Boot(), m.Boot())
	}
	for id := range m.images {
		if after.images[id] != nil && after.First(id) > max(m.wanted[id], 1) {
			t.Fatalf("%s begins at %d, though it was only trimmed to %d", id, after.First(id), m.wanted[id])
		}
	}
	m.begin(after.harness)
	for _, id := range m.Shards() {
		if err := m.scan(id); err != nil {
			t.Fatalf("read %s after recovery: %v", id, err)
		}
	}
}
