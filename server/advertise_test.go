package server_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/testutil/testcert"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

// loopbackDialer stands in for a DNS in which every name is this machine's.
type loopbackDialer struct{}

func (loopbackDialer) Dial(network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(context.Background(), network, "127.0.0.1:"+portOf(address))
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func TestAClientFailsOverBetweenNodesWithCertificatesOfTheirOwn(t *testing.T) {
	authority, err := testcert.NewAuthority(t.TempDir())
	check(t, err)
	join := []string{testport.Reserve(t), testport.Reserve(t), testport.Reserve(t)}
	var nodes []*rig
	for i, host := range []string{"a.test", "localhost", "c.test"} {
		files, err := authority.Sign(host, host)
		check(t, err)
		cfg := server.Config{Listen: testport.Reserve(t), Cluster: join[i], Join: join, TLSCA: files.CA, TLSCert: files.Cert, TLSKey: files.Key}
		if host != "localhost" { // That name resolves, so its node finds it in the certificate.
			cfg.ClientAdvertise = host + ":" + portOf(cfg.Listen)
		}
		nodes = append(nodes, launch(t, cfg))
	}
	conn, err := nats.Connect("tls://"+nodes[0].cfg.ClientAdvertise, nats.Secure(nodes[0].trust()), nats.SetCustomDialer(loopbackDialer{}),
		nats.SkipHostLookup(), nats.ReconnectWait(0), nats.ReconnectJitter(0, 0), nats.MaxReconnects(-1))
	check(t, err)
	defer conn.Close()
	eventually(t, "the client to learn of both others", func() bool { return len(conn.DiscoveredServers()) == 2 })

	for len(nodes) > 1 {
		first := slices.IndexFunc(nodes, func(r *rig) bool { return portOf(r.URL()) == portOf(conn.ConnectedAddr()) })
		before := conn.ConnectedServerId()
		nodes[first].stop()
		nodes = slices.Delete(nodes, first, first+1)
		eventually(t, "the client to move", func() bool { return !slices.Contains([]string{"", before}, conn.ConnectedServerId()) })
	}
}

func TestClientAdvertiseMustBeReachable(t *testing.T) {
	for _, cfg := range []server.Config{{ClientAdvertise: "a.test"}, {ClientAdvertise: "0.0.0.0:4222"},
		{ClientAdvertise: "a.test:1", NATS: "127.0.0.1:1"}} {
		cfg.Data = "unused"
		if err := cfg.Check(); !errors.Is(err, server.ErrConfig) || !strings.Contains(err.Error(), "--client-advertise") {
			t.Errorf("%s: got %v", cfg.ClientAdvertise, err)
		}
	}
}
