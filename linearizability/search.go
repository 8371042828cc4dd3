package linearizability

import (
	"fmt"
	"math/rand/v2"

	"github.com/anishathalye/porcupine"
)

// The bounds of one search. Counting steps, not seconds, gives the same verdict on any machine.
// Porcupine's memory is quadratic: with every position that it has reached, it keeps a bit for each operation.
const (
	maxSteps       = 5_000_000
	maxSearchBytes = 512 << 20
	maxOperations  = 50_000
	workPerStep    = 20
)

// A state is the state of an object. Its text is for people.
type state interface {
	comparable
	fmt.Stringer
}

// A step is an operation on an object whose state is an S. Its apply reports whether
// the operation could have happened in a state, and returns the state after it.
type step[S state] struct {
	op      *Op
	message *Message // Set if the step is about only one of the operation's messages.
	apply   func(S) (bool, S)
}

// An object is a part of a history that is independent of the rest. It starts at the zero S.
type object[S state] struct {
	name  string
	steps []step[S]
	// greedy says that taking a step which is possible is never a mistake, so the first dead end is final.
	greedy bool
}

// A position is an order of some of the steps, and the state that it leads to. It is what Porcupine gets as a state.
type position[S state] struct {
	state  S
	set    uint64 // A hash of which steps are in the order. Porcupine's own collides for steps that are 64 apart.
	depth  int    // How many they are.
	step   int    // The last of them.
	before *position[S]
}

// A search is Porcupine's work on one object.
type search[S state] struct {
	object[S]
	salts     []uint64     // A random number for each step, of which a position's hash is made.
	taken     int          // How many steps Porcupine has tried.
	bytes     int          // An estimate of the memory that it holds.
	furthest  Event        // The latest call among the steps that it has tried.
	deepest   *position[S] // The longest order that it has found.
	explained bool         // Whether it has found an order of all the steps.
}

func (s *search[S]) exhausted() bool {
	return s.taken > maxSteps || s.bytes > maxSearchBytes || len(s.steps) > maxOperations
}

func (s *search[S]) positionBytes() int { return len(s.steps)/8 + 200 }

// search has Porcupine look for an order of an object's steps.
//
// Porcupine asks for a pure Step, and for equal hashes for equal states. This model keeps neither rule: Step and Equal
// keep counts in the search and act on them, and Hash depends on the steps that led to a state. That is harmless
// in v1.3.1, which calls the model from one goroutine for each partition of a history, caches no result of Step,
// and compares only states that the same set of steps has led to. Check those three before you upgrade Porcupine.
func (o object[S]) search(x *index) *search[S] {
	s := &search[S]{object: o, deepest: &position[S]{}, salts: make([]uint64, len(o.steps))}
	if s.exhausted() {
		s.furthest = o.steps[0].op.Call
		return s
	}
	history := make([]porcupine.Operation, len(o.steps))
	salts := rand.NewPCG(1, 1)
	for i, step := range o.steps {
		history[i] = porcupine.Operation{Input: i, Call: int64(step.op.Call), Return: int64(step.op.end())}
		s.salts[i] = salts.Uint64()
	}
	s.explained = porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return &position[S]{} },
		Step: func(from, input, _ any) (bool, any) { return s.step(from.(*position[S]), input.(int)) },
		Hash: func(at any) uint64 { return at.(*position[S]).set },
		Equal: func(a, b any) bool {
			same := !s.exhausted() && a.(*position[S]).state == b.(*position[S]).state
			if same {
				s.bytes -= s.positionBytes() // Porcupine has reached this position before, and does not keep it again.
			}
			return same
		},
	}, history) && !s.exhausted()
	x.spend(workPerStep * s.taken)
	return s
}

func (s *search[S]) step(from *position[S], i int) (bool, *position[S]) {
	s.taken++
	if s.exhausted() {
		return true, from // Allowing every step is the quickest way to make Porcupine return.
	}
	if s.greedy && from.depth < s.deepest.depth {
		return false, from
	}
	s.furthest = max(s.furthest, s.steps[i].op.Call)
	ok, next := s.steps[i].apply(from.state)
	if !ok {
		return false, from
	}
	to := &position[S]{next, from.set ^ s.salts[i], from.depth + 1, i, from}
	s.bytes += s.positionBytes()
	if to.depth > s.deepest.depth {
		s.deepest = to
	}
	return true, to
}

func (s *search[S]) verdict() *Violation {
	switch {
	case s.explained:
		return nil
	case len(s.steps) > maxOperations:
		return undecided("linearizable", s.furthest,
			"%s: no verdict on %d operations; record at most %d for each", s.name, len(s.steps), maxOperations)
	case s.exhausted():
		return undecided("linearizable", s.furthest, "%s: no verdict within %d steps and %d MiB", s.name, maxSteps, maxSearchBytes>>20)
	default:
		description := fmt.Sprintf("%s: no order of its %d operations explains their answers%s", s.name, len(s.steps), s.deadEnd())
		return &Violation{Checker: "linearizable", Event: s.furthest, Description: description}
	}
}

// deadEnd tells where the longest order ends. The first of the other steps to return would have had to come next.
func (s *search[S]) deadEnd() string {
	ordered := make([]bool, len(s.steps))
	for at := s.deepest; at.depth > 0; at = at.before {
		ordered[at.step] = true
	}
	var next *Op
	for i, step := range s.steps {
		if !ordered[i] && (next == nil || step.op.end() < next.end()) {
			next = step.op
		}
	}
	return fmt.Sprintf("; after %d of them the state is %q, which the answer to the %s at event %d does not fit",
		s.deepest.depth, s.deepest.state, next.Kind, next.Call)
}

// A finishedSearch is a search that has ended, whatever the type of its object's state.
type finishedSearch interface {
	verdict() *Violation
	excerpt() excerpt
}

// checkLinearizable splits the history into objects that are independent, and
// searches each: every partition's log, every message in every group, and every
// topic's name. A history is linearizable if and only if all its objects are.
func checkLinearizable(x *index) *Violation {
	if s := x.firstUnexplained(x.logObjects()); s != nil {
		return s.verdict()
	}
	return nil
}

// firstUnexplained returns the first search that finds no order or exhausts the budget, or nil.
func (x *index) firstUnexplained(logs map[*log]object[logState]) finishedSearch {
	for _, l := range x.logs {
		if s := logs[l].search(x); !s.explained || x.budget < 0 {
			return s
		}
	}
	// Most messages have the same few mentions, so Porcupine is asked only once about each signature.
	explained := map[string]bool{}
	transitions := []transition(nil)
	signature := []byte(nil)
	for _, gm := range x.groupMessages {
		whole := x.withResets(gm)
		transitions = x.appendTransitions(transitions[:0], gm, whole.mentions)
		signature = appendSignature(signature[:0], whole, transitions)
		if explained[string(signature)] {
			continue
		}
		if s := deliveryObject(whole, transitions).search(x); !s.explained || x.budget < 0 {
			return s
		}
		explained[string(signature)] = len(signature) > 0
	}
	for _, name := range x.topicObjects() {
		if s := name.search(x); !s.explained || x.budget < 0 {
			return s
		}
	}
	return nil
}
