package transport_test

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/detq/detq/transport"
)

// A cluster is one test's three endpoints.
type cluster struct {
	t       *testing.T
	net     network
	a, b, c *node
	markers int
}

func attachAll(t *testing.T, net network) *cluster {
	t.Helper()
	attach := func(name string) *node {
		n := &node{name: name, lost: map[string]int{}}
		var err error
		if n.Endpoint, err = net.attach(name, n); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(n.Close)
		return n
	}
	return &cluster{t: t, net: net, a: attach("a"), b: attach("b"), c: attach("c")}
}

func (c *cluster) nodes() []*node { return []*node{c.a, c.b, c.c} }

func (c *cluster) others(n *node) []*node {
	return slices.DeleteFunc(c.nodes(), func(other *node) bool { return other == n })
}

// marker returns a frame that no test has sent before.
func (c *cluster) marker() []byte {
	c.markers++
	return fmt.Appendf(nil, "marker %d of %s", c.markers, c.t.Name())
}

func isMarker(frame []byte) bool { return bytes.HasPrefix(frame, []byte("marker ")) }

func (c *cluster) until(what string, try func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !try(); c.net.wait() {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// deliver sends a frame until it arrives, since any one copy may be lost.
func (c *cluster) deliver(from, to *node, class transport.Class, frame []byte) {
	c.t.Helper()
	c.until(fmt.Sprintf("%s has %q from %s", to.name, frame, from.name), func() bool {
		from.Send(to.name, class, frame)
		return to.has(frame)
	})
}

// flush gets a frame through on every path, by when earlier ones have had their chance.
func (c *cluster) flush() {
	for _, class := range classes {
		for _, from := range c.nodes() {
			for _, to := range c.others(from) {
				c.deliver(from, to, class, c.marker())
			}
		}
	}
}

// stall makes a node's receiver block on the first large frame. The simulated network
// calls receivers only inside wait, so there a node reads nothing while the test sends.
func (c *cluster) stall(n *node) (resume func()) {
	if _, ok := c.net.(*simulated); ok {
		return func() {}
	}
	n.gate.Lock()
	return sync.OnceFunc(n.gate.Unlock)
}

// A node is an endpoint that keeps what it receives.
type node struct {
	transport.Endpoint
	name string
	gate sync.RWMutex // Large frames wait here while it is locked.

	mu     sync.Mutex
	frames [][]byte
	lost   map[string]int
}

func (n *node) Frame(frame []byte) {
	if len(frame) >= 1<<20 {
		n.gate.RLock()
		defer n.gate.RUnlock()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.frames = append(n.frames, frame)
}

func (n *node) Lost(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lost[name]++
}

func (n *node) got(match func([]byte) bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.frames, match)
}

func (n *node) has(frame []byte) bool {
	return n.got(func(got []byte) bool { return bytes.Equal(got, frame) })
}

func (n *node) hints(name string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.lost[name]
}
