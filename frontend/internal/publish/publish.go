// Package publish takes messages to the leaders of their partitions.
//
// Messages that reach one partition through one front end are stored in the order of their arrival, and
// the front end's own retries store none twice. For that the front end acts as a producer with numbered
// batches (producer.go). The SDK is a producer itself, so its batches are only passed on (batch.go).
//
// Start at [Publisher.Publish].
package publish

import (
	"cmp"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/internal/worklist"
)

// A Publisher holds the publishes of one front end that have no response yet.
type Publisher struct {
	env        *machine.Env
	router     *router.Router
	keys       *encryption.Keys
	batchBytes int
	id         wire.ProducerID
	window     window

	writers btree.Map[wire.TopicID, *topicWriter]
	unsent  worklist.List[*producer]              // Those that may have a batch to send at the next Flush.
	waiting btree.Map[string, []*deferredPublish] // By the name of a topic that the catalog lacks, oldest first.
	scratch []byte                                // For encoding one record at a time.
}

// A topicWriter has the front end's producers for one topic.
type topicWriter struct {
	topic     *catalog.Topic // The latest version that has been published to.
	producers []*producer    // By partition; nil until used.
	turn      int            // The partition that got the last message without a key.
}

// A pendingPublish is the request for one message.
type pendingPublish struct {
	admission.Request
	bundle *api.Bundled // The response of the bundle that the message is a part of, or nil. It tells bundles apart.
}

// A deferredPublish waits to learn whether its topic exists.
type deferredPublish struct {
	pendingPublish
	req  *api.Publish
	over bool // It has been passed on or refused.
}

// New returns a Publisher. Its producer id is
// random, so that no partition takes its batches for those from before a restart.
func New(env *machine.Env, rt *router.Router, keys *encryption.Keys, limits machine.Limits) *Publisher {
	return &Publisher{
		env: env, router: rt, keys: keys, batchBytes: limits.BatchBytes, id: wire.ProducerID(env.Rand.Uint64()),
		window: window{env: env, router: rt, capacity: limits.WindowBytes, queues: map[wire.TopicID]*topicQueue{}},
	}
}

// Publish adds a message to the next batch for its partition. [Publisher.Flush] sends that.
func (pb *Publisher) Publish(r admission.Request, req *api.Publish) {
	pb.publish(pendingPublish{Request: r}, req)
}

// Bundle publishes several messages, and answers for all of them at once.
func (pb *Publisher) Bundle(r admission.Request, req *api.Bundle) {
	response := &api.Bundled{Results: make([]api.Response, len(req.Records))}
	var parts router.FanOut
	for i, record := range req.Records {
		message := &api.Publish{Topic: req.Topic, Record: record}
		if i < len(req.Aliases) {
			message.Alias = req.Aliases[i]
		}
		parts.Add()
		part := r.Intercept(func(result api.Response) {
			response.Results[i] = result
			parts.Done()
		})
		pb.publish(pendingPublish{Request: part, bundle: response}, message)
	}
	parts.Then(func() { r.Finish(response) })
}

// Flush sends the batches that have gathered. It reports whether there were any.
func (pb *Publisher) Flush() bool {
	unsent := pb.unsent.Take()
	for _, p := range unsent {
		p.send()
	}
	started := pb.window.flush()
	return started || len(unsent) > 0
}

// CatalogChanged passes on the publishes whose topics have become known.
func (pb *Publisher) CatalogChanged() {
	for _, name := range pb.waiting.Keys() {
		pb.resumeDeferred(name)
	}
}

// Topics returns the topics that have been published to.
func (pb *Publisher) Topics() (topics []*catalog.Topic) {
	for _, w := range pb.writers.Values() {
		topics = append(topics, w.topic)
	}
	for _, q := range pb.window.turns {
		topics = append(topics, q.topic)
	}
	return topics
}

// AbandonTopic forgets a deleted topic, and refuses its batches that have not become calls yet.
func (pb *Publisher) AbandonTopic(id wire.TopicID, err *api.Error) {
	pb.window.abandon(id, err)
	w, found := pb.writers.Delete(id)
	if !found {
		return
	}
	for _, p := range w.producers {
		for p != nil && len(p.queued) > 0 {
			p.fail(p.dequeue(), err)
		}
	}
}

