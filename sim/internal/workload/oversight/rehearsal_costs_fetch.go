package oversight

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file has the scenes of the rehearsal "costs" that are about a leader's rounds: what it reads for them, and when it starts one.

// countWaits requires that a fetch which finds nothing takes no entry, and that the end of a lease takes just one. The group must be empty.
func (m *workMeter) countWaits() {
	const lease = 2 * machine.TickInterval
	m.expectCost("an empty fetch", callOnly(), func() { m.must(m.fetch(1)) })

	poll := m.fetch(1)
	poll.Wait = api.Duration(time.Second)
	poll.Lease = api.Duration(lease)
	woken := cost{calls: 3, commands: commandCount{"Publish": 1, "LeaseAssignment": 1}, candidates: 1}
	m.expectCost("a fetch that a publish wakes", woken, func() {
		waiting := m.send(poll)
		m.Sleep(2 * roundTime)
		m.must(m.batch(m.plain(1)))
		m.collect(atOnce, waiting...)
	})

	redelivery := cost{calls: 2, commands: commandCount{bareStamp: 1, "LeaseAssignment": 1}, candidates: 1, waits: lease + machine.TickInterval}
	m.expectCost("a fetch that waits for a lease to end", redelivery, func() {
		waiting := m.send(poll)
		// A request that reaches the leader while the stamp is on its way must not cause a second one.
		m.Within(redelivery.waits+atOnce, glance, func() bool { return m.seen.entries > 0 })
		m.Connect(m.client.Name, m.leader()).Post(&api.Read{Topic: m.topic}, func(api.Response) {})
		m.collect(atOnce, waiting...)
	})

	m.refuseNextProposal()
	redelivery.waits += machine.TickInterval
	poll.Lease = 0
	m.expectCost("the end of a lease whose first entry is dropped", redelivery, func() { m.take(poll) })
}

// repeatEmptyFetch requires that the late copy of a fetch which was told "empty" leases nothing, since nobody waits for it.
func (m *workMeter) repeatEmptyFetch() {
	m.must(m.fetch(1))
	late := m.lastCall
	m.must(m.fetch(1))
	m.must(m.batch(m.plain(1)))
	m.expectCost("the late copy of an empty fetch", callOnly(), func() { m.repeatFrame(late) })
}

// refill leaves the topic with only some messages, whose keys are the letters of a pattern that repeats. A space stands for no key.
func (m *workMeter) refill(count, size int, pattern string) {
	m.must(&api.Admin{Action: api.TopicPurge, Topic: m.topic})
	records := m.copies(count, size, wire.Record{})
	for i := range records {
		records[i].Key = strings.TrimSpace(string(pattern[i%len(pattern)]))
	}
	m.must(m.batch(records))
}

// takeKey requires that a fetch is filled with the messages of one key.
func (m *workMeter) takeKey(key string, count int) []api.Message {
	messages := m.take(m.fetch(count))
	for _, message := range messages {
		m.expect("the key of a message in a fetch that one key can fill", message.Key, key)
	}
	return messages
}

// countKeyedFetches requires that a fetch takes all that it can of one key, and that the leader reads ahead only when that needs it.
func (m *workMeter) countKeyedFetches() {
	const (
		backlog = 200
		wanted  = 10
		growth  = 8 // Each step of reading ahead multiplies what has been read by this much.
	)
	m.refill(backlog, 0, "a")
	m.expectCost("a fetch from a backlog of one key", oneRound(wanted), func() { m.takeKey("a", wanted) })

	m.refill(backlog, 0, "a ")
	m.expectCost("a fetch that messages without a key help to fill", oneRound(wanted), func() { m.take(m.fetch(wanted)) })

	m.refill(backlog, 0, "ab")
	m.expectCost("a fetch from a backlog of two keys", oneRound(growth*wanted), func() { m.takeKey("a", wanted) })
	m.expectCost("a fetch of the key that was passed over", oneRound(wanted), func() { m.takeKey("b", wanted) })

	m.refill(backlog, 0, "abbbbbbbbbbbbbbbbbbb")
	nack := m.verb(wire.Nack, m.takeKey("a", 1)...)
	nack.Delay = new(api.Duration(0))
	m.must(nack)
	m.expectCost("a fetch of a rare key that has come back", oneRound(backlog), func() { m.takeKey("a", wanted) })
}

