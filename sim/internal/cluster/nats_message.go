package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/api"
)

// A NATSMessage is a message as a client without the SDK writes it. It may be malformed in any way.
type NATSMessage struct {
	Subject string // Without the prefix.
	Bare    bool   // The message is sent on its subject as that stands, for a topic to capture.
	Header  map[string][]string
	Data    []byte // Nobody changes these bytes, so messages may share them.

	GarbledHeaders bool // The message has headers that the node's NATS library cannot parse.

	// Followed says that the client's next message has arrived by the time that the node looks at this one. The last of a burst must not have it.
	Followed bool

	NoReply    bool   // The message has no reply subject.
	InboxStart string // If set, the reply subject begins with it.
	InboxBytes int    // If set, the reply subject has this length.
	ReplyFault ReplyFault
}

// A ReplyFault is what goes wrong when an edge publishes a reply.
type ReplyFault uint8

// The faults.
const (
	// ReplyTooLarge refuses the first reply, as a server does whose max_payload has been lowered since the node started.
	ReplyTooLarge ReplyFault = iota + 1
	// ReplyFails refuses any reply, as a connection does that has been closed.
	ReplyFails
)

// A NATSResult is what has come of a [NATSMessage].
type NATSResult struct {
	Delivered bool        // The message has reached a NATS edge.
	Unheard   bool        // It has reached a node that takes requests, and that does not subscribe to its subject.
	Submitted api.Request // What the edge has made of it for its node, or nil.

	Replied bool
	Data    []byte     // The body of a reply that is no error.
	Err     *api.Error // The error in the reply, as its headers and its body give it.
}

// OK reports whether there is a reply that is no error.
func (r *NATSResult) OK() bool { return r.Replied && r.Err == nil }

// Final reports whether there is a reply that a retry would not change.
func (r *NATSResult) Final() bool { return r.Replied && (r.Err == nil || !r.Err.Retry) }

// InDoubt reports whether the request may have changed something, though no reply says so.
func (r *NATSResult) InDoubt() bool {
	return r.Submitted != nil && (!r.Replied || r.Is(api.OutcomeUnknown))
}

// Is reports whether the reply is an error of a kind.
func (r *NATSResult) Is(kind api.Kind) bool { return r.Err != nil && r.Err.Name == kind }

func (r *NATSResult) outcomeName() string {
	switch {
	case !r.Replied:
		return OutcomeName(nil)
	case r.Err != nil:
		return string(r.Err.Name)
	default:
		return "ok"
	}
}

func (r *NATSResult) String() string {
	switch {
	case r.Err != nil:
		return DescribeResponse(r.Err)
	case r.Replied:
		return fmt.Sprintf("ok: %.400s", r.Data)
	default:
		return r.outcomeName()
	}
}

func (m NATSMessage) String() string {
	text := fmt.Sprintf("%.120s", m.Subject)
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		text += fmt.Sprintf(" %s:%.60q", name, m.Header[name])
	}
	return text + fmt.Sprintf(" %#.300q", m.Data)
}

// CallNATS sends some messages at once, in order, and waits until each has its reply or is known to get none.
func (conn *Connection) CallNATS(p *Proc, messages ...NATSMessage) []*NATSResult {
	results := make([]*NATSResult, len(messages))
	open := len(messages)
	for i, m := range messages {
		conn.PostNATS(m, func(r *NATSResult) {
			results[i] = r
			open--
			if open == 0 {
				p.resume()
			}
		})
	}
	if open > 0 {
		p.Suspend()
	}
	return results
}

