package nats

import (
	"math"
	"net/netip"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// EachPending calls visit for each client on a socket for which the server holds bytes.
// queued counts the payloads of all messages that the client has ever been given, sent or not.
func (s *EmbeddedServer) EachPending(visit func(client uint64, queued, unsent int64)) {
	for _, conn := range s.socketClients() {
		if conn.Pending > 0 {
			visit(conn.Cid, conn.OutBytes, int64(conn.Pending))
		}
	}
}

// HangUp closes a client's connection, if that is still open. It reports whether all that was queued for the client is freed at once.
// Otherwise that stays in memory for up to [ClientWriteTimeout].
//
// The server closes a connection only when its write has returned, and offers no way to interrupt that. So the socket is shut down beneath it.
func (s *EmbeddedServer) HangUp(client uint64) (freed bool) {
	list, err := s.server.Connz(&server.ConnzOptions{CID: client})
	if err != nil || len(list.Conns) == 0 {
		return true
	}
	_ = s.server.DisconnectClientByID(client) // It fails only if the client has gone.
	local, localErr := netip.ParseAddrPort(s.ClientAddress())
	ip, remoteErr := netip.ParseAddr(list.Conns[0].IP)
	if localErr != nil || remoteErr != nil {
		return false
	}
	return shutDownSocket(local.Port(), netip.AddrPortFrom(ip.Unmap().WithZone(""), uint16(list.Conns[0].Port)))
}

// SubscriptionCount returns how many subscriptions the server has in all. It takes no time for each connection.
func (s *EmbeddedServer) SubscriptionCount() int { return int(s.server.NumSubscriptions()) }

// EachSubscriber calls visit for each client on a socket, with the number of its subscriptions.
func (s *EmbeddedServer) EachSubscriber(visit func(client uint64, subscriptions int)) {
	for _, conn := range s.socketClients() {
		visit(conn.Cid, int(conn.NumSubs))
	}
}

func (s *EmbeddedServer) socketClients() []*server.ConnInfo {
	all, err := s.server.Connz(&server.ConnzOptions{Limit: math.MaxInt32})
	if err != nil { // It fails only for options that make no sense.
		return nil
	}
	return slices.DeleteFunc(all.Conns, func(conn *server.ConnInfo) bool { return conn.Port == 0 })
}
