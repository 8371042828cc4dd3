package metasvc

import (
	"encoding/json"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// pullInterval spaces the pulls of a copy that stays behind.
const pullInterval = 200 * time.Millisecond

// Step takes a push, or a peer's pull. The node manager pushes each change as it
// commits; any node answers a pull, since every copy holds only committed changes.
func (s *Service) Step(from wire.NodeID, msg wire.Message) {
	switch m := msg.(type) {
	case *wire.MetadataPull:
		s.servePull(from, m.Have)
	case *wire.MetadataPush:
		if m.Whole != nil {
			s.replace(m.Whole)
		}
		for _, change := range m.Changes {
			s.apply(change)
		}
	}
}

// Tick repairs gaps: it pulls from a node whose beats show a newer revision.
func (s *Service) Tick() {
	env := s.cfg.Env
	if env.Now < s.pullAt {
		return
	}
	if ahead := s.ahead(); len(ahead) > 0 {
		s.pullAt = env.Now.Add(pullInterval)
		// At random, since the first might be one that cannot hear us.
		env.Send(ahead[env.Rand.IntN(len(ahead))], &wire.MetadataPull{Have: s.catalog.Revision})
	}
}

// Behind reports whether a live node is known to have a newer copy.
func (s *Service) Behind() bool { return len(s.ahead()) > 0 }

func (s *Service) ahead() (nodes []wire.NodeID) {
	for _, m := range s.catalog.Members {
		if s.cfg.Pulse.Alive(m.ID) && s.cfg.Pulse.Revision(m.ID) > s.catalog.Revision {
			nodes = append(nodes, m.ID)
		}
	}
	return nodes
}

func (s *Service) servePull(from wire.NodeID, have wire.Revision) {
	switch missing := s.catalog.Revision - have; {
	case have >= s.catalog.Revision:
	case missing <= wire.Revision(len(s.recent)):
		s.cfg.Env.Send(from, &wire.MetadataPush{Changes: s.recent[len(s.recent)-int(missing):]})
	default:
		s.cfg.Env.Send(from, &wire.MetadataPush{Whole: s.catalog.Encode()})
	}
}

func (s *Service) apply(data []byte) {
	var change catalog.Change
	if json.Unmarshal(data, &change) != nil || change.Revision != s.catalog.Revision+1 {
		return // An old one, or one after a gap that a pull will fill.
	}
	data = append([]byte(nil), data...) // Not to pin the frame that it came in.
	s.catalog.Apply(change)
	s.saved(s.cfg.Store.Save(wire.MetadataShard, store.Hard{}, []*pb.Entry{{Index: new(uint64(change.Revision)), Data: data}}))
	s.recent = append(s.recent[max(len(s.recent)+1-s.cfg.Limits.RecentChanges, 0):], data)
	s.news.Changed = true
	if t := change.Put; t != nil {
		s.news.Topics, s.news.Deletions = append(s.news.Topics, t), s.news.Deletions || t.Deleted
	}
}

func (s *Service) replace(data []byte) {
	whole, err := catalog.Decode(data)
	if err != nil || whole.Revision <= s.catalog.Revision {
		return
	}
	s.catalog, s.recent = whole, nil
	s.saved(s.cfg.Store.SaveBase(wire.MetadataShard, s.base()))
	s.news = News{Changed: true, Topics: whole.Topics(), Deletions: true}
}
