package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"

	"github.com/nats-io/nats.go"
)

// detq runs with its defaults: nothing is confirmed before a majority has synced it.
type detq struct{ binary string }

func (detq) name() string { return "detq" }

func (d detq) command(ctx context.Context, self node, all []node) (*exec.Cmd, error) {
	var join []string
	for _, n := range all {
		join = append(join, n.cluster)
	}
	return exec.CommandContext(ctx, d.binary, "serve", "--node", self.name, "--data", self.dir, "--listen", self.listen,
		"--http", "", "--cluster", self.cluster, "--join", strings.Join(join, ",")), nil
}

type partition struct {
	Leader string `json:"leader"`
	Next   uint64 `json:"next"`
}

// admin makes a request, and returns the first partition in its reply, if any.
func admin(ctx context.Context, conn *nats.Conn, action, body string) (partition, error) {
	msg, err := conn.RequestWithContext(ctx, "detq.admin."+action, []byte(body))
	if err != nil {
		return partition{}, err
	}
	var reply struct {
		Partitions [1]partition `json:"partitions"`
	}
	if failure := msg.Header.Get("Nats-Service-Error"); failure != "" {
		return partition{}, fmt.Errorf("%s: %s", action, failure)
	}
	err = json.Unmarshal(msg.Data, &reply)
	return reply.Partitions[0], err
}

func (detq) create(ctx context.Context, conn *nats.Conn) (string, error) {
	if _, err := admin(ctx, conn, "cluster.init", ""); err != nil {
		return "", err
	}
	p, err := admin(ctx, conn, "topic.create", `{"topic":"`+topic+`","settings":{"replicas":3}}`)
	return p.Leader, err
}

func (detq) stored(ctx context.Context, conn *nats.Conn) (uint64, error) {
	p, err := admin(ctx, conn, "topic.show", `{"topic":"`+topic+`"}`)
	return p.Next - 1, err
}