// PostNATS sends a message. A later task calls done exactly once. An error in the reply has then been held against its documented format.
func (conn *Connection) PostNATS(m NATSMessage, done func(*NATSResult)) {
	c := conn.host.cluster
	call := c.Journal.emitCall(conn.client, conn.host.Name, func() (verb, text string) {
		verb, _, _ = strings.Cut(m.Subject, ".")
		return verb, fmt.Sprintf("sends, as %s, %s", conn.user(), m)
	})
	result := &NATSResult{}
	finish := func(r *reply) {
		if r != nil && (r.data != nil || len(r.header) > 0) {
			c.readReply(m, r, result)
		}
		if e := c.Journal.emitReturn(call, xxhash.Sum64String(result.outcomeName())); e != nil {
			e.Name = result.outcomeName()
			e.Text = result.String()
		}
		done(result)
	}
	if !conn.Usable() {
		c.Clock.After(refusalDelay, func() { finish(nil) })
		return
	}
	timeout := c.replyTimeout(nil)
	if strings.HasPrefix(m.Subject, "fetch.") {
		timeout = c.replyTimeout(&api.Fetch{Wait: api.Duration(time.Minute)})
	}
	conn.send(func() string { return "message to " + m.Subject }, timeout, func(x *exchange) { m.arrive(x, result) }, finish)
}

func (m NATSMessage) arrive(x *exchange, result *NATSResult) {
	p := x.connection.process
	x.replyFault = m.ReplyFault
	x.followed = m.Followed
	x.inbox = m.InboxStart + x.inbox + "."
	x.inbox += strings.Repeat("r", max(m.InboxBytes-len(x.inbox), 1))
	sent := natsapi.Message{Subject: SubjectPrefix + "." + m.Subject, Reply: x.inbox, Header: m.Header, Data: m.Data}
	if m.Bare {
		sent.Subject = m.Subject
	}
	if m.NoReply {
		sent.Reply = ""
	}
	if m.GarbledHeaders || m.Header != nil {
		sent.HeaderBytes = 1
	}

	before := p.OpenRequests()
	result.Delivered = p.Subscribes() && p.hears(sent.Subject)
	result.Unheard = p.Subscribes() && !result.Delivered
	p.deliverNATS(x, sent)
	if p.OpenRequests() > before {
		result.Submitted = p.edgeHost.open[before].Request.Request
	}
	if m.NoReply || isUnsafeReplySubject(sent.Reply) || p.captures(sent.Reply) {
		x.end(&reply{})
	}
}

// readReply fills in a result. It reads an error without the product's types, so that a change to their encoding is noticed.
func (c *Cluster) readReply(m NATSMessage, r *reply, result *NATSResult) {
	result.Replied = true
	if len(r.header) == 0 {
		result.Data = r.data
		return
	}
	var body struct {
		Error struct {
			Code        int       `json:"code"`
			ErrCode     int       `json:"err_code"`
			Description string    `json:"description"`
			Name        *api.Kind `json:"name"`
			Retry       *bool     `json:"retry"`
		} `json:"error"`
	}
	unreadable := json.Unmarshal(r.data, &body)
	got := body.Error
	header := func(name string) string { return strings.Join(r.header[name], "|") }
	name := api.Kind(header("Detq-Error"))
	err := &api.Error{Code: got.Code, ErrCode: got.ErrCode, Name: name, Description: got.Description}
	err.Retry = *cmp.Or(got.Retry, new(got.Code == 429 || got.Code == 503))
	result.Err = err

	fieldsFit := got.Name != nil && *got.Name == name && got.Retry != nil
	if _, forJetStream := m.Header["Nats-Expected-Stream"]; forJetStream {
		fieldsFit = got.Name == nil && got.Retry == nil
	}
	headersFit := header("Nats-Service-Error") == got.Description && header("Nats-Service-Error-Code") == strconv.Itoa(got.Code)
	if unreadable != nil || !fieldsFit || !headersFit {
		c.Fail(NATSAPI, "the reply to %s is no error of the documented form: it has the headers %v and the body %s", m, r.header, r.data)
	}
	if why := whyMalformed(err); why != "" {
		c.Fail(NATSAPI, "the reply to %s is an error that %s: %s", m, why, r.data)
	}
}
