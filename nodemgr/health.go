package nodemgr

import (
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// health is what heartbeats have said of each member at one moment. The planner runs outside the node's step, so it works on this copy.
type health map[wire.NodeID]nodeHealth

type nodeHealth struct {
	alive, staying bool
	silence        time.Duration
	disk           peer.DiskPressure
}

func healthOf(members []catalog.Member, heartbeats *heartbeat.Monitor) health {
	h := health{}
	for _, member := range members {
		id := member.ID
		h[id] = nodeHealth{heartbeats.Alive(id), heartbeats.Staying(id), heartbeats.Silence(id), heartbeats.DiskPressure(id)}
	}
	return h
}

// These are the methods of [heartbeat.Monitor] with the same names.

func (h health) Alive(id wire.NodeID) bool                     { return h[id].alive }
func (h health) Staying(id wire.NodeID) bool                   { return h[id].staying }
func (h health) Silence(id wire.NodeID) time.Duration          { return h[id].silence }
func (h health) DiskPressure(id wire.NodeID) peer.DiskPressure { return h[id].disk }

func (h health) MajorityAlive(replicas []wire.ReplicaID) bool {
	alive := 0
	for _, replica := range replicas {
		if h.Alive(replica.Node()) {
			alive++
		}
	}
	return alive >= catalog.Majority(len(replicas))
}
