package linearizability

import "fmt"

// A logState models a partition by its length. What is at each offset has been checked already.
type logState struct {
	last   Offset
	unseen int // How many of those are publishes in doubt that nobody has seen since.
}

func (s logState) String() string {
	if s.unseen > 0 {
		return fmt.Sprintf("the next offset is %d (%d went to publishes in doubt)", s.last+1, s.unseen)
	}
	return fmt.Sprintf("the next offset is %d", s.last+1)
}

// doubts holds the calls, in order, of publishes that may have been stored where nobody has looked.
// As steps they would double the search with each one. They are all alike, so a count does as well.
type doubts []Event

// grow lets the earliest doubts fill a log up to a length, if it is shorter.
func (d doubts) grow(s logState, length Offset) logState {
	if length > s.last && length-s.last <= Offset(len(d)-s.unseen) {
		return logState{length, s.unseen + int(length-s.last)}
	}
	return s
}

// allow reports whether an operation can come after the doubts that a state has used.
func (d doubts) allow(s logState, op *Op) bool { return s.unseen == 0 || d[s.unseen-1] <= op.end() }

// doubts returns them by topic, since a publish without an answer does not know its partition.
func (x *index) doubts() map[*topic]doubts {
	all := map[*topic]doubts{}
	for _, op := range x.ops {
		if op.Kind == Publish && op.Outcome == Unknown && x.messages[op.Messages[0].Content].at == nil {
			if t := x.topic(op.Topic); !t.drained {
				all[t] = append(all[t], op.Call)
			}
		}
	}
	return all
}

func (x *index) logObjects() map[*log]object[logState] {
	steps, doubts := map[*log][]step[logState]{}, x.doubts()
	for _, op := range x.ops {
		var l *log
		var apply func(logState) (bool, logState)
		switch {
		case op.Kind == Publish && op.Outcome == Done:
			l = x.place(op.Topic, op.Messages[0]).log
			apply = doubts[l.topic].store(op, op.Messages[0].Offset, op.Duplicate)
		case op.Kind == Publish && op.Outcome == Unknown:
			// Where it went, if anywhere, is mostly known from later reads. That spares the search.
			if at := x.messages[op.Messages[0].Content].at; at != nil {
				l, apply = at.log, doubts[at.log.topic].store(op, at.offset, true)
			}
		case op.Kind == Fetch && len(op.Messages) > 0:
			at := x.place(op.Topic, op.Messages[len(op.Messages)-1])
			l, apply = at.log, doubts[at.log.topic].fetch(op, at.offset)
		case op.Kind == Read && op.Outcome == Done:
			l = x.log(x.topic(op.Topic), op.Partition)
			apply = doubts[l.topic].read(op)
		}
		if l != nil {
			steps[l] = append(steps[l], step[logState]{op: op, apply: apply})
		}
	}
	objects := map[*log]object[logState]{}
	for _, l := range x.logs {
		objects[l] = object[logState]{"partition " + l.String(), steps[l]}
	}
	return objects
}

// store is a publish that got an offset. One that is called a duplicate may still
// have stored the message, in an attempt whose reply was lost.
func (d doubts) store(op *Op, offset Offset, duplicate bool) func(logState) (bool, logState) {
	return func(s logState) (bool, logState) {
		if offset == 0 {
			return false, s
		}
		if s = d.grow(s, offset-1); s.last == offset-1 {
			return d.allow(s, op), logState{offset, s.unseen}
		}
		return duplicate && offset <= s.last && d.allow(s, op), s
	}
}

func (d doubts) fetch(op *Op, last Offset) func(logState) (bool, logState) {
	return func(s logState) (bool, logState) { return last <= s.last && d.allow(s, op), s }
}

func (d doubts) read(op *Op) func(logState) (bool, logState) {
	sound := readIsSound(op)
	return func(s logState) (bool, logState) {
		s = d.grow(s, op.Next-1)
		return sound && s.last+1 == op.Next && d.allow(s, op), s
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
