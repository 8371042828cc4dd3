package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/trace"
)

// NATSAPI is the checker for what docs/nats.md and docs/limits.md say of requests, replies and errors.
const NATSAPI Checker = "nats-api"

// The limits of the log of dropped messages, as docs/nats.md gives them.
const (
	dropInterval = time.Minute
	maxDropLines = 5
)

// A natsEdge is one user's NATS edge on a process. It is also that edge's host and its connection, so it sees all that the edge
// does, and holds that against the rules for messages whose senders cannot be told of a failure.
type natsEdge struct {
	edge    *natsapi.Edge
	backlog *natsapi.Backlog
	process *Process
	user    access.User

	slowed  []string // The subjects whose senders the edge wants slowed.
	unheard uint64   // Counts the requests that had no reply subject.
	dropped uint64   // What the edge must say that it has dropped.
	drops   *drops   // The present interval of the log, or nil.
	lines   []string // What the edge has logged since that was last checked.
}

// drops are the failures that nobody could be told of in one interval of the log.
type drops struct {
	logged   []string // The different failures that have a line of their own.
	unlogged int
	latest   string // The latest of the unlogged failures.
}

// natsEdge returns a user's edge.
func (p *Process) natsEdge(user access.User) *natsEdge {
	h := p.edgeHost
	if i := slices.IndexFunc(h.nats, func(e *natsEdge) bool { return e.user == user }); i >= 0 {
		return h.nats[i]
	}
	e := &natsEdge{process: p, user: user}
	if h.unheardRoom == nil {
		h.unheardRoom = natsapi.NewRoom(edge.NoLock{}, p.Host.cluster.Plan.Limits)
	}
	e.edge = natsapi.New(natsapi.Config{
		ID: machine.EdgeID(len(h.edges)), Host: natsHost{h, e}, Conn: e, Prefix: SubjectPrefix, User: user, QueueReply: e.Reply,
		Room: h.unheardRoom, Shared: p.Host.cluster.onExternalNATS(),
	})
	e.edge.SetCaptures(p.capturing.table)
	e.backlog = e.edge.NewBacklog(p.Host.cluster.Plan.Limits.WaitingBytes)
	h.nats = append(h.nats, e)
	h.edges = append(h.edges, e)
	return e
}

// isUnsafeReplySubject reports whether docs/security.md or docs/limits.md says that a request with a reply subject is dropped.
func isUnsafeReplySubject(subject string) bool {
	const maxBytes = 4064
	begins := func(prefix string) bool { return strings.HasPrefix(subject, prefix) }
	return begins(SubjectPrefix+".") || begins("_DETQ.") || begins("$") || len(subject) > maxBytes
}

// receive hands the edge a message, by way of the method that its subscription calls for.
func (e *natsEdge) receive(m natsapi.Message, receive func(natsapi.Message)) {
	receive(m)
	isRequest := strings.HasPrefix(m.Subject, SubjectPrefix+".") // A captured message is stored whatever its reply subject.
	if isRequest && (isUnsafeReplySubject(m.Reply) || e.process.captures(m.Reply)) {
		e.dropped++
		e.expectDrop(m.Subject, api.BadRequest)
	}
	e.checkQuiet()
}

// Reply implements [edge.Edge].
func (e *natsEdge) Reply(reply machine.Reply) {
	e.edge.Reply(reply)
	hasInbox := natsapi.HasReplySubject(reply.Caller)
	if err, failed := reply.Response.(*api.Error); failed && !hasInbox {
		e.expectDrop(natsapi.SubjectOf(reply.Caller), err.Name)
	}
	if hasInbox && e.process.captures(reply.Caller.Name) {
		e.dropped++
	}
	e.checkQuiet()
}

// Waiting implements [edge.Edge].
func (e *natsEdge) Waiting(caller machine.Caller) bool {
	said := e.edge.Waiting(caller)
	if truth := e.HasSubscriber(caller.Name); said != truth {
		e.fail("says %t when asked whether a client still waits, and the truth is %t", said, truth)
	}
	return said
}

// Dropped implements [edge.Edge].
func (e *natsEdge) Dropped() uint64 { return e.edge.Dropped() }

// Close implements [edge.Edge].
func (e *natsEdge) Close() {
	e.edge.Close()
	e.expectSummary()
}

// Publish implements [natsapi.Conn]. As in NATS, a message that nobody listens for is dropped.
func (e *natsEdge) Publish(subject string, header []wire.Header, data []byte) error {
	if isUnsafeReplySubject(subject) || e.process.captures(subject) {
		e.fail("has published to %s, which no reply may go to", api.Quote(subject))
	}
	header = e.withoutReplyHeader(subject, header)
	x := e.process.exchange(subject)
	switch limit := e.process.Host.cluster.MaxPayloadBytes(); {
	case len(data) > limit:
		return &natsapi.PayloadError{MaxBytes: int64(limit)}
	case x == nil:
	case x.replyFault == ReplyTooLarge:
		x.replyFault = 0
		return &natsapi.PayloadError{MaxBytes: int64(len(data) - 1)}
	case x.replyFault == ReplyFails:
		e.dropped++
		x.end(&reply{})
		return errors.New("the connection is closed")
	default:
		x.end(&reply{header: api.HeaderMap(header), data: bytes.Clone(data)})
	}
	return nil
}

