package examine

import (
	"testing"
	"time"

	"github.com/detq/detq/sim/internal/plan"
)

// A salvage that is interrupted may leave just one sector zeroed, and so put a wrong bit among zeros right.
func TestAFrameOfZerosIsSalvaged(t *testing.T) {
	const seeds, zeros = 400, 200
	for seed := range plan.Seed(seeds) {
		rng := seed.RNG("examine")
		trial := newTrial(nil, "a frame of zeros", rng)
		trial.addShard(scratchShard, zeros)
		trial.runFor(time.Second)
		e := &examination{disk: trial.disk, limits: trial.limits, node: trialNode, rng: rng}
		if err := e.verifyAgain(); err != nil {
			t.Fatal(err)
		}
		if err := e.damageFrame(); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
