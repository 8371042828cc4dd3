package queue

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/testutil/seeded"
	"github.com/detq/detq/internal/wire"
)

// A Reference is the model in package queuetest, which fails the test when the queue decides otherwise.
type Reference interface {
	Watch(wire.Shard, wire.Index) Watcher
	ExpectFullReads(bool)
}

// NewReference is set by reference_test.go.
var NewReference func(limits machine.Limits, fail func(problem string)) Reference

// A randomRun drives a queue with random commands, beside its reference. It also has a twin of the queue,
// which is restored from a snapshot now and then, and must emit the same effects and reach the same state.
type randomRun struct {
	*harness
	twin              *Queue
	lastSnapshot      func() [][]byte // It must go on giving lastSnapshotBytes, whatever the queue does.
	lastSnapshotBytes []byte
	receipts          []receipt
	planned           *LeaseAssignment // A lease assignment that has been planned and not yet applied.
	plannedSift       *Sift
	priorities        []wire.Priority // Those that messages are given.
	filters           [][]string      // Those that groups are given.
	gatherer          FetchSlot       // The last fetch that has gathered.
	gatheringGroup    wire.GroupID
	seen              map[string]int // Counts the cases that have come up, over all runs.
}

type receipt struct {
	group wire.GroupID
	wire.LeaseRef
}

func TestTheQueueMatchesItsReference(t *testing.T) {
	seen := map[string]int{}
	seeded.Check(t, func(t *rapid.T) {
		r := newRandomRun(t, seen)
		for range 6 {
			t.Repeat(map[string]func(*rapid.T){
				"publish": r.publish, "wait": r.wait, "fetch": r.fetchOne, "fetch again": r.fetchOne,
				"plan": r.planAssignment, "assign": r.applyAssignment,
				"settle": r.settle, "settle again": r.settle, "forward": r.forward, "sift": r.sift,
				"gather": r.gather, "unblock": r.unblock,
				"seek, purge and other admin": r.administer, "snapshot": r.snapshot, "": r.check,
			})
		}
	})
	for _, what := range []string{
		"version 1", "version 2", "key-left-for-others", "last-attempt-alone", "last-timeout-ended", "new-before-returned", "dead-lettered",
		"deferred", "released", "holder-dropped", "memory-full", "only-drains", "sifted", "sift-overtaken",
		"higher-priority-first", "priorities-forgotten", "dropped-oldest", "lease-cut-short", "gathering-resumed", "gathering-given-up", "unblocked",
		"duplicate-id", "shed", "stale assignment", "unsettled full", "topic full", "redriven", "trimmed", "ok", "already_settled", "lease_lost",
	} {
		if seen[what] == 0 {
			t.Errorf("no run had the case %q: %v", what, seen)
		}
	}
}

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "") }

func newRandomRun(t *rapid.T, seen map[string]int) *randomRun {
	limits := machine.DefaultLimits()
	limits.Unsettled = oneOf(t, limits.Unsettled, limits.Unsettled, 6)
	limits.ReplyBytes = oneOf(t, limits.ReplyBytes, limits.ReplyBytes, 100)
	limits.Spans = oneOf(t, limits.Spans, 12)
	limits.Leased = oneOf(t, limits.Leased, 2000) // A partition that only drains may have a thousandth.
	limits.PartRuns = oneOf(t, limits.PartRuns, limits.PartRuns, 1, 4)
	r := &randomRun{harness: newHarness(limits), twin: New(limits), seen: seen}
	r.Marks = func(m mark.Mark) { seen[m.String()]++ }
	r.reference = NewReference(limits, func(problem string) { t.Fatal(problem) })
	r.log = func(commands []Command) {
		for _, cmd := range commands {
			t.Logf("at %s: %T%+v", time.Duration(r.clock-epoch), cmd, cmd)
		}
	}
	r.watch = func(entry []byte, effects []Effect) {
		if err := r.checkInvariants(); err != nil {
			t.Fatal(err)
		}
		theirs := r.twin.Step(mustDecode(entry), nil)
		if !reflect.DeepEqual(effects, theirs) {
			t.Fatalf("the queue did %+v, and its twin %+v", effects, theirs)
		}
	}
	if oneOf(t, wire.LatestVersion, wire.LatestVersion, wire.Version1) == wire.LatestVersion {
		r.upgrade()
	}
	r.seen[fmt.Sprint("version ", r.clusterVersion)]++
	r.config.TTL = oneOf(t, 0, 0, 20*time.Second)
	r.config.Retain = oneOf(t, time.Hour, 0, 5*time.Second)
	r.config.MaxBytes = oneOf[uint64](t, 0, 0, 0, 200)
	r.config.DedupWindow = oneOf(t, 5*time.Minute, 5*time.Second)
	for id := range wire.GroupID(oneOf(t, 1, 1, 2)) {
		r.config.Groups = append(r.config.Groups, GroupConfig{
			ID: id + 1, Order: oneOf(t, ByKey, ByKey, ByPartition, Unordered), Lease: 3 * time.Second, DLQ: "dlq",
			Backoff: []time.Duration{time.Second, 4 * time.Second}, MaxAttempts: oneOf[wire.Attempt](t, 2, 0, 1, 3),
		})
	}
	r.priorities = []wire.Priority{0}
	r.filters = [][]string{nil}
	if !r.atVersion1() {
		r.drawLaterSettings(t)
	}
	r.reconfigure()
	return r
}

