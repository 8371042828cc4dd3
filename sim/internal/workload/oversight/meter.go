package oversight

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/transport"
)

// A commandCount counts the commands in partitions' logs, by the names of their types.
type commandCount map[string]int

// bareStamp is the name under which an entry without commands is counted.
const bareStamp = "(stamp)"

// A cost is the work that some requests cause in partitions. It is either what a meter has seen, or what the design allows.
type cost struct {
	calls    int // Those of front ends. A call within one node is not seen.
	commands commandCount
	// entries is how many entries the commands take. An allowance with zero leaves that open.
	entries int
	// candidates is how many messages the lease assignments describe. The leader has read each, and every replica logs it.
	candidates int
	// bytes is the size of the entries. An allowance with zero leaves that open.
	bytes int

	// These are only for an allowance.
	orFewer bool          // The numbers of commands are bounds, and not exact.
	waits   time.Duration // How long the requests may rightly wait for timers.
}

// A workMeter reads the frames between nodes, and counts the work of partitions in them.
type workMeter struct {
	*patron
	seen      cost
	shipments int           // The calls of relays.
	seenAt    time.Duration // When the last call or entry was seen.
	lastIndex map[wire.Shard]wire.Index

	unanswered map[wire.CallID]int // For each call's id, how many of its copies have had no answer.
	lastCall   []byte              // The last frame with a call to a partition.
}

// startMeter counts from now on, and requires that no call gets more answers than it has copies.
// The monitor takes that for a fault of the network, so the cluster is never calm again.
func (p *patron) startMeter() *workMeter {
	m := &workMeter{patron: p, lastIndex: map[wire.Shard]wire.Index{}, unanswered: map[wire.CallID]int{}}
	m.seen.commands = commandCount{}
	p.Faults.Drop = func(_ *cluster.Host, s machine.Send) bool {
		if s.Class == transport.Data {
			m.countFrame(s.Frame)
		}
		return false
	}
	return m
}

func (m *workMeter) countFrame(data []byte) {
	frame, _ := peer.ParseFrame(data) // The checker "durable" objects to a frame that cannot be parsed.
	for _, packet := range frame.Packets {
		switch packet := packet.(type) {
		case *peer.Call:
			if packet.Shard != wire.ManagerShard {
				m.lastCall = slices.Clone(data)
				m.countCall(packet)
			}
		case *peer.Answer:
			m.countAnswer(packet)
		case *peer.Raft:
			for _, entry := range packet.Msg.GetEntries() {
				m.countEntry(packet.Shard, wire.Index(entry.GetIndex()), entry.GetData())
			}
		default: // The other packets are no work of partitions.
		}
	}
}

func (m *workMeter) countAnswer(answer *peer.Answer) {
	copies, counted := m.unanswered[answer.ID]
	if !counted {
		return
	}
	if copies == 0 {
		m.Fail(Rehearsed, "a partition answers a call once more than it was sent, with a %T", answer.Result)
	}
	m.unanswered[answer.ID]--
}

// repeatFrame delivers a frame with a call to the leader again, as a network may.
func (m *workMeter) repeatFrame(frame []byte) {
	m.countFrame(frame)
	m.leader().Process.Frame(frame)
}

func (m *workMeter) countCall(call *peer.Call) {
	m.unanswered[call.ID]++
	m.seenAt = m.Now()
	if _, isShipment := call.Op.(*wire.Ship); isShipment {
		m.shipments++
	} else {
		m.seen.calls++
	}
}

// countEntry counts an entry the first time that it is sent to any follower.
func (m *workMeter) countEntry(shard wire.Shard, index wire.Index, data []byte) {
	if shard == wire.ManagerShard || index <= m.lastIndex[shard] {
		return
	}
	m.lastIndex[shard] = index
	entry, err := core.InspectEntry(data)
	if err != nil { // The entry is one of Raft's own.
		return
	}
	m.seenAt = m.Now()
	m.seen.entries++
	m.seen.bytes += len(data)
	if len(entry.Commands) == 0 {
		m.seen.commands[bareStamp]++
	}
	for _, cmd := range entry.Commands {
		value := reflect.ValueOf(cmd).Elem() // The types of most commands are internal to package core.
		name := value.Type().Name()
		m.seen.commands[name]++
		if name == "LeaseAssignment" {
			m.seen.candidates += value.FieldByName("Messages").Len()
		}
	}
}

// awaitQuiet waits until the partitions have done all that needs no timer.
func (m *workMeter) awaitQuiet() {
	const quietTime = 2 * roundTime
	if !m.Within(time.Second, roundTime, func() bool { return m.Now() >= m.seenAt+quietTime }) {
		m.Abort(Rehearsed, "the partitions do not come to rest; they have logged %v", m.seen.commands)
	}
}

// measure returns the cost of an action, with all that follows from it at once, and how long the action itself has taken.
func (m *workMeter) measure(action func()) (seen cost, took time.Duration) {
	m.awaitQuiet()
	m.seen = cost{commands: commandCount{}}
	m.shipments = 0
	began := m.Now()
	action()
	took = m.Now() - began
	m.awaitQuiet()
	seen = m.seen
	seen.commands = maps.Clone(seen.commands)
	return seen, took
}

// expectCost requires that an action costs what is allowed, and takes no longer than its calls and entries explain.
func (m *workMeter) expectCost(what string, allowed cost, action func()) {
	seen, took := m.measure(action)
	mostTime := allowed.waits + roundTime*time.Duration(1+seen.calls+seen.entries)
	switch {
	case seen.calls != allowed.calls:
		m.Abort(Rehearsed, "%s takes %d calls, and should take %d", what, seen.calls, allowed.calls)
	case !allowed.allowsCommands(seen.commands):
		m.Abort(Rehearsed, "%s logs %v, and should log %v", what, seen.commands, allowed.commands)
	case allowed.entries != 0 && seen.entries != allowed.entries:
		m.Abort(Rehearsed, "%s takes %d entries, and should take %d", what, seen.entries, allowed.entries)
	case seen.candidates > allowed.candidates:
		m.Abort(Rehearsed, "%s has the leader read and log %d candidates, where %d are enough", what, seen.candidates, allowed.candidates)
	case allowed.bytes != 0 && seen.bytes > allowed.bytes:
		m.Abort(Rehearsed, "%s logs %d bytes, where %d are enough", what, seen.bytes, allowed.bytes)
	case m.shipments > seen.commands["Ship"]:
		m.Abort(Rehearsed, "%s takes %d calls for %d shipments", what, m.shipments, seen.commands["Ship"])
	case took > mostTime:
		m.Abort(Rehearsed, "%s takes %s, and its work explains only %s", what, took, mostTime)
	}
}

func (c cost) allowsCommands(seen commandCount) bool {
	if !c.orFewer {
		return maps.Equal(seen, c.commands)
	}
	bounded := maps.Clone(seen)
	maps.DeleteFunc(bounded, func(name string, count int) bool { return count <= c.commands[name] })
	return len(bounded) == 0
}

// oneCommand is the cost of a request that takes one call and one entry.
func oneCommand(name string) cost { return cost{calls: 1, commands: commandCount{name: 1}} }

// oneRound is the cost of a fetch for which the leader has to read some messages.
func oneRound(candidates int) cost {
	return cost{calls: 1, commands: commandCount{"LeaseAssignment": 1}, candidates: candidates}
}

// callOnly is the cost of a request that a leader answers without an entry.
func callOnly() cost { return cost{calls: 1} }