func (pb *Publisher) publish(r pendingPublish, req *api.Publish) {
	topic := pb.router.Catalog().Topic(req.Topic)
	if topic == nil {
		pb.deferPublish(r, req)
		return
	}
	if pb.waiting.Len() > 0 {
		pb.resumeDeferred(req.Topic) // Or this publish would overtake them.
	}
	pb.enqueue(r, req, topic)
}

// deferPublish keeps a publish until its topic appears in the catalog, or is known not to exist.
func (pb *Publisher) deferPublish(r pendingPublish, req *api.Publish) {
	pb.env.Reach(mark.PublishHeld)
	deferred := &deferredPublish{pendingPublish: r, req: req}
	earlier, _ := pb.waiting.Get(req.Topic)
	pb.waiting.Set(req.Topic, append(earlier, deferred))
	pb.router.SyncCatalog(r.Deadline, func(fresh bool) {
		pb.resumeDeferred(req.Topic)
		if deferred.over {
			return
		}
		deferred.over = true
		pb.trimDeferred(req.Topic)
		_, err := pb.router.Find(req.Topic, "", fresh)
		deferred.Finish(err)
	})
}

// resumeDeferred passes on all the publishes that wait for a topic, in order, if the catalog has it by now.
func (pb *Publisher) resumeDeferred(name string) {
	topic := pb.router.Catalog().Topic(name)
	if topic == nil {
		return
	}
	waiting, _ := pb.waiting.Delete(name)
	for _, deferred := range waiting {
		if !deferred.over {
			deferred.over = true
			pb.enqueue(deferred.pendingPublish, deferred.req, topic)
		}
	}
}

// trimDeferred drops the refused publishes from the front of a topic's list.
func (pb *Publisher) trimDeferred(name string) {
	waiting, _ := pb.waiting.Get(name)
	for len(waiting) > 0 && waiting[0].over {
		waiting = waiting[1:]
	}
	if len(waiting) == 0 {
		pb.waiting.Delete(name)
	} else {
		pb.waiting.Set(name, waiting)
	}
}

func (pb *Publisher) enqueue(r pendingPublish, req *api.Publish, topic *catalog.Topic) {
	w := pb.writerFor(topic)
	p, err := pb.choosePartition(w, req)
	if err == nil {
		err = cmp.Or(checkExpiry(topic, req), pb.checkVersion(&req.Record), pb.checkWritable(topic, p))
	}
	if err != nil {
		r.Finish(err)
		return
	}
	if w.producers[p] == nil {
		w.producers[p] = &producer{publisher: pb, writer: w, partition: p}
	}
	vault := pb.keys.Vault()
	pb.scratch = vault.Append(pb.scratch[:0], &req.Record)
	w.producers[p].add(r, pb.scratch, vault.IDTag(req.Alias))
}

// OutboxEntry returns a message for a partition's outbox to deliver to a topic: it goes where a publish would, and is encrypted alike.
func (pb *Publisher) OutboxEntry(topic *catalog.Topic, message *api.Publish) (wire.OutboxEntry, *api.Error) {
	p, err := pb.choosePartition(pb.writerFor(topic), message)
	// For a publish, its partition checks this. An outbox could not tell the client of a refusal.
	delay := wire.DelayUntil(message.At, pb.env.Wall, message.Delay)
	if ttl := time.Duration(topic.Settings.TTL); ttl > 0 && delay >= ttl {
		err = pb.router.Refusal(topic, 0, "", wire.DelayPastTTL)
	}
	if delay > api.MaxDelay || message.TTL > 0 && delay >= message.TTL {
		err = pb.router.Refusal(topic, 0, "", wire.TooFarAhead)
	}
	if err := cmp.Or(err, checkExpiry(topic, message), pb.checkVersion(&message.Record)); err != nil {
		return wire.OutboxEntry{}, err
	}
	return pb.entry(topic, p, &message.Record), nil
}

// UncheckedOutboxEntry is [Publisher.OutboxEntry] for a record that is already stored elsewhere, and cannot be refused.
func (pb *Publisher) UncheckedOutboxEntry(topic *catalog.Topic, record wire.Record) wire.OutboxEntry {
	p, _ := pb.choosePartition(pb.writerFor(topic), &api.Publish{Record: record}) // Only a partition that is named can be wrong.
	return pb.entry(topic, p, &record)
}

