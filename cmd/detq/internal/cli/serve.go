package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/detq/detq/cmd/detq/internal/config"
	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/asynclog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/server"
)

const (
	// Together, stopTimeout and logFlushTimeout stay below the 10 s after which Docker kills a container.
	stopTimeout     = 9 * time.Second
	logFlushTimeout = 500 * time.Millisecond
	// failureExitTimeout is how long a node that has failed may take to print why.
	failureExitTimeout = 2 * time.Second
)

func serveCommand() *cobra.Command {
	var cfg server.Config
	var verbose, check bool
	var configFile string
	var memory api.Size
	defaults := machine.DefaultLimits()
	rebuildAfter := api.Duration(defaults.RebuildAfter)
	moveRate := api.Size(defaults.MoveRate)
	scrubRate := api.Size(defaults.ScrubRate)
	scrubRest := api.Duration(defaults.ScrubRest)
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node", Args: operands,
		Long: `Run a node. Without flags it is a whole queue of one node.

For a cluster, give every node --cluster and the same --join, then run
"detq cluster init" once. An empty node that finds a cluster at --join joins it.
A flag overrides its variable, such as DETQ_DATA, which overrides the --config file.
SIGHUP reads the users, the certificates and the encryption keys again.
SIGTERM hands leadership to the other nodes before the process ends.`,
		Example: `  detq serve
  detq serve --node a --data a --listen 127.0.0.1:4222 --http 127.0.0.1:9324 \
    --cluster 127.0.0.1:6222 --join 127.0.0.1:6222,127.0.0.1:6223,127.0.0.1:6224`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			usedVariables, err := useConfigFile(configFile, cmd.Flags(), &cfg)
			if err != nil {
				return usagef("%w", err)
			}
			signal.Ignore(syscall.SIGPIPE) // Otherwise the node would die when the reader of its log does.
			log := asynclog.New(newLogHandler(wantsJSON(cmd), verbose))
			defer log.Flush(logFlushTimeout)
			cfg.Logger = slog.New(log)
			if err := checkVariables(cmd.Flags(), usedVariables, cfg.Logger); err != nil {
				return usagef("%w", err)
			}
			cfg.RebuildAfter = time.Duration(rebuildAfter)
			cfg.Memory = int64(memory)
			if cfg.Memory == 0 && cmd.Flags().Changed("memory") {
				return usagef("--memory cannot be turned off; give a size such as 2GiB, or leave it out for the default")
			}
			cfg.MoveRate = int64(moveRate)
			cfg.ScrubRate = int64(scrubRate)
			cfg.ScrubRest = time.Duration(scrubRest)
			if min(int64(cfg.RebuildAfter), cfg.MoveRate, cfg.ScrubRate, int64(cfg.ScrubRest), int64(cfg.MaxConnections)) <= 0 {
				return usagef("--rebuild-after, --move-rate, --scrub-rate, --scrub-rest and --max-connections cannot be turned off; " +
					"give each a value above zero")
			}
			if cfg.NATS != "" && cmd.Flags().Changed("listen") {
				cfg.Logger.Warn("--listen has no effect with --nats; clients connect to that server", "event", "flag_ignored")
			}
			if check {
				return checkSettings(cmd, cfg)
			}
			return serve(cmd, cfg)
		},
	}
	f := cmd.Flags()
	f.StringVar(&configFile, "config", "", "TOML file with users, and with any of these flags as keys")
	f.BoolVar(&check, "check", false, "only check the settings and the files that they name")
	f.StringVar(&cfg.Data, "data", "detq-data", "data directory")
	f.StringVar(&cfg.Node, "node", "", "name of this node (default: the data directory's, or one made from its address)")
	f.StringVar(&cfg.Listen, "listen", defaultAddress, "address for NATS clients")
	f.StringVar(&cfg.HTTP, "http", "127.0.0.1:9324", `address for SQS, /healthz, /readyz, /metrics and /ui; "" for none`)
	f.StringSliceVar(&cfg.AllowHosts, "allow-host", nil,
		"names by which HTTP clients may call a node without users, besides localhost; *.example.com allows all below it")
	f.StringVar(&cfg.ClientAdvertise, "client-advertise", "",
		"address at which NATS clients are told to find this node (default: a name in --tlscert, or --listen)")
	f.BoolVar(&cfg.Pprof, "pprof", false, "also serve Go's profiles there, under /debug/pprof/")
	f.StringVar(&cfg.Cluster, "cluster", "", "address for peers; needs --join")
	f.StringSliceVar(&cfg.Join, "join", nil,
		"the --cluster addresses of all nodes, or of some members, with commas between; with --nats, their names")
	f.StringVar(&cfg.ClusterKeyFile, "cluster-key-file", "", "file with a secret that all nodes share")
	f.BoolVar(&cfg.HoldVersion, "hold-version", false, "keep the cluster's version from rising, so that nodes can go back to the last release")
	f.StringVar(&cfg.Zone, "zone", "", "label of what may fail together, such as a rack; replicas spread over zones")
	f.StringSliceVar(&cfg.Roles, "roles", nil, "some of frontend,broker,manager,meta (default: all)")
	f.StringVar(&cfg.NATS, "nats", "", "URL of a NATS server to use in place of the embedded one")
	f.StringVar(&cfg.NATSCreds, "nats-creds", "", "credentials file for --nats")
	f.Var(sizeFlag{&memory}, "memory", "memory that this node may use (default: three quarters of its container's, or half the machine's)")
	f.Lookup("memory").DefValue = ""
	f.Var(&rebuildAfter, "rebuild-after", "how long a node is down before its replicas are rebuilt on others")
	f.Var(sizeFlag{&moveRate}, "move-rate", "bytes a second at which this node copies in new replicas")
	f.Var(sizeFlag{&scrubRate}, "scrub-rate", "bytes a second at which this node checks its files")
	f.Var(&scrubRest, "scrub-rest", "time from the end of one check of its files to the start of the next")
	f.StringVar(&cfg.Advertise, "advertise", "", "this node's address as it stands in --join, if that is not plain")
	f.StringVar(&cfg.Prefix, "prefix", "detq", "first word of the subjects")
	f.StringVar(&cfg.SQSAccount, "sqs-account", "123456789012", "account id in the URLs and ARNs of SQS queues")
	f.BoolVar(&cfg.Insecure, "insecure", false, "allow listening beyond loopback without users, a cluster key or TLS")
	f.BoolVar(&cfg.NoTLS, "no-tls", false, "allow users without TLS beyond loopback, as behind a proxy that ends it")
	f.StringVar(&cfg.TLSCert, "tlscert", "", "this node's certificate, which turns on TLS for clients, HTTP and peers")
	f.StringVar(&cfg.TLSKey, "tlskey", "", "its private key")
	f.StringVar(&cfg.TLSCA, "tlsca", "", "certificate that has signed those of the peers, or that of --nats")
	f.StringVar(&cfg.EncryptionKeyFile, "encryption-key-file", "",
		"file with a key on each line, the one to use first; it turns on encryption at rest")
	f.IntVar(&cfg.MaxConnections, "max-connections", 10_000, "of each user to NATS, and of all to HTTP")
	f.BoolVar(&verbose, "verbose", false, "also log what the embedded NATS server says")
	fromEnvironment(f, "data", "node", "listen", "http", "pprof", "cluster", "join", "advertise", "prefix", "insecure", "verbose",
		"cluster-key-file", "zone", "roles", "nats", "nats-creds", "rebuild-after", "move-rate", "scrub-rate", "scrub-rest",
		"config", "tlscert", "tlskey", "tlsca", "encryption-key-file", "max-connections", "sqs-account", "hold-version",
		"allow-host", "client-advertise", "no-tls", "memory")
	for _, name := range []string{"data", "cluster-key-file", "nats-creds", "tlscert", "tlskey", "tlsca", "encryption-key-file"} {
		_ = f.SetAnnotation(name, config.PathAnnotation, []string{}) // It fails only if there is no such flag.
	}
	return cmd
}

