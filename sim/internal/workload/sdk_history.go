package workload

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/cluster"
)

// An SDKHistory records the fetches and settlements that a session sends to checked topics.
// All tries with one request id are one operation, with one exception. A session may not get a fetch's answer, and try
// again. If the topic has dropped those messages by then, the fetch gets others, so the further tries are another operation.
type SDKHistory struct {
	client     *Client
	operations map[string]*triedOperation // By request id.
	delivered  map[api.Receipt]api.Message
}

type triedOperation struct {
	*lin.Op
	unrefused int  // The tries that may have taken effect.
	cancelled bool // A fetch has been told to stop waiting, so an empty reply says nothing of its group.

	repeats  bool          // An earlier operation has had the same request id.
	answered []api.Message // What all operations with that id have got.
}

// isOldNews reports whether a response to a repeated fetch shows that the try has leased nothing.
func (op *triedOperation) isOldNews(response api.Response) bool {
	got, ok := response.(*api.Messages)
	isNew := func(m api.Message) bool {
		return !slices.ContainsFunc(op.answered, func(old api.Message) bool {
			return old.Partition == m.Partition && old.Offset == m.Offset && old.Receipt == m.Receipt
		})
	}
	return ok && op.repeats && !slices.ContainsFunc(got.Messages, isNew)
}

// NewSDKHistory returns the history of a session that sends through a client.
func NewSDKHistory(c *Client) *SDKHistory {
	return &SDKHistory{client: c, operations: map[string]*triedOperation{}, delivered: map[api.Receipt]api.Message{}}
}

// Record notes a try that is about to be sent. Call the function that it returns with the response, or with nil if none will come.
func (h *SDKHistory) Record(p *cluster.Proc, request api.Request) (answered func(api.Response)) {
	op := h.operationOf(p, request)
	if op == nil || op.Outcome == lin.Done {
		return func(api.Response) {}
	}
	op.Outcome = lin.Unknown
	op.unrefused++
	return func(response api.Response) {
		if op.Outcome != lin.Done {
			h.complete(p, op, request, response)
		}
	}
}

// operationOf returns the operation of which a request is a try, or nil if it has none.
func (h *SDKHistory) operationOf(p *cluster.Proc, request api.Request) *triedOperation {
	topic := request.TopicName()
	if p.Plan.Topic(topic) == nil || p.Plan.Unchecked[topic] {
		return nil
	}
	var id string
	var op *lin.Op
	switch r := request.(type) {
	case *api.Fetch:
		if r.Cancel {
			h.operations[r.RequestID].cancelled = true
			return nil
		}
		id = r.RequestID
		op = &lin.Op{Kind: lin.Fetch, Group: r.Group, Lease: cmp.Or(time.Duration(r.Lease), p.Plan.Group(topic, r.Group).Lease())}
	case *api.Settle:
		id = r.RequestID
		op = h.settleOp(p, r)
	default:
		return nil
	}
	switch earlier := h.operations[id]; {
	case earlier == nil:
		h.operations[id] = &triedOperation{Op: op}
		h.client.begin(p, op, request)
	case earlier.Kind == lin.Fetch && earlier.Outcome == lin.Done:
		h.operations[id] = &triedOperation{Op: op, cancelled: earlier.cancelled, answered: earlier.answered, repeats: true}
		h.client.begin(p, op, request)
	}
	return h.operations[id]
}

func (h *SDKHistory) settleOp(p *cluster.Proc, r *api.Settle) *lin.Op {
	group := p.Plan.Group(r.Topic, r.Group)
	var messages []api.Message
	for _, receipt := range r.Receipts {
		messages = append(messages, h.delivered[receipt])
	}
	op := &lin.Op{Kind: lin.Kind(r.Verb.String()), Group: r.Group, Messages: HistoryMessages(messages)}
	op.Lease = cmp.Or(time.Duration(r.Lease), group.Lease())
	for i, m := range messages {
		if r.Delay != nil {
			op.Messages[i].Wait = time.Duration(*r.Delay)
		} else if r.Verb == wire.Nack {
			op.Messages[i].Wait = group.Backoff(m.Attempt)
		}
	}
	return op
}

func (h *SDKHistory) complete(p *cluster.Proc, op *triedOperation, request api.Request, response api.Response) {
	if op.isOldNews(response) {
		response = api.Unavailable.Errorf("the try has changed nothing")
	}
	err, failed := response.(*api.Error)
	if failed && err.Name != api.OutcomeUnknown {
		op.unrefused--
	}
	op.Doubt = op.unrefused > 1 || op.unrefused > 0 && (failed || response == nil)
	op.Outcome = h.client.outcome(p, request, response, op.Doubt)
	op.Return = lastEvent(p.Cluster)
	op.ReturnedAt = HistoryTime(p.Cluster)
	switch got := response.(type) {
	case *api.Messages:
		op.Messages = HistoryMessages(got.Messages)
		op.answered = slices.Concat(op.answered, got.Messages)
		for _, m := range got.Messages {
			h.delivered[m.Receipt] = m
		}
		if op.cancelled && len(got.Messages) == 0 {
			op.Outcome = lin.Unknown
		}
	case *api.Settled:
		for i, result := range got.Results {
			op.Messages[i].Verdict = lin.Verdict(result)
		}
	}
}
