package sqsmodel

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// A refusal is a call, and the error that it must get.
type refusal struct {
	call
	want code
}

// refusals gathers calls that must be refused.
type refusals []refusal

func (r *refusals) add(want code, action string, on *queue, all ...params) {
	for _, p := range all {
		*r = append(*r, refusal{call{action: action, on: on, params: p}, want})
	}
}

func (u *user) refuseOneOf(all refusals) {
	r := plan.Pick(u.RNG, all...)
	u.refuse(&r.call, r.want)
}

var actionsOnQueues = []string{
	"DeleteQueue", "PurgeQueue", "ListDeadLetterSourceQueues", "GetQueueAttributes", "SetQueueAttributes", "TagQueue", "UntagQueue",
	"ListQueueTags", "AddPermission", "RemovePermission", "SendMessage", "SendMessageBatch", "ReceiveMessage", "DeleteMessage",
	"DeleteMessageBatch", "ChangeMessageVisibility", "ChangeMessageVisibilityBatch",
}

// soundParams returns parameters that suit every action on a queue. Each action ignores those that it does not take.
func (u *user) soundParams(q *queue) params {
	one := func() params {
		p := u.newMessage(q)
		p["ReceiptHandle"] = malformedHandle
		p["VisibilityTimeout"] = 1
		return p
	}
	p := one()
	p["Entries"] = batchOf([]entry{{params: one()}})["Entries"]
	p["Attributes"] = map[string]string{"DelaySeconds": "2"}
	p["Tags"] = map[string]string{"refused": "yes"}
	p["TagKeys"] = []string{"team"}
	p["Label"] = "refused"
	p["AWSAccountIds"] = []string{"111122223333"}
	p["Actions"] = sevenActions[:1]
	return p
}

// sendBadParameters makes a request with a parameter that is missing, malformed or just past a limit.
func (u *user) sendBadParameters() {
	switch u.IntN(12) {
	case 0, 1:
		u.refuseWithoutQueue()
	case 2, 3, 4:
		u.refuseOneOf(u.badCreations())
	case 5, 6, 7:
		u.refuseOneOf(u.badChanges())
	case 8, 9:
		u.refuseOneOf(u.badMessageRequests())
	default:
		u.refuseOneOf(u.badTasks())
	}
	if u.OneIn(70) {
		u.sendHugeRequest()
	}
}

func (u *user) refuseWithoutQueue() {
	c := &call{action: plan.Pick(u.RNG, actionsOnQueues...), params: u.soundParams(u.source)}
	if u.OneIn(3) {
		c.edit = func(*sqshttp.Request, *sqshttp.Signer) {} // Any other path than / would be taken for the queue's.
		u.refuse(c, sqshttp.MissingParameter)
		return
	}
	c.on = &queue{name: plan.Pick(u.RNG, u.prefix+"absent", u.prefix+"absent", "no..name")}
	if topics := u.proc.Plan.Topics; len(topics) > 0 && u.OneIn(3) && u.proc.Catalog.Topic(topics[0].Name) != nil {
		if u.proc.Catalog.Topic(topics[0].Name).Group(group) == nil {
			c.on.name = topics[0].Name
		}
	}
	u.refuse(c, sqshttp.NoQueue)
}

func (u *user) badCreations() (r refusals) {
	name := u.prefix + "refused"
	with := func(name string, pairs ...string) params {
		attributes := map[string]string{}
		for pair := range slices.Chunk(pairs, 2) {
			attributes[pair[0]] = pair[1]
		}
		return params{"QueueName": name, "Attributes": attributes}
	}
	otherType := with(name+".fifo", "FifoQueue", "true", "RedrivePolicy", redrivePolicy(u.dead.name, "1"))
	if u.dead.fifo {
		otherType = with(name, "RedrivePolicy", redrivePolicy(u.dead.name, "1"))
	}
	r.add(sqshttp.MissingParameter, "CreateQueue", nil, params{})
	r.add(sqshttp.InvalidValue, "CreateQueue", nil,
		with(padded(name, maxName+1)), with(padded(name, maxName-4)+".fifo", "FifoQueue", "true"), with(name+".x"), with(name+" x"),
		with(name+".fifo"), with(name+".fifo", "FifoQueue", "false"), with(name, "FifoQueue", "true"), otherType,
		with(name, "RedrivePolicy", redrivePolicy(u.prefix+"absent", "1")),
		params{"QueueName": name, "tags": map[string]string{"": "x"}},
		params{"QueueName": u.source.name, "Attributes": map[string]string{"FifoQueue": fmt.Sprint(!u.source.fifo)}})
	r.add(sqshttp.InvalidAttributeName, "CreateQueue", nil,
		with(name, "FifoQueue", "false"), with(name, "Colour", "red"), with(name, kmsKey, "key", managedEncryption, "true"))
	r.add(sqshttp.InvalidAttributeValue, "CreateQueue", nil,
		with(name, "DelaySeconds", "901"), with(name, "RedriveAllowPolicy", allowPolicy("byQueue", 0, "")))
	again := creation(u.source, map[string]string{"DelaySeconds": "901"}, nil)
	r.add(sqshttp.InvalidAttributeValue, again.action, nil, again.params)
	if !u.proc.Plan.Encrypted {
		r.add(sqshttp.InvalidAttributeValue, "CreateQueue", nil, with(name, kmsKey, "key"), with(name, managedEncryption, "true"))
	}
	r.add(sqshttp.MissingParameter, "GetQueueUrl", nil, params{})
	r.add(sqshttp.NoQueue, "GetQueueUrl", nil, params{"QueueName": name}, params{"QueueName": "no name"})
	r.add(sqshttp.InvalidValue, "ListQueues", nil, params{"MaxResults": 0}, params{"MaxResults": 1001}, params{"NextToken": "%"})
	return r
}

