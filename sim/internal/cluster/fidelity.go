package cluster

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/api"
)

// The reference model judges requests and responses as a node sees them, and the history has them as a client does.
// Neither would notice a field that an encoding loses on the way. This file holds the two views against each other.

// A crossing is a request that goes through the NATS edge, and its response.
type crossing struct {
	request    api.Request
	submission *Submission // Nil unless the edge has handed the request to its node.
}

// arrive delivers the request's message, and requires that the node gets what the client has meant.
func (c *crossing) arrive(x *exchange, m natsapi.Message) {
	p := x.connection.process
	before := p.OpenRequests()
	p.receiveNATS(x, m)
	if p.OpenRequests() <= before {
		return
	}
	c.submission = p.edgeHost.open[before]
	if got := c.submission.Request.Request; !sameRequest(c.request, got) {
		p.Host.cluster.Fail(NATSAPI, "a client has sent %s, and %s has got %s", api.MustMarshal(c.request), p.Host.Name, api.MustMarshal(got))
	}
}

// checkResponse requires that the client gets what the node has answered. The edge may have put an error in its place.
func (c *crossing) checkResponse(got api.Response) {
	if _, failed := got.(*api.Error); failed || got == nil || c.submission == nil {
		return
	}
	if s := c.submission; !sameResponse(s.response, got) {
		s.Process.Host.cluster.Fail(NATSAPI, "%s has answered %.2000s, and its client has got %.2000s",
			s.Process.Host.Name, api.MustMarshal(s.response), api.MustMarshal(got))
	}
}

// sameRequest compares the requests that have an encoding of their own. JSON cannot carry a text that is not UTF-8.
func sameRequest(sent, got api.Request) bool {
	switch r := sent.(type) {
	case *api.Fetch:
		return !utf8.ValidString(r.Consumer+" "+r.RequestID) || reflect.DeepEqual(sent, got) || reflect.DeepEqual(asPacked(*r), got)
	case *api.Settle:
		return !utf8.ValidString(r.Reason+" "+r.RequestID) || slices.ContainsFunc(r.Receipts, isNoText) ||
			len(r.Receipts) == 0 || reflect.DeepEqual(sent, got)
	default:
		return true
	}
}

// asPacked returns a fetch as the SDK's encoding has it. That says that it can read extended messages, which it can say only beside a max.
func asPacked(fetch api.Fetch) *api.Fetch {
	fetch.Extended = true
	fetch.Max = new(fetch.Most())
	return &fetch
}

func isNoText(receipt api.Receipt) bool { return !utf8.ValidString(string(receipt)) }

func sameResponse(answered, got api.Response) bool {
	switch a := answered.(type) {
	case *api.Settled:
		g, ok := got.(*api.Settled)
		return ok && slices.Equal(a.Results, g.Results)
	case *api.Published:
		g, ok := got.(*api.Published)
		return ok && a.Topic == g.Topic && a.Partition == g.Partition && a.Offset == g.Offset && a.Duplicate == g.Duplicate
	case *api.Messages:
		g, ok := got.(*api.Messages)
		return ok && a.Next == g.Next && a.Lease == g.Lease && a.Order == g.Order && slices.EqualFunc(a.Messages, g.Messages, sameMessage)
	case *api.BackupReply:
		return firstDifference(reflect.ValueOf(answered), reflect.ValueOf(got)) == ""
	default:
		return true
	}
}

func sameMessage(a, b api.Message) bool {
	sameDelivery := a.Receipt == b.Receipt && a.Partition == b.Partition && a.Offset == b.Offset && a.Attempt == b.Attempt
	sameTimes := a.Published.Equal(b.Published) && a.Delay == b.Delay && a.TTL == b.TTL
	// JSON keeps the order of one header's values, and not that of the headers.
	sameHeaders := slices.Equal(a.Headers, b.Headers) || maps.EqualFunc(api.HeaderMap(a.Headers), api.HeaderMap(b.Headers), slices.Equal)
	sameNames := a.ID == b.ID && a.Key == b.Key && a.Subject == b.Subject
	return sameDelivery && sameTimes && sameHeaders && sameNames && a.Priority == b.Priority && bytes.Equal(a.Body, b.Body)
}
