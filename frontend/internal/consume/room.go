package consume

import (
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/machine"
)

const (
	// replyCopies is how often a reply's bytes are in memory at once: as the leader's answer, and encoded for the client.
	replyCopies = 2
	// leastShare is the part of a full reply that a fetch sets aside at least.
	leastShare = 64
)

// room is the memory for replies with messages. A fetch or a read sets its part aside before it asks a leader, and
// waits if there is none. So nothing is leased whose reply would have to be dropped. Reads cannot crowd out fetches, and users take turns.
type room struct {
	fetches, reads *allowance.Allowance
	fullReply      int
	// sent has the claims of this step's replies. The edges count those as their backlog from the next step on.
	sent []*allowance.Claim
}

func newRoom(limits machine.Limits) room {
	forReads := limits.ReplyRoomBytes / 4
	return room{fetches: allowance.New(limits.ReplyRoomBytes - forReads), reads: allowance.New(forReads), fullReply: limits.ReplyBytes}
}

// releaseAfterStep gives back a claim whose reply is about to be handed to an edge. The claim may be nil.
func (r *room) releaseAfterStep(claim *allowance.Claim) {
	if claim != nil {
		r.sent = append(r.sent, claim)
	}
}

// BeginStep gives back the memory of the last step's replies.
func (c *Consumer) BeginStep() {
	for _, claim := range c.room.sent {
		claim.Release()
	}
	clear(c.room.sent)
	c.room.sent = c.room.sent[:0]
}

// SetBacklog takes how many bytes of replies the edges have yet to send.
func (c *Consumer) SetBacklog(bytes int) {
	c.room.reads.SetTaken(bytes / 4)
	c.room.fetches.SetTaken(bytes - bytes/4)
}

// ReplyMemory returns how many bytes are set aside for replies, or wait at the edges.
func (c *Consumer) ReplyMemory() int { return c.room.fetches.Used() + c.room.reads.Used() }

func (r *room) hasPlenty() bool { return r.fetches.HasHalfLeftAfter(replyCopies * r.fullReply) }

// bytesForFetch returns how large a reply a fetch should be allowed. While there is plenty of room, that is any. Otherwise it is
// about what is expected, so that many small fetches can run at once. A leader that has more says so, and leases nothing.
func (r *room) bytesForFetch(expected int) int {
	if r.hasPlenty() {
		return r.fullReply
	}
	return min(max(expected, r.fullReply/leastShare, 1), r.fullReply)
}
