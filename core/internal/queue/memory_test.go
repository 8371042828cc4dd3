package queue

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/wire"
)

// leaseAll leases all that the first group can deliver, some messages at a time, and calls then with each lease.
func (h *harness) leaseAll(each int, then func(*wire.Leased)) {
	for {
		leased, _ := h.fetch(1, each, FetchSlot{Request: h.newRequest(), Max: each, Consumer: strings.Repeat("c", 64)})
		if leased == nil {
			return
		}
		then(leased)
	}
}

const loadItems = 40_000

func withOwnKey(i int) wire.Record { return wire.Record{Key: fmt.Sprint(i)} }

// memoryLoads has a load for each kind of state that can grow.
var memoryLoads = map[string]func(*harness){
	"ids": func(h *harness) {
		h.publishMany(loadItems, func(i int) wire.Record { return wire.Record{ID: fmt.Sprint(i)} })
	},
	"delays": func(h *harness) { h.publishMany(loadItems, delayedWithKey) },
	"holds": func(h *harness) {
		h.publishMany(loadItems, func(i int) wire.Record { return wire.Record{Key: "a", Delay: time.Duration(loadItems-i) * time.Second} })
	},
	"leases": func(h *harness) {
		h.publishMany(loadItems, func(int) wire.Record { return wire.Record{} })
		h.leaseAll(1000, func(*wire.Leased) {})
	},
	"single leases with keys": func(h *harness) {
		h.publishMany(loadItems/4, withOwnKey)
		h.leaseAll(1, func(*wire.Leased) {})
	},
	"backoffs": func(h *harness) {
		h.publishMany(loadItems, withOwnKey)
		h.leaseAll(1000, func(leased *wire.Leased) {
			h.settleAll(1, leased, wire.Settle{Verb: wire.Nack, For: time.Hour, Reason: strings.Repeat("r", 256)})
		})
	},
	"parked": func(h *harness) {
		h.publishMany(loadItems, withOwnKey)
		h.leaseAll(1000, func(*wire.Leased) {})
		h.publishMany(4*loadItems, func(i int) wire.Record { return withOwnKey(i % loadItems) })
		h.leaseAll(1000, func(*wire.Leased) {})
	},
	"dead letters": func(h *harness) {
		h.publishMany(loadItems, withOwnKey)
		h.leaseAll(1000, func(leased *wire.Leased) { h.settleAll(1, leased, wire.Settle{Verb: wire.Reject}) })
	},
	"priorities": func(h *harness) {
		h.publishMany(20*loadItems, func(i int) wire.Record {
			return wire.Record{Extension: wire.Extension{Priority: wire.Priority(i % 10)}}
		})
	},
	"lanes": func(h *harness) {
		for id := range wire.GroupID(200) {
			h.config.Groups = append(h.config.Groups, GroupConfig{ID: id + 2})
		}
		h.reconfigure()
		h.publishMany(10, func(i int) wire.Record { return wire.Record{Extension: wire.Extension{Priority: wire.Priority(i)}} })
	},
	"producers": func(h *harness) {
		for id := range wire.ProducerID(loadItems) {
			h.step(batchOf(id+1, 1))
		}
	},
	"refusals": func(h *harness) {
		for id := range wire.ProducerID(20) {
			h.step(&RefuseBatch{Producer: id + 1, Sequence: 1, Floor: 1, Count: 5000})
		}
	},
	"groups": func(h *harness) {
		for id := range wire.GroupID(999) {
			h.config.Groups = append(h.config.Groups, GroupConfig{ID: id + 2, Name: "billing", DLQ: "dlq.billing.orders", Backoff: make([]time.Duration, 5)})
		}
		h.reconfigure()
	},
}

func TestMemoryIsWhatTheHeapShows(t *testing.T) {
	for name, load := range memoryLoads {
		before := heapBytes()
		h := newScaleHarness()
		load(h)
		q := h.Queue
		*h = harness{} // It has the bodies.
		measured := heapBytes() - before
		counted := q.Memory()
		runtime.KeepAlive(q)
		t.Logf("%s: %d bytes are counted, and %d measured", name, counted, measured)
		if 10*counted < 9*measured || counted > 2*measured {
			t.Errorf("%s: %d bytes are counted, which is too far from the %d that are measured", name, counted, measured)
		}
	}
}

func TestAnIDTakesAtMost40Bytes(t *testing.T) {
	h := newScaleHarness()
	before := heapBytes()
	const ids = 300_000
	h.publishMany(ids, func(i int) wire.Record { return wire.Record{ID: fmt.Sprint(i)} })
	h.batches = nil
	if each := float64(heapBytes()-before) / ids; each > 40 || h.messageIDs.count != ids {
		t.Fatalf("each of %d ids takes %.1f bytes", h.messageIDs.count, each)
	}
}
