package frontend

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// A harness is node a of the cluster a, b, c, with only a front end and the two things that it reads:
// the heartbeat monitor and the copy of the catalog. The test plays the clock, the clients and the nodes b and c.
type harness struct {
	frontend   *Frontend
	env        *machine.Env
	heartbeats *heartbeat.Monitor
	catalogs   *metasvc.Service
	users      access.Table
	peers      []*fakePeer
}

// A fakePeer is what the test has decided that another node says in its heartbeats.
type fakePeer struct {
	id     wire.NodeID
	down   bool
	claims []peer.Claim
	serial uint64
}

const startInstant = monotonic.Instant(time.Hour)

var startStamp = wire.Stamp(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())

// newHarness returns a front end whose peers are up. Node b leads the node manager.
func newHarness(tb testing.TB, limits machine.Limits, version wire.ClusterVersion, keys vault.Masters) *harness {
	tb.Helper()
	env := &machine.Env{
		Self:    1,
		Version: version,
		Time:    machine.Time{Now: startInstant, Wall: startStamp},
		Rand:    rand.New(rand.NewPCG(1, 1)),
	}
	limits.WALBytes = 64 << 10
	st, err := store.Open(env, simdisk.New(limits.SectorBytes), limits, "a")
	if err != nil {
		tb.Fatal(err)
	}
	var members []catalog.Member
	for _, name := range []string{"a", "b", "c"} {
		members = append(members, catalog.Member{Name: name, Key: keys.Wanted()})
	}
	first := catalog.New(catalog.NewMembership(members))
	first.RaisedTo = version

	h := &harness{env: env, heartbeats: heartbeat.New(env, st.Boot(), nil), peers: []*fakePeer{{id: 2}, {id: 3}}}
	h.heartbeats.SetVersions(peer.VersionInfo{Latest: wire.LatestVersion, Holds: version < wire.LatestVersion})
	h.catalogs, err = metasvc.New(metasvc.Config{Env: env, Limits: limits, Store: st, Heartbeats: h.heartbeats, First: first})
	if err != nil {
		tb.Fatal(err)
	}
	h.frontend = New(Config{Env: env, Limits: limits, Heartbeats: h.heartbeats, Catalogs: h.catalogs, Keys: keys})
	h.elect(wire.ManagerShard, 2, 1)
	h.endStep()
	return h
}

// request takes a client's request as a node does.
func (h *harness) request(caller string, user access.User, req api.Request) {
	in := machine.Request{Caller: machine.Caller{Name: caller}, User: user, Request: req}
	grants := h.users.Of(user)
	if err := Permit(grants, req); err != nil {
		h.env.Reply(in.Caller, err)
		return
	}
	h.frontend.Request(in, grants)
}

// endStep does what a node does after it has taken all the inputs of a step.
func (h *harness) endStep() {
	if news := h.heartbeats.TakeNews(); len(news.Nodes)+len(news.Shards) > 0 {
		h.frontend.React(news)
	}
	for sent := true; sent; {
		sent = h.frontend.Flush()
	}
	h.frontend.BeginStep()
}

// tick advances both clocks by one tick.
func (h *harness) tick() {
	h.env.Now = h.env.Now.Add(machine.TickInterval)
	h.env.Wall = h.env.Wall.Add(machine.TickInterval)
	h.receiveHeartbeats()
	h.heartbeats.Tick()
	h.frontend.Tick()
	h.endStep()
}

func (h *harness) receiveHeartbeats() {
	for _, p := range h.peers {
		if p.down {
			h.heartbeats.Lost(p.id)
			continue
		}
		p.serial++
		h.heartbeats.Step(p.id, &peer.Heartbeat{
			Boot: 1, Serial: p.serial, Lifecycle: peer.Staying, Wall: h.env.Wall,
			Until: peer.ClaimsVersion(len(p.claims)), Claims: p.claims,
			Versions: peer.VersionInfo{Latest: wire.LatestVersion},
		})
	}
}

func (h *harness) peer(id wire.NodeID) *fakePeer { return h.peers[id-2] }

// elect has a peer announce that it leads a shard.
func (h *harness) elect(shard wire.Shard, leader wire.NodeID, term wire.Term) {
	p := h.peer(leader)
	p.claims = append(p.claims, peer.Claim{Shard: shard, Term: term})
	h.receiveHeartbeats()
}

// changeCatalog delivers the catalog's next revision.
func (h *harness) changeCatalog(change catalog.Change) {
	change.Revision = h.catalogs.Catalog().Revision + 1
	if change.Put != nil {
		change.Put.Revision = change.Revision
	}
	h.catalogs.Step(2, &peer.CatalogPush{Changes: [][]byte{api.MustMarshal(change)}})
	h.frontend.Refresh(h.catalogs.TakeNews())
}

// newTopic returns a topic with the next free id, and with a replica of each partition on each node.
func (h *harness) newTopic(name string, partitions int) *catalog.Topic {
	cat := h.catalogs.Catalog()
	topic := &catalog.Topic{ID: cat.LastTopic + 1, Name: name, Created: h.env.Wall}
	topic.Settings, _ = api.TopicSchema.Parse(nil) // The defaults are valid.
	for range partitions {
		topic.Placement = append(topic.Placement, catalog.Assignment{Replicas: cat.Managers.Replicas})
	}
	return topic
}
