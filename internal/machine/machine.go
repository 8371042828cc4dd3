// Package machine is the contract between a detq node and whatever drives it.
//
// A node takes [Input] values with the present time and returns [Effects]. It
// starts no goroutine, reads no clock, file or global random source, and never
// acts in map order, so the same inputs always give the same effects. The server
// drives it with NATS and a real disk, the simulator with models of both.
package machine

import (
	"log/slog"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/transport"
)

// Time is what a node's monotonic clock and its wall clock say.
type Time struct {
	Now  monotonic.Instant
	Wall wire.Stamp // May be wrong, and may jump.
}

// TickInterval is how often a node looks at its timers.
const TickInterval = 50 * time.Millisecond

// An Input is something that has happened to a node.
//
//sumtype:decl
type Input interface{ input() }

// Frame is bytes from another node. The node keeps them.
type Frame []byte

// PeerLost is the transport's hint that nothing listens at a node's name.
type PeerLost struct{ Name string }

// JobDone reports that a [Job] has run.
type JobDone struct {
	Job Job
	Err error
}

// A Caller says whom to answer. The node only hands it back, with the reply or in a probe, and compares it with others.
//
// The driver routes by Edge. What Tag and Name mean is up to that edge, which can put a connection, a correlation
// id or flags there, and so need keep nothing while a request is open. Two open long polls should have different callers.
type Caller struct {
	Edge EdgeID
	Tag  uint64
	Name string
}

// An EdgeID names one of the protocol edges through which a driver's clients reach the node.
type EdgeID uint32

// Request is a client's request.
type Request struct {
	Caller  Caller
	User    access.User // The driver vouches for it.
	Request api.Request
}

// ProbeResult answers a probe: whether a caller still listens for its reply.
type ProbeResult struct {
	Caller  Caller
	Present bool
}

// Reload replaces the users' grants and the encryption keys.
type Reload struct {
	Users access.Table
	Keys  vault.Masters
}

// Stop asks the node to hand over its work and finish.
type Stop struct{}

// IntakeClosed tells a stopping node that it has been given the last request of its NATS clients.
type IntakeClosed struct{}

func (IntakeClosed) input() {}

// ReplyBacklog says how many bytes of replies the edges have yet to send. It counts until the next.
type ReplyBacklog struct{ Bytes int }

func (ReplyBacklog) input() {}

func (Subscribed) input()  {}
func (Frame) input()       {}
func (PeerLost) input()    {}
func (JobDone) input()     {}
func (Request) input()     {}
func (ProbeResult) input() {}
func (Reload) input()      {}
func (Stop) input()        {}

// Effects is what a node wants done. Its slices are reused by the next step;
// what their items point to is not.
type Effects struct {
	Sends    []Send
	Jobs     []Job
	Replies  []Reply
	Probes   []Caller // Each wants a [ProbeResult].
	LogLines []LogLine
	Peers    []string // If not nil, the addresses of all members from now on.

	WakeAt  monotonic.Instant // Step again by then, with or without input.
	Stopped bool              // A Stop has run its course.
	Fatal   error             // The node cannot go on. Nothing else in these effects is set.
	// PaceCheckpoint says that the job in [CheckpointQueue] is in no hurry. The driver should pause it often, to leave the disk to the WAL.
	PaceCheckpoint bool
}

// Send is a frame for another node.
type Send struct {
	To    string
	Class transport.Class
	Frame []byte
}

// Reply is the response to a [Request].
type Reply struct {
	Caller   Caller
	Response api.Response
}

// A LogLine is a line for the operator's log.
type LogLine struct {
	Level slog.Level
	Event string // Names its kind, for programs.
	Text  string
}
