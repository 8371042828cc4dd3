package cluster

import (
	"bytes"
	"strconv"
	"time"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natscodec"
)

// Clients' requests reach a node as NATS messages, through the edge that a server runs. This file has the clients' side for
// requests that are values, and nats_message.go for messages that are written by hand. The node's side is in nats_edge.go.

// SubjectPrefix is the first word of the subjects that nodes serve.
const SubjectPrefix = "detq"

// Call sends one request and waits. It returns nil if the connection breaks or stays silent.
//
// Fetches and settlements have two encodings. Half of all connections call with JSON, as clients without the SDK do.
func (conn *Connection) Call(p *Proc, req api.Request) (response api.Response) {
	preferJSON := conn.ID%2 == 0
	conn.post(req, preferJSON, func(r api.Response) {
		response = r
		p.resume()
	})
	p.Suspend()
	return response
}

// Post sends one request, encoded as the SDK does it. A later task calls
// done exactly once: with the response, or with nil if none will come.
func (conn *Connection) Post(req api.Request, done func(api.Response)) { conn.post(req, false, done) }

func (conn *Connection) post(req api.Request, preferJSON bool, done func(api.Response)) {
	c := conn.host.cluster
	call := c.Journal.EmitCall(conn.client, conn.host.Name, req)
	c.observer.Requested(req)
	finish := func(response api.Response) {
		c.Journal.EmitReturn(call, response)
		done(response)
	}
	if !conn.Usable() {
		c.Clock.After(refusalDelay, func() { finish(api.Unavailable.Errorf("the connection is closed")) })
		return
	}
	arrive := func(x *exchange) { directEdge{conn.process}.receive(x, req) }
	trip := &crossing{request: req}
	if carriedByNATS(req) {
		m := encode(req, preferJSON)
		arrive = func(x *exchange) { trip.arrive(x, m) }
	}
	name := func() string { return typeName(req) }
	conn.send(name, c.replyTimeout(req), arrive, func(r *reply) {
		response := decode(req, r)
		trip.checkResponse(response)
		finish(response)
	})
}

// encode returns the message that a client sends for a request, without its reply subject.
func encode(req api.Request, preferJSON bool) natsapi.Message {
	var m natsapi.Message
	switch r := req.(type) {
	case *api.Publish:
		m = natsapi.Message{Subject: "pub." + r.Topic, Header: headersOf(r), Data: bytes.Clone(r.Body)}
	case *api.Fetch, *api.Settle:
		m.Subject, m.Data = natscodec.Encode(req)
		if preferJSON {
			m.Data = api.MustMarshal(req)
		}
	default:
		m.Subject, m.Data = natscodec.Encode(req)
	}
	m.Subject = SubjectPrefix + "." + m.Subject
	return m
}

// headersOf returns the headers with which a plain NATS client publishes a message.
func headersOf(p *api.Publish) map[string][]string {
	headers := api.HeaderMap(p.Headers)
	if p.ID != "" {
		headers[api.IDHeader] = []string{p.ID}
	}
	if p.Key != "" {
		headers[api.KeyHeader] = []string{p.Key}
	}
	if p.Partition != nil {
		headers[api.PartitionHeader] = []string{strconv.Itoa(*p.Partition)}
	}
	if p.Delay != 0 {
		headers[api.DelayHeader] = []string{p.Delay.String()}
	}
	if p.TTL != 0 {
		headers[api.TTLHeader] = []string{p.TTL.String()}
	}
	if p.Subject != "" {
		headers[api.SubjectHeader] = []string{p.Subject}
	}
	if p.Priority != 0 {
		headers[api.PriorityHeader] = []string{strconv.Itoa(int(p.Priority))}
	}
	if p.At != 0 {
		headers[api.AtHeader] = []string{p.At.Time().Format(time.RFC3339Nano)}
	}
	if p.Time != 0 {
		headers[api.TimeHeader] = []string{p.Time.Time().Format(time.RFC3339Nano)}
	}
	if p.NeverExpires {
		headers[api.TTLHeader] = []string{"never"}
	}
	return headers
}

// decode returns the response in a reply, or nil if there is no reply.
func decode(req api.Request, r *reply) api.Response {
	switch _, isPublish := req.(*api.Publish); {
	case r == nil:
		return nil
	case r.response != nil:
		return r.response
	case isPublish:
		return natscodec.Decode(new(api.Published), r.header, r.data)
	default:
		return natscodec.Decode(natscodec.ResponseFor(req), r.header, r.data)
	}
}
