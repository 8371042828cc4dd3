// Package metasvc keeps a node's own copy of the catalog.
//
// The copy is on the node's disk, and reading it asks no other node, so a node goes on routing requests while the
// node manager is down, even after a restart. The copy may be behind, but it never goes back and never skips a change.
//
// Start at [Service] for how the copy is stored, and at [Service.Step] for how it is kept up to date.
package metasvc

import (
	"fmt"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// Config is what a [Service] works with.
type Config struct {
	Env        *machine.Env
	Limits     machine.Limits
	Store      *store.Store
	Heartbeats *heartbeat.Monitor
	First      *catalog.Catalog // The catalog to start with, if the data directory has none yet.
}

// A Service is one node's copy of the catalog. In the store the copy is a shard
// without Raft: its indexes are revisions, and its entries are changes.
type Service struct {
	cfg      Config
	catalog  *catalog.Catalog
	encoder  catalog.Encoder
	news     News
	decoding bool // A whole catalog is being decoded outside the node's step.

	recent   [][]byte   // The last changes that led to the present revision, encoded, for peers that pull.
	unsynced []unsynced // Oldest first.

	nextPull    monotonic.Instant // Before then, a pull from the same revision is not repeated.
	pulledFrom  wire.Revision     // The revision that the copy had at the last pull.
	behindSince monotonic.Instant // Zero unless a live node is known to have a newer copy.
}

// An unsynced is a revision that is durable once the WAL is synced up to an LSN.
type unsynced struct {
	lsn      store.LSN
	revision wire.Revision
}

// News is how the catalog has changed since the last call of [Service.TakeNews].
type News struct {
	Changed         bool
	Topics          []*catalog.Topic // The new versions of topics, oldest first.
	Ended           []*catalog.Topic // The topics that have got their tombstones.
	Replaced        bool             // The whole copy is new, so any topic may have its tombstone without being among Ended.
	Deletions       bool             // A topic may have been deleted or forgotten.
	TopologyChanged bool             // There may have been a [catalog.TopologyChange].
}

// New returns a Service with the copy that is in the store, or else with [Config.First].
func New(cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, catalog: cfg.First}
	image, found := cfg.Store.Adopt(wire.CatalogShard, owner{s})
	if !found {
		if cfg.First == nil {
			return nil, fmt.Errorf("%w: it holds no catalog", store.ErrDamaged)
		}
		cfg.Heartbeats.SetMembers(s.catalog.Members)
		s.saved(cfg.Store.SaveBase(wire.CatalogShard, s.base()))
		return s, nil
	}
	var err error
	s.catalog, err = catalog.Restore(image.Base.Whole(), image.Data())
	if err != nil {
		return nil, store.Undecodable("the catalog", err)
	}
	cfg.Heartbeats.SetMembers(s.catalog.Members)
	cfg.Heartbeats.SetRevision(s.catalog.Revision)
	return s, nil
}

// Catalog returns the copy. The node's next step may change or replace it.
func (s *Service) Catalog() *catalog.Catalog { return s.catalog }

// Leader returns the node that is believed to lead a shard and its term, or zeros. Leaders announce
// themselves in their heartbeats, so this too works without the node manager.
func (s *Service) Leader(shard wire.Shard) (wire.NodeID, wire.Term) {
	return s.cfg.Heartbeats.Leader(shard)
}

// TakeNews returns what has changed, and forgets it.
func (s *Service) TakeNews() News {
	news := s.news
	s.news = News{}
	return news
}

// Base returns a catalog as the store keeps it.
func Base(cat *catalog.Catalog) store.Base { return (&Service{catalog: cat}).base() }

func (s *Service) base() store.Base {
	return store.Base{Index: wire.Index(s.catalog.Revision), State: s.encoder.Pieces(s.catalog)}
}

// saved notes that the present revision will be durable at an LSN.
func (s *Service) saved(lsn store.LSN) {
	s.unsynced = append(s.unsynced, unsynced{lsn, s.catalog.Revision})
}

// Flush puts into this node's heartbeats the newest revision that has reached the disk. It must not announce one earlier:
// the node manager concludes from it that this node's replicas of deleted topics cannot come back, even after a power cut.
func (s *Service) Flush() {
	for len(s.unsynced) > 0 && s.unsynced[0].lsn <= s.cfg.Store.Durable() {
		s.cfg.Heartbeats.SetRevision(s.unsynced[0].revision)
		s.unsynced = s.unsynced[1:]
	}
}

// owner gives the copy to the store's checkpoints.
type owner struct{ s *Service }

func (o owner) Image() store.Image { return store.Image{Base: o.s.base()} }
