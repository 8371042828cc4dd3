package sim

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"time"

	detq "github.com/detq/detq/client"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/scenario"
)

// control carries out a step that steers a scenario, or looks at the cluster.
func (p *proc) control(s *step) scenario.Answer {
	switch s.Verb {
	case "sleep":
		d, _ := scenario.ParseDuration(s.Word(0))
		p.sleep(d)
	case "wait":
		p.awaitSteps(p)
	case "heal":
		hosts := p.nodes(s.Word(0))
		p.heal(func(in *injury) bool { return len(s.Words) == 0 || len(without(in.hosts, hosts)) < len(in.hosts) })
	case "cast":
		p.assign(s)
	case "elect":
		p.elect(s)
	case "leader":
		return scenario.Says(p.calling(p.serving(p.shard(s.Text("of")))))
	case "reached":
		m, _ := mark.Named(s.Word(0))
		return scenario.Says(map[bool]string{true: "yes", false: "no"}[p.reached[m] > 0])
	case "worker":
		p.startScriptedWorker(s)
	case "handled":
		return p.handledBy(s.Word(0))
	}
	return scenario.Answer{}
}

// serving returns the host that last began to lead a shard, if it still does and is not frozen.
func (w *world) serving(shard wire.Shard) *host {
	if h := w.leaders[shard]; h != nil && h.process != nil && h.pauses == 0 {
		for _, r := range h.process.node.Replicas() {
			if r.Shard == shard && r.Role == "leader" {
				return h
			}
		}
	}
	return nil
}

// calling returns what the scenario calls a host.
func (w *world) calling(h *host) string {
	if h == nil {
		return "none"
	}
	return cmp.Or(h.alias, h.name)
}

// assign names a partition's leader, then its other replicas, then the other hosts. It passes over those that have a name.
func (p *proc) assign(s *step) {
	var shard wire.Shard
	if !p.until(func() bool {
		shard = p.shard(s.Text("of"))
		return p.serving(shard) != nil
	}) {
		p.object(s, "the partition has no leader")
		return
	}
	hosts := slices.Concat([]*host{p.serving(shard)}, p.replicas(shard), p.hosts)
	for _, name := range scenario.Expand(s.Words) {
		i := slices.IndexFunc(hosts, func(h *host) bool { return h.alias == "" })
		if i < 0 || p.cast[name] != nil {
			p.object(s, "%s is taken, or every node has a name; add nodes with: cluster nodes=N", name)
			return
		}
		p.cast[name], hosts[i].alias = hosts[i], name
	}
}

// elect makes a host lead. It freezes whoever else does until that has lost the lead, for as long as it takes.
func (p *proc) elect(s *step) {
	wanted, shard := p.nodes(s.Word(0)), p.shard(s.Text("of"))
	if len(wanted) == 0 || !p.within(liveBound, 300*time.Millisecond, func() bool {
		if leader := p.serving(shard); leader != nil && leader != wanted[0] {
			p.stale = true
			resume := leader.pause()
			p.within(3*time.Second, 50*time.Millisecond, func() bool { return p.serving(shard) != nil })
			resume()
		}
		return p.serving(shard) == wanted[0]
	}) {
		p.object(s, "it does not come to lead; it must be a replica that a majority can reach")
	}
}

// A handling is a message that a scenario's worker has got through.
type handling struct{ worker, message string }

// startScriptedWorker runs the SDK's consumer, with a handler that only takes its time.
func (p *proc) startScriptedWorker(s *step) {
	w, name := p.world, s.Word(0)
	handle := func(ctx context.Context, d *detq.Delivery) error {
		if w.running().Sleep(ctx, s.Duration("takes", 0)); ctx.Err() != nil {
			return ctx.Err()
		}
		if nameOf(d.Body) == s.Text("fails") && d.Attempt == 1 {
			return errors.New("the first attempt fails")
		}
		w.handled = append(w.handled, handling{name, nameOf(d.Body)})
		return nil
	}
	w.launch(&program{name: name, once: true, run: func(ctx context.Context, c *detq.Client) error {
		return c.Consume(ctx, w.plan.topicOf(&s.Line), w.plan.groupOf(&s.Line), handle, detq.WithLogger(slog.New(slog.DiscardHandler)))
	}})
}

func (w *world) handledBy(worker string) scenario.Answer {
	var names []string
	for _, h := range w.handled {
		if worker == "" || h.worker == worker {
			names = append(names, h.message)
		}
	}
	return saysNames(names).With("distinct", strconv.Itoa(len(slices.Compact(slices.Sorted(slices.Values(names))))))
}

func saysNames(names []string) scenario.Answer {
	a := scenario.Says(names...).With("count", strconv.Itoa(len(names)))
	if len(names) == 0 {
		a.Words = []string{"nothing"}
	}
	return a
}