// drawLaterSettings gives some runs each of the features that need version 2.
func (r *randomRun) drawLaterSettings(t *rapid.T) {
	r.priorities = oneOf(t, r.priorities, []wire.Priority{0, 0, 9}, []wire.Priority{0, 1, 6})
	r.filters = oneOf(t, r.filters, r.filters, [][]string{{"a.*"}, {"b.>", "a.x"}, nil})
	r.config.KeepsSettled = oneOf(t, false, false, false, true)
	r.config.DropsOldest = oneOf(t, false, false, true)
	if r.config.MaxBytes == 0 || r.config.DropsOldest { // The reference cannot follow a refusal that rests on guessed sizes.
		r.config.MaxMessages = oneOf[uint64](t, 0, 0, 12)
	}
	for i := range r.config.Groups {
		g := &r.config.Groups[i]
		g.Filter = oneOf(t, r.filters...)
		g.Interval = oneOf(t, 0, 0, 0, 300*time.Millisecond)
		g.MaxLeased = oneOf(t, 0, 0, 0, 3)
		g.MaxLease = oneOf(t, 0, 0, 4*time.Second)
	}
}

// gather takes a step of a fetch with a min: it begins one, adds to the last, or ends that.
func (r *randomRun) gather(t *rapid.T) {
	if r.atVersion1() {
		return
	}
	step := oneOf(t, "add", "add", "begin", "take", "drop")
	if step == "begin" || r.gatheringGroup == 0 {
		r.gatheringGroup = r.anyGroup(t).ID
		r.gatherer = FetchSlot{Request: r.newRequest(), Max: 6, GatherFor: 8 * time.Second, GatherBytes: oneOf(t, 1000, 200)}
	}
	group := r.gatheringGroup
	if step == "take" || step == "drop" {
		r.keepReceipts(group, r.ask(&EndGathering{Request: r.gatherer.Request, Group: group, Abandon: step == "drop"}).(*wire.Leased))
		return
	}
	r.step()
	if lane, runs := r.Sequels(group, r.gatherer.Request, r.gatherer.Max); len(runs) > 0 {
		r.step(r.draft(lane, runs, r.gatherer))
	} else if assignment, _ := r.plan(group, 4, r.gatherer); assignment != nil {
		r.step(assignment)
	}
}

func (r *randomRun) unblock(t *rapid.T) {
	if !r.atVersion1() {
		cmd := &wire.Unblock{Once: wire.Once{Request: r.newRequest()}, Group: r.anyGroup(t).ID, Key: oneOf(t, "a", ""), Reject: oneOf(t, false, true)}
		r.seen["unblocked"] += int(r.ask(cmd).(*wire.RedriveProgress).Count)
	}
}

func (r *randomRun) anyGroup(t *rapid.T) *GroupConfig {
	return &r.config.Groups[rapid.IntRange(0, len(r.config.Groups)-1).Draw(t, "group")]
}

func (r *randomRun) publish(t *rapid.T) {
	var records []wire.Record
	for range rapid.IntRange(1, 3).Draw(t, "kinds") {
		record := wire.Record{
			ID:    oneOf(t, "", "", "", "x", "y"),
			Key:   oneOf(t, "a", "", "b", "c"),
			Delay: oneOf(t, 0, 0, 0, 0, 2*time.Second, 5*time.Second, 15*time.Second),
			Only:  oneOf[wire.GroupID](t, 0, 0, 0, 0, 0, 2),
			TTL:   oneOf(t, 0, 0, 0, 0, 6*time.Second),
		}
		if record.TTL > 0 && record.Delay > record.TTL || record.Only != 0 { // A front end would refuse the one, and a redrive gives no delay.
			record.Delay = 0
		}
		record.Priority = oneOf(t, r.priorities...)
		if len(r.filters) > 1 {
			record.Subject = oneOf(t, "a.x", "a.y", "b.x.y", "")
		}
		if !r.atVersion1() && record.Delay == 5*time.Second {
			record.At = r.clock.Add(record.Delay)
			record.Delay = 0
		}
		records = append(records, slices.Repeat([]wire.Record{record}, oneOf(t, 1, 1, 3))...)
	}
	for _, exception := range r.publishAll(records...).Exceptions {
		if exception.Cause == wire.TopicFull {
			r.seen["topic full"]++
		}
	}
}

