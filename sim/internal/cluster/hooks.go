package cluster

import (
	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// An Observer is told what nodes do, so that it can check that. It must not change the run, except by failing it.
type Observer interface {
	// Started is called when a process has recovered, before its first step.
	Started(p *Process)
	// Quarantined is called when a node has given up its data directory at its start, though no fault excuses that.
	Quarantined(h *Host)
	// Failed is called when a node has ended with an error after which it is not started again.
	Failed(h *Host, f Failure)
	// Identified is called when a process has found out which member it is.
	Identified(p *Process)
	// Stepped is called after each step of a node that has a catalog, before the step's effects are carried out.
	Stepped(p *Process, cat *catalog.Catalog)
	// Sending is called, in the midst of a step, for each packet that a node has for another.
	Sending(p *Process, packet peer.Packet)
	// Sent is called for each frame that leaves a node, whether or not it is then lost.
	Sent(p *Process, s machine.Send)
	// Applied is called for each log entry that a replica applies.
	Applied(h *Host, entry machine.Applied)
	// WatchEntry is a [core.WatchEntry].
	WatchEntry(shard wire.Shard, index wire.Index) core.QueueWatcher
	// Stamped is called with the time that a leader puts into a log entry.
	Stamped(h *Host, stamp wire.Stamp)
	// Requested is called for each try of a client's request.
	Requested(req api.Request)
	// Submitted is called for each request that an edge hands to its node.
	Submitted(s *Submission)
	// Answered is called with the node's response to such a request, before the edge gets it.
	Answered(s *Submission, response api.Response)
	// Logged is called for each line that a node writes to its operator's log.
	Logged(h *Host, line machine.LogLine)
	// AnsweredTwice is called when a node replies to a request that is not open.
	AnsweredTwice(h *Host, response api.Response)
	// Stalled is called when something that must happen has not happened in time.
	Stalled(description string)
}

// A Failure is the error that has ended a node's process.
type Failure struct {
	Err    error
	AtBoot bool // The node could not start.
	NoPeer bool // A fault has damaged its data directory, and it knows no other node to repair that from.
}

// An Injector injects the faults that wait for a node to reach some point, or that pick single frames.
type Injector interface {
	// Booting returns the disk from which a host recovers. If that dies during the recovery, the host calls died.
	Booting(h *Host) (disk machine.Disk, died func())
	// Reached is called in the midst of a node's step, where no fault can be injected yet.
	Reached(h *Host, m mark.Mark)
	// Triggered reports whether the host's present step has reached a mark that a fault waits for.
	Triggered(h *Host) bool
	// InjectTriggered injects those faults.
	InjectTriggered(h *Host)
	// Drops reports whether a frame is lost before it reaches the network.
	Drops(from *Host, s machine.Send) bool
}
