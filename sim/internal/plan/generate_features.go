package plan

import (
	"fmt"
	"time"
)

// addFeatures has two publishers, three consumers and a reader use a topic whose features a number decides. They need cluster version 2.
func (g *generator) addFeatures() {
	rng := g.Seed.RNG("features")
	if !rng.OneIn(6) || g.OldRelease {
		return
	}
	variant := rng.IntN(1 << 20)
	begin := rng.Between(0, faultTime/2)
	add := func(task string, client, count int, every time.Duration) {
		l := g.add(begin, "features", task).by(fmt.Sprintf("%s-parcels-%d", task, client))
		l.number("variant", variant).number("count", count).duration("every", every)
	}
	for client := range 2 {
		add("publish", client, 20, Pick(rng, 10*time.Millisecond, 300*time.Millisecond))
	}
	for client := range 3 {
		add("consume", client, 15, Pick(rng, 10*time.Millisecond, 200*time.Millisecond))
	}
	add("read", 0, 8, 10*time.Millisecond)
}
