package plan

import (
	"slices"
	"time"
)

// addSQSSteps has one client use a pair of queues in every way, and another run a move task. Each is in some seeds only.
func (g *generator) addSQSSteps() {
	rng := g.Seed.RNG("sqs")
	variant := 0
	add := func(at time.Duration, client, task string, count int, fifo bool) {
		variant++
		l := g.add(at, "sqs", task).by(client).number("count", count).number("variant", variant)
		if fifo {
			l.text("fifo", "yes")
		}
	}
	if rng.OneIn(10) {
		add(g.waves[rng.IntN(len(g.waves)*2/3)], "sqs-mover", "move", 2+rng.IntN(8), rng.OneIn(2))
	}
	share := 7
	if g.Users || g.hasExternalNATS() { // Signatures, grants and a small max_payload can be tried only in these seeds.
		share = 4
	}
	if !rng.OneIn(share) {
		return
	}
	fifo := rng.OneIn(2)
	tasks := []string{"configure", "configure", "messages", "messages", "errors", "errors"}
	rng.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	tasks = append(tasks, "delete")
	times := make([]time.Duration, len(tasks))
	for i := range times {
		times[i] = g.waves[rng.IntN(len(g.waves)*2/3)]
	}
	slices.Sort(times)
	counts := map[string]int{"configure": 6, "messages": 12, "errors": 12, "delete": 1}
	for i, task := range tasks {
		add(times[i], "sqs-user", task, counts[task], fifo)
	}
}
