package nats

import (
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// closeInterval is how often a gentle close looks whether the server has let go of a socket.
const closeInterval = 5 * time.Millisecond

// A sharedSocket is a second descriptor for a client's connection, for what the server offers no way to do.
// The connection stays open until both it and the server have closed it.
type sharedSocket struct {
	*net.TCPConn
	serverHasIt func() bool
}

// socketsOf returns the sockets of some clients, as far as the system tells. The caller must close them.
func (s *EmbeddedServer) socketsOf(clients []*server.ConnInfo) []sharedSocket {
	remotes := map[netip.AddrPort]bool{}
	for _, client := range clients {
		if ip, err := netip.ParseAddr(client.IP); err == nil {
			remotes[netip.AddrPortFrom(ip.Unmap().WithZone(""), uint16(client.Port))] = true
		}
	}
	local, err := netip.ParseAddrPort(s.ClientAddress())
	if err != nil {
		return nil
	}
	return socketsOf(local.Port(), func(remote netip.AddrPort) bool { return remotes[remote] })
}

// closeGently waits for the server's last write, ends the stream, and drops what the client sends until that closes its end too.
// A socket that is closed while its client still sends is reset, which destroys the replies that the client has yet to read.
func (s sharedSocket) closeGently(deadline time.Time) {
	for s.serverHasIt() && time.Now().Before(deadline) {
		time.Sleep(closeInterval)
	}
	// Whatever fails here, the client has left or its time is up.
	_ = s.CloseWrite()
	_ = s.SetReadDeadline(deadline)
	_, _ = io.Copy(io.Discard, s.TCPConn)
	_ = s.Close()
}
