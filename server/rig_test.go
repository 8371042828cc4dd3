package server_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/server"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for again, deadline := time.Tick(5*time.Millisecond), time.After(testTimeout); !holds(); {
		select {
		case <-again:
		case <-deadline:
			t.Fatal("waited in vain for ", what)
		}
	}
}

func fileWith(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// A rig is a real node, with all that it logs, and users that a test can change.
type rig struct {
	*server.Server
	t   *testing.T
	cfg server.Config

	mu    sync.Mutex
	log   bytes.Buffer
	users []server.User
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func secretOf(user string) string { return "s3cret-of-" + user }

var root = server.User{Name: "root", Admin: true, Publish: []string{">"}, Consume: []string{">"}}

func launch(t *testing.T, cfg server.Config, users ...server.User) *rig {
	t.Helper()
	r := &rig{t: t, cfg: cfg, users: users}
	if cfg.Data == "" {
		r.cfg.Data = t.TempDir()
	}
	r.cfg.HTTP = "127.0.0.1:0"
	r.cfg.Logger = slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r.cfg.Users = func() ([]server.User, error) {
		users := slices.Clone(r.users)
		for i := range users {
			if users[i].Secret == "" {
				users[i].Secret = secretOf(users[i].Name)
			}
		}
		return users, nil
	}
	var err error
	r.Server, err = server.Start(r.cfg)
	check(t, err)
	t.Cleanup(r.stop)
	return r
}

func (r *rig) stop() { check(r.t, r.Stop(context.Background())) }

func (r *rig) trust() *tls.Config {
	if r.cfg.TLSCA == "" {
		return nil
	}
	pem, err := os.ReadFile(r.cfg.TLSCA)
	check(r.t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	return config
}

// as connects as a user, or with "" as none.
func (r *rig) as(user string, more ...nats.Option) *nats.Conn {
	r.t.Helper()
	options := []nats.Option{nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}
	if user != "" {
		options = append(options, nats.UserInfo(user, secretOf(user)))
	}
	if r.cfg.TLSCA != "" {
		options = append(options, nats.Secure(r.trust()))
	}
	conn, err := nats.Connect(r.URL(), append(options, more...)...)
	check(r.t, err)
	r.t.Cleanup(conn.Close)
	return conn
}

func (r *rig) get(user, route string) (status int, body string) {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, r.HTTPURL()+route, nil)
	check(r.t, err)
	if name, secret, given := strings.Cut(user, ":"); given {
		request.SetBasicAuth(name, secret)
	} else if user != "" {
		request.SetBasicAuth(user, secretOf(user))
	}
	response, err := (&http.Transport{TLSClientConfig: r.trust(), DisableKeepAlives: true}).RoundTrip(request)
	check(r.t, err)
	text, err := io.ReadAll(response.Body)
	check(r.t, err)
	check(r.t, response.Body.Close())
	return response.StatusCode, string(text)
}

func (r *rig) awaitReady() {
	r.t.Helper()
	eventually(r.t, "/readyz to pass", func() bool {
		status, _ := r.get("", "/readyz")
		return status == http.StatusOK
	})
}

func ask(t *testing.T, conn *nats.Conn, subject, body string, header ...string) string {
	t.Helper()
	msg := &nats.Msg{Subject: "detq." + subject, Data: []byte(body), Header: nats.Header{}}
	for pair := range slices.Chunk(header, 2) {
		msg.Header.Add(pair[0], pair[1])
	}
	reply, err := conn.RequestMsg(msg, testTimeout)
	check(t, err)
	return string(reply.Data)
}

// receiptIn returns the first receipt in the reply to a fetch.
func receiptIn(t *testing.T, reply string) string {
	t.Helper()
	_, rest, found := strings.Cut(reply, `"receipt":"`)
	if !found {
		t.Fatalf("there is no message in %s", reply)
	}
	receipt, _, _ := strings.Cut(rest, `"`)
	return receipt
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in: %s", want, text)
		}
	}
}

func lacks(t *testing.T, what, text string, unwanted ...string) {
	t.Helper()
	for _, part := range unwanted {
		if strings.Contains(text, part) {
			t.Errorf("%s has %q", what, part)
		}
	}
}
