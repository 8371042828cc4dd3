package plan

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// minOperations is how many operations a seed makes whatever happens. Acks come on top, as far as fetches get messages.
const minOperations = 1000

// chooseWaves chooses the moments at which clients act. Operations that come together
// race and share batches, and faults have something to be aimed at.
func (g *generator) chooseWaves(rng RNG) {
	for range Pick(rng, 8, 12, 12, 16, 16, 20, 24, 40) {
		g.waves = append(g.waves, rng.Between(0, faultTime-time.Second))
	}
	slices.Sort(g.waves)
}

// roundTrip is about how long an operation takes.
func (g *generator) roundTrip() time.Duration { return 6*g.Latency + 2*g.SyncTime }

// duringWave returns a moment at which some wave's operations are under way.
func (g *generator) duringWave(rng RNG) time.Duration {
	return Pick(rng, g.waves...) + rng.Between(0, Pick(rng, g.roundTrip(), g.roundTrip(), 3*g.roundTrip()))
}

func (g *generator) addOperations() {
	g.addBackupAndKeyRotation()
	g.addShipping()
	g.addFeatures()
	g.addDiskExaminations()
	g.addSQSWorkload()
	g.addQuietSpell()
	g.addSQSSteps()
	g.addSDKUse()
	left := minOperations - g.addPipeline() - g.addAdminWorkload() - g.addCatalogChanges()
	for i, topic := range g.Topics {
		rng := g.Seed.RNG("work %s", topic.Name)
		share := (left + len(g.Topics) - 1) / len(g.Topics)
		share -= g.addReads(rng, topic, fmt.Sprint("reader-", i))
		for c := range consumersPerGroup * len(topic.Groups) {
			share -= g.addConsumer(rng, g.mixes[i], topic.Name, topic.Groups[c%len(topic.Groups)].Name, fmt.Sprintf("consumer-%d-%d", i, c))
		}
		g.addPublishes(rng, topic, fmt.Sprint("named-", i), true, share-share/3)
		g.addPublishes(rng, topic, fmt.Sprint("plain-", i), false, share/3)
		g.addMix(i, topic)
	}
}

// addBackupAndKeyRotation takes a backup and rotates the key, while messages are on the move.
func (g *generator) addBackupAndKeyRotation() {
	rng := g.Seed.RNG("upkeep")
	if rng.OneIn(6) || g.Pipeline != nil && rng.OneIn(2) {
		l := g.add(g.duringWave(rng), "backup").by("archivist")
		if g.Seed.RNG("leaps").OneIn(2) {
			l.number("leaps", 3)
		}
	}
	for n := rng.IntN(4); g.Encrypted && n > 0; n-- {
		g.add(g.duringWave(rng), "rotate-key").by("locksmith")
	}
}

func (g *generator) addSQSWorkload() {
	if rng := g.Seed.RNG("shuttle"); rng.OneIn(6) {
		l := g.add(g.waves[rng.IntN(len(g.waves)/2)], "sqs-workload", strconv.Itoa(1+rng.IntN(30))).by("sqs-workload")
		if !rng.OneIn(3) { // A slow transfer gives faults the time to hit it.
			l.number("rate", Pick(rng, 2, 5, 20))
		}
		if rng.OneIn(3) {
			l.text("cancel", "yes")
		}
	}
}

// addPublishes sends bursts. With ids it retries, and often repeats one on purpose: at once, or much later.
func (g *generator) addPublishes(rng RNG, topic Topic, client string, ids bool, count int) {
	sent := make([]*line, 0, max(count, 0))
	repeats := Pick(rng, 2, 2, 4)
	runs := g.Seed.RNG("runs of %s", client)
	longRuns := Pick(runs, 0, 3)
	for n := range count {
		at := g.waves[n*len(g.waves)/count]
		if rng.OneIn(24) { // This publish comes just after the batch of the others.
			at += rng.Between(0, g.roundTrip())
		}
		l := g.add(at, "publish", client+"-"+strconv.Itoa(n+1)).by(client)
		if ids && n > 0 && rng.OneIn(repeats) {
			first := sent[max(n-1-rng.IntN(Pick(rng, 3, 300)), 0)]
			l.Words = first.Words
			l.Options = first.Options
		} else {
			setRecordOptions(rng, l.text("topic", topic.Name), topic, ids)
		}
		// Messages that share a batch and a delay are kept as one run, which acks and redrives then have to split.
		if !ids && n > 0 && sent[n-1].Has("delay") && runs.IntN(4) < longRuns {
			l.Options = sent[n-1].Options
		}
		sent = append(sent, l)
	}
}

