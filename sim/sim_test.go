package sim

import (
	"reflect"
	"testing"
)

func TestSeedsPassAndRepeat(t *testing.T) {
	hashes := map[string]bool{}
	for seed := Seed(1); seed <= 12; seed++ {
		first := Run(Config{Seed: seed})
		if !first.OK {
			t.Fatalf("%+v\nrepeat it with: detq sim run --seed %d", first.Violation, seed)
		}
		if second := Run(Config{Seed: seed}); !reflect.DeepEqual(first, second) {
			t.Fatalf("one seed gave two runs:\n%+v\n%+v", first, second)
		}
		if hashes[first.TraceHash] {
			t.Fatalf("seed %d has the hash of another", seed)
		}
		hashes[first.TraceHash] = true
	}
}

func TestADiskThatLiesIsCaught(t *testing.T) {
	r := Run(Config{Seed: 1, Nodes: 3, Faults: []Fault{LyingFsync, PowerCut}})
	if r.OK || r.Violation.Checker != "durable" {
		t.Fatalf("got %+v", r.Violation)
	}
}

func TestAPanicFailsOnlyItsSeed(t *testing.T) {
	v := playOnce(1, 1, nil, func(*script) { panic("boom") })
	if v == nil || v.Checker != "panic" {
		t.Fatalf("got %+v", v)
	}
}
