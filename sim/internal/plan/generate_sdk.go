package plan

import (
	"fmt"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
)

// OfflineProcess begins the name of each SDK process that a stand-in answers, in place of the cluster.
const OfflineProcess = "offline"

// An sdkGenerator adds the steps of processes that use the SDK. Each step has a client of its own, so that they overlap.
type sdkGenerator struct {
	*generator
	rng   RNG
	steps int
}

// addSDKUse lets SDK processes work on a checked topic in some seeds, and in others on a topic that they may ruin.
func (g *generator) addSDKUse() {
	k := &sdkGenerator{generator: g, rng: g.Seed.RNG("sdk")}
	if k.rng.OneIn(4) {
		k.useCheckedTopic(Pick(k.rng, g.Topics...))
	}
	if k.rng.OneIn(5) {
		k.useOwnTopic()
	}
	if k.rng.OneIn(4) {
		k.useStandIn(OfflineProcess)
	}
}

// useStandIn lets a process publish and consume without the cluster. Its messages cost little, so it has many.
func (k *sdkGenerator) useStandIn(process string) {
	k.open(process)
	for range 4 {
		at := k.earlyWave()
		k.publish(at, process)
		k.disturb(at, process)
		at = k.earlyWave()
		k.consume(at, process, 200)
		k.disturb(at, process)
	}
}

func (k *sdkGenerator) step(at time.Duration, process, action string) *line {
	k.steps++
	return k.add(at, "sdk", action).by("sdk-step-"+strconv.Itoa(k.steps)).text("in", process)
}

// earlyWave returns a moment during a wave that leaves slow steps the time to end before the faults do.
func (k *sdkGenerator) earlyWave() time.Duration {
	return k.waves[k.rng.IntN(len(k.waves)*2/3)] + k.rng.Between(0, k.roundTrip())
}

func (k *sdkGenerator) open(process string) {
	l := k.step(0, process, "open").duration("patience", Pick(k.rng, 300*time.Millisecond, 2*time.Second, 8*time.Second, time.Hour))
	if k.rng.OneIn(2) {
		l.text("payload", Pick(k.rng, "5KiB", "8KiB"))
	}
}

func (k *sdkGenerator) useCheckedTopic(topic Topic) {
	rng := k.rng
	for i := range 3 {
		at := k.earlyWave()
		l := k.add(at, "send", fmt.Sprintf("sent-%d-m1..sent-%d-m%d", i, i, 2+rng.IntN(6))).by("sdk-sender").text("topic", topic.Name)
		if rng.OneIn(2) {
			l.text("key", "key-"+strconv.Itoa(rng.IntN(8)))
		}
	}
	const process = "sdk-reader"
	k.open(process)
	for range 2 {
		at := k.earlyWave()
		k.consume(at, process, 30).text("topic", topic.Name).text("group", Pick(rng, topic.Groups...).Name)
		k.disturb(at, process)
	}
}

func (k *sdkGenerator) consume(at time.Duration, process string, most int) *line {
	rng := k.rng
	l := k.step(at, process, "consume").number("workers", Pick(rng, 1, 2, 3, 8))
	l.duration("takes", Pick(rng, 0, 5*time.Millisecond, 50*time.Millisecond, 600*time.Millisecond))
	l.duration("for", rng.Between(0, Pick(rng, 4*k.roundTrip(), time.Second, 4*time.Second, 8*time.Second)))
	l.duration("grace", Pick(rng, 0, 200*time.Millisecond, 5*time.Second))
	l.number("count", 1+rng.IntN(most))
	if rng.OneIn(2) {
		l.duration("lease", Pick(rng, 300*time.Millisecond, 700*time.Millisecond, 3*time.Second))
	}
	if rng.OneIn(3) {
		l.duration("idle", Pick(rng, 50*time.Millisecond, 500*time.Millisecond, 2*time.Second))
	}
	if rng.OneIn(8) { // This cuts the grace period short.
		k.step(at+l.Duration("for", 0)+rng.Between(0, 20*time.Millisecond), process, "close")
	}
	return l
}

