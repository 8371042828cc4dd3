package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/sim/internal/scenario"
)

func (g *generator) addFaults() {
	if g.allows(Membership) { // These come first, so that other faults can target the nodes that join.
		g.addMembershipChanges(g.Seed.RNG("membership"))
	}
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(g.kinds))) {
		rng := g.Seed.RNG("strikes %s", kind)
		switch kind {
		case Membership, Catalog: // Their steps have been added.
		case Upgrade:
			g.addUpgrade(rng)
		case Consumer:
			g.addWorkerFaults(rng)
		case Chance:
			g.addChances(rng)
		case Partition:
			g.addFaultsOfKind(rng, kind)
			g.addDeposedLeader(g.Seed.RNG("deposed leader"))
		default:
			g.addFaultsOfKind(rng, kind)
		}
	}
}

func (g *generator) addFaultsOfKind(rng RNG, kind Fault) {
	most := Pick(rng, 2, 4, 8)
	if kind.LosesData() { // Each such fault waits until the one before is repaired, so fewer fit.
		most /= 2
	}
	if kind == OSError {
		most = min(most, 3)
	}
	for range 1 + rng.IntN(most) {
		span := rng.Between(0, Pick(rng, 100*time.Millisecond, 2*time.Second, 2*time.Second, 8*time.Second))
		at := Pick(rng,
			g.duringWave(rng), // The fault begins during a wave,
			g.duringWave(rng),
			g.duringWave(rng)-span,                 // or ends during one,
			g.duringWave(rng)-rng.Between(0, span), // or lasts through one,
			rng.Between(0, faultTime))              // or comes at any time.
		at = min(max(at, 0), faultTime)
		g.addFault(rng, kind, at, min(span, faultTime-at))
	}
	if kind == LyingFsync || kind.LosesData() {
		return
	}
	if rng.OneIn(6) {
		g.addFault(rng, kind, rng.Between(0, 400*time.Millisecond), rng.Between(0, time.Second)).text("phase", "set-up")
	}
	if kind == OSError && rng.OneIn(2) { // The rare jobs of the store seldom meet a fault that is not aimed at them.
		aim := Pick(rng, mark.CheckpointBegun, mark.WALRenewed, mark.Rewritten, mark.Quarantined, mark.SnapshotOffered, mark.FormatRaised)
		l := g.add(rng.Between(0, faultTime/2), string(kind), "all").text("at", aim.String())
		l.text("rate", Pick(rng, "10%", "30%")).duration("for", rng.Between(0, 2*time.Second))
	}
	if kind != Crash && kind != PowerCut && kind != Pause && kind != Partition {
		return
	}
	for range rng.IntN(6) { // These are aimed at marks. Most wait for one that no node reaches.
		l := g.add(rng.Between(0, faultTime), string(kind), "all").text("at", Pick(rng, mark.All()...).String())
		l.duration("for", rng.Between(0, Pick(rng, 100*time.Millisecond, 2*time.Second)))
	}
	for kind == PowerCut && rng.OneIn(2) {
		l := g.add(Pick(rng, 0, rng.Between(0, faultTime), rng.Between(0, faultTime)), string(kind), "all").text("at", scenario.Boot)
		l.number("after", rng.IntN(Pick(rng, 12, 12, 2*g.Limits.WALBytes/g.Limits.SectorBytes+24)))
		if l.At == 0 {
			l.text("phase", "set-up")
		}
	}
}

func (g *generator) addFault(rng RNG, kind Fault, at, span time.Duration) *line {
	l := g.add(at, string(kind), g.chooseTarget(rng, at))
	switch kind {
	case Loss, Duplicate, Delay:
		g.setFrameFault(rng, l)
	case Clog, Partition:
		g.setSides(rng, l)
	case Crash, PowerCut, LyingFsync:
		if rng.OneIn(4) || kind == LyingFsync && rng.OneIn(2) {
			l.Words[0] = "all"
		} else if kind == Crash && rng.OneIn(4) {
			l.Verb = "restart"
			return l
		}
	case BitFlip, Truncate, Misdirect, Wipe:
		return g.setDamage(rng, l, span)
	case IOError:
		return setIOError(rng, l, span)
	case SyncError:
		if rng.OneIn(2) {
			l.number("count", 1)
		}
		if rng.OneIn(2) {
			l.text("evict", "yes")
		}
	case OSError:
		l.text("rate", Pick(rng, "5%", "30%", "100%"))
		if rng.OneIn(4) {
			l.text("error", "permission").number("count", 1+rng.IntN(3))
		}
	case DiskFull:
		if room := Pick(rng, -1, 0, g.Limits.WALBytes, 4*g.Limits.WALBytes, 20<<10); room >= 0 {
			l.number("room", room)
		}
	case MemoryShort:
		l.text("used", Pick(rng, "75%", "85%", "95%", "100%", "100%"))
	case Clock:
		g.setClockError(rng, l)
	default:
	}
	return l.duration("for", span)
}

