package queue

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// epoch is when every test begins.
const epoch = wire.Stamp(1_000_000 * time.Second)

// A harness stands in for the leader and the store around a queue.
type harness struct {
	*Queue
	clock      wire.Stamp
	batches    []wire.Batch // All that the queue has appended.
	config     Configure
	nodeLimits machine.Limits      // The limits of the node that the queue would run on.
	encoding   wire.ClusterVersion // The version of the entries that the harness proposes.
	requests   uint64
	sequence   wire.Sequence
	index      wire.Index
	reference  Reference                            // If set, it follows each step.
	log        func([]Command)                      // If set, it is called before each step.
	watch      func(entry []byte, effects []Effect) // If set, it is called after each step.
}

func newHarness(limits machine.Limits) *harness {
	settings := Settings{DedupWindow: 5 * time.Minute, Retain: 24 * time.Hour}
	return &harness{Queue: New(limits), nodeLimits: limits, clock: epoch, config: Configure{Settings: settings}}
}

func mustDecode(data []byte) *Entry {
	var entry Entry
	if err := wire.Decode(data, &entry); err != nil {
		panic(err)
	}
	return &entry
}

// step applies an entry, by way of its encoding.
func (h *harness) step(commands ...Command) []Effect {
	data := wire.Encode(nil, &Entry{Version: h.encoding, Stamp: h.clock, Commands: commands})
	if h.log != nil {
		h.log(commands)
	}
	h.index++
	var watcher Watcher
	if h.reference != nil {
		watcher = h.reference.Watch(1, h.index)
	}
	effects := h.StepWatched(mustDecode(data), nil, watcher)
	for _, effect := range effects {
		if stored, ok := effect.(Appended); ok {
			h.batches = append(h.batches, stored.Batch)
		}
	}
	if h.watch != nil {
		h.watch(data, effects)
	}
	return effects
}

// upgrade raises the queue to the latest version, as a leader would.
func (h *harness) upgrade() {
	h.encoding = wire.LatestVersion
	h.step(&Upgrade{To: wire.LatestVersion, Limits: LimitsOf(h.nodeLimits)})
}

// ask applies a command, and returns its result.
func (h *harness) ask(cmd Command) (result wire.Result) {
	for _, effect := range h.step(cmd) {
		if answered, ok := effect.(Answered); ok {
			result = answered.Result
		}
	}
	return result
}

func stateOf(q *Queue) []byte { return slices.Concat(q.Snapshot()()...) }

func (h *harness) newRequest() wire.RequestID {
	h.requests++
	return wire.RequestID{Origin: 1, Serial: h.requests}
}

func (h *harness) reconfigure() {
	h.config.TopicRevision++
	h.step(&h.config)
}

func (h *harness) publishAll(records ...wire.Record) *wire.Published {
	h.sequence++
	cmd := &wire.Publish{Producer: 1, Sequence: h.sequence, Floor: h.sequence, Count: len(records)}
	for i := range records {
		cmd.Records = cmd.Records.Append(wire.Encode(nil, &records[i]))
	}
	return h.ask(cmd).(*wire.Published)
}

// read returns stored messages. It panics if it is asked for one that the queue has let the store trim.
func (h *harness) read(runs []wire.Run) (messages []wire.StoredRecord) {
	for _, run := range runs {
		if run.Offset < h.Kept() || h.gaps.countIn(run.Offset, run.Next()) > 0 {
			panic("a trimmed or sifted message is wanted")
		}
		i, _ := slices.BinarySearchFunc(h.batches, run.Offset+1, func(b wire.Batch, next wire.Offset) int {
			return int(b.Next()) - int(next)
		})
		for ; i < len(h.batches) && h.batches[i].First < run.Next(); i++ {
			for offset, record := range h.batches[i].From(run.Offset).All() {
				if offset >= run.Next() {
					break
				}
				stored := wire.StoredRecord{Delivery: wire.Delivery{Offset: offset}, Stamp: h.batches[i].Stamp, Record: record}
				messages = append(messages, stored)
			}
		}
	}
	return messages
}

// age completes an age in the queue's figures with that of a stored message, as a leader would.
func (h *harness) age(oldest wire.Offset, known time.Duration) time.Duration {
	if oldest == 0 || oldest == h.Next() {
		return known
	}
	stored := h.read([]wire.Run{{Delivery: wire.Delivery{Offset: oldest}, Count: 1}})[0]
	return max(known, time.Duration(h.clock-stored.Stamp))
}

// plan makes a lease assignment as a leader would, reading candidates as if the slots wanted most messages in all.
// It returns nil if the group has none available.
func (h *harness) plan(group wire.GroupID, most int, slots ...FetchSlot) (*LeaseAssignment, wire.Cause) {
	if available, full := h.Available(group); !available {
		return nil, full
	}
	lane, _ := h.NextLane(group)
	assignment := h.draft(lane, wire.SortRuns(slices.Concat(h.Candidates(lane, []int{most})...)), slots...)
	for more := h.Lookahead(assignment); len(more) > 0; more = h.Lookahead(assignment) {
		assignment.Messages = append(assignment.Messages, h.MessageMetas(group, h.read(more))...)
	}
	return assignment, 0
}

// draft returns a lease assignment for which a leader has read some messages.
func (h *harness) draft(lane Lane, runs []wire.Run, slots ...FetchSlot) *LeaseAssignment {
	return &LeaseAssignment{
		Lane: lane, Budget: h.nodeLimits.ReplyBytes, Slots: slots,
		Messages: h.MessageMetas(lane.Group, h.read(runs)), FilterRevision: h.FilterRevision(lane.Group),
	}
}

// fetch applies one lease assignment after another, until the slot has got something or there are no candidates.
func (h *harness) fetch(group wire.GroupID, most int, slot FetchSlot) (*wire.Leased, wire.Cause) {
	h.step()
	for {
		assignment, full := h.plan(group, most, slot)
		if assignment == nil {
			return nil, full
		}
		outcome := h.step(assignment)[0].(Assigned)
		if outcome.Answers[0] != nil {
			return outcome.Answers[0], 0
		}
		if outcome.Passed+outcome.Deferred == 0 {
			panic("a lease assignment has changed nothing, so a leader would repeat it for ever")
		}
	}
}

func deliveriesOf(leased *wire.Leased) (all []wire.Delivery) {
	if leased == nil {
		return nil
	}
	for _, run := range leased.Runs {
		for offset := run.Offset; offset < run.Next(); offset++ {
			all = append(all, wire.Delivery{Offset: offset, Attempt: run.Attempt})
		}
	}
	return all
}
