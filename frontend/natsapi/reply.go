package natsapi

import (
	"errors"
	"strconv"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Reply implements [edge.Edge]. It encodes a response and publishes it. A failure that has no reply subject to go to is logged.
func (e *Edge) Reply(reply machine.Reply) {
	failure, failed := reply.Response.(*api.Error)
	if windowSize(reply.Caller) > 0 {
		e.noteAnswered(reply.Caller)
	}
	if !HasReplySubject(reply.Caller) {
		if failed {
			e.drops.add(SubjectOf(reply.Caller), failure)
		}
		return
	}
	if e.captureOf(reply.Caller.Name) != nil { // A topic has captured the reply subject since the request came.
		e.drops.count()
		return
	}
	var err error
	if failed {
		err = e.publishError(reply.Caller, failure)
	} else {
		err = e.cfg.Conn.Publish(reply.Caller.Name, e.replyHeaders(reply.Caller.Name), e.encode(reply))
	}
	if tooLarge, ok := errors.AsType[*PayloadError](err); ok {
		err = e.publishError(reply.Caller, api.TooLarge.Errorf("%v; %s", tooLarge, remedyForSize(reply.Response)))
	}
	if err != nil {
		e.drops.count()
	}
}

func remedyForSize(response api.Response) string {
	switch response.(type) {
	case *api.Topics, *api.Groups, *api.TopicInfo:
		return `ask for pages with "max", or use an SDK or a detq of this release`
	default:
		return "raise the server's max_payload, and restart the nodes"
	}
}

// encode returns the body of a reply that is not an error. The bytes are valid until the next call.
func (e *Edge) encode(reply machine.Reply) []byte {
	if published, ok := reply.Response.(*api.Published); ok {
		e.scratch = appendPublished(e.scratch[:0], published)
		return e.scratch
	}
	if packed, ok := reply.Response.(api.Packed); ok && reply.Caller.Tag&wantsPacked != 0 {
		e.scratch = api.EncodePacked(e.scratch[:0], packed, reply.Caller.Tag&wantsExtended != 0)
		return e.scratch
	}
	return api.MarshalResponse(reply.Response)
}

// appendPublished encodes the commonest reply as JSON without reflection. A topic's name needs no escapes.
func appendPublished(buf []byte, p *api.Published) []byte {
	buf = append(buf, `{"stream":"`...)
	buf = append(buf, p.Topic...)
	buf = append(buf, `","seq":`...)
	buf = strconv.AppendUint(buf, uint64(p.Offset), 10)
	buf = append(buf, `,"partition":`...)
	buf = strconv.AppendUint(buf, uint64(p.Partition), 10)
	buf = append(buf, `,"duplicate":`...)
	buf = strconv.AppendBool(buf, p.Duplicate)
	return append(buf, '}')
}

// A jetStreamError has only the fields that JetStream's errors have. nats.py
// passes them to a constructor as keywords, and raises a TypeError at any other.
type jetStreamError struct {
	Code        int    `json:"code"`
	ErrCode     int    `json:"err_code"`
	Description string `json:"description"`
}

// publishError sends an error both as JSON and in the headers that NATS's service framework uses.
func (e *Edge) publishError(to machine.Caller, err *api.Error) error {
	header := []wire.Header{
		{Name: "Nats-Service-Error", Value: err.Description},
		{Name: "Nats-Service-Error-Code", Value: strconv.Itoa(err.Code)},
		{Name: "Detq-Error", Value: string(err.Name)},
	}
	header = append(header, e.replyHeaders(to.Name)...)
	var body []byte
	if to.Tag&wantsJetStreamError != 0 {
		body = api.MustMarshal(map[string]jetStreamError{"error": {err.Code, err.ErrCode, err.Description}})
	} else {
		body = api.MustMarshal(api.ErrorReply{Error: err})
	}
	return e.cfg.Conn.Publish(to.Name, header, body)
}
