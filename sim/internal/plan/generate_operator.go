package plan

import (
	"slices"
	"strconv"
	"time"
)

// addOperatorWork plays operators who look at the cluster, manage a topic, hold a drill, and found and rehearse on other clusters.
func (g *generator) addOperatorWork() {
	rng := g.Seed.RNG("operator")
	if rng.OneIn(3) {
		for range 6 {
			afterWave := Pick(rng, g.waves...) + rng.Between(0, time.Second)
			g.add(Pick(rng, afterWave, rng.Between(0, faultTime)), "inspect").by("overseer")
		}
	}
	if rng.OneIn(8) {
		for range 5 {
			g.add(g.duringWave(rng), "manage", strconv.Itoa(3+rng.IntN(5))).by("manager")
		}
	}
	if rng.OneIn(6) {
		g.add(0, "drill", g.chooseDrill(rng)).by("driller")
	}
	story, due := g.inTurn(20, 11, "late-names", "no-manager", "lone-nodes", "stranger")
	if due {
		g.add(0, "found", story).by("founder")
	}
	procedure, due := g.inTurn(15, 7,
		"stop", "failover", "roles", "move", "grow", "disk", "delete", "rejoin", "recover", "recover-partitions")
	if due {
		g.add(0, "rehearse", procedure).by("rehearser")
	}
}

// inTurn returns one of some choices, and reports whether the seed is the one of each period whose turn it is.
// Rare stories that were drawn at random could be missing from hundreds of seeds. This way, any range of seeds has its share of each.
func (g *generator) inTurn(period, place Seed, choices ...string) (choice string, due bool) {
	return choices[g.Seed/period%Seed(len(choices))], g.Seed%period == place
}

// chooseDrill returns a drill that injects no kind of fault which the seed has left out.
func (g *generator) chooseDrill(rng RNG) string {
	drills := []string{"crash", "crash", "restart", "power-cut", "pause", "disk-stall"}
	drills = slices.DeleteFunc(drills, func(verb string) bool { return !g.allows(FaultOf(verb)) })
	if g.allows(Membership) {
		drills = append(drills, "drain", "drain")
	}
	return Pick(rng, append(drills, "figures")...)
}
