package oversight

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// The limits of the stage of the rehearsal "limits".
const (
	stageProducers = 16
	stageSpans     = 12
)

// reachLimits takes a partition to those limits of docs/limits.md that other runs never reach, and then frees a place under each.
// The reference model judges every entry on the way.
func (r *rehearsal) reachLimits() {
	r.Plan.Limits.WALBytes = 64 << 10
	r.Plan.Limits.Producers = stageProducers
	r.Plan.Limits.Spans = stageSpans
	r.found()
	p := r.newPatron().startMeter()
	p.fillProducers()
	p.fillBackupPins()
	p.copyCatalogInParts()
	p.fillSpans()
	p.fillTopic()
	p.outlastTTL()
	p.exhaustAttempts()
	p.fillDisk()
	p.fillEntry()
	p.publishAroundOutage()
	p.publishIntoOutage()
}

// skipTime moves all clocks on, and waits until heartbeats have told the leaders of that.
func (p *patron) skipTime(d time.Duration) {
	p.Skip(d)
	p.Sleep(3 * machine.TickInterval)
}

// batchFrom returns a batch of one message from another producer than the patron's own.
func (p *patron) batchFrom(producer int) *api.Batch {
	batch := p.batch(p.plain(1))
	batch.Producer = wire.ProducerID(producer)
	return batch
}

// closeOf returns the request with which a producer closes.
func (p *patron) closeOf(producer int) *api.Batch {
	return &api.Batch{Topic: p.topic, TopicID: p.firstShard().Topic(), Close: true, Publish: wire.Publish{Producer: wire.ProducerID(producer)}}
}

// fromEach sends a request for each producer in a range, and requires that all succeed.
func (p *patron) fromEach(first, count int, request func(producer int) *api.Batch) {
	var requests []api.Request
	for producer := first; producer < first+count; producer++ {
		requests = append(requests, request(producer))
	}
	p.collect(atOnce, p.send(requests...)...)
}

// fillProducers requires that a new producer gets a place exactly when another has closed, or has been silent for an hour.
func (p *patron) fillProducers() {
	const early, later, last, newcomer = 100, 200, 300, 400 // The first ids of three sets of producers, and one more id.
	expectFull := func() {
		p.mustFail(p.batchFrom(newcomer), api.OutcomeUnknown, fmt.Sprint(stageProducers, " producers"))
	}
	p.open("producers", nil, nil)
	p.fromEach(early, stageProducers, p.batchFrom)
	expectFull()
	p.must(p.batchFrom(early))
	p.fromEach(early, stageProducers, p.closeOf)
	p.fromEach(later, stageProducers, p.batchFrom)

	// The ids of closed producers are bounded too, and are kept for a minute at least. A close that finds no room changes nothing.
	p.skipTime(50 * time.Second)
	p.must(p.closeOf(later))
	expectFull()
	p.skipTime(10 * time.Second)
	p.must(p.closeOf(later))
	p.must(p.batchFrom(last))

	// The last producer that has closed is still fenced, so a late copy of its batch is never stored.
	next := p.showPartitions(p.topic)[0].Next
	p.mustFail(p.batchFrom(later), api.OutcomeUnknown, "")
	p.expect("the next offset after the batch of a closed producer", p.showPartitions(p.topic)[0].Next, next)

	p.skipTime(58 * time.Minute)
	expectFull()
	p.must(p.batchFrom(later + 1))
	p.skipTime(time.Minute + 10*time.Second)
	p.fromEach(last+1, stageProducers-2, p.batchFrom) // Two producers have been heard from within the hour.
	expectFull()
}

