package sim

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// stormTime is how long clients work while faults strike.
const stormTime = 30 * time.Second

// A plan is all that a seed decides before its run starts.
type plan struct {
	seed              Seed
	nodes             int
	zones             int          // Hosts are dealt out among them. Zero gives none a zone.
	roles             []wire.Roles // Of the first hosts. The rest have all.
	limits            machine.Limits
	latency           time.Duration // Of the network.
	syncs             time.Duration // What a disk job takes, about.
	topics            []topicPlan
	pipeline, steward bool // Whether those workloads run too.
	kinds             []Fault
	strikes           []strike
}

type topicPlan struct {
	name       string
	partitions int
	replicas   api.Replicas
	confirm    api.Confirm
	groups     []groupPlan
}

type groupPlan struct {
	name        string
	order       api.Order
	atMostOnce  bool
	maxAttempts int
}

func (g groupPlan) settings() api.Settings {
	s := api.Settings{
		"order": api.SettingValue(g.order), "lease": api.SettingValue(groupLease.String()), "backoff": api.SettingValue(groupBackoff.String()),
		"max-attempts": api.SettingValue(strconv.Itoa(g.maxAttempts)),
	}
	if g.atMostOnce {
		s["delivery"] = api.SettingValue(api.AtMostOnce)
	}
	return s
}

func (t topicPlan) settings() api.Settings {
	return api.Settings{
		"partitions": api.SettingValue(strconv.Itoa(t.partitions)), "replicas": api.SettingValue(t.replicas.String()),
		"confirm": api.SettingValue(t.confirm), "dedup-window": "1h", // Longer than a run, so that an id has one offset.
	}
}

// A strike is one fault at one time.
type strike struct {
	kind     Fault
	at, span time.Duration
	founding bool // Its time counts from the start of the run, not of the storm.
}

// A dice is a random stream. Each part of a run has its own, so that a change to
// one leaves the others' draws alone.
type dice struct{ *rand.Rand }

func (p *plan) key(format string, args ...any) [32]byte {
	return sha256.Sum256(fmt.Appendf(fmt.Appendf(nil, "%d ", p.seed), format, args...))
}

func (p *plan) dice(format string, args ...any) dice {
	return dice{rand.New(rand.NewChaCha8(p.key(format, args...)))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)+1))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (p *plan) has(kind Fault) bool { return slices.Contains(p.kinds, kind) }

// harmful reports whether disks may lose what they have synced. Only three replicas survive that.
func (p *plan) harmful() bool { return slices.ContainsFunc(harms, p.has) }

func drawPlan(cfg Config) *plan {
	p := &plan{seed: cfg.Seed, nodes: cfg.Nodes, kinds: cfg.Faults}
	d := p.dice("shape")
	if nodes := pick(d, 1, 3, 3, 3, 3, 5, 5); p.nodes == 0 {
		p.nodes = nodes
	}
	p.latency = pick(d, 50*time.Microsecond, 500*time.Microsecond, 5*time.Millisecond)
	p.syncs = pick(d, 200*time.Microsecond, 2*time.Millisecond, 15*time.Millisecond)
	p.limits, p.zones = drawLimits(d), pick(d, 0, 0, 2, 3)
	if p.kinds == nil {
		harmless := d.oneIn(3) // Or there would hardly be a run with fewer than three replicas.
		p.kinds = slices.DeleteFunc(slices.Clone(defaultFaults), func(kind Fault) bool { return d.oneIn(4) || harmless && slices.Contains(harms, kind) })
	}
	for i := range 1 + d.IntN(2) {
		t := topicPlan{
			name: fmt.Sprintf("topic-%d", i), partitions: 1 + d.IntN(3),
			replicas: api.Replicas(min(pick(d, 0, 0, 0, 0, 1, 2, 5), p.nodes)),
			confirm:  pick(d, api.Majority, api.Majority, api.Majority, api.EveryReplica),
		}
		if p.harmful() && t.replicas < 3 {
			t.replicas = 0
		}
		for g := range pick(d, 1, 1, 2) {
			t.groups = append(t.groups, groupPlan{
				name: fmt.Sprintf("group-%d", g), order: pick(d, api.ByKey, api.ByKey, api.ByPartition, api.Unordered),
				atMostOnce: d.oneIn(10), maxAttempts: pick(d, 0, 1, 2, 3, 10),
			})
		}
		p.topics = append(p.topics, t)
	}
	p.pipeline, p.steward = d.oneIn(2), d.oneIn(2)
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(p.kinds))) {
		p.drawStrikes(kind)
	}
	return p
}

// drawLimits makes the limits small, so that a short run rolls its WAL, seals
// segments, needs snapshots and fills its buffers.
func drawLimits(d dice) machine.Limits {
	l := machine.DefaultLimits()
	l.SectorBytes = pick(d, 64, 512)
	l.WALBytes = l.SectorBytes * pick(d, 8, 32, 128, 512)
	l.SegmentBytes = pick(d, 256, 4<<10, 64<<10)
	l.IndexBytes = pick(d, 1, 200, 2<<10)
	l.ChunkBytes = pick(d, 512, 4<<10, 64<<10)
	l.BatchBytes = pick(d, 64, 1<<10, l.BatchBytes)
	l.ReplyBytes = pick(d, 300, 2<<10, l.ReplyBytes)
	l.PendingBytes = pick(d, 40<<10, l.PendingBytes, l.PendingBytes, l.PendingBytes)
	l.DedupIDs = pick(d, 100, l.DedupIDs, l.DedupIDs, l.DedupIDs)
	l.Delayed = pick(d, 2, l.Delayed, l.Delayed)
	l.OutboxBytes = pick(d, 100, l.OutboxBytes, l.OutboxBytes)
	l.Spans = pick(d, 12, l.Spans)
	l.Leased = pick(d, 8, l.Leased, l.Leased)
	l.Held = pick(d, 24, l.Held, l.Held)
	l.RecentChanges = pick(d, 1, 4, l.RecentChanges)
	l.MoveRate = pick(d, 64<<10, l.MoveRate)
	l.ScrubRate, l.ScrubRest = pick(d, 256<<10, l.ScrubRate), pick(d, 2*time.Second, 10*time.Second)
	l.StallAfter = pick(d, 500*time.Millisecond, l.StallAfter)
	l.SteadyAfter = pick(d, time.Second, 3*time.Second, l.SteadyAfter)
	l.RebuildAfter = pick(d, time.Second, 5*time.Second, l.RebuildAfter)
	return l
}

func (p *plan) drawStrikes(kind Fault) {
	if kind == Consumer || kind == Catalogue || kind == Membership {
		return // Clients commit these.
	}
	d := p.dice("strikes %s", kind)
	for range 1 + d.IntN(pick(d, 2, 4, 8)) {
		span := d.between(0, pick(d, 100*time.Millisecond, 2*time.Second, 2*time.Second, 8*time.Second))
		p.strikes = append(p.strikes, strike{kind: kind, at: d.between(0, stormTime-span), span: span})
	}
	if kind != LyingFsync && !slices.Contains(harms, kind) && d.oneIn(6) {
		p.strikes = append(p.strikes, strike{kind, d.between(0, 400*time.Millisecond), d.between(0, time.Second), true})
	}
}
