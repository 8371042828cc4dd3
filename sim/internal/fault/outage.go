package fault

import (
	"slices"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// Injected counts the faults so far that the nodes can feel. A fault of a client, or a race over a topic, is only load to them.
func (in *Injector) Injected() (count int) {
	for kind, n := range in.Counts {
		if kind != plan.Consumer && kind != plan.Catalog {
			count += n
		}
	}
	return count
}

// OnlyOutages reports whether all that is wrong now is that some hosts, or none, are down or frozen.
// The other hosts then have a sound network, sound disks and right clocks.
func (in *Injector) OnlyOutages() bool {
	c := in.cluster
	runs := func(h *cluster.Host) bool { return h.Process != nil && !h.Paused() }
	hitsRunningHost := func(f *activeFault) bool {
		return f.holdsFrames || len(f.hosts) == 0 || slices.ContainsFunc(f.hosts, runs)
	}
	isCutOff := func(h *cluster.Host) bool { return runs(h) && !slices.Contains(c.Reachable, h) }
	losesFrames := in.Drop != nil || len(in.filters) > 0 || c.Now() < c.Net.LateUntil()
	damaged := in.damage.last != nil || c.Excuses.CoverAll() || c.Excuses.BeyondRepair != nil
	return !losesFrames && !damaged && !slices.ContainsFunc(in.active, hitsRunningHost) && !slices.ContainsFunc(c.Hosts, isCutOff)
}