func (r *randomRun) wait(t *rapid.T) {
	r.clock = r.clock.Add(oneOf(t, time.Second, 3*time.Second, 7*time.Second))
	figures := func() *wire.PartitionStats {
		stats := r.Stats(1, r.clock)
		if r.atVersion1() { // At version 1 any entry may change what an age counts from.
			stats.PinnedAt = 0
			stats.PinnedAge = 0
			stats.Group.Oldest = 0
			stats.Group.OldestAge = 0
		}
		return stats
	}
	deadline := r.Deadline()
	before := figures()
	r.step()
	if deadline > r.clock && !reflect.DeepEqual(before, figures()) {
		t.Fatalf("something happened before the deadline that the queue gave")
	}
}

func (r *randomRun) newSlot(t *rapid.T) FetchSlot {
	return FetchSlot{
		Request:    r.newRequest(),
		Max:        oneOf(t, 3, 1, 10),
		Lease:      oneOf(t, 0, 0, 10*time.Second),
		Visibility: oneOf(t, false, false, true) && !r.atVersion1(),
	}
}

// fetchOne fetches. If neither the leader's read nor a limit constrains the fetch, it must get the best messages that there are.
func (r *randomRun) fetchOne(t *rapid.T) {
	group := r.anyGroup(t).ID
	slot := r.newSlot(t)
	most := oneOf(t, 1000, 1, 4)
	limits := r.nodeLimits
	r.reference.ExpectFullReads(most == 1000 && limits.ReplyBytes > 100 && limits.Unsettled > 6 && limits.PartRuns > 4 && r.shortage != OnlyDrains)
	leased, full := r.fetch(group, most, slot)
	r.reference.ExpectFullReads(false)
	if full == wire.UnsettledFull {
		r.seen["unsettled full"]++
	}
	r.keepReceipts(group, leased)
	if leased != nil && !reflect.DeepEqual(r.Answer(slot.Request), leased) {
		t.Fatalf("a retry would get %+v, not %+v", r.Answer(slot.Request), leased)
	}
}

func (r *randomRun) keepReceipts(group wire.GroupID, leased *wire.Leased) {
	for _, d := range deliveriesOf(leased) {
		r.receipts = append(r.receipts, receipt{group, wire.LeaseRef{Offset: d.Offset, Lease: leased.Lease.ID}})
	}
}

func (r *randomRun) planAssignment(t *rapid.T) {
	group := r.anyGroup(t).ID
	most := oneOf(t, 1000, 4)
	slots := []FetchSlot{r.newSlot(t), r.newSlot(t), r.newSlot(t)}
	r.planned, _ = r.plan(group, most, slots[:oneOf(t, 3, 0, 1)]...)
}

// applyAssignment applies the planned lease assignment, after whatever has happened since.
func (r *randomRun) applyAssignment(t *rapid.T) {
	if r.planned == nil {
		r.planAssignment(t)
	} else {
		r.seen["stale assignment"]++
	}
	if assignment := r.planned; assignment != nil {
		for _, leased := range r.step(assignment)[0].(Assigned).Answers {
			r.keepReceipts(assignment.Group, leased)
		}
	}
	r.planned = nil
}

func (r *randomRun) pickReceipt(t *rapid.T) receipt {
	if len(r.receipts) == 0 {
		t.Skip("nothing has been fetched")
	}
	return r.receipts[len(r.receipts)-1-rapid.IntRange(0, min(len(r.receipts)-1, 12)).Draw(t, "age")]
}

func (r *randomRun) settle(t *rapid.T) {
	picked := r.pickReceipt(t)
	cmd := &wire.Settle{
		Request: r.newRequest(), Group: picked.group, Verb: oneOf(t, wire.Nack, wire.Ack, wire.Ack, wire.Extend, wire.Release, wire.Reject),
		For: oneOf(t, wire.GroupDefault, 0, 5*time.Second), Reason: oneOf(t, "", "why"), Leases: []wire.LeaseRef{picked.LeaseRef},
	}
	if cmd.Verb == wire.Extend && oneOf(t, false, true) {
		cmd.For = wire.ShortestLease
	}
	r.seen[r.ask(cmd).(*wire.Settled).Verdicts[0].String()]++
	r.step(cmd) // This is a retry.
}

func (r *randomRun) forward(t *rapid.T) {
	picked := r.pickReceipt(t)
	entries := []wire.OutboxEntry{{To: 7, Record: wire.RawRecord("r")}}
	r.step(&wire.Forward{Request: r.newRequest(), Group: picked.group, Lease: picked.LeaseRef, Entries: entries})
}

