package check

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// This file has the rules of the "stored" checker on time:
// how soon a node notices a stalled or a full disk, and how fast it scrubs and copies.

// checkNoticed requires that a node has said so, if its disk has been stalled or entirely full for long enough.
func (s *stored) checkNoticed(p *cluster.Process) {
	c := s.cluster
	limit := c.Plan.Limits.StallAfter
	wait := p.DiskWait()
	if wait > limit+limit/4+4*machine.TickInterval && p.Node.StopStage() == node.NotStopping {
		log := s.logOf(p)
		if log.overdueAt == 0 { // A node that has only just become a member looks at its disk at its next tick.
			log.overdueAt = c.Now()
		}
		if !log.stalled && min(c.Now()-log.overdueAt, p.AwakeFor()) > 4*machine.TickInterval {
			c.Fail(cluster.Stored, "%s has waited %s for its disk, and has not logged that it is stalled", p.Host.Name, wait)
		}
	}

	// These faults can keep the node from measuring its space.
	if !p.Host.WasFull || c.Plan.Has(plan.DiskStall) || c.Plan.Has(plan.OSError) || c.Plan.Handwritten() {
		return
	}
	log := s.logOf(p)
	const noticedWithin = 2 * time.Second
	if p.Host.Disk.Capacity != 1 || log.fullSince == 0 {
		log.fullSince = c.Now()
	}
	if waited := min(c.Now()-log.fullSince, p.AwakeFor()); waited > noticedWithin && !log.full {
		c.Fail(cluster.Stored, "%s has had no space at all for %s, and has not logged that its disk is full", p.Host.Name, waited)
	}
}

// checkScrubs holds the passes that a process has finished against the time that it has had.
func (s *stored) checkScrubs(p *cluster.Process) {
	limits := s.cluster.Plan.Limits
	counters := p.Node.Status().Counters
	passes := counters.ScrubPasses
	reading := time.Duration(counters.ScrubBytes) * time.Second / time.Duration(limits.ScrubRate)
	uptime := p.Uptime()
	drift := uptime / 8

	if passes > 1 && time.Duration(passes-1)*limits.ScrubRest > uptime+drift {
		s.cluster.Fail(cluster.Stored, "%s has scrubbed %d times in %s, and should rest for %s between",
			p.Host.Name, passes, uptime, limits.ScrubRest)
	}
	if p.AwakeFor() < uptime || p.DiskRecord.FailedAt != 0 || p.Host.Damages > 0 {
		return
	}
	// A pass waits for its reads, for its rate, and for a tick at which no checkpoint runs.
	const slack = 2 * time.Second
	busy := p.DiskRecord.Busy
	waiting := 2*reading + busy[machine.BackgroundQueue] + 2*busy[machine.CheckpointQueue]
	if uptime-drift > time.Duration(passes)*(limits.ScrubRest+slack)+slack+waiting {
		s.cluster.Fail(cluster.Stored, "%s has scrubbed only %d times in %s, with a rest of %s", p.Host.Name, passes, uptime, limits.ScrubRest)
	}
}

// A backlogCopy is the first snapshot that a process has pulled for a new replica. All its messages count against the move-rate.
type backlogCopy struct {
	first   peer.SnapshotPull
	leader  wire.NodeID
	term    wire.Term
	beganAt time.Duration
	sent    map[wire.Offset]wire.Batch // By their first offsets, the batches that the leader has sent.
	over    bool                       // The copy has begun again, or has passed over trimmed messages.
}

type processShard struct {
	process *cluster.Process
	shard   wire.Shard
}

// sent follows the snapshots of new replicas, and requires that they are pulled no faster than the move-rate.
func (s *stored) sent(p *cluster.Process, send machine.Send) {
	c := s.cluster
	const slowRate = 1 << 20 // At a higher rate, no backlog of a run takes as long as a tick.
	if c.Plan.Limits.MoveRate > slowRate || !s.anyMove() {
		return
	}
	frame, _ := s.parser.Parse(send.Frame) // The "durable" checker objects to a frame that cannot be parsed.
	for _, packet := range frame.Packets {
		switch packet := packet.(type) {
		case *peer.SnapshotPull:
			s.pulled(p, frame.To, packet)
		case *peer.SnapshotChunk:
			if to := c.Host(send.To); to != nil {
				s.copies[processShard{to.Process, packet.Pull.Shard}].note(packet)
			}
		default:
		}
	}
}

// anyMove reports whether the newest catalog has a partition on the move.
func (s *stored) anyMove() bool {
	cat := s.cluster.Catalog
	if cat != nil && cat.Revision != s.revision {
		s.revision = cat.Revision
		s.moving = false
		for _, assignment := range cat.Assignments() {
			s.moving = s.moving || assignment.Move != nil
		}
	}
	return s.moving
}

func (b *backlogCopy) note(chunk *peer.SnapshotChunk) {
	if b == nil {
		return
	}
	b.over = b.over || chunk.First > max(chunk.Pull.From, 1)
	for _, batch := range chunk.Batches {
		b.sent[batch.First] = batch
	}
}

func (s *stored) pulled(p *cluster.Process, leader wire.NodeID, pull *peer.SnapshotPull) {
	c := s.cluster
	key := processShard{p, pull.Shard}
	b := s.copies[key]
	if b == nil {
		b = &backlogCopy{first: *pull, leader: leader, term: termOf(p, pull.Shard), beganAt: c.Now(), sent: map[wire.Offset]wire.Batch{}}
		s.copies[key] = b
	}
	// A full disk ends a pull, and the next one asks for its first chunk at once. So does one that has timed out, or met an election.
	b.over = b.over || termOf(p, pull.Shard) != b.term
	b.over = b.over || pull.Index != b.first.Index || leader != b.leader || p.Host.WasFull || !isNewReplica(p, pull.Shard)
	if b.over || b.first.From == 0 {
		return
	}
	bytes := 0
	for batch := b.sent[b.first.From]; batch.Count > 0 && batch.Next() <= pull.From; batch = b.sent[batch.Next()] {
		bytes += len(batch.Records)
	}
	const restartsAfter = 2 * time.Second
	due := time.Duration(bytes) * time.Second / time.Duration(c.Plan.Limits.MoveRate)
	if took := c.Now() - b.beganAt; took < restartsAfter*3/4 && took+took/8+2*machine.TickInterval < due {
		c.Fail(cluster.Stored, "%s has copied %d bytes of shard %s in %s, though its move-rate is %d",
			p.Host.Name, bytes, pull.Shard, took, c.Plan.Limits.MoveRate)
	}
}

// termOf returns the term of a node's replica of a shard, or zero if it has none.
func termOf(p *cluster.Process, shard wire.Shard) wire.Term {
	for _, r := range p.Node.Replicas() {
		if r.Shard == shard {
			return r.Term
		}
	}
	return 0
}

// isNewReplica reports whether, as far as a node knows, a move is adding its replica of a partition.
func isNewReplica(p *cluster.Process, shard wire.Shard) bool {
	topic := p.Node.Catalog().TopicByID(shard.Topic())
	if topic == nil || !topic.HasReplicas() {
		return false
	}
	assignment := topic.Placement[shard.Partition()]
	return assignment.On(p.Self) != 0 && !slices.Contains(assignment.Replicas, assignment.On(p.Self))
}
