// Package nats carries frames between nodes over core NATS, and can embed the server that does it.
//
// Usually each node runs an [EmbeddedServer], and these form a NATS cluster. Start at [StartEmbedded], then
// [EmbeddedServer.Endpoint]. Three facts about the NATS server shape the design:
//
//   - A queue group spreads one connection's requests over all nodes, stopped ones included, which breaks their
//     order. So only frames cross routes, and a client is served by the node that it is connected to.
//   - Within one account, a client can have a reply sent to any subject, read the replies of others, and set
//     the header Nats-Request-Info. So data, heartbeats and each user have an account of their own.
//   - A destination that has stopped reading slows all traffic on a connection. So each peer has its own [sender].
//
// The nodes can also use an [External] server. There they share an account with whoever
// else uses it, so all that passes between them is encrypted with the cluster key.
package nats

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/detq/detq/transport"
)

// ClientWriteTimeout is how long the server waits for a client to take any of what it has been sent.
const ClientWriteTimeout = 30 * time.Second

const (
	maxSubscriptions = 10_000 // Of one connection.
	// maxSubjectWords bounds what one subscription takes. The longest prefix and topic name have 100 words each.
	maxSubjectWords  = 255
	handshakeTimeout = 5 * time.Second // For a TLS handshake.
	startTimeout     = 20 * time.Second
	shutdownTimeout  = 2 * time.Second
	// ownReconnectInterval is the time between the node's attempts to connect to its own server.
	ownReconnectInterval = 100 * time.Millisecond
	// endpointConnections are those on which the node receives from its peers.
	endpointConnections = 2
)

// EmbeddedConfig describes an [EmbeddedServer]. Addresses are HOST:PORT.
type EmbeddedConfig struct {
	Name      string
	Listen    string // For clients. Port 0 picks a free one.
	Cluster   string // For peers. Empty for a lone node.
	Advertise string
	Join      []string
	// ClientAdvertise, unless empty, is what clients are told in place of Listen. Without a port it takes Listen's.
	ClientAdvertise string
	// Key is what embedded servers must share to have a route. Without TLS, one who
	// can read a route learns a password that opens another, though not the key.
	Key []byte
	// Unlisted keeps Listen from the clients of other embedded servers, and theirs from this embedded server's.
	Unlisted bool
	Logger   *slog.Logger

	Access
	Prefix         string // Of the clients' subjects.
	MaxConnections int    // Of each user. Zero is as many as the server takes.
	MaxSockets     int    // Of all clients, logged in or not. Zero is the server's default.
	// PendingBytes is the most that the server queues for one connection before it cuts that off. Zero is the server's default.
	PendingBytes int
	MaxBrakes    int // How many of the [Brake]s may be applied at once. Each takes most of PendingBytes. Zero is one.
}

// An EmbeddedServer is a NATS server that runs inside the node's process.
type EmbeddedServer struct {
	server        *server.Server
	cfg           EmbeddedConfig
	routePassword string
	// clientAddress is kept here, since the server forgets it when it stops listening.
	clientAddress string
	// serverName is unique. Servers of one name do not connect, and two processes for one node must meet to find that out.
	serverName string
	// The two passwords must differ. The server fills in the second for a client that gives
	// none, and keeps it if the client then names another user.
	ownPassword, anyonePassword string
	// maxClients is the server's limit, in which the node's own connections count too.
	maxClients int
	brakeSlots brakeSlots

	// A reload authorises every connection again, and would take one of ours that has
	// yet to give its name for a client. So connecting holds mu too, for reading.
	mu      sync.RWMutex
	routes  []string
	routing routing
	access  Access
	spares  chan *nats.Conn // Nil until [EmbeddedServer.BeginLameDuck].
}

// StartEmbedded starts a server, and returns when it listens.
func StartEmbedded(cfg EmbeddedConfig) (*EmbeddedServer, error) {
	routeKey, err := deriveKey(cfg.Key, routePurpose)
	if err != nil {
		return nil, err
	}
	cfg.Join = slices.Clone(cfg.Join)
	cfg.MaxConnections = cmp.Or(cfg.MaxConnections, server.DEFAULT_MAX_CONNECTIONS)
	cfg.PendingBytes = cmp.Or(cfg.PendingBytes, server.MAX_PENDING_SIZE)
	s := &EmbeddedServer{
		cfg:            cfg,
		routePassword:  hex.EncodeToString(routeKey),
		serverName:     cfg.Name + "-" + rand.Text()[:6],
		ownPassword:    rand.Text(),
		anyonePassword: rand.Text(),
		access:         cfg.Access,
		brakeSlots:     brakeSlots{taken: make(chan struct{}, max(cfg.MaxBrakes, 1))},
		maxClients:     cmp.Or(cfg.MaxSockets, server.DEFAULT_MAX_CONNECTIONS) + max(len(cfg.Users), 1) + endpointConnections,
	}
	s.routing.self = cfg.Advertise
	s.routes = s.wantedRoutes()
	opts, err := s.options(s.routes, s.access)
	if err != nil {
		return nil, err
	}
	s.server, err = server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("set up NATS: %w", err)
	}
	if len(s.access.Users) == 0 {
		// Set before NewServer, this would keep the server from indexing opts.Users. It needs them to let in a client
		// that sends no CONNECT, and to keep its clients through a reload. Reloads keep this setting.
		opts.CustomClientAuthentication = openLogin{s}
	}
	log := &serverLog{logger: cfg.Logger, refused: newWarning(cfg.Logger), overrun: newWarning(cfg.Logger), fatal: make(chan error, 1)}
	s.server.SetLogger(log, false, false)
	s.server.Start()
	deadline := time.Now().Add(startTimeout)
	for !s.server.ReadyForConnections(time.Millisecond) {
		select {
		case err = <-log.fatal:
		default:
			if time.Now().After(deadline) {
				err = errors.New("it did not start listening")
			}
		}
		if err != nil {
			s.Shutdown()
			return nil, fmt.Errorf("start NATS: %w; check --listen and --cluster", err)
		}
	}
	s.clientAddress = s.server.Addr().String()
	return s, nil
}

