// Package trace is the file that a run of the simulator leaves: what was to
// happen, and what did.
//
// A trace needs nothing else to be replayed, and no simulator at all to be looked
// at. Start at [Trace].
package trace

import (
	"cmp"
	"time"

	"github.com/detq/detq/linearizability"
)

// Version is the version of the format. It covers the language of the configuration and the schedule.
const Version = 2

// A Trace is one run.
type Trace struct {
	Release  string `json:"release"`            // Of the build that recorded it.
	Seed     uint64 `json:"seed"`               // It decides what the schedule leaves open, such as the time that each frame takes.
	Scenario string `json:"scenario,omitempty"` // If the run was one, its name.
	Test     string `json:"test,omitempty"`     // If a service's own code took part, the Go test that has it.

	// Configuration and Schedule are lines in the language of scenarios.
	Configuration []string `json:"configuration"`
	Schedule      []string `json:"schedule"`

	Hash      string     `json:"trace_hash"`
	Violation *Violation `json:"violation,omitempty"`

	// The recording. It is empty if the run brought its process down.
	Events  []Event                 `json:"-"`
	History linearizability.History `json:"-"`

	olderVersion int // The version of the file that the trace was read from, or zero if that is the present version.
}

func (t *Trace) identify() identity { return identity{formatName, cmp.Or(t.olderVersion, Version)} }

// A Violation is why a run failed.
type Violation struct {
	Checker     string `json:"checker"`
	Event       Number `json:"event"`
	Description string `json:"description"`
	Undecided   bool   `json:"undecided,omitempty"`
}

// A Number counts a run's events, from 1.
type Number uint64

// An Event is one thing that happened.
type Event struct {
	Number Number        `json:"event"`
	At     time.Duration `json:"at_ns"` // Simulated time since the run began.
	Kind   Kind          `json:"kind"`
	Node   string        `json:"node,omitempty"`
	Peer   string        `json:"peer,omitempty"`   // Frame: whom it is for, or "*" for all.
	Client string        `json:"client,omitempty"` // Call, Return.
	Name   string        `json:"name,omitempty"`   // See the kinds.
	Cause  Number        `json:"cause,omitempty"`  // Return: its call. Heal: its fault.
	Step   int           `json:"step,omitempty"`   // The line of the schedule that it belongs to, from 1.
	Text   string        `json:"text,omitempty"`   // For people. It may hold any bytes that users have sent.
	Hash   uint32        `json:"hash"`             // Of the run up to and with this event.

	Source  string `json:"source,omitempty"`  // Mark, Note of a node, Disk with a failed call: the file and line of the product that it comes from.
	Dropped string `json:"dropped,omitempty"` // Frame: the nodes that it did not get to, with commas between, or "*" for all.
	// These tell people what has happened since the event before, and is no event itself.
	Applied string `json:"applied,omitempty"` // The entries that replicas have applied.
	Moves   string `json:"moves,omitempty"`   // The moves of replicas that have begun or ended.
}

// A Kind is a kind of event.
type Kind string

// The kinds of event.
const (
	Phase  Kind = "phase"  // The run enters the phase in Name.
	Boot   Kind = "boot"   // Node's process has started.
	Stop   Kind = "stop"   // Node's process has ended.
	Frame  Kind = "frame"  // Node has sent a frame. Name is "beat" or "data".
	Disk   Kind = "disk"   // A job has run on Node's disk.
	Lead   Kind = "lead"   // Node has begun to lead the shard in Name.
	Yield  Kind = "yield"  // Node has ceased to lead that shard. A Stop ends all its leads too.
	Mark   Kind = "mark"   // Node has reached the mark in Name.
	Note   Kind = "note"   // Node has logged a line, whose level is in Name. Or Client has done something.
	Call   Kind = "call"   // Client has sent a request to Node. Name is its verb.
	Return Kind = "return" // Client has its answer. Name is "ok", "no reply" or the error's name.
	Fault  Kind = "fault"  // A fault of the kind in Name hits Node, Client or else the network. Each node has its own event.
	Heal   Kind = "heal"   // The fault of the event Cause has ended. Some kinds have no end.
)

// The phases of a run, in order.
const (
	SetUpPhase       = "set-up"        // The cluster is bootstrapped, and its topics are created.
	SchedulePhase    = "schedule"      // Clients work, and faults are injected.
	DrainPhase       = "drain"         // The cluster must recover, and its groups must empty.
	FinalDamagePhase = "unrecoverable" // Some runs end with damage that no majority can repair.
)
