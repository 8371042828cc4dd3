package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// stored is the checker for how a node keeps its data directory:
//
//   - It reports no damage, shortage or full disk that no fault has caused, and is silent about no shortage.
//   - It does not go on after a failed sync.
//   - It notices a stalled or a full disk in time, scrubs as often as its limits say, and keeps to its move-rate.
//   - In the end it has freed all that was trimmed, deleted or moved away, and has its reserve.
//
// Package examine raises it too.
type stored struct {
	cluster *cluster.Cluster
	logs    map[*cluster.Process]*diskLog

	copies   map[processShard]*backlogCopy
	parser   peer.Parser
	revision wire.Revision // That of the catalog which moving is about.
	moving   bool
}

// A diskLog is what one process has logged about its disk.
type diskLog struct {
	shortageAt    time.Duration // When it last logged a shortage, or zero.
	full, stalled bool

	fullSince time.Duration // Since when the disk has had no space at all.
	overdueAt time.Duration // When the process was first seen to have waited too long for its disk.
}

func newStored(c *cluster.Cluster) stored {
	return stored{cluster: c, logs: map[*cluster.Process]*diskLog{}, copies: map[processShard]*backlogCopy{}}
}

func (s *stored) logOf(p *cluster.Process) *diskLog {
	if s.logs[p] == nil {
		s.logs[p] = &diskLog{}
	}
	return s.logs[p]
}

func (s *stored) stepped(p *cluster.Process) {
	if p.DiskRecord.SyncFailed {
		s.cluster.Fail(cluster.Stored, "%s goes on after a sync has failed", p.Host.Name)
	}
	s.checkNoticed(p)
}

func (s *stored) logged(h *cluster.Host, line machine.LogLine) {
	c := s.cluster
	var founded bool
	switch line.Event {
	case "file_damaged", "folder_damaged", "aside_deleted", "aside_kept":
		founded = h.Damages > 0
	case "segment_damaged", "segment_mended": // A full disk loses its trimmed segments before a checkpoint says so.
		founded = h.Damages > 0 || h.WasFull
	case "disk_work_waits":
		const leastInterval = 50 * time.Second // It is a minute on the node's clock, which may be fast.
		log := s.logOf(h.Process)
		due := log.shortageAt == 0 || c.Now()-log.shortageAt > leastInterval
		founded = due && h.Process.DiskRecord.Shortages != [machine.IOQueues]int{}
		log.shortageAt = c.Now()
	case "disk_full", "disk_roomy":
		log := s.logOf(h.Process)
		full := line.Event == "disk_full"
		founded = h.WasFull && full != log.full
		log.full = full
	case "disk_stalled", "disk_answers":
		log := s.logOf(h.Process)
		stalled := line.Event == "disk_stalled"
		slowed := c.Plan.Has(plan.DiskStall) || c.Journal.Reached(mark.WALStalled) > 0 || c.Plan.Handwritten()
		failed := h.Process.DiskRecord.FailedAt != 0 || h.Damages > 0
		founded = (slowed || failed) && stalled != log.stalled
		log.stalled = stalled
	default:
		return
	}
	isScript := len(c.Plan.Schedule) == 0 // A script in Go may change a disk without telling the injector.
	if !founded && !isScript && !c.Excuses.CoverAll() {
		c.Fail(cluster.Stored, "%s logs %s without a cause, or once too often: %s", h.Name, line.Event, line.Text)
	}
}

// finish waits until every node has tidied its data directory. The cluster must have recovered.
func (s *stored) finish(p *cluster.Proc) {
	if len(p.Plan.Schedule) == 0 || p.Excuses.CoverAll() || p.Excuses.BeyondRepair != nil {
		return
	}
	for _, h := range p.Hosts {
		var why string
		tidy := p.Until(func() bool {
			why = s.whyUntidy(h)
			return why == ""
		})
		if !tidy {
			p.Abort(cluster.Stored, "with every fault ended, %s %s", h.Name, why)
		}
		if h.Process != nil {
			s.checkScrubs(h.Process)
		}
	}
}

func (s *stored) whyUntidy(h *cluster.Host) string {
	p := h.Process
	if p == nil || p.Self == 0 {
		return ""
	}
	status := p.Node.Status()
	shortages := p.DiskRecord.Shortages
	switch log := s.logOf(p); {
	case log.full || status.DiskFull || status.DiskStalled:
		return "still takes its disk for full or stalled"
	case log.shortageAt == 0 && shortages[machine.LogQueue]+shortages[machine.CheckpointQueue]+shortages[machine.ReadQueue] > 0:
		return "has not logged that it lacked descriptors"
	case status.Counters.FilesDamaged > 0 && h.Damages == 0 && !h.WasFull:
		return "counts damaged files, and nothing has damaged any"
	case status.Counters.FilesRepaired > 0 && status.Counters.FilesDamaged == 0:
		return "counts repaired files, and no damaged ones"
	}
	files := h.Disk.Files()
	if why := s.whyNotFreed(p, files); why != "" {
		return why
	}
	if why := s.whyKeptWALs(h); why != "" {
		return why
	}
	const mostStateFiles, mostSmallPartFiles = 16, 17
	states, smallParts := 0, 0
	for _, name := range h.Files("state/") {
		size, _ := h.Disk.Size(name)
		switch {
		case !strings.HasSuffix(name, ".parts"):
			states++
		case size < int64(s.cluster.Plan.Limits.ChunkBytes):
			smallParts++
		}
	}
	if states > mostStateFiles || smallParts > mostSmallPartFiles {
		return fmt.Sprintf("keeps %d state files and %d small part files", states, smallParts)
	}
	if size, _ := h.Disk.Size("reserve"); size < int64(2*s.cluster.Plan.Limits.WALBytes) {
		return fmt.Sprintf("has a reserve of only %d bytes", size)
	}
	return s.whyOrphans(h, files)
}

