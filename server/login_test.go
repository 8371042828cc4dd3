package server_test

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/server"
)

func TestANodeWithoutUsersTakesAnyLogin(t *testing.T) {
	r := launch(t, server.Config{})
	var conns []*nats.Conn
	for _, login := range []nats.Option{
		nats.UserInfo("", ""), nats.UserInfo("alice", ""), nats.UserInfo("alice", "secret"), nats.Token("token"),
		nats.UserInfo("anyone", "x"), nats.UserInfo("node.data", "x"),
	} {
		conns = append(conns, r.as("", login))
	}
	check(t, r.Reload()) // That authorises them all again.
	for _, conn := range conns {
		expect(t, conn, "admin.cluster.status", "", "manager_voters")
	}
}