// disturb may do something to a process or its connection, just after a moment at which it begins some work.
func (k *sdkGenerator) disturb(at time.Duration, process string) {
	rng := k.rng
	at += rng.Between(0, Pick(rng, k.Latency, k.roundTrip(), 3*k.roundTrip(), 300*time.Millisecond))
	action := Pick(rng, "congest", "block", "mute", "mute", "garble", "garble", "freeze", "suspend", "close", "", "", "")
	switch {
	case action == "" || !k.allows(Consumer):
	case action == "close" || action == "suspend":
		k.step(at, process, action)
	case action == "freeze":
		k.step(at, process, action).duration("for", Pick(rng, time.Second, api.MaxBatchRetry-time.Minute, api.MaxBatchRetry+time.Second))
	default:
		k.step(at, process, action).duration("for", rng.Between(0, Pick(rng, 500*time.Millisecond, 3*time.Second, 7*time.Second)))
	}
}

func (k *sdkGenerator) useOwnTopic() {
	rng := k.rng
	processes := []string{"sdk-1", "sdk-2"}
	for _, process := range processes {
		k.open(process)
	}
	k.create(time.Millisecond, "sdk-admin")
	for range 6 {
		at := k.earlyWave()
		process := Pick(rng, processes...)
		k.publish(at, process)
		k.disturb(at, process)
		switch other := Pick(rng, processes...); rng.IntN(6) {
		case 0:
			k.step(at, other, "list")
		case 1:
			k.step(at, other, "fetch").number("count", 1+rng.IntN(5)).duration("for", rng.Between(0, Pick(rng, k.roundTrip(), time.Second)))
		default:
			k.consume(at, other, 60)
			k.disturb(at, other)
		}
	}
	if rng.OneIn(2) {
		at := k.earlyWave()
		if l := k.step(at, "sdk-admin", "update"); rng.OneIn(2) {
			l.text("size", "1")
		} else if rng.OneIn(2) {
			l.text("ttl", "1h")
		}
	}
	if rng.OneIn(2) {
		k.recreate(k.earlyWave(), Pick(rng, processes...))
	}
	if rng.OneIn(4) && k.allows(Consumer) {
		k.sendLargeMessage(k.earlyWave())
	}
	for _, process := range processes {
		k.step(faultTime-rng.Between(0, 5*time.Second), process, "close")
	}
}

func (k *sdkGenerator) create(at time.Duration, process string) {
	rng := k.rng
	l := k.step(at, process, "create").number("partitions", Pick(rng, 1, 1, 2, 2, 3))
	l.text("order", string(Pick(rng, api.ByKey, api.ByKey, api.ByPartition, api.Unordered)))
	if rng.OneIn(3) {
		l.text("ttl", "1h")
	}
	if rng.OneIn(5) {
		l.text("delivery", string(api.AtMostOnce))
	}
}

func (k *sdkGenerator) publish(at time.Duration, process string) {
	l := k.step(at, process, "publish").number("count", 1+k.rng.IntN(Pick(k.rng, 4, 20, 40)))
	l.text("mix", Pick(k.rng, "keyed", "keyless", "odd"))
	if k.rng.OneIn(4) {
		l.number("size", Pick(k.rng, 1000, 2500, 5000))
	}
}

// recreate deletes the topic under a process that publishes, consumes and lists, and mostly makes it again.
func (k *sdkGenerator) recreate(at time.Duration, process string) {
	rng := k.rng
	k.consume(max(at-500*time.Millisecond, 0), process, 60)
	k.publish(at, process)
	k.step(at, process, "list")
	at += rng.Between(0, 4*k.roundTrip())
	k.step(at, "sdk-admin", "delete")
	if !rng.OneIn(4) {
		k.create(at+rng.Between(0, 2*k.roundTrip()), "sdk-admin")
	}
	k.publish(at+rng.Between(0, 10*k.roundTrip()), process)
}

// sendLargeMessage has a request outlast the time that it is allowed on a slow link, and then shows what later ones are allowed.
func (k *sdkGenerator) sendLargeMessage(at time.Duration) {
	const process = "sdk-bulk"
	k.step(at, process, "publish")
	k.step(at+time.Second, process, "block").duration("for", Pick(k.rng, 2*time.Second, 5*time.Second))
	k.step(at+time.Second+time.Millisecond, process, "publish").text("size", "101000")
	k.step(at+7*time.Second, process, "block").duration("for", time.Second)
	k.step(at+7*time.Second+time.Millisecond, process, "publish")
}
