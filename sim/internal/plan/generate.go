package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/scenario"
)

// faultTime is how long clients work while faults are injected.
const faultTime = 30 * time.Second

// Options says what a seed may not choose for itself.
type Options struct {
	Nodes   int      // Zero lets the seed choose.
	Faults  []Fault  // Nil lets the seed choose.
	Service *Service // If set, a service's own code takes the place of the built-in workloads.
}

// A generator writes the scenario of one seed.
//
// The order in which it draws from an RNG is part of what a seed means. Reordering two draws, even
// within one expression, changes every run.
type generator struct {
	*Plan         // The settings so far.
	kinds []Fault // The faults that may be injected.

	// redundant says that every shard keeps three replicas, so that one node's disk may be destroyed,
	// or its clock set far ahead, without breaking a promise.
	redundant bool

	workers   []string        // The consumer processes that the consumer fault may kill or stop.
	waves     []time.Duration // The moments at which clients act.
	joins     []time.Duration // The moments at which nodes join, in order.
	mixes     []mix           // By topic.
	quietFrom time.Duration   // When the quiet spell begins, or zero if there is none.
	lines     []*line         // The steps so far, in no order.
}

// Generate spells a seed out as a scenario, and compiles that.
func Generate(seed Seed, opts Options) *Plan {
	g := &generator{Plan: Default(seed, 0), kinds: opts.Faults}
	rng := seed.RNG("shape")
	g.chooseFaultKinds(rng)
	g.addCluster(rng, opts)
	g.chooseWaves(rng)
	if opts.Service == nil {
		g.chooseQuietSpell()
		g.addTopics(rng)
		g.addEnding(rng)
		g.addOperations()
		g.addOperatorWork()
		g.addAccessWorkloads()
	} else {
		g.addServiceCalls(opts.Service)
	}
	g.addLimits(rng, opts.Service != nil)
	g.addFaults()
	g.add(faultTime, "heal")

	slices.SortFunc(g.lines, func(a, b *line) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.serial, b.serial)) })
	lines := append(make([]scenario.Line, 0, len(g.Settings)+len(g.lines)), g.Settings...)
	for _, l := range g.lines {
		lines = append(lines, l.Line)
	}
	p, err := Compile(seed, lines)
	if err != nil {
		panic(fmt.Sprintf("sim: seed %d: %v", seed, err))
	}
	return p
}

func (g *generator) allows(kind Fault) bool { return slices.Contains(g.kinds, kind) }

func (g *generator) chooseFaultKinds(rng RNG) {
	g.redundant = !rng.OneIn(3)
	if g.kinds == nil {
		// A few kinds of fault alone reach states that all kinds together never let arise.
		quarters := Pick(rng, 1, 2, 2, 3)
		g.kinds = slices.DeleteFunc(slices.Clone(DefaultFaults), func(kind Fault) bool {
			leftOut := rng.IntN(4) >= quarters
			// Upgrades are half as frequent, since such a run spends much of its time on the old rules.
			skipsUpgrade := kind == Upgrade && g.Seed.RNG("upgrade").OneIn(2)
			// If these faults always forced redundancy, hardly any run would have fewer than three replicas.
			needsRedundancy := kind.LosesData() && !g.redundant
			return leftOut || skipsUpgrade || needsRedundancy
		})
	}
	g.redundant = g.redundant || slices.ContainsFunc(dataLossFaults, g.allows)
}

// roleLayouts has the ways to spread roles over nodes, by the number of nodes. The first of each has
// three brokers and three managers, and so suits a redundant cluster.
var roleLayouts = map[int][][]string{
	3: {
		{"frontend,broker,manager", "broker,manager", "broker,manager,meta"},
		{"frontend", "broker", "manager,meta"},
		{"frontend,broker", "broker,manager", "frontend,meta"},
	},
	5: {
		{"broker,manager", "broker,manager", "broker,manager", "frontend", "frontend,meta"},
		{"broker", "broker", "broker,meta", "manager", "frontend"},
		{"frontend,broker", "frontend,broker", "manager", "manager,meta", "manager"},
	},
}

func (g *generator) addCluster(rng RNG, opts Options) {
	least := 1
	if opts.Service != nil {
		least = opts.Service.MaxReplicas()
	}
	nodes := max(Pick(rng, 1, 1, 3, 3, 3, 3, 3, 3, 5), least)
	if slices.ContainsFunc(opts.Faults, Fault.LosesData) { // On fewer nodes, such a fault would never be safe to inject.
		nodes = max(nodes, 3)
	}
	l := newLine("cluster").number("nodes", min(max(cmp.Or(opts.Nodes, nodes), 1), MaxNodes)).number("zones", Pick(rng, 0, 0, 2, 3))
	l.duration("latency", Pick(rng, 50*time.Microsecond, 500*time.Microsecond, 5*time.Millisecond))
	l.duration("sync", Pick(rng, 200*time.Microsecond, 2*time.Millisecond, 15*time.Millisecond))
	if g.Seed.RNG("encryption").OneIn(5) {
		l.text("encryption", Pick(g.Seed.RNG("encryption begins"), "on", "on", "late"))
	}
	if opts.Service == nil && g.Seed.RNG("users").OneIn(3) {
		l.text("users", "on")
	}
	if g.allows(Upgrade) {
		l.text("version", "1")
	}
	g.set(l.number("founders", Pick(rng, 1, 1, 2)).number("compare-every", Pick(rng, 4, 32, 32, 64, 64, 64)).Line)
	layouts := roleLayouts[g.Nodes]
	if len(layouts) == 0 || !rng.OneIn(4) || least > 1 {
		return
	}
	if g.redundant {
		layouts = layouts[:1]
	}
	for i, roles := range Pick(rng, layouts...) {
		g.set(newLine("node", NodeName(i+1)).text("roles", roles).Line)
	}
}

