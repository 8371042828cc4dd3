package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node/policy"
)

// ErrConfig marks an error in a [Config] itself, as opposed to one met on starting.
var ErrConfig = errors.New("bad settings")

// Config describes a node. Addresses are HOST:PORT. Each field is the flag of
// "detq serve" with the same name, and errors speak of the flags.
type Config struct {
	Data   string // The data directory. Required.
	Node   string // Empty keeps the name that the data directory has, or makes one up.
	Listen string // For NATS clients. Empty picks a free port on loopback.
	HTTP   string // For SQS, health checks, metrics and the page. Empty serves none.
	Pprof  bool   // Also serve Go's profiles there.

	// AllowHosts is --allow-host: more names by which HTTP clients may call a node without users.
	AllowHosts []string

	// ClientAdvertise is the address at which the clients of other nodes are told to find this one.
	// Empty means a name from the certificate that leads to Listen, or else Listen.
	ClientAdvertise string

	Cluster        string   // For peers. Empty for a lone node.
	Advertise      string   // How peers reach Cluster, if that is not plain from Join.
	Join           []string // The Cluster addresses of all nodes, or of some that are members. With NATS, their names.
	ClusterKeyFile string   // Holds a secret that all nodes share.

	// HoldVersion keeps the cluster's version from rising, so that its nodes can go back to the last release.
	HoldVersion bool

	Zone  string   // Replicas spread over zones.
	Roles []string // Empty for all.

	NATS      string // URLs of a server to use in place of the embedded one, with commas between.
	NATSCreds string // A credentials file for it.

	// Users, unless nil, is called at the start and by [Server.Reload]. Without any, whoever can connect may do everything.
	Users                  func() ([]User, error)
	TLSCert, TLSKey, TLSCA string // PEM files.
	EncryptionKeyFile      string

	// Zero stands for the default.
	MaxConnections      int   // Bounds each user's connections to NATS, and all connections to HTTP.
	Memory              int64 // The node's budget, in bytes. See [Server.GovernRuntime].
	RebuildAfter        time.Duration
	MoveRate, ScrubRate int64         // Bytes a second.
	ScrubRest           time.Duration // From the end of one check of the files to the start of the next.

	SQSAccount string       // Twelve digits, for queues' URLs and ARNs. Empty means 123456789012.
	Prefix     string       // What all subjects begin with. Empty means "detq".
	NoTLS      bool         // Allows users without TLS beyond loopback, as behind a proxy that ends it.
	Insecure   bool         // Allows listening beyond loopback without users, a cluster key or TLS.
	Logger     *slog.Logger // Nil logs nothing. The node never waits for it, and drops lines if it falls far behind.
}

// settings are a [Config] that has been checked and has its defaults filled in, with all that follows from it.
type settings struct {
	Config
	roles   wire.Roles
	key     []byte // The cluster key, or nil.
	hosts   hostNames
	limits  machine.Limits
	sockets policy.Sockets
	peers   joinState
}

// A listenFlag is an address to listen on, with the flag that gave it.
type listenFlag struct{ flag, address string }

func (c *settings) listeners() []listenFlag {
	all := []listenFlag{{"--listen", c.Listen}, {"--http", c.HTTP}, {"--cluster", c.Cluster}}
	if c.NATS != "" {
		all = []listenFlag{{"--http", c.HTTP}}
	}
	return slices.DeleteFunc(all, func(l listenFlag) bool { return l.address == "" })
}

// complete checks the config and fills in what is left to default.
func (c *settings) complete() error {
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:0")
	c.Prefix = cmp.Or(c.Prefix, "detq")
	c.SQSAccount = cmp.Or(c.SQSAccount, "123456789012")
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	switch {
	case c.Data == "":
		return errors.New("there is no data directory; give --data")
	case c.Node != "" && api.CheckName("node", c.Node) != nil:
		return api.CheckName("node", c.Node)
	case api.CheckTopicName(c.Prefix) != nil || strings.HasPrefix(c.Prefix, "_"):
		return fmt.Errorf("%q cannot be the prefix of subjects; use words of A-Z a-z 0-9 _ - with dots between, not starting with _",
			c.Prefix)
	case len(c.SQSAccount) != 12 || strings.Trim(c.SQSAccount, "0123456789") != "":
		return fmt.Errorf("--sqs-account is %s; give twelve digits", api.Quote(c.SQSAccount))
	case c.NoTLS && c.TLSCert != "" && c.NATS == "":
		return errors.New("--no-tls and --tlscert contradict each other; leave one out")
	case c.Cluster != "" && len(c.Join) == 0:
		return errors.New("--cluster needs --join; list the --cluster addresses of all nodes there")
	case c.Cluster == "" && c.NATS == "" && (len(c.Join) > 0 || c.Advertise != ""):
		return errors.New("--join and --advertise need --cluster; give the address on which this node listens for peers")
	}
	for _, l := range c.listeners() {
		if _, err := checkAddress(l.flag, l.address, l.flag != "--cluster"); err != nil {
			return err
		}
	}
	for _, step := range []func() error{c.completeRoles, c.completeLimits, c.completeMemory, c.readKey, c.completeJoin, c.checkExternal} {
		err := step()
		if err != nil {
			return err
		}
	}
	return nil
}

