package natsapi

import (
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

func (e *Edge) send(r machine.Reply) {
	var err error
	switch response := r.Response.(type) {
	case *api.Published:
		e.scratch = appendPublished(e.scratch[:0], response)
		err = e.conn.Publish(string(r.Caller), e.scratch)
	case *api.Error:
		err = e.conn.PublishMsg(errorMsg(r.Caller, response))
	default:
		err = e.conn.Publish(string(r.Caller), api.MustMarshal(response))
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		err = e.conn.PublishMsg(errorMsg(r.Caller, api.TooLarge.Errorf(
			"the reply is larger than the %d bytes that NATS can carry; ask for less at a time", e.conn.MaxPayload())))
	}
	if err != nil {
		e.dropped.Add(1)
	}
}

// appendPublished spells the commonest reply without reflection. A topic's name needs no escapes.
func appendPublished(buf []byte, p *api.Published) []byte {
	buf = append(append(buf, `{"stream":"`...), p.Topic...)
	buf = strconv.AppendUint(append(buf, `","seq":`...), uint64(p.Offset), 10)
	buf = strconv.AppendUint(append(buf, `,"partition":`...), uint64(p.Partition), 10)
	buf = strconv.AppendBool(append(buf, `,"duplicate":`...), p.Duplicate)
	return append(buf, '}')
}

func errorMsg(to machine.Caller, err *api.Error) *nats.Msg {
	return &nats.Msg{
		Subject: string(to),
		Header:  nats.Header{"Nats-Service-Error": {err.Description}, "Nats-Service-Error-Code": {strconv.Itoa(err.Code)}},
		Data:    api.MustMarshal(api.ErrorReply{Error: err}),
	}
}
