package sim

import (
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

func TestAStrictSettleEndsWithItsLease(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		s.createAside(nil, api.Settings{"order": "none", "lease": "1s"})
		s.put(aside, 3)
		got := s.takeAside(3)
		ack := func(m api.Message, strict bool) string {
			return s.insist(s.proc, &api.Settle{Topic: aside, Group: billing, Verb: wire.Ack, Strict: strict, Receipts: []api.Receipt{m.Receipt}}).(*api.Settled).Results[0]
		}
		s.require(ack(got[0], true) == wire.OK.String(), "an ack in time was refused")
		s.sleep(1100 * time.Millisecond)
		s.require(ack(got[1], true) == wire.LeaseLost.String(), "a late strict ack counted")
		s.require(ack(got[2], false) == wire.OK.String(), "a late ack was refused, though nobody else had the message")
	})
}

func TestTheFirstDeliveryIsRememberedAcrossFailover(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		s.confirm(1)
		s.sleep(time.Second)
		first := s.take(1)[0]
		s.require(first.FirstDelivered.Time().Sub(first.Published) >= time.Second, "published at %s, and first delivered at %s", first.Published, first.FirstDelivered.Time())
		s.answer(wire.Nack, first)
		restart := s.leader().takeDown(true)
		again := s.take(1)[0]
		s.require(again.Attempt == 2 && again.FirstDelivered == first.FirstDelivered, "first %+v, and then %+v", first, again)
		restart()
	})
}

func TestATransferOutlivesItsMover(t *testing.T) {
	scenario, err := ParseScenario("mover", "@100ms shuttle 30 rate=2\ncrash n1 at=transferred for=20s\nreached transferred on=n2,n3 within=60s -> yes")
	if err != nil {
		t.Fatal(err)
	}
	for seed := range Seed(scriptSeeds) {
		if v := Run(Config{Seed: seed, Scenario: scenario}).Violation; v != nil {
			t.Fatalf("seed %d, %s checker: %s", seed, v.Checker, v.Description)
		}
	}
}