// completeJoin checks --join, whose entries are addresses with --cluster and names with --nats.
func (c *settings) completeJoin() error {
	switch {
	case c.Cluster != "":
		return c.completePeers()
	case c.NATS != "":
		return c.completeNames()
	default:
		return nil
	}
}

func (c *settings) completeRoles() (err error) {
	c.roles, err = wire.ParseRoles(c.Roles)
	if err != nil {
		return fmt.Errorf("--roles: %w", err)
	}
	switch {
	case c.roles != 0 && len(c.Join) == 0:
		return errors.New("a lone node needs every role; leave --roles out, or give it a cluster with --join")
	case c.Zone != "" && api.CheckName("zone", c.Zone) != nil:
		return api.CheckName("zone", c.Zone)
	default:
		return nil
	}
}

func (c *settings) completeLimits() error {
	const minRate, minRebuildAfter = 64 << 10, time.Second
	const defaultConnections, maxConnections = 10_000, 60_000
	l := machine.DefaultLimits()
	l.ScrubRest = cmp.Or(c.ScrubRest, l.ScrubRest)
	l.RebuildAfter = cmp.Or(c.RebuildAfter, l.RebuildAfter)
	l.MoveRate = cmp.Or(int(c.MoveRate), l.MoveRate)
	l.ScrubRate = cmp.Or(int(c.ScrubRate), l.ScrubRate)
	c.MaxConnections = cmp.Or(c.MaxConnections, defaultConnections)
	c.limits = l
	switch {
	case c.MaxConnections < 1 || c.MaxConnections > maxConnections:
		return fmt.Errorf("--max-connections is %d; give 1 to %d", c.MaxConnections, maxConnections)
	case l.RebuildAfter < minRebuildAfter:
		return fmt.Errorf("--rebuild-after is %s, in which a node cannot even be known to be down; give at least %s",
			l.RebuildAfter, minRebuildAfter)
	case l.ScrubRest < time.Second:
		return fmt.Errorf("--scrub-rest is %s, but each pass writes a checkpoint; give at least 1s", l.ScrubRest)
	case min(l.MoveRate, l.ScrubRate) < minRate:
		return fmt.Errorf("--move-rate and --scrub-rate are in bytes a second; give at least %s", api.Size(minRate))
	default:
		return nil
	}
}

func (c *settings) readKey() error {
	const minBytes, maxBytes = 16, 4096
	if c.ClusterKeyFile == "" {
		return nil
	}
	key, err := readSecret("--cluster-key-file", c.ClusterKeyFile)
	c.key = []byte(key)
	if err == nil && (len(key) < minBytes || len(key) > maxBytes) {
		return fmt.Errorf("--cluster-key-file %s must hold a secret of %d to %d bytes; make one with: openssl rand -hex 32",
			c.ClusterKeyFile, minBytes, maxBytes)
	}
	return err
}

// checkExposure refuses to let strangers in, or to let them read the users' secrets.
func (c *settings) checkExposure(creds *credentials) error {
	const anyway = ", or use 127.0.0.1, or add --insecure on a network that you trust"
	if c.Insecure {
		return nil
	}
	for _, l := range c.listeners() {
		host, _ := checkAddress(l.flag, l.address, true) // The address has been checked.
		switch {
		case isLoopback(host):
		case creds.grants == nil:
			return fmt.Errorf("%s %s is not on loopback, and anyone who reaches it can read and change everything; "+
				"add [[users]] to a --config file"+anyway, l.flag, l.address)
		case c.key == nil && c.Cluster != "":
			return fmt.Errorf("%s %s is not on loopback, and any node can join the cluster; "+
				"give all nodes the same --cluster-key-file"+anyway, l.flag, l.address)
		case c.TLSCert == "" && !c.NoTLS:
			return fmt.Errorf("%s %s is not on loopback, and without TLS the network can read secrets and messages; "+
				"give --tlscert and --tlskey, or add --no-tls if a proxy or the network encrypts them", l.flag, l.address)
		}
	}
	return nil
}

// Check returns the error that [Start] would, as far as the settings and the files that they name can tell. It starts nothing.
func (c Config) Check() error {
	_, _, err := c.resolve()
	return err
}

// resolve checks the config, reads the files that it names, and works out all that follows from it.
func (c Config) resolve() (settings, *credentials, error) {
	cfg := settings{Config: c}
	creds, err := cfg.completeAll()
	if err != nil {
		return cfg, nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	cfg.sockets = cfg.clientListeners().Share(descriptorLimit())
	if c.NATS != "" && creds.grants != nil {
		cfg.Logger.Warn("with --nats, users guard only HTTP; that server's own permissions must guard the subjects", "event",
			"users_external")
	}
	return cfg, creds, nil
}

func (c *settings) completeAll() (*credentials, error) {
	err := c.complete()
	if err != nil {
		return nil, err
	}
	creds, err := c.loadCredentials()
	if err != nil {
		return nil, err
	}
	err = c.checkExposure(creds)
	if err != nil {
		return nil, err
	}
	err = c.completeHosts()
	if err != nil {
		return nil, err
	}
	return creds, c.completeClientAdvertise(creds.nats.TLS)
}