// useConfigFile sets the flags that neither the command line nor a variable has set, and has
// each reload read the users from the file again. It returns the environment variables that the file names.
func useConfigFile(path string, flags *pflag.FlagSet, cfg *server.Config) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	first, err := config.Read(path, flags)
	if err != nil {
		return nil, err
	}
	cfg.Users = func() ([]server.User, error) {
		now, err := config.Read(path, flags)
		if err != nil {
			return nil, err
		}
		if changed := now.Differences(first); len(changed) > 0 {
			cfg.Logger.Warn("these settings take effect only at a restart: "+term.List(changed), "event", "restart_needed")
		}
		return now.Users, nil
	}
	return first.Variables, first.Apply(flags)
}

// A sizeFlag is a flag whose value is a number of bytes, with or without a unit.
type sizeFlag struct{ *api.Size }

func (f sizeFlag) Set(text string) error {
	if err := f.UnmarshalText([]byte(text)); err != nil {
		return errors.New("give bytes, such as 512, 64MiB or 100MB")
	}
	return nil
}

func (sizeFlag) Type() string { return "size" }

func newLogHandler(asJSON, verbose bool) slog.Handler {
	opts := &slog.HandlerOptions{}
	if verbose {
		opts.Level = slog.LevelDebug
	}
	if asJSON {
		return slog.NewJSONHandler(os.Stderr, opts)
	}
	return slog.NewTextHandler(os.Stderr, opts)
}

