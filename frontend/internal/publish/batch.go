package publish

import (
	"cmp"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// Batch passes on a batch whose client is its own producer. The batch names its topic's id,
// so that a retry cannot reach a new topic of the same name, which would store it again.
func (pb *Publisher) Batch(r admission.Request, req *api.Batch) {
	if topic := pb.router.Catalog().Topic(req.Topic); topic != nil && madeFor(req, topic) {
		pb.passOn(r, req, topic)
		return
	}
	pb.router.SyncCatalog(r.Deadline, func(fresh bool) {
		topic, err := pb.router.Find(req.Topic, "", fresh)
		switch {
		case err != nil:
			r.Finish(err)
		case madeFor(req, topic):
			pb.passOn(r, req, topic)
		case req.TopicID < topic.ID || fresh: // Ids only grow, so even a stale catalog proves that a lower one is gone.
			r.Finish(api.TopicNotFound.Errorf("the topic %q that the batch was made for has been deleted; make it again for the new one",
				req.Topic))
		default:
			r.Finish(pb.router.ManagerUnavailable())
		}
	})
}

func madeFor(req *api.Batch, topic *catalog.Topic) bool {
	return req.TopicID == 0 || req.TopicID == topic.ID
}

func (pb *Publisher) passOn(r admission.Request, req *api.Batch, topic *catalog.Topic) {
	response := &api.Batched{TopicID: topic.ID, Partitions: len(topic.Placement), Expires: topic.Settings.TTL > 0}
	if req.TopicID == 0 { // The client only asks about the topic.
		r.Finish(response)
		return
	}
	p, err := router.CheckPartition(topic, int(req.Partition))
	if err != nil {
		r.Finish(err)
		return
	}
	if req.Close {
		pb.closeProducer(r, req, topic, response)
		return
	}
	if err := cmp.Or(pb.checkBatchVersion(req), pb.checkWritable(topic, p)); err != nil {
		r.Finish(err)
		return
	}
	pb.window.start(&router.Call{
		Topic: topic, Partition: p, Op: pb.encryptBatch(req.Publish), Changes: true, Deadline: r.Deadline,
		Done: func(result wire.Result, err *api.Error) {
			published, err := router.Expect[*wire.Published](result, err)
			if err != nil {
				r.Finish(err)
				return
			}
			response.First = published.First
			response.Exceptions = published.Exceptions
			response.Refusals = pb.countResults(topic, p, published, req.Count)
			pb.noteLatency(r, req.Count)
			r.Finish(response)
		},
	}, len(req.Records))
}

// checkBatchVersion is [Publisher.checkVersion] for a batch.
func (pb *Publisher) checkBatchVersion(req *api.Batch) *api.Error {
	if pb.env.Version >= wire.Version2 {
		return nil
	}
	for _, raw := range (wire.Batch{Count: req.Count, Records: req.Records}).All() {
		if raw.Head().Extended {
			return pb.router.NeedVersion(wire.Version2, extendedRecords)
		}
	}
	return nil
}

// closeProducer tells a partition that it can forget a producer. At cluster
// version 1 there is nothing to do, since partitions bound their producers by number.
func (pb *Publisher) closeProducer(r admission.Request, req *api.Batch, topic *catalog.Topic, response *api.Batched) {
	if pb.env.Version < wire.Version2 {
		r.Finish(response)
		return
	}
	pb.router.Start(&router.Call{
		Topic: topic, Partition: req.Partition, Op: &wire.CloseProducer{Producer: req.Producer}, Changes: true, Deadline: r.Deadline,
		Done: func(_ wire.Result, err *api.Error) {
			if err != nil {
				r.Finish(err)
				return
			}
			r.Finish(response)
		},
	})
}

// encryptBatch returns a client's batch as brokers get it.
func (pb *Publisher) encryptBatch(batch wire.Publish) *wire.Publish {
	const usualGrowth = 48 // Bytes that encryption adds to a record.
	vault := pb.keys.Vault()
	if vault == nil {
		return &batch
	}
	var codec wire.Codec
	var record wire.Record
	encrypted := make(wire.Records, 0, len(batch.Records)+usualGrowth*batch.Count)
	for _, raw := range (wire.Batch{Count: batch.Count, Records: batch.Records}).All() {
		record = wire.Record{}
		_ = codec.Decode(raw, &record) // The request's validation has decoded it before.
		pb.scratch = vault.Append(pb.scratch[:0], &record)
		encrypted = encrypted.Append(pb.scratch)
	}
	batch.Records = encrypted
	return &batch
}
