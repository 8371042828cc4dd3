package frontend

import (
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

func (f *Frontend) forward(r request, req *api.Forward) {
	outputs, err := outputsOf(req)
	if err != nil {
		f.finish(r, err)
		return
	}
	proceed := func(fresh bool) {
		topic, err := f.find(req.Topic, req.Group, fresh)
		var parcels []wire.Parcel
		if err == nil {
			parcels, err = f.address(outputs, fresh)
		}
		if err != nil {
			f.finish(r, err)
		} else {
			f.sendForward(r, req, topic, parcels)
		}
	}
	cat := f.meta.Catalog()
	topic := cat.Topic(req.Topic)
	if topic == nil || topic.Group(req.Group) == nil || slices.ContainsFunc(outputs, func(p *api.Publish) bool { return cat.Topic(p.Topic) == nil }) {
		f.sync(r.deadline, proceed)
	} else {
		proceed(false)
	}
}

func outputsOf(req *api.Forward) ([]*api.Publish, *api.Error) {
	outputs, size := make([]*api.Publish, len(req.Publish)), 0
	for i := range req.Publish {
		var err *api.Error
		if outputs[i], err = req.Publish[i].Publish(); err != nil {
			return nil, err.Name.Errorf("message %d of the forward: %v", i+1, err)
		}
		size += api.RecordBytes(&outputs[i].Record)
	}
	return outputs, checkBatch("forward", len(outputs), size)
}

func (f *Frontend) address(outputs []*api.Publish, fresh bool) ([]wire.Parcel, *api.Error) {
	parcels := make([]wire.Parcel, len(outputs))
	for i, output := range outputs {
		topic, err := f.find(output.Topic, "", fresh)
		if err != nil {
			return nil, err
		}
		p, err := f.choosePartition(f.outlet(topic), output)
		if err != nil {
			return nil, err
		}
		parcels[i] = wire.Parcel{To: wire.ShardOf(topic.ID, p), Record: wire.Encode(nil, &output.Record)}
	}
	return parcels, nil
}

func (f *Frontend) sendForward(r request, req *api.Forward, topic *catalog.Topic, parcels []wire.Parcel) {
	fields, live, err := f.readReceipt(req.Receipt, topic, topic.Group(req.Group))
	if err != nil {
		f.finish(r, err)
		return
	} else if !live {
		f.finish(r, &api.Forwarded{Result: wire.LeaseLost.String()})
		return
	}
	op := &wire.Forward{Request: f.requestID("", nil), Group: fields.Group, Hold: fields.Hold, Parcels: parcels}
	f.start(&call{
		topic: topic, partition: fields.Shard.Partition(), group: req.Group, op: always(op), changes: true, deadline: r.deadline,
		done: func(result wire.Result, err *api.Error) {
			got, err := expect[*wire.Settled](result, err)
			if err != nil {
				f.finish(r, err)
				return
			}
			verdict := append(got.Verdicts, wire.LeaseLost)[0]
			if verdict == wire.OK {
				f.env.Counters.Forwarded++
			}
			f.finish(r, &api.Forwarded{Result: verdict.String()})
		},
	})
}
