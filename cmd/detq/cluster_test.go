package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/localcluster"
)

// waitTimeout bounds every wait. Nothing here measures speed.
const waitTimeout = time.Minute

// A cluster is real processes on loopback. Once bootstrapped, it has the topic orders and its group billing.
type cluster struct {
	t     *testing.T
	nodes []*node
	dir   string
}

// A node is one node of a cluster, with what it is started with and what it has printed.
type node struct {
	*localcluster.Node
	args []string
	log  bytes.Buffer // It may be read only while the node is down.
}

// newCluster returns a cluster with no nodes yet.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	return &cluster{t: t, dir: t.TempDir()}
}

// add describes more nodes, each of which lists all so far in --join. It starts none.
// The end of the test kills them, and prints their logs if it has failed.
func (c *cluster) add(names ...string) (added []*node) {
	for _, name := range names {
		local, err := localcluster.NewNode(c.dir, name)
		must(c.t, err)
		n := &node{Node: local}
		c.t.Cleanup(func() {
			n.Close()
			if c.t.Failed() {
				c.t.Logf("node %s:\n%s", n.Name, &n.log)
			}
		})
		added = append(added, n)
	}
	c.nodes = append(c.nodes, added...)
	for _, n := range added {
		n.args = n.ServeArgs(localcluster.PeerAddresses(c.nodes))
	}
	return added
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(t)
	c.start(c.add("a", "b", "c")...)
	c.bootstrap()
	return c
}

func (c *cluster) bootstrap() {
	c.run("cluster", "init")
	c.awaitReady()
	c.run("topic", "create", "orders")
	c.run("group", "create", "orders", "billing", "--lease", "2s")
}

// start starts nodes, and does not wait for them.
func (c *cluster) start(nodes ...*node) {
	for _, n := range nodes {
		c.startCommand(n, exec.Command("detq", n.args...))
	}
}

// startCommand starts a node with a command of the test's own, and collects its output.
func (c *cluster) startCommand(n *node, cmd *exec.Cmd) {
	cmd.Stdout = &n.log
	cmd.Stderr = &n.log
	must(c.t, n.Start(cmd))
}

// signal sends a signal to all the nodes, then waits for their end, and returns the last one's error.
func (c *cluster) signal(sig syscall.Signal, nodes ...*node) (err error) {
	for _, n := range nodes {
		if n.Process != nil {
			n.Process.Stop(sig)
		}
	}
	for _, n := range nodes {
		if n.Process != nil {
			err = n.Process.Wait()
			n.Process = nil
		}
	}
	return err
}

// eventually tries until there is no error.
func (c *cluster) eventually(try func() error) {
	c.t.Helper()
	must(c.t, localcluster.Retry(c.t.Context(), waitTimeout, 10*time.Millisecond, try))
}

// get asks for a page until it is there.
func (c *cluster) get(n *node, path string) (page string) {
	c.t.Helper()
	c.eventually(func() (err error) {
		page, err = n.Get(c.t.Context(), path)
		return err
	})
	return page
}

func (c *cluster) awaitReady() {
	c.t.Helper()
	for _, n := range c.nodes {
		c.get(n, "/readyz")
	}
}

func verifyData(n *node) error {
	if out, err := exec.Command("detq", "verify", "--data", n.Data).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// run repeats a command until it succeeds, and returns its output.
func (c *cluster) run(args ...string) (out []byte) {
	c.t.Helper()
	c.eventually(func() (err error) {
		var stderr bytes.Buffer
		cmd := exec.Command("detq", append(args, "--server", localcluster.URLs(c.nodes))...)
		cmd.Stderr = &stderr
		out, err = cmd.Output()
		if err != nil {
			return fmt.Errorf("detq %s: %w: %s", args, err, &stderr)
		}
		return nil
	})
	return out
}

// leader returns the node that leads orders, and one that does not.
func (c *cluster) leader() (leader, other *node) {
	c.t.Helper()
	return c.leaderOf("orders")
}

func (c *cluster) leaderOf(name string) (leader, other *node) {
	c.t.Helper()
	c.eventually(func() error {
		var topic struct{ Partitions [1]struct{ Leader string } }
		if err := json.Unmarshal(c.run("topic", "show", name, "--json"), &topic); err != nil {
			return err
		}
		for i, n := range c.nodes {
			if n.Name == topic.Partitions[0].Leader {
				leader = n
				other = c.nodes[(i+1)%len(c.nodes)]
				return nil
			}
		}
		return fmt.Errorf("%s has no leader: %+v", name, topic)
	})
	return leader, other
}

func (c *cluster) connect(nodes ...*node) *nats.Conn {
	c.t.Helper()
	conn, err := nats.Connect(localcluster.URLs(nodes), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond),
		nats.ReconnectBufSize(-1), nats.IgnoreDiscoveredServers())
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(conn.Close)
	return conn
}

