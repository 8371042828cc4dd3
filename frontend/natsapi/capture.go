package natsapi

import (
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/subjects"
	"github.com/detq/detq/internal/wire"
)

// A topic can capture subjects on which clients already publish. The driver subscribes to [Captures.Patterns] in
// one queue group, so NATS delivers a message once however many patterns match it, and in order with the requests.
// The edge finds its topic, and from then on treats it as it does a message on <prefix>.pub.<topic>.

// replyHeader marks a reply that a topic could capture. See [Edge.replyHeaders].
const replyHeader = "Detq-Reply"

// Captures say which topic stores the messages on a subject. They never
// change, so all the edges of a node share them. The zero value captures nothing.
type Captures struct {
	index    subjects.Index[capture]
	patterns []string            // Sorted.
	byFlow   map[string][]string // Each topic's patterns.
	shadowed []machine.Capture
}

// A capture is where the messages on some subjects go.
type capture struct{ topic, flowName string }

// NewCaptures returns what the edges with a prefix make of the subjects that their node wants captured, which may be nil.
func NewCaptures(prefix string, wanted *machine.Captures) *Captures {
	c := &Captures{byFlow: map[string][]string{}}
	if wanted == nil {
		return c
	}
	for _, each := range wanted.Topics {
		to := &capture{topic: each.Topic, flowName: prefix + ".pub." + each.Topic}
		for _, pattern := range each.Subjects.Patterns() {
			if overlapsRequests(pattern, prefix) {
				c.shadowed = append(c.shadowed, machine.Capture{Topic: each.Topic, Subjects: api.Subjects(pattern)})
				continue
			}
			c.index.Put(pattern, to)
			c.patterns = append(c.patterns, pattern)
			c.byFlow[to.flowName] = append(c.byFlow[to.flowName], pattern)
		}
	}
	slices.Sort(c.patterns)
	return c
}

func overlapsRequests(pattern, prefix string) bool {
	return subjects.Overlap(pattern, AllRequests.Subject(prefix))
}

// Patterns returns what to subscribe to, sorted. The caller must not change it.
func (c *Captures) Patterns() []string { return c.patterns }

// Shadowed returns the patterns that are not captured because they overlap the subjects of requests, which
// would then arrive twice. An edge refuses to give a topic such a pattern, but a node can be restarted with another prefix.
func (c *Captures) Shadowed() []machine.Capture { return c.shadowed }

// SetCaptures replaces the subjects that the edge captures. It must come before the subscription to any that are new.
func (e *Edge) SetCaptures(captures *Captures) {
	e.lock.Lock()
	defer e.lock.Unlock()
	e.captures = captures
}

// captureOf returns where the messages on a subject go, or nil. For an inbox it needs no lock.
func (e *Edge) captureOf(subject string) *capture {
	if subject == "" || subjects.IsReserved(subject) {
		return nil
	}
	e.lock.Lock()
	defer e.lock.Unlock()
	return e.captures.index.Find(subject)
}

// route returns the topic that a message is for, or "". A captured message stays with that topic, even if the subject moves while it waits.
func (e *Edge) route(m *Message) string {
	if e.isRequestSubject(m.Subject) {
		return readSubject(m.Subject[len(e.cfg.Prefix)+1:]).topic
	}
	// The sender may mean the reply subject for another subscriber. So if the edge may not answer there, it still stores the message.
	if !e.isSafeReplySubject(m.Reply) {
		m.Reply = ""
	}
	if m.capturedBy == nil {
		m.capturedBy = e.captureOf(m.Subject)
	}
	if m.capturedBy == nil {
		return ""
	}
	return m.capturedBy.topic
}

// receiveCaptured submits a message that has come on a topic's own subject, or refuses it.
func (e *Edge) receiveCaptured(m *Message) {
	topic := e.route(m)
	caller := callerOf(e.cfg.ID, m)
	publish, refusal := parseCaptured(topic, m)
	if refusal != nil {
		e.cfg.QueueReply(machine.Reply{Caller: caller, Response: refusal})
		return
	}
	e.submitPublish(m.capturedBy.flowName, machine.Request{Caller: caller, User: e.cfg.User, Request: publish}, m.size())
}

func parseCaptured(topic string, m *Message) (*api.Publish, *api.Error) {
	if topic == "" { // The message was on its way when the subscription ended.
		return nil, api.TopicNotFound.Errorf("no topic captures the subject %s any longer; "+
			"give it to one with: detq topic update TOPIC --subjects SUBJECTS", api.Quote(m.Subject))
	}
	if _, isReply := m.Header[replyHeader]; isReply {
		return nil, api.BadRequest.Errorf("the message has the header %s, so it is a node's reply to a request, and no topic stores those; "+
			"give that request an inbox as its reply subject", replyHeader)
	}
	publish, refusal := parsePublish(topic, m)
	if refusal != nil {
		return nil, refusal
	}
	// On an external server, permissions go by the subject that a message comes on. The header must not get around them.
	if publish.Subject != "" && publish.Subject != m.Subject {
		return nil, api.BadRequest.Errorf("the message has come on the subject %s, and its header %s says %s; leave the header out",
			api.Quote(m.Subject), api.SubjectHeader, api.Quote(publish.Subject))
	}
	publish.Subject = m.Subject
	return publish, nil
}

// checkSubjects refuses to give a topic the subjects of requests. Only an edge knows the prefix, so the node manager cannot check this.
func (e *Edge) checkSubjects(admin *api.Admin) *api.Error {
	wanted, _ := admin.Settings.Subjects()
	for _, pattern := range wanted.Patterns() {
		if overlapsRequests(pattern, e.cfg.Prefix) {
			return api.BadRequest.Errorf("a topic cannot capture %s: it overlaps %s, on which detq takes its requests; "+
				"choose subjects that begin otherwise, as in orders.>", api.Quote(pattern), AllRequests.Subject(e.cfg.Prefix))
		}
	}
	return nil
}

// replyHeaders returns the headers that any reply to a subject has.
//
// An edge sends no reply to a subject that it knows to be captured. But on a shared server another node may know of a topic that this
// one does not. It would store the reply, which has passed the server's permissions as this node's message. The header makes it refuse.
func (e *Edge) replyHeaders(subject string) []wire.Header {
	if !e.cfg.Shared || subjects.IsReserved(subject) {
		return nil
	}
	return []wire.Header{{Name: replyHeader, Value: "true"}}
}