// chooseTarget returns a selector for the node that a fault hits. Half the time it names a leader.
func (g *generator) chooseTarget(rng RNG, at time.Duration) string {
	topic := Pick(rng, g.Topics...)
	of := fmt.Sprintf(":%s/%d", topic.Name, rng.IntN(topic.Partitions))
	switch rng.IntN(8) {
	case 0, 1:
		return "leader" + of
	case 2:
		return "elected"
	case 3:
		return "manager"
	default:
		return g.chooseNode(rng, at)
	}
}

func (g *generator) chooseNode(rng RNG, at time.Duration) string {
	joined, _ := slices.BinarySearch(g.joins, at)
	return NodeName(1 + rng.IntN(g.Nodes+joined))
}

func (g *generator) setFrameFault(rng RNG, l *line) {
	l.Words = nil
	switch Fault(l.Verb) {
	case Loss:
		l.text("rate", Pick(rng, "2%", "20%", "50%"))
		if rng.OneIn(4) { // One node misses one sort of frame.
			l.Options = nil
			l.text("to", g.chooseNode(rng, l.At)).text("of", Pick(rng, "beats", "raft", "calls", "answers", "metadata"))
		}
	case Duplicate:
		l.text("rate", Pick(rng, "10%", "50%"))
	default:
		l.text("rate", Pick(rng, "5%", "50%"))
		l.duration("up-to", Pick(rng, 20*time.Millisecond, 400*time.Millisecond, 400*time.Millisecond, 5*time.Second))
	}
}

func (g *generator) setSides(rng RNG, l *line) {
	if g.Nodes > 3 && rng.OneIn(2) {
		l.Words[0] += "," + g.chooseNode(rng, l.At)
	}
	switch way := rng.IntN(6); {
	case Fault(l.Verb) == Clog && way < 2:
		l.text("to", l.Words[0])
		l.Words[0] = "all"
	case Fault(l.Verb) == Clog && way < 4:
		l.text("to", g.chooseNode(rng, l.At))
	case Fault(l.Verb) == Clog:
	case way < 3:
		l.text("way", []string{"in", "out", "bridge"}[way])
	case way == 3:
		l.duration("flap", rng.Between(10*time.Millisecond, time.Second))
	}
}

func (g *generator) setDamage(rng RNG, l *line, span time.Duration) *line {
	if Fault(l.Verb) == Wipe || rng.OneIn(2) { // Otherwise the node runs on, and the scrub must find it.
		l.duration("down", span/4)
	}
	if Fault(l.Verb) != Wipe {
		l.text("file", Pick(rng, "identity", "checkpoint", "wal", "wal", "state", "segment", "segment", "segment"))
		l.number("pick", rng.IntN(1<<20))
	}
	if Fault(l.Verb) == Truncate && rng.OneIn(3) {
		l.text("whole", Pick(rng, "yes", "directory"))
	}
	if Fault(l.Verb) == BitFlip && rng.OneIn(3) {
		l.Verb = string(BadSector)
	}
	return l.text("if", "safe")
}

func setIOError(rng RNG, l *line, span time.Duration) *line {
	on := Pick(rng, "reads", "writes")
	l.text("on", on).text("file", Pick(rng, "identity", "checkpoint", "wal", "wal", "state", "segment", "segment"))
	l.number("pick", rng.IntN(1<<20)).text("rate", Pick(rng, "30%", "100%"))
	if !rng.OneIn(3) {
		l.number("count", Pick(rng, 1, 1, 3))
	}
	if on == "reads" && rng.OneIn(3) { // A running node seldom reads most of its files, and a node that starts reads all.
		l.duration("down", span/4)
	}
	if on == "writes" && l.Text("file") != "wal" { // Only a checkpoint writes the other files, so the fault must last until one comes.
		span = min(span+3*time.Second, faultTime-l.At)
	}
	return l.duration("for", span).text("if", "safe")
}

