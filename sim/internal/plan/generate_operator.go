package plan

import (
	"slices"
	"strconv"
	"time"
)

// addOperatorWork plays operators who look at the cluster, manage a topic, hold a drill, and found other clusters.
func (g *generator) addOperatorWork() {
	rng := g.Seed.RNG("operator")
	if rng.OneIn(3) {
		for range 6 {
			afterWave := Pick(rng, g.waves...) + rng.Between(0, time.Second)
			g.add(Pick(rng, afterWave, rng.Between(0, faultTime)), "inspect").by("overseer")
		}
	}
	if g.gets(withCatalogModel, rng.OneIn(8)) {
		for range 5 {
			g.add(g.duringWave(rng), "manage", strconv.Itoa(3+rng.IntN(5))).by("manager")
		}
	}
	if g.gets(withDrill, rng.OneIn(6)) {
		g.add(0, "drill", g.chooseDrill(rng)).by("driller")
	}
	if g.gets(withFounding, rng.OneIn(20)) {
		g.add(0, "found", Pick(rng, "late-names", "no-manager", "lone-nodes", "stranger")).by("founder")
	}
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
