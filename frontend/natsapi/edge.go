// Package natsapi is the edge that serves detq's subjects to NATS clients.
//
// It translates a message into a request for the front end, and a response into a reply. All that a reply
// needs travels in the request's [machine.Caller]. It keeps only messages that come too fast: in a [Backlog], and in hold.go.
// It also takes messages on the subjects that topics capture, as publishes to those topics: see capture.go.
// It is deterministic, as package edge describes; package natsadapter connects it to a real NATS server.
//
// Start at [Edge.Receive] and [Edge.Reply].
package natsapi

import (
	"fmt"
	"strings"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/subjects"
	"github.com/detq/detq/internal/wire"
)

const (
	// maxReplySubjectBytes leaves room for two lengths in a protocol line of 4 KiB. A NATS server
	// hangs up on a longer line, which would cost all of the edge's clients their connection to the node.
	maxReplySubjectBytes = 4<<10 - 32

	// requestOverheadBytes is added to a message's size, for the structures that hold its request.
	requestOverheadBytes = 128
)

// A Message is a NATS message from a client.
type Message struct {
	Subject string // It begins with the edge's prefix and a dot, or else a topic has captured it.
	Reply   string // Empty if the client wants no reply.
	Header  map[string][]string
	Data    []byte // The node keeps these bytes.

	// HeaderBytes is the size of the headers as they were sent. If that is above zero
	// and Header is nil, the headers could not be parsed.
	HeaderBytes int
	HeaderCount int // Of all values in Header.

	capturedBy *capture // Set by [Edge.route].
}

// A Conn is the edge's way back to its clients.
type Conn interface {
	// Publish sends a message, and does not keep data. It returns a [*PayloadError] for one that is too large.
	Publish(subject string, header []wire.Header, data []byte) error
	// HasSubscriber reports whether a client subscribes to a subject. If that cannot be known, it returns true.
	HasSubscriber(subject string) bool
	// SetSlowed begins or ends slowing down the clients that publish on a subject or a pattern, if that can be done. It never blocks.
	SetSlowed(subject string, slowed bool)
}

// A PayloadError says that a message is larger than the NATS server carries.
type PayloadError struct{ MaxBytes int64 }

func (e *PayloadError) Error() string {
	return fmt.Sprintf("the reply is larger than the %d bytes that NATS can carry", e.MaxBytes)
}

// Config describes an [Edge].
type Config struct {
	ID     machine.EdgeID
	Host   edge.Host
	Conn   Conn
	Prefix string
	Room   *Room

	// Shared says that other nodes' edges hear what this one publishes, as they do on an external server.
	Shared bool

	// User is who all the edge's requests come from. It is tied to the connection, and never taken from a
	// header: within one NATS account a client can set any header, Nats-Request-Info included.
	User access.User

	// QueueReply, if it is set, takes the replies that the edge makes by itself, such as refusals of malformed requests, and
	// must pass them to [Edge.Reply] later. An adapter sets it so that [Edge.Receive] never waits for a socket.
	QueueReply func(machine.Reply)
}

// An Edge serves one user's subjects on one node. It implements [edge.Edge].
//
// So that parsing and encoding can use two cores, its methods may run at the same time, with one exception:
// only one call of [Edge.Reply] for a caller that has a reply subject may be in progress.
type Edge struct {
	cfg     Config
	drops   *dropLog
	scratch []byte // Reused for encoding replies.

	lock     edge.Lock        // Guards the fields below.
	flows    map[string]*flow // By the subject <prefix>.pub.<topic>.
	slowedBy map[string]int   // For each subject or pattern that is slowed, how many flows want that.
	captures *Captures
}

// New returns an edge.
func New(cfg Config) *Edge {
	e := &Edge{
		cfg: cfg, drops: newDropLog(cfg.Host), lock: cfg.Host.NewLock(),
		flows: map[string]*flow{}, slowedBy: map[string]int{}, captures: &Captures{},
	}
	if cfg.QueueReply == nil {
		e.cfg.QueueReply = e.Reply
	}
	return e
}

