// Package inspect has the types in which a node describes itself to its driver.
package inspect

import (
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// Node is a node's condition, for health checks and metrics.
type Node struct {
	NotReady              string // Why the node should get no traffic, or "".
	Counters              machine.Counters
	Latencies             machine.Latencies
	Keyring               *vault.Keyring
	Locked                bool          // The node is a front end, and lacks the encryption key.
	ManagerLed            bool          // The node knows of a leader of the node manager.
	Staleness             time.Duration // Of the node's catalog.
	FreeBytes             int64
	Revision              wire.Revision
	Self                  wire.NodeID
	DiskFull, DiskStalled bool
	DamagedSegments       int
	Memory                machine.Memory
	MemoryPressure        peer.MemoryPressure

	Members, MembersAlive         int
	Replicas, ReplicasBehind      int
	Leads                         int
	PendingRequests, PendingBytes int
}

// Replica is a replica's Raft state, for people to read.
type Replica struct {
	Shard                 wire.Shard
	ID                    wire.ReplicaID
	Role                  string
	Term                  wire.Term
	Leader                wire.NodeID
	Configuration         peer.Configuration
	Last, Commit, Applied wire.Index
}
