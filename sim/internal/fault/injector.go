// Package fault injects the faults of a schedule into a simulated cluster, and ends them again.
//
// A fault is injected at once, or waits until a node reaches a mark, a worker is busy, or the damage could
// be repaired. Whatever weakens detq's promises is noted in the cluster's [cluster.Excuses], so that the
// checkers allow for it. Start at [Injector.Inject].
package fault

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
)

// An Injector holds the faults of one run that are in effect, and those that wait for their moment.
// It implements [cluster.Injector].
type Injector struct {
	// Counts says how many faults of each kind have been injected.
	Counts map[plan.Fault]int
	// Drop, if a test sets it, picks frames that are lost.
	Drop func(from *cluster.Host, s machine.Send) bool

	cluster *cluster.Cluster
	quiet   bool
	active  []*activeFault
	lastEnd time.Duration // When the last fault with a fixed duration ends.

	armed     []*plan.Step                   // Faults that wait for a node to reach their mark.
	triggered map[*cluster.Host][]*plan.Step // Faults whose mark a host has reached in its present step.

	quarantines map[*cluster.Host]int // How often each host has given up its data directory.
	staleOrders map[*cluster.Host]int // How many chances of stale orders are in effect on each host.

	filters []*filter
	damage  damageState
	clients map[string]Client
	workers map[string]*worker
}

// An activeFault has been injected, and has not ended.
type activeFault struct {
	hosts       []*cluster.Host // Those that the first word of its step names.
	undo        func()
	holdsFrames bool // It keeps frames, which arrive when it ends, even if their sender is down by then.
}

// New returns an injector for a cluster.
func New(c *cluster.Cluster) *Injector {
	return &Injector{
		Counts:      map[plan.Fault]int{},
		cluster:     c,
		triggered:   map[*cluster.Host][]*plan.Step{},
		quarantines: map[*cluster.Host]int{},
		staleOrders: map[*cluster.Host]int{},
		clients:     map[string]Client{},
		workers:     map[string]*worker{},
	}
}

// Inject carries out a step that is a fault.
func (in *Injector) Inject(s *plan.Step) {
	c := in.cluster
	switch kind := plan.FaultOf(s.Verb); {
	case s.Has("at"):
		in.armed = append(in.armed, s)
	case kind == plan.Consumer:
		in.injectClientFault(s)
	case kind == plan.Membership:
		in.join(s)
	case len(s.Words) == 0:
		in.injectOn(s, nil)
	case len(c.Select(s.Word(0))) == 0:
		c.SkipStep(s, "%s is no node now", s.Word(0))
	case kind.LosesData():
		in.injectDamage(s)
	case kind == plan.Clock && s.Has("if") && c.Excuses.SingleVoter:
		// The step asks to be safe, and one wrong clock may be a majority, so it is skipped.
	default:
		in.injectOn(s, c.Select(s.Word(0)))
	}
}

// injectOn starts a fault on some hosts, or with none on the whole network.
func (in *Injector) injectOn(s *plan.Step, hosts []*cluster.Host) {
	first := in.announce(s, plan.FaultOf(s.Verb), hosts, "", in.describe(s, hosts))
	switch s.Verb {
	case "restart":
		for _, h := range hosts {
			h.Restart()
		}
	case "upgrade", "downgrade":
		swapRelease(s, hosts)
	case "loss", "duplicate", "delay", "clog", "partition":
		in.keepActive(s, first, hosts, in.startNetworkFault(s, hosts))
	default: // Each host gets a fault of its own, so that it can be healed alone.
		for i, h := range hosts {
			in.keepActive(s, first+trace.Number(i), hosts[i:i+1], in.startHostFault(s, h))
		}
	}
}

func (in *Injector) join(s *plan.Step) {
	if in.cluster.HostsMade() >= plan.MaxHosts {
		in.cluster.SkipStep(s, "a run may have up to %d nodes", plan.MaxHosts)
		return
	}
	h := in.cluster.AddHost(plan.RolesOf(&s.Line))
	in.announce(s, plan.Membership, []*cluster.Host{h}, "", h.Name+" joins")
}

