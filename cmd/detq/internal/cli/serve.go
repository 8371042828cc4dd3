package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/server"
)

func serveCommand() *cobra.Command {
	var cfg server.Config
	var verbose bool
	defaults := machine.DefaultLimits()
	rebuildAfter, moveRate, scrubRate := api.Duration(defaults.RebuildAfter), api.Size(defaults.MoveRate), api.Size(defaults.ScrubRate)
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node", Args: operands,
		Long: `Run a node. Without flags it is a whole queue of one node.

For a cluster, give every node --cluster and the same --join, then run
"detq cluster init" once. An empty node that finds a cluster at --join joins it.
Each flag can also be set as a variable, such as DETQ_DATA.
SIGTERM hands leadership to the other nodes before the process ends.`,
		Example: `  detq serve
  detq serve --node a --data a --listen 127.0.0.1:4222 --http 127.0.0.1:9324 \
    --cluster 127.0.0.1:6222 --join 127.0.0.1:6222,127.0.0.1:6223,127.0.0.1:6224`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg.Logger = newLogger(wantsJSON(cmd), verbose)
			cfg.RebuildAfter, cfg.MoveRate, cfg.ScrubRate = time.Duration(rebuildAfter), int64(moveRate), int64(scrubRate)
			if min(int64(cfg.RebuildAfter), cfg.MoveRate, cfg.ScrubRate) <= 0 {
				return usagef("--rebuild-after, --move-rate and --scrub-rate cannot be turned off; give each a value above zero")
			}
			if cfg.NATS != "" && cmd.Flags().Changed("listen") {
				cfg.Logger.Warn("--listen has no effect with --nats; clients connect to that server")
			}
			return serve(cmd, cfg)
		},
	}
	f := cmd.Flags()
	f.StringVar(&cfg.Data, "data", "detq-data", "data folder")
	f.StringVar(&cfg.Node, "node", "", "name of this node (default: the data folder's, or one made from its address)")
	f.StringVar(&cfg.Listen, "listen", defaultAddress, "address for NATS clients")
	f.StringVar(&cfg.HTTP, "http", "127.0.0.1:9324", `address for /healthz, /readyz and /metrics; "" for none`)
	f.BoolVar(&cfg.Pprof, "pprof", false, "also serve Go's profiles there, under /debug/pprof/")
	f.StringVar(&cfg.Cluster, "cluster", "", "address for peers; needs --join")
	f.StringSliceVar(&cfg.Join, "join", nil, "the --cluster addresses of all nodes, or of some members, with commas between; with --nats, their names")
	f.StringVar(&cfg.ClusterKeyFile, "cluster-key-file", "", "file with a secret that all nodes share")
	f.StringVar(&cfg.Zone, "zone", "", "label of what may fail together, such as a rack; replicas spread over zones")
	f.StringSliceVar(&cfg.Roles, "roles", nil, "some of frontend,broker,manager,meta (default: all)")
	f.StringVar(&cfg.NATS, "nats", "", "URL of a NATS server to use in place of the embedded one")
	f.StringVar(&cfg.NATSCreds, "nats-creds", "", "credentials file for --nats")
	f.Var(&rebuildAfter, "rebuild-after", "how long a node is down before its replicas are rebuilt on others")
	f.Var(sizeFlag{&moveRate}, "move-rate", "bytes a second at which this node copies in new replicas")
	f.Var(sizeFlag{&scrubRate}, "scrub-rate", "bytes a second at which this node checks its files")
	f.StringVar(&cfg.Advertise, "advertise", "", "this node's address as it stands in --join, if that is not plain")
	f.StringVar(&cfg.Prefix, "prefix", "detq", "first word of the subjects")
	f.BoolVar(&cfg.Insecure, "insecure", false, "allow listening beyond loopback, with no authentication or encryption")
	f.BoolVar(&verbose, "verbose", false, "also log what the embedded NATS server says")
	fromEnvironment(f, "data", "node", "listen", "http", "pprof", "cluster", "join", "advertise", "prefix", "insecure", "verbose",
		"cluster-key-file", "zone", "roles", "nats", "nats-creds", "rebuild-after", "move-rate", "scrub-rate")
	return cmd
}

type sizeFlag struct{ *api.Size }

func (f sizeFlag) Set(text string) error {
	if f.UnmarshalText([]byte(text)) != nil {
		return errors.New("give bytes, such as 512, 64MiB or 100MB")
	}
	return nil
}

func (sizeFlag) Type() string { return "size" }

func newLogger(asJSON, verbose bool) *slog.Logger {
	opts := &slog.HandlerOptions{}
	if verbose {
		opts.Level = slog.LevelDebug
	}
	if asJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, opts))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, opts))
}

func serve(cmd *cobra.Command, cfg server.Config) error {
	s, err := server.Start(cfg)
	if err != nil {
		return err
	}
	if err := greet(cmd, cfg, s); err != nil {
		cfg.Logger.Warn("cannot write to standard output", "error", err)
	}
	select {
	case <-cmd.Context().Done():
		cfg.Logger.Info("stopping")
	case <-s.Done():
	}
	return s.Stop(context.WithoutCancel(cmd.Context()))
}

// greet says where the node listens and what to type next.
func greet(cmd *cobra.Command, cfg server.Config, s *server.Server) error {
	where := struct {
		Node    string `json:"node"`
		URL     string `json:"url"`
		HTTP    string `json:"http,omitempty"`
		Cluster string `json:"cluster,omitempty"`
		Data    string `json:"data"`
	}{s.Name(), s.URL(), s.HTTPURL(), cfg.Cluster, cfg.Data}
	return show(cmd, where, func(t *table) {
		t.linef("detq node %s is running", where.Node)
		t.linef("  clients\t%s", where.URL)
		if where.HTTP != "" {
			t.linef("  http\t%s (/healthz, /readyz, /metrics)", where.HTTP)
		}
		if where.Cluster != "" {
			t.linef("  peers\t%s", where.Cluster)
		}
		t.linef("  data\t%s", where.Data)
		if roles, _ := wire.ParseRoles(cfg.Roles); !roles.Has(wire.FrontendRole) { // The server has checked them.
			return
		}
		t.linef("\nNext, in another terminal:")
		if where.URL != "nats://"+defaultAddress {
			t.linef("  export NATS_URL=%s", where.URL)
		}
		if cfg.Prefix != "detq" {
			t.linef("  export DETQ_PREFIX=%s", cfg.Prefix)
		}
		if s.NeedsInit() {
			t.linef("  detq cluster init    # only to found a new cluster, once all its nodes are running")
		}
		t.linef("  detq topic create orders --group billing\n  detq pub orders hello\n  detq consume orders billing")
	})
}