// countBlockedFetch requires that the rounds grow while they pass a blocked key, and shrink again afterwards.
func (m *workMeter) countBlockedFetch() {
	const (
		blocked = 600
		rounds  = 5 // The first reads one message, the second 64 more, and each further one twice as many.
		// A candidate is logged by how it differs from the one before, which takes three bytes here.
		bytesPerCandidate = 5
		halvings          = 10 // So many ordinary rounds undo that growth.
	)
	m.refill(blocked, 0, "a")
	m.must(m.batch(m.copies(1, 0, wire.Record{Key: "b"})))
	m.takeKey("a", 1)
	growing := cost{calls: 1, commands: commandCount{"LeaseAssignment": rounds}, orFewer: true, candidates: blocked}
	growing.bytes = blocked * bytesPerCandidate
	m.expectCost("a fetch behind a blocked key", growing, func() { m.takeKey("b", 1) })

	m.must(m.batch(m.plain(2 * halvings)))
	for range halvings {
		m.take(m.fetch(1))
	}
	m.expectCost("a fetch long after a blocked key", oneRound(1), func() { m.take(m.fetch(1)) })
}

// fetchFromNewGroup fetches from groups as soon as the front end knows them, which is before the partition does.
// Then it deletes each under a fetch that waits.
func (m *workMeter) fetchFromNewGroup() {
	for i := range 2 {
		group := fmt.Sprint("new-", i)
		creation := m.send(&api.Admin{Action: api.GroupCreate, Topic: m.topic, Group: group})
		m.Within(soon, glance, func() bool { return m.frontend.Process.Node.Catalog().Topic(m.topic).Group(group) != nil })
		m.collect(5*roundTime, m.send(&api.Fetch{Topic: m.topic, Group: group})...)
		m.collect(soon, creation...)

		m.must(&api.Admin{Action: api.GroupPause, Topic: m.topic, Group: group})
		waiting := m.send(&api.Fetch{Topic: m.topic, Group: group, Wait: api.Duration(10 * time.Second)})[0]
		m.Sleep(3 * roundTime)
		m.must(&api.Admin{Action: api.GroupDelete, Topic: m.topic, Group: group})
		m.require(atOnce, "the fetch from a deleted group has ended", func() bool { return waiting.response != nil })
		m.requireOutcome(waiting.request, waiting.response, api.GroupNotFound)
	}
}

// countHeldFetches requires that a fetch takes no entry while its partition is held by another, or its group is paused.
func (m *workMeter) countHeldFetches() {
	m.open("serial", nil, api.Settings{"order": "partition"})
	m.must(m.batch(m.plain(3)))
	first := m.take(m.fetch(1))
	m.expectCost("a fetch from a partition that another holds", callOnly(), func() { m.must(m.fetch(1)) })
	m.must(m.action(api.GroupPause))
	m.must(m.verb(wire.Ack, first...))
	m.expectCost("a fetch from a paused group", callOnly(), func() { m.must(m.fetch(1)) })
}

// repeatFetchOfPartitions requires that a repeated fetch finds the partition of its first try at once, though another has messages too.
func (m *workMeter) repeatFetchOfPartitions() {
	m.open("wide", api.Settings{"partitions": "2"}, nil)
	m.collect(atOnce, m.send(m.publishes(m.plain(2))...)...)
	fetch := m.fetch(1)
	fetch.RequestID = "wide"
	first := m.must(fetch)
	again := m.send(fetch)[0]
	m.collect(4*roundTime, again)
	m.expect("the messages of a repeated fetch", again.response, first)
}