// fillBackupPins requires that a partition serves eight backups at once, and another when one has ended or has not been heard of.
func (p *patron) fillBackupPins() {
	const maxBackups = 8
	step := func(backup wire.BackupID, step wire.BackupStep, since wire.Stamp) *api.BackupReply {
		return p.must(p.backupStep(backup, step, since)).(*api.BackupReply)
	}
	expectFull := func() { p.mustFail(p.backupStep(2*maxBackups, wire.Freeze, 0), api.TooManyRequests, "backups") }
	since := map[wire.BackupID]wire.Stamp{}
	for backup := wire.BackupID(1); backup <= maxBackups; backup++ {
		since[backup] = step(backup, wire.Freeze, 0).Since
	}
	expectFull()
	p.expect("whether a frozen partition gives its state", step(1, wire.CopyState, since[1]).Bytes > 0, true)
	step(1, wire.Thaw, since[1])
	p.expect("the size of the state that a thawed partition gives", step(1, wire.CopyState, since[1]).Bytes, 0)
	expectFull()
	step(2, wire.Unpin, 0)
	step(maxBackups+1, wire.Freeze, 0)
	expectFull()

	pastTheEnd := p.backupStep(1, wire.CopyMessages, since[1])
	pastTheEnd.From = p.showPartitions(p.topic)[0].Next
	pastTheEnd.Until = pastTheEnd.From + 1
	p.expect("the batches past a partition's end", len(p.must(pastTheEnd).(*api.BackupReply).Batches), 0)

	p.skipTime(wire.BackupLease / 2)
	p.expect("the start of a pin that is renewed", step(3, wire.Renew, since[3]).Since, since[3])
	p.expect("the start of a pin that is renewed with another's start", step(4, wire.Renew, since[3]).Since, wire.Stamp(0))
	p.skipTime(wire.BackupLease / 2)
	p.expect("the start of a pin that has lasted", step(3, wire.Thaw, since[3]).Since, since[3])
	p.expect("the start of a pin that has expired", step(4, wire.Thaw, since[4]).Since, wire.Stamp(0))
	step(2*maxBackups, wire.Freeze, 0)
}

// copyCatalogInParts requires that the parts of a backup's catalog are of one revision, and that a new backup gets the newest.
func (p *patron) copyCatalogInParts() {
	revisionAt := func(at int) wire.Revision {
		req := &api.BackupRequest{BackupOp: wire.BackupOp{Step: wire.CopyCatalog, At: at}}
		return wire.Revision(p.must(req).(*api.BackupReply).Index)
	}
	first := revisionAt(0)
	p.must(p.action(api.GroupPause))
	p.Sleep(machine.TickInterval)
	p.expect("the revision of a later part of the catalog", revisionAt(1), first)
	p.expect("the revision of a new copy of the catalog", revisionAt(0), p.Catalog.Revision)
}

// fillSpans stores more batches than a partition has spans, at uneven times, and settles some on the way. Then it lets retention drop them.
func (p *patron) fillSpans() {
	const batches = 3 * stageSpans
	p.open("spans", api.Settings{"retain": "1m"}, api.Settings{"order": "none"})
	for i := range batches {
		p.must(p.batch(p.copies(1, p.client.IntN(bodyBytes/4), wire.Record{})))
		if i%stageSpans == stageSpans/2 {
			p.must(p.verb(wire.Ack, p.take(p.fetch(stageSpans/2))...))
			p.skipTime(p.client.Between(0, 15*time.Second))
		}
	}
	p.must(p.verb(wire.Ack, p.takeAll()...))

	// A leader holds its timer against the clocks once a second, so it needs no request to notice that they have moved on.
	p.Skip(time.Minute)
	p.Sleep(time.Second + soon)
	p.expect("the first offset after the retention", p.showPartitions(p.topic)[0].First, wire.Offset(batches+1))
}

