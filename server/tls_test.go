package server_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/testutil/slow"
	"github.com/detq/detq/internal/testutil/testcert"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

func withTLS(t *testing.T, cfg server.Config) server.Config {
	t.Helper()
	files, err := testcert.Write(t.TempDir())
	check(t, err)
	cfg.TLSCA = files.CA
	cfg.TLSCert = files.Cert
	cfg.TLSKey = files.Key
	return cfg
}

// sendWithoutTLS returns all that comes back until the other side hangs up.
func sendWithoutTLS(t *testing.T, url, text string) string {
	t.Helper()
	_, address, _ := strings.Cut(url, "://")
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	check(t, err)
	defer func() { _ = conn.Close() }()
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	_, err = io.WriteString(conn, text)
	check(t, err)
	answer, _ := io.ReadAll(conn) // It may be reset.
	return string(answer)
}

func TestTLSCoversClientsAndHTTP(t *testing.T) {
	r, conn := withTopics(t, withTLS(t, server.Config{}))
	if _, err := conn.TLSConnectionState(); err != nil {
		t.Error(err)
	}
	login := `CONNECT {"user":"root","pass":"` + secretOf("root") + `"}` + "\r\nPING\r\nBYE\r\n"
	lacks(t, "the answer without TLS", sendWithoutTLS(t, r.URL(), login), "PONG")
	lacks(t, "the answer without TLS", sendWithoutTLS(t, r.HTTPURL(), "GET /healthz HTTP/1.0\r\n\r\n"), "200")

	_, err := testcert.Write(filepath.Dir(r.cfg.TLSCA)) // From here on, the rig trusts only the new authority.
	check(t, err)
	check(t, r.Reload())
	expect(t, r.as("root"), "pub.orders", "m", `"seq":1`)
	expect(t, conn, "pub.orders", "m", `"seq":2`)
	_, metrics := r.get("root", "/metrics")
	contains(t, metrics, "detq_tls_expiry_timestamp_seconds")
}

func TestPeersMustPresentACertificate(t *testing.T) {
	join := []string{testport.Reserve(t), testport.Reserve(t)}
	cfg := withTLS(t, server.Config{Cluster: join[0], Join: join})
	a := launch(t, cfg)
	for files, welcome := range map[*server.Config]bool{nil: false, new(withTLS(t, cfg)): false, &cfg: true} {
		config := a.trust()
		if files != nil {
			pair, err := tls.LoadX509KeyPair(files.TLSCert, files.TLSKey)
			check(t, err)
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
		var line string
		conn, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", join[0])
		if err == nil {
			line, err = bufio.NewReader(conn).ReadString('\n')
			_ = conn.Close()
		}
		if strings.HasPrefix(line, "INFO") != welcome {
			t.Errorf("a peer that is welcome (%t) got %q, %v", welcome, line, err)
		}
	}
	cfg.Cluster = join[1]
	b := launch(t, cfg).as("")
	eventually(t, "a cluster over TLS", func() bool { return strings.Contains(ask(t, b, "admin.cluster.init", ""), "manager_voters") })

	cfg.Data = t.TempDir()
	cfg.TLSCA = withTLS(t, cfg).TLSCA
	if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), "peers would refuse") {
		t.Errorf("a certificate of another authority: got %v", err)
	}
}

func TestANodeWithoutTheClusterKeyCannotJoin(t *testing.T) {
	slow.Test(t)
	first := testport.Reserve(t)
	key := fileWith(t, "the key of the cluster\r\n")
	a := launch(t, server.Config{Node: "a", Cluster: first, Join: []string{first}, ClusterKeyFile: key})
	conn := a.as("")
	expect(t, conn, "admin.cluster.init", "", "manager_voters")
	for name, key := range map[string]string{"keyless": "", "mistaken": fileWith(t, "the key of another one")} {
		r := launch(t, server.Config{Node: name, Cluster: testport.Reserve(t), Join: []string{first}, ClusterKeyFile: key})
		eventually(t, "the refusal", func() bool { return strings.Contains(r.logged(), "event=peer_refused") })
	}
	launch(t, server.Config{Node: "welcome", Cluster: testport.Reserve(t), Join: []string{first}, ClusterKeyFile: key})
	eventually(t, "the node with the key", func() bool { return strings.Contains(ask(t, conn, "admin.cluster.status", ""), "welcome") })
	lacks(t, "the cluster", ask(t, conn, "admin.cluster.status", ""), "keyless", "mistaken")
	lacks(t, "the log", a.logged(), "the key of", "detq:")
}

func TestTheLogQuotesNoSecretOfABrokenLogin(t *testing.T) {
	r := launch(t, server.Config{}, root)
	for _, text := range []string{`CONNECT {"user":"root","pass":"s3cret",}`, `CONNECT {"pass":"s3cret","user":7}`,
		`CONNEKT {"pass":"s3cret"}`} {
		sendWithoutTLS(t, r.URL(), text+"\r\n")
	}
	r.stop()
	lacks(t, "the log", r.logged(), "s3cret")
}

func TestConnectionsAreLimited(t *testing.T) {
	r := launch(t, server.Config{MaxConnections: 2}, root, shop)
	kept := []*nats.Conn{r.as("shop"), r.as("shop")}
	if conn, err := nats.Connect(r.URL(), nats.UserInfo("shop", secretOf("shop"))); err == nil ||
		!strings.Contains(err.Error(), "connections exceeded") {
		conn.Close()
		t.Errorf("a third connection: got %v", err)
	}
	check(t, r.Reload()) // That authorises them all again.
	for _, conn := range append(kept, r.as("root")) {
		expect(t, conn, "admin.cluster.status", "", "manager_voters")
	}

	var idle []net.Conn
	for range 2 {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.HTTPURL(), "http://"))
		check(t, err)
		idle = append(idle, conn)
	}
	if status, body := r.get("", "/healthz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "--max-connections") {
		t.Errorf("a third HTTP connection: got %d %s", status, body)
	}
	for _, conn := range idle {
		check(t, conn.Close())
	}
	eventually(t, "room again", func() bool {
		return strings.Contains(sendWithoutTLS(t, r.HTTPURL(), "GET /healthz HTTP/1.0\r\n\r\n"), "200 OK")
	})
}
