package sim

import "testing"

// BenchmarkSeeds runs default seeds, checkers included, for profiles. Use GOGC=1600, -cpu 1 and -benchtime 200x.
func BenchmarkSeeds(b *testing.B) {
	var seed Seed
	for b.Loop() {
		seed++
		if r := Run(Config{Seed: seed}); !r.OK {
			b.Errorf("seed %d: %+v", seed, r.Violation)
		}
	}
	b.ReportMetric(float64(seed)/b.Elapsed().Seconds(), "seeds/s")
}
