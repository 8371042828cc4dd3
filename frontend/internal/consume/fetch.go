package consume

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// chooseAfter is how long a fetch that could have messages from one partition waits
// for the others to answer. Without the wait, the nearest would starve the rest.
const chooseAfter = 100 * time.Millisecond

// A fetch first peeks at every partition, which leases nothing, and then leases from one that has messages.
// If none has, it waits to be woken. [fetch.advance] decides each of these steps.
//
// A fetch does at most one of three things at a time: it leases, it probes its client, or it decodes its messages.
type fetch struct {
	admission.Request
	consumer   *Consumer
	siblings   *groupFetches // It is among them until it is over.
	clientID   string        // The request_id that its client gave it, if any.
	op         wire.Fetch
	chooseAt   monotonic.Instant // From then on it does not wait for slow partitions.
	waitUntil  monotonic.Instant // The end of its long poll.
	partitions []partitionView

	leasing  *router.Call
	probing  bool
	decoding bool // It has its messages, and may be waiting for their key.

	clientPresent bool // A probe has found the client since the fetch last tried to lease.
	cancelled     bool
	over          bool
}

// A partitionView is what one fetch knows of one partition.
type partitionView struct {
	peeking   *router.Call
	seenEmpty bool       // The partition has had nothing to deliver at some moment since the fetch began.
	ready     bool       // It has said that it has messages, and the fetch has not tried to lease them yet.
	logged    bool       // An earlier try of this very request has leased messages there.
	obstacle  wire.Cause // Why it delivers nothing, if that is not for lack of messages.
}

// Fetch leases messages for a group, and waits for some if the request says so.
func (c *Consumer) Fetch(r admission.Request, req *api.Fetch) {
	c.router.Resolve(r, req.Topic, req.Group, func(topic *catalog.Topic) { c.startFetch(r, req, topic) })
}

func (c *Consumer) startFetch(r admission.Request, req *api.Fetch, topic *catalog.Topic) {
	// Regrant cannot find a fetch that still waits for the catalog, or for encryption to begin.
	if err := c.stillPermitted(r.Grants.User, topic); err != nil {
		r.Finish(err)
		return
	}
	group := topic.Group(req.Group)
	idSource := router.IDSource{
		ClientID: req.RequestID, User: r.Grants.User, Consumer: req.Consumer,
		Content: func() []byte { return fmt.Appendf(nil, "fetch %d %s", group.ID, req.RequestID) },
	}
	f := &fetch{
		Request:  r,
		consumer: c,
		siblings: c.fetchesOf(topic, group),
		clientID: req.RequestID,
		op: wire.Fetch{
			Request: c.router.RequestID(idSource), Group: group.ID, Max: 1,
			Lease: time.Duration(req.Lease), Consumer: req.Consumer, Visibility: req.Visibility,
		},
		chooseAt:   c.env.Now.Add(chooseAfter),
		waitUntil:  c.env.Now.Add(time.Duration(req.Wait)),
		partitions: make([]partitionView, len(topic.Placement)),
	}
	f.IDs = router.BothIDs(idSource)
	f.Deadline = max(f.Deadline, f.waitUntil)
	if req.Max != nil {
		f.op.Max = *req.Max
	}
	f.siblings.fetches = append(f.siblings.fetches, f)
	f.begin()
}

func (f *fetch) begin() {
	if len(f.partitions) == 1 {
		f.lease(0) // There is nothing to choose.
		return
	}
	for p := range f.partitions {
		f.peek(wire.Partition(p))
	}
}

// CancelFetch ends the wait of the user's fetches that have the cancel's request id, and its consumer if it names one.
// A fetch that is already leasing still gets its messages, for its client to release.
func (c *Consumer) CancelFetch(r admission.Request, cancel *api.Fetch) {
	c.router.Resolve(r, cancel.Topic, cancel.Group, func(topic *catalog.Topic) {
		var fetches []*fetch
		if g, found := c.groups.Get(topic.Group(cancel.Group).ID); found {
			fetches = slices.Clone(g.fetches)
		}
		for _, f := range fetches {
			sameConsumer := cancel.Consumer == "" || cancel.Consumer == f.op.Consumer
			if f.clientID == cancel.RequestID && f.Grants.User == r.Grants.User && sameConsumer {
				f.cancelled = true
				f.advance()
			}
		}
		r.Finish(noMessages())
	})
}

