package queue

import (
	"testing"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func TestADiscardSettlesOnceAndSendsNothingEvenIfTheOutboxIsFull(t *testing.T) {
	limits := machine.DefaultLimits()
	limits.OutboxBytes = 1
	h := newHarness(limits)
	h.upgrade()
	h.config.Groups = []GroupConfig{{ID: 1, Order: Unordered}}
	h.reconfigure()
	h.publishAll(wire.Record{}, wire.Record{}, wire.Record{})
	requeue := func(r Return) wire.Result {
		return h.ask(&Requeue{Once: wire.Once{Request: h.newRequest()}, Group: 1, Returns: []Return{r}})
	}
	requeue(Return{Offset: 1, Entry: wire.OutboxEntry{To: 7}})

	for _, want := range []uint64{1, 0} {
		got := requeue(Return{Offset: 3})
		if progress, ok := got.(*wire.RedriveProgress); !ok || progress.Count != want {
			t.Fatalf("a discard is answered with %+v, and not with a count of %d", got, want)
		}
	}
	if h.outbox.count != 1 {
		t.Errorf("the outbox has %d entries, and not only that of the redrive", h.outbox.count)
	}
	if left := h.Unsettled(1, 1, 4, 10); len(left) != 1 || left[0].Offset != 2 || left[0].Count != 1 {
		t.Errorf("%+v are unsettled, and not only offset 2", left)
	}
}
