// Package frontend is the role that clients talk to. It checks each request, routes
// it to the leaders concerned, and keeps and retries it through elections.
//
// Every request gets exactly one response, with one of three outcomes: done; refused, with nothing changed; or
// outcome_unknown. Once a copy of a change has left the node, it is never reported as refused unless the
// log says so. Protocol edges such as natsapi only translate to and from the types of package api.
//
// This package has the table of requests, and wires together the parts in frontend/internal that serve them:
//
//	admission   bounds the memory of open requests, and sends their responses
//	router      sends calls to leaders until they answer, and looks names up in the catalog
//	encryption  follows and changes the cluster's keyring
//	publish     gathers messages into numbered batches
//	consume     serves fetches, long polls, acks, forwards and reads
//	roster      remembers who has lately fetched
//	redrive     lists and returns dead letters, and works off transfers
//	upkeep      deletes expired groups, and gives filters their tags
//	admin       serves administrative actions and the steps of backups
//
// Start at [Frontend.Request] and the table in requests.go. The stories in testdata show the whole at work.
package frontend

import (
	"github.com/detq/detq/frontend/internal/admin"
	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/consume"
	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/publish"
	"github.com/detq/detq/frontend/internal/redrive"
	"github.com/detq/detq/frontend/internal/roster"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/frontend/internal/upkeep"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// Config is what a [Frontend] works with.
type Config struct {
	Env        *machine.Env
	Limits     machine.Limits
	Heartbeats *heartbeat.Monitor
	Catalogs   *metasvc.Service
	Keys       vault.Masters
}

// A Frontend serves the clients of one node. It stores nothing: all that it holds is lost in a restart, and clients retry.
type Frontend struct {
	env          *machine.Env
	payloadBytes int

	pools     *admission.Pools
	router    *router.Router
	keys      *encryption.Keys
	publisher *publish.Publisher
	consumer  *consume.Consumer
	roster    *roster.Roster
	redriver  *redrive.Redriver
	upkeep    *upkeep.Keeper
	admin     *admin.Service
	backups   *admin.Backups

	awaitingKey []deferredRequest // Until encryption begins, oldest first. The pools bound them.
}

// New returns a Frontend.
func New(cfg Config) *Frontend {
	env := cfg.Env
	f := &Frontend{env: env, payloadBytes: cfg.Limits.PayloadBytes}
	f.pools = admission.New(env, cfg.Limits)
	f.router = router.New(env, cfg.Limits, cfg.Heartbeats, cfg.Catalogs)
	f.keys = encryption.New(env, cfg.Heartbeats, cfg.Catalogs, f.router)
	f.publisher = publish.New(env, f.router, f.keys, cfg.Limits)
	f.consumer = consume.New(env, cfg.Limits, f.router, f.keys, f.publisher)
	f.roster = roster.New(env, cfg.Limits)
	f.redriver = redrive.New(redrive.Config{
		Env: env, Heartbeats: cfg.Heartbeats, Router: f.router, Keys: f.keys, Consumer: f.consumer, Addresser: f.publisher,
		PayloadBytes: cfg.Limits.PayloadBytes,
	})
	f.upkeep = upkeep.New(env, f.router, f.keys)
	f.admin = admin.New(admin.Config{
		Env: env, Limits: cfg.Limits, Heartbeats: cfg.Heartbeats, Router: f.router, Keys: f.keys, Reader: f.consumer, Redriver: f.redriver,
		Roster: f.roster,
	})
	f.backups = admin.NewBackups(env, f.router, cfg.Limits.ReplyBytes)
	f.SetKeys(cfg.Keys)
	f.redriver.FollowTransfers(f.router.Catalog().Topics())
	return f
}

// Permit returns an error unless a user's grants cover a request. Nil grants are those of an unknown user. Permit needs
// no Frontend, so a node can also check the requests that come before it is a member of a cluster.
func Permit(grants *access.Grants, req api.Request) *api.Error {
	if err := grants.CheckUser(); err != nil {
		return err
	}
	kind, err := kindOf(req)
	if err != nil {
		return err
	}
	return kind.permit(grants, req)
}

// Request takes a client's request that has passed [Permit] with these grants.
func (f *Frontend) Request(in machine.Request, grants *access.Grants) {
	kind, err := kindOf(in.Request)
	if err == nil {
		err = kind.check(in.Request, f.payloadBytes)
	}
	if err != nil {
		f.env.Reply(in.Caller, err)
		return
	}
	r, err := f.pools.Admit(in.Caller, in.User, grants, kind.charge(in.Request))
	if err != nil {
		f.env.Reply(in.Caller, err)
		return
	}
	f.serveOrDefer(kind, r, in.Request)
}

// Bootstrapped takes over a "cluster init" that has waited, with a deadline, for this node to bootstrap the cluster or to join it.
func (f *Frontend) Bootstrapped(caller machine.Caller, deadline monotonic.Instant, existed bool) {
	r, err := f.pools.Admit(caller, access.Unchecked, nil, admission.Charge{Pool: admission.Others})
	if err != nil {
		f.env.Reply(caller, err)
		return
	}
	// AwaitCluster stops waiting, and answers, half a timeout before r.Deadline. The caller has
	// already waited for the bootstrap, so r.Deadline is brought forward until that answer comes by the caller's deadline.
	r.Deadline = min(r.Deadline, deadline.Add(f.router.Timeout()/2))
	f.admin.AwaitCluster(r, existed)
}

// Step takes a leader's answer or wake-up.
func (f *Frontend) Step(packet peer.Packet) {
	switch packet := packet.(type) {
	case *peer.Answer:
		f.router.Answered(packet)
	case *peer.Wake:
		f.consumer.Wake(packet)
	default:
		// The node gives the other packets to other roles.
	}
}

// ProbeResult takes an edge's word on whether a client still listens for its reply.
func (f *Frontend) ProbeResult(result machine.ProbeResult) { f.consumer.ProbeResult(result) }

// React sends waiting calls to the leaders that heartbeats have just made known.
func (f *Frontend) React(news heartbeat.News) {
	f.router.RetryCalls()
	f.consumer.React(news)
}

// Refresh follows a change to the catalog. The keys come first, so that no request that the change releases is served with old ones.
func (f *Frontend) Refresh(news metasvc.News) {
	f.keys.CatalogChanged()
	f.resumeDeferred()
	f.redriver.FollowTransfers(news.Topics)
	f.upkeep.Follow(news)
	f.publisher.CatalogChanged()
	f.router.CatalogChanged()
	if news.Deletions {
		f.abandonDeletedTopics()
	}
}

// Tick retries what is unanswered, and gives up on what has had its time.
func (f *Frontend) Tick() {
	f.router.Tick()
	f.admin.Tick()
	f.resumeDeferred()
	f.expireDeferred()
	f.keys.Tick()
	f.redriver.Tick()
	f.upkeep.Tick()
	f.backups.Tick()
	f.consumer.Tick()
	f.roster.Tick()
}

// BeginStep must be called at the start of each step of the node.
func (f *Frontend) BeginStep() { f.consumer.BeginStep() }

// SetReplyBacklog takes how many bytes of replies the edges have yet to send.
func (f *Frontend) SetReplyBacklog(bytes int) { f.consumer.SetBacklog(bytes) }

// ReplyMemory returns how many bytes are set aside for replies, or wait at the edges.
func (f *Frontend) ReplyMemory() int { return f.consumer.ReplyMemory() }

// Consumers returns who has lately fetched from a group through this node.
func (f *Frontend) Consumers(group wire.GroupID) *wire.Consumers { return f.roster.List(group) }

// RosterMemory returns how many bytes it takes to remember those consumers, for all groups.
func (f *Frontend) RosterMemory() int { return f.roster.Memory() }

// Flush sends the batches and the surveys that have gathered. It reports whether it has done anything.
func (f *Frontend) Flush() bool {
	fetched := f.consumer.Flush()
	published := f.publisher.Flush()
	return fetched || published
}

// SetKeys replaces the master keys.
func (f *Frontend) SetKeys(keys vault.Masters) {
	f.keys.SetMasters(keys)
	f.resumeDeferred()
}

// Locked returns why this node cannot read or write messages, if it lacks the key. Otherwise it returns nil.
func (f *Frontend) Locked() *api.Error { return f.keys.Locked() }

// Regrant ends the waiting fetches that their users may no longer make.
func (f *Frontend) Regrant(users access.Table) { f.consumer.Regrant(users) }

// Drain refuses further requests, ends the fetches that wait, and leaves transfers and upkeep to other front ends.
func (f *Frontend) Drain() {
	f.pools.Drain()
	f.consumer.Drain()
	f.redriver.Drain()
	f.upkeep.Drain()
}

// Pending returns how many requests have no response yet, and the bytes that they hold.
func (f *Frontend) Pending() (requests, bytes int) { return f.pools.Pending() }
