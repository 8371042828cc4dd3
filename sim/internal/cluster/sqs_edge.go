package cluster

import (
	"maps"
	"slices"

	"github.com/detq/detq/frontend/sqs"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

// An sqsEdge is the SQS edge of a process, with a tap on all that passes between that edge and its node.
type sqsEdge struct {
	*sqs.Edge
	process *Process
	serving map[*Proc]*SQSExchange // By the thread that serves each.
	open    map[machine.Caller]openCall
}

// An openCall is a call that the node has not answered, with the exchange that it is a part of.
type openCall struct {
	*NodeCall
	of *SQSExchange
}

func newSQSEdge(p *Process) *sqsEdge {
	e := &sqsEdge{process: p, serving: map[*Proc]*SQSExchange{}, open: map[machine.Caller]openCall{}}
	e.Edge = sqs.New(sqs.Config{
		ID: sqsEdgeID, Host: watchedHost{p.edgeHost}, Account: SQSAccount, Secrets: p.Host.cluster.secrets,
		BodyBytes: machine.DefaultLimits().WaitingBytes,
	})
	return e
}

// secrets returns the secret of each user, or nil if there are no users.
func (c *Cluster) secrets() map[access.User]string {
	if c.Users == nil {
		return nil
	}
	secrets := map[access.User]string{}
	for user := range maps.Keys(c.Users) {
		secrets[user] = SecretOf(user)
	}
	return secrets
}

// The users who have only one kind of grant, or none. The SQS workload tries each action as each of them.
const (
	SQSSender   access.User = "sqs-sender"
	SQSReceiver access.User = "sqs-receiver"
	SQSManager  access.User = "sqs-manager"
	SQSStranger access.User = "sqs-stranger"
)

// withSQSUsers adds those users to a table, and returns it.
func withSQSUsers(users access.Table) access.Table {
	everything := access.Patterns{">"}
	users[SQSSender] = &access.Grants{User: SQSSender, Publish: everything}
	users[SQSReceiver] = &access.Grants{User: SQSReceiver, Consume: everything}
	users[SQSManager] = &access.Grants{User: SQSManager, Manage: everything}
	users[SQSStranger] = &access.Grants{User: SQSStranger, Publish: access.Patterns{"elsewhere"}}
	return users
}

// Reply implements [edge.Edge].
func (e *sqsEdge) Reply(reply machine.Reply) {
	call := e.open[reply.Caller]
	delete(e.open, reply.Caller)
	if !call.of.served {
		call.Response = snapshot(reply.Response)
	}
	e.Edge.Reply(reply)
}

// snapshot copies those responses that the edge rearranges in place.
func snapshot(response api.Response) api.Response {
	switch r := response.(type) {
	case *api.Definitions:
		copied := *r
		copied.Queues = slices.Clone(r.Queues)
		return &copied
	case *api.Messages:
		copied := *r
		copied.Messages = slices.Clone(r.Messages)
		return &copied
	default:
		return response
	}
}

// Waiting implements [edge.Edge], and checks the edge's answer. A wrong one
// would lease messages to a client that has gone, or cut a long poll short.
func (e *sqsEdge) Waiting(caller machine.Caller) bool {
	said := e.Edge.Waiting(caller)
	call, open := e.open[caller]
	waits := open && !call.of.exchange.ended && e.process.Time().Now < call.of.deadline
	if said != waits {
		h := e.process.Host
		h.cluster.Fail(SQSModel, "asked whether a client still waits, the SQS edge of %s says %t, and the truth is %t", h.Name, said, waits)
	}
	return said
}

// A watchedHost records each of the SQS edge's requests, and checks that the node answers it in time.
// The client cannot tell: after a while the edge answers it in the node's stead.
type watchedHost struct{ *edgeHost }

// Submit implements [edge.Host].
func (h watchedHost) Submit(request machine.Request, size int) {
	p, c := h.process, h.process.Host.cluster
	call := openCall{&NodeCall{Request: request.Request}, p.sqs.serving[c.CurrentProc()]}
	call.of.Calls = append(call.of.Calls, call.NodeCall)
	p.sqs.open[request.Caller] = call
	c.observer.Requested(request.Request)
	h.edgeHost.Submit(request, size)
	timeout := c.replyTimeout(request.Request)
	c.Clock.After(timeout, func() {
		if p.Running() && h.indexOf(request.Caller) >= 0 {
			p.reportUnanswered(func() string { return typeName(request.Request) }, timeout)
		}
	})
}
