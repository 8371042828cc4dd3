// Package bootstrap is how a node comes to be in a cluster, and stays known to it. It has everything that
// goes by names and hellos, because one side has no member id yet, or may not know the other's.
//
// Its promise is that a data directory is never in two clusters, and that a node which
// has lost its disk cannot bootstrap a second cluster with members of the first.
//
// Start at [Bootstrapper] for an empty node, and at [JoinResponder] for a member. The transcripts in testdata show both at work.
package bootstrap

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/transport"
)

// helloInterval is the time between the hellos of a node that is not a member.
const helloInterval = 100 * time.Millisecond

const loneAdvice = "If it was a lone node, the directory damaged-1 inside its data directory is the only copy: give that to detq verify --data"

// Config is what a [Bootstrapper] works with.
type Config struct {
	Env    *machine.Env
	Limits machine.Limits
	Store  *store.Store
	Self   catalog.Member // This node, without an id. Its address is as it stands in Join.
	Join   []string       // Empty for a lone node, which bootstraps a cluster of itself.
}

// A Bootstrapper takes a node from empty to member. Until then it says hello to every node, and listens to their hellos.
// There are three ways in:
//
//   - On "cluster init", the empty nodes in --join agree on an initial membership. See init.go.
//   - An empty node that hears from a member of a cluster asks to join it. See [joiner].
//   - A node without --join makes a cluster of itself at once. If it later starts with others in --join, see [peerCheck].
type Bootstrapper struct {
	cfg         Config
	env         *machine.Env
	self        catalog.Member
	list        *joinList
	incarnation wire.Incarnation // Random, to tell this start of the node from any other.

	record    record
	recordLSN store.LSN // The record is durable once the WAL is synced up to here.

	heard     []heardHello // The last hello of each node that has been heard from lately.
	nextHello monotonic.Instant
	inits     []pendingInit // Oldest first.
	joiner
	peerCheck *peerCheck // Nil on most nodes.
}

// New returns a Bootstrapper that goes on from the record in the store.
func New(cfg Config) (*Bootstrapper, error) {
	b := &Bootstrapper{
		cfg:         cfg,
		env:         cfg.Env,
		self:        cfg.Self,
		list:        newJoinList(cfg.Self.Address, cfg.Join),
		incarnation: wire.Incarnation(cfg.Env.Rand.Uint64()),
	}
	image, found := cfg.Store.Adopt(wire.BootstrapShard, recordOwner{b})
	if !found {
		b.save(record{})
	} else if err := json.Unmarshal(image.Base.Whole(), &b.record); err != nil {
		return nil, store.Undecodable("the bootstrap record", err)
	}
	switch {
	case b.record.Complete:
		b.peerCheck = b.newPeerCheck()
	case len(cfg.Join) > 0:
		// The node waits for "cluster init", or for a cluster to join.
	case cfg.Store.IsReplacement():
		return nil, errors.New("it has quarantined its damaged files to rejoin a cluster; " +
			"start it with --cluster and --join, as before. " + loneAdvice)
	case b.record.Membership != nil:
		return nil, errors.New("it was on its way into a cluster; start it with --cluster and --join, as before")
	default:
		alone := catalog.NewMembership([]catalog.Member{b.self})
		b.save(record{Membership: &alone, Complete: true, Self: 1})
	}
	return b, nil
}

// Self returns this node's id once it is a member and may start its roles, and until then 0.
func (b *Bootstrapper) Self() wire.NodeID {
	if b.checkingPeers() {
		return 0
	}
	return b.record.Self
}

// Membership returns the cluster's initial membership if this node is part of it, and otherwise nil.
func (b *Bootstrapper) Membership() *catalog.Membership { return b.record.Membership }

// InitialCatalog returns the catalog that a new member starts with. The caller must store it in the step in
// which the node has become a member, or a crash could leave a member without a catalog.
func (b *Bootstrapper) InitialCatalog() *catalog.Catalog {
	if b.record.Membership != nil {
		return catalog.New(*b.record.Membership)
	}
	return b.welcome
}

// SetResolvedJoin takes what the names in --join resolve to at present.
func (b *Bootstrapper) SetResolvedJoin(resolved machine.ResolvedJoin) {
	b.list.resolved = resolved
	b.self.Address = resolved.Self
}

// Request takes a client's request to a node that is not yet a member. All but "cluster init" are refused.
func (b *Bootstrapper) Request(r machine.Request) {
	admin, _ := r.Request.(*api.Admin)
	switch {
	case admin != nil && admin.Action == api.ClusterInit:
		b.addInit(r.Caller)
	case b.checkingPeers():
		b.env.Reply(r.Caller, api.Unavailable.Errorf("%s", b.WhyNotMember()))
	default:
		b.env.Reply(r.Caller, api.NoCluster.Errorf("%s", b.WhyNotMember()))
	}
}

// WhyNotMember tells an operator why this node is not a member, and what to do.
func (b *Bootstrapper) WhyNotMember() string {
	switch {
	case b.checkingPeers():
		return b.whyCheckingPeers()
	case b.lacksAddress():
		return "this node listens for peers on all addresses, and no name in --join resolves to one of them yet; " +
			"wait for that, or give --advertise the address at which peers reach it"
	case b.Joining():
		return "this node has found its cluster, and waits to be let in; that needs the node manager to have a majority, " +
			"and no running node to have its name. See: detq cluster status"
	case b.existingCluster() != nil:
		return "this node took part in a cluster init that never finished, and has found another cluster; " +
			"empty its data directory, and it will join"
	case b.cfg.Store.IsReplacement():
		return "this node has quarantined its damaged files, and waits for its cluster; start the other nodes. " + loneAdvice
	default:
		return "this node is not in a cluster yet; once all nodes are running, run: detq cluster init"
	}
}

// lacksAddress reports whether the node has yet to learn where peers reach it.
func (b *Bootstrapper) lacksAddress() bool { return b.self.Address == "" && b.list.resolved.Guessed }

// Flush says hello if that is due, and takes the node as far toward membership as what it has heard allows.
func (b *Bootstrapper) Flush() {
	if b.record.Complete && !b.checkingPeers() {
		return
	}
	if b.lacksAddress() {
		// The node stays silent, or the others would record a member that they cannot reach.
		b.refuseLateInits(api.Unavailable.Errorf("%s", b.WhyNotMember()))
		return
	}
	b.expireHellos()
	// A hello announces the membership that this node has accepted, so it waits until a crash can no longer undo that.
	if b.env.Now >= b.nextHello && b.recordDurable() {
		b.nextHello = b.env.Now.Add(helloInterval)
		b.env.SendByName(transport.Everyone, transport.Heartbeat, b.hello())
	}
	if b.checkingPeers() {
		b.advancePeerCheck()
		return
	}
	if members := b.existingCluster(); members != nil {
		b.join(members)
		return
	}
	obstacle := b.advanceInit()
	if obstacle != nil {
		b.refuseLateInits(obstacle)
	}
}
