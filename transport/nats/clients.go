package nats

import (
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// lingerTime is how long the clients of a node that stops have to read their last replies.
const lingerTime = 2 * time.Second

// clientIDs returns the connections that have come over the network, the newest last: those of one account, or with "" all.
func (s *EmbeddedServer) clientIDs(account string) (ids []uint64) {
	list, err := s.server.Connz(&server.ConnzOptions{Sort: server.ByCid, Limit: s.maxClients, Username: true, Account: account})
	if err != nil {
		return nil
	}
	for _, conn := range list.Conns {
		if conn.IP != "" { // The node's own have no address.
			ids = append(ids, conn.Cid)
		}
	}
	return ids
}

// HasClients reports whether any client is connected.
func (s *EmbeddedServer) HasClients() bool { return len(s.clientIDs("")) > 0 }

// DisconnectClients sends each client what is queued for it, and hangs up.
// It returns when they have all closed their ends, or after lingerTime.
func (s *EmbeddedServer) DisconnectClients() {
	clients := s.socketClients(server.ConnzOptions{})
	sockets := s.socketsOf(clients)
	for _, client := range clients {
		_ = s.server.DisconnectClientByID(client.Cid) // It fails only if the client has left.
	}
	deadline := time.Now().Add(lingerTime)
	var lingering sync.WaitGroup
	for _, socket := range sockets {
		lingering.Go(func() { socket.closeGently(deadline) })
	}
	lingering.Wait()
}

// ownDialer makes the node's own connections. They count against the server's limits as clients do, so it
// hangs up on the newest client if there is no room. Otherwise idle clients could cut the node off from its peers.
type ownDialer struct {
	embedded *EmbeddedServer
	account  string
}

// InProcessConn implements [nats.InProcessConnProvider].
func (d ownDialer) InProcessConn() (net.Conn, error) {
	s := d.embedded
	if account, err := s.server.LookupAccount(d.account); err == nil && account.NumLocalConnections() > s.cfg.MaxConnections {
		s.disconnectNewest(d.account)
	}
	if s.server.NumClients() >= s.maxClients {
		s.disconnectNewest("")
	}
	return s.server.InProcessConn()
}

func (s *EmbeddedServer) disconnectNewest(account string) {
	if ids := s.clientIDs(account); len(ids) > 0 {
		_ = s.server.DisconnectClientByID(ids[len(ids)-1]) // It fails only if the client has left.
	}
}
