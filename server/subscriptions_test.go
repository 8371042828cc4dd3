package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/server"
)

func TestTheClientWithTheMostSubscriptionsGoesWhenTheyOutgrowTheBudget(t *testing.T) {
	subject := func(client, i int) string {
		return fmt.Sprintf("inbox.%d.%04d%s", client, i, strings.Repeat(".word", 50))
	}
	limit := policy.NATSMemoryOf(machine.MinMemory).SubscriptionBytes / policy.SubscriberOf(0, []string{subject(0, 0)}).Bytes
	r := launch(t, server.Config{Memory: machine.MinMemory})
	var clients []*nats.Conn
	for _, count := range []int{limit/4 + 10, limit / 4, limit / 4, limit / 4} {
		client := r.as("")
		for i := range count {
			_, err := client.ChanSubscribe(subject(len(clients), i), make(chan *nats.Msg))
			check(t, err)
		}
		check(t, client.Flush())
		clients = append(clients, client)
	}
	eventually(t, "the node to hang up", clients[0].IsClosed)
	if slices.ContainsFunc(clients[1:], func(client *nats.Conn) bool { return client.Flush() != nil }) {
		t.Errorf("the node has hung up on another client too")
	}
	if !strings.Contains(r.logged(), "event=subscriptions_full") {
		t.Errorf("the log does not say why:\n%s", r.logged())
	}
}
