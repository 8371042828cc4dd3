package scripted

import (
	"slices"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// A user's request gets another id at cluster version 2. Here a purge's first try has the former id, and reaches the leader
// only after its retry has been answered: once in a late frame of version 1, and once when its front end sends it again.
func TestAPurgeThatIsRetriedAcrossTheRiseRunsOnce(t *testing.T) {
	withUsersAtVersion1 := func(p *plan.Plan) {
		p.Users = true
		p.OldRelease = true
	}
	play(t, 3, withUsersAtVersion1, func(s *script) {
		s.createScratch(nil, nil)
		s.put(scratch, 1)
		last := s.Hosts[2]
		s.upgrade(s.Hosts[0])
		s.upgrade(s.Hosts[1])
		s.Sleep(10 * time.Second) // The leaderships go back to the preferred nodes.
		shard := wire.ShardOf(s.Catalog.Topic(scratch).ID, 0)
		frontend := s.Except(last, s.Leaders[shard])[0]

		var late [][]byte
		s.faults.Drop = func(from *cluster.Host, send machine.Send) bool {
			lost := from == frontend && hasPurge(send.Frame)
			if lost {
				late = append(late, slices.Clone(send.Frame))
			}
			return lost
		}
		purge := &api.Admin{Action: api.TopicPurge, Topic: scratch, RequestID: "once"}
		s.via(frontend)
		firstTry := s.meanwhile(func(s *script) { s.try(purge) })
		s.await("the first try", func() bool { return len(late) > 0 })
		s.upgrade(last)
		s.await("the rise", func() bool { return s.Catalog.ClusterVersion() == wire.Version2 && s.checkers.Healthy() })

		s.via(last)
		s.MustSend(s.Proc, purge)
		s.put(scratch, 1)
		s.faults.Drop = nil
		for _, frame := range late {
			s.Leaders[shard].Process.Frame(frame)
		}
		firstTry()
		s.require(len(s.ReadAll(s.Proc, scratch, 0)) == 1, "the message that was published after the purge is gone")
	})
}

// upgrade restarts a host as the new release.
func (s *script) upgrade(h *cluster.Host) {
	h.OldRelease = false
	start := h.Crash()
	start()
	s.await("the restart", func() bool { return h.Process != nil && s.checkers.Healthy() })
}

func hasPurge(data []byte) bool {
	frame, _ := peer.ParseFrame(data) // The checkers object to a frame that cannot be parsed.
	return slices.ContainsFunc(frame.Packets, func(packet peer.Packet) bool {
		call, isCall := packet.(*peer.Call)
		if !isCall {
			return false
		}
		_, isPurge := call.Op.(*wire.Purge)
		return isPurge
	})
}
