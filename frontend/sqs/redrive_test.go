package sqs_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

func policyFor(dlq string, count int) string {
	return fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`, arnOf(dlq), count)
}

func (r *rig) lastTask(source string) types.ListMessageMoveTasksResultEntry {
	return ok(r.ListMessageMoveTasks(r.ctx, &sqs.ListMessageMoveTasksInput{SourceArn: new(arnOf(source))})).Results[0]
}

func (r *rig) awaitTask(source string) (task types.ListMessageMoveTasksResultEntry) {
	r.eventually("the task's end", func() bool {
		task = r.lastTask(source)
		return *task.Status != "RUNNING"
	})
	return task
}

func TestDeadLettersGoBackToTheirQueues(t *testing.T) {
	for _, suffix := range []string{"", ".fifo"} {
		t.Run(suffix, func(t *testing.T) {
			r := start(t)
			dead := r.create("dead" + suffix)
			one, two := r.create("one"+suffix, "RedrivePolicy", policyFor("dead"+suffix, 2)), r.create("two"+suffix, "RedrivePolicy", policyFor("dead"+suffix, 1))
			same(r, ok(r.ListDeadLetterSourceQueues(r.ctx, &sqs.ListDeadLetterSourceQueuesInput{QueueUrl: dead})).QueueUrls, []string{*one, *two})
			same(r, ok(r.ListDeadLetterSourceQueues(r.ctx, &sqs.ListDeadLetterSourceQueuesInput{QueueUrl: one})).QueueUrls, []string{})
			sent := r.send(one, "g", "a")
			for range 2 {
				r.check(r.show(one, r.expect(one, "a")[0]))
			}
			letter := r.expect(dead, "a")[0]
			same(r, [2]string{*letter.MessageId, letter.Attributes["DeadLetterQueueSourceArn"]}, [2]string{*sent.MessageId, arnOf("one" + suffix)})
			same(r, len(letter.MessageAttributes), 0)
			r.check(r.show(dead, letter))
			r.send(two, "g", "b", "c")
			for _, m := range r.expect(two, "b c") {
				r.check(r.show(two, m))
			}
			r.eventually("the dead letters", func() bool { return r.attributes(dead)["ApproximateNumberOfMessages"] == "3" })

			ok(r.StartMessageMoveTask(r.ctx, &sqs.StartMessageMoveTaskInput{SourceArn: new(arnOf("dead" + suffix))}))
			task := r.awaitTask("dead" + suffix)
			same(r, fmt.Sprint(*task.Status, task.ApproximateNumberOfMessagesMoved, *task.ApproximateNumberOfMessagesToMove), "COMPLETED3 3")
			r.eventually("their return", func() bool { return r.attributes(two)["ApproximateNumberOfMessages"] == "2" })
			r.expect(two, "b c")
			same(r, r.expect(one, "a")[0].Attributes["ApproximateReceiveCount"], "1")
			r.expect(dead, "")
		})
	}
}

func TestAMoveTaskKeepsItsPaceAndCanBeCancelled(t *testing.T) {
	r := start(t)
	from, to := r.create("from"), r.create("to")
	for i := range 100 {
		r.send(from, "", strconv.Itoa(i))
	}
	in := &sqs.StartMessageMoveTaskInput{SourceArn: new(arnOf("from")), MaxNumberOfMessagesPerSecond: new(int32(1))}
	r.fails("InvalidParameterValue", errOf(r.StartMessageMoveTask(r.ctx, in)))
	in.DestinationArn = new(arnOf("nowhere"))
	r.fails("ResourceNotFoundException", errOf(r.StartMessageMoveTask(r.ctx, in)))
	in.DestinationArn = new(arnOf("to"))
	cancel := &sqs.CancelMessageMoveTaskInput{TaskHandle: ok(r.StartMessageMoveTask(r.ctx, in)).TaskHandle}
	r.fails("UnsupportedOperation", errOf(r.StartMessageMoveTask(r.ctx, in)))
	same(r, r.lastTask("from").TaskHandle, cancel.TaskHandle)
	r.eventually("a first message", func() bool { return r.lastTask("from").ApproximateNumberOfMessagesMoved > 0 })
	ok(r.CancelMessageMoveTask(r.ctx, cancel))
	r.fails("ResourceNotFoundException", errOf(r.CancelMessageMoveTask(r.ctx, cancel)))
	same(r, *r.lastTask("from").Status, "CANCELLED")

	in.MaxNumberOfMessagesPerSecond = nil
	ok(r.StartMessageMoveTask(r.ctx, in))
	same(r, *r.awaitTask("from").Status, "COMPLETED")
	r.eventually("all to arrive", func() bool { return r.attributes(to)["ApproximateNumberOfMessages"] == "100" })
	same(r, len(ok(r.ListMessageMoveTasks(r.ctx, &sqs.ListMessageMoveTasksInput{SourceArn: in.SourceArn, MaxResults: new(int32(10))})).Results), 2)

	r.create("source", "RedrivePolicy", policyFor("to", 1))
	ok(r.StartMessageMoveTask(r.ctx, &sqs.StartMessageMoveTaskInput{SourceArn: in.DestinationArn}))
	if task := r.awaitTask("to"); *task.Status != "FAILED" || !strings.Contains(aws.ToString(task.FailureReason), "no dead letter") {
		t.Errorf("the task is %s: %s", *task.Status, aws.ToString(task.FailureReason))
	}
	same(r, r.attributes(to)["ApproximateNumberOfMessages"], "100")
}
