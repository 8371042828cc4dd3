package sqsmodel

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// redriveOverNATS has a native consumer reject all of a queue's messages, and the operator
// send them back: those of one key, then one more, and then the rest. Each must come back once.
func (u *user) redriveOverNATS(m *move) {
	topic := u.source.name
	dlq := api.DefaultDLQ(topic, group)
	redrive := func() *api.Admin { return &api.Admin{Action: api.GroupRedrive, Topic: topic, Group: group} }
	u.expectRedriven(redrive(), 0)
	u.rejectAll(topic)

	malformed, elsewhere := redrive(), redrive()
	malformed.Cursor = "no cursor"
	elsewhere.Group = "absent"
	u.expectError(malformed, api.BadRequest)
	u.expectError(elsewhere, api.GroupNotFound)
	if u.OneIn(3) {
		u.operate(&api.Admin{Action: api.GroupCreate, Topic: dlq, Group: api.RedriveGroup, Settings: api.Settings{"order": "key"}})
		u.expectError(redrive(), api.GroupExists)
		u.operate(&api.Admin{Action: api.GroupDelete, Topic: dlq, Group: api.RedriveGroup})
	}

	left := len(m.bodies)
	if u.OneIn(2) {
		byKey := redrive()
		byKey.Key = new("a")
		ofKey := len(slices.DeleteFunc(slices.Clone(m.bodies), func(body string) bool { return body[0] != 'a' }))
		u.expectRedriven(byKey, ofKey)
		left -= ofKey
	}
	one, rest := redrive(), redrive()
	one.Count = new(1)
	rest.Cursor = u.expectRedriven(one, min(left, 1))
	if left > 1 && rest.Cursor == "" {
		u.failf("a redrive has left %d dead letters in %s, and has no cursor", left-1, dlq)
	}
	u.expectRedriven(rest, max(left-1, 0))
	u.expectRedriven(redrive(), 0)
	for len(u.arrivals(len(m.bodies))) < len(m.bodies) {
		u.rest()
	}
	got := slices.Sorted(slices.Values(u.arrivals(len(m.bodies))))
	if !slices.Equal(got, slices.Sorted(slices.Values(m.bodies))) {
		u.failf("%q were redriven to %s, and %q have come", m.bodies, topic, got)
	}
	if !u.proc.Plan.OldRelease { // At cluster version 1, only the clocks say which topic a dead letter is from.
		u.redriveEarlier(topic, len(m.bodies))
	}
}

// redriveEarlier has all of a topic's messages rejected, and replaces the topic.
// A redrive must then leave the dead letters and count them, unless it is told to include them.
func (u *user) redriveEarlier(topic string, count int) {
	u.rejectAll(topic)
	u.operate(&api.Admin{Action: api.TopicDelete, Topic: topic})
	u.operate(&api.Admin{Action: api.TopicCreate, Topic: topic, Group: group})
	left := 0
	for cursor, more := "", true; more; more = cursor != "" {
		reply := u.operate(&api.Admin{Action: api.GroupRedrive, Topic: topic, Group: group, Cursor: cursor}).(*api.Redriven)
		if reply.Count > 0 {
			u.failf("a redrive has sent %d dead letters of a deleted topic to the new %s", reply.Count, topic)
		}
		left += int(reply.Earlier)
		cursor = reply.Cursor
	}
	if left != count {
		u.failf("a redrive to %s has left %d dead letters of a deleted topic, and counts %d", topic, count, left)
	}
	u.expectRedriven(&api.Admin{Action: api.GroupRedrive, Topic: topic, Group: group, IncludeEarlier: true}, count)
}

// rejectAll returns when all of a queue's messages are in its dead-letter topic.
func (u *user) rejectAll(topic string) {
	for ; ; u.rest() {
		fetch := &api.Fetch{Topic: topic, Group: group, Max: new(maxEntries), Lease: api.Duration(2 * time.Second)}
		reject := &api.Settle{Topic: topic, Group: group, Verb: wire.Reject}
		for _, message := range u.operate(fetch).(*api.Messages).Messages {
			reject.Receipts = append(reject.Receipts, message.Receipt)
		}
		if len(reject.Receipts) > 0 {
			u.operate(reject)
		} else if info := u.client.GroupInfo(u.proc, topic, group); info.Ready+info.Leased+info.Waiting+info.DeadPending == 0 {
			return
		}
	}
}

func (u *user) expectError(req *api.Admin, want api.Kind) {
	if response := u.operate(req, want); errorOf(response) == nil {
		u.failf("%+v should get the error %s, and got %s", req, want, cluster.DescribeResponse(response))
	}
}

// expectRedriven follows a redrive's cursors to its end or its count, and returns the last cursor.
func (u *user) expectRedriven(req *api.Admin, want int) (cursor string) {
	total := 0
	for {
		reply := u.operate(new(*req)).(*api.Redriven)
		total += int(reply.Count)
		done := reply.Cursor == "" || req.Count != nil && total >= *req.Count
		if total > want || done && total < want || reply.Earlier > 0 || reply.DLQ != api.DefaultDLQ(req.Topic, group) {
			u.failf("a redrive to %s should send back %d messages, and has sent %d, the last with the reply %+v",
				req.Topic, want, total, reply)
		}
		if done {
			return reply.Cursor
		}
		req.Cursor = reply.Cursor
	}
}
