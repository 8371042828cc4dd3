package linearizability

import (
	"cmp"
	"fmt"
	"slices"
)

// A logState models a partition by its length alone. The linear checkers have already checked what is at each offset.
type logState struct {
	last   Offset // The offset of the last message.
	unseen int    // How many offsets went to publishes in doubt whose messages nobody has seen.
	reads  int    // How many reads have been ordered so far.
}

func (s logState) String() string {
	if s.unseen > 0 {
		return fmt.Sprintf("the next offset is %d (%d went to publishes in doubt)", s.last+1, s.unseen)
	}
	return fmt.Sprintf("the next offset is %d", s.last+1)
}

// inDoubtPublishes are the calls, in order, of publishes with an unknown outcome whose messages nobody has seen.
//
// They must not be steps of the search. An operation that never returns overlaps all later ones, so each doubles
// what Porcupine may have to try, and about 100 defeat it. They are all alike, so a count in the state serves as well.
type inDoubtPublishes []Event

// allow reports whether an operation can come after the publishes in doubt that a state has used up.
func (d inDoubtPublishes) allow(s logState, op *Op) bool {
	return s.unseen == 0 || d[s.unseen-1] <= op.end()
}

// inDoubtPublishes returns them by topic, since a publish with no answer does not know its partition.
func (x *index) inDoubtPublishes() map[*topic]inDoubtPublishes {
	all := map[*topic]inDoubtPublishes{}
	for _, op := range x.ops {
		if op.Kind == Publish && op.Outcome == Unknown && x.messages[op.Messages[0].Content].at == nil {
			if t := x.topic(op.Topic); !t.drained {
				all[t] = append(all[t], op.Call)
			}
		}
	}
	return all
}

// A logModel knows what all operations on one partition have seen. With that it at once refuses each step
// that would make another operation impossible. Otherwise Porcupine would try every subset
// of the operations that overlap, and a burst of thirty publishes would defeat it.
type logModel struct {
	inDoubtPublishes
	drops bool // Reads may pass over messages.
	// uncounted says that any offset which no publish claims may have gone to a publish in doubt. That is so where
	// a topic drops messages that nobody has seen, or stores one publish again for each of its tries.
	uncounted      bool
	ends           []Offset        // The next offsets that reads have seen, sorted. See findEnds.
	claimed        map[Offset]bool // The offsets that publishes got. True if one of them was no duplicate.
	publishReturns []publishReturn
	reads          []*Op
	steps          []step[logState]
}

// A publishReturn is the offset that a publish got, and the event by which it had got it.
type publishReturn struct {
	offset Offset
	end    Event
}

// uncountedTopics returns the topics whose publishes in doubt cannot be counted. See [logModel].
func (x *index) uncountedTopics() map[*topic]bool {
	uncounted := map[*topic]bool{}
	for _, op := range x.ops {
		mayBeRetried := op.Outcome == Done && op.Connection == 0
		if op.Kind == Publish && (op.Outcome == Unknown || mayBeRetried) {
			t := x.topic(op.Topic)
			if t.forgetsIDs() || (t.drops() && op.Outcome == Unknown) {
				uncounted[t] = true
			}
		}
	}
	return uncounted
}

func (x *index) logObjects() map[*log]object[logState] {
	models := map[*log]*logModel{}
	inDoubtPublishes := x.inDoubtPublishes()
	uncounted := x.uncountedTopics()
	model := func(l *log) *logModel {
		if models[l] == nil {
			models[l] = &logModel{drops: l.topic.drops(), uncounted: uncounted[l.topic], claimed: map[Offset]bool{}}
			if !models[l].uncounted {
				models[l].inDoubtPublishes = inDoubtPublishes[l.topic]
			}
		}
		return models[l]
	}
	for _, op := range x.ops {
		switch {
		case op.Kind == Publish && op.Outcome == Done:
			model(x.location(op.Topic, op.Messages[0]).log).store(op, op.Messages[0].Offset, op.Duplicate)
		case op.Kind == Publish && op.Outcome == Unknown:
			// Later reads mostly show where its message went, if anywhere, so the search need not try.
			if at := x.messages[op.Messages[0].Content].at; at != nil {
				model(at.log).store(op, at.offset, true)
			}
		case op.Kind == Fetch && len(op.Messages) > 0:
			at := x.location(op.Topic, op.Messages[len(op.Messages)-1])
			model(at.log).fetch(op, at.offset)
		case op.Kind == Read && op.Outcome == Done:
			model(x.log(x.topic(op.Topic), op.Partition)).read(op)
		}
	}
	objects := map[*log]object[logState]{}
	for _, l := range x.logs {
		m := model(l)
		m.findEnds()
		objects[l] = object[logState]{name: "partition " + l.String(), steps: m.steps, greedy: len(m.inDoubtPublishes) == 0}
	}
	return objects
}

