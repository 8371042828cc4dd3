package router

import (
	"cmp"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

const (
	// resendAfter is the first wait for an answer from a leader that has not changed.
	resendAfter = 250 * time.Millisecond
	// maxDoublings is how often that wait doubles.
	maxDoublings = 2
)

// A Call is sent to whoever leads a shard, again and again, until it is answered or its deadline has passed.
// It never goes to another shard: only the first one can tell a repeat from a new request.
//
// A call goes to a partition if Topic is set, to one particular node if Node is, and otherwise to the node manager.
type Call struct {
	Topic     *catalog.Topic
	Partition wire.Partition
	Node      wire.NodeID
	Group     string // The group that the op concerns, if any. Errors name it.

	Op       wire.Op
	NewOp    func() wire.Op // In place of Op, for an op that differs from one copy to the next.
	IDs      wire.RequestIDs
	Changes  bool // The op may change something, so silence does not mean refusal.
	Deadline monotonic.Instant

	// Done gets the result or an error. It runs once, and never within [Router.Start]. It does not run for a cancelled call.
	Done func(wire.Result, *api.Error)

	id           wire.CallID
	sends        int
	sentTo       wire.NodeID
	term         wire.Term // The highest in which a leader has been sent a copy.
	resendAt     monotonic.Instant
	groupDeleted bool
}

// Sent reports whether a copy of the call has been sent.
func (c *Call) Sent() bool { return c.sends > 0 }

// GroupDeleted reports whether a leader has answered that the call's group no longer exists.
func (c *Call) GroupDeleted() bool { return c.groupDeleted }

func (c *Call) shard() wire.Shard {
	switch {
	case c.Node != 0:
		// A call to one node is for no Raft group. It names a shard that never has a leader, so
		// that no election resends it, and the receiver passes it to neither broker nor node manager.
		return wire.BootstrapShard
	case c.Topic == nil:
		return wire.ManagerShard
	default:
		return wire.ShardOf(c.Topic.ID, c.Partition)
	}
}

func (c *Call) op() wire.Op {
	if c.NewOp != nil {
		return c.NewOp()
	}
	return c.Op
}

// Expect returns a call's result as the type that answers its op. A result of another type becomes an error.
func Expect[T wire.Result](result wire.Result, err *api.Error) (T, *api.Error) {
	typed, ok := result.(T)
	if !ok && err == nil {
		err = api.OutcomeUnknown.Errorf("a leader answered with a %T where a %T was due; check that all nodes run the same release",
			result, typed)
	}
	return typed, err
}

// Start opens a call, and sends it if its shard has a leader. It returns the call, for [Router.Cancel].
func (rt *Router) Start(c *Call) *Call {
	rt.lastCall++
	c.id = rt.lastCall
	rt.calls.Set(c.id, c)
	rt.sendIfDue(c)
	return c
}

// Cancel forgets a call. A call that has ended, or nil, is ignored.
func (rt *Router) Cancel(c *Call) {
	if c != nil {
		rt.calls.Delete(c.id)
	}
}

func (rt *Router) end(c *Call, result wire.Result, err *api.Error) {
	_, wasOpen := rt.calls.Delete(c.id)
	if wasOpen {
		c.Done(result, err)
	}
}

// sendIfDue sends a call if its shard has a new leader, or if the old one has been silent for too long.
func (rt *Router) sendIfDue(c *Call) {
	leader, term := rt.catalogs.Leader(c.shard())
	to := cmp.Or(c.Node, leader)
	due := term > c.term || rt.env.Now >= c.resendAt
	if to != 0 && due {
		rt.send(c, to, term)
	}
}

func (rt *Router) send(c *Call, to wire.NodeID, term wire.Term) {
	packet := &peer.Call{ID: c.id, Shard: c.shard(), Op: c.op()}
	if rt.env.Version >= wire.Version2 && c.IDs.Former != (wire.RequestID{}) {
		packet.Former = c.IDs.Former
		if wire.RequestOf(packet.Op) == c.IDs.Former { // The version has risen since the request came.
			packet.Op = wire.WithRequest(packet.Op, c.IDs.Present)
		}
	}
	if c.Topic != nil {
		packet.TopicRevision = c.Topic.Revision
	}
	c.sentTo = to
	c.term = max(c.term, term)
	c.resendAt = rt.env.Now.Add(resendAfter << min(c.sends, maxDoublings))
	c.sends++
	if fetch, ok := packet.Op.(*wire.Fetch); ok {
		withTerm := *fetch // An earlier copy may still be in the node's mail, and must keep its own term.
		withTerm.Term = c.term
		packet.Op = &withTerm
	}
	rt.env.Send(to, packet)
}

// RetryCalls sends each open call that is due, and ends those whose deadline has passed.
func (rt *Router) RetryCalls() {
	for _, c := range rt.calls.Values() {
		if c.groupDeleted { // The call only waits for [Router.ExplainDeletion] to word its error.
			continue
		}
		if rt.env.Now >= c.Deadline {
			rt.end(c, nil, rt.timeoutError(c))
			continue
		}
		if _, open := rt.calls.Get(c.id); open { // The end of an earlier call may have cancelled this one.
			rt.sendIfDue(c)
		}
	}
}

// Answered takes the answer to a copy of a call. Answers to calls that have ended are dropped.
func (rt *Router) Answered(answer *peer.Answer) {
	c, open := rt.calls.Get(answer.ID)
	if !open {
		return
	}
	switch result := answer.Result.(type) {
	case *wire.Retry:
		rt.redirected(c, result)
	case *wire.Failed:
		rt.failed(c, result)
	case *wire.Messages:
		// After a fetch has been sent to a newer leader, only that leader's answer counts. That leader may be
		// leasing messages at this moment, and they would reach nobody if the call ended here.
		superseded := c.Changes && result.Term != 0 && result.Term != c.term
		if !superseded {
			rt.end(c, result, nil)
		}
	default:
		rt.end(c, result, nil)
	}
}

// redirected follows a replica's word on who leads only if the term is newer. Otherwise two
// replicas that each believe in the other could pass the call back and forth without a pause.
func (rt *Router) redirected(c *Call, retry *wire.Retry) {
	if retry.Term > c.term && rt.Catalog().Member(retry.Leader).Present() {
		rt.env.Reach(mark.Redirected)
		rt.send(c, retry.Leader, retry.Term)
		return
	}
	c.resendAt = min(c.resendAt, rt.env.Now.Add(machine.TickInterval/2))
}

func (rt *Router) failed(c *Call, failed *wire.Failed) {
	switch {
	case c.Topic == nil: // Only partitions answer so. [Expect] reports the wrong type.
		rt.end(c, failed, nil)
	case failed.Cause != wire.NoSuchGroup:
		rt.end(c, nil, rt.explainFailure(c, failed))
	case !c.groupDeleted:
		c.groupDeleted = true
		rt.ExplainDeletion(c.Topic.Name, c.Group, func(err *api.Error) { rt.end(c, nil, err) })
	}
}

// Topics returns the topic of each open call that has one.
func (rt *Router) Topics() (topics []*catalog.Topic) {
	for _, c := range rt.calls.Values() {
		if c.Topic != nil {
			topics = append(topics, c.Topic)
		}
	}
	return topics
}

// AbandonTopic ends the calls to a deleted topic with an error.
func (rt *Router) AbandonTopic(id wire.TopicID, err *api.Error) {
	for _, c := range rt.calls.Values() {
		if c.Topic == nil || c.Topic.ID != id {
			continue
		}
		carriesMessages := false
		switch c.op().(type) {
		case *wire.BackupOp:
			if !rt.Catalog().Tombstones.Has(id) {
				continue // The topic is still closing, and the backup needs its outboxes.
			}
		case *wire.Publish, *wire.Forward:
			carriesMessages = true
		default:
			// The other ops store no messages, so their calls simply fail.
		}
		if carriesMessages && c.Sent() {
			rt.env.Reach(mark.DeletedInFlight)
			rt.end(c, nil, api.OutcomeUnknown.Errorf("topic %q was deleted while the message was on its way; %s", c.Topic.Name, retryAdvice))
		} else {
			rt.end(c, nil, err)
		}
	}
}
