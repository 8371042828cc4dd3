package consume

import (
	"fmt"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// chooseAfter is how long a fetch that could have messages from one partition waits
// for the others to answer. Without the wait, the nearest would starve the rest.
const chooseAfter = 100 * time.Millisecond

// goneProbeInterval is how often a waiting fetch makes sure that its client is still there, while its pool is crowded.
const goneProbeInterval = time.Second

// A fetch leases from one partition that has messages. Its [groupFetches] knows which do, and wakes it if none does yet.
//
// A try at a partition has up to four stages: the fetch probes its client, waits for room, leases, and decodes its messages.
type fetch struct {
	admission.Request
	consumer    *Consumer
	siblings    *groupFetches // It is among them until it is over.
	born        moment
	clientID    string // The request_id that its client gave it, if any.
	op          wire.Fetch
	chooseAt    monotonic.Instant // From then on it does not wait for slow partitions.
	searchUntil monotonic.Instant // The same, if it may be a retry.
	waitUntil   monotonic.Instant // The end of its long poll.
	probeAt     monotonic.Instant // When it may next probe its client without a try.

	trying       bool
	target       wire.Partition // That of the try.
	probing      bool
	awaitsLeader bool
	room         *allowance.Claim
	leasing      *router.Call
	decoding     bool // It has its messages, and may be waiting for their key.

	// earlierTry is set if an earlier try of this very request has leased messages, in earlierTarget.
	earlierTry    bool
	earlierTarget wire.Partition

	gather *gather // Nil unless it waits for more than one message.

	hasWaited bool
	cancelled bool
	over      bool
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
	if err := c.checkMin(req.Min, topic, group); err != nil {
		r.Finish(err)
		return
	}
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
			Request: c.router.RequestID(idSource), Group: group.ID, Max: req.Most(),
			Lease: time.Duration(req.Lease), Consumer: req.Consumer, Visibility: req.Visibility,
		},
		waitUntil: c.env.Now.Add(time.Duration(req.Wait)),
		probeAt:   c.env.Now.Add(goneProbeInterval),
	}
	f.IDs = router.BothIDs(idSource)
	f.Deadline = max(f.Deadline, f.waitUntil)
	if req.Min > 1 {
		f.gather = &gather{min: req.Min}
	}
	f.siblings.addOrPostpone(f)
}

// requestIDs returns the ids under which an earlier try of the fetch may have leased.
func (f *fetch) requestIDs() []wire.RequestID {
	if f.IDs == (wire.RequestIDs{}) {
		return []wire.RequestID{f.op.Request}
	}
	return []wire.RequestID{f.IDs.Former, f.IDs.Present}
}

// CancelFetch ends the wait of the user's fetches that have the cancel's request id, and its consumer if it names one.
// A fetch that is already leasing still gets its messages, for its client to release.
func (c *Consumer) CancelFetch(r admission.Request, cancel *api.Fetch) {
	c.router.Resolve(r, cancel.Topic, cancel.Group, func(topic *catalog.Topic) {
		var fetches []*fetch
		if g, found := c.groups.Get(topic.Group(cancel.Group).ID); found {
			fetches = g.fetches.Values()
		}
		for _, f := range fetches {
			sameConsumer := cancel.Consumer == "" || cancel.Consumer == f.op.Consumer
			if f.clientID == cancel.RequestID && f.Grants.User == r.Grants.User && sameConsumer {
				f.cancel()
			}
		}
		r.Finish(noMessages())
	})
}

// cancel ends the fetch, unless it may be leasing messages. Then it ends as soon as it turns out to have none.
func (f *fetch) cancel() {
	f.cancelled = true
	if f.leasing == nil && !f.decoding && !f.over {
		f.end(noMessages())
	}
}

// ProbeResult takes the edge's word on whether the client of a fetch still listens.
func (c *Consumer) ProbeResult(result machine.ProbeResult) {
	f := c.probing[result.Caller]
	if f == nil {
		return
	}
	delete(c.probing, result.Caller)
	f.probing = false
	switch {
	case !result.Present:
		f.cancel()
	case f.isTaking() && f.room == nil:
		f.awaitRoomToTake()
	case f.trying && f.room == nil && f.gather == nil:
		f.awaitRoom(f.siblings.replyBytes)
	}
}