// Announce counts a fault that a client causes by its own behaviour, and puts it in the journal.
func (in *Injector) Announce(s *plan.Step, kind plan.Fault, client, text string) {
	in.announce(s, kind, nil, client, text)
}

// AnnounceOn counts a fault of some hosts that no step asks for, and puts it in the journal.
func (in *Injector) AnnounceOn(kind plan.Fault, hosts []*cluster.Host, text string) {
	in.announce(&plan.Step{}, kind, hosts, "", text)
}

// announce emits an event for each host, or one if there is none, and returns the number of the first.
func (in *Injector) announce(s *plan.Step, kind plan.Fault, hosts []*cluster.Host, client, text string) trace.Number {
	journal := &in.cluster.Journal
	first := journal.Count() + 1
	in.Counts[kind]++
	names := cluster.Names(hosts)
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		if e := journal.Emit(trace.Fault, name+client+string(kind), 0); e != nil {
			e.Node = name
			e.Client = client
			e.Name = string(kind)
			e.Step = s.Index
			e.Text = text
		}
	}
	return first
}

// keepActive keeps a fault until its time is up, or it is healed. first is the event that announced it.
func (in *Injector) keepActive(s *plan.Step, first trace.Number, hosts []*cluster.Host, undo func()) {
	f := &activeFault{hosts: hosts, holdsFrames: plan.Fault(s.Verb) == plan.Clog}
	f.undo = func() {
		in.announceEnd(s, first, hosts)
		undo()
	}
	in.active = append(in.active, f)
	if s.Has("for") {
		in.endAfter(s.Duration("for", 0), func() {
			in.heal(func(other *activeFault) bool { return other == f })
		})
	}
}

func (in *Injector) endAfter(d time.Duration, end func()) {
	in.lastEnd = max(in.lastEnd, in.cluster.Now()+d)
	in.cluster.Clock.After(d, end)
}

func (in *Injector) announceEnd(s *plan.Step, first trace.Number, hosts []*cluster.Host) {
	for i := range max(len(hosts), 1) {
		if e := in.cluster.Journal.Emit(trace.Heal, s.Verb, 0); e != nil {
			e.Name = s.Verb
			e.Step = s.Index
			e.Cause = first + trace.Number(i)
			e.Text = endTexts[s.Verb]
			if len(hosts) > 0 {
				e.Node = hosts[i].Name
			}
		}
	}
}

// Active reports whether any fault is in effect that healing would end.
func (in *Injector) Active() bool { return len(in.active) > 0 }

// HealAll ends all faults that are in effect.
func (in *Injector) HealAll() { in.heal(func(*activeFault) bool { return true }) }

// Heal ends the faults of some hosts.
func (in *Injector) Heal(hosts []*cluster.Host) {
	in.heal(func(f *activeFault) bool { return len(cluster.Without(f.hosts, hosts...)) < len(f.hosts) })
}

func (in *Injector) heal(picks func(*activeFault) bool) {
	for {
		i := slices.IndexFunc(in.active, picks)
		if i < 0 {
			return
		}
		f := in.active[i]
		in.active = slices.Delete(in.active, i, i+1)
		f.undo()
	}
}

// Quiet reports whether the schedule is over, so that no further fault is injected.
func (in *Injector) Quiet() bool { return in.quiet }

// Quiesce gives up the faults that still wait for their moment. Those in effect stay.
func (in *Injector) Quiesce() {
	for _, s := range in.armed {
		in.cluster.SkipStep(s, "the fault was not injected, since no such node came to that point; "+
			"add steps that lead there, or wait with: reached MARK within=10s -> yes")
	}
	in.quiet = true
	in.armed = nil
}

// Finish ends the time of faults. It lets those with a fixed duration run out, heals
// the rest, and completes an upgrade that is half done.
func (in *Injector) Finish(p *cluster.Proc) {
	in.Quiesce()
	p.Sleep(in.lastEnd - p.Now())
	in.HealAll()
	in.finishUpgrade()
}
