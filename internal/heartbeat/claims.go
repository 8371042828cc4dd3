package heartbeat

import (
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// A claim is a node's announcement that it leads a shard in some term. Claims are how nodes know who leads:
// that is stored nowhere, so it stays fresh while the node manager is down.
//
// A node numbers the changes to its claims, and each heartbeat carries those that its receiver has not acknowledged.

// ownClaims has this node's latest claim to each shard that it has led. They are ordered by
// version, so that building a heartbeat costs only as much as has changed.
type ownClaims struct {
	version   peer.ClaimsVersion
	byVersion btree.Map[peer.ClaimsVersion, peer.Claim]
	versionOf btree.Map[wire.Shard, peer.ClaimsVersion]
}

func (o *ownClaims) forget(shard wire.Shard) {
	if old, found := o.versionOf.Delete(shard); found {
		o.byVersion.Delete(old)
	}
}

func (o *ownClaims) set(claim peer.Claim) {
	o.forget(claim.Shard)
	o.version++
	o.byVersion.Set(o.version, claim)
	o.versionOf.Set(claim.Shard, o.version)
}

func (o *ownClaims) since(version peer.ClaimsVersion) []peer.Claim {
	var claims []peer.Claim
	o.byVersion.Ascend(version+1, func(_ peer.ClaimsVersion, claim peer.Claim) bool {
		claims = append(claims, claim)
		return true
	})
	return claims
}

// Claim tells everyone that this node leads a shard in a term, or with term 0 that it no longer does.
func (m *Monitor) Claim(shard wire.Shard, term wire.Term) {
	claim := peer.Claim{Shard: shard, Term: term}
	if m.env.Claimed != nil {
		m.env.Claimed(claim)
	}
	m.own.set(claim)
	m.noteClaim(m.self, claim)
	m.sendSoon()
}

// Forget drops all claims to the partitions of topics that have just got their tombstones, and ignores any that come later.
// No heartbeat withdraws those claims: each node drops them when it learns of the tombstones.
func (m *Monitor) Forget(deleted catalog.Tombstones, ended []*catalog.Topic) {
	m.deleted = slices.Clone(deleted)
	for _, topic := range ended {
		for partition := range topic.Placement {
			shard := wire.ShardOf(topic.ID, wire.Partition(partition))
			m.own.forget(shard)
			for _, p := range m.peers {
				delete(p.claims, shard)
			}
		}
	}
}

// ForgetAll is [Monitor.Forget] for all topics that have tombstones. It goes through every claim.
func (m *Monitor) ForgetAll(deleted catalog.Tombstones) {
	m.deleted = slices.Clone(deleted)
	for _, shard := range m.own.versionOf.Keys() {
		if deleted.Has(shard.Topic()) {
			m.own.forget(shard)
		}
	}
	for _, p := range m.peers {
		maps.DeleteFunc(p.claims, func(shard wire.Shard, _ wire.Term) bool { return deleted.Has(shard.Topic()) })
	}
}

// takeClaims applies the changes in a heartbeat, unless they are old or follow changes that this node lacks.
// In both cases this node's own next heartbeat tells the sender where to resume.
func (m *Monitor) takeClaims(p *peerState, heartbeat *peer.Heartbeat) {
	if heartbeat.Since > p.claimsKnown || heartbeat.Until <= p.claimsKnown {
		return
	}
	for _, claim := range heartbeat.Claims {
		m.noteClaim(p, claim)
	}
	p.claimsKnown = heartbeat.Until
	// Only the sender gets the acknowledgement at once. A full round would make one claim cost a heartbeat between every two nodes.
	m.owe(p)
}

func (m *Monitor) noteClaim(p *peerState, claim peer.Claim) {
	if claim.Term == 0 || m.deleted.Has(claim.Shard.Topic()) {
		delete(p.claims, claim.Shard)
	} else {
		p.claims[claim.Shard] = claim.Term
	}
	m.news.Shards = append(m.news.Shards, claim.Shard)
}

// Leads returns the term in which a live node claims a shard, or 0.
func (m *Monitor) Leads(id wire.NodeID, shard wire.Shard) wire.Term {
	if p := m.peer(id); p.alive {
		return p.claims[shard]
	}
	return 0
}

// Leader returns the live node that claims a shard in the highest term, and that term, or zeros.
func (m *Monitor) Leader(shard wire.Shard) (leader wire.NodeID, term wire.Term) {
	for _, p := range m.peers {
		if claimed := p.claims[shard]; p.alive && claimed > term {
			leader = p.ID
			term = claimed
		}
	}
	return leader, term
}

// LeaderCount returns how many partitions a node leads. Leading the node manager does not count.
func (m *Monitor) LeaderCount(id wire.NodeID) int {
	p := m.peer(id)
	switch {
	case !p.alive:
		return 0
	case p.claims[wire.ManagerShard] != 0:
		return len(p.claims) - 1
	default:
		return len(p.claims)
	}
}
