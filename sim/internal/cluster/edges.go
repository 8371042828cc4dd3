package cluster

import (
	"slices"
	"time"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
)

// The ids of a process's first edges. Its NATS edges, one for each user, come after these.
const (
	sqsEdgeID machine.EdgeID = iota
	directEdgeID
)

// An edgeHost is a process as its edges see it. It implements [edge.Host].
//
// Every request enters the node through [edgeHost.Submit], and every reply leaves through [edgeHost.reply].
type edgeHost struct {
	process     *Process
	rng         plan.RNG
	edges       []edge.Edge   // By id.
	nats        []*natsEdge   // Those of the edges that serve NATS.
	unheardRoom *natsapi.Room // They share it.
	keys        keyFile
	open        []*Submission // The requests that the node has not answered.
}

// A Submission is a request that an edge has handed to its node.
type Submission struct {
	machine.Request
	Process *Process
	At      time.Duration // When that was.
	Event   trace.Number  // The last event before it.

	locked   bool         // The node was sure to lack the cluster's encryption key when it got the request.
	response api.Response // Nil until the node has answered.
}

// Submit implements [edge.Host].
func (h *edgeHost) Submit(request machine.Request, _ int) {
	c := h.process.Host.cluster
	s := &Submission{Request: request, Process: h.process, At: c.Now(), Event: c.Journal.Count()}
	s.locked = h.keys.locks
	h.open = append(h.open, s)
	c.observer.Submitted(s)
	h.process.Give(request)
}

// indexOf returns the place of a caller's request among the open ones, or -1.
func (h *edgeHost) indexOf(caller machine.Caller) int {
	return slices.IndexFunc(h.open, func(s *Submission) bool { return s.Caller == caller })
}

// Now implements [edge.Host].
func (h *edgeHost) Now() machine.Time { return h.process.Time() }

// After implements [edge.Host]. The time is measured by the process's own clock, which may drift.
func (h *edgeHost) After(d time.Duration, f func()) (cancel func()) {
	p := h.process
	due := h.Now().Now.Add(d)
	cancelled := false
	var fire func()
	schedule := func() {
		left := p.Host.clock.lasts(due.Sub(h.Now().Now))
		p.Host.cluster.Clock.After(left+time.Microsecond, func() { p.whenAwake(fire) })
	}
	fire = func() {
		switch {
		case cancelled:
		case h.Now().Now < due: // The clock has been slowed meanwhile.
			schedule()
		default:
			f()
		}
	}
	schedule()
	return func() { cancelled = true }
}

// Random implements [edge.Host].
func (h *edgeHost) Random(p []byte) {
	for i := range p {
		p[i] = byte(h.rng.Uint32())
	}
}

// Log implements [edge.Host].
func (h *edgeHost) Log(line machine.LogLine, _ ...edge.Field) {
	h.process.Host.cluster.Journal.EmitAt(h.process.Host, trace.Note, "", line.Text)
}

// NewLock implements [edge.Host].
func (*edgeHost) NewLock() edge.Lock { return edge.NoLock{} }

// reply hands a response of the node to the edge that has submitted its request.
func (h *edgeHost) reply(reply machine.Reply) {
	i := h.indexOf(reply.Caller)
	if i < 0 {
		h.process.Host.cluster.observer.AnsweredTwice(h.process.Host, reply.Response)
		return
	}
	h.open[i].response = reply.Response
	h.checkErrorCodes(reply.Response)
	h.checkWording(h.open[i], reply.Response)
	h.checkAdmission(h.open[i], h.open[:i], reply.Response)
	h.checkTopicShare(h.open[i], h.open[:i], reply.Response)
	h.checkKeyUse(h.open[i], reply.Response)
	h.process.Host.cluster.observer.Answered(h.open[i], reply.Response)
	h.open = slices.Delete(h.open, i, i+1)
	h.edges[reply.Caller.Edge].Reply(reply)
}

// waiting answers the node's probe of whether a request's client still listens.
func (h *edgeHost) waiting(caller machine.Caller) bool { return h.edges[caller.Edge].Waiting(caller) }

// openEdges gives a process the SQS edge and the direct one. A user's NATS edge is opened at the user's first message.
func (p *Process) openEdges() {
	p.edgeHost = &edgeHost{process: p, rng: p.Host.cluster.Streams.RNG("edges %s %d", p.Host.Name, p.Host.Boots)}
	p.sqs = newSQSEdge(p)
	p.edgeHost.edges = []edge.Edge{sqsEdgeID: p.sqs, directEdgeID: directEdge{p}}
	p.edgeHost.keys.missing = p.Host.cluster.keysAwaited
	p.intake.stop.Embedded = !p.Host.cluster.onExternalNATS()
}

// OpenRequests counts the requests that the node has not answered.
func (p *Process) OpenRequests() int { return len(p.edgeHost.open) }

// replyTimeout returns how long a running node may take to answer a request.
func (c *Cluster) replyTimeout(req api.Request) time.Duration {
	timeout := c.Plan.Limits.RequestTimeout + time.Second
	if fetch, ok := req.(*api.Fetch); ok {
		// Besides its wait, a fetch has a whole timeout each to find its group, to ask for messages, and to lease them.
		timeout += time.Duration(fetch.Wait) + 2*c.Plan.Limits.RequestTimeout
	}
	return timeout
}

// reportUnanswered ends the run as stalled over a request that has waited for all of its
// timeout, unless the process has been paused in that time. Only then does it ask for the request's name.
func (p *Process) reportUnanswered(name func() string, timeout time.Duration) {
	c := p.Host.cluster
	if !p.PausedSince(c.Now() - timeout) {
		c.Stalled("%s has not answered a %s for %s", p.Host.Name, name(), timeout)
	}
}

// PausedSince reports whether the process has been paused at any moment from a time on.
func (p *Process) PausedSince(t time.Duration) bool {
	return p.Host.Paused() || p.resumedAt > 0 && p.resumedAt >= t
}
