// Package nats carries frames over core NATS, and embeds the server that does it.
//
// Each node runs one server, a [Hub], and the hubs form a NATS cluster. Clients,
// data and beats each have an account of their own, and only frames cross routes:
// a client's requests are served by the node that it is connected to, which is
// what keeps them in order. Start at [StartHub], then [Hub.Endpoint].
package nats

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	// maxPayloadBytes is well above the largest message, so that one which is too
	// large gets detq's error, and so that any reply to a fetch fits.
	maxPayloadBytes = 8 << 20
	startTime       = 20 * time.Second
)

// The accounts. Each has one user of the same name.
const (
	clientAccount = "clients"
	dataAccount   = "data"
	beatAccount   = "beats"
)

// HubConfig describes a [Hub]. Addresses are HOST:PORT.
type HubConfig struct {
	Name      string
	Listen    string // For clients. Port 0 picks a free one.
	Cluster   string // For peers. Empty for a lone node.
	Advertise string
	Join      []string
	Logger    *slog.Logger
}

// A Hub is an embedded NATS server.
type Hub struct {
	server *server.Server
	name   string
	secret string // Of the accounts that only this process may use.
	logger *slog.Logger
}

// StartHub starts a server, and returns when it listens.
func StartHub(cfg HubConfig) (*Hub, error) {
	h := &Hub{name: cfg.Name, secret: rand.Text(), logger: cfg.Logger}
	opts, err := h.options(cfg)
	if err != nil {
		return nil, err
	}
	if h.server, err = server.NewServer(opts); err != nil {
		return nil, fmt.Errorf("set up NATS: %w", err)
	}
	log := &hubLog{cfg.Logger, make(chan error, 1)}
	h.server.SetLogger(log, false, false)
	h.server.Start()
	for deadline := time.Now().Add(startTime); !h.server.ReadyForConnections(time.Millisecond); {
		select {
		case err = <-log.fatal:
		default:
			if time.Now().After(deadline) {
				err = errors.New("it did not start listening")
			}
		}
		if err != nil {
			h.Shutdown()
			return nil, fmt.Errorf("start NATS: %w; check --listen and --cluster", err)
		}
	}
	return h, nil
}

func (h *Hub) options(cfg HubConfig) (*server.Options, error) {
	opts := &server.Options{
		ServerName: cfg.Name, NoSigs: true, NoSystemAccount: true, NoAuthUser: clientAccount, MaxPayload: maxPayloadBytes,
	}
	for _, name := range []string{clientAccount, dataAccount, beatAccount} {
		account := server.NewAccount(name)
		opts.Accounts = append(opts.Accounts, account)
		opts.Users = append(opts.Users, &server.User{Username: name, Password: h.secret, Account: account})
	}
	var err error
	if opts.Host, opts.Port, err = splitAddress(cfg.Listen); err != nil || cfg.Cluster == "" {
		return opts, err
	}
	frames := &server.SubjectPermission{Allow: []string{subjectRoot + ">"}}
	opts.Cluster = server.ClusterOpts{
		Name: "detq", Advertise: cfg.Advertise, PoolSize: 1, PinnedAccounts: []string{dataAccount, beatAccount},
		Permissions: &server.RoutePermissions{Import: frames, Export: frames},
	}
	// A route that a server only hears of is not tried again once it fails, so all are explicit.
	for _, address := range cfg.Join {
		if address != cfg.Advertise {
			opts.Routes = append(opts.Routes, &url.URL{Scheme: "nats-route", Host: address})
		}
	}
	opts.Cluster.Host, opts.Cluster.Port, err = splitAddress(cfg.Cluster)
	return opts, err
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
func (h *Hub) ClientAddress() string { return h.server.Addr().String() }

// Listens reports whether a client of this hub subscribes to a subject.
func (h *Hub) Listens(subject string) bool {
	account, err := h.server.LookupAccount(clientAccount)
	return err != nil || account.SubscriptionInterest(subject)
}

// ConnectAsFrontend returns a connection among the clients, for the edge that serves them.
func (h *Hub) ConnectAsFrontend() (*nats.Conn, error) { return h.connect(clientAccount) }

func (h *Hub) connect(account string) (*nats.Conn, error) {
	return nats.Connect("", nats.InProcessServer(h.server), nats.UserInfo(account, h.secret), nats.Name("detq "+h.name),
		nats.NoEcho(), nats.IgnoreDiscoveredServers(), nats.Timeout(startTime),
		// What is buffered during a reconnect would arrive after its sender has given up.
		nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			h.logger.Warn("trouble on an internal connection", "account", account, "error", err)
		}))
}

// Shutdown closes all connections and stops the server.
func (h *Hub) Shutdown() {
	h.server.Shutdown()
	h.server.WaitForShutdown()
}

// hubLog passes on what the server says. Its errors are mostly about peers that
// are down, which the node reports better, so they are shown only when debugging.
type hubLog struct {
	logger *slog.Logger
	fatal  chan error
}

func (l *hubLog) Debugf(format string, v ...any) {
	l.logger.Debug("nats: " + fmt.Sprintf(format, v...))
}
func (l *hubLog) Tracef(format string, v ...any)  { l.Debugf(format, v...) }
func (l *hubLog) Noticef(format string, v ...any) { l.Debugf(format, v...) }
func (l *hubLog) Warnf(format string, v ...any)   { l.Debugf(format, v...) }
func (l *hubLog) Errorf(format string, v ...any)  { l.Debugf(format, v...) }

func (l *hubLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
