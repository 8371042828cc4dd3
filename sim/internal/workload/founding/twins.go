package founding

import (
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// The simulated network has one host for each name. So this story speaks for the second process, with hellos of its own.

// meetTwins has a new node meet a member that has its name, and a member meet a process on a copy of its data directory.
func (s *story) meetTwins() {
	s.awaitBoot()
	s.requireCluster(s.Hosts[0], false)
	member := s.nextHello(s.Hosts[0])
	newcomer := s.AddHost(0)
	newcomer.StopsWith = "is already named"
	member.Name = newcomer.Name
	member.Echo = s.nextHello(newcomer).Incarnation
	s.requireStop(newcomer, member)
	s.meetClone(s.Hosts[0])
}

// meetClone requires that of two processes on copies of one data directory, exactly the younger stops.
func (s *story) meetClone(h *cluster.Host) {
	h.StopsWith = "runs on a copy"
	own := s.nextHello(h)
	clone := own
	clone.Incarnation++
	clone.Echo = 0
	clone.Uptime = time.Hour
	s.requireAnswers(h, clone, 1) // Without an echo, the hello may be the node's own, from before a restart.

	clone.Echo = own.Incarnation
	clone.Uptime = 0
	s.requireAnswers(h, clone, 1)
	s.requireAnswers(h, clone, 0) // Each may take itself for the older, so the answers must be spaced.

	clone.Uptime = time.Hour
	s.requireStop(h, clone)
}

// watchHellos calls a function with each hello that a host sends, for some time.
func (s *story) watchHellos(h *cluster.Host, span time.Duration, see func(*peer.Hello)) {
	s.faults.Drop = func(from *cluster.Host, send machine.Send) bool {
		frame, _ := peer.ParseFrame(send.Frame) // The checker "durable" objects to a frame that cannot be parsed.
		for _, packet := range frame.Packets {
			if hello, ok := packet.(*peer.Hello); ok && from == h {
				see(hello)
			}
		}
		return false
	}
	s.Sleep(span)
	s.faults.Drop = nil
}

// nextHello returns the first hello of a node that has lately started.
func (s *story) nextHello(h *cluster.Host) (first peer.Hello) {
	const step, longestPause = time.Millisecond, 600 * time.Millisecond
	for began := s.Now(); first.Name == ""; {
		if s.Now()-began > longestPause {
			s.Abort(Checker, "%s has lately started, and says no hello", h.Name)
		}
		s.watchHellos(h, step, func(hello *peer.Hello) { first = *hello })
	}
	return first
}

func greet(h *cluster.Host, hello peer.Hello) {
	h.Process.Frame(peer.AppendPacket(peer.StartFrame(nil, wire.Version1, 0, 0, 0), &hello))
}

func (s *story) requireAnswers(h *cluster.Host, hello peer.Hello, want int) {
	answers := 0
	greet(h, hello)
	s.watchHellos(h, time.Millisecond, func(answer *peer.Hello) {
		if answer.Echo == hello.Incarnation {
			answers++
		}
	})
	if h.Process == nil || answers != want {
		s.Abort(Checker, "%s must go on, and answer %+v %d times; it has done so %d times", h.Name, hello, want, answers)
	}
}

func (s *story) requireStop(h *cluster.Host, hello peer.Hello) {
	greet(h, hello)
	s.Sleep(time.Millisecond)
	if !h.Retired {
		s.Abort(Checker, "%s must stop, and say %q, when it hears %+v", h.Name, h.StopsWith, hello)
	}
}
