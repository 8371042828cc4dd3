package sessioncheck

import (
	"reflect"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
)

// A Call is a [session.Call] with its model.
type Call struct {
	real  *session.Call
	model *call
}

// Do is [session.Session.Do].
func (s *Session) Do(request api.Request, timeout time.Duration, done func(api.Response)) *Call {
	var model *call
	switch r := request.(type) {
	case *api.Fetch:
		model = s.openFetch(*r, timeout)
	case *api.Settle:
		model = s.openSettle(*r, timeout)
	case *api.Admin:
		model = s.openAdmin(*r, timeout)
	case *api.Read:
		wait := time.Duration(r.Wait)
		isNext := func(next api.Request) bool { return next == request }
		model = s.open(&call{what: describeRequest(request), longPoll: wait, deadline: s.now.Add(timeout + wait), isNext: isNext})
	default:
		_, isForward := request.(*api.Forward)
		isNext := func(next api.Request) bool { return next == request }
		model = s.open(&call{what: describeRequest(request), mutates: isForward, deadline: s.now.Add(timeout), isNext: isNext})
	}
	e := &ending{what: model.what}
	model.ended = func(response api.Response) { s.expect(e, response) }
	model.wasGivenUp = func() bool { return e.got != "" }
	c := &Call{model: model}
	s.step(func() {
		c.real = s.real.Do(request, timeout, func(response api.Response) {
			s.observe(e, response)
			done(response)
		})
	})
	return c
}

// Abandon is [session.Call.Abandon].
func (c *Call) Abandon(reason *api.Error) {
	c.model.giveUp(reason)
	c.model.session.step(func() { c.real.Abandon(reason) })
}

// Cancel is [session.Call.Cancel].
func (c *Call) Cancel() {
	c.model.cancel()
	c.model.session.step(c.real.Cancel)
}

// openFetch expects a fetch, whose tries share one new request id.
func (s *Session) openFetch(want api.Fetch, timeout time.Duration) *call {
	want.RequestID = ""
	wait := time.Duration(want.Wait)
	c := &call{what: "a fetch from " + want.Topic, mutates: true, isFetch: true, longPoll: wait, deadline: s.now.Add(timeout + wait)}
	c.isNext = func(request api.Request) bool {
		r, ok := request.(*api.Fetch)
		if ok && want.RequestID != "" {
			return r.RequestID == want.RequestID
		}
		return ok && r.Topic == want.Topic && r.Group == want.Group && r.Consumer == want.Consumer
	}
	c.check = func(request api.Request) {
		r := request.(*api.Fetch)
		if want.RequestID == "" {
			s.checkRequestID(r.RequestID, r)
			want.RequestID = r.RequestID
		}
		if !reflect.DeepEqual(r, &want) {
			s.fail("fetches with %s, and not with %s", api.MustMarshal(r), api.MustMarshal(&want))
		}
	}
	return s.open(c)
}

// maxContent returns how many bytes of messages or receipts one request may have.
func (s *Session) maxContent() int {
	const envelopeBytes, unlimited = 1 << 10, 1 << 30
	if s.maxPayload == 0 {
		return unlimited
	}
	return s.maxPayload - envelopeBytes
}

// openSettle expects the receipts of a request in order, in as few parts as the connection allows, each with its own id.
func (s *Session) openSettle(whole api.Settle, timeout time.Duration) *call {
	unsent := whole.Receipts
	part := whole
	var results []string
	cut := func() {
		count := 0
		for bytes := 0; count < len(unsent); count++ {
			bytes += 2 + len(unsent[count])
			if bytes > s.maxContent() && count > 0 {
				break
			}
		}
		part.RequestID = ""
		part.Receipts = unsent[:count]
		unsent = unsent[count:]
	}
	cut()
	c := &call{what: "a request to " + whole.Verb.String() + " in " + whole.Topic, mutates: true, deadline: s.now.Add(timeout)}
	c.isNext = func(request api.Request) bool {
		r, ok := request.(*api.Settle)
		if ok && part.RequestID != "" {
			return r.RequestID == part.RequestID
		}
		return ok && r.Verb == part.Verb && slices.Equal(r.Receipts, part.Receipts)
	}
	c.check = func(request api.Request) {
		r := request.(*api.Settle)
		if part.RequestID == "" {
			s.checkRequestID(r.RequestID, r)
			part.RequestID = r.RequestID
		}
		if !reflect.DeepEqual(r, &part) {
			s.fail("settles with %s, and not with %s", api.MustMarshal(r), api.MustMarshal(&part))
		}
	}
	c.collect = func(response api.Response) api.Response {
		settled, ok := response.(*api.Settled)
		if !ok {
			return response
		}
		results = append(results, settled.Results...)
		if len(unsent) == 0 {
			return &api.Settled{Results: results}
		}
		cut()
		return nil
	}
	return s.open(c)
}
