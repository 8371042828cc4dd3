package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
)

// A Host is a machine: a disk, clocks, and at times a process that runs a node.
type Host struct {
	Name, Zone string
	Roles      wire.Roles
	Join       []string    // The addresses that its node is started with.
	Member     wire.NodeID // The member that its data directory last was.
	Disk       *simdisk.Disk
	RNG        plan.RNG
	Process    *Process // Nil while none runs.

	Boots   int // How often a process has been started.
	Thaws   int // How often a pause has ended.
	Damages int // How often a fault has damaged its data directory, or made it seem so.
	Repairs int // How often its data directory has been found whole again after damage.

	// OldRelease says which release is installed. The running process may still be of the other.
	//
	// The old release is modelled by today's node with --hold-version, which decides and writes by version 1.
	// The simulator adds what the old release does besides: it rejects frames of a later version,
	// and does not start on a data directory of a later format.
	OldRelease bool

	WasFull   bool // A fault has at some time limited its disk's space.
	Removable bool // An operator has asked for the node's removal, so it may stop for that reason.
	Retired   bool // The node has been removed.
	// StopsWith has words of an error with which a story expects the node to stop. The host is then retired.
	StopsWith string

	cluster *Cluster
	alias   string // What a scenario calls it.
	clock   hostClock

	// Faults overlap, so these count the ones that are in effect.
	keptDown int
	pauses   int
	stalls   int

	squeezedTo int // The share of replicated state while a fault makes the node short of memory, or zero.

	callFaults []callFault
	chances    []*chance
}

// ReplaceDisk gives the host an empty disk.
func (h *Host) ReplaceDisk() { h.Disk = simdisk.New(h.cluster.Plan.Limits.SectorBytes) }

