package natsapi

import (
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

const (
	// turnBytes is how much of one topic's backlog the edge takes before the next topic has its turn.
	turnBytes = 32 << 10
	// laneGreed lets one topic have seven eighths of a backlog. See [allowance.IsFair].
	laneGreed = 7

	// What a waiting message takes besides its bytes, and what each of its headers does once it is in a map.
	waitingOverheadBytes = 256
	headerOverheadBytes  = 128
)

// A Backlog has the messages that have arrived faster than an edge takes them. NATS delivers all of a user's
// messages in one stream. Here topics take turns, so a burst for one holds up no other, and each keeps its order.
//
// It is not safe for concurrent use.
type Backlog struct {
	edge     *Edge
	capacity int
	bytes    int
	lanes    map[string]*lane // By topic.
	turns    []*lane          // The first has the next turn.
}

// A lane is the waiting messages of one topic, oldest first. It is never empty.
type lane struct {
	topic    string
	messages []Message
	bytes    int
}

// NewBacklog returns an empty backlog for the edge, which takes at most about so many bytes of memory.
func (e *Edge) NewBacklog(capacity int) *Backlog {
	return &Backlog{edge: e, capacity: capacity, lanes: map[string]*lane{}}
}

// Receive takes a message from NATS. It then gives the edge what is waiting, until that is all or until more
// messages have arrived. Those come first, since only here can they be counted, refused, or given their turn.
func (b *Backlog) Receive(m Message, moreHaveArrived func() bool) {
	if b.bytes == 0 && !moreHaveArrived() {
		b.edge.Receive(m)
		return
	}
	topic := b.edge.route(&m)
	added := b.add(topic, m)
	if !added {
		b.refuse(m)
	}
	// A flood that never pauses must have some of it served. And the sooner the edge sees one that asks for no replies, the sooner it is slowed.
	if !added || m.Reply == "" {
		b.takeTurn()
	}
	for b.bytes > 0 && !moreHaveArrived() {
		b.takeTurn()
	}
}

// add puts a message into its topic's lane, and reports whether there was room. An empty backlog has room for any.
func (b *Backlog) add(topic string, m Message) bool {
	l := b.lanes[topic]
	if l == nil {
		l = &lane{topic: topic}
	}
	cost := waitingCost(&m)
	if b.bytes > 0 && !allowance.IsFair(l.bytes+cost, b.bytes+cost, b.capacity, laneGreed) {
		return false
	}
	if len(l.messages) == 0 {
		b.lanes[topic] = l
		b.turns = append(b.turns, l)
	}
	l.messages = append(l.messages, m)
	l.bytes += cost
	b.bytes += cost
	return true
}

func (b *Backlog) refuse(m Message) {
	e := b.edge
	if !e.isSafeReplySubject(m.Reply) {
		e.dropUnsafe(&m)
		return
	}
	refusal := api.TooManyRequests.Errorf("requests come faster than this node takes them, and %d bytes of them are waiting; "+
		"wait for replies, then send again", b.bytes)
	e.cfg.QueueReply(machine.Reply{Caller: callerOf(e.cfg.ID, &m), Response: refusal})
}

// takeTurn gives the edge the oldest messages of the topic whose turn it is.
func (b *Backlog) takeTurn() {
	l := b.turns[0]
	b.turns[0] = nil
	b.turns = b.turns[1:]
	for taken := 0; taken < turnBytes && len(l.messages) > 0; {
		m := l.messages[0]
		l.messages[0] = Message{}
		l.messages = l.messages[1:]
		cost := waitingCost(&m)
		taken += cost
		l.bytes -= cost
		b.bytes -= cost
		b.edge.Receive(m)
	}
	if len(l.messages) == 0 {
		delete(b.lanes, l.topic)
		return
	}
	b.turns = append(b.turns, l)
}

func waitingCost(m *Message) int {
	sent := len(m.Subject) + len(m.Reply) + m.HeaderBytes + len(m.Data)
	return sent + waitingOverheadBytes + headerOverheadBytes*m.HeaderCount
}
