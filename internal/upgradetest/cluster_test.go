//go:build upgrade && linux

package upgradetest

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/detq/detq/client"
)

// A cluster is real nodes on loopback, and the workloads that run against them.
type cluster struct {
	t       *testing.T
	variant variant
	dir     string
	nodes   []*node
	loads   []*load
	sdk     *client.Client // This tree's, for the test's own calls.
	mixes   map[mix]bool   // Which releases have been seen to lead and follow.
	changes int            // How often the catalogue has been changed, which makes names unique.
}

// A node keeps its addresses and its data directory through restarts.
type node struct {
	name, data          string
	listen, http, peers string
	release             release
	process             *process // Nil while it is stopped.
}

func (n *node) url() string { return "nats://" + n.listen }

// clustersMade numbers the clusters, so that each gets a loopback address of its own.
var clustersMade atomic.Int32

// newCluster describes the nodes, and starts none.
func newCluster(t *testing.T, v variant, names ...string) *cluster {
	t.Helper()
	c := &cluster{t: t, variant: v, dir: t.TempDir(), mixes: map[mix]bool{}}
	t.Cleanup(c.printLogsOfFailure)
	must(t, os.WriteFile(c.keyFile(), []byte(strings.Repeat("k", 64)), 0o600))

	// On 127.0.0.1, another test or an outgoing connection could take a node's port while it is down.
	host := fmt.Sprintf("127.0.1.%d", clustersMade.Add(1)%250+1)
	free := freeAddresses(t, host, 3*len(names))
	for i, name := range names {
		c.nodes = append(c.nodes, &node{name: name, data: filepath.Join(c.dir, name), listen: free[3*i], http: free[3*i+1], peers: free[3*i+2]})
	}
	return c
}

func freeAddresses(t *testing.T, host string, count int) (addresses []string) {
	t.Helper()
	for range count {
		socket, err := new(net.ListenConfig).Listen(t.Context(), "tcp", host+":0")
		must(t, err)
		defer func() { must(t, socket.Close()) }()
		addresses = append(addresses, socket.Addr().String())
	}
	return addresses
}

// startOldCluster founds a cluster of the last release. With one name it is a lone node.
func startOldCluster(t *testing.T, v variant, names ...string) *cluster {
	t.Helper()
	c := newCluster(t, v, names...)
	for _, n := range c.nodes {
		c.launch(n, oldRelease)
	}
	if len(c.nodes) > 1 {
		c.eventually(func() error {
			got := oldRelease.try(t, "cluster", "init", "--server", c.urls())
			if got.status != 0 {
				return fmt.Errorf("cluster init fails: %s", got.stderr)
			}
			return nil
		})
	}
	c.awaitReady()
	c.connect()
	return c
}

func (c *cluster) keyFile() string { return filepath.Join(c.dir, "encryption.key") }

func (c *cluster) urls() string {
	var urls []string
	for _, n := range c.nodes {
		urls = append(urls, n.url())
	}
	return strings.Join(urls, ",")
}

func (c *cluster) connect() {
	c.t.Helper()
	sdk, err := client.Connect(c.urls())
	must(c.t, err)
	c.sdk = sdk
	c.t.Cleanup(func() { _ = sdk.Close() }) // The nodes may be gone.
}

func (c *cluster) serveArgs(n *node) []string {
	args := []string{"serve", "--node", n.name, "--data", n.data, "--listen", n.listen, "--http", n.http}
	if len(c.nodes) > 1 {
		var join []string
		for _, peer := range c.nodes {
			join = append(join, peer.peers)
		}
		args = append(args, "--cluster", n.peers, "--join", strings.Join(join, ","))
	}
	if c.variant.encrypted {
		args = append(args, "--encryption-key-file", c.keyFile())
	}
	return args
}

// launch starts a node, and does not wait for it.
func (c *cluster) launch(n *node, r release, flags ...string) {
	c.t.Helper()
	c.t.Logf("node %s starts on the %s release %s", n.name, r, strings.Join(flags, " "))
	cmd := r.command("detq", slices.Concat(c.serveArgs(n), flags)...)
	n.release = r
	n.process = startProcess(c.t, "node "+n.name, cmd, filepath.Join(c.dir, n.name+".log"))
}

// start starts a node, and waits until all that run are ready.
func (c *cluster) start(n *node, r release, flags ...string) {
	c.t.Helper()
	c.launch(n, r, flags...)
	c.awaitReady()
}

