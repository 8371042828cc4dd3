package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// ErrConfig marks an error in a [Config] itself, as opposed to one met on starting.
var ErrConfig = errors.New("bad settings")

// Config describes a node. Addresses are HOST:PORT. Each field is the flag of
// "detq serve" with the same name, and errors speak of the flags.
type Config struct {
	Data   string // The data folder. Required.
	Node   string // Empty keeps the folder's name, or makes one up.
	Listen string // For NATS clients. Empty picks a free port on loopback.
	HTTP   string // For health checks and metrics. Empty serves none.
	Pprof  bool   // Also serve Go's profiles there.

	Cluster        string   // For peers. Empty for a lone node.
	Advertise      string   // How peers reach Cluster, if that is not plain from Join.
	Join           []string // The Cluster addresses of all nodes, or of some that are members. With NATS, their names.
	ClusterKeyFile string   // Holds a secret that all nodes share.

	Zone  string   // Replicas spread over zones.
	Roles []string // Empty for all.

	NATS      string // URLs of a server to use in place of the embedded one, with commas between.
	NATSCreds string // A credentials file for it.

	// Zero stands for the default.
	RebuildAfter        time.Duration
	MoveRate, ScrubRate int64 // Bytes a second.

	Prefix   string       // Of the subjects. Empty means "detq".
	Insecure bool         // Allows listening beyond loopback.
	Logger   *slog.Logger // Nil logs nothing.
}

// settings are a checked Config.
type settings struct {
	Config
	roles  wire.Roles
	key    []byte
	limits machine.Limits
}

type listener struct{ flag, address string }

func (c *settings) listeners() []listener {
	all := []listener{{"--listen", c.Listen}, {"--http", c.HTTP}, {"--cluster", c.Cluster}}
	if c.NATS != "" {
		all = []listener{{"--http", c.HTTP}}
	}
	return slices.DeleteFunc(all, func(l listener) bool { return l.address == "" })
}

// complete checks the config and fills in what is left to default.
func (c *settings) complete() error {
	c.Listen, c.Prefix = cmp.Or(c.Listen, "127.0.0.1:0"), cmp.Or(c.Prefix, "detq")
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	switch {
	case c.Data == "":
		return errors.New("there is no data folder; give --data")
	case c.Node != "" && api.CheckName("node", c.Node) != nil:
		return api.CheckName("node", c.Node)
	case api.CheckTopicName(c.Prefix) != nil || strings.HasPrefix(c.Prefix, "_"):
		return fmt.Errorf("%q cannot be the prefix of subjects; use words of A-Z a-z 0-9 _ - with dots between, not starting with _", c.Prefix)
	case c.Cluster != "" && len(c.Join) == 0:
		return errors.New("--cluster needs --join; list the --cluster addresses of all nodes there")
	case c.Cluster == "" && c.NATS == "" && (len(c.Join) > 0 || c.Advertise != ""):
		return errors.New("--join and --advertise need --cluster; give the address on which this node listens for peers")
	}
	for _, l := range c.listeners() {
		host, err := checkAddress(l.flag, l.address, l.flag != "--cluster")
		if err != nil {
			return err
		}
		if !c.Insecure && !isLoopback(host) {
			return fmt.Errorf("%s %s is not on loopback, and anyone who reaches it can read and change everything; "+
				"use 127.0.0.1, or add --insecure on a network that you trust", l.flag, l.address)
		}
	}
	if err := cmp.Or(c.completeRoles(), c.completeLimits(), c.readKey()); err != nil {
		return err
	}
	switch {
	case c.Cluster != "":
		return cmp.Or(c.completePeers(), c.checkExternal())
	case c.NATS != "":
		return cmp.Or(c.completeNames(), c.checkExternal())
	default:
		return c.checkExternal()
	}
}

func (c *settings) completeRoles() (err error) {
	if c.roles, err = wire.ParseRoles(c.Roles); err != nil {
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
	const leastRate, leastRebuild = 64 << 10, time.Second
	l := machine.DefaultLimits()
	l.RebuildAfter = cmp.Or(c.RebuildAfter, l.RebuildAfter)
	l.MoveRate, l.ScrubRate = cmp.Or(int(c.MoveRate), l.MoveRate), cmp.Or(int(c.ScrubRate), l.ScrubRate)
	switch c.limits = l; {
	case l.RebuildAfter < leastRebuild:
		return fmt.Errorf("--rebuild-after is %s, in which a node cannot even be known to be down; give at least %s", l.RebuildAfter, leastRebuild)
	case min(l.MoveRate, l.ScrubRate) < leastRate:
		return fmt.Errorf("--move-rate and --scrub-rate are in bytes a second; give at least %s", api.Size(leastRate))
	default:
		return nil
	}
}

func (c *settings) readKey() error {
	const leastBytes, mostBytes = 16, 4096
	if c.ClusterKeyFile == "" {
		return nil
	}
	file, err := os.Open(c.ClusterKeyFile)
	if err == nil {
		c.key, err = io.ReadAll(io.LimitReader(file, mostBytes+1))
		_ = file.Close() // Nothing was written.
	}
	if err != nil {
		return fmt.Errorf("--cluster-key-file: %w; give a file that this node can read", err)
	}
	size := len(c.key)
	// Editors add line ends and byte order marks, and the copies on two nodes must still agree.
	if c.key = bytes.TrimSpace(bytes.TrimPrefix(c.key, []byte("\ufeff"))); len(c.key) < leastBytes || size > mostBytes {
		return fmt.Errorf("--cluster-key-file %s must hold a secret of %d to %d bytes; make one with: openssl rand -hex 32",
			c.ClusterKeyFile, leastBytes, mostBytes)
	}
	return nil
}
