package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/monotonic"
)

// deafAfter is how long a client must have taken none of its replies to count as not reading.
const deafAfter = 100 * time.Millisecond

// A ClientID is the NATS server's number for a connection.
type ClientID uint64

// An Outflow is what the NATS server says of the bytes for one client.
type Outflow struct {
	Client  ClientID
	Queued  int64 // All that has ever been queued for it.
	Pending int64 // The part of that which it has yet to take.
}

// Unread decides what the replies that clients have yet to read mean for a node's memory.
//
// Those of a client that is reading count as backlog, so the node makes more only as fast as they are taken. Those of
// a client that has stopped do not, or it would hold up all others. They may take twice the room for replies. Past that, the node hangs up.
//
// Where a hang-up does not free a client's bytes at once, as many again may linger. The rest count as
// backlog: it is better to hold up fetches for a while than to run out of memory.
type Unread struct {
	Room   int64         // The node's room for replies.
	Linger time.Duration // How long the bytes may stay that a hang-up has not freed.

	last      map[ClientID]progress
	lingering []leftover // Oldest first.
	pending   int64      // All that the last look has found.
}

func (u *Unread) limit() int64 { return 2 * u.Room }

// negligible returns how many bytes of replies are too few to be worth a look, which takes time for each connection.
func negligible(room int64) int64 { return room / 16 }

// WantsLook reports whether to look at the clients again, given how many bytes of replies have been sent since the last look.
func (u *Unread) WantsLook(sent int64) bool { return sent+u.pending >= negligible(u.Room) }

// UnseenBacklog returns how much of what has been sent since the last look counts as backlog. It may all be unread still.
func UnseenBacklog(room, sent int64) int64 { return max(sent-negligible(room), 0) }

type leftover struct {
	bytes int64
	since monotonic.Instant
}

type progress struct {
	taken int64
	since monotonic.Instant
}

// Judge takes the outflows of the clients that have anything pending, and returns the backlog.
// It calls hangUp for the clients that must go, which reports whether that has freed their bytes.
func (u *Unread) Judge(now monotonic.Instant, outflows []Outflow, hangUp func(ClientID) bool) (backlog int64) {
	before := u.last
	u.last = map[ClientID]progress{}
	var deaf []Outflow
	var deafBytes int64
	for _, o := range outflows {
		p, known := before[o.Client]
		// Queued leaves out the protocol's own bytes, so the difference can fall, though never rise, while the client reads nothing.
		taken := o.Queued - o.Pending
		if !known || taken > p.taken {
			p.since = now
		}
		p.taken = taken
		u.last[o.Client] = p
		if now.Sub(p.since) < deafAfter {
			backlog += o.Pending
			continue
		}
		deaf = append(deaf, o)
		deafBytes += o.Pending
	}
	slices.SortStableFunc(deaf, func(a, b Outflow) int { return cmp.Compare(b.Pending, a.Pending) })
	for ; deafBytes > u.limit(); deaf = deaf[1:] {
		deafBytes -= deaf[0].Pending
		freed := hangUp(deaf[0].Client)
		if !freed {
			u.lingering = append(u.lingering, leftover{bytes: deaf[0].Pending, since: now})
		}
	}
	backlog += max(u.lingeringBytes(now)-u.limit(), 0)
	u.pending = backlog + deafBytes
	if !u.WantsLook(0) { // There may be no further look, which would find the backlog gone.
		return 0
	}
	return backlog
}

func (u *Unread) lingeringBytes(now monotonic.Instant) int64 {
	for len(u.lingering) > 0 && now.Sub(u.lingering[0].since) >= u.Linger {
		u.lingering = u.lingering[1:]
	}
	var bytes int64
	for _, left := range u.lingering {
		bytes += left.bytes
	}
	return bytes
}
