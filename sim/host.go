package sim

import (
	"errors"
	"io/fs"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/simdisk"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/transport"
	"github.com/detq/detq/transport/simnet"
)

// wallStart is what wall clocks say when a run begins: 2030-01-01, in UTC.
const wallStart = wire.Stamp(1_893_456_000 * time.Second)

// A host is a machine: a disk, and at times a process. It is the simulator's
// counterpart of package server.
type host struct {
	world      *world
	name, zone string
	roles      wire.Roles
	join       []string
	member     wire.NodeID // What its folder last was.
	disk       *simdisk.Disk
	dice       dice
	boots      int
	process    *process // Nil while none runs.
	held       int      // Faults that keep it down.
	pauses     int      // Faults that keep it frozen.
	stalls     int      // Faults that keep its disk from finishing a job.

	removable, retired bool // An operator has asked for its removal; that has happened.
}

type process struct {
	host     *host
	node     *node.Node
	self     wire.NodeID // Zero until it is a member.
	endpoint *simnet.Endpoint
	origin   time.Duration // Of its monotonic clock, which starts anywhere.

	inbox    []machine.Input
	stepping bool
	wakeAt   machine.Instant
	lanes    [machine.Lanes][]machine.Job

	requests []*request    // Not yet answered.
	frozeAt  time.Duration // When it last was paused.
}

func (h *host) boot() {
	if h.process != nil || h.held > 0 || h.retired {
		return
	}
	w := h.world
	h.boots++
	p := &process{host: h, origin: w.clock.now - h.dice.between(1, time.Hour)}
	cfg := node.Config{
		Name: h.name, Address: h.name, Join: h.join, Zone: h.zone, Roles: h.roles,
		Limits: w.plan.limits, Seed: w.plan.key("boot %s %d", h.name, h.boots),
		Observer: machine.Observer{Applied: func(a machine.Applied) { w.audit.applied(h, a) }},
	}
	var disk machine.Disk = h.disk
	if w.plan.has(PowerCut) && !w.calm && h.dice.oneIn(8) {
		disk = h.disk.DyingAfter(h.dice.IntN(12)) // The power may fail again during recovery.
	}
	var err error
	asides := len(store.Asides(h.disk))
	switch p.node, err = node.New(cfg, disk, p.time()); {
	case errors.Is(err, simdisk.ErrDead):
		w.count(PowerCut)
		h.disk.PowerCut(h.dice.Rand)
		w.clock.After(h.dice.between(0, 100*time.Millisecond), h.boot)
		return
	case err != nil:
		h.failed("cannot start", err)
		return
	case len(store.Asides(h.disk)) > asides && !w.audit.excused[h.member]:
		w.fail("durable", "%s has given up a folder that had lost no promise", h.name)
	}
	h.process, p.endpoint = p, w.net.Attach(h.name, p)
	p.stepSoon()
}

// failed judges the error that has ended a process. If a fault explains it, a supervisor starts another.
func (h *host) failed(how string, err error) {
	w := h.world
	switch {
	case errors.Is(err, node.ErrRemoved) && h.removable:
		w.retire(h)
	case errors.Is(err, simdisk.ErrSync), errors.Is(err, machine.ErrNoSpace),
		w.audit.excused[h.member] && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrDamaged)):
		w.clock.After(h.dice.between(0, 500*time.Millisecond), h.boot)
	default:
		w.fail("durable", "%s %s: %v", h.name, how, err)
	}
}

// kill ends the process at once. Each disk job under way gets some of its work done.
func (h *host) kill(powerCut bool) {
	if p := h.process; p != nil {
		for _, lane := range p.lanes {
			if len(lane) > 0 {
				_ = lane[0].Run(h.disk.DyingAfter(h.dice.IntN(pick(h.dice, 3, 20)))) // Nobody is left to hear of an error.
			}
		}
		if powerCut {
			p.endpoint.Vanish()
		}
		p.end()
	}
	if powerCut {
		h.disk.PowerCut(h.dice.Rand)
	}
}

func (p *process) end() {
	p.endpoint.Close()
	p.host.process = nil
	for _, r := range p.requests {
		r.finish(nil)
	}
}

func (p *process) running() bool { return p.host.process == p }

func (p *process) time() machine.Time {
	now := p.host.world.clock.now
	return machine.Time{Now: machine.Instant(now - p.origin), Wall: wallStart.Add(now)}
}

func (p *process) Frame(frame []byte) { p.give(machine.Frame(frame)) }
func (p *process) Lost(name string)   { p.give(machine.PeerLost{Name: name}) }

func (p *process) give(in machine.Input) {
	p.inbox = append(p.inbox, in)
	p.stepSoon()
}

// stepSoon steps the node a little later, so that inputs which come close together share a step.
func (p *process) stepSoon() {
	if !p.stepping {
		p.stepping = true
		p.host.world.clock.After(p.host.dice.between(0, 100*time.Microsecond), p.step)
	}
}

func (p *process) step() {
	h, w := p.host, p.host.world
	if p.stepping = false; !p.running() || h.pauses > 0 {
		return
	}
	now := p.time()
	out := p.node.Step(now, p.inbox)
	p.inbox = p.inbox[:0]
	if out.Fatal != nil {
		h.kill(false)
		h.failed("has stopped", out.Fatal)
		return
	}
	p.observe()
	for _, s := range out.Sends {
		if s.Class == transport.Data {
			w.audit.sent(h, s.Frame)
		}
		w.trace(s.To, s.Frame)
		w.traffic[s.Class].frames++
		w.traffic[s.Class].bytes += len(s.Frame)
		if w.lose == nil || !w.lose(h, s) {
			p.endpoint.Send(s.To, s.Class, s.Frame)
		}
	}
	for _, job := range out.Jobs {
		lane := job.Lane()
		if p.lanes[lane] = append(p.lanes[lane], job); len(p.lanes[lane]) == 1 {
			p.startJob(lane)
		}
	}
	for _, r := range out.Replies {
		p.reply(r)
	}
	for _, caller := range out.Probes {
		p.give(machine.Presence{Caller: caller, Present: p.listens(caller)})
	}
	if out.Stopped {
		h.kill(false)
		w.clock.After(h.dice.between(0, time.Second), h.boot)
	} else if out.WakeAt != p.wakeAt {
		p.wakeAt = out.WakeAt
		w.clock.After(out.WakeAt.Sub(now.Now), p.stepSoon)
	}
}

// observe notes who the node is, and what it knows of the cluster.
func (p *process) observe() {
	w, cat := p.host.world, p.node.Catalog()
	if cat == nil {
		return
	}
	if p.self == 0 {
		p.self = p.node.Status().Self
		p.host.member, w.audit.homes[p.self] = p.self, p.host
	}
	if w.newest == nil || cat.Revision > w.newest.Revision {
		w.newest = cat
	}
}

// startJob runs a lane's first job when its time is up: as late as can be, so that
// whatever does not wait for it is caught out.
func (p *process) startJob(lane machine.Lane) {
	h, w := p.host, p.host.world
	takes := h.dice.between(w.plan.syncs/2, w.plan.syncs*2)
	if lane == machine.CheckpointLane {
		takes *= time.Duration(pick(h.dice, 2, 5, 20))
	}
	w.clock.After(takes, func() {
		if !p.running() {
			return
		}
		if h.stalls == 0 {
			job := p.lanes[lane][0]
			p.lanes[lane] = p.lanes[lane][1:]
			p.give(machine.JobDone{Job: job, Err: job.Run(h.disk)})
		}
		if len(p.lanes[lane]) > 0 {
			p.startJob(lane)
		}
	})
}
