package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// unblockKeys follows what docs/unstuck.md says of "group retry" and "group reject".
func (r *rehearsal) unblockKeys() {
	r.Plan.Limits.WALBytes = 64 << 10
	r.found()
	p := r.newPatron()
	p.open("orders", api.Settings{"partitions": "2"}, api.Settings{"backoff": "1h", "dlq": deadTopic})
	p.unblockByKey()
	p.group = "strict"
	p.open("ledger", api.Settings{"partitions": "2"}, api.Settings{"backoff": "1h", "dlq": deadTopic, "order": "partition"})
	p.unblockByPartition()
}

// publishKeys stores a message with each key in a partition, whichever the key would choose.
func (p *patron) publishKeys(partition int, keys ...string) {
	for _, key := range keys {
		p.must(&api.Publish{Topic: p.topic, Partition: &partition, Record: p.copies(1, 0, wire.Record{Key: key})[0]})
	}
}

// blockAll nacks the first message of each key, or of each partition, and returns how many those are.
func (p *patron) blockAll(reason string) (blocked int) {
	for {
		got := p.must(p.fetch(1)).(*api.Messages).Messages
		if len(got) == 0 {
			return blocked
		}
		nack := p.verb(wire.Nack, got...)
		nack.Reason = reason
		p.must(nack)
		blocked++
	}
}

func (p *patron) onKey(action api.Action, key string) *api.Admin {
	req := p.action(action)
	req.Key = &key
	return req
}

func (p *patron) expectUnblocked(response api.Response, want uint64) {
	p.expect("the count of a retry or a reject", response.(*api.Unblocked).Count, want)
}

// ackKeys acks all that the group has, and requires that those messages have some keys.
func (p *patron) ackKeys(want ...string) {
	var keys []string
	for _, m := range p.ackAll(len(want)) {
		keys = append(keys, m.Key)
	}
	slices.Sort(keys)
	p.expect("the keys that are no longer blocked", keys, want)
}

func (p *patron) unblockByKey() {
	p.publishKeys(0, "split", "split", "hopeless", "hopeless", "hopeless", "other")
	p.publishKeys(1, "split", "further")
	p.must(&api.Publish{Topic: p.topic, Record: p.copies(1, 0, wire.Record{Key: "delayed", Delay: time.Hour})[0]})
	p.expect("the number of blocked keys", p.blockAll("supplier is down"), 5)

	p.expectUnblocked(p.must(p.onKey(api.GroupRetry, "unheard-of")), 0)
	p.expectUnblocked(p.must(p.onKey(api.GroupReject, "delayed")), 0)
	p.expectUnblocked(p.mustDespiteCrash(p.onKey(api.GroupRetry, "split")), 2)
	p.ackKeys("split", "split", "split")

	// A reject that is sent again must spare the next message of the key, which has failed meanwhile.
	reject := p.onKey(api.GroupReject, "hopeless")
	reject.Reason = "given up by hand"
	p.expectUnblocked(p.mustDespiteCrash(reject), 1)
	p.expect("the number of keys that are blocked anew", p.blockAll("still down"), 1)
	p.expectUnblocked(p.must(reject), 1)
	p.expect("the dead letters after a reject and its retry", p.showGroup().DeadLettered, uint64(1))
	p.expectUnblocked(p.must(p.onKey(api.GroupReject, "hopeless")), 1)
	p.ackKeys("hopeless")
	p.awaitOutboxes(p.topic, time.Second)
	p.expect("the reasons of rejected messages", p.must(p.action(api.DLQList)).(*api.DeadLetters).Reasons,
		[]api.ReasonCount{{Reason: "given up by hand", Count: 1}, {Reason: "still down", Count: 1}})

	p.expectUnblocked(p.mustDespiteCrash(p.action(api.GroupRetry)), 2)
	p.ackKeys("further", "other")
	p.expect("the messages that still wait for their delay", p.showGroup().Waiting, uint64(1))
}

func (p *patron) unblockByPartition() {
	p.publishKeys(0, "first", "second")
	p.publishKeys(1, "third", "fourth")
	p.expect("the number of blocked partitions", p.blockAll("supplier is down"), 2)
	p.mustFail(p.onKey(api.GroupReject, "first"), api.BadRequest, "order partition")
	reject := p.action(api.GroupReject)
	reject.Partition = new(1)
	p.expectUnblocked(p.must(reject), 1)
	p.ackKeys("fourth")
	p.expectUnblocked(p.must(p.action(api.GroupRetry)), 1)
	p.ackKeys("first", "second")
}
