package sqsmodel

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// An outcome is what has come of one try of a call.
type outcome struct {
	*call
	*cluster.SQSExchange
	user   *user
	signer sqshttp.Signer
	sent   []byte

	reply   *sqshttp.Reply // Nil if none has come, or if only a jump of the node's clock has caused it.
	retried bool           // An earlier try may have taken effect, or may yet.
}

// definite reports whether there is a reply that an SDK would not retry.
func (o *outcome) definite() bool { return o.reply != nil && !o.reply.Code.Transient() }

func (o *outcome) failf(format string, args ...any) {
	text := fmt.Sprintf("%s: %s\nThe request was %.1500q", o.action, fmt.Sprintf(format, args...), o.sent)
	if o.Response != nil {
		text += fmt.Sprintf("\nThe response was %d %.1500q", o.Response.Status, o.Response.Body)
	}
	o.user.proc.Abort(cluster.SQSModel, "%s", text)
}

func (o *outcome) check(err error) {
	if err != nil {
		o.failf("%v", err)
	}
}

// expect requires a success with exactly some fields.
func (o *outcome) expect(want fields) {
	o.expectCode(sqshttp.OK)
	o.check(o.reply.Fields.Differs(want))
}

func (o *outcome) expectCode(want code) {
	if o.reply.Code != want {
		o.failf("the outcome is %s, and should be %s", o.reply.Code, want)
	}
}

// expectRefusal requires an error, and that the node has carried out nothing for the request.
func (o *outcome) expectRefusal(want code) {
	o.expectCode(want)
	o.expectNoChange()
}

func (o *outcome) expectNoChange() {
	for _, c := range o.Calls {
		_, looks := c.Request.(*api.Lookup)
		admin, _ := c.Request.(*api.Admin)
		counts := admin != nil && admin.Action == api.GroupShow
		if !looks && !counts && errorOf(c.Response) == nil {
			o.failf("it should change nothing, and the node has carried out %+v", c.Request)
		}
	}
}

// expectAsked requires that the edge has asked its node for what is wanted. Both are compared as they are printed.
func (o *outcome) expectAsked(what string, got, want any) {
	if gotText, wantText := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); gotText != wantText {
		o.failf("%s is %.500s, and should be %.500s", what, gotText, wantText)
	}
}

// read decodes the response, and checks what holds for every action. The node's clock said sentAt when the request left.
func (o *outcome) read(sentAt time.Time) {
	o.checkLookups()
	if o.Response == nil {
		return
	}
	reply, err := sqshttp.ReadReply(o.protocol, o.action, o.Response.Status, o.Response.Header, o.Response.Body)
	o.check(err)
	o.reply = reply
	if !reply.Date.Equal(o.Arrived.Truncate(time.Second)) {
		o.failf("its Date is %s, and the node's clock said %s", reply.Date, o.Arrived)
	}
	o.check(o.user.messageIDs.add(o.user.unique("the reply "), reply.RequestID))
	if o.ClockJumpedSince(sentAt) && (reply.Code == sqshttp.WrongSignature || reply.Code == sqshttp.RequestExpired) {
		o.reply = nil // An SDK corrects its clock, and tries again.
		return
	}
	if troubles := o.troubles(); reply.Code.Transient() && !slices.Contains(troubles, reply.Code) {
		o.failf("the outcome is %s, and no answer of the node explains that", reply.Code)
	} else if len(troubles) > 0 && !reply.Code.Transient() {
		o.failf("the outcome is %s, and the node's answers call for %s", reply.Code, troubles[0])
	}
	o.checkRoomWasUsed()
}

// checkLookups requires that a change reads back at once, and that actions on messages do without the node manager.
func (o *outcome) checkLookups() {
	onMessages := strings.Contains(o.action, "Message") && !strings.Contains(o.action, "MoveTask")
	for _, lookup := range asked[*api.Lookup](o) {
		if lookup.request.Fresh == onMessages {
			o.failf("whether it asks the node manager for the queue is %t", lookup.request.Fresh)
		}
	}
}

