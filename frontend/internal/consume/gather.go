package consume

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// sequelInterval is how often a fetch asks again where it has gathered messages. More of their keys may have come, and no wake-up tells of those.
const sequelInterval = 250 * time.Millisecond

// A gather is the state of a fetch that has a min.
//
// Each try of such a fetch has a partition set aside what it has, and brings back only a count. So the fetch holds no memory
// while it waits. When it has enough, or its wait is over, it takes its messages from all those partitions at once, and only then do their leases begin.
type gather struct {
	min   int
	parts btree.Map[wire.Partition, wire.Gathered]
	total wire.Gathered

	revisits  []wire.Partition // Those that it must ask before any other, since its request has messages there.
	revisitAt monotonic.Instant

	taking bool
}

// checkMin refuses a min that cannot be honoured.
func (c *Consumer) checkMin(least int, topic *catalog.Topic, group *catalog.Group) *api.Error {
	switch {
	case least <= 1:
		return nil
	case group.Settings.Delivery == api.AtMostOnce:
		return api.BadRequest.Errorf("%s delivers at most once, so it cannot set messages aside until there are enough; leave min out",
			router.NameOf(topic.Name, group.Name))
	default:
		return c.router.NeedVersion(wire.Version2, "a fetch with a min")
	}
}

func (g *gather) addRevisit(p wire.Partition) {
	if !slices.Contains(g.revisits, p) {
		g.revisits = append(g.revisits, p)
	}
}

// set takes what a partition has set aside, in place of what it had before.
func (g *gather) set(p wire.Partition, part wire.Gathered) {
	before, _ := g.parts.Delete(p)
	if part.Count > 0 {
		g.parts.Set(p, part)
	}
	g.total.Count += part.Count - before.Count
	g.total.Bytes += part.Bytes - before.Bytes
	g.total.IsFull = g.total.IsFull || part.IsFull
}

func (f *fetch) hasGathered() bool { return f.gather != nil && f.gather.total.Count > 0 }

func (f *fetch) isTaking() bool { return f.gather != nil && f.gather.taking }

func (f *fetch) isDoneGathering() bool {
	return f.gather.total.Count >= f.gather.min || f.gather.total.IsFull || f.waitIsOver()
}

// gatherFrom has a partition set aside as many messages as the fetch has room for.
func (f *fetch) gatherFrom(p wire.Partition) {
	c := f.consumer
	g := f.siblings
	own, _ := f.gather.parts.Get(p)
	op := f.op
	op.Step = wire.Gather
	op.Certain = g.needsProof(p) && !f.hasGathered()
	op.Max = max(op.Max-f.gather.total.Count+own.Count, 1)
	op.GatherBytes = max(c.room.fullReply-f.gather.total.Bytes+own.Bytes, 1)
	// After the wait, a step may still be under way, and the last one needs its time too.
	op.GatherFor = max(f.waitUntil.Sub(c.env.Now), 0) + 3*c.router.Timeout()
	began := g.now()
	f.leasing = c.router.Start(&router.Call{
		Topic: g.topic, Partition: p, Group: g.group.Name, Op: &op, Deadline: c.env.Now.Add(c.router.Timeout()),
		Done: func(result wire.Result, err *api.Error) { f.gathered(began, &op, result, err) },
	})
}

// gathered takes the result of a step that began at a moment.
func (f *fetch) gathered(began moment, op *wire.Fetch, result wire.Result, err *api.Error) {
	c := f.consumer
	g := f.siblings
	p := f.target
	groupDeleted := f.leasing.GroupDeleted()
	f.leasing = nil
	f.gather.revisits = slices.DeleteFunc(f.gather.revisits, func(other wire.Partition) bool { return other == p })
	f.gather.revisitAt = c.env.Now.Add(sequelInterval)
	answer, err := router.Expect[*wire.Messages](result, err)
	if latest := c.router.Catalog().TopicByID(g.topic.ID); err == nil && latest != nil && latest.GroupByID(g.group.ID) != nil {
		err = c.checkMin(f.gather.min, latest, latest.GroupByID(g.group.ID))
	}
	switch {
	case err != nil && groupDeleted:
		g.failAll(err)
		return
	case err != nil && !f.hasGathered():
		f.end(err)
		return
	case err != nil: // What the fetch has must not wait for a partition that is down.
		f.gather.total.IsFull = true
	default:
		f.notePart(p, op, answer.Gathered)
		if !answer.Ready && answer.Full != wire.StillLooking {
			g.noteEmpty(p, began, op.Certain && answer.Term != 0, answer.Full)
		}
	}
	f.endTry()
	if f.cancelled {
		f.end(noMessages())
		return
	}
	f.tryAny()
}