// ProbeResult takes the edge's word on whether the client of a fetch still listens.
func (c *Consumer) ProbeResult(result machine.ProbeResult) {
	i := slices.IndexFunc(c.probing, func(f *fetch) bool { return f.Caller == result.Caller })
	if i < 0 {
		return
	}
	f := c.probing[i]
	c.probing = slices.Delete(c.probing, i, i+1)
	f.probing = false
	f.clientPresent = result.Present
	if !result.Present {
		f.cancelled = true
	}
	f.advance()
}

func noMessages() *api.Messages { return &api.Messages{Messages: []api.Message{}} }

func (f *fetch) busy() bool { return f.leasing != nil || f.probing || f.decoding }

// waitIsOver reports whether the fetch may no longer wait for messages.
func (f *fetch) waitIsOver() bool { return f.consumer.env.Now >= f.waitUntil || f.consumer.draining }

func (f *fetch) peek(p wire.Partition) {
	view := &f.partitions[p]
	view.peeking = f.consumer.router.Start(&router.Call{
		Topic: f.siblings.topic, Partition: p, Group: f.siblings.group.Name, IDs: f.IDs, Deadline: f.Deadline,
		Op: &wire.Fetch{Request: f.op.Request, Group: f.op.Group, Certain: true},
		Done: func(result wire.Result, err *api.Error) {
			groupDeleted := view.peeking.GroupDeleted()
			view.peeking = nil
			answer, err := router.Expect[*wire.Messages](result, err)
			if err == nil {
				view.seenEmpty = !answer.Ready
				view.ready = view.ready || answer.Ready
				view.logged = answer.Logged
				view.obstacle = answer.Full
			} else if groupDeleted {
				f.end(err)
			}
			f.advance()
		},
	})
}

// advance takes the fetch's next step: it leases, it ends the fetch, or it lets it wait.
func (f *fetch) advance() {
	if f.over || f.busy() {
		return
	}
	ready := 0              // How many partitions have messages.
	silent := -1            // A partition that has not answered, if there is one.
	answerExpected := false // Some such partition has a leader that has been asked.
	for p, view := range f.partitions {
		switch {
		case view.logged: // A retry must get the messages of its first try, and lease no others.
			f.lease(wire.Partition(p))
			return
		case view.ready:
			ready++
		case !view.seenEmpty:
			silent = p
			if view.peeking != nil && view.peeking.Sent() {
				answerExpected = true
			}
		}
	}
	c := f.consumer
	mustChoose := c.env.Now >= f.chooseAt
	outOfTime := c.env.Now >= f.Deadline || c.draining && mustChoose
	switch {
	case f.cancelled:
		f.end(noMessages())
	case ready > 0 && answerExpected && !mustChoose:
		// Wait for the slower partitions.
	case ready > 0:
		f.probeOrLease(f.nthReady(c.env.Rand.IntN(ready)))
	case silent < 0 && f.waitIsOver():
		f.end(f.emptyResponse())
	case silent >= 0 && outOfTime:
		f.end(c.router.Unavailable(f.siblings.topic, wire.Partition(silent))) // "No messages" would be a guess.
	}
}

// nthReady returns one of the partitions that have messages, counting from 0.
func (f *fetch) nthReady(n int) wire.Partition {
	seen := 0
	for p, view := range f.partitions {
		if !view.ready {
			continue
		}
		if seen == n {
			return wire.Partition(p)
		}
		seen++
	}
	panic(fmt.Sprintf("consume: chose ready partition number %d, of %d", n, seen))
}