// troubles returns the transient errors that the node's answers call for.
func (o *outcome) troubles() (troubles []code) {
	const maxConflicts = 8
	if o.cutOff {
		return []code{sqshttp.Unavailable}
	}
	conflicts := 0
	for _, c := range lastCalls(o.Calls) {
		responses := []api.Response{c.Response}
		if bundled, ok := c.Response.(*api.Bundled); ok {
			responses = bundled.Results
		}
		for _, response := range responses {
			err := errorOf(response)
			info, _ := response.(*api.GroupInfo)
			admin, _ := c.Request.(*api.Admin)
			lacksFigures := info != nil && len(info.Unavailable) > 0 && admin.Action == api.GroupShow // A seek has succeeded without them.
			_, defines := c.Request.(*api.Define)
			refused := err != nil && err.Name == api.ChangeRefused
			if refused && defines {
				conflicts++
			}
			switch {
			case response == nil, err != nil && err.Retry, lacksFigures:
				troubles = append(troubles, sqshttp.Unavailable)
			case refused && (o.action == "DeleteQueue" || conflicts == maxConflicts):
				troubles = append(troubles, sqshttp.Unavailable)
			case err != nil && err.Name == api.Unreadable && !strings.HasSuffix(o.action, "Batch"):
				troubles = append(troubles, sqshttp.InternalFailure)
			}
		}
	}
	return troubles
}

// checkRoomWasUsed requires that a batch goes on for as long as a busy node takes some of it.
func (o *outcome) checkRoomWasUsed() {
	tookSome := false
	var refused []api.Request // In the present round.
	for _, c := range o.Calls {
		if _, settles := c.Request.(*api.Settle); !settles {
			continue
		}
		if slices.Contains(refused, c.Request) {
			tookSome = false
			refused = nil
		}
		if err := errorOf(c.Response); err != nil && err.Name == api.TooManyRequests {
			refused = append(refused, c.Request)
		} else {
			tookSome = true
		}
	}
	if tookSome && len(refused) > 0 {
		o.failf("the node had room for some entries, and the other %d were not tried again", len(refused))
	}
}

func errorOf(response api.Response) *api.Error {
	err, _ := response.(*api.Error)
	return err
}

// lastCalls has one call for each request, in the order of their first making, with the last response to it.
func lastCalls(calls []*cluster.NodeCall) (last []*cluster.NodeCall) {
	for _, c := range calls {
		if i := slices.IndexFunc(last, func(other *cluster.NodeCall) bool { return other.Request == c.Request }); i >= 0 {
			last[i] = c
		} else {
			last = append(last, c)
		}
	}
	return last
}

// A nodeCall is a request of the edge, with the node's response.
type nodeCall[R api.Request] struct {
	request  R
	response api.Response
}

// asked returns the requests of one type that the edge has made.
func asked[R api.Request](o *outcome) (calls []nodeCall[R]) {
	for _, c := range lastCalls(o.Calls) {
		if request, ok := c.Request.(R); ok {
			calls = append(calls, nodeCall[R]{request, c.Response})
		}
	}
	return calls
}

// askedOnce returns the only request of a type that the edge has made.
func askedOnce[R api.Request](o *outcome) nodeCall[R] {
	calls := asked[R](o)
	if len(calls) != 1 {
		o.failf("the edge has made %d requests of the type %T, and should make one", len(calls), *new(R))
	}
	return calls[0]
}

// answer returns a response of the node that must be a success.
func answer[T api.Response](o *outcome, response api.Response) T {
	typed, ok := response.(T)
	if !ok {
		o.failf("the node has answered %+v, where a %T is due", response, typed)
	}
	return typed
}

// definitions returns the node's answer to the edge's only lookup.
func (o *outcome) definitions() *api.Definitions {
	return answer[*api.Definitions](o, askedOnce[*api.Lookup](o).response)
}

// checkRequestID requires that all tries of an SDK's operation, and no others, reach the node under one id.
func (o *outcome) checkRequestID(id string) {
	if o.invocation == "" || len(o.invocation) > maxToken {
		o.expectAsked("the request id without a usable invocation id", id, "")
		return
	}
	o.check(o.user.requestIDs.add("the invocation "+o.invocation, id))
}
