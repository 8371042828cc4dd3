// Package node wires the roles and the store into one machine. The server and the
// simulator both drive it, and neither knows what is inside.
//
// A Node is not safe for concurrent use. Start at [Node.Step].
package node

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/detq/detq/core"
	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/frontend"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/pulse"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
	"github.com/detq/detq/nodemgr"
)

// Config describes a node.
type Config struct {
	Name    string   // For a new data folder. One that exists keeps its own.
	Address string   // Where peers reach it, as it stands in Join.
	Join    []string // The nodes to found a cluster with. Empty for a lone node.
	Limits  machine.Limits
	Seed    [32]byte // Must differ from start to start, and from node to node.
	Observe func(machine.Applied)
}

// A Node is one member of a cluster, or one that waits to be.
type Node struct {
	env     *machine.Env
	limits  machine.Limits
	store   *store.Store
	founder *nodemgr.Founder
	tickAt  machine.Instant
	noteAt  machine.Instant // Before then, rejected frames are only counted.
	out     outbox
	life    lifecycle

	// The rest is nil until the node is a member.
	charter  *catalog.Charter
	pulse    *pulse.Pulse
	host     *replica.Host
	meta     *metasvc.Service
	manager  *nodemgr.Manager // Stays nil on a node that is not one of its voters.
	broker   *core.Broker
	frontend *frontend.Frontend
}

// New recovers a node from its disk, or starts an empty one. This is the only time
// that it uses the disk directly.
func New(cfg Config, disk machine.Disk, now machine.Time) (*Node, error) {
	env := &machine.Env{Time: now, Rand: rand.New(rand.NewChaCha8(cfg.Seed)), Observe: cfg.Observe}
	n := &Node{env: env, limits: cfg.Limits}
	var err error
	if n.store, err = store.Open(env, disk, cfg.Limits, cfg.Name); err != nil {
		return nil, err
	}
	n.founder, err = nodemgr.NewFounder(nodemgr.FounderConfig{Env: env, Limits: cfg.Limits, Store: n.store, Address: cfg.Address, Join: cfg.Join})
	if err != nil {
		return nil, err
	}
	n.startRoles()
	return n, env.Out.Fatal
}

// Name returns the name that the data folder holds.
func (n *Node) Name() string { return n.store.Identity().Node }

// startRoles brings the roles up, once the node is a member.
func (n *Node) startRoles() {
	charter := n.founder.Founded()
	if charter == nil || n.charter != nil {
		return
	}
	env := n.env
	env.Self = charter.Named(n.Name()).ID
	n.pulse = pulse.New(env, n.store.Boot(), charter.Members)
	n.host = replica.New(replica.Config{Env: env, Limits: n.limits, Store: n.store, Pulse: n.pulse})
	var err error
	n.meta, err = metasvc.New(metasvc.Config{Env: env, Limits: n.limits, Store: n.store, Pulse: n.pulse, Charter: *charter})
	if err == nil && slices.ContainsFunc(charter.Managers, func(r wire.ReplicaID) bool { return r.Node() == env.Self }) {
		n.manager, err = nodemgr.New(nodemgr.Config{Env: env, Pulse: n.pulse, Host: n.host, Charter: *charter})
	}
	if err != nil {
		env.Fail(err)
		return
	}
	n.charter = charter
	n.broker = core.New(core.Config{Env: env, Limits: n.limits, Store: n.store, Pulse: n.pulse, Host: n.host}, n.meta.Catalog())
	n.frontend = frontend.New(frontend.Config{Env: env, Limits: n.limits, Pulse: n.pulse, Metadata: n.meta})
	for _, caller := range n.founder.TakeInits() {
		n.frontend.Founded(caller)
	}
}

// Step takes all that has happened since the last step, and returns what to do. The
// more inputs a step has, the larger its batches. The effects are valid until the next step.
func (n *Node) Step(now machine.Time, inputs []machine.Input) *machine.Effects {
	env := n.env
	env.Time = now
	env.Out = machine.Effects{
		Sends: reuse(env.Out.Sends), Jobs: reuse(env.Out.Jobs), Replies: reuse(env.Out.Replies), Notes: reuse(env.Out.Notes),
		Probes: reuse(env.Out.Probes), Fatal: env.Out.Fatal,
	}
	for _, in := range inputs {
		if env.Out.Fatal == nil {
			n.take(in)
		}
	}
	n.founder.Flush()
	n.startRoles()
	if now.Now >= n.tickAt {
		n.tickAt = now.Now.Add(machine.TickInterval)
		n.tick()
	}
	n.settle()
	n.store.Flush()
	if env.Out.Fatal != nil {
		return &machine.Effects{Fatal: env.Out.Fatal}
	}
	env.Out.WakeAt, env.Out.Stopped = n.tickAt, n.life.phase == gone
	return &env.Out
}

func reuse[T any](s []T) []T {
	clear(s)
	return s[:0]
}

func (n *Node) take(in machine.Input) {
	switch in := in.(type) {
	case machine.Frame:
		n.receive(in)
	case machine.JobDone:
		n.store.Step(in)
	case machine.Request:
		if n.charter == nil {
			n.founder.Request(in)
		} else {
			n.frontend.Request(in)
		}
	case machine.PeerLost:
		if n.charter != nil {
			n.pulse.Lost(n.charter.Named(in.Name).ID)
		}
	case machine.Presence:
		n.frontend.Presence(in)
	case machine.Stop:
		n.beginStop()
	default:
		panic(fmt.Sprintf("node: unknown input %T", in))
	}
}

func (n *Node) tick() {
	if n.charter != nil && n.env.Out.Fatal == nil {
		n.pulse.Tick()
		n.spreadNews()
		n.host.Tick()
		n.meta.Tick()
		if n.manager != nil {
			n.manager.Tick(n.meta.Catalog().Revision)
		}
		n.broker.Tick()
		n.frontend.Tick()
	}
	n.tickLifecycle()
}

// settle lets the roles act on each other until none has more to do.
func (n *Node) settle() {
	if n.charter == nil {
		return
	}
	for busy := true; busy && n.env.Out.Fatal == nil; {
		busy = n.spreadNews()
		busy = n.frontend.Flush() || busy
		busy = n.sortMail() || busy
		busy = n.broker.Flush() || busy
		busy = n.host.Flush() || busy
		busy = busy || len(n.env.Mail) > 0
	}
	n.meta.Flush()
	n.pulse.Flush()
	n.sortMail()
	n.out.flush(n.env, n.charter)
}

func (n *Node) spreadNews() bool {
	news := n.pulse.TakeNews()
	if len(news.Nodes)+len(news.Shards) == 0 {
		return false
	}
	n.host.React(news)
	if n.manager != nil {
		n.manager.React(news)
	}
	n.frontend.React(news)
	return true
}
