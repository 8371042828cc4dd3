package plan

import (
	"time"

	"github.com/detq/detq/internal/mark"
)

// addShipping takes a slow backup, and meanwhile forwards messages, creates a topic for some of them, and may delete one.
func (g *generator) addShipping() {
	rng := g.Seed.RNG("shipping")
	if !rng.OneIn(16) {
		return
	}
	begin := rng.Between(0, faultTime/2)
	at := begin + rng.Between(time.Second, 4*time.Second)
	slow := Pick(rng, time.Second, 2*time.Second)
	forward := func(at time.Duration, target string, count int) *line {
		l := g.add(at, "shipping", "forward", target).by("shipper-" + target)
		return l.number("count", count).duration("every", slow/4)
	}
	forward(begin, "old", 1)
	forward(at, "old", 14)
	forward(at, "new", 2).text("at", mark.OutboxFrozen.String())
	if rng.OneIn(2) {
		g.add(at+rng.Between(0, 4*slow), "shipping", "delete", Pick(rng, "old", "old", "new")).by("demolisher").number("count", 3)
	}

	l := g.add(at, "backup").by("slow-archivist").duration("slow", slow)
	switch rng.IntN(8) {
	case 0, 1: // The pins must be renewed.
		l.duration("pause", 3*time.Second).number("pauses", Pick(rng, 3, 10))
	case 2: // The pins expire.
		l.duration("pause", 32*time.Second)
	default:
		l.number("leaps", 5)
	}
}

// addDiskExaminations has copies of the nodes' disks examined, as they are amid the work.
func (g *generator) addDiskExaminations() {
	rng := g.Seed.RNG("examinations")
	for range rng.IntN(3) {
		at := g.duringWave(rng) + g.roundTrip()
		g.add(at, "examine-disk", g.chooseNode(rng, at)).by("examiner").number("pick", rng.IntN(1<<20))
	}
}
