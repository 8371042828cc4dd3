package transport_test

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// A server hangs up on a message above its new limit, and nats.go does not come back from that.
func TestTrafficResumesAfterTheServerHasClosedConnectionsForGood(t *testing.T) {
	x := startExternal(t)
	c := attachAll(t, x)
	c.flush()
	check(t, x.server.ReloadOptions(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, MaxPayload: 4 << 10}))
	for i, class := range classes {
		frame := noise(64<<10, byte(i))
		c.until("the frame arrives", func() bool {
			c.a.Send("b", class, frame)
			return c.b.has(frame)
		})
	}
	c.flush()
}