func (u *user) badChanges() (r refusals) {
	q := u.source
	tag := func(key, value string) params { return params{"Tags": map[string]string{key: value}} }
	permission := func(label string, accounts int, actions []string) params {
		return params{"Label": label, "AWSAccountIds": slices.Repeat([]string{"111122223333"}, accounts), "Actions": actions}
	}
	for _, action := range []string{"SetQueueAttributes", "TagQueue", "UntagQueue", "RemovePermission"} {
		r.add(sqshttp.MissingParameter, action, q, params{})
	}
	r.add(sqshttp.InvalidValue, "TagQueue", q,
		tag("", "x"), tag(padded("", maxTagKey+1), "x"), tag("x", padded("", maxTagValue+1)), tag("\x01", "x"), tag("x", "\x01"))
	r.add(sqshttp.MissingParameter, "AddPermission", q,
		permission("", 1, sevenActions), permission("new", 0, sevenActions), permission("new", 1, nil))
	r.add(sqshttp.InvalidValue, "AddPermission", q, permission("a b", 1, sevenActions), permission(padded("", maxName+1), 1, sevenActions))
	r.add(sqshttp.OverLimit, "AddPermission", q, permission("new", 1, append([]string{"TagQueue"}, sevenActions...)))
	r.add(sqshttp.InvalidAttributeName, "GetQueueAttributes", q,
		params{"AttributeNames": []string{"QueueArn", "Colour"}}, params{"AttributeNames": []string{"All", "all"}})
	r.add(sqshttp.InvalidValue, "ListDeadLetterSourceQueues", q, params{"MaxResults": 0})
	return r
}

func (u *user) badMessageRequests() (r refusals) {
	q := u.source
	withIDs := func(ids ...string) params {
		var entries []params
		for _, id := range ids {
			e := u.newMessage(q)
			e["Id"] = id
			e["ReceiptHandle"] = malformedHandle
			entries = append(entries, e)
		}
		return params{"Entries": entries}
	}
	batch := plan.Pick(u.RNG, "SendMessageBatch", "DeleteMessageBatch", "ChangeMessageVisibilityBatch")
	r.add(sqshttp.EmptyBatch, batch, q, withIDs())
	r.add(sqshttp.TooManyEntries, batch, q, withIDs(strings.Split("abcdefghijk", "")...))
	r.add(sqshttp.IDsNotDistinct, batch, q, withIDs("a", "b", "a"))
	r.add(sqshttp.InvalidEntryID, batch, q, withIDs("a", ""), withIDs("a.b"), withIDs(padded("", maxName+1)))
	r.add(sqshttp.InvalidValue, "ReceiveMessage", q,
		params{"MaxNumberOfMessages": 0}, params{"MaxNumberOfMessages": maxEntries + 1}, params{"WaitTimeSeconds": -1},
		params{"WaitTimeSeconds": maxWait + 1}, params{"VisibilityTimeout": -1}, params{"VisibilityTimeout": maxVisibility + 1})
	if q.fifo {
		r.add(sqshttp.InvalidValue, "ReceiveMessage", q,
			params{"ReceiveRequestAttemptId": "a b"}, params{"ReceiveRequestAttemptId": padded("", maxToken+1)})
	}
	return r
}

