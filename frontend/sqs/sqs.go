// Package sqs is the edge that serves the Amazon SQS API, over both the JSON and the Query protocol.
//
// It only translates. A queue is a topic with the group "sqs", and whatever must be remembered is in the
// catalog or in the partition, so any node can serve any request. An action is sequential code that makes
// one or more requests of the node. It blocks only in calls to its host, so it is deterministic, as package
// edge describes. Package httpadapter connects the edge to HTTP.
//
// Start at [Edge.Serve], then read the table of actions.
package sqs

import (
	"regexp"
	"time"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
)

// group is the name of the consumer group that makes a topic a queue.
const group = "sqs"

// RequestTimeout bounds a request from its first byte to its last. The longest poll takes 20 seconds of it.
const RequestTimeout = time.Minute

// Config describes an [Edge].
type Config struct {
	ID      machine.EdgeID
	Host    edge.Host
	Account string // The twelve digits in queues' URLs and ARNs.
	// Secrets returns the users' current secrets, or nil if there are no users.
	Secrets func() map[access.User]string
	// BodyBytes bounds the bodies of all open requests, though never below the largest one. Past it, further requests get a 503.
	BodyBytes int
}

// An Edge serves SQS requests on one node. It implements [edge.Edge]. Any number of requests may be in progress.
type Edge struct {
	*edge.Calls
	cfg    Config
	bodies *bodyBudget
}

// New returns an edge.
func New(cfg Config) *Edge {
	bodies := &bodyBudget{capacity: int64(max(cfg.BodyBytes, maxBodyBytes)), lock: cfg.Host.NewLock()}
	return &Edge{Calls: edge.NewCalls(cfg.ID, cfg.Host), cfg: cfg, bodies: bodies}
}

// A call is one SQS request while it is being served.
type call struct {
	input
	edge     *Edge
	waiter   edge.Waiter
	deadline monotonic.Instant

	user       access.User
	region     string // The region in the client's signature, so that ARNs are those which the client expects.
	urlPrefix  string // What comes before a queue's name in its URL.
	invocation string // The id that all of an SDK's tries of one operation share, if the SDK sends one.
	trace      string // The request's X-Ray header, which the messages that it sends inherit.
}

// An action serves a call. Its result is nil if the action has none, and is ignored if there is a failure.
type action func(*call) (*result, *failure)

var actions = map[string]action{
	"CreateQueue":                  (*call).createQueue,
	"DeleteQueue":                  (*call).deleteQueue,
	"PurgeQueue":                   (*call).purgeQueue,
	"GetQueueUrl":                  (*call).getQueueURL,
	"ListQueues":                   (*call).listQueues,
	"ListDeadLetterSourceQueues":   (*call).listSources,
	"GetQueueAttributes":           (*call).getAttributes,
	"SetQueueAttributes":           (*call).setAttributes,
	"TagQueue":                     (*call).tagQueue,
	"UntagQueue":                   (*call).untagQueue,
	"ListQueueTags":                (*call).listTags,
	"AddPermission":                (*call).addPermission,
	"RemovePermission":             (*call).removePermission,
	"SendMessage":                  (*call).sendMessage,
	"SendMessageBatch":             (*call).sendBatch,
	"ReceiveMessage":               (*call).receive,
	"DeleteMessage":                (*call).deleteMessage,
	"DeleteMessageBatch":           (*call).deleteBatch,
	"ChangeMessageVisibility":      (*call).changeVisibility,
	"ChangeMessageVisibilityBatch": (*call).changeVisibilityBatch,
	"StartMessageMoveTask":         (*call).startTask,
	"CancelMessageMoveTask":        (*call).cancelTask,
	"ListMessageMoveTasks":         (*call).listTasks,
}

