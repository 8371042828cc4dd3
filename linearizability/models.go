package linearizability

import (
	"fmt"
	"maps"
	"slices"

	"github.com/anishathalye/porcupine"
)

// maxSteps bounds one search. Counting steps, not seconds, gives the same verdict on any machine.
const maxSteps = 5_000_000

// A step is an operation on an object whose state is an S. It reports whether the
// operation could have happened in a state, and returns the state after it.
type step[S comparable] struct {
	call, end Event
	apply     func(S) (bool, S)
}

// checkLinearizable splits the history into objects that are independent, and
// searches each: every partition's log, every message in every group, and every
// topic's name. A history is linearizable if and only if all its objects are.
func checkLinearizable(x *index) *Violation {
	logs, names := x.logSteps(), x.nameSteps()
	for _, l := range slices.SortedFunc(maps.Keys(logs), log.compare) {
		if v := search("partition "+l.String(), Offset(1), logs[l]); v != nil {
			return v
		}
	}
	for _, j := range x.jobOrder {
		if v := search(j.String(), jobState{}, x.jobSteps(j)); v != nil {
			return v
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if v := search("topic "+name+" in the catalogue", absent, names[name]); v != nil {
			return v
		}
	}
	return nil
}

func search[S comparable](object string, initial S, steps []step[S]) *Violation {
	history := make([]porcupine.Operation, len(steps))
	for i, s := range steps {
		history[i] = porcupine.Operation{Input: i, Call: int64(s.call), Return: int64(s.end)}
	}
	taken, furthest := 0, Event(0)
	model := porcupine.Model{
		Init: func() any { return initial },
		Step: func(state, input, _ any) (bool, any) {
			if taken++; taken > maxSteps {
				return false, state
			}
			s := steps[input.(int)]
			furthest = max(furthest, s.call)
			return s.apply(state.(S))
		},
	}
	switch {
	case porcupine.CheckOperations(model, history):
		return nil
	case taken > maxSteps:
		return &Violation{"linearizable", furthest, fmt.Sprintf("%s: no verdict within %d steps", object, maxSteps), true}
	default:
		return &Violation{"linearizable", furthest, fmt.Sprintf("%s: no order of its %d operations explains their answers", object, len(steps)), false}
	}
}

// logSteps models each partition by the offset that its next message gets. What is
// at each offset has been checked already.
func (x *index) logSteps() map[log][]step[Offset] {
	steps := map[log][]step[Offset]{}
	add := func(l log, op *Op, apply func(next Offset) (bool, Offset)) {
		steps[l] = append(steps[l], step[Offset]{op.Call, op.end(), apply})
	}
	for _, op := range x.Ops {
		switch {
		case op.Kind == Publish && op.Outcome == Done:
			at := op.place(op.Messages[0])
			add(at.log, op, storeAt(at.offset, op.Duplicate))
		case op.Kind == Publish && op.Outcome == Unknown:
			// Where it went, if anywhere, is mostly known from later reads. That spares the search.
			if at, seen := x.placeOf[op.Messages[0].Content]; seen {
				add(at.log, op, storeAt(at.offset, true))
			} else if !x.drained(op.Topic) {
				add(op.place(op.Messages[0]).log, op, func(next Offset) (bool, Offset) { return true, next + 1 })
			}
		case op.Kind == Fetch && len(op.Messages) > 0:
			at := op.place(op.Messages[len(op.Messages)-1])
			add(at.log, op, func(next Offset) (bool, Offset) { return at.offset < next, next })
		case op.Kind == Read && op.Outcome == Done:
			sound := readIsSound(op)
			add(log{op.Topic, op.Partition}, op, func(next Offset) (bool, Offset) { return sound && next == op.Next, next })
		}
	}
	return steps
}

// storeAt is a publish that got an offset. One that is called a duplicate may still
// have stored the message, in an attempt whose reply was lost.
func storeAt(offset Offset, duplicate bool) func(Offset) (bool, Offset) {
	return func(next Offset) (bool, Offset) {
		if offset == next {
			return true, next + 1
		}
		return duplicate && offset < next, next
	}
}

func readIsSound(op *Op) bool {
	from := max(op.From, 1)
	for i, m := range op.Messages {
		if m.Offset != from+Offset(i) || m.Offset >= op.Next {
			return false
		}
	}
	return len(op.Messages) > 0 || from >= op.Next
}

type jobState struct {
	newest  LeaseID
	void    bool // The newest lease that a client saw no longer counts.
	settled bool
}

// jobSteps models one message in one group. What no client saw, it allows where other
// evidence does: a delivery whose reply was lost, a return with its key, a dead letter.
func (x *index) jobSteps(j job) (steps []step[jobState]) {
	atMostOnce, mayVanish := x.group(j.topic, j.group).AtMostOnce, x.mayVanish(j)
	for _, m := range x.jobs[j] {
		apply := func(s jobState) (bool, jobState) {
			return !s.settled && m.Message.Lease > s.newest, jobState{newest: m.Message.Lease, settled: atMostOnce}
		}
		if m.Kind != Fetch {
			end := x.ending(j, m.Message.Lease)
			mayBeVoid := end.sentBackAt < m.end() || x.unseen(j, m.end()) && x.mayBeSuperseded(j, m, end)
			// An extension also fails once the message has been returned, or its key has moved on.
			mayFail := m.Kind == Extend && (end.returnedAt < m.end() || x.lane(j) != "")
			apply = func(s jobState) (bool, jobState) { return m.settle(s, mayVanish, mayBeVoid, mayFail) }
		}
		steps = append(steps, step[jobState]{m.Call, m.end(), apply})
	}
	return steps
}

// mayBeSuperseded reports whether the attempts leave room for an unseen delivery after a mention's.
func (x *index) mayBeSuperseded(j job, m mention, end ending) bool {
	for _, next := range x.deliveries(j) {
		if next.Message.Lease > m.Message.Lease {
			return next.Message.Attempt > m.Message.Attempt+1 || end.mayRefund && next.Message.Attempt > m.Message.Attempt
		}
	}
	return true
}

func (m mention) settle(s jobState, mayVanish, mayBeVoid, mayFail bool) (bool, jobState) {
	current := !s.settled && !s.void && s.newest == m.Message.Lease
	switch verdict := m.Message.Verdict; {
	case m.Outcome == Unknown || verdict == OK:
		s.settled = s.settled || current && (m.Kind == Ack || m.Kind == Reject)
		return current || m.Outcome == Unknown, s
	case verdict == AlreadySettled:
		return s.settled || mayVanish, jobState{settled: true}
	case current && !mayFail:
		s.void = true
		return mayBeVoid, s
	default:
		return !s.settled, s
	}
}

// absent is the state of a name without a topic. Any other is its number of partitions.
const absent = 0

func (x *index) nameSteps() map[string][]step[int] {
	steps := map[string][]step[int]{}
	for _, op := range x.Ops {
		if (op.Kind == CreateTopic || op.Kind == DeleteTopic || op.Kind == ShowTopic) && op.Outcome != Refused {
			steps[op.Topic] = append(steps[op.Topic], step[int]{op.Call, op.end(), op.applyToName})
		}
	}
	return steps
}

func (op *Op) applyToName(partitions int) (bool, int) {
	due := Done
	switch {
	case op.Kind == CreateTopic && partitions == absent:
		partitions = op.Partitions
	case partitions == absent:
		due = NotFound
	case op.Kind == DeleteTopic:
		partitions = absent
	case op.Partitions != partitions:
		due = Exists // No outcome of a show, which therefore fails.
	}
	return op.Outcome == Unknown || op.Outcome == due, partitions
}
