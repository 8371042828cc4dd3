package plan

import (
	"time"

	"github.com/detq/detq/node/policy"
)

// fitToPayload lowers the limits of a plan whose nodes share an external NATS, as a server does when it starts.
func (p *Plan) fitToPayload() (err error) {
	const defaultPayloadBytes = 1 << 20
	for _, l := range p.Settings {
		if l.Verb == "external-nats" && err == nil {
			p.Limits, err = policy.FitToPayload(p.Limits, l.Int("max-payload", defaultPayloadBytes))
		}
	}
	return err
}

// addAccessWorkloads adds the clients that try users and grants, messages written by hand, and encryption keys.
func (g *generator) addAccessWorkloads() {
	external := g.hasExternalNATS()
	if external {
		g.set(newLine("external-nats").text("max-payload", Pick(g.Seed.RNG("max payload"), "64KiB", "64KiB", "1MiB")).Line)
	}
	if rng := g.Seed.RNG("by hand"); rng.OneIn(7) || external && rng.OneIn(2) {
		g.addMessagesByHand(rng)
	}
	// Without users only the consumers' names keep request ids apart, which is less to try.
	if rng := g.Seed.RNG("grants"); g.Users && (rng.OneIn(3) || g.OldRelease) || rng.OneIn(25) {
		g.addUsers(rng)
	}
	if g.Encrypted {
		g.addKeyTroubles(g.Seed.RNG("key troubles"))
	}
}

// hasExternalNATS leaves out the clusters with users, whom only the embedded server knows.
func (g *generator) hasExternalNATS() bool {
	return !g.Users && len(g.Roles) == 0 && g.Seed.RNG("external nats").OneIn(6)
}

// addPicked adds a step that draws its details from an RNG of its own, so that they stay the same when a failure is shrunk.
func (g *generator) addPicked(rng RNG, at time.Duration, verb, task string) *line {
	return g.add(at, verb, task).by(verb).number("pick", rng.IntN(1000))
}

func (g *generator) addMessagesByHand(rng RNG) {
	for _, task := range []string{"requests", "requests", "requests", "requests", "messages", "messages", "settings", "settings", "drops"} {
		count := 6
		if task == "requests" {
			count = 30
		}
		g.addPicked(rng, g.duringWave(rng), "by-hand", task).number("count", count)
	}
}

func (g *generator) addUsers(rng RNG) {
	g.addPicked(rng, rng.Between(0, g.waves[0]), "users", "same-id") // It comes early, so that the version may rise before its retries.
	for _, task := range []string{"same-id", "retry", "poll", "poll", "poll"} {
		g.addPicked(rng, g.duringWave(rng), "users", task)
	}
	for n := 3; g.Users && n > 0; n-- {
		at := g.duringWave(rng)
		g.addPicked(rng, at, "users", "regrant")
		g.addPicked(rng, at, "users", "ask").number("count", 40)
	}
}

func (g *generator) addKeyTroubles(rng RNG) {
	for range rng.IntN(3) {
		lasts := rng.Between(0, Pick(rng, 200*time.Millisecond, 2*time.Second))
		g.addPicked(rng, g.duringWave(rng), "keys", "lock").duration("for", lasts)
	}
	if g.Nodes == 1 {
		return
	}
	if rng.OneIn(3) {
		g.addPicked(rng, g.waves[0], "keys", "lag").by("laggard").duration("for", Pick(rng, 2*time.Second, 17*time.Second))
	}
	if g.allows(Loss) {
		g.addUnheardRotation(rng)
	}
}

// addUnheardRotation rotates the key just before a wave, while one node hears of no change to
// the catalog. That node then fetches messages which the others have encrypted with the new key.
func (g *generator) addUnheardRotation(rng RNG) {
	const lead = 400 * time.Millisecond
	at := max(Pick(rng, g.waves...)-lead, 0)
	deaf := NodeName(1 + rng.IntN(g.Nodes))
	lasts := lead + rng.Between(0, time.Second)
	for _, traffic := range []string{"raft", "metadata"} {
		g.add(at, "loss").text("to", deaf).text("of", traffic).text("rate", "100%").duration("for", lasts)
	}
	g.add(at, "rotate-key").by("locksmith")
}