// fillTopic requires that settled messages make room under max-bytes, and that those which a seek has just brought back do not.
func (p *patron) fillTopic() {
	p.open("bounded", api.Settings{"max-bytes": api.SettingValue(fmt.Sprint(2 * bodyBytes))}, nil)
	publish := func() api.Request { return p.publishes(p.copies(1, bodyBytes, wire.Record{}))[0] }
	p.must(publish())
	p.must(publish())
	p.mustFail(publish(), api.TopicFull, "max-bytes")
	p.must(p.verb(wire.Ack, p.take(p.fetch(2))...))
	p.must(publish())
	p.expect("the first offset after one message has made room", p.showPartitions(p.topic)[0].First, wire.Offset(2))

	// A frozen leader puts both requests into one entry. Which comes first there is open, so only the model can judge the publish.
	seek := p.action(api.GroupSeek)
	seek.To = &api.Position{Offset: 1}
	wake := p.leader().Pause()
	seeking := p.send(seek)
	p.Sleep(2 * roundTime)
	p.send(publish())
	p.Sleep(roundTime)
	wake()
	p.collect(soon, seeking...)
}

// outlastTTL requires that a topic with a TTL refuses what it could never deliver, and loses no dead letter to that TTL.
func (p *patron) outlastTTL() {
	const ttl, visibility = time.Minute, machine.TickInterval
	p.open("fleeting", api.Settings{"ttl": api.SettingValue(ttl.String())}, api.Settings{"order": "none", "max-attempts": "1"})
	p.mustFail(&api.Publish{Topic: p.topic, Record: wire.Record{Delay: ttl}}, api.BadRequest, "ttl")
	p.mustFail(&api.Publish{Topic: p.topic, NeverExpires: true}, api.BadRequest, "")
	p.must(p.batch(p.plain(3)))
	message := p.take(p.fetch(1))[0]
	p.mustFail(p.forward(message, api.Outgoing{Topic: p.topic, Delay: api.Duration(ttl)}), api.BadRequest, "ttl")
	forwarded := p.must(p.forward(message, api.Outgoing{Topic: p.topic, Delay: api.Duration(ttl - 1)})).(*api.Forwarded)
	p.expect("the result of a forward after one that was refused", forwarded.Result, wire.OK.String())

	// After its last visibility timeout, a message stays until a fetch or the TTL makes it a dead letter.
	receive := p.fetch(1)
	receive.Visibility = true
	receive.Lease = api.Duration(visibility)
	p.take(receive)
	p.Sleep(visibility + machine.TickInterval + atOnce)
	p.expect("the dead letters after a last visibility timeout", p.showGroup().DeadLettered, uint64(0))
	p.skipTime(ttl)
	p.must(p.batch(p.plain(1)))
	info := p.showGroup()
	p.expect("the dead letters and the expired messages after the TTL", []uint64{info.DeadLettered, info.Expired}, []uint64{1, 2})
	p.awaitOutboxes(p.topic, 2*soon)
}

// exhaustAttempts requires that one fetch makes dead letters of all messages whose last visibility timeout has ended.
func (p *patron) exhaustAttempts() {
	const exhausted = 3
	p.must(p.batch(p.plain(exhausted))) // With the one from before, that leaves one for the last fetch.
	receive := p.fetch(exhausted)
	receive.Visibility = true
	receive.Lease = api.Duration(time.Millisecond)
	p.take(receive)
	before := p.showGroup().DeadLettered
	p.Sleep(machine.TickInterval + atOnce)
	p.take(p.fetch(1))
	p.expect("the dead letters that one fetch has made", p.showGroup().DeadLettered-before, uint64(exhausted))
}

// fillDisk requires that a partition with a replica on a full disk refuses publishes, still takes
// forwards, and evicts half of its settled messages at a time until only the unsettled ones are left.
func (p *patron) fillDisk() {
	const settled, evictInterval = 4, 500 * time.Millisecond
	first := func() wire.Offset { return p.showPartitions(p.topic)[0].First }
	p.open("crowded", nil, nil)
	for range settled + 2 {
		p.must(p.batch(p.plain(1)))
	}
	p.must(p.verb(wire.Ack, p.take(p.fetch(settled))...))
	p.take(p.fetch(1))
	message := p.take(p.fetch(1))[0]

	full := plan.Pick(p.client.RNG, p.Hosts...)
	p.leaveRoom(full, 2, "full")
	p.turnTo(p.frontend)
	p.Sleep(machine.TickInterval + atOnce)
	p.expect("the first offset after one eviction", first(), wire.Offset(1+settled/2))
	refused := p.must(p.batchFrom(int(patronProducer) + 1)).(*api.Batched)
	p.expect("what becomes of a batch", refused.Exceptions, []wire.Exception{{Cause: wire.DiskFull}})
	p.must(p.forward(message, api.Outgoing{Topic: p.topic}))
	p.awaitOutboxes(p.topic, atOnce)
	p.Sleep(3 * evictInterval)
	p.expect("the first offset after all evictions", first(), wire.Offset(1+settled))
	full.Disk.Capacity = 0
	p.require(time.Second, "the disk has room again", func() bool { return !full.Process.Node.Status().DiskFull })
}

