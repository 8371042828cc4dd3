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
// a client that has stopped do not, or it would hold up all others. They have a limit of their own, past which the node hangs up.
//
// The NATS server frees a closed connection's bytes only when its write times out. As many as the limit may
// linger so. The rest count as backlog again: it is better to hold up fetches for a while than to run out of memory.
type Unread struct {
	Limit  int64
	Linger time.Duration // How long the bytes of a client may stay after the node has hung up on it.

	last      map[ClientID]progress
	lingering []leftover // Oldest first.
}

type leftover struct {
	bytes int64
	since monotonic.Instant
}

type progress struct {
	taken int64
	since monotonic.Instant
}

// Judge takes the outflows of the clients that have anything pending. It returns the backlog, and the clients to hang up on.
func (u *Unread) Judge(now monotonic.Instant, outflows []Outflow) (backlog int64, hangUp []ClientID) {
	before := u.last
	u.last = map[ClientID]progress{}
	var deaf []Outflow
	var deafBytes int64
	for _, o := range outflows {
		p, known := before[o.Client]
		// Queued leaves out the protocol's own bytes, so the difference can fall, though never rise, while the client reads nothing.
		if taken := o.Queued - o.Pending; !known || taken > p.taken {
			p.since = now
		}
		p.taken = o.Queued - o.Pending
		u.last[o.Client] = p
		if now.Sub(p.since) < deafAfter {
			backlog += o.Pending
			continue
		}
		deaf = append(deaf, o)
		deafBytes += o.Pending
	}
	slices.SortStableFunc(deaf, func(a, b Outflow) int { return cmp.Compare(b.Pending, a.Pending) })
	for ; deafBytes > u.Limit; deaf = deaf[1:] {
		hangUp = append(hangUp, deaf[0].Client)
		deafBytes -= deaf[0].Pending
		u.lingering = append(u.lingering, leftover{bytes: deaf[0].Pending, since: now})
	}
	return backlog + max(u.lingeringBytes(now)-u.Limit, 0), hangUp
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
