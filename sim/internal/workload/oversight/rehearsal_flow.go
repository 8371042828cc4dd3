package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// shapeFlow follows docs/flow.md where that promises more than any one partition can: over several partitions, and in time.
func (r *rehearsal) shapeFlow() {
	r.found()
	r.newPatron().passBacklogs()
	r.newPatron().shareMaxLeased()
	r.newPatron().gatherBatch()
	r.newPatron().followPartition()
	r.newPatron().shareRate() // It may leave a node down.
}

// fill stores some copies of a record in a partition.
func (p *patron) fill(partition, count int, like wire.Record) {
	for _, record := range p.copies(count, 0, like) {
		p.must(&api.Publish{Topic: p.topic, Partition: &partition, Record: record})
	}
}

// passBacklogs requires that urgent messages in one partition go ahead of the backlogs of all, and that the others still get a turn.
func (p *patron) passBacklogs() {
	const partitions, perFetch, urgentInARow = 3, 10, 10
	p.open("urgent", api.Settings{"partitions": "3"}, nil)
	for partition := range partitions {
		p.fill(partition, perFetch*2, wire.Record{})
	}
	urgent := p.client.IntN(partitions)
	p.fill(urgent, perFetch*(urgentInARow+2), wire.Record{Extension: wire.Extension{Priority: 9}})

	for range urgentInARow {
		p.expect("the priority of a message while urgent ones wait", p.take(p.fetch(perFetch))[0].Priority, wire.Priority(9))
	}
	other := p.take(p.fetch(perFetch))[0]
	p.expect("whether a partition without urgent messages has its turn", int(other.Partition) != urgent, true)
	own := p.take(p.fetch(perFetch))[0]
	p.expect("the partition and the priority that have the next", []int{int(own.Partition), int(own.Priority)}, []int{urgent, 0})
	p.expect("the priority after those turns", p.take(p.fetch(perFetch))[0].Priority, wire.Priority(9))
}

// shareRate requires that consumers on all nodes together get the group's rate, from one busy partition or from all, and across a failover.
func (p *patron) shareRate() {
	const partitions, rate, lasts = 4, 20, 6 * time.Second
	p.open("calls", api.Settings{"partitions": "4"}, api.Settings{"rate": "20/s", "lease": "1h"})
	busy := plan.Pick(p.client.RNG, 1, partitions)
	for partition := partitions - busy; partition < partitions; partition++ {
		p.fill(partition, 10*rate/busy+rate, wire.Record{})
	}

	got := 0
	until := p.Now() + time.Second + lasts
	for _, h := range p.Hosts {
		conn := p.Connect(p.client.Name, h)
		var fetchOn func(api.Response)
		fetchOn = func(response api.Response) {
			if reply, isAnswer := response.(*api.Messages); isAnswer {
				got += len(reply.Messages)
			}
			if p.Now() < until && conn.Usable() {
				conn.Post(&api.Fetch{Topic: p.topic, Group: p.group, Max: new(3), Wait: api.Duration(500 * time.Millisecond)}, fetchOn)
			}
		}
		fetchOn(nil)
	}
	p.Sleep(time.Second)
	p.expect("whether the first second has at most twice the rate", got <= 2*rate, true)
	got = 0
	p.Sleep(lasts / 2)
	if p.client.OneIn(2) {
		p.inject("crash", p.leader())
	}
	p.Sleep(lasts / 2)
	if want := rate * int(lasts/time.Second); 10*got < 9*want || 10*got > 11*want {
		p.Abort(Rehearsed, "with %d busy partitions, three consumers get %d messages in %s at a rate of %d a second", busy, got, lasts, rate)
	}
}

// shareMaxLeased requires that one partition can have all of a group's max-leased, and that another gets it as soon as it is free.
func (p *patron) shareMaxLeased() {
	const most = 4
	p.open("crates", api.Settings{"partitions": "3"}, api.Settings{"max-leased": "4"})
	p.fill(1, most, wire.Record{})
	leased := p.take(p.fetch(most))

	p.fill(2, most, wire.Record{})
	p.expect("the number of messages past max-leased", len(p.takeAll()), 0)
	waiting := p.fetch(most)
	waiting.Wait = api.Duration(time.Second)
	orders := p.send(waiting)
	p.Sleep(soon)
	p.must(p.verb(wire.Ack, leased[0]))
	p.collect(atOnce, orders...)
	p.expect("the number of messages after one ack", len(orders[0].response.(*api.Messages).Messages), 1)
}

// gatherBatch requires that a fetch with a min returns as soon as it has enough from all partitions, and otherwise with what it has at the end of its wait.
func (p *patron) gatherBatch() {
	const least, wait = 6, 2 * time.Second
	p.open("rows", api.Settings{"partitions": "3"}, api.Settings{"lease": "1s"})
	batch := &api.Fetch{Topic: p.topic, Group: p.group, Min: least, Wait: api.Duration(wait), RequestID: "batch"}
	orders := p.send(batch)
	for i := range least {
		p.Sleep(wait / (least + 2))
		p.expect("whether a fetch has returned short of its min", orders[0].response != nil, false)
		p.fill(i%2, 1, wire.Record{Key: "a"})
	}
	p.collect(atOnce, orders...)
	got := orders[0].response.(*api.Messages).Messages
	p.expect("the number of messages in the batch", len(got), least)
	p.expect("the number of messages that its retry gets", len(p.must(batch).(*api.Messages).Messages), least)
	p.Sleep(time.Second - soon)
	p.expect("the messages that are leased shortly before a lease from the reply ends", p.showGroup().Leased, uint64(least))
	p.must(p.verb(wire.Ack, got...))

	p.fill(2, 2, wire.Record{})
	batch.RequestID = "cancelled"
	orders = p.send(batch)
	p.Sleep(soon)
	p.must(&api.Fetch{Topic: p.topic, Group: p.group, RequestID: batch.RequestID, Cancel: true})
	p.collect(atOnce, orders...)
	p.Sleep(atOnce)
	began := p.Now()
	batch.RequestID = ""
	got = p.must(batch).(*api.Messages).Messages
	p.expect("whether a fetch that is short of its min takes its wait", p.Now()-began >= wait && p.Now()-began < wait+soon, true)
	p.expect("the number of its messages", len(got), 2)
	p.expect("the attempt of one that a cancelled fetch had gathered", got[0].Attempt, wire.Attempt(1))
}

// followPartition requires that a read which waits gets a new message at once, and says what has been dropped.
func (p *patron) followPartition() {
	const wait = 3 * time.Second
	p.open("feed", api.Settings{"max-messages": "2", "on-full": "drop-oldest"}, nil)
	p.fill(0, 3, wire.Record{})
	orders := p.send(&api.Read{Topic: p.topic, From: api.Position{Offset: api.End}, Wait: api.Duration(wait)})
	p.Sleep(wait / 2)
	p.expect("whether a read has returned without a message", orders[0].response != nil, false)
	p.fill(0, 1, wire.Record{})
	p.collect(atOnce, orders...)
	got := orders[0].response.(*api.Messages)
	p.expect("the number of its messages", len(got.Messages), 1)
	p.expect("that message's offset, and the partition's first", []wire.Offset{got.Messages[0].Offset, got.First}, []wire.Offset{4, 3})
}
