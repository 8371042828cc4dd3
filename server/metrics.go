package server

import (
	"bufio"
	"fmt"
	"io"
	"net/http"

	"github.com/VictoriaMetrics/metrics"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
)

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request, grants *access.Grants) {
	status, ok := s.statusFor(w, r)
	if !ok {
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	out := bufio.NewWriter(w)
	s.writeMetrics(out, status)
	writeHistogram(out, "detq_publish_seconds", &status.Latencies.Publish)
	writeHistogram(out, "detq_delivery_seconds", &status.Latencies.Delivery)
	writeHistogram(out, "detq_sync_seconds", &status.Latencies.Sync)
	writeHistogram(out, "detq_step_seconds", &status.Latencies.Step)
	metrics.WriteGaugeFloat64(out, "detq_metadata_stale_seconds", status.Staleness.Seconds())
	if config := s.credentials.Load().nats.TLS; config != nil && len(config.Certificates) > 0 {
		metrics.WriteGaugeUint64(out, "detq_tls_expiry_timestamp_seconds", uint64(config.Certificates[0].Leaf.NotAfter.Unix()))
	}
	response := s.overview(r, grants.User, true)
	if view, ok := response.(*api.Overview); ok { // A node outside any cluster answers with an error.
		metrics.WriteGaugeUint64(out, "detq_cluster_version", uint64(view.Cluster.ClusterVersion))
		writeTopics(out, view.Topics)
		writeDeadLetters(out, view.Topics)
		metrics.WriteGaugeUint64(out, "detq_deleted_topics_outbox", view.DeletedOutbox)
	}
	metrics.WriteProcessMetrics(out)
	_ = out.Flush() // A client that has gone needs no answer.
}

func writeHistogram(w io.Writer, name string, h *machine.Histogram) {
	var count uint64
	for i, n := range h.Counts {
		bound := "+Inf"
		count += n
		if i < len(machine.Bounds) {
			bound = fmt.Sprint(machine.Bounds[i].Seconds())
		}
		metrics.WriteCounterUint64(w, name+`_bucket{le="`+bound+`"}`, count)
	}
	metrics.WriteCounterFloat64(w, name+"_sum", h.Seconds)
	metrics.WriteCounterUint64(w, name+"_count", count)
}

// A series is a metric that each topic, or each group, has a value of.
type series[T any] struct {
	name  string
	value func(*T) float64
}

var topicSeries = []series[api.TopicStats]{
	{"messages", func(t *api.TopicStats) float64 { return float64(t.Messages) }},
	{"bytes", func(t *api.TopicStats) float64 { return float64(t.Bytes) }},
	{"outbox", func(t *api.TopicStats) float64 { return float64(t.Outbox) }},
	{"under_replicated", func(t *api.TopicStats) float64 { return float64(t.UnderReplicated) }},
	{"replica_lag_entries", func(t *api.TopicStats) float64 { return float64(t.ReplicaLag) }},
	{"published_total", func(t *api.TopicStats) float64 { return float64(t.Published) }},
}

var groupSeries = []series[api.GroupStats]{
	{"ready", func(g *api.GroupStats) float64 { return float64(g.Ready) }},
	{"leased", func(g *api.GroupStats) float64 { return float64(g.Leased) }},
	{"waiting", func(g *api.GroupStats) float64 { return float64(g.Waiting) }},
	{"oldest_age_seconds", func(g *api.GroupStats) float64 { return g.OldestAgeSeconds }},
	{"dead_letters_pending", func(g *api.GroupStats) float64 { return float64(g.DeadPending) }},
	{"delivered_total", func(g *api.GroupStats) float64 { return float64(g.Delivered) }},
	{"redelivered_total", func(g *api.GroupStats) float64 { return float64(g.Redelivered) }},
	{"acked_total", func(g *api.GroupStats) float64 { return float64(g.Acked) }},
	{"dead_lettered_total", func(g *api.GroupStats) float64 { return float64(g.DeadLettered) }},
	{"expired_total", func(g *api.GroupStats) float64 { return float64(g.Expired) }},
}

// writeTopics writes every series on every node, so that a counter already exists, at zero, before the
// node comes to lead a partition. The names of topics and groups need no escapes.
func writeTopics(w io.Writer, topics []api.TopicStats) {
	leaderless := 0
	for _, t := range topics {
		leaderless += t.Leaderless
	}
	metrics.WriteGaugeUint64(w, "detq_partitions_leaderless", uint64(leaderless))
	for _, s := range topicSeries {
		for _, t := range topics {
			metrics.WriteGaugeFloat64(w, fmt.Sprintf("detq_topic_%s{topic=%q}", s.name, t.Name), s.value(&t))
		}
	}
	for _, s := range groupSeries {
		for _, t := range topics {
			for _, g := range t.Groups {
				metrics.WriteGaugeFloat64(w, fmt.Sprintf("detq_group_%s{topic=%q,group=%q}", s.name, t.Name, g.Name), s.value(&g))
			}
		}
	}
}

// writeDeadLetters writes a series for each topic that some group sends its dead letters to.
func writeDeadLetters(w io.Writer, topics []api.TopicStats) {
	isDLQ := map[string]bool{}
	for _, t := range topics {
		for _, g := range t.Groups {
			isDLQ[g.DLQ] = true
		}
	}
	for _, t := range topics {
		if isDLQ[t.Name] {
			metrics.WriteGaugeUint64(w, fmt.Sprintf("detq_topic_dead_letters{topic=%q}", t.Name), unhandled(t))
		}
	}
}

// unhandled counts the messages of a dead-letter topic that nobody has dealt with. It is enough that one
// group has settled a message, so the group with the fewest left decides. A redrive settles in a group too.
func unhandled(dlq api.TopicStats) uint64 {
	left := dlq.Messages
	for _, g := range dlq.Groups {
		left = min(left, g.Ready+g.Leased+g.Waiting)
	}
	return left
}

// writeMetrics writes the counters and the gauges of the node as a whole.
func (s *Server) writeMetrics(w io.Writer, status inspect.Node) {
	c := status.Counters
	for _, counter := range []struct {
		name  string
		value uint64
	}{
		{"messages_published", c.Published},
		{"messages_duplicate", c.Duplicates},
		{"messages_delivered", c.Delivered},
		{"messages_acked", c.Acked},
		{"messages_nacked", c.Nacked},
		{"messages_released", c.Released},
		{"messages_rejected", c.Rejected},
		{"messages_forwarded", c.Forwarded},
		{"requests_refused", c.Refused},
		{"requests_outcome_unknown", c.OutcomesUnknown},
		{"requests_dropped", s.edges.dropped()},
		{"requests_forbidden", c.Forbidden},
		{"elections_won", c.ElectionsWon},
		{"nominations", c.Nominations},
		{"snapshots_installed", c.SnapshotsInstalled},
		{"wal_syncs", c.LogSyncs},
		{"wal_bytes", c.LogBytes},
		{"checkpoints", c.Checkpoints},
		{"segment_reads", c.SegmentReads},
		{"frames_rejected", c.FramesRejected},
		{"moves_finished", c.MovesFinished},
		{"leads_returned", c.LeadsReturned},
		{"disk_stalls", c.DiskStalls},
		{"scrub_passes", c.ScrubPasses},
		{"scrub_bytes", c.ScrubBytes},
		{"files_damaged", c.FilesDamaged},
		{"files_mended", c.FilesRepaired},
	} {
		metrics.WriteCounterUint64(w, "detq_"+counter.name+"_total", counter.value)
	}
	for _, gauge := range []struct {
		name  string
		value int
	}{
		{"ready", oneIf(status.NotReady == "")},
		{"nodes", status.Members},
		{"nodes_live", status.MembersAlive},
		{"replicas", status.Replicas},
		{"replicas_behind", status.ReplicasBehind},
		{"partitions_led", status.Leads},
		{"metadata_revision", int(status.Revision)},
		{"manager_has_leader", oneIf(status.ManagerLed)},
		{"disk_free_bytes", int(status.FreeBytes)},
		{"encryption_key_missing", oneIf(status.Locked)},
		{"reload_failed", oneIf(s.reloadFailed.Load())},
		{"disk_full", oneIf(status.DiskFull)},
		{"disk_stalled", oneIf(status.DiskStalled)},
		{"segments_damaged", status.DamagedSegments},
		{"pending_requests", status.PendingRequests},
		{"pending_bytes", status.PendingBytes},
		{"memory_budget_bytes", int(s.cfg.Memory)},
		{"memory_state_bytes", status.Memory.State},
		{"memory_replies_bytes", status.Memory.Replies},
		{"memory_reads_bytes", status.Memory.Reads},
		{"memory_pressure", int(status.MemoryPressure)},
	} {
		metrics.WriteGaugeUint64(w, "detq_"+gauge.name, uint64(gauge.value))
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
