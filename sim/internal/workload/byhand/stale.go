package byhand

import (
	"fmt"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
)

// useStaleReceipt fetches a message, and deletes its group. The receipt then gets lease_lost, and a forward with it stores nothing.
func (t *turn) useStaleReceipt() {
	const doomedGroup = "doomed"
	do := func(request api.Request) api.Response { return t.client.SendUntilDone(t.p, cluster.NATSAPI, request) }
	do(&api.Admin{Action: api.GroupCreate, Topic: topic, Group: doomedGroup, RequestID: "create " + doomedGroup})
	fetched := do(&api.Fetch{Topic: topic, Group: doomedGroup}).(*api.Messages).Messages
	do(&api.Admin{Action: api.GroupDelete, Topic: topic, Group: doomedGroup, RequestID: "delete " + doomedGroup})
	// To a node that has not heard of the deletion, the receipt is merely another group's.
	if len(fetched) == 0 || !t.client.Connect().Knows(t.p.Catalog.Revision) {
		return
	}
	m := t.newMessage()
	m.refused = true
	receipt := fetched[0].Receipt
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