// fillEntry requires that a leader begins another entry when one has reached a megabyte.
func (m *workMeter) fillEntry() {
	m.open("large", nil, nil)
	small, large, last := m.batch(m.plain(1)), m.batch(m.copies(1, api.MaxBodyBytes, wire.Record{})), m.batch(m.plain(1))
	large.Floor = small.Sequence
	last.Floor = small.Sequence
	seen, _ := m.measure(func() { m.collect(soon, m.send(small, large, last)...) })
	m.expect("the entries of a large batch between two small ones", seen.entries, 2)
}

// publishAroundOutage requires that messages without a key avoid a partition that has no leader,
// and that a topic which confirms on every replica refuses messages at once while one is down.
func (p *patron) publishAroundOutage() {
	const partitions = 3
	p.open("careful", api.Settings{"confirm": api.SettingValue(api.EveryReplica)}, nil)
	p.open("spread", api.Settings{"partitions": api.SettingValue(fmt.Sprint(partitions)), "replicas": "1"}, nil)
	spread := func(count int) map[wire.Partition]int {
		counts := map[wire.Partition]int{}
		orders := p.send(p.publishes(p.plain(count))...)
		p.collect(atOnce, orders...)
		for _, o := range orders {
			counts[o.response.(*api.Published).Partition]++
		}
		return counts
	}
	p.expect("how messages without a key are spread", spread(2*partitions), map[wire.Partition]int{0: 2, 1: 2, 2: 2})
	stray := p.batch(p.plain(1))
	stray.Partition = partitions
	p.mustFail(stray, api.BadRequest, "partition")

	victim := p.leader()
	p.crash(victim)
	p.turnTo(p.Except(victim)[0])
	p.expect("how they are spread while a partition is down", spread(2*partitions), map[wire.Partition]int{1: 3, 2: 3})
	p.topic = "careful"
	p.mustFail(p.publishes(p.plain(1))[0], api.Unavailable, victim.Name)
	p.mustFail(p.batch(p.plain(1)), api.Unavailable, victim.Name)
}

// publishIntoOutage requires that each publish to a partition without a leader gets most
// of its own time, and that those which still wait are refused as soon as their topic is deleted.
func (p *patron) publishIntoOutage() {
	timeout := p.Plan.Limits.RequestTimeout
	p.topic = "spread"
	publish := func(count int) (orders []*order) {
		for _, record := range p.plain(count) {
			orders = append(orders, p.send(&api.Publish{Topic: p.topic, Partition: new(0), Record: record})...)
			p.Sleep(roundTime)
		}
		return orders
	}
	expectOutcomes := func(orders []*order, want api.Kind) {
		for _, o := range orders {
			p.requireOutcome(o.request, o.response, want)
		}
	}
	early := publish(3) // Two batches leave, and the third gathers.
	p.Sleep(timeout / 2)
	late := publish(1)
	p.Sleep(timeout/2 + 2*machine.TickInterval)
	expectOutcomes(early, api.Unavailable)
	late = append(late, publish(2)...)
	p.send(&api.Admin{Action: api.TopicDelete, Topic: p.topic})
	p.Sleep(machine.TickInterval + atOnce)
	expectOutcomes(late, api.TopicNotFound)
}
