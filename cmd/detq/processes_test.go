package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// patience bounds every wait. Nothing here measures speed.
const patience = time.Minute

// A cluster is three real processes on loopback, with the topic orders and its group billing.
type cluster struct {
	t     *testing.T
	nodes []*process
}

type process struct {
	name, listen, http, peers string
	args                      []string
	cmd                       *exec.Cmd
	log                       bytes.Buffer
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	t.Helper()
	for range n {
		socket, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = socket.Close() }()
		addresses = append(addresses, socket.Addr().String())
	}
	return addresses
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	c, dir, free := &cluster{t: t}, t.TempDir(), freeAddresses(t, 9)
	t.Cleanup(func() {
		_ = c.signal(syscall.SIGKILL, c.nodes...)
		for _, p := range c.nodes {
			if t.Failed() {
				t.Logf("node %s:\n%s", p.name, &p.log)
			}
		}
	})
	for i, name := range []string{"a", "b", "c"} {
		p := &process{name: name, peers: free[i], listen: free[3+i], http: free[6+i]}
		p.args = []string{
			"serve", "--node", name, "--data", filepath.Join(dir, name), "--listen", p.listen, "--http", p.http,
			"--cluster", p.peers, "--join", strings.Join(free[:3], ","),
		}
		c.nodes = append(c.nodes, p)
	}
	c.start(c.nodes...)
	c.run("cluster", "init")
	c.awaitReady()
	c.run("topic", "create", "orders")
	c.run("group", "create", "orders", "billing", "--lease", "2s")
	return c
}

func (c *cluster) start(nodes ...*process) {
	for _, p := range nodes {
		p.cmd = exec.Command("detq", p.args...)
		p.cmd.Stdout, p.cmd.Stderr = &p.log, &p.log
		if err := p.cmd.Start(); err != nil {
			c.t.Fatal(err)
		}
	}
}

// signal sends a signal to all the nodes, then waits for their end, and returns the last one's error.
func (c *cluster) signal(sig syscall.Signal, nodes ...*process) (err error) {
	for _, p := range nodes {
		if p.cmd != nil {
			_ = p.cmd.Process.Signal(sig) // Wait reports one that had already ended.
		}
	}
	for _, p := range nodes {
		if p.cmd != nil {
			err, p.cmd = p.cmd.Wait(), nil
		}
	}
	return err
}

// eventually tries until there is no error.
func (c *cluster) eventually(try func() error) {
	c.t.Helper()
	again, deadline := time.Tick(10*time.Millisecond), time.After(patience)
	for err := try(); err != nil; err = try() {
		select {
		case <-again:
		case <-deadline:
			c.t.Fatal(err)
		}
	}
}

func (c *cluster) awaitReady() {
	c.t.Helper()
	for _, p := range c.nodes {
		c.eventually(func() error {
			response, err := http.Get("http://" + p.http + "/readyz")
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			if response.StatusCode != http.StatusOK {
				return fmt.Errorf("node %s: /readyz says %s", p.name, response.Status)
			}
			return nil
		})
	}
}

func urls(nodes []*process) string {
	var list []string
	for _, p := range nodes {
		list = append(list, "nats://"+p.listen)
	}
	return strings.Join(list, ",")
}

// run repeats a command until it succeeds, and returns its output.
func (c *cluster) run(args ...string) (out []byte) {
	c.t.Helper()
	c.eventually(func() (err error) {
		var stderr bytes.Buffer
		cmd := exec.Command("detq", append(args, "--server", urls(c.nodes))...)
		cmd.Stderr = &stderr
		if out, err = cmd.Output(); err != nil {
			return fmt.Errorf("detq %s: %w: %s", args, err, &stderr)
		}
		return nil
	})
	return out
}

// leader returns the node that leads orders, and one that does not.
func (c *cluster) leader() (leader, other *process) {
	c.t.Helper()
	c.eventually(func() error {
		var topic struct{ Partitions [1]struct{ Leader string } }
		if err := json.Unmarshal(c.run("topic", "show", "orders", "--json"), &topic); err != nil {
			return err
		}
		for i, p := range c.nodes {
			if p.name == topic.Partitions[0].Leader {
				leader, other = p, c.nodes[(i+1)%len(c.nodes)]
				return nil
			}
		}
		return fmt.Errorf("orders has no leader: %+v", topic)
	})
	return leader, other
}

func (c *cluster) connect(nodes ...*process) *nats.Conn {
	c.t.Helper()
	conn, err := nats.Connect(urls(nodes), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond),
		nats.ReconnectBufSize(-1), nats.IgnoreDiscoveredServers())
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(conn.Close)
	return conn
}

// stored returns the bodies in orders.
func (c *cluster) stored() []string { return strings.Fields(string(c.run("read", "orders"))) }
