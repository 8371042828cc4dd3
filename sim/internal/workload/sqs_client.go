package workload

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// An sqsClient makes SQS requests as an AWS SDK does, in the JSON protocol.
type sqsClient struct {
	*cluster.Proc
	*Client
	as access.User // Who signs the requests, if not the user who has every grant.
}

// An sqsOutput has the results of those actions.
type sqsOutput struct {
	Tags       map[string]string
	Failed     []struct{ Code, Message string }
	Messages   []sqsMessage
	TaskHandle string
	Results    []sqsTask

	calls []*cluster.NodeCall // What the edge has asked of its node for them.
}

type sqsMessage struct{ ReceiptHandle, Body string }

// An sqsTask is a message move task.
type sqsTask struct {
	Status, FailureReason            string
	ApproximateNumberOfMessagesMoved int
}

func sqsURL(queue string) string { return "http://detq/" + cluster.SQSAccount + "/" + queue }
func sqsARN(queue string) string { return "arn:aws:sqs:us-east-1:" + cluster.SQSAccount + ":" + queue }

func (c sqsClient) rest() { c.Sleep(c.Between(0, 200*time.Millisecond)) }

// invoke repeats a request until it succeeds or has one of some errors, for as long as the faults last. It returns
// nil for such an error. Any other error that an AWS SDK would not retry fails the [cluster.SQSModel] checker.
func (c sqsClient) invoke(action, queue string, in sqshttp.Params, expected ...sqshttp.Code) *sqsOutput {
	c.CountOperations(c.Proc, 1)
	invocation := c.RequestID(0)
	for ; ; c.rest() {
		conn := c.Connect()
		request := sqshttp.NewRequest(sqshttp.JSON, "detq", action, in, false)
		request.Header["amz-sdk-invocation-id"] = invocation
		now := conn.NodeTime()
		if c.Users != nil {
			user := cmp.Or(c.as, cluster.DefaultUser)
			request.Sign(sqshttp.Signer{Key: string(user), Secret: cluster.SecretOf(user), Region: "us-east-1", At: now})
		}
		exchange := conn.CallSQS(c.Proc, cluster.SQSRequest{Action: action, Queue: queue, Data: request.Bytes()})
		response := exchange.Response
		if response == nil {
			continue
		}
		code, _, _ := strings.Cut(response.Header.Get("X-Amzn-Query-Error"), ";")
		switch {
		case sqshttp.Code(code) == sqshttp.WrongSignature && exchange.ClockJumpedSince(now):
		case response.Status == http.StatusServiceUnavailable:
			if c.OneIn(2) { // A load balancer sends the retry to another node.
				c.Conn = nil
			}
		case response.Status == http.StatusOK:
			out := sqsOutput{calls: exchange.Calls}
			if err := json.Unmarshal(response.Body, &out); err != nil {
				c.Abort(cluster.SQSModel, "%s on %s was answered with %s, which cannot be read: %v", action, queue, response.Body, err)
			}
			return &out
		case slices.Contains(expected, sqshttp.Code(code)):
			return nil
		default:
			c.Abort(cluster.SQSModel, "%s with %s got the error %s", action, request.Body, response.Body)
		}
	}
}