// findEnds fills in ends. It leaves out a read that missed a publish which had returned before the read began.
// No order explains such a read, and the search should get as far as the read, so that the violation names it.
func (m *logModel) findEnds() {
	slices.SortFunc(m.publishReturns, func(a, b publishReturn) int { return cmp.Compare(a.offset, b.offset) })
	for i := len(m.publishReturns) - 2; i >= 0; i-- {
		m.publishReturns[i].end = min(m.publishReturns[i].end, m.publishReturns[i+1].end)
	}
	for _, op := range m.reads {
		i, _ := slices.BinarySearchFunc(m.publishReturns, op.Next, func(s publishReturn, next Offset) int { return cmp.Compare(s.offset, next) })
		if i == len(m.publishReturns) || m.publishReturns[i].end >= op.Call {
			m.ends = append(m.ends, op.Next)
		}
	}
	slices.Sort(m.ends)
}

func (m *logModel) add(op *Op, apply func(logState) (bool, logState)) {
	m.steps = append(m.steps, step[logState]{op: op, apply: apply})
}

// mayReach reports whether the log may grow to a length: every read that saw it shorter must have been ordered already.
func (m *logModel) mayReach(s logState, length Offset) bool {
	return s.reads >= len(m.ends) || m.ends[s.reads] > length
}

// grow lets the earliest publishes in doubt fill the log up to a length. It returns the state unchanged
// if the log is long enough, if too few of them are left, or if another publish got one of those offsets.
func (m *logModel) grow(s logState, length Offset) logState {
	if m.uncounted && length > s.last && m.mayReach(s, length) {
		byOffset := func(r publishReturn, offset Offset) int { return cmp.Compare(r.offset, offset) }
		i, _ := slices.BinarySearchFunc(m.publishReturns, s.last+1, byOffset)
		if i == len(m.publishReturns) || m.publishReturns[i].offset > length {
			s.last = length
		}
		return s
	}
	if length <= s.last || length-s.last > Offset(len(m.inDoubtPublishes)-s.unseen) || !m.mayReach(s, length) {
		return s
	}
	for offset := length; offset > s.last; offset-- {
		if _, claimed := m.claimed[offset]; claimed {
			return s
		}
	}
	return logState{length, s.unseen + int(length-s.last), s.reads}
}

// store adds the step of a publish that got an offset. One that was answered as a duplicate
// may still have stored the message itself, in an earlier try whose reply was lost.
func (m *logModel) store(op *Op, offset Offset, duplicate bool) {
	if m.uncounted && duplicate {
		m.fetch(op, offset) // It shows only that the offset was taken by then.
		return
	}
	m.claimed[offset] = m.claimed[offset] || !duplicate
	m.publishReturns = append(m.publishReturns, publishReturn{offset, op.end()})
	m.add(op, func(s logState) (bool, logState) {
		if offset == 0 {
			return false, s
		}
		s = m.grow(s, offset-1)
		if s.last == offset-1 {
			mayBeOriginal := !duplicate || !m.claimed[offset]
			return m.allow(s, op) && m.mayReach(s, offset) && mayBeOriginal, logState{offset, s.unseen, s.reads}
		}
		return duplicate && offset <= s.last && m.allow(s, op), s
	})
}

func (m *logModel) fetch(op *Op, last Offset) {
	m.add(op, func(s logState) (bool, logState) {
		if m.uncounted {
			s = m.grow(s, last)
		}
		return last <= s.last && m.allow(s, op), s
	})
}

func (m *logModel) read(op *Op) {
	consistent := readIsConsistent(op, m.drops)
	m.reads = append(m.reads, op)
	m.add(op, func(s logState) (bool, logState) {
		s = m.grow(s, op.Next-1)
		s.reads++
		return consistent && s.last+1 == op.Next && m.allow(s, op), s
	})
}

// readIsConsistent reports whether a read got consecutive offsets from where it began, and got nothing only at the end of the log.
// In a topic that drops messages it may pass over some, which [checkDropped] judges.
func readIsConsistent(op *Op, drops bool) bool {
	from := max(op.From, 1)
	for _, m := range op.Messages {
		if m.Offset < from || m.Offset > from && !drops || m.Offset >= op.Next {
			return false
		}
		from = m.Offset + 1
	}
	return len(op.Messages) > 0 || from >= op.Next || drops
}