// HasSubscriber implements [natsapi.Conn].
func (e *natsEdge) HasSubscriber(subject string) bool { return e.process.exchange(subject) != nil }

// SetSlowed implements [natsapi.Conn]. The simulator's senders cannot be slowed, so this only checks the order of the calls.
func (e *natsEdge) SetSlowed(subject string, slowed bool) {
	if slices.Contains(e.slowed, subject) == slowed {
		e.fail("says twice in a row that slowing %s is %t", subject, slowed)
	}
	e.slowed = slices.DeleteFunc(e.slowed, func(other string) bool { return other == subject })
	if slowed {
		e.slowed = append(e.slowed, subject)
	}
}

// SlowedSubjects returns the subjects whose senders the process wants slowed.
func (p *Process) SlowedSubjects() (subjects []string) {
	for _, e := range p.edgeHost.nats {
		subjects = append(subjects, e.slowed...)
	}
	return subjects
}

func (e *natsEdge) fail(format string, args ...any) {
	h := e.process.Host
	h.cluster.Fail(NATSAPI, "the NATS edge of %s %s", h.Name, fmt.Sprintf(format, args...))
}

// expectDrop requires that the edge has just logged a failure, or has not, as the bound on the log says.
func (e *natsEdge) expectDrop(subject string, kind api.Kind) {
	if e.drops == nil {
		e.beginInterval()
	}
	failure := fmt.Sprintf("subject=%s name=%s", subject, kind)
	if d := e.drops; len(d.logged) >= maxDropLines || slices.Contains(d.logged, failure) {
		d.unlogged++
		d.latest = failure
		return
	}
	e.drops.logged = append(e.drops.logged, failure)
	if kind == api.OutcomeUnknown {
		failure += " in doubt"
	}
	e.expectLines("message_dropped " + failure)
}

func (e *natsEdge) beginInterval() {
	const slack = 5 * time.Second // A timer is late if the clock is slowed while it runs.
	interval := &drops{}
	e.drops = interval
	e.process.edgeHost.After(dropInterval+slack, func() {
		if e.drops == interval {
			e.fail("has not ended the interval of its log of dropped messages after %s", dropInterval+slack)
		}
	})
}

// expectSummary requires that the edge has just ended the interval, with a line for the failures that it has only counted.
func (e *natsEdge) expectSummary() {
	if d := e.drops; d != nil && d.unlogged > 0 {
		e.expectLines(fmt.Sprintf("message_dropped count=%d %s", d.unlogged, d.latest))
	}
	e.drops = nil
	e.checkQuiet()
}

func (e *natsEdge) expectLines(want ...string) {
	if !slices.Equal(e.lines, want) {
		e.fail("has logged %q, and should have logged %q", e.lines, want)
	}
	e.lines = nil
}

// checkQuiet requires that the edge has logged and dropped no more and no less than has been expected.
func (e *natsEdge) checkQuiet() {
	e.expectLines()
	if got := e.Dropped(); got != e.dropped {
		e.fail("counts %d dropped messages, and has dropped %d", got, e.dropped)
	}
}

// A natsHost is the host of one NATS edge. It implements [edge.Host].
type natsHost struct {
	*edgeHost
	of *natsEdge
}

// Submit implements [edge.Host]. Requests without a reply subject may have equal callers. To tell their
// responses apart, it numbers them in the upper half of the tag, which the edge does not use.
func (h natsHost) Submit(request machine.Request, size int) {
	if request.User != h.of.user {
		h.of.fail("has passed off a request of user %q as one of %q", h.of.user, request.User)
	}
	if !natsapi.HasReplySubject(request.Caller) {
		h.of.unheard++
		request.Caller.Tag |= h.of.unheard << 32
	}
	h.edgeHost.Submit(request, size)
}

// After implements [edge.Host]. The edge's only timer that takes any time is the one that ends an interval of its log.
func (h natsHost) After(d time.Duration, f func()) (cancel func()) {
	if d == 0 {
		return h.edgeHost.After(0, f)
	}
	if d != dropInterval {
		h.of.fail("gives its log of dropped messages an interval of %s", d)
	}
	return h.edgeHost.After(d, func() {
		f()
		h.of.expectSummary()
	})
}

// Log implements [edge.Host].
func (h natsHost) Log(line machine.LogLine, fields ...edge.Field) {
	h.process.Host.cluster.Journal.EmitAt(h.process.Host, trace.Note, "", line.Text)
	text := line.Event
	for _, f := range fields {
		if f.Key != "error" { // That field is wording.
			text += fmt.Sprintf(" %s=%v", f.Key, f.Value)
		}
	}
	if strings.Contains(line.Text, "may have been dropped") {
		text += " in doubt"
	}
	h.of.lines = append(h.of.lines, text)
}
