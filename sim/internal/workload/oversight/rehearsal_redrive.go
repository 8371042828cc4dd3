package oversight

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

const (
	// deadTopic is the dead-letter topic of the rehearsal "redrive".
	deadTopic = "dead"
	// auditGroup is a second group of a topic, which must get no message twice.
	auditGroup = "audit"
	// stepBytes is what one step of a redrive can read. That is about ten small dead letters, or one of largeLetterBytes.
	stepBytes        = 1024
	largeLetterBytes = 700
	// lettersPerOutbox is how many of those large ones fill an outbox.
	lettersPerOutbox = 3

	// Move tasks take messages from parkedQueue back to jobsQueue.
	jobsQueue, parkedQueue = "jobs", "parked"
	arnPrefix              = "arn:aws:sqs:us-east-1:" + cluster.SQSAccount + ":"
)

// redriveDeadLetters follows what docs/delivery.md says of redrives, and what docs/sqs.md says of the grants of move tasks.
func (r *rehearsal) redriveDeadLetters() {
	r.Plan.Limits.WALBytes = 64 << 10
	r.Plan.Limits.ReplyBytes = stepBytes
	r.Plan.Limits.OutboxBytes = lettersPerOutbox * largeLetterBytes
	r.found()
	p := r.newPatron().startMeter()
	p.openOrigin(3)
	p.redriveNothing()
	p.redriveInParts()
	p.redriveAroundOthers()
	p.redriveIntoFullOutbox()
	p.rejectBackwards()
	p.redriveToNewTopic()
	p.keepForOwnGroup()
	p.moveBackAsUsers()
	p.moveBackThroughFullOutbox()
	p.countRepliesRead() // It belongs to the rehearsal "costs", and needs this stage's small replies.
}

func (p *patron) openOrigin(partitions int) {
	p.open("orders", api.Settings{"partitions": api.SettingValue(fmt.Sprint(partitions))}, api.Settings{"order": "none", "dlq": deadTopic})
}

// inGroup runs some requests in another topic and group than the patron's.
func (p *patron) inGroup(topic, group string, requests func()) {
	ownTopic, ownGroup := p.topic, p.group
	p.topic = topic
	p.group = group
	requests()
	p.topic = ownTopic
	p.group = ownGroup
}

// reject makes dead letters of all that the group has, and waits until they have arrived.
func (p *patron) reject() []api.Message {
	messages := p.takeAll()
	p.must(p.verb(wire.Reject, messages...))
	p.awaitOutboxes(p.topic, 2*soon)
	return messages
}

// redrive requires that a redrive sends some number of dead letters back, and waits until they have arrived.
func (p *patron) redrive(req *api.Admin, want int) *api.Redriven {
	got := p.must(req).(*api.Redriven)
	p.expect("the count of a redrive", got.Count, uint64(want))
	p.expect("the dead-letter topic of a redrive", got.DLQ, deadTopic)
	p.awaitOutboxes(deadTopic, 2*atOnce)
	return got
}

// redriveAll is [patron.redrive] for a redrive that must come to the end.
func (p *patron) redriveAll(req *api.Admin, want int) *api.Redriven {
	got := p.redrive(req, want)
	p.expect("the cursor of a redrive that has come to the end", got.Cursor, "")
	return got
}

// ackAll acks all that the group has, and requires that those are some number of messages.
func (p *patron) ackAll(want int) []api.Message {
	messages := p.takeAll()
	p.expect("the number of messages for group "+p.group, len(messages), want)
	p.must(p.verb(wire.Ack, messages...))
	return messages
}

