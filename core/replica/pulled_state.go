package replica

import "github.com/detq/detq/internal/peer"

// A pulledState is a snapshot's state as it arrives. It is put together in the pieces that the leader has, since a state machine may keep those.
type pulledState struct {
	sizes  []int    // Of all pieces.
	pieces [][]byte // Those that have begun to arrive.
	bytes  int
}

// newPulledState reports false if the sizes in an offer do not add up.
func newPulledState(offer *peer.SnapshotOffer) (pulledState, bool) {
	first := offer.StateBytes
	for _, size := range offer.PieceBytes {
		if size > first {
			return pulledState{}, false
		}
		first -= size
	}
	return pulledState{sizes: append([]int{first}, offer.PieceBytes...), pieces: [][]byte{nil}}, true
}

// add takes the next bytes of the state. It ignores any past its end.
func (s *pulledState) add(chunk []byte) {
	for {
		last := len(s.pieces) - 1
		count := min(len(chunk), s.sizes[last]-len(s.pieces[last]))
		s.pieces[last] = append(s.pieces[last], chunk[:count]...)
		s.bytes += count
		chunk = chunk[count:]
		if len(s.pieces[last]) < s.sizes[last] || len(s.pieces) == len(s.sizes) {
			return
		}
		s.pieces = append(s.pieces, make([]byte, 0, min(s.sizes[last+1], maxAppendBytes)))
	}
}
