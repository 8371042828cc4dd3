package frontend

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// batch passes on a batch whose client is its own producer.
func (f *Frontend) batch(r request, req *api.Batch) {
	if topic := f.meta.Catalog().Topic(req.Topic); topic != nil && (req.TopicID == 0 || req.TopicID == topic.ID) {
		f.passBatch(r, req, topic)
		return
	}
	f.sync(r.deadline, func(fresh bool) {
		switch topic, err := f.find(req.Topic, "", fresh); {
		case err != nil:
			f.finish(r, err)
		case req.TopicID == 0 || req.TopicID == topic.ID:
			f.passBatch(r, req, topic)
		case req.TopicID < topic.ID || fresh:
			f.finish(r, api.TopicNotFound.Errorf("the topic %q that the batch was made for has been deleted; make it again for the new one", req.Topic))
		default:
			f.finish(r, f.unavailable(nil, 0))
		}
	})
}

func (f *Frontend) passBatch(r request, req *api.Batch, topic *catalog.Topic) {
	response := &api.Batched{TopicID: topic.ID, Partitions: len(topic.Placement), Expires: topic.Settings.TTL > 0}
	if req.TopicID == 0 {
		f.finish(r, response)
		return
	}
	p, err := checkPartition(topic, int(req.Partition))
	if err == nil && req.Close {
		f.closeProducer(r, req, topic, response)
		return
	}
	if err == nil {
		err = f.checkWritable(topic, p)
	}
	if err != nil {
		f.finish(r, err)
		return
	}
	f.start(&call{topic: topic, partition: p, op: always(f.sealBatch(req.Publish)), changes: true, deadline: r.deadline, done: func(result wire.Result, err *api.Error) {
		published, err := expect[*wire.Published](result, err)
		if err != nil {
			f.finish(r, err)
			return
		}
		response.First, response.Exceptions, response.Refusals = published.First, published.Exceptions, f.account(topic, p, published, req.Count)
		f.confirmed(r, req.Count)
		f.finish(r, response)
	}})
}

// closeProducer passes on a close. At version 1 there is nothing to do, since partitions bound their producers by number.
func (f *Frontend) closeProducer(r request, req *api.Batch, topic *catalog.Topic, response *api.Batched) {
	if f.env.Version < wire.Version2 {
		f.finish(r, response)
		return
	}
	op := &wire.CloseProducer{Producer: req.Producer}
	f.start(&call{topic: topic, partition: req.Partition, op: always(op), changes: true, deadline: r.deadline, done: func(_ wire.Result, err *api.Error) {
		if err != nil {
			f.finish(r, err)
		} else {
			f.finish(r, response)
		}
	}})
}