// stored returns the bodies in orders.
func (c *cluster) stored() []string { return strings.Fields(string(c.run("read", "orders"))) }

func (c *cluster) awaitShow(text string, args ...string) {
	c.t.Helper()
	c.eventually(func() error {
		if out := c.run(append(args, "--json")...); !strings.Contains(string(out), text) {
			return fmt.Errorf("%s is not in %s", text, out)
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// request is all that a plain NATS client needs to talk to detq.
func request[Reply any](conn *nats.Conn, msg *nats.Msg) (reply Reply, err error) {
	answer, err := conn.RequestMsg(msg, time.Second)
	if err != nil {
		return reply, err
	}
	if failure := answer.Header.Get("Nats-Service-Error"); failure != "" {
		return reply, errors.New(failure)
	}
	return reply, json.Unmarshal(answer.Data, &reply)
}

func numbers(first, last int) (list []string) {
	for n := first; n <= last; n++ {
		list = append(list, strconv.Itoa(n))
	}
	return list
}

// consume fetches and acks until it has had n different messages, and returns them in order of arrival.
func (c *cluster) consume(conn *nats.Conn, n int) (bodies []string) {
	type messages struct {
		Messages []struct{ Receipt, Body string }
	}
	for len(bodies) < n {
		var got messages
		fetch := []byte(`{"wait":"500ms","max":` + strconv.Itoa(n-len(bodies)) + `,"request_id":"` + nats.NewInbox() + `"}`)
		c.eventually(func() (err error) {
			got, err = request[messages](conn, &nats.Msg{Subject: "detq.fetch.billing.orders", Data: fetch})
			if err == nil && len(got.Messages) == 0 {
				err = errors.New("a message is not delivered")
			}
			return err
		})
		var receipts []string
		for _, m := range got.Messages {
			bodies = append(bodies, m.Body)
			receipts = append(receipts, m.Receipt)
		}
		ack, _ := json.Marshal(map[string][]string{"receipts": receipts})
		c.eventually(func() error {
			_, err := request[struct{}](conn, &nats.Msg{Subject: "detq.ack.billing.orders", Data: ack})
			return err
		})
	}
	return bodies
}

func startNATS(t *testing.T, port int) *natsserver.Server {
	t.Helper()
	var s *natsserver.Server
	// A process that another test is starting holds this one's sockets until its exec, so the port can be busy just after it was closed.
	err := localcluster.Retry(t.Context(), waitTimeout, 10*time.Millisecond, func() (err error) {
		s, err = natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: port, NoSigs: true, NoLog: true})
		if err != nil {
			return err
		}
		s.Start()
		if s.Addr() == nil {
			s.Shutdown()
			return fmt.Errorf("NATS cannot listen on port %d", port)
		}
		return nil
	})
	must(t, err)
	if !s.ReadyForConnections(waitTimeout) {
		t.Fatal("NATS does not start")
	}
	t.Cleanup(s.Shutdown)
	return s
}

func (c *cluster) awaitInSync(nodes ...string) {
	c.t.Helper()
	c.eventually(func() error {
		var topic struct {
			Partitions [1]struct {
				InSync   []string `json:"in_sync"`
				Replicas []string
			}
		}
		err := json.Unmarshal(c.run("topic", "show", "orders", "--json"), &topic)
		if got := topic.Partitions[0]; err == nil && (!slices.Equal(got.InSync, nodes) || !slices.Equal(got.Replicas, nodes)) {
			err = fmt.Errorf("got %+v, not %v", got, nodes)
		}
		return err
	})
}