func setRecordOptions(rng RNG, l *line, topic Topic, id bool) {
	if id {
		l.number("tries", Pick(rng, 2, 4))
	} else {
		l.text("id", "no")
	}
	if size := Pick(rng, 100, 100, 100, 100, 100, 1500); rng.OneIn(4) {
		l.number("size", rng.IntN(size))
	}
	if rng.OneIn(2) {
		l.text("key", "key-"+strconv.Itoa(rng.IntN(8)))
	}
	if rng.OneIn(10) {
		l.number("partition", rng.IntN(topic.Partitions))
	}
	if rng.OneIn(32) {
		l.duration("delay", rng.Between(time.Millisecond, Pick(rng, 300*time.Millisecond, 3*time.Second)))
	}
	if rng.OneIn(32) {
		l.duration("ttl", l.Duration("delay", 0)+rng.Between(2*time.Millisecond, Pick(rng, 100*time.Millisecond, 3*time.Second)))
	}
	if rng.OneIn(8) {
		l.text("header", "traced")
	}
}

// addReads, like the other methods below that return a number, returns how many operations it is sure to make.
func (g *generator) addReads(rng RNG, topic Topic, client string) (operations int) {
	for range 3 * len(g.waves) / 2 {
		l := g.add(g.duringWave(rng), "read").by(client).text("topic", topic.Name).number("partition", rng.IntN(topic.Partitions))
		l.number("back", Pick(rng, 0, rng.IntN(200))).number("max", 1+rng.IntN(20))
		operations++
	}
	return operations
}

const consumersPerGroup = 3

// addConsumer plays a plain NATS client that uses every verb. With the consumer fault, it may
// also go away while it waits, die, stall past its lease, or settle a message twice.
// Some take their leases as visibility timeouts, and end those early, as SQS clients do.
func (g *generator) addConsumer(rng RNG, m mix, topic, group, client string) (fetches int) {
	sqs := g.Seed.RNG("visibility of %s", client)
	visibility := sqs.OneIn(4)
	for _, at := range g.waves {
		if rng.OneIn(3) {
			continue
		}
		fetches++
		at += Pick(rng, 0, g.roundTrip())
		add := func(verb string, words ...string) *line {
			l := g.add(at, verb, words...).by(client)
			at += Pick(rng, 0, 0, 0, 0, 0, 300*time.Millisecond)
			if verb != "forget" && verb != "stall" && rng.OneIn(2) {
				l.number("tries", 3)
			}
			return l
		}
		fetch := add("fetch").text("topic", topic).text("group", group).number("max", Pick(rng, 1, 3, 10, 50, 100))
		fetch.duration("wait", Pick(rng, 0, 300*time.Millisecond, time.Second))
		if rng.OneIn(3) {
			fetch.duration("lease", 700*time.Millisecond)
		}
		if visibility {
			fetch.text("visibility", "yes")
		}
		if m == changingMix && sqs.OneIn(4) { // A client that has lost the reply asks again, when nothing else is wrong.
			again := g.add(at, "fetch").by(client)
			again.Options = fetch.text("id", fmt.Sprint("fetch-", fetches)).Options
		}
		if visibility && sqs.OneIn(3) {
			extend := g.add(at, "extend").by(client).number("skip", sqs.IntN(2)).number("count", 1)
			extend.duration("lease", Pick(sqs, wire.ShortestLease, 100*time.Millisecond))
		}
		if m == changingMix && rng.OneIn(3) {
			g.addForward(rng, add("forward"), topic, group)
		}
		g.addSettles(rng, add)
		if g.allows(Consumer) && rng.OneIn(20) {
			g.add(fetch.At+rng.Between(0, 300*time.Millisecond), "hang-up", client)
		}
	}
	return fetches
}

