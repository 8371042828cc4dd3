package queue

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/wire"
)

// An Entry is the content of one entry of a partition's log. Without commands it
// only tells the time.
type Entry struct {
	Stamp    wire.Stamp
	Commands []Command
}

// A Command is one of [*Configure], [*wire.Publish], [*Lease] and [*wire.Settle].
type Command interface{ wire.Coder }

// Code implements [wire.Coder].
func (e *Entry) Code(c *wire.Codec) {
	wire.Int(c, &e.Stamp)
	wire.List(c, &e.Commands, codeCommand)
}

// The numbers are part of the format.
const (
	configureKind uint8 = iota + 1
	publishKind
	leaseKind
	settleKind
)

func codeCommand(c *wire.Codec, cmd *Command) {
	var kind uint8
	switch (*cmd).(type) {
	case nil: // Being read.
	case *Configure:
		kind = configureKind
	case *wire.Publish:
		kind = publishKind
	case *Lease:
		kind = leaseKind
	case *wire.Settle:
		kind = settleKind
	default:
		panic(fmt.Sprintf("queue: %T is not a command", *cmd))
	}
	wire.Uint(c, &kind)
	switch {
	case !c.Reading():
	case kind == configureKind:
		*cmd = new(Configure)
	case kind == publishKind:
		*cmd = new(wire.Publish)
	case kind == leaseKind:
		*cmd = new(Lease)
	case kind == settleKind:
		*cmd = new(wire.Settle)
	default:
		c.Fail("unknown command %d", kind)
		return
	}
	(*cmd).Code(c)
}

// Configure brings a topic's settings and groups into the log, so that all
// replicas change at the same index.
type Configure struct {
	Version     wire.Revision
	DedupWindow time.Duration
	Groups      []GroupConfig
}

// Code implements [wire.Coder].
func (m *Configure) Code(c *wire.Codec) {
	wire.Uint(c, &m.Version)
	wire.Int(c, &m.DedupWindow)
	wire.Structs(c, &m.Groups)
}

// GroupConfig is a group's settings.
type GroupConfig struct {
	ID      wire.GroupID
	Latest  bool
	Lease   time.Duration
	Backoff []time.Duration
}

// Code implements [wire.Coder].
func (m *GroupConfig) Code(c *wire.Codec) {
	wire.Uint(c, &m.ID)
	wire.Bool(c, &m.Latest)
	wire.Int(c, &m.Lease)
	wire.List(c, &m.Backoff, wire.Int)
}

// Lease makes the deliveries that the leader chose for a fetch, as far as they are
// still possible. The leader chooses because only it has read the bodies, and so
// knows how many fit in a reply.
type Lease struct {
	Request wire.RequestID
	Group   wire.GroupID
	For     time.Duration // Zero means the group's lease.
	Runs    []wire.Run
}

// Code implements [wire.Coder].
func (m *Lease) Code(c *wire.Codec) {
	m.Request.Code(c)
	wire.Uint(c, &m.Group)
	wire.Int(c, &m.For)
	wire.Structs(c, &m.Runs)
}
