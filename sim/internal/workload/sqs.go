package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

const (
	sqsGroup = "sqs"
	sqsKeys  = 3
	// maxSQSMessages keeps the workload within the smallest dedup table that a seed chooses.
	maxSQSMessages = 50

	// These limits are SQS's.
	maxSQSBatch             = 10
	maxSQSMoveRate          = 500
	maxSQSVisibilitySeconds = 12 * 60 * 60
)

// An sqsWorkload is a user of SQS, with a FIFO queue and a dead-letter queue of its own. It sends messages, lets them
// become dead letters, and has those moved back. It sees each request through, so it knows what both queues must hold.
// Comparing that with what an operator reads from their topics is the [cluster.SQSModel] checker.
type sqsWorkload struct {
	sqsClient
	queue, dead string
	sent        []string // The bodies of the messages, in order.
}

func (w *Workloads) runSQS(p *cluster.Proc, c *Client, step *plan.Step) {
	w.sqsQueues++
	name := plan.SQSTopicPrefix + strconv.Itoa(w.sqsQueues)
	s := &sqsWorkload{sqsClient: sqsClient{Proc: p, Client: c}, queue: name + ".fifo", dead: name + "-dead.fifo"}
	count, _ := strconv.Atoi(step.Word(0))
	s.create(s.dead, "")
	s.create(s.queue, fmt.Sprintf(`{"deadLetterTargetArn": %q, "maxReceiveCount": 1}`, sqsARN(s.dead)))
	s.raceToTag()
	s.fill(min(count, maxSQSMessages))
	if stored := s.bodies(s.queue); !slices.Equal(stored, s.sent) {
		s.Abort(cluster.SQSModel, "%s was sent %q, and holds %q", s.queue, s.sent, stored)
	}
	died := s.receiveUntilDead()
	s.becomeMover()
	s.moveBack(len(died), min(step.Int("rate", 0), maxSQSMoveRate), step.Has("cancel"))
	if back := s.bodies(s.queue)[len(s.sent):]; !slices.Equal(byKey(back), byKey(died)) {
		s.Abort(cluster.SQSModel, "%q were to be moved to %s, and %q have come", died, s.queue, back)
	}
}

// byKey sorts by the key, which a body begins with, and keeps each key's order.
func byKey(bodies []string) []string {
	return slices.SortedStableFunc(slices.Values(bodies), func(a, b string) int { return cmp.Compare(a[0], b[0]) })
}

// operate makes a request over NATS, as the cluster's operator, and sees it through.
func (s *sqsWorkload) operate(req api.Request) api.Response {
	return s.SendUntilDone(s.Proc, cluster.SQSModel, req)
}

// create creates a FIFO queue. The operator then has its topic keep deleted messages, for
// the checker to read, and remember their ids for longer than any clock in a run is wrong.
func (s *sqsWorkload) create(queue, redrivePolicy string) {
	attributes := map[string]string{"FifoQueue": "true"}
	if redrivePolicy != "" {
		attributes["RedrivePolicy"] = redrivePolicy
	}
	s.invoke("CreateQueue", queue, sqshttp.Params{"QueueName": queue, "Attributes": attributes})
	s.operate(&api.Admin{Action: api.TopicUpdate, Topic: queue, Settings: api.Settings{"retain": "1d", "dedup-window": "1d"}})
	if s.Plan.Has(plan.DiskFull) { // [Client.Archive] says why.
		s.operate(&api.Admin{Action: api.GroupCreate, Topic: queue, Group: plan.ArchiveGroup})
	}
}

