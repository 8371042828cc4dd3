package nodemgr

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// A nodeMemory is what the leader has logged of a member's memory, beside a command.
type nodeMemory struct {
	Node wire.NodeID `json:"node"`
	// StateBytes is the node's share for replicated state, or zero if it has used that up.
	StateBytes uint64 `json:"state_bytes,omitempty"`
}

// memoryOfMembers returns what is known of the live members' memory. An entry of version 1 says nothing of that.
func (m *Manager) memoryOfMembers() (known []nodeMemory) {
	if m.state.catalog.ClusterVersion() < wire.Version2 {
		return nil
	}
	for _, member := range m.state.catalog.Members {
		switch memory := m.heartbeats.Memory(member.ID); {
		case memory.Pressure >= peer.MemoryFull:
			known = append(known, nodeMemory{Node: member.ID})
		case memory.StateBytes > 0:
			known = append(known, nodeMemory{Node: member.ID, StateBytes: memory.StateBytes})
		}
	}
	return known
}

// checkMemory refuses new replicas of a topic, or new groups in them, if a node that would get some has no memory for them.
//
// Heartbeats tell of a shortage only after the fact, and many topics can be created in that time. So it also adds up what each node's
// replicas take while they are idle. That may have three quarters of the node's share, since idle topics must leave room for busy ones.
func (s *state) checkMemory(e *entry, placement []catalog.Assignment, each catalog.Load) *api.Error {
	for _, memory := range e.Memory {
		added := 0
		for _, assignment := range placement {
			if peer.Among(assignment.Target(), memory.Node) != 0 {
				added += each.IdleMemory()
			}
		}
		idle := s.catalog.Memory() + s.catalog.Load(memory.Node).IdleMemory() + added
		if added > 0 && uint64(idle) > memory.StateBytes/4*3 {
			return api.TooManyRequests.Errorf("node %s has no memory for more partitions and groups; "+
				"raise its --memory, add nodes, delete topics or groups, or wait until consumers have caught up",
				s.catalog.Member(memory.Node).Name)
		}
	}
	return nil
}
