package server

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"github.com/detq/detq/node"
)

const httpTime = 5 * time.Second

func (s *Server) openHTTP() error {
	if s.cfg.HTTP == "" {
		return nil
	}
	socket, err := listen(listener{"--http", s.cfg.HTTP})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", s.withStatus(func(w http.ResponseWriter, status node.Status) {
		if status.NotReady != "" {
			writeText(w, http.StatusServiceUnavailable, status.NotReady)
		} else {
			writeText(w, http.StatusOK, "ok")
		}
	}))
	mux.HandleFunc("GET /metrics", s.withStatus(func(w http.ResponseWriter, status node.Status) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		s.writeMetrics(w, status)
	}))
	if s.cfg.Pprof {
		mux.HandleFunc("GET /debug/pprof/{name}", serveProfile)
	}
	s.http = &http.Server{Handler: mux, ReadTimeout: httpTime, WriteTimeout: 2 * httpTime, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10}
	s.httpURL = "http://" + socket.Addr().String()
	go func() { _ = s.http.Serve(socket) }() // It ends when the server is closed.
	s.closers = append(s.closers, func() { _ = s.http.Close() })
	return nil
}

func writeText(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_, _ = fmt.Fprintln(w, text) // A client that has gone needs no answer.
}

// withStatus gets the node's status from the loop, since no other goroutine may touch the node.
func (s *Server) withStatus(handle func(http.ResponseWriter, node.Status)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), httpTime)
		defer cancel()
		reply := make(chan node.Status, 1)
		select {
		case s.statuses <- reply:
			handle(w, <-reply)
		case <-ctx.Done():
			writeText(w, http.StatusServiceUnavailable, "this node is stopping, or too busy to answer")
		}
	}
}

func (s *Server) writeMetrics(w io.Writer, status node.Status) {
	c, flag := status.Counters, map[bool]int{true: 1}
	for _, counter := range []struct {
		name  string
		value uint64
	}{
		{"messages_published", c.Published}, {"messages_duplicate", c.Duplicates}, {"messages_delivered", c.Delivered},
		{"messages_acked", c.Acked}, {"messages_nacked", c.Nacked}, {"messages_released", c.Released},
		{"messages_rejected", c.Rejected}, {"messages_forwarded", c.Forwarded},
		{"requests_refused", c.Refused}, {"requests_outcome_unknown", c.OutcomesUnknown}, {"requests_dropped", s.edge.Dropped()},
		{"elections_won", c.ElectionsWon}, {"nominations", c.Nominations}, {"snapshots_installed", c.SnapshotsInstalled},
		{"wal_syncs", c.LogSyncs}, {"wal_bytes", c.LogBytes}, {"checkpoints", c.Checkpoints}, {"segment_reads", c.SegmentReads},
		{"frames_rejected", c.FramesRejected}, {"moves_finished", c.MovesFinished}, {"leads_returned", c.LeadsReturned}, {"disk_stalls", c.DiskStalls},
		{"scrub_passes", c.ScrubPasses}, {"scrub_bytes", c.ScrubBytes}, {"files_damaged", c.FilesDamaged}, {"files_mended", c.FilesMended},
	} {
		metrics.WriteCounterUint64(w, "detq_"+counter.name+"_total", counter.value)
	}
	for _, gauge := range []struct {
		name  string
		value int
	}{
		{"ready", flag[status.NotReady == ""]}, {"nodes", status.Members}, {"nodes_live", status.MembersAlive},
		{"replicas", status.Replicas}, {"replicas_behind", status.ReplicasBehind}, {"partitions_led", status.Leads},
		{"metadata_revision", int(status.Revision)},
		{"disk_full", flag[status.DiskFull]}, {"disk_stalled", flag[status.DiskStalled]}, {"segments_damaged", status.DamagedSegments},
		{"pending_requests", status.PendingRequests}, {"pending_bytes", status.PendingBytes},
	} {
		metrics.WriteGaugeUint64(w, "detq_"+gauge.name, uint64(gauge.value))
	}
}
