// Package router is how a front end talks to the rest of the cluster. It sends each call to
// the leader of its shard, and sends it again through elections until it is answered or its time is up.
//
// The router keeps two promises for the whole front end:
//
//   - Once a copy of a change has left the node, silence is reported as outcome_unknown, never as a refusal (call.go).
//   - A name is reported as not found only after the node manager has vouched for this node's catalog (lookup.go).
//
// Start at [Router.Start].
package router

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// A Router holds the open calls of one front end, and the requests that wait for its catalog.
type Router struct {
	env        *machine.Env
	limits     machine.Limits
	heartbeats *heartbeat.Monitor
	catalogs   *metasvc.Service

	calls       btree.Map[wire.CallID, *Call] // In the order in which they were started, so resends keep that order.
	lastCall    wire.CallID
	lastRequest wire.RequestID

	waiters        []*catalogWaiter
	askingRevision bool // A call to the node manager for its revision is open.
}

// New returns a Router. Its ids start at random, so that a late answer to a call
// from before a restart cannot be mistaken for the answer to a new one.
func New(env *machine.Env, limits machine.Limits, heartbeats *heartbeat.Monitor, catalogs *metasvc.Service) *Router {
	rt := &Router{env: env, limits: limits, heartbeats: heartbeats, catalogs: catalogs}
	rt.lastCall = wire.CallID(env.Rand.Uint64() >> 2) // The ids never reach the bit [wire.BrokerCall].
	rt.lastRequest = wire.RequestID{Origin: env.Rand.Uint64()}
	return rt
}

// Catalog returns this node's copy of the catalog, which may be behind.
func (rt *Router) Catalog() *catalog.Catalog { return rt.catalogs.Catalog() }

// Leader returns the node that is believed to lead a shard, or 0.
func (rt *Router) Leader(shard wire.Shard) wire.NodeID {
	leader, _ := rt.catalogs.Leader(shard)
	return leader
}

// IsAlive reports whether a node's heartbeats are heard.
func (rt *Router) IsAlive(node wire.NodeID) bool { return rt.heartbeats.Alive(node) }

// Timeout returns how long a front end holds and retries a request.
func (rt *Router) Timeout() time.Duration { return rt.limits.RequestTimeout }

// HalfSpent reports whether less than half of the [Router.Timeout] is left until a deadline. A request
// that works in steps starts no more of them then, so that it can still answer in time.
func (rt *Router) HalfSpent(deadline monotonic.Instant) bool {
	return deadline.Sub(rt.env.Now) < rt.Timeout()/2
}

// Tick resends the calls that are unanswered, and gives up on what has passed its deadline.
func (rt *Router) Tick() {
	rt.RetryCalls()
	rt.expireWaiters()
}
