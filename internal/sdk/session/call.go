package session

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
)

const (
	// replyTimeout is how long a try waits for its reply. It is well past the time for which a node keeps a request.
	replyTimeout = 6 * time.Second
	// The wait before a retry starts at firstBackoff, and doubles backoffDoublings times.
	firstBackoff     = 25 * time.Millisecond
	backoffDoublings = 5
	// windDownTimeout is how long a call that is no longer wanted may take to end cleanly.
	windDownTimeout = 3 * time.Second
)

// A Call is a request that is retried until it succeeds, is refused for good, or runs out of time.
//
// A try is in doubt if it may have taken effect although no success came back. Invariants:
//   - At most one try of a call is in flight.
//   - Once any try of a call that changes state is in doubt, the call never ends as a refusal.
//     Only a fetch is exempt: see [Call.Abandon].
//   - done is called exactly once.
type Call struct {
	session  *Session
	request  func() api.Request // Builds the request anew for each try.
	mutates  bool               // The request changes the cluster's state.
	isFetch  bool
	isBatch  bool
	longPoll time.Duration     // How much longer than others the reply may take.
	deadline monotonic.Instant // No try starts after it.

	done func(api.Response)
	// onFirstRetry, if set, hears why the first try failed, if there will be a second.
	onFirstRetry func(*api.Error)
	// collect, if set, sees each response first, as for a request that may go in several parts.
	// It returns the response of the whole call, or nil if another part must be sent.
	collect func(api.Response) api.Response

	try      Try
	tries    int
	inFlight api.Request // Nil between tries.
	sentAt   monotonic.Instant
	timerAt  monotonic.Instant // When the try in flight times out, or else when the next is sent.

	inDoubt      bool
	inDoubtSince monotonic.Instant // When the first try that is in doubt was sent.
	ended        bool
}

// Do sends a request, and retries it until the timeout has passed. It gives the request an
// idempotency key, which makes that safe. For a publish, use [Session.Publish].
func (s *Session) Do(request api.Request, timeout time.Duration, done func(api.Response)) *Call {
	call := &Call{
		request:  func() api.Request { return request },
		mutates:  true,
		deadline: s.now.Add(timeout),
		done:     done,
	}
	switch r := request.(type) {
	case *api.Fetch:
		r.RequestID = s.newRequestID()
		call.isFetch = true
		if r.Min != 0 {
			call.collect = explainRefusedMin
		}
		call.longPoll = time.Duration(r.Wait)
		call.deadline = call.deadline.Add(call.longPoll)
	case *api.Settle:
		parts := newSettleParts(s, r)
		call.request = parts.request
		call.collect = parts.collect
	case *api.Read:
		call.mutates = false
		call.longPoll = min(max(time.Duration(r.Wait), 0), api.MaxWait) // A node refuses any other wait at once.
		call.deadline = call.deadline.Add(call.longPoll)
	case *api.BackupRequest:
		call.mutates = false
	case *api.Admin:
		pages := &adminPages{call: call, current: r}
		call.mutates = !r.Action.ReadOnly()
		call.request = pages.request
		call.collect = pages.collect
	}
	return s.start(call)
}

func (s *Session) start(call *Call) *Call {
	call.session = s
	call.sendTry()
	return call
}

func (c *Call) sendTry() {
	s := c.session
	s.calls.Delete(c.try)
	s.lastTry++
	c.try = s.lastTry
	c.tries++
	s.calls.Set(c.try, c)
	if s.closed {
		// The next tick fails the call. Its caller does not expect done to run before it has the call.
		c.timerAt = s.wakeAfter(0)
		return
	}
	c.inFlight = c.request()
	c.timerAt = s.wakeAfter(c.longPoll + replyTimeout)
	c.sentAt = s.now
	s.sends = append(s.sends, Send{c.try, c.inFlight})
}