// redriveNothing tries redrives before there is a dead-letter topic, and with one whose group of that name is unfit.
func (p *patron) redriveNothing() {
	p.expect("a redrive without a dead-letter topic", p.must(p.action(api.GroupRedrive)), &api.Redriven{DLQ: deadTopic})
	garbled := p.action(api.GroupRedrive)
	garbled.Cursor = "soon"
	p.mustFail(garbled, api.BadRequest, "cursor")

	p.must(&api.Admin{Action: api.TopicCreate, Topic: deadTopic, Settings: api.Settings{"partitions": "2"}})
	p.must(&api.Admin{Action: api.GroupCreate, Topic: deadTopic, Group: api.RedriveGroup, Settings: api.Settings{"order": "key"}})
	p.mustFail(p.action(api.GroupRedrive), api.GroupExists, "order none")
	p.must(&api.Admin{Action: api.GroupDelete, Topic: deadTopic, Group: api.RedriveGroup})
	p.redriveAll(p.action(api.GroupRedrive), 0)
}

// redriveInParts sends dead letters back by key, by count and from a cursor, in several steps and from both partitions.
func (p *patron) redriveInParts() {
	const perPartition, keyed, between, counted = 24, 6, 2, 5
	const others = 2*perPartition - keyed - between - counted
	p.must(&api.Admin{Action: api.GroupCreate, Topic: p.topic, Group: auditGroup, Settings: api.Settings{"order": "none"}})
	for partition := range wire.Partition(2) {
		records := p.plain(perPartition)
		for i := 0; i < perPartition; i += 2 * perPartition / keyed {
			records[i].Key = "chosen"
		}
		records[2].Key = "between"
		batch := p.batch(records)
		batch.Partition = partition
		p.must(batch)
	}
	p.reject()

	byKey := p.action(api.GroupRedrive)
	byKey.Key = new("chosen")
	p.redriveAll(byKey, keyed)
	byKey.Key = new("between") // The first redrive has passed these, and those on both sides of them.
	p.redriveAll(byKey, between)
	p.ackAll(keyed + between)

	some := p.action(api.GroupRedrive)
	some.Count = new(counted)
	some.RequestID = "some"
	first := p.redrive(some, counted)
	p.expect("a redrive that is sent again under its id", p.redrive(some, counted), first)

	// What fails again during a redrive is left for the next one.
	p.expect("the number of messages that fail again", len(p.reject()), counted)
	rest := p.action(api.GroupRedrive)
	rest.Cursor = first.Cursor
	p.redriveAll(rest, others)
	p.ackAll(others)
	p.redriveAll(p.action(api.GroupRedrive), counted)
	p.ackAll(counted)

	p.inGroup(p.topic, auditGroup, func() {
		p.ackAll(2 * perPartition)
		p.must(p.action(api.GroupDelete))
	})
}

// copiedLetters returns messages that a client has given the header of the group's dead letters.
func (p *patron) copiedLetters(count, size int, delay time.Duration) []wire.Record {
	origin := wire.Header{Name: api.OriginHeader, Value: api.OriginOf(p.topic, p.group) + "0/1"}
	return p.copies(count, size, wire.Record{Headers: []wire.Header{origin}, Delay: delay})
}

// redriveAroundOthers requires that a redrive leaves the messages that are leased or are no dead letters of its group as they are.
func (p *patron) redriveAroundOthers() {
	const leased, strangers, delayed, letters = 2, 3, 3, 2
	records := slices.Concat(
		p.copiedLetters(leased+letters, 0, 0),
		p.plain(strangers),
		p.copies(delayed, 0, wire.Record{Delay: time.Hour}),
		p.copiedLetters(letters, 0, time.Hour),
		p.copies(delayed, 0, wire.Record{Delay: time.Hour}),
		p.plain(strangers),
		p.copiedLetters(letters, 0, 0))
	var held []api.Message
	p.inGroup(deadTopic, api.RedriveGroup, func() {
		p.must(p.batch(records))
		held = p.take(p.fetch(leased))
	})
	p.redriveAll(p.action(api.GroupRedrive), 3*letters)
	p.inGroup(deadTopic, api.RedriveGroup, func() {
		info := p.showGroup()
		p.expect("the leased, waiting and ready messages that a redrive has left",
			[]uint64{info.Leased, info.Waiting, info.Ready}, []uint64{leased, 2 * delayed, 2 * strangers})
		p.must(p.verb(wire.Release, held...))
	})
	p.redriveAll(p.action(api.GroupRedrive), leased)
	p.ackAll(leased + 3*letters)
	p.inGroup(deadTopic, api.RedriveGroup, func() { p.ackAll(2 * strangers) })
	p.must(&api.Admin{Action: api.TopicPurge, Topic: deadTopic})
}