// raceToTag has two clients add a tag each at once. Neither may undo the other's.
func (s *sqsWorkload) raceToTag() {
	tag := func(c sqsClient, key string) {
		c.invoke("TagQueue", s.queue, sqshttp.Params{"QueueUrl": sqsURL(s.queue), "Tags": map[string]string{key: "set"}})
	}
	racers := []string{"left", "right"}
	finished := 0
	for _, key := range racers {
		other := s.clients.New(s.queue + "-" + key)
		s.Spawn(func(p *cluster.Proc) {
			tag(sqsClient{Proc: p, Client: other}, key)
			finished++
		})
	}
	for finished < len(racers) {
		s.rest()
	}

	// A node may answer with an old list of tags. One that has a later tag is new enough to judge.
	tag(s.sqsClient, "later")
	var tags map[string]string
	for ; tags["later"] == ""; s.rest() {
		tags = s.invoke("ListQueueTags", s.queue, sqshttp.Params{"QueueUrl": sqsURL(s.queue)}).Tags
	}
	if tags["left"] == "" || tags["right"] == "" {
		s.Abort(cluster.SQSModel, "the tags %q were added to %s, and it has %q", racers, s.queue, tags)
	}
}

// fill sends batches. A retry sends the whole batch again, so the queue must drop what it has of it.
func (s *sqsWorkload) fill(count int) {
	for len(s.sent) < count {
		var entries []sqshttp.Params
		for i := range min(1+s.IntN(maxSQSBatch), count-len(s.sent)) {
			key := string(rune('a' + s.IntN(sqsKeys)))
			body := fmt.Sprint(key, "-message-", len(s.sent))
			s.sent = append(s.sent, body)
			entry := sqshttp.Params{"Id": strconv.Itoa(i), "MessageBody": body, "MessageGroupId": key, "MessageDeduplicationId": body}
			entries = append(entries, entry)
		}
		batch := sqshttp.Params{"QueueUrl": sqsURL(s.queue), "Entries": entries}
		if failed := s.invoke("SendMessageBatch", s.queue, batch).Failed; len(failed) > 0 {
			s.Abort(cluster.SQSModel, "sound messages to %s have failed: %+v", s.queue, failed)
		}
	}
}

// bodies reads all that a queue's topic has stored.
func (s *sqsWorkload) bodies(topic string) (bodies []string) {
	for {
		from := api.Position{Offset: wire.Offset(len(bodies) + 1)}
		got := s.operate(&api.Read{Topic: topic, From: from, Max: new(api.MaxMessages)}).(*api.Messages).Messages
		if len(got) == 0 {
			return bodies
		}
		for _, m := range got {
			bodies = append(bodies, string(m.Body))
		}
	}
}

// depth counts the messages that a queue has not settled, or not yet passed on as dead letters.
func (s *sqsWorkload) depth(topic string) uint64 {
	for ; ; s.rest() {
		info := s.operate(&api.Admin{Action: api.GroupShow, Topic: topic, Group: sqsGroup}).(*api.GroupInfo)
		if len(info.Unavailable) == 0 {
			return info.Ready + info.Leased + info.Waiting + info.DeadPending
		}
	}
}

// receiveUntilDead receives every message, changes some timeouts, and deletes a few, in time or too late.
// It returns the dead letters, which are all the others.
func (s *sqsWorkload) receiveUntilDead() []string {
	deleted := map[string]bool{} // By body.
	for s.depth(s.queue) > 0 {
		receive := sqshttp.Params{"QueueUrl": sqsURL(s.queue), "MaxNumberOfMessages": maxSQSBatch, "WaitTimeSeconds": s.IntN(2)}
		receive["VisibilityTimeout"] = plan.Pick(s.RNG, 0, 1, 1)
		got := s.invoke("ReceiveMessage", s.queue, receive).Messages
		s.rest()
		if len(got) == 0 || s.OneIn(4) {
			continue
		}
		if s.OneIn(2) {
			deleted[got[0].Body] = s.deleteInTime(got[0])
		} else {
			deleted[got[0].Body] = s.deleteNearTimeout(got)
		}
	}
	died := s.bodies(s.dead)
	left := slices.DeleteFunc(slices.Clone(s.sent), func(body string) bool { return deleted[body] })
	if !slices.Equal(byKey(died), byKey(left)) {
		s.Abort(cluster.SQSModel, "%q were not deleted from %s, and its dead letters are %q", left, s.queue, died)
	}
	return died
}