// whyNotFreed names a segment of a partition that has left the node, or one whose messages have all been dropped.
func (s *stored) whyNotFreed(p *cluster.Process, files []string) string {
	kept := map[string]wire.Shard{}
	for _, r := range p.Node.Replicas() {
		kept[r.Shard.String()] = r.Shard
		topic := s.cluster.Catalog.TopicByID(r.Shard.Topic())
		assigned := topic != nil && topic.HasReplicas() && topic.Placement[r.Shard.Partition()].On(p.Self) == r.ID
		if !assigned && r.Shard != wire.ManagerShard {
			return fmt.Sprintf("still runs a replica of shard %s, which is deleted or has moved", r.Shard)
		}
	}
	// Messages that a snapshot has passed over are freed only by the checkpoint that the next scrub asks for.
	scrubsSoon := s.cluster.Plan.Limits.ScrubRest <= cluster.LiveTimeout/4
	for i, name := range files {
		dir, first, isSegment := parseSegmentName(name)
		shard, isKept := kept[dir]
		if !isSegment {
			continue
		}
		if !isKept {
			return "keeps " + name + ", and has no replica of that partition"
		}
		stats := p.Node.Stats(shard, 0)
		if stats == nil || !scrubsSoon || s.mayKeepDropped(p, shard) {
			continue
		}
		end := stats.Next
		if i+1 < len(files) {
			if nextDir, next, _ := parseSegmentName(files[i+1]); nextDir == dir {
				end = next
			}
		}
		if first < stats.First && end <= stats.First {
			return fmt.Sprintf("keeps %s, though that partition begins at offset %d", name, stats.First)
		}
	}
	return ""
}

// whyKeptWALs says what is wrong with the WAL files that a node has kept for their messages.
func (s *stored) whyKeptWALs(h *cluster.Host) string {
	shared := h.Files("part/shared/")
	wals := slices.DeleteFunc(h.Files("wal/"), func(name string) bool { return strings.HasSuffix(name, ".new") })
	if len(wals) != 2+len(shared) {
		return fmt.Sprintf("has the WAL files %q, and the shared segments %q", wals, shared)
	}
	for _, r := range h.Process.Node.Replicas() {
		if stats := h.Process.Node.Stats(r.Shard, 0); stats != nil && (stats.First < stats.Next || s.mayKeepDropped(h.Process, r.Shard)) {
			return ""
		}
	}
	if len(shared) > 0 && s.cluster.Plan.Limits.ScrubRest <= cluster.LiveTimeout/4 {
		return fmt.Sprintf("keeps %s, though it has no messages", shared[0])
	}
	return ""
}

// mayKeepDropped reports whether a partition has dead letters on their way, or messages with consumers.
// Their bodies stay even when the topic has dropped them.
func (s *stored) mayKeepDropped(p *cluster.Process, shard wire.Shard) bool {
	for _, g := range s.cluster.Catalog.TopicByID(shard.Topic()).Groups {
		if p.Node.Stats(shard, g.ID).Group.Leased > 0 {
			return true
		}
	}
	return p.Node.Stats(shard, 0).Outbox > 0
}

func parseSegmentName(name string) (shard string, first wire.Offset, ok bool) {
	rest, ok := strings.CutPrefix(name, "part/")
	shard, file, _ := strings.Cut(rest, "/")
	digits, _, _ := strings.Cut(file, ".")
	offset, _ := strconv.ParseUint(digits, 10, 64)
	return shard, wire.Offset(offset), ok && shard != "shared"
}

// whyOrphans names a file that a restart would remove as needless, which a running node should have done by itself.
func (s *stored) whyOrphans(h *cluster.Host, files []string) string {
	if !s.cluster.Streams.RNG("orphans of %s", h.Name).OneIn(4) { // A start is costly, and a leak shows on any node.
		return ""
	}
	disk := h.Disk.Copy()
	if _, err := store.Open(new(machine.Env), disk, s.cluster.Plan.Limits, h.Name); err != nil {
		return fmt.Sprint("could not start again: ", err)
	}
	left := disk.Files()
	for _, name := range files {
		if !slices.Contains(left, name) && !strings.HasSuffix(name, ".new") {
			return "keeps " + name + ", which its checkpoint does not name"
		}
	}
	return ""
}