// Receive submits the request in a message to the node, or refuses it. Messages that are
// received one after another are submitted in that order, except that others may overtake publishes to a topic that is flooded.
func (e *Edge) Receive(m Message) {
	if !e.isRequestSubject(m.Subject) {
		e.receiveCaptured(&m)
		return
	}
	if !e.isSafeReplySubject(m.Reply) {
		e.dropUnsafe(&m)
		return
	}
	caller := callerOf(e.cfg.ID, &m)
	request, refusal := parse(m.Subject[len(e.cfg.Prefix)+1:], &m)
	if admin, isAdmin := request.(*api.Admin); isAdmin && refusal == nil {
		refusal = e.checkSubjects(admin)
	}
	if refusal != nil {
		e.cfg.QueueReply(machine.Reply{Caller: caller, Response: refusal})
		return
	}
	if _, packable := request.(api.Packed); packable && api.IsPacked(m.Data) {
		caller.Tag |= wantsPacked
	}
	if fetch, isFetch := request.(*api.Fetch); isFetch && fetch.Extended {
		caller.Tag |= wantsExtended
	}
	submitted := machine.Request{Caller: caller, User: e.cfg.User, Request: request}
	if _, isPublish := request.(*api.Publish); isPublish {
		e.submitPublish(m.Subject, submitted, m.size())
		return
	}
	e.cfg.Host.Submit(submitted, m.size())
}

// size estimates the memory that the message's request takes.
func (m *Message) size() int {
	return len(m.Subject) + len(m.Reply) + m.HeaderBytes + len(m.Data) + requestOverheadBytes
}

// isRequestSubject reports whether a subject begins with the prefix and a dot.
func (e *Edge) isRequestSubject(subject string) bool {
	return len(subject) > len(e.cfg.Prefix) && subjects.IsUnder(subject, e.cfg.Prefix)
}

// ReceiveInit takes the place of [Edge.Receive] while the subscription is [OnlyInit].
//
// It first calls findCluster, which returns the cluster that already serves the prefix, or nil if it is certain
// that none does. If there is one, its status is the answer: a second cluster would get some of its messages.
func (e *Edge) ReceiveInit(m Message, findCluster func() (*api.ClusterInfo, error)) {
	if !e.isSafeReplySubject(m.Reply) {
		e.dropUnsafe(&m)
		return
	}
	caller := callerOf(e.cfg.ID, &m)
	existing, err := findCluster()
	switch {
	case err != nil:
		e.cfg.QueueReply(machine.Reply{Caller: caller, Response: api.Unavailable.Errorf("%v", err)})
	case existing != nil:
		existing.Existed = true
		e.cfg.QueueReply(machine.Reply{Caller: caller, Response: existing})
	default:
		e.Receive(m)
	}
}

// isSafeReplySubject reports whether the edge may publish to a subject that a client has chosen.
//
// Within one NATS account a client can aim a reply at any subject. On a shared server, a reply to a subject on which
// nodes or the server listen would count as this node's own message, whatever the client itself may publish.
func (e *Edge) isSafeReplySubject(subject string) bool {
	isPeerSubject := strings.HasPrefix(subject, "_DETQ.")
	isServerSubject := strings.HasPrefix(subject, "$")
	isHeardByNodes := e.isRequestSubject(subject) || isPeerSubject || e.captureOf(subject) != nil
	return !isHeardByNodes && !isServerSubject && len(subject) <= maxReplySubjectBytes
}

func (e *Edge) dropUnsafe(m *Message) {
	e.drops.count()
	e.drops.add(m.Subject, api.BadRequest.Errorf("%s cannot be a reply subject; use an inbox", api.Quote(m.Reply)))
}

// Waiting implements [edge.Edge].
func (e *Edge) Waiting(caller machine.Caller) bool {
	return HasReplySubject(caller) && e.cfg.Conn.HasSubscriber(caller.Name)
}

// Dropped implements [edge.Edge].
func (e *Edge) Dropped() uint64 { return e.drops.total() }

// Close implements [edge.Edge]. It refuses the publishes that it holds, and logs the failures that have so far only been counted.
func (e *Edge) Close() {
	for _, caller := range e.abandonFlows() {
		e.cfg.QueueReply(machine.Reply{Caller: caller, Response: api.Unavailable.Errorf("this node is stopping; send the message to another")})
	}
	e.drops.endInterval()
}
