// Package localcluster runs the nodes of a cluster as child processes on loopback.
//
// It is the part that "detq chaos", the benchmark, the upgrade tests and the tests of cmd/detq have in common:
// ports that stay a node's own through its restarts, the arguments of "detq serve", processes that
// do not outlive their parent, and a node's HTTP pages. What to do with the nodes is up to each caller.
// It links no other part of detq, so it can run any release. Start at [NewNode].
package localcluster

import (
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
)

// A Node is a name, a data directory and three addresses, on which one process after another runs.
// Only one goroutine at a time may start or stop it.
type Node struct {
	Name   string
	Data   string // The data directory.
	Listen string // The address for NATS clients.
	HTTP   string
	Peers  string // The address for the other nodes.

	Process *Process // Nil while the node is down.

	portLocks []io.Closer
}

// NewNode reserves the addresses of a node whose data directory is in dir. It starts no process.
// The caller must call [Node.Close].
func NewNode(dir, name string) (*Node, error) {
	n := &Node{Name: name, Data: filepath.Join(dir, name)}
	for _, address := range []*string{&n.Listen, &n.HTTP, &n.Peers} {
		reserved, lock, err := ReserveAddress()
		if err != nil {
			n.Close()
			return nil, err
		}
		*address = reserved
		n.portLocks = append(n.portLocks, lock)
	}
	return n, nil
}

// URL returns what a client connects to.
func (n *Node) URL() string { return "nats://" + n.Listen }

// ServeArgs returns the arguments with which detq runs this node. With no addresses to join, it is a lone node.
func (n *Node) ServeArgs(join []string) []string {
	args := []string{"serve", "--node", n.Name, "--data", n.Data, "--listen", n.Listen, "--http", n.HTTP}
	if len(join) > 0 {
		args = append(args, "--cluster", n.Peers, "--join", strings.Join(join, ","))
	}
	return args
}

// Start runs a command as the node's process. It does not wait until the node is ready.
func (n *Node) Start(cmd *exec.Cmd) error {
	if n.Process != nil && !n.Process.Ended() {
		return errors.New("node " + n.Name + " is already running")
	}
	process, err := Start(cmd)
	n.Process = process
	return err
}

// Kill ends the node's process, if it has one, and waits for that.
func (n *Node) Kill() {
	if n.Process != nil {
		n.Process.Kill()
		n.Process = nil
	}
}

// Close kills the node and gives up its addresses. The data directory stays.
func (n *Node) Close() {
	n.Kill()
	for _, lock := range n.portLocks {
		_ = lock.Close() // Nothing was sent on it.
	}
	n.portLocks = nil
}

// A Member is a [Node], or a caller's type that embeds one.
type Member interface{ node() *Node }

func (n *Node) node() *Node { return n }

// URLs returns the nodes' URLs with commas between, as clients take them.
func URLs[M Member](nodes []M) string {
	var urls []string
	for _, member := range nodes {
		urls = append(urls, member.node().URL())
	}
	return strings.Join(urls, ",")
}

// PeerAddresses returns the addresses by which to join the nodes.
func PeerAddresses[M Member](nodes []M) []string {
	var addresses []string
	for _, member := range nodes {
		addresses = append(addresses, member.node().Peers)
	}
	return addresses
}

// Named returns the node that has a name, or nil if none has.
func Named[M Member](nodes []M, name string) M {
	for _, member := range nodes {
		if member.node().Name == name {
			return member
		}
	}
	var none M
	return none
}