func (u *user) badTasks() (r refusals) {
	source, dead, absent := arnOf(u.source.name), arnOf(u.dead.name), arnOf(u.prefix+"absent")
	handle := func(text string) params {
		return params{"TaskHandle": base64.RawURLEncoding.EncodeToString([]byte(text))}
	}
	for _, action := range []string{"StartMessageMoveTask", "ListMessageMoveTasks"} {
		r.add(sqshttp.MissingParameter, action, nil, params{})
		r.add(sqshttp.NoResource, action, nil, params{"SourceArn": absent})
		r.add(sqshttp.InvalidValue, action, nil, params{"SourceArn": plan.Pick(u.RNG,
			u.source.name, source+":more", "urn"+source[3:], strings.Replace(source, ":sqs:", ":sns:", 1), arnOf("no..name"))})
	}
	r.add(sqshttp.InvalidValue, "ListMessageMoveTasks", nil,
		params{"SourceArn": dead, "MaxResults": 0}, params{"SourceArn": dead, "MaxResults": maxTasks + 1})
	r.add(sqshttp.NoResource, "StartMessageMoveTask", nil, params{"SourceArn": dead, "DestinationArn": absent})
	r.add(sqshttp.InvalidValue, "StartMessageMoveTask", nil,
		params{"SourceArn": dead, "DestinationArn": source, rateParameter: 0},
		params{"SourceArn": dead, "DestinationArn": source, rateParameter: maxRate + 1},
		params{"SourceArn": dead, "DestinationArn": "no ARN"},
		params{"SourceArn": dead, "DestinationArn": dead},
		params{"SourceArn": source}) // No queue sends its dead letters there.
	// A FIFO queue of the step sqs-workload is never deleted, so it serves as a queue of the other type.
	if other := plan.SQSTopicPrefix + "1.fifo"; !u.dead.fifo && u.proc.Catalog.Topic(other) != nil {
		r.add(sqshttp.InvalidValue, "StartMessageMoveTask", nil,
			slices.Repeat([]params{{"SourceArn": dead, "DestinationArn": arnOf(other)}}, 10)...)
	}
	r.add(sqshttp.MissingParameter, "CancelMessageMoveTask", nil, params{})
	r.add(sqshttp.InvalidValue, "CancelMessageMoveTask", nil,
		params{"TaskHandle": "%"}, handle("01 "+u.dead.name), handle(`{"taskId": "1"}`), handle(`{"sourceArn": "a"}`))
	r.add(sqshttp.NoResource, "CancelMessageMoveTask", nil,
		handle("1 "+u.dead.name), handle("1 "+u.prefix+"absent"), handle("1 no..name"), handle(`{"taskId": "1", "sourceArn": "a"}`))
	return r
}

// sendHugeRequest tries one of the limits that take a large request to reach.
func (u *user) sendHugeRequest() {
	const maxLabelBytes = 64 << 10
	switch {
	case u.OneIn(3):
		u.refuse(setting(u.source, map[string]string{"Policy": `{"Id": "` + padded("", maxLabelBytes) + `"}`}), sqshttp.OverLimit)
	case u.OneIn(2) && u.proc.Users == nil: // A signature would cost a hash of it all.
		u.refuse(&call{action: "ListQueues", protocol: sqshttp.JSON, unsigned: true, edit: func(r *request, _ *signer) {
			r.Header["transfer-encoding"] = "chunked"
			r.Body = bytes.Repeat([]byte(" "), maxBodyBytes+1)
		}}, sqshttp.InvalidValue)
	default:
		u.sendHugeBatch()
	}
}

func (u *user) sendHugeBatch() {
	const maxBatchBytes = 1 << 20
	// A batch is measured before its queue is looked for. So one that is within the limit need not be stored.
	first := params{"MessageBody": "x", "MessageAttributes": attributes{"a": text("x")}}
	excess := plan.Pick(u.RNG, 0, 1, 1)
	second := params{"MessageBody": padded("", maxBatchBytes-sizeOf(first)+excess)}
	c := &call{action: "SendMessageBatch", on: &queue{name: u.prefix + "absent"}, protocol: sqshttp.JSON}
	c.params = batchOf([]entry{{params: first}, {params: second}})
	u.refuse(c, []code{sqshttp.NoQueue, sqshttp.BatchTooLong}[excess])
}

// exceedPayload sends a message that SQS allows, and that a small external NATS could not carry. Nothing of its batch may be stored.
func (u *user) exceedPayload() {
	const affordable = 64 << 10
	limit := u.proc.Plan.Limits.PayloadBytes
	if limit == 0 || limit > affordable {
		return
	}
	large := u.newMessage(u.dead)
	large["MessageBody"] = padded("", limit)
	entries := []entry{{params: u.newMessage(u.dead)}, {params: large}}
	u.refuse(&call{action: "SendMessageBatch", on: u.dead, protocol: sqshttp.JSON, params: batchOf(entries)}, sqshttp.InvalidValue)
}
