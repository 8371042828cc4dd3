package nats

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// lingerTime is how long the clients of a node that stops have to read their last replies.
	lingerTime = 2 * time.Second
	// greetingTimeout is how long the server may take to greet a connection within the process.
	greetingTimeout = time.Second
)

// socketClients returns the connections that have come over the network and match some options, the newest last.
func (s *EmbeddedServer) socketClients(options server.ConnzOptions) []*server.ConnInfo {
	options.Sort = server.ByCid
	options.Limit = math.MaxInt32
	all, err := s.server.Connz(&options)
	if err != nil { // It fails only for options that make no sense.
		return nil
	}
	return slices.DeleteFunc(all.Conns, func(conn *server.ConnInfo) bool { return conn.Port == 0 }) // The node's own have no address.
}

// HasClients reports whether any client is connected.
func (s *EmbeddedServer) HasClients() bool { return len(s.socketClients(server.ConnzOptions{})) > 0 }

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

// disconnectNewest hangs up on the newest client of an account, or with "" of all.
func (s *EmbeddedServer) disconnectNewest(account string) {
	if clients := s.socketClients(server.ConnzOptions{Account: account}); len(clients) > 0 {
		_ = s.server.DisconnectClientByID(clients[len(clients)-1].Cid) // It fails only if the client has left.
	}
}

// readGreeting takes the server's first line from a new connection, and returns the id that it gives that.
func readGreeting(conn net.Conn) (uint64, error) {
	if err := conn.SetReadDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return 0, err
	}
	greeting, readErr := bufio.NewReader(conn).ReadBytes('\n')
	var info server.Info
	parseErr := json.Unmarshal(bytes.TrimPrefix(greeting, []byte("INFO")), &info)
	return info.CID, errors.Join(readErr, parseErr)
}
