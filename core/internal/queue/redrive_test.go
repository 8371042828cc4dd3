package queue

import (
	"testing"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func TestARetriedRedriveIsToldHowManyItHasLeft(t *testing.T) {
	h := newHarness(machine.DefaultLimits())
	h.upgrade()
	h.config.Groups = []GroupConfig{{ID: 1, Order: Unordered}}
	h.reconfigure()
	cmd := &Requeue{Once: wire.Once{Request: h.newRequest()}, Group: 1, Earlier: 3}
	for try := range 2 {
		if got := h.ask(cmd).(*wire.RedriveProgress).Earlier; got != 3 {
			t.Fatalf("try %d is told of %d earlier dead letters, and not of 3", try+1, got)
		}
	}
}

func TestARefusalHoldsForOneTryOfARedrive(t *testing.T) {
	limits := machine.DefaultLimits()
	limits.OutboxBytes = 1
	h := newHarness(limits)
	h.upgrade()
	h.config.Groups = []GroupConfig{{ID: 1, Order: Unordered}}
	h.reconfigure()
	h.publishAll(wire.Record{})
	h.ask(&Requeue{Once: wire.Once{Request: h.newRequest()}, Group: 1, Returns: []Return{{1, wire.OutboxEntry{To: 7}}}})

	request := h.newRequest()
	first := &Requeue{Once: wire.Once{Request: request, Try: h.newRequest()}, Group: 1}
	if _, refused := h.ask(first).(*wire.Failed); !refused {
		t.Fatal("a redrive is not refused, though the outbox is full")
	}
	h.step(&ClearOutbox{Route: Route{To: 7}, Through: 1})
	if _, refused := h.ask(first).(*wire.Failed); !refused {
		t.Fatal("a late copy of a refused try takes effect")
	}
	second := &Requeue{Once: wire.Once{Request: request, Try: h.newRequest()}, Group: 1}
	if failed, refused := h.ask(second).(*wire.Failed); refused {
		t.Fatalf("a new try is refused, though there is room: %+v", failed)
	}
}
