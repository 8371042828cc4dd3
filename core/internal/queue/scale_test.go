package queue

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

const candidatesPerRead = 40_000

func newScaleHarness() *harness {
	h := newHarness(machine.DefaultLimits())
	h.upgrade()
	h.config.Groups = []GroupConfig{{ID: 1, Order: ByKey, Lease: time.Minute, Backoff: []time.Duration{time.Hour}}}
	h.reconfigure()
	return h
}

func (h *harness) publishMany(count int, record func(i int) wire.Record) {
	for i := 0; i < count; {
		batch := make([]wire.Record, min(1000, count-i))
		for j := range batch {
			batch[j] = record(i)
			i++
		}
		h.clock++
		h.publishAll(batch...)
	}
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func (h *harness) mustGet(t *testing.T, offset wire.Offset) wire.LeaseRef {
	t.Helper()
	leased, full := h.fetch(1, candidatesPerRead, FetchSlot{Request: h.newRequest(), Max: 1})
	if got := deliveriesOf(leased); len(got) != 1 || got[0].Offset != offset {
		t.Fatalf("got %v and the cause %d, want offset %d", got, full, offset)
	}
	return wire.LeaseRef{Offset: offset, Lease: leased.Lease.ID}
}

func TestHalfAMillionBehindOneKeyBlockNoOther(t *testing.T) {
	const behind = 500_000
	h := newScaleHarness()
	h.publishMany(1+behind, func(int) wire.Record { return wire.Record{Key: "stuck"} })
	h.publishAll(wire.Record{Key: "other"})
	h.step(&wire.Settle{Request: h.newRequest(), Group: 1, Verb: wire.Nack, For: wire.GroupDefault, Leases: []wire.LeaseRef{h.mustGet(t, 1)}})

	before := heapBytes()
	h.step(&wire.Settle{Request: h.newRequest(), Group: 1, Verb: wire.Ack, Leases: []wire.LeaseRef{h.mustGet(t, behind+2)}})
	each := float64(heapBytes()-before) / behind
	saved := float64(len(stateOf(h.Queue))) / behind
	t.Logf("%.1f bytes of memory and %.1f of snapshot for each waiting message", each, saved)
	if stats := h.Stats(1, h.clock).Group; each >= 32 || saved >= 32 || stats.Waiting != behind+1 || stats.Blocked[0].Behind != behind {
		t.Fatalf("%.1f bytes each, with %+v", each, stats)
	}

	h.clock = h.clock.Add(time.Hour)
	leased, _ := h.fetch(1, candidatesPerRead, FetchSlot{Request: h.newRequest(), Max: 3})
	want := []wire.Delivery{{Offset: 1, Attempt: 2}, {Offset: 2, Attempt: 1}, {Offset: 3, Attempt: 1}}
	if !slices.Equal(deliveriesOf(leased), want) {
		t.Fatalf("the key went on with %v", deliveriesOf(leased))
	}
}

// delayedWithKey returns a message with a key and a due time of its own.
func delayedWithKey(i int) wire.Record {
	return wire.Record{Key: fmt.Sprint(i), Delay: time.Hour + time.Duration(i*7919%1000)*time.Second}
}

func TestDelaysCostAGroupNothing(t *testing.T) {
	const delayed, groups = 100_000, 20
	h := newScaleHarness()
	for id := range wire.GroupID(groups - 1) {
		h.config.Groups = append(h.config.Groups, GroupConfig{ID: id + 2, Order: Order(id % 2), Lease: time.Minute})
	}
	h.reconfigure()
	h.publishMany(delayed, delayedWithKey)
	h.publishAll(wire.Record{})
	before := h.Memory()
	fetchFromEach := func(want int) {
		for _, g := range h.config.Groups {
			leased, _ := h.fetch(g.ID, 10, FetchSlot{Request: h.newRequest(), Max: 10})
			if leased.Count() != want {
				t.Fatalf("group %d gets %+v, and should get %d messages", g.ID, leased, want)
			}
		}
		if each := (h.Memory() - before) / groups; each > 8<<10 {
			t.Fatalf("each group has taken %d bytes", each)
		}
	}
	fetchFromEach(1)
	if stats := h.Stats(1, h.clock).Group; stats.Waiting != delayed || stats.Ready != 0 {
		t.Fatalf("%+v", stats)
	}
	h.clock = h.clock.Add(2 * time.Hour) // They all come due at once.
	fetchFromEach(10)
}

func TestTheDelaysOfSettledMessagesAreForgotten(t *testing.T) {
	const delayed = 20_000
	h := newScaleHarness()
	h.publishMany(delayed, func(i int) wire.Record {
		if i%1000 == 0 {
			return wire.Record{Key: fmt.Sprint(i), Delay: 24 * time.Hour}
		}
		return delayedWithKey(i)
	})
	h.clock = h.clock.Add(2 * time.Hour)
	h.drain(1)
	for h.Deadline() < h.clock.Add(time.Minute) {
		h.clock = max(h.clock, h.Deadline())
		h.step()
	}
	if h.delays.runs != delayed/1000 || len(h.delays.parts) > 2 {
		t.Fatalf("%d runs are left in %d parts", h.delays.runs, len(h.delays.parts))
	}
}

// drain fetches and acks all that a group can deliver.
func (h *harness) drain(group wire.GroupID) {
	for {
		leased, _ := h.fetch(group, 1000, FetchSlot{Request: h.newRequest(), Max: 1000})
		if leased == nil {
			return
		}
		h.settleAll(group, leased, wire.Settle{Verb: wire.Ack})
	}
}

func (h *harness) settleAll(group wire.GroupID, leased *wire.Leased, cmd wire.Settle) {
	cmd.Request = h.newRequest()
	cmd.Group = group
	for _, d := range deliveriesOf(leased) {
		cmd.Leases = append(cmd.Leases, wire.LeaseRef{Offset: d.Offset, Lease: leased.Lease.ID})
	}
	h.step(&cmd)
}

func TestRetentionKeepsFewSpansAndAFineGrain(t *testing.T) {
	h := newScaleHarness()
	for i := range 20_000 {
		h.clock = h.clock.Add(time.Duration(i%7) * time.Second)
		h.publishAll(wire.Record{Body: make([]byte, i%100)})
	}
	line := h.timeline
	age := line.spans[len(line.spans)-1].newest - line.spans[0].oldest
	for _, s := range line.spans {
		if len(line.spans) > h.limits.Spans || s.bytes > line.bytes/64 || s.newest-s.oldest > age/64 {
			t.Fatalf("one of %d spans is %+v, of %d bytes in all", len(line.spans), s, line.bytes)
		}
	}
}