func (g *generator) addSettles(rng RNG, add func(verb string, words ...string) *line) {
	twice := false
	if g.allows(Consumer) && rng.OneIn(6) {
		switch rng.IntN(3) {
		case 0:
			add("forget")
			return
		case 1:
			add("stall", strconv.Itoa(rng.IntN(4000))+"ms")
			if !rng.OneIn(3) {
				add(Pick(rng, "extend", "nack", "release"))
			}
		default:
			twice = true
		}
	}
	for rng.OneIn(3) || twice && rng.OneIn(2) {
		l := add(Pick(rng, "nack", "nack", "nack", "release", "release", "extend", "extend", "reject", "ack"))
		l.number("skip", Pick(rng, 0, 0, 1, 4)).number("count", Pick(rng, 1, 2, 50))
		if twice {
			l.text("keep", "yes")
		}
		if l.Verb == "nack" && rng.OneIn(2) {
			l.duration("delay", Pick(rng, 0, time.Second))
		}
	}
	add("ack")
}

func (g *generator) addPipeline() (operations int) {
	if g.Pipeline == nil {
		return 0
	}
	rng := g.Seed.RNG("pipeline")
	for range 4 {
		at := g.duringWave(rng)
		jobs := 1 + rng.IntN(12)
		g.add(at, "jobs", strconv.Itoa(jobs)).by(PipelineProducer)
		operations += jobs
		if g.allows(Consumer) && rng.OneIn(4) { // Most likely with a batch on its way.
			g.add(at+rng.Between(0, 4*g.Latency), "hang-up", PipelineProducer)
		}
	}
	for range 4 {
		l := g.add(g.duringWave(rng), "admin", string(api.GroupRedrive)).by("redriver")
		l.text("topic", Stages[rng.IntN(len(Stages)-1)]).text("group", StageGroup).number("count", Pick(rng, 1, 100))
		if rng.OneIn(3) {
			l.text("key", JobKey(rng.IntN(5)))
		}
		operations++
	}
	for i := range WorkersPerStage * (len(Stages) - 1) {
		g.workers = append(g.workers, WorkerName(i))
	}
	return operations
}

func (g *generator) addAdminWorkload() (operations int) {
	if g.AdminWorkload == nil {
		return 0
	}
	rng := g.Seed.RNG("steward")
	for range 16 {
		action := Pick(rng,
			"publish", "publish", "publish", "publish", "drain", "drain", "ack-half", "ack-half",
			"seek", "pause", "purge", "expire", "replace")
		l := g.add(g.duringWave(rng), "admin-task", action).by("admin-workload")
		if action == "publish" {
			l.number("count", 1+rng.IntN(5))
		}
		operations += adminChecks
	}
	return operations
}

// addCatalogChanges lets two operators race over a few names, and a third use one name again and again.
func (g *generator) addCatalogChanges() (operations int) {
	if !g.allows(Catalog) {
		return 0
	}
	rng := g.Seed.RNG("catalogue")
	for range Pick(rng, 3, 8) {
		at := g.duringWave(rng)
		topic := Pick(rng, "shared-a", "shared-b")
		for _, client := range []string{"operator-1", "operator-2"} {
			offset := rng.Between(0, Pick(rng, g.SyncTime, time.Second))
			l := g.add(at+offset, Pick(rng, "create-topic", "delete-topic", "show-topic"), topic).by(client)
			operations++
			if l.Verb == "create-topic" {
				l.number("partitions", 1+rng.IntN(2))
			}
		}
	}
	for range Pick(rng, 1, 3) {
		g.add(g.duringWave(rng), "recycle").by("recycler")
		operations++
	}
	if rng.OneIn(2) {
		l := g.add(g.duringWave(rng), "forward-and-delete", strconv.Itoa(1+rng.IntN(20))).by("deleter")
		if !rng.OneIn(3) {
			l.text("full-for", Pick(rng, "100ms", "2s", "10s"))
		}
	}
	return operations
}

// addServiceCalls spreads the calls of a service's publishers over the time of the faults.
func (g *generator) addServiceCalls(s *Service) {
	for _, l := range s.settings {
		g.set(l)
	}
	g.redundant = g.redundant && !s.hasThinTopic()
	for _, p := range s.Programs {
		rng := g.Seed.RNG("calls %s", p.Name)
		at := time.Duration(0)
		for n := range p.Calls {
			at += rng.Between(0, 2*(faultTime-at)/time.Duration(p.Calls-n+2))
			g.add(at, "call", p.Name, strconv.Itoa(n+1)).by(p.Name)
			g.waves = append(g.waves, at)
			if g.allows(Consumer) && rng.OneIn(20) {
				g.add(at+rng.Between(0, 4*(g.Latency+g.SyncTime)), "hang-up", p.Name)
			}
		}
		if p.Consumer {
			g.workers = append(g.workers, p.Name)
		}
	}
}
