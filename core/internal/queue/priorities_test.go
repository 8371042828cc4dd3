package queue

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func TestLowerPrioritiesGetTheirTurnsInRotation(t *testing.T) {
	for _, c := range []struct{ perFetch, highInARow int }{{1, 100}, {50, 10}} {
		h := newHarness(machine.DefaultLimits())
		h.upgrade()
		h.config.Groups = []GroupConfig{{ID: 1, Lease: time.Hour}}
		h.reconfigure()
		for _, priority := range []wire.Priority{0, 4, 9} {
			h.publishAll(slices.Repeat([]wire.Record{{Extension: wire.Extension{Priority: priority}}}, 2000)...)
		}

		var want []wire.Priority
		for _, lower := range []wire.Priority{4, 0, 4} {
			want = append(want, slices.Repeat([]wire.Priority{9}, c.highInARow)...)
			want = append(want, lower)
		}
		var got []wire.Priority
		for range want {
			leased, _ := h.fetch(1, c.perFetch, FetchSlot{Request: h.newRequest(), Max: c.perFetch})
			got = append(got, h.priorities.of(leased.Runs[0].Offset))
		}
		if !slices.Equal(got, want) {
			t.Errorf("fetches of %d get the priorities %v, and should get %v", c.perFetch, got, want)
		}
	}
}

func TestPassingOverMessagesTakesAFewBytesOfTheLog(t *testing.T) {
	h := newHarness(machine.DefaultLimits())
	h.upgrade()
	h.config.Groups = []GroupConfig{{ID: 1, Order: ByKey, Filter: []string{"wanted"}}}
	h.reconfigure()
	var records []wire.Record
	for i := range 5000 {
		records = append(records, wire.Record{Key: strconv.Itoa(i), Extension: wire.Extension{Subject: "other"}})
	}
	h.publishAll(records...)

	assignment, _ := h.plan(1, len(records), FetchSlot{Request: h.newRequest(), Max: 1})
	if size := len(wire.Encode(nil, &Entry{Version: wire.Version2, Commands: []Command{assignment}})); size > 100 {
		t.Errorf("the entry has %d bytes", size)
	}
	if passed := h.step(assignment)[0].(Assigned).Passed; passed != len(records) {
		t.Errorf("it passes over %d of %d messages", passed, len(records))
	}
}

func TestADepthIsEstimatedFromTheFrontOfTheBacklog(t *testing.T) {
	for _, c := range []struct {
		messages, oneIn int
		want            wire.GroupStats
	}{
		{10_000, 100, wire.GroupStats{Ready: 100}},
		{30_000, 100, wire.GroupStats{Ready: 300, Estimated: true}},
		{30_000, 30_000, wire.GroupStats{Ready: 1, Estimated: true}}, // None of the first 10,000 matches.
	} {
		h := newHarness(machine.DefaultLimits())
		h.upgrade()
		h.config.Groups = []GroupConfig{{ID: 1, Filter: []string{"wanted"}}}
		h.reconfigure()
		records := make([]wire.Record, c.messages)
		for i := c.oneIn - 1; i < len(records); i += c.oneIn {
			records[i].Subject = "wanted"
		}
		h.publishAll(records...)

		var census Census
		h.Count(1, &census, h.read(h.Uncounted(1, &census)))
		got := h.Depth(1, h.clock)
		h.ApplyCensus(1, &census, &got, h.clock)
		if got.Ready != c.want.Ready || got.Estimated != c.want.Estimated {
			t.Errorf("one in %d of %d: got %+v, want %+v", c.oneIn, c.messages, got, c.want)
		}
	}
}