// Files returns the names of the host's files that begin with a prefix.
func (h *Host) Files(prefix string) []string {
	return slices.DeleteFunc(h.Disk.Files(), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

// ReadFile returns as much of one of the host's files as can be read.
func (h *Host) ReadFile(name string) []byte {
	size, _ := h.Disk.Size(name)
	content, _ := h.Disk.ReadAt(name, 0, int(size))
	return content
}

func (h *Host) boot() {
	if h.Process != nil || h.keptDown > 0 || h.Retired {
		return
	}
	c := h.cluster
	h.Boots++
	// An operator who finds that the old release refuses the data directory installs the new one again.
	if format, err := store.FormatOf(h.Disk); err == nil && format > wire.Version1 {
		h.OldRelease = false
	}
	p := &Process{Host: h, OldRelease: h.OldRelease, origin: h.clock.read(c.Now()) - h.RNG.Between(1, time.Hour)}
	cfg := h.nodeConfig()
	cfg.Subscribes = true
	disk, died := c.injector.Booting(h)
	c.Journal.EmitAt(h, trace.Boot, "", "")

	quarantined := len(store.Quarantined(h.Disk))
	var err error
	p.currentDisk.Disk = disk
	p.disk = simdisk.NewFailing(&p.currentDisk, p.failCall)
	p.Node, err = node.New(cfg, p.disk, p.Time())
	p.currentDisk.Disk = h.Disk // Only the recovery runs on the injector's disk.
	switch {
	case errors.Is(err, simdisk.ErrDead):
		c.Journal.EmitAt(h, trace.Stop, "", "its recovery is cut off")
		died()
	case err != nil:
		c.Journal.EmitAt(h, trace.Stop, "", err.Error())
		p.supervise(Failure{Err: err, AtBoot: true})
	case len(store.Quarantined(h.Disk)) > quarantined && !c.Excuses.Cover(h.Member):
		c.observer.Quarantined(h)
	default:
		p.start()
	}
}

func (h *Host) nodeConfig() node.Config {
	c := h.cluster
	proofread := c.newProofreader()
	cfg := node.Config{
		Name: h.Name, Address: h.Name, Join: h.Join, Zone: h.Zone, Roles: h.Roles,
		Users:       c.Users,
		Keys:        c.masterKeys(),
		Limits:      c.Plan.Limits,
		Seed:        c.Streams.Key("boot %s %d", h.Name, h.Boots),
		Release:     "new",
		HoldVersion: h.OldRelease,
		WatchEntry:  c.observer.WatchEntry,
		Observer: machine.Observer{
			Applied: func(entry machine.Applied) {
				c.noteApplied(h, entry)
				c.proofreadConfiguration(entry)
				c.observer.Applied(h, entry)
			},
			Sending: func(packet peer.Packet) {
				proofread(packet)
				c.observer.Sending(h.Process, packet)
			},
			Logging: c.Journal.noteLogging,
			Stamped: func(stamp wire.Stamp) { c.observer.Stamped(h, stamp) },
			Watcher: h.reached,
			Dice:    h.Happens,
			Claimed: h.claimed,
		},
	}
	if h.OldRelease {
		cfg.Release = "old"
	}
	return cfg
}

func (h *Host) reached(m mark.Mark) {
	h.cluster.Journal.emitMark(h, m)
	h.cluster.injector.Reached(h, m)
	h.cluster.wakeMarkWaiters(m)
}

// claimed notes that the node has begun to lead a shard or, with the term zero, has ceased to.
func (h *Host) claimed(claim peer.Claim) {
	c := h.cluster
	kind := trace.Yield
	if claim.Term != 0 {
		kind = trace.Lead
		c.Leaders[claim.Shard] = h
		c.LedSince[claim.Shard] = c.Now()
		c.lastElected = h
	}
	if e := c.Journal.Emit(kind, h.Name, Mix(uint64(claim.Shard), uint64(claim.Term))); e != nil {
		e.Node = h.Name
		e.Name = c.ShardName(claim.Shard)
		if claim.Term != 0 {
			e.Text = fmt.Sprint("in term ", claim.Term)
		}
	}
}

// supervise starts another process if a fault explains why the last has ended. Otherwise it tells the observer.
func (p *Process) supervise(f Failure) {
	h, c := p.Host, p.Host.cluster
	damaged := errors.Is(f.Err, fs.ErrNotExist) || errors.Is(f.Err, store.ErrDamaged)
	damagedByFault := damaged && c.Excuses.Cover(h.Member)
	refused := p.DiskRecord.refused && !damaged || f.AtBoot && errors.Is(f.Err, machine.ErrShortage)
	switch {
	case errors.Is(f.Err, node.ErrRemoved) && h.Removable, h.StopsWith != "" && strings.Contains(f.Err.Error(), h.StopsWith):
		c.Retire(h)
	case damagedByFault && f.AtBoot && len(h.Join) == 0:
		f.NoPeer = true
		c.observer.Failed(h, f)
	case damagedByFault, refused, errors.Is(f.Err, simdisk.ErrSync), errors.Is(f.Err, machine.ErrNoSpace):
		c.Clock.After(h.RNG.Between(0, 500*time.Millisecond), h.boot)
	default:
		c.observer.Failed(h, f)
	}
}

// kill ends the process at once. Each disk job under way gets some of its work done.
func (h *Host) kill(powerCut bool, why string) {
	if p := h.Process; p != nil {
		for _, queue := range p.ioQueues {
			if len(queue.jobs) > 0 {
				changes := h.RNG.IntN(plan.Pick(h.RNG, 3, 20))
				_ = queue.jobs[0].Run(h.Disk.DyingAfter(changes)) // Nobody is left to hear of an error.
			}
		}
		if powerCut {
			p.Endpoint.Vanish()
		}
		p.end(why)
	}
	if powerCut {
		h.Disk.PowerCut(h.RNG.Rand)
	}
}

// Crash kills the host's process, and keeps it from starting until undone. The page cache survives.
func (h *Host) Crash() (undo func()) { return h.takeDown(false) }

// PowerCut is like [Host.Crash], but what the disk has not synced may be lost, reordered or torn.
func (h *Host) PowerCut() (undo func()) { return h.takeDown(true) }

func (h *Host) takeDown(powerCut bool) (undo func()) {
	undo = h.keepDown()
	h.kill(powerCut, "it is killed")
	return undo
}

// ShutDown asks the host's process to stop cleanly, and keeps another from starting until undone.
func (h *Host) ShutDown() (undo func()) {
	h.Restart()
	return h.keepDown()
}

func (h *Host) keepDown() (undo func()) {
	h.keptDown++
	return func() {
		h.keptDown--
		h.cluster.Clock.After(h.RNG.Between(0, 20*time.Millisecond), h.boot)
	}
}

// Restart asks the host's process to stop cleanly. Another then starts by itself.
func (h *Host) Restart() {
	if h.Process != nil {
		h.Process.Give(machine.Stop{})
	}
}

// Pause freezes the host's process until undone, as SIGSTOP does. Its clock and its disk go on.
func (h *Host) Pause() (undo func()) {
	h.pauses++
	return func() {
		h.pauses--
		h.Thaws++
		if h.Process != nil {
			h.Process.endPause()
		}
	}
}

// Paused reports whether the host's process is frozen.
func (h *Host) Paused() bool { return h.pauses > 0 }

// StallDisk keeps the host's disk from finishing any job until undone.
func (h *Host) StallDisk() (undo func()) {
	h.stalls++
	return func() { h.stalls-- }
}

// SqueezeMemory leaves the host's node only some bytes for its replicated state, until undone.
func (h *Host) SqueezeMemory(bytes int) (undo func()) {
	h.squeezedTo = max(bytes, 1)
	h.cluster.MemoryWasShort = true
	return func() { h.squeezedTo = 0 }
}

// StateBytes returns the share of replicated state in the memory of the host's node.
func (h *Host) StateBytes() int { return cmp.Or(h.squeezedTo, h.cluster.Plan.Limits.StateBytes) }

// All returns a function that calls some others in order. It undoes several faults at once.
func All(undos ...func()) func() {
	return func() {
		for _, undo := range undos {
			undo()
		}
	}
}