func (f *fetch) probe() {
	c := f.consumer
	f.probeAt = c.env.Now.Add(goneProbeInterval)
	if !f.probing {
		f.probing = true
		c.probing[f.Caller] = f
		c.env.Out.Probes = append(c.env.Out.Probes, f.Caller)
	}
}

func noMessages() *api.Messages { return &api.Messages{Messages: []api.Message{}} }

// waitIsOver reports whether the fetch may no longer wait for messages.
func (f *fetch) waitIsOver() bool { return f.consumer.env.Now >= f.waitUntil || f.consumer.draining }

// tick ends the fetch if its time is up. The fetches that were born up to emptyFor may be told "no messages".
func (f *fetch) tick(emptyFor moment) {
	c := f.consumer
	g := f.siblings
	outOfTime := c.env.Now >= f.Deadline || c.draining && c.env.Now >= f.chooseAt
	_, isYoung := g.young.Get(f.born)
	_, isSearching := g.searching.Get(f.born)
	switch {
	case f.over || isYoung || isSearching || f.leasing != nil || f.decoding:
	case f.hasGathered():
		f.tickGather()
	case f.trying && f.awaitsLeader && outOfTime:
		f.end(c.router.Unavailable(g.topic, f.target))
	case f.trying && f.awaitsLeader:
		f.awaitRoom(g.replyBytes)
	case f.trying:
		if outOfTime && !f.probing {
			f.end(noRoom())
		}
	case !f.waitIsOver():
		if c.env.Now >= f.probeAt && f.PoolIsCrowded() {
			f.probe()
		}
	case f.born <= emptyFor:
		g.overdue.Set(f.born, f)
	case outOfTime:
		f.end(c.router.Unavailable(g.topic, g.silentFor(f.born))) // "No messages" would be a guess.
	default:
		f.tryAny() // The fetch that is trying a partition for all may be slow to get its answer.
	}
}

// noteEarlierTry makes a retry get the messages of its first try, and lease no others.
func (f *fetch) noteEarlierTry(p wire.Partition) {
	if f.over || f.trying && f.target == p && f.leasing != nil {
		return
	}
	if f.gather != nil {
		f.gather.addRevisit(p)
		return
	}
	f.earlierTry = true
	f.earlierTarget = p
	if !f.trying {
		f.tryAny()
	}
}

// tryAny tries a partition that has messages. If there is none, the fetch becomes idle.
func (f *fetch) tryAny() {
	g := f.siblings
	switch {
	case f.gather != nil && len(f.gather.revisits) > 0:
		f.try(f.gather.revisits[0])
	case f.hasGathered() && f.isDoneGathering():
		f.beginToTake()
	case f.earlierTry:
		f.earlierTry = false
		f.hasWaited = false
		f.try(f.earlierTarget)
	case len(g.ready) > 0:
		f.try(g.chooseReady(f.op.Max))
	default:
		g.setIdle(f)
	}
}

// try begins to lease from a partition. A fetch that has waited first makes sure that its client
// is still there. Otherwise the messages would lose an attempt, and be delayed for the time of a lease.
func (f *fetch) try(p wire.Partition) {
	g := f.siblings
	g.setBusy(f)
	f.trying = true
	f.target = p
	g.partitions[p].trying++
	if f.gather != nil {
		f.gatherFrom(p)
		return
	}
	if (f.hasWaited || f.consumer.env.Now >= f.chooseAt) && !f.IsInternal() {
		f.probe()
		return
	}
	f.awaitRoom(g.replyBytes)
}

// awaitRoom leases once there is memory for a reply of about some size.
func (f *fetch) awaitRoom(expected int) {
	c := f.consumer
	// Fetches from a partition that is down would keep the room from all others. They may have only the half that is to spare.
	f.awaitsLeader = !c.room.hasPlenty() && c.router.Leader(wire.ShardOf(f.siblings.topic.ID, f.target)) == 0
	if f.awaitsLeader {
		return
	}
	bytes := c.room.bytesForFetch(expected)
	f.op.Room = 0
	if bytes < c.room.fullReply {
		f.op.Room = bytes
	}
	f.room = c.room.fetches.Claim(allowance.Party(f.Grants.User), replyCopies*bytes)
	f.room.Await(f.lease)
}

