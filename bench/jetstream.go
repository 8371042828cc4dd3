package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStreamVariable makes this program a NATS server, with the config file that it names.
const jetStreamVariable = "BENCH_JETSTREAM_CONFIG"

// jetStream runs with sync_interval always, the setting at which it too syncs before it confirms.
type jetStream struct{}

func (jetStream) name() string { return "JetStream, sync always" }

func (jetStream) command(ctx context.Context, self node, all []node) (*exec.Cmd, error) {
	var routes []string
	for _, n := range all {
		routes = append(routes, fmt.Sprintf("%q", "nats-route://"+n.cluster))
	}
	config := fmt.Sprintf("server_name: %q\nlisten: %q\njetstream { store_dir: %q, sync_interval: always }\n"+
		"cluster { name: bench, listen: %q, routes: [%s] }\n", self.name, self.listen, self.dir, self.cluster, strings.Join(routes, ","))
	path := filepath.Join(self.dir, "nats.conf")
	if err := os.MkdirAll(self.dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		return nil, err
	}
	program, err := os.Executable()
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), jetStreamVariable+"="+path)
	return cmd, err
}

func serveJetStream(config string) error {
	opts, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	s, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	s.Start()
	s.WaitForShutdown()
	return nil
}

func (jetStream) create(ctx context.Context, conn *nats.Conn) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	js, err := jetstream.New(conn)
	if err != nil {
		return "", err
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: topic, Subjects: []string{subject}, Replicas: 3, Storage: jetstream.FileStorage})
	if err != nil {
		return "", err
	}
	return stream.CachedInfo().Cluster.Leader, nil
}

func (jetStream) stored(ctx context.Context, conn *nats.Conn) (uint64, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return 0, err
	}
	stream, err := js.Stream(ctx, topic)
	if err != nil {
		return 0, err
	}
	return stream.CachedInfo().State.Msgs, nil
}
