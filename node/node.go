// Package node wires the roles and the store into one pure state machine. The server and the
// simulator both drive it, and neither knows what is inside.
//
// A driver calls [New], then calls [Node.Step] with whatever has happened and carries out the effects
// that it returns. The same inputs at the same times always give the same effects.
//
// A Node is not safe for concurrent use. Start at [Node.Step].
package node

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"

	"github.com/detq/detq/core"
	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/frontend"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
	"github.com/detq/detq/node/internal/bootstrap"
	"github.com/detq/detq/nodemgr"
)

// Config describes a node.
type Config struct {
	Name     string   // The name for a new data directory. One that exists keeps its own.
	Address  string   // Where peers reach the node, as it stands in Join.
	Join     []string // The addresses of the nodes to bootstrap a cluster with, or to join. Empty for a lone node.
	Zone     string
	Roles    wire.Roles
	Users    access.Table
	Keys     vault.Masters
	Limits   machine.Limits
	Seed     [32]byte // Must differ from start to start, and from node to node.
	Observer machine.Observer
	// WatchEntry lets the simulator run a reference model beside the partitions.
	WatchEntry core.WatchEntry

	Release     string // The name of this build, for the cluster's status.
	HoldVersion bool   // Keeps the cluster's version from rising.

	// Subscribes says that the driver follows [Node.Captures], and answers each change with a [machine.Subscribed].
	Subscribes bool
}

// A Node is one member of a cluster, or a node that waits to become one.
//
// It becomes a member at most once, and from then on all its roles run. Once a step has
// failed, that step and every later one return the error and no other effect.
type Node struct {
	env          *machine.Env
	limits       machine.Limits
	self         catalog.Member // The node as it was started or reloaded, without an id. The catalog may not say the same yet.
	users        access.Table
	keys         vault.Masters
	store        *store.Store
	bootstrapper *bootstrap.Bootstrapper
	build        peer.VersionInfo // What the node tells its peers of the versions that it can run.
	watchEntry   core.WatchEntry

	stepped  bool // Until the first step, the effects are those of recovery, which that step passes on.
	nextTick monotonic.Instant

	parser        peer.Parser
	packer        packer
	nextRejectLog monotonic.Instant // Before then, rejected frames are counted but not logged.

	lifecycle   lifecycle
	topology    topology
	capturing   capturing
	diskStalled bool

	// The rest is nil until the node is a member.
	responder  *bootstrap.JoinResponder
	heartbeats *heartbeat.Monitor
	host       *replica.Host
	catalogs   *metasvc.Service
	manager    *nodemgr.Manager // Also nil on a member that has no replica of the node manager.
	broker     *core.Broker
	frontend   *frontend.Frontend
}

// New recovers a node from its disk, or starts an empty one. This is the only time that a node uses the disk directly.
//
// If the data directory is so damaged that durable Raft state is lost, the node can no longer prove which votes and entries
// it acknowledged. If it has peers, it then quarantines its files and starts empty, to join again as a new member.
func New(cfg Config, disk machine.Disk, now machine.Time) (*Node, error) {
	random := rand.New(rand.NewChaCha8(cfg.Seed))
	n, openErr := open(cfg, disk, &machine.Env{Time: now, Rand: random, Observer: cfg.Observer})
	if !errors.Is(openErr, store.ErrDamaged) || len(cfg.Join) == 0 {
		return n, openErr
	}
	quarantine, err := store.Quarantine(disk)
	if err != nil {
		//nolint:errorlint // The second error is the one to act on.
		return nil, fmt.Errorf("%v, and it cannot be quarantined: %w", openErr, err)
	}
	env := &machine.Env{Time: now, Rand: random, Observer: cfg.Observer}
	env.Reach(mark.Quarantined)
	env.Logf(slog.LevelError, "folder_damaged", "%v. Its files are kept in %s/, and this node rejoins with new replicas", openErr, quarantine)
	return open(cfg, disk, env)
}

func open(cfg Config, disk machine.Disk, env *machine.Env) (*Node, error) {
	n := &Node{
		env:    env,
		limits: cfg.Limits,
		users:  cfg.Users,
		keys:   cfg.Keys,
		build:  peer.VersionInfo{Release: cfg.Release, Latest: wire.LatestVersion, Holds: cfg.HoldVersion},

		watchEntry: cfg.WatchEntry,
		capturing:  capturing{enabled: cfg.Subscribes},
	}
	env.Version = wire.Version1
	var err error
	n.store, err = store.Open(env, disk, cfg.Limits, cfg.Name)
	if err != nil {
		return nil, err
	}
	id := n.store.Identity()
	n.self = catalog.Member{Name: id.Node, DataDir: id.DataDir, Address: cfg.Address, Zone: cfg.Zone, Roles: cfg.Roles, Key: cfg.Keys.Wanted()}
	n.bootstrapper, err = bootstrap.New(bootstrap.Config{Env: env, Limits: cfg.Limits, Store: n.store, Self: n.self, Join: cfg.Join})
	if err != nil {
		return nil, err
	}
	n.startRoles()
	if env.Out.Fatal != nil || !n.isMember() {
		return n, env.Out.Fatal
	}
	lone := len(cfg.Join) == 0
	if members := len(n.Catalog().Members); lone && members > 1 {
		return nil, fmt.Errorf("it belongs to a cluster of %d nodes; start it with --cluster and --join, as before", members)
	}
	// On a node with peers, a key that does not fit may be newer than this node's catalog. So that node starts, and is not ready.
	frontendWithoutKeys := len(cfg.Keys) == 0 && cfg.Roles.Has(wire.FrontendRole)
	if lone || frontendWithoutKeys {
		return n, cfg.Keys.Check(n.Catalog().Keyring)
	}
	return n, nil
}

func (n *Node) isMember() bool { return n.frontend != nil }

// startRoles starts the roles if the node has just become a member.
//
// Every member runs all roles, and Config.Roles decides only what work it is given.
// So a node that restarts with fewer roles can still hand over the replicas that it has.
func (n *Node) startRoles() {
	env := n.env
	if n.isMember() || n.bootstrapper.Self() == 0 {
		return
	}
	env.Self = n.bootstrapper.Self()
	n.heartbeats = heartbeat.New(env, n.store.Boot(), nil)
	n.host = replica.New(replica.Config{Env: env, Limits: n.limits, Store: n.store, Heartbeats: n.heartbeats})
	var err error
	n.catalogs, err = metasvc.New(metasvc.Config{
		Env: env, Limits: n.limits, Store: n.store, Heartbeats: n.heartbeats, First: n.bootstrapper.InitialCatalog(),
	})
	if err != nil {
		env.Fail(err)
		return
	}
	env.Version = wire.Version1 // The version that the node heard of before it was a member may have been another cluster's.
	n.followVersion()
	n.responder = n.bootstrapper.NewJoinResponder(n.catalogs, n.self)
	n.followTopology()
	n.collectCaptures()
	brokerConfig := core.Config{Env: env, Limits: n.limits, Store: n.store, Heartbeats: n.heartbeats, Host: n.host, WatchEntry: n.watchEntry}
	n.broker = core.New(brokerConfig, n.catalogs.Catalog())
	n.frontend = frontend.New(frontend.Config{Env: env, Limits: n.limits, Heartbeats: n.heartbeats, Catalogs: n.catalogs, Keys: n.keys})
	n.bootstrapper.TakeInits(func(caller machine.Caller, deadline monotonic.Instant) {
		n.frontend.Bootstrapped(caller, deadline, n.bootstrapper.ClusterExisted())
	})
}