// emptyResponse returns the response of a fetch that has got no message: an error if some partition has an obstacle.
func (f *fetch) emptyResponse() api.Response {
	for p, view := range f.partitions {
		if view.obstacle != 0 {
			return f.consumer.router.Refusal(f.siblings.topic, wire.Partition(p), f.siblings.group.Name, view.obstacle)
		}
	}
	return noMessages()
}

// probeOrLease leases from a partition. A fetch that has waited first makes sure that its client
// is still there. Otherwise the messages would lose an attempt, and be delayed for the time of a lease.
func (f *fetch) probeOrLease(p wire.Partition) {
	c := f.consumer
	hasWaited := f.partitions[p].seenEmpty || c.env.Now >= f.chooseAt
	if hasWaited && !f.clientPresent && !f.IsInternal() {
		f.probing = true
		c.probing = append(c.probing, f)
		c.env.Out.Probes = append(c.env.Out.Probes, f.Caller)
		return
	}
	f.lease(p)
}

func (f *fetch) lease(p wire.Partition) {
	c := f.consumer
	view := &f.partitions[p]
	op := f.op
	op.Certain = !view.seenEmpty // The first "empty" must come from a leader that has proved that it still leads.
	view.ready = false
	view.logged = false
	f.clientPresent = false
	f.leasing = c.router.Start(&router.Call{
		Topic: f.siblings.topic, Partition: p, Group: f.siblings.group.Name, Op: &op, IDs: f.IDs, Changes: true,
		Deadline: c.env.Now.Add(c.router.Timeout()), // A lease that begins at the end of a long poll gets the full time too.
		Done:     func(result wire.Result, err *api.Error) { f.leased(p, result, err) },
	})
}

func (f *fetch) leased(p wire.Partition, result wire.Result, err *api.Error) {
	groupDeleted := f.leasing.GroupDeleted()
	f.leasing = nil
	view := &f.partitions[p]
	answer, err := router.Expect[*wire.Messages](result, err)
	switch {
	case err != nil && groupDeleted:
		f.end(err)
		f.siblings.wake(p, wakeFanOut) // The leader has woken only one fetch, and the others would wait on for a group that is gone.
	case err != nil:
		f.end(err)
	case answer.Full == wire.StillLooking && f.waitIsOver():
		view.obstacle = answer.Full
		f.end(f.emptyResponse())
	case len(answer.Messages) > 0:
		f.deliver(p, answer)
	case answer.Lease != wire.Lease{}: // The fetch is a retry, and the messages of its first try are gone.
		f.beginAgain()
	default:
		view.seenEmpty = true
		view.obstacle = answer.Full
		f.advance()
	}
}

// beginAgain makes the fetch a new one, since "no messages" would be untrue if the group has others.
// Its new id follows from the old, so each retry of the request gets the same messages again.
func (f *fetch) beginAgain() {
	f.op.Request = wire.RequestNamed(fmt.Appendf(nil, "after %d %d", f.op.Request.Origin, f.op.Request.Serial))
	f.IDs = wire.RequestIDs{}
	for p := range f.partitions {
		f.consumer.router.Cancel(f.partitions[p].peeking)
		f.partitions[p] = partitionView{}
	}
	f.begin()
}

func (f *fetch) deliver(p wire.Partition, answer *wire.Messages) {
	c := f.consumer
	c.env.Counters.Delivered += uint64(len(answer.Messages))
	f.decoding = true
	c.decodeWhenAble(f.siblings.topic, p, f.siblings.group, answer, func(response api.Response) {
		if !f.over {
			f.end(response)
		}
		f.siblings.wake(p, wakeFanOut) // There may be more.
	})
}

func (f *fetch) end(response api.Response) {
	rt := f.consumer.router
	f.over = true
	rt.Cancel(f.leasing)
	f.siblings.remove(f)
	f.Finish(response)
	for p, view := range f.partitions {
		rt.Cancel(view.peeking)
		if view.ready {
			f.siblings.wake(wire.Partition(p), 1) // Pass on the wake-up that this fetch has not used.
		}
	}
}
