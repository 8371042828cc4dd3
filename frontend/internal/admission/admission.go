// Package admission bounds the memory that unanswered requests hold at a front end.
//
// A request enters through [Pools.Admit], which charges its cost to a pool, and leaves through
// [Request.Finish], which refunds the cost and replies. Every other part of the front end works
// with the [Request] in between, and must finish it exactly once.
package admission

import (
	"fmt"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// A PoolID names a part of the front end's memory. The parts are separate so that the acks which would relieve
// a node are never shut out: not by a flood of publishes, a crowd of long polls, or reads of a partition that is down.
type PoolID uint8

// The pools.
const (
	Others PoolID = iota
	Publishes
	Fetches
	Settles
	poolCount
)

// division divides [machine.Limits.PendingBytes] among the pools.
var division = [poolCount]struct {
	contents string // For errors.
	fifths   int
}{
	Publishes: {"publishes", 2},
	Fetches:   {"fetches", 1},
	Settles:   {"acks and the like", 1},
	Others:    {"reads and administrative requests", 1},
}

// A pool counts the requests of one kind that have no response yet.
// Its bytes exceed its capacity only while it has a single request.
type pool struct {
	env      *machine.Env
	capacity int
	requests int
	bytes    int
	shares   map[access.User]*share
}

// A share is what one user has of a pool.
type share struct {
	*pool
	own     int
	byTopic map[string]int // The bytes for each topic that has any. Only publishes are counted.
}

// One user may have seven eighths of a pool, and its publishes on one topic five sixths. See [allowance.IsFair].
const userGreed, topicGreed = 7, 5

func (p *pool) shareOf(user access.User) *share {
	if p.shares[user] == nil {
		p.shares[user] = &share{pool: p, byTopic: map[string]int{}}
	}
	return p.shares[user]
}

// Pools are the pools of one front end.
type Pools struct {
	env      *machine.Env
	limits   machine.Limits
	pools    [poolCount]pool
	draining bool
}

// New returns empty pools.
func New(env *machine.Env, limits machine.Limits) *Pools {
	ps := &Pools{env: env, limits: limits}
	for id, part := range division {
		ps.pools[id] = pool{env: env, capacity: limits.PendingBytes / 5 * part.fifths, shares: map[access.User]*share{}}
	}
	return ps
}

// A Charge is what a request takes of a pool.
type Charge struct {
	Pool  PoolID
	Bytes int
	Topic string // That of a publish. Those for a topic that is down must leave room for the others.
}

// Admit charges a request to a pool, or returns the refusal for its caller.
// An empty pool admits any request, or one that is larger than the pool could never be served.
func (ps *Pools) Admit(caller machine.Caller, user access.User, grants *access.Grants, charge Charge) (Request, *api.Error) {
	if ps.draining {
		return Request{}, api.Unavailable.Errorf("this node is stopping; send the request to another, or again when it is back")
	}
	id, cost := charge.Pool, charge.Bytes
	p := &ps.pools[id]
	if p.requests > 0 && p.bytes+cost > p.capacity {
		ps.env.Reach(mark.Overloaded)
		return Request{}, api.TooManyRequests.Errorf("this node already holds %d %s, which fill their %d bytes; "+
			"wait for replies, then send again", p.requests, division[id].contents, p.capacity)
	}
	s := p.shareOf(user)
	hasPeers := user != "" && user != access.Unchecked // Otherwise all clients are one user.
	if hasPeers && s.own > 0 && !allowance.IsFair(s.own+cost, p.bytes+cost, p.capacity, userGreed) {
		ps.env.Reach(mark.ShareUsedUp)
		return Request{}, api.TooManyRequests.Errorf("user %q has its share of the %s that this node holds, with %d bytes; "+
			"wait for replies, then send again", user, division[id].contents, s.own)
	}
	if charge.Topic != "" {
		held := s.byTopic[charge.Topic]
		if held > 0 && !allowance.IsFair(held+cost, p.bytes+cost, p.capacity, topicGreed) {
			ps.env.Reach(mark.Overloaded)
			return Request{}, api.TooManyRequests.Errorf("topic %s has its share of the %s that this node holds, with %d bytes; "+
				"wait for replies, then send again", api.Quote(charge.Topic), division[id].contents, held)
		}
		s.byTopic[charge.Topic] = held + cost
	}
	s.own += cost
	p.requests++
	p.bytes += cost
	deadline := ps.env.Now.Add(ps.limits.RequestTimeout)
	return Request{Caller: caller, Grants: grants, Deadline: deadline, pool: s, cost: cost, topic: charge.Topic}, nil
}

// Drain refuses all further requests.
func (ps *Pools) Drain() { ps.draining = true }

// Pending returns how many requests have no response yet, and the bytes that they hold.
func (ps *Pools) Pending() (requests, bytes int) {
	for _, p := range ps.pools {
		requests += p.requests
		bytes += p.bytes
	}
	return requests, bytes
}

// A Request is the duty to answer a request: who has asked, with which grants, and by when.
// It is passed by value, so that a publish needs no allocation of its own.
type Request struct {
	Caller   machine.Caller
	Grants   *access.Grants
	Deadline monotonic.Instant
	// IDs is set by the handlers of requests that may be retried, and their calls carry it to the leaders.
	IDs wire.RequestIDs

	pool  *share // Nil if the request is internal.
	cost  int
	topic string             // That of its [Charge].
	done  func(api.Response) // If set, it gets the response in place of the caller.
}

// Internal returns a request that the front end makes of itself. It has every grant and belongs to no pool.
func Internal(deadline monotonic.Instant, done func(api.Response)) Request {
	return Request{Grants: access.Table(nil).Of(access.Unchecked), Deadline: deadline, done: done}
}

// IsInternal reports whether the request comes from [Internal], and so has no client.
func (r Request) IsInternal() bool { return r.pool == nil }

// PoolIsCrowded reports whether the request's pool is more than half full.
func (r Request) PoolIsCrowded() bool { return r.pool != nil && 2*r.pool.bytes > r.pool.capacity }

// Intercept returns a copy of the request whose response goes to done. The original must still be finished.
func (r Request) Intercept(done func(api.Response)) Request {
	r.done = done
	return r
}

// Finish answers the request, and refunds its cost.
func (r Request) Finish(response api.Response) {
	if r.done != nil {
		r.done(response)
		return
	}
	p := r.pool
	p.requests--
	p.bytes -= r.cost
	p.own -= r.cost
	if held := p.byTopic[r.topic]; held > r.cost {
		p.byTopic[r.topic] = held - r.cost
	} else {
		delete(p.byTopic, r.topic)
	}
	if p.requests < 0 || p.bytes < 0 {
		panic(fmt.Sprintf("admission: a request was finished twice: a %T leaves %d requests of %d bytes", response, p.requests, p.bytes))
	}
	p.env.Reply(r.Caller, response)
}