// stop ends a node with the variant's signal. A node would hide a format that it cannot read if it
// took that for damage and healed from its peers, so it must have found none.
func (c *cluster) stop(n *node) {
	c.t.Helper()
	if damaged := c.metric(n, "detq_files_damaged_total"); damaged > 0 {
		c.t.Errorf("node %s, of the %s release, has found %d damaged files", n.name, n.release, damaged)
	}
	quarantined, err := filepath.Glob(filepath.Join(n.data, "damaged-*"))
	must(c.t, err)
	if len(quarantined) > 0 {
		c.t.Errorf("node %s, of the %s release, has set its data aside in %s", n.name, n.release, quarantined)
	}
	n.process.stop(c.t, c.variant.stop)
	n.process = nil
}

func (c *cluster) restart(n *node, r release, flags ...string) {
	c.t.Helper()
	c.stop(n)
	c.start(n, r, flags...)
}

// shutDown stops every node cleanly, and has the new release check their files.
func (c *cluster) shutDown() {
	c.t.Helper()
	c.variant.stop = syscall.SIGTERM
	for _, n := range c.nodes {
		c.stop(n)
		newRelease.run(c.t, "verify", "--data", n.data)
	}
}

func (c *cluster) running() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.process == nil })
}

// named returns the node of a name, or nil.
func (c *cluster) named(name string) *node {
	for _, n := range c.nodes {
		if n.name == name {
			return n
		}
	}
	return nil
}

// eventually tries until there is no error. It gives up at once if a node or a workload has ended by itself.
func (c *cluster) eventually(try func() error) {
	c.t.Helper()
	again := time.Tick(50 * time.Millisecond)
	deadline := time.After(timeout)
	for {
		c.wantAllRunning()
		err := try()
		if err == nil {
			return
		}
		select {
		case <-again:
		case <-deadline:
			c.t.Fatalf("after %s, %v", timeout, err)
		}
	}
}

func (c *cluster) wantAllRunning() {
	c.t.Helper()
	var processes []*process
	for _, n := range c.running() {
		processes = append(processes, n.process)
	}
	for _, l := range c.loads {
		processes = append(processes, l.process)
	}
	for _, p := range processes {
		if p.hasEnded() {
			c.t.Fatalf("%s has ended by itself, with %s", p.name, p.cmd.ProcessState)
		}
	}
}

// get asks a node for a page until it answers with success.
func (c *cluster) get(n *node, path string) string {
	c.t.Helper()
	var page []byte
	c.eventually(func() error {
		response, err := http.Get("http://" + n.http + path)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }() // It has been read.
		page, err = io.ReadAll(response.Body)
		if err == nil && response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s of node %s says: %s", path, n.name, page)
		}
		return err
	})
	return string(page)
}

func (c *cluster) awaitReady() {
	c.t.Helper()
	for _, n := range c.running() {
		c.get(n, "/readyz")
	}
}

func (c *cluster) metric(n *node, name string) int {
	c.t.Helper()
	_, rest, _ := strings.Cut("\n"+c.get(n, "/metrics"), "\n"+name+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.Atoi(text)
	if err != nil {
		c.t.Fatalf("node %s has no metric %s", n.name, name)
	}
	return value
}

// A status is what "cluster status --json" prints.
type status struct {
	ClusterVersion int    `json:"cluster_version"`
	ManagerLeader  string `json:"manager_leader"`
	Nodes          []struct {
		Name    string `json:"name"`
		Release string `json:"release"`
	} `json:"nodes"`
}

// status asks one node, with the command line of the new release.
func (c *cluster) status(n *node) (s status) {
	c.t.Helper()
	must(c.t, json.Unmarshal([]byte(newRelease.run(c.t, "cluster", "status", "--json", "--server", n.url())), &s))
	return s
}

func (c *cluster) printLogsOfFailure() {
	if !c.t.Failed() {
		return
	}
	files, err := filepath.Glob(filepath.Join(c.dir, "*.log"))
	must(c.t, err)
	for _, file := range files {
		const tailBytes = 8 << 10
		log, err := os.ReadFile(file)
		must(c.t, err)
		c.t.Logf("the end of %s:\n%s", filepath.Base(file), log[max(0, len(log)-tailBytes):])
	}
}
