package frontend

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// A settlement is an ack or a nack, split by partition.
type settlement struct {
	request
	results []string
	open    int
	changed bool // Some part has, or may have, taken effect.
	err     *api.Error
}

type settlementPart struct {
	op        wire.Settle
	positions []int // Of its deliveries among the receipts.
}

func (f *Frontend) settle(r request, req *api.Settle, topic *catalog.Topic) {
	s := &settlement{request: r, results: make([]string, len(req.Receipts))}
	parts, err := f.split(s, req, topic)
	if err != nil {
		f.finish(r, err)
		return
	}
	if s.open = parts.Len(); s.open == 0 {
		f.finish(r, &api.Settled{Results: s.results})
	}
	parts.Scan(func(p wire.Partition, part *settlementPart) bool {
		f.start(&call{
			topic: topic, partition: p, op: always(&part.op), changes: true, deadline: r.deadline,
			done: func(result wire.Result, err *api.Error) { f.settled(s, part, result, err) },
		})
		return true
	})
}

func (f *Frontend) split(s *settlement, req *api.Settle, topic *catalog.Topic) (*btree.Map[wire.Partition, *settlementPart], *api.Error) {
	cat := f.meta.Catalog()
	op := wire.Settle{Request: f.newRequestID(), Group: topic.Group(req.Group).ID, Verb: req.Verb, Delay: wire.GroupBackoff}
	if req.Delay != nil {
		op.Delay = time.Duration(*req.Delay)
	}
	parts := new(btree.Map[wire.Partition, *settlementPart])
	for i, receipt := range req.Receipts {
		fields, ok := receipt.Fields()
		ours, p := ok && fields.Cluster == cat.Cluster, fields.Shard.Partition()
		switch {
		case !ok:
			return nil, api.BadRequest.Errorf("%s is not a receipt; send the receipt of a fetched message, unchanged", api.Quote(string(receipt)))
		case ours && cat.Tombstones.Has(fields.Shard.Topic()):
			s.results[i] = wire.LeaseLost.String()
			continue
		case ours && fields.Shard.Topic() > cat.LastTopic:
			return nil, api.Unavailable.Errorf("receipt %d is for a topic of which this node has not heard yet; try again", i+1)
		case !ours || fields.Shard.Topic() != topic.ID || fields.Group != op.Group || int(p) >= len(topic.Placement):
			return nil, api.BadRequest.Errorf("receipt %d is not from group %q of topic %q in this cluster; send it where it was fetched",
				i+1, req.Group, topic.Name)
		}
		part, found := parts.Get(p)
		if !found {
			part = &settlementPart{op: op}
			parts.Set(p, part)
		}
		part.op.Deliveries, part.positions = append(part.op.Deliveries, fields.Delivery), append(part.positions, i)
	}
	return parts, nil
}

func (f *Frontend) settled(s *settlement, part *settlementPart, result wire.Result, err *api.Error) {
	got, err := expect[*wire.Settled](result, err)
	if s.changed = s.changed || err == nil || err.Name == api.OutcomeUnknown; err != nil {
		s.err = err
	} else {
		for i, verdict := range got.Verdicts[:min(len(got.Verdicts), len(part.positions))] {
			s.results[part.positions[i]] = verdict.String()
			if verdict == wire.OK && part.op.Verb == wire.Ack {
				f.env.Counters.Acked++
			} else if verdict == wire.OK {
				f.env.Counters.Nacked++
			}
		}
	}
	switch s.open--; {
	case s.open > 0:
	case s.err == nil:
		f.finish(s.request, &api.Settled{Results: s.results})
	case s.changed && s.err.Name != api.OutcomeUnknown:
		f.finish(s.request, api.OutcomeUnknown.Errorf("only some receipts were settled, and it is safe to send them all again. For the others, %v", s.err))
	default:
		f.finish(s.request, s.err)
	}
}
