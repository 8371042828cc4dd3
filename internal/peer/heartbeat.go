package peer

import (
	"github.com/detq/detq/internal/wire"
)

// DiskPressure says how full a node's disk is.
type DiskPressure uint8

// Each level is worse than the one before. The numbers are part of the format.
const (
	PressureOK        DiskPressure = iota
	PressureLow                    // The node takes no new replicas, so that copying one never fills the disk for the others.
	PressureFull                   // Publishes are refused, and settled messages are evicted early.
	PressureExhausted              // The reserve is in use. Dead letters and forwards wait too.
)

// MemoryPressure says how much of its share of a node's memory replicated state has taken.
type MemoryPressure uint8

// Each level is worse than the one before. The numbers are part of the format.
const (
	MemoryOK        MemoryPressure = iota
	MemoryLow                      // Large partitions refuse messages that would take memory.
	MemoryFull                     // All do, and large ones only drain. No topic or group is created.
	MemoryExhausted                // All partitions only drain.
)

// Memory is what a node tells its peers of its memory, from [wire.Version2] on.
type Memory struct {
	Pressure   MemoryPressure
	StateBytes uint64 // The share of replicated state.
}

// Lifecycle is what a node tells its peers about its fitness to lead.
type Lifecycle uint8

// A node that stops cleanly passes through the first three.
const (
	Staying Lifecycle = iota
	Leaving           // The node still votes and stores, but should not be made leader.
	Gone
	Stalled // The node's disk does not answer, so it should not be made leader either.
)

// ClaimsVersion counts the changes to a node's claims during one boot.
type ClaimsVersion uint64

// A Heartbeat says that its sender is alive, and which shards it has begun or ceased to
// lead since the last change that the receiver confirmed.
type Heartbeat struct {
	Boot         wire.Boot
	Serial       uint64 // Rises within a boot, so that an overtaken heartbeat is ignored.
	Lifecycle    Lifecycle
	DiskPressure DiskPressure
	Memory       Memory
	Wall         wire.Stamp
	Revision     wire.Revision // Of the catalog that is on the sender's disk.

	Since, Until ClaimsVersion
	Claims       []Claim

	SeenBoot   wire.Boot // How far the sender knows the receiver's claims.
	SeenClaims ClaimsVersion

	Versions VersionInfo
}

// Code implements [wire.Coder].
func (m *Heartbeat) Code(c *wire.Codec) {
	wire.Uint(c, &m.Boot)
	wire.Uint(c, &m.Serial)
	wire.Uint(c, &m.Lifecycle)
	wire.Uint(c, &m.DiskPressure)
	wire.Int(c, &m.Wall)
	wire.Uint(c, &m.Revision)
	wire.Uint(c, &m.Since)
	wire.Uint(c, &m.Until)
	wire.Structs(c, &m.Claims)
	wire.Uint(c, &m.SeenBoot)
	wire.Uint(c, &m.SeenClaims)
	if c.Since(wire.Version2) {
		wire.Uint(c, &m.Memory.Pressure)
		wire.Uint(c, &m.Memory.StateBytes)
	}
	codeHeartbeatTrailer(c, &m.Versions)
}

// A Claim says that a node leads a shard in a term, or with term 0 that it does not.
type Claim struct {
	Shard wire.Shard
	Term  wire.Term
}

// Code implements [wire.Coder].
func (m *Claim) Code(c *wire.Codec) {
	wire.Uint(c, &m.Shard)
	wire.Uint(c, &m.Term)
}