func (s *EmbeddedServer) options(routes []string, access Access) (*server.Options, error) {
	opts := &server.Options{
		ServerName:      s.serverName,
		NoSigs:          true,
		NoSystemAccount: true,
		MaxPayload:      transport.EmbeddedPayloadBytes,
		MaxPending:      int64(s.cfg.PendingBytes),
		NoSublistCache:  true, // Each reply has a subject of its own, so the cache would only be filled and emptied.
		MaxSubs:         maxSubscriptions,
		MaxSubTokens:    maxSubjectWords,
		TLSConfig:       access.TLS.Clone(),
		TLSTimeout:      handshakeTimeout.Seconds(),
		AuthTimeout:     2 * handshakeTimeout.Seconds(),
	}
	opts.ClientAdvertise = s.cfg.ClientAdvertise
	opts.MaxConn = s.maxClients
	// After its grace period the server would close the node's own connections along with the clients'.
	opts.LameDuckGracePeriod = time.Hour
	opts.LameDuckDuration = 2 * time.Hour
	// By default, a client is cut off if all that is queued for it takes 10 seconds, as one large reply does on a
	// slow sender. With this policy it stays while it takes any bytes,
	// except under TLS, whose stream does not survive a timeout.
	opts.WriteDeadline = ClientWriteTimeout
	opts.WriteTimeout = server.WriteTimeoutPolicyRetry
	err := s.addAccounts(opts, access)
	if err != nil {
		return nil, err
	}
	opts.Host, opts.Port, err = splitAddress(s.cfg.Listen)
	if err != nil || s.cfg.Cluster == "" {
		return opts, err
	}
	return opts, s.addRouteOptions(opts, routes, access.TLS)
}

func splitAddress(address string) (string, int, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	port, err := strconv.Atoi(portText)
	if port == 0 {
		port = server.RANDOM_PORT
	}
	return host, port, err
}

// ClientAddress returns where clients connect.
func (s *EmbeddedServer) ClientAddress() string { return s.clientAddress }

// Endpoint attaches the node to the network. The receiver is called from several
// goroutines. While it blocks, the peers keep what they have to send.
func (s *EmbeddedServer) Endpoint(receiver transport.Receiver) (transport.Endpoint, error) {
	return newEndpoint(network{name: s.cfg.Name, roots: embeddedRoots, logger: s.cfg.Logger, connect: s.connectAsPeer}, receiver)
}

func (s *EmbeddedServer) connectAsPeer(class transport.Class) (*nats.Conn, error) {
	if class == transport.Heartbeat {
		return s.connect(heartbeatAccount)
	}
	if spare := s.takeSpare(); spare != nil {
		return spare, nil
	}
	return s.connect(dataAccount)
}

func (s *EmbeddedServer) connect(account string, more ...nats.Option) (*nats.Conn, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	opts := append(connectionOptions(s.cfg.Name, s.cfg.Logger.With("account", account)),
		nats.InProcessServer(ownDialer{s, account}), nats.UserInfo(ownUser(account), s.ownPassword),
		nats.IgnoreDiscoveredServers(), nats.Timeout(startTimeout), nats.CustomReconnectDelay(ownReconnectDelay))
	return nats.Connect("", append(opts, more...)...)
}

// ownReconnectDelay has the first attempt made at once, since clients find no responders until the connection is back.
func ownReconnectDelay(attempt int) time.Duration {
	if attempt == 1 {
		return 0
	}
	return ownReconnectInterval
}

// Shutdown closes all connections and stops the server.
func (s *EmbeddedServer) Shutdown() {
	for spare := s.takeSpare(); spare != nil; spare = s.takeSpare() {
		spare.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	done := make(chan struct{})
	go func() {
		s.server.Shutdown()
		s.server.WaitForShutdown()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(shutdownTimeout):
		// The server closes its listeners first, and then waits for writes to clients that do not read.
	}
}
