package linearizability

import (
	"fmt"
	"maps"
	"slices"
)

// A nameState models a name in the catalogue by its topic's number of partitions.
type nameState int

const absent nameState = 0

func (s nameState) String() string {
	if s == absent {
		return "no such topic"
	}
	return fmt.Sprintf("a topic of %d partitions", int(s))
}

func (x *index) nameObjects() (objects []object[nameState]) {
	steps := map[string][]step[nameState]{}
	for _, op := range x.ops {
		if op.Kind.onCatalogue() && op.Outcome != Refused {
			steps[op.Topic] = append(steps[op.Topic], step[nameState]{op: op, apply: op.applyToName})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		objects = append(objects, object[nameState]{name: "topic " + name + " in the catalogue", steps: steps[name]})
	}
	return objects
}

func (op *Op) applyToName(s nameState) (bool, nameState) {
	due := Done
	switch {
	case op.Kind == CreateTopic && s == absent:
		s = nameState(op.Partitions)
	case s == absent:
		due = NotFound
	case op.Kind == DeleteTopic:
		s = absent
	case nameState(op.Partitions) != s:
		due = Exists // No outcome of a show, which therefore fails.
	}
	return op.Outcome == Unknown || op.Outcome == due, s
}