func (g *generator) addTopics(rng RNG) {
	for i := range Pick(rng, 1, 1, 1, 1, 1, 2) {
		name := fmt.Sprint("topic-", i)
		replicas := api.Replicas(min(g.chooseReplicas(rng), g.nodesWithRole(wire.BrokerRole)))
		if g.redundant && replicas < 3 {
			replicas = 0
		}
		topic := newLine("topic", name).number("partitions", Pick(rng, 1, 1, 1, 1, 2, 3)).text("replicas", replicas.String())
		mixRNG := g.Seed.RNG("limits of %s", name)
		g.mixes = append(g.mixes, Pick(mixRNG, plainMix, plainMix, droppingMix, droppingMix, changingMix))
		if g.mixes[i] != plainMix {
			addLimitsToTopic(mixRNG, topic)
		}
		g.set(topic.text("confirm", string(Pick(rng, api.Majority, api.Majority, api.Majority, api.EveryReplica))).Line)
		for n := range Pick(rng, 1, 1, 1, 2) {
			group := newLine("group", name, fmt.Sprint("group-", n)).duration("lease", GroupLease).text("backoff", groupBackoff.String())
			group.text("order", string(Pick(rng, api.ByKey, api.ByKey, api.ByPartition, api.Unordered)))
			group.number("max-attempts", Pick(rng, 0, 1, 2, 3, 10))
			if rng.OneIn(10) {
				group.text("delivery", string(api.AtMostOnce))
			}
			g.set(group.Line)
		}
	}
	if rng.OneIn(7) {
		pipeline := newLine("pipeline").number("partitions", Pick(rng, 1, 1, 2))
		g.set(pipeline.duration("patience", Pick(rng, time.Second, 10*time.Second)).Line)
	}
	admin := newLine("admin-workload").text("order", string(Pick(rng, api.ByKey, api.ByPartition, api.Unordered)))
	if rng.OneIn(5) {
		if rng.OneIn(2) || g.allows(DiskFull) {
			admin.duration("retain", Pick(rng, 0, 300*time.Millisecond, time.Hour))
		}
		g.set(admin.Line)
	}
}

func (g *generator) chooseReplicas(rng RNG) int {
	if g.redundant {
		return Pick(rng, 0, 0, 0, 3, 4, 5)
	}
	return Pick(rng, 0, 0, 1, 1, 2, 3, 5)
}

func (g *generator) addEnding(rng RNG) {
	ending := newLine("ending").text("broken", "minority")
	if kind := Pick(rng, BitFlip, Wipe); g.allows(kind) && rng.OneIn(5) {
		ending.text("unrecoverable", string(kind))
	}
	g.set(ending.Line)
}

// set adds a setting, which later choices can then depend on.
func (g *generator) set(l scenario.Line) {
	if err := g.addSetting(&l); err != nil {
		panic(fmt.Sprintf("sim: seed %d: %s: %v", g.Seed, l, err))
	}
}

// add puts a step on the schedule.
func (g *generator) add(at time.Duration, verb string, words ...string) *line {
	l := newLine(verb, words...)
	l.Timed = true
	l.At = at.Truncate(10 * time.Microsecond)
	l.serial = len(g.lines)
	g.lines = append(g.lines, l)
	return l
}

// A line builds one line of the scenario.
type line struct {
	scenario.Line
	serial int // Keeps steps with the same time in the order in which they were added.
}

func newLine(verb string, words ...string) *line {
	return &line{Line: scenario.Line{Verb: verb, Words: words}}
}

func (l *line) by(client string) *line {
	l.Client = client
	return l
}

func (l *line) text(name, value string) *line {
	if l.Options == nil {
		l.Options = make([]scenario.Option, 0, 4)
	}
	l.Options = append(l.Options, scenario.Option{Name: name, Value: value})
	return l
}

func (l *line) number(name string, n int) *line { return l.text(name, strconv.Itoa(n)) }

func (l *line) duration(name string, d time.Duration) *line {
	if d.Abs() > 10*time.Millisecond {
		d = d.Truncate(time.Millisecond)
	}
	return l.text(name, scenario.FormatDuration(d))
}