// notePart takes what a partition has set aside. A partition's first message may be too large for what the others have left of the reply.
func (f *fetch) notePart(p wire.Partition, op *wire.Fetch, part wire.Gathered) {
	own, _ := f.gather.parts.Get(p)
	others := f.gather.total.Count - own.Count
	if others > 0 && (part.Bytes > op.GatherBytes || others+part.Count > f.op.Max) {
		f.endPart(p, wire.DropGathered, func(wire.Result, *api.Error) {})
		part = wire.Gathered{IsFull: true}
	}
	f.gather.set(p, part)
}

// tickGather is [fetch.tick] for a fetch that has gathered messages, and has no call open.
func (f *fetch) tickGather() {
	c := f.consumer
	switch {
	case f.gather.taking:
		if c.env.Now >= f.Deadline && !f.probing {
			f.end(noRoom())
		}
	case f.waitIsOver():
		f.tryAny()
	case c.env.Now >= f.probeAt: // A client that has gone must not keep messages from the others.
		f.probe()
	case c.env.Now >= f.gather.revisitAt && f.siblings.group.Settings.Order != api.Unordered:
		f.gather.revisits = f.gather.parts.Keys()
		f.tryAny()
	}
}

// beginToTake makes sure that the client is still there, before its messages cost an attempt.
func (f *fetch) beginToTake() {
	f.siblings.setBusy(f)
	f.gather.taking = true
	f.Deadline = f.consumer.env.Now.Add(f.consumer.router.Timeout())
	f.probe()
}

func (f *fetch) awaitRoomToTake() {
	room := &f.consumer.room
	bytes := cmp.Or(min(f.gather.total.Bytes, room.fullReply), room.fullReply)
	f.room = room.fetches.Claim(allowance.Party(f.Grants.User), replyCopies*bytes)
	f.room.Await(f.take)
}

// take leases the messages of all parts, and answers with those that it gets.
func (f *fetch) take() {
	c := f.consumer
	g := f.siblings
	f.decoding = true
	partitions := f.gather.parts.Keys()
	f.gather.parts.Clear()
	replies := make([]api.Response, len(partitions))
	var calls router.FanOut
	for i, p := range partitions {
		calls.Add()
		done := func(response api.Response) {
			replies[i] = response
			calls.Done()
		}
		f.endPart(p, wire.TakeGathered, func(result wire.Result, err *api.Error) {
			answer, err := router.Expect[*wire.Messages](result, err)
			if err != nil {
				done(err)
				return
			}
			c.env.Counters.Delivered += uint64(len(answer.Messages))
			c.decodeWhenAble(g.topic, p, g.group, answer, done)
		})
	}
	calls.Then(func() { f.took(joinReplies(replies)) })
}

func (f *fetch) took(response api.Response) {
	if f.over {
		return
	}
	f.consumer.room.releaseAfterStep(f.room)
	f.room = nil
	if response != nil {
		f.end(response)
		return
	}
	// All that it had gathered is gone, as after a seek.
	f.decoding = false
	f.gather = &gather{min: f.gather.min}
	f.Deadline = max(f.Deadline, f.waitUntil)
	f.beginAgain()
}

// joinReplies returns one reply with the messages of several. If there are none, it returns the first error, or nil.
// The messages of a partition that has not answered come again, as after any reply that is lost.
func joinReplies(replies []api.Response) api.Response {
	var joined *api.Messages
	var failure api.Response
	for _, reply := range replies {
		part, isAnswer := reply.(*api.Messages)
		switch {
		case !isAnswer:
			failure = cmp.Or(failure, reply)
		case len(part.Messages) == 0:
		case joined == nil:
			joined = part
		default:
			joined.Messages = append(joined.Messages, part.Messages...)
			joined.Lease = min(joined.Lease, part.Lease)
		}
	}
	if joined == nil {
		return failure
	}
	return joined
}

// endPart has a partition lease or give back what it has set aside.
func (f *fetch) endPart(p wire.Partition, step wire.FetchStep, done func(wire.Result, *api.Error)) {
	c := f.consumer
	op := f.op
	op.Step = step
	c.router.Start(&router.Call{
		Topic: f.siblings.topic, Partition: p, Group: f.siblings.group.Name, Op: &op, Changes: true,
		Deadline: c.env.Now.Add(c.router.Timeout()), Done: done,
	})
}

// dropGathered gives back what a fetch that ends has not taken.
func (f *fetch) dropGathered() {
	if f.gather == nil {
		return
	}
	f.room.Release()
	for _, p := range f.gather.parts.Keys() {
		f.endPart(p, wire.DropGathered, func(wire.Result, *api.Error) {})
	}
}
