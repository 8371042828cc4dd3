package natsapi

import (
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func (e *Edge) send(r machine.Reply) {
	var err error
	if refusal, refused := r.Response.(*api.Error); refused {
		err = e.conn.PublishMsg(errorMsg(r.Caller, refusal))
	} else {
		err = e.conn.Publish(r.Caller.Name, e.encode(r))
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		err = e.conn.PublishMsg(errorMsg(r.Caller, api.TooLarge.Errorf(
			"the reply is larger than the %d bytes that NATS can carry; %s", e.conn.MaxPayload(), remedyForSize(r.Response))))
	}
	if err != nil {
		e.dropped.Add(1)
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

// encode returns bytes that are valid until its next call.
func (e *Edge) encode(r machine.Reply) []byte {
	if published, ok := r.Response.(*api.Published); ok {
		e.scratch = appendPublished(e.scratch[:0], published)
	} else if packed, ok := r.Response.(api.Packed); ok && r.Caller.Packed {
		e.scratch = wire.Encode(e.scratch[:0], packed)
	} else {
		return api.MarshalResponse(r.Response)
	}
	return e.scratch
}

// appendPublished spells the commonest reply without reflection. A topic's name needs no escapes.
func appendPublished(buf []byte, p *api.Published) []byte {
	buf = append(append(buf, `{"stream":"`...), p.Topic...)
	buf = strconv.AppendUint(append(buf, `","seq":`...), uint64(p.Offset), 10)
	buf = strconv.AppendUint(append(buf, `,"partition":`...), uint64(p.Partition), 10)
	buf = strconv.AppendBool(append(buf, `,"duplicate":`...), p.Duplicate)
	return append(buf, '}')
}

// A jetStreamError has only the fields that JetStream's errors have. nats.py
// passes them to a constructor as keywords, and raises a TypeError at any other.
type jetStreamError struct {
	Code        int    `json:"code"`
	ErrCode     int    `json:"err_code"`
	Description string `json:"description"`
}

func errorMsg(to machine.Caller, err *api.Error) *nats.Msg {
	msg := &nats.Msg{Subject: to.Name, Header: nats.Header{
		"Nats-Service-Error":      {err.Description},
		"Nats-Service-Error-Code": {strconv.Itoa(err.Code)},
		"Detq-Error":              {string(err.Name)},
	}}
	if to.JetStream {
		msg.Data = api.MustMarshal(map[string]jetStreamError{"error": {err.Code, err.ErrCode, err.Description}})
	} else {
		msg.Data = api.MustMarshal(api.ErrorReply{Error: err})
	}
	return msg
}
