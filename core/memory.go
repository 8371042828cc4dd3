package core

import (
	"log/slog"
	"math"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// Replicated state has one share of a node's memory, Limits.StateBytes. No replica can refuse an entry, so the limit is kept
// as that on disk space is: the node tells its peers how short it is, and their leaders log that their partitions hold back.

// pressureFrom has the hundredths of the share from which each pressure begins.
// Growth ends before the share does, since consumers need memory for leases before they free any.
var pressureFrom = [...]int{peer.MemoryLow: 80, peer.MemoryFull: 90, peer.MemoryExhausted: 100}

const (
	// pressureSlack is by how many hundredths the state must fall below a level before that ends, so that it does not flap.
	pressureSlack = 2
	// largeShare is the part of the share from which a partition counts as large. Those hold back first, so that the others can go on.
	largeShare = 64
)

// memory is what a broker's partitions take.
type memory struct {
	share    int
	state    int
	tables   int // The part of state that is in the queues' tables of ids and delays.
	pressure peer.MemoryPressure
}

// charge brings the broker's count in step with the memory of a partition, after its queue has changed.
func (p *partition) charge() {
	p.setCharge(catalog.ReplicaBytes+p.queue.Memory(), p.queue.TableMemory())
}

func (p *partition) setCharge(state, tables int) {
	total := &p.broker.memory
	total.state += state - p.chargedState
	total.tables += tables - p.chargedTables
	p.chargedState = state
	p.chargedTables = tables
}

// StateMemory returns how many bytes the node's replicated state takes, and how many of those are in tables of ids and delays.
func (b *Broker) StateMemory() (state, tables int) {
	return b.memory.state + b.catalog.Memory(), b.memory.tables
}

// ReadMemory returns how many bytes are set aside for messages that are being read, or wait for their lease.
func (b *Broker) ReadMemory() int { return b.reads.Used() }

// SetStateBytes changes the share of replicated state. The simulator calls it, to make a node short of memory for a while.
func (b *Broker) SetStateBytes(bytes int) { b.memory.share = bytes }

// reportMemory puts the node's memory pressure into its heartbeats, and logs when that changes.
func (b *Broker) reportMemory() {
	used, _ := b.StateMemory()
	share := b.memory.share
	before := b.memory.pressure
	pressure := peer.MemoryOK
	for level := peer.MemoryLow; level <= peer.MemoryExhausted; level++ {
		from := pressureFrom[level]
		if level <= before {
			from -= pressureSlack
		}
		if 100*used >= from*share {
			pressure = level
		}
	}
	b.memory.pressure = pressure
	b.cfg.Heartbeats.SetMemory(peer.Memory{Pressure: pressure, StateBytes: uint64(share)})
	switch {
	case pressure > before:
		b.env.Logf(slog.LevelWarn, "memory_full", "topics take %s of the %s that --memory leaves them, so %s. "+
			"That ends as ids leave their dedup window and consumers catch up, when topics are deleted, or with a higher --memory",
			api.Size(used).Rounded(), api.Size(share).Rounded(), consequences[pressure])
	case pressure == peer.MemoryOK && before != peer.MemoryOK:
		b.env.Logf(slog.LevelInfo, "memory_roomy", "this node has memory for its topics again")
	}
}

var consequences = [...]string{
	peer.MemoryLow:       "the largest partitions refuse messages with new ids or with delays",
	peer.MemoryFull:      "all partitions refuse messages with new ids or with delays, and no topic or group can be created",
	peer.MemoryExhausted: "all partitions refuse whatever takes memory, and lease only a few messages at a time",
}

// unknownShortage is the shortage of a leader that cannot tell which of its predecessor's commands will be applied.
const unknownShortage queue.Shortage = math.MaxUint8

// followMemory adds a command to the batch if the partition should hold back more or less than it does.
// The command goes to the front, so that the publishes which have just come are judged by it.
func (l *leader) followMemory() {
	wanted := l.wantedShortage()
	if wanted == l.shortage || l.clusterVersion < wire.Version2 || l.closing() {
		return
	}
	l.shortage = wanted
	l.hasProposedShortage = true
	isUpgrade := func(cmd queue.Command) bool {
		_, ok := cmd.(*queue.Upgrade)
		return ok
	}
	l.commands = slices.Insert(l.commands, slices.IndexFunc(l.commands, isUpgrade)+1, queue.Command(&queue.SetShortage{To: wanted}))
}

// wantedShortage returns how far the partition should hold back. Every voter has the whole state, so the one that is shortest decides.
func (l *leader) wantedShortage() queue.Shortage {
	wanted := queue.NoShortage
	for _, voter := range l.replica.Voters() {
		memory := l.broker.cfg.Heartbeats.Memory(voter.Node())
		if memory.Pressure == peer.MemoryOK {
			continue
		}
		isLarge := uint64(l.queue.Memory()) >= memory.StateBytes/largeShare
		switch {
		case memory.Pressure == peer.MemoryExhausted, memory.Pressure == peer.MemoryFull && isLarge:
			return queue.OnlyDrains
		case memory.Pressure == peer.MemoryFull, isLarge:
			wanted = queue.RefusesGrowth
		}
	}
	return wanted
}