// redriveIntoFullOutbox has a backup stop the outbox. A redrive must then report what it
// has done, be refused when it goes on, and succeed under the same id once there is room.
func (p *patron) redriveIntoFullOutbox() {
	const left = 2
	records := p.copiedLetters(lettersPerOutbox+left, largeLetterBytes, 0)
	var unpin *api.BackupRequest
	p.inGroup(deadTopic, api.RedriveGroup, func() {
		p.must(p.batch(records))
		p.must(p.backupStep(1, wire.Freeze, 0))
		unpin = p.backupStep(1, wire.Unpin, 0)
	})
	begun := p.must(p.action(api.GroupRedrive)).(*api.Redriven)
	p.expect("the count of a redrive that has filled the outbox", begun.Count, uint64(lettersPerOutbox))
	p.expect("whether it has a cursor", begun.Cursor != "", true)
	rest := p.action(api.GroupRedrive)
	rest.Cursor = begun.Cursor
	rest.RequestID = "rest"
	p.mustFail(rest, api.TooManyRequests, "other topics have yet to take")

	p.must(unpin)
	p.awaitOutboxes(deadTopic, 2*atOnce)
	p.redriveAll(rest, left)
	p.ackAll(len(records))
}

// rejectBackwards requires that dead letters arrive in the order of their making, even if one read cannot get them all.
func (p *patron) rejectBackwards() {
	p.must(p.batch(p.copies(2, largeLetterBytes, wire.Record{})))
	messages := p.takeAll()
	p.must(p.backupStep(1, wire.Freeze, 0)) // The relay then finds both in the outbox.
	p.must(p.verb(wire.Reject, messages[1]))
	p.must(p.verb(wire.Reject, messages[0]))
	p.must(p.backupStep(1, wire.Unpin, 0))
	p.awaitOutboxes(p.topic, atOnce)
	p.redriveAll(p.action(api.GroupRedrive), 2)
	p.expect("the first dead letter to come back", p.ackAll(2)[0].Body, messages[1].Body)
}

// redriveToNewTopic replaces the topic with one that has fewer partitions. The earlier
// topic's dead letters go back only when that is asked for, and then to the partitions of their keys.
func (p *patron) redriveToNewTopic() {
	const earlier, partitions = 6, 2
	records := p.plain(earlier)
	for i := range records {
		records[i].Key = fmt.Sprint("key-", i)
	}
	batch := p.batch(records)
	batch.Partition = partitions
	p.must(batch)
	p.reject()
	copied := p.copiedLetters(1, 0, 0) // Such a dead letter does not name its topic's id, so it is judged by its time.
	p.inGroup(deadTopic, api.RedriveGroup, func() { p.must(p.batch(copied)) })

	stale := p.batch(p.plain(1))
	p.must(&api.Admin{Action: api.TopicDelete, Topic: p.topic})
	p.openOrigin(partitions)
	p.mustFail(stale, api.TopicNotFound, "has been deleted")
	p.must(p.batch(p.plain(1)))
	p.reject()
	p.expect("the dead letters of an earlier topic", p.redriveAll(p.action(api.GroupRedrive), 1).Earlier, uint64(earlier+1))
	p.ackAll(1)

	all := p.action(api.GroupRedrive)
	all.IncludeEarlier = true
	p.expect("the dead letters that are left with include_earlier", p.redriveAll(all, earlier+1).Earlier, uint64(0))
	for _, m := range p.ackAll(earlier + 1) {
		if m.Key != "" {
			p.expect("the partition of a dead letter whose own is gone", m.Partition, api.PartitionOf(m.Key, partitions))
		}
	}
}

