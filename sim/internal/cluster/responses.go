package cluster

import (
	"fmt"
	"strings"

	"github.com/detq/detq/internal/api"
)

// This file has the rules that hold for every response of a node, whichever workload has asked.

// errorCodes has what docs/nats.md promises of each error: its status, and whether a retry may cure it.
var errorCodes = map[api.Kind]struct {
	status int
	retry  bool
}{
	"bad_request": {400, false}, "bad_name": {400, false}, "too_large": {400, false},
	"topic_exists": {400, false}, "group_exists": {400, false}, "limit_reached": {400, false},
	"forbidden":       {403, false},
	"topic_not_found": {404, false}, "group_not_found": {404, false}, "node_not_found": {404, false},
	"init_refused": {409, false}, "change_refused": {409, false},
	"unreadable":        {500, false},
	"too_many_requests": {429, true},
	"topic_full":        {503, true}, "disk_full": {503, true}, "no_key": {503, true},
	"unavailable": {503, true}, "no_cluster": {503, true}, "outcome_unknown": {503, true},
}

// whyMalformed returns what is wrong with an error, whatever its occasion, or "".
func whyMalformed(err *api.Error) string {
	const maxDescriptionBytes = 4 << 10 // It may quote only a short part of what a client has sent.
	want, known := errorCodes[err.Name]
	switch {
	case !known:
		return "has no documented name"
	case err.Code != want.status || err.Retry != want.retry:
		return fmt.Sprintf("should have the code %d and retry %t", want.status, want.retry)
	case err.ErrCode < 10000:
		return "has none of JetStream's error numbers"
	case err.Description == "" || len(err.Description) > maxDescriptionBytes || strings.ContainsAny(err.Description, "\r\n"):
		return "has a description that does not suit a header"
	default:
		return ""
	}
}

func (h *edgeHost) checkErrorCodes(response api.Response) {
	if err, failed := response.(*api.Error); failed {
		if why := whyMalformed(err); why != "" {
			h.process.Host.cluster.Fail(NATSAPI, "%s has answered with an error that %s: %#v", h.process.Host.Name, why, err)
		}
	}
}

// A share is one row of the table of open requests in docs/limits.md.
type share struct {
	name   string
	fifths int // Of the node's limit on pending bytes.
}

// A charge is what an open request takes of its share. The node estimates its own bookkeeping, so only bounds are known.
type charge struct {
	share
	least, most int
}

func (c *charge) add(other charge) {
	c.least += other.least
	c.most += other.most
}

var publishes, verbs = share{"publishes", 2}, share{"verbs", 1}

func chargeOf(request api.Request) charge {
	const (
		perRequest = 1024 // The share of fetches is given as a count, which fixes this.
		perItem    = 256  // It is more than the bookkeeping for one message or receipt.
	)
	switch r := request.(type) {
	case *api.Publish:
		size := api.RecordBytes(&r.Record)
		return charge{publishes, size + 1, size + perItem}
	case *api.Batch:
		return charge{publishes, perRequest + len(r.Records), perRequest + len(r.Records)}
	case *api.Bundle:
		size := perRequest
		for i := range r.Records {
			size += api.RecordBytes(&r.Records[i])
		}
		return charge{publishes, size, size + len(strings.Join(r.Aliases, "")) + perItem*len(r.Records)}
	case *api.Settle:
		return charge{verbs, perRequest + len(r.Receipts), perRequest + perItem*len(r.Receipts)}
	case *api.Forward:
		size := 0
		for _, output := range r.Publish {
			size += len(output.Body) + len(output.BodyBase64)
		}
		return charge{verbs, perRequest + size, perRequest + 2*size + perItem*len(r.Publish)}
	case *api.Fetch:
		if r.Cancel {
			return charge{verbs, perRequest, perRequest}
		}
		return charge{share{"fetches", 1}, perRequest, perRequest}
	case *api.Read:
		if r.Wait > 0 {
			return charge{share{"fetches", 1}, perRequest, perRequest}
		}
	case *api.Admin:
		if r.Action == api.ClusterInit { // One that has waited for the bootstrap is not charged.
			return charge{share{"others", 1}, 0, perRequest}
		}
	}
	return charge{share{"others", 1}, perRequest, perRequest}
}

// reachableBytes is the highest limit on open requests whose shares a run can fill. Counting them takes time.
const reachableBytes = 1 << 20

// checkAdmission requires that a request was refused if its share was full, and only then. The earlier requests are
// those that came before it and are still open, so they were also open when it came.
func (h *edgeHost) checkAdmission(s *Submission, earlier []*Submission, response api.Response) {
	c := h.process.Host.cluster
	err, failed := response.(*api.Error)
	refused := failed && err.Name == api.TooManyRequests && strings.HasPrefix(err.Description, "this node already holds")
	if !refused && (failed || c.Plan.Limits.PendingBytes > reachableBytes) {
		return
	}
	sum := chargeOf(s.Request.Request)
	charged := sum.least > 0
	others := 0
	for _, other := range earlier {
		if one := chargeOf(other.Request.Request); one.share == sum.share {
			others++
			sum.add(one)
		}
	}
	switch room := c.Plan.Limits.PendingBytes / 5 * sum.fifths; {
	case refused && (others == 0 || sum.most <= room):
		c.Fail(NATSAPI, "%s has refused a request, though with it %d %s would take at most %d of their %d bytes",
			h.process.Host.Name, others+1, sum.name, sum.most, room)
	case !refused && charged && others > 0 && sum.least > room:
		c.Fail(NATSAPI, "%s has taken a request, though with it %d %s take at least %d bytes, and may take %d",
			h.process.Host.Name, others+1, sum.name, sum.least, room)
	}
}

// checkTopicShare requires that a publish was refused if its user's publishes on its topic had their share, and only then.
func (h *edgeHost) checkTopicShare(s *Submission, earlier []*Submission, response api.Response) {
	const greed = 5 // They may have so many times what is left free.
	c := h.process.Host.cluster
	err, failed := response.(*api.Error)
	refused := failed && err.Name == api.TooManyRequests && strings.HasPrefix(err.Description, "topic ") &&
		strings.Contains(err.Description, "has its share")
	own := chargeOf(s.Request.Request)
	if !refused && (failed || own.share != publishes || c.Plan.Limits.PendingBytes > reachableBytes) {
		return
	}
	all := own
	others := 0
	topic := s.Request.Request.TopicName()
	for _, other := range earlier {
		one := chargeOf(other.Request.Request)
		if one.share == publishes {
			all.add(one)
		}
		if one.share == publishes && other.User == s.User && other.Request.Request.TopicName() == topic {
			others++
			own.add(one)
		}
	}
	switch room := c.Plan.Limits.PendingBytes / 5 * publishes.fifths; {
	case refused && (others == 0 || own.most <= greed*(room-all.most)):
		c.Fail(NATSAPI, "%s has refused a publish on %s, though that topic would take at most %d bytes, and all at most %d of %d",
			h.process.Host.Name, topic, own.most, all.most, room)
	case !refused && others > 0 && own.least > greed*(room-all.least):
		c.Fail(NATSAPI, "%s has taken a publish on %s, though that topic takes at least %d bytes, and all at least %d of %d",
			h.process.Host.Name, topic, own.least, all.least, room)
	}
}
