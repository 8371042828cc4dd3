package sim

import (
	"reflect"
	"slices"
	"testing"

	"github.com/detq/detq/sim/internal/plan"
)

func TestSeedsPassAndRepeat(t *testing.T) {
	hashes := map[string]bool{}
	for seed := Seed(1); seed <= 12; seed++ {
		first := Run(Config{Seed: seed})
		if !first.OK {
			t.Fatalf("%+v\nrepeat it with: detq sim run --seed %d", first.Violation, seed)
		}
		second := Run(Config{Seed: seed})
		if !reflect.DeepEqual(first, second) {
			t.Fatalf("one seed gave two runs:\n%+v\n%+v", first, second)
		}
		if first.Operations < 1000 || first.SimSeconds < 30 {
			t.Fatalf("seed %d has only %d operations in %.0f s", seed, first.Operations, first.SimSeconds)
		}
		if hashes[first.TraceHash] {
			t.Fatalf("seed %d has the hash of another", seed)
		}
		hashes[first.TraceHash] = true
	}
}

func TestThePublicKindsOfFaultAreThoseOfAPlan(t *testing.T) {
	public := []Fault{
		Loss, Duplicate, Delay, Clog, Partition, Crash, PowerCut, Pause, BitFlip, Truncate, Misdirect, Wipe,
		SyncError, DiskStall, DiskFull, Clock, Consumer, Membership, Catalogue, Upgrade, IOError, OSError, Chance, MemoryShort,
		LyingFsync,
	}
	if want := append(slices.Clone(plan.DefaultFaults), plan.LyingFsync); !slices.Equal(planFaults(public), want) {
		t.Fatalf("got %v, want %v", public, want)
	}
}

func TestOnlyTheFaultsThatAreAskedForAreInjected(t *testing.T) {
	for _, name := range plan.DefaultFaults {
		kind := Fault(name)
		r := Run(Config{Seed: 5, Nodes: 3, Faults: []Fault{kind}})
		if !r.OK || len(r.Faults) != 1 || r.Faults[kind] == 0 {
			t.Errorf("%s: got the faults %v, and %+v", kind, r.Faults, r.Violation)
		}
	}
}

func TestAConfigOutOfRangeIsNoPass(t *testing.T) {
	for _, cfg := range []Config{{Nodes: MaxNodes + 1}, {Seed: MaxSeed + 1}, {Faults: []Fault{"gremlins"}}} {
		if r := Run(cfg); r.OK || r.Violation.Checker != "config" {
			t.Errorf("%+v: got %+v", cfg, r)
		}
	}
}

func TestChanceInARunIsCaught(t *testing.T) {
	runs := 0
	s := parsed(t, "cluster nodes=1")
	job := Config{Seed: 1, Scenario: s}.job()
	job.Service = describeTo(func(s *Service) {
		runs++
		for range runs {
			s.Logf("is here")
		}
	})
	if v := run(job, true).Violation; v == nil || v.Checker != "deterministic" || v.Event == 0 {
		t.Fatalf("got %+v", v)
	}
}

func TestThePublicBoundsAreThoseOfAPlan(t *testing.T) {
	if plan.Seed(MaxSeed) != plan.MaxSeed || MaxNodes != plan.MaxNodes {
		t.Fatalf("got %d and %d, want %d and %d", MaxSeed, MaxNodes, plan.MaxSeed, plan.MaxNodes)
	}
}
