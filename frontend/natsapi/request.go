package natsapi

import (
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// parse turns a message into a request. The subject comes without its prefix.
func parse(subject string, m *nats.Msg) (api.Request, *api.Error) {
	verb, rest, _ := strings.Cut(subject, ".")
	if m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data) {
		// The client library passes on a message whose headers it cannot read, without them.
		return nil, api.BadRequest.Errorf(`the message's headers cannot be read; write each as "Name: value", after a line "NATS/1.0"`)
	}
	if verb == "pub" {
		return parsePublish(rest, m)
	}
	if m.Reply == "" && (verb == "fetch" || verb == "read") {
		// Nobody hears this refusal, but it keeps messages from being leased to nobody.
		return nil, api.BadRequest.Errorf("a %s needs a reply subject; send it as a request", verb)
	}
	for _, h := range api.HeaderList(m.Header) {
		if hasPrefixFold(h.Name, "Detq-") {
			return nil, api.BadRequest.Errorf("the header %s has no meaning here; put options in the JSON body", api.Quote(h.Name))
		}
	}
	group, topic, _ := strings.Cut(rest, ".")
	switch {
	case topic == "" && (verb == "fetch" || verb == "ack" || verb == "nack"):
		return nil, api.BadRequest.Errorf("the subject lacks a group or a topic; after the prefix, write %s.<group>.<topic>", verb)
	case verb == "fetch":
		return decode(m, &api.Fetch{Topic: topic, Group: group})
	case verb == "ack":
		return decode(m, &api.Settle{Topic: topic, Group: group, Verb: wire.Ack})
	case verb == "nack":
		return decode(m, &api.Settle{Topic: topic, Group: group, Verb: wire.Nack})
	case verb == "read":
		return decode(m, &api.Read{Topic: rest})
	case verb == "admin":
		return decode(m, &api.Admin{Action: api.Action(rest)})
	default:
		return nil, api.BadRequest.Errorf("there is no verb %s; after the prefix, write pub, fetch, ack, nack, read or admin", api.Quote(verb))
	}
}

func decode[T any, P interface {
	*T
	api.Request
}](m *nats.Msg, request P) (api.Request, *api.Error) {
	return request, api.Unmarshal(m.Data, (*T)(request))
}

func parsePublish(topic string, m *nats.Msg) (api.Request, *api.Error) {
	p := &api.Publish{Topic: topic, Record: wire.Record{Body: m.Data}}
	if len(m.Header) == 0 {
		return p, nil
	}
	for _, h := range api.HeaderList(m.Header) {
		if err := takeHeader(p, h); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// takeHeader honours a header, refuses it, or lets it travel with the message. One
// that asks for something is never ignored, in whatever case it is written.
func takeHeader(p *api.Publish, h wire.Header) *api.Error {
	is := func(name string) bool { return strings.EqualFold(h.Name, name) }
	switch {
	case is(api.IDHeader) && p.ID != "" || is(api.KeyHeader) && p.Key != "" || is(api.PartitionHeader) && p.Partition != nil:
		return api.BadRequest.Errorf("the header %s is there twice; send it once", api.Quote(h.Name))
	case is(api.IDHeader):
		p.ID = h.Value
	case is(api.KeyHeader):
		p.Key = h.Value
	case is(api.PartitionHeader):
		n, err := strconv.Atoi(h.Value)
		if p.Partition = &n; err != nil {
			return api.BadRequest.Errorf("%s is %s; give a partition's number, from 0", api.PartitionHeader, api.Quote(h.Value))
		}
	case is("Nats-Expected-Stream"):
		if h.Value != p.Topic {
			return api.BadRequest.Errorf("the message expects %s, but its subject names the topic %s; correct one of them",
				api.Quote(h.Value), api.Quote(p.Topic))
		}
	case hasPrefixFold(h.Name, "Detq-"):
		return api.BadRequest.Errorf("the header %s is not known; detq's own are %s and %s. Give yours another prefix",
			api.Quote(h.Name), api.KeyHeader, api.PartitionHeader)
	case is("Nats-TTL") || is("Nats-Rollup") || is("Nats-Incr") || hasPrefixFold(h.Name, "Nats-Expected-") ||
		hasPrefixFold(h.Name, "Nats-Schedule") || hasPrefixFold(h.Name, "Nats-Batch-"):
		return api.BadRequest.Errorf("detq cannot do what the header %s asks; send the message without it", api.Quote(h.Name))
	default:
		p.Headers = append(p.Headers, h)
	}
	return nil
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