func (pb *Publisher) entry(topic *catalog.Topic, p wire.Partition, record *wire.Record) wire.OutboxEntry {
	return wire.OutboxEntry{To: wire.ShardOf(topic.ID, p), Record: pb.keys.Vault().Append(nil, record)}
}

func (pb *Publisher) writerFor(topic *catalog.Topic) *topicWriter {
	w, found := pb.writers.Get(topic.ID)
	if !found {
		w = &topicWriter{producers: make([]*producer, len(topic.Placement))}
		pb.writers.Set(topic.ID, w)
	}
	w.topic = topic
	return w
}

// choosePartition goes by the partition that a message names, else by its key, else by its id, so that a repeat
// meets the first copy. The other messages take turns among the partitions that have a leader.
func (pb *Publisher) choosePartition(w *topicWriter, req *api.Publish) (wire.Partition, *api.Error) {
	n := len(w.producers)
	key := cmp.Or(req.Key, req.ID)
	switch {
	case req.Partition != nil:
		return router.CheckPartition(w.topic, *req.Partition)
	case n == 1:
		return 0, nil
	case key != "":
		return api.PartitionOf(key, n), nil
	}
	for range n {
		p := w.nextTurn()
		if pb.router.Leader(wire.ShardOf(w.topic.ID, p)) != 0 {
			return p, nil
		}
	}
	return w.nextTurn(), nil
}

func (w *topicWriter) nextTurn() wire.Partition {
	w.turn = (w.turn + 1) % len(w.producers)
	return wire.Partition(w.turn)
}

// checkWritable refuses a publish that is known not to get its confirmation. It checks the key although the
// front end did so on admission: the catalog that a request has waited for may have brought a new keyring.
func (pb *Publisher) checkWritable(topic *catalog.Topic, p wire.Partition) *api.Error {
	if err := pb.keys.Locked(); err != nil {
		return err
	}
	if topic.Settings.Confirm != api.EveryReplica {
		return nil
	}
	if down := pb.router.NodesDown(topic.Placement[p].Replicas); len(down) > 0 {
		return api.Unavailable.Errorf("topic %q confirms on every replica, and these nodes of partition %d are down: %s; "+
			"nothing was stored. Start them, and send again", topic.Name, p, strings.Join(down, ", "))
	}
	return nil
}

// extendedRecords is what a refusal calls the records that need cluster version 2.
const extendedRecords = "a message with a subject, a priority or a time"

// checkVersion refuses a record that a node of the cluster might not be able to read.
func (pb *Publisher) checkVersion(record *wire.Record) *api.Error {
	if pb.env.Version >= wire.Version2 || !record.IsExtended() {
		return nil
	}
	return pb.router.NeedVersion(wire.Version2, extendedRecords)
}

// checkExpiry refuses a message that must never expire, if its topic would expire it.
func checkExpiry(topic *catalog.Topic, req *api.Publish) *api.Error {
	if req.NeverExpires && topic.Settings.TTL > 0 {
		return api.TopicExpires(topic.Name)
	}
	return nil
}

// countResults counts what became of a batch's messages, and returns an error for each cause for which some were refused.
func (pb *Publisher) countResults(topic *catalog.Topic, p wire.Partition, result *wire.Published, count int) map[wire.Cause]*api.Error {
	pb.env.Counters.Published += uint64(max(count-len(result.Exceptions), 0))
	var refusals map[wire.Cause]*api.Error
	for _, exception := range result.Exceptions {
		if exception.Cause == 0 {
			pb.env.Counters.Duplicates++
			continue
		}
		if refusals == nil {
			refusals = map[wire.Cause]*api.Error{}
		}
		if refusals[exception.Cause] == nil {
			refusals[exception.Cause] = pb.router.Refusal(topic, p, "", exception.Cause)
		}
	}
	return refusals
}

// noteLatency records how long some messages have taken, from their request's arrival to now.
func (pb *Publisher) noteLatency(r admission.Request, messages int) {
	pb.env.Latencies.Publish.Add(pb.router.Timeout()-r.Deadline.Sub(pb.env.Now), messages)
}
