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
	cmd := &Requeue{Request: h.newRequest(), Group: 1, Earlier: 3}
	for try := range 2 {
		if got := h.ask(cmd).(*wire.RedriveProgress).Earlier; got != 3 {
			t.Fatalf("try %d is told of %d earlier dead letters, and not of 3", try+1, got)
		}
	}
}