// setClockError lets any clock be a little wrong. One alone, the first node's, may be far ahead.
func (g *generator) setClockError(rng RNG, l *line) {
	switch sign := Pick(rng, -1, 1); {
	case g.redundant && rng.OneIn(3):
		l.duration("jump", Pick(rng, time.Hour, api.MaxDelay)).text("if", "safe")
		l.Words[0] = NodeName(1)
	case rng.OneIn(3):
		l.text("drift", strconv.Itoa(sign*Pick(rng, 100, 20_000))+"ppm")
	default:
		l.duration("jump", time.Duration(sign)*Pick(rng, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second, 90*time.Second))
	}
}

func (g *generator) addWorkerFaults(rng RNG) {
	if len(g.workers) == 0 {
		return
	}
	for range 2 + rng.IntN(6) {
		at := rng.Between(0, faultTime)
		verb := Pick(rng, "kill-worker", "kill-worker", "stop-worker")
		g.add(at, verb, Pick(rng, g.workers...)).text("when", "busy")
	}
}

// addMembershipChanges plays an operator who never waits for one change to finish before the next.
func (g *generator) addMembershipChanges(rng RNG) {
	maxJoins := Pick(rng, 1, 1, 2, 3)
	pace := Pick(rng, 3*time.Second, 10*time.Second, 10*time.Second)
	departed := NodeName(1)
	keep := 1
	if g.redundant {
		keep = 3
	}
	for at := rng.Between(0, pace); at < faultTime; at += rng.Between(0, pace) {
		ask := func(action api.Action) *line { return g.add(at, "admin", string(action)).by("reshaper") }
		switch choice := rng.IntN(9); {
		case choice < 2 && len(g.joins) < maxJoins:
			l := g.add(at, "join")
			g.joins = append(g.joins, at)
			if rng.OneIn(2) {
				l.text("roles", Pick(rng, "broker", "frontend", "frontend,meta", "manager,meta"))
			}
		case choice < 5:
			departed = g.chooseNode(rng, at)
			ask(Pick(rng, api.ClusterDrain, api.ClusterRemove, api.ClusterRemove)).text("node", departed).number("keep", keep)
		case choice == 5:
			ask(api.ClusterResume).text("node", departed)
		case choice == 6:
			ask(api.ClusterRebalance)
		default:
			ask(api.TopicUpdate).text("topic", Pick(rng, g.Topics...).Name).text("replicas", api.Replicas(g.chooseReplicas(rng)).String())
		}
	}
}

// addUpgrade plays an operator who upgrades the nodes in any order and at any pace, and downgrades some on the way.
func (g *generator) addUpgrade(rng RNG) {
	if rng.OneIn(10) { // The upgrade is called off after one node, so a cluster of several ends at version 1.
		tried := rng.Between(0, faultTime/2)
		g.add(tried, "upgrade", NodeName(1))
		g.add(tried+rng.Between(time.Second, faultTime/4), "downgrade", NodeName(1))
		return
	}
	done := rng.Between(time.Second, faultTime*3/4)
	swap := func(at time.Duration, verb, node string) {
		l := g.add(at, verb, node)
		if how := Pick(rng, "", "", "crash", "power-cut"); how != "" {
			l.text("how", how)
		}
	}
	for n := 1; n <= g.Nodes; n++ {
		at := rng.Between(0, done)
		swap(at, "upgrade", NodeName(n))
		for rng.OneIn(3) {
			// The second choice races with the rise of the version.
			back := Pick(rng, rng.Between(at, done), done+rng.Between(0, 300*time.Millisecond))
			at = back + rng.Between(0, 2*time.Second)
			if at >= faultTime {
				break
			}
			swap(back, "downgrade", NodeName(n))
			swap(at, "upgrade", NodeName(n))
			done = max(done, at)
		}
	}
	if rng.OneIn(3) {
		g.add(0, "downgrade", "all").text("at", Pick(rng, mark.FormatRaised, mark.VersionProposed).String()).text("how", "power-cut")
	}
	var joiners []string
	for i := range g.joins {
		if g.joins[i] < done {
			joiners = append(joiners, NodeName(g.Nodes+i+1))
		}
	}
	if joiners != nil {
		swap(done, "upgrade", strings.Join(joiners, ","))
	}
}
