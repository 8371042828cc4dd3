// Package server runs a node in production: with goroutines, the real clock and
// disk, and an embedded or external NATS server.
//
// It feeds the node its inputs and carries out its effects, as the simulator does with models. One goroutine, the
// loop, steps the node, and never waits for a disk, a peer or a client. Clients reach the node through edges, which
// the server knows by name only where it makes them: in nats_embedded.go, nats_external.go and http.go.
// The few decisions that are not the node's are pure too, and are in node/policy.
//
// Start at [Start], then read loop.go.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/frontend/natsapi/natsadapter"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/asynclog"
	"github.com/detq/detq/internal/disk/osdisk"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mailbox"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/version"
	"github.com/detq/detq/node"
	"github.com/detq/detq/node/backup"
	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/transport"
	"github.com/detq/detq/transport/nats"
)

// One step of the node takes at most this much of each kind of input. Past these
// bounds, the goroutines that bring more input wait for the next step.
const (
	stepClientBytes = 2 << 20
	stepPeerBytes   = 32 << 20
)

// logFlushTimeout is how long a node that has ended waits for its log to take the last lines.
const logFlushTimeout = time.Second

// A Server is a running node.
type Server struct {
	// These fields are set by [Start], and do not change afterwards.
	cfg      settings
	url      string
	httpURL  string
	name     string
	member   bool // The node was in a cluster when it started.
	started  time.Time
	log      *asynclog.Handler // It lies under cfg.Logger, so that a log which blocks holds nothing up.
	disk     *osdisk.Disk
	endpoint transport.Endpoint
	embedded *nats.EmbeddedServer // Nil on an external NATS.
	shared   *sharedEdge          // Nil unless on an external NATS.
	httpEdge *edge.Calls          // Makes the requests for the metrics and the page. Nil without HTTP.

	// Only the loop touches these.
	node  *node.Node
	stop  policy.StopSequence
	steps machine.Histogram

	// The loop takes these in.
	clientInputs   *mailbox.Mailbox[machine.Input]
	unheardRoom    *natsapi.Room                   // For publishes that ask for no reply.
	otherInputs    *mailbox.Mailbox[machine.Input] // Frames, finished jobs and the stop, which clients must not crowd out.
	statusRequests chan chan inspect.Node

	// These make up the [machine.ReplyBacklog].
	replies      natsadapter.ReplyBytes
	unreadBytes  atomic.Int64 // What the embedded server had for clients that are reading, at the last look.
	lookedAtSent atomic.Int64 // How much had been sent by then.

	// The loop hands its work out to these.
	wantedCaptures atomic.Pointer[machine.Captures]
	edges          edgeSet
	ioQueues       [machine.IOQueues]*mailbox.Mailbox[machine.Job]
	background     *mailbox.Mailbox[func()] // It needs no bound, because the node asks for few changes to NATS.
	stopActions    chan policy.StopAction
	paceCheckpoint atomic.Bool
	tableBytes     atomic.Int64 // See [machine.Memory.Tables].

	// Once the node runs, wiring is held to open, close, subscribe or reconnect an edge to NATS.
	// It also guards the three fields below it.
	wiring    sync.Mutex
	intake    policy.Intake
	userEdges map[access.User]machine.EdgeID // The edges on the embedded server.
	capturing capturing

	credentials  atomic.Pointer[credentials]
	reloading    sync.Mutex
	reloadFailed atomic.Bool

	closers []func()      // They run in reverse order.
	ended   chan struct{} // Closed when the node takes no more steps.
	done    chan struct{} // Closed when the closers have run too.
	err     error         // Why the node has ended. It may be read once done is closed.
}

// Start recovers the data directory, and returns once the node accepts clients.
func Start(config Config) (*Server, error) {
	log := asynclog.New(cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).Handler())
	config.Logger = slog.New(log)
	cfg, creds, err := config.resolve()
	if err != nil {
		log.Flush(logFlushTimeout)
		return nil, err
	}
	s := &Server{
		cfg:            cfg,
		log:            log,
		started:        time.Now(),
		clientInputs:   mailbox.New[machine.Input](stepClientBytes),
		unheardRoom:    natsapi.NewRoom(new(sync.Mutex), cfg.limits),
		otherInputs:    mailbox.New[machine.Input](stepPeerBytes),
		statusRequests: make(chan chan inspect.Node),
		userEdges:      map[access.User]machine.EdgeID{},
		ended:          make(chan struct{}),
		done:           make(chan struct{}),
	}
	s.credentials.Store(creds)
	s.cfg.logFewDescriptors(descriptorLimit())
	for _, open := range []func() error{s.measureExternal, s.openNode, s.openNATS, s.watchJoin, s.openHTTP, s.watchEdges, s.watchStop} {
		err = open()
		if err != nil {
			s.close()
			return nil, err
		}
	}
	go func() {
		s.err = s.dataDirError(s.loop())
		s.close()
	}()
	return s, nil
}

// onClose adds a step to the server's shutdown. Steps run in the reverse of the order in which they were added.
func (s *Server) onClose(step func()) { s.closers = append(s.closers, step) }

