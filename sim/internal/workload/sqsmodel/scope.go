package sqsmodel

import (
	"maps"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// changeScope sends messages to a new FIFO queue, changes its DeduplicationScope, and sends them again.
// By docs/sqs.md, what would have been a duplicate before the change still is one.
func (u *user) changeScope(q *queue) {
	scopes := []string{"queue", "messageGroup"}
	if u.OneIn(2) {
		scopes = []string{"messageGroup", "queue"}
	}
	setWindow := func(window api.SettingValue) {
		u.operate(&api.Admin{Action: api.TopicUpdate, Topic: q.name, Settings: api.Settings{"dedup-window": window}})
	}
	setScope := func(scope string) {
		if q.attributes["DeduplicationScope"] != scope {
			u.setSound(q, map[string]string{"DeduplicationScope": scope})
		}
	}
	setWindow("1d") // The ids must be remembered for longer than any clock in a run is wrong.
	setScope(scopes[0])
	first, second := u.newMessage(q), u.newMessage(q)
	before := u.sendAll(q, first, second)

	setScope(scopes[1])
	inOtherGroup := maps.Clone(second)
	inOtherGroup["MessageGroupId"] = "other"
	after := u.sendAll(q, u.newMessage(q), first, inOtherGroup)
	setWindow("5m")

	isNew := func(number string) bool { return number != before[0] && number != before[1] }
	otherGroupIsRight := after[2] == before[1]
	if scopes[0] == "messageGroup" {
		otherGroupIsRight = isNew(after[2])
	}
	mayBeLost := u.proc.Excuses.CoverAll() || u.proc.Excuses.BeyondRepair != nil
	if !mayBeLost && (!isNew(after[0]) || after[1] != before[0] || !otherGroupIsRight) {
		u.failf("with the scope %s, two messages have got the sequence numbers %q in %s. With the scope %s, "+
			"a new message, the first again, and the second in another group have got %q", scopes[0], before, q.name, scopes[1], after)
	}
}

// sendAll sees a batch of sound messages through, and returns their sequence numbers.
func (u *user) sendAll(q *queue, messages ...params) (numbers []string) {
	var entries []entry
	for _, m := range messages {
		u.sent[textIn(m, "MessageBody")] = nil
		entries = append(entries, entry{params: maps.Clone(m)})
	}
	o := u.seeThrough(u.sending("SendMessageBatch", q, batchOf(entries)))
	results := o.checkBundle(entries)
	o.expectBatch(entries, results)
	for i, r := range results {
		o.checkSentID(r, sqshttp.Item("Successful", i))
		numbers = append(numbers, r.fields["SequenceNumber"])
	}
	return numbers
}
