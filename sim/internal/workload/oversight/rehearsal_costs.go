package oversight

import (
	"fmt"
	"net/http"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

const (
	// costBatchBytes is the size at which batches and shipments close. Two messages of halfBatchBytes fill one.
	costBatchBytes = 1024
	halfBatchBytes = 520
	// arrivalTime is enough for a request to reach its front end and be passed on. It is less than a third of a publish's round.
	arrivalTime = 700 * time.Microsecond
)

// countCosts requires that each kind of request takes just the calls, entries and reads that docs/architecture.md gives it,
// and that none waits for a tick or a resend. The scenes about fetches are in rehearsal_costs_fetch.go.
func (r *rehearsal) countCosts() {
	r.Plan.Limits.WALBytes = 256 << 10 // No checkpoint starts unasked.
	r.Plan.Limits.IndexBytes = 1       // A read of a segment returns no batch that it was not asked for.
	r.Plan.Limits.BatchBytes = costBatchBytes
	r.found()
	m := r.newPatron().startMeter()
	m.group = queueGroup
	m.open("orders", nil, nil)
	m.countBatches()
	m.countBundle()
	m.shareBatchWithAlias()
	m.countRepeats()
	m.countWaits()
	m.repeatEmptyFetch()
	m.countKeyedFetches()
	m.countBlockedFetch()
	m.fetchFromNewGroup()
	m.countHeldFetches()
	m.repeatFetchOfPartitions()
	m.countSweeps()
	m.countSegmentReads()
	m.countShipments()
	m.refuseShipment()
	m.dropProposal(api.Majority)
	m.dropProposal(api.EveryReplica)
	m.expectCost("an idle cluster", cost{waits: soon}, func() { m.Sleep(soon) })
}

// countBatches follows the rule that the next batch gathers while the last is on its way, and that no timer fills one.
func (m *workMeter) countBatches() {
	const maxInFlight = 8
	batches := func(count int) cost { return cost{calls: count, commands: commandCount{"Publish": count}} }
	m.expectCost("a publish", batches(1), func() { m.must(m.publishes(m.plain(1))[0]) })
	m.expectCost("a burst of small publishes", batches(1), func() { m.collect(atOnce, m.send(m.publishes(m.plain(10))...)...) })

	twoEntries := batches(maxInFlight + 2)
	twoEntries.entries = 2
	m.expectCost("a burst that fills ten batches", twoEntries, func() {
		orders := m.sendAndCount(m.copies(2*(maxInFlight+2), halfBatchBytes, wire.Record{}), maxInFlight)
		m.collect(atOnce, orders...)
	})
	m.expectCost("two publishes that follow a larger batch", batches(2), func() {
		orders := m.sendAndCount(m.plain(3), 1)
		orders = append(orders, m.sendAndCount(m.plain(1), 1)...)
		orders = append(orders, m.sendAndCount(m.plain(1), 1)...)
		m.collect(atOnce, orders...)
	})
	m.expectCost("three publishes that follow each other closely", batches(3), func() {
		orders := m.sendAndCount(m.plain(1), 1)
		orders = append(orders, m.sendAndCount(m.plain(1), 2)...)
		orders = append(orders, m.sendAndCount(m.plain(1), 2)...)
		m.collect(atOnce, orders...)
	})
}

// sendAndCount publishes some records, and requires that so many batches have left in all once the front end has them.
func (m *workMeter) sendAndCount(records []wire.Record, batches int) []*order {
	orders := m.send(m.publishes(records)...)
	m.Sleep(arrivalTime)
	m.expect("the number of batches that have left before any answer", m.seen.calls, batches)
	return orders
}

// countBundle requires that the messages of one SQS request share a batch, though they overfill it.
func (m *workMeter) countBundle() {
	var entries []sqshttp.Params
	for i, record := range m.copies(4, halfBatchBytes, wire.Record{}) {
		entries = append(entries, sqshttp.Params{"Id": fmt.Sprint(i), "MessageBody": string(record.Body)})
	}
	params := sqshttp.Params{"QueueUrl": "http://detq/" + cluster.SQSAccount + "/" + m.topic, "Entries": entries}
	m.expectCost("a batch of SQS", oneCommand("Publish"), func() { m.callSQS(cluster.DefaultUser, "SendMessageBatch", params, http.StatusOK) })
}

// shareBatchWithAlias requires that an alias applies to its own message, and not to one that comes before it in the batch.
func (m *workMeter) shareBatchWithAlias() {
	withID := func(id, alias string) api.Request {
		return &api.Publish{Topic: m.topic, Alias: alias, Record: m.copies(1, 0, wire.Record{ID: id})[0]}
	}
	m.must(withID("known", ""))
	orders := m.send(withID("first", ""), withID("second", "unknown"), withID("third", ""), withID("fourth", "known"))
	m.collect(atOnce, orders...)
	for i, o := range orders {
		m.expect("whether a message is a duplicate by its alias", o.response.(*api.Published).Duplicate, i == len(orders)-1)
	}
}

// countRepeats requires that a request which has been applied, or is on its way, takes no second entry.
func (m *workMeter) countRepeats() {
	fetch := m.fetch(10)
	fetch.RequestID = "fetch"
	var messages []api.Message
	m.expectCost("a fetch", oneRound(10), func() { messages = m.take(fetch) })
	m.expectCost("a repeated fetch", callOnly(), func() { m.expect("the messages of a repeated fetch", m.take(fetch), messages) })

	ack := m.verb(wire.Ack, messages...)
	ack.RequestID = "ack"
	twoCalls := cost{calls: 2, commands: commandCount{"Settle": 1}}
	m.expectCost("an ack that is sent twice at once", twoCalls, func() { m.collect(atOnce, m.send(ack, ack)...) })
	m.expectCost("a repeated ack", callOnly(), func() { m.must(ack) })

	batch := m.batch(m.plain(1))
	m.expectCost("a batch", oneCommand("Publish"), func() { m.must(batch) })
	m.expectCost("a repeated batch", callOnly(), func() { m.must(batch) })
	m.expectCost("a read", callOnly(), func() { m.must(&api.Read{Topic: m.topic}) })

	// A client repeats a fetch when it has given its first try up, so the later copy is the one to answer.
	fetch = m.fetch(1)
	fetch.RequestID = "twice"
	tries := m.send(fetch, fetch)
	m.collect(atOnce, tries[1])
	m.collect(soon+atOnce, tries[0])

	purge := &api.Admin{Action: api.TopicPurge, Topic: m.topic, RequestID: "purge"}
	m.must(purge)
	seen, _ := m.measure(func() { m.must(purge) })
	m.expect("the entries of a repeated purge", seen.entries, 0)
}

// countShipments requires that forwards and dead letters go in full shipments, each as soon as the one before is confirmed.
func (m *workMeter) countShipments() {
	const shipments = 3
	m.open("jobs", nil, api.Settings{"order": "none"})
	m.must(m.batch(m.copies(2*shipments+2, halfBatchBytes, wire.Record{})))
	messages := m.take(m.fetch(2*shipments + 2))
	relayed := func(cause string) cost {
		return cost{calls: 1, commands: commandCount{cause: 1, "Ship": shipments, "ClearOutbox": shipments}}
	}

	var outputs []api.Outgoing
	for _, record := range m.copies(2*shipments, halfBatchBytes, wire.Record{}) {
		outputs = append(outputs, api.Outgoing{Topic: "orders", BodyBase64: record.Body})
	}
	m.expectCost("a forward", relayed("Forward"), func() { m.must(m.forward(messages[0], outputs...)) })

	// The first dead letter has its topic created, and goes on without the relay's backoff of a second.
	m.must(m.verb(wire.Reject, messages[1]))
	m.awaitOutboxes(m.topic, 2*soon)
	m.expectCost("a rejection of many messages", relayed("Settle"), func() { m.must(m.verb(wire.Reject, messages[2:]...)) })
}

// refuseShipment requires that a relay leaves a full topic alone for a while, and says so when it gives up on a deleted one.
func (m *workMeter) refuseShipment() {
	const source, target = "jobs", "full"
	m.open(target, api.Settings{"max-bytes": "100"}, nil)
	m.must(m.batch(m.copies(1, halfBatchBytes, wire.Record{})))
	m.topic = source
	m.turnTo(m.Except(m.leader())[0])
	m.must(m.batch(m.plain(1)))
	forward := m.forward(m.take(m.fetch(1))[0], api.Outgoing{Topic: target, Body: "late"})
	oneTry := cost{calls: 1, commands: commandCount{"Forward": 1, "Ship": 1}, waits: 2 * soon}
	m.expectCost("a forward to a full topic", oneTry, func() {
		m.must(forward)
		m.Sleep(2 * soon)
	})
	m.must(&api.Admin{Action: api.TopicDelete, Topic: target})
	m.awaitOutboxes(source, 2*machine.TickInterval)
	m.expect("the messages that were given up", m.showPartitions(source)[0].Abandoned, uint64(1))
	m.expect("the lines about messages that were given up", m.Monitor.Lines(m.leader().Process, "outbox_abandoned"), 1)
}

// dropProposal has Raft drop one publish while an earlier one is on its way. Neither the earlier
// publish nor a fetch that waits for it may be held up by that, and the dropped one is sent again.
func (m *workMeter) dropProposal(confirm api.Confirm) {
	m.open("confirm-"+string(confirm), api.Settings{"confirm": api.SettingValue(confirm)}, nil)
	leader, frontend := m.leader(), m.frontend
	poll := m.fetch(1)
	poll.Wait = api.Duration(time.Second)
	waiting := m.send(poll)
	m.Sleep(2 * roundTime)

	wake := m.Except(leader, frontend)[0].Pause()
	logged := m.seen.entries
	earlier := m.send(m.batch(m.plain(1)))
	m.Within(atOnce, glance, func() bool { return m.seen.entries > logged })
	if confirm == api.EveryReplica {
		m.Sleep(3 * roundTime) // The publish has then been applied, and waits only for the frozen replica.
	}
	m.refuseNextProposal()
	m.turnTo(leader)
	dropped := m.send(m.publishes(m.plain(1))...)
	m.Sleep(roundTime)
	wake()
	m.collect(atOnce, earlier[0], waiting[0])
	m.collect(soon+atOnce, dropped...)
}

// refuseNextProposal has Raft drop the next proposal of the node that leads the topic's first partition.
func (m *workMeter) refuseNextProposal() {
	m.WhenReached(mark.ProposalDropped, m.leader().AddChance(mark.RefusedProposal, 100, m.client.RNG))
}