// Serve answers one request, whatever its path, and hands the response to send. It runs on the waiter's thread.
// The request's body counts against the edge's budget until send returns, so clients that read slowly are bounded too.
func (e *Edge) Serve(waiter edge.Waiter, r *Request, send func(*Response)) {
	now := e.cfg.Host.Now()
	c := &call{
		edge: e, waiter: waiter, deadline: now.Now.Add(RequestTimeout),
		urlPrefix:  schemeOf(r) + r.Host + "/" + e.cfg.Account + "/",
		invocation: r.Header.Get("Amz-Sdk-Invocation-Id"),
		trace:      traceOf(r),
	}
	out := reply{format: formatFor(r), id: c.newUUID(), date: now.Wall.Time()}
	body := &meteredBody{budget: e.bodies, source: r.Body}
	defer body.release()
	got, err := c.serve(r, body, &out)
	send(out.encode(got, err))
}

// schemeOf returns how the URLs in a reply begin. Any client may claim HTTPS, since that changes only its own reply.
func schemeOf(r *Request) string {
	if r.TLS || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://"
	}
	return "http://"
}

// serve authenticates and parses the request, and runs its action. It tells the reply which action that is.
func (c *call) serve(r *Request, source *meteredBody, out *reply) (*result, *failure) {
	claim, err := c.authenticate(r)
	if err != nil {
		return nil, err
	}
	body, err := source.readAll(r)
	if err != nil {
		return nil, err
	}
	err = claim.verify(r, body)
	if err != nil {
		return nil, err
	}
	out.action, err = c.parse(r, body)
	if err != nil {
		return nil, err
	}
	if c.QueueURL == "" && r.URL.Path != "/" {
		c.QueueURL = r.URL.Path
	}
	run := actions[out.action]
	atQueueURL := out.format != jsonProtocol && queuePath.MatchString(r.URL.Path) // In the JSON protocol the path means nothing.
	switch {
	case out.action == "" && atQueueURL:
		return nil, &failure{errorKind: unknownOperation}
	case out.action == "":
		return nil, missingAction.errorf("the request names no action; " +
			"this is detq's SQS endpoint, and its other routes are /ui, /metrics, /healthz and /readyz")
	case run == nil:
		return nil, invalidAction.errorf("SQS has no action %s", api.Quote(out.action))
	case atQueueURL && (out.action == "CreateQueue" || out.action == "ListQueues"):
		return nil, invalidAction.errorf("the action %s is not valid for this endpoint, which is a queue's URL; send it to the path /",
			out.action)
	default:
		return run(c)
	}
}

// queuePath matches the path of a queue's URL: an account and a name. Other paths may be a proxy's prefix.
var queuePath = regexp.MustCompile(`/\d{12}/[^/]+/?$`)

// do makes independent requests of the node, all at once, and waits for a response to each.
//
// A busy node may have room for only some. The others are then made again, for as long as each round gets
// some through. An SDK retries a batch whole, so it would never succeed on a node with less room than that.
func (c *call) do(requests ...api.Request) []api.Response {
	responses := c.edge.Do(c.waiter, c.deadline, c.user, requests...)
	var refused []api.Request
	var positions []int
	for i, response := range responses {
		if err, failed := response.(*api.Error); failed && err.Name == api.TooManyRequests {
			refused = append(refused, requests[i])
			positions = append(positions, i)
		}
	}
	if len(refused) > 0 && len(refused) < len(requests) {
		for i, response := range c.do(refused...) {
			responses[positions[i]] = response
		}
	}
	return responses
}

// callNode makes one request of the node, whose response is a T unless it is an error.
func callNode[T api.Response](c *call, request api.Request) (T, *failure) {
	return responseAs[T](c.do(request)[0])
}

func responseAs[T api.Response](response api.Response) (typed T, _ *failure) {
	if err, failed := response.(*api.Error); failed {
		return typed, failureOf(err)
	}
	return response.(T), nil
}

// requestID returns the idempotency key by which an SDK's retry gets the first answer, whichever node it reaches.
// It is empty if the SDK has sent no usable invocation id.
func (c *call) requestID() string {
	if c.invocation == "" || api.CheckText("", c.invocation, maxIDBytes) != nil {
		return ""
	}
	return "invocation " + string(c.user) + " " + c.invocation
}
