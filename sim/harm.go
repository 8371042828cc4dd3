package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/simdisk"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// harmSoon damages a disk as soon as a majority could repair that, unless the storm ends first.
func (w *world) harmSoon(s strike, d dice) {
	if w.calm {
		return
	}
	h := w.victim(d)
	if !w.couldRepair(h) {
		w.clock.After(d.between(100*time.Millisecond, time.Second), func() { w.harmSoon(s, d) })
		return
	}
	w.count(s.kind)
	if s.kind == Wipe || d.oneIn(2) { // Otherwise the node runs on, and the scrub must find it.
		w.clock.After(min(s.span, stormTime-s.at)/4, h.takeDown(false))
	}
	if s.kind == Wipe {
		h.wipe()
	} else {
		h.damage(s.kind, h.pickFile(d), d)
	}
}

// couldRepair reports whether every shard would keep a majority without a host's disk. The host must be
// running: after a power cut, damage to the last synced frame looks like a torn write, which is a stated limit.
func (w *world) couldRepair(h *host) bool {
	if h.process == nil || h.process.self == 0 || w.whyHurt() != "" || len(w.newest.Keepers(wire.BrokerRole|wire.ManagerRole)) < 3 {
		return false
	}
	for _, layout := range w.newest.Layouts() {
		if layout.Fewest() < 3 {
			return false
		}
	}
	return true
}

// pickFile returns any file, with each kind of file about as likely as another.
func (h *host) pickFile(d dice) string {
	for {
		kind := pick(d, "identity", "checkpoint", "wal/", "wal/", "state/", "part/", "part/", "part/")
		if files := slices.DeleteFunc(h.disk.Files(), func(name string) bool { return !strings.HasPrefix(name, kind) }); len(files) > 0 {
			return pick(d, files...)
		}
	}
}

func (h *host) wipe() {
	h.hurt(true)
	h.disk = simdisk.New(h.world.plan.limits.SectorBytes)
	delete(h.world.audit.disks, h)
}

func (h *host) hurt(promises bool) {
	h.world.hurt = h
	h.world.audit.excused[h.member] = promises
}

func holdsPromises(file string) bool { return !strings.HasSuffix(file, ".seg") && file != "identity" }

func (h *host) damage(kind Fault, file string, d dice) {
	h.hurt(holdsPromises(file))
	sector := h.world.plan.limits.SectorBytes
	if kind == Truncate && d.oneIn(3) {
		h.disk.Lose(file)
		return
	}
	h.disk.Rot(file, func(content []byte) []byte {
		at := d.IntN(len(content))
		switch kind {
		case BitFlip:
			content[at] ^= 1 << d.IntN(8)
		case Truncate:
			content = content[:at]
		default: // A sector that was meant for another place lands here.
			other := h.pickFile(d)
			size, _ := h.disk.Size(other)
			stray, _ := h.disk.ReadAt(other, int64(pick(d, at, d.IntN(int(size)))/sector*sector), sector)
			copy(content[at/sector*sector:], stray)
		}
		return content
	})
}

// whyHurt returns what is left of the last damage, or "".
func (w *world) whyHurt() string {
	h := w.hurt
	if h == nil {
		return ""
	}
	if slices.ContainsFunc(w.newest.Members, func(m catalog.Member) bool { return !m.Present() }) {
		return "the replicas that " + h.name + " has lost are not all rebuilt"
	}
	if !h.retired {
		self := w.newest.Member(h.member)
		if h.process == nil || h.process.self == 0 || !self.Present() || self.Successor && len(store.Asides(h.disk)) > 0 {
			return h.name + " has not rejoined, or still keeps its damaged files"
		}
		for _, view := range []machine.Disk{h.disk, h.disk.Durable()} {
			if report, err := store.Verify(view, func(int64, int64) {}); err != nil || report.Promises != nil || len(report.Damaged) > 0 {
				return fmt.Sprintf("%s has damaged files: %v", h.name, errors.Join(append(report.Damaged, report.Promises, err)...))
			}
		}
		delete(w.audit.excused, h.member)
		delete(w.audit.disks, h)
	}
	w.hurt = nil
	return ""
}
