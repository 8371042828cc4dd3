package publish

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// overdueAfter is how long a batch counts against the window. One for a partition that is down must not hold up all others.
const overdueAfter = 200 * time.Millisecond

// A window bounds the bytes of the batches that are on their way to leaders. Past the front end, all batches share the links between
// the nodes and their WALs, in the order of arrival. So if a flood were let through, a publish on any topic would wait behind all of it.
// Here it waits for one batch of each topic that is flooded.
//
// Invariants:
//   - A topic's batches start in the order in which they came.
//   - Batches wait only while the window is full, or until the next flush.
//   - None waits for more than a tick past its deadline.
type window struct {
	env      *machine.Env
	router   *router.Router
	capacity int

	bytes   int
	started []*windowedCall // Oldest first. Some may have ceased to count.
	turns   []*topicQueue   // The topics whose batches wait. The first has the next turn.
	queues  map[wire.TopicID]*topicQueue
	sweepAt monotonic.Instant // When to look next for batches whose time has run out while they wait.
}

type topicQueue struct {
	topic *catalog.Topic
	calls []*windowedCall
}

type windowedCall struct {
	*router.Call
	bytes     int // It is zero once the call has ceased to count.
	startedAt monotonic.Instant
}

// start starts the call for a batch of some size, now or when its turn comes.
func (w *window) start(call *router.Call, bytes int) {
	c := &windowedCall{Call: call, bytes: bytes}
	if w.bytes < w.capacity && len(w.turns) == 0 {
		w.launch(c)
		return
	}
	w.env.Reach(mark.WindowFull)
	q := w.queues[call.Topic.ID]
	if q == nil {
		q = &topicQueue{topic: call.Topic}
		w.queues[call.Topic.ID] = q
		w.turns = append(w.turns, q)
	}
	q.calls = append(q.calls, c)
}

func (w *window) launch(c *windowedCall) {
	w.bytes += c.bytes
	w.started = append(w.started, c)
	c.startedAt = w.env.Now
	done := c.Done
	c.Done = func(result wire.Result, err *api.Error) {
		w.discount(c)
		done(result, err)
	}
	w.router.Start(c.Call)
	c.Call = nil // The list must not keep the batch alive.
}

func (w *window) discount(c *windowedCall) {
	w.bytes -= c.bytes
	c.bytes = 0
	if w.bytes < 0 {
		panic(fmt.Sprintf("publish: the window counts %d bytes", w.bytes))
	}
}

// flush starts the calls for which there is room. It reports whether there were any.
func (w *window) flush() (busy bool) {
	for len(w.started) > 0 && (w.started[0].bytes == 0 || w.env.Now.Sub(w.started[0].startedAt) >= overdueAfter) {
		w.discount(w.started[0])
		w.started = w.started[1:]
	}
	for len(w.turns) > 0 && w.bytes < w.capacity {
		busy = true
		w.takeTurn()
	}
	if len(w.turns) > 0 && w.env.Now >= w.sweepAt {
		w.sweepAt = w.env.Now.Add(machine.TickInterval)
		anyLate := w.giveUpLate()
		busy = busy || anyLate
	}
	return busy
}

// giveUpLate ends the waiting calls whose deadlines have passed, wherever they are in their queues. It reports whether there were any.
func (w *window) giveUpLate() bool {
	var late []*windowedCall
	w.turns = slices.DeleteFunc(w.turns, func(q *topicQueue) bool {
		q.calls = slices.DeleteFunc(q.calls, func(c *windowedCall) bool {
			isLate := w.env.Now >= c.Deadline
			if isLate {
				late = append(late, c)
			}
			return isLate
		})
		if len(q.calls) == 0 {
			delete(w.queues, q.topic.ID)
		}
		return len(q.calls) == 0
	})
	for _, c := range late {
		c.Done(nil, w.router.Unavailable(c.Topic, c.Partition))
	}
	return len(late) > 0
}

func (w *window) takeTurn() {
	q := w.turns[0]
	w.turns = w.turns[1:]
	c := q.calls[0]
	q.calls[0] = nil
	q.calls = q.calls[1:]
	if len(q.calls) > 0 {
		w.turns = append(w.turns, q)
	} else {
		delete(w.queues, q.topic.ID)
	}
	if w.env.Now >= c.Deadline {
		c.Done(nil, w.router.Unavailable(c.Topic, c.Partition))
		return
	}
	w.launch(c)
}

// abandon ends the calls that wait for a topic with an error.
func (w *window) abandon(id wire.TopicID, err *api.Error) {
	q := w.queues[id]
	if q == nil {
		return
	}
	delete(w.queues, id)
	w.turns = slices.DeleteFunc(w.turns, func(other *topicQueue) bool { return other == q })
	for _, c := range q.calls {
		c.Done(nil, err)
	}
}
