package consume

import (
	"cmp"
	"errors"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

const defaultReadMax = 100

// Read returns stored messages, with no group and no lease.
func (c *Consumer) Read(r admission.Request, req *api.Read) {
	if req.Wait > 0 {
		c.readOrWait(r, req)
		return
	}
	c.router.Resolve(r, req.Topic, "", func(topic *catalog.Topic) { c.read(r, req, topic) })
}

func (c *Consumer) read(r admission.Request, req *api.Read, topic *catalog.Topic) {
	p, err := router.CheckPartition(topic, req.Partition)
	if err != nil {
		r.Finish(err)
		return
	}
	op := &wire.Read{From: req.From.Offset, Since: req.From.Since, Max: defaultReadMax, Watch: req.Wait > 0}
	if req.Max != nil {
		op.Max = *req.Max
	}
	// Reads of a partition that is down would keep the room from all others. They may have only the half that is to spare.
	isScarce := c.room.reads.Used() > 0 && !c.room.reads.HasHalfLeftAfter(0)
	if isScarce && c.router.Leader(wire.ShardOf(topic.ID, p)) == 0 {
		r.Finish(c.router.Unavailable(topic, p))
		return
	}
	read := &waitingRead{Request: r, claim: c.room.reads.Claim(allowance.Party(r.Grants.User), replyCopies*c.room.fullReply)}
	finish := func(response api.Response) {
		c.room.releaseAfterStep(read.claim)
		r.Finish(response)
	}
	call := &router.Call{
		Topic: topic, Partition: p, Op: op, Deadline: r.Deadline,
		Done: func(result wire.Result, err *api.Error) {
			answer, err := router.Expect[*wire.Messages](result, err)
			if err != nil {
				finish(err)
				return
			}
			c.decodeWhenAble(topic, p, nil, answer, finish)
		},
	}
	read.claim.Await(func() {
		read.started = true
		c.router.Start(call)
	})
	if !read.started {
		c.reading = append(c.reading, read)
	}
}

// A waitingRead is a read that has found no room for its reply.
type waitingRead struct {
	admission.Request
	claim   *allowance.Claim
	started bool
}

// expireReads refuses the reads that have waited for room for half of their time. With less left, they would blame their partitions.
func (c *Consumer) expireReads() {
	for len(c.reading) > 0 && (c.reading[0].started || c.router.HalfSpent(c.reading[0].Deadline)) {
		read := c.reading[0]
		c.reading[0] = nil
		c.reading = c.reading[1:]
		if !read.started {
			read.claim.Release()
			read.Finish(noRoom())
		}
	}
}

func noRoom() *api.Error {
	return api.TooManyRequests.Errorf("this node has had no memory for the reply, since others were still on their way; nothing was changed. " +
		"Send again with fewer requests at once, or raise its --memory")
}

// ReadOne calls done with the message at an offset, or with nil if that cannot be read by the deadline.
func (c *Consumer) ReadOne(topic *catalog.Topic, p wire.Partition, offset wire.Offset, deadline monotonic.Instant, done func(*api.Message)) {
	c.router.Start(&router.Call{
		Topic: topic, Partition: p, Op: &wire.Read{From: offset, Max: 1}, Deadline: deadline,
		Done: func(result wire.Result, err *api.Error) {
			answer, err := router.Expect[*wire.Messages](result, err)
			if err != nil {
				done(nil)
				return
			}
			decoded, ok := c.decode(topic, p, nil, answer).(*api.Messages)
			if !ok || len(decoded.Messages) == 0 || decoded.Messages[0].Offset != offset {
				done(nil)
				return
			}
			done(&decoded.Messages[0])
		},
	})
}

// decodeWhenAble calls done with a leader's answer as a client gets it. Mostly it does so at once. But a message
// may have been encrypted by a front end that heard of a new key sooner, and then this one must catch up first.
func (c *Consumer) decodeWhenAble(
	topic *catalog.Topic, p wire.Partition, group *catalog.Group, answer *wire.Messages, done func(api.Response),
) {
	if response := c.decode(topic, p, group, answer); response != nil {
		done(response)
		return
	}
	c.env.Reach(mark.KeyAwaited)
	c.router.SyncCatalog(c.env.Now.Add(c.router.Timeout()/8), func(bool) {
		response := c.decode(topic, p, group, answer)
		switch {
		case response != nil:
			done(response)
		case group != nil:
			done(api.OutcomeUnknown.Errorf("messages were leased, and come again when their lease ends, since %v", c.missingKeyError()))
		default:
			done(c.missingKeyError())
		}
	})
}

func (c *Consumer) missingKeyError() *api.Error {
	if err := c.keys.Locked(); err != nil {
		return err
	}
	return api.Unavailable.Errorf("this node has yet to hear of a new encryption key (%s); try again, or on another node",
		c.router.ManagerHealth())
}

// decode turns a leader's answer into a client's, or returns nil if this node lacks a key. With a group, each message gets a receipt.
func (c *Consumer) decode(topic *catalog.Topic, p wire.Partition, group *catalog.Group, answer *wire.Messages) api.Response {
	response := &api.Messages{Messages: make([]api.Message, len(answer.Messages)), First: answer.First, Next: answer.Next}
	receipt := api.ReceiptFields{Cluster: c.router.Catalog().Cluster, Shard: wire.ShardOf(topic.ID, p)}
	if group != nil {
		receipt.Group = group.ID
		receipt.Lease = answer.Lease.ID
		response.Lease = api.Duration(answer.Lease.For)
		response.Order = group.Settings.Order
		if latest := topic.GroupByID(group.ID); latest != nil && answer.Lease.For > 0 {
			response.MaxLease = api.Duration(latest.Settings.MaxLease)
		}
	}
	var codec wire.Codec
	for i, stored := range answer.Messages {
		m := &response.Messages[i]
		m.Partition = p
		m.Offset = stored.Offset
		m.Attempt = stored.Attempt
		m.Published = stored.Stamp.Time()
		err := codec.Decode(stored.Record, &m.Record)
		if err == nil {
			err = c.keys.Vault().DecryptRecord(&codec, &m.Record)
		}
		if errors.Is(err, vault.ErrNewerKey) {
			return nil
		}
		if err != nil {
			return api.Unreadable.Errorf("offset %d in partition %d of topic %q: %v; check that all nodes run the same release",
				stored.Offset, p, topic.Name, err)
		}
		m.TTL += stored.Downtime
		m.Delay = wire.DelayUntil(m.At, stored.Stamp, m.Delay)
		m.At = 0
		if group != nil {
			receipt.Offset = stored.Offset
			m.Receipt = receipt.Receipt()
			m.FirstDelivered = cmp.Or(stored.First, answer.Lease.Since)
		}
	}
	return response
}