func (f *fetch) lease() {
	c := f.consumer
	g := f.siblings
	op := f.op
	op.Certain = g.needsProof(f.target)
	began := g.now()
	f.leasing = c.router.Start(&router.Call{
		Topic: g.topic, Partition: f.target, Group: g.group.Name, Op: &op, IDs: f.IDs, Changes: true,
		Deadline: c.env.Now.Add(c.router.Timeout()), // A lease that begins at the end of a long poll gets the full time too.
		Done:     func(result wire.Result, err *api.Error) { f.leased(began, op.Certain, result, err) },
	})
}

// leased takes the result of a call that began at a moment.
func (f *fetch) leased(began moment, certain bool, result wire.Result, err *api.Error) {
	g := f.siblings
	groupDeleted := f.leasing.GroupDeleted()
	f.leasing = nil
	answer, err := router.Expect[*wire.Messages](result, err)
	switch {
	case err != nil && groupDeleted:
		g.failAll(err)
	case err != nil:
		f.end(err)
	case len(answer.Messages) > 0:
		f.deliver(answer)
	case answer.Lease != wire.Lease{}: // The fetch is a retry, and the messages of its first try are gone.
		f.beginAgain()
	case answer.Full == wire.StillLooking && f.waitIsOver():
		f.end(f.consumer.router.Refusal(g.topic, f.target, g.group.Name, answer.Full))
	case answer.NeedsRoom > 0 && !f.cancelled:
		g.replyBytes = answer.NeedsRoom
		f.room.Release()
		f.room = nil
		f.awaitRoom(max(answer.NeedsRoom, 2*f.op.Room))
	default:
		if answer.Full != wire.StillLooking && answer.NeedsRoom == 0 {
			g.noteEmpty(f.target, began, certain, answer.Full)
		}
		f.gotNothing()
	}
}

func (f *fetch) gotNothing() {
	f.endTry()
	switch {
	case f.cancelled:
		f.end(noMessages())
	case f.earlierTry:
		f.tryAny()
	default:
		f.siblings.setIdle(f)
	}
}

// endTry gives back the room of a try, and leaves its partition to the other fetches.
func (f *fetch) endTry() {
	if !f.trying {
		return
	}
	f.trying = false
	f.awaitsLeader = false
	f.room.Release()
	f.room = nil
	f.siblings.partitions[f.target].trying--
	f.siblings.attend(f.target)
}

// beginAgain makes the fetch a new one, since "no messages" would be untrue if the group has others.
// Its new id follows from the old, so each retry of the request gets the same messages again.
func (f *fetch) beginAgain() {
	f.endTry()
	if f.cancelled {
		f.end(noMessages())
		return
	}
	f.op.Request = wire.RequestNamed(fmt.Appendf(nil, "after %d %d", f.op.Request.Origin, f.op.Request.Serial))
	f.IDs = wire.RequestIDs{}
	f.earlierTry = false
	f.siblings.remove(f)
	f.siblings.add(f)
}

func (f *fetch) deliver(answer *wire.Messages) {
	c := f.consumer
	g := f.siblings
	c.env.Counters.Delivered += uint64(len(answer.Messages))
	bytes := 0
	for _, m := range answer.Messages {
		bytes += len(m.Record)
	}
	g.replyBytes = max(2*bytes, g.replyBytes/2)
	f.decoding = true
	g.noteReady(f.target) // There may be more.
	g.wake(f.target, wakeFanOut)
	c.decodeWhenAble(g.topic, f.target, g.group, answer, func(response api.Response) {
		if !f.over {
			c.room.releaseAfterStep(f.room)
			f.room = nil
			f.end(response)
		}
	})
}

func (f *fetch) end(response api.Response) {
	c := f.consumer
	f.over = true
	c.router.Cancel(f.leasing)
	if f.probing {
		delete(c.probing, f.Caller)
	}
	f.siblings.remove(f)
	f.endTry()
	f.dropGathered()
	if reply, isAnswer := response.(*api.Messages); isAnswer {
		c.timeFirstDeliveries(reply.Messages)
	}
	f.Finish(response)
}

// timeFirstDeliveries records how long each message has taken from when it was due until its first reply.
func (c *Consumer) timeFirstDeliveries(messages []api.Message) {
	now := c.env.Wall.Time()
	for i := range messages {
		if m := &messages[i]; m.Attempt == 1 {
			c.env.Latencies.Delivery.Add(now.Sub(m.Published)-m.Delay, 1)
		}
	}
}
