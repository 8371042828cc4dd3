package plan

import (
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/sim/internal/scenario"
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
	g.addStory()
}

// storyPeriod spaces the seeds that have a rehearsal or a founding. It is prime, so as not to fall in step with other periods.
const storyPeriod = 5

// addStory has one seed of each period play a story, in turn. Stories that were drawn at
// random could be missing from hundreds of seeds. This way, any range of seeds has its share of each.
func (g *generator) addStory() {
	g.addFeatureRehearsal()
	if g.Seed%storyPeriod != storyPeriod-1 {
		return
	}
	rehearsals, foundings := scenario.Rehearsals, scenario.Foundings
	turn := int(g.Seed / storyPeriod % Seed(len(rehearsals)+len(foundings)))
	if turn < len(rehearsals) {
		g.add(0, "rehearse", rehearsals[turn]).by("rehearser")
	} else {
		g.add(0, "found", foundings[turn-len(rehearsals)]).by("founder")
	}
}

// addFeatureRehearsal gives further turns to the rehearsals of features that workloads seldom or never use,
// so that any hundred seeds run their code. Its seeds have no other story.
func (g *generator) addFeatureRehearsal() {
	const period, phase = 4 * storyPeriod, 2*storyPeriod + 1
	rehearsals := []string{"unblock", "triage", "depths", "upkeep", "flow"}
	if g.Seed%period == phase {
		g.add(0, "rehearse", rehearsals[g.Seed/period%Seed(len(rehearsals))]).by("rehearser")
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
