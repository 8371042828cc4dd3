// Package pulse tells which nodes live, which shards they lead, and what time
// most of them think it is.
//
// Every node beats to every other. A beat stands in for the heartbeats of all
// shards between the two, so a shard at rest sends nothing. All of it is a hint:
// safety rests on Raft alone. Start at [Pulse.Step].
package pulse

import (
	"log/slog"
	"slices"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

const (
	// Interval is the time between beats.
	Interval = 100 * time.Millisecond
	// DeadAfter is how long a node may be silent before it counts as dead.
	DeadAfter = 900 * time.Millisecond
)

// News is what has changed since it was last taken.
type News struct {
	Nodes  []wire.NodeID // Died, came back or restarted.
	Shards []wire.Shard  // Claimed or given up, here or elsewhere.
}

// A Pulse is one node's view of the others.
type Pulse struct {
	env   *machine.Env
	peers []*peer // By id, with this node among them.
	self  *peer
	news  News

	own      ownClaims
	deleted  catalog.Tombstones
	serial   uint64
	nextBeat machine.Instant
	lastSeen machine.Instant // This node's own last step.
}

type peer struct {
	catalog.Member
	alive    bool
	heardAt  machine.Instant
	boot     wire.Boot
	serial   uint64
	presence wire.Presence
	revision wire.Revision
	clock    clock

	claims    map[wire.Shard]wire.Term
	have      wire.ClaimsVersion // How far we know its claims.
	confirmed wire.ClaimsVersion // How far it knows ours.
}

// New returns a Pulse that has heard from nobody yet.
func New(env *machine.Env, boot wire.Boot, members []catalog.Member) *Pulse {
	p := &Pulse{env: env, lastSeen: env.Now}
	for _, m := range members {
		p.peers = append(p.peers, &peer{Member: m, claims: map[wire.Shard]wire.Term{}})
	}
	p.self = p.peer(env.Self)
	p.self.alive, p.self.boot = true, boot
	return p
}

func (p *Pulse) peer(id wire.NodeID) *peer {
	i, found := slices.BinarySearchFunc(p.peers, id, func(q *peer, id wire.NodeID) int { return int(q.ID) - int(id) })
	if !found {
		return &peer{}
	}
	return p.peers[i]
}

// Alive reports whether a node has been heard from lately.
func (p *Pulse) Alive(id wire.NodeID) bool { return p.peer(id).alive }

// Staying reports whether a node is alive and not about to stop.
func (p *Pulse) Staying(id wire.NodeID) bool {
	q := p.peer(id)
	return q.alive && q.presence == wire.Staying
}

// MajorityAlive reports whether most of a shard's voters are on live nodes.
func (p *Pulse) MajorityAlive(voters []wire.ReplicaID) bool {
	alive := 0
	for _, v := range voters {
		if p.Alive(v.Node()) {
			alive++
		}
	}
	return alive >= catalog.Majority(len(voters))
}

// Revision returns the revision of the catalogue that a node last said is on its disk.
func (p *Pulse) Revision(id wire.NodeID) wire.Revision { return p.peer(id).revision }

// SetRevision sets the revision that this node reports.
func (p *Pulse) SetRevision(r wire.Revision) {
	if r != p.self.revision {
		p.self.revision, p.nextBeat = r, 0
	}
}

// SetPresence sets what this node says of its plans.
func (p *Pulse) SetPresence(presence wire.Presence) { p.self.presence, p.nextBeat = presence, 0 }

// TakeNews returns and forgets what has changed.
func (p *Pulse) TakeNews() News {
	news := p.news
	p.news = News{}
	return news
}

// Step takes a beat.
func (p *Pulse) Step(from wire.NodeID, beat *wire.Beat) {
	q := p.peer(from)
	if q == p.self || beat.Boot < q.boot || beat.Boot == q.boot && beat.Serial <= q.serial {
		return
	}
	if beat.Boot > q.boot {
		q.boot, q.have, p.nextBeat = beat.Boot, 0, 0
		clear(q.claims)
		p.news.Nodes = append(p.news.Nodes, from)
	}
	q.serial, q.heardAt, q.presence, q.revision = beat.Serial, p.env.Now, beat.Presence, beat.Revision
	q.clock.observe(beat.Wall, p.env.Now)
	if q.confirmed = 0; beat.SeenBoot == p.self.boot {
		q.confirmed = beat.SeenClaims
	}
	p.takeClaims(q, beat)
	p.setAlive(q, beat.Presence != wire.Gone, "it has stopped")
}

// Lost takes the transport's hint that a node is gone. Its next beat revives it.
func (p *Pulse) Lost(id wire.NodeID) {
	if q := p.peer(id); q != p.self {
		p.setAlive(q, false, "its connection has closed")
	}
}

func (p *Pulse) setAlive(q *peer, alive bool, why string) {
	if q.alive == alive {
		return
	}
	q.alive = alive
	p.news.Nodes = append(p.news.Nodes, q.ID)
	if alive {
		p.env.Notef(slog.LevelInfo, "node %s is up", q.Name)
	} else {
		p.env.Notef(slog.LevelWarn, "node %s is down: %s", q.Name, why)
	}
}

// Tick declares silent nodes dead.
func (p *Pulse) Tick() {
	// Time that this node itself spent frozen is not held against the others.
	frozen := p.env.Now.Sub(p.lastSeen) - 4*machine.TickInterval
	p.lastSeen = p.env.Now
	for _, q := range p.peers {
		if frozen > 0 {
			q.heardAt = min(q.heardAt.Add(frozen), p.env.Now)
		}
		if q != p.self && p.env.Now.Sub(q.heardAt) >= DeadAfter {
			p.setAlive(q, false, "it has gone silent")
		}
	}
}

// Flush sends beats if it is time, or if there is something urgent to say.
func (p *Pulse) Flush() {
	if p.env.Now < p.nextBeat {
		return
	}
	// Half a tick early, so that a tick that comes a little late does not skip a beat.
	p.nextBeat = p.env.Now.Add(Interval - machine.TickInterval/2)
	p.serial++
	for _, q := range p.peers {
		if q == p.self {
			continue
		}
		p.env.Send(q.ID, &wire.Beat{
			Boot: p.self.boot, Serial: p.serial, Presence: p.self.presence, Wall: p.env.Wall, Revision: p.self.revision,
			Since: q.confirmed, Until: p.own.version, Claims: p.own.since(q.confirmed),
			SeenBoot: q.boot, SeenClaims: q.have,
		})
	}
}
