package server_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/testutil/slow"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

func launchThree(t *testing.T) (nodes []*rig) {
	t.Helper()
	join := []string{testport.Reserve(t), testport.Reserve(t), testport.Reserve(t)}
	for i, address := range join {
		nodes = append(nodes, launch(t, server.Config{Node: fmt.Sprint("n", i), Cluster: address, Join: join}))
	}
	conn := nodes[0].as("")
	defer conn.Close()
	eventually(t, "a cluster", func() bool { return answers(conn, "detq.admin.cluster.init", "", "manager_voters") })
	for _, r := range nodes {
		r.awaitReady()
	}
	eventually(t, "a topic", func() bool {
		return answers(conn, "detq.admin.topic.create", `{"topic":"orders","group":"billing"}`, `"leader"`)
	})
	return nodes
}

// A client that ignores the notice keeps a window of publishes open, until the node hangs up.
func TestAStoppingNodeMovesItsClientsAndAnswersAllThatItHasTaken(t *testing.T) {
	slow.Test(t)
	nodes := launchThree(t)
	told := make(chan struct{})
	closed := make(chan struct{})
	conn := nodes[0].as("", nats.LameDuckModeHandler(func(*nats.Conn) { close(told) }),
		nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	expect(t, conn, "admin.topic.create", `{"topic":"quiet","group":"billing"}`, `"leader"`)
	replies := make(chan *nats.Msg, 64)
	_, err := conn.ChanSubscribe("reply.*", replies)
	check(t, errors.Join(err, conn.PublishRequest("detq.fetch.billing.quiet", "reply.fetch", []byte(`{"wait":"1m"}`))))
	publish := func() { _ = conn.PublishRequest("detq.pub.orders", "reply.pub", []byte("m")) } // Publishing fails once the node has hung up.
	for range 8 {
		publish()
	}

	var stopping sync.WaitGroup
	confirmed := 0
	fetched := false
	take := func(reply *nats.Msg) {
		switch text := string(reply.Data); {
		case reply.Header.Get("Status") == "503": // No responders: nobody has taken it.
		case reply.Subject == "reply.fetch":
			fetched = text == `{"messages":[]}`
		case strings.Contains(text, `"seq"`):
			confirmed++
			if confirmed == 20 {
				stopping.Go(nodes[0].stop)
			}
			publish()
		default:
			t.Errorf("a publish got %s", text)
		}
	}
	for open := true; open || len(replies) > 0; {
		select {
		case reply := <-replies:
			take(reply)
		case <-closed:
			open = false
		}
	}
	stopping.Wait()

	select {
	case <-told:
	default:
		t.Error("the client was not told to move")
	}
	if !fetched {
		t.Error("the waiting fetch was not answered")
	}
	expect(t, nodes[1].as(""), "pub.orders", "m", fmt.Sprintf(`"seq":%d,`, confirmed+1))
}

func TestARemovedNodeTellsItsClientsToMove(t *testing.T) {
	slow.Test(t)
	nodes := launchThree(t)
	extra := launch(t, server.Config{Node: "extra", Cluster: testport.Reserve(t), Join: nodes[0].cfg.Join})
	extra.awaitReady()
	told := make(chan struct{})
	extra.as("", nats.LameDuckModeHandler(func(conn *nats.Conn) {
		close(told)
		conn.Close()
	}))
	conn := nodes[0].as("")
	eventually(t, "the removal", func() bool { return answers(conn, "detq.admin.cluster.remove", `{"node":"extra"}`, "manager_voters") })
	<-extra.Done()
	eventually(t, "the notice", func() bool {
		select {
		case <-told:
			return true
		default:
			return false
		}
	})
}
