package machine

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/transport"
)

// Env is all that a role knows of the world, and its only way to act on it. The
// roles of a node share one; the node sets the time and collects the effects.
type Env struct {
	Time
	Self wire.NodeID // Zero until the node is in a cluster.
	// Version is the highest version that the node knows its cluster to have risen to. It sends
	// frames of that version. Its data directory has been prepared for it, so it may store such data.
	Version   wire.ClusterVersion
	Rand      *rand.Rand
	Counters  Counters
	Latencies Latencies
	Out       Effects
	Mail      []Mail // Packets that have yet to be delivered locally or packed into frames.
	Observer
}

// An Observer lets the simulator look inside a node. Only its dice change what the node does, and any part may be nil.
type Observer struct {
	Applied func(Applied)
	Stamped func(wire.Stamp)  // A partition's leader has put that time on an entry.
	Claimed func(peer.Claim)  // The node has begun or ceased to lead a shard.
	Sending func(peer.Packet) // The node has a packet for another node.
	Logging func(LogLine)     // The node writes a line to its log, and the code that does so is on the stack.
	mark.Watcher
	mark.Dice
}

// Mail is a packet on its way to a node, which may be this one.
type Mail struct {
	To     wire.NodeID
	Packet peer.Packet
}

// Counters count what a node has done since it started.
type Counters struct {
	Published, Duplicates, Delivered, Acked, Nacked uint64 // Messages, at this front end.
	Released, Rejected, Forwarded                   uint64 // Messages, at this front end.
	Refused, Forbidden, OutcomesUnknown             uint64 // Requests, at this front end.

	ElectionsWon, Nominations, SnapshotsInstalled        uint64
	LogSyncs, LogBytes, Checkpoints, SegmentReads        uint64
	MovesFinished, LeadsReturned, DiskStalls             uint64
	ScrubPasses, ScrubBytes, FilesDamaged, FilesRepaired uint64
	FramesRejected                                       uint64
}

func (c *Counters) countFailure(err *api.Error) {
	if err.Name == api.OutcomeUnknown {
		c.OutcomesUnknown++
		return
	}
	c.Refused++
	if err.Name == api.Forbidden {
		c.Forbidden++
	}
}

// Send queues a packet. It may be lost.
func (e *Env) Send(to wire.NodeID, m peer.Packet) {
	if e.Sending != nil && to != e.Self {
		e.Sending(m)
	}
	e.Mail = append(e.Mail, Mail{to, m})
}

// SendByName sends a packet to a node that may be in no cluster, or to [transport.Everyone].
func (e *Env) SendByName(to string, class transport.Class, m peer.Packet) {
	if e.Sending != nil {
		e.Sending(m)
	}
	frame := peer.StartFrame(nil, max(e.Version, wire.Version1), 0, 0, 0)
	e.Out.Sends = append(e.Out.Sends, Send{To: to, Class: class, Frame: peer.AppendPacket(frame, m)})
}

// Submit queues a disk job.
func (e *Env) Submit(job Job) { e.Out.Jobs = append(e.Out.Jobs, job) }

// Reply answers a client.
func (e *Env) Reply(to Caller, response api.Response) {
	if err, failed := response.(*api.Error); failed {
		e.Counters.countFailure(err)
	}
	e.Out.Replies = append(e.Out.Replies, Reply{to, response})
}

// Logf adds a line to the operator's log.
func (e *Env) Logf(level slog.Level, event, format string, args ...any) {
	line := LogLine{level, event, fmt.Sprintf(format, args...)}
	e.Out.LogLines = append(e.Out.LogLines, line)
	if e.Logging != nil {
		e.Logging(line)
	}
}

// Fail stops the node at the end of this step. None of the step's effects happen.
func (e *Env) Fail(err error) {
	if e.Out.Fatal == nil {
		e.Out.Fatal = err
	}
}

// Jitter returns a random duration below most.
func (e *Env) Jitter(most time.Duration) time.Duration {
	return time.Duration(e.Rand.Int64N(int64(most)))
}

// Applied describes an entry that a replica has just applied. State returns the
// state that it led to, and is valid only during the call that passes it.
type Applied struct {
	Shard         wire.Shard
	Index         wire.Index
	Term          wire.Term
	Configuration peer.Configuration
	Data          []byte
	State         func() [][]byte
}