// keepForOwnGroup requires that the redrive's group pins a dead-letter topic only while that has no other group.
func (p *patron) keepForOwnGroup() {
	p.inGroup(deadTopic, auditGroup, func() {
		p.must(p.batch(p.plain(1)))
		p.expect("the group that pins a dead-letter topic", p.showPartitions(deadTopic)[0].PinnedBy, api.RedriveGroup)
		create := p.action(api.GroupCreate)
		create.Settings = api.Settings{"start": "latest"}
		p.must(create)
		p.expect("the group that pins it once it has another", p.showPartitions(deadTopic)[0].PinnedBy, "")
	})
}

// moveBackAsUsers requires that a move task needs the grant to publish to each queue that it may send to.
// The task must go on without waiting for ticks, and its copies must reach no other group.
func (p *patron) moveBackAsUsers() {
	const (
		mover, reader access.User = "mover", "reader"
		letters                   = 12
	)
	p.SetGrants(access.Table{
		mover:  {User: mover, Consume: access.Patterns{parkedQueue}, Publish: access.Patterns{jobsQueue}},
		reader: {User: reader, Consume: access.Patterns{parkedQueue, jobsQueue}, Publish: access.Patterns{parkedQueue}},
	})
	p.group = queueGroup
	p.open(parkedQueue, nil, api.Settings{"order": "none"})
	p.open(jobsQueue, nil, api.Settings{"order": "none", "dlq": parkedQueue})
	p.must(&api.Admin{Action: api.GroupCreate, Topic: jobsQueue, Group: auditGroup})
	p.must(p.batch(p.plain(letters)))
	p.reject()

	back := sqshttp.Params{"SourceArn": arnPrefix + parkedQueue}
	toSource := sqshttp.Params{"SourceArn": arnPrefix + parkedQueue, "DestinationArn": arnPrefix + jobsQueue}
	p.callSQS(reader, "StartMessageMoveTask", back, http.StatusForbidden)
	p.callSQS(reader, "StartMessageMoveTask", toSource, http.StatusForbidden)
	p.callSQS(mover, "StartMessageMoveTask", back, http.StatusOK)
	p.require(2*machine.TickInterval+2*letters*roundTime, "the move task has sent all messages back",
		func() bool { return p.showPartitions(jobsQueue)[0].Next == 2*letters+1 })
	p.ackAll(letters)
	p.inGroup(jobsQueue, auditGroup, func() { p.ackAll(letters) })
}

// moveBackThroughFullOutbox has a backup stop the outbox under a move task. The task must
// keep the messages that it has leased, and go on with them after one backoff once there is room.
func (p *patron) moveBackThroughFullOutbox() {
	const letters, backoff = lettersPerOutbox + 2, 500 * time.Millisecond
	p.must(p.batch(p.copies(letters, largeLetterBytes, wire.Record{})))
	for range letters { // One at a time, since together they overfill the outbox of their own topic.
		p.must(p.verb(wire.Reject, p.take(p.fetch(1))...))
		p.awaitOutboxes(p.topic, soon)
	}
	before := p.showPartitions(jobsQueue)[0].Next
	var unpin *api.BackupRequest
	p.inGroup(parkedQueue, queueGroup, func() {
		p.must(p.backupStep(1, wire.Freeze, 0))
		unpin = p.backupStep(1, wire.Unpin, 0)
	})
	p.Sleep(time.Second + soon) // The last task has then reported its end.
	p.callSQS(cluster.DefaultUser, "StartMessageMoveTask", sqshttp.Params{"SourceArn": arnPrefix + parkedQueue}, http.StatusOK)
	p.Sleep(soon)
	p.must(unpin)
	p.require(backoff+soon, "the move task has gone on", func() bool { return p.showPartitions(jobsQueue)[0].Next == before+letters })
}
