package reference

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// publishes has all publishes of one content.
type publishes struct {
	sent     int
	mayStore int // Those that have not been told that nothing was stored.
	stored   int
	outcomes []*outcome
}

// An outcome is what a partition has decided on one publish. It explains one answer.
type outcome struct {
	queuetest.Publication
	shard    wire.Shard
	answered bool
}

// refusals has the error that a client must get for each cause.
var refusals = map[wire.Cause]api.Kind{
	wire.DedupFull: api.TooManyRequests, wire.DelaysFull: api.TooManyRequests, wire.TopicFull: api.TopicFull, wire.DelayPastTTL: api.BadRequest,
	wire.MemoryFull: api.TooManyRequests,
}

func recordsOf(batch *api.Batch) wire.Batch {
	return wire.Batch{Count: min(batch.Count, len(batch.Records)), Records: batch.Records}
}

func (k *Checker) publishesOf(c content) *publishes {
	all := k.publishes[c]
	if all == nil {
		all = &publishes{}
		k.publishes[c] = all
	}
	return all
}

// allow lets a message be stored once more.
func (k *Checker) allow(record wire.Record) {
	all := k.publishesOf(k.decrypter.contentOf(record))
	all.sent++
	all.mayStore++
}

// decided requires that a message is stored no more often than it was published.
func (k *Checker) decided(p *queuetest.Partition, decision queuetest.Publication) {
	all := k.publishesOf(k.decrypter.contentOfStored(decision.Record))
	all.outcomes = append(all.outcomes, &outcome{Publication: decision, shard: p.Shard})
	if decision.Stored {
		all.stored++
	}
	if all.stored > all.mayStore {
		k.cluster.Fail(cluster.Answered, "%s stores %q at offset %d. That makes %d copies, and of its %d publishes only %d may have stored it",
			k.cluster.ShardName(p.Shard), cluster.MessageName(k.decrypter.record(decision.Record).Body), decision.Offset,
			all.stored, all.sent, all.mayStore)
	}
}

func (k *Checker) checkBundle(r *request, req *api.Bundle, response api.Response) string {
	bundled, _ := response.(*api.Bundled)
	if bundled != nil && len(bundled.Results) != len(req.Records) {
		return fmt.Sprintf("it has %d results for %d messages", len(bundled.Results), len(req.Records))
	}
	for i, record := range req.Records {
		if bundled != nil {
			response = bundled.Results[i]
		}
		if problem := k.checkPublish(r, &api.Publish{Topic: req.Topic, Record: record}, response); problem != "" {
			return fmt.Sprintf("for message %d, %s", i+1, problem)
		}
	}
	return ""
}

func (k *Checker) checkPublish(r *request, req *api.Publish, response api.Response) string {
	all := k.publishesOf(k.decrypter.contentOf(req.Record))
	got, _ := response.(*api.Published)
	err, _ := response.(*api.Error)
	if got != nil && got.Duplicate || err != nil && err.Name != api.OutcomeUnknown {
		all.mayStore--
	}
	switch {
	case all.stored > all.mayStore:
		return "the message has been stored, and no other publish of it explains that"
	case got != nil:
		return k.checkConfirmation(r, req, got, all)
	case err != nil:
		return checkRefusal(r, err, all)
	default:
		return fmt.Sprintf("that is a %T", response)
	}
}

func (k *Checker) checkConfirmation(r *request, req *api.Publish, got *api.Published, all *publishes) string {
	i := slices.IndexFunc(all.outcomes, func(o *outcome) bool {
		topic := k.topics[o.shard.Topic()]
		samePlace := topic.Name == req.Topic && o.shard.Partition() == got.Partition && o.Offset == got.Offset
		return samePlace && o.Stored != got.Duplicate && o.ByAlias == got.ByAlias && o.At > r.moment && !o.answered
	})
	if i < 0 || got.Topic != req.Topic {
		return "no entry since the request has decided that"
	}
	o := all.outcomes[i]
	o.answered = true
	k.confirmed[o.shard] = max(k.confirmed[o.shard], o.Offset)
	return k.checkPartitionChoice(req, o.shard)
}

// checkPartitionChoice requires that a message goes to the partition that it names, or else to that of its key or its id.
func (k *Checker) checkPartitionChoice(req *api.Publish, to wire.Shard) string {
	want := int(to.Partition())
	topic := k.topics[to.Topic()]
	if req.Partition != nil {
		want = *req.Partition
	} else if key := cmp.Or(req.Key, req.ID); key != "" && topic != nil {
		want = kafkaPartition(key, len(topic.Placement))
	}
	if want != int(to.Partition()) {
		return fmt.Sprintf("the message belongs in partition %d, and has gone to %d", want, to.Partition())
	}
	return ""
}

// kafkaPartition is Kafka's default partitioner: the positive part of a key's 32-bit MurmurHash2, modulo the partitions.
// It is written here again so that a bug in the product's would show.
func kafkaPartition(key string, partitions int) int {
	const seed, multiplier, wordBytes = 0x9747b28c, 0x5bd1e995, 4
	hash := seed ^ uint32(len(key))
	for chunk := range slices.Chunk([]byte(key), wordBytes) {
		var padded [wordBytes]byte
		copy(padded[:], chunk)
		word := binary.LittleEndian.Uint32(padded[:])
		if len(chunk) < wordBytes {
			hash ^= word
			hash *= multiplier
			break
		}
		word *= multiplier
		word ^= word >> 24
		hash *= multiplier
		hash ^= word * multiplier
	}
	hash ^= hash >> 13
	hash *= multiplier
	hash ^= hash >> 15
	return int(hash&0x7fffffff) % partitions
}

// checkRefusal requires that a partition's refusal reaches the client under its own name, and that only a partition says that it is full.
func checkRefusal(r *request, err *api.Error, all *publishes) string {
	explains := func(o *outcome) bool { return o.At > r.moment && refusals[o.Cause] == err.Name }
	if err.Name == api.OutcomeUnknown || slices.ContainsFunc(all.outcomes, explains) {
		return ""
	}
	if err.Name == api.TopicFull || all.sent == 1 && len(all.outcomes) > 0 {
		return "no entry since the request has refused the message for that reason"
	}
	return ""
}

func (k *Checker) checkBatch(req *api.Batch, got *api.Batched) string {
	if req.TopicID == 0 || req.Close {
		return ""
	}
	p := k.model.Partition(wire.ShardOf(req.TopicID, req.Partition))
	if p == nil || p.Batch(req.Producer, req.Sequence) == nil {
		return "the partition has not taken the batch"
	}
	want := p.Batch(req.Producer, req.Sequence)
	if got.First != want.First || !slices.Equal(got.Exceptions, want.Exceptions) {
		return fmt.Sprintf("the partition has decided %+v, and not %+v", *want, *got)
	}
	for _, exception := range want.Exceptions {
		name, known := refusals[exception.Cause]
		if refusal := got.Refusals[exception.Cause]; known && (refusal == nil || refusal.Name != name) {
			return fmt.Sprintf("message %d must be refused with %s, and is with %v", exception.Position+1, name, refusal)
		}
	}
	return ""
}