// handleResponse acts on the response to the try in flight.
func (c *Call) handleResponse(response api.Response) {
	if c.collect != nil {
		response = c.collect(response)
	}
	switch r := response.(type) {
	case nil:
		// One part has taken effect, so a refusal of the next is no refusal of the whole.
		c.inDoubt = c.mutates
		c.tries = 0
		c.sendTry()
	case *api.Error:
		c.tryFailed(r)
	default:
		c.end(r)
	}
}

// tick times out the try in flight, or sends the next, if the call's timer is due.
func (c *Call) tick() {
	s := c.session
	if c.ended || !s.isDue(c.timerAt) {
		return
	}
	switch {
	case c.inFlight != nil:
		c.tryFailed(api.OutcomeUnknown.Errorf(
			"the node did not reply, so the request may or may not have taken effect; check with: detq cluster status"))
	case s.closed:
		c.Abandon(closedError())
	case c.isBatch && c.inDoubt && s.now.Sub(c.inDoubtSince) > api.MaxBatchRetry:
		c.Abandon(producerExpiredError())
	default:
		c.sendTry()
	}
}

// tryFailed schedules a retry, or ends the call if the error is final or its time is up.
func (c *Call) tryFailed(err *api.Error) {
	s := c.session
	c.inFlight = nil
	if err.Name == api.OutcomeUnknown && !c.inDoubt {
		c.inDoubt = true
		c.inDoubtSince = c.sentAt
	}
	backoff := firstBackoff << min(c.tries-1, backoffDoublings)
	jitter := time.Duration(s.cfg.Rand.Int64N(int64(backoff / 2)))
	c.timerAt = s.wakeAfter(backoff/2 + jitter)
	if !err.Retry || c.timerAt > c.deadline {
		c.Abandon(err)
		return
	}
	if c.onFirstRetry != nil && c.tries == 1 {
		c.onFirstRetry(err)
	}
}

// Abandon ends the call with an error, unless it has ended. The error is
// outcome_unknown if, and only if, the request may have changed something.
func (c *Call) Abandon(reason *api.Error) {
	mayHaveArrived := c.inDoubt || c.inFlight != nil
	switch {
	case !c.mutates && reason.Name == api.OutcomeUnknown:
		reason = api.Unavailable.Errorf("the node did not reply; check with: detq cluster status")
	case c.isFetch && !reason.Retry:
		// Whatever the fetch has leased comes back by itself, so the caller is better served by the reason.
	case c.mutates && mayHaveArrived && reason.Name != api.OutcomeUnknown:
		reason = api.OutcomeUnknown.Errorf("the request may or may not have taken effect, and then: %v", reason)
	}
	c.end(reason)
}

// Cancel ends a fetch soon: it asks the node to stop waiting, and makes no further try.
// The fetch may still get messages.
func (c *Call) Cancel() {
	s := c.session
	fetch, inFlight := c.inFlight.(*api.Fetch)
	if !inFlight {
		c.end(&api.Messages{})
		return
	}
	c.deadline = 0
	c.timerAt = min(c.timerAt, s.wakeAfter(windDownTimeout))
	cancel := &api.Fetch{Topic: fetch.Topic, Group: fetch.Group, Consumer: fetch.Consumer, RequestID: fetch.RequestID, Cancel: true}
	s.sends = append(s.sends, s.oneWay(cancel))
}

func (c *Call) end(response api.Response) {
	if c.ended {
		return
	}
	c.ended = true
	c.inFlight = nil
	c.session.calls.Delete(c.try)
	c.done(response)
}

// Expect returns a response as the type that its request should get, or else as an error.
func Expect[T api.Response](response api.Response) (T, *api.Error) {
	typed, ok := response.(T)
	err, failed := response.(*api.Error)
	if !ok && !failed {
		err = api.OutcomeUnknown.Errorf("the reply is a %T where a %T was due; check that it is detq that answers", response, typed)
	}
	return typed, err
}
