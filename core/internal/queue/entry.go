package queue

import (
	"fmt"
	"reflect"
	"time"

	"github.com/detq/detq/internal/wire"
)

// An Entry is the content of one entry of a partition's Raft log. An entry without commands only advances the time.
type Entry struct {
	Version  wire.ClusterVersion // The version of its encoding. Zero stands for version 1.
	Stamp    wire.Stamp          // The leader's time when it proposed the entry.
	Commands []Command
}

// A Command is one of the types that [newCommand] lists.
type Command interface{ wire.Coder }

// Code implements [wire.Coder].
func (e *Entry) Code(c *wire.Codec) {
	wire.CodeVersion(c, &e.Version)
	wire.Int(c, &e.Stamp)
	wire.List(c, &e.Commands, codeCommand)
}

// newCommand makes an empty command of each kind. The indexes are the kinds' numbers, and are part of the format.
var newCommand = []func() Command{
	1:  func() Command { return new(Configure) },
	2:  func() Command { return new(wire.Publish) },
	3:  func() Command { return new(LeaseAssignment) },
	4:  func() Command { return new(wire.Settle) },
	5:  func() Command { return new(wire.Forward) },
	6:  func() Command { return new(wire.Ship) },
	7:  func() Command { return new(ClearOutbox) },
	8:  func() Command { return new(wire.Seek) },
	9:  func() Command { return new(wire.Purge) },
	10: func() Command { return new(Requeue) },
	11: func() Command { return new(RefuseBatch) },
	12: func() Command { return new(Evict) },
	13: func() Command { return new(wire.BackupOp) },
	14: func() Command { return new(Upgrade) },
	15: func() Command { return new(wire.CloseProducer) },
	16: func() Command { return new(Close) },
	17: func() Command { return new(SetShortage) },
	18: func() Command { return new(Sift) },
	19: func() Command { return new(wire.Unblock) },
	20: func() Command { return new(Allot) },
	21: func() Command { return new(Credit) },
	22: func() Command { return new(NoteUse) },
	23: func() Command { return new(EndGathering) },
}

// commandKinds gives the number of each type of command.
var commandKinds = func() map[reflect.Type]uint8 {
	kinds := map[reflect.Type]uint8{}
	for kind := 1; kind < len(newCommand); kind++ {
		kinds[reflect.TypeOf(newCommand[kind]())] = uint8(kind)
	}
	return kinds
}()

func codeCommand(c *wire.Codec, cmd *Command) {
	kind := commandKinds[reflect.TypeOf(*cmd)]
	wire.Uint(c, &kind)
	known := kind > 0 && int(kind) < len(newCommand)
	switch {
	case !known && !c.Reading():
		panic(fmt.Sprintf("queue: %T is not a command", *cmd))
	case !known:
		c.Fail("unknown command %d", kind)
		return
	case c.Reading():
		*cmd = newCommand[kind]()
	}
	(*cmd).Code(c)
}

// Settings are the part of a topic's settings that a partition's state depends on.
type Settings struct {
	DedupWindow time.Duration // How long a message's id is remembered.
	Retain      time.Duration // How long messages are kept once every group has settled them.
	TTL         time.Duration // How long an unsettled message is kept. Zero means for ever.
	MaxBytes    uint64        // The size at which the partition refuses publishes. Zero means no limit.

	// These are from version 2 on.
	MaxMessages     uint64 // As MaxBytes, for the number of messages.
	DropsOldest     bool   // At those limits the partition drops its oldest messages, settled or not, and refuses none.
	KeepsSettled    bool   // Neither Retain nor a lack of room drops a settled message.
	IgnoresPriority bool   // Every message is stored as if it had priority 0.
	HasSiblings     bool   // The topic has other partitions, with which this one shares the groups' throttles.
}

// Code implements [wire.Coder].
func (m *Settings) Code(c *wire.Codec) {
	wire.Int(c, &m.DedupWindow)
	wire.Int(c, &m.Retain)
	wire.Int(c, &m.TTL)
	wire.Uint(c, &m.MaxBytes)
	if c.Since(wire.Version2) {
		wire.Uint(c, &m.MaxMessages)
		for _, flag := range [...]*bool{&m.DropsOldest, &m.KeepsSettled, &m.IgnoresPriority, &m.HasSiblings} {
			wire.Bool(c, flag)
		}
	}
}

// Order says which messages must wait for each other.
type Order uint8

// The numbers are part of the format.
const (
	Unordered   Order = iota // No message waits for another.
	ByKey                    // A message waits for the earlier ones with its key.
	ByPartition              // A message waits for all earlier ones.
)

// GroupConfig is a group's settings. Start and Order take effect only when the group is created.
type GroupConfig struct {
	ID          wire.GroupID
	Name        string
	Start       wire.Offset // An offset outside the partition stands for the nearer end.
	Order       Order
	AtMostOnce  bool // A message is settled as it is delivered.
	Paused      bool
	Passive     bool            // Retention waits for this group only while all groups are passive.
	Lease       time.Duration   // The lease of a fetch that names none.
	Backoff     []time.Duration // The wait after each nacked attempt. The last one repeats.
	MaxAttempts wire.Attempt    // Zero means no limit.
	DLQ         string          // The name of the dead-letter topic.

	// The rest are from version 2 on.
	Filter        []string // Patterns of subjects, and their tags. If there are any, a message must match one.
	FilterHasTags bool     // The filter can be held against encrypted messages.
	GroupLimits
}

// GroupLimits bound what a group's consumers may do. Zero means no limit.
type GroupLimits struct {
	Interval    time.Duration // What one delivery takes of the group's rate.
	MaxLeased   int
	MaxLease    time.Duration
	ExpireAfter time.Duration
}

// Code implements [wire.Coder].
func (m *GroupConfig) Code(c *wire.Codec) {
	wire.Uint(c, &m.ID)
	wire.String(c, &m.Name)
	wire.Uint(c, &m.Start)
	wire.Uint(c, &m.Order)
	wire.Bool(c, &m.AtMostOnce)
	wire.Bool(c, &m.Paused)
	wire.Bool(c, &m.Passive)
	wire.Int(c, &m.Lease)
	wire.List(c, &m.Backoff, wire.Int)
	wire.Uint(c, &m.MaxAttempts)
	wire.String(c, &m.DLQ)
	if !c.Since(wire.Version2) {
		return
	}
	wire.List(c, &m.Filter, wire.String)
	wire.Bool(c, &m.FilterHasTags)
	wire.Int(c, &m.Interval)
	wire.Count(c, &m.MaxLeased)
	wire.Int(c, &m.MaxLease)
	wire.Int(c, &m.ExpireAfter)
}
