package nats

import "github.com/nats-io/nats-server/v2/server"

// EachPending calls visit for each client on a socket for which the server holds bytes.
// queued counts the payloads of all messages that the client has ever been given, sent or not.
func (s *EmbeddedServer) EachPending(visit func(client uint64, queued, unsent int64)) {
	for _, conn := range s.socketClients(server.ConnzOptions{}) {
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
	for _, socket := range s.socketsOf(list.Conns) {
		freed = socket.CloseWrite() == nil
		_ = socket.Close() // Nothing was written through it.
	}
	return freed
}