// checkVariables refuses a DETQ_ variable that looks like a misspelled setting, and warns of others that nothing reads.
// The variables in known are those that the config file has used.
func checkVariables(flags *pflag.FlagSet, known []string, log *slog.Logger) error {
	flags.VisitAll(func(f *pflag.Flag) { known = append(known, f.Annotations[envAnnotation]...) })
	for _, unknown := range config.UnknownVariables(os.Environ(), known) {
		if unknown.Meant != "" {
			return fmt.Errorf("the variable %s is no setting; rename it to %s, or unset it", unknown.Name, unknown.Meant)
		}
		log.Warn("the variable "+unknown.Name+" is no setting, and has no effect; see: detq serve --help", "event", "variable_ignored")
	}
	return nil
}

func checkSettings(cmd *cobra.Command, cfg server.Config) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	result := struct {
		OK bool `json:"ok"`
	}{true}
	return show(cmd, result, func(t *term.Table) { t.Linef("ok: the settings, and the files that they name, are valid") })
}

// serve runs a node until a signal asks it to stop, or it ends by itself.
func serve(cmd *cobra.Command, cfg server.Config) error {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	s, err := server.Start(cfg)
	if err != nil {
		return err
	}
	s.GovernRuntime()
	log := cfg.Logger.With("node", s.Name())
	go func() { // Standard output may be a full pipe, which must not block the handling of signals.
		if err := printStartup(cmd, cfg, s); err != nil {
			log.Warn("cannot write to standard output", "event", "no_output", "error", err)
		}
	}()
	for {
		select {
		case <-reloads:
			reloadNode(s, log)
		case <-cmd.Context().Done():
			log.Info("stopping", "event", "stopping")
			return stopNode(s, log)
		case <-s.Done():
			return stopNode(s, log)
		}
	}
}

func reloadNode(s *server.Server, log *slog.Logger) {
	if err := s.Reload(); err != nil {
		log.Error("the reload has failed, and the node goes on as before", "event", "reload_failed", "error", err)
		return
	}
	log.Info("reloaded the users, certificates and keys", "event", "reloaded")
}

// stopNode ends the node within stopTimeout. All that the node has confirmed is on its disk, so cutting the stop short loses nothing.
func stopNode(s *server.Server, log *slog.Logger) error {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	err := s.Stop(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		log.Warn("the stop has not finished in "+stopTimeout.String()+", so the node ends now; nothing confirmed is lost",
			"event", "stop_cut_short")
		return nil
	}
	if err != nil {
		// Printing the error blocks if standard error is a full pipe, and a supervisor must still see the process end.
		time.AfterFunc(failureExitTimeout, func() { os.Exit(exitFailed) })
	}
	return err
}

// printStartup says where the node listens and what to type next.
func printStartup(cmd *cobra.Command, cfg server.Config, s *server.Server) error {
	where := struct {
		Node    string `json:"node"`
		URL     string `json:"url"`
		HTTP    string `json:"http,omitempty"`
		Cluster string `json:"cluster,omitempty"`
		Data    string `json:"data"`
	}{s.Name(), s.URL(), s.HTTPURL(), cfg.Cluster, cfg.Data}
	return show(cmd, where, func(t *term.Table) {
		t.Linef("detq node %s is running", where.Node)
		t.Linef("  clients\t%s", where.URL)
		if where.HTTP != "" {
			t.Linef("  http\t%s (SQS, /healthz, /readyz, /metrics, /ui)", where.HTTP)
		}
		if where.Cluster != "" {
			t.Linef("  peers\t%s", where.Cluster)
		}
		t.Linef("  data\t%s", where.Data)
		if roles, _ := wire.ParseRoles(cfg.Roles); !roles.Has(wire.FrontendRole) { // The server has checked them.
			return
		}
		t.Linef("\nNext, in another terminal:")
		if where.URL != "nats://"+defaultAddress {
			t.Linef("  export NATS_URL=%s", where.URL)
		}
		if cfg.TLSCA != "" {
			t.Linef("  export NATS_CA=%s", cfg.TLSCA)
		}
		if cfg.Users != nil && cfg.NATS == "" {
			t.Linef("  export NATS_USER=... NATS_PASSWORD=...    # if the config file has users")
		}
		if cfg.Prefix != "detq" {
			t.Linef("  export DETQ_PREFIX=%s", cfg.Prefix)
		}
		if s.NeedsInit() {
			t.Linef("  detq cluster init    # only to bootstrap a new cluster, once all its nodes are running")
		}
		t.Linef("  detq topic create orders --group billing\n  detq pub orders hello\n  detq consume orders billing")
	})
}
