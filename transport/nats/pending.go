package nats

import (
	"math"

	"github.com/nats-io/nats-server/v2/server"
)

// EachPending calls visit for each client on a socket for which the server holds bytes.
// queued counts the payloads of all messages that the client has ever been given, sent or not.
func (s *EmbeddedServer) EachPending(visit func(client uint64, queued, unsent int64)) {
	all, err := s.server.Connz(&server.ConnzOptions{Limit: math.MaxInt32})
	if err != nil { // It fails only for options that make no sense.
		return
	}
	for _, conn := range all.Conns {
		if conn.Pending > 0 && conn.Port != 0 {
			visit(conn.Cid, conn.OutBytes, int64(conn.Pending))
		}
	}
}

// HangUp closes a client's connection, if that is still open. What is queued for it may stay in memory for [ClientWriteTimeout].
func (s *EmbeddedServer) HangUp(client uint64) {
	_ = s.server.DisconnectClientByID(client) // It fails only if the client has gone.
}
