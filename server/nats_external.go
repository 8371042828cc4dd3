package server

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/frontend/natsapi/natsadapter"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/transport/nats"
)

// With --nats, the nodes share a NATS server that somebody else runs. Each node has one edge there, and that
// server's permissions take the place of detq's users.

// frontendQueue is the queue group in which the nodes share the requests.
const frontendQueue = "detq"

// A sharedEdge is the node's only NATS edge on an external server.
type sharedEdge struct {
	*natsadapter.Adapter
	requested natsapi.Subscription // The last subscription that was asked for. Once the node runs, only the loop touches it.
}

// completeNames takes Join for the names of nodes, which have no addresses on an external NATS.
func (c *settings) completeNames() error {
	if len(c.Join) == 0 {
		return nil
	}
	if c.Node == "" {
		return errors.New("with --nats, nodes find each other by name; give --node, and list the names of all nodes in --join")
	}
	c.Join = slices.Clone(c.Join)
	c.Advertise = c.Node
	for i := range c.Join {
		c.Join[i] = strings.TrimSpace(c.Join[i])
		if err := api.CheckName("node", c.Join[i]); err != nil {
			return fmt.Errorf("with --nats, --join lists the names of nodes: %w", err)
		}
	}
	return nil
}

// checkExternal refuses to let nodes talk to each other without a key over a server that is not on loopback.
func (c *settings) checkExternal() error {
	if c.NATS == "" && c.NATSCreds != "" {
		return errors.New("--nats-creds needs --nats; give the URL of the server")
	}
	if c.NATS == "" || len(c.Join) == 0 || c.key != nil || c.Insecure {
		return nil
	}
	for address := range strings.SplitSeq(c.NATS, ",") {
		address = strings.TrimSpace(address)
		if !strings.Contains(address, "://") {
			address = "nats://" + address
		}
		if u, err := url.Parse(address); err == nil && !isLoopback(u.Hostname()) { // Dialling reports a bad URL.
			return errors.New("--nats is not on loopback, and without a key any of its users can read and forge " +
				"what the nodes send each other; give all nodes the same --cluster-key-file, or add --insecure")
		}
	}
	return nil
}

func (s *Server) dialExternal(name string) (*nats.External, error) {
	cfg := s.cfg
	return nats.DialExternal(nats.ExternalConfig{
		URL: cfg.NATS, Name: name, Prefix: cfg.Prefix, Logger: cfg.Logger,
		Key: cfg.key, Credentials: cfg.NATSCreds, TLS: s.credentials.Load().nats.TLS,
	})
}

// measureExternal fits the node's limits to the largest message that the server carries. It must come before the node is made.
func (s *Server) measureExternal() error {
	if s.cfg.NATS == "" {
		return nil
	}
	external, err := s.dialExternal(s.cfg.newName())
	if err != nil {
		return err
	}
	defer external.Shutdown()
	s.cfg.limits, err = policy.FitToPayload(s.cfg.limits, external.MaxPayload())
	return err
}

func (s *Server) openExternal() error {
	external, err := s.dialExternal(s.name)
	if err != nil {
		return err
	}
	s.onClose(external.Shutdown)
	id := s.edges.newID()
	adapter, err := natsadapter.New(natsadapter.Config{
		ID: id, Host: s.newHost(s.cfg.Logger), Prefix: s.cfg.Prefix, User: access.Unchecked, Replies: &s.replies,
		Connect: external.ConnectAsFrontend, QueueGroup: frontendQueue, WaitingBytes: s.cfg.limits.WaitingBytes, Room: s.unheardRoom,
	})
	if err != nil {
		return err
	}
	s.edges.add(id, adapter)
	s.onClose(func() { s.edges.close(id) })
	s.shared = &sharedEdge{Adapter: adapter, requested: s.wantedSubscription()}
	err = s.checkPrefixFree()
	if err != nil {
		return err
	}
	if len(s.cfg.Join) > 0 && s.cfg.key == nil {
		s.cfg.Logger.Warn("without --cluster-key-file, any user of the NATS server can read and forge what the nodes send each other",
			"event", "no_cluster_key")
	}
	s.url = adapter.URL()
	err = errors.Join(adapter.Capture(s.capturing.table), s.subscribeShared(s.shared.requested))
	if err != nil {
		return fmt.Errorf("subscribe to the subjects: %w", err)
	}
	return s.attachPeers(external.Endpoint)
}

// checkPrefixFree refuses to share the subjects with another cluster: each would get some of the other's messages.
func (s *Server) checkPrefixFree() error {
	own := s.node.Cluster()
	if own == 0 {
		return nil // The node is in no cluster yet, and will join the one that it finds.
	}
	other, err := s.shared.FindCluster()
	if err != nil {
		return err
	}
	if other != nil && other.ID != fmt.Sprintf("%016x", uint64(own)) {
		return fmt.Errorf("another cluster already serves %s.> on that NATS; give this one another --prefix, "+
			"or to join that one, empty --data and add --join with the name of one of its nodes", s.cfg.Prefix)
	}
	return nil
}

func (s *Server) wantedSubscription() natsapi.Subscription {
	return natsapi.SharedSubscription(natsapi.Standing{HasCatalog: s.node.Catalog() != nil, Active: s.node.Active(), Serves: s.node.Serves()})
}

// followSubscription changes the subscription if the node's last step calls for that. Only the loop calls it.
func (s *Server) followSubscription() {
	wanted := s.wantedSubscription()
	if wanted == s.shared.requested {
		return
	}
	s.shared.requested = wanted
	s.runInBackground("cannot confirm the subscription to the subjects", func() error { return s.subscribeShared(wanted) })
}

func (s *Server) subscribeShared(wanted natsapi.Subscription) error {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	if !s.intake.MaySubscribe() {
		return nil
	}
	err := s.shared.Subscribe(wanted)
	s.reportSubscribed()
	return err
}