func (r *randomRun) administer(t *rapid.T) {
	group := r.anyGroup(t)
	offset := wire.Offset(rapid.IntRange(1, int(r.Next())).Draw(t, "offset"))
	switch oneOf(t, "resume", "clear", "clear", "redrive", "redrive", "seek", "purge", "evict", "pause", "at-most-once", "upgrade", "ttl", "memory", "filter") {
	case "seek":
		r.step(&wire.Seek{Once: wire.Once{Request: r.newRequest()}, Group: group.ID, To: offset})
	case "purge":
		r.step(&wire.Purge{Once: wire.Once{Request: r.newRequest()}})
	case "evict":
		r.step(&Evict{})
	case "clear":
		r.step(&ClearOutbox{Route: Route{DLQ: "dlq", Group: group.ID}, Through: 1 << 40, Abandoned: true})
	case "redrive":
		r.redrive(t, group, offset)
	case "memory":
		if !r.atVersion1() {
			r.step(&SetShortage{oneOf(t, NoShortage, RefusesGrowth, OnlyDrains)})
		}
	case "ttl":
		r.config.TTL = oneOf(t, 0, 4*time.Second, 20*time.Second)
	case "filter":
		group.Filter = oneOf(t, r.filters...)
	case "pause":
		group.Paused = true
	case "at-most-once":
		group.AtMostOnce = true
	case "upgrade":
		r.upgrade()
	default:
		group.Paused = false
		group.AtMostOnce = false
	}
	r.reconfigure()
}

// redrive requires that the queue lists a message for a redrive exactly if that would settle it.
func (r *randomRun) redrive(t *rapid.T, group *GroupConfig, offset wire.Offset) {
	if group.Order != Unordered || offset >= r.Next() || offset < r.Kept() || r.SkipGap(offset) != offset || r.outboxRefusal() != 0 {
		return
	}
	listed := r.Unsettled(group.ID, offset, offset+1, 5)
	head := r.read([]wire.Run{{Delivery: wire.Delivery{Offset: offset}, Count: 1}})[0].Record.Head()
	back := wire.Record{ID: string(head.ID), Key: string(head.Key), Only: 1, Extension: wire.Extension{Subject: string(head.Subject), Priority: head.Priority}}
	cmd := &Requeue{Once: wire.Once{Request: r.newRequest()}, Group: group.ID, Returns: []Return{{offset, wire.OutboxEntry{To: 7, Record: back.Append(nil)}}}}
	count := int(r.ask(cmd).(*wire.RedriveProgress).Count)
	if count != len(listed) {
		t.Fatalf("%d were redriven, and %v listed", count, listed)
	}
	r.seen["redriven"] += count
}

// sift applies the sift that was planned last time, for which the queue may have changed since, or one that is planned now.
func (r *randomRun) sift(t *rapid.T) {
	if r.plannedSift != nil {
		r.step(r.plannedSift)
		r.plannedSift = nil
	}
	if !r.MaySift() {
		return
	}
	cause := oneOf(t, PastRetention, PastRetention, NearMaxBytes, DiskIsFull)
	from := wire.Offset(rapid.Uint64Range(0, uint64(r.Next())).Draw(t, "from"))
	runs, _ := r.Siftable(oneOf(t, 0, 0, from), cause, r.clock, oneOf(t, 100, 2))
	r.plannedSift = r.SiftOf(cause, r.read(runs))
	if oneOf(t, true, true, false) {
		r.step(r.plannedSift)
	}
}

func (r *randomRun) snapshot(t *rapid.T) {
	if r.lastSnapshot != nil && !bytes.Equal(slices.Concat(r.lastSnapshot()...), r.lastSnapshotBytes) {
		t.Fatal("a snapshot has changed since it was taken")
	}
	state := stateOf(r.Queue)
	r.lastSnapshot = r.Snapshot()
	r.lastSnapshotBytes = slices.Clone(state)
	var err error
	r.twin, err = Restore(r.nodeLimits, oneOf(t, [][]byte{state}, r.lastSnapshot())...)
	if err != nil {
		t.Fatal(err)
	}
	clear(state) // The twin must have kept no reference to these bytes.
}

func (r *randomRun) check(t *rapid.T) {
	if !bytes.Equal(stateOf(r.Queue), stateOf(r.twin)) {
		t.Fatal("the twin has another state")
	}
	for _, group := range r.config.Groups {
		ours := r.Stats(group.ID, r.clock)
		if theirs := r.twin.Stats(group.ID, r.clock); !reflect.DeepEqual(ours, theirs) {
			t.Fatalf("the queue has %+v, and its twin %+v", ours, theirs)
		}
	}
	r.seen["trimmed"] += int(r.Kept() - 1)
}
