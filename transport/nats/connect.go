package nats

import (
	"log/slog"

	"github.com/nats-io/nats.go"
)

const connectionNamePrefix = "detq "

// connectionOptions are those of every connection that a node makes.
func connectionOptions(node string, logger *slog.Logger) []nats.Option {
	trouble := newWarning(logger)
	return []nats.Option{
		nats.Name(connectionNamePrefix + node), nats.NoEcho(), nats.MaxReconnects(-1),
		// What is buffered during a reconnect would arrive after its sender has given up.
		nats.ReconnectBufSize(-1),
		// A server may come back before its users are set up.
		nats.IgnoreAuthErrorAbort(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			trouble.warn("trouble on a connection to NATS", "event", "nats_trouble", "error", err)
		}),
		// With this, the next handler hears only of errors after which nats.go gives up, such as a max_payload
		// that was lowered under a live connection. The connection's owner then makes another.
		nats.NoCallbacksAfterClientClose(),
		nats.ClosedHandler(func(conn *nats.Conn) {
			logger.Warn("NATS has closed one of this node's connections; making another", "event", "nats_closed", "error", conn.LastError())
		}),
	}
}
