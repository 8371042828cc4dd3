package byhand

import (
	"fmt"
	"maps"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// doomedGroup is created once the faults have ended, fetches once, and is deleted.
const doomedGroup = "doomed"

func (t *turn) seeThrough(request api.Request) api.Response {
	return t.client.SendUntilDone(t.p, cluster.NATSAPI, request)
}

// useDoomedGroup takes the group through its life.
func (t *turn) useDoomedGroup() {
	settings := api.Settings{"order": "none", "lease": "12h"}
	t.seeThrough(&api.Admin{Action: api.GroupCreate, Topic: topic, Group: doomedGroup, Settings: settings, RequestID: "create doomed"})
	fetched := t.seeThrough(&api.Fetch{Topic: topic, Group: doomedGroup, Max: new(10)}).(*api.Messages).Messages
	isCopy := func(m api.Message) bool { return api.HeaderMap(m.Headers)["Detq-Origin"] != nil }
	if i := slices.IndexFunc(fetched, isCopy); i >= 0 && t.p.Plan.Encrypted { // A dead-letter topic is too costly for every run.
		t.rejectCopy(fetched[i])
	}
	t.seeThrough(&api.Admin{Action: api.GroupDelete, Topic: topic, Group: doomedGroup, RequestID: "delete doomed"})
	// To a node that has not heard of the deletion, a receipt is merely another group's.
	if len(fetched) > 0 && t.client.Connect().Knows(t.p.Catalog.Revision) {
		t.useStaleReceipt(fetched[0].Receipt)
	}
}

// rejectCopy rejects a message that has been published with the headers of a dead letter.
// Its own dead letter must have new ones in their place, although the broker that makes it cannot decrypt.
func (t *turn) rejectCopy(m api.Message) {
	const reason = "rejected again"
	reject := &api.Settle{Topic: topic, Group: doomedGroup, Verb: wire.Reject, Receipts: []api.Receipt{m.Receipt}, Reason: reason}
	if t.seeThrough(reject).(*api.Settled).Results[0] != wire.OK.String() {
		return
	}
	want := api.HeaderMap(m.Headers)
	want["Detq-Origin"] = []string{fmt.Sprintf("%s/%s/0/%d", topic, doomedGroup, m.Offset)}
	want["Detq-Attempts"] = []string{fmt.Sprint(m.Attempt)}
	want["Detq-Reason"] = []string{reason}
	var got *api.Messages
	hasCome := func() bool {
		got, _ = t.client.Send(t.p, &api.Read{Topic: api.DefaultDLQ(topic, doomedGroup)}).(*api.Messages)
		return got != nil && len(got.Messages) > 0
	}
	t.p.Await(hasCome, func() string { return fmt.Sprintf("the dead letter of offset %d of %s does not come", m.Offset, topic) })
	if headers := api.HeaderMap(got.Messages[0].Headers); !maps.EqualFunc(headers, want, slices.Equal) {
		t.fail("the dead letter of offset %d of %s must have the headers %q, and has %q", m.Offset, topic, want, headers)
	}
}

// useStaleReceipt requires that the receipt of a deleted group gets lease_lost, and that a forward with it stores nothing.
func (t *turn) useStaleReceipt(receipt api.Receipt) {
	m := t.newMessage()
	m.refused = true
	samples := []sample{
		send("forward."+group+"."+topic, fmt.Sprintf(`{"receipt":%q,"publish":[%s]}`, receipt, m.forwarding(t.rng))),
		send("ack."+group+"."+topic, fmt.Sprintf(`{"receipts":[%q,%[1]q]}`, receipt)),
	}
	wanted := []string{`{"result":"lease_lost"}`, `{"results":["lease_lost","lease_lost"]}`}
	for i, result := range t.try(samples...) {
		if result.OK() && string(result.Data) != wanted[i] {
			t.fail("%s has a receipt of a deleted group. It must get %s, and gets %s", samples[i].NATSMessage, wanted[i], result)
		}
	}
}
