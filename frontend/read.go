package frontend

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

const defaultReadMax = 100

func (f *Frontend) read(r request, req *api.Read, topic *catalog.Topic) {
	p, err := checkPartition(topic, req.Partition)
	if err != nil {
		f.finish(r, err)
		return
	}
	op := &wire.Read{From: req.From.Offset, Since: req.From.Since, Max: defaultReadMax}
	if req.Max != nil {
		op.Max = *req.Max
	}
	f.start(&call{topic: topic, partition: p, op: always(op), deadline: r.deadline, done: func(result wire.Result, err *api.Error) {
		if got, err := expect[*wire.Messages](result, err); err != nil {
			f.finish(r, err)
		} else {
			f.finish(r, f.messages(topic, p, nil, got))
		}
	}})
}

// messages decodes a leader's answer for a client. With a group, each gets a receipt.
func (f *Frontend) messages(topic *catalog.Topic, p wire.Partition, group *catalog.Group, got *wire.Messages) api.Response {
	response := &api.Messages{Messages: make([]api.Message, len(got.Messages)), Next: got.Next}
	receipt := api.ReceiptFields{Cluster: f.meta.Catalog().Cluster, Shard: wire.ShardOf(topic.ID, p)}
	if group != nil {
		receipt.Group, receipt.Lease = group.ID, got.Lease.ID
		response.Lease, response.Order = api.Duration(got.Lease.For), group.Settings.Order
	}
	var codec wire.Codec
	for i, stored := range got.Messages {
		m := &response.Messages[i]
		m.Partition, m.Offset, m.Attempt, m.Published = p, stored.Offset, stored.Attempt, stored.Stamp.Time()
		if err := codec.Decode(stored.Record, &m.Record); err != nil {
			return api.Unreadable.Errorf("offset %d in partition %d of topic %q: %v; check that all nodes run the same release",
				stored.Offset, p, topic.Name, err)
		}
		if group != nil {
			receipt.Offset = stored.Offset
			m.Receipt = receipt.Receipt()
		}
	}
	return response
}
