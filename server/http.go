package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/edge/realhost"
	"github.com/detq/detq/frontend/sqs"
	"github.com/detq/detq/frontend/sqs/httpadapter"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/server/internal/ui"
)

// httpTimeout bounds reading a request, and waiting for the node on its behalf. The SQS edge sets longer bounds of its own.
const httpTimeout = 5 * time.Second

func (s *Server) openHTTP() error {
	if s.cfg.HTTP == "" {
		return nil
	}
	socket, err := listen(listenFlag{"--http", s.cfg.HTTP})
	if err != nil {
		return err
	}
	s.httpURL = "http://" + socket.Addr().String()
	if s.cfg.TLSCert != "" {
		s.httpURL = "https://" + socket.Addr().String()
		socket = tls.NewListener(socket, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			return s.credentials.Load().nats.TLS, nil
		}})
	}
	httpServer := &http.Server{
		ReadTimeout: httpTimeout, WriteTimeout: 2 * httpTimeout, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		// The level is low because any stranger can cause a line there, with a failed TLS handshake.
		ErrorLog: slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelDebug),
	}
	s.onClose(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = httpServer.Shutdown(ctx) // This lets the last replies leave. Close then cuts off whatever remains.
		_ = httpServer.Close()
	})
	// The edges are opened last, and so are closed first. That releases the handlers which Shutdown waits for.
	queues := s.openHTTPEdges()
	httpServer.Handler = s.routes(queues)
	limitConnections(httpServer, s.cfg.sockets.HTTPServed, s.cfg.sockets.HTTP)
	go func() { _ = httpServer.Serve(socket) }() // Serve returns when the server is closed.
	return nil
}

// openHTTPEdges opens the edge of the server's own routes and the SQS edge, and returns the handler of the latter.
func (s *Server) openHTTPEdges() http.Handler {
	host := s.newHost(s.cfg.Logger)
	ownID := s.edges.newID()
	s.httpEdge = edge.NewCalls(ownID, host)
	s.edges.add(ownID, s.httpEdge)

	sqsID := s.edges.newID()
	secrets := func() map[access.User]string { return s.credentials.Load().secrets }
	queues := sqs.New(sqs.Config{ID: sqsID, Host: host, Account: s.cfg.SQSAccount, Secrets: secrets, BodyBytes: s.cfg.limits.WaitingBytes})
	s.edges.add(sqsID, queues)

	s.onClose(func() {
		s.edges.close(ownID)
		s.edges.close(sqsID)
	})
	return httpadapter.Handler(queues)
}

// routes returns the handler of all HTTP requests. Those that match no other route go to queues.
func (s *Server) routes(queues http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", s.serveReadiness)
	mux.HandleFunc("GET /metrics", s.withUser(s.serveMetrics))
	page := ui.Page()
	mux.HandleFunc("GET /ui", s.withUser(func(w http.ResponseWriter, r *http.Request, _ *access.Grants) { page.ServeHTTP(w, r) }))
	mux.Handle("GET /ui/{$}", http.RedirectHandler("../ui", http.StatusFound))
	mux.HandleFunc("GET /ui/state", s.withUser(s.serveState))
	if !s.cfg.Pprof {
		mux.HandleFunc("GET /debug/pprof/{name}", func(w http.ResponseWriter, _ *http.Request) {
			writeText(w, http.StatusNotFound, "this node serves no profiles; start it with --pprof")
		})
	} else {
		mux.HandleFunc("GET /debug/pprof/{name}", s.withUser(func(w http.ResponseWriter, r *http.Request, grants *access.Grants) {
			if grants.Admin {
				serveProfile(w, r)
			} else {
				writeText(w, http.StatusForbidden, "profiles are for users with admin = true")
			}
		}))
	}
	mux.Handle("/", s.refuseUnknownPages(queues))
	return s.refuseForeign(mux)
}

func (s *Server) serveReadiness(w http.ResponseWriter, r *http.Request) {
	status, ok := s.statusFor(w, r)
	if !ok {
		return
	}
	if status.NotReady != "" {
		writeText(w, http.StatusServiceUnavailable, status.NotReady)
		return
	}
	writeText(w, http.StatusOK, "ok")
}

// limitConnections bounds a server's connections. One that comes when maxServed are open gets
// a 503 that says why, and one that comes when maxSockets are open is closed at once.
func limitConnections(server *http.Server, maxServed, maxSockets int) {
	type excess struct{}
	var open atomic.Int64
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		n := int(open.Add(1))
		if n > maxSockets {
			_ = conn.SetDeadline(time.Now()) // Without a deadline, closing would wait for a TLS client.
			_ = conn.Close()
		}
		return context.WithValue(ctx, excess{}, n > maxServed)
	}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			open.Add(-1)
		}
	}
	serve := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(excess{}) == false {
			serve.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close")
		writeText(w, http.StatusServiceUnavailable,
			fmt.Sprintf("this node already has %d HTTP connections; close some, or raise --max-connections and ulimit -n", maxServed))
	})
}

func writeText(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_, _ = fmt.Fprintln(w, text) // A client that has gone needs no answer.
}

// withUser requires a user's name and secret, if the node has users, and passes that user's grants to the handler.
func (s *Server) withUser(handle func(http.ResponseWriter, *http.Request, *access.Grants)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		creds := s.credentials.Load()
		name, secret, _ := r.BasicAuth()
		if creds.grants == nil || creds.authenticates(access.User(name), secret) {
			handle(w, r, creds.grants.Of(access.User(name)))
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="detq", charset="UTF-8"`)
		writeText(w, http.StatusUnauthorized, "this needs a user; give its name, and its secret as the password")
	}
}

// statusFor returns the node's status. If there is none, it answers the request with a 503 and reports false.
func (s *Server) statusFor(w http.ResponseWriter, r *http.Request) (inspect.Node, bool) {
	ctx, cancel := context.WithTimeout(r.Context(), httpTimeout)
	defer cancel()
	status, ok := s.status(ctx)
	if !ok {
		writeText(w, http.StatusServiceUnavailable, "this node is stopping, or too busy to answer")
	}
	return status, ok
}

// overview asks the node for the statistics of the topics that a user may see: of all, or only of those that it leads.
func (s *Server) overview(r *http.Request, user access.User, local bool) api.Response {
	deadline := s.now().Now.Add(httpTimeout)
	return s.httpEdge.Do(realhost.NewWaiter(r.Context()), deadline, user, &api.GetOverview{Local: local})[0]
}

// serveState answers the polls of the page at /ui.
func (s *Server) serveState(w http.ResponseWriter, r *http.Request, grants *access.Grants) {
	response := s.overview(r, grants.User, false)
	if err, failed := response.(*api.Error); failed {
		writeText(w, err.Code, err.Description)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(api.MustMarshal(response)) // A client that has gone needs no answer.
}
