package nats

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/transport"
)

const (
	dialTimeout   = 5 * time.Second
	reconnectWait = 250 * time.Millisecond
	// A server that has vanished without closing is left after three of these, or after
	// a write has taken writeTimeout. The defaults of nats.go come to minutes.
	pingInterval = 3 * time.Second
	writeTimeout = 10 * time.Second
	// minPayloadBytes keeps a part from being mostly overhead.
	minPayloadBytes = 1 << 10
)

// ExternalConfig describes an [External].
type ExternalConfig struct {
	URL    string // One or several with commas between, each perhaps with user:secret@.
	Name   string // Of the node.
	Prefix string // Of detq's subjects. Clusters with different ones can share a server.
	// Key encrypts what peers send each other. If it is empty, anyone who can use the
	// server can read and forge that.
	Key         []byte
	Credentials string      // The path of a NATS .creds file, or "".
	TLS         *tls.Config // Unless nil, for a server that asks for TLS, or a URL that does.
	Logger      *slog.Logger
}

// An External is a NATS server, or a cluster of them, that somebody else runs.
type External struct {
	cfg       ExternalConfig
	hosts     string // The URL without its secrets.
	encrypter encrypter
	monitor   *nats.Conn // Knows the server's limits, and reports outages for all connections.

	mu     sync.Mutex
	conns  []*nats.Conn
	closed bool
}

// DialExternal connects to a server, and fails if none answers. Later outages are waited out.
func DialExternal(cfg ExternalConfig) (_ *External, err error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	x := &External{cfg: cfg}
	x.hosts, err = hostsOf(cfg.URL)
	if err != nil {
		return nil, err
	}
	x.encrypter, err = newEncrypter(cfg.Key)
	if err != nil {
		return nil, err
	}
	x.monitor, err = x.connect(
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			cfg.Logger.Warn("lost the connection to NATS; trying again until it is back", "event", "nats_lost", "servers", x.hosts, "error", err)
		}),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			cfg.Logger.Info("connected to NATS again", "event", "nats_back", "server", conn.ConnectedAddr())
		}))
	if err != nil {
		return nil, err
	}
	if limit := x.MaxPayload(); limit < minPayloadBytes {
		x.Shutdown()
		return nil, fmt.Errorf("NATS at %s has a max_payload of %d bytes; raise it to at least %d", x.hosts, limit, minPayloadBytes)
	}
	return x, nil
}

func (cfg ExternalConfig) check() error {
	words := strings.Split(cfg.Prefix, ".")
	switch {
	case !isWord(cfg.Name) || cfg.Name == everyone:
		return fmt.Errorf("%q cannot name a node in a subject; use one word without dots or wildcards", cfg.Name)
	case slices.ContainsFunc(words, func(word string) bool { return !isWord(word) }):
		return fmt.Errorf("%q cannot be the prefix of subjects; use words without wildcards, with dots between", cfg.Prefix)
	case words[0]+"." == subjectRoot:
		return fmt.Errorf("the prefix %q lies among the subjects of peers; choose another", cfg.Prefix)
	}
	return nil
}

// Endpoint attaches the node to the network, as [EmbeddedServer.Endpoint] does.
func (x *External) Endpoint(receiver transport.Receiver) (transport.Endpoint, error) {
	return newEndpoint(network{
		name: x.cfg.Name, roots: externalRoots(x.cfg.Prefix), encrypter: x.encrypter, logger: x.cfg.Logger,
		connect: func(transport.Class) (*nats.Conn, error) { return x.connect() },
	}, receiver)
}

// ConnectAsFrontend returns a new connection, for the edge that serves clients.
func (x *External) ConnectAsFrontend(more ...nats.Option) (*nats.Conn, error) {
	return x.connect(more...)
}

// MaxPayload returns the server's limit on headers and body, as of the last connect.
func (x *External) MaxPayload() int { return int(x.monitor.MaxPayload()) }

func (x *External) connect(more ...nats.Option) (*nats.Conn, error) {
	opts := append(connectionOptions(x.cfg.Name, x.cfg.Logger),
		nats.Timeout(dialTimeout), nats.ReconnectWait(reconnectWait), nats.PingInterval(pingInterval),
		nats.FlusherTimeout(writeTimeout), nats.ReconnectOnFlusherError())
	if x.cfg.Credentials != "" {
		opts = append(opts, credentialsFrom(x.cfg.Credentials))
	}
	opts = append(opts, func(o *nats.Options) error {
		o.TLSConfig = x.cfg.TLS.Clone()
		return nil
	})
	conn, err := nats.Connect(x.cfg.URL, append(opts, more...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w; check that it runs there, and the URL and credentials", x.hosts, err)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		conn.Close()
		return nil, errors.New("connect to NATS: the node is shutting down")
	}
	x.conns = append(slices.DeleteFunc(x.conns, (*nats.Conn).IsClosed), conn)
	return conn, nil
}

// Shutdown closes all connections. Close the endpoint first, so that it can send what it holds.
func (x *External) Shutdown() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, conn := range x.conns {
		conn.Close()
	}
	x.conns = nil
	x.closed = true
}
