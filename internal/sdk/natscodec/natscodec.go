// Package natscodec is the client's side of detq's NATS protocol: it turns a request into a subject and a body, and a
// reply into a response. Package frontend/natsapi is the node's side.
//
// It is pure, so the simulator's clients send the same bytes as the SDK. Start at [Encode].
package natscodec

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// Encode returns a request's subject, without the prefix, and its body.
func Encode(request api.Request) (subject string, body []byte) {
	switch r := request.(type) {
	case *api.Batch:
		return "batch." + r.Topic, wire.Encode(make([]byte, 0, len(r.Records)+64), r)
	case *api.Fetch:
		extended := *r
		extended.Extended = true
		extended.Max = new(r.Most())
		return "fetch." + r.Group + "." + r.Topic, wire.Encode(nil, &extended)
	case *api.Settle:
		const receiptBytes = 40
		return r.Verb.String() + "." + r.Group + "." + r.Topic, wire.Encode(make([]byte, 0, 64+receiptBytes*len(r.Receipts)), r)
	case *api.BackupRequest:
		return "backup", wire.Encode(nil, r)
	case *api.Forward:
		subject = "forward." + r.Group + "." + r.Topic
	case *api.Read:
		subject = "read." + r.Topic
	case *api.Admin:
		subject = "admin." + string(r.Action)
	default:
		panic(fmt.Sprintf("natscodec: a session does not send a %T", request))
	}
	return subject, api.MustMarshal(request)
}

// errorHeader is the header that a reply has if it carries an error.
const errorHeader = "Nats-Service-Error-Code"

// Decode reads a reply into an empty response, and returns that. It returns an error instead if
// the reply carries one, or cannot be read. The response may share the memory of data.
func Decode(response api.Response, header map[string][]string, data []byte) api.Response {
	var failure api.ErrorReply
	if len(header[errorHeader]) > 0 && json.Unmarshal(data, &failure) == nil && failure.Error != nil {
		return failure.Error
	}
	var err error
	if packed, ok := response.(api.Packed); ok && api.IsPacked(data) {
		err = wire.Decode(data, packed)
	} else {
		err = api.UnmarshalResponse(data, response)
	}
	if err != nil {
		return api.OutcomeUnknown.Errorf("the reply is not detq's (%v); check the server's address and the prefix", err)
	}
	return response
}

// ResponseFor returns an empty response of the type that answers a request.
func ResponseFor(request api.Request) api.Response {
	switch r := request.(type) {
	case *api.Batch:
		return new(api.Batched)
	case *api.Settle:
		return new(api.Settled)
	case *api.BackupRequest:
		return new(api.BackupReply)
	case *api.Forward:
		return new(api.Forwarded)
	case *api.Admin:
		return adminResponse(r.Action)
	default:
		return new(api.Messages)
	}
}

func adminResponse(action api.Action) api.Response {
	switch noun, verb, _ := strings.Cut(string(action), "."); {
	case action == api.ClusterRecover:
		return new(api.Recovery)
	case noun == "cluster":
		return new(api.ClusterInfo)
	case verb == "delete" || action == api.TopicAbandon:
		return new(api.Deleted)
	case action == api.TopicList:
		return new(api.Topics)
	case action == api.TopicPurge:
		return new(api.Purged)
	case noun == "topic":
		return new(api.TopicInfo)
	case action == api.GroupList:
		return new(api.Groups)
	case action == api.GroupRedrive:
		return new(api.Redriven)
	case action == api.GroupRetry || action == api.GroupReject:
		return new(api.Unblocked)
	case action == api.DLQList:
		return new(api.DeadLetters)
	default:
		return new(api.GroupInfo)
	}
}
