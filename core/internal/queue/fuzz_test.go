package queue

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/testutil/fuzztest"
	"github.com/detq/detq/internal/wire"
)

// everyCommand returns the entries of a short history that has every command, and the state before each entry.
func everyCommand(f *testing.F) (states, entries [][]byte) {
	f.Helper()
	limits := machine.DefaultLimits()
	limits.PartRuns = 2
	h := newHarness(limits)
	unseen := maps.Clone(commandKinds)
	states = [][]byte{stateOf(h.Queue)}
	h.watch = func(entry []byte, _ []Effect) {
		states = append(states, stateOf(h.Queue))
		entries = append(entries, entry)
		for _, cmd := range mustDecode(entry).Commands {
			delete(unseen, reflect.TypeOf(cmd))
		}
	}
	for i, order := range []Order{ByKey, ByPartition, Unordered} {
		h.config.Groups = append(h.config.Groups, GroupConfig{
			ID: wire.GroupID(i + 1), Order: order, Lease: time.Minute, Backoff: []time.Duration{time.Second}, MaxAttempts: 2, DLQ: "dlq",
		})
	}
	h.reconfigure()
	h.publishAll(
		wire.Record{Key: "a", ID: "1"}, wire.Record{Key: "b"}, wire.Record{Key: "c"}, wire.Record{Key: "a"},
		wire.Record{Delay: time.Hour}, wire.Record{TTL: time.Hour},
	)
	outgoing := wire.OutboxEntry{To: 7, Record: new(wire.Record).Append(nil)}
	for _, g := range h.config.Groups {
		got, _ := h.fetch(g.ID, 10, FetchSlot{Request: h.newRequest(), Max: 3, Consumer: "c"})
		h.fetch(g.ID, 10, FetchSlot{Request: h.newRequest(), Max: 3})
		receipts := func(offset wire.Offset) []wire.LeaseRef {
			return []wire.LeaseRef{{Offset: offset, Lease: got.Lease.ID}}
		}
		h.step(&wire.Forward{Request: h.newRequest(), Group: g.ID, Lease: receipts(3)[0], Entries: []wire.OutboxEntry{outgoing}})
		h.step(&wire.Settle{Request: h.newRequest(), Group: g.ID, Verb: wire.Reject, Leases: receipts(2)})
		h.step(&wire.Settle{
			Request: h.newRequest(), Group: g.ID, Verb: wire.Nack, For: wire.GroupDefault, Reason: "why", Leases: receipts(1),
		})
	}
	h.upgrade()
	h.clock = h.clock.Add(2 * time.Minute)
	h.fetch(1, 10, FetchSlot{Request: h.newRequest(), Max: 10})
	h.step(&Requeue{Once: wire.Once{Request: h.newRequest()}, Group: 3, Returns: []Return{{4, outgoing}}})
	h.step(&wire.Ship{Source: 9, Serials: []wire.Serial{1}, Records: wire.Records(nil).Append(outgoing.Record)})
	h.step(&ClearOutbox{Route: h.Outbox()[0].Route, Through: h.outbox.lastSerial}, &RefuseBatch{Producer: 2, Sequence: 1, Floor: 1, Count: 2})
	h.step(&wire.CloseProducer{Producer: 2})
	h.publishAll(wire.Record{Key: "d", Delay: time.Hour}, wire.Record{Key: "d"}, wire.Record{Delay: time.Minute})
	h.fetch(1, 10, FetchSlot{Request: h.newRequest(), Max: 10})
	laterCommands(h)
	h.step(&SetShortage{RefusesGrowth})
	h.step(&Sift{Cause: DiskIsFull, Ranges: []SiftRange{{First: 3, Next: 4, Bytes: 1}}})
	h.step(&wire.Seek{Once: wire.Once{Request: h.newRequest()}, Group: 1, To: 2}, &Evict{})
	h.step(&wire.BackupOp{Request: h.newRequest(), Backup: 1, Step: wire.Freeze})
	h.step(&wire.Purge{Once: wire.Once{Request: h.newRequest()}})
	h.step(&Close{})
	if len(unseen) > 0 {
		f.Fatalf("the seeds lack the commands %v; add them above", unseen)
	}
	return states, entries
}

