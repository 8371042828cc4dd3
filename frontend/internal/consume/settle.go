package consume

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// A settlement is one verb for some receipts, split by partition.
type settlement struct {
	admission.Request
	results []string // By receipt.
	parts   btree.Map[wire.Partition, *settlementPart]
	calls   router.FanOut
	outcome router.Outcome
}

// A settlementPart has the receipts of one partition.
type settlementPart struct {
	op        wire.Settle
	positions []int // For each of the op's leases, the place of its receipt in the request.
}

// Settle applies a verb, such as ack, to deliveries. If any receipt is malformed or another group's, none is settled.
func (c *Consumer) Settle(r admission.Request, req *api.Settle) {
	c.router.Resolve(r, req.Topic, req.Group, func(topic *catalog.Topic) { c.settle(r, req, topic) })
}

func (c *Consumer) settle(r admission.Request, req *api.Settle, topic *catalog.Topic) {
	if req.Verb == wire.Release && req.Delay != nil && c.env.Version < wire.Version2 {
		r.Finish(c.router.NeedVersion(wire.Version2, "a release with a delay"))
		return
	}
	group := topic.Group(req.Group)
	idSource := settleIDSource(r, req)
	op := c.settleOp(c.router.RequestID(idSource), req, group)
	s := &settlement{Request: r, results: make([]string, len(req.Receipts))}
	s.IDs = router.BothIDs(idSource)
	err := c.splitByPartition(s, op, req.Receipts, topic, group)
	if err := cmp.Or(c.keys.Locked(), err); err != nil {
		s.Finish(err)
		return
	}
	s.parts.Scan(func(p wire.Partition, part *settlementPart) bool {
		s.calls.Add()
		c.router.Start(&router.Call{
			Topic: topic, Partition: p, Group: req.Group, Op: &part.op, IDs: s.IDs, Changes: true, Deadline: s.Deadline,
			Done: func(result wire.Result, err *api.Error) { c.partSettled(s, part, result, err) },
		})
		return true
	})
	s.calls.Then(s.respond)
}

// settleIDSource has no consumer, since a verb names none. The receipts are a part of the id, and tell consumers apart.
func settleIDSource(r admission.Request, req *api.Settle) router.IDSource {
	const usualReceiptBytes, otherBytes = 64, 1024
	content := func() []byte {
		buf := make([]byte, 0, otherBytes+usualReceiptBytes*len(req.Receipts))
		return append(wire.Encode(buf, req), req.Verb.String()...)
	}
	return router.IDSource{ClientID: req.RequestID, User: r.Grants.User, Content: content}
}

// settleOp returns the op for a request, still without leases.
func (c *Consumer) settleOp(id wire.RequestID, req *api.Settle, group *catalog.Group) wire.Settle {
	op := wire.Settle{
		Request: id, Group: group.ID, Verb: req.Verb, For: wire.GroupDefault, Strict: req.Strict, Visibility: req.Visibility,
		Reason: c.keys.Vault().EncryptText(api.CleanReason(req.Reason)),
	}
	if req.Delay != nil {
		op.For = time.Duration(*req.Delay)
	} else if req.Lease != 0 {
		op.For = time.Duration(req.Lease)
	}
	return op
}

// splitByPartition fills in a settlement's parts, and the results that need no partition.
func (c *Consumer) splitByPartition(
	s *settlement, op wire.Settle, receipts []api.Receipt, topic *catalog.Topic, group *catalog.Group,
) *api.Error {
	for i, receipt := range receipts {
		fields, live, err := c.readReceipt(receipt, topic, group)
		if err != nil {
			return err
		}
		if !live {
			s.results[i] = wire.LeaseLost.String()
			continue
		}
		p := fields.Shard.Partition()
		part, found := s.parts.Get(p)
		if !found {
			part = &settlementPart{op: op}
			if s.parts.Len() == 0 { // Most requests have one part.
				part.op.Leases = make([]wire.LeaseRef, 0, len(receipts))
				part.positions = make([]int, 0, len(receipts))
			}
			s.parts.Set(p, part)
		}
		part.op.Leases = append(part.op.Leases, fields.LeaseRef)
		part.positions = append(part.positions, i)
	}
	return nil
}

// readReceipt checks that a receipt is from a group. One from a topic or a group that has been deleted is no error, but is not live.
func (c *Consumer) readReceipt(receipt api.Receipt, topic *catalog.Topic, group *catalog.Group) (_ api.ReceiptFields, live bool, _ *api.Error) {
	fields, ok := receipt.Fields()
	if !ok {
		return fields, false, api.BadRequest.Errorf("%s is not a receipt; send the receipt of a fetched message, unchanged",
			api.Quote(string(receipt)))
	}
	if cat := c.router.Catalog(); fields.Cluster == cat.Cluster {
		from := fields.Shard.Topic()
		sameTopic := from == topic.ID
		switch {
		case from > cat.LastTopic || fields.Group > cat.LastGroup:
			return fields, false, api.Unavailable.Errorf("the receipt %s is from a group of which this node has not heard yet; try again",
				api.Quote(string(receipt)))
		case cat.IsDeleted(from), sameTopic && topic.GroupByID(fields.Group) == nil:
			return fields, false, nil
		case sameTopic && fields.Group == group.ID && int(fields.Shard.Partition()) < len(topic.Placement):
			return fields, true, nil
		}
	}
	return fields, false, api.BadRequest.Errorf("the receipt %s is not from %s in this cluster; send it where it was fetched",
		api.Quote(string(receipt)), router.NameOf(topic.Name, group.Name))
}

func (c *Consumer) partSettled(s *settlement, part *settlementPart, result wire.Result, err *api.Error) {
	answer, err := router.Expect[*wire.Settled](result, err)
	s.outcome.Note(err)
	if err == nil {
		for i := range min(len(answer.Verdicts), len(part.positions)) {
			s.results[part.positions[i]] = answer.Verdicts[i].String()
			if answer.Verdicts[i] == wire.OK {
				c.countSettled(part.op.Verb)
			}
		}
	}
	s.calls.Done()
}

func (c *Consumer) countSettled(verb wire.Verb) {
	counters := &c.env.Counters
	switch verb {
	case wire.Ack:
		counters.Acked++
	case wire.Nack:
		counters.Nacked++
	case wire.Release:
		counters.Released++
	case wire.Reject:
		counters.Rejected++
	case wire.Extend:
		// The message stays leased, so there is nothing to count yet.
	}
}

func (s *settlement) respond() {
	if err := s.outcome.Err("only some receipts were settled"); err != nil {
		s.Finish(err)
		return
	}
	s.Finish(&api.Settled{Results: s.results})
}
