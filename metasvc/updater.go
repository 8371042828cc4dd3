package metasvc

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// pullInterval spaces the pulls of a copy that stays behind.
const pullInterval = 200 * time.Millisecond

// Step takes pushed changes, or a peer's pull. The node manager pushes each change as it commits,
// to the nodes with the meta role. The others pull from those, or failing that from any
// node, since every copy has only committed changes.
func (s *Service) Step(from wire.NodeID, msg peer.Packet) {
	switch m := msg.(type) {
	case *peer.CatalogPull:
		s.servePull(from, m.Have)
	case *peer.CatalogPush:
		if m.Whole != nil {
			s.takeWhole(m.Whole)
		}
		for _, change := range m.Changes {
			s.apply(change)
		}
	default:
		// The node gives the other packets to other roles.
	}
}

// Tick fills gaps: it pulls from a node whose heartbeats show a newer revision.
func (s *Service) Tick() {
	env := s.cfg.Env
	if s.decoding || env.Now < s.nextPull && s.pulledFrom == s.catalog.Revision {
		return
	}
	ahead := s.ahead()
	if len(ahead) == 0 {
		s.behindSince = 0
		return
	}
	s.behindSince = cmp.Or(s.behindSince, env.Now)
	// Nodes with the role meta are preferred. But all of them may be unable to hear this node, so after a pull in vain any node will do.
	preferred := slices.DeleteFunc(slices.Clone(ahead), func(id wire.NodeID) bool { return !s.catalog.Member(id).Roles.Has(wire.MetaRole) })
	if len(preferred) > 0 && s.pulledFrom != s.catalog.Revision {
		ahead = preferred
	}
	s.nextPull = env.Now.Add(pullInterval)
	s.pulledFrom = s.catalog.Revision
	// The choice is random, since a fixed one might always fall on a node that cannot hear this one.
	env.Send(ahead[env.Rand.IntN(len(ahead))], &peer.CatalogPull{Have: s.catalog.Revision})
}

// Behind reports whether a live node is known to have a newer copy.
func (s *Service) Behind() bool { return len(s.ahead()) > 0 }

// Staleness returns for how long the copy has been behind.
func (s *Service) Staleness() time.Duration {
	return s.cfg.Env.Now.Sub(cmp.Or(s.behindSince, s.cfg.Env.Now))
}

// ahead returns the live nodes that have a newer copy.
func (s *Service) ahead() (nodes []wire.NodeID) {
	for _, m := range s.catalog.Members {
		if s.cfg.Heartbeats.Alive(m.ID) && s.cfg.Heartbeats.Revision(m.ID) > s.catalog.Revision {
			nodes = append(nodes, m.ID)
		}
	}
	return nodes
}

// servePull sends a peer the changes that it lacks, or the whole catalog if they are no longer all at hand.
func (s *Service) servePull(from wire.NodeID, have wire.Revision) {
	switch missing := s.catalog.Revision - have; {
	case have >= s.catalog.Revision:
	case missing <= wire.Revision(len(s.recent)):
		s.cfg.Env.Send(from, &peer.CatalogPush{Changes: s.recent[len(s.recent)-int(missing):]})
	default:
		s.cfg.Env.Send(from, &peer.CatalogPush{Whole: s.encoder.Encode(s.catalog)})
	}
}

// apply makes one encoded change, if it is the next, and saves it.
func (s *Service) apply(data []byte) {
	if slices.ContainsFunc(s.recent, func(known []byte) bool { return bytes.Equal(known, data) }) {
		return // Most changes come twice, and comparing costs far less than decoding.
	}
	var change catalog.Change
	err := json.Unmarshal(data, &change)
	if err != nil || !s.catalog.CanApply(change) {
		return // The change is old, or comes after a gap that a pull will fill.
	}
	data = append([]byte(nil), data...) // Otherwise it would keep the whole frame that it came in from being freed.
	forgotten := s.catalog.TopicByID(change.Forget)
	topics := s.catalog.Apply(change)
	for _, topic := range []*catalog.Topic{change.Put, forgotten} {
		if topic != nil && s.catalog.Tombstones.Has(topic.ID) {
			s.news.Ended = append(s.news.Ended, topic)
		}
	}
	s.news.Topics = append(s.news.Topics, topics...)
	entry := &pb.Entry{Index: new(uint64(change.Revision)), Data: data}
	s.saved(s.cfg.Store.Save(wire.CatalogShard, store.HardState{}, []*pb.Entry{entry}))
	s.recent = append(s.recent[max(len(s.recent)+1-s.cfg.Limits.RecentChanges, 0):], data)
	s.news.Changed = true
	deleted := change.Put != nil && change.Put.Deleted
	if deleted || change.Forget != 0 {
		s.news.Deletions = true
	}
	if !change.Empty() {
		s.news.TopologyChanged = true
		s.cfg.Heartbeats.SetMembers(s.catalog.Members)
	}
}

// Decoding reports whether a large catalog that has come whole is still being decoded. Until then, no other is taken.
func (s *Service) Decoding() bool { return s.decoding }

// takeWhole decodes a whole catalog, and replaces the copy with it. A large one is decoded outside the node's step.
func (s *Service) takeWhole(data []byte) {
	if s.decoding {
		return
	}
	s.decoding = true
	var whole *catalog.Catalog
	var err error
	decode := func() { whole, err = catalog.Decode(data) }
	s.cfg.Env.ComputeIf(len(data) > s.cfg.Limits.ChunkBytes, decode, func() {
		s.decoding = false
		if err == nil {
			s.Replace(whole)
		}
	})
}

// Replace takes a whole catalog in place of the copy, if it is a newer one of the same cluster.
func (s *Service) Replace(whole *catalog.Catalog) {
	if whole.Cluster != s.catalog.Cluster || whole.Revision <= s.catalog.Revision {
		return
	}
	s.catalog = whole
	s.recent = nil
	s.cfg.Env.Reach(mark.CatalogReplaced)
	s.saved(s.cfg.Store.SaveBase(wire.CatalogShard, s.base()))
	s.news = News{Changed: true, Topics: whole.Topics(), Replaced: true, Deletions: true, TopologyChanged: true}
	s.cfg.Heartbeats.SetMembers(whole.Members)
}