// countRepliesRead requires that a leader reads one reply's worth for a fetch, and
// four when it has to look ahead. It is for a stage whose replies hold only a few messages.
func (m *workMeter) countRepliesRead() {
	const (
		backlog, size = 100, 100
		overhead      = 32 // A message takes at least this much more of a reply than its body.
		replies       = 4
	)
	perReply := m.Plan.Limits.ReplyBytes / (size + overhead)
	m.open("bulky", nil, nil)
	m.refill(backlog, size, "a")
	m.expectCost("a fetch of more than fits in a reply", oneRound(perReply), func() { m.must(m.fetch(backlog)) })
	m.must(m.batch(m.copies(1, size, wire.Record{Key: "b"})))
	passing := cost{calls: 1, commands: commandCount{"LeaseAssignment": 2 + backlog/(replies*perReply)}, orFewer: true, candidates: backlog}
	m.expectCost("a fetch behind large messages of a blocked key", passing, func() { m.takeKey("b", 1) })

	m.open("bulky-keys", nil, nil)
	m.refill(backlog, size, "ab")
	m.expectCost("a fetch that looks ahead among large messages", oneRound(replies*perReply), func() { m.must(m.fetch(backlog)) })
}

// countSweeps requires that a leader gets past delayed and expired messages in a few rounds, with no fetch to make it.
// It must log none of the messages that it cannot pass.
func (m *workMeter) countSweeps() {
	const (
		delayed, expiring, lasting = 100, 200, 100
		ttl                        = 3 * machine.TickInterval
		rounds                     = 4 // They read 1, 65 and 129 messages, and then the rest.
	)
	m.open("sweeps", nil, nil)
	batch := m.batch(slices.Concat(
		m.copies(delayed, 0, wire.Record{Delay: time.Hour}),
		m.copies(expiring, 0, wire.Record{TTL: ttl}),
		m.copies(lasting, 0, wire.Record{TTL: time.Hour})))
	passing := cost{calls: 1, commands: commandCount{"Publish": 1, "LeaseAssignment": 1}, orFewer: true, candidates: 1}
	m.expectCost("a batch that begins with delayed messages", passing, func() { m.must(batch) })

	dropping := cost{commands: commandCount{"LeaseAssignment": rounds}, orFewer: true, candidates: expiring, waits: ttl + machine.TickInterval}
	m.expectCost("the expiry of messages that nobody fetches", dropping, func() { m.Sleep(dropping.waits) })
	m.expect("the messages that have expired unfetched", m.showGroup().Expired, uint64(expiring))

	seen, _ := m.measure(func() { m.take(m.fetch(1)) })
	m.expect("the entries of a fetch behind messages that have been swept", seen.entries, 1)
	m.must(&api.Admin{Action: api.TopicPurge, Topic: m.topic}) // Tidying its delays would take an entry during a later count.
}

// countSegmentReads requires that a leader reads a fetch's messages from its disk once, and those that lie close together in one go.
func (m *workMeter) countSegmentReads() {
	const batches, perBatch = 8, 50
	m.open("stored", nil, api.Settings{"order": "none"})
	for range batches {
		m.must(m.batch(m.plain(perBatch)))
	}
	undo := m.leader().AddChance(mark.EarlyCheckpoint, 100, m.client.RNG)
	m.Sleep(machine.TickInterval + atOnce)
	undo()

	var messages []api.Message
	m.expectReads("a fetch of consecutive messages", 1, func() { messages = m.take(m.fetch(batches * perBatch)) })
	scattered := []api.Message{messages[0], messages[60], messages[120], messages[len(messages)-1]}
	m.must(m.verb(wire.Release, scattered...))
	m.expectReads("a fetch of three near messages and a far one", 2, func() { m.take(m.fetch(len(scattered))) })
	m.expectReads("a read", 1, func() { m.must(&api.Read{Topic: m.topic, From: api.Position{Offset: perBatch}}) })
	m.expectReads("a read at the end", 0, func() { m.must(&api.Read{Topic: m.topic, From: api.Position{Offset: batches*perBatch + 1}}) })
}

func (m *workMeter) expectReads(what string, want uint64, action func()) {
	reads := func(c machine.Counters) uint64 { return c.SegmentReads }
	before := m.sum(reads)
	action()
	m.expect("the reads of segments for "+what, m.sum(reads)-before, want)
}
