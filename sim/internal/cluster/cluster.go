// Package cluster is the simulator's counterpart of package server: it drives real nodes on simulated
// hosts, with a simulated network, disks and clocks.
//
// Everything happens in tasks of one [Scheduler], one at a time, and all chance comes from the plan's seed.
// So the same plan always gives the same events, which the [Journal] numbers and hashes.
//
// The package decides neither what goes wrong nor what is correct. It asks an [Injector] for the
// first, and tells an [Observer] all that is needed for the second. Start at [Cluster], then read
// process.go for how a node is stepped, connection.go for how requests reach it, and proc.go for how clients wait.
package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/transport/simnet"
)

// A Cluster is the hosts of one run, and the network and the time that they share.
//
// Hosts and Reachable are replaced and never changed in place, so a caller may keep either.
type Cluster struct {
	Plan    *plan.Plan
	Clock   Scheduler
	Net     *simnet.Network
	Journal Journal
	Streams plan.Streams // All chance in the run comes from here.
	Excuses Excuses

	Hosts     []*Host // In the order of their making, without those that have been removed.
	Reachable []*Host // The hosts to which clients may connect.

	Catalog  *catalog.Catalog             // The newest that any node has had. It is nil until the cluster is bootstrapped.
	Leaders  map[wire.Shard]*Host         // The last host to have begun leading each shard, even if it is down.
	LedSince map[wire.Shard]time.Duration // When that host has begun.
	Traffic  [2]Traffic                   // By [transport.Class].

	// DisksBusyUntil is when the last of the disk jobs that are under way ends.
	DisksBusyUntil time.Duration
	disksBusyFor   time.Duration // For how long, up to then, any disk has had a job.

	// Skipped is time that the wall clocks have passed over without its being simulated.
	Skipped time.Duration
	skips   []skip
	// Users has the grants that nodes start with. It is nil in a cluster without users, and is replaced and never changed in place.
	Users access.Table
	// KeyRotations is how often the encryption key has been replaced.
	MemoryWasShort bool // A fault has at some time taken memory from a node.
	KeyRotations   int
	keysAwaited    bool // Encryption is to begin late, and the hosts have no key file yet.

	observer Observer
	injector Injector
	procs    procPool

	hostsMade   int
	lastElected *Host                   // The last host to have begun leading any shard.
	aliases     map[string]*Host        // The names that a scenario has given to hosts.
	topicNames  map[wire.TopicID]string // Includes deleted topics.
	skewed      []*Host                 // The hosts whose clocks have ever been wrong.
	connections ConnectionID
	markWaiters []markWaiter
	violation   *trace.Violation
}

// Traffic counts what nodes have sent, including what was then lost.
type Traffic struct {
	Frames int
	Bytes  uint64
}

// New returns a cluster whose hosts are about to boot. Call [Cluster.Attach] before its clock runs.
func New(p *plan.Plan) *Cluster {
	c := &Cluster{
		Plan:       p,
		Excuses:    Excuses{stateLost: map[wire.NodeID]bool{}},
		Leaders:    map[wire.Shard]*Host{},
		LedSince:   map[wire.Shard]time.Duration{},
		aliases:    map[string]*Host{},
		topicNames: map[wire.TopicID]string{},
	}
	c.Streams.Seed = p.Seed
	c.Users = c.initialUsers()
	c.keysAwaited = p.EncryptsLate
	c.Journal = Journal{clock: &c.Clock, procs: &c.procs, hostMarks: map[hostMark]int{}}
	c.Net = simnet.New(&c.Clock, c.Streams.RNG("network").Rand, p.Latency)
	c.Net.Dropped = c.Journal.noteDropped
	for i := range p.Nodes {
		var roles wire.Roles
		if i < len(p.Roles) {
			roles = p.Roles[i]
		}
		c.newHost(roles)
	}
	for _, h := range c.Hosts {
		if p.Nodes > 1 {
			h.Join = Names(c.Hosts)
		}
		c.Clock.After(h.RNG.Between(time.Millisecond, 100*time.Millisecond), h.boot)
	}
	return c
}

// Attach gives the cluster its hooks. They are made from the cluster, so [New] cannot take them.
func (c *Cluster) Attach(injector Injector, observer Observer) {
	c.injector = injector
	c.observer = observer
}

// Now returns the simulated time since the run began.
func (c *Cluster) Now() time.Duration { return c.Clock.now }

func (c *Cluster) newHost(roles wire.Roles) *Host {
	c.hostsMade++
	name := plan.NodeName(c.hostsMade)
	h := &Host{cluster: c, Name: name, Roles: roles, RNG: c.Streams.RNG("host %s", name)}
	h.ReplaceDisk()
	initial := c.hostsMade <= c.Plan.Nodes
	h.OldRelease = c.Plan.OldRelease && (initial || c.AnyOldRelease())
	if c.Plan.Zones > 0 {
		h.Zone = fmt.Sprint("zone-", c.hostsMade%c.Plan.Zones)
	}
	c.Hosts = append(slices.Clip(c.Hosts), h)
	c.Reachable = append(slices.Clip(c.Reachable), h)
	return h
}

// AddHost starts an empty node that knows the addresses of the present ones.
// A lone node is first restarted with an address for peers.
func (c *Cluster) AddHost(roles wire.Roles) *Host {
	if first := c.Hosts[0]; len(first.Join) == 0 {
		first.Join = []string{first.Name}
		first.Restart()
	}
	h := c.newHost(roles)
	h.Join = Names(c.Hosts)
	c.Clock.After(0, h.boot)
	return h
}

// Retire takes away the host of a node that has been removed from the cluster. It does not boot again.
func (c *Cluster) Retire(h *Host) {
	h.Retired = true
	c.Hosts = c.Except(h)
	c.Reachable = Without(c.Reachable, h)
}

// HostsMade counts all hosts, including the retired.
func (c *Cluster) HostsMade() int { return c.hostsMade }

// AnyOldRelease reports whether some host has the old release installed.
func (c *Cluster) AnyOldRelease() bool {
	return slices.ContainsFunc(c.Hosts, func(h *Host) bool { return h.OldRelease })
}

// DiskTime returns for how long, so far, any disk has had a job under way.
func (c *Cluster) DiskTime() time.Duration { return c.disksBusyFor - max(c.DisksBusyUntil-c.Now(), 0) }

func (c *Cluster) noteDiskJob(takes time.Duration) {
	before := c.DiskTime()
	c.DisksBusyUntil = max(c.DisksBusyUntil, c.Now()+takes)
	c.disksBusyFor = before + c.DisksBusyUntil - c.Now()
}