// deleteInTime first hides a message for longer than any clock in a run is wrong. If that succeeds, so must the deletion.
func (s *sqsWorkload) deleteInTime(m sqsMessage) (deleted bool) {
	if !s.changeVisibility([]sqsMessage{m}, maxSQSVisibilitySeconds) {
		return false
	}
	s.invoke("DeleteMessage", s.queue, sqshttp.Params{"QueueUrl": sqsURL(s.queue), "ReceiptHandle": m.ReceiptHandle})
	return true
}

// deleteNearTimeout deletes the first of some messages a little before or after its visibility timeout ends.
func (s *sqsWorkload) deleteNearTimeout(messages []sqsMessage) (deleted bool) {
	switch s.IntN(3) {
	case 0:
		s.changeVisibility(messages[:1], 0)
	case 1:
		s.changeVisibility(messages, 1)
	default:
		s.Sleep(s.Between(500*time.Millisecond, time.Second))
	}
	request := sqshttp.Params{"QueueUrl": sqsURL(s.queue), "ReceiptHandle": messages[0].ReceiptHandle}
	var verdict string
	if out := s.invoke("DeleteMessage", s.queue, request, sqshttp.InvalidValue); out != nil {
		verdict = out.calls[len(out.calls)-1].Response.(*api.Settled).Results[0]
	}
	// SQS also reports a success for a message that has left the queue. Only the node's verdict tells the two apart.
	return verdict == wire.OK.String()
}

// changeVisibility reports whether it has succeeded for all messages. It fails for those that have become dead letters.
func (s *sqsWorkload) changeVisibility(messages []sqsMessage, seconds int) bool {
	var entries []sqshttp.Params
	for i, m := range messages {
		entries = append(entries, sqshttp.Params{"Id": strconv.Itoa(i), "ReceiptHandle": m.ReceiptHandle, "VisibilityTimeout": seconds})
	}
	batch := sqshttp.Params{"QueueUrl": sqsURL(s.queue), "Entries": entries}
	return len(s.invoke("ChangeMessageVisibilityBatch", s.queue, batch).Failed) == 0
}

// becomeMover has further requests signed by a user with just the grants that docs/sqs.md asks of a move task.
func (s *sqsWorkload) becomeMover() {
	if s.Users != nil {
		s.as = access.User("mover-of-" + s.queue)
		s.SetGrants(access.Table{s.as: {User: s.as, Consume: access.Patterns{s.dead}, Publish: access.Patterns{s.queue}}})
	}
}

// moveBack runs a message move task to its end, perhaps after one that it cancels.
// By then all must have arrived, since users delete the source next.
func (s *sqsWorkload) moveBack(count, rate int, cancel bool) {
	// A start is refused if an earlier try has started the task, and a cancellation if the task has ended.
	start := func() *sqsOutput {
		request := sqshttp.Params{"SourceArn": sqsARN(s.dead)}
		if rate > 0 {
			request["MaxNumberOfMessagesPerSecond"] = rate
		}
		return s.invoke("StartMessageMoveTask", s.dead, request, sqshttp.InvalidValue)
	}
	cancellations := 0
	if started := start(); started != nil && cancel {
		s.Sleep(s.Between(0, time.Second))
		s.invoke("CancelMessageMoveTask", s.dead, sqshttp.Params{"TaskHandle": started.TaskHandle}, sqshttp.NoResource)
		cancellations++
		start()
	}

	var tasks []sqsTask // The newest first. A node may answer with an old list.
	for len(tasks) == 0 || tasks[0].Status == "RUNNING" || tasks[0].Status == "CANCELLED" && cancellations > 0 {
		s.rest()
		tasks = s.invoke("ListMessageMoveTasks", s.dead, sqshttp.Params{"SourceArn": sqsARN(s.dead), "MaxResults": maxSQSBatch}).Results
	}
	moved := 0
	for _, task := range tasks {
		moved += task.ApproximateNumberOfMessagesMoved
		if task.Status == "CANCELLED" {
			cancellations--
		}
		if task.Status != "COMPLETED" && task.Status != "CANCELLED" || cancellations < 0 || moved > count {
			s.Abort(cluster.SQSModel, "%s had %d messages to move, and its tasks are %+v", s.dead, count, tasks)
		}
	}
}
