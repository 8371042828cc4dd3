package frontend

import (
	"cmp"
	"time"
	"unicode/utf8"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// cost returns roughly the memory that a request holds until its response.
func cost(request api.Request) int {
	const publishBytes, otherBytes, receiptBytes = 128, 4096, 64
	switch r := request.(type) {
	case *api.Publish:
		return publishBytes + len(r.Body) + len(r.Key) + len(r.ID) + headerBytes(r.Headers)
	case *api.Settle:
		return otherBytes + receiptBytes*len(r.Receipts)
	default:
		return otherBytes
	}
}

func headerBytes(headers []wire.Header) (size int) {
	for _, h := range headers {
		size += len(h.Name) + len(h.Value) + len(": \r\n")
	}
	return size
}

// validate checks what can be checked without the catalogue.
func validate(request api.Request) *api.Error {
	switch r := request.(type) {
	case *api.Publish:
		return cmp.Or(api.CheckTopicName(r.Topic), validateRecord(&r.Record))
	case *api.Fetch:
		return cmp.Or(api.CheckTopicName(r.Topic), api.CheckName("group", r.Group), validateMax(r.Max),
			validateDuration("wait", r.Wait, api.MaxWait), validateDuration("lease", r.Lease, api.MaxLease),
			validateText("request_id", r.RequestID))
	case *api.Settle:
		return cmp.Or(api.CheckTopicName(r.Topic), api.CheckName("group", r.Group), validateSettle(r))
	case *api.Read:
		return cmp.Or(api.CheckTopicName(r.Topic), validateMax(r.Max))
	case *api.Admin:
		return validateAdmin(r)
	default:
		return api.BadRequest.Errorf("the request is of no known kind; send a publish, fetch, ack, nack, read or admin request")
	}
}

func validateRecord(r *wire.Record) *api.Error {
	if len(r.Body) > api.MaxBodyBytes {
		return api.TooLarge.Errorf("the body has %d bytes, and the limit is %d (1 MiB); split it, or store it elsewhere and send a reference",
			len(r.Body), api.MaxBodyBytes)
	}
	if size := headerBytes(r.Headers); size > api.MaxHeaderBytes {
		return api.TooLarge.Errorf("the headers have %d bytes, and the limit is %d (64 KiB); move data into the body", size, api.MaxHeaderBytes)
	}
	for _, h := range r.Headers {
		if !utf8.ValidString(h.Name) || !utf8.ValidString(h.Value) {
			return api.BadRequest.Errorf("the header %s is not UTF-8 text; encode it, for example as base64", api.Quote(h.Name))
		}
	}
	return cmp.Or(validateText("key", r.Key), validateText("message id", r.ID))
}

// validateText checks a key or an id. They must be text, or JSON could not give them back unchanged.
func validateText(what, s string) *api.Error {
	if len(s) > api.MaxKeyBytes {
		return api.TooLarge.Errorf("the %s has %d bytes, and the limit is %d; shorten it, or use its hash", what, len(s), api.MaxKeyBytes)
	}
	if !utf8.ValidString(s) {
		return api.BadRequest.Errorf("the %s is not UTF-8 text; encode it, for example as hex", what)
	}
	return nil
}

func validateMax(n *int) *api.Error {
	if n != nil && (*n < 1 || *n > api.MaxMessages) {
		return api.BadRequest.Errorf("max is %d; give 1 to %d", *n, api.MaxMessages)
	}
	return nil
}

func validateDuration(what string, d api.Duration, most time.Duration) *api.Error {
	if d < 0 || time.Duration(d) > most {
		return api.BadRequest.Errorf("%s is %s; give at most %s", what, d, api.Duration(most))
	}
	return nil
}

func validateSettle(r *api.Settle) *api.Error {
	switch {
	case len(r.Receipts) == 0 || len(r.Receipts) > api.MaxMessages:
		return api.BadRequest.Errorf(`there are %d receipts; send 1 to %d, as {"receipts":["..."]}`, len(r.Receipts), api.MaxMessages)
	case r.Delay == nil:
		return nil
	case r.Verb != wire.Nack:
		return api.BadRequest.Errorf("an ack takes no delay; leave it out, or send a nack")
	default:
		return validateDuration("delay", *r.Delay, api.MaxDelay)
	}
}

// adminFields says which fields each action takes.
var adminFields = map[api.Action]struct{ topic, group, mayHaveGroup, settings bool }{
	api.ClusterInit:   {},
	api.ClusterStatus: {},
	api.TopicCreate:   {topic: true, mayHaveGroup: true, settings: true},
	api.TopicShow:     {topic: true},
	api.TopicList:     {},
	api.TopicDelete:   {topic: true},
	api.GroupCreate:   {topic: true, group: true, settings: true},
	api.GroupShow:     {topic: true, group: true},
	api.GroupList:     {topic: true},
}

func validateAdmin(r *api.Admin) *api.Error {
	takes, known := adminFields[r.Action]
	switch {
	case !known:
		return api.BadRequest.Errorf("there is no action %s; use cluster.init|status, topic.create|show|list|delete or group.create|show|list",
			api.Quote(string(r.Action)))
	case takes.topic && r.Topic == "":
		return api.BadRequest.Errorf(`%s needs a topic; add the field "topic"`, r.Action)
	case takes.group && r.Group == "":
		return api.BadRequest.Errorf(`%s needs a group; add the field "group"`, r.Action)
	case !takes.topic && r.Topic != "":
		return api.BadRequest.Errorf("%s takes no topic; leave it out", r.Action)
	case !takes.group && !takes.mayHaveGroup && r.Group != "":
		return api.BadRequest.Errorf("%s takes no group; leave it out", r.Action)
	case !takes.settings && len(r.Settings) > 0:
		return api.BadRequest.Errorf("%s takes no settings; leave them out", r.Action)
	case r.Group != "":
		return cmp.Or(api.CheckTopicName(r.Topic), api.CheckName("group", r.Group))
	case r.Topic != "":
		return api.CheckTopicName(r.Topic)
	default:
		return nil
	}
}
