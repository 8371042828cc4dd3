package natsapi

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A target is what a request's subject names. The parts that its verb does not have are empty.
type target struct {
	verb, group, topic string
	action             api.Action
}

// readSubject splits a subject, which comes without its prefix.
func readSubject(subject string) target {
	verb, rest, _ := strings.Cut(subject, ".")
	switch verb {
	case "pub", "batch", "read":
		return target{verb: verb, topic: rest}
	case "admin":
		return target{verb: verb, action: api.Action(rest)}
	default:
		group, topic, _ := strings.Cut(rest, ".")
		return target{verb: verb, group: group, topic: topic}
	}
}

// parse turns a message into a request. The subject comes without its prefix.
func parse(subject string, m *Message) (api.Request, *api.Error) {
	to := readSubject(subject)
	verb := to.verb
	if verb == "pub" {
		return parsePublish(to.topic, m)
	}
	if refusal := checkHeadersParsed(m); refusal != nil {
		return nil, refusal
	}
	if m.Reply == "" && (verb == "fetch" || verb == "read") {
		// No client hears this refusal, but it keeps messages from being leased to nobody.
		return nil, api.BadRequest.Errorf("a %s needs a reply subject; send it as a request", verb)
	}
	for _, h := range api.HeaderList(m.Header) {
		if api.IsOwnHeader(h.Name) {
			return nil, api.BadRequest.Errorf("the header %s has no meaning here; put options in the JSON body", api.Quote(h.Name))
		}
	}
	settleVerb := slices.Index(wire.Verbs[:], verb)
	isSettle := settleVerb > 0
	needsGroup := verb == "fetch" || verb == "forward" || isSettle
	switch {
	case needsGroup && to.topic == "":
		return nil, api.BadRequest.Errorf("the subject lacks a group or a topic; after the prefix, write %s.<group>.<topic>", verb)
	case verb == "fetch":
		return decode(m, &api.Fetch{Topic: to.topic, Group: to.group})
	case isSettle:
		return decode(m, &api.Settle{Topic: to.topic, Group: to.group, Verb: wire.Verb(settleVerb)})
	case verb == "forward":
		if refusal := checkOutputCount(m.Data); refusal != nil {
			return nil, refusal
		}
		return decode(m, &api.Forward{Topic: to.topic, Group: to.group})
	case verb == "batch":
		return parseBatch(to.topic, m.Data)
	case subject == "backup" && api.IsPacked(m.Data):
		return decode(m, &api.BackupRequest{})
	case verb == "backup":
		return nil, api.BadRequest.Errorf("this subject is not for use by hand; run: detq backup FILE")
	case verb == "read":
		return decode(m, &api.Read{Topic: to.topic})
	case verb == "admin":
		return decode(m, &api.Admin{Action: to.action})
	default:
		return nil, api.BadRequest.Errorf("there is no verb %s; after the prefix, "+
			"write pub, fetch, ack, nack, extend, release, reject, forward, read or admin", api.Quote(verb))
	}
}

func parsePublish(topic string, m *Message) (*api.Publish, *api.Error) {
	if refusal := checkHeadersParsed(m); refusal != nil {
		return nil, refusal
	}
	publish := &api.Publish{Topic: topic, Record: wire.Record{Body: m.Data}}
	refusal := publish.TakeHeaders(api.HeaderList(m.Header))
	return publish, refusal
}

// checkHeadersParsed refuses a message that the client library has passed on without
// its headers, because it could not parse them. Taking it would lose its id or its key.
func checkHeadersParsed(m *Message) *api.Error {
	if m.Header == nil && m.HeaderBytes > 0 {
		return api.BadRequest.Errorf(`the message's headers cannot be read; write each as "Name: value", after a line "NATS/1.0"`)
	}
	return nil
}

// decode fills in a request from a message's body, which is JSON or in the SDK's binary encoding.
func decode[T any, P interface {
	*T
	api.Request
}](m *Message, request P) (api.Request, *api.Error) {
	packed, packable := api.Request(request).(api.Packed)
	if !packable || !api.IsPacked(m.Data) {
		refusal := api.Unmarshal(m.Data, (*T)(request))
		return request, refusal
	}
	if err := wire.Decode(m.Data, packed); err != nil {
		return nil, api.BadRequest.Errorf("the request cannot be read (%v); send JSON, or use an SDK of this release or an earlier one", err)
	}
	return request, nil
}

// checkOutputCount refuses a forward with too many messages before it is decoded. An empty message takes three bytes, and a hundred times that in memory.
func checkOutputCount(data []byte) *api.Error {
	if len(data) < len("{},")*api.MaxMessages {
		return nil
	}
	// Decoding the request reports any error. An object may have a key more than once, and in any case.
	decoder := json.NewDecoder(bytes.NewReader(data))
	_, _ = decoder.Token()
	for decoder.More() {
		name, value, isSound := nextMember(decoder)
		if !isSound {
			break
		}
		if strings.EqualFold(name, "publish") && hasMoreItems(value, api.MaxMessages) {
			return api.TooLarge.Errorf("the forward has more than %d messages, which is the limit; send fewer at once", api.MaxMessages)
		}
	}
	return nil
}

// nextMember reads a key of a JSON object, and its value.
func nextMember(decoder *json.Decoder) (name string, value json.RawMessage, isSound bool) {
	key, keyErr := decoder.Token()
	valueErr := decoder.Decode(&value)
	name, _ = key.(string)
	return name, value, keyErr == nil && valueErr == nil
}

// hasMoreItems reports whether a JSON array has more than some number of items. It reads no further than that.
func hasMoreItems(array []byte, most int) bool {
	decoder := json.NewDecoder(bytes.NewReader(array))
	_, _ = decoder.Token()
	var item json.RawMessage
	for range most + 1 {
		if !decoder.More() || decoder.Decode(&item) != nil {
			return false
		}
	}
	return true
}

func parseBatch(topic string, data []byte) (api.Request, *api.Error) {
	batch := &api.Batch{Topic: topic}
	if err := wire.Decode(data, batch); err != nil {
		return nil, api.BadRequest.Errorf("the batch cannot be read (%v); "+
			"this subject is for the SDK of this release or an earlier one, so others use pub", err)
	}
	return batch, nil
}