// dataDirError names the data directory in an error from it, and says what to do about damage.
func (s *Server) dataDirError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrUndecodable): // Whatever its cause wraps, the files are sound and must stay.
		return fmt.Errorf("data directory %s: %w", s.cfg.Data, err)
	case errors.Is(err, store.ErrDamaged) && len(s.cfg.Join) > 0:
		return fmt.Errorf("data directory %s: %w. Start the node again; it then quarantines the files and rejoins", s.cfg.Data, err)
	case errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("data directory %s: %w. A lone node has no peer to heal from, so it will not run, and has kept the files. "+
			"Put them back from a copy, or see what can be saved with: detq verify --data %s", s.cfg.Data, err, s.cfg.Data)
	default:
		return fmt.Errorf("data directory %s: %w", s.cfg.Data, err)
	}
}

// openNode recovers the node from its data directory, and starts the goroutines that run its disk jobs.
func (s *Server) openNode() (err error) {
	s.disk, err = osdisk.Open(s.cfg.Data)
	if err != nil {
		return s.dataDirError(err)
	}
	s.onClose(func() { s.err = errors.Join(s.err, s.disk.Close()) })
	err = s.cfg.checkPorts()
	if err != nil {
		return err
	}
	if s.cfg.Node != "" {
		err = backup.Name(s.disk, s.cfg.limits, s.cfg.Node)
		if err != nil {
			return s.dataDirError(err)
		}
	}
	s.node, err = node.New(s.nodeConfig(), s.disk, s.now())
	if err != nil {
		return s.dataDirError(err)
	}
	s.name = s.node.Name()
	s.member = s.node.Cluster() != 0
	if s.cfg.Node != "" && s.cfg.Node != s.name {
		return s.dataDirError(fmt.Errorf("it belongs to node %q, not %q; correct --node or --data", s.name, s.cfg.Node))
	}
	s.cfg.Logger = s.cfg.Logger.With("node", s.name)
	s.startIOQueues()
	return nil
}

func (s *Server) nodeConfig() node.Config {
	creds := s.credentials.Load()
	cfg := node.Config{
		Name: s.cfg.newName(), Address: s.cfg.Advertise, Join: s.cfg.Join, Zone: s.cfg.Zone, Roles: s.cfg.roles,
		Limits: s.cfg.limits, Release: version.Release(), HoldVersion: s.cfg.HoldVersion,
		Users: creds.grants, Keys: creds.keys, Subscribes: true,
	}
	_, _ = rand.Read(cfg.Seed[:]) // rand.Read never fails.
	return cfg
}

func (s *Server) startIOQueues() {
	var workers sync.WaitGroup
	for i := range s.ioQueues {
		s.ioQueues[i] = mailbox.New[machine.Job](0) // Jobs have no weight, because the node bounds their number.
		workers.Go(func() { s.ioQueues[i].Drain(s.runJob) })
	}
	s.onClose(func() {
		for _, queue := range s.ioQueues {
			queue.Close()
		}
		workers.Wait()
	})
}

// openNATS opens the edges. They capture the subjects in the node's own copy of the catalog from the start.
func (s *Server) openNATS() error {
	s.wantedCaptures.Store(s.node.Captures())
	s.setCaptures(s.node.Captures())
	open := s.openEmbedded
	if s.cfg.NATS != "" {
		open = s.openExternal
	}
	err := open()
	s.reportSubscribed()
	return err
}

// attachPeers connects the node to its peers, and starts the goroutine for [Server.runInBackground].
func (s *Server) attachPeers(endpoint func(transport.Receiver) (transport.Endpoint, error)) (err error) {
	s.endpoint, err = endpoint(receiver{s.otherInputs})
	if err != nil {
		return fmt.Errorf("subscribe to the peers: %w", err)
	}
	s.background = mailbox.New[func()](0)
	var runner sync.WaitGroup
	runner.Go(func() { s.background.Drain(func(task func()) { task() }) })
	s.onClose(func() {
		s.background.Close()
		runner.Wait()
		s.endpoint.Close()
	})
	return nil
}

func (s *Server) close() {
	close(s.ended)
	s.clientInputs.Close()
	s.otherInputs.Close()
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	s.log.Flush(logFlushTimeout)
	close(s.done)
}

// Name returns the node's name.
func (s *Server) Name() string { return s.name }

// URL returns where NATS clients connect.
func (s *Server) URL() string { return s.url }

// HTTPURL returns the root of the HTTP routes, or "" if there are none.
func (s *Server) HTTPURL() string { return s.httpURL }

// NeedsInit reports whether the node started outside any cluster.
func (s *Server) NeedsInit() bool { return !s.member }

// Stop hands the node's leaderships to others, moves its clients away, finishes the
// requests that it has, and waits for it to end. If ctx ends first, the stop goes on without the caller.
func (s *Server) Stop(ctx context.Context) error {
	s.otherInputs.Put(machine.Stop{}, 0)
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done is closed when the node has ended, by Stop, by its removal or by a failure. Stop then returns the reason.
func (s *Server) Done() <-chan struct{} { return s.done }
