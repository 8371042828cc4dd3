package monitor

import (
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/sim/internal/cluster"
)

// A node's counters of its own work agree with the marks that it has reached, with its log, and with what its disk has done.

// markedCounters has the counters that rise by one with each reach of a mark.
var markedCounters = [...]struct {
	name string
	mark mark.Mark
	of   func(*machine.Counters) uint64
}{
	{"the elections that it has won", mark.Elected, func(c *machine.Counters) uint64 { return c.ElectionsWon }},
	{"the leads that it has returned", mark.LeadReturned, func(c *machine.Counters) uint64 { return c.LeadsReturned }},
	{"the snapshots that it has installed", mark.SnapshotInstalled, func(c *machine.Counters) uint64 { return c.SnapshotsInstalled }},
}

// uncounted returns, for each of the markedCounters, how many more reaches the journal has for a host than its process counts.
// The journal also has those of earlier processes, so the numbers need not be zero, but they must never change.
func (m *Monitor) uncounted(p *cluster.Process, counters *machine.Counters) (reaches [len(markedCounters)]int) {
	isHost := func(h *cluster.Host) bool { return h == p.Host }
	for i, counter := range markedCounters {
		reaches[i] = m.cluster.Journal.ReachedOn(counter.mark, isHost) - int(counter.of(counters))
	}
	return reaches
}

// beginMarkCount must be called again when the schedule begins, since the journal then forgets which host has reached what.
func (m *Monitor) beginMarkCount(p *cluster.Process) {
	counters := p.Node.Status().Counters
	m.accounts[p].uncounted = m.uncounted(p, &counters)
}

func (m *Monitor) checkMarkedCounters(p *cluster.Process, counters *machine.Counters) {
	before := m.accounts[p].uncounted
	for i, now := range m.uncounted(p, counters) {
		got := int(markedCounters[i].of(counters))
		m.expect(p, markedCounters[i].name, got, got+now-before[i])
	}
}

// checkLoggedCounters checks the counters of what the log, or the disk, tells of too.
func (m *Monitor) checkLoggedCounters(p *cluster.Process, s *inspect.Node) {
	events, got := m.accounts[p].events, &s.Counters
	rewritten, mended := uint64(events["file_damaged"]), uint64(events["segment_mended"])
	m.expect(p, "its damaged files, by its log", got.FilesDamaged, rewritten+uint64(events["segment_damaged"]))
	m.expect(p, "whether it has rejected frames, by its log", got.FramesRejected > 0, events["frame_rejected"] > 0)
	m.expect(p, "whether it has read a segment", got.SegmentReads > 0, p.DiskRecord.Busy[machine.ReadQueue] > 0)
	m.expect(p, "whether its disk is full, by its log", s.DiskFull, events["disk_full"] > events["disk_roomy"])
	if got.FilesRepaired < mended || got.FilesRepaired > 0 && got.Checkpoints == 0 { // Only a checkpoint replaces a file.
		m.cluster.Fail(Reported, "%s counts %d repaired files and %d checkpoints, and has logged the repair of %d segments",
			p.Host.Name, got.FilesRepaired, got.Checkpoints, mended)
	}
}
