package sim

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/machine"
)

// scheduleStrikes sets off the faults of the founding, or those of the storm.
func (w *world) scheduleStrikes(founding bool) {
	for i, s := range w.plan.strikes {
		if s.founding == founding {
			w.clock.After(s.at, func() {
				d := w.plan.dice("strike %s %d", s.kind, i)
				if slices.Contains(harms, s.kind) {
					w.harmSoon(s, d)
					return
				}
				w.count(s.kind)
				w.clock.After(s.span, w.inject(s, d))
			})
		}
	}
}

// inject starts a fault, and returns what ends it.
func (w *world) inject(s strike, d dice) (undo func()) {
	weather := &w.net.Weather
	switch s.kind {
	case Loss:
		return raise(&weather.Loss, pick(d, 0.02, 0.2, 0.5))
	case Duplicate:
		return raise(&weather.Duplicate, pick(d, 0.1, 0.5))
	case Delay:
		weather.MaxDelay = pick(d, maxDelay/20, maxDelay)
		return raise(&weather.Delay, pick(d, 0.05, 0.5))
	case Partition:
		return w.partition(d, s.span)
	case Pause:
		return w.victim(d).pause()
	case Crash:
		if h := w.victim(d); d.oneIn(4) && h.process != nil {
			h.process.give(machine.Stop{}) // It starts again by itself.
			return func() {}
		}
		return w.takeDown(d, false)
	case PowerCut:
		return w.takeDown(d, true)
	case SyncError:
		disk := w.victim(d).disk
		disk.Failing = true
		return func() { disk.Failing = false }
	case DiskStall:
		return w.victim(d).stall()
	case DiskFull:
		disk := w.victim(d).disk
		disk.Capacity = max(disk.Used()+int64(pick(d, -1<<30, 0, w.plan.limits.WALBytes, 4*w.plan.limits.WALBytes, 20<<10)), 1)
		return func() { disk.Capacity = 0 }
	case LyingFsync:
		h := w.victim(d)
		h.disk.Lying = true
		return func() { h.disk.Lying = false }
	default:
		panic("sim: no way to inject " + s.kind)
	}
}

// raise sets a probability until undone. Of faults that overlap, the first to end ends both.
func raise(p *float64, to float64) (undo func()) {
	*p = to
	return func() { *p = 0 }
}

func all(undos []func()) func() {
	return func() {
		for _, undo := range undos {
			undo()
		}
	}
}

// victim returns any host, but more often one that has lately led a shard.
func (w *world) victim(d dice) *host {
	if h := w.audit.lastLeader; h != nil && !h.retired && d.oneIn(2) {
		return h
	}
	return pick(d, w.hosts...)
}

func (w *world) takeDown(d dice, powerCut bool) (undo func()) {
	victims := []*host{w.victim(d)}
	if d.oneIn(4) {
		victims = w.hosts
	}
	var undos []func()
	for _, h := range victims {
		undos = append(undos, h.takeDown(powerCut))
	}
	return all(undos)
}

// takeDown kills a host's process, and keeps it from starting until undone.
func (h *host) takeDown(powerCut bool) (undo func()) {
	h.held++
	h.kill(powerCut)
	return func() {
		h.held--
		h.world.clock.After(h.dice.between(0, 20*time.Millisecond), h.boot)
	}
}

// pause freezes a host's process, as SIGSTOP does. Its clock and its disk go on.
func (h *host) pause() (undo func()) {
	h.pauses++
	return func() {
		h.pauses--
		if p := h.process; p != nil {
			p.frozeAt = h.world.clock.now
			p.stepSoon()
		}
	}
}

// stall keeps a host's disk from finishing any job.
func (h *host) stall() (undo func()) {
	h.stalls++
	return func() { h.stalls-- }
}

// cut drops all frames from some hosts to others.
func (w *world) cut(from, to []*host) (undo func()) {
	var undos []func()
	for _, a := range from {
		for _, b := range to {
			undos = append(undos, w.net.Cut(a.name, b.name))
		}
	}
	return all(undos)
}

func (w *world) except(some ...*host) []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return slices.Contains(some, h) })
}

// isolate cuts some hosts off from the rest, both ways.
func (w *world) isolate(some ...*host) (undo func()) {
	rest := w.except(some...)
	return all([]func(){w.cut(some, rest), w.cut(rest, some)})
}

func (w *world) partition(d dice, span time.Duration) (undo func()) {
	some := []*host{w.victim(d)}
	if len(w.hosts) > 3 && d.oneIn(2) {
		some = append(some, pick(d, w.except(some...)...))
	}
	rest := w.except(some...)
	switch d.IntN(6) {
	case 0: // They hear nothing.
		return w.cut(rest, some)
	case 1: // Nobody hears them.
		return w.cut(some, rest)
	case 2: // One host is a bridge between the sides.
		rest = rest[min(1, len(rest)):]
		return all([]func(){w.cut(some, rest), w.cut(rest, some)})
	case 3: // Flapping.
		for at := time.Duration(0); at < span; {
			down := min(d.between(10*time.Millisecond, 1500*time.Millisecond), span-at)
			w.clock.After(at, func() { w.clock.After(down, w.isolate(some...)) })
			at += down + d.between(10*time.Millisecond, 500*time.Millisecond)
		}
		return func() {}
	default:
		return w.isolate(some...)
	}
}