// laterCommands takes a queue through priorities, a filter, credit and a gathering.
func laterCommands(h *harness) {
	h.config.HasSiblings = true
	h.config.Groups[0].GroupLimits = GroupLimits{Interval: time.Millisecond, MaxLeased: 20, MaxLease: time.Hour, ExpireAfter: time.Hour}
	h.config.Groups[2].Filter = []string{"a.*"}
	h.reconfigure()
	h.publishAll(wire.Record{Key: "e", Extension: wire.Extension{Priority: 5, Subject: "a.b"}}, wire.Record{Key: "e", Extension: wire.Extension{Priority: 2}}, wire.Record{Extension: wire.Extension{Subject: "b"}})
	h.fetch(3, 10, FetchSlot{Request: h.newRequest(), Max: 10})
	h.step(&Allot{Group: 1, Reports: []wire.CreditReport{{Partition: 0, Want: 5}, {Partition: 2, Want: 5}}}, &Credit{Group: 1, Serial: 1, Count: 5})
	gatherer := FetchSlot{Request: h.newRequest(), Max: 10, GatherFor: time.Minute}
	h.fetch(1, 10, gatherer)
	h.step(&NoteUse{Group: 1}, &wire.Unblock{Once: wire.Once{Request: h.newRequest()}, Group: 1})
	h.step(&EndGathering{Request: gatherer.Request, Group: 1})
}

func restore(t *testing.T, state []byte) *Queue {
	t.Helper()
	q, err := Restore(machine.DefaultLimits(), state)
	if err != nil {
		t.Fatalf("a queue's own state is refused: %v", err)
	}
	return q
}

// FuzzEntry applies any entry that decodes, since a committed entry that panics stops every replica for good.
// The rest of the history follows, both on the queue and on a restored snapshot of it, and the two must agree.
func FuzzEntry(f *testing.F) {
	states, entries := everyCommand(f)
	for i, entry := range entries {
		f.Add(uint8(i), entry)
	}
	f.Fuzz(func(t *testing.T, when uint8, data []byte) {
		entry := fuzztest.Decode[Entry](t, data)
		at := int(when) % len(entries)
		if entry == nil {
			return
		}
		q := restore(t, states[at])
		q.Step(entry, nil)
		twin := restore(t, stateOf(q))
		for _, later := range entries[at+1:] {
			q.Step(mustDecode(later), nil)
			twin.Step(mustDecode(later), nil)
		}
		if !bytes.Equal(stateOf(q), stateOf(twin)) {
			t.Fatalf("after %+v, the queue and its snapshot have drifted apart", entry)
		}
	})
}

// FuzzState checks that Restore neither panics nor keeps a reference to its input. It applies no entry.
func FuzzState(f *testing.F) {
	states, _ := everyCommand(f)
	for _, state := range states {
		f.Add(state)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var q *Queue
		var err error
		input := slices.Clone(data)
		fuzztest.Bounded(t, len(data), func() { q, err = Restore(machine.DefaultLimits(), input) })
		if err != nil {
			return
		}
		state := stateOf(q)
		clear(input)
		if !bytes.Equal(stateOf(q), state) {
			t.Fatal("the queue has kept a part of the bytes")
		}
		restore(t, state)
	})
}

func TestARefusalCannotClaimBillionsOfMessages(t *testing.T) {
	data := wire.Encode(nil, &Entry{Commands: []Command{&RefuseBatch{Count: math.MaxInt32}}})
	if err := wire.Decode(data, new(Entry)); !errors.Is(err, wire.ErrMalformed) {
		t.Fatalf("got %v", err)
	}
}

func TestACommandForGroupZeroFindsNoGroup(t *testing.T) {
	for _, cmd := range []Command{&wire.Forward{}, &wire.Seek{}, &Requeue{Returns: []Return{{Offset: 1}}}} {
		got := newHarness(machine.DefaultLimits()).ask(cmd)
		if !reflect.DeepEqual(got, &wire.Failed{Cause: wire.NoSuchGroup}) {
			t.Errorf("%T: got %+v", cmd, got)
		}
	}
}
