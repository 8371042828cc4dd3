package server

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	gonats "github.com/nats-io/nats.go"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/frontend/natsapi/natsadapter"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/transport/nats"
)

// By default a node runs a NATS server of its own. Each user has an account there, with one edge inside it. So the
// edge knows who asks, no user can read another's replies, and a client is served by the node that it is connected to.

func (s *Server) openEmbedded() (err error) {
	cfg := s.cfg
	creds := s.credentials.Load()
	memory := policy.NATSMemoryOf(int(cfg.Memory))
	s.embedded, err = nats.StartEmbedded(nats.EmbeddedConfig{
		Name: s.name, Prefix: cfg.Prefix, Logger: cfg.Logger,
		Listen: cfg.Listen, ClientAdvertise: cfg.ClientAdvertise, Unlisted: !cfg.roles.Has(wire.FrontendRole),
		Cluster: cfg.Cluster, Advertise: cfg.Advertise, Join: cfg.Join,
		Key: cfg.key, Access: creds.nats,
		MaxConnections: cfg.MaxConnections, MaxSockets: cfg.sockets.NATS, PendingBytes: memory.PendingBytes, MaxBrakes: memory.Brakes,
	})
	if err != nil {
		return err
	}
	s.onClose(s.embedded.Shutdown)
	s.onClose(s.closeUserEdges)
	s.url = "nats://" + s.embedded.ClientAddress()
	if cfg.TLSCert != "" {
		s.url = "tls://" + s.embedded.ClientAddress()
	}
	err = s.openUserEdges(creds)
	if err != nil {
		return err
	}
	return s.attachPeers(s.embedded.Endpoint)
}

// openUserEdges opens an edge for each user that has none. A node without users has one edge, for the user "".
// Once the node runs, the caller must hold the wiring lock.
func (s *Server) openUserEdges(creds *credentials) error {
	users := []access.User{""}
	if creds.grants != nil {
		users = slices.Sorted(maps.Keys(creds.grants))
	}
	for _, user := range users {
		if _, open := s.userEdges[user]; open {
			continue
		}
		err := s.openUserEdge(user)
		if err != nil {
			return fmt.Errorf("subscribe to the subjects: %w", err)
		}
	}
	return nil
}

func (s *Server) openUserEdge(user access.User) error {
	logger := s.cfg.Logger
	if user != "" {
		logger = logger.With("user", string(user))
	}
	id := s.edges.newID()
	adapter, err := natsadapter.New(natsadapter.Config{
		ID: id, Host: s.newHost(logger), Prefix: s.cfg.Prefix, User: user, Replies: &s.replies,
		WaitingBytes: s.cfg.limits.WaitingBytes, Room: s.unheardRoom, SetSlowed: s.embedded.NewBrake(string(user)).Set,
		Connect: func(more ...gonats.Option) (*gonats.Conn, error) {
			return s.embedded.ConnectAsFrontend(string(user), more...)
		},
		HasSubscriber: func(subject string) bool { return s.embedded.Listens(string(user), subject) },
	})
	if err != nil {
		return err
	}
	s.edges.add(id, adapter)
	s.userEdges[user] = id
	return errors.Join(adapter.Capture(s.capturing.table), adapter.Subscribe(natsapi.AllRequests))
}

// closeUserEdge sends the last replies to a user's clients. The caller must hold the wiring lock.
func (s *Server) closeUserEdge(user access.User) {
	s.edges.close(s.userEdges[user])
	delete(s.userEdges, user)
}

func (s *Server) closeUserEdges() {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	for user := range s.userEdges {
		s.closeUserEdge(user)
	}
}
