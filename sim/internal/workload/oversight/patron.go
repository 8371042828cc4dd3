package oversight

import (
	"fmt"
	"strings"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// A patron plays the publishers and consumers of a rehearsal. It makes one try of each request, and requires the exact outcome.
// Its requests go to one front end and, unless they name another, to the topic and the group that it has last opened.
type patron struct {
	*rehearsal
	frontend *cluster.Host
	group    string

	records  int           // How many it has made. Each has its number in its body.
	sequence wire.Sequence // That of its last batch.
}

const (
	// workerGroup is the group that a patron consumes in, unless the topic is to be an SQS queue.
	workerGroup = "workers"
	// queueGroup is the group that makes a topic an SQS queue.
	queueGroup = "sqs"
	// patronProducer is the id under which a patron sends its batches.
	patronProducer wire.ProducerID = 1
	// roundTime is enough for one call, or for one entry, on a stage.
	roundTime = 4 * time.Millisecond
	// glance is how often a story looks for a moment that lasts less than a round.
	glance = 100 * time.Microsecond
)

func (r *rehearsal) newPatron() *patron {
	p := &patron{rehearsal: r, group: workerGroup}
	p.turnTo(r.Hosts[0])
	return p
}

// turnTo sends the further requests to a front end.
func (p *patron) turnTo(frontend *cluster.Host) {
	p.frontend = frontend
	p.client.Pinned = frontend
}

// open creates a topic with the patron's group, waits until it serves, and turns to a front end that does not lead its first partition.
func (p *patron) open(topic string, topicSettings, groupSettings api.Settings) {
	p.topic = topic
	p.must(&api.Admin{Action: api.TopicCreate, Topic: topic, Settings: topicSettings})
	p.must(&api.Admin{Action: api.GroupCreate, Topic: topic, Group: p.group, Settings: groupSettings})
	p.showGroup()
	p.turnTo(plan.Pick(p.client.RNG, cluster.Frontends(p.Except(p.leader()))...))
	p.Sleep(2 * roundTime) // By then all nodes know the topic and its leaders, and all replicas have the same log.
}

// leader returns the leader of the topic's first partition.
func (p *patron) leader() *cluster.Host { return p.Leaders[p.firstShard()] }

// An order is a request that has been sent. Its response is nil until that has come.
type order struct {
	request  api.Request
	response api.Response
}

// send sends some requests at the same moment and on one connection, and does not wait for their responses.
func (p *patron) send(requests ...api.Request) []*order {
	conn := p.Connect(p.client.Name, p.frontend)
	orders := make([]*order, len(requests))
	for i, req := range requests {
		orders[i] = &order{request: req}
		conn.Post(req, func(response api.Response) { orders[i].response = response })
	}
	return orders
}

// collect requires that some orders all succeed within a time.
func (p *patron) collect(within time.Duration, orders ...*order) {
	deadline := p.Now() + within
	for _, o := range orders {
		if !p.Within(deadline-p.Now(), roundTime/4, func() bool { return o.response != nil }) {
			p.Abort(Rehearsed, "%s, and has no answer after %s", p.describeRequest(o.request), within)
		}
		p.requireOutcome(o.request, o.response, done)
	}
}

// try makes one try of a request.
func (p *patron) try(req api.Request) (response api.Response) {
	p.Connect(p.client.Name, p.frontend).Post(req, func(got api.Response) {
		response = got
		p.Resume()
	})
	p.Suspend()
	return response
}

// must requires that one try of a request succeeds.
func (p *patron) must(req api.Request) api.Response {
	response := p.try(req)
	p.requireOutcome(req, response, done)
	return response
}

// mustFail requires that one try of a request gets an error of some kind, whose description has some words.
func (p *patron) mustFail(req api.Request, want api.Kind, words string) {
	response := p.try(req)
	p.requireOutcome(req, response, want)
	if err := response.(*api.Error); !strings.Contains(err.Description, words) {
		p.Abort(Rehearsed, "%s, and its error does not say %q: %s", p.describeRequest(req), words, err.Description)
	}
}

// requireOutcome is stricter than [operator.expectOutcome], since a stage is never too busy for a request.
func (p *patron) requireOutcome(req api.Request, response api.Response, want api.Kind) {
	if cluster.OutcomeName(response) != string(want) {
		p.Abort(Rehearsed, "%s. That must end as %s, and the answer is: %s", p.describeRequest(req), want, cluster.DescribeResponse(response))
	}
}

func (p *patron) describeRequest(req api.Request) string {
	_, text := cluster.DescribeRequest(req)
	return fmt.Sprintf("a client of %s %s", p.frontend.Name, text)
}

// copies returns some records that are like one, but for their bodies. Each of those is different, and has at least some bytes.
func (p *patron) copies(count, size int, like wire.Record) []wire.Record {
	records := make([]wire.Record, count)
	for i := range records {
		p.records++
		records[i] = like
		records[i].Body = fmt.Appendf(nil, "m%d", p.records)
		records[i].Body = append(records[i].Body, strings.Repeat(".", max(size-len(records[i].Body), 0))...)
	}
	return records
}

// plain returns some small records without keys.
func (p *patron) plain(count int) []wire.Record { return p.copies(count, 0, wire.Record{}) }

// publishes returns a publish for each of some records.
func (p *patron) publishes(records []wire.Record) (requests []api.Request) {
	for _, record := range records {
		requests = append(requests, &api.Publish{Topic: p.topic, Record: record})
	}
	return requests
}

// batch returns the patron's next batch, for the topic's first partition.
func (p *patron) batch(records []wire.Record) *api.Batch {
	p.sequence++
	batch := &api.Batch{Topic: p.topic, TopicID: p.firstShard().Topic()}
	batch.Publish = wire.Publish{Producer: patronProducer, Sequence: p.sequence, Floor: p.sequence, Count: len(records)}
	for _, record := range records {
		batch.Records = batch.Records.Append(record.Append(nil))
	}
	return batch
}

// fetch returns a fetch of up to some messages, which does not wait.
func (p *patron) fetch(most int) *api.Fetch {
	return &api.Fetch{Topic: p.topic, Group: p.group, Max: &most}
}

// take requires that a fetch gets all the messages that it asks for.
func (p *patron) take(req *api.Fetch) []api.Message {
	messages := p.must(req).(*api.Messages).Messages
	p.expect("the number of messages in a fetch from "+req.Topic, len(messages), *req.Max)
	return messages
}

// takeAll fetches until the group has nothing more.
func (p *patron) takeAll() (messages []api.Message) {
	for {
		got := p.must(p.fetch(api.MaxMessages)).(*api.Messages).Messages
		if len(got) == 0 {
			return messages
		}
		messages = append(messages, got...)
	}
}

// verb returns the request that applies a verb to some messages.
func (p *patron) verb(verb wire.Verb, messages ...api.Message) *api.Settle {
	req := &api.Settle{Topic: p.topic, Group: p.group, Verb: verb}
	for _, m := range messages {
		req.Receipts = append(req.Receipts, m.Receipt)
	}
	return req
}

// forward returns the request that acks a message and publishes others.
func (p *patron) forward(m api.Message, outputs ...api.Outgoing) *api.Forward {
	return &api.Forward{Topic: p.topic, Group: p.group, Receipt: m.Receipt, Publish: outputs}
}

// action returns an administrative request about the patron's group.
func (p *patron) action(action api.Action) *api.Admin {
	return &api.Admin{Action: action, Topic: p.topic, Group: p.group}
}

func (p *patron) showGroup() *api.GroupInfo { return p.must(p.action(api.GroupShow)).(*api.GroupInfo) }

func (p *patron) showPartitions(topic string) []api.PartitionInfo {
	return p.must(&api.Admin{Action: api.TopicShow, Topic: topic}).(*api.TopicInfo).Partitions
}

// awaitOutboxes requires that all which a topic has sent on arrives in time.
func (p *patron) awaitOutboxes(topic string, within time.Duration) {
	p.require(within, "the outboxes of "+topic+" are empty", func() bool {
		var pending uint64
		for _, partition := range p.showPartitions(topic) {
			pending += partition.Outbox
		}
		return pending == 0
	})
}

// backupStep returns the request for one step of a backup, in the topic's first partition.
func (p *patron) backupStep(backup wire.BackupID, step wire.BackupStep, since wire.Stamp) *api.BackupRequest {
	return &api.BackupRequest{Shard: p.firstShard(), BackupOp: wire.BackupOp{Backup: backup, Step: step, Since: since}}
}

// callSQS makes one try of an SQS action as a user, and requires an HTTP status.
func (p *patron) callSQS(user access.User, action string, params sqshttp.Params, wantStatus int) {
	conn := p.Connect(p.client.Name, p.frontend)
	request := sqshttp.NewRequest(sqshttp.JSON, "detq", action, params, false)
	request.Sign(sqshttp.Signer{Key: string(user), Secret: cluster.SecretOf(user), Region: "us-east-1", At: conn.NodeTime()})
	response := conn.CallSQS(p.Proc, cluster.SQSRequest{Action: action, Queue: p.topic, Data: request.Bytes()}).Response
	if response == nil {
		p.Abort(Rehearsed, "%s does not answer the SQS action %s", p.frontend.Name, action)
	}
	if response.Status != wantStatus {
		p.Abort(Rehearsed, "%s with %s must get the status %d for user %s, and gets %d: %s",
			action, request.Body, wantStatus, user, response.Status, response.Body)
	}
}
