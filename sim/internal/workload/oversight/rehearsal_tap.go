package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/sim/internal/cluster"
)

const (
	// oneHop is enough for a frame to arrive on a stage, for a sync, and for the answer to leave.
	oneHop = 5 * time.Millisecond
	// nextTick is how late a node may act on a timer, since it looks at them only once a tick.
	nextTick = machine.TickInterval + oneHop
)

// A tap notes the packets that the nodes of a stage send each other, and loses those that a story picks.
type tap struct {
	packets []tapped[peer.Packet] // Oldest first.
	// loses is asked about each packet. If it picks one, the whole frame is lost. It may be nil.
	loses func(tapped[peer.Packet]) bool
}

// A tapped is a packet that a node has sent.
type tapped[P peer.Packet] struct {
	packet   P
	at       time.Duration
	from, to *cluster.Host
	frame    []byte
	lost     bool
}

// tapNetwork begins a new tap, which takes the place of any earlier one. A tapped cluster never counts as calm.
func (r *rehearsal) tapNetwork() *tap {
	t := &tap{}
	r.Faults.Drop = func(from *cluster.Host, s machine.Send) bool {
		data := slices.Clone(s.Frame)
		frame, _ := peer.ParseFrame(data) // The checker "durable" objects to a frame that cannot be parsed.
		first := len(t.packets)
		lost := false
		for _, packet := range frame.Packets {
			sent := tapped[peer.Packet]{packet: packet, at: r.Now(), from: from, to: r.Host(s.To), frame: data}
			lost = t.loses != nil && t.loses(sent) || lost
			t.packets = append(t.packets, sent)
		}
		for i := first; i < len(t.packets); i++ {
			t.packets[i].lost = lost
		}
		return lost
	}
	return t
}

// sentBy returns the packets of one kind that a host has sent, or with nil that any has.
func sentBy[P peer.Packet](t *tap, h *cluster.Host) (sent []tapped[P]) {
	for _, s := range t.packets {
		if packet, ok := s.packet.(P); ok && (h == nil || s.from == h) {
			sent = append(sent, tapped[P]{packet: packet, at: s.at, from: s.from, to: s.to, frame: s.frame, lost: s.lost})
		}
	}
	return sent
}

// isPacket reports whether a packet is of one kind.
func isPacket[P peer.Packet](s tapped[peer.Packet]) bool {
	_, ok := s.packet.(P)
	return ok
}

// expectTook requires that the time which something has taken is within bounds.
func (r *rehearsal) expectTook(what string, took, least, most time.Duration) {
	if took < least || took > most {
		r.Abort(Rehearsed, "%s has taken %s, and must take from %s to %s", what, took, least, most)
	}
}

// expectTimer requires that something has taken the time of a timer.
func (r *rehearsal) expectTimer(what string, took, timer time.Duration) {
	r.expectTook(what, took, timer, timer+nextTick)
}

// momentOf waits until something is so, and returns the time, to within two milliseconds.
func (r *rehearsal) momentOf(within time.Duration, what string, holds func() bool) time.Duration {
	if !r.Within(within, 2*time.Millisecond, holds) {
		r.Abort(Rehearsed, "after %s it is still not so that %s; %s", within, what, r.describeCluster())
	}
	return r.Now()
}

// linesFromNow returns what counts the lines with an event that a host's present process logs from now on.
func (r *rehearsal) linesFromNow(h *cluster.Host, event string) func() int {
	p := h.Process
	before := r.Monitor.Lines(p, event)
	return func() int { return r.Monitor.Lines(p, event) - before }
}
